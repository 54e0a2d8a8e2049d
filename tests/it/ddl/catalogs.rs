//! Changes to the catalogs themselves, to databases, and to the numbering of transactions.

use std::fs;

use super::{assert_every_seed, case, check, extremes};
use crate::support::compare::assert_same_output;
use crate::support::database::Database;
use crate::support::process::give_to_server;
use crate::support::{Cluster, Run, Seed, majors, walrow};

const FOLLOWED: &str =
    "pg_class, pg_attribute, pg_type, pg_namespace, pg_index, pg_inherits, pg_enum, pg_range, pg_proc,
    pg_operator, pg_collation, pg_ts_config, pg_ts_dict, pg_publication, pg_publication_rel, pg_authid, pg_database,
    pg_replication_origin";

#[test]
fn every_followed_catalog_can_be_rewritten_again_and_again() {
    let round = |n: u8| {
        format!(
            "ALTER TABLE t ADD c{n} int DEFAULT {n}; ALTER TYPE e RENAME VALUE 'v{n}' TO 'v{0}'; ALTER SCHEMA s{n} RENAME TO s{0};
             ALTER ROLE r{n} RENAME TO r{0}; ALTER FUNCTION f{n} RENAME TO f{0}; UPDATE t SET id = id + 1;",
            n + 1
        )
    };
    let script = format!(
        "CREATE ROLE r0; CREATE SCHEMA s0; CREATE TYPE e AS ENUM ('v0'); CREATE FUNCTION f0() RETURNS int AS 'SELECT 1' LANGUAGE sql;
         CREATE TABLE t (id int PRIMARY KEY, e e, s regnamespace, r regrole, f regproc);
         INSERT INTO t VALUES (1, 'v0', 's0', 'r0', 'f0'); VACUUM FULL pg_class, pg_enum;
         -- start
         UPDATE t SET id = 2; {} VACUUM FULL {FOLLOWED}; {} VACUUM FULL {FOLLOWED}; {} DROP TABLE t",
        round(0),
        round(1),
        round(2)
    );
    majors().into_iter().for_each(|major| assert_every_seed(&case(&script).record(major)));
}

#[test]
fn a_catalog_rewritten_twice_in_one_transaction_is_followed_through_files_that_no_map_names() {
    const CLUSTER: &str =
        "CLUSTER pg_class USING pg_class_oid_index; CLUSTER pg_namespace USING pg_namespace_oid_index;
        CLUSTER pg_attribute USING pg_attribute_relid_attnum_index;";
    // The server's own decoding cannot follow DDL between such rewrites, so the expected rows are spelt out.
    let script = format!(
        "CREATE SCHEMA a; CREATE TABLE a.t (id int);
         -- start
         INSERT INTO a.t VALUES (1);
         BEGIN; ALTER TABLE a.t ADD x int; {CLUSTER} ALTER TABLE a.t RENAME TO u; ALTER SCHEMA a RENAME TO b;
         ALTER TABLE b.u RENAME x TO y; INSERT INTO b.u VALUES (2, 2); {CLUSTER} ALTER TABLE b.u ADD z int; COMMIT;
         INSERT INTO b.u VALUES (3, 3, 3);
         BEGIN; {CLUSTER} ALTER TABLE b.u RENAME y TO never; ROLLBACK;
         ALTER TABLE b.u DROP z; INSERT INTO b.u VALUES (4, 4); DROP SCHEMA b CASCADE"
    );
    for major in extremes() {
        let wal = case(&script).record(major);
        for seed in [Seed::Live, Seed::Before, Seed::Pgdata] {
            let output = wal.decode(seed, "test_decoding", &[]).text();
            let rows: Vec<_> = output.lines().filter(|line| line.starts_with("table")).collect();
            let expected = [
                "table a.t: INSERT: id[integer]:1",
                "table b.u: INSERT: id[integer]:2 y[integer]:2",
                "table b.u: INSERT: id[integer]:3 y[integer]:3 z[integer]:3",
                "table b.u: INSERT: id[integer]:4 y[integer]:4",
            ];
            assert_eq!(rows, expected, "{seed:?} on {major}");
        }
    }
}

#[test]
fn a_shared_catalog_rewritten_from_another_database_is_followed() {
    check(
        "CREATE ROLE one; CREATE TABLE t (r regrole);
         -- start
         INSERT INTO t VALUES ('one'); ALTER ROLE one RENAME TO two;
         -- on elsewhere
         \\c postgres
         VACUUM FULL pg_authid; ALTER ROLE two RENAME TO three;
         -- on main
         INSERT INTO t VALUES ('three');
         -- on elsewhere
         VACUUM FULL pg_authid, pg_database; DROP ROLE three",
    );
}

#[test]
fn a_database_created_inside_the_range_decodes_from_before_it_existed() {
    for major in extremes() {
        let pg = Cluster::builder(major).start();
        let template = pg.database();
        template.query("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1); VACUUM FULL pg_class");
        for (name, strategy) in [("copied", "STRATEGY file_copy"), ("logged", "")] {
            let from = pg.flushed_lsn();
            let strategy = if major >= 15 { strategy } else { "" };
            pg.query(&format!("CREATE DATABASE {name} TEMPLATE {} {strategy}", template.name));
            let database = Database { cluster: pg.clone(), name: name.into() };
            // With no checkpoint since, a logged database is only in the WAL.
            database.query("SELECT pg_create_logical_replication_slot(current_database(), 'test_decoding')");
            database.query("UPDATE t SET v = 'v'; ALTER TABLE t DROP v; INSERT INTO t VALUES (2); DROP TABLE t");
            let expected =
                database.query("SELECT data FROM pg_logical_slot_get_changes(current_database(), NULL, NULL)");
            let (data, conninfo) = (pg.data().display().to_string(), database.conninfo());
            for seed in [["-d", &conninfo], ["--pgdata", &data]] {
                let mut decode = walrow();
                decode.arg("decode").arg(pg.wal()).args(seed).args(["--database", name, "-f", "test_decoding"]);
                assert_eq!(decode.args(["--from", &from.to_string()]).text(), expected, "{name} on {major}");
            }
        }
    }
}

#[test]
fn a_dropped_database_needs_a_catalog_from_before() {
    let pg = Cluster::builder(majors()[0]).start();
    let mut wal = case("CREATE TABLE t (id int);\n-- start\nINSERT INTO t VALUES (1)").record_in(pg.database());
    let (expected, name) = (wal.server("test_decoding", &[]), wal.database.name.clone());
    pg.query(&format!("DROP DATABASE {name}"));
    wal.to = pg.flushed_lsn();
    assert_same_output("before", "test_decoding", &expected, &wal.decode(Seed::Before, "test_decoding", &[]).bytes());
    wal.decode(Seed::Pgdata, "test_decoding", &[]).fails(1, &[&format!("there is no database {name}")]);
}

#[test]
fn a_row_filter_that_is_stored_out_of_line_is_read_from_the_wal_and_from_files() {
    let list = |from: u32| {
        format!("(SELECT string_agg(quote_literal(md5(n::text)), ',') FROM generate_series({from}, {from} + 300) n)")
    };
    let script = format!(
        "-- since: 15
         CREATE TABLE t (v text PRIMARY KEY);
         SELECT 'CREATE PUBLICATION everything FOR TABLE t WHERE (v IN (' || {} || '))' \\gexec
         -- start
         INSERT INTO t VALUES (md5('1')), (md5('1001'));
         SELECT 'ALTER PUBLICATION everything SET TABLE t WHERE (v IN (' || {} || '))' \\gexec
         INSERT INTO t VALUES (md5('2')), (md5('1002'))",
        list(0),
        list(1000)
    );
    let case = case(&script).seeds(&[Seed::Live, Seed::Before, Seed::Pgdata]);
    let wal = case.record(*case.majors().last().unwrap());
    let toast = wal.database.query("SELECT reltoastrelid::regclass FROM pg_class WHERE relname = 'pg_publication_rel'");
    assert_ne!(wal.database.query(&format!("SELECT count(*) FROM {toast}")), "0");
    wal.assert_same("pgoutput", &[]);
}

#[test]
fn transaction_ids_may_wrap_around_between_the_range_and_the_seed() {
    for major in extremes() {
        let pg = Cluster::builder(major).start();
        let database = pg.database();
        database.query("VACUUM FREEZE");
        pg.query("VACUUM FREEZE; SELECT pg_drop_replication_slot('keep_wal')");
        pg.stop();
        pg.command("pg_resetwal").args(["-x", "4294967270"]).arg(pg.data()).under_server_account().bytes();
        let commit_log = pg.data().join("pg_xact/0FFF");
        fs::write(&commit_log, vec![0; 256 << 10]).unwrap();
        give_to_server(&commit_log);
        pg.start();
        let steps: String = (0..20)
            .map(|n| format!("ALTER TABLE t ADD c{n} int DEFAULT {n}; INSERT INTO t VALUES ({n}); BEGIN; ALTER TABLE t DROP c{n}; ROLLBACK;"))
            .collect();
        let script = format!(
            "CREATE TABLE t (id int PRIMARY KEY);
             -- start
             INSERT INTO t VALUES (-1); CHECKPOINT; {steps} DROP TABLE t"
        );
        let wal = case(&script).record_in(database);
        assert_eq!(pg.query("SELECT txid_current() >> 32"), "1");
        // The server's own decoding fails on this cluster, so the expected rows are spelt out.
        let columns = |n: i32| (0..=n).map(|c| format!(" c{c}[integer]:{c}")).collect::<String>();
        let expected: Vec<_> =
            (-1..20).map(|n| format!("table public.t: INSERT: id[integer]:{n}{}", columns(n))).collect();
        for seed in [Seed::Live, Seed::Before, Seed::Pgdata] {
            let output = wal.decode(seed, "test_decoding", &[]).text();
            let rows: Vec<_> = output.lines().filter(|line| line.starts_with("table")).collect();
            assert_eq!(rows, expected, "{seed:?} on {major}");
        }
    }
}
