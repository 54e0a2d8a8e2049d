//! Tells the threads that make runs which files `--table` leaves out, so that their rows are not even buffered.
//!
//! A list is of one state of the catalog, and a run that was made by it is taken only in that same state.

use std::sync::{Arc, Mutex, PoisonError};

use crate::base::{Lsn, Set};
use crate::catalog::Catalog;
use crate::decode::tables::Tables;
use crate::wal::Locator;

#[derive(Default)]
pub(super) struct List {
    pub files: Set<Locator>,
    /// The catalog's [`Catalog::settled_state`] for which they hold.
    pub state: Option<u64>,
}

#[derive(Clone, Default)]
pub(super) struct Board(Arc<Mutex<Arc<List>>>);

impl Board {
    pub fn read(&self) -> Arc<List> {
        Arc::clone(&self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// Keeps a board up to date.
#[derive(Default)]
pub(super) struct LeftOut {
    pub board: Board,
    /// The state that was last seen.
    state: Option<u64>,
    /// When to make a list for it, unless that has been done.
    due: Option<Lsn>,
    /// A list takes a look at every table, so it is made only once the catalog has been quiet for this much WAL.
    patience: u64,
}

impl LeftOut {
    #[inline]
    pub fn observe(&mut self, lsn: Lsn, catalog: &Catalog, tables: &Tables) {
        let state = catalog.settled_state();
        if state != std::mem::replace(&mut self.state, state) {
            self.due = state.map(|_| Lsn(lsn.0.saturating_add(self.patience)));
            self.post(List::default());
        }
        if self.due.take_if(|due| *due <= lsn).is_some() {
            let files: Set<_> = tables.left_out(&Set::default(), lsn).into_iter().collect();
            self.patience = (1 << 20) + 4096 * files.len() as u64;
            self.post(List { files, state });
        }
    }

    fn post(&self, list: List) {
        *self.board.0.lock().unwrap_or_else(PoisonError::into_inner) = Arc::new(list);
    }
}
