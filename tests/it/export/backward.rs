//! `walrow export` with no backup.

use std::fs;

use super::{NOISE, assert_tables, copy, from_server, newest, observed, sorted};
use crate::support::{Run, scratch, walrow};

#[test]
fn a_value_that_updates_left_alone_comes_from_the_server_under_the_names_of_then() {
    let database = newest();
    database.query(&format!(
        "{NOISE}; CREATE TYPE mood AS ENUM ('low', 'high'); CREATE TABLE gone ();
         CREATE TABLE t (id int, m mood, doc text, j jsonb, n numeric, who name, r regclass, i interval, v varchar(9));
         INSERT INTO t SELECT g, 'low', noise(g), to_jsonb(noise(-g)), (ARRAY[0, -1.50, 1e-20, 'NaN', 12345678.9])[g % 5 + 1], 'x', 'gone',
             g * interval '1 min', 'v' FROM generate_series(1, 60) g"
    ));
    // So that no page of those values is in the WAL that is read.
    database.query("CHECKPOINT");
    let (expected, moment) =
        (copy(&database, "t").replace(",gone,", ",public.gone,"), database.cluster.flushed_lsn().to_string());
    database.query(
        "UPDATE t SET id = -id, i = NULL WHERE id > 10; UPDATE t SET n = 1, doc = noise(0) WHERE id < -50; VACUUM t;
         UPDATE t SET m = 'high' WHERE id < -30; DELETE FROM t WHERE id % 7 = 0; INSERT INTO t (id) VALUES (99);
         ALTER TYPE mood RENAME VALUE 'low' TO 'calm'; ALTER TYPE mood RENAME VALUE 'high' TO 'low'; DROP TABLE gone;
         ALTER TABLE t RENAME doc TO body; ALTER TABLE t ADD doc int, ALTER v TYPE text; ALTER TABLE t RENAME TO u;
         CREATE ROLE reader LOGIN; GRANT SELECT ON u TO reader",
    );
    let flags = ["--table=t", "--at", &moment];
    let as_reader = || {
        let mut export = walrow();
        export.args(["export", "-d", &format!("{} user=reader", database.conninfo())]).args(flags);
        export
    };
    assert_eq!(sorted(&as_reader().arg(database.cluster.wal()).text()), sorted(&expected));

    let standby = database.cluster.standby();
    standby.catch_up(&database.cluster);
    let rows = walrow()
        .args(["export", "-d", &standby.conninfo(&database.name)])
        .arg(database.cluster.wal())
        .args(flags)
        .text();
    assert_eq!(sorted(&rows), sorted(&expected));

    // An archive is behind the server, which sends the rest to a role that may replicate.
    let (archive, last) = (scratch("archive"), database.query("SELECT pg_walfile_name(pg_switch_wal())"));
    for file in database.cluster.wal().read_dir().unwrap().map(|file| file.unwrap()) {
        if file.path().is_file() && *file.file_name() <= *last {
            fs::copy(file.path(), archive.join(file.file_name())).unwrap();
        }
    }
    database.query("DELETE FROM u WHERE id < 5");
    assert_eq!(
        sorted(&walrow().args(["export", "-d", &database.conninfo()]).arg(&archive).args(flags).text()),
        sorted(&expected)
    );
    as_reader().arg(&archive).fails(1, &["pg_wal", "REPLICATION"]);
    database.query("ALTER TABLE u ENABLE ROW LEVEL SECURITY");
    as_reader().arg(database.cluster.wal()).fails(1, &["row-level security"]);
}

#[test]
fn a_road_that_ends_names_the_statement() {
    let (database, mut statements) = (newest(), Vec::new());
    database.query("CREATE TYPE mood AS ENUM ('low'); CREATE TYPE pair AS (a int); CREATE TABLE fine AS SELECT 1");
    for (table, kind, statement, words) in [
        ("a", "int", "TRUNCATE a", "TRUNCATE"),
        ("b", "int", "DROP TABLE b", "DROP in"),
        ("c", "int", "ALTER TABLE c ALTER v TYPE bigint", "a rewrite"),
        ("d", "int", "ALTER TABLE d DROP v", "DROP COLUMN v"),
        ("e", "mood[]", "ALTER TYPE mood RENAME VALUE 'low' TO 'calm'", "the type of column v"),
        ("f", "pair", "ALTER TYPE pair ADD ATTRIBUTE b int", "the type of column v"),
    ] {
        database.query(&format!("CREATE TABLE {table} (id int, v {kind}); INSERT INTO {table} VALUES (1)"));
        statements.push((table, statement, words));
    }
    let (mut expected, moment) = (observed(&database), database.cluster.flushed_lsn().to_string());
    for (table, statement, words) in statements {
        database.query(&format!("ALTER TABLE {table} REPLICA IDENTITY FULL"));
        let xid = database.query(&format!("BEGIN; {statement}; SELECT txid_current(); COMMIT"));
        let transaction = format!("transaction {xid},");
        from_server(&database, &["--table", table, "--before-xid", &xid]).fails(1, &[words, &transaction, "--backup"]);
    }
    database.query("CREATE TABLE g (doc text)");
    let before = database.cluster.flushed_lsn().to_string();
    database.query("SELECT 'VACUUM FULL ' || reltoastrelid::regclass FROM pg_class WHERE relname = 'g' \\gexec");
    from_server(&database, &["--table=g", "--at", &before]).fails(1, &["a rewrite"]);
    let folder = scratch("dump");
    let (_, said) = from_server(&database, &["--at", &moment, "--output"]).arg(&folder).exits(3);
    assert!(said.lines().count() == 6 && folder.read_dir().unwrap().count() == 1, "{said}");

    // A data directory still has the dropped column, and values that are printed with the types of then.
    database.cluster.stop();
    expected.retain(|name, _| !["public.a.csv", "public.b.csv", "public.c.csv"].contains(&&**name));
    let mut export = walrow();
    export.args(["export", "--database", &database.name, "--at", &moment, "--pgdata"]).arg(database.cluster.data());
    assert_tables(export.args(["--exclude-table=a", "--exclude-table=b", "--exclude-table=c"]), &expected);
}
