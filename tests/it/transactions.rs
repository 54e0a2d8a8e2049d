//! The reorder buffer: spilling, streaming, two-phase commit, messages, origins and crashes.

use std::collections::BTreeMap;
use std::process::Command;

use crate::support::installation::majors_since;
use crate::support::{Case, Cluster, Run, Seed, scratch};

fn stats(decode: &mut Command) -> BTreeMap<String, String> {
    let errors = decode.arg("--stats").exits(0).1;
    errors
        .lines()
        .map(|line| line.split_once(' ').unwrap())
        .map(|(name, value)| (name.into(), value.trim().into()))
        .collect()
}

#[test]
fn the_transaction_cases_print_what_a_slot_does() {
    for case in Case::folder("transactions") {
        for major in case.majors() {
            case.record(major).assert_same("test_decoding", &[]);
        }
    }
}

#[test]
fn only_local_leaves_out_what_came_from_an_origin() {
    let wal = Case::read("transactions/messages").record(*majors_since(14).last().unwrap());
    wal.assert_same("test_decoding", &["only-local"]);
    assert_ne!(wal.server("test_decoding", &["only-local"]), wal.server("test_decoding", &[]));
}

#[test]
fn spilling_is_counted_leaves_no_file_and_explains_a_failure() {
    let case = Case::new("CREATE TABLE t AS SELECT g, md5(g::text) FROM generate_series(1, 20000) g");
    let wal = case.seeds(&[Seed::Before]).record_in(Cluster::newest().database());
    let folder = scratch("spill");
    let decode = |memory: &str| {
        // With a later catalog, the commit would be foreseen, and nothing would wait for it.
        let mut decode = wal.decode(Seed::Before, "test_decoding", &[]);
        decode.args(["--memory", memory, "--temp-dir"]).arg(&folder);
        decode
    };
    let (roomy, tight) = (stats(&mut decode("64MB")), stats(&mut decode("100kB")));
    assert_eq!(
        (&*roomy["spill_txns"], &*tight["spill_txns"], &*tight["total_txns"], &*tight["rows"]),
        ("0", "1", "1", "20000")
    );
    assert!(tight["spill_bytes"].parse::<u64>().unwrap() > 1_000_000 && roomy["total_bytes"] == tight["total_bytes"]);
    assert_eq!(folder.read_dir().unwrap().count(), 0);

    // A limit on the size of files stands in for a full disk.
    let (tight, mut full) = (decode("100kB"), crate::support::process::command("sh"));
    full.args(["-c", "trap '' XFSZ; ulimit -f 500; exec \"$@\"", "sh"]).arg(tight.get_program()).args(tight.get_args());
    let (output, errors) = full.exits(1);
    assert!(
        output.is_empty() && errors.contains(folder.to_str().unwrap()) && errors.contains("--temp-dir"),
        "{errors}"
    );
}

#[test]
fn stats_name_the_oldest_open_transaction_and_a_restart_point_before_it() {
    let cluster = Cluster::builder(Cluster::newest().major).start();
    let wal = cluster.record("CREATE TABLE t (a int);\n-- start\nCHECKPOINT; BEGIN; INSERT INTO t VALUES (1); PREPARE TRANSACTION 'p'; CHECKPOINT;");
    let stats = stats(&mut wal.decode(Seed::Live, "json", &[]));
    let (xid, first) = stats["oldest_open_xid"].split_once(" at ").unwrap();
    assert_eq!(xid, cluster.query("SELECT transaction FROM pg_prepared_xacts"));
    assert!((wal.from..=first.parse().unwrap()).contains(&stats["restart_lsn"].parse().unwrap()));
}

#[test]
fn streamed_lines_are_the_servers_when_both_cut_at_every_change() {
    for major in majors_since(16) {
        let wal = Case::new(
            "-- flag: --two-phase
             CREATE TABLE t (id int PRIMARY KEY, v text); ALTER TABLE t ALTER v SET STORAGE EXTERNAL;
             -- start
             BEGIN; INSERT INTO t VALUES (1, repeat('t', 9000)); INSERT INTO t VALUES (2) ON CONFLICT DO NOTHING;
             SELECT pg_logical_emit_message(true, 'p', 'content'); DELETE FROM t; COMMIT;
             BEGIN; INSERT INTO t VALUES (3); PREPARE TRANSACTION 'p'; COMMIT PREPARED 'p';",
        )
        .record(major);
        for options in [
            &["stream-changes=1", "include-timestamp"][..],
            &["stream-changes=1", "include-xids=0", "skip-empty-xacts"],
        ] {
            let expected =
                wal.server_with("test_decoding", options, &["debug_logical_replication_streaming=immediate"]);
            let actual = wal.decode(Seed::Live, "test_decoding", options).args(["--stream-threshold", "0"]).text();
            assert_eq!(actual, String::from_utf8(expected).unwrap().trim_end(), "on {major}");
        }
    }
}

#[test]
fn what_was_streamed_is_taken_back_by_an_abort_and_by_a_crash() {
    let wal = Case::new(
        "CREATE TABLE t (id int);
         -- start
         BEGIN; INSERT INTO t VALUES (1); SAVEPOINT s; INSERT INTO t VALUES (2); ROLLBACK TO s; ROLLBACK;
         BEGIN; INSERT INTO t VALUES (3);
         -- crash
         CHECKPOINT;",
    )
    .record(*majors_since(14).last().unwrap());
    let output =
        wal.decode(Seed::Live, "test_decoding", &["stream-changes=on"]).args(["--stream-threshold", "0"]).text();
    let xid = |line: &str| line.rsplit(' ').next().unwrap().parse::<u32>().unwrap();
    let top = xid(output.lines().next().unwrap());
    let aborted: Vec<_> =
        output.lines().filter(|line| line.starts_with("aborting streamed")).map(|line| xid(line) - top).collect();
    assert_eq!(aborted, [1, 0, 2]);
}

/// No record says whose the savepoint `a` is, and only its abort names the one inside it.
#[test]
fn a_savepoint_that_wrote_nothing_itself_takes_back_the_rows_and_the_ddl_of_those_inside_it() {
    let within = |sql: &str, others: usize| {
        let others = "SAVEPOINT c; INSERT INTO u VALUES (0); RELEASE c;".repeat(others);
        format!(
            "BEGIN; INSERT INTO t VALUES (1); SAVEPOINT a; {others} SAVEPOINT b; INSERT INTO t VALUES (-1); {sql};
             RELEASE b; ROLLBACK TO a; INSERT INTO t VALUES (2); COMMIT; INSERT INTO t VALUES (3);\n"
        )
    };
    let ddl = ["ALTER TABLE t RENAME id TO wrong", "ALTER TABLE t ALTER id TYPE bigint", "TRUNCATE t"];
    // The 64th subtransaction brings a record that links those so far.
    let script = String::from_iter([0, 62, 70].iter().flat_map(|&others| ddl.map(|sql| within(sql, others))));
    for cluster in Cluster::each_major() {
        let case = Case::new(&format!("CREATE TABLE t (id int); CREATE TABLE u (id int);\n-- start\n{script}"));
        let wal = case.seeds(&[Seed::Live, Seed::Before]).record(cluster.major);
        wal.assert_same("test_decoding", &[]);
        let streamed = wal
            .decode(Seed::Live, "json", &["stream-changes=on", "include-schema-changes=off"])
            .args(["--stream-threshold", "0"])
            .text();
        let kept = crate::interleaving::reassembled(&streamed);
        assert!(kept.len() == 27 && !kept.concat().contains("-1"), "on {}: {kept:?}", cluster.major);
    }
}

#[test]
fn a_prepare_that_is_the_last_record_of_the_range_is_printed() {
    let case = Case::new(
        "-- flag: --two-phase\nCREATE TABLE t (id int); BEGIN; INSERT INTO t VALUES (1); PREPARE TRANSACTION 'p'",
    );
    let mut end = String::new();
    let cluster = Cluster::builder(*majors_since(14).last().unwrap()).start();
    let wal =
        case.record_with(cluster.database(), |database| end = database.query("SELECT pg_current_wal_flush_lsn()"));
    let mut decode = wal.source("decode", Seed::Live);
    decode.args(["-f", "test_decoding", "--two-phase", "--from", &wal.from.to_string(), "--to", &end]);
    assert_eq!(decode.bytes(), wal.server("test_decoding", &[]));
}

#[test]
fn a_prepare_before_the_range_comes_whole_unless_an_earlier_run_printed_it() {
    for major in majors_since(14) {
        let case = Case::new(
            "-- flag: --two-phase\nCREATE TABLE t (id int);\n-- start\nBEGIN; INSERT INTO t VALUES (1); PREPARE TRANSACTION 'a\\b';\n-- crash",
        );
        let mut middle = String::new();
        let wal = case.record_with(Cluster::builder(major).start().database(), |database| {
            middle = database.cluster.flushed_lsn().to_string();
            database.query("COMMIT PREPARED 'a\\b'; BEGIN; INSERT INTO t VALUES (2); PREPARE TRANSACTION 'x_nodecode'; COMMIT PREPARED 'x_nodecode'");
        });
        wal.assert_same("test_decoding", &[]);
        let run = |flags: &[&str]| {
            wal.source("decode", Seed::Live).args(["-f", "test_decoding", "--two-phase"]).args(flags).bytes()
        };
        let (expected, from) = (wal.server("test_decoding", &[]), wal.from.to_string());
        assert_eq!(run(&["--from", &middle]), expected);
        assert_eq!(
            [run(&["--from", &from, "--to", &middle]), run(&["--from", &middle, "--two-phase-at", &from])].concat(),
            expected
        );
    }
}
