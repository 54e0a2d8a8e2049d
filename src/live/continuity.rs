//! Checks that the log is still the one that was read, by looking again for the last commit.
//!
//! Timelines do not always tell: a server that is restored, or a standby that is started as a primary, writes other
//! records at the same LSNs under the same number.

use std::ops::Range;

use crate::base::{Lsn, Timestamp};
use crate::state::Delivered;
use crate::wal::{Content, Record};

pub(super) struct ContinuityCheck {
    /// The last record that ended a transaction, and its time.
    last: Option<(Range<Lsn>, Timestamp)>,
    /// The end and the time of a record that has to come.
    expected: Option<(Lsn, Timestamp)>,
}

impl ContinuityCheck {
    /// For a run that starts reading at `redo`.
    pub fn new(delivered: &[Delivered], redo: Lsn) -> Self {
        let last = delivered.iter().rfind(|one| one.time != Timestamp(0)).filter(|one| one.end > redo);
        Self { last: None, expected: last.map(|one| (one.end, one.time)) }
    }

    /// Where a new connection is to start so as to show the last commit again, unless that is before `floor`.
    pub fn summon(&mut self, floor: Lsn) -> Option<Lsn> {
        let (record, time) =
            self.last.as_ref().filter(|(record, _)| self.expected.is_none() && record.start >= floor)?;
        self.expected = Some((record.end, *time));
        Some(record.start)
    }

    /// Reading goes on from `read`, so nothing earlier can be expected.
    pub fn excuse(&mut self, read: Lsn) {
        self.expected.take_if(|(end, _)| *end <= read);
    }

    /// False if this record is in the place of the one that was expected.
    #[inline]
    pub fn observe(&mut self, record: Record<'_>, content: &Content<'_>) -> bool {
        let time = match content {
            Content::Outcome(outcome) => Some(outcome.origin.map_or(outcome.time, |(_, time)| time)),
            _ => None,
        };
        if let Some(time) = time {
            self.last = Some((record.lsn..record.end, time));
        }
        let expected = self.expected.take_if(|(end, _)| *end <= record.end);
        expected.is_none_or(|(end, then)| (end, Some(then)) == (record.end, time))
    }
}
