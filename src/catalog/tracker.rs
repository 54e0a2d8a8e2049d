//! Records to catalog row changes.
//!
//! Catalog writes are never logged for logical decoding: a delete holds only a TID, an update may hold only a
//! difference, and a tuple may be only in an image. So they go through `redo`.

use super::Seed;
use super::chunks::Chunks;
use super::files::{Contents, Files};
use super::layout::Layouts;
use super::rows::Row;
use crate::base::{Lsn, Malformed, Oid, Xid};
use crate::redo::Pages;
use crate::wal::{Body, Content, Heap, Locator, Operation, Record, Tid};

/// A write to a followed catalog.
#[derive(Debug)]
pub(super) enum Write {
    Insert(Row),
    Delete(Row),
    Update {
        old: Row,
        new: Row,
    },
    /// An update that takes effect at once, whatever becomes of its transaction.
    Inplace {
        old: Row,
        new: Row,
    },
    /// A write to a page whose image is not in the WAL that was read. At best, an update's new row is known.
    Blind(Option<Row>),
}

pub(super) struct Tracker {
    database: Oid,
    layouts: Layouts,
    pub files: Files,
    pages: Pages,
    /// The out-of-line values that were written or deleted.
    chunks: Chunks,
    /// The transaction that last changed a relation map, which it does just before it commits.
    remapping: Vec<Xid>,
}

impl Tracker {
    pub fn new(seed: &Seed) -> Self {
        let (pages, chunks, remapping) = Default::default();
        Self { database: seed.database, layouts: seed.layouts(), files: seed.files.clone(), pages, chunks, remapping }
    }

    #[inline]
    pub fn observe(
        &mut self,
        record: Record<'_>,
        body: &Body<'_>,
        content: &Content<'_>,
        each: &mut dyn FnMut(Write),
    ) -> Result<(), Malformed> {
        match content {
            Content::Heap(heap) if self.files.is_watched(heap.file) => {
                return self.heap(record.lsn, record.xid(), body, heap, each);
            }
            // A rewritten catalog arrives as bare images, which are no row changes.
            Content::Other
                if body.has_images && record.first_file(body.major).is_some_and(|file| self.files.is_watched(file)) =>
            {
                self.pages.take_images(record.lsn, body)?;
            }
            Content::RelationMap(map) if [Oid::INVALID, self.database].contains(&map.database) => {
                self.files.notice_map(*map);
                self.remapping.push(record.xid());
            }
            Content::Outcome(outcome) if self.remapping.contains(&outcome.xid) => {
                self.remapping.retain(|xid| *xid != outcome.xid);
                outcome.dropped_files().for_each(|file| self.files.notice_retired(file));
            }
            Content::Storage(change) => self.pages.storage(*change),
            Content::Checkpoint(checkpoint) => self.pages.checkpoint(checkpoint),
            Content::FullPageWrites(on) => self.pages.set_full_page_writes(*on),
            _ => {}
        }
        Ok(())
    }

    fn heap(
        &mut self,
        lsn: Lsn,
        xid: Xid,
        body: &Body<'_>,
        heap: &Heap<'_>,
        each: &mut dyn FnMut(Write),
    ) -> Result<(), Malformed> {
        let Heap { file, tid, operation } = *heap;
        let before = if let Operation::Inplace(_) = operation { self.row(file, tid)? } else { Found::Unwanted };
        self.pages.apply(lsn, xid, body, heap)?;
        let mut single = |found, write: fn(Row) -> Write| match found {
            Found::Row(row) => each(write(row)),
            Found::Unknown => each(Write::Blind(None)),
            Found::Unwanted => {}
        };
        match operation {
            Operation::Insert(_) => single(self.row(file, tid)?, Write::Insert),
            Operation::Delete(_) => single(self.row(file, tid)?, Write::Delete),
            Operation::MultiInsert(insert) => {
                for tuple in insert.tuples() {
                    single(self.row(file, Tid { offset: tuple?.0, ..tid })?, Write::Insert);
                }
            }
            Operation::Update(update) => match (self.row(file, update.old_tid)?, self.row(file, tid)?) {
                (Found::Row(old), Found::Row(new)) if old.key() == new.key() => each(Write::Update { old, new }),
                (Found::Unknown, Found::Row(new)) => each(Write::Blind(Some(new))),
                (old, new) => {
                    single(old, Write::Delete);
                    single(new, Write::Insert);
                }
            },
            Operation::Inplace(_) => {
                if let (Found::Row(old), Found::Row(new)) = (before, self.row(file, tid)?)
                    && old != new
                {
                    each(Write::Inplace { old, new });
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn row(&mut self, file: Locator, tid: Tid) -> Result<Found, Malformed> {
        let kind = match (self.files.contents(file), self.pages.tuple(file, tid)) {
            (Some(Contents::Rows(_) | Contents::Retired), None) => return Ok(Found::Unknown),
            (Some(Contents::Rows(kind)), Some(tuple)) => Some((kind, tuple)),
            (Some(Contents::Retired), Some(tuple)) => {
                self.layouts.identify(tuple, file.database == Oid::INVALID).map(|kind| (kind, tuple))
            }
            (Some(Contents::Chunks), Some(tuple)) => {
                self.chunks.insert(tuple)?;
                None
            }
            _ => None,
        };
        let Some((kind, tuple)) = kind else { return Ok(Found::Unwanted) };
        let Some(mut row) = self.layouts.read(kind, tuple)? else { return Ok(Found::Unwanted) };
        match &row {
            Row::Class(class) => self.files.notice_class(class),
            _ => self.fetch(&mut row),
        }
        Ok(Found::Row(row))
    }

    /// Fills in out-of-line values. A deleted row's are known only later, when its chunks are deleted in turn.
    pub fn fetch(&self, row: &mut Row) {
        self.chunks.fetch(row);
    }
}

enum Found {
    Row(Row),
    Unknown,
    Unwanted,
}
