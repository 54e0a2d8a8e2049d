//! Records that threads can share: a stretch of one chunk.

use std::ops::Range;
use std::sync::Arc;

use super::chunk::Chunk;
use super::{Record, Summary};
use crate::base::Lsn;

#[derive(Clone, Default)]
pub(crate) struct Records {
    pub(super) chunk: Arc<Chunk>,
    pub(super) range: Range<usize>,
}

/// What a reader hands out at a time.
pub(crate) struct Piece<D> {
    /// Never empty.
    pub records: Records,
    /// `None` unless the records are all that were kept of their chunk.
    pub digest: Option<D>,
}

impl Records {
    pub(super) fn all(chunk: Chunk) -> Self {
        Self { range: 0..chunk.records.len(), chunk: Arc::new(chunk) }
    }

    pub fn len(&self) -> usize {
        self.range.len()
    }

    pub fn is_empty(&self) -> bool {
        self.range.is_empty()
    }

    /// The summary that they are from, if they are not the log's own.
    #[inline]
    pub fn summary(&self) -> Option<&Summary> {
        self.chunk.summary.as_deref()
    }

    /// From the start of the first to the end of the last.
    pub fn span(&self) -> Range<Lsn> {
        if self.is_empty() { Lsn(0)..Lsn(0) } else { self.get(0).lsn..self.get(self.len() - 1).end }
    }

    #[inline]
    pub fn get(&self, index: usize) -> Record<'_> {
        self.chunk.record(self.chunk.records[self.range.start + index])
    }

    #[inline]
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Record<'_>> {
        self.iter_from(0)
    }

    #[inline]
    pub fn iter_from(&self, first: usize) -> impl DoubleEndedIterator<Item = Record<'_>> {
        let chunk = &*self.chunk;
        chunk.records[self.range.start + first..self.range.end].iter().map(|&located| chunk.record(located))
    }

    /// How many start before `lsn`.
    pub fn count_before(&self, lsn: Lsn) -> usize {
        self.chunk.records[self.range.clone()].partition_point(|&located| self.chunk.record(located).lsn < lsn)
    }

    /// Takes off the first `count`, or all if there are fewer.
    pub fn split_front(&mut self, count: usize) -> Self {
        let range = self.range.start..self.range.start + count.min(self.len());
        self.range.start = range.end;
        Self { chunk: Arc::clone(&self.chunk), range }
    }

    /// Keeps those that start within `span`, and a tally of some that do.
    pub fn narrow(&mut self, span: Range<Lsn>) {
        let [start, end] = [span.start, span.end].map(|lsn| self.count_before(lsn));
        let straddles =
            start.checked_sub(1).is_some_and(|last| self.get(last).is_tally() && span.start < self.get(last).end);
        self.range = self.range.start + (start - usize::from(straddles)).min(end)..self.range.start + end;
    }
}
