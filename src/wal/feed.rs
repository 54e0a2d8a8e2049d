//! What a reader reads from.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::buffer::Buffer;
use super::{Failure, Geometry, Summaries, WalError};
use crate::base::{Lsn, Malformed, Pool, Timeline};

/// Re-readable WAL bytes along one timeline's history.
pub(crate) trait Feed: Send {
    fn geometry(&self) -> Geometry;

    /// The timeline that `lsn` is on.
    fn timeline_at(&self, lsn: Lsn) -> Timeline;

    /// Says that `span` is about to be read from its start, so that slow work on it can be spread over the pool.
    fn prepare(&mut self, _pool: &Pool, _span: Range<Lsn>) {}

    /// Some of the WAL from the page at `at`, within one segment; `None` if there is none there or later.
    ///
    /// A hole with WAL beyond it is [`WalError::Missing`].
    fn extent(&mut self, at: Lsn) -> Result<Option<Extent>, WalError>;

    /// Those of the segment that holds `lsn`; `None` if it can have none.
    fn summaries(&mut self, _lsn: Lsn) -> Option<&mut Summaries> {
        None
    }

    /// The start of the first segment at hand at or after `lsn`.
    fn segment_from(&self, lsn: Lsn) -> Option<Lsn>;

    /// Whether the segment of `lsn` may have been copied before the server had written it, and later ones after.
    fn may_be_early_copy(&self, _lsn: Lsn) -> bool {
        false
    }

    /// The name of the segment that holds `lsn`.
    fn segment_name(&self, lsn: Lsn) -> String {
        self.geometry().segment_name(self.timeline_at(lsn), lsn)
    }

    fn malformed(&self, lsn: Lsn, Malformed(what): Malformed) -> WalError {
        WalError::Malformed { segment: self.segment_name(lsn), lsn, major: self.geometry().major, what }
    }
}

impl<E: From<WalError>> Failure<E> {
    /// The error, given that it is about the record at `lsn`.
    pub fn at(self, lsn: Lsn, feed: &dyn Feed) -> E {
        match self {
            Self::Malformed(what) => feed.malformed(lsn, what).into(),
            Self::Other(error) => *error,
        }
    }
}

/// A stretch of WAL, and the means to fetch it on another thread.
pub(crate) struct Extent {
    /// Whole pages, unless the WAL ends here.
    pub len: usize,
    /// Where it comes from, for messages.
    pub file: Arc<str>,
    pub fill: Fill,
}

/// Fills a buffer as far as there are bytes, and returns how many.
type Fill = Box<dyn FnOnce(&mut [u8]) -> io::Result<usize> + Send>;

impl Extent {
    /// A size that stays in a core's own cache between being read and being checked.
    pub const GOOD_SIZE: usize = 256 << 10;

    pub(super) fn read(self, at: Lsn, buffer: &mut Buffer) -> Result<usize, WalError> {
        buffer.reserve(self.len);
        (self.fill)(&mut buffer[..self.len]).map_err(|source| match source.kind() {
            io::ErrorKind::NotFound => WalError::Recycled { file: self.file.to_string(), lsn: at },
            _ => WalError::Io { file: self.file.to_string(), lsn: at, source },
        })
    }
}
