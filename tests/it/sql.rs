//! `-f sql`: the script is replayed on a second database, whose tables must then equal the first's.

use crate::snapshot::{catch_up, follow};
use crate::support::database::{Database, feed};
use crate::support::recording::Recording;
use crate::support::{Case, Cluster, Run, Seed, scratch};

/// A table whose checks, domain and generated columns depend on the `search_path` and `TimeZone` of its database.
pub const OWN_CODE: &str = r"
    SELECT format('ALTER DATABASE %I SET %s', current_database(), setting)
    FROM unnest(ARRAY['TimeZone = ''Asia/Tokyo''', 'search_path = lib, public']) setting \gexec
    SET TimeZone = 'Asia/Tokyo'; SET search_path = lib, public; CREATE SCHEMA lib;
    CREATE TABLE currency (code text PRIMARY KEY); INSERT INTO currency VALUES ('NOK'), ('CHF');
    CREATE FUNCTION is_currency(text) RETURNS bool LANGUAGE sql IMMUTABLE AS 'SELECT $1 IN (SELECT code FROM currency)';
    CREATE FUNCTION day_of(timestamptz) RETURNS date LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN $1::date; END';
    CREATE DOMAIN known AS text CHECK (is_currency(VALUE));
    CREATE TABLE fee (id int PRIMARY KEY, code text CHECK (is_currency(code)), other known,
        due timestamptz CHECK (due::time = '00:00'), day date GENERATED ALWAYS AS (day_of(due)) STORED,
        is_known bool GENERATED ALWAYS AS (is_currency(code)) STORED);
    ALTER TABLE fee REPLICA IDENTITY FULL";

/// Every row of every table as text, in an order that does not depend on where it is stored.
fn contents(database: &Database) -> String {
    database.query(
        r#"SELECT format('SELECT %L, t::text COLLATE "C" FROM ONLY %s t ORDER BY 2', oid::regclass, oid::regclass)
           FROM pg_class WHERE relkind = 'r' AND relpersistence = 'p' AND oid >= 16384 ORDER BY oid::regclass::text \gexec"#,
    )
}

/// Replays the range on `target`, in a session whose own settings would misread it, and returns the script.
#[track_caller]
fn assert_replays_on(recording: &Recording, target: &Database, flags: &[&str]) -> String {
    let script = recording.decode(Seed::Live, "sql", &[]).args(flags).bytes();
    let before = contents(target);
    let hostile = "-c DateStyle=German -c IntervalStyle=sql_standard -c TimeZone=Asia/Tokyo -c array_nulls=off \
                   -c xmloption=document -c extra_float_digits=-5";
    let hostile =
        [hostile, if target.cluster.major < 19 { " -c standard_conforming_strings=off" } else { "" }].concat();
    let mut psql = target.cluster.psql(&target.name);
    feed(psql.env("PGOPTIONS", hostile).env("PGCLIENTENCODING", "SJIS"), &script).bytes();
    let (expected, actual) = (contents(&recording.database), contents(target));
    assert_ne!(before, expected, "the range changes nothing");
    assert_eq!(expected.lines().zip(actual.lines()).find(|(a, b)| a != b), None, "on {}", target.cluster.major);
    assert_eq!(expected.len(), actual.len());
    String::from_utf8_lossy(&script).into()
}

/// The target gets what is above `-- start`.
#[track_caller]
fn assert_replays(pg: &Cluster, script: &str, flags: &[&str]) -> String {
    let (recording, target) = (pg.record(script), pg.database());
    target.play(script.split_once("-- start").unwrap().0);
    assert_replays_on(&recording, &target, flags)
}

const VALUES: &str = r#"
    CREATE TYPE pair AS (a int, b text);
    CREATE TYPE mood AS ENUM ('it''s', ':x');
    CREATE DOMAIN feeling AS mood;
    CREATE TABLE v (id int, n numeric, f float8, grid text[], raw bytea, word text, pad bpchar, j json, b box, p pair,
                    at timestamptz, span interval, cash money, net inet, m feeling, bits bit(3), r regclass, big bigint);
    ALTER TABLE v REPLICA IDENTITY FULL;
    -- start
    INSERT INTO v VALUES
        (1, 'NaN', '-Infinity', '[0:1][1:2]={{a,NULL},{"NULL","\\"}}', '\x00275c', E'a\'\n\\q\r\n\\.\n:x :\'x\' $$;\\', 'a ',
         '{"a": 1,  "a": 2}', '(1,1),(0,0)', '(,)', '0044-03-15 12:00:00.000001Z BC', '-1 day +2 hours', -1234.5, '10.0.0.1',
         'it''s', '101', 'v', -9223372036854775808),
        (2, 1.10, 0.1::float8 + 0.2, '{}', '', '', '', 'null', NULL, NULL, 'infinity', '-1 day -2 hours', 0, NULL, ':x',
         NULL, NULL, 0);
    INSERT INTO v SELECT * FROM v;
    UPDATE v SET id = id + 10 WHERE ctid IN ('(0,1)', '(0,2)');"#;

#[test]
fn every_value_reads_back_unchanged_and_finds_its_row() {
    for pg in Cluster::each_major() {
        assert_replays(&pg, VALUES, &[]);
    }
}

#[test]
fn the_cases_of_each_type_and_kind_of_change_replay() {
    let cases = [
        include_str!("../cases/types/scalars.sql"),
        // Up to its DDL, which a script does not repeat.
        include_str!("../cases/types/containers.sql").split_once("ALTER TYPE").unwrap().0,
        include_str!("../cases/reported/values.sql"),
        include_str!("../cases/core/rows.sql"),
    ];
    for script in cases {
        assert_replays(&Cluster::newest(), script, &[]);
    }
}

#[test]
fn xml_keeps_what_its_output_function_drops() {
    let has_xml = "SELECT setting LIKE '%libxml%' FROM pg_config WHERE name = 'CONFIGURE'";
    let pg = Cluster::each_major().find(|pg| pg.query(has_xml) == "t").expect("a server built with libxml");
    let setup = "CREATE TABLE t (x xml); ALTER TABLE t REPLICA IDENTITY FULL;";
    let changes = r#"INSERT INTO t VALUES (E'\n\n<a/>'), ('<?xml version="1.0"?><a/>'), ('<a/>'), ('bare text');
                     DELETE FROM t WHERE ctid = '(0,3)';"#;
    let (recording, target) = (pg.record(&format!("{setup}\n-- start\n{changes}")), pg.database());
    target.play(setup);
    assert_replays_on(&recording, &target, &[]);
    let stored = "SELECT x::text FROM t";
    assert_eq!(target.query(stored), recording.database.query(stored));
}

#[test]
fn settings_that_lose_information_are_overridden() {
    let settings = ["extra_float_digits=-3", "DateStyle=SQL,DMY", "search_path=public", "client_encoding=LATIN2"];
    assert_replays(&Cluster::newest(), VALUES, &settings.map(|setting| ["--set", setting]).concat());
}

#[test]
fn of_rows_that_are_equal_but_not_identical_the_right_one_is_changed() {
    let pairs = [
        ("numeric", "'1.0'", "'1.00'"),
        ("float8", "'0'", "'-0'"),
        ("bpchar", "'a'", "'a '"),
        ("interval", "'1 day'", "'24 hours'"),
        ("box", "'(2,2),(0,0)'", "'(4,1),(0,0)'"),
        ("pair", "'(,)'", "NULL"),
        ("bpchar", "NULL", "''"),
        ("citext", "'a'", "'A'"),
        ("json", "'{}'", "'{ }'"),
    ];
    let (mut setup, mut body) =
        ("CREATE TYPE pair AS (a int, b int); CREATE EXTENSION citext;".to_owned(), String::new());
    for (n, (kind, first, second)) in pairs.into_iter().enumerate() {
        setup += &format!("CREATE TABLE t{n} (v {kind}); ALTER TABLE t{n} REPLICA IDENTITY FULL;\n");
        body += &format!(
            "INSERT INTO t{n} VALUES ({first}), ({second}), ({second}); DELETE FROM t{n} WHERE ctid = '(0,2)';"
        );
    }
    assert_replays(&Cluster::newest(), &format!("{setup}-- start\n{body}"), &[]);
}

#[test]
fn names_stay_names_and_each_statement_is_one_line() {
    let table = "\"a \"\"b\n\\q :x\".\"it's;\\\"";
    let script = format!(
        "CREATE SCHEMA \"a \"\"b\n\\q :x\"; CREATE TABLE {table} (\"select\" text PRIMARY KEY, \"system_user\" int, \"\r:'x'\" int);
         -- start
         INSERT INTO {table} VALUES (E'\\n', 1, 1), ('b', 2, 2); UPDATE {table} SET \"system_user\" = 3;
         DELETE FROM {table} WHERE \"select\" = 'b';"
    );
    let (recording, target) = (Cluster::each_major().next().unwrap().record(&script), Cluster::newest().database());
    target.play(script.split_once("-- start").unwrap().0);
    let script = assert_replays_on(&recording, &target, &[]);
    assert!(script.lines().skip(1).all(|line| line.ends_with(';')), "{script}");
}

#[test]
fn keys_of_any_type_find_their_rows() {
    let script = "
        CREATE SCHEMA x; CREATE EXTENSION ltree SCHEMA x;
        CREATE TYPE pair AS (a int, b text); CREATE TYPE mood AS ENUM ('a'); CREATE DOMAIN feeling AS mood;
        CREATE TABLE k (path x.ltree, p pair, m feeling, c char(3), r regclass, n int, PRIMARY KEY (path, p, m, c, r));
        CREATE TABLE swapped (id numeric PRIMARY KEY DEFERRABLE, n int); ALTER TABLE swapped REPLICA IDENTITY FULL;
        CREATE TABLE parent (id int PRIMARY KEY, n int); CREATE TABLE child (PRIMARY KEY (id)) INHERITS (parent);
        CREATE TABLE bare (); ALTER TABLE bare REPLICA IDENTITY FULL;
        -- start
        INSERT INTO k VALUES ('a.b', '(1,)', 'a', 'ab', 'k', 1), ('a.c', '(1,)', 'a', 'ab', 'k', 2);
        UPDATE k SET n = n + 1; UPDATE k SET c = 'abc' WHERE n = 2;
        INSERT INTO swapped VALUES (1, 1), (2, 2); UPDATE swapped SET id = 3 - id;
        INSERT INTO parent VALUES (1, 1), (2, 2); INSERT INTO child VALUES (1, 1), (2, 2);
        UPDATE ONLY parent SET n = 5; DELETE FROM ONLY parent WHERE id = 1; TRUNCATE ONLY parent;
        INSERT INTO bare SELECT FROM generate_series(1, 3); DELETE FROM bare WHERE ctid = '(0,1)';";
    assert_replays(&Cluster::newest(), script, &[]);
}

#[test]
fn identity_generated_and_untouched_columns_and_cascades_come_out_the_same() {
    let script = "
        CREATE TABLE a (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, n int, twice int GENERATED ALWAYS AS (n * 2) STORED, body text);
        ALTER TABLE a ALTER body SET STORAGE EXTERNAL;
        CREATE TABLE b (k text PRIMARY KEY, serial bigint GENERATED ALWAYS AS IDENTITY,
                        a int REFERENCES a ON UPDATE CASCADE ON DELETE CASCADE);
        CREATE TABLE m (id int PRIMARY KEY) PARTITION BY RANGE (id);
        CREATE TABLE m1 PARTITION OF m FOR VALUES FROM (0) TO (9); CREATE TABLE m2 PARTITION OF m DEFAULT;
        CREATE TABLE audit (what text);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO public.audit VALUES (TG_OP); RETURN NULL; END';
        CREATE TRIGGER note AFTER INSERT OR UPDATE OR DELETE ON a FOR EACH ROW EXECUTE FUNCTION note();
        CREATE MATERIALIZED VIEW mv AS SELECT id FROM m; CREATE UNIQUE INDEX ON mv (id);
        -- start
        INSERT INTO a (n, body) VALUES (1, repeat('x', 9000)), (2, NULL); INSERT INTO b (k, a) VALUES ('x', 1), ('y', 2), ('z', 1);
        UPDATE a SET n = n + 1; UPDATE a SET id = DEFAULT, n = 7 WHERE id = 1; DELETE FROM a WHERE id = 2;
        UPDATE b SET serial = DEFAULT WHERE k = 'x'; UPDATE b SET k = 'w' WHERE k = 'z';
        INSERT INTO m VALUES (1), (10); TRUNCATE m; INSERT INTO m VALUES (2); UPDATE m SET id = 20;
        REFRESH MATERIALIZED VIEW CONCURRENTLY mv;";
    for pg in Cluster::each_major() {
        assert!(!assert_replays(&pg, script, &[]).contains("BEGIN;\nCOMMIT;"));
    }
    assert_replays(&Cluster::builder(Cluster::newest().major).wal_level("replica").start(), script, &[]);
    let recording = Cluster::newest().record(script);
    recording.decode(Seed::Live, "sql", &["replica-role=off"]).fails(1, &["IDENTITY", "replica-role"]);
}

#[test]
fn a_change_with_no_identity_is_refused_until_old_rows_are_asked_for() {
    for (table, change) in
        [("(a int)", "UPDATE t SET a = 3 WHERE a = 1"), ("(a int PRIMARY KEY DEFERRABLE)", "DELETE FROM t")]
    {
        let pg = Cluster::newest();
        let setup = format!("CREATE TABLE t {table}; INSERT INTO t VALUES (1), (2);");
        let (recording, target) = (pg.record(&format!("{setup}\n-- start\n{change};")), pg.database());
        recording.decode(Seed::Live, "sql", &[]).fails(1, &["public.t", "--old-rows"]);
        target.play(&setup);
        assert_replays_on(&recording, &target, &["--old-rows"]);
    }
}

#[test]
fn text_of_another_encoding_arrives_in_the_targets() {
    let (pg, setup) = (Cluster::newest(), "CREATE TABLE \"café\" (\"größe\" text PRIMARY KEY);");
    let source = Database::create(&pg, "ENCODING 'LATIN1' LC_COLLATE 'C' LC_CTYPE 'C'");
    let recording = Case::new(&format!("{setup}\n-- start\nINSERT INTO \"café\" VALUES ('ñ\\');")).record_in(source);
    let target = pg.database();
    target.play(setup);
    assert_replays_on(&recording, &target, &[]);
}

#[test]
fn prepared_transactions_are_prepared_and_then_settled() {
    let recording = Case::read("transactions/two_phase").record(Cluster::newest().major);
    let target = recording.database.cluster.database();
    target.play("CREATE TABLE t (id int PRIMARY KEY);");
    assert!(assert_replays_on(&recording, &target, &[]).contains("PREPARE TRANSACTION 'it''s first';"));
    assert_eq!(target.query("SELECT count(*) FROM pg_prepared_xacts"), "0");
}

#[test]
fn an_update_whose_old_key_is_lost_is_refused() {
    let pg = Cluster::builder(Cluster::newest().major).wal_level("replica").conf("full_page_writes = off").start();
    let recording =
        pg.record("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1);\n-- start\nUPDATE t SET id = -2;");
    recording.decode(Seed::Live, "sql", &[]).fails(1, &["public.t", "the old row is not in the log"]);
}

#[test]
fn an_untouched_value_that_old_rows_lack_is_no_loss() {
    let script = "
        CREATE TABLE t (id int PRIMARY KEY, n int, doc text); ALTER TABLE t ALTER doc SET STORAGE EXTERNAL;
        INSERT INTO t VALUES (1, 1, repeat('x', 9000)); SELECT pg_switch_wal();
        -- start
        UPDATE t SET n = 2;";
    let (pg, target) = (Cluster::builder(Cluster::newest().major).start(), Cluster::newest().database());
    let recording = pg.record(script);
    let before =
        pg.query(&format!("SELECT name FROM pg_ls_waldir() WHERE name < pg_walfile_name('{}')", recording.from));
    before.lines().for_each(|segment| std::fs::remove_file(pg.wal().join(segment)).unwrap());
    recording.decode(Seed::Live, "json", &[]).arg("--old-rows").fails(3, &["public.t", "--backup"]);
    target.play(script.split_once("-- start").unwrap().0);
    assert_replays_on(&recording, &target, &["--old-rows"]);
}

#[test]
fn follow_goes_on_past_an_untouched_value_that_old_rows_lack() {
    let setup = "CREATE TABLE t (id int PRIMARY KEY, n int, doc text); ALTER TABLE t ALTER doc SET STORAGE EXTERNAL;
                 INSERT INTO t VALUES (1, 1, repeat('x', 9000));";
    let (source, target) = (Cluster::builder(Cluster::newest().major).start().database(), Cluster::newest().database());
    source.play(&format!("{setup} CHECKPOINT;"));
    target.play(setup);
    let (state, from) = (scratch("state"), source.cluster.flushed_lsn().to_string());
    // Each run is a script by itself.
    for _ in 0..2 {
        source.query("UPDATE t SET n = n + 1");
        let script = catch_up(&source, follow(&source, &state).args(["-f", "sql", "--old-rows", "--from", &from]));
        feed(&mut target.cluster.psql(&target.name), script).bytes();
        assert_eq!(contents(&target), contents(&source));
    }
}

#[test]
fn checks_domains_and_generated_columns_see_the_settings_of_the_target() {
    let changes = "INSERT INTO fee SELECT i, 'NOK', 'CHF', '2020-01-01 00:00' FROM generate_series(1, 3) i;
                   UPDATE fee SET code = 'CHF', due = due + '1 day' WHERE id = 1; DELETE FROM fee WHERE id = 2;";
    let pg = Cluster::newest();
    let (recording, target) = (pg.record(&format!("{OWN_CODE};\n-- start\n{changes}")), pg.database());
    target.play(OWN_CODE);
    feed(&mut target.cluster.psql(&target.name), recording.walrow("sql", &[])).bytes();
    assert_eq!(contents(&target), contents(&recording.database));
    assert_eq!(target.query("SELECT day FROM fee ORDER BY id"), "2020-01-02\n2020-01-01");
}

#[test]
fn triggers_and_rules_that_fire_on_a_replica_do_not_fire_and_stay_as_they_were() {
    let states = "SELECT tgrelid::regclass, tgname, tgenabled FROM pg_trigger ORDER BY oid;
                  SELECT ev_enabled FROM pg_rewrite WHERE rulename = 'note'";
    for (pg, state) in Cluster::each_major().flat_map(|pg| [(pg.clone(), "ALWAYS"), (pg, "REPLICA")]) {
        let setup = format!(
            "CREATE TABLE audit (what text); CREATE TABLE t (id int PRIMARY KEY, n int);
             CREATE TABLE m (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE m0 PARTITION OF m DEFAULT;
             CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
                 'BEGIN INSERT INTO audit VALUES (TG_OP); RETURN NULL; END';
             CREATE TRIGGER each_row AFTER DELETE ON t FOR EACH ROW EXECUTE FUNCTION note();
             CREATE TRIGGER whole AFTER INSERT OR TRUNCATE ON t EXECUTE FUNCTION note();
             CREATE CONSTRAINT TRIGGER late AFTER UPDATE ON t INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note();
             CREATE TRIGGER cloned AFTER INSERT ON m FOR EACH ROW EXECUTE FUNCTION note();
             CREATE TRIGGER above AFTER TRUNCATE ON m EXECUTE FUNCTION note();
             CREATE RULE note AS ON UPDATE TO t DO ALSO INSERT INTO audit VALUES (NEW.n);
             ALTER TABLE t ENABLE {state} TRIGGER each_row, ENABLE {state} TRIGGER whole, ENABLE {state} TRIGGER late,
                 ENABLE {state} RULE note;
             ALTER TABLE m ENABLE {state} TRIGGER above; ALTER TABLE m0 ENABLE {state} TRIGGER cloned;"
        );
        let changes = "INSERT INTO t VALUES (1, 1), (2, 2); UPDATE t SET n = 0; INSERT INTO m VALUES (1), (2);
                       BEGIN; DELETE FROM t WHERE id = 1; TRUNCATE t, m; INSERT INTO t VALUES (3, 3); COMMIT;";
        let (recording, target) = (pg.record(&format!("{setup}\n-- start\n{changes}")), pg.database());
        target.play(&setup);
        assert_replays_on(&recording, &target, &[]);
        assert_eq!(target.query(states), recording.database.query(states));
    }
}
