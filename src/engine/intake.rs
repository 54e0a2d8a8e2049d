//! Turns the records that change something into entries of the reorder buffer.
//!
//! At `wal_level=logical` a record holds its new tuple and the old row's replica identity. Otherwise, and for whole
//! old rows, the tuples come from `redo`. Which table a file holds is not asked yet: a subtransaction's view of the
//! catalog is known only once its parent is.

use super::Error;
use super::stream::Stream;
use crate::base::{Oid, Xid};
use crate::catalog::Touched;
use crate::redo::Pages;
use crate::reorder::{Entry, EntryKind, Flags, Reach, Slot};
use crate::wal::{
    Body, Failure, Heap, Invalidations, Locator, LogicalMessage, Operation, OriginId, Record, StorageChange, Tid,
    WalLevel,
};

/// The catalogs that initdb makes have lower OIDs, and until they are rewritten lower file numbers.
pub(super) const FIRST_UNPINNED: Oid = Oid(12_000);

/// Where a record's tuples come from.
#[derive(Clone, Copy)]
struct Tuples<'a> {
    pages: Option<&'a Pages>,
    file: Locator,
    old_rows: bool,
}

impl<'a> Tuples<'a> {
    fn stored(self, tid: Tid) -> Option<&'a [u8]> {
        self.pages?.tuple(self.file, tid).map(|tuple| tuple.0)
    }

    /// Empty if it cannot be rebuilt.
    #[inline]
    fn new_tuple(self, logged: &'a [u8], is_whole: bool, tid: Tid) -> &'a [u8] {
        if is_whole && !logged.is_empty() { logged } else { self.stored(tid).unwrap_or_default() }
    }

    #[inline]
    fn with_old(self, entry: Entry<'a>, logged: &'a [u8], is_logical: bool, tid: Tid) -> Entry<'a> {
        // Under REPLICA IDENTITY FULL the logged row is the better one, since it has its TOAST inline.
        if is_logical && !self.old_rows || entry.flags.has(Flags::OLD_IS_WHOLE) {
            return Entry { old: logged, ..entry };
        }
        let flags = entry.flags.with(Flags::PHYSICAL, !is_logical);
        match self.stored(tid) {
            Some(stored) => Entry { old: stored, flags: flags.with(Flags::OLD_FROM_PAGE, true), ..entry },
            _ => Entry { old: logged, flags: flags.with(Flags::OLD_LOST, true), ..entry },
        }
    }
}

impl Stream<'_> {
    /// Whether the file may hold one of the database's own tables.
    #[inline]
    pub(super) fn is_users(&self, file: Locator) -> bool {
        file.database == self.database && file.number >= FIRST_UNPINNED && !self.catalog.files().is_followed(file)
    }

    /// Whether a change is to be kept. If it is too early, its transaction is not whole.
    #[inline]
    fn admits(&mut self, record: Record<'_>, origin: OriginId, slot: Slot) -> bool {
        let open = &mut self.buffer[slot];
        open.is_cut |= record.lsn < self.plan.first_change;
        open.origin = origin;
        !open.is_cut && (origin.0 == 0 || !self.format.skips_origin(origin))
    }

    #[inline]
    pub(super) fn heap(
        &mut self,
        record: Record<'_>,
        body: &Body<'_>,
        heap: &Heap<'_>,
        slot: Option<Slot>,
    ) -> Result<(), Failure<Error>> {
        let Heap { file, tid, operation } = *heap;
        let is_users = self.is_users(file);
        let Some(slot) = slot else { return Ok(()) };
        match operation {
            Operation::Lock(_) | Operation::LockUpdated(_) => return Ok(()),
            Operation::Inplace(_) if body.major.since(18) => return Ok(()),
            _ => self.reach(slot, file.database),
        }
        if !self.touched.is_empty() {
            return self.definitions(record, body.origin, slot).map_err(Failure::other);
        }
        let is_truncate = matches!(operation, Operation::Truncate(_)) && file.database == self.database;
        if !(is_users || is_truncate) || !self.admits(record, body.origin, slot) {
            return Ok(());
        }

        let is_logical = self.level == WalLevel::Logical;
        let tuples = Tuples {
            pages: self.needs_pages().then_some(&self.replay.heaps.pages),
            file,
            old_rows: self.options.old_rows,
        };
        let entry = |kind| Entry {
            tablespace: file.tablespace,
            file: file.number,
            ..Entry::new(kind, record.lsn, record.xid())
        };
        let buffer = &mut self.buffer;
        let is_bare = self.needs.counts_only && !is_truncate;
        let mut push = |entry: Entry<'_>| {
            let entry = if is_bare { Entry { new: &[], old: &[], ..entry } } else { entry };
            buffer.push(slot, &entry).map_err(Failure::other)
        };
        let is_mid_row = match operation {
            // The TOAST chunks that VACUUM FULL copies are not logged logically.
            Operation::Insert(insert) if is_logical && !insert.flags.is_logical() => return Ok(()),
            Operation::Insert(insert) => {
                let kind = if insert.flags.is_speculative() { EntryKind::SpeculativeInsert } else { EntryKind::Insert };
                push(Entry { new: tuples.new_tuple(insert.tuple, true, tid), ..entry(kind) })?;
                insert.flags.is_speculative() || insert.flags.is_toast()
            }
            Operation::MultiInsert(insert) if is_logical && !insert.flags.is_logical() => return Ok(()),
            Operation::MultiInsert(insert) => {
                for (tuple, index) in insert.tuples().zip(0u32..) {
                    let (offset, tuple) = tuple?;
                    let flags = Flags::NONE
                        .with(Flags::MID_BATCH, !insert.flags.is_last_in_multi() || index + 1 < insert.count.into());
                    let new = tuples.new_tuple(tuple, true, Tid { offset, ..tid });
                    push(Entry { flags, index, new, ..entry(EntryKind::Insert) })?;
                }
                !insert.flags.is_last_in_multi()
            }
            Operation::Update(update) if is_logical && !update.is_logical() => return Ok(()),
            Operation::Update(update) => {
                let flags = Flags::NONE.with(Flags::OLD_IS_WHOLE, update.has_whole_old());
                let entry = Entry {
                    flags,
                    new: tuples.new_tuple(update.new, !update.is_partial(), tid),
                    ..entry(EntryKind::Update)
                };
                push(tuples.with_old(entry, update.old, update.is_logical(), update.old_tid))?;
                false
            }
            Operation::Delete(delete) if delete.is_super() => {
                push(entry(EntryKind::SuperDelete))?;
                false
            }
            Operation::Delete(delete) => {
                let entry = Entry {
                    flags: Flags::NONE.with(Flags::OLD_IS_WHOLE, delete.has_whole_old()),
                    ..entry(EntryKind::Delete)
                };
                push(tuples.with_old(entry, delete.old, is_logical || !delete.old.is_empty(), tid))?;
                // It may be of a chunk, in the middle of an update; and a row's own chunks are deleted after it.
                self.options.old_rows || self.buffer[slot].is_mid_row
            }
            Operation::Confirm => {
                push(entry(EntryKind::Confirm))?;
                false
            }
            Operation::Truncate(truncate) => {
                let flags = Flags::NONE
                    .with(Flags::CASCADE, truncate.cascade)
                    .with(Flags::RESTART_IDENTITY, truncate.restart_identity);
                push(Entry { flags, new: truncate.relations, ..entry(EntryKind::Truncate) })?;
                false
            }
            _ => return Ok(()),
        };
        self.buffer[slot].is_mid_row = is_mid_row;
        if self.needs.streaming { self.stream_if_due(slot, record.lsn).map_err(Failure::other) } else { Ok(()) }
    }

    #[inline]
    fn reach(&mut self, slot: Slot, database: Oid) {
        let reach = &mut self.buffer[slot].reach;
        *reach = (*reach).max(if database == self.database { Reach::Here } else { Reach::Elsewhere });
    }

    /// Queues a marker for each definition that a catalog record touched.
    fn definitions(&mut self, record: Record<'_>, origin: OriginId, slot: Slot) -> Result<(), Error> {
        let is_admitted = self.admits(record, origin, slot);
        let (flags, needs) = (Flags::NONE.with(Flags::PHYSICAL, self.level != WalLevel::Logical), self.needs);
        for touched in self.touched.drain(..).filter(|_| is_admitted) {
            let entry = |kind, file| Entry { flags, file, ..Entry::new(kind, record.lsn, record.xid()) };
            let entry = match touched {
                Touched::Relation(table) if needs.schema_changes || needs.vanished_rows => {
                    entry(EntryKind::TableTouched, table)
                }
                Touched::Schema(schema) if needs.schema_changes => entry(EntryKind::SchemaTouched, schema),
                Touched::File { table, file } if flags.has(Flags::PHYSICAL) || needs.vanished_rows => {
                    Entry { tablespace: table, ..entry(EntryKind::FileAssigned, file) }
                }
                _ => continue,
            };
            self.buffer.push(slot, &entry)?;
        }
        Ok(())
    }

    pub(super) fn storage(
        &mut self,
        record: Record<'_>,
        change: StorageChange,
        slot: Option<Slot>,
    ) -> Result<(), Error> {
        if let (StorageChange::Truncate { file, blocks: 0 }, Some(slot)) = (change, slot)
            && (self.level != WalLevel::Logical || self.needs.vanished_rows)
            && self.is_users(file)
            && self.admits(record, OriginId(0), slot)
        {
            self.buffer.push(
                slot,
                &Entry {
                    flags: Flags::NONE.with(Flags::PHYSICAL, self.level != WalLevel::Logical),
                    tablespace: file.tablespace,
                    file: file.number,
                    ..Entry::new(EntryKind::FileEmptied, record.lsn, record.xid())
                },
            )?;
        }
        Ok(())
    }

    /// Locks show where a TRUNCATE begins and ends, and what it names.
    pub(super) fn lock(&mut self, record: Record<'_>, body: &Body<'_>, slot: Option<Slot>) -> Result<(), Error> {
        if let (Some((database, relation)), Some(slot)) = (record.exclusive_lock(body), slot)
            && database == self.database
            && self.level != WalLevel::Logical
            && record.lsn >= self.plan.first_change
        {
            self.buffer
                .push(slot, &Entry { file: relation, ..Entry::new(EntryKind::Locked, record.lsn, record.xid()) })?;
        }
        Ok(())
    }

    pub(super) fn invalidations(&mut self, record: Record<'_>, messages: Invalidations<'_>) -> Result<(), Error> {
        if record.xid() == Xid::INVALID {
            if record.lsn >= self.plan.from {
                self.replay.invalidate(messages);
            }
            return Ok(());
        }
        let slot = self.buffer.enter(record.xid(), record.lsn);
        self.reach(slot, Oid::INVALID);
        if self.needs.invalidations && record.lsn >= self.plan.first_change {
            self.buffer.push(
                slot,
                &Entry { new: messages.0, ..Entry::new(EntryKind::Invalidations, record.lsn, record.xid()) },
            )?;
        }
        Ok(())
    }

    pub(super) fn message(
        &mut self,
        record: Record<'_>,
        origin: OriginId,
        message: &LogicalMessage<'_>,
        slot: Option<Slot>,
    ) -> Result<(), Error> {
        if message.database != self.database || self.format.skips_origin(origin) {
            return Ok(());
        }
        let to_end = Oid((record.end.0 - record.lsn.0) as u32);
        let entry = Entry {
            file: to_end,
            new: message.content,
            old: message.prefix,
            ..Entry::new(EntryKind::Message, record.lsn, record.xid())
        };
        let is_wanted = self.needs.messages && self.options.tables.is_empty();
        match slot {
            Some(slot) if message.transactional => {
                self.reach(slot, message.database);
                if self.admits(record, origin, slot) && is_wanted {
                    self.buffer.push(slot, &entry)?;
                    self.stream_if_due(slot, record.lsn)?;
                }
            }
            _ if is_wanted
                && record.lsn >= self.plan.from
                && self.options.wants_xid(slot.map_or(entry.xid, |slot| self.buffer[slot].xid)) =>
            {
                self.replay.lone_message(&entry)?;
            }
            _ => {}
        }
        Ok(())
    }
}
