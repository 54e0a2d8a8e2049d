//! Prints a large transaction while it is being read, if the prescan has seen it commit with nothing else in between.
//!
//! It then takes no memory and no disk. Invariant: entries are replayed early only just after one of a subtransaction
//! that commits. Whatever is rolled back later has been written since, so it is still in the reorder buffer by then.

use std::collections::VecDeque;

use super::Stream;
use super::runs::Run;
use crate::base::Lsn;
use crate::plan::KnownCommit;
use crate::reorder::{Ending, Reach, TxnIndex};
use crate::run::Error;
use crate::wal::OriginId;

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
        self.ahead.front().filter(|_| self.is_begun).map(|known_commit| known_commit.commit)
    }

    /// To be called at each commit. Returns whether its transaction has had its Begin.
    #[inline]
    pub fn reach(&mut self, commit: Lsn) -> bool {
        self.ahead.pop_front_if(|known_commit| known_commit.commit <= commit).is_some() && {
            self.checked = None;
            std::mem::take(&mut self.is_begun)
        }
    }
}

impl Stream<'_> {
    /// Whether a run's entries, and all that wait before them, can be replayed now.
    #[inline]
    pub(super) fn is_eager(&mut self, run: &Run, txn: TxnIndex) -> bool {
        let (open, EagerReplay { ahead, checked, .. }) = (&self.buffer[txn], &mut self.early);
        let Some(known_commit) = ahead.front().filter(|next| next.xid == open.xid && next.after < run.lsn) else {
            return false;
        };
        // Each of these may yet keep the transaction from being printed.
        let is_in_doubt = open.is_cut
            || open.reach != Reach::Here
            || self.plan.incomplete.contains(&open.xid)
            || self.catalog.has_unreadable_writes()
            || self.options.is_strict && !self.plan.losses.is_empty();
        if is_in_doubt || !known_commit.includes(run.xid) {
            return false;
        }
        if checked.replace(self.buffer.entered()) != Some(self.buffer.entered())
            && self.buffer.open().any(|(other, open)| other != txn && known_commit.includes(open.xid))
        {
            // Its entries have to be merged with the others, which is done at the commit.
            ahead[0].after = Lsn::MAX;
            return false;
        }
        true
    }

    pub(super) fn replay_early(&mut self, txn: TxnIndex, entries: &[u8]) -> Result<(), Error> {
        if std::mem::replace(&mut self.early.is_begun, true) {
            self.replay.go_on();
        } else if let Some(&KnownCommit { commit: lsn, end, time, .. }) = self.early.ahead.front() {
            let ending = Ending { lsn, end, time, origin: OriginId(0), origin_lsn: Lsn(0), is_sent: false };
            self.buffer.counters.total_txns += 1;
            self.replay.begin(self.transaction(txn, ending, &[]));
            self.replay.open_lazily();
        }
        let (replay, files) = (&mut self.replay, self.catalog.files());
        if self.buffer[txn].size() > 0 {
            self.buffer.drain(txn, |entries| replay.entries(entries, files))?;
        }
        self.buffer.counters.total_bytes += entries.len() as u64;
        replay.entries(entries, files)
    }
}
