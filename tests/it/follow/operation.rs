//! Slots, metrics, logs, stdout, a full disk, and the library.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use walrow::{Follower, FormatName, FormatOptions, Options, Sink};

use super::{Follow, Logged, ask_judge, create_judge, own_database};
use crate::support::cluster::wait_for;
use crate::support::process::command;
use crate::support::{Run, scratch, walrow};

#[test]
fn the_slot_moves_only_as_far_as_the_restart_point() {
    let database = own_database("");
    let (cluster, follow) = (&database.cluster, Follow::new(&database.conninfo(), &["--slot", "held"]));
    let held = || cluster.query_lsn("SELECT restart_lsn FROM pg_replication_slots WHERE slot_name = 'held'");
    follow.up_to_now(cluster).bytes();
    let first = held();

    let mut open = database.session();
    open.run("BEGIN; INSERT INTO parcel (note) VALUES ('slow')");
    cluster.query("SELECT pg_switch_wal(); CHECKPOINT");
    follow.up_to_now(cluster).bytes();
    assert_eq!([held(), follow.status("restart_lsn")], [first.clone(), first]);

    open.run("COMMIT; CHECKPOINT");
    follow.up_to_now(cluster).bytes();
    let redo = cluster.query_lsn("SELECT redo_lsn FROM pg_control_checkpoint()");
    assert_eq!([held(), follow.status("restart_lsn")], [redo.clone(), redo]);
    assert!(follow.has("slow"));
}

pub fn get(address: &str, path: &str) -> String {
    let (mut server, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    write!(server, "GET {path} HTTP/1.1\r\nHost: walrow\r\n\r\n").unwrap();
    server.read_to_string(&mut answer).unwrap();
    answer
}

#[test]
fn metrics_health_and_the_log_tell_how_it_stands() {
    let database = own_database("");
    let follow = Follow::new(&database.conninfo(), &["--metrics", "127.0.0.1:0", "--memory", "64kB"]);
    let mut running = follow.spawn();
    running.until_logged("streaming");
    let first: serde_json::Value = serde_json::from_str(running.log().lines().next().unwrap()).unwrap();
    let address = first["address"].as_str().unwrap();
    let shows = |line: &str| get(address, "/metrics").lines().any(|found| found == line);

    let mut open = database.session();
    open.run("BEGIN; INSERT INTO parcel (note) SELECT repeat('x', 100) FROM generate_series(1, 2000)");
    let xid = database.query("SELECT backend_xid FROM pg_stat_activity WHERE state = 'idle in transaction'");
    database.cluster.flushed_lsn();
    running.until("the open transaction", |_| shows(&format!("walrow_oldest_open_xid {xid}")));
    open.run("COMMIT");
    for line in ["rows_total 2000", "spill_transactions_total 1", "lag_bytes 0", "lag_seconds 0", "oldest_open_xid 0"] {
        running.until(line, |_| shows(&format!("walrow_{line}")));
    }
    assert!(get(address, "/health").starts_with("HTTP/1.1 200"));
    assert!(get(address, "/other").starts_with("HTTP/1.1 404"));
    assert_eq!(follow.status("running"), "yes");

    database.cluster.stop();
    running.until("ill health", |_| get(address, "/health").starts_with("HTTP/1.1 503"));
    running.until("lag", |_| !shows("walrow_lag_seconds 0"));
    let log = running.terminate();
    let event = |line| serde_json::from_str::<serde_json::Value>(line).unwrap()["event"].as_str().unwrap().to_owned();
    let mut events: Vec<_> = log.lines().map(event).collect();
    events.dedup();
    assert_eq!(events, ["metrics", "started", "streaming", "retrying", "stopped"]);
    assert_eq!(follow.status("running"), "no");
    assert!(follow.status("last_commit").contains(&format!("transaction {xid},")));
}

#[test]
fn runs_to_stdout_go_on_from_each_other_up_to_an_lsn_or_a_time() {
    let database = own_database("");
    let (state, from) = (scratch("state"), create_judge(&database).to_string());
    let run = |to: &str| {
        let mut follow = walrow();
        follow.args(["follow", "-f", "test_decoding", "-d", &database.conninfo(), "--from", &from, "--to", to]);
        follow.arg("--state").arg(&state).bytes()
    };
    let write = || {
        database.query("INSERT INTO parcel (note) VALUES ('one')");
        (ask_judge(&database), database.cluster.flushed_lsn().to_string(), database.query("SELECT clock_timestamp()"))
    };
    let [(first, lsn, _), (second, _, time), (third, _, last)] = [write(), write(), write()];
    assert_eq!(run(&lsn), first);
    assert_eq!(run(&lsn), b"");
    assert_eq!(run(&time), second);
    // No later commit marks this time's end.
    assert_eq!(
        run(&format!("{}Z", last[..19].parse::<jiff::civil::DateTime>().unwrap() + jiff::Span::new().seconds(1))),
        third
    );
}

#[test]
fn a_write_that_fails_stops_it_and_the_next_run_mends_the_file() {
    let database = own_database("");
    let follow = Follow::judged(&database, &database.conninfo(), &[]);
    follow.up_to_now(&database.cluster).bytes();
    database.query("INSERT INTO parcel (note) SELECT repeat('x', 900) FROM generate_series(1, 2000)");
    let run = follow.up_to_now(&database.cluster);
    // A limit on the size of files stands in for the end of the disk.
    for (blocks, words) in [(8, "the state cannot be kept"), (1500, "the output cannot be written")] {
        let mut limited = command("sh");
        limited.args(["-c", &format!(r#"ulimit -f {blocks} && exec "$@""#), "sh"]).arg(run.get_program());
        let log = Logged::spawn(limited.args(run.get_args()).current_dir(&follow.root)).exits(1);
        assert!(log.contains(words), "{log}");
    }
    assert!(follow.has("BEGIN") && !follow.has("COMMIT"));
    follow.up_to_now(&database.cluster).bytes();
    follow.assert_is(&ask_judge(&database));
}

/// Its mark is its length.
#[derive(Clone, Default)]
struct Memory(Arc<Mutex<Vec<u8>>>);

impl Write for Memory {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Sink for Memory {
    fn commit(&mut self) -> io::Result<Vec<u8>> {
        Ok(self.0.lock().unwrap().len().to_string().into())
    }
}

#[test]
fn the_library_follows_into_a_sink_of_the_callers_own() {
    let database = own_database("");
    let mut options = Options::default();
    (options.server, options.from) = (database.conninfo().parse().ok(), Some(create_judge(&database).into()));
    let mut follower = Follower::new(options, scratch("state"));
    follower.format = FormatOptions::new(FormatName::TestDecoding);
    let (sink, mut expected) = (Memory::default(), Vec::new());
    for _ in 0..2 {
        let mark = (!expected.is_empty()).then(|| expected.len().to_string());
        let open = |found: Option<&[u8]>| {
            assert_eq!(found, mark.as_deref().map(str::as_bytes));
            Ok(sink.clone())
        };
        database.query("INSERT INTO parcel (note) VALUES ('one')");
        expected.extend(ask_judge(&database));
        follower.stop.store(false, Ordering::Relaxed);
        std::thread::scope(|scope| {
            let run = scope.spawn(|| follower.run_into(open).unwrap());
            wait_for("the row", || run.is_finished() || sink.0.lock().unwrap().len() >= expected.len());
            follower.stop.store(true, Ordering::Relaxed);
        });
        assert_eq!(*sink.0.lock().unwrap(), expected);
    }
}
