//! A stretch of the output, complete in itself, so that any thread can print it.

use std::ops::Range;
use std::sync::Arc;

use crate::base::{Lsn, Map, Xid};
use crate::catalog::{ObjectChange, SharedStore};
use crate::output::{Output, Request};
use crate::rows::{Event, Message, SchemaChange, SequenceValue, Shortfall, Table, ToastValue, Transaction, Truncate};
use crate::run::{Error, Options, Shortcut};
use crate::types::Session;
use crate::wal::Invalidation;

/// Takes batches in order.
pub(crate) trait Consumer {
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
    /// Its prefix and content are among the entries.
    Message {
        lsn: Lsn,
        parts: [Range<usize>; 2],
        transactional: bool,
    },
    Truncate(Box<Truncate>),
    Schema(Box<SchemaChange>),
    Object(Box<ObjectChange>),
    Invalidate(Invalidation),
    Sequence(Box<SequenceValue>),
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
    pub steps: Vec<Step>,
    pub transactions: Vec<Transaction>,
    pub tables: Vec<Arc<Table>>,
    pub entries: Vec<u8>,
    pub toast_values: Vec<ToastValue>,
    pub toast_bytes: Vec<u8>,
    pub reading: Reading,
    pub work: Work,
}

/// How all batches of a run are read.
#[derive(Clone)]
pub(crate) struct Reading {
    pub session: Arc<Session>,
    pub store: SharedStore,
    /// Whether a row that lacks something is an error.
    pub is_strict: bool,
    pub takes_plain_tuples: bool,
    /// Whether rows have yet to be tested. A transaction that is left with none is not shown.
    pub is_sifted: bool,
}

impl Reading {
    pub fn new(session: Arc<Session>, store: SharedStore, options: &Options, request: &Request) -> Self {
        let (takes_plain_tuples, is_sifted) = (options.takes(Shortcut::PlainTuples), request.is_sifted());
        Self { session, store, is_strict: options.is_strict, takes_plain_tuples, is_sifted }
    }
}

/// What printing a batch fills.
#[derive(Default)]
pub(crate) struct Work {
    pub output: Output,
    /// Where each [`Step::Rows`] ends in the output.
    pub ends: Vec<usize>,
    /// By the table's index.
    pub shortfalls: Map<(usize, Shortfall), u64>,
    pub plain_tuples: usize,
    pub sifted_out: u64,
    pub scratch: Vec<u8>,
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
            &Self::Message { lsn, ref parts, transactional } => {
                let [prefix, content] = parts.clone().map(|part| &batch.entries[part]);
                Some(Event::Message(Message { lsn, transactional, prefix, content }))
            }
            Self::Truncate(truncate) => Some(Event::Truncate(truncate)),
            Self::Schema(change) => Some(Event::Schema(change)),
            Self::Transaction | Self::Rows(_) | Self::Object(_) | Self::Invalidate(_) | Self::Sequence(_) => None,
        }
    }
}

impl Batch {
    /// Large enough to be worth another thread's while, and small enough for its output to stay in the cache.
    pub const GOOD_SIZE: usize = 128 << 10;

    pub fn new(reading: Reading) -> Self {
        let (steps, transactions, tables, entries, toast_values, toast_bytes, work) = Default::default();
        Self { steps, transactions, tables, entries, toast_values, toast_bytes, reading, work }
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.entries.len() + self.toast_bytes.len() + self.steps.len() * Step::SIZE
    }

    pub fn clear(&mut self) {
        // Few steps own anything, and a call for each would cost more than this.
        let owns =
            |step: &Step| matches!(step, Step::Truncate(_) | Step::Schema(_) | Step::Object(_) | Step::Sequence(_));
        self.steps.drain(..).for_each(|step| if owns(&step) { drop(step) } else { std::mem::forget(step) });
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
    pub fn steps(&self) -> impl Iterator<Item = (&Transaction, &Step)> {
        let (mut transactions, mut current) = (self.transactions.iter(), self.transactions.first());
        self.steps.iter().filter_map(move |step| {
            if let Step::Transaction = step {
                current = transactions.next();
            }
            Some((current?, step))
        })
    }
}

/// Follows the events that are passed on, to know whether they end with a whole transaction.
#[derive(Default)]
pub(super) struct Boundary {
    pub unfinished: Option<Xid>,
    /// Whether a Begin waits for something that the sieve has left.
    is_begin_due: bool,
}

impl Boundary {
    /// Whether it is a Begin that has to wait, or the Commit of one that still does.
    #[inline]
    pub fn holds_back(&mut self, event: Event<'_>, reading: &Reading) -> bool {
        match event {
            Event::Begin if reading.is_sifted => {
                self.is_begin_due = true;
                true
            }
            Event::Commit => std::mem::take(&mut self.is_begin_due),
            _ => false,
        }
    }

    /// The Begin to pass on before a row or another event, if one waits.
    #[inline]
    pub fn begin(&mut self, transaction: &Transaction) -> Option<Event<'static>> {
        std::mem::take(&mut self.is_begin_due).then_some(Event::Begin).inspect(|&it| self.pass(transaction, it))
    }

    #[inline]
    pub fn pass(&mut self, transaction: &Transaction, event: Event<'_>) {
        match event {
            Event::Begin | Event::BeginPrepare => self.unfinished = Some(transaction.xid),
            Event::Commit | Event::Prepare => self.unfinished = None,
            _ => {}
        }
    }
}
