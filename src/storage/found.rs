//! The tuples that some records name and do not hold, as redo found them on the pages.

use std::ops::Range;

use crate::base::Lsn;
use crate::wal::{Locator, Tid};

/// Which of `count` shards has a page. Only the file's number counts, which it keeps when it is set aside.
#[inline(always)]
pub(super) fn shard_of(file: Locator, block: u32, count: usize) -> usize {
    ((u64::from(file.number.0.wrapping_add(block).wrapping_mul(0x9E37_79B1)) * count as u64) >> 32) as usize
}

/// One shard's, in the order of the log.
#[derive(Default)]
pub(super) struct Captured {
    places: Vec<(Lsn, Tid, Range<usize>)>,
    bytes: Vec<u8>,
}

impl Captured {
    /// Leaves room for the next window, which is likely to be as large.
    pub fn take(&mut self) -> Self {
        let (places, bytes) =
            (Vec::with_capacity(self.places.len() * 5 / 4), Vec::with_capacity(self.bytes.len() * 5 / 4));
        std::mem::replace(self, Self { places, bytes })
    }

    #[inline]
    pub fn push(&mut self, lsn: Lsn, tid: Tid, tuple: &[u8]) {
        self.places.push((lsn, tid, self.bytes.len()..self.bytes.len() + tuple.len()));
        self.bytes.extend_from_slice(tuple);
    }
}

/// By shard.
#[derive(Default)]
pub(crate) struct Found(pub(super) Vec<Captured>);

impl Found {
    /// For the records from `lsn` on.
    pub fn from(&self, lsn: Lsn) -> FoundTuples<'_> {
        FoundTuples(self.0.iter().map(|shard| (shard, shard.places.partition_point(|(at, ..)| *at < lsn))).collect())
    }
}

/// A place in each shard's tuples.
pub(crate) struct FoundTuples<'a>(Vec<(&'a Captured, usize)>);

impl<'a> FoundTuples<'a> {
    /// The tuple at `tid` just after the record at `lsn`. Tuples have to be asked for in the order of the log, and
    /// an update's new one before its old one.
    #[inline]
    pub fn get(&mut self, lsn: Lsn, file: Locator, tid: Tid) -> Option<&'a [u8]> {
        let count = self.0.len();
        let (shard, next) = self.0.get_mut(shard_of(file, tid.block, count))?;
        *next += shard.places[*next..].iter().take_while(|(at, ..)| *at < lsn).count();
        *next += shard.places[*next..].iter().take_while(|(at, ..)| *at == lsn).position(|place| place.1 == tid)?;
        Some(&shard.bytes[shard.places[*next].2.clone()])
    }
}
