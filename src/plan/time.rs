//! Turns a time into one LSN, once. Commit times are not monotonic, so they are never compared again.

use std::ops::ControlFlow;
use std::sync::Arc;

use crate::base::{Lsn, Pool, Timestamp};
use crate::source::Source;
use crate::wal::{Content, Feed, Reader, Record, Rmgr, Skim, Summary, WalError};

/// How far out of order commit times may be without the answer depending on which segments are at hand.
const DISORDER_MICROS: i64 = 60_000_000;

pub(super) struct Found {
    pub lsn: Lsn,
    /// Whether the WAL at hand shows anything from before the time.
    pub is_covered: bool,
}

/// The start of the first commit record with `time` or a later one; the end of the log if there is none.
pub(super) fn first_commit_from(source: &mut Source, pool: &Pool, time: Timestamp) -> Result<Found, WalError> {
    let geometry = source.geometry();
    let (mut low, mut high) = (source.segment_from(Lsn(0)).unwrap_or_default(), source.upper_bound());
    while high.0 - low.0 > geometry.segment_size {
        let middle = geometry.segment_start(Lsn(low.0.midpoint(high.0)));
        // A large transaction fills segments with no commit. One that cannot be read is left to the scan below.
        let mut first = None;
        let _ = scan(source, pool, middle, high, |_, time, _| {
            first = Some(time);
            ControlFlow::Break(())
        });
        if first.is_some_and(|first| first.0 < time.0.saturating_sub(DISORDER_MICROS)) {
            low = middle
        } else {
            high = middle
        }
    }
    let (mut lsn, mut is_covered) = (None, false);
    let end = scan(source, pool, low, Lsn::MAX, |at, found, is_commit| {
        is_covered |= found < time;
        lsn = (is_commit && found >= time).then_some(at);
        if lsn.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    Ok(Found { lsn: lsn.unwrap_or(end), is_covered })
}

/// Shows the LSN and time of each commit and checkpoint, and whether it is a commit. Returns how far it read.
pub(super) fn scan(
    source: &mut Source,
    pool: &Pool,
    from: Lsn,
    until: Lsn,
    mut each: impl FnMut(Lsn, Timestamp, bool) -> ControlFlow<()>,
) -> Result<Lsn, WalError> {
    let filter = Skim(|record: Record<'_>| record.rmgr() == Rmgr::XACT || record.is_checkpoint(), |_: &Summary| true);
    let mut reader = Reader::processing(source, pool, from, until, Arc::new(filter));
    reader.for_each::<WalError>(|record, _, content| {
        Ok(match content {
            Content::Outcome(outcome) if outcome.verdict.commits() => each(record.lsn, outcome.time, true),
            Content::Checkpoint(checkpoint) if checkpoint.redo >= from => each(record.lsn, checkpoint.time, false),
            _ => ControlFlow::Continue(()),
        })
    })?;
    Ok(reader.position())
}
