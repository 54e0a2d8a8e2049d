//! Follows the catalog forward through the log.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::rows::{Class, Group, Kind, Row};
use super::tracker::{Tracker, Write, Written};
use super::{Files, Moment, Seed, Store};
use crate::base::{Lsn, Malformed, Oid, Set, Timeline, Xid};
use crate::wal::{Body, Content, Geometry, Outcome, Record};

/// The store, for the threads that print names in values. What they can see of it never changes.
#[derive(Clone)]
pub(crate) struct SharedStore(Arc<Shared>);

struct Shared {
    store: RwLock<Store>,
    /// The store's [`Store::edits`], to be read without the lock by the one thread that edits.
    edits: AtomicU64,
}

impl SharedStore {
    /// The seed's rows as of all commits before `lsn`.
    pub fn new(seed: Seed, lsn: Lsn) -> Self {
        Self(Arc::new(Shared { store: RwLock::new(seed.into_store(lsn)), edits: AtomicU64::new(0) }))
    }

    pub fn read(&self) -> RwLockReadGuard<'_, Store> {
        self.0.store.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, Store> {
        let mut store = self.0.store.write().unwrap_or_else(PoisonError::into_inner);
        store.edits += 1;
        self.0.edits.store(store.edits, Relaxed);
        store
    }

    /// Another transaction's moment for `xid`: still good if nothing was open when it was made, nor written since.
    #[inline]
    pub fn hand_on(&self, moment: Moment, xid: Xid) -> Moment {
        if moment.settled_at == Some(self.0.edits.load(Relaxed)) { Moment { xid, ..moment } } else { moment.expired() }
    }
}

/// Something whose definition a record may have changed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Touched {
    Relation(Oid),
    Schema(Oid),
    /// The table was given this file in its tablespace.
    File {
        table: Oid,
        file: Oid,
    },
}

impl Touched {
    fn by(written: &Written<'_>) -> Result<Option<Self>, Malformed> {
        let Group(kind, oid) = written.key().group;
        let is_table = |class| matches!(class, Class { relkind: b'r' | b'p' | b'm', relpersistence: b'p' | b'u', .. });
        let is_of_table =
            matches!(kind, Kind::Attribute | Kind::Index) || written.unread.class()?.is_some_and(is_table);
        Ok(is_of_table.then_some(Self::Relation(oid)))
    }
}

pub(crate) struct Catalog {
    store: SharedStore,
    tracker: Tracker,
    /// The store starts out with every commit before this.
    start: Lsn,
    /// Transactions that wrote something that could not be read.
    blind: Set<Xid>,
    has_open_writes: bool,
}

impl Catalog {
    /// Starts with the rows as of `start`. The records shown to it begin at a redo point before that, and before the
    /// first record of each transaction that changes the catalog and commits from `start` on.
    pub fn new(seed: Seed, start: Lsn) -> Self {
        let tracker = Tracker::new(&seed);
        let store = SharedStore::new(seed, start);
        Self { store, tracker, start, blind: Set::default(), has_open_writes: false }
    }

    pub fn store(&self) -> &SharedStore {
        &self.store
    }

    pub fn files(&self) -> &Files {
        &self.tracker.files
    }

    /// A number that grows whenever [`Self::export`] would give other rows or files.
    pub fn generation(&self) -> u64 {
        self.store.read().generation + self.files().contents.len() as u64
    }

    /// A seed of all that has been committed, which is all before `lsn`.
    pub fn export(&self, lsn: Lsn, geometry: Geometry, timeline: Timeline) -> Seed {
        Seed::of_store(&self.store.read(), self.files(), lsn, geometry, timeline)
    }

    /// Whether every transaction sees the same catalog just now.
    pub fn is_settled(&self) -> bool {
        !self.has_open_writes
    }

    /// If it is settled, a number that changes whenever the catalog does.
    #[inline]
    pub fn settled_state(&self) -> Option<u64> {
        self.is_settled().then(|| self.store.0.edits.load(Relaxed))
    }

    /// `owner` is the record's top-level transaction, as far as that is known.
    #[inline]
    pub fn observe(
        &mut self,
        record: Record<'_>,
        body: &Body<'_>,
        content: &Content<'_>,
        owner: Xid,
        touched: &mut Vec<Touched>,
    ) -> Result<(), Malformed> {
        let Self { store, tracker, start, blind, has_open_writes } = self;
        let (lsn, xid) = (record.lsn, record.xid());
        tracker.observe(record, body, content, &mut |write| {
            let (written, row) = match write {
                Write::Update { old, new: written } => {
                    let (old, new) = (old.row()?, written.row()?);
                    match (&old, &new) {
                        _ if old == new => return Ok(()),
                        (_, Row::Namespace(schema)) => touched.push(Touched::Schema(schema.oid)),
                        (Row::Class(old), Row::Class(new))
                            if old.relfilenode != new.relfilenode && old.reltablespace == new.reltablespace =>
                        {
                            touched.push(Touched::File { table: new.oid, file: new.relfilenode })
                        }
                        _ => {}
                    }
                    (written, Some(new))
                }
                Write::Insert(new) | Write::Blind(Some(new)) => (new, Some(new.row()?)),
                Write::Delete(old) => (old, None),
                Write::Blind(None) => {
                    blind.insert(xid);
                    return Ok(());
                }
                Write::Inplace { new, .. } => {
                    if lsn >= *start {
                        let mut store = store.write();
                        store.write(new.key(), Some(new), lsn, Xid::INVALID, Xid::INVALID);
                        store.commit(Xid::INVALID, lsn);
                    }
                    return Ok(());
                }
            };
            touched.extend(Touched::by(&written)?.filter(|new| touched.last() != Some(new)));
            store.write().write(written.key(), row, lsn, xid, owner);
            *has_open_writes = true;
            Ok(())
        })
    }

    #[inline]
    fn change(&mut self, change: impl FnOnce(&mut Store)) {
        if self.has_open_writes {
            let mut store = self.store.write();
            change(&mut store);
            self.has_open_writes = store.has_open_writes();
        }
    }

    /// Lets a transaction that is about to be replayed see its subtransactions' writes. False if one of its writes
    /// could not be read.
    #[inline]
    pub fn assemble(&mut self, outcome: &Outcome<'_>) -> bool {
        self.change(|store| store.adopt(outcome.xid, outcome.subxids.iter()));
        self.blind.is_empty() || !outcome.xids().any(|xid| self.blind.contains(&xid))
    }

    /// Makes an assembled transaction's writes visible to all, once it has been replayed.
    #[inline]
    pub fn commit(&mut self, xid: Xid, lsn: Lsn) {
        let is_known = lsn < self.start;
        self.change(|store| if is_known { store.abort(xid, xid) } else { store.commit(xid, lsn) });
    }

    /// `owner` is the top-level transaction of the one that aborts, as far as that is known.
    pub fn abort(&mut self, outcome: &Outcome<'_>, owner: Xid) {
        self.change(|store| {
            store.abort(owner, outcome.xid);
            outcome.xids().for_each(|xid| store.abort(xid, xid));
        });
    }

    /// Takes back the writes of transactions that a crash left without an abort record.
    pub fn abort_before(&mut self, oldest_running: Xid) {
        self.blind.retain(|xid| !xid.precedes(oldest_running));
        self.change(|store| {
            let lost: Vec<_> = store.open_owners().filter(|xid| xid.precedes(oldest_running)).collect();
            lost.into_iter().for_each(|xid| store.abort(xid, xid));
        });
    }

    pub fn can_prune(&self, horizon: Lsn) -> bool {
        self.store.read().can_prune(horizon)
    }

    /// Frees what no change at or after `horizon` sees.
    pub fn prune(&mut self, horizon: Lsn) {
        self.store.write().prune(horizon);
    }
}
