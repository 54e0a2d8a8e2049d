//! The large transactions of which the prescan can tell that nothing else is printed while they are written.

use std::collections::VecDeque;

use crate::base::{Lsn, Timestamp, Xid};
use crate::wal::{Content, Outcome, Record, Verdict};

/// A transaction that is going to commit, and is the next thing to be printed from `after` on.
pub(crate) struct KnownCommit {
    pub xid: Xid,
    pub after: Lsn,
    pub commit: Lsn,
    pub end: Lsn,
    pub time: Timestamp,
    /// Those that commit with it, by their numbers.
    subxids: Vec<u32>,
}

impl KnownCommit {
    #[inline]
    pub fn includes(&self, xid: Xid) -> bool {
        xid == self.xid || self.subxids.binary_search(&xid.0).is_ok()
    }
}

pub(crate) struct Finder {
    pub found: VecDeque<KnownCommit>,
    /// The bytes that more may take.
    room: usize,
    /// The last record at which something may be printed, if that is known.
    quiet_since: Option<Lsn>,
}

impl Finder {
    /// In less WAL than this, a transaction does not leave the processor's cache while it waits.
    const LARGE: u64 = 256 << 10;

    pub fn new(start: Lsn, memory: usize) -> Self {
        Self { found: VecDeque::new(), room: memory, quiet_since: Some(start) }
    }

    /// To be called if commits are passed over.
    pub fn lose_track(&mut self) {
        self.quiet_since = None;
    }

    /// `is_wanted` says whether a transaction that commits at this record is printed.
    #[inline]
    pub fn observe(&mut self, record: Record<'_>, content: &Content<'_>, is_wanted: impl Fn(&Outcome<'_>) -> bool) {
        let prints = match content {
            Content::Outcome(outcome) => outcome.verdict != Verdict::Abort,
            Content::Message(message) => !message.transactional,
            Content::Invalidations(_) => !record.xid().is_normal(),
            _ => false,
        };
        if prints
            && let Some(after) = self.quiet_since.replace(record.lsn)
            && record.lsn.0.saturating_sub(after.0) >= Self::LARGE
            && let Content::Outcome(outcome @ Outcome { verdict: Verdict::Commit, origin: None, .. }) = content
            && is_wanted(outcome)
            && let Some(room) = self.room.checked_sub(size_of::<KnownCommit>() + 4 * outcome.subxids.iter().count())
        {
            let mut subxids: Vec<_> = outcome.subxids.iter().map(|xid| xid.0).collect();
            subxids.sort_unstable();
            let (commit, end) = (record.lsn, record.end);
            self.found.push_back(KnownCommit { xid: outcome.xid, after, commit, end, time: outcome.time, subxids });
            self.room = room;
        }
    }
}
