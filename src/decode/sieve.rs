//! Takes the rows that do not meet `--where` out of a batch, on whichever thread has it.

use super::batch::{Batch, Step};
use super::row_reader::no_names;
use crate::reorder::RowEntry;
use crate::rows::{Cells, Shortfall, Toast};
use crate::run::Error;
use crate::types::Context;

/// A step that loses all its rows stays, empty.
pub(super) fn sift(batch: &mut Batch) -> Result<(), Error> {
    let Batch { steps, tables, entries, toast_values, toast_bytes, reading, work, .. } = batch;
    if !reading.is_sifted {
        return Ok(());
    }
    let (context, mut kept) = (Context { session: &reading.session, lookup: no_names() }, Vec::new());
    let mut cells = Cells::default();
    cells.shows_whole_old = true;
    for step in steps.iter() {
        let Step::Rows(rows) = step else { continue };
        let table = &*tables[rows.table];
        let Some(test) = &table.test else { continue };
        let toast = Toast { values: &toast_values[rows.toast.clone()], bytes: toast_bytes };
        for entry in RowEntry::all(&entries[rows.entries.clone()]) {
            let change = cells.read(&entry, table, toast, &context).map_err(Into::into);
            let verdict = change.and_then(|change| test.matches(&change));
            let verdict = verdict.map_err(|error| Error::in_table(entry.lsn, &table.relation, error))?;
            if verdict.is_none() {
                *work.shortfalls.entry((rows.table, Shortfall::Untested)).or_default() += 1;
            }
            kept.push(((verdict == Some(true)).then_some(entry.lsn), entry.size()));
        }
    }
    let mut kept = kept.into_iter();
    for step in steps {
        let Step::Rows(rows) = step else { continue };
        let (mut at, mut end) = (rows.entries.start, rows.entries.start);
        if tables[rows.table].test.is_none() {
            continue;
        }
        while let Some((lsn, size)) = (at < rows.entries.end).then(|| kept.next()).flatten() {
            match lsn {
                Some(lsn) => {
                    rows.lsn = if end == rows.entries.start { lsn } else { rows.lsn };
                    entries.copy_within(at..at + size, end);
                    end += size;
                }
                None => work.sifted_out += 1,
            }
            at += size;
        }
        rows.entries.end = end;
    }
    Ok(())
}
