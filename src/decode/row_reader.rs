//! Turns a batch's entries into rows, on whichever thread has the batch.

use std::sync::LazyLock;

use super::batch::{Batch, Rows, Work};
use super::shortfalls::refusal;
use crate::base::{Lsn, Xid};
use crate::catalog::{Store, View};
use crate::output::Output;
use crate::reorder::RowEntry;
use crate::rows::{Cells, RowChange, Table, Toast, Transaction};
use crate::run::Error;
use crate::types::Context;

pub(super) struct RowReader<'a> {
    batch: &'a Batch,
    cells: Cells<'a>,
    no_names: &'static View<'static>,
}

/// For values that look up no names.
pub(super) fn no_names() -> &'static View<'static> {
    static EMPTY: LazyLock<Store> = LazyLock::new(Store::default);
    static NO_NAMES: LazyLock<View<'_>> = LazyLock::new(|| View::new(&EMPTY, Xid::INVALID, Lsn(0)));
    &NO_NAMES
}

impl<'a> RowReader<'a> {
    pub fn new(batch: &'a Batch, work: &mut Work) -> Self {
        let mut cells = Cells::default();
        (cells.scratch, cells.is_general) = (std::mem::take(&mut work.scratch), !batch.reading.takes_plain_tuples);
        Self { batch, cells, no_names: no_names() }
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
        let context = Context { session: &batch.reading.session, lookup: self.no_names };
        while !entries.is_empty() {
            let mut rest = entries;
            if !table.relation.needs_lookup
                && let Some(entry) = RowEntry::read(&mut rest)
                && let Some(change) = &self.cells.read_plain(&entry, table, &context)
            {
                each(table, change, &mut work.output)?;
                (entries, work.plain_tuples) = (rest, work.plain_tuples + 1);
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
        let store = table.relation.needs_lookup.then(|| batch.reading.store.read());
        while let Some(entry) = RowEntry::read(&mut entries) {
            let view = store.as_ref().map(|store| View::new(store, transaction.xid, entry.lsn));
            let context = Context { session: &batch.reading.session, lookup: view.as_ref().unwrap_or(self.no_names) };
            let change = self
                .cells
                .read(&entry, table, toast, &context)
                .map_err(|error| Error::in_table(entry.lsn, &table.relation, error))?;
            each(table.shown(), &change, &mut work.output)?;
            for &shortfall in &self.cells.shortfalls {
                if batch.reading.is_strict {
                    drop(store);
                    return Err(refusal(entry.lsn, shortfall, table, &batch.reading.store.read()));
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
