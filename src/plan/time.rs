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
        let start = source.segment_from(middle).filter(|&start| start < high);
        // A large transaction fills segments with no commit. One that cannot be read is left to the scan below.
        let first = start.and_then(|start| first_time(source, pool, start, high));
        match start.filter(|_| first.is_some_and(|first| first.0 < time.0.saturating_sub(DISORDER_MICROS))) {
            Some(start) => low = start,
            None => high = middle,
        }
    }
    let (mut lsn, mut is_covered) = (None, false);
    loop {
        let scanned = scan(source, pool, low, Lsn::MAX, |at, found, is_commit| {
            is_covered |= found < time;
            lsn = (is_commit && found >= time).then_some(at);
            if lsn.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        // Backup tools expire the WAL between old backups. Such a hole does not matter to a time after it.
        if let Err(WalError::Missing { lsn: hole, .. }) = scanned
            && let Some(next) = source.segment_from(hole)
            && starts_before(source, pool, next, time)
        {
            low = next;
            continue;
        }
        return Ok(Found { lsn: lsn.unwrap_or(scanned?), is_covered });
    }
}

fn first_time(source: &mut Source, pool: &Pool, from: Lsn, until: Lsn) -> Option<Timestamp> {
    let mut first = None;
    _ = scan(source, pool, from, until, |_, time, _| {
        first = Some(time);
        ControlFlow::Break(())
    });
    first
}

/// Whether the WAL from `from` shows that it began before `time`.
fn starts_before(source: &mut Source, pool: &Pool, from: Lsn, time: Timestamp) -> bool {
    let mut is_before = false;
    _ = scan(source, pool, from, Lsn::MAX, |_, found, is_commit| {
        // A checkpoint's time is rounded down to the second.
        is_before = found.0.saturating_add(if is_commit { 0 } else { 1_000_000 }) < time.0;
        if is_before || is_commit { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    is_before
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
