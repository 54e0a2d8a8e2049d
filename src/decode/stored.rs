//! What replay asks of the remembered pages: out-of-line values that a change left alone, and vanished rows.

use super::batch::Batch;
use super::batcher::Batcher;
use super::definitions::Vanished;
use super::earlier::Earlier;
use super::scope::{Scope, State};
use super::server_values::ServerValues;
use super::tables::file_of;
use crate::base::{Lsn, Oid, Xid};
use crate::catalog::{Class, View};
use crate::reorder::{Flags, RowEntry, RowKind};
use crate::rows::{ToastValue, external_values, shown_values};
use crate::run::{Error, Loss};
use crate::storage::{Scan, TidSet};
use crate::tuple::{ToastPointer, Tuple};
use crate::wal::Locator;

pub(super) struct Stored {
    only_changed_values: bool,
    earlier: Earlier,
    /// Set if the values that an update left alone are wanted for its new row.
    server: Option<ServerValues>,
    pub losses: Vec<Loss>,
}

/// As the transaction `xid` saw it at `lsn`.
fn file(relation: Oid, (xid, lsn): (Xid, Lsn), state: &State) -> Option<Locator> {
    file_of(relation, state.catalog.files().database, &View::new(&state.catalog.store().read(), xid, lsn))
}

impl Stored {
    pub fn new(scope: &Scope<'_>, earlier: Earlier, server: Option<ServerValues>) -> Self {
        Self { only_changed_values: scope.request.only_changed_values, earlier, server, losses: Vec::new() }
    }

    /// Adds a row with the values that it points to. `viewer` is its transaction, at a moment when the TOAST table was
    /// there.
    #[inline]
    pub fn add_row(
        &mut self,
        batcher: &mut Batcher<'_>,
        state: &mut State,
        row: &RowEntry<'_>,
        table: usize,
        viewer: (Xid, Lsn),
    ) -> Result<(), Error> {
        if self.server.is_some() && row.kind == RowKind::Update && Tuple(row.new).has_external() {
            let relation = &batcher.batch.tables[table].relation;
            let wanted = shown_values(relation, row.new, |column| !column.is_excluded);
            let wanted = wanted.map_err(|error| Error::in_table(row.lsn, relation, error))?;
            self.fetch(batcher, state, (table, viewer), wanted, false)?;
        }
        if row.has_stored_values() {
            self.fetch_values(batcher, state, row, table, viewer)?;
        }
        batcher.row(row, table);
        Ok(())
    }

    #[cold]
    fn fetch_values(
        &mut self,
        batcher: &mut Batcher<'_>,
        state: &mut State,
        row: &RowEntry<'_>,
        table: usize,
        viewer: (Xid, Lsn),
    ) -> Result<(), Error> {
        let relation = &batcher.batch.tables[table].relation;
        let failed = |error| Error::in_table(row.lsn, relation, error);
        let mut wanted =
            shown_values(relation, row.old, |it| it.is_identity && !it.is_excluded || it.is_tested).map_err(failed)?;
        if self.only_changed_values && row.kind == RowKind::Update {
            let untouched = external_values(relation, row.new).map_err(failed)?;
            let tested = shown_values(relation, row.old, |column| column.is_tested).map_err(failed)?;
            wanted.retain(|pointer| !untouched.contains(pointer) || tested.contains(pointer));
        }
        self.fetch(batcher, state, (table, viewer), wanted, true)
    }

    /// Adds those of the `wanted` values that can be found, and that the next row does not have yet.
    fn fetch(
        &mut self,
        batcher: &mut Batcher<'_>,
        state: &mut State,
        (table, viewer @ (xid, lsn)): (usize, (Xid, Lsn)),
        mut wanted: Vec<ToastPointer>,
        is_for_old_row: bool,
    ) -> Result<(), Error> {
        let Batch { tables, toast_values, toast_bytes, .. } = &mut batcher.batch;
        let toast = tables[table].relation.class.reltoastrelid;
        let at_hand = &toast_values[batcher.toast_start..];
        wanted.retain(|pointer| {
            !at_hand.iter().any(|value| (value.id, value.bytes.len()) == (pointer.value, pointer.stored_size))
        });
        let Some(file) = wanted.first().and_then(|_| file(toast, viewer, state)) else {
            return Ok(());
        };
        for pointer in wanted {
            let (start, wanted) = (toast_bytes.len(), (file, lsn, pointer));
            if state.pages.value(wanted, state.position, self.earlier.pages(), toast_bytes)?
                || self.earlier.read(lsn, state)?
                    && state.pages.value(wanted, state.position, self.earlier.pages(), toast_bytes)?
                || self.server.as_mut().is_some_and(|server| {
                    let class = View::new(&state.catalog.store().read(), xid, lsn).get::<Class>(toast).cloned();
                    class.is_some_and(|class| server.value(&class, pointer, toast_bytes))
                })
            {
                toast_values.push(ToastValue {
                    id: pointer.value,
                    bytes: start..toast_bytes.len(),
                    is_fetched: is_for_old_row,
                });
            }
        }
        Ok(())
    }

    /// Gives a table's rows as deletes by the transaction `top`, or notes their loss.
    pub fn vanish(
        &mut self,
        batcher: &mut Batcher<'_>,
        state: &mut State,
        top: Xid,
        vanished: &Vanished,
    ) -> Result<(), Error> {
        // The values that have been gathered so far belong to the row that comes after these.
        let scan =
            batcher.with_values_aside(|batcher| self.give_table(batcher, state, top, vanished, &TidSet::default()))?;
        if !scan.is_some_and(|scan| scan.is_complete) {
            self.losses.push(Loss::VanishedRows { table: vanished.table.relation.to_string(), lsn: vanished.lsn });
        }
        Ok(())
    }

    /// The same, for a caller that says itself what the scan has missed, and has some tuples `left_out`. `None` if
    /// the table has no file.
    pub fn give_table(
        &mut self,
        batcher: &mut Batcher<'_>,
        state: &mut State,
        top: Xid,
        &Vanished { ref table, lsn, toast_lsn, xid }: &Vanished,
        left_out: &TidSet,
    ) -> Result<Option<Scan>, Error> {
        let Some(file) = file(table.relation.oid(), (top, lsn), state) else { return Ok(None) };
        let delete = RowEntry { flags: Flags::OLD_FROM_PAGE, ..RowEntry::new(RowKind::Delete, lsn, xid, file) };
        let (mut scan, mut entries, mut index) = (state.pages.scan(file, lsn)?, Vec::new(), 0u32);
        while state.pages.next_page(&mut scan, |tid, tuple| {
            if !left_out.contains(tid) {
                RowEntry { old: tuple.0, ..delete }.write(&mut entries);
            }
        })? {
            for row in RowEntry::all(&entries) {
                let table = batcher.table(table);
                self.add_row(batcher, state, &RowEntry { index, ..row }, table, (top, toast_lsn))?;
                index = index.wrapping_add(1);
                batcher.end_values();
                batcher.cut_if_due()?;
            }
            entries.clear();
        }
        Ok(Some(scan))
    }
}
