//! `--backup`: what the log lacks comes from a base backup, with the WAL since then applied.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::old_rows::{NOISE, PLAIN, newest, under_full_identity};
use crate::support::compare::assert_same_output;
use crate::support::database::Database;
use crate::support::process::command;
use crate::support::recording::Recording;
use crate::support::{Case, Cluster, Run, Seed, majors, scratch, walrow};

const TABLES: &str = "
    CREATE TABLE t (id int PRIMARY KEY, n int, pad text); /* full t */
    INSERT INTO t SELECT i, 0, 'padding ' || i FROM generate_series(1, 900) i;
    CREATE TABLE doc (id int PRIMARY KEY, n int, body text); /* full doc */
    INSERT INTO doc SELECT i, 0, noise(300, i) FROM generate_series(1, 9) i;
    CREATE TABLE empty (id int);
    BEGIN; DELETE FROM t WHERE id = 10; INSERT INTO t VALUES (-1); ROLLBACK; DELETE FROM t WHERE id = 11;";

/// What happens between the backup and the range.
const SINCE: &str = "
    UPDATE t SET n = 1 WHERE id < 5; DELETE FROM t WHERE id > 500; VACUUM t; CHECKPOINT;
    UPDATE doc SET body = noise(310) WHERE id = 1; BEGIN; DELETE FROM doc; ROLLBACK;
    BEGIN; SELECT FROM t WHERE id = 20 FOR KEY SHARE; SAVEPOINT s; UPDATE t SET n = 2 WHERE id = 20; COMMIT;
    CHECKPOINT;";

fn filled(cluster: &Cluster) -> Database {
    let database = cluster.database();
    database.query(&format!("{NOISE}{TABLES}"));
    database
}

fn range(database: Database, sql: &str) -> Recording {
    Case::new(&format!("{SINCE}\n-- start\n{sql}")).record_in(database)
}

fn with_backup(wal: &Recording, backup: &Path) -> Command {
    let mut decode = wal.decode(Seed::Live, "test_decoding", &PLAIN);
    decode.args(["--old-rows", "--backup"]).arg(backup);
    decode
}

fn copy(cluster: &Cluster) -> PathBuf {
    let folder = scratch("copy").join("data");
    command("cp").arg("-R").arg(cluster.data()).arg(&folder).bytes();
    folder
}

/// The changes to rows, in no order.
fn rows(output: &[u8]) -> Vec<u8> {
    let mut lines: Vec<_> = output.split_inclusive(|&byte| byte == b'\n').collect();
    lines.retain(|line| line.starts_with(b"table") && !line.ends_with(b"TRUNCATE: (no-flags)\n"));
    lines.sort_unstable();
    lines.concat()
}

fn logged(major: u8, sql: &str) -> Vec<u8> {
    under_full_identity(major, &format!("{NOISE}{TABLES}{SINCE}\n-- start\n{sql}"))
}

#[test]
fn a_backup_supplies_pages_and_untouched_values_without_full_page_writes() {
    let sql = "UPDATE doc SET n = 7; DELETE FROM doc WHERE id = 3; CHECKPOINT; UPDATE t SET n = n + 1; DELETE FROM t WHERE id > 9;";
    let cluster = Cluster::builder(newest()).wal_level("replica").conf("full_page_writes = off").start();
    let database = filled(&cluster);
    cluster.stop();
    let stopped = copy(&cluster);
    cluster.start();
    let (plain, tar, running) = (cluster.base_backup(&[]), cluster.base_backup(&["-Ft", "-z"]), copy(&cluster));
    let (wal, expected) = (range(database, sql), logged(newest(), sql));
    for backup in [stopped, plain, tar] {
        assert_same_output(
            &backup.display().to_string(),
            "test_decoding",
            &expected,
            &with_backup(&wal, &backup).bytes(),
        );
    }
    with_backup(&wal, &running).fails(1, &["may be torn"]);
    // Its pages are from after the changes.
    with_backup(&wal, &cluster.base_backup(&[])).fails(3, &["public.t", "public.doc"]);
}

#[test]
fn the_rows_of_a_truncated_or_dropped_table_come_as_deletes() {
    let sql = |remove: &dyn Fn(&str, &str) -> String| {
        format!(
            "BEGIN; UPDATE t SET n = 3 WHERE id = 30; SAVEPOINT s; DELETE FROM t WHERE id = 31; ROLLBACK TO s;
             {} INSERT INTO t VALUES (1, 4); {} {} COMMIT;
             CREATE TABLE late (LIKE doc); /* full late */ INSERT INTO late SELECT i, 0, noise(200, i) FROM generate_series(1, 3) i;
             CHECKPOINT; BEGIN; {} INSERT INTO late VALUES (9, 0, noise(220)); COMMIT;
             BEGIN; {} {} COMMIT;",
            remove("TRUNCATE", "t"),
            remove("TRUNCATE", "t"),
            remove("TRUNCATE", "empty"),
            remove("DROP TABLE", "doc"),
            remove("TRUNCATE", "late"),
            remove("DROP TABLE", "late"),
        )
    };
    for major in majors() {
        let expected = logged(major, &sql(&|_, table| format!("DELETE FROM {table};")));
        let cluster = Cluster::builder(major).wal_level(["replica", "logical"][usize::from(major % 2)]).start();
        let database = filled(&cluster);
        let backup = cluster.base_backup(&[]);
        let wal = range(database, &sql(&|verb, table| format!("{verb} {table};")));
        let output = with_backup(&wal, &backup).bytes();
        assert_same_output(&format!("PostgreSQL {major}"), "test_decoding", &rows(&expected), &rows(&output));
        let last = "DELETE: id[integer]:1 n[integer]:4\ntable public.t: TRUNCATE: (no-flags)\n";
        assert!(String::from_utf8(output).unwrap().contains(last));
    }
}

#[test]
fn a_copy_from_after_a_truncate_does_not_pass_for_an_empty_table() {
    let cluster = Cluster::builder(newest()).wal_level("replica").start();
    let wal = range(filled(&cluster), "TRUNCATE t;");
    for backup in [copy(&cluster), cluster.base_backup(&[])] {
        with_backup(&wal, &backup).fails(3, &["the rows that public.t held", "--backup"]);
    }
}

#[test]
fn a_backup_that_the_wal_does_not_lead_from_is_refused() {
    let cluster = Cluster::builder(newest()).start();
    let database = filled(&cluster);
    let backup = cluster.base_backup(&[]);
    let wal = range(database, "DELETE FROM t;");
    let last = cluster.wal().join(cluster.query(&format!("SELECT pg_walfile_name('{}')", wal.to)));
    let mut decode = walrow();
    decode.arg("decode").arg(last).args(["-d", &wal.database.conninfo(), "--from", &wal.from.to_string(), "--backup"]);
    decode.arg(&backup).fails(1, &["needs all WAL from its start", "is not at hand"]);

    with_backup(&wal, &Cluster::builder(newest()).fresh().start().data()).fails(1, &["another cluster"]);
    with_backup(&wal, &scratch("empty")).fails(1, &["not a data directory"]);
}
