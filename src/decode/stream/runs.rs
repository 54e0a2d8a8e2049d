//! Intake on the pool's threads: consecutive records of one transaction become a run of finished entries.
//!
//! The thread that reorders then copies a run where it would have parsed each record. A run is only an offer. It is
//! made for `wal_level=logical` and the catalogs' files as they were at the start, and where that no longer holds, its
//! records are taken one by one. So the output does not depend on where runs begin and end.

use std::collections::VecDeque;
use std::ops::Range;

use super::intake::is_users;
use super::left_out::{Board, List};
use super::tuples::{Effect, Tuples, is_write};
use crate::base::{Lsn, Major, Malformed, Oid, Xid};
use crate::catalog::Files;
use crate::reorder::{Entry, EntryKind, Reach};
use crate::wal::{ChunkProcessor, Content, Locator, Operation, OriginId, PlainRow, Record, Rmgr, StorageChange};

/// A run is ended at this size, so that the reorder buffer's blocks fill up and its budget holds.
const FULL: usize = 8 << 10;

#[derive(Clone, Default)]
pub(super) struct Run {
    /// Their indexes in the chunk.
    records: Range<usize>,
    entries: Range<usize>,
    /// Invalid if none of the records has one, and then they do nothing.
    pub xid: Xid,
    /// Of the first record with that xid.
    pub lsn: Lsn,
    /// Of its last record.
    pub end: Lsn,
    /// The top-level transaction, if that record names it.
    pub top: Option<Xid>,
    pub reach: Reach,
    /// That of the changes to users' tables, if there are any.
    pub origin: Option<OriginId>,
    pub effect: Effect,
    /// If it lacks the entries of tables that the filter leaves out, the [`List::state`] by which it does.
    pub leaves_out: Option<u64>,
}

/// A chunk's runs.
#[derive(Default)]
pub(super) struct Runs {
    runs: VecDeque<Run>,
    entries: Vec<u8>,
}

impl Runs {
    /// Offers `take` the run with which the records `ahead` begin, and returns how many of them it took.
    #[inline]
    pub fn offer<E>(
        &mut self,
        ahead: Range<usize>,
        take: impl FnOnce(&Run, &[u8]) -> Result<bool, E>,
    ) -> Result<usize, E> {
        while self.runs.pop_front_if(|run| run.records.start < ahead.start).is_some() {}
        match self.runs.front().filter(|run| run.records.start == ahead.start && run.records.end <= ahead.end) {
            Some(run) if take(run, &self.entries[run.entries.clone()])? => Ok(run.records.len()),
            _ => Ok(0),
        }
    }

    /// Makes `run` one that can take the record.
    #[inline(always)]
    fn turn_to(&mut self, run: &mut Run, record: Record<'_>, top: Xid, origin: OriginId) {
        let (xid, top) = (record.xid(), Some(top).filter(|top| top.is_normal()));
        if xid != run.xid
            || top.is_some()
            || run.origin.map_or(origin.0 != 0 && !run.entries.is_empty(), |own| own != origin)
            || run.entries.end - run.entries.start >= FULL
        {
            if run.xid.is_normal() {
                self.end(run, run.records.end);
            }
            (run.xid, run.lsn, run.top) = (xid, record.lsn, top);
        }
    }

    /// Keeps `run`, and has the next begin at `next`.
    #[inline(always)]
    fn end(&mut self, run: &mut Run, next: usize) {
        let end = run.entries.end;
        if !run.records.is_empty() {
            self.runs.push_back(run.clone());
        }
        *run = Run { records: next..next, entries: end..end, ..Run::default() };
    }
}

/// The stream's filter.
pub(super) struct RunMaker {
    /// False if rows come from pages, so that no run would be taken.
    pub is_active: bool,
    pub major: Major,
    pub files: Files,
    pub counts_only: bool,
    pub wants_invalidations: bool,
    /// The catalog does not have to be shown the records before this.
    pub journaled_until: Lsn,
    pub left_out: Board,
}

/// Index records are most of the log, and say nothing about rows. Nor does pruning, unless it has an image.
#[inline(always)]
pub(super) fn bears_on_rows(record: Record<'_>) -> bool {
    match record.rmgr() {
        Rmgr::HEAP2 => record.xid().is_normal() || !record.is_simple(),
        rmgr => !rmgr.is_index() || rmgr == Rmgr::GENERIC,
    }
}

impl ChunkProcessor for RunMaker {
    type Digest = Runs;

    #[inline(always)]
    fn keeps(&self, record: Record<'_>) -> bool {
        bears_on_rows(record)
    }

    fn digest<'a>(&self, records: impl Iterator<Item = Record<'a>>, runs: &mut Runs) {
        runs.runs.clear();
        runs.entries.clear();
        if !self.is_active {
            return;
        }
        let (mut run, left_out) = (Run::default(), self.left_out.read());
        for (index, record) in records.enumerate() {
            let is_added = match record.plain_row() {
                Some(row) if self.is_users(row.file) && record.xid().is_normal() => {
                    self.add_plain(record, row, &left_out, &mut run, runs);
                    true
                }
                _ if record.xid() == run.xid && self.adds_nothing(record, &run) => true,
                _ if record.is_outcome()
                    || record.first_file(self.major).is_some_and(|file| self.must_show(record, file)) =>
                {
                    false
                }
                // A record that is malformed is found to be so again when its turn comes.
                _ => self.add(record, &left_out, &mut run, runs) == Ok(true),
            };
            if is_added {
                (run.records.end, run.entries.end, run.end) = (index + 1, runs.entries.len(), record.end);
            } else {
                runs.entries.truncate(run.entries.end);
                runs.end(&mut run, index + 1);
            }
        }
        runs.end(&mut run, 0);
    }
}

impl RunMaker {
    #[inline(always)]
    fn is_users(&self, file: Locator) -> bool {
        is_users(file, &self.files) && !self.files.is_watched(file)
    }

    /// Whether the catalog has to be shown a record of that file.
    #[inline(always)]
    fn must_show(&self, record: Record<'_>, file: Locator) -> bool {
        self.files.is_watched(file) && !(record.lsn < self.journaled_until && self.files.is_followed(file))
    }

    /// Most of what DDL writes, once its run is known to be of this database.
    #[inline(always)]
    fn adds_nothing(&self, record: Record<'_>, run: &Run) -> bool {
        let is_of_catalog = |file| !is_users(file, &self.files) && !self.must_show(record, file);
        record.is_bare_new_cid()
            || run.reach == Reach::Here && !record.rmgr().is_custom() && record.simple_file().is_some_and(is_of_catalog)
    }

    /// The inner loop: what [`Self::add`] comes to for a plain row of a user's table.
    #[inline(always)]
    fn add_plain(&self, record: Record<'_>, row: PlainRow<'_>, left_out: &List, run: &mut Run, runs: &mut Runs) {
        runs.turn_to(run, record, Xid::INVALID, OriginId(0));
        (run.reach, run.origin, run.effect) = (Reach::Here, Some(OriginId(0)), Effect::Sets(row.is_toast));
        if left_out.state.is_some() && left_out.files.contains(&row.file) {
            run.leaves_out = left_out.state;
            return;
        }
        let entry =
            Entry::new(if row.is_update { EntryKind::Update } else { EntryKind::Insert }, record.lsn, record.xid());
        let new = if self.counts_only { &[] } else { row.tuple };
        Entry { tablespace: row.file.tablespace, file: row.file.number, new, ..entry }.write(&mut runs.entries);
    }

    /// Adds a record to `run`, or to a new one after it. False if it concerns more than its transaction's entries.
    #[inline(never)]
    fn add(&self, record: Record<'_>, left_out: &List, run: &mut Run, runs: &mut Runs) -> Result<bool, Malformed> {
        let (body, xid) = (record.body(self.major)?, record.xid());
        let content = record.content(&body);
        match &content {
            Ok(Content::Heap(heap))
                if !self.must_show(record, heap.file) && !matches!(heap.operation, Operation::Truncate(_)) => {}
            Ok(Content::Other) if record.may_hold_foreign_rows() => return Ok(false),
            Ok(Content::Other | Content::NewCid) => {}
            Ok(Content::Storage(StorageChange::Create(_))) if record.lsn < self.journaled_until => {}
            Ok(Content::Invalidations(_)) if xid.is_normal() && body.origin.0 == 0 => {}
            _ => return Ok(false),
        }
        if !xid.is_normal() {
            return Ok(!body.top_xid.is_normal());
        }
        runs.turn_to(run, record, body.top_xid, body.origin);
        if let Ok(Content::Invalidations(messages)) = content {
            run.reach = run.reach.max(Reach::Elsewhere(Oid::INVALID));
            if self.wants_invalidations {
                Entry { new: messages.0, ..Entry::new(EntryKind::Invalidations, record.lsn, xid) }
                    .write(&mut runs.entries);
            }
        }
        let Ok(Content::Heap(heap)) = &content else { return Ok(true) };
        if !is_write(&heap.operation, self.major) {
            return Ok(true);
        }
        run.reach = run.reach.max(Reach::of(heap.file.database, self.files.database));
        if !is_users(heap.file, &self.files) {
            return Ok(true);
        }
        run.origin = Some(body.origin);
        if left_out.files.contains(&heap.file) {
            run.leaves_out = left_out.state;
            return Ok(true);
        }
        let tuples = Tuples { pages: None, is_logical: true, old_rows: false, is_bare: self.counts_only };
        let effect = tuples.entries::<Malformed>(
            record,
            heap,
            #[inline(always)]
            |entry| {
                entry.write(&mut runs.entries);
                Ok(())
            },
        )?;
        if let Effect::Sets(_) = effect {
            run.effect = effect;
        }
        Ok(true)
    }
}
