//! Users' tables as the log shows them: their pages, within a budget, and with a backup behind them.
//!
//! The records of a window are redone first, by all shards at once, and only then shown to [`PageStore::observe`] and
//! to whoever asks for values and tables. So the pages are ahead of the one who asks, by at most a window. A window
//! ends with any record after which that would show: see [`PageStore::ends_window`].
//!
//! Invariant: what can be asked for depends on the log and the backup alone, never on the budget or the windows. A page
//! is dropped only at a checkpoint, if nothing will ask for it before the log has its image again.

use std::path::Path;
use std::sync::Arc;

use super::found::shard_of;
use super::shard::{Shard, Stop, Window};
use super::values::Assembly;
use super::{Backup, FileFilter, Found, PageCache, StorageError, Verdicts};
use crate::base::{Lsn, Major, Map, Oid, Pool, Set, Xid};
use crate::tuple::ToastPointer;
use crate::wal::{
    Checkpoint, ChunkProcessor, Content, Failure, Locator, MAX_BLOCK_SIZE, Outcome, Reader, Record, Records, Rmgr,
    StorageChange, Verdict, WalLevel,
};

/// How much WAL an out-of-line value is kept for, in case an update leaves it alone.
const VALUE_LIFE: u64 = 4 << 30;
/// Each shard looks at every record, so more would not help.
const MAX_SHARDS: usize = 16;
/// Fewer records are redone sooner than another thread wakes.
const SMALL_WINDOW: usize = 256;

/// Where the pages of a file are that no record has shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rest {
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

/// The tuples that a window's records name, and the first record that could not be redone.
pub(crate) type Redone = (Found, Option<(Lsn, Failure<StorageError>)>);

pub(crate) struct PageStore {
    major: Major,
    database: Oid,
    pub(super) shards: Vec<Shard>,
    pub(super) backup: Option<Backup>,
    /// Files of which some records are passed over.
    skipped: Set<Locator>,
    /// For the files that differ from [`Self::rest`]'s default.
    rests: Map<Locator, Rest>,
    /// Kept only if whole tables may be asked for.
    pub(super) verdicts: Option<Verdicts>,
    /// Each file that an open transaction may have emptied in place, when, and the name under which its pages live on.
    emptied: Vec<(Locator, Lsn, Locator)>,
    aliases: u32,
    /// False under `wal_level=minimal`, and until the log shows another level.
    logs_new_files: bool,
    /// Whether a prepared transaction's rows are alive. It keeps its locks, so while decoding only it can ask for them.
    counts_prepared: bool,
}

impl PageStore {
    pub fn new(major: Major, database: Oid, pool: &Pool, budget: usize, temp_dir: &Path) -> Self {
        let count = pool.jobs().min(MAX_SHARDS);
        let shards =
            (0..count).map(|number| Shard::new(number, PageCache::new(budget / count, temp_dir.into()))).collect();
        let (backup, skipped, rests, verdicts, emptied, aliases, logs_new_files) = Default::default();
        Self {
            major,
            database,
            shards,
            backup,
            skipped,
            rests,
            verdicts,
            emptied,
            aliases,
            logs_new_files,
            counts_prepared: true,
        }
    }

    /// With `first_new`, the first xid that is whole in the log, whole tables can be asked for.
    pub fn start_with(&mut self, backup: Option<Backup>, first_new: Option<Xid>) {
        let first_new = first_new.map(|xid| backup.as_ref().map_or(xid, |backup| backup.start.checkpoint.next_xid));
        (self.backup, self.verdicts) =
            (backup, first_new.map(|first_new| Verdicts { first_new, ..Verdicts::default() }));
    }

    /// For one who shows all records up to an LSN, and then asks for whole tables as all sessions saw them there.
    pub fn start_as_of(&mut self, backup: Backup) {
        self.start_with(Some(backup), Some(Xid::INVALID));
        self.counts_prepared = false;
    }

    /// Fails unless the backup had ended by then.
    pub fn end_at(&mut self, lsn: Lsn) -> Result<(), StorageError> {
        self.backup.iter_mut().try_for_each(|backup| backup.end_by(lsn))
    }

    /// Says that some records of these files will not be wanted, so that no table is read from them.
    pub fn skip(&mut self, files: Set<Locator>) {
        self.skipped = files;
    }

    pub fn is_skipped(&self, file: Locator) -> bool {
        self.skipped.contains(&file)
    }

    /// The records from here on have to be shown.
    pub fn backup_start(&self) -> Option<Lsn> {
        self.backup.as_ref().map(|backup| backup.start.redo)
    }

    /// No value that was last seen before this is kept at `lsn`.
    pub fn oldest_value(lsn: Lsn) -> Lsn {
        Lsn(lsn.0.saturating_sub(VALUE_LIFE))
    }

    /// The bytes that the pages take.
    pub fn memory(&self) -> usize {
        self.shards.iter().map(|shard| shard.cache.pages.memory()).sum()
    }

    pub(super) fn rest(&self, file: Locator) -> Rest {
        let default = if self.backup.is_some() { Rest::InBackup(u32::MAX) } else { Rest::Unknown };
        if self.is_skipped(file) { Rest::Unknown } else { self.rests.get(&file).copied().unwrap_or(default) }
    }

    /// Whether no later record may be redone until this one has been observed: it cuts a file, is a checkpoint or the
    /// like, or prepares a transaction, whose tables are read though it may yet be rolled back.
    ///
    /// Making a file is not among those, since the server uses a file's number again only after a checkpoint.
    #[inline]
    pub fn ends_window(record: Record<'_>, major: Major) -> bool {
        match record.rmgr() {
            Rmgr::XLOG => record.first_file(major).is_none(),
            Rmgr::SMGR => !record.is_smgr_create(),
            _ => record.is_prepare(),
        }
    }

    /// Applies a window's records to the pages of the files that are wanted.
    pub fn redo(&mut self, pool: &Pool, pieces: Vec<Records>, is_wanted: &FileFilter) -> Redone {
        let is_small = pieces.iter().map(Records::len).sum::<usize>() < SMALL_WINDOW;
        let (major, is_wanted) = (self.major, Arc::clone(is_wanted));
        let (backup_start, shards) = (self.backup_start(), self.shards.len());
        let window = Arc::new(Window { pieces, major, is_wanted, backup_start, shards });
        self.shards.iter_mut().for_each(|shard| shard.displaced.clear());
        // Where each shard goes on, unless it is done.
        let (mut resumes, mut failures) = (vec![Some(Lsn(0)); shards], Vec::new());
        while resumes.iter().any(Option::is_some) {
            let start = |(mut shard, from): (Shard, &mut Option<Lsn>)| {
                let (window, from) = (Arc::clone(&window), from.take());
                pool.spawn_unless(is_small, move || (from.map_or(Ok(()), |from| shard.redo(&window, from)), shard))
            };
            let tasks: Vec<_> = self.shards.drain(..).zip(&mut resumes).map(start).collect();
            let stops: Vec<_>;
            (stops, self.shards) = tasks.into_iter().map(|task| pool.wait(task)).unzip();
            for (stop, resume) in stops.into_iter().zip(&mut resumes) {
                match stop {
                    Ok(()) => {}
                    Err((lsn, Stop::Failed(failure))) => failures.push((lsn, failure)),
                    Err((lsn, Stop::Lacks(file))) => match self.load(file, lsn) {
                        Ok(_) => *resume = Some(lsn),
                        Err(error) => failures.push((lsn, Failure::other(error))),
                    },
                }
            }
        }
        let found = Found(self.shards.iter_mut().map(|shard| shard.captured.take()).collect());
        (found, failures.into_iter().min_by_key(|(lsn, _)| *lsn))
    }

    /// To be called after a window, with what the catalog by then says of a file and a transaction that wrote to it.
    pub fn settle(&mut self, may_be_toast: impl Fn(Locator, Xid) -> bool) {
        self.shards.iter_mut().for_each(|shard| shard.values.settle(&may_be_toast));
    }

    /// Redoes and observes the reader's records, for one who asks nothing on the way. `after` follows each window.
    pub fn catch_up(
        &mut self,
        reader: &mut Reader<'_, impl ChunkProcessor>,
        pool: &Pool,
        is_wanted: &FileFilter,
        mut after: impl FnMut(&mut Self, &Records, &Found) -> Result<(), StorageError>,
    ) -> Result<(), StorageError> {
        while let Some(mut piece) = reader.next_piece()? {
            while !piece.records.is_empty() {
                let last = piece.records.iter().position(|record| Self::ends_window(record, self.major));
                let window = piece.records.split_front(last.map_or(usize::MAX, |last| last + 1));
                let (found, failure) = self.redo(pool, vec![window.clone()], is_wanted);
                if let Some((lsn, failure)) = failure {
                    return Err(failure.at(lsn, reader.feed()));
                }
                for record in window.iter().filter(|record| ![Rmgr::HEAP, Rmgr::HEAP2].contains(&record.rmgr())) {
                    let observed = record.parsed(self.major, |_, content| {
                        self.observe(record, content);
                        if let Content::Outcome(outcome) = content {
                            self.drop_files(outcome);
                        }
                        Ok(())
                    });
                    observed.map_err(|what| reader.feed().malformed(record.lsn, what))?;
                }
                after(self, &window, &found)?;
            }
        }
        Ok(())
    }

    /// Takes any record for what it says about files, checkpoints and transactions.
    #[inline]
    pub fn observe(&mut self, record: Record<'_>, content: &Content<'_>) {
        self.logs_new_files |= record.rmgr() == Rmgr::STANDBY;
        match (content, &mut self.verdicts) {
            (Content::Outcome(outcome), Some(verdicts)) => match outcome.verdict {
                Verdict::Abort => {}
                Verdict::Prepare if !self.counts_prepared => {}
                Verdict::AbortPrepared => outcome.xids().for_each(|xid| verdicts.committed.remove(xid)),
                _ => verdicts.committed.extend(outcome.xids()),
            },
            (Content::MultiXact(multi), Some(verdicts)) => _ = verdicts.updaters.insert(multi.id, multi.updater()),
            (Content::Storage(StorageChange::Create(file)), verdicts)
                if file.database == self.database && (verdicts.is_some() || self.backup.is_some()) =>
            {
                self.rests.insert(*file, if self.logs_new_files { Rest::Nothing } else { Rest::Unknown });
            }
            (&Content::Storage(StorageChange::Truncate { file, blocks }), _) if file.database == self.database => {
                self.truncate(file, blocks, record.lsn);
            }
            (Content::Checkpoint(checkpoint), _) => self.checkpoint(checkpoint),
            (Content::FullPageWrites(on), _) => self.shards[0].cache.pages.set_full_page_writes(*on),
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
            // No user's file is outside a database.
            self.aliases = self.aliases.wrapping_add(1);
            let alias = Locator { tablespace: Oid(self.aliases), database: Oid::INVALID, ..file };
            for Shard { cache, values, .. } in &mut self.shards {
                cache.pages.rename(file, alias);
                cache.spill.rename(file, alias);
                values.rename(file, alias);
            }
            self.rests.insert(alias, if rest == Rest::Nothing { rest } else { Rest::Unknown });
            self.emptied.push((file, lsn, alias));
        }
        self.shards.iter_mut().for_each(|shard| shard.cache.storage(StorageChange::Truncate { file, blocks }));
        if let Rest::InBackup(end) = rest {
            self.rests.insert(file, if blocks == 0 { Rest::Nothing } else { Rest::InBackup(end.min(blocks)) });
        }
    }

    /// The name of the pages that `file` had just before `lsn`.
    pub(super) fn as_of(&self, file: Locator, lsn: Lsn) -> Locator {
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
        self.shards.iter_mut().for_each(|shard| shard.forget(file));
        self.rests.remove(&file);
    }

    /// For when records are no longer shown, so that pages would go stale.
    pub fn clear(&mut self) {
        for Shard { cache, values, .. } in &mut self.shards {
            cache.retain(|_, _| false);
            values.expire(Lsn::MAX);
        }
    }

    fn checkpoint(&mut self, checkpoint: &Checkpoint) {
        if let Some(backup) = &self.backup {
            // `pg_control` is copied last, and may name a later checkpoint.
            let verdicts = self.verdicts.as_mut().filter(|_| checkpoint.redo == backup.start.redo);
            verdicts.into_iter().for_each(|verdicts| verdicts.first_new = checkpoint.next_xid);
        } else if self.shards[0].cache.pages.may_drop_at(checkpoint) {
            let oldest_value = Self::oldest_value(checkpoint.redo);
            for Shard { cache, values, .. } in &mut self.shards {
                values.expire(oldest_value);
                cache.retain(|file, touched| {
                    touched >= if values.is_toast(file) { oldest_value } else { checkpoint.redo }
                        || self.rests.get(&file) == Some(&Rest::Nothing)
                });
            }
        }
    }

    /// Spills a file's pages from the backup. False if that has been done, or cannot be.
    pub(super) fn load(&mut self, file: Locator, lsn: Lsn) -> Result<bool, StorageError> {
        let (Rest::InBackup(end), Some(backup)) = (self.rest(file), &self.backup) else { return Ok(false) };
        let (count, mut pages) = (self.shards.len(), backup.pages(file, end)?);
        let is_empty = pages.next_block()?.is_none();
        while let Some((block, page)) = pages.next_block()?.zip(pages.take()) {
            let Shard { cache, values, .. } = &mut self.shards[shard_of(file, block, count)];
            if !cache.is_whole(file, block) {
                values.note_page(file, block, &page, Xid::INVALID, lsn);
                cache.pages.remove(file, block);
                cache.spill.put(file, block, &page)?;
            }
        }
        self.rests.insert(file, if pages.is_missing { Rest::Unknown } else { Rest::Loaded { is_empty } });
        Ok(true)
    }

    /// Appends the joined chunks of a value that was in `file` at `lsn`, as the records before `now` and the store of
    /// `earlier` ones show it. False, with nothing appended, if any is unknown.
    pub fn value(
        &mut self,
        (file, lsn, pointer): (Locator, Lsn, ToastPointer),
        now: Lsn,
        mut earlier: Option<&mut Self>,
        out: &mut Vec<u8>,
    ) -> Result<bool, StorageError> {
        // What a later record shows of a value, a backup has too.
        let (file, now) = (self.as_of(file, lsn), if self.backup.is_some() { Lsn::MAX } else { now });
        let start = out.len();
        loop {
            let shards = self.shards.iter().chain(earlier.iter().flat_map(|earlier| &earlier.shards));
            if shards.flat_map(|shard| shard.values.blocks(file, pointer.value, now)).count() * MAX_BLOCK_SIZE
                >= pointer.stored_size
            {
                out.resize(start + pointer.stored_size, 0);
                let mut assembly = Assembly::new(pointer.value, &mut out[start..]);
                self.shards.iter_mut().try_for_each(|shard| shard.gather(file, now, &mut assembly))?;
                if !assembly.is_whole() {
                    let displaced = self.shards.iter().filter_map(|shard| shard.displaced.get(&(file, pointer.value)));
                    displaced.flatten().for_each(|stored| assembly.offer(stored));
                }
                if let Some(earlier) = earlier.as_mut().filter(|_| !assembly.is_whole()) {
                    earlier.shards.iter_mut().try_for_each(|shard| shard.gather(file, now, &mut assembly))?;
                }
                if assembly.is_whole() {
                    return Ok(true);
                }
                out.truncate(start);
            }
            if !self.load(file, lsn)? {
                return Ok(false);
            }
        }
    }
}
