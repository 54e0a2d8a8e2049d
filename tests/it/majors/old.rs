//! What only 9.5 to 11 have, or lack.

use super::outline;
use crate::support::{Case, Cluster, Run, Seed, walrow};

#[test]
fn oids_old_time_types_and_rounded_floats_are_printed_as_the_server_does() {
    let script = "CREATE TABLE t (id int PRIMARY KEY, a abstime, r reltime, i tinterval, f float4, p point) WITH OIDS;
         CREATE TABLE xmltable (grouping int) WITH OIDS; ALTER TABLE xmltable REPLICA IDENTITY FULL;
         -- start
         INSERT INTO t VALUES (1, '2001-02-03 04:05:06+00', '1 year 2 mons 3 days 04:05:06', tinterval('epoch', 'infinity'),
                               1 / 3.0, point(1 / 3.0, 2)),
             (2, 'invalid', '-364 days', tinterval('invalid', 'epoch'), 1e30, NULL), (3, '-infinity', '0', NULL, 0.1, NULL);
         UPDATE t SET id = id + 10; DELETE FROM t WHERE id = 11;
         INSERT INTO xmltable VALUES (1); UPDATE xmltable SET grouping = 2; DELETE FROM xmltable;";
    for major in [10, 11] {
        let wal = Case::new(script).record(major);
        wal.assert_same("test_decoding", &[]);
        let settings = ["extra_float_digits=2", "DateStyle=Postgres", "TimeZone=Asia/Tokyo", "IntervalStyle=iso_8601"];
        wal.assert_same_with("test_decoding", &[], &settings, &[]);
        assert!(wal.decode(Seed::Live, "json", &[]).text().contains("0.33333334"), "json loses no digit");
    }
}

#[test]
fn a_truncate_is_given_though_it_has_no_record_and_a_rewrite_is_not() {
    let script = "CREATE TABLE t (id int PRIMARY KEY);
                  -- start
                  INSERT INTO t VALUES (1); ALTER TABLE t ALTER id TYPE bigint; VACUUM FULL t; TRUNCATE t;
                  BEGIN; INSERT INTO t VALUES (2); PREPARE TRANSACTION 'it'; COMMIT PREPARED 'it';";
    for (major, level) in [(5, "archive"), (5, "logical"), (6, "replica"), (10, "logical"), (11, "logical")] {
        let wal = Case::new(script).conf(&format!("wal_level = {level}")).record(major);
        assert_eq!(outline(&wal.decode(Seed::Live, "json", &[]).text()), "insert truncate insert", "{major} {level}");
    }
}

#[test]
fn every_command_that_reads_works_on_them() {
    for major in [5, 6, 10, 11] {
        let database = Cluster::builder(major).wal_level("hot_standby").conf("wal_compression = on").start().database();
        database.query(
            "CREATE TABLE t (id serial PRIMARY KEY, note text DEFAULT 'none' CHECK (note <> ''), at date);
             INSERT INTO t (note) SELECT 'row ' || g FROM generate_series(1, 500) g; CHECKPOINT",
        );
        let (cluster, rows) = (&database.cluster, "COPY (TABLE t ORDER BY id) TO STDOUT (FORMAT csv, HEADER)");
        let (before, from) = (database.query(rows), cluster.flushed_lsn().to_string());
        database.query("UPDATE t SET note = 'new' WHERE id = 7; DELETE FROM t WHERE id > 100; VACUUM FREEZE t");
        let to = cluster.flushed_lsn().to_string();
        let run = |command: &str, more: &[&str]| {
            println!("{command} {more:?} on {major}");
            walrow().arg(command).arg(cluster.data()).args(["-d", &database.conninfo()]).args(more).text()
        };
        let range = ["--from", &from, "--to", &to];
        assert!(run("log", &range).contains("400"));
        assert!(run("history", &[&range[..], &["--table=t", "--where=id = 7"]].concat()).contains("row 7"));
        assert!(run("inspect", &range).contains("FREEZE_PAGE"));
        let mut exported: Vec<_> = run("export", &["--table=t", "--at", &from]).lines().map(String::from).collect();
        exported.sort_by_key(|line| line.split(',').next().unwrap().parse().unwrap_or(0));
        assert_eq!(exported.join("\n"), before.trim_end());

        let copy = cluster.database();
        copy.query(&run("export", &["--table=t", "--at", &from, "-f", "sql"]));
        assert_eq!(copy.query(rows), before);
        copy.query(&run("decode", &[&range[..], &["-f", "sql"]].concat()));
        assert_eq!(copy.query(rows), database.query(rows));
        assert_eq!(copy.query("INSERT INTO t DEFAULT VALUES RETURNING id, note"), "501|none");
    }
}

#[test]
fn below_archive_it_says_what_to_set() {
    let conf = "max_wal_senders = 0\nmax_replication_slots = 0";
    let cluster = Cluster::builder(5).wal_level("minimal").conf(conf).start();
    let words = ["9.5", "wal_level=minimal", "set wal_level = archive"];
    walrow().arg("log").arg(cluster.wal()).args(["-d", &cluster.conninfo("postgres")]).fails(1, &words);
    cluster.stop();
    walrow().args(["log", "--pgdata"]).arg(cluster.data()).fails(1, &words);
}

#[test]
fn doctor_names_the_level_that_the_major_has_and_then_how_far_back_it_reaches() {
    for (major, enough) in [(5, "hot_standby"), (6, "replica"), (11, "replica")] {
        let server = Cluster::builder(major).start();
        let doctor = |status| {
            let printed = walrow().args(["doctor", "-d", &server.conninfo("postgres")]).exits(status).0;
            String::from_utf8(printed).unwrap()
        };
        // Before 10, initdb runs at the level minimal.
        server.query("CHECKPOINT");
        assert!(doctor(0).contains("Recoverable: changes since"), "on {major}");
        server.query("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots");
        let without = ["wal_level = minimal", "max_wal_senders = 0", "max_replication_slots = 0"];
        without.iter().for_each(|setting| drop(server.query(&format!("ALTER SYSTEM SET {setting}"))));
        server.restart();
        assert!(doctor(3).contains(&format!("SET wal_level = {enough};")), "on {major}");
    }
}
