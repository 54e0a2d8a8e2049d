//! A share of the pages, which one thread redoes while other threads do the others.
//!
//! Each shard goes through all records of a window, and applies those that name one of its pages.

use std::sync::Arc;

use super::found::{Captured, shard_of};
use super::values::{Assembly, ValueIndex};
use super::{PageCache, StorageError};
use crate::base::{Lsn, Major, Map, Oid, Set, SpillError};
use crate::tuple::{ToastChunk, Tuple};
use crate::wal::{Block, Body, Content, Failure, Heap, Locator, Operation, Record, Records, StorageChange, Tid};

/// Whether a file's pages are wanted at an LSN.
pub(crate) type FileFilter = Arc<dyn Fn(Locator, Lsn) -> bool + Send + Sync>;

/// Records that are redone together.
pub(super) struct Window {
    pub pieces: Vec<Records>,
    pub major: Major,
    pub is_wanted: FileFilter,
    /// Before this, the backup has every page that a record names as it was later.
    pub backup_start: Option<Lsn>,
    pub shards: usize,
}

/// Why a shard has stopped at a record.
pub(super) enum Stop {
    /// It goes on there once the file's pages have been loaded from the backup.
    Lacks(Locator),
    Failed(Failure<StorageError>),
}

impl From<crate::base::Malformed> for Stop {
    fn from(what: crate::base::Malformed) -> Self {
        Self::Failed(what.into())
    }
}

impl From<SpillError> for Stop {
    fn from(error: SpillError) -> Self {
        Self::Failed(Failure::other(error))
    }
}

pub(super) struct Shard {
    number: usize,
    pub cache: PageCache,
    pub values: ValueIndex,
    pub captured: Captured,
    /// The chunks that this window has overwritten, which a commit earlier in it may still ask for.
    pub displaced: Map<(Locator, Oid), Vec<Vec<u8>>>,
    /// The files that the backup has been asked for.
    pub asked: Set<Locator>,
}

fn builds_on(block: &Block<'_>) -> bool {
    block.image.is_none() && !block.will_init
}

impl Shard {
    pub fn new(number: usize, cache: PageCache) -> Self {
        let (values, captured, displaced, asked) = Default::default();
        Self { number, cache, values, captured, displaced, asked }
    }

    /// Applies the records from `from` on.
    pub fn redo(&mut self, window: &Window, from: Lsn) -> Result<(), (Lsn, Stop)> {
        for piece in &window.pieces {
            for record in piece.iter_from(piece.count_before(from)) {
                let file = match record.simple_block() {
                    Some((file, block)) => (shard_of(file, block, window.shards) == self.number).then_some(file),
                    None => record.first_file(window.major),
                };
                if let Some(file) = file.filter(|&file| (window.is_wanted)(file, record.lsn)) {
                    let applied = record.parsed(window.major, |body, content| match content {
                        Content::Heap(heap) => self.apply(record, body, file, Some(heap), window),
                        Content::Other if body.has_images => self.apply(record, body, file, None, window),
                        _ => Ok(()),
                    });
                    applied.map_err(|stop| (record.lsn, stop))?;
                } else if record.is_smgr_create() {
                    self.create(record, window).map_err(|stop| (record.lsn, stop))?;
                }
            }
        }
        Ok(())
    }

    /// What is known of an earlier file of that number, here or in the backup, says nothing of the new one.
    #[inline(never)]
    fn create(&mut self, record: Record<'_>, window: &Window) -> Result<(), Stop> {
        record.parsed(window.major, |_, content| {
            if let &Content::Storage(StorageChange::Create(file)) = content {
                self.forget(file);
                self.asked.extend(window.backup_start.map(|_| file));
            }
            Ok(())
        })
    }

    #[inline]
    fn apply(
        &mut self,
        record: Record<'_>,
        body: &Body<'_>,
        file: Locator,
        heap: Option<&Heap<'_>>,
        window: &Window,
    ) -> Result<(), Stop> {
        let (lsn, xid, number) = (record.lsn, record.xid(), self.number);
        let is_own = |block| shard_of(file, block, window.shards) == number;
        let blocks = || body.blocks().filter(|block| block.fork == 0 && is_own(block.number));
        if heap.is_some()
            && window.backup_start.is_some_and(|start| start <= lsn)
            && blocks().any(|block| builds_on(&block) && !self.cache.is_whole(file, block.number))
            && self.asked.insert(file)
        {
            return Err(Stop::Lacks(file));
        }
        self.cache.trim()?;
        let is_toast = self.values.is_toast(file);
        if is_toast || !self.cache.spill.is_empty() {
            blocks().try_for_each(|block| self.prepare(&block, heap, is_toast))?;
        }
        match heap {
            Some(heap) => self.cache.pages.apply_to_some(lsn, xid, body, heap, is_own)?,
            None => self.cache.pages.take_some_images(lsn, body, is_own)?,
        }
        if body.has_images {
            for block in blocks().filter(|block| block.image.is_some()) {
                let page = self.cache.pages.get(file, block.number);
                page.inspect(|page| self.values.note_page(file, block.number, page, xid, lsn));
            }
        }
        let Some(&Heap { tid, ref operation, .. }) = heap else { return Ok(()) };
        let mut capture = |tid: Tid| {
            if let Some(tuple) = is_own(tid.block).then(|| self.cache.pages.tuple(file, tid)).flatten() {
                self.captured.push(lsn, tid, tuple.0);
            }
        };
        match operation {
            Operation::Insert(insert) if insert.tuple.is_empty() => capture(tid),
            Operation::Insert(insert) if is_own(tid.block) => {
                _ = self.values.note(file, tid.block, insert.tuple, xid, lsn)
            }
            Operation::MultiInsert(insert) if body.has_images => {
                insert.tuples().flatten().for_each(|(offset, _)| capture(Tid { offset, ..tid }));
            }
            Operation::Update(update) => {
                if update.is_partial() || update.new.is_empty() {
                    capture(tid);
                }
                capture(update.old_tid);
            }
            Operation::Delete(_) => capture(tid),
            _ => {}
        }
        Ok(())
    }

    /// Brings a page into memory if the record builds on it, and sets aside the chunks that the record overwrites.
    fn prepare(&mut self, block: &Block<'_>, heap: Option<&Heap<'_>>, is_toast: bool) -> Result<(), SpillError> {
        if !(is_toast || builds_on(block)) {
            self.cache.spill.discard(block.file, block.number);
        } else if let Some(page) = self.cache.fetch(block.file, block.number)?.filter(|_| is_toast) {
            let keep = |stored: &[u8]| {
                if let Ok(chunk) = ToastChunk::parse(Tuple(&stored[Tuple::OMITTED..])) {
                    self.displaced.entry((block.file, chunk.value)).or_default().push(stored.to_vec());
                }
            };
            match heap {
                _ if !builds_on(block) => page.tuples().for_each(keep),
                Some(Heap { tid, operation: Operation::Insert(_), .. }) => {
                    page.tuple(tid.offset).into_iter().for_each(keep)
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Offers the chunks on the pages that were seen to have the value before `now`.
    pub fn gather(&mut self, file: Locator, now: Lsn, assembly: &mut Assembly<'_>) -> Result<(), SpillError> {
        for block in self.values.blocks(file, assembly.value, now) {
            self.cache.trim()?;
            self.cache
                .fetch(file, block)?
                .into_iter()
                .flat_map(|page| page.tuples())
                .for_each(|stored| assembly.offer(stored));
        }
        Ok(())
    }

    pub fn forget(&mut self, file: Locator) {
        self.cache.forget(file);
        self.values.forget(file);
        self.asked.remove(&file);
    }
}
