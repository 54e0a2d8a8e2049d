//! One driver, fed by one reader after another, with a pause for its recipient now and then.

use std::cell::RefCell;
use std::ops::ControlFlow;
use std::time::Duration;

use super::continuity::ContinuityCheck;
use super::outlet::{Outlet, REMEMBERED};
use super::pause::{Past, Pause};
use crate::base::{Lsn, Major, Malformed, Timestamp};
use crate::catalog::CatalogError;
use crate::decode::{Driver, RecordReader};
use crate::run::{Bound, Error, Notice, Options};
use crate::source::History;
use crate::state::{Delivered, SlotState};
use crate::wal::{Content, Geometry, Record, WalError};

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
    /// The WAL cannot be read, but the driver is sound up to there.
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

pub(super) struct Following<'a, 'o, 'r> {
    pub driver: Driver<'a>,
    outlet: &'a RefCell<Outlet<'o, 'r>>,
    options: &'a Options,
    pub geometry: Geometry,
    past: Past,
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
    pub continuity: ContinuityCheck,
}

impl<'a, 'o, 'r> Following<'a, 'o, 'r> {
    pub fn new(
        driver: Driver<'a>,
        outlet: &'a RefCell<Outlet<'o, 'r>>,
        options: &'a Options,
        geometry: Geometry,
        start: SlotState,
    ) -> Self {
        let (until, until_time) = match options.to {
            Some(Bound::Lsn(lsn)) => (lsn, Timestamp(i64::MAX)),
            Some(Bound::Time(time)) => (Lsn::MAX, time),
            None => (Lsn::MAX, Timestamp(i64::MAX)),
        };
        let continuity = ContinuityCheck::new(&outlet.borrow().delivered, start.restart.redo);
        let read = start.restart.redo;
        Self {
            driver,
            outlet,
            options,
            geometry,
            continuity,
            past: Past::new(start),
            read,
            until,
            until_time,
            next_pause: read,
            patience: Duration::ZERO,
            server_end: None,
            is_caught_up: false,
            connections: 0,
        }
    }

    pub fn position(&self) -> Lsn {
        self.read.max(self.past.start.position)
    }

    pub fn history(&self) -> &History {
        &self.past.start.history
    }

    /// Takes all that the reader has for now, which was made to stop at `limit`.
    pub fn take(&mut self, reader: &mut RecordReader<'_>, limit: Lsn) -> Result<(), Exit> {
        let (major, until_time, mut too_late) = (self.geometry.major, self.until_time, None);
        let taken = loop {
            let taken = self.driver.advance(reader, self.next_pause, |records| {
                self.continuity.observe(records, major).map_err(|lsn| Error::Rewritten { lsn })?;
                records.narrow(self.read..Lsn::MAX);
                if until_time < Timestamp(i64::MAX) {
                    too_late =
                        records.iter().find(|&record| commits_from(record, major, until_time)).map(|record| record.lsn);
                    records.narrow(Lsn(0)..too_late.unwrap_or(Lsn::MAX));
                }
                Ok(too_late.is_none())
            });
            self.read = self.read.max(self.driver.position());
            match taken {
                Ok(true) => self.pause()?,
                Ok(false) => break Ok(()),
                Err(Error::Wal(error)) if !matches!(error, WalError::Malformed { .. }) => break Err(error.into()),
                Err(error) => return Err(error.into()),
            }
        };
        self.read = too_late.unwrap_or(self.read.max(reader.position().min(limit)));
        if too_late.is_some() || self.geometry.record_start(self.read) >= self.until {
            Err(self.finish())
        } else {
            taken
        }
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
        self.driver.drain()?;
        self.next_pause = Lsn(self.read.0.saturating_add(STRIDE));
        let (position, stats) = (self.position(), self.driver.stats(self.read));
        for (redo, level) in self.driver.landmarks().redo_points.drain(..) {
            self.past.restarts.note_checkpoint(redo, level);
        }
        if self.read >= self.past.start.restart.valid_from {
            let horizon = stats.oldest_open.map_or(self.read, |(_, first)| first);
            self.past.restarts.advance(
                &self.driver,
                (self.geometry, self.past.start.history.timeline),
                self.read,
                horizon,
            )?;
        }
        let Outlet { pipeline, delivered } = &mut *self.outlet.borrow_mut();
        let mut pause = Pause {
            position,
            server_end: self.server_end,
            is_caught_up: std::mem::take(&mut self.is_caught_up),
            connections: self.connections,
            time: self.driver.landmarks().time,
            is_last,
            stats,
            losses: self.driver.losses(),
            is_partly_streamed: self.driver.is_partly_streamed(),
            fence: Lsn::MAX,
            writer: &mut *pipeline.printer.writer,
            delivered,
            past: &mut self.past,
        };
        let verdict = pipeline.printer.destination.pause(&mut pause);
        self.driver.resume(pause.fence);
        verdict
    }

    pub fn check_cluster(&mut self, geometry: Geometry, holder: &str) -> Result<(), Error> {
        let Geometry { major, system_id: id, .. } = self.geometry;
        if (geometry.major, geometry.system_id) != (major, id) {
            let segment = format!("{} of {holder}", geometry.segment_name(self.history().timeline, self.read));
            let (lsn, origin) = (self.read, "the saved state".into());
            let (wal_major, wal_id) = (geometry.major, geometry.system_id);
            return Err(CatalogError::OtherCluster { segment, lsn, wal_major, wal_id, origin, major, id }.into());
        }
        self.geometry = geometry;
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
            self.options.notify(&Notice::Timeline(history.timeline, fork));
        }
        if fork >= position {
            self.past.start.history = history.clone();
            return Ok(true);
        }
        self.pause()?;
        let lacking: Vec<_> = self.outlet.borrow().delivered.iter().copied().filter(|one| one.end > fork).collect();
        if !lacking.is_empty() {
            let commits = describe(&lacking);
            return Err(Error::Diverged { old: timeline, new: history.timeline, fork, commits }.into());
        }
        self.driver.abandon_open()?;
        let Outlet { pipeline, delivered } = &*self.outlet.borrow();
        let format_memory = pipeline.printer.writer.memory();
        let mut slot_state =
            SlotState { history: history.clone(), format_memory, ..self.past.slot_state(fork, delivered) };
        slot_state.two_phase_at = slot_state.two_phase_at.map(|at| at.min(fork));
        Err(Exit::Ended(End::Forked(Box::new(slot_state))))
    }
}

fn commits_from(record: Record<'_>, major: Major, time: Timestamp) -> bool {
    let is_it =
        |_: &_, content: &_| Ok(matches!(content, &Content::Outcome(it) if it.verdict.commits() && it.time >= time));
    record.is_outcome() && record.parsed::<_, Malformed>(major, is_it) == Ok(true)
}

fn describe(lacking: &[Delivered]) -> String {
    let earlier = (lacking.len() >= REMEMBERED).then(|| "perhaps earlier ones, which are not remembered".to_owned());
    let each = lacking.iter().map(|Delivered { xid, end, time }| match time {
        Timestamp(0) => format!("the message that ends at LSN {end}"),
        _ => format!("transaction {xid}, which ends at LSN {end}, of {time}"),
    });
    earlier.into_iter().chain(each).map(|line| format!("\n  {line}")).collect()
}
