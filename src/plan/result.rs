//! What a plan is made for, and what it says.

use std::collections::VecDeque;

use super::known_commit::KnownCommit;
use crate::base::{Lsn, Set, Xid};
use crate::catalog::Journal;
use crate::run::{Loss, ShortcutCounts};
use crate::wal::WalLevel;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Decode,
    /// To find an accident, which an unrelated long transaction must not hide by moving the start.
    Recover,
    /// To save the catalog with every change from `from` on.
    History,
    /// To decode past the end of the WAL at hand, from a server that now runs at this level.
    Follow(Option<WalLevel>),
    /// To show every record from `from` on, whatever becomes of its transaction.
    Inspect,
}

pub(crate) struct Plan {
    pub from: Lsn,
    /// [`Lsn::MAX`] for the end of the log.
    pub to: Lsn,
    pub read_from: Lsn,
    /// A redo point: pages have their images from here on.
    pub images_from: Option<Lsn>,
    /// A transaction with this id or a later one has no record before `read_from`.
    pub whole_from: Xid,
    /// No change that will be printed is earlier.
    pub first_change: Lsn,
    pub level: WalLevel,
    /// Transactions of the range that began before the WAL at hand.
    pub incomplete: Set<Xid>,
    /// One of those that is still open.
    pub awaited: Option<Xid>,
    pub losses: Vec<Loss>,
    pub foresight: Foresight,
}

/// What the prescan has seen that saves the second pass work. The output is the same without it.
#[derive(Default)]
pub(crate) struct Foresight {
    pub journal: Option<Journal>,
    /// In commit order.
    pub known_commits: VecDeque<KnownCommit>,
    pub shortcuts: ShortcutCounts,
}
