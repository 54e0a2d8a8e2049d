//! What to decode, and with what means.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use smart_default::SmartDefault;

use super::ledger::Ledger;
use super::{Bound, ColumnPattern, Error, Notice, Observer, Shortcut, TablePattern};
use crate::base::{Lsn, Timeline, Xid, choice};
use crate::catalog::Seed;
use crate::expr::{Condition, RowCondition};
use crate::pgwire::ConnInfo;
use crate::source::{DataDir, Restored, UserPassphrase};
use crate::types::{Printers, Session, Settings};

choice! {
    /// What comes of DDL that gives a table other rows, such as `ALTER TYPE ... USING` or ATTACH PARTITION.
    #[derive(Default)]
    pub enum Rewrites {
        /// A schema event that says so, or else a warning
        #[default]
        Report = "report",
        /// That, then a truncate and the table's rows
        Rows = "rows",
    }
}

/// Everything but the output format. Start from [`Options::default`] and set what you need.
#[derive(Clone, SmartDefault)]
#[non_exhaustive]
pub struct Options {
    /// Segment files, folders or tar files of them, and repositories of backup tools, on disk or under `s3://`, `gs://`
    /// or `az://`. With none, and no `restore_command`, the WAL comes from `server`.
    pub wal: Vec<PathBuf>,
    /// A shell command that fetches the file `%f` of the archive to the path `%p`.
    pub restore_command: Option<String>,
    /// The stanza or server to read, in a repository that has several.
    pub stanza: Option<String>,
    /// A file that holds pgBackRest's passphrase, in place of `PGBACKREST_REPO1_CIPHER_PASS`.
    pub passphrase_file: Option<PathBuf>,
    /// The URL of an S3 store other than Amazon's, in place of `AWS_ENDPOINT_URL`.
    pub s3_endpoint: Option<String>,
    /// A live server or standby to take the catalog from.
    pub server: Option<ConnInfo>,
    /// A saved catalog, which is used rather than the server's.
    pub catalog: Option<PathBuf>,
    /// A data directory, base backup or repository, whose catalog is used rather than the server's. It is only read.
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
    /// Not these tables, named as [`Self::tables`] are.
    pub excluded_tables: Vec<TablePattern>,
    /// Not these transactions. This and the next are not for a run without end.
    pub excluded_xids: Vec<Xid>,
    /// Only the changes whose old or new row meets this.
    pub condition: Option<Condition>,
    /// Columns to leave out, also once they are renamed. This and the next five are for [`Decoder`](crate::Decoder)'s
    /// `write` and `for_each`, and for a [`Follower`](crate::Follower).
    pub excluded_columns: Vec<ColumnPattern>,
    /// Columns to show as text: the HMAC-SHA-256 of each value's text, in hex.
    pub masked_columns: Vec<ColumnPattern>,
    /// The key for that. By default a random one, which a follower keeps in its state folder.
    pub mask_key: Option<Vec<u8>>,
    /// Names a partition's rows after its root.
    pub via_root: bool,
    /// Gives the out-of-line values that an update left alone, where the WAL, `backup` or `server` has them.
    pub fill_unchanged: bool,
    /// What comes of DDL that gives a table other rows.
    pub rewrites: Rewrites,
    /// Columns that `arrow` and `parquet` give as PostgreSQL's text, whatever their type.
    pub text_columns: Vec<ColumnPattern>,
    /// A follower's.
    pub(crate) ledger: Option<Arc<Mutex<Ledger>>>,
    /// The settings that shape values.
    pub settings: Settings,
    /// Printers for types that walrow does not know.
    pub printers: Printers,
    /// Whole old rows from page images, as under REPLICA IDENTITY FULL.
    pub old_rows: bool,
    /// A base backup, a repository or a copy of the data directory, for what the log lacks. The WAL has to go back to
    /// its start. With `old_rows`, the rows of a table that is truncated or dropped come as deletes.
    pub backup: Option<PathBuf>,
    /// More backups that `pg_basebackup` wrote, in any order: increments of `backup`, or those that it rests on.
    pub increments: Vec<PathBuf>,
    pub(crate) opened: Opened,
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
    #[default(256 << 20)]
    pub memory: usize,
    /// The bytes that an open transaction gathers before a format that asks for streaming gets them.
    #[default(64 << 20)]
    pub stream_threshold: usize,
    /// Where what exceeds `memory` goes.
    #[default(std::env::temp_dir())]
    pub temp_dir: PathBuf,
    /// A folder in which to keep summaries of the WAL, so that later runs read less of it. It may be deleted at any time.
    pub cache: Option<PathBuf>,
    /// The threads to use. By default, one a core.
    pub jobs: Option<NonZeroUsize>,
    /// The shortcuts not to take.
    pub no_shortcuts: Vec<Shortcut>,
    /// Told of progress and of decisions on the way.
    pub observer: Option<Arc<dyn Observer>>,
}

/// What a run has found out about its inputs, and need not find out again.
#[derive(Clone, Default)]
pub(crate) struct Opened {
    /// Whether `backup` and `pgdata` have come to name one directory each.
    pub is_settled: bool,
    pub directories: Vec<(PathBuf, Arc<DataDir>)>,
    pub restored: Arc<Restored>,
    pub passphrase: Arc<UserPassphrase>,
}

impl Options {
    pub(crate) fn threads(&self) -> usize {
        /// Far more than can be kept busy, and few enough to start.
        const MAX: usize = 256;
        self.jobs.or_else(|| std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get).min(MAX)
    }

    pub(crate) fn takes(&self, shortcut: Shortcut) -> bool {
        !self.no_shortcuts.contains(&shortcut)
    }

    /// After damage, what is sound has to be found in the log itself.
    pub(crate) fn usable_cache(&self) -> Option<&Path> {
        self.cache.as_deref().filter(|_| self.takes(Shortcut::Summaries) && !self.skip_damage)
    }

    pub(crate) fn wants_xid(&self, xid: Xid) -> bool {
        (self.xids.is_empty() || self.xids.contains(&xid)) && !self.excluded_xids.contains(&xid)
    }

    /// Whether some of a transaction's changes may be left out.
    pub(crate) fn chooses_changes(&self) -> bool {
        !self.tables.is_empty() || !self.excluded_tables.is_empty() || self.condition.is_some()
    }

    /// `seed` gives the names that columns and labels have now.
    pub(crate) fn row_condition(&self, seed: Option<&Seed>, session: &Arc<Session>) -> Option<Arc<RowCondition>> {
        self.condition.as_ref().map(|condition| RowCondition::new(condition, seed, session, &self.settings))
    }

    /// For a command that would pass over them.
    pub(crate) fn refuse_exclusions(&self, command: &str) -> Result<(), Error> {
        match self.condition.is_some() || !self.excluded_tables.is_empty() || !self.excluded_xids.is_empty() {
            true => Err(Error::Usage(format!("{command} takes no --where, --exclude-table or --exclude-xid"))),
            false => self.refuse_shaping(command),
        }
    }

    pub(crate) fn hides_columns(&self) -> bool {
        !self.excluded_columns.is_empty() || !self.masked_columns.is_empty()
    }

    /// Whether rows are shown otherwise than the log has them.
    pub(crate) fn shapes_rows(&self) -> bool {
        self.hides_columns() || self.via_root || self.fill_unchanged || self.rewrites == Rewrites::Rows
    }

    /// For a command that would pass over the options that do.
    pub(crate) fn refuse_shaping(&self, command: &str) -> Result<(), Error> {
        const ALL: &str = "--exclude-column, --mask-column, --via-root, --fill-unchanged or --rewrites";
        if self.shapes_rows() { Err(Error::Usage(format!("{command} takes no {ALL}"))) } else { Ok(()) }
    }

    /// Whether a table's rows can be had from the server when the log lacks them.
    pub(crate) fn can_snapshot(&self) -> bool {
        self.ledger.is_some() && self.server.is_some() && !self.two_phase
    }

    #[cfg(feature = "arrow")]
    pub(crate) fn text_rule(&self) -> Option<crate::format::arrow::TextRule> {
        let patterns = self.text_columns.clone();
        Some(Arc::new(move |class, column, view, session| {
            let mut named = patterns.iter().filter(|pattern| pattern.names(column, session));
            named.any(|it| {
                view.ancestors(class).into_iter().chain([class]).any(|class| it.table.names(class, view, session))
            })
        }))
    }

    /// For a format of columns, which has no way to take a prepared transaction back.
    #[cfg(feature = "arrow")]
    pub(crate) fn refuse_two_phase(&self) -> Result<(), Error> {
        const REFUSAL: &str = "arrow and parquet have only committed transactions: leave out --two-phase";
        if self.two_phase { Err(Error::Usage(REFUSAL.into())) } else { Ok(()) }
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.observer.as_ref().is_some_and(|observer| observer.is_cancelled())
    }

    pub(crate) fn check_cancelled(&self) -> Result<(), Error> {
        if self.is_cancelled() { Err(Error::Cancelled) } else { Ok(()) }
    }

    pub(crate) fn notify(&self, notice: &Notice) {
        self.observer.iter().for_each(|observer| observer.notice(notice));
    }
}
