//! The physical slot, which stays at the oldest restart point of all the databases that are followed.

use std::sync::Mutex;

use crate::base::{Lsn, lock};
use crate::live::PhysicalSlot;
use crate::run::Error;
use crate::state::SlotState;

/// A database's restart point, and how many streams its run has joined.
type Need = (Lsn, u64);

pub(super) struct SharedSlot<'a>(Mutex<(Option<PhysicalSlot<'a>>, Vec<Option<Need>>)>);

/// What each database's run asks of it.
pub(super) trait WalKeeper: Sync {
    fn reserve(&self) -> Result<(), Error>;

    /// The database with that index has saved this state.
    fn keep(&self, index: usize, saved: &SlotState, connections: u64) -> Result<(), Error>;
}

impl<'a> SharedSlot<'a> {
    pub fn new(slot: Option<PhysicalSlot<'a>>, databases: usize) -> Self {
        Self(Mutex::new((slot, vec![None; databases])))
    }
}

impl WalKeeper for SharedSlot<'_> {
    fn reserve(&self) -> Result<(), Error> {
        lock(&self.0).0.iter_mut().try_for_each(PhysicalSlot::reserve)
    }

    fn keep(&self, index: usize, saved: &SlotState, connections: u64) -> Result<(), Error> {
        let (slot, needs) = &mut *lock(&self.0);
        needs[index] = Some((saved.restart_lsn(), connections));
        let all = needs
            .iter()
            .try_fold((Lsn::MAX, 0), |(oldest, sum), need| need.map(|(lsn, count)| (lsn.min(oldest), sum + count)));
        slot.as_mut()
            .zip(all)
            .map_or(Ok(()), |(slot, (oldest, connections))| slot.keep(saved.system_id, oldest, connections))
    }
}
