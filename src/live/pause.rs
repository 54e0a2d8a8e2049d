//! What a recipient learns between transactions, and the slot states that it can take there.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use super::restarts::Restarts;
use crate::base::{Lsn, Timeline, Timestamp};
use crate::output::{Destination, Writer};
use crate::run::{Error, Loss, Stats};
use crate::state::{Delivered, SlotState};

/// Takes the output, and decides how long it goes on.
pub(crate) trait Recipient: Destination {
    /// Called between transactions, with all output so far written and flushed: whenever the decoder has caught up,
    /// every few megabytes of WAL until then, and while the server is away.
    ///
    /// To go on, it says how long the decoder may wait for WAL before it calls again.
    fn pause(&mut self, pause: &mut Pause<'_>) -> Result<ControlFlow<(), Duration>, Error>;
}

/// Where a run stands.
pub(crate) struct Pause<'a> {
    /// Every transaction whose commit record starts before this has been written.
    pub position: Lsn,
    /// The end of the server's log when it last spoke; `None` while there is no stream from it.
    pub server_end: Option<Lsn>,
    /// Whether all that the server has sent has been read.
    pub is_caught_up: bool,
    /// How many streams have been joined so far.
    pub connections: u64,
    /// The time of the last commit or checkpoint that was read, of any database.
    pub time: Option<Timestamp>,
    /// Whether the run ends here, at [`Options::to`](crate::Options::to).
    pub is_last: bool,
    pub stats: Stats,
    /// What the output has come to lack since the last pause.
    pub losses: Vec<Loss>,
    /// The recipient may set it, to have a pause exactly there. It must not be before `position`.
    pub fence: Lsn,
    pub is_partly_streamed: bool,
    pub writer: &'a mut dyn Writer,
    pub(super) delivered: &'a VecDeque<Delivered>,
    pub(super) past: &'a mut Past,
}

/// What slot states are made of.
pub(crate) struct Past {
    pub(super) start: SlotState,
    pub(super) restarts: Restarts,
}

impl Past {
    pub fn new(start: SlotState) -> Self {
        Self { restarts: Restarts::new(Arc::clone(&start.restart)), start }
    }

    /// For a consumer that is only told of the slot states that a run from its own has reached.
    pub fn catch_up(&mut self, reached: &SlotState) {
        let fork = (reached.history != self.start.history).then_some(reached.position);
        if fork.is_some() {
            (self.start.history, self.start.position) =
                (reached.history.clone(), self.start.position.min(reached.position));
        }
        self.start.two_phase_at = reached.two_phase_at;
        self.restarts.adopt(&reached.restart, fork);
    }

    /// As [`Pause::state_at`], given how far the run has got.
    pub fn state_at(&mut self, acknowledged: Lsn, reached: Lsn, delivered: &VecDeque<Delivered>) -> SlotState {
        let position = acknowledged.min(reached).max(self.start.position);
        self.restarts.release(position);
        self.slot_state(position, delivered)
    }

    pub(super) fn slot_state(&self, position: Lsn, delivered: &VecDeque<Delivered>) -> SlotState {
        let mut slot_state =
            SlotState { position, restart: Arc::clone(self.restarts.at(position)), ..self.start.clone() };
        slot_state.delivered = delivered.iter().filter(|one| one.end <= position).copied().collect();
        slot_state.format_memory.clear();
        slot_state
    }
}

impl Pause<'_> {
    /// The slot state for a consumer that has safely stored all before `acknowledged`, and will start afresh from there.
    /// No later call may name an earlier position. It is kept between the run's start and [`Self::position`].
    pub fn state_at(&mut self, acknowledged: Lsn) -> SlotState {
        self.past.state_at(acknowledged, self.position, self.delivered)
    }

    /// The slot state from which a run writes the very bytes that this one will. There is none while a transaction is
    /// partly streamed.
    pub fn exact_state(&mut self) -> Option<SlotState> {
        (!self.is_partly_streamed)
            .then(|| SlotState { format_memory: self.writer.memory(), ..self.state_at(self.position) })
    }

    /// The last transaction that was written.
    pub fn last_delivered(&self) -> Option<Delivered> {
        self.delivered.back().copied()
    }

    pub fn timeline(&self) -> Timeline {
        self.past.start.history.timeline_at(self.position)
    }
}
