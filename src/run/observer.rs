//! What a run says on its way: progress, and decisions that the user should know of.

use std::fmt;

use super::Options;
use crate::base::{Lsn, Timeline, Xid};
use crate::output::Warnings;

/// Follows a run. Both methods do nothing by default.
pub trait Observer: Send + Sync {
    /// `done` of at most `total` bytes of WAL have been read in this phase.
    fn progress(&self, _phase: Phase, _done: u64, _total: u64) {}

    /// Something that the user should know, though nothing is lost.
    fn notice(&self, _notice: &Notice) {}
}

/// A pass over the WAL.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Phase {
    /// Finding the catalog's history and the transactions that are open at the start.
    Planning,
    /// Printing.
    Decoding,
}

/// A decision that walrow made.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Notice {
    /// No start was given, so this earliest one was chosen.
    StartsAt(Lsn),
    /// The WAL is missing from here up to the catalog.
    CatalogGap(Lsn),
    /// The WAL at hand ends before the server's, or before a time that was given.
    Ends(super::WalEnd),
    /// Transactions of the range are not listed, since they are of another database.
    #[non_exhaustive]
    OtherDatabase {
        /// Its name.
        database: String,
        /// How many.
        count: u64,
    },
    /// How an undo falls short of putting the tables back as they were.
    Undo(String),
    /// The catalog cannot be taken back to some records, so they are shown with names but no values.
    NamesOnly {
        /// Where the values begin, if anywhere.
        until: Option<Lsn>,
    },
    /// The existing rows are being read.
    #[non_exhaustive]
    Snapshot {
        /// Where the changes that they lack begin.
        lsn: Lsn,
        /// Whether the sink may still hold rows of an earlier attempt.
        is_redo: bool,
    },
    /// No timeline was given, and the newest leaves this earlier one at this LSN, within the range.
    LeavesTimeline(Timeline, Lsn),
    /// For [`Options::diverged`]: the timeline that was left behind, and where.
    Diverges(Timeline, Lsn),
    /// Following cannot start until this transaction ends, since it began before the WAL at hand.
    Awaits(Xid),
    /// Something is not as the user may expect, such as a value or a change that the format leaves out as its plugin does.
    Warning(String),
    /// Following goes on from this LSN.
    Follows(Lsn),
    /// Metrics are served at this address.
    Metrics(std::net::SocketAddr),
    /// The slot could not be moved, for this reason. That will be tried again.
    SlotStays(String),
    /// A run that has no end to report it at has met this loss.
    Lost(super::Loss),
    /// Replication clients can now connect there.
    Listens(std::net::SocketAddr),
    /// What a replication client did, or why it was refused.
    Serves(String),
    /// WAL now comes from the server, from this LSN.
    Streams(Lsn),
    /// The WAL between these came from the archive.
    ReadArchive(Lsn, Lsn),
    /// The server is on this new timeline, which branches off at this LSN.
    Timeline(Timeline, Lsn),
    /// The server supplies no WAL, and will be asked again.
    #[non_exhaustive]
    Retries {
        /// What went wrong.
        cause: String,
        /// The time until the next attempt.
        delay: std::time::Duration,
    },
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::StartsAt(lsn) => write!(f, "starting at LSN {lsn}, the earliest point that can be decoded"),
            Self::Awaits(xid) => write!(f, "waiting for transaction {xid} to end: it began before the WAL at hand"),
            Self::Follows(lsn) => write!(f, "following from LSN {lsn}"),
            Self::Metrics(address) => write!(f, "serving /metrics and /health on {address}"),
            Self::SlotStays(cause) => write!(f, "the slot cannot be made or moved: {cause}"),
            Self::Ends(end) => end.fmt(f),
            Self::OtherDatabase { database, count } => {
                write!(f, "{count} more transactions are in the database {database}; name that one to list them")
            }
            Self::Warning(text) => f.write_str(text),
            Self::Lost(loss) => loss.fmt(f),
            Self::Listens(address) => write!(f, "listening on {address}"),
            Self::Serves(what) => f.write_str(what),
            Self::Streams(lsn) => write!(f, "streaming from LSN {lsn}"),
            Self::ReadArchive(from, to) => write!(f, "read the archive from LSN {from} to {to}"),
            Self::Timeline(timeline, lsn) => {
                write!(f, "following timeline {timeline}, which branches off at LSN {lsn}")
            }
            Self::Retries { cause, delay } => write!(f, "trying again in {delay:?}: {cause}"),
            Self::Snapshot { lsn, is_redo: false } => write!(f, "reading the rows that exist at LSN {lsn}"),
            Self::Snapshot { lsn, .. } => write!(
                f,
                "redoing an interrupted snapshot at LSN {lsn}: a truncate of each table comes first, and voids the rows \
                 that were sent before"
            ),
            Self::Diverges(timeline, lsn) => {
                write!(f, "reading timeline {timeline} from LSN {lsn}, where a newer one branches off")
            }
            Self::LeavesTimeline(timeline, lsn) => write!(
                f,
                "timeline {timeline} is left at LSN {lsn} for a newer one; --diverged shows what it committed after that"
            ),
            Self::Undo(note) => f.write_str(note),
            Self::NamesOnly { until } => write!(
                f,
                "the WAL at hand does not show what the catalog was {}, so those records get the nearest names that it \
                 has, and no values; supply the WAL from an earlier checkpoint up to the catalog, or use --assume-catalog",
                until.map_or_else(|| "in this range".into(), |lsn| format!("before LSN {lsn}"))
            ),
            Self::CatalogGap(lsn) => write!(
                f,
                "the WAL from LSN {lsn} up to the catalog is not at hand: only tables that are older than the range are \
                 trusted, and their keys and publications are assumed not to have been dropped since"
            ),
        }
    }
}

/// Passes on the warnings that a format has gained.
pub(crate) fn tell_warnings(warnings: &Warnings, observer: Option<&dyn Observer>) {
    for text in warnings.untold() {
        observer.inspect(|observer| observer.notice(&Notice::Warning(text)));
    }
}

/// Reports progress once a segment or so.
pub(crate) struct Progress<'a> {
    observer: Option<&'a dyn Observer>,
    phase: Phase,
    span: std::ops::Range<Lsn>,
    next: Lsn,
}

impl<'a> Progress<'a> {
    pub fn new(options: &'a Options, phase: Phase, span: std::ops::Range<Lsn>) -> Self {
        Self { observer: options.observer.as_deref(), phase, next: span.start, span }
    }

    #[inline]
    pub fn at(&mut self, lsn: Lsn) {
        if lsn >= self.next {
            self.next = Lsn(lsn.0.saturating_add(16 << 20));
            let [done, total] = [lsn, self.span.end].map(|lsn| lsn.0.saturating_sub(self.span.start.0));
            self.observer.inspect(|observer| observer.progress(self.phase, done, total.max(done)));
        }
    }
}
