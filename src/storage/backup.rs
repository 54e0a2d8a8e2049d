//! A base backup, as the source of the pages that the log does not have.
//!
//! Invariant: every record from the backup's start on is shown, and no page is then dropped. So a page of the backup is
//! used only if the log has no image of it, and before any record is applied to it. A page that was being written while
//! it was copied has an image; one that was copied after a record says so by its LSN, and is unknown until then.

use std::path::Path;

use super::{CommitLog, Page, StorageError};
use crate::base::Lsn;
use crate::source::{DataDir, RecoveryStart, Source, State};
use crate::wal::{Feed, Locator};

pub(crate) struct Backup {
    pub(super) directory: DataDir,
    pub(super) commit_log: CommitLog,
    pub(super) start: RecoveryStart,
    /// Where its last file had been copied, once that is known.
    end: Option<Lsn>,
}

impl Backup {
    /// Checks that the WAL at hand leads from the backup to `read_from`.
    pub fn open(path: &Path, source: &Source, read_from: Lsn) -> Result<Self, StorageError> {
        let directory = DataDir::open(path)?;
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
        let first = geometry.segment_start(start.redo);
        let segments = std::iter::successors(Some(first), |&segment| Some(geometry.segment_end(segment)));
        let mut needed = segments.take_while(|&segment| start.redo.max(segment) < read_from);
        if let Some(missing) = needed.find(|&segment| source.segment_from(segment) != Some(segment)) {
            let (lsn, segment) = (start.redo, source.segment_name(missing));
            let cause = format!("it needs all WAL from its start at LSN {lsn}, and segment {segment} is not at hand");
            return unfit(cause, "name the WAL archive too, or give a later backup");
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
        Ok(Self { commit_log: CommitLog::read(&directory)?, directory, start, end })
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

    /// Shows a file's pages. False if the backup lacks some.
    pub(super) fn read(&self, file: Locator, mut each: impl FnMut(u32, &Page)) -> Result<bool, StorageError> {
        let mut page = Page::default();
        let missing = self.directory.read_blocks(&self.start, &[file], |_, block, bytes| {
            page.load(block, bytes, self.start.has_checksums);
            each(block, &page);
        })?;
        // Only now, in case the file changed while it was read.
        self.directory.check_links(&self.start, file)?;
        Ok(missing.is_empty())
    }
}
