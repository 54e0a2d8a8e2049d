//! The entries that one heap record of a user's table stands for.
//!
//! At `wal_level=logical` a record holds its new tuple and the old row's replica identity. Otherwise, and for whole
//! old rows, the tuples come from `redo`.

use crate::base::{Major, Malformed};
use crate::reorder::{Entry, EntryKind, Flags};
use crate::storage::Pages;
use crate::wal::{Heap, Locator, Operation, Record, Tid};

/// Whether the server counts the record as a change, for which its transaction is replayed.
#[inline]
pub(super) fn is_write(operation: &Operation<'_>, major: Major) -> bool {
    match operation {
        Operation::Lock(_) | Operation::LockUpdated(_) => false,
        Operation::Inplace(_) => !major.since(18),
        _ => true,
    }
}

/// What a record does to its transaction's [`is_mid_row`](crate::reorder::Open::is_mid_row).
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Effect {
    /// It has no entries.
    #[default]
    Nothing,
    Keeps,
    Sets(bool),
}

impl Effect {
    #[inline]
    pub fn apply(self, is_mid_row: &mut bool) {
        if let Self::Sets(value) = self {
            *is_mid_row = value;
        }
    }
}

/// Where a record's tuples come from.
#[derive(Clone, Copy)]
pub(super) struct Tuples<'a> {
    pub pages: Option<&'a Pages>,
    pub is_logical: bool,
    pub old_rows: bool,
    /// The entries are only to be counted, and need no tuples.
    pub is_bare: bool,
}

impl<'a> Tuples<'a> {
    #[inline]
    fn stored(self, file: Locator, tid: Tid) -> Option<&'a [u8]> {
        self.pages?.tuple(file, tid).map(|tuple| tuple.0)
    }

    /// Empty if it cannot be rebuilt.
    #[inline(always)]
    fn new_tuple(self, logged: &'a [u8], is_whole: bool, file: Locator, tid: Tid) -> &'a [u8] {
        if is_whole && !logged.is_empty() { logged } else { self.stored(file, tid).unwrap_or_default() }
    }

    #[inline(always)]
    fn with_old(self, entry: Entry<'a>, logged: &'a [u8], is_logical: bool, file: Locator, tid: Tid) -> Entry<'a> {
        // Under REPLICA IDENTITY FULL the logged row is the better one, since it has its TOAST inline.
        if is_logical && !self.old_rows || entry.flags.has(Flags::OLD_IS_WHOLE) {
            return Entry { old: logged, ..entry };
        }
        let flags = entry.flags.with(Flags::PHYSICAL, !is_logical);
        match self.stored(file, tid) {
            Some(stored) => Entry { old: stored, flags: flags.with(Flags::OLD_FROM_PAGE, true), ..entry },
            _ => Entry { old: logged, flags: flags.with(Flags::OLD_LOST, true), ..entry },
        }
    }

    #[inline(always)]
    pub fn entries<E: From<Malformed>>(
        self,
        record: Record<'_>,
        heap: &Heap<'a>,
        mut push: impl FnMut(&Entry<'_>) -> Result<(), E>,
    ) -> Result<Effect, E> {
        let (Heap { file, tid, operation }, is_logical) = (*heap, self.is_logical);
        let entry = |kind| Entry {
            tablespace: file.tablespace,
            file: file.number,
            ..Entry::new(kind, record.lsn, record.xid())
        };
        let shown = |entry: Entry<'a>| if self.is_bare { Entry { new: &[], old: &[], ..entry } } else { entry };
        let (entry, effect) = match operation {
            // The TOAST chunks that VACUUM FULL copies are not logged logically.
            Operation::Insert(insert) if is_logical && !insert.flags.is_logical() => return Ok(Effect::Nothing),
            Operation::Insert(insert) => {
                let kind = if insert.flags.is_speculative() { EntryKind::SpeculativeInsert } else { EntryKind::Insert };
                let new = self.new_tuple(insert.tuple, true, file, tid);
                (Entry { new, ..entry(kind) }, Effect::Sets(insert.flags.is_speculative() || insert.flags.is_toast()))
            }
            Operation::MultiInsert(insert) if is_logical && !insert.flags.is_logical() => return Ok(Effect::Nothing),
            Operation::MultiInsert(insert) => {
                for (tuple, index) in insert.tuples().zip(0u32..) {
                    let (offset, tuple) = tuple?;
                    let flags = Flags::NONE
                        .with(Flags::MID_BATCH, !insert.flags.is_last_in_multi() || index + 1 < insert.count.into());
                    let new = self.new_tuple(tuple, true, file, Tid { offset, ..tid });
                    push(&shown(Entry { flags, index, new, ..entry(EntryKind::Insert) }))?;
                }
                return Ok(Effect::Sets(!insert.flags.is_last_in_multi()));
            }
            Operation::Update(update) if is_logical && !update.is_logical() => return Ok(Effect::Nothing),
            Operation::Update(update) => {
                let flags = Flags::NONE.with(Flags::OLD_IS_WHOLE, update.has_whole_old());
                let new = self.new_tuple(update.new, !update.is_partial(), file, tid);
                let entry = Entry { flags, new, ..entry(EntryKind::Update) };
                (self.with_old(entry, update.old, update.is_logical(), file, update.old_tid), Effect::Sets(false))
            }
            Operation::Delete(delete) if delete.is_super() => (entry(EntryKind::SuperDelete), Effect::Sets(false)),
            Operation::Delete(delete) => {
                let flags = Flags::NONE.with(Flags::OLD_IS_WHOLE, delete.has_whole_old());
                let entry = Entry { flags, ..entry(EntryKind::Delete) };
                // It may be of a chunk, in the middle of an update; and a row's own chunks are deleted after it.
                let effect = if self.old_rows { Effect::Sets(true) } else { Effect::Keeps };
                (self.with_old(entry, delete.old, is_logical || !delete.old.is_empty(), file, tid), effect)
            }
            Operation::Confirm => (entry(EntryKind::Confirm), Effect::Sets(false)),
            Operation::Truncate(truncate) => {
                let flags = Flags::NONE
                    .with(Flags::CASCADE, truncate.cascade)
                    .with(Flags::RESTART_IDENTITY, truncate.restart_identity);
                (Entry { flags, new: truncate.relations, ..entry(EntryKind::Truncate) }, Effect::Sets(false))
            }
            _ => return Ok(Effect::Nothing),
        };
        push(&shown(entry)).map(|()| effect)
    }
}
