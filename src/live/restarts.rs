//! Moves the restart point up behind the decoder, a checkpoint at a time.
//!
//! A redo point becomes one in two steps. Once every open transaction began after it, the catalog is exported. Once
//! every open transaction began after that, the two together are enough for all that follows.
//!
//! PostgreSQL's counterpart: `LogicalIncreaseRestartDecodingForSlot`.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::base::{Lsn, Timeline};
use crate::decode::Driver;
use crate::run::Error;
use crate::state::Restart;
use crate::wal::{Geometry, WalLevel};

/// How many are kept for a consumer that is slow to acknowledge.
const MAX_KEPT: usize = 4;

pub(super) struct Restarts {
    /// Oldest first, and never empty.
    valid: VecDeque<Arc<Restart>>,
    exported: Option<Restart>,
    redo_points: VecDeque<(Lsn, WalLevel)>,
    /// The last export, and the catalog's generation then.
    catalog: (Option<u64>, Arc<[u8]>),
}

impl Restarts {
    pub fn new(first: Arc<Restart>) -> Self {
        let catalog = (None, Arc::clone(&first.catalog));
        Self { valid: [first].into(), exported: None, redo_points: VecDeque::new(), catalog }
    }

    pub fn note_checkpoint(&mut self, redo: Lsn, level: WalLevel) {
        if self.valid.back().is_some_and(|last| last.redo < redo) {
            self.redo_points.push_back((redo, level));
        }
    }

    /// `driver` has seen all records before `position`, and its oldest open transaction began at `horizon`.
    pub fn advance(
        &mut self,
        driver: &Driver<'_>,
        (geometry, timeline): (Geometry, Timeline),
        position: Lsn,
        horizon: Lsn,
    ) -> Result<(), Error> {
        if self.exported.is_none()
            && let Some((redo, level)) =
                std::iter::from_fn(|| self.redo_points.pop_front_if(|(redo, _)| *redo <= horizon)).last()
        {
            let generation = Some(driver.catalog().generation());
            if self.catalog.0 != generation {
                let seed = driver.catalog().export(position, geometry, timeline);
                self.catalog = (generation, seed.to_bytes().map_err(Error::Output)?.into());
            }
            let (whole_from, incomplete) = driver.wholeness();
            self.exported = Some(Restart {
                redo,
                level,
                first_change: position,
                valid_from: Lsn::MAX,
                whole_from,
                incomplete,
                catalog: Arc::clone(&self.catalog.1),
            });
        }
        if let Some(restart) = self.exported.take_if(|restart| restart.first_change <= horizon) {
            self.adopt(&Arc::new(Restart { valid_from: position, ..restart }), None);
        }
        Ok(())
    }

    /// Adds one if it is newer than the rest. Those that hold only past a `fork` are forgotten first.
    pub fn adopt(&mut self, restart: &Arc<Restart>, fork: Option<Lsn>) {
        self.valid.retain(|known| fork.is_none_or(|fork| known.valid_from <= fork));
        if self.valid.back().is_none_or(|last| last.redo < restart.redo) {
            self.valid.truncate(MAX_KEPT - 1);
            self.valid.push_back(Arc::clone(restart));
        }
    }

    /// The latest that serves `position`, or else the oldest.
    pub fn at(&self, position: Lsn) -> &Arc<Restart> {
        self.valid.iter().rfind(|restart| restart.valid_from <= position).unwrap_or(&self.valid[0])
    }

    /// Forgets those that no position from this one on needs.
    pub fn release(&mut self, position: Lsn) {
        while self.valid.get(1).is_some_and(|next| next.valid_from <= position) {
            self.valid.pop_front();
        }
    }
}
