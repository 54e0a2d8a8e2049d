//! Whole tuples, headers included, as redo has them. Unlike decoding, this also replays pruning and freezing.

use super::{Document, Step};
use crate::base::{Cursor, Malformed, Xid};
use crate::run::{Error, Options};
use crate::storage::PageCache;
use crate::tuple::Tuple;
use crate::wal::{self, Body, Cleanup, Content, Fate, Field, Fields, Heap, Locator, Operation, Tid};

/// `MaxHeapTuplesPerPage`.
pub(super) const MAX_OFFSET: u16 = crate::wal::max_tuples(crate::wal::MAX_BLOCK_SIZE);

pub(super) struct Tuples(PageCache);

impl Tuples {
    pub fn new(options: &Options) -> Self {
        Self(PageCache::new(options.memory / 2, options.temp_dir.clone()))
    }

    pub fn clear(&mut self) {
        self.0.retain(|_, _| false);
    }

    /// Brings a record's pages into memory, at the cost of others. One who keeps few pages need never call this.
    pub fn fetch(&mut self, body: &Body<'_>) -> Result<(), Error> {
        self.0.trim()?;
        let mut blocks = body.blocks().filter(|block| block.fork == 0);
        Ok(blocks.try_for_each(|block| self.0.fetch(block.file, block.number).map(drop))?)
    }

    pub fn get(&mut self, file: Locator, tid: Tid) -> Option<&[u8]> {
        self.0.pages.stored_mut(file, tid).map(|stored| &*stored)
    }

    pub fn take_images(&mut self, step: Step<'_>) -> Result<(), Malformed> {
        self.0.pages.take_images(step.record.lsn, step.body)
    }

    pub fn apply(&mut self, step: Step<'_>, content: &Content<'_>) -> Result<(), Malformed> {
        let Step { record, body, .. } = step;
        match content {
            Content::Heap(heap) => self.0.pages.apply(record.lsn, record.xid(), body, heap)?,
            Content::Storage(change) => self.0.storage(*change),
            Content::Checkpoint(checkpoint) if self.0.pages.may_drop_at(checkpoint) => {
                self.0.retain(|_, touched| touched >= checkpoint.redo);
            }
            Content::FullPageWrites(on) => self.0.pages.set_full_page_writes(*on),
            Content::Outcome(outcome) => outcome.dropped_files().for_each(|file| self.0.forget(file)),
            _ => {
                Cleanup::parse(record, body)?.inspect(|cleanup| self.clean(cleanup));
                self.take_images(step)?;
            }
        }
        Ok(())
    }

    fn clean(&mut self, cleanup: &Cleanup<'_>) {
        for (offset, fate) in cleanup.fates() {
            let tid = Tid { block: cleanup.block, offset };
            match fate {
                Fate::Frozen { xmax, infomask2, infomask } => {
                    if let Some(stored) = self.0.pages.stored_mut(cleanup.file, tid) {
                        stored[4..8].copy_from_slice(&xmax.0.to_le_bytes());
                        stored[18..20].copy_from_slice(&infomask2.to_le_bytes());
                        stored[20..22].copy_from_slice(&infomask.to_le_bytes());
                    }
                }
                _ => self.0.pages.forget_tuple(cleanup.file, tid),
            }
        }
    }
}

/// A tuple that a heap record writes to.
#[derive(Debug, Clone, Copy)]
pub(super) struct Touch<'a> {
    pub tid: Tid,
    /// What the record does to it.
    pub change: &'static str,
    pub is_new: bool,
    /// The tuple as the record itself has it, if it does: of an old one, perhaps only the replica identity.
    pub logged: &'a [u8],
}

/// An update's old tuple comes before its new one.
pub(super) fn touches<'a>(heap: &Heap<'a>) -> impl Iterator<Item = Touch<'a>> + use<'a> {
    let tid = heap.tid;
    let old = |tid, change, logged| Some(Touch { tid, change, is_new: false, logged });
    let new = |tid, change, logged| Some(Touch { tid, change, is_new: true, logged });
    let (first, second) = match heap.operation {
        Operation::Insert(insert) => (new(tid, "inserted", insert.tuple), None),
        Operation::Delete(delete) if delete.is_super() => (old(tid, "withdrawn", delete.old), None),
        Operation::Delete(delete) if delete.is_partition_move() => (old(tid, "moved", delete.old), None),
        Operation::Delete(delete) => (old(tid, "deleted", delete.old), None),
        Operation::Update(update) => {
            let whole = if update.prefix + update.suffix == 0 { update.new } else { &[] };
            (old(update.old_tid, "updated", update.old), new(tid, "new_version", whole))
        }
        Operation::Confirm => (old(tid, "confirmed", &[]), None),
        Operation::Lock(_) | Operation::LockUpdated(_) => (old(tid, "locked", &[]), None),
        Operation::Inplace(_) => (old(tid, "overwritten", &[]), None),
        Operation::MultiInsert(_) | Operation::Truncate(_) => (None, None),
    };
    let many = if let Operation::MultiInsert(insert) = heap.operation { Some(insert.tuples()) } else { None };
    let many = many.into_iter().flatten().map_while(Result::ok);
    let many = many.filter_map(move |(offset, tuple)| new(Tid { offset, ..tid }, "inserted", tuple));
    first.into_iter().chain(second).chain(many)
}

/// `HeapTupleHeaderData`, without the command id, which is not logged.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Header {
    xmin: Xid,
    xmax: Xid,
    ctid: Tid,
    infomask2: u16,
    infomask: u16,
}

impl Header {
    /// Leaves out what a server changes without logging it: hint bits, and a speculative insert's token.
    pub fn parse(stored: &[u8], tid: Tid) -> Result<Self, Malformed> {
        const SPECULATIVE_TOKEN: u16 = 0xFFFE;
        /// Both hints about `xmin` at once are no hint.
        const XMIN_FROZEN: u16 = 0x0300;
        /// `HEAP_XMAX_COMMITTED`, `HEAP_XMAX_INVALID` and `HEAP_COMBOCID`.
        const OTHER_HINTS: u16 = 0x0C20;
        let mut data = Cursor::new(stored);
        let (xmin, xmax, _cid, ctid) = (Xid(data.u32()?), Xid(data.u32()?), data.u32()?, Tid::parse(&mut data)?);
        let (infomask2, infomask) = (data.u16()?, data.u16()?);
        let hints = if infomask & XMIN_FROZEN == XMIN_FROZEN { OTHER_HINTS } else { OTHER_HINTS | XMIN_FROZEN };
        let ctid = if ctid.offset == SPECULATIVE_TOKEN { tid } else { ctid };
        Ok(Self { xmin, xmax, ctid, infomask2, infomask: infomask & !hints })
    }

    pub fn write(self, out: &mut Document) {
        out.put("xmin", Field::number(self.xmin.0));
        out.put("xmax", Field::number(self.xmax.0));
        out.put("ctid", Field::Tid(self.ctid));
        wal::describe_masks(self.infomask2, self.infomask, out);
    }
}

/// Whether two states of a tuple differ only in what [`Header`] leaves out.
pub(super) fn are_alike(a: Option<&[u8]>, b: Option<&[u8]>, tid: Tid) -> bool {
    const HOFF: usize = Tuple::OMITTED + Tuple::HEADER - 1;
    let [a, b] = [a, b].map(|stored| stored.map(|stored| (Header::parse(stored, tid), stored.get(HOFF..))));
    a == b
}
