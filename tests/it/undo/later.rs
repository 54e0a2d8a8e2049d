//! The database has moved on since the accident. After the undo it has to equal a twin that had no accident.

use super::{Accident, MODES, SIZES, contents, default_server};
use crate::support::{Run, majors};

/// Plays it on each major, in each mode and at both sizes, with `:n` for the size. `probe` has to print the same in both.
#[track_caller]
fn assert_equals_twin(setup: &str, accident: &str, later: &str, probe: &str) {
    for (cluster, size) in majors().into_iter().flat_map(|major| SIZES.map(|size| (default_server(major), size))) {
        let [setup, accident, later] = [setup, accident, later].map(|sql| format!("\\set n {size}\n{sql}"));
        let twin = cluster.database();
        twin.play(&format!("{setup};\n{later}"));
        let expected = (contents(&twin), twin.query(probe));
        for flags in MODES {
            let accident = Accident::on(&cluster, &setup, &accident);
            accident.database.play(&later);
            assert_ne!(contents(&accident.database), expected.0, "the accident changes nothing");
            accident.apply(flags).bytes();
            let actual = (contents(&accident.database), accident.database.query(probe));
            assert_eq!(actual, expected, "on {} with {size} rows and {flags:?}", cluster.major);
        }
    }
}

#[test]
fn enum_labels_that_were_renamed_or_swapped_are_followed_inside_any_type() {
    assert_equals_twin(
        "CREATE TYPE stage AS ENUM ('new', 'wip', 'done'); CREATE DOMAIN begun AS stage CHECK (VALUE > 'new');
         CREATE TYPE step AS (s stage, others begun[]); CREATE TYPE span AS RANGE (subtype = stage);
         CREATE TABLE t (id int, s stage, many stage[], d begun, c step, deep step[], r span, PRIMARY KEY (id, s));
         INSERT INTO t SELECT i, 'new', '{wip,NULL,done}', 'done', '(new,{wip})', ARRAY['(done,{done})'::step], '[new,wip]'
         FROM generate_series(1, :n) i; CREATE TABLE bare AS TABLE t",
        "DELETE FROM t WHERE id % 2 = 0; UPDATE t SET s = 'done', many = '{new}', c.s = 'wip';
         INSERT INTO bare TABLE t; DELETE FROM bare WHERE id = 2;",
        r#"ALTER TYPE stage RENAME VALUE 'wip' TO 'it''s "a, b"'; ALTER TYPE stage RENAME VALUE 'new' TO 'x';
           ALTER TYPE stage RENAME VALUE 'done' TO 'new'; ALTER TYPE stage RENAME VALUE 'x' TO 'done';
           ALTER TYPE stage RENAME TO phase; CREATE SCHEMA s; ALTER TYPE step SET SCHEMA s"#,
        "",
    );
}

#[test]
fn fields_that_a_composite_type_gained_or_lost_are_followed_by_number() {
    assert_equals_twin(
        "CREATE TYPE address AS (street text, zip int, town text); CREATE DOMAIN home AS address;
         CREATE TABLE shape (a int, b text); CREATE TYPE site AS (at address, s shape);
         CREATE TABLE t (id int PRIMARY KEY, at address, many address[], h home, s site);
         INSERT INTO t SELECT i, a, ARRAY[a, NULL], a, ROW(a, ROW(i, 'b'))::site
         FROM generate_series(1, :n) i, LATERAL (SELECT ROW('Mill Lane', i, 'Exby')::address) _ (a)",
        "DELETE FROM t WHERE id % 2 = 0; UPDATE t SET at.town = 'Wyton', many = '{}', s = NULL;",
        "ALTER TYPE address DROP ATTRIBUTE zip, ADD ATTRIBUTE country text; ALTER TABLE shape DROP a, ADD c date",
        "",
    );
}

#[test]
fn a_reference_to_an_object_that_was_renamed_keeps_its_object() {
    assert_equals_twin(
        "CREATE TABLE a (); CREATE TABLE b (); CREATE SCHEMA s; CREATE TYPE k AS ENUM ();
         CREATE FUNCTION f(int) RETURNS int LANGUAGE sql AS 'SELECT 1';
         CREATE TABLE t (id int PRIMARY KEY, r regclass, many regclass[], k regtype, s regnamespace, f regprocedure, p regproc);
         INSERT INTO t SELECT i, 'a', '{a,b}', 'k', 's', 'f(int)', 'f' FROM generate_series(1, :n) i",
        "DELETE FROM t WHERE id % 2 = 0; UPDATE t SET r = 'b';",
        "ALTER TABLE a RENAME TO c; ALTER TABLE b RENAME TO a; ALTER TYPE k RENAME TO l; ALTER SCHEMA s RENAME TO u;
         ALTER FUNCTION f RENAME TO g; CREATE FUNCTION g(text) RETURNS int LANGUAGE sql AS 'SELECT 2'",
        "",
    );
}

const PARTITIONS: &str = "
    CREATE TABLE t (day int, id int, a int, PRIMARY KEY (day, id)) PARTITION BY RANGE (day);
    CREATE TABLE t0 PARTITION OF t FOR VALUES FROM (0) TO (20); CREATE TABLE rest PARTITION OF t DEFAULT;
    INSERT INTO t SELECT i % 4 * 10, i, i FROM generate_series(1, 2 * :n) i";
const PARTITION_ACCIDENT: &str = "DELETE FROM t WHERE id <= :n; UPDATE t SET a = 0;";

#[test]
fn rows_go_to_the_partition_that_todays_bounds_choose() {
    let split_default = "CREATE TABLE t20 (a int, id int NOT NULL, day int NOT NULL);
        WITH moved AS (DELETE FROM rest WHERE day = 20 RETURNING a, id, day) INSERT INTO t20 TABLE moved;
        ALTER TABLE t ATTACH PARTITION t20 FOR VALUES FROM (20) TO (30)";
    let move_bound = "ALTER TABLE t DETACH PARTITION t0;
        WITH moved AS (DELETE FROM t0 WHERE day >= 10 RETURNING *) INSERT INTO t TABLE moved;
        ALTER TABLE t ATTACH PARTITION t0 FOR VALUES FROM (0) TO (10)";
    let replace = "ALTER TABLE t DETACH PARTITION t0; CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
        INSERT INTO t TABLE t0; DROP TABLE t0";
    assert_equals_twin(PARTITIONS, PARTITION_ACCIDENT, &format!("{split_default}; {move_bound}"), "");
    assert_equals_twin(PARTITIONS, PARTITION_ACCIDENT, replace, "");
}

#[test]
fn rows_from_before_a_constraint_that_is_not_valid_come_back_and_the_constraint_stays() {
    assert_equals_twin(
        "CREATE DOMAIN code AS int; CREATE TABLE shop (id int PRIMARY KEY); INSERT INTO shop VALUES (1);
         CREATE TABLE t (id int PRIMARY KEY, a int, shop int REFERENCES shop, other int, c code); CREATE TABLE heir () INHERITS (t);
         INSERT INTO t SELECT i, -i, 1, i, -i FROM generate_series(1, :n) i; INSERT INTO heir TABLE t;
         ALTER TABLE t ADD CONSTRAINT positive CHECK (a > 0) NOT VALID, ADD FOREIGN KEY (other) REFERENCES shop NOT VALID;
         COMMENT ON CONSTRAINT positive ON t IS 'it''s new'",
        "DELETE FROM t WHERE id % 2 = 0; UPDATE t SET a = 1;",
        "ALTER DOMAIN code ADD CHECK (VALUE > 0) NOT VALID",
        "SELECT conname, conrelid::regclass::text, coninhcount, pg_get_constraintdef(oid), obj_description(oid, 'pg_constraint')
         FROM pg_constraint WHERE oid >= 16384 ORDER BY 1, 2",
    );
}

#[test]
fn sequences_end_up_past_the_keys_that_go_back_and_never_move_back() {
    assert_equals_twin(
        "CREATE SEQUENCE down INCREMENT -1;
         CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, a bigserial, b int DEFAULT nextval('down'), c serial);
         INSERT INTO t SELECT FROM generate_series(1, :n)",
        "DELETE FROM t; ALTER TABLE t ALTER id RESTART; ALTER SEQUENCE t_a_seq RESTART; ALTER SEQUENCE down RESTART;",
        "SELECT setval('t_c_seq', 5000)",
        "INSERT INTO t DEFAULT VALUES RETURNING *; DELETE FROM t WHERE c > 5000",
    );
}
