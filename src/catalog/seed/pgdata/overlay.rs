//! Crash recovery in memory, for a few files: their pages on disk, with the WAL from the redo point applied.

use std::ops::ControlFlow;
use std::sync::Arc;

use crate::base::{Lsn, Map, Oid, Pool, Set, Timeline, Xid};
use crate::catalog::CatalogError;
use crate::source::{RecoveryStart, Request, Source, SourceError, State};
use crate::storage::{Pages, Verdicts};
use crate::wal::{Content, Failure, Feed, Locator, Reader, Rmgr, StorageChange, WalError};

/// A relation map: each mapped catalog's file number, by its OID.
pub(super) type Mappings = Map<Oid, Oid>;

/// Some files at one point of the log.
pub(super) struct Overlay {
    pub pages: Pages,
    pub verdicts: Verdicts,
    /// The last map that the WAL has for a database, or for the shared catalogs under the invalid OID.
    pub maps: Map<Oid, Mappings>,
    /// The files that the WAL holds from their start.
    pub created: Set<Locator>,
    pub end: Lsn,
    pub timeline: Timeline,
    pub next_xid: Xid,
}

impl Overlay {
    /// At the redo point.
    pub fn new(start: &RecoveryStart, pages: Pages) -> Self {
        let next_xid = start.checkpoint.next_xid;
        let (verdicts, maps, created) =
            (Verdicts { first_new: next_xid, ..Verdicts::default() }, Map::default(), Set::default());
        Self { pages, verdicts, maps, created, end: start.redo, timeline: start.timeline, next_xid }
    }

    /// Moves `files` to the end of the backup, or else of the WAL. Returns whether that reaches a backup's end.
    pub fn replay(
        &mut self,
        start: &RecoveryStart,
        source: &mut Source,
        pool: &Pool,
        files: &Set<Locator>,
    ) -> Result<bool, WalError> {
        let (major, watched) = (start.major, files.clone());
        let filter = Arc::new(move |record: crate::wal::Record<'_>| {
            [Rmgr::XACT, Rmgr::SMGR, Rmgr::RELMAP, Rmgr::MULTIXACT].contains(&record.rmgr())
                || record.first_file(major).map_or(record.rmgr() == Rmgr::XLOG, |file| watched.contains(&file))
        });
        let until = if start.state == State::StandbyBackup { start.min_recovery.0.max(start.redo) } else { Lsn::MAX };
        let (mut reader, mut backup_end) = (Reader::new(source, pool, start.redo, until, filter), None);
        reader.for_each(|record, body, content| -> Result<_, Failure<WalError>> {
            self.note_xid(record.xid());
            match content {
                Content::Heap(heap) => self.pages.apply(record.lsn, record.xid(), body, heap)?,
                Content::Outcome(outcome) if outcome.verdict.commits() => {
                    outcome.xids().for_each(|xid| self.note_xid(xid));
                    self.verdicts.committed.extend(outcome.xids());
                }
                Content::MultiXact(multi) => _ = self.verdicts.updaters.insert(multi.id, multi.updater()),
                Content::RelationMap(map) => drop(self.maps.insert(map.database, map.files().collect())),
                // What is on disk is of this file already, and at wal_level=minimal it is all that there is.
                Content::Storage(StorageChange::Create(file)) if files.contains(file) => _ = self.created.insert(*file),
                Content::Storage(change @ StorageChange::Truncate { .. }) => self.pages.storage(*change),
                Content::Checkpoint(checkpoint) if checkpoint.redo == start.redo => {
                    self.verdicts.first_new = checkpoint.next_xid;
                }
                Content::BackupEnd { started } if start.state == State::Backup && *started == start.redo => {
                    backup_end = Some(record.end);
                    return Ok(ControlFlow::Break(()));
                }
                _ => self.pages.take_images(record.lsn, body)?,
            }
            Ok(ControlFlow::Continue(()))
        })?;
        self.end = backup_end.unwrap_or(reader.position().min(until));
        self.timeline = source.timeline_at(Lsn(self.end.0.saturating_sub(1)).max(start.redo));
        Ok(backup_end.is_some())
    }

    fn note_xid(&mut self, xid: Xid) {
        if xid.is_normal() && !xid.precedes(self.next_xid) {
            self.next_xid = Xid(xid.0.wrapping_add(1).max(3));
        }
    }
}

/// The first of `places` that has the cluster's WAL at its redo point.
pub(super) fn find_wal(start: &RecoveryStart, places: &[Request<'_>]) -> Result<Option<Source>, CatalogError> {
    // An archive may go on to timelines that branched off before a backup was taken.
    let timeline = (start.state != State::Open).then_some(start.timeline.max(start.min_recovery.1));
    for place in places.iter().filter(|place| place.has_files()) {
        let source = match Source::open(&Request { timeline, landmark: Some(start.landmark()), ..*place })
            .and_then(Source::without_unwritten)
        {
            Err(SourceError::NoWal { .. } | SourceError::NoTimeline { .. }) => continue,
            Err(SourceError::Io { source, .. }) if source.kind() == std::io::ErrorKind::NotFound => continue,
            opened => opened?,
        };
        let (geometry, segment) = (source.geometry(), source.geometry().segment_start(start.redo));
        if geometry.system_id == start.system_id
            && source.timeline_at(start.redo) == start.timeline
            && source.segment_from(segment) == Some(segment)
        {
            return Ok(Some(source));
        }
    }
    Ok(None)
}
