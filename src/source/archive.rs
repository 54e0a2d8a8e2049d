//! The stored segments that lie on one timeline's history, made ready on the pool ahead of the reader.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use super::segment::{Candidate, Cluster, Segment};
use super::{History, Listing, SourceError};
use crate::base::{Lsn, Pool};

/// How many segments are downloaded ahead at least, since that waits on the network and not on a core.
const DOWNLOADS: usize = 8;

pub(super) struct Archive {
    cluster: Arc<Cluster>,
    /// By their first LSN.
    pub segments: BTreeMap<Lsn, Arc<Segment>>,
    /// The segments that were last read or prepared.
    recent: VecDeque<Lsn>,
    /// The segment being read, and how many were read in a row before it.
    run: Option<(Lsn, usize)>,
    /// No second pass will come, so nothing is kept for one.
    pub is_read_once: bool,
}

impl Archive {
    pub fn new(listing: &Listing, cluster: &Arc<Cluster>, history: &History) -> Result<Self, SourceError> {
        let geometry = cluster.geometry;
        let mut copies = BTreeMap::<_, Vec<_>>::new();
        for (id, file) in &listing.segments {
            let (Some(start), Some(span)) = (id.start(geometry), history.span(id.timeline)) else { continue };
            // A timeline's first segment starts with a copy of its parent's, so it is good from its first byte.
            if span.start < geometry.segment_end(start) && start < span.end {
                let limit = geometry.segment_size.min(span.end.0 - start.0);
                copies.entry(start).or_default().push(Candidate { file: Arc::clone(file), limit });
            }
        }
        let segment = |(start, copies)| {
            (start, Arc::new(Segment::new(start, history.timeline_of_segment(geometry, start), copies, cluster)))
        };
        let mut segments: BTreeMap<_, _> = copies.into_iter().map(segment).collect();
        // The server makes and renames segments ahead of need.
        while let Some(last) = segments.last_entry()
            && last.get().is_unused()?
        {
            last.remove();
        }
        Ok(Self { cluster: Arc::clone(cluster), segments, recent: VecDeque::new(), run: None, is_read_once: false })
    }

    /// Sets the pool to work on the segments after the first of `span`, and works along until that one is ready.
    pub fn prepare(&mut self, pool: &Pool, span: Range<Lsn>) {
        let geometry = self.cluster.geometry;
        let start = geometry.segment_start(span.start);
        // Searches jump about, so the distance grows only as reading goes straight on.
        let run = match self.run {
            Some((current, _)) if current == start => return,
            Some((current, run)) if geometry.segment_end(current) == start => 2 * run + 1,
            _ => 0,
        };
        let window = pool.jobs().max(DOWNLOADS);
        self.run = Some((start, run.min(window)));
        let wanted = self.segments.range(start..span.end.max(Lsn(start.0 + 1))).take(1 + run.min(window));
        for (distance, (&lsn, segment)) in wanted.enumerate() {
            segment.request();
            if (1..=pool.jobs()).contains(&distance) && pool.jobs() > 1 {
                let segment = Arc::clone(segment);
                pool.spawn(move || segment.prepare());
            }
            self.recent.retain(|&other| other != lsn);
            self.recent.push_back(lsn);
            let evicted = match self.is_read_once {
                true => (self.recent.len() > window + 3).then(|| self.recent.pop_front()).flatten(),
                false => self.cluster.spool.evict(&mut self.recent, window + 3),
            };
            evicted.and_then(|old| self.segments.get(&old)).inspect(|old| old.close());
        }
        if let Some(segment) = self.segments.get(&start) {
            while segment.is_being_prepared() && pool.help() {}
        }
    }
}
