//! Out-of-line values that were written before reading began.
//!
//! An update does not log a value that it leaves alone. So that a range finds every value that a longer one would, the
//! WAL before it is read too, but only once a value turns out to be missing.

use std::sync::Arc;

use super::scope::State;
use super::tables::file_of;
use crate::base::{Lsn, Oid, Pool, Set, Xid};
use crate::catalog::View;
use crate::catalog::rows::Class;
use crate::run::{Error, Options, inputs};
use crate::source::Landmark;
use crate::storage::{FileFilter, PageStore, StorageError};
use crate::wal::{Feed, Reader, Record, Rmgr, Skim, Summary};

pub(super) enum Earlier {
    Unavailable,
    Unread { options: Box<Options>, until: Landmark },
    Read(Box<PageStore>),
}

impl Earlier {
    /// The WAL before `until`.
    pub fn new(until: Landmark, options: &Options) -> Self {
        let timeline = if options.diverged { options.timeline } else { Some(until.timeline) };
        Self::Unread { options: Box::new(Options { timeline, ..options.clone() }), until }
    }

    pub fn pages(&mut self) -> Option<&mut PageStore> {
        if let Self::Read(pages) = self { Some(pages) } else { None }
    }

    /// Takes in the pages of the TOAST tables that are there at `lsn`. False if that has been done, or cannot be.
    pub fn read(&mut self, lsn: Lsn, state: &State) -> Result<bool, Error> {
        let Self::Unread { options, until: landmark @ Landmark { lsn: until, major, .. } } = &*self else {
            return Ok(false);
        };
        let (store, database) = (state.catalog.store().read(), state.catalog.files().database);
        let view = View::new(&store, Xid::INVALID, lsn);
        let tables = view.all::<Class>().filter(|class| class.relkind == b't' && class.oid >= Oid::FIRST_NORMAL);
        let files = tables.filter_map(|class| file_of(class.oid, database, &view));
        let files: Set<_> = files.filter(|&file| !state.pages.is_skipped(file)).collect();
        let (mut source, pool) = (inputs::source_of(options, Some(*landmark))?, Pool::new(options.threads()));
        let (geometry, floor) = (source.geometry(), options.sound_from.max(PageStore::oldest_value(*until)));
        let (is_wanted, files): (FileFilter, _) = (Arc::new(|_, _| true), Arc::new(files));
        let keeps = {
            let files = Arc::clone(&files);
            move |record: Record<'_>| {
                record.rmgr() == Rmgr::SMGR
                    || record.bears_on_rows()
                        && record.first_file(geometry.major).is_some_and(|file| files.contains(&file))
            }
        };
        let has_none = move |summary: &Summary| !summary.thinned.iter().any(|file| files.contains(file));
        let filter = Arc::new(Skim(keeps, has_none));
        source.cache = inputs::cache(options, true, state.catalog.files());
        let segments = std::iter::successors(Some(geometry.segment_start(*until)), |&at| source.segment_before(at));
        let mut start = segments
            .take_while(|&at| geometry.segment_end(at) > floor)
            .last()
            .unwrap_or(*until)
            .max(options.sound_from);
        let mut earlier = PageStore::new(*major, database, &pool, options.memory / 8, &options.temp_dir);
        while start < *until {
            let mut reader = Reader::processing(&mut source, &pool, start, *until, Arc::clone(&filter));
            let read = earlier.catch_up(&mut reader, &pool, &is_wanted, |pages, _, _| {
                pages.settle(|_, _| true);
                Ok(())
            });
            match read {
                Ok(()) => break,
                // Damage outside the range only limits how far back values are found.
                Err(StorageError::Wal(_)) => earlier.clear(),
                Err(error) => return Err(error.into()),
            }
            start = geometry.segment_end(reader.position());
        }
        *self = Self::Read(Box::new(earlier));
        Ok(true)
    }
}
