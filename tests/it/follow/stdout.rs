//! A reader of stdout that leaves, or does not read.

use std::io::Read;
use std::process::{Command, Stdio};

use super::operation::get;
use super::{Logged, ask_judge, create_judge, own_database};
use crate::snapshot::{catch_up, follow};
use crate::support::scratch;

/// Returns when it has written something, of which one byte is then read.
fn piped(command: &mut Command) -> Logged {
    let mut running = Logged::spawn(command.stdout(Stdio::piped()));
    running.process.0.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    running
}

#[test]
fn what_lay_in_a_pipe_when_its_reader_left_comes_again() {
    let database = own_database("");
    let (state, from) = (scratch("state"), create_judge(&database).to_string());
    let command = || {
        let mut command = follow(&database, &state);
        command.args(["-f", "test_decoding", "--from", &from]);
        command
    };
    // All of it fits in the pipe, and then only a part.
    for rows in [3, 30_000] {
        database.query(&format!("INSERT INTO parcel (note) SELECT 'unread' FROM generate_series(1, {rows})"));
        let expected = ask_judge(&database);
        let mut running = piped(command().args(["--to", &database.cluster.flushed_lsn().to_string()]));
        if rows == 3 {
            running.until("the wait", |running| running.log().contains("the reader of stdout has not taken"));
        }
        running.process.0.stdout = None;
        assert!(running.exits(1).contains("the reader of stdout has gone away"));
        assert!(catch_up(&database, &mut command()) == expected);
    }
}

#[test]
fn a_blocked_sink_shows_as_lag_and_a_snapshot_as_healthy() {
    let database = own_database("");
    let fill = "INSERT INTO parcel (note) SELECT repeat('x', 100) FROM generate_series(1, 5000)";
    let from = database.cluster.flushed_lsn().to_string();
    database.query(fill);
    for start in [&["--snapshot"][..], &["--from", &from]] {
        let mut running = piped(follow(&database, &scratch("state")).args(["--metrics", "127.0.0.1:0"]).args(start));
        let first: serde_json::Value = serde_json::from_str(running.log().lines().next().unwrap()).unwrap();
        let address = first["address"].as_str().unwrap();
        let gauge = |name: &str| -> u64 {
            let metrics = get(address, "/metrics");
            metrics.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim().parse().unwrap()
        };
        assert!(get(address, "/health").starts_with("HTTP/1.1 200"), "{start:?}");

        database.query(fill);
        let end = database.cluster.flushed_lsn().0;
        running.until("the lag", |_| gauge("walrow_position_lsn") + gauge("walrow_lag_bytes") >= end);
        assert!((500_000..5_000_000).contains(&gauge("walrow_lag_bytes")), "{start:?}");
    }
}
