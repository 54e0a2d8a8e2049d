//! Counts a batch's rows without reading them, for a request that says `counts_only`.

use std::sync::Arc;

use super::batch::{Batch, Consumer, Step};
use crate::base::Xid;
use crate::reorder::{RowEntry, RowKind};
use crate::rows::{Event, Table, Transaction};
use crate::run::Error;

/// Is told of the changes in order.
pub(crate) trait Tally: Send {
    /// How many rows were inserted, updated and deleted.
    fn rows(&mut self, table: &Arc<Table>, counts: [u64; 3]);

    /// Any event but a row.
    fn event(&mut self, transaction: &Transaction, event: Event<'_>) -> Result<(), Error>;
}

pub(crate) struct Counter<'a>(pub &'a mut dyn Tally);

impl Consumer for Counter<'_> {
    fn take(&mut self, batch: Batch) -> Result<Option<Batch>, Error> {
        for (transaction, step) in batch.steps() {
            if let Step::Rows(rows) = step {
                let mut counts = [0; 3];
                for entry in RowEntry::all(&batch.entries[rows.entries.clone()]) {
                    counts[match entry.kind {
                        RowKind::Update => 1,
                        RowKind::Delete => 2,
                        _ => 0,
                    }] += 1;
                }
                self.0.rows(&batch.tables[rows.table], counts);
            } else if let Some(event) = step.event(&batch) {
                self.0.event(transaction, event)?;
            }
        }
        Ok(Some(batch))
    }

    fn finish_one(&mut self) -> Result<Option<Batch>, Error> {
        Ok(None)
    }

    /// A tally shows nothing of a transaction before its commit.
    fn unfinished(&self) -> Option<Xid> {
        None
    }
}
