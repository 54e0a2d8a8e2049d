//! What undo and its script say has to be so.

use super::{Accident, SIZES, newest};
use crate::support::Run;
use crate::support::database::feed;

#[test]
fn large_objects_that_the_accident_changed_are_named() {
    let setup = "CREATE TABLE t (image oid); CREATE TABLE other (n int); INSERT INTO other VALUES (1);
                 INSERT INTO t VALUES (lo_from_bytea(7001, 'one')); SELECT lo_from_bytea(7002, 'two'), lo_create(7003)";
    let accident = Accident::new(
        setup,
        "BEGIN; DELETE FROM t; SELECT lo_unlink(7001), lo_put(7002, 0, 'x'), lo_unlink(7003); COMMIT; DELETE FROM other;",
    );
    accident.command("undo", &["--table", "other"]).bytes();
    accident.command("undo", &["--table", "t"]).fails(3, &["large objects 7001 7002 7003;"]);
    let (script, _) = accident.command("undo", &[]).exits(3);
    assert!(String::from_utf8_lossy(&script).contains("-- INCOMPLETE"));
    accident.psql(&script).bytes();
    assert_eq!(accident.database.query("TABLE t"), "7001");

    let alone = Accident::on(&crate::support::Cluster::newest(), setup, "SELECT lo_put(7002, 0, 'x');");
    alone.command("undo", &[]).fails(3, &["large objects 7002;"]);
}

#[test]
fn a_table_that_was_detached_or_swapped_away_is_pointed_out() {
    let accident = Accident::new(
        "CREATE TABLE m (n int) PARTITION BY LIST (n); CREATE TABLE m1 PARTITION OF m DEFAULT; CREATE TABLE t (n int);
         INSERT INTO m VALUES (1); INSERT INTO t VALUES (2)",
        "DELETE FROM m; DELETE FROM t;",
    );
    accident.database.query("ALTER TABLE m DETACH PARTITION m1; ALTER TABLE t RENAME TO t_old; CREATE TABLE t (n int)");
    let (script, message) = accident.command("undo", &[]).exits(0);
    for note in ["public.m1 has been detached from public.m", "another table has taken the name public.t;"] {
        assert!(message.contains(note) && String::from_utf8_lossy(&script).contains(note), "{message}");
    }
    accident.psql(&script).bytes();
    assert_eq!(accident.database.query("TABLE m; TABLE t; TABLE m1; TABLE t_old"), "1\n2");
}

#[test]
fn the_script_warns_in_a_database_of_another_name() {
    let table = "CREATE TABLE t (n int)";
    let (accident, copy) =
        (Accident::new(&format!("{table}; INSERT INTO t VALUES (1)"), "DELETE FROM t;"), newest().database());
    copy.query(table);
    let warning = format!("written for database {}, and is running in {}", accident.database.name, copy.name);
    feed(&mut copy.cluster.psql(&copy.name), accident.command("undo", &[]).bytes()).fails(0, &[&warning]);
    assert_eq!(copy.query("TABLE t"), "1");
    assert_eq!(accident.apply(&[]).exits(0).1, "");
}

#[test]
fn the_counts_are_those_of_the_rows_that_the_script_changes() {
    for size in SIZES {
        let setup =
            format!("CREATE TABLE t (id int PRIMARY KEY, a int); INSERT INTO t SELECT generate_series(1, {size}), 0");
        let changes = "UPDATE t SET a = 1; UPDATE t SET a = 2; DELETE FROM t WHERE id = 1;
                       INSERT INTO t VALUES (-1, 0), (-2, 0); DELETE FROM t WHERE id = -1;";
        let script = Accident::new(&setup, changes).assert_undone(&[]);
        let restored = format!("restore {} rows in public.t", size - 1);
        for words in ["delete 1 row from", &restored, "put back 1 row into", &format!("Rows changed: {}\n", size + 1)] {
            assert!(script.contains(words), "{words}");
        }
        for flags in [&["--skip-conflicts"][..], &["--skip-conflicts", "--keep-triggers"]] {
            let accident = Accident::new(&setup, changes);
            accident.database.query("UPDATE t SET a = 3 WHERE id IN (2, 3)");
            let said = accident.apply(flags).text();
            assert!(said.ends_with(&format!("Rows changed: {}. Rows skipped: 2", size - 1)), "{said}");
        }
    }
}
