//! `walrow follow` against live servers. The expected output is that of a real slot made at the same point.

mod failover;
mod kills;
mod operation;
#[cfg(feature = "arrow")]
mod parquet;
mod slot;
mod state;
mod stdout;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use rustix::process::{Pid, Signal, kill_process};
use walrow::Lsn;

use crate::support::cluster::wait_for;
use crate::support::compare::assert_same_output;
use crate::support::database::Database;
use crate::support::{Cluster, Run, Running, majors, scratch, walrow};

const PARCEL: &str = "CREATE TABLE parcel (id serial PRIMARY KEY, note text);";

/// A cluster of the test's own, on the newest major, with `PARCEL` in a new database.
fn own_database(conf: &str) -> Database {
    database_on(*majors().last().unwrap(), conf)
}

fn database_on(major: u8, conf: &str) -> Database {
    let database = Cluster::builder(major).initdb("--wal-segsize=1").conf(conf).start().database();
    database.query(PARCEL);
    database
}

/// Makes the slot that judges, and returns where it starts.
fn create_judge(database: &Database) -> Lsn {
    database.query("SELECT lsn FROM pg_create_logical_replication_slot('judge', 'test_decoding')").parse().unwrap()
}

/// What the slot has gathered since it was last asked.
fn ask_judge(database: &Database) -> Vec<u8> {
    database.cluster.flushed_lsn();
    let mut psql = database.cluster.psql(&database.name);
    psql.args(["-c", "SET search_path = ''", "-c", "SELECT data FROM pg_logical_slot_get_changes('judge', NULL, NULL)"])
        .bytes()
}

/// One state folder and one file sink, with the arguments of every run on them.
struct Follow {
    root: PathBuf,
    arguments: Vec<String>,
}

impl Follow {
    fn new(conninfo: &str, arguments: &[&str]) -> Self {
        let arguments = ["-d", conninfo].iter().chain(arguments).map(|&argument| argument.to_owned()).collect();
        Self { root: scratch("follow"), arguments }
    }

    /// With test_decoding, from where the database's judge is made now.
    fn judged(database: &Database, conninfo: &str, arguments: &[&str]) -> Self {
        let from = create_judge(database).to_string();
        Self::new(conninfo, &[&["-f", "test_decoding", "--from", &from], arguments].concat())
    }

    fn state(&self) -> PathBuf {
        self.root.join("state")
    }

    fn command(&self) -> Command {
        let mut command = walrow();
        command.current_dir(&self.root).args(["follow", "--state", "state", "--sink", "file:sink"]);
        command.args(&self.arguments);
        command
    }

    /// A run up to all that the cluster has done.
    fn up_to_now(&self, cluster: &Cluster) -> Command {
        let mut command = self.command();
        command.args(["--to", &cluster.flushed_lsn().to_string()]);
        command
    }

    fn spawn(&self) -> Logged {
        Logged::spawn(&mut self.command())
    }

    fn files(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.root.join("sink")).into_iter().flatten();
        let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        files.sort();
        files
    }

    fn output(&self) -> Vec<u8> {
        self.files().into_iter().flat_map(|file| fs::read(file).unwrap_or_default()).collect()
    }

    fn has(&self, text: &str) -> bool {
        String::from_utf8_lossy(&self.output()).contains(text)
    }

    #[track_caller]
    fn assert_is(&self, expected: &[u8]) {
        assert_same_output("the sink", "test_decoding", expected, &self.output());
    }

    /// A line of `walrow status`.
    fn status(&self, name: &str) -> String {
        status_of(&self.state(), name)
    }
}

fn status_of(state: &Path, name: &str) -> String {
    let text = walrow().args(["status", "--state"]).arg(state).text();
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')).unwrap().trim().into()
}

/// A process and its log.
pub struct Logged {
    process: Running,
    log: PathBuf,
}

impl Logged {
    pub fn spawn(command: &mut Command) -> Self {
        let log = scratch("log").join("stderr");
        Self { process: Running(command.stderr(File::create(&log).unwrap()).spawn().unwrap()), log }
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// Fails at once if the process ends instead.
    #[track_caller]
    pub fn until(&mut self, what: &str, mut done: impl FnMut(&Self) -> bool) {
        wait_for(what, || {
            self.assert_alive();
            done(self)
        });
    }

    #[track_caller]
    pub fn until_logged(&mut self, event: &str) {
        self.until(event, |running| running.log().contains(&format!(r#""event":"{event}""#)));
    }

    #[track_caller]
    pub fn assert_alive(&mut self) {
        assert_eq!(self.process.0.try_wait().unwrap(), None, "{}", self.log());
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process.0), signal).unwrap();
    }

    /// Its log, after it has exited with `code`.
    #[track_caller]
    pub fn exits(mut self, code: i32) -> String {
        let mut status = None;
        wait_for("walrow to exit", || {
            status = self.process.0.try_wait().unwrap();
            status.is_some()
        });
        assert_eq!(status.as_ref().and_then(ExitStatus::code), Some(code), "{}", self.log());
        self.log()
    }

    #[track_caller]
    pub fn terminate(self) -> String {
        self.signal(Signal::TERM);
        self.exits(0)
    }
}

#[test]
fn transactions_that_are_open_or_prepared_at_a_start_come_out_whole() {
    for major in majors() {
        let database = database_on(major, "");
        let cluster = &database.cluster;
        create_judge(&database);
        database.query("BEGIN; INSERT INTO parcel (note) VALUES ('prepared'); PREPARE TRANSACTION 'early'; CHECKPOINT");
        // No list of running transactions follows the checkpoint of a shutdown.
        cluster.restart();
        let follow = Follow::new(&database.conninfo(), &["-f", "test_decoding"]);
        follow.up_to_now(cluster).bytes();

        let mut open = database.session();
        open.run("BEGIN; CREATE TABLE label (id int); INSERT INTO label VALUES (1); SAVEPOINT s; ALTER TABLE label ADD t text");
        database.query("COMMIT PREPARED 'early'; CHECKPOINT");
        let second = Follow::new(&database.conninfo(), &["-f", "test_decoding"]);
        second.up_to_now(cluster).bytes();
        follow.up_to_now(cluster).bytes();
        let before = ask_judge(&database);
        follow.assert_is(&before);

        open.run("INSERT INTO label VALUES (2, 'two'); COMMIT; CHECKPOINT; INSERT INTO label VALUES (3, 'three')");
        let after = ask_judge(&database);
        second.up_to_now(cluster).bytes();
        second.assert_is(&after);
        follow.up_to_now(cluster).bytes();
        follow.assert_is(&[before, after].concat());
    }
}

#[test]
fn it_outlasts_a_restart_a_crash_and_a_dropped_connection() {
    let database = own_database("");
    let (cluster, follow) = (&database.cluster, Follow::judged(&database, &database.conninfo(), &[]));
    let mut running = follow.spawn();
    running.until_logged("streaming");
    let hang_up = || _ = cluster.query("SELECT pg_terminate_backend(pid) FROM pg_stat_replication");
    let crash = || database.play("BEGIN; INSERT INTO parcel (note) VALUES ('never');\n-- crash\n");
    for (round, upset) in [&hang_up as &dyn Fn(), &|| cluster.restart(), &crash].into_iter().enumerate() {
        upset();
        // The message is one record, and longer than the window of recent WAL.
        database.query(&format!(
            "SELECT pg_logical_emit_message(true, 'big', repeat('x', 3000000)); SELECT pg_switch_wal();
             INSERT INTO parcel (note) VALUES ('round {round}')"
        ));
        running.until("the row", |_| follow.has(&format!("round {round}'\nCOMMIT")));
    }
    running.terminate();
    follow.assert_is(&ask_judge(&database));
}

#[test]
fn what_the_server_has_removed_comes_from_the_archive() {
    catch_up_from(|archive| archive.display().to_string());
}

#[test]
fn what_the_server_has_removed_comes_from_a_restore_command() {
    catch_up_from(|archive| format!("--restore-command=gunzip <{}/%f.gz >%p", archive.display()));
}

fn catch_up_from(argument: fn(&std::path::Path) -> String) {
    let archive = scratch("archive");
    let database = own_database(&format!(
        "archive_mode = on\narchive_command = 'gzip -1 <%p >{0}/new && mv {0}/new {0}/%f.gz'\nmin_wal_size = 2MB",
        archive.display()
    ));
    let (cluster, follow) = (&database.cluster, Follow::judged(&database, &database.conninfo(), &[]));
    follow.up_to_now(cluster).bytes();
    let fill =
        "INSERT INTO parcel (note) SELECT repeat('x', 500) FROM generate_series(1, 3000); SELECT pg_switch_wal();";
    database.query(&format!("{fill} ALTER TABLE parcel ADD grams int; {fill}"));
    let missed = ask_judge(&database);
    cluster.query("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots");
    cluster.wait_until("SELECT count(*) = 0 FROM pg_ls_archive_statusdir() WHERE name LIKE '%.ready'");
    cluster.query("CHECKPOINT");

    follow.up_to_now(cluster).fails(1, &["the server has removed it", "--slot"]);
    create_judge(&database);
    let mut running = Logged::spawn(follow.command().arg(argument(&archive)));
    running.until_logged("archive");
    database.query("INSERT INTO parcel (note) VALUES ('live')");
    running.until("the row", |_| follow.has("'live'"));
    running.terminate();
    follow.assert_is(&[missed, ask_judge(&database)].concat());
}

#[test]
fn an_archive_that_fails_while_the_server_is_away_is_waited_out() {
    let database = own_database("");
    let unmounted = scratch("archive").join("unmounted");
    let follow = Follow::judged(&database, &database.conninfo(), &[]);
    follow.up_to_now(&database.cluster).bytes();
    let mut running = Logged::spawn(follow.command().arg(&unmounted));
    database.cluster.stop();
    running.until("the archive's failure", |running| running.log().contains("nor can the archive be read"));
    database.cluster.start();
    database.query("INSERT INTO parcel (note) VALUES ('back')");
    running.until("the row", |_| follow.has("'back'"));
    running.terminate();
    follow.assert_is(&ask_judge(&database));
}

#[test]
fn at_wal_level_replica_the_files_are_what_decode_prints() {
    let database = own_database("wal_level = replica");
    let (cluster, conninfo) = (&database.cluster, database.conninfo());
    database.query("INSERT INTO parcel (note) SELECT 'old' FROM generate_series(1, 500); CHECKPOINT");
    let from = cluster.flushed_lsn().to_string();
    let follow = Follow::new(&conninfo, &["--from", &from, "--table", "parcel"]);
    for sql in [
        "UPDATE parcel SET note = 'new' WHERE id < 9; CHECKPOINT",
        "DELETE FROM parcel WHERE id < 5",
        "TRUNCATE parcel",
    ] {
        database.query(sql);
        follow.up_to_now(cluster).bytes();
    }
    follow.assert_is(&walrow().args(["decode", "-d", &conninfo, "--from", &from, "--table", "parcel"]).bytes());
}
