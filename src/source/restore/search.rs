//! Finds out what a command can give, since it cannot list its archive.
//!
//! One segment is looked for near a known point of the log, and from there the archive's two ends, by doubling and
//! halving. A segment between them is fetched when it is read.
//!
//! Invariant: a segment between the ends that the command does not give is an error, and never the end of the log.

use std::sync::{Arc, Mutex};

use super::Restorer;
use crate::base::{Lsn, Major, Set, Timeline, lock};
use crate::source::file::{File, Home};
use crate::source::{History, Landmark, Listing, Name, Request, SourceError};
use crate::wal::Geometry;

/// So many segments in a row have to be missing for the archive to end there.
const END_GAP: u64 = 4;

/// The names that the command has given before, so that a run that lists the WAL again need not fetch them again.
pub(crate) type Restored = Mutex<Set<String>>;

struct Search<'a> {
    restorer: Arc<Restorer>,
    restored: &'a Restored,
    listing: &'a mut Listing,
}

pub(in crate::source) fn add_to(
    listing: &mut Listing,
    command: &str,
    request: &Request<'_>,
) -> Result<(), SourceError> {
    let (spool, state) = (Arc::clone(&listing.spool), Mutex::default());
    let restorer = Arc::new(Restorer { command: command.into(), temp_dir: request.temp_dir.into(), spool, state });
    let mut search = Search { restorer, restored: request.restored, listing };
    let own = search.listing.geometry().ok().map(|(geometry, _)| geometry);
    let first = search.listing.segments.first().zip(own).and_then(|((id, _), own)| Some((id.timeline, id.start(own)?)));
    let near = request.landmark.map(|Landmark { timeline, lsn, .. }| (timeline, lsn));
    let (timeline, lsn) =
        first.or(near).unwrap_or((request.timeline.unwrap_or(Timeline(1)), request.from.unwrap_or(Lsn(0))));
    // The server looks for the newest in the same way.
    let mut newest = timeline.0.max(2) - 1;
    while let Some(next) = newest.checked_add(1).map(|next| (next, format!("{next:08X}.history")))
        && (search.add_if_there(&next.1)?
            || next.0 <= timeline.0.max(request.timeline.map_or(0, |it| it.0.min(timeline.0 + 100))))
    {
        newest = next.0;
    }
    let history =
        |timeline| Ok::<_, SourceError>(search.listing.history(timeline)?.unwrap_or(History::unknown(timeline)));
    let (near, wanted) = (history(timeline)?, history(request.timeline.unwrap_or(Timeline(newest)))?);
    let lsn = wanted.fork(&near).map_or(lsn, |fork| lsn.min(Lsn(fork.0.saturating_sub(1))));
    let points = [lsn].into_iter().chain(request.from).chain(first.and(request.landmark).map(|it| it.lsn));
    let any = search.find_any(&wanted, points.clone(), own)?;
    // A name that was made for another size of segment may have led far from the point.
    let nearest = any.map(|(geometry, _)| search.find_any(&wanted, points, Some(geometry))).transpose()?.flatten();
    match nearest.or(any) {
        Some((geometry, found)) => search.add_around(&wanted, geometry, found),
        None if own.is_some() => Ok(()),
        None => {
            let refused = &lock(&search.restorer.state).refused;
            let usual = segment_name(&wanted, geometry_of(16 << 20), lsn.0 / (16 << 20));
            let (name, said) = refused.get_key_value(&usual).or(refused.iter().max()).unzip();
            let cause = format!(
                "it gives no segment near LSN {lsn}; for this one {}",
                said.map_or("it was not asked", |said| said)
            );
            Err(SourceError::NothingRestored { name: name.cloned().unwrap_or(usual), cause })
        }
    }
}

fn geometry_of(segment_size: u64) -> Geometry {
    Geometry { segment_size, ..Geometry::usual(Major(0), 0) }
}

fn segment_name(history: &History, geometry: Geometry, number: u64) -> String {
    let start = Lsn(number.saturating_mul(geometry.segment_size));
    geometry.segment_name(history.timeline_of_segment(geometry, start), start)
}

impl Search<'_> {
    fn has(&self, name: &str) -> Result<bool, SourceError> {
        let is_there = lock(self.restored).contains(name) || self.restorer.fetch(name)?.is_ok();
        lock(self.restored).extend(is_there.then(|| name.to_owned()));
        Ok(is_there)
    }

    fn file(&self, name: &str) -> Option<File> {
        let home = Home::Command(Arc::clone(&self.restorer), name.into());
        Some(self.listing.file(Name::parse(name)?, format!("{name} from --restore-command").into(), home))
    }

    fn add_if_there(&mut self, name: &str) -> Result<bool, SourceError> {
        let is_there = self.has(name)?;
        self.file(name).filter(|_| is_there).map_or(Ok(false), |file| self.listing.add(file).map(|()| true))
    }

    /// The number of a segment near one of `points`. The names depend on the segments' size, which may be unknown.
    fn find_any(
        &self,
        history: &History,
        points: impl Iterator<Item = Lsn>,
        known: Option<Geometry>,
    ) -> Result<Option<(Geometry, u64)>, SourceError> {
        let sizes = known.map_or([24, 20, 26, 25, 27, 28, 29, 30, 21, 22, 23].map(|bits| 1 << bits).to_vec(), |it| {
            vec![it.segment_size]
        });
        for lsn in points {
            // An archive lags a little behind its server, and may begin long after a saved catalog.
            for distances in [&[0, -1, -2, 1][..], &[-4, 2, -8, 4, -32, 16, -128, 64, -512, 256, 1024, 4096]] {
                for &size in sizes.iter().take(if distances.len() > 4 { 2 } else { usize::MAX }) {
                    for number in distances.iter().filter_map(|&distance| (lsn.0 / size).checked_add_signed(distance)) {
                        let name = segment_name(history, geometry_of(size), number);
                        if let Some(found) = self.has(&name)?.then(|| self.locate(&name)).transpose()?.flatten() {
                            return Ok(Some(found));
                        }
                    }
                }
            }
        }
        Ok(None)
    }

    fn locate(&self, name: &str) -> Result<Option<(Geometry, u64)>, SourceError> {
        let header = self.file(name).map(|file| file.header()).transpose()?.flatten();
        Ok(header.map(|header| (header.geometry, header.address.0 / header.geometry.segment_size)))
    }

    fn add_around(&mut self, history: &History, geometry: Geometry, found: u64) -> Result<(), SourceError> {
        /// 256 TB of the usual segments: a command that has no end gives the same file for any name.
        const MAX_DISTANCE: u64 = 1 << 24;
        let name = |number| segment_name(history, geometry, number);
        let mut ends = [found; 2];
        for (end, sign) in ends.iter_mut().zip([-1, 1]) {
            let number = |distance: u64| found.checked_add_signed(sign * distance.cast_signed());
            let has = |distance| number(distance).map_or(Ok(false), |number| self.has(&name(number)));
            let mut there = 0;
            'onward: loop {
                let mut step = 1;
                while has(there + step)? {
                    (there, step) = (there + step, step * 2);
                    if there > MAX_DISTANCE {
                        let cause =
                            "it gives a file for any name; it has to fail for one that is not in the archive".into();
                        return Err(SourceError::Restore { name: name(number(there).unwrap_or_default()), cause });
                    }
                }
                while step > 1 {
                    step /= 2;
                    there += if has(there + step)? { step } else { 0 };
                }
                for beyond in there + 2..=there + END_GAP {
                    if has(beyond)? {
                        there = beyond;
                        continue 'onward;
                    }
                }
                break *end = number(there).unwrap_or(found);
            }
        }
        // A hole is no error where a file that was named fills it.
        let listed: Set<_> = self
            .listing
            .segments
            .iter()
            .filter_map(|(id, _)| Some(geometry.segment_name(id.timeline, id.start(geometry)?)))
            .collect();
        for name in (ends[0]..=ends[1]).map(name) {
            let is_refused = lock(&self.restorer.state).refused.contains_key(&name);
            let is_needless = is_refused && listed.contains(&name);
            self.file(&name).filter(|_| !is_needless).map_or(Ok(()), |file| self.listing.add(file))?;
        }
        Ok(())
    }
}
