//! Counts a batch's rows without reading them, for a request that says `counts_only`.

use std::sync::Arc;

use super::batch::{Batch, Consumer, Step};
use super::sieve::sift;
use crate::base::Xid;
use crate::catalog::ObjectChange;
use crate::reorder::{RowEntry, RowKind};
use crate::rows::{Event, Table, Transaction, changed_columns};
use crate::run::Error;

/// Is told of the changes in order.
pub(crate) trait Tally: Send {
    /// How many rows were inserted, updated and deleted, and if it is known, which columns the updates changed.
    fn rows(&mut self, table: &Arc<Table>, counts: [u64; 3], changed: Option<&[bool]>);

    fn object(&mut self, change: &ObjectChange);

    /// Any event but a row.
    fn event(&mut self, transaction: &Transaction, event: Event<'_>) -> Result<(), Error>;
}

pub(crate) struct Counter<'a>(pub &'a mut dyn Tally);

impl Consumer for Counter<'_> {
    fn take(&mut self, mut batch: Batch) -> Result<Option<Batch>, Error> {
        sift(&mut batch)?;
        let mut changed = Vec::new();
        for (transaction, step) in batch.steps() {
            match step {
                Step::Rows(rows) if rows.entries.is_empty() => {}
                Step::Rows(rows) => {
                    let (table, toast) = (&batch.tables[rows.table], &batch.toast_values[rows.toast.clone()]);
                    let (mut counts, mut is_known) = ([0; 3], true);
                    changed.clear();
                    for entry in RowEntry::all(&batch.entries[rows.entries.clone()]) {
                        counts[match entry.kind {
                            RowKind::Update => 1,
                            RowKind::Delete => 2,
                            _ => 0,
                        }] += 1;
                        if entry.kind == RowKind::Update {
                            is_known = is_known && !entry.new.is_empty() && {
                                changed.resize(table.relation.columns.len(), false);
                                changed_columns(&table.relation, &entry, toast, &mut changed)
                                    .map_err(|error| Error::in_table(entry.lsn, &table.relation, error))?
                            };
                        }
                    }
                    self.0.rows(table, counts, is_known.then_some(&changed));
                }
                Step::Object(change) => self.0.object(change),
                _ => step.event(&batch).map_or(Ok(()), |event| self.0.event(transaction, event))?,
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
