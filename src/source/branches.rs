//! Every timeline of an archive, for a caller that reads each record once.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use super::{Cluster, History, Listing, Request, Source, SourceError};
use crate::base::{Lsn, Major, Timeline};
use crate::wal::Geometry;

#[derive(Default)]
pub(crate) struct Branches {
    /// Each with the segment from which it has to be read. A parent comes before its children.
    pub sources: Vec<(Source, Lsn)>,
    /// Foreign segments, and timelines whose history is not known.
    pub problems: Vec<SourceError>,
}

impl Branches {
    /// An archive that spans a pg_upgrade has a cluster for each major.
    pub fn open(request: &Request<'_>) -> Result<Self, SourceError> {
        let (whole, mut branches) = (Listing::make(request)?, Self::default());
        let (clusters, mut whole) = (whole.clusters()?, Some(whole));
        for (major, (geometry, named_by)) in clusters {
            let mut listing = whole.take().map_or_else(|| Listing::make(request), Ok)?;
            listing.keep_to(major);
            let cluster = Arc::new(Cluster { geometry, named_by, spool: Arc::clone(&listing.spool) });
            branches.add(listing, &cluster)?;
        }
        Ok(branches)
    }

    fn add(&mut self, mut listing: Listing, cluster: &Arc<Cluster>) -> Result<(), SourceError> {
        // One at the end of a timeline would keep that from being opened. The others turn up as they are read.
        let mut ended = BTreeSet::new();
        for index in (0..listing.segments.len()).rev() {
            let (id, file) = &listing.segments[index];
            match (!ended.contains(&id.timeline)).then(|| file.header()) {
                Some(Ok(Some(header))) if header.geometry != cluster.geometry => {
                    self.problems.push(cluster.mixed_with(&file.label, header.geometry));
                    listing.segments.remove(index);
                }
                Some(Ok(Some(header))) if Some(header.address) == id.start(cluster.geometry) => {
                    let is_copy = |(other, _): &(_, _)| other == id;
                    ended.extend((!listing.segments[..index].last().is_some_and(is_copy)).then_some(id.timeline));
                }
                _ => {}
            }
        }
        let (timelines, listing): (BTreeSet<Timeline>, _) = (listing.timelines().collect(), Arc::new(listing));
        for &timeline in &timelines {
            let missing = || SourceError::NoHistory { timeline, places: listing.places.clone() };
            let is_first = timelines.first() == Some(&timeline);
            let history = listing
                .history(timeline)
                .and_then(|it| it.or(is_first.then(|| History::unknown(timeline))).ok_or_else(missing));
            let history = history.map_err(|error| self.problems.push(error)).unwrap_or(History::unknown(timeline));
            let fork = history.span(timeline).map_or(Lsn(0), |span| cluster.geometry.segment_start(span.start));
            let mut source = match Source::along(&listing, cluster, history, None) {
                Err(SourceError::NoTimeline { .. }) => continue,
                source => source?,
            };
            (source.reads_past_holes, source.archive.is_read_once) = (true, true);
            // From the segment before, so that the record which leads into the first is checked too.
            let segments = &source.archive.segments;
            let start = segments.range(..fork).next_back().or(segments.first_key_value()).map(|(start, _)| *start);
            self.sources.push((source, start.unwrap_or_default()));
        }
        Ok(())
    }
}

impl Listing {
    /// By a vote among a few segments of each folder, with a file of each.
    fn clusters(&self) -> Result<BTreeMap<Major, (Geometry, Arc<str>)>, SourceError> {
        let mut folders = BTreeMap::<_, Vec<_>>::new();
        // pgBackRest and Barman have a folder for each 4 GB, within that of the cluster.
        for (_, file) in &self.segments {
            let is_by_name = |folder: &&Path| folder.file_name().is_some_and(|name| name.len() == 16);
            folders
                .entry(Path::new(&*file.label).ancestors().skip(1).find(|it| !is_by_name(it)))
                .or_default()
                .push(file);
        }
        let mut votes = Vec::new();
        for files in folders.values() {
            for nth in BTreeSet::from([0, 1, 2, 3, 4].map(|quarter| (files.len() - 1) * quarter / 4)) {
                let header = files[nth].header().ok().flatten();
                votes.extend(header.map(|header| (header.geometry, Arc::clone(&files[nth].label))));
                files[nth].expect(false);
            }
        }
        if votes.is_empty() {
            votes.push(self.geometry()?);
        }
        let mut ranked = votes.clone();
        // The last of each major stays.
        ranked.reverse();
        ranked.sort_by_key(|(geometry, _)| votes.iter().filter(|(other, _)| other == geometry).count());
        Ok(ranked.into_iter().map(|vote| (vote.0.major, vote)).collect())
    }
}
