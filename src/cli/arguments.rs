//! The arguments that commands share, and how they become the library's options.

use std::fmt::Display;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use clap::Args;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use walrow::{
    Bound, Choice, ColumnPattern, Condition, ConnInfo, Error, FormatName, FormatOptions, Framing, Lsn, Options,
    Rewrites, Shortcut, TablePattern, Timeline, Xid,
};

use super::size;

pub fn choice<T: Choice + FromStr<Err = String> + Send + Sync>() -> impl TypedValueParser<Value = T> {
    choice_of(T::ALL)
}

pub fn choice_of<T: Choice + FromStr<Err = String> + Send + Sync>(
    values: &'static [T],
) -> impl TypedValueParser<Value = T> {
    let possible = values.iter().map(|value| PossibleValue::new(value.name()).help(value.about()));
    PossibleValuesParser::new(possible).try_map(|name| name.parse::<T>())
}

/// Where the WAL and the catalog come from.
#[derive(Args)]
#[command(next_help_heading = "Input")]
pub struct Input {
    /// Segments, folders, tar files or backup repositories; on disk, or under s3://, gs:// or az:// [default: a stream from -d]
    #[arg(value_name = "WAL")]
    wal: Vec<PathBuf>,
    /// A live server or standby, as psql's -d takes it
    #[arg(short, long, value_name = "CONNINFO")]
    dbname: Option<String>,
    /// A catalog from `walrow catalog save`
    #[arg(long, value_name = "FILE")]
    catalog: Option<PathBuf>,
    /// A data directory, base backup or repository, to read with no server; its WAL is the default
    #[arg(long, value_name = "DIR")]
    pgdata: Option<PathBuf>,
    /// A base backup or repository, for the old rows that the WAL lacks (repeatable, for increments)
    #[arg(long, value_name = "DIR")]
    backup: Vec<PathBuf>,
    /// The database, if -d does not name it or --pgdata has several (repeatable for follow)
    #[arg(long, value_name = "NAME")]
    pub database: Vec<String>,
    #[command(flatten)]
    access: Access,
    /// The timeline whose history to follow [default: the newest]
    #[arg(long, value_name = "N")]
    timeline: Option<u32>,
    /// Go on where missing WAL leaves it unsure that the catalog describes the tables as they were
    #[arg(long)]
    assume_catalog: bool,
    /// Threads [default: one a core]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
}

impl Input {
    pub fn options(self) -> Result<Options, Error> {
        let mut options = Options::default();
        options.server = self.dbname.as_deref().map(conninfo).transpose()?;
        options.wal = self.wal;
        self.access.apply(&mut options);
        options.catalog = self.catalog;
        options.pgdata = self.pgdata;
        apply_backups(self.backup, &mut options);
        if self.database.len() > 1 {
            return Err(Error::Usage("--database is given more than once, and only follow takes several".into()));
        }
        options.database = self.database.into_iter().next();
        options.timeline = self.timeline.map(Timeline);
        options.assume_catalog = self.assume_catalog;
        options.jobs = self.jobs;
        Ok(options)
    }
}

pub fn apply_backups(mut backups: Vec<PathBuf>, options: &mut Options) {
    (options.backup, options.increments) = (backups.pop(), backups);
}

/// How to get at an archive.
#[derive(Args)]
#[command(next_help_heading = "Input")]
pub struct Access {
    /// The stanza or server, if the repository has several
    #[arg(long, value_name = "NAME")]
    stanza: Option<String>,
    /// A file that holds pgBackRest's passphrase [default: $PGBACKREST_REPO1_CIPHER_PASS]
    #[arg(long, value_name = "FILE")]
    passphrase_file: Option<PathBuf>,
    /// A shell command that fetches the archive's file %f to the path %p, as in PostgreSQL
    #[arg(long, value_name = "COMMAND")]
    restore_command: Option<String>,
    /// The URL of an S3 store other than Amazon's [default: $AWS_ENDPOINT_URL]
    #[arg(long, value_name = "URL")]
    s3_endpoint: Option<String>,
}

impl Access {
    pub fn apply(self, options: &mut Options) {
        (options.stanza, options.passphrase_file) = (self.stanza, self.passphrase_file);
        (options.restore_command, options.s3_endpoint) = (self.restore_command, self.s3_endpoint);
    }
}

/// Not left to clap, which would repeat the value, password and all, in its message.
pub fn conninfo(text: &str) -> Result<ConnInfo, Error> {
    text.parse().map_err(|error: walrow::ConnectionError| Error::Usage(error.to_string()))
}

/// The server that walrow stands in for, and its archive.
#[derive(Args)]
#[command(next_help_heading = "Input")]
pub struct Publisher {
    /// The archive, which supplies what the server no longer has: folders or repositories, on disk or in a bucket
    #[arg(value_name = "WAL")]
    wal: Vec<PathBuf>,
    /// The server, as psql's -d takes it, and a role with REPLICATION
    #[arg(short, long, value_name = "CONNINFO")]
    dbname: String,
    #[command(flatten)]
    access: Access,
}

impl Publisher {
    pub fn options(self) -> Result<Options, Error> {
        let mut options = Options::default();
        (options.server, options.wal) = (Some(conninfo(&self.dbname)?), self.wal);
        self.access.apply(&mut options);
        Ok(options)
    }
}

/// Which part of the log.
#[derive(Args)]
#[command(next_help_heading = "Selection")]
pub struct Span {
    /// Transactions that commit at or after this LSN or time [default: as early as can be decoded]
    #[arg(long, value_name = "LSN|TIME")]
    from: Option<Bound>,
    /// And before this one [default: the end of the WAL]
    #[arg(long, value_name = "LSN|TIME")]
    to: Option<Bound>,
    /// After a failover, only what the old primary committed and the new one never received
    #[arg(long)]
    diverged: bool,
}

impl Span {
    pub fn apply(self, options: &mut Options) {
        (options.from, options.to, options.diverged) = (self.from, self.to, self.diverged);
    }
}

/// Which changes.
#[derive(Args)]
#[command(next_help_heading = "Selection")]
pub struct Selection {
    #[command(flatten)]
    span: Span,
    /// Go on after damaged or missing WAL, say what that loses, and exit with status 3
    #[arg(long)]
    skip_damage: bool,
    /// Only this table, by its name then or now, with its partitions; * and ? are wildcards (repeatable)
    #[arg(long, value_name = "PATTERN")]
    table: Vec<TablePattern>,
    /// Only this transaction; a 64-bit id will do (repeatable)
    #[arg(long, value_name = "N", value_delimiter = ',')]
    xid: Vec<u64>,
}

impl Selection {
    pub fn apply(self, options: &mut Options) {
        self.span.apply(options);
        (options.skip_damage, options.tables) = (self.skip_damage, self.table);
        options.xids = self.xid.into_iter().map(|xid| Xid(xid as u32)).collect();
    }
}

/// Which rows of the chosen tables.
#[derive(Args)]
#[command(next_help_heading = "Selection")]
pub struct Rows {
    /// Only rows that meet this SQL condition, before or after a change
    #[arg(long = "where", value_name = "EXPR", allow_hyphen_values = true)]
    condition: Option<Condition>,
    /// Not this table, nor its partitions; * and ? are wildcards (repeatable)
    #[arg(long, value_name = "PATTERN")]
    exclude_table: Vec<TablePattern>,
}

impl Rows {
    pub fn apply(self, options: &mut Options) {
        (options.condition, options.excluded_tables) = (self.condition, self.exclude_table);
    }
}

/// Which changes, for a command that reads them as rows.
#[derive(Args)]
#[command(next_help_heading = "Selection")]
pub struct Changes {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    rows: Rows,
    /// Not this transaction (repeatable)
    #[arg(long, value_name = "N", value_delimiter = ',')]
    exclude_xid: Vec<u64>,
}

impl Changes {
    pub fn apply(self, options: &mut Options) {
        self.selection.apply(options);
        self.rows.apply(options);
        options.excluded_xids = self.exclude_xid.into_iter().map(|xid| Xid(xid as u32)).collect();
    }
}

/// How much may be buffered, and where.
#[derive(Args)]
#[command(next_help_heading = "Resources")]
pub struct Resources {
    /// The budget for everything buffered
    #[arg(long, value_name = "SIZE", default_value = "256MB", value_parser = size::parse)]
    memory: usize,
    /// Where the rest goes [default: $TMPDIR, else /tmp]
    #[arg(long, value_name = "DIR")]
    temp_dir: Option<PathBuf>,
    /// Print counters on stderr at the end
    #[arg(long)]
    pub stats: bool,
    /// Do without a way to save work, or with no name without all; the output is the same
    #[arg(long, value_name = "NAME", value_parser = choice::<Shortcut>(), ignore_case = true, value_delimiter = ',')]
    #[arg(num_args = 0..=1, require_equals = true, hide_short_help = true)]
    no_shortcut: Option<Vec<Shortcut>>,
}

impl Resources {
    pub fn apply(&self, options: &mut Options) {
        options.memory = self.memory;
        if let Some(named) = &self.no_shortcut {
            options.no_shortcuts = if named.is_empty() { Shortcut::ALL.into() } else { named.clone() };
        }
        self.temp_dir.iter().for_each(|folder| options.temp_dir.clone_from(folder));
    }
}

/// Where summaries of the WAL are kept.
#[derive(Args)]
#[command(next_help_heading = "Resources")]
pub struct Cache {
    /// Where to keep summaries of the WAL, so that the next run reads less of it [default: ~/.cache/walrow]
    #[arg(long, value_name = "DIR")]
    cache: Option<PathBuf>,
    /// Neither read nor keep summaries
    #[arg(long, conflicts_with = "cache")]
    no_cache: bool,
}

impl Cache {
    pub fn apply(self, options: &mut Options) {
        // The home of the server's account may be the data directory itself.
        let is_usable = |folder: &PathBuf| options.check_destination(folder).is_ok() && !folder.is_file();
        let default = || dirs::cache_dir().map(|folder| folder.join("walrow")).filter(is_usable);
        options.cache = self.cache.or_else(default).filter(|_| !self.no_cache);
    }
}

/// What the changes look like.
#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct Shape {
    /// The format
    #[arg(short, long, value_name = "NAME", value_parser = choice::<FormatName>(), ignore_case = true, default_value_t)]
    format: FormatName,
    /// One of the format's own options, as pg_recvlogical takes them (repeatable)
    #[arg(short, long, value_name = "NAME[=VALUE]")]
    option: Vec<String>,
    /// How messages are set apart
    #[arg(long, value_parser = choice::<Framing>(), ignore_case = true, default_value_t)]
    framing: Framing,
    /// A setting that shapes values, such as TimeZone or DateStyle (repeatable)
    #[arg(long, value_name = "NAME=VALUE")]
    set: Vec<String>,
    /// Whole old rows from page images, as under REPLICA IDENTITY FULL
    #[arg(long)]
    old_rows: bool,
    /// What comes of DDL that gives a table other rows
    #[arg(long, value_parser = choice::<Rewrites>(), ignore_case = true, default_value_t)]
    rewrites: Rewrites,
    /// Give the out-of-line values that an update left alone, from the WAL, a backup or the server
    #[arg(long)]
    fill_unchanged: bool,
    /// Name a partition's rows after its root
    #[arg(long)]
    via_root: bool,
    /// Leave out this column, as [[SCHEMA.]TABLE.]COLUMN; * and ? are wildcards (repeatable)
    #[arg(long, value_name = "PATTERN")]
    exclude_column: Vec<ColumnPattern>,
    /// Show this column as a keyed hash (repeatable)
    #[arg(long, value_name = "PATTERN")]
    mask_column: Vec<ColumnPattern>,
    /// A file whose first line is the key for that [default: a random key, which follow keeps in its state]
    #[arg(long, value_name = "FILE", requires = "mask_column")]
    mask_key_file: Option<PathBuf>,
    #[command(flatten)]
    types: Types,
    /// Decode prepared transactions at PREPARE, as a two-phase slot does
    #[arg(long)]
    two_phase: bool,
    /// Where an earlier --two-phase run began: what it printed as prepared gets only its verdict
    #[arg(long, value_name = "LSN")]
    two_phase_at: Option<Lsn>,
    /// How much of an open transaction is gathered before it is streamed, if the format's options ask for that
    #[arg(long, value_name = "SIZE", default_value = "64MB", value_parser = size::parse)]
    stream_threshold: usize,
}

impl Shape {
    pub fn apply(self, options: &mut Options) -> Result<FormatOptions, Error> {
        apply_settings(&self.set, options)?;
        self.types.apply(options);
        (options.old_rows, options.stream_threshold) = (self.old_rows, self.stream_threshold);
        (options.two_phase, options.two_phase_at) = (self.two_phase || self.two_phase_at.is_some(), self.two_phase_at);
        (options.rewrites, options.fill_unchanged, options.via_root) =
            (self.rewrites, self.fill_unchanged, self.via_root);
        (options.excluded_columns, options.masked_columns) = (self.exclude_column, self.mask_column);
        options.mask_key = self.mask_key_file.as_deref().map(mask_key).transpose()?;
        let mut format = self.option.iter().fold(FormatOptions::new(self.format), |format, option| format.with(option));
        format.framing = self.framing;
        Ok(format)
    }
}

/// The types of the formats that have columns.
#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct Types {
    /// With arrow or parquet, give this column as PostgreSQL's text, as [[SCHEMA.]TABLE.]COLUMN (repeatable)
    #[arg(long, value_name = "PATTERN")]
    text_column: Vec<ColumnPattern>,
}

impl Types {
    pub fn apply(self, options: &mut Options) {
        options.text_columns = self.text_column;
    }
}

/// The first line that is not blank, without the spaces around it.
fn mask_key(path: &Path) -> Result<Vec<u8>, Error> {
    let refuse = |why: &dyn Display| {
        Error::Usage(format!(
            "--mask-key-file {}: {why}; give a text file with a long random key on its first line",
            path.display()
        ))
    };
    let text = walrow::read_text_file(path).map_err(|error| refuse(&error))?;
    text.lines().map(str::trim).find(|line| !line.is_empty()).map(Vec::from).ok_or_else(|| refuse(&"it is empty"))
}

pub fn apply_settings(settings: &[String], options: &mut Options) -> Result<(), Error> {
    for setting in settings {
        let (name, value) =
            setting.split_once('=').ok_or_else(|| Error::Usage(format!("--set {setting}: write NAME=VALUE")))?;
        options.settings.set(name.trim(), value)?;
    }
    Ok(())
}
