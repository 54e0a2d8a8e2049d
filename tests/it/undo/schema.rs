//! Tables that have been renamed, altered, truncated or dropped.

use super::{Accident, newest};
use crate::support::{Cluster, Run, scratch, walrow};

const SETUP: &str = "CREATE TABLE t (id int PRIMARY KEY, a varchar(5), b int); CREATE TABLE other (n int);
                     INSERT INTO t VALUES (1, 'x', 10), (2, 'y', 20); INSERT INTO other VALUES (7)";
const ACCIDENT: &str = "UPDATE t SET a = 'z' WHERE id = 1; DELETE FROM t WHERE id = 2; DELETE FROM other;";

#[test]
fn a_renamed_table_and_column_are_addressed_by_todays_names() {
    let accident = Accident::new(SETUP, ACCIDENT);
    accident.database.query(
        "CREATE SCHEMA s; ALTER TABLE t SET SCHEMA s; ALTER TABLE s.t RENAME TO u; ALTER TABLE s.u RENAME a TO c;
         CREATE TABLE t (id int, a text, b int)",
    );
    accident.apply(&["--table", "t"]).bytes();
    assert_eq!(accident.database.query("SELECT c FROM s.u ORDER BY id; SELECT count(*) FROM t"), "x\ny\n0");
}

#[test]
fn with_an_older_catalog_the_names_are_those_at_the_end_of_the_range() {
    let (accident, catalog) = (Accident::new(SETUP, ""), scratch("undo").join("catalog"));
    let database = &accident.database;
    walrow().args(["catalog", "save"]).arg(&catalog).args(["-d", &database.conninfo()]).bytes();
    database.play(&format!("{ACCIDENT} ALTER TABLE t RENAME TO u;"));
    let accident = Accident { range: [accident.range[0], database.cluster.flushed_lsn()], ..accident };
    accident.assert_undone(&["--catalog", catalog.to_str().unwrap()]);
}

#[test]
fn added_dropped_and_widened_columns_are_no_obstacle() {
    let accident = Accident::new(SETUP, ACCIDENT);
    accident
        .database
        .query("ALTER TABLE t DROP b, ADD c int NOT NULL DEFAULT 3, ALTER a TYPE text, ALTER id TYPE bigint");
    accident.command("undo", &[]).fails(0, &["column b of public.t has been dropped", "column c"]);
    accident.apply(&[]).bytes();
    assert_eq!(accident.database.query("SELECT * FROM t ORDER BY id"), "1|x|3\n2|y|3");
}

#[test]
fn a_table_whose_columns_no_longer_fit_is_refused_by_name_and_the_rest_is_undone() {
    for (change, words) in [
        ("ALTER b TYPE text USING 'n' || b", "the type of column b"),
        ("ALTER a TYPE varchar(1)", "the type of column a"),
        ("DROP b, ADD b int", "column b has been replaced"),
        ("ADD c int NOT NULL DEFAULT 0; ALTER TABLE t ALTER c DROP DEFAULT", "column c is newer"),
    ] {
        let accident = Accident::new(SETUP, ACCIDENT);
        accident.database.query(&format!("ALTER TABLE t {change}"));
        let (script, message) = accident.command("undo", &[]).exits(3);
        assert!(message.contains("2 changes to public.t are not undone") && message.contains(words), "{message}");
        assert!(String::from_utf8_lossy(&script).contains("-- INCOMPLETE: 2 changes to public.t"));
        accident.psql(&script).bytes();
        assert_eq!(accident.database.query("SELECT count(*) FROM t; TABLE other"), "1\n7");
    }
}

#[test]
fn a_dropped_table_is_named_and_gets_its_rows_once_it_is_created_again() {
    let accident = Accident::new(SETUP, "DELETE FROM t;");
    accident.database.query("DROP TABLE t");
    let (script, message) = accident.command("undo", &[]).exits(3);
    assert!(script.is_empty() && message.contains("public.t") && message.contains("create it again"), "{message}");
    accident.database.query("CREATE TABLE t (b int, a text, id int)");
    accident.apply(&[]).bytes();
    assert_eq!(accident.database.query("SELECT * FROM t ORDER BY id"), "10|x|1\n20|y|2");
}

#[test]
fn rows_lost_to_truncate_or_drop_are_never_an_empty_success() {
    for statement in ["TRUNCATE t;", "DROP TABLE t;", "DELETE FROM other; TRUNCATE t;"] {
        Accident::new(SETUP, statement).command("undo", &[]).fails(3, &["public.t", "not in the WAL", "--backup"]);
    }
}

#[test]
fn a_backup_brings_back_a_truncated_table_with_the_changes_since() {
    let cluster = Cluster::builder(newest().major).wal_level("replica").start();
    let database = cluster.database();
    database.play(SETUP);
    let backup = cluster.base_backup(&[]);
    let accident =
        Accident::within(database, "UPDATE t SET b = b + 1", "TRUNCATE t; INSERT INTO t VALUES (1, 'new', 0);");
    accident.assert_undone(&["--backup", backup.to_str().unwrap()]);
}
