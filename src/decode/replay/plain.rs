//! Replay's inner loop, for rows that need nothing but a table that has been looked up. They are copied in one piece.

use super::{Place, Replay};
use crate::decode::batch::{Batch, Rows, Step};
use crate::decode::tables::Key;
use crate::reorder::{Entry, EntryKind};

impl Replay<'_> {
    /// Takes rows off `entries` for as long as [`Self::entry`] would do nothing but add them.
    #[inline]
    pub(super) fn plain_rows(&mut self, entries: &mut &[u8]) {
        let Self { batch, places, .. } = self;
        let toast = self.toast_start..batch.toast_values.len();
        let is_busy = !self.held.is_empty() || self.definitions.is_pending() || !toast.is_empty() || self.is_begin_due;
        let Some(moment) = self.moment.filter(|_| !is_busy) else { return };
        // The row after which the batch is cut is left to `entry`.
        let mut room = (self.mark.unwrap_or_default().size + Batch::GOOD_SIZE).saturating_sub(batch.size());
        let is_plain = |entry: &Entry<'_>, room| {
            let is_whole = match entry.kind {
                EntryKind::Insert | EntryKind::Update => !entry.new.is_empty() || self.counts_only,
                kind => kind == EntryKind::Delete,
            };
            is_whole && moment.covers(entry.lsn) && !entry.has_stored_values() && entry.size() + Step::SIZE < room
        };
        let (all, base) = (*entries, batch.entries.len());
        let (mut rest, mut taken, mut count, mut lsn) = (all, 0, 0, self.lsn);
        while let Some(first) = Entry::read(&mut rest).filter(|first| is_plain(first, room)) {
            let key = Key::File { tablespace: first.tablespace, number: first.file };
            let Some(&(_, Place::Table(table))) = places.iter().rfind(|(known, _)| *known == key) else { break };
            let goes_on =
                matches!(batch.steps.last(), Some(Step::Rows(rows)) if rows.is_continued_by(table, first.xid, &toast));
            let is_alike =
                |next: &Entry<'_>| (next.file, next.tablespace, next.xid) == (first.file, first.tablespace, first.xid);
            let (start, mut last) = (base + taken, first);
            room -= if goes_on { 0 } else { Step::SIZE };
            loop {
                (taken, room, count, lsn) = (taken + last.size(), room - last.size(), count + 1, last.lsn);
                let mut after = rest;
                match Entry::read(&mut after) {
                    Some(next) if is_alike(&next) && is_plain(&next, room) => (last, rest) = (next, after),
                    _ => break,
                }
            }
            let entries = start..base + taken;
            match batch.steps.last_mut() {
                Some(Step::Rows(rows)) if goes_on => rows.entries.end = entries.end,
                _ => batch.steps.push(Step::Rows(Rows {
                    table,
                    xid: first.xid,
                    lsn: first.lsn,
                    entries,
                    toast: toast.clone(),
                })),
            }
        }
        batch.entries.extend_from_slice(&all[..taken]);
        (*entries, self.rows, self.lsn) = (&all[taken..], self.rows + count, lsn);
    }
}
