//! Joins the reversals of one row into one, which takes it from its last state straight to its first.
//!
//! In one transaction, each update of a row costs the server more than the one before, and in a table with no key each
//! costs a scan. A trigger that stamps the row would also make the second reversal miss what the first one left.
//!
//! Invariant: the reversals that are held can be applied one by one, in their order. A joined one stays in the place of
//! its first part, so a later part joins only if no unique value that it takes is freed in between.

use super::Commit;
use super::field::{self, UNKNOWN};
use super::target::{Constraint, Target};
use crate::base::Map;

/// About what a reversal takes in memory beside its rows, with its entries in the maps.
const OVERHEAD: usize = 160;

/// Replaces one row by another, in the columns of its target.
pub(super) struct Reversal {
    pub target: usize,
    /// Of the newest change that it reverses.
    pub commit: Commit,
    /// The row as the changes left it, unless they deleted it.
    pub found: Option<Vec<u8>>,
    /// The row as it was before, unless they inserted it.
    pub restored: Option<Vec<u8>>,
    /// Whether the row that it finds may be one that an earlier reversal writes.
    pub follows: bool,
}

impl Reversal {
    fn size(&self) -> usize {
        OVERHEAD + self.found.iter().chain(&self.restored).map(Vec::capacity).sum::<usize>()
    }
}

#[derive(Default)]
pub(super) struct Net {
    reversals: Vec<Reversal>,
    /// By a row's hash, the last reversal that leaves such a row, as long as no other has found it.
    left: Map<u64, usize>,
    /// For a reversal in `left`, the one before it that leaves an identical row.
    twins: Map<usize, usize>,
    /// By a key's hash, the reversal that deletes its row.
    deleted: Map<u64, usize>,
    /// By the hash of a constraint's value, the last reversal that may free it.
    freed: Map<u64, usize>,
    /// The memory that it takes.
    pub size: usize,
}

/// `row`, with its unknown fields taken from `other`.
fn completed(row: Vec<u8>, other: Option<&[u8]>) -> Vec<u8> {
    let Some(other) = other.filter(|_| memchr::memmem::find(&row, UNKNOWN).is_some()) else { return row };
    let mut whole = Vec::with_capacity(row.len());
    for (own, other) in field::split(&row).into_iter().zip(field::split(other)) {
        field::push(if own == UNKNOWN { other } else { own }, &mut whole);
    }
    whole
}

/// The hashes of the unique values that `row` may hold and `other` may not.
fn unique_values<'a>(
    target: &'a Target,
    row: Option<&'a [&[u8]]>,
    other: Option<&'a [&[u8]]>,
) -> impl Iterator<Item = u64> {
    target.constraints.iter().zip(0..).filter_map(move |(Constraint { depends_on, shared }, nth): (_, u64)| {
        let row = row?;
        let differs = other.is_none_or(|other| depends_on.iter().any(|&column| row[column] != other[column]));
        differs.then(|| target.hash(shared.iter().copied(), row).wrapping_add(nth))
    })
}

impl Net {
    /// Takes the reversals in the order in which they have to be applied.
    pub fn push(&mut self, mut next: Reversal, target: &Target) {
        if !target.has_known_rows() {
            self.size += next.size();
            return self.reversals.push(Reversal { follows: true, ..next });
        }
        let (found, restored) = (next.found.as_deref().map(field::split), next.restored.as_deref().map(field::split));
        let [found_hash, restored_hash] = [&found, &restored].map(|row| row.as_ref().map(|row| target.row_hash(row)));
        let earlier = match found_hash {
            Some(hash) => self.take_left(hash),
            None => restored_hash.and_then(|hash| self.deleted.remove(&hash)),
        };
        let joined = earlier.filter(|&at| {
            let mut taken = unique_values(target, restored.as_deref(), found.as_deref());
            self.continues(at, &next) && taken.all(|value| self.freed.get(&value).is_none_or(|&freed| freed <= at))
        });
        let at = joined.unwrap_or(self.reversals.len());
        for value in unique_values(target, found.as_deref(), restored.as_deref()) {
            self.freed.entry(value).and_modify(|last| *last = at.max(*last)).or_insert(at);
        }
        drop((found, restored));

        if let Some(first) = self.reversals.get_mut(at) {
            self.size -= first.size();
            first.found = first.found.take().map(|row| completed(row, next.found.as_deref()));
            first.restored = next.restored.map(|row| completed(row, first.restored.as_deref()));
        } else {
            next.follows = earlier.is_some();
            self.reversals.push(next);
        }
        self.size += self.reversals[at].size();
        match (restored_hash, &self.reversals[at].found) {
            (Some(hash), _) => self.twins.extend(self.left.insert(hash, at).map(|twin| (at, twin))),
            (None, Some(_)) if target.is_keyed() => self.deleted.extend(found_hash.map(|hash| (hash, at))),
            (None, _) => {}
        }
    }

    fn take_left(&mut self, hash: u64) -> Option<usize> {
        let at = self.left.remove(&hash)?;
        self.left.extend(self.twins.remove(&at).map(|twin| (hash, twin)));
        Some(at)
    }

    /// Whether `next` starts from what the reversal `at` leaves. A change that is not selected may lie between them.
    fn continues(&self, at: usize, next: &Reversal) -> bool {
        let first = &self.reversals[at];
        let agree = |(a, b): (&[u8], &[u8])| a == b || a == UNKNOWN || b == UNKNOWN;
        first.target == next.target
            && match (&first.restored, &next.found) {
                (Some(a), Some(b)) => a == b || field::split(a).into_iter().zip(field::split(b)).all(agree),
                // An update in place of a delete and an insert would keep what the insert leaves to a default.
                _ => first.found.iter().chain(&next.restored).all(|row| !field::split(row).contains(&UNKNOWN)),
            }
    }

    /// The reversals that change something, in order.
    pub fn finish(mut self) -> Vec<Reversal> {
        self.reversals.retain(|reversal| reversal.found != reversal.restored);
        self.reversals
    }
}
