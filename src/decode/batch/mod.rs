//! A stretch of the output, complete in itself, so that any thread can print it.

mod count;
mod pipeline;
mod shortfalls;
mod visit;

use std::ops::Range;
use std::sync::{Arc, LazyLock};

pub(crate) use count::Counter;
pub(crate) use count::Tally;
pub(crate) use pipeline::Pipeline;
pub(crate) use shortfalls::{Shortfalls, refusal};
pub(crate) use visit::{Everything, Visitor};

use crate::run::Error;

use crate::base::{Lsn, Map, Xid};
use crate::catalog::{SharedStore, Store, View};
use crate::format::Output;
use crate::reorder::Entry;
use crate::rows::{
    Cells, Event, Message, RowChange, SchemaChange, Shortfall, Table, Toast, ToastValue, Transaction, Truncate,
};
use crate::types::{Context, Session};
use crate::wal::Invalidation;

/// Takes batches in order.
pub(crate) trait Consumer: Send {
    /// May hand back an earlier batch that it is done with.
    fn take(&mut self, batch: Batch) -> Result<Option<Batch>, Error>;

    /// Finishes and hands back the oldest batch that it has; with none, passes on all output.
    fn finish_one(&mut self) -> Result<Option<Batch>, Error>;

    /// The transaction of which only a part has been passed on.
    fn unfinished(&self) -> Option<Xid>;
}

pub(crate) enum Step {
    /// What follows belongs to the next of the batch's transactions.
    Transaction,
    Rows(Rows),
    Event(Event<'static>),
    Message {
        entry: Range<usize>,
        transactional: bool,
    },
    Truncate(Box<Truncate>),
    Schema(Box<SchemaChange>),
    Invalidate(Invalidation),
}

/// Consecutive rows of one table and subtransaction.
pub(crate) struct Rows {
    pub table: usize,
    pub xid: Xid,
    pub lsn: Lsn,
    pub entries: Range<usize>,
    /// The indexes of their out-of-line values.
    pub toast: Range<usize>,
}

pub(crate) struct Batch {
    pub(crate) steps: Vec<Step>,
    pub(crate) transactions: Vec<Transaction>,
    pub(crate) tables: Vec<Arc<Table>>,
    pub(crate) entries: Vec<u8>,
    pub(crate) toast_values: Vec<ToastValue>,
    pub(crate) toast_bytes: Vec<u8>,
    pub(crate) session: Arc<Session>,
    pub(crate) store: SharedStore,
    /// Whether a row that lacks something is an error.
    pub(crate) is_strict: bool,
    pub(crate) work: Work,
}

/// What printing a batch fills.
#[derive(Default)]
pub(crate) struct Work {
    pub output: Output,
    /// Where each [`Step::Rows`] ends in the output.
    pub ends: Vec<usize>,
    /// By the table's index.
    pub shortfalls: Map<(usize, Shortfall), u64>,
    scratch: Vec<u8>,
}

impl Rows {
    #[inline]
    pub fn is_continued_by(&self, table: usize, xid: Xid, toast: &Range<usize>) -> bool {
        (self.table, self.xid) == (table, xid) && self.toast == *toast
    }
}

impl Step {
    /// What one counts for in a batch's size.
    pub const SIZE: usize = 16;

    /// The event, for a step that is one.
    #[inline]
    pub fn event<'a>(&'a self, batch: &'a Batch) -> Option<Event<'a>> {
        match self {
            Self::Event(event) => Some(*event),
            Self::Message { entry, transactional } => Entry::read(&mut &batch.entries[entry.clone()]).map(|entry| {
                let lsn = Lsn(entry.lsn.0 + u64::from(entry.file.0));
                Event::Message(Message { lsn, transactional: *transactional, prefix: entry.old, content: entry.new })
            }),
            Self::Truncate(truncate) => Some(Event::Truncate(truncate)),
            Self::Schema(change) => Some(Event::Schema(change)),
            Self::Transaction | Self::Rows(_) | Self::Invalidate(_) => None,
        }
    }
}

impl Batch {
    /// Large enough to be worth another thread's while, and small enough for its output to stay in the cache.
    pub const GOOD_SIZE: usize = 128 << 10;

    pub(crate) fn new(session: Arc<Session>, store: SharedStore, is_strict: bool) -> Self {
        let (steps, transactions, tables, entries, toast_values, toast_bytes, work) = Default::default();
        Self { steps, transactions, tables, entries, toast_values, toast_bytes, session, store, is_strict, work }
    }

    /// An empty one for the same run.
    pub(crate) fn another(&self) -> Self {
        Self::new(Arc::clone(&self.session), self.store.clone(), self.is_strict)
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.entries.len() + self.toast_bytes.len() + self.steps.len() * Step::SIZE
    }

    pub(crate) fn clear(&mut self) {
        self.steps.clear();
        self.transactions.clear();
        self.tables.clear();
        self.toast_values.clear();
        self.work.ends.clear();
        self.work.shortfalls.clear();
        self.work.output.clear();
        // One huge value should not be paid for until the end of the run.
        for buffer in [&mut self.entries, &mut self.toast_bytes, &mut self.work.output.bytes, &mut self.work.scratch] {
            buffer.clear();
            if buffer.capacity() > 16 * Self::GOOD_SIZE {
                *buffer = Vec::new();
            }
        }
    }

    /// Each step with its transaction.
    pub(crate) fn steps(&self) -> impl Iterator<Item = (&Transaction, &Step)> {
        let (mut transactions, mut current) = (self.transactions.iter(), self.transactions.first());
        self.steps.iter().filter_map(move |step| {
            if let Step::Transaction = step {
                current = transactions.next();
            }
            Some((current?, step))
        })
    }
}

/// Turns a batch's entries into rows.
pub(crate) struct RowReader<'a> {
    batch: &'a Batch,
    cells: Cells<'a>,
    /// For tables that look up no names.
    no_names: &'static View<'static>,
}

impl<'a> RowReader<'a> {
    pub fn new(batch: &'a Batch, work: &mut Work) -> Self {
        let mut cells = Cells::default();
        cells.scratch = std::mem::take(&mut work.scratch);
        static EMPTY: LazyLock<Store> = LazyLock::new(Store::default);
        static NO_NAMES: LazyLock<View<'_>> = LazyLock::new(|| View::new(&EMPTY, Xid::INVALID, Lsn(0)));
        Self { batch, cells, no_names: &NO_NAMES }
    }

    pub fn finish(self, work: &mut Work) {
        work.scratch = self.cells.scratch;
    }

    #[inline(always)]
    pub fn read(
        &mut self,
        transaction: &Transaction,
        rows: &Rows,
        work: &mut Work,
        mut each: impl FnMut(&Table, &RowChange<'_>, &mut Output) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (batch, mut entries) = (self.batch, &self.batch.entries[rows.entries.clone()]);
        let table = &*batch.tables[rows.table];
        let context = Context { session: &batch.session, lookup: self.no_names };
        while !entries.is_empty() {
            let mut rest = entries;
            if !table.relation.needs_lookup
                && let Some(entry) = Entry::read(&mut rest)
                && let Some(change) = &self.cells.read_plain(&entry, table, &context)
            {
                each(table, change, &mut work.output)?;
                entries = rest;
            } else {
                entries = self.read_any(transaction, rows, entries, work, &mut each)?;
            }
        }
        Ok(())
    }

    /// Reads the first of `entries`, or all if their values look up names, and returns the rest.
    #[inline(never)]
    fn read_any(
        &mut self,
        transaction: &Transaction,
        rows: &Rows,
        mut entries: &'a [u8],
        work: &mut Work,
        mut each: impl FnMut(&Table, &RowChange<'_>, &mut Output) -> Result<(), Error>,
    ) -> Result<&'a [u8], Error> {
        let batch = self.batch;
        let table = &*batch.tables[rows.table];
        let toast = Toast { values: &batch.toast_values[rows.toast.clone()], bytes: &batch.toast_bytes };
        let store = table.relation.needs_lookup.then(|| batch.store.read());
        while let Some(entry) = Entry::read(&mut entries) {
            let view = store.as_ref().map(|store| View::new(store, transaction.xid, entry.lsn));
            let context = Context { session: &batch.session, lookup: view.as_ref().unwrap_or(self.no_names) };
            let change = self
                .cells
                .read(&entry, table, toast, &context)
                .map_err(|error| Error::in_table(entry.lsn, &table.relation, error))?;
            each(table, &change, &mut work.output)?;
            for &shortfall in &self.cells.shortfalls {
                if batch.is_strict {
                    drop(store);
                    return Err(refusal(entry.lsn, shortfall, table, &batch.store.read()));
                }
                *work.shortfalls.entry((rows.table, shortfall)).or_default() += 1;
            }
            if store.is_none() {
                return Ok(entries);
            }
        }
        Ok(&[])
    }
}

/// Follows the events that are passed on, to know whether they end with a whole transaction.
#[derive(Default)]
pub(crate) struct Boundary {
    pub unfinished: Option<Xid>,
}

impl Boundary {
    #[inline]
    pub fn pass(&mut self, transaction: &Transaction, event: Event<'_>) {
        match event {
            Event::Begin | Event::BeginPrepare => self.unfinished = Some(transaction.xid),
            Event::Commit | Event::Prepare => self.unfinished = None,
            _ => {}
        }
    }
}
