//! Heap records applied to remembered pages, which gives the old and new tuples that the records leave out.
//!
//! From a checkpoint's redo point on, the first write to a page logs its image. A page is kept as a map from offset to
//! tuple. Pruning and vacuum only move or free tuples that no later record refers to, and an offset that is used again
//! is simply overwritten, so their records need no replay. A deleted tuple stays in the map, where the caller finds it.
//!
//! Invariant: a tuple in the map is the one at that offset, provided that every record of its file was shown. A page
//! whose image was never seen holds just the tuples written since, so ignorance gives `None`, never a stale row.
//!
//! PostgreSQL's counterpart: access/heap/heapam_xlog.c.

mod header;
mod page;

use page::Page;

use crate::base::{Lsn, Malformed, Map, Xid};
use crate::tuple::Tuple;
use crate::wal::{BLOCK_SIZE, Body, Checkpoint, Heap, Locator, Operation, StorageChange, Tid, Update};

/// The remembered pages of the files whose records the caller shows.
#[derive(Clone)]
pub(crate) struct Pages {
    files: Map<Locator, Map<u32, Page>>,
    full_page_writes: bool,
    scratch: Vec<u8>,
}

impl Default for Pages {
    fn default() -> Self {
        Self { files: Map::default(), full_page_writes: true, scratch: Vec::new() }
    }
}

impl Pages {
    /// The tuple that is, or last was, at `tid`.
    pub fn tuple(&self, file: Locator, tid: Tid) -> Option<Tuple<'_>> {
        let stored = self.files.get(&file)?.get(&tid.block)?.tuple(tid.offset)?;
        stored.get(Tuple::OMITTED..).map(Tuple)
    }

    /// The same with its whole header, for a caller that shows headers or replays freezing.
    pub fn stored_mut(&mut self, file: Locator, tid: Tid) -> Option<&mut [u8]> {
        self.files.get_mut(&file)?.get_mut(&tid.block)?.tuple_mut(tid.offset)
    }

    /// For a caller that replays pruning.
    pub fn forget_tuple(&mut self, file: Locator, tid: Tid) {
        if let Some(page) = self.files.get_mut(&file).and_then(|pages| pages.get_mut(&tid.block)) {
            page.forget(tid.offset);
        }
    }

    /// Every tuple of a file, dead ones too, with its whole header, in the file's order.
    pub fn stored_tuples(&self, file: Locator) -> impl Iterator<Item = &[u8]> {
        let mut pages: Vec<_> = self.files.get(&file).into_iter().flatten().collect();
        pages.sort_unstable_by_key(|(block, _)| **block);
        pages.into_iter().flat_map(|(_, page)| page.tuples())
    }

    /// Takes a page from a data file. It may be later than the next records, which are then passed over.
    pub fn load(&mut self, file: Locator, block: u32, bytes: &[u8; BLOCK_SIZE]) {
        self.page(file, block, Lsn(0)).load(bytes);
    }

    /// The latest LSN among a file's loaded pages that no image has replaced; [`Lsn::MAX`] if one is unreadable.
    pub fn newest_loaded(&self, file: Locator) -> Lsn {
        self.files.get(&file).into_iter().flat_map(Map::values).map(|page| page.loaded).max().unwrap_or_default()
    }

    fn page(&mut self, file: Locator, block: u32, lsn: Lsn) -> &mut Page {
        let page = self.files.entry(file).or_default().entry(block).or_default();
        page.touched = lsn;
        page
    }

    /// Takes the images of any record: with checksums, a page's first is often in a record about hint bits.
    pub fn take_images(&mut self, lsn: Lsn, body: &Body<'_>) -> Result<(), Malformed> {
        for block in body.blocks().filter(|block| block.fork == 0) {
            match block.image {
                Some(image) => self.page(block.file, block.number, lsn).restore(image)?,
                None if block.will_init => self.page(block.file, block.number, lsn).clear(),
                None => {}
            }
        }
        Ok(())
    }

    pub fn apply(&mut self, lsn: Lsn, xid: Xid, body: &Body<'_>, heap: &Heap<'_>) -> Result<(), Malformed> {
        self.take_images(lsn, body)?;
        let Heap { file, tid, operation } = *heap;
        // An image shows the page after its record, which must then not be applied again.
        let has_image = |number| {
            body.has_images
                && body.blocks().any(|block| (block.fork, block.number) == (0, number) && block.image.is_some())
        };
        if let Operation::Update(update) = operation
            && !has_image(update.old_tid.block)
            && let page = self.page(file, update.old_tid.block, lsn)
            && page.loaded <= lsn
            && let Some(old) = page.tuple_mut(update.old_tid.offset)
        {
            header::supersede(old, update.old_xmax, tid, update.is_hot);
        }
        if matches!(operation, Operation::Truncate(_)) || has_image(tid.block) {
            return Ok(());
        }
        let page = self.page(file, tid.block, lsn);
        match operation {
            _ if page.loaded > lsn => {}
            Operation::Update(update) => self.add_updated(lsn, xid, heap, &update)?,
            Operation::Insert(insert) => page.put(tid.offset, &header::fresh(xid, Xid::INVALID, tid), insert.tuple)?,
            Operation::MultiInsert(insert) => {
                for tuple in insert.tuples() {
                    let (offset, tuple) = tuple?;
                    page.put(offset, &header::fresh(xid, Xid::INVALID, Tid { offset, ..tid }), tuple)?;
                }
            }
            _ => match (operation, page.tuple_mut(tid.offset)) {
                (Operation::Inplace(data), Some(stored)) => {
                    let start = stored.len().checked_sub(data.len()).filter(|&start| start >= header::SIZE);
                    stored[start.ok_or(Malformed("an in-place update is longer than its tuple"))?..]
                        .copy_from_slice(data);
                }
                (_, Some(stored)) => header::mark(stored, tid, operation),
                (_, None) => {}
            },
        }
        Ok(())
    }

    /// Adds an update's new tuple, whose first and last bytes may be borrowed from the old one.
    fn add_updated(&mut self, lsn: Lsn, xid: Xid, heap: &Heap<'_>, update: &Update<'_>) -> Result<(), Malformed> {
        let Heap { file, tid, .. } = *heap;
        let header = header::fresh(xid, update.new_xmax, tid);
        if update.prefix + update.suffix == 0 {
            return self.page(file, tid.block, lsn).put(tid.offset, &header, update.new);
        }
        let mut new = std::mem::take(&mut self.scratch);
        new.clear();
        if let Some(old) = self.tuple(file, update.old_tid) {
            let ((_, old), (head, middle)) = (old.split()?, Tuple(update.new).split()?);
            if update.prefix.max(update.suffix) > old.len() {
                return Err(Malformed("an update borrows more bytes than the old tuple has"));
            }
            for piece in [head, &old[..update.prefix], middle, &old[old.len() - update.suffix..]] {
                new.extend_from_slice(piece);
            }
        }
        let page = self.page(file, tid.block, lsn);
        if new.is_empty() {
            page.forget(tid.offset);
        } else {
            page.put(tid.offset, &header, &new)?;
        }
        self.scratch = new;
        Ok(())
    }

    pub fn storage(&mut self, change: StorageChange) {
        match change {
            StorageChange::Create(file) => self.forget(file),
            StorageChange::Truncate { file, blocks } => {
                if let Some(pages) = self.files.get_mut(&file) {
                    pages.retain(|&block, _| block < blocks);
                }
            }
        }
    }

    pub fn forget(&mut self, file: Locator) {
        self.files.remove(&file);
    }

    pub fn set_full_page_writes(&mut self, on: bool) {
        self.full_page_writes = on;
    }

    /// Drops the pages that will be logged whole again before they are next needed.
    pub fn checkpoint(&mut self, checkpoint: &Checkpoint) {
        if checkpoint.full_page_writes && self.full_page_writes {
            self.files.retain(|_, pages| {
                pages.retain(|_, page| page.touched >= checkpoint.redo);
                !pages.is_empty()
            });
        }
    }
}
