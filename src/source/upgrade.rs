//! Picks one cluster's files out of an archive that spans a pg_upgrade.
//!
//! pg_upgrade makes a new cluster, of another major, whose WAL goes on from the old one's next segment on timeline 1.
//! So names do not tell the two apart, and the old one's timelines look like the new one's future. Headers do, but
//! each may cost a download, so the boundary is found by halving.
//!
//! Invariant: only another major's WAL is passed over. A second cluster of the same major is a mistake in archiving
//! that may hide the end of the log, and stays an error.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::listing::{Listing, read_history};
use super::{File, SegmentId};
use crate::base::{Cursor, Lsn, Major, Set};
use crate::wal::{Geometry, SegmentHeader};

type Entry = (SegmentId, Arc<File>);

/// So many files in a row with no header are not chance.
const MAX_PROBES: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Writer {
    Wanted(Geometry),
    /// The system identifier of a cluster of another major, perhaps one that walrow cannot read.
    Other(u64),
}

/// `None` if the file is blank or cannot be read.
fn writer((_, file): &Entry, wanted: Major) -> Option<Writer> {
    /// Of `xlp_sysid`, in every major.
    const OFFSET: usize = 24;
    let head = file.head(SegmentHeader::SIZE as u64).ok()?;
    match SegmentHeader::parse(&head, &file.label).transpose()? {
        Ok(header) if header.geometry.major == wanted => Some(Writer::Wanted(header.geometry)),
        _ => Cursor::at(&head, OFFSET).and_then(|mut rest| rest.u64()).ok().map(Writer::Other),
    }
}

/// Cuts the segments of one folder and timeline, which are in order, into stretches with one known writer each.
fn divide(run: &[Entry], wanted: Major) -> Vec<(Writer, &[Entry])> {
    let [first, last] = [run.first(), run.last()].map(|entry| writer(entry?, wanted));
    match first.filter(|_| first == last) {
        Some(writer) => vec![(writer, run)],
        None if run.len() > 1 => run.chunks(run.len().div_ceil(2)).flat_map(|half| divide(half, wanted)).collect(),
        None => Vec::new(),
    }
}

impl Listing {
    /// Forgets the files of other majors, unless they are all that there is.
    pub fn keep_to(&mut self, wanted: Major) {
        let first = self.segments.iter().take(MAX_PROBES).find_map(|entry| writer(entry, wanted));
        let last = self.segments.iter().rev().take(MAX_PROBES).find_map(|entry| writer(entry, wanted));
        if !matches!((first, last), (Some(Writer::Other(_)), _) | (_, Some(Writer::Other(_)))) {
            return;
        }
        let mut runs = BTreeMap::<_, Vec<_>>::new();
        for entry @ (id, file) in &self.segments {
            runs.entry((Path::new(&*file.label).parent(), id.timeline)).or_default().push(entry.clone());
        }
        let (mut own, mut others) = (None, Vec::new());
        for run in runs.values() {
            for (writer, entries) in divide(run, wanted) {
                match writer {
                    Writer::Wanted(geometry) => own = Some(geometry),
                    Writer::Other(system_id) => others.extend(entries.iter().map(|entry| (system_id, entry.clone()))),
                }
            }
            run.iter().for_each(|(_, file)| file.expect(false));
        }
        let Some(geometry) = own else { return };
        // One with the cluster's own identifier is damaged, and is reported when it is read.
        let others = others.into_iter().filter(|(system_id, _)| *system_id != geometry.system_id);
        let others: Vec<_> = others.map(|(_, entry)| entry).collect();
        let labels: Set<_> = others.iter().map(|(_, file)| &file.label).collect();
        self.segments.retain(|(_, file)| !labels.contains(&file.label));

        // A history file does not name its cluster, but its timeline branches off in that one's stretch of the log.
        let starts = |entries: &[Entry]| Vec::from_iter(entries.iter().filter_map(|(id, _)| id.start(geometry)));
        let (own, others) = (starts(&self.segments), starts(&others));
        let before = others.iter().filter(|&other| Some(other) < own.first()).max();
        let after = others.iter().filter(|&other| Some(other) > own.last()).min();
        let stretch = before.map_or(Lsn(0), |&last| geometry.segment_end(last))..after.copied().unwrap_or(Lsn::MAX);
        self.histories.retain(|&timeline, files| {
            let branch = |file: &File| Some(read_history(timeline, file).ok()?.span(timeline)?.start);
            files.retain(|file| branch(file).is_none_or(|branch| stretch.contains(&branch)));
            !files.is_empty()
        });
    }
}
