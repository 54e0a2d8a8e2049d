//! What 19 has added.

use super::outline;
use crate::support::{Case, Cluster, Run, Seed, walrow};

#[test]
fn its_types_are_printed_as_the_server_does() {
    let script = r#"CREATE TABLE t (l pg_lsn, o oid8, d regdatabase, p jsonpath[]);
        -- start
        INSERT INTO t VALUES ('0/1A', '18446744073709551615', 'template1', ARRAY['$.replace("a", "b").lower().upper()',
            '$.ltrim().rtrim("x").btrim("y").initcap()', '$.split_part(",", 2)']::jsonpath[]);"#;
    Case::new(script).record(19).assert_same("test_decoding", &[]);
}

#[test]
fn a_publication_leaves_out_its_exceptions() {
    let script = "CREATE TABLE kept (id int PRIMARY KEY); CREATE TABLE plain (id int PRIMARY KEY);
                  CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY RANGE (id);
                  CREATE TABLE part PARTITION OF parted DEFAULT;
                  CREATE PUBLICATION everything FOR ALL TABLES EXCEPT (TABLE plain, parted);
                  -- start
                  INSERT INTO plain VALUES (1); INSERT INTO parted VALUES (1); INSERT INTO kept VALUES (1);";
    Case::new(script).record(19).assert_same("pgoutput", &[]);
}

#[test]
fn decoding_may_be_switched_on_and_off_in_the_middle() {
    let round = "INSERT INTO t VALUES (1, 'a'); UPDATE t SET note = 'b'; DELETE FROM t; TRUNCATE t;";
    let script = format!(
        "-- conf: wal_level = replica
         CREATE TABLE t (id int PRIMARY KEY, note text);
         -- start
         {round} SELECT pg_create_logical_replication_slot('on', 'test_decoding');
         {round} CHECKPOINT; SELECT pg_drop_replication_slot('on'); CHECKPOINT; SELECT pg_sleep(0.5); {round}"
    );
    let wal = Case::new(&script).record(19);
    let json = wal.decode(Seed::Live, "json", &[]).text();
    assert_eq!(outline(&json), ["insert update delete truncate"; 3].join(" "));
    assert!(wal.source("inspect", Seed::Live).text().contains("LOGICAL_DECODING_STATUS_CHANGE"));
}

#[test]
fn repack_concurrently_changes_no_row() {
    for level in ["replica", "logical"] {
        let database = Cluster::builder(19).wal_level(level).start().database();
        database.query(
            "CREATE TABLE t (id int PRIMARY KEY, note text);
             INSERT INTO t SELECT g, repeat(md5(g::text), 500 * (g % 2)) FROM generate_series(1, 50) g; CHECKPOINT",
        );
        let (cluster, mut holder) = (&database.cluster, database.session());
        let from = cluster.flushed_lsn().to_string();
        // The reader keeps REPACK from swapping the files, so it has the later changes to apply.
        holder.run("BEGIN; LOCK t IN ACCESS SHARE MODE");
        std::thread::scope(|scope| {
            scope.spawn(|| database.query("REPACK (CONCURRENTLY) t"));
            cluster.wait_until("SELECT count(*) > 0 FROM pg_locks WHERE mode = 'AccessExclusiveLock' AND NOT granted");
            holder.run(
                "UPDATE t SET id = 100 WHERE id = 1; DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (0); COMMIT",
            );
        });
        database.query("DELETE FROM t WHERE id = 100");
        let range = ["--from", &from, "--to", &cluster.flushed_lsn().to_string()];
        for flags in [&[][..], &["--old-rows"]] {
            let mut decode = walrow();
            decode.arg("decode").arg(cluster.wal()).args(["-d", &database.conninfo()]).args(range).args(flags);
            assert_eq!(outline(&decode.text()), "update delete insert delete", "{level} {flags:?}");
        }
    }
}

#[test]
fn a_row_that_a_multixact_updated_is_judged_from_its_files() {
    let database = Cluster::builder(19).wal_level("replica").start().database();
    database.play(
        "CREATE TABLE t (id int PRIMARY KEY, note text); INSERT INTO t VALUES (1, 'old'), (2, 'kept');
         BEGIN; SELECT FROM t FOR KEY SHARE;
         -- on other
         UPDATE t SET note = 'new' WHERE id = 1; BEGIN; UPDATE t SET note = 'undone' WHERE id = 2; ROLLBACK;
         -- on main
         COMMIT;",
    );
    database.cluster.stop();
    let csv = walrow().args(["export", "--table=t", "--pgdata"]).arg(database.cluster.data()).text();
    assert_eq!(csv, "id,note\n2,kept\n1,new");
}
