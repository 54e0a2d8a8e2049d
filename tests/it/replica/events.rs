//! What a consumer is told of DDL that changes rows.

use super::*;

const SETUP: &str = "
    CREATE TYPE mood AS ENUM ('sad', 'glad');
    CREATE TABLE t (id int PRIMARY KEY, n text, m mood, body text);
    INSERT INTO t VALUES (1, '7', 'sad', (SELECT string_agg(md5(g::text), '') FROM generate_series(1, 300) g));
    CREATE TABLE p (id int, day date) PARTITION BY RANGE (day);
    CREATE TABLE q (day date, id int); INSERT INTO q VALUES ('2026-01-05', 1);
    CREATE UNLOGGED TABLE u (id int); INSERT INTO u VALUES (1);";
const ATTACH: &str = "ALTER TABLE p ATTACH PARTITION q FOR VALUES FROM ('2026-01-01') TO (MAXVALUE)";

/// A command that decodes what `sql` does.
fn decode(database: &Database, sql: &str) -> impl Fn(&[&str]) -> Command + use<> {
    let from = database.cluster.flushed_lsn().to_string();
    database.query(sql);
    let (to, conninfo) = (database.cluster.flushed_lsn().to_string(), database.conninfo());
    move |arguments| {
        let mut decode = walrow();
        decode.args(["decode", "-d", &conninfo, "--from", &from, "--to", &to]).args(arguments);
        decode
    }
}

#[test]
fn schema_events_say_what_became_of_the_rows() {
    for (major, level) in majors().into_iter().zip(["replica", "logical"].into_iter().cycle()) {
        let database = Cluster::builder(major).wal_level(level).start().database();
        database.query(SETUP);
        let events = |sql: &str| parse(&decode(&database, sql)(&[]).bytes());

        let added = &events("ALTER TABLE t ADD k numeric DEFAULT 1.50")[0];
        let column = json!({"name": "k", "type": "numeric", "not_null": false, "number": 5, "default": "1.50", "missing_value": "1.50"});
        assert_eq!((&added["after"]["columns"][4], &added["rewritten"]), (&column, &json!(false)));
        let again = &events("ALTER TABLE t DROP k, ADD k numeric")[0];
        assert_eq!(["before", "after"].map(|side| again[side]["columns"][4]["number"].as_u64()), [Some(5), Some(6)]);
        let renamed = &events("ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'")[0];
        assert_eq!(renamed["renamed_labels"], json!([{"column": "m", "from": "sad", "to": "blue"}]));
        assert_eq!(renamed["after"]["columns"][2]["labels"], json!(["blue", "glad"]));
        let attached = &events(ATTACH)[0]["after"];
        assert_eq!(attached["parent"], json!({"schema": "public", "table": "p"}));
        assert_eq!(
            attached["bounds"],
            database.query("SELECT pg_get_expr(relpartbound, oid) FROM pg_class WHERE relname = 'q'")
        );
        assert_eq!(events("ALTER TABLE p DETACH PARTITION q")[0]["after"]["parent"], Value::Null);
        assert_eq!(outline(&events("VACUUM FULL t; CLUSTER t USING t_pkey; ALTER TABLE t SET (fillfactor = 90)")), "");

        for (sql, table) in [
            ("ALTER TABLE t ALTER n TYPE text USING n || '0'", "alter_table t"),
            ("ALTER TABLE t ADD r int DEFAULT random() * 100", "alter_table t"),
            ("ALTER TABLE u SET LOGGED", "create_table u"),
        ] {
            let decode = decode(&database, sql);
            let told = parse(&decode(&[]).bytes());
            assert_eq!(
                (outline(&told), &told[0]["rewritten"], &told[0]["rows_follow"]),
                (table.into(), &json!(true), &json!(false))
            );
            let (given, name) = (decode(&["--rewrites", "rows"]).bytes(), &table[table.len() - 1..]);
            assert_eq!(outline(&parse(&given)), format!("{table}, truncate {name}, insert {name}"), "{major}");
            assert_eq!(Mirror::of(&given).rows(&format!("public.{name}")), rows(&database, name));
        }
        // The log has none of the rows of a table that is attached.
        let decode = decode(&database, ATTACH);
        assert_eq!(parse(&decode(&["--table", "p"]).bytes())[0]["rewritten"], true);
        decode(&["--table", "p", "--rewrites", "rows"]).fails(3, &["public.q", "walrow export"]);
    }
}

#[test]
fn a_name_is_free_before_another_table_takes_it() {
    let database = Cluster::newest().database();
    database.query("CREATE TABLE a (); CREATE TABLE b ()");
    let swap = "BEGIN; ALTER TABLE a RENAME TO c; ALTER TABLE b RENAME TO a; ALTER TABLE c RENAME TO b; COMMIT";
    assert_eq!(
        outline(&parse(&decode(&database, swap)(&[]).bytes())),
        "rename_table c, rename_table a, rename_table b"
    );
}

#[test]
fn a_format_that_cannot_say_it_has_follow_warn_and_can_have_the_rows() {
    let source = source(SETUP);
    let [told, given] = ["report", "rows"]
        .map(|rewrites| Pipeline::to_files(&source, &["-f", "test_decoding", "--rewrites", rewrites]));
    told.catch_up();
    given.catch_up();
    for (sql, why) in [
        ("ALTER TABLE t ALTER n TYPE int USING n::int + 1", "it was rewritten"),
        ("ALTER TABLE t ADD k int DEFAULT 5", "added with a default"),
        ("ALTER TABLE t DROP k, ADD k int", "given its name to a new one"),
        ("ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'", "label was renamed"),
        (ATTACH, "attached"),
        ("CREATE TABLE v (); DROP TABLE v", "public.v was dropped or renamed"),
    ] {
        source.query(sql);
        let log = told.catch_up();
        assert!(log.lines().any(|line| line.contains(r#""level":"warn""#) && line.contains(why)), "{sql}: {log}");
    }
    assert!(!String::from_utf8_lossy(&told.output()).contains("table public"));
    given.catch_up();
    let output = String::from_utf8(given.output()).unwrap();
    for line in [
        "public.t: TRUNCATE",
        "public.t: INSERT: id[integer]:1 n[integer]:8",
        "public.q: TRUNCATE",
        "public.q: INSERT: day[date]:'2026-01-05'",
    ] {
        assert!(output.contains(line), "{line} is not in {output:.900}");
    }
}
