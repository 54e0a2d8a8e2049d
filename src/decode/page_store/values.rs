//! Out-of-line values by their ids, for those that a change points to but does not write.
//!
//! A value never changes, and stays until the transaction that deletes it is over. So while a transaction is replayed,
//! any chunks with the id are the value, whatever their headers say. The index only says where to look.

use std::collections::BTreeMap;

use super::{Earlier, PageStore};
use crate::base::{Lsn, Map, Oid, Xid};
use crate::catalog::{SharedStore, View};
use crate::run::Error;
use crate::storage::Page;
use crate::tuple::{ToastChunk, ToastPointer, Tuple};
use crate::wal::{BLOCK_SIZE, Locator};

/// `TOAST_MAX_CHUNK_SIZE`: the size of every chunk but a value's last.
const CHUNK_SIZE: usize = 1996;

/// Each value's blocks, and when they were seen to have it.
type Index = BTreeMap<(Oid, u32), Lsn>;

pub(super) struct Values {
    pub store: SharedStore,
    /// `None` for a table whose rows only look like chunks.
    files: Map<Locator, Option<Index>>,
}

impl Values {
    pub fn new(store: SharedStore) -> Self {
        Self { store, files: Map::default() }
    }

    pub fn is_toast(&self, file: Locator) -> bool {
        matches!(self.files.get(&file), Some(Some(_)))
    }

    /// False if the tuple is no chunk.
    #[inline]
    pub fn note(&mut self, file: Locator, block: u32, tuple: &[u8], xid: Xid, lsn: Lsn) -> bool {
        if Tuple(tuple).columns() != Ok(3) {
            return false;
        }
        // A subtransaction may not yet see the tables of its parent.
        let index = self.files.entry(file).or_insert_with(|| {
            let store = self.store.read();
            View::new(&store, xid, lsn).class_in(file).is_none_or(|class| class.relkind == b't').then(Index::new)
        });
        let Some(index) = index else { return false };
        ToastChunk::parse(Tuple(tuple)).map(|chunk| index.insert((chunk.value, block), lsn)).is_ok()
    }

    pub fn note_page(&mut self, file: Locator, block: u32, page: &Page, xid: Xid, lsn: Lsn) {
        page.tuples().all(|stored| self.note(file, block, &stored[Tuple::OMITTED..], xid, lsn));
    }

    pub fn rename(&mut self, file: Locator, to: Locator) {
        let index = self.files.remove(&file);
        self.files.extend(index.map(|index| (to, index)));
    }

    pub fn forget(&mut self, file: Locator) {
        self.files.remove(&file);
    }

    /// Forgets what was last seen before `lsn`.
    pub fn expire(&mut self, lsn: Lsn) {
        self.files.retain(|_, index| {
            index.iter_mut().for_each(|index| index.retain(|_, seen| *seen >= lsn));
            index.as_ref().is_some_and(|index| !index.is_empty())
        });
    }

    fn blocks(&self, file: Locator, value: Oid) -> Vec<u32> {
        let places =
            self.files.get(&file).into_iter().flatten().flat_map(|index| index.range((value, 0)..=(value, u32::MAX)));
        places.map(|(&(_, block), _)| block).collect()
    }
}

impl PageStore {
    /// Appends the joined chunks of a value that was in `file` at `lsn`. False, with nothing appended, if any is unknown.
    pub fn value(&mut self, file: Locator, lsn: Lsn, pointer: ToastPointer, out: &mut Vec<u8>) -> Result<bool, Error> {
        let (file, start) = (self.as_of(file, lsn), out.len());
        loop {
            if self.join(file, pointer, out)? {
                return Ok(true);
            }
            out.truncate(start);
            if !self.load(file, lsn)? && !self.look_back(lsn)? {
                return Ok(false);
            }
        }
    }

    fn join(&mut self, file: Locator, pointer: ToastPointer, out: &mut Vec<u8>) -> Result<bool, Error> {
        let earlier = if let Earlier::Read(earlier) = &self.earlier {
            earlier.values.blocks(file, pointer.value)
        } else {
            Vec::new()
        };
        let (blocks, start) = (self.values.blocks(file, pointer.value), out.len());
        if pointer.stored_size > (blocks.len() + earlier.len()) * BLOCK_SIZE {
            return Ok(false);
        }
        out.resize(start + pointer.stored_size, 0);
        let mut places: Vec<_> = out[start..].chunks_mut(CHUNK_SIZE).map(|place| (place, false)).collect();
        let is_whole = |places: &[(_, bool)]| places.iter().all(|(_, is_filled)| *is_filled);
        let mut fits = self.fill(file, pointer.value, &blocks, &mut places)?;
        if let Earlier::Read(page_store) = &mut self.earlier
            && fits
            && !is_whole(&places)
        {
            fits = page_store.fill(file, pointer.value, &earlier, &mut places)?;
        }
        Ok(fits && is_whole(&places))
    }

    /// Copies a value's chunks to their places. False if one does not fit: ids wrap around, and a dead value may have
    /// had this one.
    fn fill(
        &mut self,
        file: Locator,
        value: Oid,
        blocks: &[u32],
        places: &mut [(&mut [u8], bool)],
    ) -> Result<bool, Error> {
        for &block in blocks {
            let tuples = self.page(file, block)?.into_iter().flat_map(Page::tuples);
            let chunks = tuples.filter_map(|stored| ToastChunk::parse(Tuple(&stored[Tuple::OMITTED..])).ok());
            for chunk in chunks.filter(|chunk| chunk.value == value) {
                match places.get_mut(chunk.sequence as usize) {
                    Some((place, is_filled @ false)) if place.len() == chunk.data.len() => {
                        place.copy_from_slice(chunk.data);
                        *is_filled = true;
                    }
                    Some((place, true)) if *place == chunk.data => {}
                    _ => return Ok(false),
                }
            }
        }
        Ok(true)
    }
}
