//! Holds each transaction's changes until its outcome appears in the WAL.
//!
//! A subtransaction whose parent is known, as it always is from 14 at `wal_level=logical`, writes into its top-level
//! transaction's log, which so stays in LSN order. Everything since a savepoint is rolled back with it, so its abort
//! only cuts off that log's end. Any other subtransaction has a log of its own until the commit record names it.
//!
//! Invariant: the logs in memory stay within the budget, plus what was last pushed. This part moves bytes and reads none.
//!
//! PostgreSQL's counterpart: replication/logical/reorderbuffer.c.

mod entry;
mod log;
mod merge;
mod spill;

use std::io;
use std::path::PathBuf;

pub(crate) use entry::{Entry, Flags, Marker, MarkerKind, RowEntry, RowKind};
use log::Log;
use spill::Spill;

use crate::base::{Lsn, Map, Oid, SpillError, Timestamp, Xid};
use crate::wal::{OriginId, Outcome};

/// The counters of `pg_stat_replication_slots`. Bytes are those of walrow's own, more compact, buffer.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Transactions that went to disk; a subtransaction counts if its parent was not yet known.
    pub spill_txns: u64,
    /// How often one did.
    pub spill_count: u64,
    /// The bytes written to disk.
    pub spill_bytes: u64,
    /// Transactions that were streamed while open.
    pub stream_txns: u64,
    /// The blocks that were streamed.
    pub stream_count: u64,
    /// The bytes in those blocks.
    pub stream_bytes: u64,
    /// Transactions that were replayed, streamed or not.
    pub total_txns: u64,
    /// The bytes that were replayed.
    pub total_bytes: u64,
}

impl Counters {
    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            spill_txns: self.spill_txns + other.spill_txns,
            spill_count: self.spill_count + other.spill_count,
            spill_bytes: self.spill_bytes + other.spill_bytes,
            stream_txns: self.stream_txns + other.stream_txns,
            stream_count: self.stream_count + other.stream_count,
            stream_bytes: self.stream_bytes + other.stream_bytes,
            total_txns: self.total_txns + other.total_txns,
            total_bytes: self.total_bytes + other.total_bytes,
        }
    }
}

/// Whose tables a transaction wrote to. One that wrote to none is not replayed, not even as an empty one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reach {
    #[default]
    Nothing,
    /// That database's, or with an invalid OID the shared catalogs.
    Elsewhere(Oid),
    Here,
}

impl Reach {
    #[inline]
    pub fn of(database: Oid, own: Oid) -> Self {
        if database == own { Self::Here } else { Self::Elsewhere(database) }
    }
}

/// What a commit, abort or prepare record said.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Ending {
    pub lsn: Lsn,
    pub end: Lsn,
    pub time: Timestamp,
    pub origin: OriginId,
    pub origin_lsn: Lsn,
    /// For a prepare record, whether the consumer already has the changes.
    pub is_sent: bool,
}

/// A transaction whose outcome has not been read, or a subtransaction that passes for one.
#[derive(Default)]
pub(crate) struct Open {
    pub xid: Xid,
    pub first_lsn: Lsn,
    pub reach: Reach,
    /// Some of its changes came before the point from which changes are kept.
    pub is_cut: bool,
    /// Its last change is a TOAST chunk or a speculative insert, which cannot be streamed without what follows.
    pub is_mid_row: bool,
    /// An old row of it points to out-of-line values.
    pub has_stored_values: bool,
    pub is_streamed: bool,
    /// The origin of its latest change.
    pub origin: OriginId,
    pub prepared: Option<Ending>,
    log: Log,
    /// The logs of subtransactions that were on their own until the commit or prepare record.
    adopted: Vec<Log>,
    subxids: Vec<Xid>,
    /// Its index in [`ReorderBuffer::in_use`].
    rank: usize,
}

impl Open {
    /// The bytes that are waiting, in memory or on disk.
    pub fn size(&self) -> u64 {
        self.log.len() + self.adopted.iter().map(Log::len).sum::<u64>()
    }

    pub fn first_waiting(&self) -> Lsn {
        self.log.first_lsn
    }

    #[inline]
    fn reset(&mut self, keeps_buffer: bool) {
        self.log.reset(keeps_buffer);
        let Self { reach, is_cut, is_mid_row, has_stored_values, is_streamed, origin, prepared, .. } = self;
        (*reach, *is_cut, *is_mid_row, *has_stored_values, *is_streamed, *origin, *prepared) = Default::default();
        if self.adopted.capacity() + self.subxids.capacity() > 0 {
            (self.adopted, self.subxids) = Default::default();
        }
    }

    #[inline]
    fn memory(&self) -> usize {
        self.log.memory() + self.adopted.iter().map(Log::memory).sum::<usize>()
    }
}

/// An open transaction's place in the buffer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct TxnIndex(usize);

#[derive(Clone, Copy)]
struct Member {
    txn: TxnIndex,
    /// Where in the log this subtransaction's first entry is.
    mark: Option<u64>,
}

pub(crate) struct ReorderBuffer {
    txns: Vec<Open>,
    /// So that going through the open transactions costs no more for there having once been many.
    in_use: Vec<TxnIndex>,
    free: Vec<TxnIndex>,
    /// Every open xid, top-level or not,
    members: Map<Xid, Member>,
    /// but for the last to begin, which often ends before the next does.
    newest: Option<(Xid, TxnIndex)>,
    /// The last xid that queued a change, and so needs no lookup.
    recent: Option<(Xid, TxnIndex)>,
    entered: u64,
    memory: usize,
    budget: usize,
    spill: Spill,
    pub counters: Counters,
}

impl std::ops::Index<TxnIndex> for ReorderBuffer {
    type Output = Open;

    fn index(&self, txn: TxnIndex) -> &Open {
        &self.txns[txn.0]
    }
}

impl std::ops::IndexMut<TxnIndex> for ReorderBuffer {
    fn index_mut(&mut self, txn: TxnIndex) -> &mut Open {
        &mut self.txns[txn.0]
    }
}

/// How many ended transactions keep their buffers for the next.
const SPARE: usize = 64;

/// The allocator holds about a quarter more than the blocks that it hands out, and that counts against the budget too.
fn usable(budget: usize) -> usize {
    budget / 4 * 3
}

impl ReorderBuffer {
    pub fn new(budget: usize, temp_dir: PathBuf) -> Self {
        let (txns, in_use, free, members, counters) = Default::default();
        Self {
            txns,
            in_use,
            free,
            members,
            newest: None,
            recent: None,
            entered: 0,
            memory: 0,
            budget: usable(budget),
            spill: Spill::new(temp_dir),
            counters,
        }
    }

    #[inline]
    pub fn set_budget(&mut self, budget: usize) {
        self.budget = usable(budget);
    }

    /// The top-level transaction of `xid`, as far as that is known.
    #[inline]
    pub fn find(&self, xid: Xid) -> Option<TxnIndex> {
        match (self.recent, self.newest) {
            (Some((known, txn)), _) | (_, Some((known, txn))) if known == xid => Some(txn),
            _ if self.members.is_empty() => None,
            _ => self.members.get(&xid).map(|member| member.txn),
        }
    }

    /// The same, beginning the transaction at `lsn` if it is new.
    #[inline]
    pub fn enter(&mut self, xid: Xid, lsn: Lsn) -> TxnIndex {
        self.find(xid).unwrap_or_else(|| {
            let txn = self.free.pop().unwrap_or_else(|| {
                self.txns.push(Open::default());
                TxnIndex(self.txns.len() - 1)
            });
            (self[txn].xid, self[txn].first_lsn, self[txn].rank) = (xid, lsn, self.in_use.len());
            self.in_use.push(txn);
            if let Some((xid, txn)) = self.newest.replace((xid, txn)) {
                self.members.insert(xid, Member { txn, mark: None });
            }
            (self.recent, self.entered) = (Some((xid, txn)), self.entered + 1);
            txn
        })
    }

    /// How many transactions have begun.
    #[inline]
    pub fn entered(&self) -> u64 {
        self.entered
    }

    /// Notes that `subxid` is part of `top`.
    pub fn link(&mut self, top: Xid, subxid: Xid, lsn: Lsn) {
        let txn = self.enter(top, lsn);
        if let Some(own) = self.find(subxid) {
            self[txn].reach = self[txn].reach.max(self[own].reach);
        } else {
            self.members.insert(subxid, Member { txn, mark: None });
            self[txn].subxids.push(subxid);
        }
    }

    /// Queues whole entries of the subtransaction `xid`.
    #[inline]
    pub fn push(&mut self, txn: TxnIndex, xid: Xid, entries: &[u8]) -> Result<(), SpillError> {
        let Some((lsn, _)) = Entry::outlines(entries).next() else { return Ok(()) };
        let log = &mut self.txns[txn.0].log;
        if self.recent.is_none_or(|(recent, _)| recent != xid) {
            if let Some(member) = self.members.get_mut(&xid) {
                member.mark.get_or_insert(log.end());
            }
            self.recent = Some((xid, txn));
        }
        self.memory += log.make_room(lsn, entries.len());
        log.tail.extend_from_slice(entries);
        if self.memory > self.budget { self.spill_largest() } else { Ok(()) }
    }

    /// Frees half of the budget at a time, so that many small transactions do not each cost a search.
    #[cold]
    fn spill_largest(&mut self) -> Result<(), SpillError> {
        let logs = self.txns.iter_mut().flat_map(|open| std::iter::once(&mut open.log).chain(&mut open.adopted));
        let mut logs: Vec<_> = logs.filter(|log| log.memory() > 0).collect();
        logs.sort_by_key(|log| log.memory());
        let (memory, counters, target) = (&mut self.memory, &mut self.counters, self.budget / 2);
        self.spill.write(|writer| {
            while let Some(log) = logs.pop().filter(|_| *memory > target) {
                *memory -= log.memory();
                let is_first = !log.was_spilled;
                let bytes = log.spill(writer)?;
                counters.spill_txns += u64::from(is_first && bytes > 0);
                counters.spill_count += u64::from(bytes > 0);
                counters.spill_bytes += bytes;
            }
            io::Result::Ok(())
        })
    }

    /// Gathers the transaction of a commit or prepare record, with all of its subtransactions.
    #[inline]
    pub fn assemble(&mut self, outcome: &Outcome<'_>, lsn: Lsn) -> TxnIndex {
        let txn = self.enter(outcome.xid, lsn);
        for subxid in outcome.subxids.iter() {
            if let Some(own) = self.find(subxid).filter(|&own| own != txn) {
                let log = std::mem::take(&mut self[own].log);
                let Open { first_lsn, reach, is_cut, .. } = self[own];
                let top = &mut self[txn];
                (top.first_lsn, top.reach, top.is_cut) =
                    (top.first_lsn.min(first_lsn), top.reach.max(reach), top.is_cut || is_cut);
                top.adopted.push(log);
                self.close(own);
            }
        }
        txn
    }

    /// Takes out a transaction's waiting changes, and gives them in LSN order, some whole entries at a time.
    #[inline]
    pub fn drain<E: From<SpillError>>(
        &mut self,
        txn: TxnIndex,
        each: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let open = &mut self.txns[txn.0];
        self.counters.total_bytes += open.size();
        self.memory -= open.memory();
        let drained = merge::drain(&mut open.log, &mut open.adopted, &self.spill, each);
        self.memory += open.memory();
        drained
    }

    /// Shows a transaction's waiting changes, in no particular order, and keeps them.
    pub fn inspect<E: From<SpillError>>(
        &self,
        txn: TxnIndex,
        mut each: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        std::iter::once(&self[txn].log)
            .chain(&self[txn].adopted)
            .try_for_each(|log| log.inspect(&self.spill, &mut each))
    }

    /// Discards what an abort record rolls back. Returns the xids of which something had been streamed, children first.
    pub fn abort(&mut self, outcome: &Outcome<'_>) -> Vec<Xid> {
        let mut streamed = Vec::new();
        self.recent = None;
        for xid in outcome.subxids.iter().chain([outcome.xid]) {
            let newest = self.newest.filter(|(newest, _)| *newest == xid).map(|(_, txn)| Member { txn, mark: None });
            let Some(Member { txn, mark }) = newest.or_else(|| self.members.remove(&xid)) else { continue };
            let open = &mut self.txns[txn.0];
            if open.xid == xid {
                streamed.extend(open.is_streamed.then_some(xid));
                self.close(txn);
            } else if let Some(mark) = mark {
                streamed.extend((mark < open.log.start()).then_some(xid));
                self.memory -= open.log.truncate(mark);
            }
        }
        streamed
    }

    /// Forgets a transaction, and keeps its small buffers for the next.
    #[inline]
    pub fn close(&mut self, txn: TxnIndex) {
        let open = &mut self.txns[txn.0];
        self.memory -= open.memory();
        if self.newest.take_if(|(_, newest)| *newest == txn).is_none() {
            self.members.remove(&open.xid);
        }
        if !open.subxids.is_empty() {
            // One sweep of the table is quicker than a search for most of what it holds.
            if open.subxids.len() > self.members.capacity() / 8 {
                self.members.retain(|_, member| member.txn != txn);
            } else {
                open.subxids.iter().for_each(|subxid| _ = self.members.remove(subxid));
            }
        }
        open.reset(self.free.len() < SPARE);
        self.memory += open.memory();
        let rank = open.rank;
        self.in_use.swap_remove(rank);
        if let Some(&moved) = self.in_use.get(rank) {
            self[moved].rank = rank;
        }
        self.free.push(txn);
        self.recent = None;
        if self.in_use.is_empty() && self.members.capacity() > 64 * SPARE {
            (self.txns, self.free, self.members, self.memory) = Default::default();
        }
    }

    /// The open transactions, in no order.
    pub fn open(&self) -> impl Iterator<Item = (TxnIndex, &Open)> {
        self.in_use.iter().map(|&txn| (txn, &self[txn]))
    }

    pub fn oldest(&self) -> Option<&Open> {
        self.open().map(|(_, open)| open).min_by_key(|open| open.first_lsn)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_of_subtransactions_leaves_nothing_to_go_through() {
        let mut buffer = ReorderBuffer::new(1 << 30, PathBuf::new());
        let long = buffer.enter(Xid(3), Lsn(1));
        let burst: Vec<_> = (4..300_000).map(|xid| buffer.enter(Xid(xid), Lsn(2))).collect();
        burst.into_iter().for_each(|txn| buffer.close(txn));
        assert_eq!((&buffer.in_use[..], buffer.oldest().map(|open| open.xid)), (&[long][..], Some(Xid(3))));
        buffer.close(long);
        assert_eq!(buffer.txns.capacity() + buffer.members.capacity(), 0);
    }
}
