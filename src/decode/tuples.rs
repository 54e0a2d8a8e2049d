//! The entries that one heap record of a user's table stands for.
//!
//! At `wal_level=logical` a record holds its new tuple and the old row's replica identity. Otherwise, and for whole
//! old rows, the tuples come from `redo`.

use super::rules::Rules;
use super::runs::Run;
use crate::base::Malformed;
use crate::reorder::{Flags, Marker, MarkerKind, RowEntry, RowKind};
use crate::storage::FoundTuples;
use crate::wal::{Count, Heap, Locator, Operation, Record, Tid, Written};

/// Appends them to `out`, and notes in `run` what they mean for it.
#[inline(always)]
pub(super) fn write_entries<'a, 'f: 'a>(
    record: Record<'_>,
    &Heap { file, tid, ref operation }: &Heap<'a>,
    rules: &Rules,
    found: &mut FoundTuples<'f>,
    run: &mut Run,
    out: &mut Vec<u8>,
) -> Result<(), Malformed> {
    let (lsn, xid, is_logical) = (record.lsn, record.xid(), rules.is_logical && !rules.holds_large_objects(file));
    let row = |kind| RowEntry::new(kind, lsn, xid, file);
    let marker = |kind| Marker { lsn, xid, database: file.database, kind };
    let write = |row: RowEntry<'_>, tids: [Tid; 2], out: &mut Vec<u8>| {
        if rules.marks_tids {
            marker(MarkerKind::Tids(tids)).write(out);
        }
        if rules.counts_only { RowEntry { new: &[], old: &[], ..row }.write(out) } else { row.write(out) }
    };
    // Empty if it cannot be rebuilt.
    let mut new =
        |logged: &'a [u8], tid| if logged.is_empty() { found.get(lsn, file, tid).unwrap_or_default() } else { logged };
    // The row with its logged old tuple, where the stored one is, and whether the record was written for decoding.
    let (mut row, old_tid, is_logical) = match *operation {
        // The TOAST chunks that VACUUM FULL copies are not logged logically.
        Operation::Insert(insert) if is_logical && !insert.flags.is_logical() => return Ok(()),
        Operation::Insert(insert) => {
            let kind = if insert.flags.is_speculative() { RowKind::SpeculativeInsert } else { RowKind::Insert };
            write(RowEntry { new: new(insert.tuple, tid), ..row(kind) }, [tid; 2], out);
            run.is_mid_row = Some(insert.flags.is_speculative() || insert.flags.is_toast());
            return Ok(());
        }
        Operation::MultiInsert(insert) if is_logical && !insert.flags.is_logical() => return Ok(()),
        Operation::MultiInsert(insert) => {
            for (tuple, index) in insert.tuples().zip(0u32..) {
                let ((offset, tuple), is_last) =
                    (tuple?, insert.flags.is_last_in_multi() && index + 1 == u32::from(insert.count));
                let (flags, tid) = (Flags::NONE.with(Flags::MID_BATCH, !is_last), Tid { offset, ..tid });
                write(RowEntry { flags, index, new: new(tuple, tid), ..row(RowKind::Insert) }, [tid; 2], out);
            }
            run.is_mid_row = Some(!insert.flags.is_last_in_multi());
            return Ok(());
        }
        Operation::Update(update) if is_logical && !update.is_logical() => return Ok(()),
        Operation::Update(update) => {
            let flags = Flags::NONE.with(Flags::OLD_IS_WHOLE, update.has_whole_old());
            let new = new(if update.is_partial() { &[] } else { update.new }, tid);
            run.is_mid_row = Some(false);
            (RowEntry { flags, new, old: update.old, ..row(RowKind::Update) }, update.old_tid, update.is_logical())
        }
        Operation::Delete(delete) if !delete.is_super() => {
            let flags = Flags::NONE.with(Flags::OLD_IS_WHOLE, delete.has_whole_old());
            let flags = flags.with(Flags::MOVED, delete.is_partition_move());
            // It may be of a chunk, in the middle of an update; and a row's own chunks are deleted after it.
            run.is_mid_row = rules.old_rows.then_some(true).or(run.is_mid_row);
            (RowEntry { flags, old: delete.old, ..row(RowKind::Delete) }, tid, is_logical || !delete.old.is_empty())
        }
        _ => {
            marker(match *operation {
                Operation::Delete(_) => MarkerKind::SuperDelete,
                Operation::Confirm => MarkerKind::Confirm,
                Operation::Truncate(it) => MarkerKind::Truncate {
                    relations: it.relations,
                    cascade: it.cascade,
                    restart_identity: it.restart_identity,
                },
                _ => return Ok(()),
            })
            .write(out);
            run.is_mid_row = Some(false);
            return Ok(());
        }
    };
    // Under REPLICA IDENTITY FULL the logged row is the better one, since it has its TOAST inline.
    if (rules.old_rows || !is_logical) && !row.flags.has(Flags::OLD_IS_WHOLE) {
        let stored = found.get(lsn, file, old_tid);
        let source = if stored.is_some() { Flags::OLD_FROM_PAGE } else { Flags::OLD_LOST };
        (row.old, row.flags) =
            (stored.unwrap_or(row.old), row.flags.with(source, true).with(Flags::PHYSICAL, !is_logical));
        run.has_stored_values |= row.has_stored_values();
    }
    write(row, [old_tid, tid], out);
    Ok(())
}

/// The same for records that a summary has only counted.
#[inline]
pub(super) fn write_counted(record: Record<'_>, file: Locator, count: Count, out: &mut Vec<u8>) {
    let (lsn, xid) = (record.lsn, record.xid());
    let marker = |kind| Marker { lsn, xid, database: file.database, kind };
    let kind = match count.written {
        Written::Insert => RowKind::Insert,
        Written::Update => RowKind::Update,
        Written::Delete => RowKind::Delete,
        Written::SpeculativeInsert => RowKind::SpeculativeInsert,
        Written::Confirm => return marker(MarkerKind::Confirm).write(out),
        Written::SuperDelete => return marker(MarkerKind::SuperDelete).write(out),
        Written::Other => return,
    };
    (0..count.count).for_each(|_| RowEntry::new(kind, lsn, xid, file).write(out));
}
