//! A seeded generator (SplitMix64), so that a failure repeats on every machine.

use std::ops::Range;

pub struct Random(u64);

impl Random {
    /// `WALROW_TEST_SEED`, if set, is added to `seed`, to try other values than the usual ones.
    pub fn new(seed: u64) -> Self {
        let offset = std::env::var("WALROW_TEST_SEED").map_or(0, |offset| offset.parse().unwrap());
        Self(seed.wrapping_add(offset))
    }

    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        mixed ^ mixed >> 31
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (self.bits() % bound as u64) as usize
    }

    pub fn range(&mut self, range: Range<i64>) -> i64 {
        range.start.wrapping_add_unsigned(self.bits() % range.end.abs_diff(range.start))
    }

    pub fn one_in(&mut self, times: usize) -> bool {
        self.below(times) == 0
    }

    pub fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.below(items.len())]
    }
}
