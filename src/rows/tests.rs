//! Damaged tuples, read with a real catalog's types.

use super::*;
use crate::base::fuzz::{fuzz, fuzzed};
use crate::base::{Lsn, Xid};
use crate::catalog::samples::{SESSION, VIEW, table};
use crate::reorder::{Flags, RowEntry, RowKind};
use crate::tuple::{ToastChunk, Tuple};
use crate::types::Context;

impl Table {
    /// For no format.
    pub fn unprepared(relation: Relation) -> Self {
        Self {
            relation,
            prepared: Box::new(()),
            has_unknown_type: false,
            reports_missing_values: false,
            test: None,
            projection: None,
        }
    }
}

/// Shows an update whose old and new rows are both `tuple`. False if that cannot be read.
pub(crate) fn with_change(table: &Table, tuple: &[u8], show: impl FnOnce(&RowChange<'_>) -> bool) -> bool {
    let entry = RowEntry::new(RowKind::Update, Lsn(1), Xid(3), Default::default());
    let entry = RowEntry { flags: Flags::OLD_FROM_PAGE, old: tuple, new: tuple, ..entry };
    let (context, toast) = (Context { session: &SESSION, lookup: &*VIEW }, Toast { values: &[], bytes: &[] });
    Cells::default().read(&entry, table, toast, &context).is_ok_and(|change| show(&change))
}

fuzzed!(tuples: a_damaged_tuple_is_printed_or_refused);
fn a_damaged_tuple_is_printed_or_refused() {
    for (relation, tuples) in ["parcel", "crate", "shelf_low"].map(table) {
        let table = Table::unprepared(relation);
        fuzz(&tuples, 3000, |_, tuple| {
            _ = (ToastChunk::parse(Tuple(tuple)), external_values(&table.relation, tuple));
            with_change(&table, tuple, |change| {
                change.new.into_iter().flat_map(Row::values).all(|value| {
                    let (Value::Datum(datum), out) = (value, &mut Vec::new()) else { return true };
                    [datum.text(out), datum.binary(out), datum.json(out)].iter().all(Result::is_ok)
                })
            })
        });
    }
}
