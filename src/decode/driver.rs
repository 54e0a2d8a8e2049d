//! The one loop over the records, for every command that decodes: it has them redone, made into steps, and taken.

use std::collections::VecDeque;
use std::sync::Arc;

use super::batch::{Consumer, Reading};
use super::batcher::Batcher;
use super::describe::Describer;
use super::dispatch::{Dispatcher, Landmarks};
use super::eager::EagerReplay;
use super::earlier::Earlier;
use super::intake::{Digest, Intake, make_steps};
use super::left_out::LeftOut;
use super::replay::Replay;
use super::rules::{Interest, Rules};
use super::runs::Steps;
use super::scope::{Scope, State};
use super::server_values::ServerValues;
use super::stored::Stored;
use super::tables::Tables;
use super::transactions::Transactions;
use crate::base::{Lsn, Oid, Pool, Set, Xid, lock};
use crate::catalog::rows::Class;
use crate::catalog::{Catalog, Seed, View};
use crate::output::Request;
use crate::plan::{Focus, Foresight, Plan};
use crate::reorder::ReorderBuffer;
use crate::run::{Error, Loss, Options, Rewrites, Shortcut, Stats};
use crate::storage::{FileFilter, Found, PageStore};
use crate::types::Session;
use crate::wal::{Extent, Feed, Locator, Piece, Reader, Records};

/// The most memory that redo takes for one record of a window: a page's chunks, and two tuples.
const REDO_MEMORY: usize = 32 << 10;
/// Fewer records are made into steps sooner than another thread wakes.
const SMALL_PIECE: usize = 128;

pub(crate) type RecordReader<'a> = Reader<'a, Intake>;

/// What to decode, for whom, and with which threads.
pub(crate) struct Job<'a> {
    pub options: &'a Options,
    pub request: Request,
    pub session: Arc<Session>,
    pub pool: &'a Pool,
    pub consumer: &'a mut dyn Consumer,
}

pub(crate) struct Driver<'a> {
    pub(super) scope: Scope<'a>,
    pool: &'a Pool,
    pub(super) state: State,
    pub(super) dispatcher: Dispatcher<'a>,
    read_from: Lsn,
    rules: Arc<Rules>,
    intake: Arc<Intake>,
    left_out: Option<LeftOut>,
    /// What has been read and not yet taken,
    queue: VecDeque<(Records, Digest)>,
    /// and whether more comes after that.
    has_more: Result<bool, Error>,
    /// No record from here on is taken.
    fence: Lsn,
}

impl<'a> Driver<'a> {
    /// Starts at the plan's redo point, with no earlier WAL to look into.
    pub fn new(job: Job<'a>, plan: Plan, seed: Seed) -> Self {
        Self::with_earlier(job, plan, seed, Earlier::Unavailable)
    }

    pub(super) fn with_earlier(job: Job<'a>, plan: Plan, seed: Seed, earlier: Earlier) -> Self {
        let (Job { options, mut request, session, pool, consumer }, Seed { major, database, .. }) = (job, &seed);
        request.condition = options.row_condition(Some(&seed), &session);
        let Plan { from, read_from, first_change, whole_from, level, incomplete, losses, foresight, .. } = plan;
        let Foresight { journal, known_commits, shortcuts } = foresight;
        request.tracks_schema |=
            request.schema_changes || request.is_shaped && (options.shapes_rows() || options.ledger.is_some());
        let marks_tids = options.ledger.as_ref().is_some_and(|ledger| !lock(ledger).copies.is_empty());
        // What is streamed may yet be taken back, and the ledger could not follow that.
        request.streaming &= !(marks_tids || options.rewrites == Rewrites::Rows && options.can_snapshot());
        let scope = Scope { options, request, major: *major, database: *database, from, first_change, marks_tids };
        let Request { streaming, vanished_rows, large_objects, .. } = scope.request;
        let (has_gap, describer) = (seed.has_gap(), Describer::new(options, &scope.request, &seed, &session));
        let stored = Stored::new(&scope, earlier, options.fill_unchanged.then(|| ServerValues::new(&scope, &seed)));
        // Rows that are left out still count toward the size of a streamed block.
        let left_out =
            (describer.filter.is_active() && !streaming && options.takes(Shortcut::LeftOutRows)).then(LeftOut::default);
        let large_object_files = if large_objects { seed.files_of(&Class::LARGE_OBJECTS) } else { Vec::new() };
        let catalog = Catalog::with_journal(seed, first_change, journal);
        let pages = PageStore::new(scope.major, scope.database, pool, options.memory / 2, &options.temp_dir);
        let (store, state) = (catalog.store().clone(), State { position: read_from, level, catalog, pages });

        let tables = Tables::new(&scope, store.clone(), describer);
        let reading = Reading::new(session, store, options, &scope.request);
        let transactions = Transactions {
            scope: scope.clone(),
            buffer: ReorderBuffer::new(options.memory, options.temp_dir.clone()),
            replay: Replay::new(&scope, tables, Batcher::new(&scope, reading, consumer), stored, has_gap),
            // A table is read only once every other writer of it has ended.
            eager: if streaming || has_gap || vanished_rows || options.fill_unchanged {
                EagerReplay::default()
            } else {
                EagerReplay::new(known_commits)
            },
            whole_from,
            incomplete,
            scratch: Vec::new(),
        };
        let mut dispatcher = Dispatcher::new(transactions, &state);
        (dispatcher.notes.losses, dispatcher.shortcuts) = (losses, shortcuts);
        dispatcher.warn_of_access_methods(first_change);
        let interest = Interest { focus: Focus::all(), large_object_files, skipped: Default::default() };
        let rules = Arc::new(Rules::new(&scope, &state, Arc::new(interest)));
        let intake = Arc::new(Intake::new(Arc::clone(&rules)));
        Self {
            scope,
            pool,
            state,
            dispatcher,
            read_from,
            rules,
            intake,
            left_out,
            queue: VecDeque::new(),
            has_more: Ok(true),
            fence: Lsn::MAX,
        }
    }

    /// One for the records that start in `from..until`.
    pub fn reader<'b>(&self, feed: &'b mut dyn Feed, from: Lsn, until: Lsn) -> RecordReader<'b>
    where
        'a: 'b,
    {
        Reader::processing(feed, self.pool, from, until, Arc::clone(&self.intake))
    }

    /// Takes records up to about `goal`, just past a checkpoint, or exactly to the fence. If it returns true, the next call has to be with the
    /// same reader; false means that the reader has no more.
    ///
    /// `check` is shown records before they are taken. It may drop some, and says whether any that follow are wanted.
    /// If it fails, or the reader does, all records before that have been taken.
    pub fn advance(
        &mut self,
        reader: &mut RecordReader<'_>,
        goal: Lsn,
        mut check: impl FnMut(&mut Records) -> Result<bool, Error>,
    ) -> Result<bool, Error> {
        let checkpoints = self.dispatcher.redo_points.len();
        while self.state.position < goal && self.dispatcher.redo_points.len() == checkpoints {
            while matches!(self.has_more, Ok(true)) && self.has_room() {
                self.has_more = self.read(reader, &mut check);
            }
            self.split_at_fence();
            let Some((first, _)) = self.queue.front() else { return std::mem::replace(&mut self.has_more, Ok(true)) };
            if first.span().start >= self.fence {
                self.state.position = self.state.position.max(self.fence);
                break;
            }
            match first.summary() {
                // The rules have changed since it was chosen.
                Some(summary) if !self.rules.can_do_with(summary) => {
                    reader.reread(first.span().start);
                    (self.queue, self.has_more) = (VecDeque::new(), Ok(true));
                }
                None if self.rules.needs_pages => self.take_window(reader.feed())?,
                summary => {
                    self.dispatcher.shortcuts.add(Shortcut::Summaries, summary.is_some().into());
                    let (records, digest) = self.queue.pop_front().unwrap_or_default();
                    self.take(records, digest.steps, None, reader.feed())?;
                }
            }
        }
        Ok(true)
    }

    fn split_at_fence(&mut self) {
        let crosses = |records: &Records| (1..records.len()).contains(&records.count_before(self.fence));
        if self.fence < Lsn::MAX
            && let Some(at) = self.queue.iter().position(|(records, _)| crosses(records))
        {
            let (records, digest) = &mut self.queue[at];
            let before = records.split_front(records.count_before(self.fence));
            *digest = Digest::default();
            self.queue.insert(at, (before, Digest::default()));
        }
    }

    /// To be called after a pause, in which the ledger may have changed. No record from `fence` on will be taken.
    pub fn resume(&mut self, fence: Lsn) {
        self.fence = fence;
        self.dispatcher.transactions.replay.read_ledger();
    }

    fn read(
        &mut self,
        reader: &mut RecordReader<'_>,
        check: impl FnOnce(&mut Records) -> Result<bool, Error>,
    ) -> Result<bool, Error> {
        let Some(Piece { mut records, digest }) = reader.next_piece()? else { return Ok(false) };
        let count = records.len();
        let has_more = check(&mut records)?;
        let digest = digest.filter(|_| records.len() == count).unwrap_or_default();
        self.queue.extend((!records.is_empty()).then_some((records, digest)));
        Ok(has_more)
    }

    /// Redo is worth spreading over the threads only for as much WAL as they read ahead.
    fn has_room(&self) -> bool {
        let Some(((first, _), (last, _))) = self.queue.front().zip(self.queue.back()) else { return true };
        self.rules.needs_pages
            && last.span().end.0 - first.span().start.0 < (self.pool.depth() * Extent::GOOD_SIZE) as u64
    }

    /// Has the first records of the queue redone on every thread, then made into steps on every thread, and takes them.
    fn take_window(&mut self, feed: &dyn Feed) -> Result<(), Error> {
        let (memory, major) = (self.scope.options.memory, self.scope.major);
        let (mut window, mut room) = (Vec::new(), (memory / REDO_MEMORY).max(64));
        let is_next = |records: &Records| records.summary().is_none() && records.span().start < self.fence;
        while let Some((records, digest)) = self.queue.front_mut().filter(|(it, _)| room > 0 && is_next(it)) {
            let mut candidates = records.iter().take(if digest.is_in_one_window { 0 } else { room });
            let last = candidates.position(|record| PageStore::ends_window(record, major));
            drop(candidates);
            let piece = records.split_front(last.map_or(room, |last| last + 1));
            room = if last.is_some() { 0 } else { room - piece.len() };
            window.push(piece);
            self.queue.pop_front_if(|(records, _)| records.is_empty());
        }
        let is_wanted = self.wanted_pages();
        let (found, failure) = self.state.pages.redo(self.pool, window.clone(), &is_wanted);
        if let Some((lsn, _)) = failure {
            window.iter_mut().for_each(|records| records.narrow(Lsn(0)..lsn));
        }
        self.dispatcher
            .transactions
            .buffer
            .set_budget(memory.saturating_sub(self.state.pages.memory()).max(memory / 2));
        let found = Arc::new(found);
        let start = |records: &Records| {
            let (rules, records, found) = (Arc::clone(&self.rules), records.clone(), Arc::clone(&found));
            self.pool.spawn_unless(records.len() < SMALL_PIECE, move || make_steps(rules, &records, &found, false))
        };
        let tasks: Vec<_> = window.iter().map(start).collect();
        for (records, task) in window.into_iter().zip(tasks) {
            self.take(records, Some(self.pool.wait(task)), Some(&found), feed)?;
        }
        let (store, lsn) = (self.state.catalog.store(), self.state.position);
        self.state.pages.settle(|file, xid| may_be_toast(file, &View::new(&store.read(), xid, lsn)));
        failure.map_or(Ok(()), |(lsn, failure)| Err(failure.at(lsn, feed).into()))
    }

    /// Takes records by their steps, which are made here wherever there are none that hold.
    fn take(
        &mut self,
        mut records: Records,
        mut steps: Option<Steps>,
        found: Option<&Found>,
        feed: &dyn Feed,
    ) -> Result<(), Error> {
        let mut is_careful = false;
        loop {
            let steps = steps.take().filter(|steps| steps.rules.hold_in(&self.state)).unwrap_or_else(|| {
                make_steps(Arc::clone(&self.rules), &records, found.unwrap_or(&Found::default()), is_careful)
            });
            let rest = self.dispatcher.take(&steps, &records, &mut self.state, feed)?;
            self.revise_rules();
            records.split_front(rest.from);
            is_careful = rest.is_careful;
            if records.is_empty() {
                return Ok(());
            } else if found.is_none() && !is_careful {
                // The rest may need pages now, or the caller may want to pause.
                self.queue.push_front((records, Digest::default()));
                return Ok(());
            }
        }
    }

    fn revise_rules(&mut self) {
        let revised = if self.rules.hold_in(&self.state) {
            let left_out = self.left_out.as_mut().filter(|_| self.state.position >= self.scope.first_change);
            left_out.and_then(|it| it.revise(&self.rules, &self.state, &self.dispatcher.transactions.replay.tables))
        } else {
            self.left_out.iter_mut().for_each(|left_out| *left_out = LeftOut::default());
            Some(Rules::new(&self.scope, &self.state, Arc::clone(&self.rules.interest)))
        };
        revised.into_iter().for_each(|rules| self.post(rules));
    }

    /// Has only so much of the log needed.
    pub(super) fn narrow(&mut self, focus: Focus, skipped: (Set<Locator>, Lsn)) {
        self.state.pages.skip(skipped.0.clone());
        let interest = Interest { focus, skipped, large_object_files: self.rules.interest.large_object_files.clone() };
        self.post(Rules::new(&self.scope, &self.state, Arc::new(interest)));
    }

    fn post(&mut self, rules: Rules) {
        // The level changes at a restart, so pages that are needed again later will have new images.
        if self.rules.needs_pages && !rules.needs_pages {
            self.state.pages.clear();
        }
        self.rules = Arc::new(rules);
        self.intake.post(Arc::clone(&self.rules));
    }

    pub(super) fn wanted_pages(&self) -> FileFilter {
        let rules = Arc::clone(&self.rules);
        Arc::new(move |file, lsn| rules.is_users(file) && rules.interest.covers(file, &(lsn..Lsn(lsn.0 + 1))))
    }

    /// Passes on all output so far.
    pub fn drain(&mut self) -> Result<(), Error> {
        let Dispatcher { transactions: Transactions { buffer, replay, .. }, sequences, .. } = &mut self.dispatcher;
        if self.state.position >= self.scope.from {
            let store = self.state.catalog.store().read();
            sequences.give(&View::new(&store, Xid::INVALID, Lsn::MAX), buffer.oldest().is_some(), &mut replay.batcher);
        }
        replay.batcher.drain()
    }

    /// Ends the output, after `result`, with the last whole transaction if it can.
    pub fn finish(&mut self, result: Result<(), Error>) -> Result<(), Error> {
        self.dispatcher.transactions.replay.batcher.finish(result)
    }

    /// The counters, with every record before `position` read.
    pub fn stats(&mut self, position: Lsn) -> Stats {
        let Dispatcher { transactions: Transactions { buffer, replay, .. }, redo_points, shortcuts, .. } =
            &mut self.dispatcher;
        let oldest_open = buffer.oldest().map(|open| (open.xid, open.first_lsn));
        let needed = oldest_open.map_or(position, |(_, first)| first);
        while redo_points.get(1).is_some_and(|&redo| redo <= needed) {
            redo_points.pop_front();
        }
        Stats {
            wal_bytes: position.0.saturating_sub(self.read_from.0),
            rows: replay.batcher.rows,
            buffer: buffer.counters,
            oldest_open,
            restart_lsn: redo_points.front().copied().unwrap_or(self.read_from),
            shortcuts: shortcuts.plus(replay.batcher.shortcuts),
        }
    }

    /// Those since the last call.
    pub fn losses(&mut self) -> Vec<Loss> {
        self.dispatcher.notes.losses.drain(..).chain(self.dispatcher.transactions.replay.losses()).collect()
    }

    /// The end of the last record that was taken.
    pub fn position(&self) -> Lsn {
        self.state.position
    }

    pub fn catalog(&self) -> &Catalog {
        &self.state.catalog
    }

    pub fn landmarks(&mut self) -> &mut Landmarks {
        &mut self.dispatcher.landmarks
    }

    /// The first xid from which all are whole, and the earlier ones that are known not to be.
    pub fn wholeness(&self) -> (Xid, Vec<Xid>) {
        let Transactions { whole_from, incomplete, .. } = &self.dispatcher.transactions;
        (*whole_from, incomplete.iter().copied().collect())
    }

    /// Has these tables match `--table` whatever they are called, in place of those that match in the seed.
    pub fn select(&mut self, tables: &[Oid]) {
        let ledger = self.scope.options.ledger.clone().unwrap_or_default();
        self.dispatcher.transactions.replay.tables.describer.filter.pin(tables, &lock(&ledger));
    }

    pub fn is_partly_streamed(&self) -> bool {
        self.dispatcher.transactions.buffer.open().any(|(_, open)| open.is_streamed && open.prepared.is_none())
    }

    /// Aborts all that is open and not prepared, as a promotion does.
    pub fn abandon_open(&mut self) -> Result<(), Error> {
        let transactions = &mut self.dispatcher.transactions;
        let open: Vec<_> =
            transactions.buffer.open().filter(|(_, open)| open.prepared.is_none()).map(|(txn, _)| txn).collect();
        open.into_iter().try_for_each(|txn| transactions.abandon(txn))
    }
}

/// A subtransaction may not yet see the tables of its parent.
pub(super) fn may_be_toast(file: Locator, view: &View<'_>) -> bool {
    view.class_in(file).is_none_or(|class| class.relkind == b't')
}
