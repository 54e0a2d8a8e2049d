//! Out-of-line values that were written before reading began.
//!
//! An update does not log a value that it leaves alone. So that a range finds every value that a longer one would, the
//! WAL before it is read too, but only once a value turns out to be missing.

use std::ops::ControlFlow;
use std::sync::Arc;

use super::{PageStore, VALUE_LIFE};
use crate::base::{Lsn, Major, Oid, Pool, Set, Timeline, Xid};
use crate::catalog::View;
use crate::catalog::rows::Class;
use crate::decode::tables::file_of;
use crate::run::{Error, Options, inputs};
use crate::wal::{Content, Feed, Reader, Record, RecordFilter, Rmgr};

pub(super) enum Earlier {
    Unavailable,
    Unread { options: Box<Options>, until: Lsn, major: Major, database: Oid },
    Read(Box<PageStore>),
}

impl PageStore {
    /// Lets values be looked for in the WAL before `until`.
    pub fn look_back_from(&mut self, until: Lsn, major: Major, timeline: Timeline, database: Oid, options: &Options) {
        let timeline = if options.diverged { options.timeline } else { Some(timeline) };
        let options = Box::new(Options { timeline, memory: options.memory / 4, ..options.clone() });
        self.earlier = Earlier::Unread { options, until, major, database };
    }

    /// Takes in the earlier pages of the TOAST tables that are there at `lsn`. False if that has been done, or cannot be.
    pub(super) fn look_back(&mut self, lsn: Lsn) -> Result<bool, Error> {
        let Earlier::Unread { options, until, major, database } = &self.earlier else { return Ok(false) };
        let files: Set<_> = {
            let store = self.values.store.read();
            let view = View::new(&store, Xid::INVALID, lsn);
            let tables = view.all::<Class>().filter(|class| class.relkind == b't' && class.oid >= Oid::FIRST_NORMAL);
            tables
                .filter_map(|class| file_of(class.oid, *database, &view))
                .filter(|file| !self.skipped.contains(file))
                .collect()
        };
        let (mut source, pool) = (inputs::source_of(options, Some(*major))?, Pool::new(options.threads()));
        let (geometry, floor) = (source.geometry(), options.sound_from.max(Lsn(until.0.saturating_sub(VALUE_LIFE))));
        let filter: Arc<RecordFilter> = Arc::new(move |record: Record<'_>| {
            record.rmgr() == Rmgr::SMGR || record.first_file(geometry.major).is_some_and(|file| files.contains(&file))
        });
        let segments = std::iter::successors(Some(geometry.segment_start(*until)), |&at| source.segment_before(at));
        let mut start = segments
            .take_while(|&at| geometry.segment_end(at) > floor)
            .last()
            .unwrap_or(*until)
            .max(options.sound_from);
        let mut earlier = PageStore::new(options, self.values.store.clone(), None, None);
        while start < *until {
            let mut reader = Reader::new(&mut source, &pool, start, *until, Arc::clone(&filter));
            let read = reader.for_each::<Error>(|record, body, content| {
                let heap = if let Content::Heap(heap) = content { Some(heap) } else { None };
                match record.first_file(body.major) {
                    Some(file) => earlier.apply(record, body, file, heap)?,
                    None => earlier.observe(record, content, *database),
                }
                Ok(ControlFlow::Continue(()))
            });
            match read {
                Ok(()) => break,
                // Damage outside the range only limits how far back values are found.
                Err(Error::Wal(_)) => earlier.clear(),
                Err(error) => return Err(error),
            }
            start = geometry.segment_end(reader.position());
        }
        self.earlier = Earlier::Read(Box::new(earlier));
        Ok(true)
    }
}
