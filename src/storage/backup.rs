//! A base backup, as the source of the pages that the log does not have.
//!
//! Invariant: every record from the backup's start on is shown, and no page is then dropped. So a page of the backup is
//! used only if the log has no image of it, and before any record is applied to it. A page that was being written while
//! it was copied has an image; one that was copied after a record says so by its LSN, and is unknown until then.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::{self, JoinHandle};

use super::{CommitLog, Page, StorageError};
use crate::base::Lsn;
use crate::source::{DataDir, RecoveryStart, Source, SourceError, State};
use crate::wal::{Feed, Locator};

const EARLIER: &str = "give an earlier backup, or a later moment";

pub(crate) struct Backup {
    pub(super) directory: Arc<DataDir>,
    pub(super) commit_log: CommitLog,
    pub(super) start: RecoveryStart,
    /// Where its last file had been copied, once that is known.
    end: Option<Lsn>,
}

impl Backup {
    /// Checks that the WAL at hand leads from the backup to `read_from`.
    pub fn open(directory: Arc<DataDir>, source: &Source, read_from: Lsn) -> Result<Self, StorageError> {
        let path = directory.root();
        let (start, geometry) = (RecoveryStart::read(&directory)?, source.geometry());
        let unfit = |cause: String, remedy| Err(StorageError::UnfitBackup { path: path.to_owned(), cause, remedy });
        if (start.system_id, start.major) != (geometry.system_id, geometry.major) {
            let (ours, theirs) = (geometry.system_id, start.system_id);
            let cause = format!("it is of another cluster: its system identifier is {theirs}, and the WAL's is {ours}");
            return unfit(cause, "give a backup of the cluster that wrote this WAL");
        }
        if source.timeline_at(start.redo) != start.timeline {
            let cause = format!(
                "it starts at LSN {} on timeline {}, which this WAL does not follow",
                start.redo, start.timeline
            );
            return unfit(cause, "give a backup from before the timelines parted, or choose another --timeline");
        }
        if start.state == State::Open && !start.checkpoint.full_page_writes && directory.read("backup_label")?.is_none()
        {
            let cause = "it was copied from a running server with full_page_writes off, so any page may be torn";
            return unfit(cause.into(), "give a backup that pg_basebackup made, or a copy of the stopped server");
        }
        let end = match start.state {
            State::ShutDown => Some(start.redo),
            State::StandbyBackup => Some(start.min_recovery.0),
            State::Backup | State::Open => None,
        };
        let backup = Self { commit_log: CommitLog::read(&directory, &start)?, directory, start, end };
        backup.check_segments(read_from, source).map(|()| backup)
    }

    pub fn redo_point(&self) -> Lsn {
        self.start.redo
    }

    /// Whether it is the directory of a server that has crashed or is running, so that no record marks its end.
    pub fn is_open(&self) -> bool {
        self.start.state == State::Open
    }

    /// Says that these files will be read.
    pub fn expect(&self, files: &[Locator]) -> Result<(), StorageError> {
        Ok(self.directory.expect(&self.start, files)?)
    }

    fn unfit<T>(&self, cause: String, remedy: &'static str) -> Result<T, StorageError> {
        Err(StorageError::UnfitBackup { path: self.directory.root().to_owned(), cause, remedy })
    }

    /// Fails unless it starts before `lsn`, and the WAL in between is at hand.
    pub fn check_leads_to(&self, lsn: Lsn, source: &Source) -> Result<(), StorageError> {
        if lsn < self.start.redo {
            return self.unfit(format!("it starts at LSN {}, after the moment at LSN {lsn}", self.start.redo), EARLIER);
        }
        self.check_segments(lsn, source)
    }

    fn check_segments(&self, until: Lsn, source: &Source) -> Result<(), StorageError> {
        let (geometry, redo) = (source.geometry(), self.start.redo);
        let segments =
            std::iter::successors(Some(geometry.segment_start(redo)), |&segment| Some(geometry.segment_end(segment)));
        let mut needed = segments.take_while(|&segment| redo.max(segment) < until);
        let Some(missing) = needed.find(|&segment| source.segment_from(segment) != Some(segment)) else {
            return Ok(());
        };
        let segment = source.segment_name(missing);
        let cause = format!("it needs all WAL from its start at LSN {redo}, and segment {segment} is not at hand");
        self.unfit(cause, "name the WAL archive too, or give a later backup")
    }

    /// All records before `lsn` have been shown. If it [`Self::is_open`], the caller knows that its WAL ends there.
    pub(super) fn end_by(&mut self, lsn: Lsn) -> Result<(), StorageError> {
        self.end = self.end.or(self.is_open().then_some(lsn.max(self.start.min_recovery.0)));
        match self.end {
            Some(end) if end <= lsn => Ok(()),
            _ => self.unfit(format!("it was still being copied at the moment, LSN {lsn}"), EARLIER),
        }
    }

    pub(super) fn end(&mut self, started: Lsn, lsn: Lsn) {
        if started == self.start.redo {
            self.end.get_or_insert(lsn);
        }
    }

    /// Whether a file that was in use at `lsn` was copied before anything could drop it, which leaves it there, empty.
    pub(super) fn has_all_of(&self, is_empty: bool, lsn: Lsn) -> bool {
        self.end.map_or(self.start.state == State::Open && self.start.redo <= lsn && !is_empty, |end| end <= lsn)
    }

    /// A file's pages before block `end`, which another thread reads and checks ahead.
    pub(super) fn pages(&self, file: Locator, end: u32) -> Result<BackupPages, StorageError> {
        const BATCH: usize = 32;
        let (directory, start, (sender, receiver)) = (Arc::clone(&self.directory), self.start, sync_channel(4));
        directory.check_links(&start, file)?;
        let read = move || {
            let mut batch = VecDeque::new();
            let load = |block, bytes: &_| {
                let mut page = Page::default();
                page.load(block, bytes, start.has_checksums);
                page
            };
            let is_damaged = |block, bytes: &_| load(block, bytes).loaded == Lsn::MAX;
            let missing = directory.read_blocks(&start, &[file], is_damaged, |_, block, bytes| {
                batch.extend((block < end).then(|| (block, load(block, bytes))));
                if batch.len() == BATCH {
                    _ = sender.send(std::mem::take(&mut batch));
                }
            })?;
            _ = sender.send(batch);
            // Again, in case the file changed while it was read.
            directory.check_links(&start, file).map(|()| !missing.is_empty())
        };
        let failed = |source| SourceError::Io { path: self.directory.root().to_owned(), source };
        let reader = Some(thread::Builder::new().name("walrow backup".into()).spawn(read).map_err(failed)?);
        Ok(BackupPages { at_hand: VecDeque::new(), receiver, reader, is_missing: false })
    }
}

pub(super) struct BackupPages {
    at_hand: VecDeque<(u32, Page)>,
    receiver: Receiver<VecDeque<(u32, Page)>>,
    reader: Option<JoinHandle<Result<bool, SourceError>>>,
    /// After the last, whether the backup has no such file.
    pub is_missing: bool,
}

impl BackupPages {
    /// The number of the page that [`Self::take`] gives.
    pub fn next_block(&mut self) -> Result<Option<u32>, SourceError> {
        while self.at_hand.is_empty()
            && let Ok(batch) = self.receiver.recv()
        {
            self.at_hand = batch;
        }
        if let Some(reader) = self.reader.take_if(|_| self.at_hand.is_empty()) {
            self.is_missing = reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        }
        Ok(self.at_hand.front().map(|(block, _)| *block))
    }

    pub fn take(&mut self) -> Option<Page> {
        self.at_hand.pop_front().map(|(_, page)| page)
    }
}
