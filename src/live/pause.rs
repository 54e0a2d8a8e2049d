//! What a recipient learns between transactions, and the slot states that it can take there.

use std::sync::Arc;

use super::outlet::{Outlet, Shared};
use super::restarts::Restarts;
use crate::base::{Lsn, Timeline, Timestamp};
use crate::decode::stream::Stream;
use crate::run::{Loss, Stats};
use crate::state::{Delivered, SlotState};

/// What slot states take from the output so far.
pub(super) trait Written {
    fn format_memory(&self) -> Vec<u8>;
    fn delivered(&self) -> Vec<Delivered>;
}

impl Written for Shared<Outlet<'_>> {
    fn format_memory(&self) -> Vec<u8> {
        self.get().pipeline.format().memory()
    }

    fn delivered(&self) -> Vec<Delivered> {
        self.get().delivered.iter().copied().collect()
    }
}

/// Where a run stands.
pub(crate) struct Pause<'a, 'b> {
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
    pub(super) stream: &'a Stream<'b>,
    pub(super) past: &'a mut Past<'b>,
}

/// What slot states are made of.
pub(super) struct Past<'a> {
    pub start: SlotState,
    pub restarts: Restarts,
    pub written: &'a dyn Written,
}

impl Past<'_> {
    pub fn slot_state(&self, position: Lsn) -> SlotState {
        let mut slot_state =
            SlotState { position, restart: Arc::clone(self.restarts.at(position)), ..self.start.clone() };
        slot_state.delivered = self.written.delivered().into_iter().filter(|one| one.end <= position).collect();
        slot_state.format_memory.clear();
        slot_state
    }
}

impl Pause<'_, '_> {
    /// The slot state for a consumer that has safely stored all before `acknowledged`, and will start afresh from there.
    /// No later call may name an earlier position. It is kept between the run's start and [`Self::position`].
    pub fn state_at(&mut self, acknowledged: Lsn) -> SlotState {
        let position = acknowledged.min(self.position).max(self.past.start.position);
        self.past.restarts.release(position);
        self.past.slot_state(position)
    }

    /// The slot state from which a run writes the very bytes that this one will. There is none while a transaction is
    /// partly streamed.
    pub fn exact_state(&mut self) -> Option<SlotState> {
        let is_whole = !self.stream.buffer.open().any(|(_, open)| open.is_streamed && open.prepared.is_none());
        is_whole.then(|| SlotState { format_memory: self.past.written.format_memory(), ..self.state_at(self.position) })
    }

    pub fn timeline(&self) -> Timeline {
        self.past.start.history.timeline_at(self.position)
    }
}
