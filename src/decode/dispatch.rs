//! The first serial stage. It takes runs whole, and looks only at the records that end transactions, change the
//! catalog, or say something about the server.

use std::collections::VecDeque;
use std::ops::Range;

use super::notes::{Notes, database_name};
use super::omissions::Omissions;
use super::rules::Rules;
use super::runs::{Run, Step, Steps};
use super::scope::{Scope, State};
use super::sequences::Sequences;
use super::transactions::Transactions;
use crate::base::{Lsn, Map, Oid, Timestamp, Xid};
use crate::catalog::{CatalogError, Touched};
use crate::reorder::{Ending, MarkerKind, Reach, TxnIndex};
use crate::rows::Transaction;
use crate::run::{Error, Loss, Notice, Shortcut, ShortcutCounts};
use crate::wal::{
    Body, Content, Failure, Feed, LogicalMessage, OriginId, Outcome, Record, Records, Rmgr, RunningXacts,
    StorageChange, Verdict, WalLevel, sequence_value,
};

/// What a live run wants to know of the records so far.
#[derive(Default)]
pub(crate) struct Landmarks {
    /// The last record that ended a transaction, and its time.
    pub last_outcome: Option<(Range<Lsn>, Timestamp)>,
    /// Of the last commit or checkpoint.
    pub time: Option<Timestamp>,
    /// Each new checkpoint's, with the level then.
    pub redo_points: Vec<(Lsn, WalLevel)>,
}

/// The records from this index on have not been taken, and need new steps.
pub(super) struct Rest {
    pub from: usize,
    pub is_careful: bool,
}

pub(super) struct Dispatcher<'a> {
    scope: Scope<'a>,
    pub transactions: Transactions<'a>,
    omissions: Omissions,
    pub notes: Notes,
    pub sequences: Sequences,
    pub landmarks: Landmarks,
    /// The redo points from the restart point on.
    pub redo_points: VecDeque<Lsn>,
    pub shortcuts: ShortcutCounts,
    /// The names of the transactions that are prepared.
    gids: Map<Xid, Vec<u8>>,
    touched: Vec<(Lsn, Touched)>,
}

impl<'a> Dispatcher<'a> {
    pub fn new(transactions: Transactions<'a>, state: &State) -> Self {
        let (notes, sequences, landmarks, shortcuts, gids, touched) = Default::default();
        let (scope, omissions) = (transactions.scope.clone(), Omissions::new(state.level, transactions.scope.major));
        Self {
            scope,
            transactions,
            omissions,
            notes,
            sequences,
            landmarks,
            redo_points: [state.position].into(),
            shortcuts,
            gids,
            touched,
        }
    }

    /// Takes the steps of `records` for as long as they hold, and no further than a checkpoint.
    pub fn take(
        &mut self,
        steps: &Steps,
        records: &Records,
        state: &mut State,
        feed: &dyn Feed,
    ) -> Result<Rest, Error> {
        self.shortcuts.add(Shortcut::PlainRecords, steps.plain_records);
        for step in &steps.steps {
            match *step {
                Step::Run(ref run) if !steps.is_careful && !self.holds(run, state) => {
                    return Ok(Rest { from: run.records.start, is_careful: true });
                }
                Step::Run(ref run) => self.run(run, &steps.entries[run.entries.clone()], state)?,
                Step::Record(index) => {
                    let record = records.get(index);
                    state.position = record.end;
                    let taken = record.parsed(self.scope.major, |body, content| {
                        state.catalog.observe(record, body, content)?;
                        self.record(record, body, content, &steps.rules, state, feed).map_err(Failure::<Error>::other)
                    });
                    taken.map_err(|failure| failure.at(record.lsn, feed))?;
                    if !steps.rules.hold_in(state) || record.is_checkpoint() {
                        return Ok(Rest { from: index + 1, is_careful: false });
                    }
                }
                Step::Malformed(lsn, what) => return Err(feed.malformed(lsn, what).into()),
            }
        }
        Ok(Rest { from: records.len(), is_careful: false })
    }

    /// False if the run leaves out a table that is wanted after all, or a streamed block may end within it.
    #[inline]
    fn holds(&self, run: &Run, state: &State) -> bool {
        let is_due = || {
            let (buffer, top) = (&self.transactions.buffer, run.top.unwrap_or(run.xid));
            let (top, size) = buffer.find(top).map_or((top, 0), |txn| (buffer[txn].xid, buffer[txn].size()));
            self.transactions.is_due(top, size + run.entries.len() as u64, run.end, state)
        };
        let is_still_left_out =
            |settled| Some(settled) == state.catalog.settled_state() && !state.catalog.has_edits_before(run.end);
        run.leaves_out.is_none_or(is_still_left_out) && !(self.scope.request.streaming && run.has_changes && is_due())
    }

    #[inline]
    fn run(&mut self, run: &Run, entries: &[u8], state: &mut State) -> Result<(), Error> {
        state.position = run.end;
        self.shortcuts.add(Shortcut::Runs, run.records.len() - 1);
        self.shortcuts.add(Shortcut::LeftOutRows, run.leaves_out.is_some().into());
        let Some(txn) = self.enter(run.xid, run.top, run.lsn, run.origin, state)? else { return Ok(()) };
        let transactions = &mut self.transactions;
        transactions.buffer[txn].reach = transactions.buffer[txn].reach.max(run.reach);
        if (!run.has_changes || transactions.admits(txn, run.lsn, run.origin)) && !entries.is_empty() {
            transactions.push(txn, run, entries, state)?;
            if self.scope.request.streaming && run.has_changes {
                transactions.stream_if_due(txn, run.lsn, state)?;
            }
        }
        Ok(())
    }

    /// Finds the transaction of the records from `lsn` on, and applies what they do to the catalog.
    #[inline]
    fn enter(
        &mut self,
        xid: Xid,
        top: Option<Xid>,
        lsn: Lsn,
        origin: OriginId,
        state: &mut State,
    ) -> Result<Option<TxnIndex>, Error> {
        let buffer = &mut self.transactions.buffer;
        top.inspect(|&top| buffer.link(top, xid, lsn));
        let txn = xid.is_normal().then(|| buffer.enter(xid, lsn));
        // A definition that is touched too early leaves its transaction cut.
        let is_wanted = self.scope.marks_definitions(state.level) || lsn < self.scope.first_change;
        state.catalog.catch_up(
            state.position,
            txn.map_or(xid, |txn| buffer[txn].xid),
            is_wanted.then_some(&mut self.touched),
        );
        if !self.touched.is_empty() {
            self.mark_definitions(txn, xid, origin, self.scope.logs_truncates(state.level))?;
        }
        Ok(txn)
    }

    /// Queues a marker for each definition that was touched.
    #[inline(never)]
    fn mark_definitions(
        &mut self,
        txn: Option<TxnIndex>,
        xid: Xid,
        origin: OriginId,
        logs_truncates: bool,
    ) -> Result<(), Error> {
        let request = &self.scope.request;
        for (lsn, touched) in self.touched.drain(..) {
            let Some(txn) = txn.filter(|&txn| self.transactions.admits(txn, lsn, origin)) else { continue };
            let kind = match touched {
                Touched::Relation(table) if request.tracks_schema || request.vanished_rows => {
                    MarkerKind::TableTouched(table)
                }
                Touched::Schema(schema) if request.tracks_schema => MarkerKind::SchemaTouched(schema),
                Touched::Type(oid) if request.tracks_schema && request.is_shaped => MarkerKind::TypeTouched(oid),
                Touched::File { table, file } if !logs_truncates || request.vanished_rows => {
                    MarkerKind::FileAssigned { table, number: file, logs_truncates }
                }
                _ => continue,
            };
            self.transactions.mark(txn, lsn, xid, kind)?;
        }
        Ok(())
    }

    #[inline]
    fn record(
        &mut self,
        record: Record<'_>,
        body: &Body<'_>,
        content: &Content<'_>,
        rules: &Rules,
        state: &mut State,
        feed: &dyn Feed,
    ) -> Result<(), Error> {
        let (lsn, xid, logs_truncates) = (record.lsn, record.xid(), rules.logs_truncates);
        if rules.needs_pages {
            state.pages.observe(record, content);
        }
        let top = Some(body.top_xid).filter(|top| top.is_normal());
        let txn = match record.rmgr() {
            Rmgr::XACT => top.inspect(|&top| self.transactions.buffer.link(top, xid, lsn)).and(None),
            _ => self.enter(xid, top, lsn, body.origin, state)?,
        };
        if let Some(loss) = self.omissions.observe(record, body, content, &self.transactions.replay.tables)
            && lsn >= self.scope.from
            && self.scope.options.xids.is_empty()
        {
            self.notes.lose_once(loss);
        }
        match (content, txn) {
            (Content::Outcome(outcome), _) => {
                self.outcome(record, body.origin, outcome, state, feed)?;
                state.pages.drop_files(outcome);
            }
            (Content::Assignment { top, subxids }, _) => {
                subxids.iter().for_each(|subxid| self.transactions.buffer.link(*top, subxid, lsn));
            }
            // Those of a transaction are among its entries.
            (Content::Invalidations(messages), _) if lsn >= self.scope.from => {
                self.transactions.replay.invalidate(*messages)
            }
            (Content::Message(message), _) => self.message(record, body.origin, message, txn, state)?,
            (&Content::Storage(StorageChange::Truncate { file, blocks: 0 }), Some(txn))
                if (!logs_truncates || self.scope.request.vanished_rows)
                    && rules.is_users(file)
                    && self.transactions.admits(txn, lsn, OriginId(0)) =>
            {
                let kind = MarkerKind::FileEmptied { tablespace: file.tablespace, number: file.number, logs_truncates };
                self.transactions.mark(txn, lsn, xid, kind)?;
            }
            (Content::Other, _) if rules.wants_sequences && record.rmgr() == Rmgr::SEQ => {
                self.sequences
                    .note(sequence_value(body).map_err(|what| feed.malformed(lsn, what))?, self.scope.database);
            }
            // Locks show where a TRUNCATE begins and ends, and what it names.
            (Content::Other, Some(txn)) if !logs_truncates && lsn >= self.scope.first_change => {
                if let Some((_, relation)) = record.exclusive_lock(body).filter(|lock| lock.0 == self.scope.database) {
                    self.transactions.mark(txn, lsn, xid, MarkerKind::Locked(relation))?;
                }
            }
            (Content::RunningXacts(running), _) => self.running_xacts(lsn, running, state)?,
            (Content::Checkpoint(checkpoint), _) => {
                self.redo_points.push_back(checkpoint.redo);
                self.landmarks.redo_points.push((checkpoint.redo, state.level));
                self.landmarks.time = self.landmarks.time.max(Some(checkpoint.time));
            }
            (&Content::WalLevel(level), _) => state.level = level,
            // The plan assumes `replica` where it saw no sign of the level.
            (Content::NewCid, _) if self.scope.major.records_show_level() => state.level = WalLevel::Logical,
            _ => {}
        }
        Ok(())
    }

    fn message(
        &mut self,
        record: Record<'_>,
        origin: OriginId,
        message: &LogicalMessage<'_>,
        txn: Option<TxnIndex>,
        state: &mut State,
    ) -> Result<(), Error> {
        let (Scope { options, request, database, from, .. }, transactions) = (&self.scope, &mut self.transactions);
        if message.database != *database || request.skipped_origins.contains(origin) {
            return Ok(());
        }
        let (lsn, xid, &LogicalMessage { prefix, content, .. }) = (record.lsn, record.xid(), message);
        let is_wanted = request.messages && options.tables.is_empty();
        if let Some(txn) = txn.filter(|_| message.transactional) {
            transactions.buffer[txn].reach = Reach::Here;
            if transactions.admits(txn, lsn, origin) && is_wanted {
                transactions.mark(txn, lsn, xid, MarkerKind::Message { end: record.end, prefix, content })?;
                transactions.stream_if_due(txn, lsn, state)?;
            }
        } else if is_wanted && lsn >= *from && options.wants_xid(txn.map_or(xid, |txn| transactions.buffer[txn].xid)) {
            transactions.replay.begin(Transaction { xid, begin_lsn: lsn, ..Transaction::default() });
            transactions.replay.batcher.message(record.end, [prefix, content], false);
            transactions.replay.batcher.end_transaction()?;
        }
        Ok(())
    }

    #[inline]
    fn outcome(
        &mut self,
        record: Record<'_>,
        origin: OriginId,
        outcome: &Outcome<'_>,
        state: &mut State,
        feed: &dyn Feed,
    ) -> Result<(), Error> {
        let Self { scope: Scope { options, request, database, from, first_change, .. }, transactions, notes, .. } =
            self;
        let (lsn, (origin_lsn, time)) = (record.lsn, outcome.origin.unwrap_or((Lsn(0), outcome.time)));
        let (ending, verdict) =
            (Ending { lsn, end: record.end, time, origin, origin_lsn, is_sent: false }, outcome.verdict);
        self.landmarks.last_outcome = Some((lsn..record.end, time));
        if verdict == Verdict::Abort {
            self.omissions.end(outcome, lsn, false, &transactions.replay.tables);
            notes.fate(options, outcome, lsn, lsn < *from, || None);
            return transactions.abort(outcome, ending, state);
        }
        // At `wal_level=replica`, only the PREPARE record has the name.
        let gid = match verdict {
            Verdict::Commit => None,
            Verdict::Prepare => self.gids.insert(outcome.xid, outcome.gid.to_vec()),
            _ => self.gids.remove(&outcome.xid),
        };
        let outcome = &gid.as_ref().map_or(*outcome, |gid| outcome.named(gid));
        if verdict.commits() {
            self.landmarks.time = Some(outcome.time);
            if lsn >= *from {
                notes.commit_times.get_or_insert([outcome.time; 2])[1] = outcome.time;
            }
        }
        let txn = transactions.buffer.assemble(outcome, lsn);
        if !state.catalog.assemble(outcome)
            && lsn >= *first_change
            && (verdict.commits() || verdict == Verdict::Prepare && options.two_phase)
            && !options.assume_catalog
        {
            let (segment, remedy) =
                (feed.segment_name(lsn), "supply earlier WAL, or start later with a newer catalog".into());
            return Err(CatalogError::Opaque { segment, lsn, xid: outcome.xid, is_partial: false, remedy }.into());
        }
        let reach = transactions.buffer[txn].reach;
        let other = match reach {
            Reach::Elsewhere(other) if outcome.database == Oid::INVALID => other,
            _ => outcome.database,
        };
        let other = Some(other).filter(|other| ![Oid::INVALID, *database].contains(other));
        let in_two_phases = verdict != Verdict::Commit
            && options.two_phase
            && !request.skips_prepare.is_some_and(|skips| skips(outcome.gid));
        let is_asked = (in_two_phases || verdict.commits()) && lsn >= *from && options.wants_xid(outcome.xid);
        let is_ours = is_asked
            && [Oid::INVALID, *database].contains(&outcome.database)
            && !request.skipped_origins.contains(origin);
        let is_whole = transactions.is_whole(txn);
        if is_ours && !is_whole && verdict.commits() {
            notes.losses.push(Loss::Incomplete { xid: outcome.xid, commit: lsn });
        }
        notes.fate(options, outcome, lsn, lsn < *from, || {
            other.map(|other| database_name(other, state.catalog.store()))
        });
        let omitted = self.omissions.end(outcome, lsn, reach == Reach::Here, &transactions.replay.tables);
        match other {
            _ if !is_asked || verdict == Verdict::AbortPrepared => {}
            None => omitted.into_iter().for_each(|loss| notes.lose_once(loss)),
            Some(other) if reach == Reach::Elsewhere(other) => *notes.elsewhere.entry(other).or_default() += 1,
            Some(_) => {}
        }
        if let Some(loss) = notes.losses.first().filter(|_| options.is_strict) {
            return Err(Error::Lost { lsn, loss: loss.clone() });
        }
        let has_written = reach == Reach::Here
            || outcome.database == *database && (reach != Reach::Nothing || !outcome.invalidations.is_empty());
        transactions.end(txn, outcome, ending, [is_ours && is_whole && has_written, in_two_phases], state)
    }

    /// A good moment to clean up: crashed transactions have no abort record, and old catalog rows no reader.
    fn running_xacts(&mut self, lsn: Lsn, running: &RunningXacts<'_>, state: &mut State) -> Result<(), Error> {
        let (transactions, oldest) = (&mut self.transactions, running.oldest_running);
        let lost = transactions.buffer.open().filter(|(_, open)| open.xid.precedes(oldest));
        let mut lost: Vec<_> = lost.map(|(txn, open)| (open.first_lsn, txn)).collect();
        lost.sort_by_key(|(first_lsn, _)| *first_lsn);
        lost.into_iter().try_for_each(|(_, txn)| transactions.abandon(txn))?;
        state.catalog.abort_before(oldest);
        self.omissions.abort_before(oldest);
        // Ids wrap around, so one that is kept for long comes to mean another transaction.
        transactions.incomplete.retain(|xid| !xid.precedes(oldest));
        if transactions.whole_from.precedes(oldest) {
            transactions.whole_from = oldest;
        }
        let horizon = transactions.buffer.oldest().map_or(lsn, |open| open.first_lsn);
        state.pages.prune(horizon);
        // A transaction that is printed early may be between a row and its out-of-line values.
        let is_kept = self.scope.request.keeps_catalog_history || transactions.eager.awaited().is_some();
        if !is_kept && state.catalog.can_prune(horizon) {
            transactions.replay.batcher.drain()?;
            state.catalog.prune(horizon);
            transactions.replay.tables.clear();
            self.warn_of_access_methods(lsn);
        }
        Ok(())
    }

    pub fn warn_of_access_methods(&mut self, lsn: Lsn) {
        for warning in self.omissions.warnings(lsn, &self.transactions.replay.tables) {
            self.scope.options.notify(&Notice::Warning(warning.clone()));
            self.notes.warnings.push(warning);
        }
    }
}
