//! Users' tables as the log shows them: their pages, within a budget, and with a backup behind them.
//!
//! Invariant: what can be asked for depends on the log and the backup alone, never on the budget. A page is in memory or
//! on the spill, and is dropped only at a checkpoint, if nothing will ask for it before the log has its image again.

mod backup;
mod earlier;
mod spill;
mod values;
mod whole;

pub(crate) use backup::Backup;
use earlier::Earlier;
pub(crate) use spill::PageSpill;
use values::Values;

use crate::base::{Lsn, Map, Oid, Set, Xid};
use crate::catalog::SharedStore;
use crate::run::{Error, Options};
use crate::storage::Verdicts;
use crate::storage::{Page, Pages};
use crate::wal::{
    Body, Checkpoint, Content, Failure, Heap, Locator, Operation, Outcome, Record, Rmgr, StorageChange, Verdict,
    WalLevel,
};

/// How much WAL an out-of-line value is kept for, in case an update leaves it alone.
const VALUE_LIFE: u64 = 4 << 30;

/// Where the pages of a file are that no record has shown.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Rest {
    /// There are none.
    Nothing,
    /// In the backup, before this block.
    InBackup(u32),
    /// They were in the backup, and are on the spill.
    Loaded {
        is_empty: bool,
    },
    Unknown,
}

pub(crate) struct PageStore {
    pub pages: Pages,
    spill: PageSpill,
    budget: usize,
    values: Values,
    earlier: Earlier,
    backup: Option<Backup>,
    skipped: Set<Locator>,
    skipped_until: Lsn,
    /// For the files that differ from [`Self::rest`]'s default.
    rests: Map<Locator, Rest>,
    /// Kept only if whole tables may be asked for.
    verdicts: Option<Verdicts>,
    /// Each file that an open transaction may have emptied in place, when, and the name under which its pages live on.
    emptied: Vec<(Locator, Lsn, Locator)>,
    /// False under `wal_level=minimal`, and until the log shows another level.
    logs_new_files: bool,
}

impl PageStore {
    /// With `first_new`, the first xid that is whole in the log, whole tables can be asked for.
    pub fn new(options: &Options, store: SharedStore, backup: Option<Backup>, first_new: Option<Xid>) -> Self {
        let first_new = first_new.map(|xid| backup.as_ref().map_or(xid, |backup| backup.start.checkpoint.next_xid));
        Self {
            pages: Pages::default(),
            spill: PageSpill::new(options.temp_dir.clone()),
            budget: options.memory / 2,
            values: Values::new(store),
            earlier: Earlier::Unavailable,
            backup,
            skipped: Set::default(),
            skipped_until: Lsn(0),
            rests: Map::default(),
            verdicts: first_new.map(|first_new| Verdicts { first_new, ..Verdicts::default() }),
            emptied: Vec::new(),
            logs_new_files: false,
        }
    }

    /// Passes over the files' records before `until`, up to which their tables are sure to be left out.
    pub fn skip(&mut self, files: Vec<Locator>, until: Lsn) {
        (self.skipped, self.skipped_until) = (files.into_iter().collect(), until);
    }

    /// The records from here on have to be shown.
    pub fn backup_start(&self) -> Option<Lsn> {
        self.backup.as_ref().map(|backup| backup.start.redo)
    }

    fn rest(&self, file: Locator) -> Rest {
        let default = if self.backup.is_some() { Rest::InBackup(u32::MAX) } else { Rest::Unknown };
        if self.skipped.contains(&file) { Rest::Unknown } else { self.rests.get(&file).copied().unwrap_or(default) }
    }

    /// Takes a record about a user's file. The tuples that it names are then in [`Self::pages`] until the next call.
    #[inline]
    pub fn apply(
        &mut self,
        record: Record<'_>,
        body: &Body<'_>,
        file: Locator,
        heap: Option<&Heap<'_>>,
    ) -> Result<(), Failure<Error>> {
        if record.lsn < self.skipped_until && self.skipped.contains(&file) {
            return Ok(());
        }
        self.trim().map_err(Failure::other)?;
        if self.backup.is_some() || !self.spill.is_empty() {
            self.prepare(record.lsn, body, heap.is_some()).map_err(Failure::other)?;
        }
        match heap {
            Some(heap) => self.pages.apply(record.lsn, record.xid(), body, heap)?,
            None => self.pages.take_images(record.lsn, body)?,
        }
        if body.has_images {
            for block in body.blocks().filter(|block| block.fork == 0 && block.image.is_some()) {
                let page = self.pages.get(file, block.number);
                page.inspect(|page| self.values.note_page(file, block.number, page, record.xid(), record.lsn));
            }
        } else if let Some(&Heap { tid, operation: Operation::Insert(insert), .. }) = heap {
            self.values.note(file, tid.block, insert.tuple, record.xid(), record.lsn);
        }
        Ok(())
    }

    /// Brings the pages that a record builds on into memory, and discards those that it replaces.
    fn prepare(&mut self, lsn: Lsn, body: &Body<'_>, is_applied: bool) -> Result<(), Error> {
        let blocks = || body.blocks().filter(|block| block.fork == 0);
        let builds_on = |block: &crate::wal::Block<'_>| block.image.is_none() && !block.will_init;
        // Before its start, the backup has every page that a record names as it was later.
        if is_applied && self.backup_start().is_some_and(|start| start <= lsn) {
            for block in blocks().filter(builds_on) {
                if !self.is_whole(block.file, block.number) {
                    self.load(block.file, lsn)?;
                }
            }
        }
        for block in blocks() {
            if builds_on(&block) {
                self.fetch(block.file, block.number)?;
            } else {
                self.spill.discard(block.file, block.number);
            }
        }
        Ok(())
    }

    fn is_whole(&self, file: Locator, block: u32) -> bool {
        self.pages.get(file, block).map_or_else(|| self.spill.is_whole(file, block), |page| page.is_whole)
    }

    fn fetch(&mut self, file: Locator, block: u32) -> Result<(), Error> {
        if let Some(page) = self.spill.take(file, block)? {
            self.pages.insert(file, block, page);
        }
        Ok(())
    }

    fn page(&mut self, file: Locator, block: u32) -> Result<Option<&Page>, Error> {
        self.trim()?;
        self.fetch(file, block)?;
        Ok(self.pages.get(file, block))
    }

    #[inline]
    fn trim(&mut self) -> Result<(), Error> {
        if self.pages.memory() > self.budget { self.spill.take_oldest(&mut self.pages, self.budget) } else { Ok(()) }
    }

    /// Takes any record for what it says about files, checkpoints and transactions.
    #[inline]
    pub fn observe(&mut self, record: Record<'_>, content: &Content<'_>, database: Oid) {
        self.logs_new_files |= record.rmgr() == Rmgr::STANDBY;
        match (content, &mut self.verdicts) {
            (Content::Outcome(outcome), Some(verdicts)) => match outcome.verdict {
                Verdict::Abort => {}
                Verdict::AbortPrepared => outcome.xids().for_each(|xid| verdicts.committed.remove(xid)),
                // A prepared transaction keeps its locks, so only it can ask about its rows.
                _ => verdicts.committed.extend(outcome.xids()),
            },
            (Content::MultiXact(multi), Some(verdicts)) => _ = verdicts.updaters.insert(multi.id, multi.updater()),
            (Content::Storage(StorageChange::Create(file)), _) if file.database == database => {
                self.forget(*file);
                if self.verdicts.is_some() || self.backup.is_some() {
                    self.rests.insert(*file, if self.logs_new_files { Rest::Nothing } else { Rest::Unknown });
                }
            }
            (&Content::Storage(StorageChange::Truncate { file, blocks }), _) if file.database == database => {
                self.truncate(file, blocks, record.lsn);
            }
            (Content::Checkpoint(checkpoint), _) => self.checkpoint(checkpoint),
            (Content::FullPageWrites(on), _) => self.pages.set_full_page_writes(*on),
            (Content::WalLevel(level), _) => self.logs_new_files = *level != WalLevel::Minimal,
            (Content::BackupEnd { started }, _) => {
                self.backup.iter_mut().for_each(|backup| backup.end(*started, record.lsn))
            }
            _ => {}
        }
    }

    fn truncate(&mut self, file: Locator, blocks: u32, lsn: Lsn) {
        let rest = self.rest(file);
        if blocks == 0 {
            // No user's file is outside a database, and no two records share an LSN.
            let [tablespace, number] = [lsn.0 >> 32, lsn.0].map(|half| Oid(half as u32));
            let alias = Locator { tablespace, database: Oid::INVALID, number };
            self.pages.rename(file, alias);
            self.spill.rename(file, alias);
            self.values.rename(file, alias);
            self.rests.insert(alias, if rest == Rest::Nothing { rest } else { Rest::Unknown });
            self.emptied.push((file, lsn, alias));
        }
        self.pages.storage(StorageChange::Truncate { file, blocks });
        self.spill.truncate(file, blocks);
        if let Rest::InBackup(end) = rest {
            self.rests.insert(file, if blocks == 0 { Rest::Nothing } else { Rest::InBackup(end.min(blocks)) });
        }
    }

    /// The name of the pages that `file` had just before `lsn`.
    fn as_of(&self, file: Locator, lsn: Lsn) -> Locator {
        self.emptied.iter().find(|&&(emptied, at, _)| emptied == file && lsn <= at).map_or(file, |&(.., alias)| alias)
    }

    /// To be called once the transaction has been replayed.
    #[inline]
    pub fn drop_files(&mut self, outcome: &Outcome<'_>) {
        outcome.dropped_files().for_each(|file| self.forget(file));
    }

    /// No change before `horizon` will be replayed.
    pub fn prune(&mut self, horizon: Lsn) {
        let over: Vec<_> = self.emptied.extract_if(.., |(_, at, _)| *at < horizon).collect();
        over.into_iter().for_each(|(.., alias)| self.forget(alias));
    }

    fn forget(&mut self, file: Locator) {
        self.pages.forget(file);
        self.spill.truncate(file, 0);
        self.values.forget(file);
        self.rests.remove(&file);
    }

    /// For when records are no longer shown, so that pages would go stale.
    pub fn clear(&mut self) {
        self.pages.retain(|_, _| false);
        self.spill.retain(|_, _| false);
        self.values.expire(Lsn::MAX);
    }

    fn checkpoint(&mut self, checkpoint: &Checkpoint) {
        if let Some(backup) = &self.backup {
            // `pg_control` is copied last, and may name a later checkpoint.
            let verdicts = self.verdicts.as_mut().filter(|_| checkpoint.redo == backup.start.redo);
            verdicts.into_iter().for_each(|verdicts| verdicts.first_new = checkpoint.next_xid);
        } else if self.pages.may_drop_at(checkpoint) {
            let Self { pages, spill, values, rests, .. } = self;
            let oldest_value = Lsn(checkpoint.redo.0.saturating_sub(VALUE_LIFE));
            values.expire(oldest_value);
            let is_kept = |file, touched| {
                touched >= if values.is_toast(file) { oldest_value } else { checkpoint.redo }
                    || rests.get(&file) == Some(&Rest::Nothing)
            };
            pages.retain(is_kept);
            spill.retain(is_kept);
        }
    }
}
