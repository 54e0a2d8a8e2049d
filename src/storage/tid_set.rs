//! Some of a file's tuples, at a bit for each.

use crate::base::Map;
use crate::wal::Tid;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct TidSet {
    /// None is zero.
    words: Map<(u32, u16), u64>,
    len: u64,
}

impl TidSet {
    fn place(Tid { block, offset }: Tid) -> ((u32, u16), u64) {
        ((block, offset / 64), 1 << (offset % 64))
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    #[inline]
    pub fn contains(&self, tid: Tid) -> bool {
        let (word, bit) = Self::place(tid);
        self.len > 0 && self.words.get(&word).is_some_and(|bits| bits & bit != 0)
    }

    /// Returns whether it was in the set.
    pub fn set(&mut self, tid: Tid, is_in: bool) -> bool {
        let (was_in, (word, bit)) = (self.contains(tid), Self::place(tid));
        if was_in != is_in {
            let bits = self.words.entry(word).or_default();
            *bits ^= bit;
            if *bits == 0 {
                self.words.remove(&word);
            }
            self.len = if is_in { self.len + 1 } else { self.len - 1 };
        }
        was_in
    }

    /// In the order of the file.
    pub fn sorted(&self) -> Vec<Tid> {
        let tids = self.words.iter().flat_map(|(&(block, word), &bits)| {
            (0..64).filter(move |bit| bits >> bit & 1 != 0).map(move |bit| Tid { block, offset: word * 64 + bit })
        });
        let mut tids: Vec<_> = tids.collect();
        tids.sort_unstable_by_key(|tid| (tid.block, tid.offset));
        tids
    }
}
