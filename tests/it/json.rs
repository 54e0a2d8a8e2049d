//! The default format.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::database::Database;
use crate::support::recording::Recording;
use crate::support::{Case, Cluster, Run, Seed};

fn objects(wal: &Recording, options: &[&str]) -> Vec<Value> {
    wal.decode(Seed::Live, "json", options).text().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Without what differs from run to run.
fn essence(objects: &[Value]) -> Vec<Value> {
    let strip = |mut object: Value| {
        object
            .as_object_mut()
            .unwrap()
            .retain(|key, _| !["xid", "commit_time", "commit_lsn", "position", "schema"].contains(&key.as_str()));
        object
    };
    objects.iter().cloned().map(strip).collect()
}

#[test]
fn null_an_unchanged_value_and_an_unknown_one_are_three_things() {
    for pg in Cluster::each_major() {
        let wal = pg.record(
            "CREATE TABLE t (id int PRIMARY KEY, n numeric, ok bool, big text); ALTER TABLE t ALTER big SET STORAGE EXTERNAL;
             INSERT INTO t VALUES (1, 1.50, true, repeat('b', 9000)); CREATE TABLE whole (a int, b text);
             ALTER TABLE whole REPLICA IDENTITY FULL; INSERT INTO whole VALUES (1, NULL); CREATE TABLE bare AS SELECT 1 a;
             -- start
             UPDATE t SET ok = NULL; UPDATE t SET id = 2, big = E'\"\\n'; DELETE FROM t; DELETE FROM whole; DELETE FROM bare;
             TRUNCATE t CASCADE; SELECT pg_logical_emit_message(false, 'p', '\\xff'::bytea);",
        );
        assert_eq!(
            essence(&objects(&wal, &[])),
            [
                json!({"op": "update", "table": "t", "key": {"id": 1}, "old": null, "new": {"id": 1, "n": "1.50", "ok": null}, "unchanged": ["big"]}),
                json!({"op": "update", "table": "t", "key": {"id": 2}, "old": {"id": 1}, "new": {"id": 2, "n": "1.50", "ok": null, "big": "\"\n"}}),
                json!({"op": "delete", "table": "t", "key": {"id": 2}, "old": {"id": 2}, "new": null}),
                json!({"op": "delete", "table": "whole", "key": null, "old": {"a": 1, "b": null}, "new": null}),
                json!({"op": "delete", "table": "bare", "key": null, "old": null, "new": null}),
                json!({"op": "truncate", "table": "t", "cascade": true, "restart_identity": false}),
                json!({"op": "message", "transactional": false, "prefix": "p", "content": {"hex": "ff"}}),
            ]
        );
    }
}

#[test]
fn values_that_trip_other_decoders_read_back_unchanged() {
    let wal = Case::read("reported/values").record(Cluster::newest().major);
    let [row] = &objects(&wal, &[])[..] else { panic!("one row was inserted") };
    let columns = row["new"]
        .as_object()
        .unwrap()
        .iter()
        .map(|(name, value)| (name, value.as_str().map_or_else(|| value.to_string(), String::from)));
    let (names, values): (Vec<_>, Vec<_>) =
        columns.map(|(name, text)| (name.as_str(), format!("$v${text}$v$"))).unzip();
    let sql = format!(
        "CREATE TABLE copy (LIKE t); INSERT INTO copy ({}) VALUES ({}); TABLE copy",
        names.join(","),
        values.join(",")
    );
    assert_eq!(wal.database.query(&sql), wal.database.query("TABLE t"));
}

#[test]
fn positions_are_unique_and_in_order_even_within_one_copy() {
    let rows: String = (0..700).map(|id| format!("{id}\n")).collect();
    let wal = Cluster::newest().record(&format!(
        "CREATE TABLE t (id int); CREATE TABLE u ();
         -- on early
         BEGIN; INSERT INTO t VALUES (-1); SELECT pg_logical_emit_message(true, 'a', 'b'); INSERT INTO t VALUES (-2);
         -- on main
         COPY t FROM stdin;\n{rows}\\.
         -- on early
         SELECT pg_logical_emit_message(false, 'a', 'b'); COMMIT; TRUNCATE t, u;"
    ));
    let objects = objects(&wal, &["include-transactions"]);
    let positions: Vec<_> = objects.iter().map(|object| object["position"].as_str().unwrap()).collect();
    assert!(positions.len() > 700 && positions.iter().copied().eq(positions.iter().copied().collect::<BTreeSet<_>>()));

    let commits = objects.iter().filter(|object| object["op"] == "commit");
    let commits = commits.map(|commit| {
        let time = wal.database.query(&format!("SELECT '{}'::timestamptz", commit["commit_time"].as_str().unwrap()));
        format!("COMMIT {} (at {time})", commit["xid"])
    });
    let server = String::from_utf8(wal.server("test_decoding", &["include-timestamp"])).unwrap();
    assert_eq!(
        commits.collect::<Vec<_>>(),
        server.lines().filter(|line| line.starts_with("COMMIT")).collect::<Vec<_>>()
    );
}

#[test]
fn schema_changes_come_in_order_with_the_rows() {
    for pg in Cluster::each_major() {
        let wal = pg.record(
            "CREATE SCHEMA a;
             BEGIN; CREATE TABLE a.t (id int PRIMARY KEY, v varchar(5)); INSERT INTO a.t VALUES (1);
             SAVEPOINT s; ALTER TABLE a.t ADD never int; ROLLBACK TO s;
             ALTER TABLE a.t DROP v, ADD w numeric(4,1); INSERT INTO a.t VALUES (2); COMMIT;
             CREATE INDEX ON a.t (w); ANALYZE a.t; VACUUM FULL a.t; CREATE TEMP TABLE passing (a int);
             ALTER TABLE a.t ALTER id TYPE bigint; ALTER TABLE a.t RENAME TO u; ALTER SCHEMA a RENAME TO b; DROP SCHEMA b CASCADE;",
        );
        let shape = |table: &Value| match table["columns"].as_array() {
            Some(columns) => {
                let columns: Vec<_> =
                    columns.iter().map(|column| format!("{} {}", column["name"], column["type"])).collect();
                format!("{}.{}({}) {}", table["schema"], table["table"], columns.join(", "), table["key"])
                    .replace('"', "")
            }
            None => "-".into(),
        };
        let objects = objects(&wal, &[]);
        let events = objects.iter().map(|object| {
            format!("{} {} > {}", object["op"].as_str().unwrap(), shape(&object["before"]), shape(&object["after"]))
        });
        assert_eq!(
            events.collect::<Vec<_>>(),
            [
                "create_table - > a.t(id integer, v character varying(5)) [id]",
                "insert - > -",
                "alter_table a.t(id integer, v character varying(5)) [id] > a.t(id integer, w numeric(4,1)) [id]",
                "insert - > -",
                "alter_table a.t(id integer, w numeric(4,1)) [id] > a.t(id bigint, w numeric(4,1)) [id]",
                "rename_table a.t(id bigint, w numeric(4,1)) [id] > a.u(id bigint, w numeric(4,1)) [id]",
                "rename_table a.u(id bigint, w numeric(4,1)) [id] > b.u(id bigint, w numeric(4,1)) [id]",
                "drop_table b.u(id bigint, w numeric(4,1)) [id] > -",
            ]
        );
    }
}

#[test]
fn a_type_with_an_unknown_output_function_is_hex_is_named_once_and_gives_status_3() {
    let wal = Cluster::newest().record(
        "CREATE TYPE odd; CREATE TYPE plain;
         CREATE FUNCTION odd_in(cstring) RETURNS odd STRICT LANGUAGE internal AS 'int4in';
         CREATE FUNCTION odd_out(odd) RETURNS cstring STRICT LANGUAGE internal AS 'void_out';
         CREATE TYPE odd (INPUT = odd_in, OUTPUT = odd_out, LIKE = int4);
         CREATE FUNCTION plain_in(cstring) RETURNS plain STRICT LANGUAGE internal AS 'int4in';
         CREATE FUNCTION plain_out(plain) RETURNS cstring STRICT LANGUAGE internal AS 'int4out';
         CREATE TYPE plain (INPUT = plain_in, OUTPUT = plain_out, LIKE = int4);
         CREATE TABLE t (o odd, p plain); CREATE TABLE u (LIKE t);
         -- start
         INSERT INTO t VALUES ('258', '7'); INSERT INTO u TABLE t;",
    );
    let (output, errors) = wal.decode(Seed::Live, "test_decoding", &[]).exits(3);
    let output = String::from_utf8(output).unwrap();
    assert_eq!(output.matches(r"o[public.odd]:'unknown-type:\x02010000' p[public.plain]:'7'").count(), 2, "{output}");
    assert!(errors.lines().count() == 1 && errors.contains("type odd"), "{errors}");
}

#[test]
fn bytes_that_are_no_text_survive_from_an_sql_ascii_database() {
    let database = Database::create(&Cluster::newest(), "ENCODING 'SQL_ASCII'");
    let wal = Case::new("CREATE TABLE t (a text, b text);\n-- start\nINSERT INTO t VALUES (E'\\xff!', 'é')")
        .record_in(database);
    assert_eq!(objects(&wal, &[])[0]["new"], json!({"a": {"hex": "ff21"}, "b": "é"}));
}
