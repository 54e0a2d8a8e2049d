//! `walrow follow` beside `pg_recvlogical` on a live server, and its memory over a long run.
//!
//! `WALROW_BENCH_WAL_GB` sets the length of that run; by default it is 1.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::thread;

use jiff::Timestamp;

use crate::measure::{cluster, heading, newest};
use crate::support::database::Database;
use crate::support::{Run, Running, scratch, walrow};

const COMMITS: usize = 10_000;
const STREAMING: &str = "FROM pg_stat_replication WHERE state = 'streaming'";

fn follow(database: &Database) -> Command {
    let mut follow = walrow();
    follow.args(["follow", "-d", &database.conninfo(), "--state"]).arg(scratch("state")).stderr(Stdio::null());
    follow
}

/// A number from a file about a process: the first in the line that starts with `name`.
fn number(pid: &str, file: &str, name: &str) -> f64 {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok()).unwrap()
}

/// From the time in each commit record to the arrival of its line, at 1,000 commits a second.
fn latency(name: &str, database: &Database, command: &mut Command) {
    let cluster = &database.cluster;
    let mut consumer = Running(command.args(["-o", "include-timestamp=on"]).stdout(Stdio::piped()).spawn().unwrap());
    // The sessions with which walrow plans its start are over in an instant.
    let settled = format!("{STREAMING} AND backend_start < now() - interval '1 second'");
    cluster.wait_until(&format!("SELECT count(*) = 1 {settled}"));
    let sender = cluster.query(&format!("SELECT pid {settled}"));
    let cpu = || number(&sender, "schedstat", "") / 1e9;

    let script = scratch("pgbench").join("script");
    fs::write(&script, "INSERT INTO parcel (note) VALUES (repeat('x', 100))").unwrap();
    let mut pgbench = cluster.command("pgbench");
    pgbench.args(["-n", "-c", "2", "-R", "1000", "-t", &(COMMITS / 2).to_string(), "-f"]).arg(script);
    let (before, lines) = (cpu(), BufReader::new(consumer.0.stdout.as_mut().unwrap()).lines());
    let mut delays: Vec<f64> = thread::scope(|scope| {
        scope.spawn(|| pgbench.arg(database.conninfo()).bytes());
        let delay = |line: String| {
            let time: Timestamp = line.strip_prefix("COMMIT")?.split_once("(at ")?.1.strip_suffix(')')?.parse().ok()?;
            Some(Timestamp::now().duration_since(time).as_secs_f64() * 1e3)
        };
        lines.map(Result::unwrap).filter_map(delay).take(COMMITS).collect()
    });
    delays.sort_by(f64::total_cmp);
    let [median, p99, most] = [COMMITS / 2, COMMITS * 99 / 100, COMMITS - 1].map(|rank| delays[rank]);
    println!("| {name} | {median:.2} | {p99:.2} | {most:.2} | {:.2} |", cpu() - before);
    drop(consumer);
    cluster.wait_until(&format!("SELECT count(*) = 0 {STREAMING}"));
}

fn memory(database: &Database) {
    let gigabytes = std::env::var("WALROW_BENCH_WAL_GB").map_or(1, |text| text.parse::<u64>().unwrap());
    let cluster = &database.cluster;
    cluster.query("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots");
    let consumer = Running(follow(database).args(["--slot", "held"]).stdout(Stdio::null()).spawn().unwrap());
    cluster.wait_until("SELECT count(*) = 1 FROM pg_replication_slots");
    let round = "CREATE TABLE passing (id int PRIMARY KEY, note text);".to_owned()
        + &(0..20)
            .map(|part| {
                format!("INSERT INTO passing SELECT n * 20 + {part}, repeat('x', 500) FROM generate_series(1, 2000) n;")
            })
            .collect::<String>()
        + "DROP TABLE passing";
    heading(&["WAL, MB", "RSS, MB"]);
    let start = cluster.flushed_lsn().0;
    for fifth in 1..=5 {
        while cluster.flushed_lsn().0 - start < (gigabytes << 30) * fifth / 5 {
            database.query(&round);
        }
        let end = cluster.flushed_lsn();
        cluster.wait_until(&format!("SELECT coalesce(max(sent_lsn) >= '{end}', false) {STREAMING}"));
        println!(
            "| {} | {:.0} |",
            (end.0 - start) >> 20,
            number(&consumer.0.id().to_string(), "status", "VmRSS:") / 1024.0
        );
    }
}

pub fn run() {
    let database = cluster(newest()).conf("max_wal_size = 256MB").start().database();
    database.query("CREATE TABLE parcel (id serial PRIMARY KEY, note text)");
    heading(&["consumer", "median ms", "p99 ms", "worst ms", "WAL sender's CPU s"]);
    latency("walrow follow", &database, follow(&database).args(["-f", "test_decoding"]));
    database.query("SELECT pg_create_logical_replication_slot('real', 'test_decoding')");
    let mut real = database.cluster.command("pg_recvlogical");
    latency("pg_recvlogical", &database, real.args(["-d", &database.conninfo(), "-S", "real", "--start", "-f", "-"]));
    println!();
    memory(&database);
}
