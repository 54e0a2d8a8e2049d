//! Pages within a budget: the oldest go to disk. A page is in memory or there, never in both.

use std::path::PathBuf;

use super::spill::PageSpill;
use super::{Page, Pages};
use crate::base::{Lsn, SpillError};
use crate::wal::{Locator, StorageChange};

pub(crate) struct PageCache {
    /// Those in memory. A page has to be fetched before a record is applied to it.
    pub pages: Pages,
    pub(super) spill: PageSpill,
    budget: usize,
}

impl PageCache {
    pub fn new(budget: usize, temp_dir: PathBuf) -> Self {
        Self { pages: Pages::default(), spill: PageSpill::new(temp_dir), budget }
    }

    #[inline]
    pub fn trim(&mut self) -> Result<(), SpillError> {
        if self.pages.memory() > self.budget { self.spill_oldest() } else { Ok(()) }
    }

    /// Frees a quarter of the budget at a time, so that the search for the oldest costs little a page.
    #[cold]
    fn spill_oldest(&mut self) -> Result<(), SpillError> {
        let mut by_age: Vec<_> = self.pages.iter().map(|(file, block, page)| (page.touched, file, block)).collect();
        by_age.sort_unstable();
        for (_, file, block) in by_age {
            if self.pages.memory() > self.budget / 4 * 3
                && let Some(page) = self.pages.remove(file, block)
            {
                self.spill.put(file, block, &page)?;
            }
        }
        Ok(())
    }

    /// Brings a page into memory, if it is known.
    pub fn fetch(&mut self, file: Locator, block: u32) -> Result<Option<&Page>, SpillError> {
        if let Some(page) = self.spill.take(file, block)? {
            self.pages.insert(file, block, page);
        }
        Ok(self.pages.get(file, block))
    }

    pub fn is_whole(&self, file: Locator, block: u32) -> bool {
        self.pages.get(file, block).map_or_else(|| self.spill.is_whole(file, block), |page| page.is_whole)
    }

    pub fn storage(&mut self, change: StorageChange) {
        self.pages.storage(change);
        match change {
            StorageChange::Create(file) => self.spill.truncate(file, 0),
            StorageChange::Truncate { file, blocks } => self.spill.truncate(file, blocks),
        }
    }

    pub fn forget(&mut self, file: Locator) {
        self.storage(StorageChange::Create(file));
    }

    /// `is_kept` is told each page's file, and when it was last touched.
    pub fn retain(&mut self, is_kept: impl Fn(Locator, Lsn) -> bool) {
        self.pages.retain(&is_kept);
        self.spill.retain(is_kept);
    }
}
