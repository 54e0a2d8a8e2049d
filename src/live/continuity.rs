//! Checks that the log is still the one that was read, by looking again for the last commit.
//!
//! Timelines do not always tell: a server that is restored, or a standby that is started as a primary, writes other
//! records at the same LSNs under the same number.

use std::collections::VecDeque;
use std::ops::Range;

use crate::base::{Lsn, Major, Malformed, Timestamp};
use crate::state::Delivered;
use crate::wal::{Content, Records};

pub(super) struct ContinuityCheck {
    /// The end and the time of a record that has to come.
    expected: Option<(Lsn, Timestamp)>,
}

impl ContinuityCheck {
    /// For a run that starts reading at `redo`.
    pub fn new(delivered: &VecDeque<Delivered>, redo: Lsn) -> Self {
        let last = delivered.iter().rfind(|one| one.time != Timestamp(0)).filter(|one| one.end > redo);
        Self { expected: last.map(|one| (one.end, one.time)) }
    }

    /// Where a new connection is to start so as to show again the `last` record that ended a transaction, unless that
    /// is before `floor`.
    pub fn summon(&mut self, last: Option<(Range<Lsn>, Timestamp)>, floor: Lsn) -> Option<Lsn> {
        let (record, time) = last.filter(|(record, _)| self.expected.is_none() && record.start >= floor)?;
        self.expected = Some((record.end, time));
        Some(record.start)
    }

    /// Reading goes on from `read`, so nothing earlier can be expected.
    pub fn excuse(&mut self, read: Lsn) {
        self.expected.take_if(|(end, _)| *end <= read);
    }

    /// Fails with the LSN of a record that is in the place of the one that was expected.
    pub fn observe(&mut self, records: &Records, major: Major) -> Result<(), Lsn> {
        let Some((end, time)) = self.expected.take_if(|(end, _)| *end <= records.span().end) else { return Ok(()) };
        let Some(record) = records.iter().find(|record| record.end >= end) else { return Ok(()) };
        let is_it = record.parsed::<_, Malformed>(major, |_, content| {
            Ok(matches!(content, Content::Outcome(it) if it.origin.map_or(it.time, |(_, time)| time) == time))
        });
        if record.end == end && is_it == Ok(true) { Ok(()) } else { Err(record.lsn) }
    }
}
