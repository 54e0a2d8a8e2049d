//! What happens between transactions: the sink is made durable, then the state is saved, then the slot is moved.
//!
//! Invariant: in that order, so that neither the state nor the slot is ever ahead of what the consumer has.

use std::io;
use std::ops::ControlFlow;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::{Board, Follower, Gauges, State, TICK};
use crate::base::Timestamp;
use crate::live::{Pause, PhysicalSlot, Recipient};
use crate::output::{Destination, Messages};
use crate::run::{Error, Loss, Notice, Report};
use crate::sink::AnySink;
use crate::state::Folder;

const SAVE_INTERVAL: Duration = Duration::from_secs(1);
/// The report keeps so many losses. The observer hears of them all, but of equal ones only once a save.
const MAX_LOSSES: usize = 100;

pub(super) struct Delivery<'a> {
    follower: &'a Follower,
    folder: &'a Folder,
    sink: Box<dyn AnySink>,
    state: State,
    slot: Option<PhysicalSlot<'a>>,
    board: &'a Board,
    gauges: Gauges,
    next_save: Instant,
    told: Vec<Loss>,
    pub report: Report,
}

impl<'a> Delivery<'a> {
    pub fn new(
        follower: &'a Follower,
        folder: &'a Folder,
        sink: Box<dyn AnySink>,
        state: State,
        slot: Option<PhysicalSlot<'a>>,
        board: &'a Board,
    ) -> Self {
        let gauges = Gauges { server_end: state.server_end, current_at: state.current_at, ..board.read() };
        let report = Report { from: state.slot_state.position, to: state.slot_state.position, ..Report::default() };
        Self { follower, folder, sink, state, slot, board, gauges, next_save: Instant::now(), told: Vec::new(), report }
    }

    pub fn lose(&mut self, loss: Loss) {
        self.gauges.losses += 1;
        let is_new = !self.report.losses.contains(&loss);
        if is_new || !matches!(loss, Loss::UnknownType { .. }) && !self.told.contains(&loss) {
            self.follower.options.notify(&Notice::Lost(loss.clone()));
            self.told.extend((self.told.len() < MAX_LOSSES).then(|| loss.clone()));
        }
        self.report.losses.extend((is_new && self.report.losses.len() < MAX_LOSSES).then_some(loss));
    }

    fn measure(&mut self, pause: &Pause<'_>) {
        let (gauges, now) = (&mut self.gauges, Timestamp::now());
        gauges.server_end = pause.server_end.unwrap_or(gauges.server_end).max(pause.position);
        // The first pause comes before the first attempt at a stream.
        (gauges.is_starting, gauges.pauses) = (gauges.is_starting && gauges.pauses == 0, gauges.pauses + 1);
        let current_at = if pause.is_caught_up { Some(now) } else { pause.time };
        gauges.current_at = gauges.current_at.max(current_at.unwrap_or_default());
        if gauges.stats.oldest_open != pause.stats.oldest_open {
            gauges.oldest_since = now;
        }
        (gauges.is_streaming, gauges.connections) = (pause.server_end.is_some(), pause.connections);
        (gauges.timeline, gauges.position, gauges.stats) = (pause.timeline(), pause.position, pause.stats);
        (self.report.to, self.report.stats) = (pause.position, pause.stats);
    }

    fn save(&mut self, pause: &mut Pause<'_>) -> Result<(), Error> {
        let began = Instant::now();
        let slot_state =
            if self.sink.is_continuous() { pause.exact_state() } else { Some(pause.state_at(pause.position)) };
        let Some(slot_state) = slot_state else { return Ok(()) };
        self.state.mark = self.sink.commit().map_err(Error::Output)?;
        (self.state.slot_state, self.state.saved_at) = (slot_state, Timestamp::now());
        (self.state.server_end, self.state.current_at) = (self.gauges.server_end, self.gauges.current_at);
        let committed = Instant::now();
        self.state.save(self.folder)?;
        // A large catalog makes a large state, which should not take more than a small part of the time.
        self.next_save = began + SAVE_INTERVAL.max(10 * committed.elapsed());
        self.told.clear();
        Ok(())
    }
}

impl Destination for Delivery<'_> {
    fn deliver(&mut self, messages: Messages<'_>) -> io::Result<()> {
        self.gauges.written += messages.bytes.len() as u64;
        self.sink.deliver(messages)
    }

    fn pass_on(&mut self) -> io::Result<()> {
        self.sink.pass_on()
    }
}

impl Recipient for Delivery<'_> {
    fn pause(&mut self, pause: &mut Pause<'_>) -> Result<ControlFlow<(), Duration>, Error> {
        std::mem::take(&mut pause.losses).into_iter().for_each(|loss| self.lose(loss));
        let is_stuck = pause.server_end.is_none() && pause.position == self.gauges.position;
        self.measure(pause);
        let is_last = pause.is_last || self.follower.stop.load(Ordering::Relaxed);
        // Without a server, the next thing to happen may be a failover, and what was delivered is then of interest.
        let is_due = is_last || is_stuck || self.sink.is_due() || Instant::now() >= self.next_save;
        let saved = &self.state.slot_state;
        if is_due && (pause.position, self.gauges.timeline) != (saved.position, saved.timeline()) {
            self.save(pause)?;
        }
        let saved = &self.state.slot_state;
        (self.gauges.saved, self.gauges.restart) = (saved.position, saved.restart_lsn());
        self.report.stats.restart_lsn = saved.restart_lsn();
        if let Some(slot) = self.slot.as_mut().filter(|_| self.gauges.is_streaming) {
            slot.keep(saved.system_id, saved.restart_lsn(), pause.connections)?;
        }
        self.board.update(|gauges| *gauges = self.gauges);
        Ok(if is_last { ControlFlow::Break(()) } else { ControlFlow::Continue(TICK) })
    }
}
