//! `follow --snapshot`: the existing rows, then the changes.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::support::cluster::wait_for;
use crate::support::database::Database;
use crate::support::installation::majors_since;
use crate::support::{Case, Cluster, Run, Running, Seed, majors, scratch, walrow};

pub fn follow(database: &Database, state: &Path) -> Command {
    let mut command = walrow();
    command.args(["follow", "-d", &database.conninfo(), "--state"]).arg(state);
    command
}

/// Runs it until it has delivered all that has been committed.
pub fn catch_up(database: &Database, command: &mut Command) -> Vec<u8> {
    command.args(["--to", &database.cluster.flushed_lsn().to_string()]).bytes()
}

fn parse(lines: &[u8]) -> Vec<Value> {
    serde_json::Deserializer::from_slice(lines).into_iter().map(Result::unwrap).collect()
}

fn concatenated(folder: &Path) -> Vec<u8> {
    let mut files: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files.iter().flat_map(|file| fs::read(file).unwrap_or_default()).collect()
}

/// Applies changes of a table whose updates add 1 to `n`, so that a gap or an overlap shows.
fn replayed(changes: &[Value]) -> String {
    let mut rows = BTreeMap::new();
    assert!(changes.is_sorted_by(|a, b| a["position"].as_str() < b["position"].as_str()));
    for change in changes {
        let (id, n) = (change["key"]["id"].as_i64(), change["new"]["n"].as_i64());
        match change["op"].as_str().unwrap() {
            "read" | "insert" => assert_eq!(rows.insert(id, n), None, "{change}"),
            "update" => assert_eq!(rows.insert(id, n), Some(n.map(|n| n - 1)), "{change}"),
            "delete" => assert!(rows.remove(&id).is_some(), "{change}"),
            "truncate" => rows.clear(),
            _ => panic!("{change}"),
        }
    }
    rows.iter().map(|(id, n)| format!("{}|{}", id.unwrap(), n.unwrap())).collect::<Vec<_>>().join("\n")
}

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT generate_series(1, 10000), 0;";

#[test]
fn rows_and_changes_meet_exactly_under_load_and_after_a_kill() {
    for major in majors() {
        let database = Cluster::builder(major).start().database();
        database.query(&format!("{TABLE} CREATE TABLE done ()"));
        let (state, files) = (scratch("state"), scratch("files"));
        let command = || {
            let mut command = follow(&database, &state);
            command.args(["--snapshot", "--table", "t", "--sink", &format!("file:{}", files.display())]);
            command
        };
        let writer = |id: u32| {
            let sql = format!(
                "DO $$ BEGIN FOR i IN 1..4000 LOOP
                     UPDATE t SET n = n + 1 WHERE id = {id}; DELETE FROM t WHERE id = 2 * i + {id};
                     INSERT INTO t VALUES (-2 * i - {id}, 0); COMMIT;
                     EXIT WHEN EXISTS (SELECT FROM done); PERFORM pg_sleep(0.002);
                 END LOOP; END $$"
            );
            Running(database.cluster.psql(&database.name).args(["-c", &sql]).spawn().unwrap())
        };
        let writers = [1, 2].map(writer);
        let first = Running(command().stderr(Stdio::null()).spawn().unwrap());
        wait_for("the first rows", || !concatenated(&files).is_empty());
        drop(first);
        let second = Running(command().stderr(Stdio::null()).spawn().unwrap());
        let status = || walrow().args(["status", "--state"]).arg(&state).text();
        wait_for("the end of the snapshot", || status().contains("snapshot_tables 0"));
        database.query("INSERT INTO done DEFAULT VALUES");
        writers.into_iter().for_each(|mut writer| writer.succeeds());
        drop(second);
        catch_up(&database, &mut command());
        let expected = database.query("SELECT * FROM t ORDER BY id");
        assert!(replayed(&parse(&concatenated(&files))) == expected, "PostgreSQL {major}");
    }
}

#[test]
fn a_redo_voids_the_rows_that_a_sink_cannot_take_back() {
    let database = Cluster::builder(*majors().last().unwrap()).start().database();
    database.query(TABLE);
    let state = scratch("state");
    // The pipe is not read to its end, so the run cannot finish the snapshot.
    let mut first = Running(follow(&database, &state).arg("--snapshot").stdout(Stdio::piped()).spawn().unwrap());
    let mut output = Vec::new();
    BufReader::new(first.0.stdout.as_mut().unwrap()).read_until(b'\n', &mut output).unwrap();
    drop(first);
    database.query("DELETE FROM t WHERE id > 3 OR id = 1");
    output.extend(catch_up(&database, follow(&database, &state).arg("--snapshot")));
    let changes = parse(&output);
    assert_eq!(changes.iter().map(|change| &change["op"]).collect::<Vec<_>>(), ["read", "truncate", "read", "read"]);
    assert_eq!(replayed(&changes), "2|0\n3|0");
}

#[test]
fn a_row_that_is_read_looks_as_it_did_when_it_was_inserted() {
    let script = r#"
        CREATE TYPE pair AS (a int, b text); CREATE DOMAIN small AS int2;
        CREATE TABLE "a""b" (id int PRIMARY KEY, gone int, ok bool, s small, f float8, n numeric, t text, by bytea, x xml,
            ts timestamptz, i interval, a text[], p pair, r regclass, j jsonb, "é" money); ALTER TABLE "a""b" DROP gone;
        CREATE TABLE root (id int) PARTITION BY LIST (id); CREATE TABLE leaf PARTITION OF root DEFAULT;
        CREATE UNLOGGED TABLE unlogged AS SELECT 1;
        -- start
        INSERT INTO "a""b" VALUES (1, false, -2, 0.1, 1.50, 'é''"', '\x00ff', '<a/>', '2024-03-01 10:00Z', '1 mon', '{a,NULL}',
            (1, 'b c'), 'root', '{"a": 1}', 1), (2, true, NULL, 'NaN', NULL, '', '', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
        INSERT INTO root VALUES (1)"#;
    let wal = Case::new(script).published().record(*majors_since(14).last().unwrap());
    wal.database.query(&format!("ALTER DATABASE {} SET IntervalStyle = iso_8601", wal.database.name));
    let both = |format: &str, options: &[&str]| {
        let mut read = follow(&wal.database, &scratch("state"));
        read.args(["--snapshot", "-f", format, "--set", "TimeZone=Asia/Tokyo"]);
        read.args(options.iter().flat_map(|option| ["-o", option]));
        let inserted = wal.decode(Seed::Live, format, options).args(["--set", "TimeZone=Asia/Tokyo"]).bytes();
        [catch_up(&wal.database, &mut read), inserted]
    };
    for (format, member, op) in [("json", "new", "read"), ("debezium", "after", "r")] {
        let [read, inserted] = both(format, &[]).map(|output| parse(&output));
        assert!(read.len() == 3 && read.iter().all(|row| row["op"] == op), "{read:?}");
        let rows = |changes: &[Value]| changes.iter().map(|change| change[member].clone()).collect::<Vec<_>>();
        assert_eq!(rows(&read), rows(&inserted));
    }
    for (format, options, start) in [
        ("test_decoding", &[][..], &b"table "[..]),
        ("wal2json", &["format-version=2"], br#"{"action":"I""#),
        ("pgoutput", &["proto_version=1", "publication_names=everything"], b"I"),
        ("pgoutput", &["proto_version=1", "publication_names=everything", "binary"], b"I"),
        ("sql", &[], b"INSERT"),
    ] {
        let [read, inserted] = both(format, options).map(|output| {
            output
                .split(|&byte| byte == b'\n')
                .filter(|line| line.starts_with(start))
                .map(<[u8]>::to_vec)
                .collect::<Vec<_>>()
        });
        assert!(read.len() >= 2, "{format}");
        assert_eq!(read, inserted, "{format}");
    }
}

#[test]
fn a_table_that_is_rewritten_before_it_is_locked_does_not_look_empty() {
    let database = Cluster::builder(*majors().last().unwrap()).start().database();
    database.query("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 7)");
    let mut other = database.session();
    other.run("BEGIN; LOCK t");
    let mut command = follow(&database, &scratch("state"));
    std::thread::scope(|scope| {
        let run = scope.spawn(|| catch_up(&database, command.arg("--snapshot")));
        database.cluster.wait_until("SELECT count(*) > 0 FROM pg_locks WHERE NOT granted");
        other.run("ALTER TABLE t ALTER n TYPE bigint; COMMIT");
        assert_eq!(replayed(&parse(&run.join().unwrap())), "1|7");
    });
}

#[test]
fn row_level_security_stops_the_snapshot_before_its_first_row() {
    let database = Cluster::builder(*majors().last().unwrap()).start().database();
    database.query(
        "CREATE ROLE reader LOGIN REPLICATION; CREATE TABLE open AS SELECT 1 a; CREATE TABLE guarded AS SELECT 2 a;
         ALTER TABLE guarded ENABLE ROW LEVEL SECURITY; GRANT SELECT ON open, guarded TO reader",
    );
    let mut command = walrow();
    command.args(["follow", "--snapshot", "-d", &format!("{} user=reader", database.conninfo()), "--state"]);
    let (output, errors) =
        command.arg(scratch("state")).args(["--to", &database.cluster.flushed_lsn().to_string()]).exits(1);
    assert!(
        output.is_empty() && errors.contains("public.guarded") && errors.contains("row-level security"),
        "{errors}"
    );
    assert_eq!(parse(&command.args(["--table", "open"]).bytes()).len(), 1);
}

#[test]
fn with_old_rows_a_table_is_described_in_the_snapshot_as_in_the_changes() {
    let database = Cluster::builder(*majors().last().unwrap()).start().database();
    database.query("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 7)");
    let state = scratch("state");
    let relation = || {
        let options = "--snapshot --old-rows -f pgoutput -o proto_version=1";
        let output = catch_up(&database, follow(&database, &state).args(options.split(' ')));
        let start = output.windows(9).position(|bytes| bytes == b"public\0t\0").unwrap();
        // The identity, the count of columns, and for each a flag, its name and two numbers.
        output[start + 9..][..1 + 2 + 12 + 11].to_vec()
    };
    let in_snapshot = relation();
    database.query("UPDATE t SET n = 8");
    assert_eq!((in_snapshot[0], &in_snapshot), (b'f', &relation()));
}
