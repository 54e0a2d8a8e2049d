//! Prints batches on all threads, and writes them in order.

use std::collections::VecDeque;
use std::io::Write;
use std::sync::Arc;

use super::{Batch, Boundary, Consumer, RowReader, Step};
use crate::base::{Pool, Task, Xid};
use crate::format::{EncodedRows, Format, Framing, Output};
use crate::rows::{PrintError, Transaction};
use crate::run::Error;

/// A run of rows that is at least this long is written from where it was printed, rather than copied.
const DIRECT_WRITE: usize = 16 << 10;
/// Less than this is printed sooner than another thread wakes.
const SMALL_BATCH: usize = 16 << 10;
/// So that a few huge rows are not all in memory at once.
const MAX_BYTES_IN_FLIGHT: usize = 16 << 20;

/// A batch, and why it could not be printed to its end.
type Printed = (Batch, Option<Error>);

pub(crate) struct Pipeline<'a> {
    pool: &'a Pool,
    shared: Arc<dyn Format>,
    ordered: Box<dyn Format>,
    framing: Framing,
    in_flight: VecDeque<(Task<Printed>, usize)>,
    out: Output,
    boundary: Boundary,
    sink: &'a mut (dyn Write + Send),
}

fn print(format: &dyn Format, mut batch: Batch) -> Printed {
    let mut work = std::mem::take(&mut batch.work);
    let mut reader = RowReader::new(&batch, &mut work);
    let printed = batch.steps().try_for_each(|(transaction, step)| {
        if let Step::Rows(rows) = step {
            reader.read(transaction, rows, &mut work, |table, change, out| {
                format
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

impl<'a> Pipeline<'a> {
    /// `shared` and `ordered` are two instances of one format.
    pub fn new(
        pool: &'a Pool,
        shared: Arc<dyn Format>,
        ordered: Box<dyn Format>,
        framing: Framing,
        sink: &'a mut (dyn Write + Send),
    ) -> Self {
        Self {
            pool,
            shared,
            ordered,
            framing,
            in_flight: VecDeque::new(),
            out: Output::new(framing),
            boundary: Boundary::default(),
            sink,
        }
    }

    /// The instance that has seen everything in order.
    pub fn format(&self) -> &dyn Format {
        &*self.ordered
    }

    fn pass_on(&mut self) -> Result<(), Error> {
        if self.out.is_settled() {
            self.sink.write_all(&self.out.bytes).map_err(Error::Output)?;
            self.out.clear();
        }
        Ok(())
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
        match written.and(self.pass_on()).err().or(failure) {
            None => Ok(batch),
            Some(error) => {
                self.in_flight.clear();
                Err(error)
            }
        }
    }

    fn write(&mut self, batch: &Batch) -> Result<(), Error> {
        let (printed, mut ends) = (&batch.work.output.bytes[..], batch.work.ends.iter());
        // Rows that belong at the end of `out`, and wait for more that need nothing before them.
        let mut waiting = 0..0;
        for (transaction, step) in batch.steps() {
            match step {
                Step::Rows(rows) => {
                    let end = ends.next().copied().unwrap_or(waiting.end);
                    if end == waiting.end {
                        continue;
                    }
                    let run = EncodedRows {
                        table: &batch.tables[rows.table],
                        xid: rows.xid,
                        lsn: rows.lsn,
                        bytes: &printed[waiting.end..end],
                    };
                    if waiting.is_empty() || !self.ordered.follows_freely(transaction, &run) {
                        self.put(&printed[waiting])?;
                        let rest = self.ordered.before_rows(transaction, &run, &mut self.out);
                        waiting = end - rest.map_err(|error| failed(transaction, error))?.len()..end;
                    }
                    waiting.end = end;
                }
                Step::Invalidate(invalidation) => self.ordered.invalidate(*invalidation),
                _ => {
                    self.put(&printed[waiting.clone()])?;
                    waiting.start = waiting.end;
                    if let Some(event) = step.event(batch) {
                        self.ordered
                            .event(transaction, event, &mut self.out)
                            .map_err(|error| failed(transaction, error))?;
                        self.boundary.pass(transaction, event);
                    }
                }
            }
        }
        self.put(&printed[waiting])
    }

    #[inline(always)]
    fn put(&mut self, rows: &[u8]) -> Result<(), Error> {
        if rows.len() >= DIRECT_WRITE && self.out.is_settled() {
            self.pass_on()?;
            self.sink.write_all(rows).map_err(Error::Output)?;
        } else if !rows.is_empty() {
            self.out.bytes.extend_from_slice(rows);
        }
        Ok(())
    }
}

impl Consumer for Pipeline<'_> {
    fn take(&mut self, mut batch: Batch) -> Result<Option<Batch>, Error> {
        batch.work.output.framing = self.framing;
        if self.in_flight.is_empty() && batch.size() < SMALL_BATCH {
            return self.deliver(print(&*self.shared, batch)).map(Some);
        }
        let (format, size) = (Arc::clone(&self.shared), batch.size());
        self.in_flight.push_back((self.pool.spawn(move || print(&*format, batch)), size));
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
            None => self.sink.flush().map(|()| None).map_err(Error::Output),
        }
    }

    fn unfinished(&self) -> Option<Xid> {
        self.boundary.unfinished
    }
}
