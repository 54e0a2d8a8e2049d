//! What happens when a transaction commits, aborts or is prepared, or grows large enough to be streamed.

use super::Stream;
use crate::base::{Lsn, Oid, Timestamp, Xid};
use crate::catalog::rows::Origin as OriginRow;
use crate::catalog::{CatalogError, View};
use crate::reorder::{Ending, Reach, TxnIndex};
use crate::rows::{Event, Origin, Transaction};
use crate::run::report::Fate;
use crate::run::{Error, Loss};
use crate::wal::{OriginId, Outcome, Record, Verdict, WalLevel};

/// The facts of a commit, abort or prepare record.
fn ending(record: Record<'_>, origin: OriginId, outcome: &Outcome<'_>) -> Ending {
    let (origin_lsn, time) = outcome.origin.unwrap_or((Lsn(0), outcome.time));
    Ending { lsn: record.lsn, end: record.end, time, origin, origin_lsn, is_sent: false }
}

/// For a transaction that has not ended.
fn no_ending(origin: OriginId) -> Ending {
    Ending { lsn: Lsn(0), end: Lsn(0), time: Timestamp(0), origin, origin_lsn: Lsn(0), is_sent: false }
}

impl Stream<'_> {
    #[inline]
    pub(super) fn outcome(&mut self, record: Record<'_>, origin: OriginId, outcome: &Outcome<'_>) -> Result<(), Error> {
        let ending = ending(record, origin, outcome);
        if outcome.verdict == Verdict::Abort {
            self.omissions.end(outcome, record.lsn, false, &self.replay.tables);
            self.note_fate(outcome, record.lsn, None);
            return self.abort(outcome, ending);
        }
        // At `wal_level=replica`, only the PREPARE record has the name.
        let gid = match outcome.verdict {
            Verdict::Commit => None,
            Verdict::Prepare => self.gids.insert(outcome.xid, outcome.gid.to_vec()),
            _ => self.gids.remove(&outcome.xid),
        };
        let outcome = &gid.as_ref().map_or(*outcome, |gid| outcome.named(gid));
        if outcome.verdict.commits() && record.lsn >= self.plan.from {
            self.commit_times.get_or_insert([outcome.time; 2])[1] = outcome.time;
        }
        let txn = self.buffer.assemble(outcome, record.lsn);
        if !self.catalog.assemble(outcome)
            && record.lsn >= self.plan.first_change
            && (outcome.verdict.commits() || outcome.verdict == Verdict::Prepare && self.options.two_phase)
            && !self.options.assume_catalog
        {
            let (segment, remedy) = (
                self.plan.geometry.segment_name(self.plan.timeline, record.lsn),
                "supply earlier WAL, or start later with a newer catalog".into(),
            );
            return Err(
                CatalogError::Opaque { segment, lsn: record.lsn, xid: outcome.xid, is_partial: false, remedy }.into()
            );
        }
        let in_two_phases =
            outcome.verdict != Verdict::Commit && self.options.two_phase && !self.format.skips_prepare(outcome.gid);
        let is_printed = (in_two_phases || outcome.verdict.commits()) && self.is_printed(txn, outcome, ending);
        let reach = self.buffer[txn].reach;
        let other = match reach {
            Reach::Elsewhere(database) if outcome.database == Oid::INVALID => database,
            _ => outcome.database,
        };
        let other = Some(other).filter(|other| ![Oid::INVALID, self.database].contains(other));
        self.note_fate(outcome, record.lsn, other);
        let omitted = self.omissions.end(outcome, record.lsn, reach == Reach::Here, &self.replay.tables);
        if (outcome.verdict.commits() || outcome.verdict == Verdict::Prepare && in_two_phases)
            && record.lsn >= self.plan.from
            && self.options.wants_xid(outcome.xid)
        {
            match other {
                None => omitted.into_iter().for_each(|loss| self.lose(loss)),
                Some(other) if reach == Reach::Elsewhere(other) => *self.elsewhere.entry(other).or_default() += 1,
                Some(_) => {}
            }
        }
        if let Some(loss) = self.plan.losses.first().filter(|_| self.options.is_strict) {
            return Err(Error::Lost { lsn: record.lsn, loss: loss.clone() });
        }
        match outcome.verdict {
            Verdict::Prepare => {
                let was_sent = in_two_phases
                    && (self.options.two_phase_at.unwrap_or(Lsn::MAX)..self.plan.from).contains(&record.lsn);
                self.buffer[txn].prepared = Some(Ending { is_sent: is_printed || was_sent, ..ending });
                if is_printed {
                    self.whole(txn, ending, Some(outcome.gid))?;
                }
                return self.replay.end_transaction();
            }
            _ if self.early.reach(record.lsn) => {
                self.replay.go_on();
                self.changes(txn)?;
                self.replay.close(Event::Commit);
            }
            _ if is_printed && in_two_phases => self.verdict(txn, outcome, ending)?,
            _ if is_printed => self.whole(txn, ending, None)?,
            _ => self.abort_streamed(txn, outcome.xid, ending),
        }
        if record.lsn >= self.plan.from {
            self.replay.invalidate(outcome.invalidations);
        }
        if outcome.verdict.commits() {
            self.catalog.commit(outcome.xid, record.lsn);
        } else {
            self.replay.drain()?;
            self.catalog.abort(outcome, outcome.xid);
        }
        self.buffer.close(txn);
        self.replay.end_transaction()
    }

    /// `other` is the transaction's database, if that is not the one being decoded.
    #[inline]
    fn note_fate(&mut self, outcome: &Outcome<'_>, lsn: Lsn, other: Option<Oid>) {
        for &xid in self.options.xids.iter().filter(|&&xid| outcome.xids().any(|own| own == xid)) {
            let fate = match (outcome.verdict, other) {
                (Verdict::Abort | Verdict::AbortPrepared, _) => Fate::Aborted(lsn),
                (_, Some(other)) => Fate::InDatabase(self.database_name(other)),
                _ if xid != outcome.xid => Fate::PartOf(outcome.xid),
                (Verdict::Prepare, _) if !self.options.two_phase => continue,
                _ if lsn < self.plan.from => Fate::Earlier(lsn),
                _ => Fate::InRange,
            };
            if self.fates.get(&xid) != Some(&Fate::InRange) {
                self.fates.insert(xid, fate);
            }
        }
    }

    #[inline]
    fn is_printed(&mut self, txn: TxnIndex, outcome: &Outcome<'_>, ending: Ending) -> bool {
        let (open, is_named) = (&self.buffer[txn], outcome.database == self.database);
        if ending.lsn < self.plan.from
            || !is_named && outcome.database != Oid::INVALID
            || !self.options.wants_xid(outcome.xid)
            || ending.origin.0 != 0 && self.format.skips_origin(ending.origin)
        {
            return false;
        }
        if open.is_cut || !self.plan.incomplete.is_empty() && self.plan.incomplete.contains(&outcome.xid) {
            self.plan
                .losses
                .extend(outcome.verdict.commits().then_some(Loss::Incomplete { xid: outcome.xid, commit: ending.lsn }));
            return false;
        }
        open.reach == Reach::Here || is_named && (open.reach != Reach::Nothing || !outcome.invalidations.is_empty())
    }

    pub(super) fn transaction(&self, txn: TxnIndex, ending: Ending, gid: &[u8]) -> Transaction {
        let open = &self.buffer[txn];
        let origin = (ending.origin.0 != 0).then(|| {
            // The origin is there as long as a transaction of its session is open.
            let store = self.catalog.store().read();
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

    fn changes(&mut self, txn: TxnIndex) -> Result<(), Error> {
        let (replay, files) = (&mut self.replay, self.catalog.files());
        self.buffer.drain(txn, |entries| replay.entries(entries, files))?;
        replay.end_changes(files)
    }

    /// Prints a transaction at its commit or, with a `gid`, as prepared.
    #[inline]
    fn whole(&mut self, txn: TxnIndex, ending: Ending, gid: Option<&[u8]>) -> Result<(), Error> {
        let transaction = self.transaction(txn, ending, gid.unwrap_or_default());
        if transaction.is_streamed {
            if self.buffer[txn].size() > 0 {
                self.block(txn)?;
            }
            self.replay.begin(transaction);
            self.replay.event(if gid.is_some() { Event::StreamPrepare } else { Event::StreamCommit });
            return Ok(());
        }
        self.buffer.counters.total_txns += 1;
        self.replay.begin(transaction);
        if self.replay.has_gap {
            // Better to stop before a large transaction than in the middle of it.
            let (replay, files) = (&mut self.replay, self.catalog.files());
            self.buffer.inspect(txn, |entry| replay.check(&entry, files))?;
        }
        match gid {
            Some(_) => self.replay.event(Event::BeginPrepare),
            None => self.replay.open_lazily(),
        }
        self.changes(txn)?;
        self.replay.close(if gid.is_some() { Event::Prepare } else { Event::Commit });
        Ok(())
    }

    /// COMMIT PREPARED or ROLLBACK PREPARED, under two-phase decoding.
    fn verdict(&mut self, txn: TxnIndex, outcome: &Outcome<'_>, ending: Ending) -> Result<(), Error> {
        let prepared = self.buffer[txn].prepared.unwrap_or(ending);
        if outcome.verdict.commits() && !prepared.is_sent {
            self.whole(txn, prepared, Some(outcome.gid))?;
        }
        self.replay.begin(Transaction { is_streamed: false, ..self.transaction(txn, ending, outcome.gid) });
        let rollback = Event::RollbackPrepared { prepare_end: prepared.end, prepare_time: prepared.time };
        self.replay.event(if outcome.verdict.commits() { Event::CommitPrepared } else { rollback });
        Ok(())
    }

    fn abort(&mut self, outcome: &Outcome<'_>, ending: Ending) -> Result<(), Error> {
        let top = self.buffer.find(outcome.xid);
        let owner = top.map_or(outcome.xid, |txn| self.buffer[txn].xid);
        let transaction = top.filter(|&txn| self.buffer[txn].is_streamed).map(|txn| self.transaction(txn, ending, &[]));
        let streamed = self.buffer.abort(outcome);
        if let Some(transaction) = transaction.filter(|_| !streamed.is_empty()) {
            self.replay.begin(transaction);
            streamed.into_iter().for_each(|xid| self.replay.event(Event::StreamAbort { xid }));
            // Rows on their way out may still look up names that are about to be taken back.
            if !self.catalog.is_settled() {
                self.replay.drain()?;
            }
            self.replay.end_transaction()?;
        }
        self.catalog.abort(outcome, owner);
        Ok(())
    }

    /// Takes back what was streamed of a transaction that will not be printed after all.
    fn abort_streamed(&mut self, txn: TxnIndex, xid: Xid, ending: Ending) {
        if self.buffer[txn].is_streamed {
            self.replay.begin(self.transaction(txn, ending, &[]));
            self.replay.event(Event::StreamAbort { xid });
        }
    }

    /// Drops a transaction that a crash left without an abort record.
    pub fn abandon(&mut self, txn: TxnIndex) -> Result<(), Error> {
        if self.buffer[txn].is_streamed {
            self.abort_streamed(txn, self.buffer[txn].xid, no_ending(OriginId(0)));
            self.replay.end_transaction()?;
            self.replay.drain()?;
        }
        self.buffer.close(txn);
        Ok(())
    }

    /// Only from 14 at `wal_level=logical` does the log say at once whose a subtransaction is.
    #[inline]
    pub(super) fn stream_if_due(&mut self, txn: TxnIndex, lsn: Lsn) -> Result<(), Error> {
        let open = &self.buffer[txn];
        let is_due = self.needs.streaming
            && !self.needs.vanished_rows
            && open.size() >= self.options.stream_threshold as u64
            && !open.is_mid_row
            && lsn >= self.plan.from;
        if is_due
            && self.level == WalLevel::Logical
            && self.plan.geometry.major.since(14)
            && !open.xid.precedes(self.plan.whole_from)
            && self.options.wants_xid(open.xid)
        {
            self.block(txn)?;
            self.replay.end_transaction()?;
        }
        Ok(())
    }

    fn block(&mut self, txn: TxnIndex) -> Result<(), Error> {
        let (size, lsn) = (self.buffer[txn].size(), self.buffer[txn].first_waiting());
        let is_first = !std::mem::replace(&mut self.buffer[txn].is_streamed, true);
        let counters = &mut self.buffer.counters;
        counters.stream_txns += u64::from(is_first);
        counters.total_txns += u64::from(is_first);
        counters.stream_count += 1;
        counters.stream_bytes += size;
        self.replay.begin(self.transaction(txn, no_ending(self.buffer[txn].origin), &[]));
        self.replay.event(Event::StreamStart { lsn, is_first });
        self.changes(txn)?;
        self.replay.event(Event::StreamStop { lsn: self.replay.lsn });
        Ok(())
    }
}
