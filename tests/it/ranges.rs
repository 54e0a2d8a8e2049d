//! Where decoding starts and ends: a transaction is printed whole or not at all.

use walrow::Lsn;

use crate::support::recording::Recording;
use crate::support::segments::Segments;
use crate::support::{Case, Cluster, Run, Seed, majors, walrow};

fn between(wal: &Recording, seed: Seed, from: impl ToString, to: impl ToString) -> Vec<u8> {
    wal.source("decode", seed)
        .args(["-f", "test_decoding", "--from", &from.to_string(), "--to", &to.to_string()])
        .bytes()
}

/// Transactions, one with DDL and one prepared, that stay open across checkpoints and segments.
const OVERLAPPING: &str = "
    -- initdb: --wal-segsize=1
    CREATE TABLE t (id int, v text); CREATE TABLE u (id int);
    -- start
    BEGIN; INSERT INTO t VALUES (0, 'prepared'); PREPARE TRANSACTION 'p';
    -- on long
    BEGIN; SAVEPOINT s; INSERT INTO t VALUES (1, 'long'); RELEASE s;
    -- on ddl
    BEGIN; INSERT INTO u VALUES (1); ALTER TABLE u RENAME id TO renamed;
    -- on main
    CHECKPOINT; SELECT pg_switch_wal(); INSERT INTO t SELECT g, 'bulk' FROM generate_series(1, 3000) g; CHECKPOINT;
    -- on ddl
    INSERT INTO u VALUES (2); COMMIT;
    -- on main
    SELECT pg_switch_wal(); INSERT INTO u VALUES (3); CHECKPOINT; INSERT INTO u VALUES (4);
    -- on long
    INSERT INTO t VALUES (2, 'long'); COMMIT;
    -- on main
    INSERT INTO u VALUES (5); COMMIT PREPARED 'p'; INSERT INTO u VALUES (6); ALTER TABLE u ADD more int;";

/// The start and the end of each commit record.
fn commits(wal: &Recording) -> Vec<Lsn> {
    let lines = wal.decode(Seed::Live, "json", &["include-transactions"]).text();
    let commits = lines
        .lines()
        .map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap())
        .filter(|line| line["op"] == "commit");
    let lsns = |line: serde_json::Value| {
        line["position"]
            .as_str()
            .unwrap()
            .split('-')
            .take(2)
            .map(|hex| Lsn(u64::from_str_radix(hex, 16).unwrap()))
            .collect::<Vec<_>>()
    };
    commits.flat_map(lsns).collect()
}

#[test]
fn adjacent_ranges_add_up_to_their_union_wherever_they_meet() {
    for major in majors() {
        let wal = Case::new(OVERLAPPING).seeds(&[Seed::Live, Seed::Before]).record(major);
        let mut cuts = commits(&wal);
        // Also in the middle of records, and in the padding after a switch.
        cuts.extend((0..=4).map(|part| Lsn(wal.from.0 + (wal.to.0 - wal.from.0) * part / 4)));
        cuts.sort();
        let seeds = [Seed::Live, Seed::Before, Seed::Stream].into_iter().cycle().skip(major.into());
        let parts = cuts.windows(2).zip(seeds).flat_map(|(range, seed)| between(&wal, seed, range[0], range[1]));
        assert!(parts.eq(wal.server("test_decoding", &[])), "on {major}");
    }
}

#[test]
fn split_gives_ranges_that_jobs_can_decode_with_one_saved_catalog() {
    let wal = Case::new(OVERLAPPING).record(Cluster::newest().major);
    let (folder, range) =
        (wal.database.cluster.wal(), ["--from".into(), wal.from.to_string(), "--to".into(), wal.to.to_string()]);
    walrow()
        .args(["catalog", "save"])
        .args([wal.catalog(), folder.clone()])
        .args(["-d", &wal.database.conninfo()])
        .args(&range[..2])
        .bytes();
    let parts = walrow().arg("split").arg(&folder).args(["--parts", "5"]).args(range).text();
    assert_eq!(parts.lines().count(), 5);
    let job =
        |part: &str| wal.source("decode", Seed::Before).args(["-f", "test_decoding"]).args(part.split(' ')).bytes();
    assert!(parts.lines().flat_map(job).eq(wal.server("test_decoding", &[])));

    let whole = wal.source("decode", Seed::Live).args(["-f", "test_decoding"]).bytes();
    let job = |part: &str| wal.source("decode", Seed::Live).args(["-f", "test_decoding"]).args(part.split(' ')).bytes();
    assert!(wal.source("split", Seed::Live).args(["--parts", "3"]).text().lines().flat_map(job).eq(whole));
}

#[test]
fn transactions_that_began_before_the_wal_at_hand_are_named_and_left_out() {
    let wal =
        Case::new(&OVERLAPPING.replace("ALTER TABLE u RENAME id TO renamed;", "")).record(Cluster::newest().major);
    let segments = Segments::copy(&wal);
    let second = segments.after(wal.from);
    segments.remove_before(second);
    let xid = |row: &str| wal.database.query(&format!("SELECT xmin FROM {row}"));

    let mut decode = segments.decode(&wal);
    let (output, errors) = decode.args(["--from", &second.to_string()]).exits(3);
    for row in ["t WHERE id = 0", "t WHERE id = 2 AND v = 'long'", "u WHERE id = 2"] {
        assert!(errors.contains(&format!("transaction {},", xid(row))), "{errors}");
    }
    let output = String::from_utf8(output).unwrap();
    assert!(
        output.contains("id[integer]:5\n")
            && !output.contains("'long'")
            && !output.contains("u: INSERT: id[integer]:2")
    );

    // With no start given, nothing is left out: it starts after them.
    let (output, notes) = segments.decode(&wal).exits(0);
    assert!(notes.contains("the earliest point that can be decoded"));
    assert!(
        wal.server("test_decoding", &[]).ends_with(&output)
            && String::from_utf8(output).unwrap().contains("id[integer]:6\n")
    );
    segments
        .decode(&wal)
        .args(["--from", &wal.from.to_string()])
        .fails(1, &[&segments.name(wal.from), "is missing", "remedy"]);
}

#[test]
fn a_time_is_the_first_commit_record_at_or_after_it_whatever_an_origin_says() {
    let cluster = Cluster::builder(Cluster::newest().major).initdb("--wal-segsize=1").start();
    let wal = cluster.record(
        "CREATE TABLE t (id int, at timestamptz DEFAULT clock_timestamp()); SELECT pg_replication_origin_create('o');
         -- start
         INSERT INTO t VALUES (1); SELECT pg_switch_wal(); INSERT INTO t VALUES (2); SELECT pg_switch_wal();
         SELECT pg_replication_origin_session_setup('o');
         BEGIN; SELECT pg_replication_origin_xact_setup('0/1', '2001-01-01'); INSERT INTO t VALUES (3); COMMIT;
         SELECT pg_replication_origin_session_reset(); INSERT INTO t VALUES (4);",
    );
    let before =
        |id: u8| wal.database.query(&format!("SET TimeZone = 'Asia/Kolkata'; SELECT at FROM t WHERE id = {id}"));
    let ids = |from: &str, to: &str| {
        let output = String::from_utf8(between(&wal, Seed::Live, from, to)).unwrap();
        output.split("id[integer]:").skip(1).map(|rest| &rest[..1]).collect::<String>()
    };
    assert_eq!(ids(&before(2), &before(4)), "23");
    assert_eq!(ids(&before(3), "2999-01-01"), "34");
    assert_eq!(ids(&before(1), &before(2)), "1");
    wal.source("decode", Seed::Live).args(["--from", &before(3), "--to", &before(2)]).fails(2, &["is after --to"]);
}

#[test]
fn a_time_before_the_wal_at_hand_is_reported() {
    let wal = Cluster::builder(Cluster::newest().major)
        .initdb("--wal-segsize=1")
        .start()
        .record("CREATE TABLE t AS SELECT 1 a");
    let segments = Segments::copy(&wal);
    segments.remove_before(wal.from);
    segments.decode(&wal).args(["--from", "2001-01-01"]).fails(3, &["does not go back to 2001-01-01"]);
}
