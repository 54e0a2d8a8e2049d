//! The first pass: from a start checkpoint to the seed, it collects the catalog's changes, and finds where the transactions
//! that are open at the start of the range began.
//!
//! Within the range it looks only at transaction records and the catalogs' pages, and it stops as soon as it can.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use super::checkpoint::StartCheckpoint;
use super::known_commit::Finder;
use super::result::{Foresight, Purpose};
use crate::base::{Lsn, Major, Map, Oid, Pool, Xid};
use crate::catalog::{Collector, Files, Findings, Opaque, Seed};
use crate::run::observer::Progress;
use crate::run::{Error, Options, Phase, Shortcut, ShortcutCounts};
use crate::source::Source;
use crate::wal::{
    Body, Checkpoint, ChunkProcessor, Content, Operation, Outcome, Piece, Reader, Record, Records, Rmgr, Summary,
    Verdict, WalError, WalLevel, Written,
};

pub(super) struct Scope {
    pub start: StartCheckpoint,
    pub from: Lsn,
    pub to: Lsn,
    pub purpose: Purpose,
}

/// A transaction that began before the range.
#[derive(Debug, Clone, Copy)]
pub(super) struct Span {
    pub xid: Xid,
    /// Its first record; `None` if it may have had some before the start checkpoint.
    first: Option<Lsn>,
    commit: Lsn,
    end: Lsn,
}

pub(super) struct Prescan {
    pub findings: Findings,
    pub foresight: Foresight,
    /// Those that will be printed.
    needed: Vec<Span>,
    /// Those that changed the catalog.
    altering: Vec<Span>,
    checkpoints: Vec<Checkpoint>,
    pub first_change: Lsn,
    pub level: WalLevel,
    /// Where the WAL gave out, if that was before the seed.
    pub gap: Option<Lsn>,
    /// Whether WAL that ends before the seed can be on the way to it, though the seed is of a later timeline.
    pub leads_to_seed: bool,
    /// No older transaction was open at the start checkpoint, as far as the log shows.
    pub oldest_xid: Xid,
    /// Whether the seed may reflect a commit that is not in the log yet.
    pub may_lack_commit: bool,
}

struct Scanner<'a> {
    scope: &'a Scope,
    /// The scope's, or the end of the WAL that was given once that is known.
    to: Lsn,
    options: &'a Options,
    seed: &'a Seed,
    collector: Collector<'a>,
    finder: Finder,
    /// The first record of each xid that began before the range and has not ended.
    open: Map<Xid, Lsn>,
    /// Whether `open` also has those with no record since the start checkpoint.
    is_listed: bool,
    needed: Vec<Span>,
    altering: Vec<Span>,
    checkpoints: Vec<Checkpoint>,
    first_change: Lsn,
    level: Option<WalLevel>,
    oldest_xid: Xid,
    /// If the seed may be ahead of the log, how many ids from the start checkpoint's on have ended both for it and in the log.
    ended: u64,
    shortcuts: ShortcutCounts,
}

/// Everything before the range, and then only what bears on the catalog or on a transaction's end.
struct PrescanFilter {
    files: Files,
    major: Major,
    from: Lsn,
    /// False if only the catalog at `from` is wanted. It then does not matter where other transactions began.
    has_range: bool,
    /// The start checkpoint's.
    next_xid: Xid,
    /// The seed's.
    since: Lsn,
}

impl ChunkProcessor for PrescanFilter {
    /// The records between the first commit and the last, if all only end transactions that began after the start checkpoint,
    /// within the range and before the seed.
    type Digest = Range<usize>;

    fn digest(&self, records: &Records) -> Range<usize> {
        let (span, mut routine) = (records.span(), 0..0);
        for (index, record) in records.iter().enumerate() {
            if span.start < self.from
                || self.since <= span.end
                || !record.is_plain_outcome()
                || record.xid().precedes(self.next_xid)
            {
                return 0..0;
            } else if record.is_plain_commit() {
                routine = if routine.start == 0 { index + 1..index } else { routine.start..index };
            }
        }
        routine
    }

    const USES_SUMMARIES: bool = true;

    fn can_do_with(&self, summary: &Summary) -> bool {
        self.files.are_kept_in(summary)
    }

    #[inline(always)]
    fn keeps(&self, record: Record<'_>) -> bool {
        match record.rmgr() {
            Rmgr::XACT if record.lsn < self.from => record.bears_on_rows(),
            _ if record.lsn < self.from && self.has_range => record.bears_on_rows(),
            Rmgr::HEAP | Rmgr::HEAP2 => record.first_file(self.major).is_some_and(|file| self.files.is_watched(file)),
            Rmgr::XLOG => record.first_file(self.major).is_none_or(|file| self.files.is_watched(file)),
            Rmgr::XACT => record.is_outcome() || !record.xid().is_normal(),
            rmgr => [Rmgr::SMGR, Rmgr::RELMAP, Rmgr::STANDBY, Rmgr::LOGICALMSG].contains(&rmgr),
        }
    }
}

impl Prescan {
    pub fn run(source: &mut Source, pool: &Pool, seed: &Seed, options: &Options, scope: &Scope) -> Result<Self, Error> {
        let Scope { start, from, to, purpose } = *scope;
        let mut collector = Collector::new(seed, if purpose == Purpose::History { Lsn::MAX } else { from });
        let takes = |shortcut| matches!(purpose, Purpose::Decode | Purpose::Recover) && options.takes(shortcut);
        if takes(Shortcut::Journal) {
            collector.keep_journal(to, options.memory / 4);
        }
        let mut scanner = Scanner {
            scope,
            to,
            options,
            seed,
            collector,
            finder: Finder::new(start.lsn, if takes(Shortcut::EagerReplay) { options.memory / 16 } else { 0 }),
            open: Map::default(),
            is_listed: false,
            needed: Vec::new(),
            altering: Vec::new(),
            checkpoints: Vec::new(),
            first_change: from,
            level: start.level,
            oldest_xid: start.next_xid,
            ended: 0,
            shortcuts: ShortcutCounts::default(),
        };
        let until = to.max(seed.since);
        let mut progress = Progress::new(options, Phase::Planning, start.lsn..until.min(source.upper_bound()));
        let filter = Arc::new(PrescanFilter {
            files: seed.files.clone(),
            major: seed.major,
            from,
            has_range: purpose != Purpose::History || from < to,
            next_xid: start.next_xid,
            since: seed.since,
        });
        let mut reader = Reader::processing(source, pool, start.lsn, until, Arc::clone(&filter));
        let mut gap = scanner.read(&mut reader, &mut progress)?;
        options.check_cancelled()?;
        reader.require(if to == Lsn::MAX { from } else { to })?;
        if purpose == Purpose::Inspect {
            scanner.show_open();
        }

        let is_unbroken = gap.is_none();
        // The server may still have the rest. It serves the catalog only: the range ends with the WAL that was given.
        let history = source.history().clone();
        let mut leads_to_seed = gap.is_some() && seed.timeline > history.timeline;
        if let Some(end) = gap
            && let Some(onward) = source.onward()
            && onward.history().holds(seed.timeline, seed.lsn)
        {
            leads_to_seed = onward.history().fork(&history) >= Some(end);
            if leads_to_seed {
                scanner.to = to.min(end);
                gap = scanner.read(&mut Reader::processing(onward, pool, end, seed.since, filter), &mut progress)?;
            }
        }

        options.check_cancelled()?;

        // Across a gap, the rows that may be too new are in doubt anyway.
        let may_lack_commit = seed.may_see_unflushed && gap.is_none() && !scanner.has_seen_all_end();
        if let Purpose::Follow(level) = purpose {
            scanner.level = scanner.level.or(level);
            scanner.expect_open();
        }
        let Scanner {
            collector,
            finder,
            needed,
            altering,
            checkpoints,
            first_change,
            level,
            oldest_xid,
            shortcuts,
            ..
        } = scanner;
        // Decoding as for `replica` is right at either level.
        let level = level.unwrap_or(WalLevel::Replica);
        let (findings, journal) = collector.finish();
        // What was read past a break need not be what the second pass will find there.
        let foresight = if is_unbroken {
            Foresight { journal, known_commits: finder.found, shortcuts }
        } else {
            Foresight::default()
        };
        Ok(Self {
            findings,
            foresight,
            needed,
            altering,
            checkpoints,
            first_change,
            level,
            gap,
            leads_to_seed,
            oldest_xid,
            may_lack_commit,
        })
    }

    pub fn incomplete(&self) -> impl Iterator<Item = &Span> {
        self.needed.iter().filter(|span| span.first.is_none())
    }

    pub fn awaited(&self) -> Option<Xid> {
        self.incomplete().find(|span| span.commit == Lsn::MAX).map(|span| span.xid)
    }

    pub fn opaque_to_rewind(&self) -> Option<Opaque> {
        self.findings.opaque_in_seed.filter(|opaque| opaque.commit >= self.first_change)
    }

    pub fn opaque_to_follow(&self) -> Option<Opaque> {
        self.findings.opaque_after_seed.filter(|spot| spot.is_partial || spot.commit < self.first_change)
    }

    /// The oldest transaction that matters, and that began before the start checkpoint.
    pub fn too_early(&self) -> Option<Xid> {
        let altering = self
            .altering
            .iter()
            .filter(|span| span.first.is_none() && span.commit >= self.first_change)
            .map(|span| span.xid);
        let unreadable = self.findings.opaque_after_seed.filter(|spot| spot.is_partial).map(|spot| spot.xid);
        self.incomplete()
            .map(|span| span.xid)
            .chain(altering)
            .chain(unreadable)
            .reduce(|a, b| if a.precedes(b) { a } else { b })
    }

    /// A later start than `from`, for which the catalog has to be rewound less far.
    pub fn past_opaque(&self, from: Lsn) -> Option<Lsn> {
        let opaque = self.opaque_to_rewind()?;
        let straddling = self.needed.iter().filter(|span| span.first.is_some_and(|first| first < opaque.end));
        straddling.map(|span| span.end).chain([opaque.end]).max().filter(|&later| later > from)
    }

    /// The first start from `from` on that leaves no transaction out, and has none that began before `known`.
    pub fn past_incomplete(&mut self, from: Lsn, known: Lsn) -> Lsn {
        let is_early = |span: &mut Span| span.first.is_none_or(|first| first < known);
        self.needed.extract_if(.., is_early).map(|span| span.end).fold(from, Lsn::max)
    }

    /// The latest place that decoding can read from, and the first xid that is whole from there.
    pub fn starting_point(&self, start: &StartCheckpoint) -> (Lsn, Xid) {
        let altering = self.altering.iter().filter(|span| span.commit >= self.first_change);
        let limit = altering.map(|span| span.first.unwrap_or_default()).fold(self.first_change, Lsn::min);
        // Without full-page writes, every page that was read may be needed.
        let suits =
            |checkpoint: &&Checkpoint| checkpoint.full_page_writes && (start.lsn..=limit).contains(&checkpoint.redo);
        self.checkpoints
            .iter()
            .rfind(suits)
            .map_or((start.lsn, start.next_xid), |checkpoint| (checkpoint.redo, checkpoint.next_xid))
    }
}

impl Scanner<'_> {
    /// Returns where the WAL gave out, if that leaves a gap before the seed.
    fn read(
        &mut self,
        reader: &mut Reader<'_, PrescanFilter>,
        progress: &mut Progress<'_>,
    ) -> Result<Option<Lsn>, WalError> {
        let read = self.read_all(reader, progress);
        // Past the range, the log is read only for the catalog's sake.
        let is_cut_short =
            match read {
                Err(
                    WalError::Missing { .. } | WalError::Damaged { .. } | WalError::Io { .. } | WalError::Source(_),
                ) if reader.position() >= self.to => true,
                read => read.map(|()| false)?,
            };
        let since = self.seed.since;
        let falls_short = reader.position() < since && (is_cut_short || reader.require(since).is_err());
        Ok((falls_short && self.first_change < since).then(|| reader.position()))
    }

    fn read_all(
        &mut self,
        reader: &mut Reader<'_, PrescanFilter>,
        progress: &mut Progress<'_>,
    ) -> Result<(), WalError> {
        let may_skip = self.options.takes(Shortcut::RoutineCommits) && !self.seed.may_see_unflushed;
        while let Some(Piece { records, digest }) = reader.next_piece()?.filter(|_| !self.options.is_cancelled()) {
            progress.at(records.span().start);
            let is_idle = self.open.is_empty() && self.level.is_some() && self.collector.is_idle();
            let routine = digest.filter(|_| may_skip && is_idle && self.first_change < self.seed.since).unwrap_or(0..0);
            for index in (0..routine.start).chain(routine.end.max(routine.start)..records.len()) {
                if index == routine.end && !routine.is_empty() {
                    self.finder.lose_track();
                    self.shortcuts.add(Shortcut::RoutineCommits, routine.len());
                }
                let record = records.get(index);
                let flow = record.parsed(self.seed.major, |body, content| Ok(self.observe(record, body, content)));
                if flow.map_err(|what| reader.feed().malformed(record.lsn, what))?.is_break() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn observe(&mut self, record: Record<'_>, body: &Body<'_>, content: &Content<'_>) -> ControlFlow<()> {
        self.collector.observe(record, body, content);
        self.finder.observe(record, content, |outcome| {
            (self.scope.from..self.scope.to).contains(&record.lsn)
                && [Oid::INVALID, self.seed.database].contains(&outcome.database)
                && body.origin.0 == 0
                && self.options.wants_xid(outcome.xid)
        });
        let is_lead_in = record.lsn < self.scope.from;
        if is_lead_in {
            // A top-level transaction begins with its first subtransaction, even if that one is rolled back.
            let top = if let Content::Assignment { top, .. } = content { *top } else { body.top_xid };
            for xid in [record.xid(), top].into_iter().filter(|xid| xid.is_normal()) {
                self.open.entry(xid).or_insert(record.lsn);
            }
        }
        match content {
            Content::Outcome(outcome) => self.outcome(record, outcome),
            Content::RunningXacts(running) => {
                self.open.retain(|xid, _| !xid.precedes(running.oldest_running));
                if !std::mem::replace(&mut self.is_listed, true) {
                    let older = running.xids.iter().filter(|xid| xid.precedes(self.scope.start.next_xid));
                    self.open.extend(older.map(|xid| (xid, self.scope.start.lsn)));
                }
                self.note_xid(running.oldest_running);
            }
            Content::Checkpoint(checkpoint) if checkpoint.redo <= self.scope.from => self.checkpoints.push(*checkpoint),
            // What came before the change is unknown unless it has shown itself.
            Content::WalLevel(level) if self.level.is_none() || is_lead_in && *level != WalLevel::Logical => {
                self.level = Some(WalLevel::Replica)
            }
            _ if !self.seed.major.records_show_level() => {}
            Content::Heap(heap)
                if self.level.is_none()
                    && matches!(heap.operation, Operation::Insert(insert) if insert.flags.is_logical()) =>
            {
                self.level = Some(WalLevel::Logical);
            }
            Content::Tally(tally) if self.level.is_none() => {
                let mut inserts =
                    tally.counts().filter(|it| matches!(it.written, Written::Insert | Written::SpeculativeInsert));
                self.level = inserts.any(|it| it.is_logical).then_some(WalLevel::Logical);
            }
            _ => {}
        }
        let has_catalog = self.first_change >= self.seed.since || record.end >= self.seed.since;
        if has_catalog && !is_lead_in && self.is_listed && self.open.is_empty() && self.level.is_some() {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    }

    /// Takes it that every transaction that is still open will commit within the range.
    fn expect_open(&mut self) {
        let start = self.scope.start;
        // No list of running transactions comes with a shutdown's checkpoint, though prepared ones outlast it.
        let unlisted = self.seed.unsettled().filter(|xid| !self.is_listed && xid.precedes(start.next_xid));
        for (xid, first) in self.open.drain().chain(unlisted.map(|xid| (xid, start.lsn))) {
            let first = Some(first).filter(|_| !xid.precedes(start.next_xid));
            self.first_change = self.first_change.min(first.unwrap_or(Lsn::MAX));
            self.needed.push(Span { xid, first, commit: Lsn::MAX, end: Lsn::MAX });
        }
    }

    /// For a caller that shows records: the catalog has to reach back to the first of each open transaction, though it
    /// does not matter whether that one is whole.
    fn show_open(&mut self) {
        for (&xid, &first) in &self.open {
            self.first_change = self.first_change.min(first);
            let first = (!xid.precedes(self.scope.start.next_xid)).then_some(first);
            self.needed.push(Span { xid, first, commit: Lsn::MAX, end: Lsn(0) });
        }
    }

    /// Whether every transaction that had ended for the seed has done so in the log.
    fn has_seen_all_end(&self) -> bool {
        let first_new = self.scope.start.next_xid;
        self.is_listed
            && self.ended == self.seed.ended_from(first_new)
            && self.open.keys().all(|&xid| !xid.precedes(first_new) || !self.seed.has_ended(xid))
    }

    fn note_xid(&mut self, xid: Xid) {
        if xid.is_normal() && xid.precedes(self.oldest_xid) {
            self.oldest_xid = xid;
        }
    }

    #[inline]
    fn outcome(&mut self, record: Record<'_>, outcome: &Outcome<'_>) {
        let is_partial = outcome.xid.precedes(self.scope.start.next_xid);
        if self.seed.may_see_unflushed && outcome.verdict != Verdict::Prepare {
            let counts = |&xid: &Xid| !xid.precedes(self.scope.start.next_xid) && self.seed.has_ended(xid);
            self.ended += outcome.xids().filter(counts).count() as u64;
        }
        let first = if self.open.is_empty() {
            None
        } else {
            outcome.xids().filter_map(|xid| self.open.get(&xid).copied()).min()
        };
        let began_earlier = is_partial || first.is_some();
        let span = Span { xid: outcome.xid, first: first.filter(|_| !is_partial), commit: record.lsn, end: record.end };
        if first.is_some() && outcome.verdict != Verdict::Prepare {
            outcome.xids().for_each(|xid| _ = self.open.remove(&xid));
        }
        if outcome.verdict.commits() {
            if self.collector.commit(record, outcome, is_partial) && began_earlier {
                self.altering.push(span);
            }
            if self.level.is_none() && outcome.verdict == Verdict::Commit && outcome.invalidations.is_empty() {
                let is_replica = outcome.database == Oid::INVALID || !self.seed.major.records_show_level();
                self.level = Some(if is_replica { WalLevel::Replica } else { WalLevel::Logical });
            }
        } else if outcome.verdict != Verdict::Prepare {
            self.collector.abort(outcome);
        }
        if !began_earlier {
            return;
        }
        self.note_xid(outcome.xid);
        let is_printed = outcome.verdict.commits() || self.options.two_phase && outcome.verdict != Verdict::Abort;
        let is_ours =
            [Oid::INVALID, self.seed.database].contains(&outcome.database) && self.options.wants_xid(outcome.xid);
        let is_inspected = self.scope.purpose == Purpose::Inspect && record.lsn >= self.scope.from;
        if is_ours && (is_inspected || is_printed && (self.scope.from..self.to).contains(&record.lsn)) {
            self.first_change = self.first_change.min(span.first.unwrap_or(Lsn::MAX));
            self.needed.push(span);
        }
    }
}
