//! Why a run stopped.

use std::io;
use std::path::Path;

use crate::base::{Lsn, SpillError, Xid};
use crate::catalog::CatalogError;
use crate::format::OptionError;
use crate::rows::PrintError;
use crate::source::SourceError;
use crate::storage::StorageError;
use crate::types::SettingError;
use crate::wal::WalError;

/// Decoding stops rather than guess. Each message names the place, the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message describes its variant and fields")]
pub enum Error {
    /// The options contradict each other, or leave out something that is needed.
    #[error("{0}")]
    Usage(String),
    #[error(transparent)]
    Option(#[from] OptionError),
    #[error(transparent)]
    Setting(#[from] SettingError),
    #[error(transparent)]
    Source(#[from] SourceError),
    #[error(transparent)]
    Wal(#[from] WalError),
    #[error(transparent)]
    Catalog(#[from] CatalogError),
    #[error(transparent)]
    Spill(#[from] SpillError),

    #[error(
        "segment {segment}, LSN {lsn}: no transaction from here on is known to be whole\n\
         cause: the WAL at hand has no checkpoint and no list of running transactions, so any may have begun earlier\n\
         remedy: supply the segments back to the checkpoint before"
    )]
    #[non_exhaustive]
    NoStartingPoint { segment: String, lsn: Lsn },

    #[error("{}: this backup cannot be used\ncause: {cause}\nremedy: {remedy}", path.display())]
    #[non_exhaustive]
    UnfitBackup { path: std::path::PathBuf, cause: String, remedy: &'static str },

    #[error(
        "LSN {lsn}: no snapshot has matched a position in the WAL for two minutes\n\
         cause: a commit is waiting for a synchronous standby while later ones do not, or replay is held up\n\
         remedy: bring the standby up to date, and try again"
    )]
    #[non_exhaustive]
    NoCut { lsn: Lsn },

    #[error(
        "the snapshot cannot read {what}\n{source}\n\
         note: the role needs SELECT on each table, and BYPASSRLS if one has row-level security; --table chooses tables"
    )]
    #[non_exhaustive]
    Snapshot { what: String, source: crate::pgwire::ConnectionError },

    #[error(
        "LSN {lsn}: DDL has overtaken the snapshot\n\
         cause: a type of its columns was altered while its rows were read\n\
         remedy: rerun, and it is taken again"
    )]
    #[non_exhaustive]
    Overtaken { lsn: Lsn },

    /// The database that `follow` writes to cannot be reached or used.
    #[error("the target database cannot be used\n{source}")]
    #[non_exhaustive]
    Target { source: crate::pgwire::ConnectionError },

    /// That database does not take a row or some DDL. Nothing of its transaction has been applied.
    #[error("LSN {lsn}: the target refuses {what}\ncause: {cause}\nremedy: {remedy}")]
    #[non_exhaustive]
    Refused {
        lsn: Lsn,
        what: String,
        cause: String,
        remedy: String,
        /// Whether it may go better once the transactions before it have been committed on their own.
        is_worth_retrying: bool,
    },

    #[error(
        "without a backup, {what}\n\
         remedy: name a base backup from before the moment with --backup{}",
        other_remedy.map(|remedy| format!(", or {remedy}")).unwrap_or_default()
    )]
    #[non_exhaustive]
    NoWayBack { what: String, other_remedy: Option<&'static str> },

    #[error(
        "the WAL at hand does not go back to {wanted}\n\
         cause: its first segment, {segment}, begins later, so what was committed by then is not known\n\
         remedy: give a later moment, or earlier WAL with a backup from before the moment"
    )]
    #[non_exhaustive]
    BeforeWal { wanted: crate::base::Timestamp, segment: String },

    #[error("LSN {lsn}: {what} cannot be printed\n{source}")]
    #[non_exhaustive]
    Print { lsn: Lsn, what: String, source: PrintError },

    #[error(
        "--table {pattern} matches no table\n\
         cause: none has that name in the catalog, or had it when it was changed in the range\n\
         remedy: check the name and the database; put a name with capitals in double quotes, as in '\"Orders\"'"
    )]
    #[non_exhaustive]
    NoSuchTable { pattern: String },

    #[error(
        "{different} of {compared} tuples differ from the server's images\n\
         cause: walrow's redo is wrong for the records above, or the server changed a page without logging it\n\
         remedy: do not rely on old rows from those pages, and report the records"
    )]
    #[non_exhaustive]
    CheckFailed { compared: u64, different: u64 },

    #[error(
        "the check compared no tuple\n\
         cause: none of the chosen records has an image from wal_consistency_checking\n\
         remedy: set wal_consistency_checking = heap,heap2 on the server, then check the WAL that it writes"
    )]
    NothingChecked,

    /// A consumer that could not be told of a loss is given no more.
    #[error("LSN {lsn}: decoding stops rather than leave something out\ncause: {loss}")]
    #[non_exhaustive]
    Lost { lsn: Lsn, loss: super::Loss },

    #[error("{source}\nnote: the output ends in the middle of transaction {xid}; discard its lines")]
    #[non_exhaustive]
    Unfinished { xid: Xid, source: Box<Error> },

    #[error(
        "LSN {fork}: transactions were delivered that the server's timeline {new} lacks\n\
         cause: a standby was promoted before it had received them from timeline {old}:{commits}\n\
         remedy: `walrow decode --diverged` prints them from the old primary's pg_wal; take them back from the consumer \
         or redo them on the server, then start afresh from LSN {fork}"
    )]
    #[non_exhaustive]
    Diverged { old: crate::base::Timeline, new: crate::base::Timeline, fork: Lsn, commits: String },

    #[error(
        "segment {segment}, which holds LSN {lsn}, is missing\n\
         cause: the server has removed it{places}\n\
         remedy: name the WAL archive that has it, and rerun; --slot makes the server keep what is needed"
    )]
    #[non_exhaustive]
    Removed { segment: String, lsn: Lsn, places: String },

    #[error(
        "LSN {lsn}: the WAL is not what was read there before, though it is of the same timeline\n\
         cause: the server lost WAL or was restored, or a standby was opened for writing without a promotion\n\
         remedy: the consumer may have commits that the server lacks; compare them, and start afresh"
    )]
    #[non_exhaustive]
    Rewritten { lsn: Lsn },

    /// A state folder or a sink cannot be used.
    #[error("{}: {problem}\ncause: {cause}\nremedy: {remedy}", path.display())]
    #[non_exhaustive]
    State { path: std::path::PathBuf, problem: &'static str, cause: String, remedy: &'static str },

    /// What was asked of a logical slot cannot be done. The code is the one that PostgreSQL would give.
    #[error("{message}")]
    #[non_exhaustive]
    Slot { sqlstate: &'static str, message: String },

    #[error("{address}: cannot listen\ncause: {cause}\nremedy: give --listen a free HOST:PORT of this machine")]
    #[non_exhaustive]
    Listen { address: String, cause: io::Error },

    #[error("the output cannot be written\ncause: {0}\nremedy: {remedy}, and rerun", remedy = output_remedy(.0))]
    Output(#[source] io::Error),

    #[error("a thread cannot be started\ncause: {0}\nremedy: raise the limit on processes or on memory")]
    Thread(#[source] io::Error),

    /// What the caller's own function returned.
    #[error(transparent)]
    Visitor(Box<dyn std::error::Error + Send + Sync>),

    /// The observer has asked for it.
    #[error("the run was cancelled")]
    Cancelled,
}

impl From<StorageError> for Error {
    fn from(error: StorageError) -> Self {
        match error {
            StorageError::Spill(error) => error.into(),
            StorageError::Source(error) => error.into(),
            StorageError::Wal(error) => error.into(),
            StorageError::Cancelled => Self::Cancelled,
            StorageError::UnfitBackup { path, cause, remedy } => Self::UnfitBackup { path, cause, remedy },
        }
    }
}

/// An error of no known kind is a sink's own, and says what is wrong.
fn output_remedy(error: &io::Error) -> &'static str {
    if error.kind() == io::ErrorKind::Other { "put that right" } else { "check the free space" }
}

impl Error {
    /// Whether the options are at fault, rather than the WAL, the catalog or the machine.
    pub fn is_usage(&self) -> bool {
        matches!(self, Self::Usage(_) | Self::Option(_) | Self::Setting(_))
    }

    /// A sink's own error, if it has passed one off as an I/O error.
    pub(crate) fn unwrapped(self) -> Self {
        match self {
            Self::Output(error) => error.downcast().unwrap_or_else(Self::Output),
            other => other,
        }
    }

    pub(crate) fn state(path: &Path, problem: &'static str, cause: impl ToString, remedy: &'static str) -> Self {
        Self::State { path: path.to_owned(), problem, cause: cause.to_string(), remedy }
    }

    pub(crate) fn in_table(lsn: Lsn, table: impl std::fmt::Display, source: impl Into<PrintError>) -> Self {
        Self::Print { lsn, what: format!("a change to table {table}"), source: source.into() }
    }
}
