//! Reads the WAL to its end, to find from where on it holds every old row.

use std::ops::ControlFlow;
use std::sync::Arc;

use crate::base::{Lsn, Pool, Timestamp};
use crate::plan::damage::resumes_at;
use crate::run::observer::Progress;
use crate::run::{Error, Options, Phase};
use crate::source::Source;
use crate::wal::{Checkpoint, Content, Feed, Reader, Record, Rmgr, Skim, Summary, WalError, WalLevel};

/// Why nothing earlier can be undone.
#[derive(Clone, Copy, PartialEq, Eq, Default, derive_more::Display)]
pub(super) enum Limit {
    #[default]
    #[display("the WAL at hand has no earlier checkpoint")]
    Start,
    #[display("WAL before that is missing or damaged; `walrow verify` says where")]
    Damage,
    #[display("full_page_writes was off before that")]
    NoPageImages,
    #[display("wal_level was minimal before that")]
    Minimal,
}

#[derive(Default)]
pub(super) struct Span {
    /// The checkpoint from whose redo point on every change can be undone.
    pub since: Option<Checkpoint>,
    pub limit: Limit,
    /// From here to the end no record is missing, so that a backup can be brought up to date.
    pub unbroken_from: Lsn,
    pub end: Lsn,
    pub segment_size: u64,
    /// As the WAL last had it. That is the primary's setting, also on a standby.
    pub full_page_writes: Option<bool>,
    /// The first checkpoint, whatever came after it.
    first: Option<Checkpoint>,
    /// The last place where something was lacking.
    floor: Lsn,
    is_minimal: bool,
}

impl Span {
    pub fn read(source: &mut Source, options: &Options) -> Result<Self, Error> {
        let (pool, mut next) = (Pool::new(options.threads()), source.segment_from(Lsn(0)));
        let mut span = Self { segment_size: source.geometry().segment_size, ..Self::default() };
        let mut progress = Progress::new(options, Phase::Decoding, next.unwrap_or_default()..source.upper_bound());
        let filter = Arc::new(Skim(|record: Record<'_>| record.rmgr() == Rmgr::XLOG, |_: &Summary| true));
        while let Some(start) = next.take() {
            (span.floor, span.unbroken_from) = (start, start);
            let mut reader = Reader::processing(source, &pool, start, Lsn::MAX, Arc::clone(&filter));
            let read = reader.for_each::<WalError>(|record, _, content| {
                span.note(record.lsn, content);
                progress.at(record.lsn);
                Ok(ControlFlow::Continue(()))
            });
            span.end = reader.position();
            if let Err(error) = read {
                // A busy server removes its oldest segments while they are read.
                let (limit, resumes) = if Source::is_removed(&error) {
                    (Limit::Start, source.segment_from(source.geometry().segment_end(span.end.max(start))))
                } else {
                    (Limit::Damage, resumes_at(&error, source, span.end).flatten())
                };
                next = Some(resumes.filter(|&resumes| resumes > start).ok_or(error)?);
                span.start_over(span.end, limit);
            }
        }
        Ok(span)
    }

    fn note(&mut self, lsn: Lsn, content: &Content<'_>) {
        let (level, full_page_writes) = match *content {
            Content::Checkpoint(checkpoint) => (checkpoint.wal_level, Some(checkpoint.full_page_writes)),
            Content::WalLevel(level) => (Some(level), None),
            Content::FullPageWrites(is_on) => (None, Some(is_on)),
            _ => return,
        };
        let was_minimal = self.is_minimal;
        self.is_minimal = level.map_or(was_minimal, |level| level == WalLevel::Minimal);
        // A checkpoint has the setting of its redo point, which may have changed before its record was written.
        if !matches!(content, Content::Checkpoint(_)) || self.full_page_writes.is_none() {
            self.full_page_writes = full_page_writes.or(self.full_page_writes);
        }
        if was_minimal || self.is_minimal {
            self.unbroken_from = lsn;
            self.start_over(lsn, Limit::Minimal);
        } else if self.full_page_writes == Some(false) || full_page_writes == Some(false) {
            self.start_over(lsn, Limit::NoPageImages);
        }
        if let Content::Checkpoint(checkpoint) = *content {
            self.first.get_or_insert(checkpoint);
            let is_fit = checkpoint.full_page_writes && !self.is_minimal && self.full_page_writes == Some(true);
            self.since = self.since.or((is_fit && checkpoint.redo >= self.floor).then_some(checkpoint));
        }
    }

    fn start_over(&mut self, lsn: Lsn, limit: Limit) {
        (self.since, self.floor, self.limit) = (None, lsn, limit);
    }

    /// How many bytes a day's WAL takes at the rate so far. `None` if less than ten minutes of it are at hand.
    pub fn bytes_a_day(&self, now: Timestamp) -> Option<u64> {
        let first = self.first?;
        let seconds = u64::try_from(now.0.saturating_sub(first.time.0) / 1_000_000).ok().filter(|&it| it >= 600)?;
        Some(self.end.0.saturating_sub(first.redo.0).saturating_mul(86_400) / seconds)
    }
}

#[test]
fn a_days_wal_is_worked_out_from_ten_minutes_or_more() {
    let (timeline, next_xid) = (crate::base::Timeline(1), crate::base::Xid(3));
    let (redo, time) = (Lsn(1 << 30), Timestamp(0));
    let first = Checkpoint { redo, timeline, full_page_writes: true, wal_level: None, next_xid, time };
    let span = Span { first: Some(first), end: Lsn(3 << 30), ..Span::default() };
    assert_eq!(span.bytes_a_day(Timestamp(599_000_000)), None);
    assert_eq!(span.bytes_a_day(Timestamp(3_600_000_000)), Some(48 << 30));
}
