//! Fills batches, and hands them to the consumer.
//!
//! Invariant: a batch is never cut between a row and its out-of-line values, and a small transaction is never cut at
//! all. Where the cuts are depends on nothing but the log.

use std::sync::Arc;

use super::batch::{Batch, Consumer, Reading, Rows, Step};
use super::scope::Scope;
use super::shortfalls::{Shortfalls, refusal};
use super::tables::Key;
use crate::base::{Lsn, Oid};
use crate::output::Warnings;
use crate::reorder::RowEntry;
use crate::rows::{Event, SequenceValue, Shortfall, Table, ToastValue, Transaction};
use crate::run::observer::tell_warnings;
use crate::run::{Error, Options, Shortcut, ShortcutCounts};
use crate::tuple::ToastChunk;
use crate::wal::Invalidation;

/// What a file is to a batch. A table is its index there.
#[derive(Clone, Copy)]
pub(super) enum Place {
    Table(usize),
    Toast,
    Rewrite(Oid),
    RewriteToast,
    Skipped,
}

/// Where a transaction began in the batch.
#[derive(Clone, Copy, Default)]
struct Mark {
    steps: usize,
    size: usize,
}

pub(super) struct Batcher<'a> {
    options: &'a Options,
    warnings: Warnings,
    consumer: &'a mut dyn Consumer,
    pub batch: Batch,
    spare: Vec<Batch>,
    /// The files that were looked up for this batch, latest last.
    pub places: Vec<(Key, Place)>,
    /// `None` between transactions.
    mark: Option<Mark>,
    /// With a filter, Begin waits for a change that passes it.
    pub is_begin_due: bool,
    /// The batch's out-of-line values from here on await their row.
    pub toast_start: usize,
    next_chunk: u32,
    pub rows: u64,
    pub shortfalls: Shortfalls,
    pub shortcuts: ShortcutCounts,
}

impl<'a> Batcher<'a> {
    pub fn new(scope: &Scope<'a>, reading: Reading, consumer: &'a mut dyn Consumer) -> Self {
        Self {
            options: scope.options,
            warnings: scope.request.warnings.clone(),
            consumer,
            batch: Batch::new(reading),
            spare: Vec::new(),
            places: Vec::new(),
            mark: None,
            is_begin_due: false,
            toast_start: 0,
            next_chunk: 0,
            rows: 0,
            shortfalls: Shortfalls::default(),
            shortcuts: ShortcutCounts::default(),
        }
    }

    /// What follows belongs to `transaction`.
    #[inline]
    pub fn begin(&mut self, transaction: Transaction) {
        self.mark = Some(Mark { steps: self.batch.steps.len(), size: self.batch.size() });
        self.batch.transactions.push(transaction);
        self.batch.steps.push(Step::Transaction);
    }

    #[inline]
    pub fn event(&mut self, event: Event<'static>) {
        self.batch.steps.push(Step::Event(event));
    }

    #[inline]
    pub fn open_lazily(&mut self) {
        self.is_begin_due = self.options.chooses_changes();
        if !self.is_begin_due {
            self.event(Event::Begin);
        }
    }

    #[inline]
    pub fn close(&mut self, event: Event<'static>) {
        if !std::mem::take(&mut self.is_begin_due) {
            self.event(event);
        }
    }

    #[inline]
    pub fn step(&mut self, step: Step) {
        if std::mem::take(&mut self.is_begin_due) {
            self.event(Event::Begin);
        }
        self.batch.steps.push(step);
    }

    /// To be called after a transaction, or a streamed block.
    #[inline]
    pub fn end_transaction(&mut self) -> Result<(), Error> {
        self.mark = None;
        if self.batch.size() >= Batch::GOOD_SIZE { self.cut() } else { Ok(()) }
    }

    /// `lsn` is the end of its record.
    pub fn message(&mut self, lsn: Lsn, prefix_and_content: [&[u8]; 2], transactional: bool) {
        let entries = &mut self.batch.entries;
        let parts = prefix_and_content.map(|part| {
            entries.extend_from_slice(part);
            entries.len() - part.len()..entries.len()
        });
        self.step(Step::Message { lsn, parts, transactional });
    }

    pub fn invalidate(&mut self, invalidations: impl Iterator<Item = Invalidation>) {
        self.add_unbound(invalidations.map(Step::Invalidate));
    }

    pub fn sequence(&mut self, value: SequenceValue) {
        self.add_unbound([Step::Sequence(Box::new(value))]);
    }

    /// For steps that need no transaction.
    fn add_unbound(&mut self, steps: impl IntoIterator<Item = Step>) {
        if self.batch.transactions.is_empty() {
            self.batch.transactions.push(Transaction::default());
            self.batch.steps.push(Step::Transaction);
        }
        self.batch.steps.extend(steps);
    }

    /// Its index in the batch.
    pub fn table(&mut self, table: &Arc<Table>) -> usize {
        if !self.batch.tables.last().is_some_and(|last| Arc::ptr_eq(last, table)) {
            self.batch.tables.push(Arc::clone(table));
        }
        self.batch.tables.len() - 1
    }

    /// Adds to an out-of-line value of the next row.
    pub fn chunk(&mut self, chunk: ToastChunk<'_>) {
        let Batch { toast_values, toast_bytes, .. } = &mut self.batch;
        if chunk.sequence == 0 {
            toast_values.push(ToastValue {
                id: chunk.value,
                bytes: toast_bytes.len()..toast_bytes.len(),
                is_fetched: false,
            });
            self.next_chunk = 0;
        }
        // A value with a chunk missing stays short, which its row then notices.
        if let Some(value) = toast_values[self.toast_start..]
            .last_mut()
            .filter(|value| value.id == chunk.value && chunk.sequence == self.next_chunk)
        {
            toast_bytes.extend_from_slice(chunk.data);
            (value.bytes.end, self.next_chunk) = (toast_bytes.len(), self.next_chunk + 1);
        }
    }

    /// The values so far await no more rows.
    #[inline]
    pub fn end_values(&mut self) {
        self.toast_start = self.batch.toast_values.len();
    }

    /// Calls `between` with the values that await a row taken out of the way.
    pub fn with_values_aside<T>(&mut self, between: impl FnOnce(&mut Self) -> T) -> T {
        let values = self.batch.toast_values.drain(self.toast_start..);
        let waiting: Vec<(Oid, _)> =
            values.map(|value| (value.id, self.batch.toast_bytes[value.bytes].to_vec())).collect();
        let result = between(self);
        for (id, data) in waiting {
            let start = self.batch.toast_bytes.len();
            self.batch.toast_bytes.extend_from_slice(&data);
            self.batch.toast_values.push(ToastValue { id, bytes: start..start + data.len(), is_fetched: false });
        }
        result
    }

    #[inline]
    pub fn row(&mut self, entry: &RowEntry<'_>, table: usize) {
        let (start, toast) = (self.batch.entries.len(), self.toast_start..self.batch.toast_values.len());
        entry.write(&mut self.batch.entries);
        let entries = start..self.batch.entries.len();
        match self.batch.steps.last_mut() {
            Some(Step::Rows(rows)) if rows.is_continued_by(table, entry.xid, &toast) => rows.entries.end = entries.end,
            _ => self.step(Step::Rows(Rows { table, xid: entry.xid, lsn: entry.lsn, entries, toast })),
        }
        self.rows += 1;
    }

    /// Notes a change whose new row could not be rebuilt.
    #[cold]
    pub fn lose_row(&mut self, lsn: Lsn, table: usize) -> Result<(), Error> {
        let Batch { tables, reading, work, .. } = &mut self.batch;
        if reading.is_strict {
            return Err(refusal(lsn, Shortfall::Row, &tables[table], &reading.store.read()));
        }
        *work.shortfalls.entry((table, Shortfall::Row)).or_default() += 1;
        Ok(())
    }

    /// How much more of the transaction the batch takes.
    #[inline]
    pub fn room(&self) -> usize {
        (self.mark.unwrap_or_default().size + Batch::GOOD_SIZE).saturating_sub(self.batch.size())
    }

    #[inline]
    pub fn cut_if_due(&mut self) -> Result<(), Error> {
        if self.room() == 0 && self.toast_start == self.batch.toast_values.len() { self.cut() } else { Ok(()) }
    }

    /// Hands the batch over. An unfinished transaction goes on in the next.
    fn cut(&mut self) -> Result<(), Error> {
        let next = self.spare.pop().unwrap_or_else(|| Batch::new(self.batch.reading.clone()));
        let full = std::mem::replace(&mut self.batch, next);
        if self.mark.is_some() {
            self.mark = Some(Mark::default());
            self.batch.transactions.extend(full.transactions.last().cloned());
            self.batch.steps.push(Step::Transaction);
        }
        self.places.clear();
        self.toast_start = 0;
        // After a failure here, what was gathered since must not be printed.
        let done = self.consumer.take(full).inspect_err(|_| self.batch.clear())?;
        done.into_iter().for_each(|batch| self.recycle(batch));
        Ok(())
    }

    fn recycle(&mut self, mut batch: Batch) {
        self.shortfalls.add(&batch);
        self.rows -= std::mem::take(&mut batch.work.sifted_out);
        self.shortcuts.add(Shortcut::PlainTuples, std::mem::take(&mut batch.work.plain_tuples));
        tell_warnings(&self.warnings, self.options.observer.as_deref());
        batch.clear();
        self.spare.push(batch);
    }

    /// Prints and passes on everything so far.
    pub fn drain(&mut self) -> Result<(), Error> {
        if !self.batch.steps.is_empty() {
            self.cut()?;
        }
        while let Some(batch) = self.consumer.finish_one()? {
            self.recycle(batch);
        }
        // Looking a table up may warn, though no batch comes of it.
        tell_warnings(&self.warnings, self.options.observer.as_deref());
        Ok(())
    }

    /// Ends the output, after `result`, with the last whole transaction if it can.
    pub fn finish(&mut self, result: Result<(), Error>) -> Result<(), Error> {
        if let Some(mark) = self.mark.take() {
            self.batch.steps.truncate(mark.steps);
        }
        let drained = if matches!(result, Err(Error::Output(_) | Error::Visitor(_))) { Ok(()) } else { self.drain() };
        drained.and(result).map_err(|error| match self.consumer.unfinished() {
            Some(xid) if !matches!(error, Error::Output(_) | Error::Visitor(_)) => {
                Error::Unfinished { xid, source: Box::new(error) }
            }
            _ => error,
        })
    }
}
