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

use super::{Page, header};
use crate::base::{Lsn, Malformed, Map, Xid};
use crate::tuple::Tuple;
use crate::wal::{Body, Checkpoint, Heap, Locator, Operation, StorageChange, Tid, Update};

/// What a page costs apart from its tuples, in a hash table that is half full.
const OVERHEAD: usize = 2 * size_of::<(u32, Page)>();

/// The remembered pages of the files whose records the caller shows.
#[derive(Clone)]
pub(crate) struct Pages {
    files: Map<Locator, Map<u32, Page>>,
    memory: usize,
    full_page_writes: bool,
    scratch: Vec<u8>,
}

impl Default for Pages {
    fn default() -> Self {
        Self { files: Map::default(), memory: 0, full_page_writes: true, scratch: Vec::new() }
    }
}

impl Pages {
    /// The tuple that is, or last was, at `tid`.
    #[inline]
    pub fn tuple(&self, file: Locator, tid: Tid) -> Option<Tuple<'_>> {
        self.get(file, tid.block)?.current(tid.offset)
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
    pub fn load(&mut self, file: Locator, block: u32, bytes: &[u8], has_checksum: bool) {
        self.change(file, block, Lsn(0), |page| page.load(block, bytes, has_checksum));
    }

    /// The latest LSN among a file's loaded pages that no image has replaced; [`Lsn::MAX`] if one is unreadable.
    pub fn newest_loaded(&self, file: Locator) -> Lsn {
        self.files.get(&file).into_iter().flat_map(Map::values).map(|page| page.loaded).max().unwrap_or_default()
    }

    #[inline]
    fn change<T>(&mut self, file: Locator, block: u32, lsn: Lsn, change: impl FnOnce(&mut Page) -> T) -> T {
        let page = self.files.entry(file).or_default().entry(block).or_insert_with(|| {
            self.memory += OVERHEAD;
            Page::default()
        });
        page.touched = lsn;
        self.memory -= page.memory();
        let result = change(page);
        self.memory += page.memory();
        result
    }

    /// Takes the images of any record: with checksums, a page's first is often in a record about hint bits.
    #[inline]
    pub fn take_images(&mut self, lsn: Lsn, body: &Body<'_>) -> Result<(), Malformed> {
        self.take_some_images(lsn, body, |_| true)
    }

    #[inline]
    pub(super) fn take_some_images(
        &mut self,
        lsn: Lsn,
        body: &Body<'_>,
        is_own: impl Fn(u32) -> bool,
    ) -> Result<(), Malformed> {
        for block in body.blocks().filter(|block| block.fork == 0 && is_own(block.number)) {
            match block.image {
                Some(image) => self.change(block.file, block.number, lsn, |page| page.restore(image))?,
                None if block.will_init => self.change(block.file, block.number, lsn, Page::clear),
                None => {}
            }
        }
        Ok(())
    }

    pub fn apply(&mut self, lsn: Lsn, xid: Xid, body: &Body<'_>, heap: &Heap<'_>) -> Result<(), Malformed> {
        self.apply_to_some(lsn, xid, body, heap, |_| true)
    }

    /// Changes only the blocks that are its own. What a record does to one page never depends on another.
    pub(super) fn apply_to_some(
        &mut self,
        lsn: Lsn,
        xid: Xid,
        body: &Body<'_>,
        heap: &Heap<'_>,
        is_own: impl Fn(u32) -> bool,
    ) -> Result<(), Malformed> {
        if body.may_renew_pages() {
            self.take_some_images(lsn, body, &is_own)?;
        }
        let &Heap { file, tid, ref operation } = heap;
        // An image shows the page after its record, which must then not be applied again.
        let has_image = |number| {
            body.has_images
                && body.blocks().any(|block| (block.fork, block.number) == (0, number) && block.image.is_some())
        };
        if let Operation::Update(update) = operation
            && update.old_tid.block != tid.block
            && is_own(update.old_tid.block)
            && !has_image(update.old_tid.block)
        {
            self.change(file, update.old_tid.block, lsn, |page| supersede(page, update, tid));
        }
        if matches!(operation, Operation::Truncate(_)) || !is_own(tid.block) || has_image(tid.block) {
            return Ok(());
        }
        let mut scratch = std::mem::take(&mut self.scratch);
        let applied = self.change(file, tid.block, lsn, |page| write(page, xid, heap, &mut scratch));
        self.scratch = scratch;
        applied
    }

    pub fn storage(&mut self, change: StorageChange) {
        match change {
            StorageChange::Create(file) => self.forget(file),
            StorageChange::Truncate { file, blocks } => {
                let cut = self
                    .files
                    .get_mut(&file)
                    .into_iter()
                    .flat_map(|pages| pages.extract_if(|&block, _| block >= blocks));
                self.memory -= cut.map(|(_, page)| cost(&page)).sum::<usize>();
            }
        }
    }

    pub fn forget(&mut self, file: Locator) {
        self.memory -= self.files.remove(&file).iter().flat_map(Map::values).map(cost).sum::<usize>();
    }

    pub fn set_full_page_writes(&mut self, on: bool) {
        self.full_page_writes = on;
    }

    /// Whether the pages that were last touched before its redo point will be logged whole before they next change.
    pub fn may_drop_at(&self, checkpoint: &Checkpoint) -> bool {
        checkpoint.full_page_writes && self.full_page_writes
    }

    /// Drops those pages.
    pub fn checkpoint(&mut self, checkpoint: &Checkpoint) {
        if self.may_drop_at(checkpoint) {
            self.retain(|_, touched| touched >= checkpoint.redo);
        }
    }
}

/// For a caller that keeps some of the pages elsewhere.
impl Pages {
    /// The bytes that the pages take.
    #[inline]
    pub fn memory(&self) -> usize {
        self.memory
    }

    #[inline]
    pub fn get(&self, file: Locator, block: u32) -> Option<&Page> {
        self.files.get(&file)?.get(&block)
    }

    pub fn blocks(&self, file: Locator) -> impl Iterator<Item = u32> {
        self.files.get(&file).into_iter().flat_map(Map::keys).copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Locator, u32, &Page)> {
        self.files.iter().flat_map(|(&file, pages)| pages.iter().map(move |(&block, page)| (file, block, page)))
    }

    pub fn insert(&mut self, file: Locator, block: u32, page: Page) {
        self.change(file, block, page.touched, |place| *place = page);
    }

    pub fn remove(&mut self, file: Locator, block: u32) -> Option<Page> {
        self.files.get_mut(&file)?.remove(&block).inspect(|page| self.memory -= cost(page))
    }

    pub fn rename(&mut self, file: Locator, to: Locator) {
        let pages = self.files.remove(&file);
        self.files.extend(pages.map(|pages| (to, pages)));
    }

    /// `is_kept` is told each page's file, and when it was last touched.
    pub fn retain(&mut self, is_kept: impl Fn(Locator, Lsn) -> bool) {
        self.files.retain(|&file, pages| {
            let dropped = pages.extract_if(|_, page| !is_kept(file, page.touched));
            self.memory -= dropped.map(|(_, page)| cost(&page)).sum::<usize>();
            !pages.is_empty()
        });
    }
}

fn cost(page: &Page) -> usize {
    OVERHEAD + page.memory()
}

/// Applies a record to the page of its new tuple, or of the only one that it names.
#[inline]
fn write(page: &mut Page, xid: Xid, heap: &Heap<'_>, scratch: &mut Vec<u8>) -> Result<(), Malformed> {
    let &Heap { tid, ref operation, .. } = heap;
    match operation {
        _ if page.is_ahead() => {}
        Operation::Update(update) => {
            if update.old_tid.block == tid.block {
                supersede(page, update, tid);
            }
            let new = if update.is_partial() { rebuild(page, update, scratch)? } else { Some(update.new) };
            match new {
                Some(new) => page.put(tid.offset, &header::fresh(xid, update.new_xmax, tid), new)?,
                None => page.forget(tid.offset),
            }
        }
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
                stored[start.ok_or(Malformed("an in-place update is longer than its tuple"))?..].copy_from_slice(data);
            }
            (_, Some(stored)) => header::mark(stored, tid, *operation),
            (_, None) => {}
        },
    }
    Ok(())
}

#[inline]
fn supersede(page: &mut Page, update: &Update<'_>, successor: Tid) {
    if !page.is_ahead()
        && let Some(old) = page.tuple_mut(update.old_tid.offset)
    {
        header::supersede(old, update.old_xmax, successor, update.is_hot);
    }
}

/// An update's new tuple, whose first and last bytes are those of the old one on the same page.
#[inline]
fn rebuild<'a>(page: &Page, update: &Update<'_>, new: &'a mut Vec<u8>) -> Result<Option<&'a [u8]>, Malformed> {
    let Some(old) = page.tuple(update.old_tid.offset) else { return Ok(None) };
    let ((_, old), (head, middle)) = (Tuple(&old[Tuple::OMITTED..]).split()?, Tuple(update.new).split()?);
    if update.prefix.max(update.suffix) > old.len() {
        return Err(Malformed("an update borrows more bytes than the old tuple has"));
    }
    new.clear();
    for piece in [head, &old[..update.prefix], middle, &old[old.len() - update.suffix..]] {
        new.extend_from_slice(piece);
    }
    Ok(Some(new))
}
