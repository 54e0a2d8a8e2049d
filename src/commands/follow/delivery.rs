//! What happens between transactions: the sink is made durable, then the state is saved, then the slot is moved.
//!
//! Invariant: in that order, so that neither the state nor the slot is ever ahead of what the consumer has.

use std::io;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use super::copying::Copying;
use super::{Course, Gauges, State, TICK};
use crate::base::{Lsn, Timestamp, lock};
use crate::format::FormatMaker;
use crate::live::{Pause, Recipient};
use crate::output::{Destination, Messages};
use crate::run::{Error, Loss, Notice, Options, Report, Stats};
use crate::sink::{AnySink, Progress};
use crate::snapshot::Round;
use crate::state::{Delivered, SlotState};

const SAVE_INTERVAL: Duration = Duration::from_secs(1);
/// The report keeps so many losses. The observer hears of them all, but of equal ones only once a save.
const MAX_LOSSES: usize = 100;

/// What a run keeps from one attempt to the next.
#[derive(Default)]
pub(super) struct Tally {
    pub report: Report,
    /// Whether a state has been saved, so that the options are known to work.
    pub has_begun: bool,
    /// What the first start could not give.
    pub unannounced: Vec<Loss>,
    /// Where the sink has to commit, since it refused the next transaction together with earlier ones.
    pub halt: Option<Lsn>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    Stop,
    /// Decoding has to begin again from the state, since the ledger asks for more or less of it.
    Restart,
}

pub(super) struct Delivery<'a> {
    pub course: &'a Course<'a>,
    pub format: &'a dyn FormatMaker,
    pub sink: Box<dyn AnySink>,
    pub state: State,
    pub copying: Copying<'a>,
    pub ending: Option<Ending>,
    tally: &'a mut Tally,
    gauges: Gauges,
    /// The counters and the streams of the decoders before this one.
    earlier: (Stats, u64),
    next_save: Instant,
    told: Vec<Loss>,
}

impl<'a> Delivery<'a> {
    pub fn new(
        course: &'a Course<'a>,
        format: &'a dyn FormatMaker,
        (state, sink): (State, Box<dyn AnySink>),
        round: Option<Round<'a>>,
        tally: &'a mut Tally,
    ) -> Self {
        let gauges =
            Gauges { server_end: state.server_end, current_at: state.current_at, ..course.shared.board.read() };
        let (copying, next_save, (ending, earlier, told)) = (Copying::new(round), Instant::now(), Default::default());
        Self { course, format, sink, state, copying, ending, tally, gauges, earlier, next_save, told }
    }

    /// Says where the run starts, unless an earlier attempt has.
    pub fn announce(&mut self, position: Lsn) {
        if !std::mem::replace(&mut self.tally.has_begun, true) {
            (self.tally.report.from, self.tally.report.to) = (position, position);
            self.course.options.notify(&Notice::Follows(position));
            std::mem::take(&mut self.tally.unannounced).into_iter().for_each(|loss| self.lose(loss));
        }
    }

    /// What the next decoder starts with. It does not end at `--to` while a table is copied in part.
    pub fn next_leg(&mut self) -> (Options, SlotState) {
        let is_copying = !lock(&self.course.ledger).copies.is_empty();
        (self.ending, self.earlier) = (None, (self.gauges.stats, self.gauges.connections));
        self.copying.has_tids = is_copying;
        let options = &self.course.options;
        (Options { to: options.to.filter(|_| !is_copying), ..options.clone() }, self.state.slot_state.clone())
    }

    fn lose(&mut self, loss: Loss) {
        let losses = &mut self.tally.report.losses;
        self.gauges.losses += 1;
        let is_new = !losses.contains(&loss);
        if is_new || !matches!(loss, Loss::UnknownType { .. }) && !self.told.contains(&loss) {
            self.course.options.notify(&Notice::Lost(loss.clone()));
            self.told.extend((self.told.len() < MAX_LOSSES).then(|| loss.clone()));
        }
        losses.extend((is_new && losses.len() < MAX_LOSSES).then_some(loss));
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
        (gauges.is_streaming, gauges.connections) = (pause.server_end.is_some(), self.earlier.1 + pause.connections);
        (gauges.timeline, gauges.position, gauges.stats) =
            (pause.timeline(), pause.position, self.earlier.0.plus(pause.stats));
        (self.tally.report.to, self.tally.report.stats) = (pause.position, gauges.stats);
    }

    /// Takes the state to the pause. False if that cannot be done there.
    pub fn move_state(&mut self, pause: &mut Pause<'_>) -> bool {
        let slot_state =
            if self.sink.is_continuous() { pause.exact_state() } else { Some(pause.state_at(pause.position)) };
        slot_state.map(|slot_state| self.state.slot_state = slot_state).is_some()
    }

    fn commit(&mut self, position: Lsn, last: Option<Delivered>) -> Result<Vec<u8>, Error> {
        let ledger = lock(&self.course.ledger).to_bytes();
        self.sink.commit(&Progress { position, last, ledger }).map_err(Error::Output)
    }

    pub fn save(&mut self) -> Result<(), Error> {
        let (began, slot_state) = (Instant::now(), &self.state.slot_state);
        self.state.mark = self.commit(slot_state.position, slot_state.delivered.back().copied())?;
        (self.state.ledger, self.state.saved_at) = (lock(&self.course.ledger).clone(), Timestamp::now());
        (self.state.server_end, self.state.current_at) = (self.gauges.server_end, self.gauges.current_at);
        let committed = Instant::now();
        self.state.save(self.course.shared.folder)?;
        // A large catalog makes a large state, which should not take more than a small part of the time.
        self.next_save = if self.tally.has_begun { began + SAVE_INTERVAL.max(10 * committed.elapsed()) } else { began };
        self.told.clear();
        self.gauges.copies = self.state.ledger.copies.len() as u64;
        self.course
            .shared
            .board
            .update(|gauges| (gauges.copies, gauges.written) = (self.gauges.copies, self.gauges.written));
        self.sink.confirm().map_err(Error::Output)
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
        let is_halted = self.tally.halt.take_if(|halt| *halt <= pause.position).is_some();
        let needs_restart = !self.course.follower.is_stopping() && self.copy(pause)?;
        self.ending = match () {
            () if self.course.follower.is_stopping() => Some(Ending::Stop),
            () if needs_restart => Some(Ending::Restart),
            () => pause.is_last.then_some(Ending::Stop),
        };
        pause.fence = pause.fence.min(self.tally.halt.unwrap_or(Lsn::MAX));

        let saved = &self.state.slot_state;
        let is_forked = self.gauges.timeline != saved.timeline();
        // Without a server, the next thing to happen may be a failover, and what was delivered is then of interest.
        let is_time = Instant::now() >= self.next_save && !self.sink.can_wait();
        let is_due = self.ending.is_some() || is_stuck || is_halted || is_forked || is_time;
        if (is_due && (is_forked || pause.position != saved.position) || self.sink.is_due()) && self.move_state(pause) {
            self.save()?;
        } else if pause.is_caught_up && self.sink.is_holding_back() {
            self.commit(pause.position, pause.last_delivered())?;
        }
        let saved = &self.state.slot_state;
        (self.gauges.saved, self.gauges.restart) = (saved.position, saved.restart_lsn());
        self.tally.report.stats.restart_lsn = saved.restart_lsn();
        if self.gauges.is_streaming {
            self.course.shared.slot.keep(self.course.index, saved, self.gauges.connections)?;
        }
        self.course.shared.board.update(|gauges| *gauges = self.gauges);
        Ok(if self.ending.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(TICK) })
    }
}
