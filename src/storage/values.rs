//! Out-of-line values by their ids, for those that a change points to but does not write.
//!
//! A value never changes, and stays until the transaction that deletes it is over. So while a transaction is replayed,
//! any chunks with the id are the value, whatever their headers say. The index only says where to look.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::Page;
use crate::base::{Lsn, Map, Oid, Xid};
use crate::tuple::{ToastChunk, Tuple};
use crate::wal::Locator;

/// `TOAST_MAX_CHUNK_SIZE`: the size of every chunk but a value's last, for pages of 8, 16 and 32 kB.
const CHUNK_SIZES: [usize; 3] = [1996, 4044, 8140];

/// Each value's blocks, and when they were first and last seen to have it.
type Blocks = BTreeMap<(Oid, u32), RangeInclusive<Lsn>>;

#[derive(Default)]
pub(super) struct ValueIndex {
    /// `None` for a table whose rows only look like chunks.
    files: Map<Locator, Option<Blocks>>,
    /// The files that pass for TOAST tables until the catalog has been asked, each with a writer of it.
    unsettled: Vec<(Locator, Xid)>,
}

impl ValueIndex {
    #[inline]
    pub fn is_toast(&self, file: Locator) -> bool {
        matches!(self.files.get(&file), Some(Some(_)))
    }

    /// False if the tuple is no chunk.
    #[inline]
    pub fn note(&mut self, file: Locator, block: u32, tuple: &[u8], xid: Xid, lsn: Lsn) -> bool {
        if Tuple(tuple).columns() != Ok(3) {
            return false;
        }
        let blocks = self.files.entry(file).or_insert_with(|| {
            self.unsettled.push((file, xid));
            Some(Blocks::new())
        });
        let Some(blocks) = blocks else { return false };
        let Ok(chunk) = ToastChunk::parse(Tuple(tuple)) else { return false };
        let seen = blocks.entry((chunk.value, block)).or_insert(lsn..=lsn);
        *seen = *seen.start()..=lsn;
        true
    }

    pub fn note_page(&mut self, file: Locator, block: u32, page: &Page, xid: Xid, lsn: Lsn) {
        page.tuples().all(|stored| self.note(file, block, &stored[Tuple::OMITTED..], xid, lsn));
    }

    pub fn settle(&mut self, may_be_toast: impl Fn(Locator, Xid) -> bool) {
        for (file, _) in self.unsettled.drain(..).filter(|&(file, xid)| !may_be_toast(file, xid)) {
            self.files.entry(file).and_modify(|blocks| *blocks = None);
        }
    }

    pub fn rename(&mut self, file: Locator, to: Locator) {
        let blocks = self.files.remove(&file);
        self.files.extend(blocks.map(|blocks| (to, blocks)));
    }

    pub fn forget(&mut self, file: Locator) {
        self.files.remove(&file);
    }

    /// Forgets what was last seen before `lsn`.
    pub fn expire(&mut self, lsn: Lsn) {
        self.files.retain(|_, blocks| {
            blocks.iter_mut().for_each(|blocks| blocks.retain(|_, seen| *seen.end() >= lsn));
            blocks.as_ref().is_none_or(|blocks| !blocks.is_empty())
        });
    }

    /// Those that were seen to have the value before `now`.
    pub fn blocks(&self, file: Locator, value: Oid, now: Lsn) -> impl Iterator<Item = u32> {
        let all = self.files.get(&file).into_iter().flatten();
        let places = all.flat_map(move |blocks| blocks.range((value, 0)..=(value, u32::MAX)));
        places.filter(move |(_, seen)| *seen.start() < now).map(|(&(_, block), _)| block)
    }
}

/// A value that is being put together.
pub(super) struct Assembly<'a> {
    pub value: Oid,
    room: &'a mut [u8],
    /// The sizes of a chunk that the chunks so far leave open. The first is taken to be the one.
    sizes: &'static [usize],
    /// Whether each chunk has come.
    filled: Vec<bool>,
    /// False once a chunk did not fit: ids wrap around, and a dead value may have had this one.
    fits: bool,
}

impl<'a> Assembly<'a> {
    pub fn new(value: Oid, room: &'a mut [u8]) -> Self {
        Self { value, filled: vec![false; room.len().div_ceil(CHUNK_SIZES[0])], room, sizes: &CHUNK_SIZES, fits: true }
    }

    pub fn is_whole(&self) -> bool {
        self.fits && !self.filled.contains(&false)
    }

    /// Takes a stored tuple, if it is one of the value's chunks.
    pub fn offer(&mut self, stored: &[u8]) {
        self.offer_tuple(Tuple(&stored[Tuple::OMITTED..]));
    }

    pub fn offer_tuple(&mut self, tuple: Tuple<'_>) {
        let chunk = ToastChunk::parse(tuple);
        let Some(chunk) = chunk.ok().filter(|chunk| chunk.value == self.value) else { return };
        self.place(chunk.sequence as usize, chunk.data);
    }

    fn place(&mut self, nth: usize, data: &[u8]) {
        let place = self.room.chunks_mut(self.sizes[0]).nth(nth).filter(|place| place.len() == data.len());
        match (place, self.sizes) {
            (Some(place), _) if std::mem::replace(&mut self.filled[nth], true) => self.fits &= place == data,
            (Some(place), _) => place.copy_from_slice(data),
            (None, [size, larger @ ..]) if !larger.is_empty() => {
                let earlier = self.room.chunks(*size).enumerate().filter(|(nth, _)| self.filled[*nth]);
                let earlier: Vec<_> = earlier.map(|(nth, data)| (nth, data.to_vec())).collect();
                (self.sizes, self.filled) = (larger, vec![false; self.room.len().div_ceil(larger[0])]);
                earlier.iter().for_each(|(nth, data)| self.place(*nth, data));
                self.place(nth, data);
            }
            (None, _) => self.fits = false,
        }
    }
}

#[test]
fn chunks_of_each_size_are_joined_in_any_order() {
    for (size, len) in
        CHUNK_SIZES.into_iter().flat_map(|size| [size + 1996, 3 * size, 1996, 100].map(|len| (size, len)))
    {
        let (value, mut room) = (Vec::from_iter((0..len).map(|at| (at % 251) as u8)), vec![0; len]);
        let mut assembly = Assembly::new(Oid(1), &mut room);
        for (nth, data) in value.chunks(size).enumerate().rev() {
            assert!(!assembly.is_whole());
            assembly.place(nth, data);
        }
        assert!(assembly.is_whole() && room == value, "{size} {len}");
    }
}
