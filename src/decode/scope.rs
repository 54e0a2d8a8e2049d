//! What the serial stages share: what is fixed for a run, and the database as the log has shown it so far.

use crate::base::{Lsn, Major, Oid};
use crate::catalog::Catalog;
use crate::output::Request;
use crate::run::Options;
use crate::storage::PageStore;
use crate::wal::WalLevel;

#[derive(Clone)]
pub(super) struct Scope<'a> {
    pub options: &'a Options,
    pub request: Request,
    pub major: Major,
    pub database: Oid,
    /// The transactions that commit from here on are printed.
    pub from: Lsn,
    /// No change that will be printed is earlier.
    pub first_change: Lsn,
    /// Whether each row comes with its place in the file, as it has to while a table is partly copied.
    pub marks_tids: bool,
}

impl Scope<'_> {
    /// Whether an update or a delete needs its whole old tuple, though it may not show it.
    pub fn needs_old_tuples(&self) -> bool {
        self.options.old_rows
            || self.options.condition.is_some()
            || self.request.compares_tuples
            || self.request.is_replica
    }

    /// Whether rows have to come from remembered pages.
    pub fn needs_pages(&self, level: WalLevel) -> bool {
        let is_asked = self.needs_old_tuples()
            || self.request.vanished_rows
            || self.options.backup.is_some()
            || self.options.fill_unchanged;
        !self.request.counts_only && (is_asked || level != WalLevel::Logical)
    }

    /// Whether writes to the catalogs give markers.
    #[inline]
    pub fn marks_definitions(&self, level: WalLevel) -> bool {
        self.request.tracks_schema || self.request.vanished_rows || !self.logs_truncates(level)
    }

    /// Whether TRUNCATE has a record of its own. If not, it is inferred.
    #[inline]
    pub fn logs_truncates(&self, level: WalLevel) -> bool {
        level == WalLevel::Logical && self.major.since(11)
    }
}

pub(super) struct State {
    /// The end of the last record that the serial stages have taken.
    pub position: Lsn,
    pub level: WalLevel,
    pub catalog: Catalog,
    /// Empty unless the scope needs pages.
    pub pages: PageStore,
}
