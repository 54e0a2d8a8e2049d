//! WAL volume over time. Only commits, aborts and checkpoints have a time, so a record counts for the next of those.

use std::time::Duration;

use jiff::tz::TimeZone;

use super::totals::{Line, Totals};
use crate::base::{Map, Timestamp};
use crate::commands::operation::local_time;
use crate::wal::{Content, Locator, Record};

pub(super) type ByFile = Map<Option<Locator>, Totals>;

pub(super) struct Intervals {
    /// In microseconds.
    length: i64,
    /// The start of the one at hand, and what it has so far.
    current: Option<(i64, ByFile)>,
    /// Since the last record that had a time.
    waiting: ByFile,
    lines: Vec<Line>,
}

pub(super) fn has_time(record: Record<'_>) -> bool {
    record.is_outcome() || record.is_checkpoint()
}

pub(super) fn time_of(content: &Content<'_>) -> Option<Timestamp> {
    match content {
        Content::Outcome(outcome) => Some(outcome.time),
        Content::Checkpoint(checkpoint) => Some(checkpoint.time),
        _ => None,
    }
}

impl Intervals {
    pub fn new(length: Duration) -> Self {
        let length = i64::try_from(length.as_micros()).unwrap_or(i64::MAX).max(1);
        Self { length, current: None, waiting: ByFile::default(), lines: Vec::new() }
    }

    #[inline]
    pub fn add(&mut self, file: Option<Locator>, totals: Totals) {
        *self.waiting.entry(file).or_default() += totals;
    }

    /// `tables` gives the lines that an interval has under it.
    pub fn reach(&mut self, time: Timestamp, tables: impl Fn(&ByFile) -> Vec<Line>) {
        // A time may be a little behind the one before.
        if self.current.as_ref().is_none_or(|(start, _)| time.0 >= start.saturating_add(self.length)) {
            self.close(tables);
            let moment = jiff::Timestamp::from_microsecond(time.unix_micros()).unwrap_or_default();
            let local = time.0.saturating_add(i64::from(TimeZone::system().to_offset(moment).seconds()) * 1_000_000);
            self.current = Some((time.0.saturating_sub(local.rem_euclid(self.length)), ByFile::default()));
        }
        self.settle();
    }

    fn settle(&mut self) {
        if let Some((_, files)) = &mut self.current {
            std::mem::take(&mut self.waiting)
                .into_iter()
                .for_each(|(file, totals)| *files.entry(file).or_default() += totals);
        }
    }

    fn close(&mut self, tables: impl Fn(&ByFile) -> Vec<Line>) {
        if let Some((start, files)) = self.current.take().filter(|(_, files)| !files.is_empty()) {
            let name = local_time(Timestamp(start)).to_string().replace(".000000", "");
            self.lines.push(Line { parts: tables(&files), ..Line::new(name, files.values().copied().sum()) });
        }
    }

    /// Those that have records, oldest first.
    pub fn finish(&mut self, tables: impl Fn(&ByFile) -> Vec<Line>) -> Vec<Line> {
        self.settle();
        self.close(&tables);
        if !self.waiting.is_empty() {
            let totals = self.waiting.values().copied().sum();
            self.lines.push(Line { parts: tables(&self.waiting), ..Line::new("no time", totals) });
        }
        std::mem::take(&mut self.lines)
    }
}
