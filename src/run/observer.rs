//! What a run says on its way: progress, and decisions that the user should know of.

use derive_more::Display;

use super::Options;
use crate::base::{Lsn, Timeline, Timestamp, Xid};
use crate::output::Warnings;

/// Follows a run. Its methods do nothing by default.
pub trait Observer: Send + Sync {
    /// `done` of at most `total` bytes of WAL have been read in this phase.
    fn progress(&self, _phase: Phase, _done: u64, _total: u64) {}

    /// Something that the user should know, though nothing is lost.
    fn notice(&self, _notice: &Notice) {}

    /// Asked now and then while a [`Decoder`](crate::Decoder) or an [`Export`](crate::Export) reads the WAL. Once it is true,
    /// the run ends with [`Error::Cancelled`](super::Error::Cancelled).
    fn is_cancelled(&self) -> bool {
        false
    }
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
#[derive(Debug, Clone, PartialEq, Eq, Display)]
#[non_exhaustive]
pub enum Notice {
    /// No start was given, so this earliest one was chosen.
    #[display("starting at LSN {_0}, the earliest point that can be decoded")]
    StartsAt(Lsn),
    /// The WAL is missing from here up to the catalog.
    #[display(
        "the WAL from LSN {_0} up to the catalog is not at hand: only tables that are older than the range are \
         trusted, and their keys and publications are assumed not to have been dropped since"
    )]
    CatalogGap(Lsn),
    /// The WAL at hand ends before the server's, or before a time that was given.
    Ends(super::WalEnd),
    /// Transactions of the range are not listed, since they are of another database.
    #[display("{count} more transactions are in the database {database}; name that one to list them")]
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
    #[display(
        "the WAL at hand does not show what the catalog was {}, so those records get the nearest names that it has, \
         and no values; supply the WAL from an earlier checkpoint up to the catalog, or use --assume-catalog",
        until.map_or_else(|| "in this range".into(), |lsn| format!("before LSN {lsn}"))
    )]
    NamesOnly {
        /// Where the values begin, if anywhere.
        until: Option<Lsn>,
    },
    /// The existing rows are being read.
    #[display("{}", snapshot_text(*lsn, *is_redo))]
    #[non_exhaustive]
    Snapshot {
        /// Where the changes that they lack begin.
        lsn: Lsn,
        /// Whether the sink may still hold rows of an earlier attempt.
        is_redo: bool,
    },
    /// The consumer has all rows of this table.
    #[display("the snapshot of {_0} is complete")]
    Copied(String),
    /// No timeline was given, and the newest leaves this earlier one at this LSN, within the range.
    #[display("timeline {_0} is left at LSN {_1} for a newer one; --diverged shows what it committed after that")]
    LeavesTimeline(Timeline, Lsn),
    /// For [`Options::diverged`]: the timeline that was left behind, and where.
    #[display("reading timeline {_0} from LSN {_1}, where a newer one branches off")]
    Diverges(Timeline, Lsn),
    /// Following cannot start until this transaction ends, since it began before the WAL at hand.
    #[display("waiting for transaction {_0} to end: it began before the WAL at hand")]
    Awaits(Xid),
    /// Something is not as the user may expect, such as a value or a change that the format leaves out as its plugin does.
    Warning(String),
    /// Following goes on from this LSN.
    #[display("following from LSN {_0}")]
    Follows(Lsn),
    /// Metrics are served at this address.
    #[display("serving /metrics and /health on {_0}")]
    Metrics(std::net::SocketAddr),
    /// The slot could not be moved, for this reason. That will be tried again.
    #[display("the slot cannot be made or moved: {_0}")]
    SlotStays(String),
    /// A run that has no end to report it at has met this loss.
    Lost(super::Loss),
    /// Replication clients can now connect there.
    #[display("listening on {_0}")]
    Listens(std::net::SocketAddr),
    /// What a replication client did, or why it was refused.
    Serves(String),
    /// WAL now comes from the server, from this LSN.
    #[display("streaming from LSN {_0}")]
    Streams(Lsn),
    /// The WAL between these came from the archive.
    #[display("read the archive from LSN {_0} to {_1}")]
    ReadArchive(Lsn, Lsn),
    /// The server is on this new timeline, which branches off at this LSN.
    #[display("following timeline {_0}, which branches off at LSN {_1}")]
    Timeline(Timeline, Lsn),
    /// The server supplies no WAL, and will be asked again.
    #[display("trying again in {delay:?}: {cause}")]
    #[non_exhaustive]
    Retries {
        /// What went wrong.
        cause: String,
        /// The time until the next attempt.
        delay: std::time::Duration,
    },
    /// Of several backups, this one was chosen.
    #[display("using the backup {name}, which ended at LSN {end}{}", time.map(|it| format!(", at {it}")).unwrap_or_default())]
    #[non_exhaustive]
    Backup {
        /// What its tool calls it.
        name: String,
        /// Where it became consistent.
        end: Lsn,
        /// When, if its tool has noted that.
        time: Option<Timestamp>,
    },
}

fn snapshot_text(lsn: Lsn, is_redo: bool) -> String {
    const REDO: &str = "a truncate of each table comes first, and voids the rows that were sent before";
    match is_redo {
        true => format!("reading the rows that exist at LSN {lsn} anew: {REDO}"),
        false => format!("reading the rows that exist at LSN {lsn}"),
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
