//! A running PostgreSQL that keeps all of its WAL: one shared by all tests of a major, or a test's own.
//!
//! On a shared cluster a test keeps to its own [`Database`], and leaves no transaction open or prepared for long,
//! since every other test's slot creation waits for it.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use walrow::Lsn;

use super::builder::Builder;
use super::case::Case;
use super::database::{Database, feed};
use super::installation::{Installation, majors, majors_since};
use super::process::{Run, scratch};
use super::recording::Recording;

/// A handle. A private cluster is stopped and deleted when its last handle, database and recording are gone.
#[derive(Clone)]
pub struct Cluster {
    pub major: u8,
    pub port: u16,
    tcp: bool,
    shared: bool,
    files: Arc<Files>,
}

struct Files {
    installation: &'static Installation,
    root: PathBuf,
    turn: Mutex<()>,
}

impl Cluster {
    /// The shared cluster of each major under test, oldest first.
    pub fn each_major() -> impl Iterator<Item = Self> {
        majors().into_iter().map(Self::shared)
    }

    /// The same, for what needs `major` or a later one.
    pub fn since(major: u8) -> impl Iterator<Item = Self> {
        majors_since(major).into_iter().map(Self::shared)
    }

    /// The shared cluster of the newest major under test, for what does not depend on the major.
    pub fn newest() -> Self {
        Self::shared(*majors().last().unwrap())
    }

    /// The shared cluster of a build that has a loadable module, such as `wal2json`.
    pub fn with_library(name: &str) -> Self {
        Self::shared(Installation::with_library(name).major)
    }

    pub fn shared(major: u8) -> Self {
        static SHARED: [OnceLock<Cluster>; 20] = [const { OnceLock::new() }; 20];
        SHARED[usize::from(major)].get_or_init(|| Self { shared: true, ..Self::builder(major).start() }).clone()
    }

    /// For a cluster of the test's own.
    pub fn builder(major: u8) -> Builder {
        Builder::new(major)
    }

    pub(super) fn new(major: u8, port: Option<u16>) -> Self {
        let files = Files { installation: Installation::of(major), root: scratch("cluster"), turn: Mutex::new(()) };
        Self { major, port: port.unwrap_or(5432), tcp: port.is_some(), shared: false, files: Arc::new(files) }
    }

    pub(super) fn is_shared(&self) -> bool {
        self.shared
    }

    /// The folder of its socket and its `log`.
    pub fn root(&self) -> &Path {
        &self.files.root
    }

    pub fn data(&self) -> PathBuf {
        self.root().join("data")
    }

    pub fn wal(&self) -> PathBuf {
        self.data().join(if self.major >= 10 { "pg_wal" } else { "pg_xlog" })
    }

    /// For the superuser, on the socket.
    pub fn conninfo(&self, database: &str) -> String {
        format!("host={} port={} user=postgres dbname={database}", self.root().display(), self.port)
    }

    /// One of this build's programs, such as `pg_waldump`.
    pub fn command(&self, program: &str) -> Command {
        self.files.installation.command(program)
    }

    /// psql, printing bare values and stopping at the first error.
    pub fn psql(&self, database: &str) -> Command {
        // The builds of 9 have a psql that lacks `\gexec`.
        let mut psql = Installation::of(if self.major < 10 { 10 } else { self.major }).command("psql");
        psql.args(["-XAtq", "-v", "ON_ERROR_STOP=1", "-d", &self.conninfo(database)]);
        psql.env("PGCLIENTENCODING", "UTF8").env("PGOPTIONS", "-c client_min_messages=error");
        psql
    }

    /// What psql prints for a script in the database `postgres`.
    #[track_caller]
    pub fn query(&self, sql: &str) -> String {
        feed(&mut self.psql("postgres"), sql).text()
    }

    /// The same for a query that gives an LSN, in walrow's spelling. From 19 on, the server's has leading zeros.
    #[track_caller]
    pub fn query_lsn(&self, sql: &str) -> String {
        self.query(sql).parse::<Lsn>().unwrap().to_string()
    }

    /// A new empty database.
    pub fn database(&self) -> Database {
        Database::create(self, "")
    }

    /// Plays a script in a new database; see [`Case`]. One that a shared cluster cannot take gets its own.
    #[track_caller]
    pub fn record(&self, script: &str) -> Recording {
        let case = Case::new(script);
        if self.shared { case.record(self.major) } else { case.record_in(self.database()) }
    }

    /// Keeps other tests' scripts off the cluster, so that their open transactions hold up no slot.
    pub(super) fn take_turn(&self) -> MutexGuard<'_, ()> {
        self.files.turn.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The end of a record that follows everything done so far, all of it written out.
    pub fn flushed_lsn(&self) -> Lsn {
        if self.major < 10 {
            let commit = "SET synchronous_commit = local; CREATE TABLE flush (); DROP TABLE flush";
            return self.query(&format!("{commit}; SELECT pg_current_xlog_location()")).parse().unwrap();
        }
        // The message makes the commit wait for the log, and no test decodes this database.
        self.query("SET synchronous_commit = local; SELECT pg_logical_emit_message(true, 'flush', '')").parse().unwrap()
    }

    /// Waits until a query in the database `postgres` gives true.
    #[track_caller]
    pub fn wait_until(&self, sql: &str) {
        wait_for(sql, || self.query(sql) == "t");
    }

    /// Sets `archive_command` to all of `commands`, on a cluster that was started with `archive_mode = on`.
    pub fn archive_with(&self, commands: impl IntoIterator<Item = String>) {
        let all = Vec::from_iter(commands).join(" && ");
        self.query(&format!("ALTER SYSTEM SET archive_command = $${all}$$; SELECT pg_reload_conf()"));
    }

    /// Ends the segment, and waits until the archiver has dealt with it and all before it.
    pub fn archive_all(&self) {
        self.flushed_lsn();
        self.query("SELECT pg_switch_wal()");
        self.wait_until("SELECT count(*) = 0 FROM pg_ls_archive_statusdir() WHERE name LIKE '%.ready'");
    }

    /// Starts a data directory that has not run in this place before.
    pub(super) fn start_new(&self) {
        let (root, port, listen) = (self.root().display(), self.port, if self.tcp { "127.0.0.1" } else { "" });
        let address = format!("unix_socket_directories = '{root}'\nport = {port}\nlisten_addresses = '{listen}'");
        append(&self.data().join("postgresql.conf"), &address);
        self.start();
    }

    pub fn start(&self) {
        let log = self.root().join("log");
        let started = self.files.pg_ctl().arg("-l").arg(&log).arg("start").output().unwrap();
        let (log, stderr) = (fs::read_to_string(log).unwrap_or_default(), String::from_utf8_lossy(&started.stderr));
        assert!(started.status.success(), "PostgreSQL {} did not start: {stderr}\n{log}", self.major);
    }

    /// Shuts down cleanly.
    pub fn stop(&self) {
        self.control(&["stop", "-m", "fast"]);
    }

    /// Stops with no checkpoint, as a crash does. [`Cluster::start`] then recovers.
    pub fn crash(&self) {
        self.control(&["stop", "-m", "immediate"]);
    }

    pub fn restart(&self) {
        self.stop();
        self.start();
    }

    pub fn promote(&self) {
        self.control(&["promote"]);
    }

    fn control(&self, arguments: &[&str]) {
        assert!(!self.shared, "other tests use this cluster: make one with Cluster::builder");
        self.files.pg_ctl().args(arguments).bytes();
    }

    /// The folder that pg_basebackup writes, given more `arguments` such as `-Ft`.
    pub fn base_backup(&self, arguments: &[&str]) -> PathBuf {
        let folder = scratch("backup").join("data");
        let mut backup = self.command("pg_basebackup");
        backup.args((self.major >= 10).then_some("--no-sync"));
        backup.args(["-c", "fast", "-d", &self.conninfo("postgres")]).args(arguments);
        backup.arg("-D").arg(&folder).under_server_account().bytes();
        folder
    }

    /// A streaming standby, which keeps all of its WAL too, and listens on TCP if this cluster does.
    pub fn standby(&self) -> Self {
        let standby = Self::new(self.major, self.tcp.then(super::builder::free_port));
        fs::rename(self.base_backup(&["--write-recovery-conf"]), standby.data()).unwrap();
        standby.start_new();
        standby.query("SELECT pg_create_physical_replication_slot('keep_wal', true)");
        standby
    }

    /// Waits until this standby has replayed all that `primary` has done.
    pub fn catch_up(&self, primary: &Self) {
        self.wait_until(&format!("SELECT pg_last_wal_replay_lsn() >= '{}'", primary.flushed_lsn()));
    }
}

impl Files {
    fn pg_ctl(&self) -> Command {
        let mut pg_ctl = self.installation.command("pg_ctl");
        pg_ctl.arg("-w").arg("-D").arg(self.root.join("data")).under_server_account();
        pg_ctl
    }
}

impl Drop for Files {
    fn drop(&mut self) {
        // It may be stopped already, and the watchdog takes care of whatever fails here.
        _ = self.pg_ctl().args(["stop", "-m", "immediate"]).output();
        _ = fs::remove_dir_all(&self.root);
    }
}

/// Polls until `done`, and fails the test if that takes unreasonably long.
#[track_caller]
pub fn wait_for(what: &str, mut done: impl FnMut() -> bool) {
    let started = Instant::now();
    while !done() {
        assert!(started.elapsed() < Duration::from_secs(120), "gave up waiting for: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub(super) fn append(file: &Path, lines: &str) {
    writeln!(OpenOptions::new().append(true).open(file).unwrap(), "{lines}").unwrap();
}
