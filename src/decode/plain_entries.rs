//! Replay's inner loop, for rows that need nothing but a table that has been looked up. They are copied in one piece.

use super::batch::{Rows, Step};
use super::batcher::{Batcher, Place};
use super::tables::Key;
use crate::base::Lsn;
use crate::catalog::Moment;
use crate::reorder::{RowEntry, RowKind};
use crate::run::Shortcut;

/// Takes rows off `entries` for as long as replay would do nothing but add them, and returns the LSN of the last.
#[inline]
pub(super) fn copy_plain_entries(
    batcher: &mut Batcher<'_>,
    entries: &mut &[u8],
    moment: &Moment,
    is_bare: bool,
) -> Option<Lsn> {
    // The row after which the batch is cut is left to replay.
    let mut room = batcher.room();
    let Batcher { batch, places, .. } = batcher;
    let toast = batcher.toast_start..batch.toast_values.len();
    if !toast.is_empty() || batcher.is_begin_due {
        return None;
    }
    let is_plain = |row: &RowEntry<'_>, room| {
        let is_whole = match row.kind {
            RowKind::Insert | RowKind::Update => !row.new.is_empty() || is_bare,
            kind => kind == RowKind::Delete,
        };
        is_whole && moment.covers(row.lsn) && !row.has_stored_values() && row.size() + Step::SIZE < room
    };
    let (all, base) = (*entries, batch.entries.len());
    let (mut rest, mut taken, mut count, mut lsn) = (all, 0, 0, None);
    // The file and the subtransaction of the last step, which the row before went into.
    let mut current = None;
    while let Some(row @ RowEntry { file, xid, .. }) = RowEntry::read(&mut rest).filter(|row| is_plain(row, room)) {
        if current != Some((file, xid)) {
            let key = Key::File { tablespace: file.tablespace, number: file.number };
            let Some(&(_, Place::Table(table))) = places.iter().rfind(|(known, _)| *known == key) else { break };
            let at = base + taken;
            match batch.steps.last_mut() {
                Some(Step::Rows(rows)) if rows.is_continued_by(table, xid, &toast) => {}
                last => {
                    if let Some(Step::Rows(rows)) = last.filter(|_| current.is_some()) {
                        rows.entries.end = at;
                    }
                    batch.steps.push(Step::Rows(Rows {
                        table,
                        xid,
                        lsn: row.lsn,
                        entries: at..at,
                        toast: toast.clone(),
                    }));
                    room -= Step::SIZE;
                }
            }
            current = Some((file, xid));
        }
        (taken, room, count, lsn) = (taken + row.size(), room - row.size(), count + 1, Some(row.lsn));
    }
    if let Some(Step::Rows(rows)) = batch.steps.last_mut().filter(|_| current.is_some()) {
        rows.entries.end = base + taken;
    }
    batch.entries.extend_from_slice(&all[..taken]);
    (*entries, batcher.rows) = (&all[taken..], batcher.rows + count as u64);
    batcher.shortcuts.add(Shortcut::PlainEntries, count);
    lsn
}
