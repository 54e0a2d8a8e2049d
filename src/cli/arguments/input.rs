//! Where the WAL, the catalog and the backups come from.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Args;
use walrow::{ConnInfo, Error, Options, Timeline};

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
