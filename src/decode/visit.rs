//! Shows batches to a caller's function, in order, instead of printing them.

use super::batch::{Batch, Boundary, Consumer, Step};
use super::row_reader::RowReader;
use super::sieve::sift;
use crate::base::Xid;
use crate::rows::{Event, Transaction};
use crate::run::Error;

type Visit<'a> =
    &'a mut (dyn FnMut(&Transaction, Event<'_>) -> Result<(), Box<dyn std::error::Error + Send + Sync>> + Send);

pub(crate) struct Visitor<'a> {
    visit: Visit<'a>,
    boundary: Boundary,
}

impl<'a> Visitor<'a> {
    pub fn new(visit: Visit<'a>) -> Self {
        Self { visit, boundary: Boundary::default() }
    }

    fn show(&mut self, transaction: &Transaction, event: Event<'_>) -> Result<(), Error> {
        if let Some(begin) = self.boundary.begin(transaction) {
            (self.visit)(transaction, begin).map_err(Error::Visitor)?;
        }
        (self.visit)(transaction, event).map_err(Error::Visitor)?;
        self.boundary.pass(transaction, event);
        Ok(())
    }
}

impl Consumer for Visitor<'_> {
    fn take(&mut self, mut batch: Batch) -> Result<Option<Batch>, Error> {
        sift(&mut batch)?;
        let mut work = std::mem::take(&mut batch.work);
        let mut reader = RowReader::new(&batch, &mut work);
        for (transaction, step) in batch.steps() {
            if let Step::Rows(rows) = step {
                reader.read(transaction, rows, &mut work, |_, change, _| self.show(transaction, Event::Row(change)))?;
            } else if let Some(event) = step.event(&batch).filter(|&it| !self.boundary.holds_back(it, &batch.reading)) {
                self.show(transaction, event)?;
            }
        }
        reader.finish(&mut work);
        batch.work = work;
        Ok(Some(batch))
    }

    fn finish_one(&mut self) -> Result<Option<Batch>, Error> {
        Ok(None)
    }

    fn unfinished(&self) -> Option<Xid> {
        self.boundary.unfinished
    }
}
