//! A set of transaction ids that takes a bit for each, since they are given out in order.

use super::{Map, Xid};

/// The words of one page, which stand for 4,096 consecutive ids.
const WORDS: u32 = 64;

#[derive(Default)]
pub(crate) struct XidSet {
    pages: Map<u32, Box<[u64; WORDS as usize]>>,
}

/// An id's page, its word there, and its bit in that.
#[inline]
fn place(Xid(id): Xid) -> (u32, usize, u64) {
    (id / u64::BITS / WORDS, (id / u64::BITS % WORDS) as usize, 1 << (id % u64::BITS))
}

impl XidSet {
    pub fn contains(&self, xid: Xid) -> bool {
        let (page, word, bit) = place(xid);
        self.pages.get(&page).is_some_and(|page| page[word] & bit != 0)
    }

    pub fn remove(&mut self, xid: Xid) {
        let (page, word, bit) = place(xid);
        if let Some(page) = self.pages.get_mut(&page) {
            page[word] &= !bit;
        }
    }
}

impl Extend<Xid> for XidSet {
    #[inline]
    fn extend<I: IntoIterator<Item = Xid>>(&mut self, xids: I) {
        for (page, word, bit) in xids.into_iter().map(place) {
            self.pages.entry(page).or_insert_with(|| Box::new([0; WORDS as usize]))[word] |= bit;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_million_ids_across_a_wraparound_take_little_more_than_a_bit_each() {
        let ids = || (0..1_000_000).map(|nth| Xid((u32::MAX - 1000).wrapping_add(nth)));
        let mut set = XidSet::default();
        let used = allocation_counter::measure(|| set.extend(ids().filter(|xid| xid.0 % 7 != 0)));
        assert!(used.bytes_max < 150_000, "{}", used.bytes_max);
        set.remove(Xid(8));
        assert!(ids().all(|xid| set.contains(xid) == (xid.0 % 7 != 0 && xid.0 != 8)));
    }
}
