//! `wal_level=replica` gives the rows that the same SQL gives at `logical`.

use super::{NOISE, PLAIN, assert_as_at_logical, at_replica, decoded, newest};
use crate::support::compare::assert_same_output;
use crate::support::{Case, Cluster, Run, Seed, majors};

/// Without what differs between two runs of a script, and what only `logical` records.
fn comparable(output: &[u8]) -> Vec<u8> {
    let text = output.iter().map(|&byte| char::from(byte)).collect::<String>();
    let line = |line: &str| match line.split_once(": TRUNCATE:") {
        Some((tables, _flags)) => format!("{tables}\n"),
        None => format!("{line}\n"),
    };
    text.lines().map(line).collect::<String>().into_bytes()
}

#[test]
fn every_case_gives_the_same_rows_at_either_level() {
    let cases = ["core", "catalog", "reported", "transactions", "undo"].into_iter().flat_map(Case::folder);
    for (case, turn) in cases.zip(0..) {
        // The core's run on every major, and the others share the majors out.
        let majors = case.majors();
        let is_chosen = |&(at, _): &(usize, &u8)| case.name.starts_with("core") || at == turn % majors.len();
        for (_, &major) in majors.iter().enumerate().filter(is_chosen) {
            let options = [PLAIN[0], PLAIN[1], "include-timestamp=off"];
            let expected = case.record(major).server("test_decoding", &options);
            let wal = at_replica(major, &case);
            let what = format!("{} on PostgreSQL {major}", case.name);
            println!("{what}");
            let actual = wal.walrow("test_decoding", &options);
            assert_same_output(&what, "test_decoding", &comparable(&expected), &comparable(&actual));
        }
    }
}

#[test]
fn truncate_is_inferred_with_its_parents_and_its_sequences() {
    for major in majors() {
        assert_as_at_logical(
            major,
            "CREATE TABLE a (id serial PRIMARY KEY, v text); CREATE TABLE b (id int);
             CREATE TABLE p (id int) PARTITION BY RANGE (id);
             CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (10) PARTITION BY RANGE (id);
             CREATE TABLE p2 PARTITION OF p FOR VALUES FROM (10) TO (20);
             CREATE TABLE p11 PARTITION OF p1 FOR VALUES FROM (0) TO (10);
             -- start
             TRUNCATE a; TRUNCATE a, b RESTART IDENTITY; TRUNCATE b, p, a; TRUNCATE p11; TRUNCATE p1;
             BEGIN; TRUNCATE a; TRUNCATE b; COMMIT;
             BEGIN; TRUNCATE a; ALTER SEQUENCE a_id_seq RESTART; COMMIT;
             BEGIN; LOCK p; TRUNCATE p2; COMMIT;
             BEGIN; TRUNCATE a; INSERT INTO a VALUES (1); TRUNCATE a; TRUNCATE a RESTART IDENTITY; COMMIT;
             BEGIN; CREATE TABLE c (id int); INSERT INTO c VALUES (1); TRUNCATE c; INSERT INTO c VALUES (2); COMMIT;
             BEGIN; SAVEPOINT s; TRUNCATE c; ROLLBACK TO s; INSERT INTO c VALUES (3); TRUNCATE b; COMMIT;
             BEGIN; TRUNCATE c; DROP TABLE c; COMMIT;",
        );
    }
}

#[test]
fn rewrites_vacuum_and_sequences_are_neither_rows_nor_truncates() {
    let script = format!(
        "{NOISE} CREATE TABLE t (id serial PRIMARY KEY, n int, body text); CREATE TABLE gone (id int);
         INSERT INTO t (n, body) SELECT i, noise(200, i) FROM generate_series(1, 5) i;
         CREATE MATERIALIZED VIEW m AS SELECT id, body FROM t;
         -- start
         VACUUM FULL t; UPDATE t SET n = 0 WHERE id = 1;
         CLUSTER t USING t_pkey; DELETE FROM t WHERE id = 2;
         ALTER TABLE t ALTER n TYPE bigint; UPDATE t SET id = 30 WHERE id = 3;
         ALTER TABLE t SET UNLOGGED; ALTER TABLE t SET LOGGED; UPDATE t SET body = noise(150) WHERE id = 4;
         REFRESH MATERIALIZED VIEW m; REINDEX TABLE t; ALTER SEQUENCE t_id_seq RESTART 100;
         INSERT INTO gone VALUES (1); DELETE FROM gone; VACUUM gone;
         VACUUM FULL pg_proc; VACUUM FULL pg_rewrite; ANALYZE t; VACUUM FULL pg_statistic;
         INSERT INTO t (n) VALUES (7);"
    );
    for major in majors() {
        assert_as_at_logical(major, &script);
    }
}

#[test]
fn commits_that_name_no_database_are_told_apart_by_their_rows() {
    let case = Case::new("CREATE TABLE t (id int);\n-- start\nINSERT INTO t VALUES (1);");
    let cluster = Cluster::builder(newest()).wal_level("replica").start();
    let wal = case.record_with(cluster.database(), |database| {
        cluster.query("CREATE TABLE t (id int); INSERT INTO t VALUES (2); TRUNCATE t;");
        cluster.query("BEGIN; INSERT INTO t VALUES (3); PREPARE TRANSACTION 'other'; COMMIT PREPARED 'other';");
        database.query("SELECT pg_logical_emit_message(true, 'p', 'm')");
    });
    assert_eq!(
        String::from_utf8(wal.walrow("test_decoding", &["include-xids=off"])).unwrap(),
        "BEGIN\ntable public.t: INSERT: id[integer]:1\nCOMMIT\n\
         BEGIN\nmessage: transactional: 1 prefix: p, sz: 1 content:m\nCOMMIT\n"
    );
}

#[test]
fn the_level_may_change_in_either_direction() {
    let setup = "CREATE TABLE t (id int PRIMARY KEY, n int, pad text);
                 INSERT INTO t SELECT i, 0, 'padding' FROM generate_series(1, 5) i; CREATE TABLE u (id int);\n-- start\n";
    let round =
        "UPDATE t SET n = n + 1; UPDATE t SET id = id + 10 WHERE id % 10 = 2; INSERT INTO u VALUES (1); TRUNCATE u;";
    for major in majors() {
        let expected = Case::new(&format!("{setup}{}", round.repeat(3))).record(major).server("test_decoding", &PLAIN);
        let cluster = Cluster::builder(major).wal_level("replica").start();
        let mut starts = Vec::new();
        let mut wal = Case::new(&format!("{setup}{round}")).record_with(cluster.database(), |database| {
            for level in ["logical", "replica"] {
                cluster.query(&format!("ALTER SYSTEM SET wal_level = {level}"));
                cluster.restart();
                starts.push(cluster.flushed_lsn());
                database.query(round);
            }
        });
        let what = format!("PostgreSQL {major}");
        assert_same_output(&what, "test_decoding", &expected, &decoded(&wal, &[]));
        let lines: Vec<_> = expected.split_inclusive(|&byte| byte == b'\n').collect();
        for (start, done) in starts.into_iter().zip(1..) {
            wal.from = start;
            assert_same_output(&what, "test_decoding", &lines[lines.len() / 3 * done..].concat(), &decoded(&wal, &[]));
        }
    }
}

#[test]
fn the_default_start_is_where_pages_are_known() {
    let cluster = Cluster::builder(newest()).wal_level("replica").start();
    let database = cluster.database();
    database.play(
        "CREATE TABLE t (id int PRIMARY KEY, n int, pad text); CREATE TABLE u (LIKE t);
         INSERT INTO t VALUES (1, 0, 'padding'); INSERT INTO u TABLE t; SELECT pg_switch_wal();
         UPDATE t SET n = 1;
         -- on straddling
         BEGIN; UPDATE u SET n = 1;
         -- on main
         CHECKPOINT;
         -- on straddling
         COMMIT;
         -- on main
         UPDATE t SET n = 2;",
    );
    let last = cluster.wal().join(cluster.query(&format!("SELECT pg_walfile_name('{}')", cluster.flushed_lsn())));
    let mut decode = crate::support::walrow();
    decode.arg("decode").arg(last).args(["-d", &database.conninfo(), "-f", "test_decoding", "-o", PLAIN[0]]);
    assert_eq!(decode.text(), "BEGIN\ntable public.t: UPDATE: id[integer]:1 n[integer]:2 pad[text]:'padding'\nCOMMIT");
}

#[test]
fn a_row_whose_page_is_unknown_is_a_loss() {
    let wal = Case::new(
        "-- conf: wal_level = replica
         -- conf: full_page_writes = off
         CREATE TABLE t (id int PRIMARY KEY, n int, pad text); INSERT INTO t VALUES (1, 0, 'padding'), (2, 0, 'padding');
         -- start
         UPDATE t SET n = 1 WHERE id = 1; DELETE FROM t WHERE id = 2;",
    )
    .record(newest());
    let words = ["1 changes to public.t are left out", "1 changes to public.t lack their old row"];
    wal.decode(Seed::Live, "json", &[]).fails(3, &words);
}
