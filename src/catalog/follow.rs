//! Follows the catalog forward through the log.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::edit::{Edit, Journal, Logged, Touched};
use super::tracker::Tracker;
use super::{Files, Moment, Seed, Store};
use crate::base::{Lsn, Malformed, Set, Timeline, Xid};
use crate::wal::{Body, Content, Geometry, Outcome, Record};

/// The store, for the threads that print names in values. What they can see of it never changes.
#[derive(Clone)]
pub(crate) struct SharedStore(Arc<Shared>);

struct Shared {
    store: RwLock<Store>,
    /// How often the store has been locked for writing. The one thread that does so reads this without the lock.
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
        let store = self.0.store.write().unwrap_or_else(PoisonError::into_inner);
        self.0.edits.store(self.0.edits.load(Relaxed) + 1, Relaxed);
        store
    }

    /// The stretch around `lsn` in which the view of `xid` stays the same.
    pub fn moment(&self, xid: Xid, lsn: Lsn) -> Moment {
        self.read().moment(xid, lsn, self.0.edits.load(Relaxed))
    }

    /// Another transaction's moment for `xid`: still good if nothing was open when it was made, nor written since.
    #[inline]
    pub fn hand_on(&self, moment: Moment, xid: Xid) -> Moment {
        if moment.settled_at == Some(self.0.edits.load(Relaxed)) { Moment { xid, ..moment } } else { moment.expired() }
    }
}

pub(crate) struct Catalog {
    store: SharedStore,
    tracker: Tracker,
    /// What is left of a [`Journal`]. The tracker is shown only the records from `journaled_until` on.
    journal: VecDeque<Logged>,
    journaled_until: Lsn,
    /// The store starts out with every commit before this.
    start: Lsn,
    /// Transactions that wrote something that could not be read.
    unreadable: Set<Xid>,
    has_open_writes: bool,
}

impl Catalog {
    /// Starts with the rows as of `start`. The records shown to it begin at a redo point before that, and before the
    /// first record of each transaction that changes the catalog and commits from `start` on.
    pub fn new(seed: Seed, start: Lsn) -> Self {
        Self::with_journal(seed, start, None)
    }

    /// The same, for records that a first pass may have been through.
    pub fn with_journal(seed: Seed, start: Lsn, journal: Option<Journal>) -> Self {
        let empty = || Journal { edits: VecDeque::new(), until: Lsn(0), tracker: Tracker::new(&seed) };
        let Journal { edits, until, tracker } = journal.unwrap_or_else(empty);
        let (store, unreadable) = (SharedStore::new(seed, start), Set::default());
        Self { store, tracker, journal: edits, journaled_until: until, start, unreadable, has_open_writes: false }
    }

    /// The records before this need not be shown to [`Self::observe`].
    pub fn journaled_until(&self) -> Lsn {
        self.journaled_until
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

    /// Learns what a record changes. [`Self::catch_up`] then makes that so.
    #[inline]
    pub fn observe(&mut self, record: Record<'_>, body: &Body<'_>, content: &Content<'_>) -> Result<(), Malformed> {
        let (lsn, xid) = (record.lsn, record.xid());
        if lsn >= self.journaled_until {
            self.tracker.observe(record, body, content, &mut |write| {
                self.journal.extend(Edit::of(&write)?.map(|edit| Logged { lsn, xid, edit }));
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Whether a record before `lsn` that has not been shown yet is known to change something.
    #[inline]
    pub fn has_edits_before(&self, lsn: Lsn) -> bool {
        self.journal.front().is_some_and(|logged| logged.lsn < lsn)
    }

    /// Applies the records before `lsn`, which are all of the top-level transaction `owner` as far as that is known,
    /// and adds to `touched` what each may have redefined.
    #[inline]
    pub fn catch_up(&mut self, lsn: Lsn, owner: Xid, touched: Option<&mut Vec<(Lsn, Touched)>>) {
        if self.has_edits_before(lsn) {
            self.apply(lsn, owner, touched);
        }
    }

    #[inline(never)]
    fn apply(&mut self, before: Lsn, owner: Xid, mut touched: Option<&mut Vec<(Lsn, Touched)>>) {
        let mut store = self.store.write();
        while let Some(Logged { lsn, xid, edit }) = self.journal.pop_front_if(|logged| logged.lsn < before) {
            touched.iter_mut().for_each(|touched| edit.note_touched(lsn, touched));
            match edit {
                Edit::Row { key, row, .. } => store.write(key, row, lsn, xid, owner),
                Edit::Inplace(row) if lsn >= self.start => {
                    store.write(row.key(), Some(row), lsn, Xid::INVALID, Xid::INVALID);
                    store.commit(Xid::INVALID, lsn);
                }
                Edit::Inplace(_) | Edit::Unneeded(_) => {}
                Edit::Unreadable => _ = self.unreadable.insert(xid),
            }
        }
        self.has_open_writes = store.has_open_writes();
    }

    /// Whether some transaction that may be open wrote something that could not be read.
    #[inline]
    pub fn has_unreadable_writes(&self) -> bool {
        !self.unreadable.is_empty()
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
        !self.has_unreadable_writes() || !outcome.xids().any(|xid| self.unreadable.contains(&xid))
    }

    /// Makes an assembled transaction's writes visible to all, once it has been replayed.
    #[inline]
    pub fn commit(&mut self, xid: Xid, lsn: Lsn) {
        let is_known = lsn < self.start;
        self.change(|store| if is_known { store.abort(xid, xid) } else { store.commit(xid, lsn) });
    }

    /// `owners` has the top-level transaction of each of the outcome's ids, as far as that is known. Any of them may be the
    /// only one that is known: a savepoint that wrote nothing itself is never linked to its parent.
    pub fn abort(&mut self, outcome: &Outcome<'_>, owners: impl IntoIterator<Item = Xid>) {
        self.change(|store| outcome.xids().chain(owners).for_each(|owner| store.abort(owner, outcome.xid)));
    }

    /// Takes back the writes of transactions that a crash left without an abort record.
    pub fn abort_before(&mut self, oldest_running: Xid) {
        self.unreadable.retain(|xid| !xid.precedes(oldest_running));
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
