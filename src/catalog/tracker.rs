//! Records to catalog row changes.
//!
//! Catalog writes are never logged for logical decoding: a delete holds only a TID, an update may hold only a
//! difference, and a tuple may be only in an image. So they go through `redo`.

use super::files::{Contents, Files};
use super::layout::{Layouts, Unread};
use super::{Chunks, Key, Row, Seed};
use crate::base::{Malformed, Oid, Xid};
use crate::storage::Pages;
use crate::tuple::Tuple;
use crate::wal::{Body, Content, Heap, Locator, Operation, Record};

/// A write to a followed catalog.
pub(super) enum Write<'a> {
    /// The new row.
    Insert(Written<'a>),
    /// The row as it was.
    Delete(Written<'a>),
    /// Both have the same key.
    Update { old: Written<'a>, new: Written<'a> },
    /// An update that takes effect at once, whatever becomes of its transaction.
    Inplace { old: Row, new: Row },
    /// A write to a page whose image is not in the WAL that was read. At best, an update's new row is known.
    Unreadable(Option<Written<'a>>),
}

/// A row that is read only if it is asked for.
#[derive(Clone, Copy)]
pub(super) struct Written<'a> {
    pub unread: Unread<'a>,
    chunks: &'a Chunks,
}

impl Written<'_> {
    pub fn key(&self) -> Key {
        self.unread.key
    }

    pub fn row(&self) -> Result<Row, Malformed> {
        let mut row = self.unread.row()?;
        self.chunks.fetch(&mut row);
        Ok(row)
    }
}

type Handled = Result<(), Malformed>;
type Each<'a> = dyn FnMut(Write<'_>) -> Handled + 'a;

#[derive(Clone)]
pub(super) struct Tracker {
    database: Oid,
    layouts: Layouts,
    pub files: Files,
    pages: Pages,
    /// The out-of-line values that were written or deleted. A deleted row's are known only later, when its chunks are
    /// deleted in turn.
    pub chunks: Chunks,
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
        each: &mut Each<'_>,
    ) -> Handled {
        match content {
            Content::Heap(heap) if self.files.is_watched(heap.file) => return self.heap(record, body, heap, each),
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

    #[inline(never)]
    fn heap(&mut self, record: Record<'_>, body: &Body<'_>, heap: &Heap<'_>, each: &mut Each<'_>) -> Handled {
        let (Self { layouts, files, pages, chunks, .. }, &Heap { file, tid, ref operation }) = (self, heap);
        let contents = files.contents(file);
        let mut before = None;
        if let Operation::Inplace(data) = operation
            && let Found::Row(old) = find(contents, file, pages.tuple(file, tid), layouts, files, chunks)?
            && old.unread.may_differ_from(data)
        {
            before = Some(old.row()?);
        }
        pages.apply(record.lsn, record.xid(), body, heap)?;
        let page = pages.get(file, tid.block);
        let at = |offset| page.and_then(|page| page.current(offset));
        if contents == Some(Contents::Chunks) {
            // A chunk is only ever inserted or deleted, and one at a time.
            return at(tid.offset).map_or(Ok(()), |chunk| chunks.insert(chunk));
        }
        let mut find = |tuple| find(contents, file, tuple, layouts, files, chunks);
        match operation {
            Operation::Insert(_) => find(at(tid.offset))?.give(Write::Insert, each),
            Operation::Delete(_) => find(at(tid.offset))?.give(Write::Delete, each),
            Operation::MultiInsert(insert) => {
                insert.tuples().try_for_each(|tuple| find(at(tuple?.0))?.give(Write::Insert, each))
            }
            Operation::Update(update) => match (find(pages.tuple(file, update.old_tid))?, find(at(tid.offset))?) {
                (Found::Row(old), Found::Row(new)) if old.key() == new.key() => each(Write::Update { old, new }),
                (Found::Unknown, Found::Row(new)) => each(Write::Unreadable(Some(new))),
                (old, new) => old.give(Write::Delete, each).and_then(|()| new.give(Write::Insert, each)),
            },
            Operation::Inplace(_) => match (before, find(at(tid.offset))?) {
                (Some(old), Found::Row(new)) => match new.row()? {
                    new if new == old => Ok(()),
                    new => each(Write::Inplace { old, new }),
                },
                _ => Ok(()),
            },
            _ => Ok(()),
        }
    }
}

enum Found<'a> {
    Row(Written<'a>),
    Unknown,
    Unwanted,
}

impl<'a> Found<'a> {
    #[inline(always)]
    fn give(self, write: impl FnOnce(Written<'a>) -> Write<'a>, each: &mut Each<'_>) -> Handled {
        match self {
            Self::Row(row) => each(write(row)),
            Self::Unknown => each(Write::Unreadable(None)),
            Self::Unwanted => Ok(()),
        }
    }
}

/// What a tuple of `file` is, with `files` told of it.
#[inline(never)]
fn find<'a>(
    contents: Option<Contents>,
    file: Locator,
    tuple: Option<Tuple<'a>>,
    layouts: &'a Layouts,
    files: &mut Files,
    chunks: &'a Chunks,
) -> Result<Found<'a>, Malformed> {
    let kind = match (contents, tuple) {
        (Some(Contents::Rows(_) | Contents::Retired), None) => return Ok(Found::Unknown),
        (Some(Contents::Rows(kind)), _) => Some(kind),
        (Some(Contents::Retired), Some(tuple)) => layouts.identify(tuple, file.database == Oid::INVALID),
        _ => None,
    };
    let Some((kind, tuple)) = kind.zip(tuple) else { return Ok(Found::Unwanted) };
    let Some(unread) = layouts.open(kind, tuple)? else { return Ok(Found::Unwanted) };
    if let Some(class) = unread.class()? {
        files.notice_class(&class);
    }
    Ok(Found::Row(Written { unread, chunks }))
}
