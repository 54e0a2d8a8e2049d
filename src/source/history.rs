//! Which timeline each LSN is on. PostgreSQL's counterpart: access/transam/timeline.c.

use std::ops::Range;

use super::SourceError;
use crate::base::{Lsn, Timeline};
use crate::wal::Geometry;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct History {
    pub timeline: Timeline,
    /// Each ancestor, oldest first, with the LSN at which the next branched off.
    pub ancestors: Vec<(Timeline, Lsn)>,
}

impl History {
    /// For timeline 1, or WAL that is all of one timeline.
    pub fn unknown(timeline: Timeline) -> Self {
        Self { timeline, ancestors: Vec::new() }
    }

    pub fn parse(timeline: Timeline, text: &[u8], file: &str) -> Result<Self, SourceError> {
        let (mut history, bad) =
            (Self::unknown(timeline), |line| SourceError::BadHistory { file: file.to_owned(), line });
        for (index, line) in String::from_utf8_lossy(text).lines().map(str::trim).enumerate() {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let mut words = line.split_whitespace();
            let entry =
                words.next().and_then(|parent| Some((Timeline(parent.parse().ok()?), words.next()?.parse().ok()?)));
            let follows = |&(parent, _): &(Timeline, Lsn)| {
                parent < timeline && history.ancestors.last().is_none_or(|last| last.0 < parent)
            };
            history.ancestors.push(entry.filter(follows).ok_or_else(|| bad(index + 1))?);
        }
        if history.ancestors.is_empty() && timeline > Timeline(1) {
            return Err(bad(1));
        }
        // A recovery that stopped early can branch off before its parent did, and then has nothing of the parent's.
        let mut limit = Lsn::MAX;
        for (_, end) in history.ancestors.iter_mut().rev() {
            limit = limit.min(*end);
            *end = limit;
        }
        Ok(history)
    }

    /// Each timeline with its part of the log, oldest first.
    fn spans(&self) -> impl Iterator<Item = (Timeline, Range<Lsn>)> {
        let ends = self.ancestors.iter().copied().chain([(self.timeline, Lsn::MAX)]);
        ends.scan(Lsn(0), |start, (timeline, end)| Some((timeline, std::mem::replace(start, end)..end)))
    }

    /// The part of the log that is on `timeline`.
    pub fn span(&self, timeline: Timeline) -> Option<Range<Lsn>> {
        self.spans().find(|(other, _)| *other == timeline).map(|(_, span)| span)
    }

    pub fn has(&self, timeline: Timeline) -> bool {
        self.span(timeline).is_some()
    }

    /// Whether the point `lsn` of `timeline` is on this history.
    pub fn holds(&self, timeline: Timeline, lsn: Lsn) -> bool {
        self.span(timeline).is_some_and(|span| (span.start..=span.end).contains(&lsn))
    }

    /// The history of one of its timelines, as if that had gone on.
    pub fn up_to(&self, timeline: Timeline) -> Self {
        Self { timeline, ancestors: self.ancestors.iter().copied().filter(|(other, _)| *other < timeline).collect() }
    }

    /// Up to where the two are the same log; `None` if they share no timeline.
    pub fn fork(&self, other: &Self) -> Option<Lsn> {
        let shared = |(timeline, own): (Timeline, Range<Lsn>)| {
            let theirs = other.span(timeline)?;
            // Two standbys that are promoted apart take the same number. A start of zero is one that is not known.
            (own.start == theirs.start || own.start.min(theirs.start) == Lsn(0)).then(|| own.end.min(theirs.end))
        };
        self.spans().filter_map(shared).last()
    }

    /// The one in the name of the segment that holds `lsn`. A timeline's first segment starts with a copy of its
    /// parent's, so the last byte decides.
    pub fn timeline_of_segment(&self, geometry: Geometry, lsn: Lsn) -> Timeline {
        self.timeline_at(Lsn(geometry.segment_end(lsn).0 - 1))
    }

    pub fn timeline_at(&self, lsn: Lsn) -> Timeline {
        self.ancestors.iter().find(|(_, end)| lsn < *end).map_or(self.timeline, |(ancestor, _)| *ancestor)
    }
}

#[cfg(any(test, fuzzing))]
mod tests {
    use super::*;
    use crate::base::fuzz::{fuzz, fuzzed};

    fuzzed!(manifests: a_damaged_history_is_refused_or_has_each_lsn_on_one_timeline);
    fn a_damaged_history_is_refused_or_has_each_lsn_on_one_timeline() {
        let samples =
            ["1\t0/9000000\tno recovery target\n\n# note\n3\tA/FF000028\tat restore point \"x\"\n", "1 0/8\n2 0/4"];
        fuzz(&samples, 5000, |_, bytes| {
            let Ok(history) = History::parse(Timeline(4), bytes, "file") else { return false };
            for &(timeline, end) in &history.ancestors {
                assert!(history.holds(history.timeline_at(end), end));
                assert_eq!(history.up_to(timeline).fork(&history), Some(end));
            }
            true
        });
    }
}
