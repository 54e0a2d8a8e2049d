//! Each statement finds the right row, and puts back the right values.

use super::{Accident, SIZES, newest};
use crate::sql::OWN_CODE;
use crate::support::database::Database;

/// Plays it at both sizes, with `:n` for the size, and in the modes that switch triggers off.
#[track_caller]
fn round_trip(setup: &str, accident: &str) {
    for size in SIZES {
        let [setup, accident] = [setup, accident].map(|sql| format!("\\set n {size}\n{sql}"));
        for flags in [&[][..], &["--skip-conflicts"]] {
            Accident::new(&setup, &accident).assert_undone(flags);
        }
    }
}

#[test]
fn a_small_undo_is_plain_statements_newest_first_that_set_only_what_changed() {
    let script = Accident::new(
        "CREATE TABLE t (id int PRIMARY KEY, a text, b int); INSERT INTO t VALUES (1, 'x', 5), (2, 'y', NULL)",
        "UPDATE t SET a = 'z', b = b WHERE id = 1; DELETE FROM t WHERE id = 2;",
    )
    .assert_undone(&[]);
    let insert = script.find("INSERT INTO public.t (id, a, b) VALUES (2, 'y', NULL);").unwrap();
    assert!(script[insert..].contains("UPDATE ONLY public.t SET a = 'x'\n  WHERE id = 1 AND a = 'z'::text AND b = 5;"));
}

#[test]
fn an_inherited_table_with_the_same_rows_is_left_alone() {
    round_trip(
        "CREATE TABLE parent (id int PRIMARY KEY, a int); CREATE TABLE heir () INHERITS (parent);
         INSERT INTO parent SELECT i, 1 FROM generate_series(1, :n) i;
         INSERT INTO heir SELECT i, 2 FROM generate_series(1, 2 * :n) i",
        "UPDATE ONLY parent SET a = 2; INSERT INTO parent SELECT :n + i, 2 FROM generate_series(1, :n) i;",
    );
}

#[test]
fn keys_that_were_shifted_or_swapped_go_back_whether_or_not_they_are_deferrable() {
    round_trip(
        "CREATE TABLE late (id int PRIMARY KEY DEFERRABLE, a int); CREATE TABLE strict (id int PRIMARY KEY, a int);
         CREATE TABLE folded (a text); CREATE UNIQUE INDEX ON folded (lower(a));
         INSERT INTO late SELECT i, i FROM generate_series(1, :n) i;
         INSERT INTO strict SELECT i, i FROM generate_series(:n, 1, -1) i;
         INSERT INTO folded SELECT 'K' || i FROM generate_series(:n, 1, -1) i",
        "UPDATE late SET id = :n + 1 - id; UPDATE strict SET id = id + 1;
         UPDATE folded SET a = 'k' || substr(a, 2)::int + 1;",
    );
}

#[test]
fn values_that_are_equal_but_not_identical_or_have_no_equality_are_told_apart() {
    round_trip(
        r#"CREATE TYPE pair AS (a int, b int);
           CREATE TABLE t (n numeric, b box, j json, f float8, p pair, s text, x xml);
           INSERT INTO t SELECT 1.0, '(0,0),(1,2)', '{"a": 1}', 0, NULL, '', '<a/>' FROM generate_series(1, :n)"#,
        r#"INSERT INTO t SELECT 1.00, b, j, f, p, s, x FROM t LIMIT :n / 4;
           INSERT INTO t SELECT n, '(0,0),(2,1)', j, f, p, s, x FROM t LIMIT :n / 4;
           INSERT INTO t SELECT n, b, '{"a":1}', f, p, s, x FROM t LIMIT :n / 4;
           INSERT INTO t SELECT n, b, j, '-0', p, s, x FROM t LIMIT :n / 4;
           INSERT INTO t SELECT n, b, j, f, '(,)', s, x FROM t LIMIT :n / 4;
           INSERT INTO t SELECT n, b, j, f, p, NULL, x FROM t LIMIT :n / 4;
           INSERT INTO t SELECT * FROM t LIMIT :n / 2;"#,
    );
}

#[test]
fn equal_rows_in_partitions_with_no_key_go_back_to_their_own_partition() {
    round_trip(
        "CREATE TABLE t (k int, a int) PARTITION BY LIST (k);
         CREATE TABLE t0 PARTITION OF t FOR VALUES IN (0); CREATE TABLE t1 (a int, k int);
         ALTER TABLE t ATTACH PARTITION t1 FOR VALUES IN (1);
         INSERT INTO t SELECT i % 2, i % 3 FROM generate_series(1, :n) i",
        "UPDATE t SET a = 1 WHERE k = 0; UPDATE t SET k = 0 WHERE k = 1 AND a = 0; DELETE FROM t WHERE a = 2;",
    );
}

#[test]
fn identity_columns_get_their_old_values_and_generated_ones_are_left_out() {
    round_trip(
        "CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, a int, twice int GENERATED ALWAYS AS (2 * a) STORED,
                         doc text);
         ALTER TABLE t ALTER doc SET STORAGE EXTERNAL; CREATE TABLE nothing ();
         INSERT INTO t (a, doc) SELECT i, repeat(md5(i::text), 100) FROM generate_series(1, :n) i;
         INSERT INTO nothing SELECT FROM generate_series(1, :n)",
        "UPDATE t SET a = a + 1; UPDATE t SET id = DEFAULT, a = 0 WHERE id % 2 = 0; DELETE FROM t WHERE a > 0;
         DELETE FROM nothing; INSERT INTO nothing SELECT FROM generate_series(1, :n / 2);",
    );
}

#[test]
fn rows_with_no_key_that_differ_only_in_a_value_that_the_log_lacks_are_not_guessed() {
    for size in SIZES {
        let setup = format!(
            "CREATE TABLE t (a int, b int, doc text); ALTER TABLE t ALTER doc SET STORAGE EXTERNAL;
             INSERT INTO t SELECT i, i, repeat(md5(i::text), 100) FROM generate_series(1, {size}) i"
        );
        Accident::new(&setup, "UPDATE t SET a = 0;").assert_undone(&[]);
        let accident = Accident::new(&setup, "UPDATE t SET a = 0, b = 0;");
        accident.assert_fails(&[], &["public.t"]);
    }
}

#[test]
fn names_and_values_stay_text_whatever_they_hold() {
    let table = "\"a'\"\"\\\n:n $$ $undo$ --\".\"t\n\\. %s\"";
    let setup = format!(
        "CREATE SCHEMA {}; CREATE TABLE {table} (\"k\\\n':n\" text PRIMARY KEY, r text, s int, t text[], n bytea);
         CREATE TABLE moved (k text REFERENCES {table} ON DELETE CASCADE);
         INSERT INTO {table} SELECT v || i, v, i, ARRAY[v], convert_to(v, 'UTF8') FROM generate_series(1, :n) i,
             (VALUES (E'\\n\\\\.\\n\\\\N\\t\\\\U\\r'':n :''n'' $$ $undo$ $undo5$ é \\\\! false\\\\')) _ (v);
         INSERT INTO moved SELECT \"k\\\n':n\" FROM {table}",
        table.split_once(".\"").unwrap().0
    );
    let accident = format!(
        r"UPDATE {table} SET r = '\S', t = NULL; UPDATE {table} SET r = '\N'; DELETE FROM {table} WHERE s > 2;"
    );
    round_trip(&setup, &accident);
    for size in SIZES {
        let latin = Database::create(&newest(), "ENCODING 'LATIN1' LC_CTYPE 'C' LC_COLLATE 'C'");
        Accident::within(latin, &format!("\\set n {size}\n{setup}"), &accident).assert_undone(&["--keep-triggers"]);
    }
}

#[test]
fn the_settings_of_the_database_do_not_change_the_values() {
    round_trip(
        "CREATE TABLE t (d timestamptz, i interval, f float8, b bytea, r regclass);
         INSERT INTO t SELECT '2020-03-04 05:06+07', '-1 day +2 hours', i / 7.0, 'a', 't' FROM generate_series(1, :n) i;
         SELECT format('ALTER DATABASE %I SET %s', current_database(), setting)
         FROM unnest(ARRAY['DateStyle = ''SQL, DMY''', 'IntervalStyle = sql_standard', 'extra_float_digits = -3',
             'TimeZone = ''Asia/Tokyo''', 'bytea_output = escape']) setting \\gexec\n",
        "UPDATE t SET d = d + i, i = -i, f = f / 3;",
    );
}

#[test]
fn triggers_do_not_fire_again_even_if_they_are_always_enabled() {
    let accident = Accident::new(
        "CREATE TABLE t (a int); CREATE TABLE audit (what text); INSERT INTO t VALUES (1);
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
             $$ BEGIN INSERT INTO public.audit VALUES (TG_OP); RETURN NULL; END $$;
         CREATE TRIGGER plain AFTER INSERT OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION note();
         CREATE TRIGGER insistent AFTER INSERT OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION note();
         ALTER TABLE t ENABLE ALWAYS TRIGGER insistent",
        "DELETE FROM t;",
    );
    accident.assert_undone(&[]);
    assert_eq!(
        accident.database.query("SELECT tgenabled FROM pg_trigger WHERE tgrelid = 't'::regclass ORDER BY 1"),
        "A\nO"
    );
}

#[test]
fn rows_too_wide_to_stage_twice_over_go_back() {
    let each = |part: &str| (1..=520).map(|nth| format!("f{nth} {part}")).collect::<Vec<_>>().join(", ");
    let setup = format!(
        "CREATE TABLE t (id int PRIMARY KEY, {}); INSERT INTO t (id) SELECT generate_series(1, 101)",
        each("float8 DEFAULT random()")
    );
    Accident::new(&setup, &format!("UPDATE t SET {};", each("= 0"))).assert_undone(&[]);
}

#[test]
fn checks_domains_and_generated_columns_see_the_settings_of_the_database() {
    let setup =
        format!("{OWN_CODE}; INSERT INTO fee SELECT i, 'NOK', 'CHF', '2020-01-01' FROM generate_series(1, :n) i");
    let accident = "UPDATE fee SET code = 'CHF', due = due + '1 day'; DELETE FROM fee WHERE id % 2 = 0;";
    round_trip(&setup, accident);
    Accident::new(&setup.replace(":n", "300"), accident).assert_undone(&["--keep-triggers"]);
}

#[test]
fn a_search_path_that_hides_built_in_names_captures_nothing() {
    round_trip(
        "CREATE TABLE t (id int PRIMARY KEY, a text, b varchar, f float8);
         INSERT INTO t SELECT i, 'a', 'b', i FROM generate_series(1, :n) i;
         CREATE FUNCTION never(varchar, varchar) RETURNS bool LANGUAGE sql AS 'SELECT false';
         CREATE OPERATOR = (FUNCTION = never, LEFTARG = varchar, RIGHTARG = varchar);
         CREATE FUNCTION concat(float8) RETURNS text LANGUAGE sql AS 'SELECT random()::text';
         CREATE DOMAIN text AS int;
         SELECT format('ALTER DATABASE %I SET search_path = public, pg_catalog', current_database()) \\gexec\n",
        "UPDATE t SET a = 'x', f = 0; DELETE FROM t WHERE id = 1;",
    );
}
