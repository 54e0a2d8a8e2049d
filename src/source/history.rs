//! Which timeline each LSN is on. PostgreSQL's counterpart: access/transam/timeline.c.

use super::SourceError;
use crate::base::{Lsn, Timeline};

#[derive(Debug, Clone)]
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
        let mut history = Self::unknown(timeline);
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
            let entry = entry
                .filter(follows)
                .ok_or_else(|| SourceError::BadHistory { file: file.to_owned(), line: index + 1 })?;
            history.ancestors.push(entry);
        }
        Ok(history)
    }

    pub fn timeline_at(&self, lsn: Lsn) -> Timeline {
        self.ancestors.iter().find(|(_, end)| lsn < *end).map_or(self.timeline, |(ancestor, _)| *ancestor)
    }
}
