//! Copies that stay right: the PostgreSQL sink, and a consumer of `json`, each compared with the source's tables.

mod consumer;
mod events;
mod needs_all_majors;
mod operation;
mod random;
mod shaping;
mod sink;
mod snapshots;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::follow::Logged;
use crate::support::cluster::wait_for;
use crate::support::database::Database;
use crate::support::{Cluster, Run, files, majors, scratch, walrow};
use consumer::Mirror;

/// A source of the test's own, at `wal_level=replica`, with `sql` run in it.
fn source(sql: &str) -> Database {
    let source = Cluster::builder(*majors().last().unwrap()).wal_level("replica").start().database();
    source.query(sql);
    source
}

/// A table's rows, with its partitions', sorted: each a JSON object of its columns' texts.
fn rows(database: &Database, table: &str) -> Vec<String> {
    let sql = format!(
        "SELECT format('SELECT json_build_object(%s) FROM %s', string_agg(format('%L, CASE WHEN %1$I IS DISTINCT FROM NULL THEN concat(%1$I) END', attname), ', '), attrelid::regclass)
         FROM pg_attribute WHERE attrelid = $t${table}$t$::regclass AND attnum > 0 AND NOT attisdropped GROUP BY attrelid \\gexec"
    );
    let normal = |line: &str| serde_json::from_str::<Value>(line).unwrap().to_string();
    let mut rows: Vec<_> = database.query(&sql).lines().map(normal).collect();
    rows.sort();
    rows
}

#[track_caller]
fn assert_same_rows(what: &str, table: &str, expected: &[String], found: &[String]) {
    let only = |a: &[String], b: &[String]| {
        Vec::from_iter(a.iter().filter(|it| b.binary_search(it).is_err()).take(3).map(|it| format!("{it:.400}")))
    };
    assert!(
        expected == found,
        "{what} has {} rows of {table}, and the source {}; it lacks {:#?}, and has {:#?}",
        found.len(),
        expected.len(),
        only(expected, found),
        only(found, expected)
    );
}

fn parse(lines: &[u8]) -> Vec<Value> {
    String::from_utf8_lossy(lines).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Each event's `op` and table.
fn outline(events: &[Value]) -> String {
    Vec::from_iter(events.iter().map(|it| format!("{} {}", it["op"], it["table"]).replace('"', ""))).join(", ")
}

fn url(target: &Database) -> String {
    let pairs: Vec<_> = target.conninfo().split_whitespace().map(|pair| pair.replace('\'', "")).collect();
    format!("postgresql://?{}", pairs.join("&"))
}

/// One state folder and one sink, with the arguments of every run on them.
struct Pipeline<'a> {
    source: &'a Database,
    root: PathBuf,
    arguments: Vec<String>,
}

impl<'a> Pipeline<'a> {
    fn new(source: &'a Database, sink: &str, arguments: &[&str]) -> Self {
        let arguments = ["--sink", sink].iter().chain(arguments).map(|&it| it.to_owned()).collect();
        Self { source, root: scratch("pipeline"), arguments }
    }

    fn to_files(source: &'a Database, arguments: &[&str]) -> Self {
        Self::new(source, "file:sink", arguments)
    }

    fn to(source: &'a Database, target: &Database, arguments: &[&str]) -> Self {
        Self::new(source, &url(target), arguments)
    }

    fn walrow(&self, command: &str) -> Command {
        let mut walrow = walrow();
        walrow.current_dir(&self.root).args([command, "--state", "state"]);
        walrow
    }

    fn follow(&self) -> Command {
        let mut follow = self.walrow("follow");
        follow.args(["-d", &self.source.conninfo()]).args(&self.arguments);
        follow
    }

    /// A run up to all that the source has done.
    fn up_to_now(&self) -> Command {
        let mut follow = self.follow();
        follow.args(["--to", &self.source.cluster.flushed_lsn().to_string()]);
        follow
    }

    /// Returns its log.
    #[track_caller]
    fn catch_up(&self) -> String {
        self.up_to_now().exits(0).1
    }

    fn spawn(&self) -> Logged {
        Logged::spawn(&mut self.follow())
    }

    fn output(&self) -> Vec<u8> {
        let sink = self.root.join("sink");
        if sink.exists() {
            files::files(&sink).iter().flat_map(|file| fs::read(file).unwrap_or_default()).collect()
        } else {
            Vec::new()
        }
    }

    #[track_caller]
    fn assert_mirrors(&self, tables: &[&str]) {
        let mirror = Mirror::of(&self.output());
        tables
            .iter()
            .for_each(|table| assert_same_rows("the consumer", table, &rows(self.source, table), &mirror.rows(table)));
    }
}

#[track_caller]
fn assert_equal(source: &Database, target: &Database, tables: &[&str]) {
    tables.iter().for_each(|table| assert_same_rows("the target", table, &rows(source, table), &rows(target, table)));
}
