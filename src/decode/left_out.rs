//! Lists for intake the files that `--table` leaves out, so that their rows are not even buffered.
//!
//! A list is of one state of the catalog, and a run that was made by it is taken only in that same state.

use std::sync::Arc;

use super::rules::Rules;
use super::scope::State;
use super::tables::Tables;
use crate::base::{Lsn, Set};

#[derive(Default)]
pub(super) struct LeftOut {
    /// The catalog's settled state when it was last seen.
    settled: Option<u64>,
    /// When to make a list for it, unless that has been done.
    due: Option<Lsn>,
    /// A list takes a look at every table, so it is made only once the catalog has been quiet for this much WAL.
    patience: u64,
}

impl LeftOut {
    /// New rules, if the list in `rules` is to change.
    pub fn revise(&mut self, rules: &Rules, state: &State, tables: &Tables) -> Option<Rules> {
        let (settled, lsn) = (state.catalog.settled_state(), state.position);
        let is_stale = std::mem::replace(&mut self.settled, settled) != settled;
        if is_stale {
            self.due = settled.map(|_| Lsn(lsn.0.saturating_add(self.patience)));
        }
        let left_out = self.due.take_if(|due| *due <= lsn).and(settled).map(|settled| {
            let files = tables.left_out(&Set::default(), lsn);
            self.patience = (1 << 20) + 4096 * files.len() as u64;
            (Arc::new(files), settled)
        });
        (left_out.is_some() || is_stale && rules.left_out.is_some()).then(|| Rules { left_out, ..rules.clone() })
    }
}
