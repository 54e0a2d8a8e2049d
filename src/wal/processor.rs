//! What a reader's caller has done to the records on the pool's threads, while they are still in the cache.

use super::{Record, Records, Summary};

/// Chooses the records that the caller will see. All are checked either way.
pub(crate) trait ChunkProcessor: Send + Sync + 'static {
    /// What is worked out from a chunk's records, so that the caller need not look at each.
    type Digest: Send;

    fn keeps(&self, record: Record<'_>) -> bool;

    fn digest(&self, records: &Records) -> Self::Digest;

    /// Whether it is ever given a summary, or has one made. If so, it keeps only records that bear on rows.
    const USES_SUMMARIES: bool = false;

    fn can_do_with(&self, _summary: &Summary) -> bool {
        false
    }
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

/// A choice of records, and of the summaries that have all which it would choose.
pub(crate) struct Skim<K, S>(pub K, pub S);

impl<K, S> ChunkProcessor for Skim<K, S>
where
    K: Fn(Record<'_>) -> bool + Send + Sync + 'static,
    S: Fn(&Summary) -> bool + Send + Sync + 'static,
{
    type Digest = ();

    const USES_SUMMARIES: bool = true;

    #[inline(always)]
    fn keeps(&self, record: Record<'_>) -> bool {
        self.0(record)
    }

    fn digest(&self, _: &Records) {}

    fn can_do_with(&self, summary: &Summary) -> bool {
        self.1(summary)
    }
}
