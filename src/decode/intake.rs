//! Records to [`Steps`], on any thread. Every row's entry is made here, so the serial stages never parse one.
//!
//! Which table a file holds is not asked yet: a subtransaction's view of the catalog is known only once its parent is.

use std::sync::{Arc, Mutex};

use super::rules::Rules;
use super::runs::{Run, Step, Steps};
use super::tuples::{write_counted, write_entries};
use crate::base::{Malformed, Oid, Xid, lock};
use crate::reorder::{Marker, MarkerKind, Reach, RowEntry, RowKind};
use crate::storage::{Found, FoundTuples, PageStore};
use crate::wal::{
    Body, ChunkProcessor, Content, Heap, Locator, Operation, OriginId, PlainRow, Record, Records, Rmgr, StorageChange,
    Summary, Tally,
};

/// A run is ended at this size, so that the reorder buffer's blocks fill up and its budget holds.
const FULL: usize = 8 << 10;
/// A run of so many records is likely to go on with more of the same.
const LONG_RUN: usize = 6;

/// Has the reader's threads do a chunk's intake while it is in their cache, by the rules that were last posted.
pub(crate) struct Intake(Mutex<Arc<Rules>>);

#[derive(Default)]
pub(crate) struct Digest {
    /// `None` if the records have to be redone first.
    pub(super) steps: Option<Steps>,
    /// True only if none of them ends a window.
    pub(super) is_in_one_window: bool,
}

impl Intake {
    pub(super) fn new(rules: Arc<Rules>) -> Self {
        Self(Mutex::new(rules))
    }

    pub(super) fn post(&self, rules: Arc<Rules>) {
        *lock(&self.0) = rules;
    }
}

impl ChunkProcessor for Intake {
    type Digest = Digest;

    #[inline(always)]
    fn keeps(&self, record: Record<'_>) -> bool {
        record.bears_on_rows()
    }

    fn digest(&self, records: &Records) -> Digest {
        let rules = Arc::clone(&lock(&self.0));
        if rules.needs_pages && records.summary().is_none() {
            let is_in_one_window = !records.iter().any(|record| PageStore::ends_window(record, rules.major));
            return Digest { steps: None, is_in_one_window };
        }
        Digest { steps: Some(make_steps(rules, records, &Found::default(), false)), is_in_one_window: false }
    }

    const USES_SUMMARIES: bool = true;

    fn can_do_with(&self, summary: &Summary) -> bool {
        lock(&self.0).can_do_with(summary)
    }
}

/// `found` has what redo found for the records, if rows come from pages.
pub(super) fn make_steps(rules: Arc<Rules>, records: &Records, found: &Found, is_careful: bool) -> Steps {
    let (span, joins) = (records.span(), rules.takes_runs && !is_careful);
    let mut maker = Maker {
        rules: &rules,
        thinned: records.summary().map_or(&[], |summary| &summary.thinned),
        found: found.from(span.start),
        may_leave_out: rules.left_out.is_some() && !is_careful,
        is_kept: false,
        run: Run::default(),
        steps: Vec::with_capacity(records.len() / 2),
        entries: Vec::with_capacity((span.end.0 - span.start.0) as usize),
    };
    let (first_kept, mut plain_records) = (records.count_before(rules.first_change), 0);
    let mut rest = records.iter_from(0).zip(0..);
    while let Some((record, index)) = rest.next() {
        if index == first_kept || !joins {
            maker.end_run(index);
            maker.is_kept = index >= first_kept;
        }
        if rules.takes_plain_records && maker.add_plain(record) {
            (maker.run.records.end, maker.run.end, plain_records) = (index + 1, record.end, plain_records + 1);
            if maker.run.records.len() >= LONG_RUN && maker.entries.len() > maker.run.entries.end {
                let count = maker.add_alike(records, index);
                plain_records += count;
                rest = records.iter_from(index + 1 + count).zip(index + 1 + count..);
            }
        } else if record.is_outcome() {
            maker.show(index);
        } else if let Err(what) = maker.add(record, index) {
            maker.entries.truncate(maker.run.entries.end);
            maker.end_run(index);
            maker.steps.push(Step::Malformed(record.lsn, what));
            break;
        }
        maker.run.entries.end = maker.entries.len();
    }
    maker.end_run(0);
    let Maker { steps, entries, .. } = maker;
    Steps { rules, is_careful, steps, entries, plain_records }
}

struct Maker<'a> {
    rules: &'a Rules,
    /// The files that tallies refer to.
    thinned: &'a [Locator],
    found: FoundTuples<'a>,
    may_leave_out: bool,
    /// False before the first change that may be printed.
    is_kept: bool,
    run: Run,
    steps: Vec<Step>,
    entries: Vec<u8>,
}

impl Maker<'_> {
    /// Has the next run begin at the record `next`.
    #[inline(always)]
    fn end_run(&mut self, next: usize) {
        let end = self.entries.len();
        let run = std::mem::replace(&mut self.run, Run { records: next..next, entries: end..end, ..Run::default() });
        if !run.records.is_empty() {
            self.steps.push(Step::Run(run));
        }
    }

    #[inline(always)]
    fn show(&mut self, index: usize) {
        self.end_run(index + 1);
        self.steps.push(Step::Record(index));
    }

    /// Makes the run one that can take the record. `may_define` is `None` if the record gives no entry and no marker.
    #[inline(always)]
    fn turn_to(&mut self, record: Record<'_>, top: Xid, origin: OriginId, may_define: Option<bool>) {
        let (run, xid, top) = (&self.run, record.xid(), Some(top).filter(|top| top.is_normal()));
        let is_mixed =
            may_define.is_some_and(|may_define| if may_define { !run.entries.is_empty() } else { run.may_define });
        if (xid, origin) != (run.xid, run.origin) || top.is_some() || is_mixed || run.entries.len() >= FULL {
            if run.xid.is_normal() {
                self.end_run(run.records.end);
            }
            (self.run.xid, self.run.lsn, self.run.top, self.run.origin) = (xid, record.lsn, top, origin);
        }
        self.run.may_define |= may_define == Some(true);
    }

    /// Notes a change to a user's file. False if it needs no entry.
    #[inline(always)]
    fn is_wanted(&mut self, file: Locator) -> bool {
        self.run.has_changes = true;
        if self.may_leave_out
            && let Some((files, state)) = &self.rules.left_out
            && files.contains(&file)
        {
            self.run.leaves_out = Some(*state);
            return false;
        }
        self.is_kept
    }

    /// The inner loop: what [`Self::add`] comes to for a whole new row, and for most of what DDL writes.
    #[inline(always)]
    fn add_plain(&mut self, record: Record<'_>) -> bool {
        let (rules, lsn, xid) = (self.rules, record.lsn, record.xid());
        match record.plain_row() {
            Some(PlainRow { file, is_update, is_toast, tuple })
                if rules.is_users(file)
                    && !rules.files.is_watched(file)
                    && xid.is_normal()
                    && !(is_update && rules.old_rows) =>
            {
                self.turn_to(record, Xid::INVALID, OriginId(0), Some(false));
                (self.run.reach, self.run.is_mid_row) = (Reach::Here, Some(is_toast));
                if self.is_wanted(file) {
                    let row = RowEntry::new(if is_update { RowKind::Update } else { RowKind::Insert }, lsn, xid, file);
                    RowEntry { new: if rules.counts_only { &[] } else { tuple }, ..row }.write(&mut self.entries);
                }
                true
            }
            _ if (xid, OriginId(0)) != (self.run.xid, self.run.origin) => false,
            _ if record.is_bare_new_cid() => rules.is_logical || !rules.major.records_show_level(),
            _ => {
                (self.run.reach, self.run.may_define) == (Reach::Here, rules.marks_definitions)
                    && !record.rmgr().is_custom()
                    && record.simple_file().is_some_and(|file| !rules.is_users(file) && !rules.must_show(lsn, file))
            }
        }
    }

    /// Adds the records that follow a plain row with an entry and differ from it only in their tuples, as a bulk load's do.
    /// Returns how many there were.
    #[inline(never)]
    fn add_alike(&mut self, records: &Records, model: usize) -> usize {
        let Some(PlainRow { file, is_update, .. }) = records.get(model).plain_row() else { return 0 };
        let Self { run, entries, rules, .. } = self;
        let (kind, xid) = (if is_update { RowKind::Update } else { RowKind::Insert }, run.xid);
        let (like, limit, mut count) = ((file, is_update, run.is_mid_row, xid), run.entries.start + FULL, 0);
        for record in records.iter_from(model + 1) {
            match record.plain_row() {
                Some(row)
                    if (row.file, row.is_update, Some(row.is_toast), record.xid()) == like && entries.len() < limit =>
                {
                    let new = if rules.counts_only { &[] } else { row.tuple };
                    RowEntry { new, ..RowEntry::new(kind, record.lsn, xid, file) }.write(entries);
                    (run.end, count) = (record.end, count + 1);
                }
                _ => break,
            }
        }
        run.records.end += count;
        count
    }

    #[inline(never)]
    fn add(&mut self, record: Record<'_>, index: usize) -> Result<(), Malformed> {
        let (rules, lsn, xid) = (self.rules, record.lsn, record.xid());
        // The pages, and what is inferred below `wal_level=logical`, go by records that are of no interest otherwise.
        let shows_all = rules.needs_pages || !rules.is_logical;
        let is_of_catalog = record.first_file(rules.major).is_some_and(|file| rules.must_show(lsn, file));
        let is_in_run = record.parsed(rules.major, |body, content| {
            match content {
                Content::Heap(heap) => return self.heap(record, body, heap).map(|()| true),
                Content::Tally(tally) => return self.tally(record, body, *tally).map(|()| true),
                Content::Invalidations(messages) if xid.is_normal() => {
                    self.turn_to(record, body.top_xid, OriginId(0), rules.wants_invalidations.then_some(false));
                    self.run.reach = self.run.reach.max(Reach::Elsewhere(Oid::INVALID));
                    if rules.wants_invalidations && self.is_kept {
                        let kind = MarkerKind::Invalidations(*messages);
                        Marker { lsn, xid, database: rules.files.database, kind }.write(&mut self.entries);
                    }
                    return Ok(true);
                }
                Content::Other if record.may_hold_foreign_rows() || shows_all && record.rmgr() == Rmgr::STANDBY => {
                    return Ok(false);
                }
                Content::Other if rules.wants_sequences && record.rmgr() == Rmgr::SEQ => return Ok(false),
                Content::Other if record.is_of_a_fork(rules.major) => return Ok(false),
                Content::Other => {}
                Content::NewCid if rules.is_logical || !rules.major.records_show_level() => {}
                Content::Storage(StorageChange::Create(_)) if lsn < rules.journaled_until && !shows_all => {}
                _ => return Ok(false),
            }
            if xid.is_normal() {
                self.turn_to(record, body.top_xid, self.run.origin, None);
            }
            Ok(true)
        })?;
        if is_in_run {
            (self.run.records.end, self.run.entries.end) = (index + 1, self.entries.len());
            self.run.end = if is_of_catalog { lsn } else { record.end };
        }
        if is_of_catalog || !is_in_run {
            self.show(index);
        }
        Ok(())
    }

    #[inline]
    fn heap(&mut self, record: Record<'_>, body: &Body<'_>, heap: &Heap<'_>) -> Result<(), Malformed> {
        let (rules, file) = (self.rules, heap.file);
        if !record.xid().is_normal() {
            return Ok(());
        }
        // With decoding switched on at run time, a TRUNCATE may have its record or not, so it is always inferred.
        let is_inferred = matches!(heap.operation, Operation::Truncate(_)) && !rules.is_logical;
        if !heap.operation.is_write(rules.major) || is_inferred && !rules.major.records_show_level() {
            self.turn_to(record, body.top_xid, self.run.origin, None);
            return Ok(());
        }
        let is_truncate = matches!(heap.operation, Operation::Truncate(_)) && file.database == rules.files.database;
        let is_users = is_truncate || rules.is_users(file);
        let may_define = if is_users { Some(false) } else { rules.marks_definitions.then_some(true) };
        self.turn_to(record, body.top_xid, body.origin, may_define);
        self.run.reach = self.run.reach.max(Reach::of(file.database, rules.files.database));
        if is_users && self.is_wanted(file) {
            write_entries(record, heap, rules, &mut self.found, &mut self.run, &mut self.entries)?;
        }
        Ok(())
    }

    /// Its rows get entries only to be counted. A run that needs more of them is not given the summary.
    #[inline]
    fn tally(&mut self, record: Record<'_>, body: &Body<'_>, tally: Tally<'_>) -> Result<(), Malformed> {
        let rules = self.rules;
        self.turn_to(record, body.top_xid, body.origin, Some(false));
        for count in tally.counts() {
            let &file = self.thinned.get(usize::from(count.file)).ok_or(Malformed("a summary names no file"))?;
            self.run.reach = self.run.reach.max(Reach::of(file.database, rules.files.database));
            if rules.is_users(file)
                && self.is_wanted(file)
                && rules.counts_only
                && (count.is_logical || !rules.is_logical)
            {
                write_counted(record, file, count, &mut self.entries);
            }
        }
        Ok(())
    }
}
