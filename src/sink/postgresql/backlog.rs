//! What waits for the applier. Rows are gathered by table for as long as nothing comes between, since the target checks no
//! foreign key and so takes the tables in any order.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::{self, JoinHandle};

use super::Applier;
use super::change::Origin;
use super::format::SourceTable;
use crate::base::{Map, Oid};
use crate::format::sql::definition::QualifiedName;
use crate::run::Error;
use crate::sink::Progress;

pub(super) enum Order {
    /// Has the target read text in this encoding.
    Encoding(&'static str),
    /// Each table's changes.
    Rows(Vec<(Arc<SourceTable>, Vec<u8>)>),
    /// What one stretch of DDL did, to each table once.
    Alter(Vec<Alteration>),
    Truncate(Vec<Arc<SourceTable>>),
    /// A snapshot of the table begins, perhaps its first.
    Open(Arc<SourceTable>, bool),
    /// A transaction that had any of the last three is over.
    Settle,
    Commit(Progress, Map<QualifiedName, i64>),
}

pub(super) struct Alteration {
    pub before: Option<Arc<SourceTable>>,
    pub after: Option<Arc<SourceTable>>,
    pub is_entering: bool,
    pub is_leaving: bool,
    /// Whether a truncate and all its rows follow.
    pub is_reloaded: bool,
}

impl Alteration {
    fn oid(&self) -> Option<Oid> {
        self.after.as_ref().or(self.before.as_ref()).map(|table| table.outline.oid)
    }
}

pub(super) struct Backlog {
    orders: Option<SyncSender<(Origin, Order)>>,
    /// Has a message for each commit.
    commits: Receiver<()>,
    /// It ends only by failing, or when there are no more orders.
    applier: Option<JoinHandle<Result<(), Error>>>,
    encoding: &'static str,
    rows: Vec<(Arc<SourceTable>, Vec<u8>)>,
    /// Each table's index in `rows`.
    places: Map<Oid, usize>,
    /// The bytes of the rows, and how many there may be.
    size: usize,
    limit: usize,
    alterations: Vec<Alteration>,
    /// That of the first row or alteration that waits.
    first: Origin,
    sequences: Map<QualifiedName, i64>,
    /// Whether anything has come since the last commit.
    pub is_dirty: bool,
    /// How many tables have been altered since then. Each holds several of the target's locks.
    pub altered: usize,
}

impl Backlog {
    pub fn start(mut applier: Applier, limit: usize) -> io::Result<Self> {
        let ((orders, inbox), (committed, commits)) = (mpsc::sync_channel(1), mpsc::channel());
        let apply = move || {
            for (origin, order) in inbox {
                let is_commit = matches!(order, Order::Commit(..));
                applier.take(origin, order)?;
                is_commit.then(|| committed.send(()));
            }
            Ok(())
        };
        let applier = Some(thread::Builder::new().name("walrow target".into()).spawn(apply)?);
        let (encoding, rows, places, size, alterations, first, sequences, is_dirty, altered) = Default::default();
        Ok(Self {
            orders: Some(orders),
            commits,
            applier,
            encoding,
            rows,
            places,
            size,
            limit,
            alterations,
            first,
            sequences,
            is_dirty,
            altered,
        })
    }

    /// An applier that has failed takes no more, which [`Self::check`] then says.
    fn send(&mut self, origin: Origin, order: Order) {
        self.orders.take_if(|orders| orders.send((origin, order)).is_err());
    }

    fn flush(&mut self) {
        if !self.rows.is_empty() {
            let rows = std::mem::take(&mut self.rows);
            self.places.clear();
            self.size = 0;
            self.send(self.first, Order::Rows(rows));
        }
        if !self.alterations.is_empty() {
            let alterations = std::mem::take(&mut self.alterations);
            self.send(self.first, Order::Alter(alterations));
        }
    }

    pub fn set_encoding(&mut self, name: &'static str) {
        if std::mem::replace(&mut self.encoding, name) != name {
            self.send(Origin::default(), Order::Encoding(name));
        }
    }

    /// Returns whether the backlog was full, and has been passed on.
    #[inline]
    pub fn add_rows(&mut self, origin: Origin, table: &Arc<SourceTable>, changes: &[u8]) -> bool {
        let is_alike =
            |&at: &usize| Arc::ptr_eq(&self.rows[at].0, table) || self.rows[at].0.signature == table.signature;
        let place = self.places.get(&table.outline.oid).copied();
        let at = place.filter(is_alike).unwrap_or_else(|| {
            if place.is_some() || !self.alterations.is_empty() {
                self.flush();
            }
            self.first = if self.rows.is_empty() { origin } else { self.first };
            self.places.insert(table.outline.oid, self.rows.len());
            self.rows.push((Arc::clone(table), Vec::new()));
            self.rows.len() - 1
        });
        self.rows[at].1.extend_from_slice(changes);
        (self.size, self.is_dirty) = (self.size + changes.len(), true);
        let is_full = self.size >= self.limit;
        if is_full {
            self.flush();
        }
        is_full
    }

    /// `is_first` is whether it begins a stretch of DDL.
    pub fn alter(&mut self, origin: Origin, alteration: Alteration, is_first: bool) {
        if is_first || self.alterations.is_empty() {
            self.flush();
        }
        // A table that is both renamed and altered has two events, and the last says all.
        self.alterations.pop_if(|last| last.oid() == alteration.oid());
        self.alterations.extend(alteration.oid().map(|_| alteration));
        (self.first, self.is_dirty, self.altered) = (origin, true, self.altered + 1);
    }

    pub fn order(&mut self, origin: Origin, order: Order) {
        self.flush();
        self.is_dirty = true;
        self.send(origin, order);
    }

    pub fn advance(&mut self, sequence: QualifiedName, last_value: i64) {
        self.sequences.insert(sequence, last_value);
        self.is_dirty = true;
    }

    pub fn commit(&mut self, progress: Progress) -> Result<(), Error> {
        let (origin, sequences) =
            (Origin { commit: progress.position, ..Origin::default() }, std::mem::take(&mut self.sequences));
        self.order(origin, Order::Commit(progress, sequences));
        (self.is_dirty, self.altered) = (false, 0);
        self.orders.take_if(|_| self.commits.recv().is_err());
        self.check()
    }

    /// Fails if the applier has.
    pub fn check(&mut self) -> Result<(), Error> {
        if self.orders.is_some() {
            return Ok(());
        }
        let ended = self.applier.take().map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        ended.unwrap_or(Ok(())).and(Err(Error::Output(io::Error::other("the target has failed"))))
    }
}

/// The target's session is gone, with its lock and what it had not committed, before another is opened.
impl Drop for Backlog {
    fn drop(&mut self) {
        self.orders = None;
        _ = self.applier.take().map(JoinHandle::join);
    }
}
