//! Open transactions: their entries wait in the reorder buffer, and are replayed when they commit, are prepared, or
//! grow large enough to be streamed.

use super::eager::EagerReplay;
use super::replay::Replay;
use super::runs::Run;
use super::scope::{Scope, State};
use crate::base::{Lsn, Oid, Set, Timestamp, Xid};
use crate::catalog::View;
use crate::catalog::rows::Origin as OriginRow;
use crate::reorder::{Ending, Marker, MarkerKind, ReorderBuffer, TxnIndex};
use crate::rows::{Event, Origin, Transaction};
use crate::run::{Error, Shortcut};
use crate::wal::{OriginId, Outcome, Verdict, WalLevel};

pub(super) struct Transactions<'a> {
    pub scope: Scope<'a>,
    pub buffer: ReorderBuffer,
    pub replay: Replay<'a>,
    pub eager: EagerReplay,
    /// A transaction with this id or a later one has no record before those that were read.
    pub whole_from: Xid,
    /// Those of the range that began before the WAL at hand.
    pub incomplete: Set<Xid>,
    /// Room for a marker's bytes.
    pub scratch: Vec<u8>,
}

/// For a transaction that has not ended.
fn no_ending(origin: OriginId) -> Ending {
    Ending { lsn: Lsn(0), end: Lsn(0), time: Timestamp(0), origin, origin_lsn: Lsn(0), is_sent: false }
}

impl Transactions<'_> {
    /// Whether a change is to be kept. If it is too early, its transaction is not whole.
    #[inline]
    pub fn admits(&mut self, txn: TxnIndex, lsn: Lsn, origin: OriginId) -> bool {
        let open = &mut self.buffer[txn];
        open.is_cut |= lsn < self.scope.first_change;
        open.origin = origin;
        !open.is_cut && !self.scope.request.skipped_origins.contains(origin)
    }

    #[inline]
    pub fn is_whole(&self, txn: TxnIndex) -> bool {
        !self.buffer[txn].is_cut && (self.incomplete.is_empty() || !self.incomplete.contains(&self.buffer[txn].xid))
    }

    /// Queues a marker of the subtransaction `xid`.
    pub fn mark(&mut self, txn: TxnIndex, lsn: Lsn, xid: Xid, kind: MarkerKind<'_>) -> Result<(), Error> {
        self.scratch.clear();
        Marker { lsn, xid, database: self.scope.database, kind }.write(&mut self.scratch);
        let pushed = self.buffer.push(txn, xid, &self.scratch);
        self.scratch.shrink_to(4 << 10);
        Ok(pushed?)
    }

    /// Queues a run's entries, or replays them at once.
    #[inline]
    pub fn push(&mut self, txn: TxnIndex, run: &Run, entries: &[u8], state: &mut State) -> Result<(), Error> {
        let open = &mut self.buffer[txn];
        open.is_mid_row = run.is_mid_row.unwrap_or(open.is_mid_row);
        open.has_stored_values |= run.has_stored_values;
        // Either of the last two may yet keep the transaction from being printed.
        if !(self.eager.admits(run, &self.buffer, txn) && self.is_whole(txn) && !state.catalog.has_unreadable_writes())
        {
            return Ok(self.buffer.push(txn, run.xid, entries)?);
        }
        if let Some(known) = self.eager.begin() {
            let ending = Ending { lsn: known.commit, end: known.end, time: known.time, ..no_ending(OriginId(0)) };
            self.buffer.counters.total_txns += 1;
            self.begin(txn, ending, &[]);
            self.replay.batcher.open_lazily();
            self.replay.batcher.shortcuts.add(Shortcut::EagerReplay, 1);
        }
        self.replay.go_on();
        if self.buffer[txn].size() > 0 {
            self.buffer.drain(txn, |entries| self.replay.entries(entries, state))?;
        }
        self.buffer.counters.total_bytes += entries.len() as u64;
        self.replay.entries(entries, state)
    }

    #[inline]
    fn transaction(&self, txn: TxnIndex, ending: Ending, gid: &[u8]) -> Transaction {
        let open = &self.buffer[txn];
        let origin = (ending.origin.0 != 0).then(|| {
            // The origin is there as long as a transaction of its session is open.
            let store = self.replay.tables.store.read();
            let row = View::new(&store, open.xid, ending.lsn.max(open.first_lsn))
                .get::<OriginRow>(Oid(ending.origin.0.into()));
            Origin {
                id: ending.origin.0,
                name: row.and_then(|row| row.roname.datum()).map(<[u8]>::to_vec),
                lsn: ending.origin_lsn,
            }
        });
        Transaction {
            xid: open.xid,
            begin_lsn: open.first_lsn,
            commit_lsn: ending.lsn,
            end_lsn: ending.end,
            commit_time: ending.time,
            origin,
            gid: gid.to_vec(),
            is_streamed: open.is_streamed,
            snapshot_row: None,
        }
    }

    #[inline]
    fn begin(&mut self, txn: TxnIndex, ending: Ending, gid: &[u8]) {
        self.replay.begin(self.transaction(txn, ending, gid));
    }

    fn changes(&mut self, txn: TxnIndex, state: &mut State) -> Result<(), Error> {
        self.buffer.drain(txn, |entries| self.replay.entries(entries, state))?;
        self.replay.end_changes(state)
    }

    /// Acts on any outcome but a plain abort. `in_two_phases` is whether the consumer is told of the PREPARE.
    #[inline]
    pub fn end(
        &mut self,
        txn: TxnIndex,
        outcome: &Outcome<'_>,
        ending: Ending,
        [is_printed, in_two_phases]: [bool; 2],
        state: &mut State,
    ) -> Result<(), Error> {
        match outcome.verdict {
            Verdict::Prepare => {
                let sent_earlier = self.scope.options.two_phase_at.unwrap_or(Lsn::MAX)..self.scope.from;
                let is_sent = is_printed || in_two_phases && sent_earlier.contains(&ending.lsn);
                self.buffer[txn].prepared = Some(Ending { is_sent, ..ending });
                if is_printed {
                    self.whole(txn, ending, Some(outcome.gid), state)?;
                }
                return self.replay.batcher.end_transaction();
            }
            _ if self.eager.reach(ending.lsn) => {
                self.replay.go_on();
                self.changes(txn, state)?;
                self.replay.batcher.close(Event::Commit);
            }
            _ if is_printed && in_two_phases => self.verdict(txn, outcome, ending, state)?,
            _ if is_printed => self.whole(txn, ending, None, state)?,
            _ => self.abort_streamed(txn, ending),
        }
        if ending.lsn >= self.scope.from {
            self.replay.invalidate(outcome.invalidations);
        }
        if outcome.verdict.commits() {
            state.catalog.commit(outcome.xid, ending.lsn);
        } else {
            self.replay.batcher.drain()?;
            state.catalog.abort(outcome, []);
        }
        self.buffer.close(txn);
        self.replay.batcher.end_transaction()
    }

    /// Prints a transaction at its commit or, with a `gid`, as prepared.
    #[inline]
    fn whole(&mut self, txn: TxnIndex, ending: Ending, gid: Option<&[u8]>, state: &mut State) -> Result<(), Error> {
        if self.buffer[txn].is_streamed {
            if self.buffer[txn].size() > 0 {
                self.block(txn, state)?;
            }
            self.begin(txn, ending, gid.unwrap_or_default());
            self.replay.batcher.event(if gid.is_some() { Event::StreamPrepare } else { Event::StreamCommit });
            return Ok(());
        }
        self.buffer.counters.total_txns += 1;
        self.begin(txn, ending, gid.unwrap_or_default());
        if self.replay.has_gap {
            // Better to stop before a large transaction than in the middle of it.
            self.buffer.inspect(txn, |entries| self.replay.check(entries, state))?;
        }
        match gid {
            Some(_) => self.replay.batcher.event(Event::BeginPrepare),
            None => self.replay.batcher.open_lazily(),
        }
        self.changes(txn, state)?;
        self.replay.batcher.close(if gid.is_some() { Event::Prepare } else { Event::Commit });
        Ok(())
    }

    /// COMMIT PREPARED or ROLLBACK PREPARED, under two-phase decoding.
    fn verdict(
        &mut self,
        txn: TxnIndex,
        outcome: &Outcome<'_>,
        ending: Ending,
        state: &mut State,
    ) -> Result<(), Error> {
        let prepared = self.buffer[txn].prepared.unwrap_or(ending);
        if outcome.verdict.commits() && !prepared.is_sent {
            self.whole(txn, prepared, Some(outcome.gid), state)?;
        }
        self.replay.begin(Transaction { is_streamed: false, ..self.transaction(txn, ending, outcome.gid) });
        let rollback = Event::RollbackPrepared { prepare_end: prepared.end, prepare_time: prepared.time };
        self.replay.batcher.event(if outcome.verdict.commits() { Event::CommitPrepared } else { rollback });
        Ok(())
    }

    pub fn abort(&mut self, outcome: &Outcome<'_>, ending: Ending, state: &mut State) -> Result<(), Error> {
        let known = || outcome.xids().filter_map(|xid| self.buffer.find(xid));
        let owners = Vec::from_iter(known().map(|txn| self.buffer[txn].xid).filter(|&xid| xid.precedes(outcome.xid)));
        let top = known().find(|&txn| self.buffer[txn].is_streamed);
        let transaction = top.map(|txn| self.transaction(txn, ending, &[]));
        let streamed = self.buffer.abort(outcome);
        if let Some(transaction) = transaction.filter(|_| !streamed.is_empty()) {
            self.replay.begin(transaction);
            streamed.into_iter().for_each(|xid| self.replay.batcher.event(Event::StreamAbort { xid }));
            // Rows on their way out may still look up names that are about to be taken back.
            if !state.catalog.is_settled() {
                self.replay.batcher.drain()?;
            }
            self.replay.batcher.end_transaction()?;
        }
        state.catalog.abort(outcome, owners);
        Ok(())
    }

    /// Takes back what was streamed of a transaction that will not be printed after all.
    fn abort_streamed(&mut self, txn: TxnIndex, ending: Ending) {
        if self.buffer[txn].is_streamed {
            self.begin(txn, ending, &[]);
            self.replay.batcher.event(Event::StreamAbort { xid: self.buffer[txn].xid });
        }
    }

    /// Drops a transaction that a crash left without an abort record.
    pub fn abandon(&mut self, txn: TxnIndex) -> Result<(), Error> {
        if self.buffer[txn].is_streamed {
            self.abort_streamed(txn, no_ending(OriginId(0)));
            self.replay.batcher.end_transaction()?;
            self.replay.batcher.drain()?;
        }
        self.buffer.close(txn);
        Ok(())
    }

    /// Whether a transaction with so many bytes waiting at `lsn` is streamed, once it is between rows.
    #[inline]
    pub fn is_due(&self, top: Xid, size: u64, lsn: Lsn, state: &State) -> bool {
        let Scope { options, request, major, from, .. } = &self.scope;
        // Only from 14 at `wal_level=logical` does the log say at once whose a subtransaction is.
        request.streaming
            && size >= options.stream_threshold as u64
            && (state.level == WalLevel::Logical && major.since(14) && !request.vanished_rows)
            && (lsn >= *from && !top.precedes(self.whole_from) && options.wants_xid(top))
    }

    #[inline]
    pub fn stream_if_due(&mut self, txn: TxnIndex, lsn: Lsn, state: &mut State) -> Result<(), Error> {
        let open = &self.buffer[txn];
        if !open.is_mid_row && self.is_due(open.xid, open.size(), lsn, state) {
            self.block(txn, state)?;
            self.replay.batcher.end_transaction()?;
        }
        Ok(())
    }

    fn block(&mut self, txn: TxnIndex, state: &mut State) -> Result<(), Error> {
        let (size, lsn) = (self.buffer[txn].size(), self.buffer[txn].first_waiting());
        let is_first = !std::mem::replace(&mut self.buffer[txn].is_streamed, true);
        let counters = &mut self.buffer.counters;
        counters.stream_txns += u64::from(is_first);
        counters.total_txns += u64::from(is_first);
        counters.stream_count += 1;
        counters.stream_bytes += size;
        self.begin(txn, no_ending(self.buffer[txn].origin), &[]);
        self.replay.batcher.event(Event::StreamStart { lsn, is_first });
        self.changes(txn, state)?;
        self.replay.batcher.event(Event::StreamStop { lsn: self.replay.lsn });
        Ok(())
    }
}
