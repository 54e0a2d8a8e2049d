//! `--keep-triggers`, run by a role that owns nothing.

use super::{Accident, SIZES, contents};
use crate::support::Run;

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

fn as_mere_user(accident: &Accident, flags: &[&str]) -> std::process::Command {
    accident.psql(&[b"SET ROLE pg_monitor;\n", &accident.command("undo", flags).bytes()[..]].concat())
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
        as_mere_user(&accident, &[]).fails(3, &["session_replication_role"]);
        as_mere_user(&accident, &["--keep-triggers"]).bytes();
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
        as_mere_user(&accident, &["--keep-triggers", "--skip-conflicts"]).fails(0, &["skipped public.parent (12)"]);
        assert_eq!(accident.database.query("SELECT id FROM parent WHERE id > 10; SELECT max(id) FROM child"), "12\n99");
    }
}
