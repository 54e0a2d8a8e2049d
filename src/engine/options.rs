//! What to decode, and with what means.

use std::fmt;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use super::{Bound, TablePattern};
use crate::base::{Lsn, Timeline, Xid};
use crate::pgwire::ConnInfo;
use crate::types::{Printers, Settings};

/// Everything but the output format. Start from [`Options::default`] and set what you need.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// Segment files, folders or tar files of them, and `s3://` prefixes. If empty, the WAL comes from `server`.
    pub wal: Vec<PathBuf>,
    /// The URL of an S3 store other than Amazon's, in place of `AWS_ENDPOINT_URL`.
    pub s3_endpoint: Option<String>,
    /// A live server or standby to take the catalog from.
    pub server: Option<ConnInfo>,
    /// A saved catalog, which is used rather than the server's.
    pub catalog: Option<PathBuf>,
    /// A data directory or base backup, whose catalog is used rather than the server's. It is only read.
    /// Its WAL is the default for `wal`.
    pub pgdata: Option<PathBuf>,
    /// The database, if `server` does not name it or `pgdata` has several.
    pub database: Option<String>,
    /// The transactions whose commit records start at or after this. By default, as early as can be decoded.
    pub from: Option<Bound>,
    /// And before this. By default, to the end of the WAL.
    pub to: Option<Bound>,
    /// The timeline whose history to follow. By default, the newest.
    pub timeline: Option<Timeline>,
    /// Only what the old primary committed after the point where the newest timeline branched off.
    pub diverged: bool,
    /// If not empty, only these tables, by their names then or now, with their partitions.
    pub tables: Vec<TablePattern>,
    /// If not empty, only these transactions.
    pub xids: Vec<Xid>,
    /// The settings that shape values.
    pub settings: Settings,
    /// Printers for types that walrow does not know.
    pub printers: Printers,
    /// Whole old rows from page images, as under REPLICA IDENTITY FULL.
    pub old_rows: bool,
    /// A base backup or a copy of the data directory, for what the log lacks. The WAL has to go back to its start.
    /// With `old_rows`, the rows of a table that is truncated or dropped come as deletes.
    pub backup: Option<PathBuf>,
    /// Decodes prepared transactions at PREPARE, as a two-phase slot does.
    pub two_phase: bool,
    /// Where two-phase decoding began, if that was in an earlier run. Transactions prepared from there up to `from`
    /// then get only their verdict; earlier ones come whole at COMMIT PREPARED.
    pub two_phase_at: Option<Lsn>,
    /// Goes on where missing WAL leaves it unsure that the catalog describes the tables as they were.
    pub assume_catalog: bool,
    /// Goes on after damaged or missing WAL, and reports what that loses.
    pub skip_damage: bool,
    /// Stops at a [`Loss`](super::Loss), before any commit that the output would have after it.
    pub(crate) is_strict: bool,
    /// What lies before this is damaged.
    pub(crate) sound_from: Lsn,
    /// The budget in bytes for everything buffered.
    pub memory: usize,
    /// The bytes that an open transaction gathers before a format that asks for streaming gets them.
    pub stream_threshold: usize,
    /// Where what exceeds `memory` goes.
    pub temp_dir: PathBuf,
    /// The threads to use. By default, one a core.
    pub jobs: Option<NonZeroUsize>,
    /// Told of progress and of decisions on the way.
    pub observer: Option<Arc<dyn Observer>>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            wal: Vec::new(),
            s3_endpoint: None,
            server: None,
            catalog: None,
            pgdata: None,
            database: None,
            from: None,
            to: None,
            timeline: None,
            diverged: false,
            tables: Vec::new(),
            xids: Vec::new(),
            settings: Settings::default(),
            printers: Printers::default(),
            old_rows: false,
            backup: None,
            two_phase: false,
            two_phase_at: None,
            assume_catalog: false,
            skip_damage: false,
            is_strict: false,
            sound_from: Lsn(0),
            memory: 256 << 20,
            stream_threshold: 64 << 20,
            temp_dir: std::env::temp_dir(),
            jobs: None,
            observer: None,
        }
    }
}

impl Options {
    pub(crate) fn threads(&self) -> usize {
        /// Far more than can be kept busy, and few enough to start.
        const MAX: usize = 256;
        self.jobs.or_else(|| std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get).min(MAX)
    }

    pub(crate) fn wants_xid(&self, xid: Xid) -> bool {
        self.xids.is_empty() || self.xids.contains(&xid)
    }

    pub(crate) fn notify(&self, notice: &Notice) {
        self.observer.iter().for_each(|observer| observer.notice(notice));
    }
}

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
    /// The format cannot carry some values, as this text says.
    Unrepresentable(String),
    /// The format left out updates or deletes of this table, as its plugin does where there is no replica identity.
    NoIdentity(String),
    /// No timeline was given, and the newest leaves this earlier one at this LSN, within the range.
    LeavesTimeline(Timeline, Lsn),
    /// For [`Options::diverged`]: the timeline that was left behind, and where.
    Diverges(Timeline, Lsn),
    /// Following cannot start until this transaction ends, since it began before the WAL at hand.
    Awaits(Xid),
    /// Something that a run with an end would have among its report's warnings.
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
            Self::Unrepresentable(what) => f.write_str(what),
            Self::NoIdentity(table) => write!(
                f,
                "table {table} has no replica identity, so this format leaves out its updates and deletes; use \
                 --old-rows to get them"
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
