//! A base backup, as the source of the pages that the log does not have.
//!
//! Invariant: every record from the backup's start on is shown, and no page is then dropped. So a page of the backup is
//! used only if the log has no image of it, and before any record is applied to it. A page that was being written while
//! it was copied has an image; one that was copied after a record says so by its LSN, and is unknown until then.

use std::path::Path;

use super::{PageStore, Rest};
use crate::base::{Lsn, Xid};
use crate::run::Error;
use crate::source::{DataDir, RecoveryStart, Source, State};
use crate::storage::CommitLog;
use crate::storage::Page;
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
    pub fn open(path: &Path, source: &Source, read_from: Lsn) -> Result<Self, Error> {
        let directory = DataDir::open(path)?;
        let (start, geometry) = (RecoveryStart::read(&directory)?, source.geometry());
        let unfit = |cause: String, remedy| Err(Error::UnfitBackup { path: path.to_owned(), cause, remedy });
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
    fn has_all_of(&self, is_empty: bool, lsn: Lsn) -> bool {
        self.end.map_or(self.start.state == State::Open && self.start.redo <= lsn && !is_empty, |end| end <= lsn)
    }
}

impl PageStore {
    /// Spills a file's pages from the backup. False if that has been done, or cannot be.
    pub(super) fn load(&mut self, file: Locator, lsn: Lsn) -> Result<bool, Error> {
        let Rest::InBackup(end) = self.rest(file) else { return Ok(false) };
        let Some(backup) = self.backup.take() else { return Ok(false) };
        let (mut page, mut spilled, mut is_empty) = (Page::default(), Ok(()), true);
        let missing = backup.directory.read_blocks(&backup.start, &[file], |_, block, bytes| {
            is_empty = false;
            if spilled.is_ok() && block < end && !self.is_whole(file, block) {
                page.load(block, bytes, backup.start.has_checksums);
                self.values.note_page(file, block, &page, Xid::INVALID, lsn);
                self.pages.remove(file, block);
                spilled = self.spill.put(file, block, &page);
            }
        });
        // Only now, in case the file changed while it was read.
        let missing = missing.and_then(|missing| backup.directory.check_links(&backup.start, file).map(|()| missing));
        self.backup = Some(backup);
        self.rests.insert(file, if missing?.is_empty() { Rest::Loaded { is_empty } } else { Rest::Unknown });
        Ok(spilled.map(|()| true)?)
    }

    /// Whether the file, as it was at `lsn`, has no pages but those in memory and on the spill.
    pub(super) fn has_every_page(&mut self, file: Locator, lsn: Lsn) -> Result<bool, Error> {
        self.load(file, lsn)?;
        Ok(match (self.rest(file), &self.backup) {
            (Rest::Loaded { is_empty }, Some(backup)) => backup.has_all_of(is_empty, lsn),
            (rest, _) => rest == Rest::Nothing,
        })
    }
}
