//! What replay asks of the remembered pages: out-of-line values that a change left alone, and vanished rows.

use std::sync::Arc;

use super::Replay;
use super::schema::Vanished;
use crate::base::{Lsn, Oid};
use crate::catalog::View;
use crate::decode::tables::file_of;
use crate::reorder::{Entry, EntryKind, Flags};
use crate::rows::{ToastValue, external_values, shown_values};
use crate::run::{Error, Loss};
use crate::wal::Locator;

impl Replay<'_> {
    fn file(&self, relation: Oid, lsn: Lsn) -> Option<Locator> {
        file_of(relation, self.tables.database, &View::new(&self.tables.store.read(), self.xid, lsn))
    }

    /// Adds to the batch the values of an old row that did not come with it. The TOAST table is that of `lsn`.
    #[cold]
    pub(super) fn fetch_values(&mut self, entry: &Entry<'_>, table: usize, lsn: Lsn) -> Result<(), Error> {
        let relation = &self.batch.tables[table].relation;
        let failed = |error| Error::in_table(entry.lsn, relation, error);
        let mut wanted = shown_values(relation, entry.old).map_err(failed)?;
        if self.only_changed_values && entry.kind == EntryKind::Update {
            let untouched = external_values(relation, entry.new).map_err(failed)?;
            wanted.retain(|pointer| !untouched.contains(pointer));
        }
        let at_hand = &self.batch.toast_values[self.toast_start..];
        wanted.retain(|pointer| {
            !at_hand.iter().any(|value| (value.id, value.bytes.len()) == (pointer.value, pointer.stored_size))
        });
        let Some(file) = wanted.first().and_then(|_| self.file(relation.class.reltoastrelid, lsn)) else {
            return Ok(());
        };
        for pointer in wanted {
            let start = self.batch.toast_bytes.len();
            if self.page_store.value(file, lsn, pointer, &mut self.batch.toast_bytes)? {
                let bytes = start..self.batch.toast_bytes.len();
                self.batch.toast_values.push(ToastValue { id: pointer.value, bytes, is_fetched: true });
            }
        }
        Ok(())
    }

    /// Gives a table's rows as deletes, or notes their loss.
    pub(super) fn vanish(&mut self, Vanished { table, lsn, toast_lsn, xid }: Vanished) -> Result<(), Error> {
        let loss = || Loss::VanishedRows { table: table.relation.to_string(), lsn };
        let Some(file) = self.file(table.relation.oid(), lsn) else {
            self.vanished.push(loss());
            return Ok(());
        };
        let delete = Entry { flags: Flags::OLD_FROM_PAGE, ..Entry::new(EntryKind::Delete, lsn, xid) };
        let (mut scan, mut entries, mut index) = (self.page_store.scan(file, lsn)?, Vec::new(), 0u32);
        // The values that have been gathered so far belong to the row that comes after these.
        let waiting = self.set_values_aside();
        while self.page_store.next_page(&mut scan, |tuple| Entry { old: tuple.0, ..delete }.write(&mut entries))? {
            for entry in Entry::all(&entries) {
                if !self.batch.tables.last().is_some_and(|last| Arc::ptr_eq(last, &table)) {
                    self.batch.tables.push(Arc::clone(&table));
                }
                self.add_row(&Entry { index, ..entry }, self.batch.tables.len() - 1, toast_lsn)?;
                index = index.wrapping_add(1);
                self.toast_start = self.batch.toast_values.len();
                self.cut_if_due()?;
            }
            entries.clear();
        }
        for (id, data) in waiting {
            let start = self.batch.toast_bytes.len();
            self.batch.toast_bytes.extend_from_slice(&data);
            self.batch.toast_values.push(ToastValue { id, bytes: start..start + data.len(), is_fetched: false });
        }
        self.vanished.extend((!scan.is_complete).then(loss));
        Ok(())
    }

    fn set_values_aside(&mut self) -> Vec<(Oid, Vec<u8>)> {
        let values = self.batch.toast_values.drain(self.toast_start..);
        values.map(|value| (value.id, self.batch.toast_bytes[value.bytes].to_vec())).collect()
    }
}
