//! What a reader's caller has done to the records on the pool's threads, while they are still in the cache.

use super::{Record, Records};

/// Chooses the records that the caller will see. All are checked either way.
pub(crate) trait ChunkProcessor: Send + Sync + 'static {
    /// What is worked out from a chunk's records, so that the caller need not look at each.
    type Digest: Send;

    fn keeps(&self, record: Record<'_>) -> bool;

    fn digest(&self, records: &Records) -> Self::Digest;
}

/// A choice alone.
pub(crate) type RecordFilter = dyn Fn(Record<'_>) -> bool + Send + Sync;

impl ChunkProcessor for RecordFilter {
    type Digest = ();

    #[inline]
    fn keeps(&self, record: Record<'_>) -> bool {
        self(record)
    }

    fn digest(&self, _: &Records) {}
}
