//! Prints batches on all threads, and writes them in order.

use std::collections::VecDeque;
use std::sync::Arc;

use super::batch::{Batch, Boundary, Consumer, Step};
use super::row_reader::RowReader;
use super::sieve::sift;
use crate::base::{Pool, Task, Xid};
use crate::output::{Destination, EncodedRows, Encoder, Printer};
use crate::rows::{PrintError, Transaction};
use crate::run::Error;

/// Less than this is printed sooner than another thread wakes.
const SMALL_BATCH: usize = 16 << 10;
/// So that a few huge rows are not all in memory at once.
const MAX_BYTES_IN_FLIGHT: usize = 16 << 20;

/// A batch, and why it could not be printed to its end.
type Printed = (Batch, Option<Error>);

pub(crate) struct Pipeline<'a, D: ?Sized> {
    pool: &'a Pool,
    encoder: Arc<dyn Encoder>,
    pub printer: Printer<'a, D>,
    in_flight: VecDeque<(Task<Printed>, usize)>,
    boundary: Boundary,
}

fn print(encoder: &dyn Encoder, mut batch: Batch) -> Printed {
    if let Err(error) = sift(&mut batch) {
        batch.steps.clear();
        return (batch, Some(error));
    }
    let mut work = std::mem::take(&mut batch.work);
    let mut reader = RowReader::new(&batch, &mut work);
    let printed = batch.steps().try_for_each(|(transaction, step)| {
        if let Step::Rows(rows) = step {
            reader.read(transaction, rows, &mut work, |table, change, out| {
                encoder
                    .row(transaction, table, change, out)
                    .map_err(|error| Error::in_table(change.lsn, &table.relation, error))
            })?;
            work.ends.push(work.output.bytes.len());
        }
        Ok(())
    });
    reader.finish(&mut work);
    batch.work = work;
    (batch, printed.err())
}

fn failed(transaction: &Transaction, source: PrintError) -> Error {
    Error::Print {
        lsn: transaction.commit_lsn.max(transaction.begin_lsn),
        what: format!("transaction {}", transaction.xid),
        source,
    }
}

impl<'a, D: Destination + ?Sized> Pipeline<'a, D> {
    pub fn new(pool: &'a Pool, encoder: Arc<dyn Encoder>, printer: Printer<'a, D>) -> Self {
        Self { pool, encoder, printer, in_flight: VecDeque::new(), boundary: Boundary::default() }
    }

    fn deliver(&mut self, (mut batch, failure): Printed) -> Result<Batch, Error> {
        if failure.is_some() {
            // Nothing more of the transaction that failed is written, and nothing after it.
            let mut rows = batch.steps.iter().enumerate().filter(|(_, step)| matches!(step, Step::Rows(_)));
            let failed = rows.nth(batch.work.ends.len()).map_or(batch.steps.len(), |(at, _)| at);
            batch.steps.truncate(
                batch.steps[..failed].iter().rposition(|step| matches!(step, Step::Transaction)).unwrap_or(0),
            );
        }
        let written = self.write(&batch);
        match written.and(self.printer.deliver().map_err(Error::Output)).err().or(failure) {
            None => Ok(batch),
            Some(error) => {
                self.in_flight.clear();
                Err(error)
            }
        }
    }

    fn write(&mut self, batch: &Batch) -> Result<(), Error> {
        let (printer, printed, mut ends) = (&mut self.printer, &batch.work.output.bytes[..], batch.work.ends.iter());
        // Rows that come next, and wait for more that need nothing before them.
        let mut waiting = 0..0;
        for (transaction, step) in batch.steps() {
            match step {
                Step::Rows(rows) => {
                    let end = ends.next().copied().unwrap_or(waiting.end);
                    if end == waiting.end {
                        continue;
                    }
                    if let Some(begin) = self.boundary.begin(transaction) {
                        printer.event(transaction, begin).map_err(|error| failed(transaction, error))?;
                    }
                    let (table, bytes) = (batch.tables[rows.table].shown(), &printed[waiting.end..end]);
                    let rows = EncodedRows { table, xid: rows.xid, lsn: rows.lsn, bytes };
                    if waiting.is_empty() || !printer.writer.follows_freely(transaction, &rows) {
                        printer.rows(&printed[waiting]).map_err(Error::Output)?;
                        let rest = printer.before_rows(transaction, &rows);
                        waiting = end - rest.map_err(|error| failed(transaction, error))?.len()..end;
                    }
                    waiting.end = end;
                }
                Step::Sequence(value) => printer.writer.sequence(value),
                Step::Invalidate(invalidation) => printer.writer.invalidate(*invalidation),
                _ => {
                    printer.rows(&printed[waiting.clone()]).map_err(Error::Output)?;
                    waiting.start = waiting.end;
                    if let Some(event) = step.event(batch).filter(|&it| !self.boundary.holds_back(it, &batch.reading)) {
                        if let Some(begin) = self.boundary.begin(transaction) {
                            printer.event(transaction, begin).map_err(|error| failed(transaction, error))?;
                        }
                        printer.event(transaction, event).map_err(|error| failed(transaction, error))?;
                        self.boundary.pass(transaction, event);
                    }
                }
            }
        }
        printer.rows(&printed[waiting]).map_err(Error::Output)
    }
}

impl<D: Destination + ?Sized> Consumer for Pipeline<'_, D> {
    fn take(&mut self, mut batch: Batch) -> Result<Option<Batch>, Error> {
        batch.work.output.layout = self.printer.layout();
        if self.in_flight.is_empty() && batch.size() < SMALL_BATCH {
            return self.deliver(print(&*self.encoder, batch)).map(Some);
        }
        let (encoder, size) = (Arc::clone(&self.encoder), batch.size());
        self.in_flight.push_back((self.pool.spawn(move || print(&*encoder, batch)), size));
        let bytes: usize = self.in_flight.iter().map(|(_, size)| size).sum();
        if self.in_flight.len() >= self.pool.depth() || bytes > MAX_BYTES_IN_FLIGHT {
            return self.finish_one();
        }
        let Some(printed) = self.in_flight.front().and_then(|(task, _)| task.poll()) else { return Ok(None) };
        self.in_flight.pop_front();
        self.deliver(printed).map(Some)
    }

    fn finish_one(&mut self) -> Result<Option<Batch>, Error> {
        match self.in_flight.pop_front() {
            Some((task, _)) => self.deliver(self.pool.wait(task)).map(Some),
            None => self.printer.destination.pass_on().map(|()| None).map_err(Error::Output),
        }
    }

    fn unfinished(&self) -> Option<Xid> {
        self.boundary.unfinished
    }
}
