//! What the files say about the end of the log: whether one of them should have gone on.

use std::path::Path;

use super::file::Home;
use super::{File, SegmentId, Source};
use crate::base::Lsn;
use crate::wal::{Fault, Feed, SegmentHeader};

/// Something amiss after the last whole record.
pub(crate) enum Beyond {
    /// A whole segment is lost.
    Unreadable { file: String, cause: &'static str },
    /// It can come of copying files that are being written.
    Warning(String),
}

/// What kind of place a segment is in.
#[derive(PartialEq, Eq)]
enum Folder {
    /// It holds only finished segments.
    Archive,
    /// A copy of `pg_wal`, or a backup's.
    Copy,
    /// The `pg_wal` of a data directory.
    Own,
}

fn folder_of(file: &File) -> Folder {
    let beside = |name| Path::new(&*file.label).parent().is_some_and(|folder| folder.join(name).exists());
    match matches!(file.home, Home::Here(_)) && beside("archive_status") {
        false => Folder::Archive,
        true if beside("../PG_VERSION") && !beside("../backup_label") => Folder::Own,
        true => Folder::Copy,
    }
}

impl Source {
    /// The files of the segment that holds `lsn`.
    fn files_at(&self, lsn: Lsn) -> impl Iterator<Item = &File> {
        let (geometry, start) = (self.geometry(), self.geometry().segment_start(lsn));
        let timeline = self.history.timeline_of_segment(geometry, start);
        let is_wanted = move |id: &SegmentId| (id.start(geometry), id.timeline) == (Some(start), timeline);
        self.listing.segments.iter().filter(move |(id, _)| is_wanted(id)).map(|(_, file)| &**file)
    }

    /// Whether the WAL just before `lsn` comes from the server, or from where it writes.
    pub fn is_servers_own(&self, lsn: Lsn) -> bool {
        self.server.is_some() || self.files_at(Lsn(lsn.0.saturating_sub(1))).any(|file| folder_of(file) == Folder::Own)
    }

    pub(super) fn is_in_copy_of_pg_wal(&self, lsn: Lsn) -> bool {
        self.files_at(lsn).any(|file| folder_of(file) == Folder::Copy)
    }

    /// The file that holds `lsn`, if an archiver has stored it, which it does only with a whole segment.
    pub fn archived_file(&self, lsn: Lsn) -> Option<&str> {
        let is_archived = |file: &&File| folder_of(file) == Folder::Archive && !file.name.is_partial;
        self.files_at(lsn).find(is_archived).map(|file| &*file.label)
    }

    pub fn has_later_timeline(&self) -> bool {
        let served = self.server.as_ref().map(|server| server.history.timeline);
        served.unwrap_or(self.listing.newest_timeline()) > self.history.timeline
    }

    /// How far the server has written, if there is one that will say.
    pub fn server_end(&mut self) -> Option<Lsn> {
        Some(self.onward()?.server.as_ref()?.span.end)
    }

    /// The last whole record ends at `end`, an unfinished one at `reach`, and what comes next has `fault`.
    pub fn beyond(&self, end: Lsn, reach: Lsn, fault: Fault) -> Option<Beyond> {
        let geometry = self.geometry();
        let unreadable = |file: &str, cause| Some(Beyond::Unreadable { file: file.to_owned(), cause });
        let (own, next) =
            (geometry.segment_start(reach), Lsn(reach.0.checked_next_multiple_of(geometry.segment_size)?));
        let is_finished = |file: &&File| folder_of(file) == Folder::Archive && !file.name.is_partial;
        if self.server.is_some() {
            return None;
        }
        let is_next = |id: &SegmentId| id.start(geometry) == Some(next) && self.history.has(id.timeline);
        if let Some((_, file)) = self.listing.strangers.iter().find(|(id, _)| is_next(id))
            && self.files_at(next).next().is_none()
        {
            return unreadable(file, "its name ends in a packing that walrow does not know");
        }
        for file in self.files_at(next) {
            let Ok(head) = file.head(SegmentHeader::SIZE as u64) else { continue };
            match SegmentHeader::parse(&head, &file.label) {
                Ok(Some(_)) => {}
                _ if head.iter().any(|&byte| byte != 0) => {
                    return unreadable(&file.label, "it is neither WAL nor packed in a way that walrow knows");
                }
                // A copy of the segments alone has the blank ones that the server makes ahead of need.
                _ if next == reach && is_finished(&file) => {
                    return unreadable(&file.label, "it is empty, or holds only zeros");
                }
                _ => {}
            }
        }
        let name = self.segment_name(reach);
        if self.is_servers_own(end) {
            None
        } else if self.may_be_early_copy(end) && self.segment_from(geometry.segment_end(reach)).is_some() {
            Some(Beyond::Warning(format!(
                "segment {name} has nothing from LSN {end} on, though later ones do, as when pg_wal is copied while the \
                 server writes; for what was committed after that, copy it again, or go on with --skip-damage"
            )))
        } else {
            let is_odd = own < reach && !fault.is_unwritten() && self.files_at(own).any(|file| !file.name.is_partial);
            is_odd.then(|| Beyond::Warning(format!("segment {name} is read only up to LSN {end}: {fault}")))
        }
    }
}
