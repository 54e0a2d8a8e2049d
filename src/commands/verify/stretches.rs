//! Reads one timeline to its end, going on after whatever is wrong.

use std::ops::Range;
use std::sync::Arc;

use super::{Kind, Problems};
use crate::base::{Lsn, Pool, Timestamp};
use crate::plan::damage::resumes_at;
use crate::run::observer::Progress;
use crate::run::{Error, Options, Phase};
use crate::source::{Beyond, History, Source, SourceError};
use crate::wal::{ChunkProcessor, Content, Failure, Fault, Feed, Geometry, Reader, Record, Records, WalError};

/// Records that are all sound.
pub(super) struct Stretch {
    pub span: Range<Lsn>,
    pub last_commit: Option<Timestamp>,
}

pub(super) struct Branch {
    pub geometry: Geometry,
    pub history: History,
    pub stretches: Vec<Stretch>,
    /// Those on the timeline itself.
    pub records: u64,
}

/// Each record is checked as it is read, so all that is left is to count them and to look at a chunk's last commit.
struct Count {
    geometry: Geometry,
    from: Lsn,
}

impl ChunkProcessor for Count {
    type Digest = (u64, Option<Timestamp>);

    fn keeps(&self, record: Record<'_>) -> bool {
        record.lsn >= self.from || record.is_outcome()
    }

    fn digest(&self, records: &Records) -> Self::Digest {
        let time = |record: Record<'_>| {
            let time = record.parsed(self.geometry.major, |_, content| match content {
                Content::Outcome(outcome) if outcome.verdict.commits() => {
                    Ok::<_, Failure<WalError>>(Some(outcome.time))
                }
                _ => Ok(None),
            });
            time.ok().flatten()
        };
        let count = records.iter().filter(|record| record.lsn >= self.from).count() as u64;
        (count, records.iter().rev().filter(|record| record.is_outcome()).find_map(time))
    }
}

impl Branch {
    pub fn read(
        mut source: Source,
        start: Lsn,
        pool: &Pool,
        options: &Options,
        problems: &mut Problems,
    ) -> Result<Self, Error> {
        let (geometry, history) = (source.geometry(), source.history().clone());
        let count = Arc::new(Count { geometry, from: history.span(history.timeline).map_or(start, |span| span.start) });
        let mut progress = Progress::new(options, Phase::Decoding, start..source.upper_bound());
        let (mut branch, mut next) = (Self { geometry, history, stretches: Vec::new(), records: 0 }, Some(start));
        while let Some(start) = next.take() {
            let (mut reader, mut last_commit) =
                (Reader::processing(&mut source, pool, start, Lsn::MAX, Arc::clone(&count)), None);
            let failure = loop {
                match reader.next_piece() {
                    Ok(Some(piece)) => {
                        let (records, time) = piece.digest.unwrap_or_else(|| count.digest(&piece.records));
                        (branch.records, last_commit) = (branch.records + records, time.or(last_commit));
                        progress.at(reader.position());
                    }
                    ended => break ended.err(),
                }
            };
            let (end, reach, ending) = (reader.position(), reader.reach(), reader.ending());
            branch.stretches.extend((start < end).then_some(Stretch { span: start..end, last_commit }));
            match failure {
                Some(error) => next = after(error, &source, (start, end, reach), problems)?,
                None => check_end(&source, (end, reach), ending.unwrap_or(Fault::Cut), problems),
            }
        }
        Ok(branch)
    }
}

/// Notes what stopped a reader, and returns where to go on.
fn after(
    error: WalError,
    source: &Source,
    (start, end, reach): (Lsn, Lsn, Lsn),
    problems: &mut Problems,
) -> Result<Option<Lsn>, Error> {
    let (geometry, resumes) = (source.geometry(), resumes_at(&error, source, end));
    // The segment that could not be opened is the one after the last page that was read.
    let unread = Lsn(reach.0.next_multiple_of(geometry.segment_size));
    let (kind, at) = match &error {
        WalError::Missing { segment, lsn, .. } => {
            let last =
                resumes.flatten().map(|next| source.segment_name(Lsn(next.0 - 1))).filter(|last| last != segment);
            let message = match last {
                Some(last) => format!("the segments from {segment} to {last} are missing"),
                None => format!("segment {segment}, which holds LSN {lsn}, is missing"),
            };
            problems.add(Kind::Hole, message);
            return Ok(resumes.flatten());
        }
        WalError::OtherCluster { .. } => (Kind::Foreign, unread),
        WalError::Source(inner) => match inner.downcast_ref() {
            Some(SourceError::Mixed { .. }) => (Kind::Foreign, unread),
            Some(SourceError::Restore { .. }) => (Kind::Hole, unread),
            // That says nothing about the archive.
            Some(SourceError::Bucket { .. } | SourceError::Spool { .. } | SourceError::NoPassphrase { .. }) => {
                return Err(error.into());
            }
            _ => (Kind::Damage, unread),
        },
        WalError::Recycled { .. } => (Kind::Damage, geometry.segment_start(reach).max(start)),
        _ => (Kind::Damage, unread),
    };
    problems.add_error(kind, &error);
    let next = resumes.unwrap_or_else(|| source.segment_from(geometry.segment_end(at)));
    Ok(next.filter(|&next| next > start).or_else(|| next.and(source.segment_from(geometry.segment_end(start)))))
}

/// To a reader any fault with nothing sound after it is the end of the log. But an archived segment is a whole one.
fn check_end(source: &Source, (end, reach): (Lsn, Lsn), fault: Fault, problems: &mut Problems) {
    let geometry = source.geometry();
    let is_fork = source.has_later_timeline() && fault.is_unwritten();
    let has_more = geometry.segment_start(reach) < reach || source.segment_from(reach).is_some();
    match (source.beyond(end, reach, fault), source.archived_file(reach).filter(|_| has_more && !is_fork)) {
        (Some(Beyond::Unreadable { file, cause }), _) => problems.add(Kind::Damage, format!("{file}: {cause}")),
        (_, Some(file)) if fault.is_unwritten() => {
            let causes = "it has lost its end, or was copied from pg_wal before the server had finished it";
            problems.add(Kind::Damage, format!("{file}: it has nothing from LSN {end} on; {causes}"));
        }
        (_, Some(file)) => {
            problems.add(Kind::Damage, format!("{file}: it is sound only up to LSN {end}, where {fault}"))
        }
        (Some(Beyond::Warning(warning)), _) => problems.add(Kind::Damage, warning),
        (None, None) => {}
    }
}
