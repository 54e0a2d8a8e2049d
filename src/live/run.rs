//! One stream, fed by one reader after another, with a pause for its recipient now and then.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use super::continuity::ContinuityCheck;
use super::outlet::REMEMBERED;
use super::pause::{Past, Pause, Written};
use super::restarts::Restarts;
use crate::base::{Lsn, Timestamp};
use crate::catalog::CatalogError;
use crate::decode::stream::Stream;
use crate::run::{Bound, Error, Notice};
use crate::source::History;
use crate::state::{Delivered, SlotState};
use crate::wal::{Content, Failure, Geometry, Reader, WalError};

/// The WAL between pauses while there is more at hand. Each empties the pipeline.
const STRIDE: u64 = 4 << 20;

pub(super) enum End {
    Stopped,
    /// Records were read that the server's new timeline lacks, though nothing came of them. This is at the fork.
    Forked(Box<SlotState>),
}

/// What ends a run from within.
pub(super) enum Exit {
    Ended(End),
    /// The WAL cannot be read, but the stream is sound up to there.
    Unread(WalError),
    Failed(Error),
}

impl From<WalError> for Exit {
    fn from(error: WalError) -> Self {
        Self::Unread(error)
    }
}

impl From<Error> for Exit {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

type OnPause<'a> = &'a mut dyn FnMut(&mut Pause<'_, '_>) -> Result<ControlFlow<(), Duration>, Error>;

pub(super) struct Following<'a> {
    pub stream: Stream<'a>,
    past: Past<'a>,
    on_pause: OnPause<'a>,
    /// Every record that starts before this has been seen.
    pub read: Lsn,
    pub until: Lsn,
    pub until_time: Timestamp,
    next_pause: Lsn,
    /// How long the recipient can go without a pause.
    pub patience: Duration,
    pub server_end: Option<Lsn>,
    pub is_caught_up: bool,
    pub connections: u64,
    time: Option<Timestamp>,
    pub continuity: ContinuityCheck,
}

impl<'a> Following<'a> {
    pub fn new(stream: Stream<'a>, written: &'a dyn Written, on_pause: OnPause<'a>, start: SlotState) -> Self {
        let (until, until_time) = match stream.options.to {
            Some(Bound::Lsn(lsn)) => (lsn, Timestamp(i64::MAX)),
            Some(Bound::Time(time)) => (Lsn::MAX, time),
            None => (Lsn::MAX, Timestamp(i64::MAX)),
        };
        let continuity = ContinuityCheck::new(&written.delivered(), start.restart.redo);
        let (read, restarts) = (start.restart.redo, Restarts::new(Arc::clone(&start.restart)));
        Self {
            stream,
            continuity,
            past: Past { start, restarts, written },
            on_pause,
            read,
            until,
            until_time,
            next_pause: read,
            patience: Duration::ZERO,
            server_end: None,
            is_caught_up: false,
            connections: 0,
            time: None,
        }
    }

    pub fn position(&self) -> Lsn {
        self.read.max(self.past.start.position)
    }

    pub fn history(&self) -> &History {
        &self.past.start.history
    }

    /// Takes all that the reader has for now, which was made to stop at `limit`.
    pub fn take(&mut self, reader: &mut Reader<'_>, limit: Lsn) -> Result<(), Exit> {
        let taken = reader.for_each::<Exit>(|record, body, content| {
            if !self.continuity.observe(record, content) {
                return Err(Failure::other(Error::Rewritten { lsn: record.lsn }));
            }
            match content {
                _ if record.lsn < self.read => return Ok(ControlFlow::Continue(())),
                Content::Outcome(outcome) if outcome.verdict.commits() => {
                    if outcome.time >= self.until_time {
                        self.read = record.lsn;
                        return Err(Failure::other(self.finish()));
                    }
                    self.time = Some(outcome.time);
                }
                Content::Checkpoint(checkpoint) => {
                    self.time = self.time.max(Some(checkpoint.time));
                    self.past.restarts.note_checkpoint(checkpoint.redo, self.stream.level);
                    // Even a short run should move the restart point.
                    self.next_pause = record.lsn;
                }
                _ => {}
            }
            self.stream.record(record, body, content).map_err(|failure| match failure {
                Failure::Malformed(what) => Failure::Malformed(what),
                Failure::Other(error) => Failure::other(*error),
            })?;
            self.read = record.end;
            if record.end >= self.next_pause {
                self.pause().map_err(Failure::other)?;
            }
            Ok(ControlFlow::Continue(()))
        });
        match taken {
            Err(Exit::Unread(error @ WalError::Malformed { .. })) => return Err(Exit::Failed(error.into())),
            Ok(()) | Err(Exit::Unread(_)) => self.read = self.read.max(reader.position().min(limit)),
            Err(exit) => return Err(exit),
        }
        if self.stream.plan.geometry.record_start(self.read) >= self.until { Err(self.finish()) } else { taken }
    }

    pub fn pause(&mut self) -> Result<(), Exit> {
        match self.report(false)? {
            ControlFlow::Continue(patience) => self.patience = patience,
            ControlFlow::Break(()) => return Err(Exit::Ended(End::Stopped)),
        }
        Ok(())
    }

    /// The last pause.
    pub fn finish(&mut self) -> Exit {
        self.report(true).map_or_else(Exit::Failed, |_| Exit::Ended(End::Stopped))
    }

    fn report(&mut self, is_last: bool) -> Result<ControlFlow<(), Duration>, Error> {
        self.stream.replay.drain()?;
        self.next_pause = Lsn(self.read.0.saturating_add(STRIDE));
        let (position, stats) = (self.position(), self.stream.stats(self.read));
        if self.read >= self.past.start.restart.valid_from {
            let horizon = stats.oldest_open.map_or(self.read, |(_, first)| first);
            self.past.restarts.advance(&self.stream, self.read, horizon)?;
        }

        let mut losses = std::mem::take(&mut self.stream.plan.losses);
        losses.extend(self.stream.replay.losses());
        let is_caught_up = std::mem::take(&mut self.is_caught_up);
        let Self { server_end, connections, time, .. } = *self;
        let (stream, past) = (&self.stream, &mut self.past);
        (self.on_pause)(&mut Pause {
            position,
            server_end,
            is_caught_up,
            connections,
            time,
            is_last,
            stats,
            losses,
            stream,
            past,
        })
    }

    pub fn check_cluster(&mut self, geometry: Geometry, holder: &str) -> Result<(), Error> {
        let Geometry { major, system_id: id, .. } = self.stream.plan.geometry;
        if (geometry.major, geometry.system_id) != (major, id) {
            let segment = format!("{} of {holder}", geometry.segment_name(self.stream.plan.timeline, self.read));
            let (lsn, origin) = (self.read, "the saved state".into());
            let (wal_major, wal_id) = (geometry.major, geometry.system_id);
            return Err(CatalogError::OtherCluster { segment, lsn, wal_major, wal_id, origin, major, id }.into());
        }
        self.stream.plan.geometry = geometry;
        Ok(())
    }

    /// Goes on along `history`. False if that is one which the run has left for a later timeline.
    pub fn adopt(&mut self, history: &History) -> Result<bool, Exit> {
        let (own, position) = (self.history(), self.position());
        let (fork, timeline) = (own.fork(history).unwrap_or_default(), own.timeline_at(position));
        if history.timeline < own.timeline && fork <= position {
            return Ok(false);
        }
        if history.timeline != own.timeline {
            self.stream.options.notify(&Notice::Timeline(history.timeline, fork));
        }
        if fork >= position {
            (self.stream.plan.timeline, self.past.start.history) = (history.timeline, history.clone());
            return Ok(true);
        }
        self.pause()?;
        let lacking: Vec<_> = self.past.written.delivered().into_iter().filter(|one| one.end > fork).collect();
        if !lacking.is_empty() {
            let commits = describe(&lacking);
            return Err(Error::Diverged { old: timeline, new: history.timeline, fork, commits }.into());
        }
        // A promotion aborts all that is open and not prepared.
        let open = self.stream.buffer.open().filter(|(_, open)| open.prepared.is_none());
        for txn in open.map(|(txn, _)| txn).collect::<Vec<_>>() {
            self.stream.abandon(txn)?;
        }
        let format_memory = self.past.written.format_memory();
        let mut slot_state = SlotState { history: history.clone(), format_memory, ..self.past.slot_state(fork) };
        slot_state.two_phase_at = slot_state.two_phase_at.map(|at| at.min(fork));
        Err(Exit::Ended(End::Forked(Box::new(slot_state))))
    }
}

fn describe(lacking: &[Delivered]) -> String {
    let earlier = (lacking.len() >= REMEMBERED).then(|| "perhaps earlier ones, which are not remembered".to_owned());
    let each = lacking.iter().map(|Delivered { xid, end, time }| match time {
        Timestamp(0) => format!("the message that ends at LSN {end}"),
        _ => format!("transaction {xid}, which ends at LSN {end}, of {time}"),
    });
    earlier.into_iter().chain(each).map(|line| format!("\n  {line}")).collect()
}
