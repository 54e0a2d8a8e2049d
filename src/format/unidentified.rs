//! The warning that a table's changes do not say which row they are of.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::output::Warnings;
use crate::rows::{Action, RowChange};

/// Whether it has been given for one version of a table.
#[derive(Default)]
pub(super) struct Unidentified(AtomicBool);

impl Unidentified {
    #[inline]
    pub fn check(&self, change: &RowChange<'_>, warnings: &Warnings) {
        let needs_old =
            || change.action == Action::Delete || change.action == Action::Update && change.relation.key().is_empty();
        if change.old.is_none() && needs_old() && !change.is_old_lost && !self.0.load(Relaxed) {
            self.0.store(true, Relaxed);
            warnings.add(format!(
                "{} has no replica identity, so its updates or deletes do not say which row they changed; pass --old-rows, \
                 or give it a primary key or REPLICA IDENTITY FULL",
                change.relation
            ));
        }
    }
}
