//! `walrow undo`: an accident is played, its script is run, and the tables have to be as they were.

mod conflicts;
mod cost;
mod dropped;
mod keep_triggers;
mod later;
mod merge;
mod messages;
mod needs_all_majors;
mod random;
mod rows;
mod schema;

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::Mutex;

use walrow::Lsn;

use crate::support::database::{Database, feed};
use crate::support::{Cluster, Run, majors, walrow};

/// A server at the default `wal_level=replica`.
pub fn default_server(major: u8) -> Cluster {
    static CLUSTERS: Mutex<BTreeMap<u8, Cluster>> = Mutex::new(BTreeMap::new());
    let start = || Cluster::builder(major).wal_level("replica").start();
    CLUSTERS.lock().unwrap().entry(major).or_insert_with(start).clone()
}

pub fn newest() -> Cluster {
    default_server(majors().into_iter().max().unwrap())
}

/// Each table's rows, in the order in which the tables were made.
fn contents(database: &Database) -> String {
    database.query(
        r#"SELECT format('SELECT count(*), md5(string_agg(d, '''' ORDER BY d COLLATE "C"))
                          FROM (SELECT ROW(r.*)::pg_catalog.text d FROM ONLY %s r) s', oid::regclass)
           FROM pg_class WHERE relkind = 'r' AND oid >= 16384 ORDER BY oid \gexec"#,
    )
}

pub struct Accident {
    pub database: Database,
    range: [Lsn; 2],
    before: String,
}

impl Accident {
    #[track_caller]
    pub fn new(setup: &str, accident: &str) -> Self {
        Self::on(&newest(), setup, accident)
    }

    #[track_caller]
    pub fn on(cluster: &Cluster, setup: &str, accident: &str) -> Self {
        Self::within(cluster.database(), setup, accident)
    }

    #[track_caller]
    fn within(database: Database, setup: &str, accident: &str) -> Self {
        database.play(&format!("{setup}; CHECKPOINT;"));
        let (before, from) = (contents(&database), database.cluster.flushed_lsn());
        database.play(accident);
        Self { range: [from, database.cluster.flushed_lsn()], before, database }
    }

    /// `walrow SUBCOMMAND` for the accident's range.
    pub fn command(&self, subcommand: &str, flags: &[&str]) -> Command {
        let ([from, to], mut command) = (self.range.map(|lsn| lsn.to_string()), walrow());
        command.arg(subcommand).arg(self.database.cluster.wal()).args(["-d", &self.database.conninfo()]);
        command.args(["--from", &from, "--to", &to]).args(flags);
        command
    }

    /// psql, which is left to the script to stop at an error, with `script` as its input.
    fn psql(&self, script: &[u8]) -> Command {
        let mut psql = self.database.cluster.psql(&self.database.name);
        feed(psql.args(["-v", "ON_ERROR_STOP=0"]), script);
        psql
    }

    #[track_caller]
    fn apply(&self, flags: &[&str]) -> Command {
        self.psql(&self.command("undo", flags).bytes())
    }

    /// The same under a role that has only what it was granted.
    #[track_caller]
    fn apply_as_mere_user(&self, flags: &[&str]) -> Command {
        self.psql(&[b"SET ROLE pg_monitor;\n", &self.command("undo", flags).bytes()[..]].concat())
    }

    /// Returns the script.
    #[track_caller]
    fn assert_undone(&self, flags: &[&str]) -> String {
        assert_ne!(contents(&self.database), self.before, "the accident changes nothing");
        let script = self.command("undo", flags).bytes();
        self.psql(&script).bytes();
        assert_eq!(contents(&self.database), self.before, "on {} with {flags:?}", self.database.cluster.major);
        String::from_utf8_lossy(&script).into_owned()
    }

    /// The script has to fail with these words, and change nothing.
    #[track_caller]
    fn assert_fails(&self, flags: &[&str], words: &[&str]) {
        let before = contents(&self.database);
        self.apply(flags).fails(3, words);
        assert_eq!(contents(&self.database), before);
    }
}

/// Few enough rows for a statement each, and enough to be staged.
const SIZES: [u32; 2] = [4, 300];

const MODES: [&[&str]; 3] = [&[], &["--skip-conflicts"], &["--keep-triggers"]];

#[test]
fn the_classic_accidents_are_undone_on_every_major_and_at_both_levels() {
    for script in [include_str!("../../cases/undo/cascade.sql"), include_str!("../../cases/undo/no_where.sql")] {
        let (setup, accident) = script.split_once("-- start").unwrap();
        for cluster in majors().into_iter().map(default_server).chain([Cluster::newest()]) {
            Accident::on(&cluster, setup, accident).assert_undone(&[]);
        }
    }
}

#[test]
fn undo_with_no_selection_is_a_usage_error() {
    let (script, message) = walrow().args(["undo", "nowhere", "--catalog", "nothing"]).exits(2);
    assert!(script.is_empty() && message.contains("--xid"), "{message}");
}

#[test]
fn only_the_selected_changes_are_undone_and_an_empty_selection_says_so() {
    let accident = Accident::new(
        "CREATE TABLE a (n int); CREATE TABLE b (n int); INSERT INTO a VALUES (1), (2); INSERT INTO b VALUES (1)",
        "DELETE FROM a WHERE n = 1; INSERT INTO a VALUES (3); UPDATE b SET n = 5; INSERT INTO b VALUES (6);",
    );
    let empty =
        [(&["--table", "b", "--op", "delete"][..], "nothing to undo"), (&["--xid", "4000000"], "matches nothing")];
    for (flags, words) in empty {
        let (script, message) = accident.command("undo", flags).exits(3);
        assert!(script.is_empty() && message.contains(words), "{message}");
    }
    let xid = accident.database.query("SELECT xmin FROM b WHERE n = 6");
    accident.command("undo", &["--xid", &xid, "--xid", "4000000"]).fails(3, &["--xid 4000000 matches nothing"]);
    accident.apply(&["--xid", &xid]).bytes();
    accident.apply(&["--table", "a", "--op", "delete"]).bytes();
    assert_eq!(accident.database.query("SELECT n FROM a ORDER BY n; TABLE b"), "1\n2\n3\n5");
}

#[test]
fn a_large_undo_takes_few_statements_in_little_memory_and_prints_nothing_if_it_fails() {
    let accident = Accident::new(
        "CREATE TABLE keyed (id int PRIMARY KEY, a text); CREATE TABLE bare (n int, a text);
         INSERT INTO keyed SELECT i, md5(i::text) FROM generate_series(1, 8000) i;
         INSERT INTO bare SELECT i % 100, md5((i % 7)::text) FROM generate_series(1, 8000) i",
        "UPDATE keyed SET a = 'x'; UPDATE bare SET a = 'x'; DELETE FROM keyed WHERE id % 2 = 0;
         INSERT INTO keyed VALUES (0, repeat('long', 100000)); DELETE FROM keyed WHERE id = 0;",
    );
    let (script, message) = accident.command("undo", &["--memory", "1MB", "--temp-dir", "/dev/null/none"]).exits(1);
    assert!(script.is_empty() && message.contains("--temp-dir"), "{message}");
    let script = accident.assert_undone(&["--memory", "1MB"]);
    assert!((3..20).contains(&script.matches("UPDATE ONLY").count()));
}
