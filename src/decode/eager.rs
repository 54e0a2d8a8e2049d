//! Prints a large transaction while it is being read, if the prescan has seen it commit with nothing else in between.
//!
//! It then takes no memory and no disk. Invariant: entries are replayed early only just after one of a subtransaction
//! that commits. Whatever is rolled back later has been written since, so it is still in the reorder buffer by then.

use std::collections::VecDeque;

use super::runs::Run;
use crate::base::Lsn;
use crate::plan::KnownCommit;
use crate::reorder::{Reach, ReorderBuffer, TxnIndex};

#[derive(Default)]
pub(super) struct EagerReplay {
    ahead: VecDeque<KnownCommit>,
    /// Whether the first of those has had its Begin.
    is_begun: bool,
    /// The buffer's count of transactions, when none of them was a subtransaction of that one with a log of its own.
    checked: Option<u64>,
}

impl EagerReplay {
    pub fn new(ahead: VecDeque<KnownCommit>) -> Self {
        Self { ahead, ..Self::default() }
    }

    /// The commit record that has to be read, since a part of its transaction has been printed.
    pub fn awaited(&self) -> Option<Lsn> {
        self.ahead.front().filter(|_| self.is_begun).map(|known| known.commit)
    }

    /// To be called at each commit. Returns whether its transaction has had its Begin.
    #[inline]
    pub fn reach(&mut self, commit: Lsn) -> bool {
        self.ahead.pop_front_if(|known| known.commit <= commit).is_some() && {
            self.checked = None;
            std::mem::take(&mut self.is_begun)
        }
    }

    /// Whether a run's entries, and all that wait before them, can be replayed now.
    #[inline]
    pub fn admits(&mut self, run: &Run, buffer: &ReorderBuffer, txn: TxnIndex) -> bool {
        let open = &buffer[txn];
        let Some(known) = self.ahead.front_mut().filter(|next| next.xid == open.xid && next.after < run.lsn) else {
            return false;
        };
        if open.is_cut || open.reach != Reach::Here || !known.includes(run.xid) {
            return false;
        }
        // Logs are merged at the commit, and only there is it known which values the pages have.
        if open.has_stored_values
            || self.checked.replace(buffer.entered()) != Some(buffer.entered())
                && buffer.open().any(|(other, open)| other != txn && known.includes(open.xid))
        {
            known.after = Lsn::MAX;
            return false;
        }
        true
    }

    /// The commit that is awaited, unless its transaction has had its Begin, as it now has.
    pub fn begin(&mut self) -> Option<&KnownCommit> {
        self.ahead.front().filter(|_| !std::mem::replace(&mut self.is_begun, true))
    }
}
