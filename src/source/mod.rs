//! Re-readable WAL bytes along a timeline, from wherever they are kept.
//!
//! A source hands out bytes and says where they came from. Whether they are sound is for `wal` to judge.

mod datadir;
mod error;
mod file;
mod history;
mod recovery;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

pub(crate) use datadir::{DataDir, GLOBAL_TABLESPACE, database_folder};
pub use error::SourceError;
use file::{Name, SegmentFile};
pub(crate) use history::History;
pub(crate) use recovery::{RecoveryStart, State};

use crate::base::{Lsn, Timeline};
use crate::wal::{Extent, Feed, Geometry, WalError};

pub(crate) struct Source {
    geometry: Geometry,
    history: History,
    /// The segments on the timeline's history, by their first LSN.
    segments: BTreeMap<Lsn, Arc<SegmentFile>>,
    /// Where the user said to look, for messages.
    places: String,
}

impl Source {
    /// Finds the segments in files and folders, and follows `timeline`, or else the newest one.
    pub fn open(paths: &[PathBuf], timeline: Option<Timeline>) -> Result<Self, SourceError> {
        let places = paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(", ");
        let (mut files, mut histories) = (Vec::new(), BTreeMap::new());
        for path in file::list(paths)? {
            match Name::parse(&path) {
                Some(Name::Segment(id)) => files.push(SegmentFile::new(path, id)),
                Some(Name::History(timeline)) => drop(histories.insert(timeline, path)),
                None => {}
            }
        }
        files.sort_by_key(|file| file.id);
        let header = files.iter().find_map(|file| file.header().transpose()).transpose()?;
        let geometry = header.ok_or_else(|| SourceError::NoWal { places: places.clone() })?.geometry;

        let timelines = || files.iter().map(|file| file.id.timeline);
        let timeline = timeline.or(timelines().max()).unwrap_or(Timeline(1));
        let history = match histories.get(&timeline) {
            Some(path) => History::parse(timeline, &file::read(path)?, &path.display().to_string())?,
            None if timelines().any(|other| other < timeline) => {
                return Err(SourceError::NoHistory { timeline, places });
            }
            None => History::unknown(timeline),
        };
        // A new timeline's first segment starts with a copy of the old one's, so its last byte decides.
        let on_history = |(start, file): &(Lsn, Arc<SegmentFile>)| {
            history.timeline_at(Lsn(geometry.segment_end(*start).0 - 1)) == file.id.timeline
        };
        let mut segments: BTreeMap<_, _> = files
            .into_iter()
            .filter_map(|file| Some((file.id.start(geometry)?, Arc::new(file))))
            .filter(on_history)
            .collect();
        // The server makes and renames segments ahead of need.
        while let Some(last) = segments.last_entry()
            && last.get().is_unused(*last.key())?
        {
            last.remove();
        }
        if segments.is_empty() {
            return Err(SourceError::NoWal { places });
        }
        Ok(Self { geometry, history, segments, places })
    }

    pub fn history(&self) -> &History {
        &self.history
    }

    /// The end of the last segment, which the end of the log does not pass.
    pub fn upper_bound(&self) -> Lsn {
        self.segments.last_key_value().map_or(Lsn(0), |(start, _)| self.geometry.segment_end(*start))
    }

    /// The start of the segment before the one that holds `lsn`, if it is at hand.
    pub fn segment_before(&self, lsn: Lsn) -> Option<Lsn> {
        let start = Lsn(self.geometry.segment_start(lsn).0.checked_sub(self.geometry.segment_size)?);
        self.segments.contains_key(&start).then_some(start)
    }

    pub fn missing(&self, lsn: Lsn) -> WalError {
        WalError::Missing { segment: self.segment_name(lsn), lsn, searched: self.places.clone() }
    }
}

impl Feed for Source {
    fn geometry(&self) -> Geometry {
        self.geometry
    }

    fn timeline_at(&self, lsn: Lsn) -> Timeline {
        self.history.timeline_at(lsn)
    }

    fn extent(&mut self, at: Lsn) -> Result<Option<Extent>, WalError> {
        let start = self.geometry.segment_start(at);
        match self.segments.get(&start) {
            Some(file) => Ok(Some(file.extent(at.0 - start.0, self.geometry.segment_size))),
            None if self.segment_from(at).is_some() => Err(self.missing(at)),
            None => Ok(None),
        }
    }

    fn segment_from(&self, lsn: Lsn) -> Option<Lsn> {
        self.segments.range(lsn..).next().map(|(start, _)| *start)
    }
}
