//! Snapshots by table, and in chunks.

use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use super::*;
use crate::support::Running;

/// Each has a row a page, and so several chunks.
const LARGE: &str = "
    CREATE TABLE big (id int PRIMARY KEY, n int, pad text, body text) WITH (fillfactor = 10, autovacuum_enabled = off);
    ALTER TABLE big ALTER pad SET STORAGE PLAIN, ALTER body SET STORAGE EXTERNAL;
    INSERT INTO big SELECT g, 0, repeat('x', 500), CASE WHEN g % 100 = 0 THEN repeat('y', 3000) END FROM generate_series(1, 4200) g;
    CREATE TABLE small (id int PRIMARY KEY); INSERT INTO small VALUES (1);";

/// Moves rows from all over the file to its end, and then into the holes that they left.
fn stir(source: &Database, turn: usize) {
    source.query(&format!(
        "DELETE FROM big WHERE id % 31 = {turn}; UPDATE big SET pad = repeat('z', 7000) WHERE id % 20 = 0 AND length(pad) < 7000 AND id % 3 = {turn} % 3;
         UPDATE big SET n = n + 1, pad = repeat('w', 7500) WHERE id % 11 = {turn};
         VACUUM big; UPDATE big SET n = n + 1, pad = repeat('v', 7600) WHERE id % 10 = 0 AND id > 2000;
         INSERT INTO big SELECT 10000 * ({turn} + 1) + g, 0, repeat('x', 500) FROM generate_series(1, 50) g; INSERT INTO small VALUES (10 + {turn})"
    ));
}

#[test]
fn a_snapshot_that_is_stopped_goes_on_and_changes_meet_it_exactly() {
    for major in [majors()[0], *majors().last().unwrap()] {
        let source = Cluster::builder(major).wal_level("replica").start().database();
        source.query(LARGE);
        let (pipeline, mut output, mut stops) =
            (Pipeline::new(&source, "stdout", &["--snapshot", "--slot", "s"]), Vec::new(), 0);
        // A chunk is more than a pipe holds, so each run is stopped within its first.
        while stops < 3 {
            let mut run = Running(pipeline.follow().stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
            let mut pipe = BufReader::new(run.0.stdout.take().unwrap());
            loop {
                let start = output.len();
                assert!(pipe.read_until(b'\n', &mut output).unwrap() > 0);
                if output[start..].starts_with(br#"{"op":"read""#) {
                    break;
                }
            }
            kill_process(Pid::from_child(&run.0), Signal::TERM).unwrap();
            pipe.read_to_end(&mut output).unwrap();
            run.succeeds();
            assert!(pipeline.walrow("status").text().contains("snapshot_tables 2"));
            stir(&source, stops);
            stops += 1;
        }
        output.extend(pipeline.up_to_now().bytes());
        assert!(!String::from_utf8_lossy(&output).contains("truncate"));
        let mirror = Mirror::of(&output);
        ["public.big", "public.small"]
            .iter()
            .for_each(|it| assert_same_rows("the consumer", it, &rows(&source, it), &mirror.rows(it)));
    }
}

#[test]
fn a_killed_snapshot_keeps_what_it_had_committed_until_the_table_gets_a_new_file() {
    for rewrite in ["", "VACUUM FULL big; DELETE FROM big WHERE id < 10"] {
        let (source, target) = (source(LARGE), Cluster::newest().database());
        // The second chunk takes long enough to end a slice, and the third waits for the test.
        target.query(
            "CREATE FUNCTION gate(id int) RETURNS bool LANGUAGE plpgsql AS $$ BEGIN
                 IF id = 1 THEN PERFORM pg_sleep(1.5); ELSIF id = 4100 THEN PERFORM pg_advisory_xact_lock(1); END IF; RETURN true; END $$;
             CREATE TABLE big (id int PRIMARY KEY CHECK (public.gate(id)), n int, pad text, body text)",
        );
        let mut gate = target.session();
        gate.run("SELECT pg_advisory_lock(1)");
        let replica = Pipeline::to(&source, &target, &["--snapshot", "--slot", "s", "--memory", "1MB"]);
        let mut running = replica.spawn();
        running.until("some rows", |_| target.query("SELECT count(*) > 0 FROM big") == "t");
        drop(running);
        drop(gate);
        let first = target.query("SELECT xmin FROM big WHERE id = 14");
        stir(&source, 0);
        source.query(rewrite);
        replica.catch_up();
        assert_equal(&source, &target, &["big", "small"]);
        assert_eq!(target.query("SELECT xmin FROM big WHERE id = 14") == first, rewrite.is_empty());
    }
}

#[test]
fn a_running_follow_delivers_a_table_again_or_for_the_first_time() {
    let source = source(
        "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY); CREATE TABLE secret (id int); CREATE TABLE c (id int);
         INSERT INTO a VALUES (1); INSERT INTO b VALUES (1); INSERT INTO c VALUES (1)",
    );
    let pipeline = Pipeline::to_files(&source, &["--snapshot", "--table", "a", "--exclude-table", "secret"]);
    let snapshot = |table: &str| {
        let mut snapshot = pipeline.walrow("snapshot");
        snapshot.args(["--wait", "--table", table]);
        snapshot
    };
    snapshot("b").fails(1, &["there is no state"]);
    let mut running = pipeline.spawn();
    running.until_logged("streaming");
    // This transaction is open while the table is added, and its row is not lost.
    let mut open = source.session();
    open.run("BEGIN; INSERT INTO b VALUES (2); CHECKPOINT");
    assert_eq!(snapshot("B").text(), "public.b");
    open.run("COMMIT; ALTER TABLE b RENAME TO bb; INSERT INTO bb VALUES (3)");
    assert_eq!(snapshot("a").text(), "public.a");
    snapshot("nothing").fails(2, &["matches no logged table"]);
    snapshot("secret").fails(2, &["--exclude-table"]);
    running.terminate();
    source.query("INSERT INTO bb VALUES (4)");
    pipeline.up_to_now().args(["--reconfigure", "--table", "c"]).bytes();
    let expected = "read a, truncate b, read b, insert b, rename_table bb, insert bb, truncate a, read a, insert bb, truncate c, read c";
    assert_eq!(outline(&parse(&pipeline.output())), expected);
    pipeline.assert_mirrors(&["public.a", "public.bb", "public.c"]);
}
