//! `--keep-triggers`, run by a role that owns nothing.

use super::{Accident, SIZES, contents, default_server};
use crate::support::{Run, majors};

fn family(size: u32, accident: &str) -> Accident {
    let setup = format!(
        "CREATE TABLE parent (id int PRIMARY KEY, boss int REFERENCES parent ON DELETE CASCADE);
         CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES parent ON DELETE CASCADE);
         CREATE TABLE toy (owner int REFERENCES child ON DELETE SET NULL, name text);
         INSERT INTO parent SELECT i, nullif(i / 2, 0) FROM generate_series(1, {size}) i;
         INSERT INTO child SELECT i, i FROM generate_series(1, {size}) i;
         INSERT INTO toy SELECT i, 'ball' FROM generate_series(1, {size}) i;
         GRANT SELECT, INSERT, UPDATE, DELETE ON parent, child, toy TO pg_monitor"
    );
    Accident::new(&setup, accident)
}

#[test]
fn a_cascade_is_reversed_parent_first_by_a_role_that_may_not_switch_triggers_off() {
    for size in SIZES {
        let accident = family(
            size,
            "DELETE FROM toy WHERE owner = 2; DELETE FROM child WHERE id = 2; DELETE FROM parent WHERE id = 1;
             INSERT INTO parent SELECT i, NULL FROM generate_series(1, 20) i;
             INSERT INTO child SELECT i, 1 FROM generate_series(1, 20) i;",
        );
        accident.apply_as_mere_user(&[]).fails(3, &["session_replication_role"]);
        accident.apply_as_mere_user(&["--keep-triggers"]).bytes();
        assert_eq!(contents(&accident.database), accident.before);
    }
}

#[test]
fn undoing_an_insert_never_cascades_into_newer_rows() {
    for size in SIZES {
        let accident = family(4, &format!("INSERT INTO parent SELECT 10 + i, NULL FROM generate_series(1, {size}) i;"));
        accident.database.query("INSERT INTO child VALUES (99, 12)");
        accident.assert_fails(&["--keep-triggers"], &["cascade"]);
        accident.assert_fails(&[], &["foreign key"]);
        accident.apply_as_mere_user(&["--keep-triggers", "--skip-conflicts"]).fails(0, &["skipped public.parent (12)"]);
        assert_eq!(accident.database.query("SELECT id FROM parent WHERE id > 10; SELECT max(id) FROM child"), "12\n99");
    }
}

#[test]
fn rows_that_refer_to_each_other_go_in_and_out_together() {
    const TABLES: &str = "
        CREATE TABLE team (id int PRIMARY KEY, lead int);
        CREATE TABLE person (id int PRIMARY KEY, team int REFERENCES team ON DELETE CASCADE, buddy int REFERENCES person);
        ALTER TABLE team ADD FOREIGN KEY (lead) REFERENCES person;";
    const ROWS: &str = "
        INSERT INTO team SELECT generate_series(1, :n);
        INSERT INTO person SELECT i, i, i % :n + 1 FROM generate_series(1, :n) i; UPDATE team SET lead = id;";
    for (cluster, size) in majors().into_iter().flat_map(|major| SIZES.map(|size| (default_server(major), size))) {
        let rows = format!("\\set n {size}\n{ROWS}");
        Accident::on(&cluster, &format!("{TABLES}\n{rows}"), "DELETE FROM team;").assert_undone(&["--keep-triggers"]);
        Accident::on(&cluster, TABLES, &rows).assert_undone(&["--keep-triggers", "--skip-conflicts"]);
    }
}

const STAMP: &str = "
    CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.updated_at = clock_timestamp(); RETURN NEW; END';
    CREATE TRIGGER stamp BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION stamp()";

#[test]
fn a_trigger_that_stamps_rows_does_not_make_the_script_conflict_with_itself() {
    for (size, key) in SIZES.into_iter().flat_map(|size| [(size, "PRIMARY KEY"), (size, "")]) {
        for flags in [&["--keep-triggers"][..], &["--keep-triggers", "--skip-conflicts"]] {
            let setup = format!(
                "CREATE TABLE t (id int {key}, a int, b int, updated_at timestamptz); {STAMP};
                 INSERT INTO t SELECT i, i, i FROM generate_series(1, {size}) i"
            );
            let accident = Accident::new(&setup, "UPDATE t SET a = 0; UPDATE t SET b = 0; UPDATE t SET a = -1;");
            accident.apply(flags).bytes();
            assert_eq!(accident.database.query("SELECT count(*) FROM t WHERE a = id AND b = id"), size.to_string());
        }
    }
}

#[test]
fn a_row_that_the_script_itself_disturbed_is_never_skipped() {
    // A swap of unique values takes two updates of one row, and the first of them stamps it.
    for key in ["PRIMARY KEY", ""] {
        let accident = Accident::new(
            &format!(
                "CREATE TABLE t (id int {key}, a int UNIQUE, updated_at timestamptz); {STAMP};
                 INSERT INTO t VALUES (1, 1), (2, 2)"
            ),
            "UPDATE t SET a = 0 WHERE id = 1; UPDATE t SET a = 1 WHERE id = 2; UPDATE t SET a = 2 WHERE id = 1;",
        );
        accident.assert_fails(&["--keep-triggers", "--skip-conflicts"], &["written to already", "--keep-triggers"]);
        accident.assert_undone(&[]);
    }
}

#[test]
fn a_role_under_row_security_gets_its_own_rows_back() {
    for size in SIZES {
        let setup = format!(
            "CREATE TABLE memo (id int PRIMARY KEY, author name, n int); GRANT ALL ON memo TO pg_monitor;
             INSERT INTO memo SELECT i, 'pg_monitor', i FROM generate_series(1, 2 * {size}) i;
             INSERT INTO memo VALUES (0, 'other', 0);
             ALTER TABLE memo ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON memo USING (author = current_user)"
        );
        let accident =
            Accident::new(&setup, "SET ROLE pg_monitor; DELETE FROM memo WHERE id % 2 = 0; UPDATE memo SET n = 0;");
        accident.apply_as_mere_user(&["--keep-triggers"]).bytes();
        assert_eq!(contents(&accident.database), accident.before);
    }
}
