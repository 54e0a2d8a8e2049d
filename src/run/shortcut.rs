//! The ways in which a run saves work. Each can be switched off and is counted, and none changes the output.

use crate::base::{Choice, choice};

choice! {
    /// A way to save work. Switch one off to find out whether it is the cause of a fault.
    pub enum Shortcut {
        /// The log is planned while the server still sends the catalog
        EarlySeed = "early-seed",
        /// Stretches whose rows are not needed are read from their summaries in the cache
        Summaries = "summaries",
        /// Planning passes over commits that cannot bear on the plan
        RoutineCommits = "routine-commits",
        /// The catalog's changes are kept from planning, rather than read again
        Journal = "journal",
        /// Consecutive records of a transaction are queued in one step
        Runs = "runs",
        /// The commonest records are parsed by a loop of their own
        PlainRecords = "plain-records",
        /// Rows of tables that were not asked for are not queued
        LeftOutRows = "left-out-rows",
        /// Pages of tables that were not asked for are not redone
        LeftOutPages = "left-out-pages",
        /// A large transaction that is known to commit is printed while it is read
        EagerReplay = "eager-replay",
        /// Consecutive rows of a table are copied to a batch in one piece
        PlainEntries = "plain-entries",
        /// Tuples with all of their values inline are read by a loop of their own
        PlainTuples = "plain-tuples",
    }
}

/// How often each [`Shortcut`] was taken, by index. What is counted differs between them, and may between releases.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ShortcutCounts([u64; Shortcut::ALL.len()]);

impl std::ops::Index<Shortcut> for ShortcutCounts {
    type Output = u64;

    fn index(&self, shortcut: Shortcut) -> &u64 {
        &self.0[shortcut as usize]
    }
}

impl ShortcutCounts {
    #[inline]
    pub(crate) fn add(&mut self, shortcut: Shortcut, count: usize) {
        self.0[shortcut as usize] += count as u64;
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index] + other.0[index]))
    }
}
