//! Turns the records that change something into entries of the reorder buffer.
//!
//! Which table a file holds is not asked yet: a subtransaction's view of the catalog is known only once its parent is.

use super::Stream;
use super::runs::Run;
use super::tuples::{Effect, Tuples, is_write};
use crate::base::{Lsn, Oid, Xid};
use crate::catalog::{Files, Touched};
use crate::decode::tables::FIRST_UNPINNED;
use crate::reorder::{Entry, EntryKind, Flags, Reach, TxnIndex};
use crate::run::Error;
use crate::wal::{
    Body, Failure, Heap, Invalidations, Locator, LogicalMessage, Operation, OriginId, Record, StorageChange, WalLevel,
};

/// Whether the file may hold one of the database's own tables.
#[inline]
pub(super) fn is_users(file: Locator, files: &Files) -> bool {
    file.database == files.database && file.number >= FIRST_UNPINNED && !files.is_followed(file)
}

impl Stream<'_> {
    #[inline]
    pub(super) fn is_users(&self, file: Locator) -> bool {
        is_users(file, self.catalog.files()) || self.holds_large_objects(file)
    }

    #[inline]
    fn holds_large_objects(&self, file: Locator) -> bool {
        self.large_object_files.contains(&file.number) && file.database == self.database
    }

    /// Does what the run's records would, unless something has changed that its maker could not know of.
    #[inline]
    pub(super) fn take_run(&mut self, run: &Run, entries: &[u8], files_version: u64) -> Result<bool, Error> {
        let waiting = || self.buffer.find(run.top.unwrap_or(run.xid)).map_or(0, |txn| self.buffer[txn].size());
        if self.needs_pages()
            || self.level != WalLevel::Logical
            || run.lsn < self.plan.first_change
            || files_version != self.catalog.files().version()
            || run.leaves_out.is_some()
                && (run.leaves_out != self.catalog.settled_state() || self.catalog.has_edits_before(run.end))
            || self.needs.streaming && waiting() + entries.len() as u64 >= self.options.stream_threshold as u64
        {
            return Ok(false);
        }
        if !run.xid.is_normal() {
            self.catalog.catch_up(run.end, Xid::INVALID);
            return Ok(true);
        }
        if let Some(top) = run.top {
            self.buffer.link(top, run.xid, run.lsn);
        }
        let txn = self.buffer.enter(run.xid, run.lsn);
        self.catalog.catch_up(run.end, self.buffer[txn].xid);
        self.buffer[txn].reach = self.buffer[txn].reach.max(run.reach);
        if run.origin.is_none_or(|origin| self.admits(run.lsn, origin, txn)) {
            run.effect.apply(&mut self.buffer[txn].is_mid_row);
            match self.is_eager(run, txn) {
                true => self.replay_early(txn, entries)?,
                false => self.buffer.push_written(txn, run.xid, entries)?,
            }
        }
        Ok(true)
    }

    /// Whether a change is to be kept. If it is too early, its transaction is not whole.
    #[inline]
    fn admits(&mut self, lsn: Lsn, origin: OriginId, txn: TxnIndex) -> bool {
        let open = &mut self.buffer[txn];
        open.is_cut |= lsn < self.plan.first_change;
        open.origin = origin;
        !open.is_cut && (origin.0 == 0 || !self.format.skips_origin(origin))
    }

    #[inline]
    pub(super) fn heap(
        &mut self,
        record: Record<'_>,
        body: &Body<'_>,
        heap: &Heap<'_>,
        txn: Option<TxnIndex>,
    ) -> Result<(), Failure<Error>> {
        let Heap { file, operation, .. } = *heap;
        let is_users = self.is_users(file);
        let Some(txn) = txn else { return Ok(()) };
        if !is_write(&operation, body.major) {
            return Ok(());
        }
        self.reach(txn, file.database);
        if !self.touched.is_empty() {
            return self.definitions(record, body.origin, txn).map_err(Failure::other);
        }
        let is_truncate = matches!(operation, Operation::Truncate(_)) && file.database == self.database;
        if !(is_users || is_truncate) || !self.admits(record.lsn, body.origin, txn) {
            return Ok(());
        }

        let tuples = Tuples {
            pages: self.needs_pages().then_some(&self.replay.page_store.pages),
            is_logical: self.level == WalLevel::Logical && !self.holds_large_objects(file),
            old_rows: self.options.old_rows,
            is_bare: self.needs.counts_only && !is_truncate,
        };
        let buffer = &mut self.buffer;
        match tuples.entries(record, heap, |entry| buffer.push(txn, entry).map_err(Failure::other))? {
            Effect::Nothing => return Ok(()),
            effect => effect.apply(&mut self.buffer[txn].is_mid_row),
        }
        if self.needs.streaming { self.stream_if_due(txn, record.lsn).map_err(Failure::other) } else { Ok(()) }
    }

    #[inline]
    fn reach(&mut self, txn: TxnIndex, database: Oid) {
        let reach = &mut self.buffer[txn].reach;
        *reach = (*reach).max(Reach::of(database, self.database));
    }

    /// Queues a marker for each definition that a catalog record touched.
    fn definitions(&mut self, record: Record<'_>, origin: OriginId, txn: TxnIndex) -> Result<(), Error> {
        let is_admitted = self.admits(record.lsn, origin, txn);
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
            self.buffer.push(txn, &entry)?;
        }
        Ok(())
    }

    pub(super) fn storage(
        &mut self,
        record: Record<'_>,
        change: StorageChange,
        txn: Option<TxnIndex>,
    ) -> Result<(), Error> {
        if let (StorageChange::Truncate { file, blocks: 0 }, Some(txn)) = (change, txn)
            && (self.level != WalLevel::Logical || self.needs.vanished_rows)
            && self.is_users(file)
            && self.admits(record.lsn, OriginId(0), txn)
        {
            self.buffer.push(
                txn,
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
    pub(super) fn lock(&mut self, record: Record<'_>, body: &Body<'_>, txn: Option<TxnIndex>) -> Result<(), Error> {
        if let (Some((database, relation)), Some(txn)) = (record.exclusive_lock(body), txn)
            && database == self.database
            && self.level != WalLevel::Logical
            && record.lsn >= self.plan.first_change
        {
            self.buffer
                .push(txn, &Entry { file: relation, ..Entry::new(EntryKind::Locked, record.lsn, record.xid()) })?;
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
        let txn = self.buffer.enter(record.xid(), record.lsn);
        self.reach(txn, Oid::INVALID);
        if self.needs.invalidations && record.lsn >= self.plan.first_change {
            self.buffer.push(
                txn,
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
        txn: Option<TxnIndex>,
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
        match txn {
            Some(txn) if message.transactional => {
                self.reach(txn, message.database);
                if self.admits(record.lsn, origin, txn) && is_wanted {
                    self.buffer.push(txn, &entry)?;
                    self.stream_if_due(txn, record.lsn)?;
                }
            }
            _ if is_wanted
                && record.lsn >= self.plan.from
                && self.options.wants_xid(txn.map_or(entry.xid, |txn| self.buffer[txn].xid)) =>
            {
                self.replay.lone_message(&entry)?;
            }
            _ => {}
        }
        Ok(())
    }
}
