//! What has happened since the accident is never overwritten, and no constraint is left broken.

use super::{Accident, SIZES, default_server};
use crate::support::{Run, majors};

#[test]
fn a_row_that_changed_since_fails_the_script_or_is_skipped_and_named() {
    for (size, key) in SIZES.into_iter().flat_map(|size| [(size, "PRIMARY KEY"), (size, "UNIQUE")]) {
        let accident = Accident::new(
            &format!(
                "CREATE TABLE t (id int {key}, a int, b int);
                 INSERT INTO t SELECT i, i, 0 FROM generate_series(1, 2 * {size}) i"
            ),
            &format!("UPDATE t SET a = 0 WHERE id <= {size}; DELETE FROM t WHERE id > {size};"),
        );
        accident.database.query("UPDATE t SET b = 1 WHERE id = 2");
        accident.assert_fails(&[], &["public.t", "has changed since", "--skip-conflicts"]);
        accident.database.query(&format!("INSERT INTO t VALUES ({size} + 1, -1, 0)"));
        let (said, warnings) = accident.apply(&["--skip-conflicts"]).exits(0);
        assert!(said.ends_with(b"Rows skipped: 2\n"));
        assert!(warnings.contains("skipped public.t (2") && warnings.contains("duplicate key"), "{warnings}");
        let left = accident.database.query("SELECT count(*) FROM t; SELECT a, b FROM t WHERE a <> id ORDER BY id");
        assert_eq!(left, format!("{}\n0|1\n-1|0", 2 * size));
    }
}

#[test]
fn foreign_keys_are_checked_in_both_directions_before_commit() {
    for cluster in majors().into_iter().map(default_server) {
        let accident = Accident::on(
            &cluster,
            "CREATE TABLE parent (id int, code varchar COLLATE \"POSIX\", PRIMARY KEY (id, code)) PARTITION BY HASH (id);
             CREATE TABLE parent0 PARTITION OF parent FOR VALUES WITH (MODULUS 2, REMAINDER 0);
             CREATE TABLE parent1 PARTITION OF parent FOR VALUES WITH (MODULUS 2, REMAINDER 1);
             CREATE TABLE child (id bigint, code text COLLATE \"C\", FOREIGN KEY (id, code) REFERENCES parent ON DELETE CASCADE)
                 PARTITION BY LIST (code);
             CREATE TABLE child0 PARTITION OF child DEFAULT;
             INSERT INTO parent VALUES (1, 'a'), (2, 'b'), (3, 'c'); INSERT INTO child VALUES (1, 'a'), (3, 'c'), (7, NULL)",
            "DELETE FROM parent WHERE id = 1; INSERT INTO parent VALUES (4, 'd');",
        );
        accident.assert_fails(&["--table", "child"], &["foreign key", "(1,a)"]);
        accident.database.query("INSERT INTO child VALUES (4, 'd')");
        accident.assert_fails(&["--op", "insert"], &["foreign key", "(4,d)"]);
        accident.database.query("DELETE FROM child WHERE id = 4");
        accident.assert_undone(&[]);
    }
}

#[test]
fn an_orphan_from_before_a_foreign_key_that_is_not_valid_is_no_obstacle() {
    let setup = "CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE child (id int);
                 INSERT INTO parent VALUES (1), (2); INSERT INTO child VALUES (1), (2), (9);
                 ALTER TABLE child ADD FOREIGN KEY (id) REFERENCES parent NOT VALID";
    Accident::new(setup, "DELETE FROM child WHERE id = 1;").assert_undone(&[]);
    let accident = Accident::new(setup, "DELETE FROM child WHERE id = 1; DELETE FROM parent WHERE id = 1;");
    accident.assert_fails(&["--table", "child"], &["foreign key", "(1)"]);
}

#[test]
fn deferrable_constraints_are_checked_though_their_triggers_are_off() {
    for cluster in majors().into_iter().map(default_server) {
        let accident = Accident::on(
            &cluster,
            "CREATE TABLE t (id int UNIQUE DEFERRABLE, span int4range, EXCLUDE USING gist (span WITH &&) DEFERRABLE);
             INSERT INTO t VALUES (1, '[1,5)'), (NULL, NULL), (NULL, NULL)",
            "DELETE FROM t;",
        );
        accident.database.query("INSERT INTO t VALUES (1, '[8,9)')");
        accident.assert_fails(&[], &["t_id_key"]);
        accident.database.query("UPDATE t SET id = 2, span = '[4,9)'");
        accident.assert_fails(&[], &["t_span_excl"]);
        accident.database.query("DELETE FROM t");
        accident.assert_undone(&[]);
    }
}

#[test]
fn a_temporal_foreign_key_needs_its_whole_period_covered() {
    for cluster in majors().into_iter().filter(|&major| major >= 18).map(default_server) {
        let accident = Accident::on(
            &cluster,
            "CREATE TABLE parent (id int4range, valid int4range, PRIMARY KEY (id, valid WITHOUT OVERLAPS));
             CREATE TABLE child (id int4range, valid int4range, FOREIGN KEY (id, PERIOD valid) REFERENCES parent);
             INSERT INTO parent VALUES ('[1,1]', '[0,5)'), ('[1,1]', '[5,9)'); INSERT INTO child VALUES ('[1,1]', '[3,7)')",
            "DELETE FROM child; DELETE FROM parent WHERE valid @> 6;",
        );
        accident.assert_fails(&["--table", "child"], &["foreign key"]);
        accident.assert_undone(&[]);
    }
}
