//! The live rows of a table that is being truncated or dropped.
//!
//! The transaction that does so holds the table's exclusive lock, and writes no more to its file. So while that
//! transaction is replayed the pages are as it found them, and every other writer has committed or never will.

use super::found::shard_of;
use super::store::Rest;
use super::visibility::is_alive;
use super::{Judge, PageStore, StorageError};
use crate::base::Lsn;
use crate::tuple::Tuple;
use crate::wal::Locator;

/// A walk through one file.
pub(crate) struct Scan {
    file: Locator,
    lsn: Lsn,
    blocks: std::vec::IntoIter<u32>,
    /// False once a page or a row had to be passed over.
    pub is_complete: bool,
}

impl PageStore {
    /// Gives no page unless all are known: one that the log happens to have may be of another time.
    pub fn scan(&mut self, file: Locator, lsn: Lsn) -> Result<Scan, StorageError> {
        let file = self.as_of(file, lsn);
        self.load(file, lsn)?;
        let is_complete = match (self.rest(file), &self.backup) {
            (Rest::Loaded { is_empty }, Some(backup)) => backup.has_all_of(is_empty, lsn),
            (rest, _) => rest == Rest::Nothing,
        };
        let caches = self.shards.iter().map(|shard| &shard.cache).filter(|_| is_complete);
        let mut blocks: Vec<_> =
            caches.flat_map(|cache| cache.pages.blocks(file).chain(cache.spill.blocks(file))).collect();
        blocks.sort_unstable();
        Ok(Scan { file, lsn, blocks: blocks.into_iter(), is_complete })
    }

    /// Shows the live tuples of the next page. False at the end.
    pub fn next_page(&mut self, scan: &mut Scan, mut each: impl FnMut(Tuple<'_>)) -> Result<bool, StorageError> {
        let Some(block) = scan.blocks.next() else { return Ok(false) };
        let shard = shard_of(scan.file, block, self.shards.len());
        let cache = &mut self.shards[shard].cache;
        cache.trim()?;
        let page = cache.fetch(scan.file, block)?.filter(|page| page.is_whole && page.loaded <= scan.lsn);
        let (Some(page), Some(verdicts)) = (page, &self.verdicts) else {
            scan.is_complete = false;
            return Ok(true);
        };
        for stored in page.tuples() {
            let verdict = match &self.backup {
                Some(backup) => Ok(Judge { directory: &backup.directory, commit_log: &backup.commit_log, verdicts }
                    .alive(stored)?
                    .is_some()),
                None => {
                    is_alive(stored, |xid| verdicts.committed(xid).ok_or(()), |multi| verdicts.updater(multi).ok_or(()))
                }
            };
            match verdict {
                Ok(true) => each(Tuple(&stored[Tuple::OMITTED..])),
                Ok(false) => {}
                Err(()) => scan.is_complete = false,
            }
        }
        Ok(true)
    }
}
