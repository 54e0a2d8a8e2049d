//! The live rows of a table: one that is exported, or that is being truncated or dropped.
//!
//! The transaction that truncates or drops it holds the table's exclusive lock, and writes no more to its file. So while that
//! transaction is replayed the pages are as it found them, and every other writer has committed or never will.

use std::collections::BTreeSet;

use super::backup::BackupPages;
use super::found::shard_of;
use super::store::Rest;
use super::visibility::is_alive;
use super::{Judge, PageStore, StorageError};
use crate::base::Lsn;
use crate::tuple::Tuple;
use crate::wal::{Locator, Tid};

/// A walk through one file.
pub(crate) struct Scan {
    pub file: Locator,
    lsn: Lsn,
    /// Those that the store has and that are still to come.
    blocks: BTreeSet<u32>,
    /// The backup's, unless the store has loaded them. They come first, each replaced by the store's if it has one.
    rest: Option<BackupPages>,
    /// False once a page or a row had to be passed over.
    pub is_complete: bool,
    /// The blocks that were passed over.
    pub damaged: Vec<u32>,
}

impl PageStore {
    /// Gives no page unless all are known: one that the log happens to have may be of another time.
    pub fn scan(&mut self, file: Locator, lsn: Lsn) -> Result<Scan, StorageError> {
        let (file, mut rest) = (self.as_of(file, lsn), None);
        let is_complete = match (self.rest(file), &self.backup) {
            (Rest::InBackup(end), Some(backup)) => {
                let pages = rest.insert(backup.pages(file, end)?);
                let is_empty = pages.next_block()?.is_none();
                !pages.is_missing && backup.has_all_of(is_empty, lsn)
            }
            (Rest::Loaded { is_empty }, Some(backup)) => backup.has_all_of(is_empty, lsn),
            (rest, _) => rest == Rest::Nothing,
        };
        let caches = self.shards.iter().map(|shard| &shard.cache).filter(|_| is_complete);
        let blocks = caches.flat_map(|cache| cache.pages.blocks(file).chain(cache.spill.blocks(file))).collect();
        Ok(Scan { file, lsn, blocks, rest: rest.filter(|_| is_complete), is_complete, damaged: Vec::new() })
    }

    /// Shows the live tuples of the next page. False at the end.
    pub fn next_page(&mut self, scan: &mut Scan, mut each: impl FnMut(Tid, Tuple<'_>)) -> Result<bool, StorageError> {
        let in_backup = scan.rest.as_mut().map(BackupPages::next_block).transpose()?.flatten();
        let Some(block) = in_backup.or(scan.blocks.first().copied()) else { return Ok(false) };
        scan.blocks.remove(&block);
        let from_backup = scan.rest.as_mut().and_then(BackupPages::take);
        let shard = shard_of(scan.file, block, self.shards.len());
        let cache = &mut self.shards[shard].cache;
        cache.trim()?;
        let page = cache.fetch(scan.file, block)?.filter(|page| page.is_whole).or(from_backup.as_ref());
        let page = page.filter(|page| page.loaded <= scan.lsn);
        let (Some(page), Some(verdicts)) = (page, &self.verdicts) else {
            scan.is_complete = false;
            scan.damaged.push(block);
            return Ok(true);
        };
        for (offset, stored) in page.numbered_tuples() {
            let verdict = match &self.backup {
                Some(backup) => Ok(Judge { directory: &backup.directory, commit_log: &backup.commit_log, verdicts }
                    .alive(stored)?
                    .is_some()),
                None => {
                    is_alive(stored, |xid| verdicts.committed(xid).ok_or(()), |multi| verdicts.updater(multi).ok_or(()))
                }
            };
            match verdict {
                Ok(true) => each(Tid { block, offset }, Tuple(&stored[Tuple::OMITTED..])),
                Ok(false) => {}
                Err(()) => scan.is_complete = false,
            }
        }
        Ok(true)
    }
}
