//! Names and values.

use serde_json::{Value, json};

use super::{items, objects, text};
use crate::support::{Cluster, Run, majors, scratch, walrow};

/// Each row of a table that is not the system's, as its table, its change and its values.
fn rows(records: &[Value]) -> Vec<Value> {
    let mut rows = Vec::new();
    for record in records.iter().filter(|record| text(&record["blocks"][0]["relation"]).starts_with("public.")) {
        rows.extend(items(record, "rows").iter().map(|row| json!([record["table"], row["change"], row["values"]])));
    }
    rows
}

#[test]
fn rows_have_the_columns_that_their_own_transaction_saw_whatever_became_of_it() {
    for (major, level) in majors().into_iter().flat_map(|major| [(major, "replica"), (major, "logical")]) {
        let cluster = Cluster::builder(major).wal_level(level).start();
        let database = cluster.database();
        database.query(
            "CREATE TABLE kept (id int PRIMARY KEY, note text); INSERT INTO kept VALUES (1, 'old'), (2, 'gone')",
        );
        let mut open = database.session();
        open.run("BEGIN; CREATE TABLE open (\"a\nb\" int);");
        cluster.query("CHECKPOINT");
        let from = cluster.flushed_lsn().to_string();
        open.run("SAVEPOINT s; INSERT INTO open VALUES (7);");
        database.query(
            "UPDATE kept SET note = 'new' WHERE id = 1; DELETE FROM kept WHERE id = 2;
             BEGIN; ALTER TABLE kept RENAME TO undone; ALTER TABLE undone ADD grams int DEFAULT 5;
             SAVEPOINT s; DELETE FROM undone; ROLLBACK TO s; ROLLBACK;
             BEGIN; CREATE TABLE brief (a int); SAVEPOINT s; ALTER TABLE brief ADD b text;
             INSERT INTO brief SELECT 1, string_agg(md5(i::text), '') FROM generate_series(1, 200) i; COMMIT;
             DROP TABLE brief; INSERT INTO kept VALUES (3, NULL); ALTER TABLE kept RENAME note TO later;",
        );
        let long = database.query("SELECT string_agg(md5(i::text), '') FROM generate_series(1, 200) i");
        let to = cluster.flushed_lsn().to_string();
        let inspect = || {
            let mut command = walrow();
            command.arg("inspect").arg(cluster.wal()).args(["-d", &database.conninfo(), "--from", &from, "--to", &to]);
            command
        };
        let expected = [
            json!(["public.open", "inserted", {"a\nb": 7}]),
            json!(["public.kept", "updated", {"id": 1, "note": "old"}]),
            json!(["public.kept", "new_version", {"id": 1, "note": "new"}]),
            json!(["public.kept", "deleted", {"id": 2, "note": "gone"}]),
            json!(["public.undone", "deleted", {"id": 1, "note": "new", "grams": 5}]),
            json!(["public.brief", "inserted", {"a": 1, "b": long}]),
            json!(["public.kept", "inserted", {"id": 3, "note": null}]),
        ];
        let records = objects(&mut inspect());
        assert_eq!(rows(&records), expected, "PostgreSQL {major} at {level}");
        let has = |table: &str, relation: &str| {
            records
                .iter()
                .any(|record| record["table"] == table && text(&record["blocks"][0]["relation"]).starts_with(relation))
        };
        assert!(has("public.kept", "public.kept_pkey") && has("public.brief", "pg_toast.pg_toast_"));
        assert!(has("pg_catalog.pg_class", "pg_catalog.pg_class_oid_index"));
        assert!(inspect().args(["--table", "open"]).text().contains(r#"change=inserted values={"a\nb"=7}"#));
    }
}

#[test]
fn one_segment_with_no_checkpoint_is_read_and_no_value_is_guessed() {
    let cluster = Cluster::builder(*majors().last().unwrap()).wal_level("replica").start();
    let database = cluster.database();
    let segment = database.query(
        "CREATE TABLE t (id int); INSERT INTO t VALUES (1); SELECT FROM pg_switch_wal();
         DELETE FROM t; INSERT INTO t VALUES (2); SELECT pg_walfile_name(pg_switch_wal()); INSERT INTO t VALUES (3);",
    );
    let file = scratch("segment").join(segment.trim());
    std::fs::copy(cluster.wal().join(segment.trim()), &file).unwrap();
    let inspect = |arguments: &[&str]| {
        let (stdout, stderr) =
            walrow().arg("inspect").arg(&file).args(["--rmgr=heap", "--json"]).args(arguments).exits(0);
        (super::parse(&stdout), stderr)
    };
    let (records, _) = inspect(&[]);
    assert_eq!(records.iter().map(|record| text(&record["kind"])).collect::<Vec<_>>(), ["DELETE", "INSERT"]);
    let number = database.query("SELECT pg_relation_filenode('t')");
    assert!(text(&records[0]["blocks"][0]["file"]).ends_with(&format!("/{number}")));
    let (records, _) = inspect(&["--page", &format!("{number}:0")]);
    assert!(text(&records[0]["tuples"][0]["unknown"]).contains("no image"));

    let (records, stderr) = inspect(&["-d", &database.conninfo()]);
    assert_eq!(rows(&records), [json!(["public.t", "deleted", null]), json!(["public.t", "inserted", null])]);
    assert!(stderr.contains("--assume-catalog"), "{stderr}");
    let (records, _) = inspect(&["-d", &database.conninfo(), "--assume-catalog"]);
    assert_eq!(rows(&records), [json!(["public.t", "deleted", null]), json!(["public.t", "inserted", {"id": 2}])]);
}
