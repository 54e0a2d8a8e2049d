//! `walrow export`, beside the server's own COPY at the same moment.

mod backward;
pub mod script;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::database::Database;
use crate::support::{Cluster, Random, Run, majors, scratch, walrow};

pub const NOISE: &str = "CREATE FUNCTION noise(seed int) RETURNS text LANGUAGE sql
    AS $$ SELECT string_agg(md5((seed + i)::text), '') FROM generate_series(1, 200) i $$";

fn server(major: u8) -> Database {
    let builder = Cluster::builder(major).initdb("--data-checksums").wal_level("replica");
    builder.conf("max_prepared_transactions = 4").conf("autovacuum = off").start().database()
}

fn newest() -> Database {
    server(*majors().last().unwrap())
}

fn export(database: &Database, backup: &Path, flags: &[&str]) -> Command {
    let mut export = walrow();
    export.arg("export").arg(database.cluster.wal()).arg("--backup").arg(backup);
    export.args(["--database", &database.name]).args(flags);
    export
}

fn from_server(database: &Database, flags: &[&str]) -> Command {
    let mut export = walrow();
    export.arg("export").arg(database.cluster.wal()).args(["-d", &database.conninfo()]).args(flags);
    export
}

fn copy(database: &Database, table: &str) -> String {
    let mut psql = database.cluster.psql(&database.name);
    psql.args(["-c", &format!("COPY (SELECT * FROM {table}) TO STDOUT (FORMAT csv, HEADER)")]).text()
}

/// By file name: the header, then the rows in order.
pub type Tables = BTreeMap<String, Vec<String>>;

fn sorted(csv: &str) -> Vec<String> {
    let mut lines: Vec<_> = csv.lines().map(String::from).collect();
    lines[1..].sort();
    lines
}

pub fn observed(database: &Database) -> Tables {
    let names = "SELECT relname FROM pg_class WHERE relkind IN ('r', 'p') AND NOT relispartition AND oid >= 16384";
    database.query(names).lines().map(|name| (format!("public.{name}.csv"), sorted(&copy(database, name)))).collect()
}

/// Returns what it said.
#[track_caller]
pub fn assert_tables(export: &mut Command, expected: &Tables) -> String {
    let folder = scratch("dump");
    let said = export.arg("--output").arg(&folder).exits(0).1;
    let read = |path: PathBuf| {
        (path.file_name().unwrap().to_str().unwrap().into(), sorted(&fs::read_to_string(&path).unwrap()))
    };
    let found: Tables = fs::read_dir(folder).unwrap().map(|entry| read(entry.unwrap().path())).collect();
    assert!(found.keys().eq(expected.keys()), "{export:?}: {:?}", found.keys());
    for (name, rows) in expected {
        let first = rows.iter().zip(&found[name]).find(|(a, b)| a != b);
        assert!(
            found[name] == *rows,
            "{export:?}: {name} has {} rows for {}: {first:.200?}",
            found[name].len(),
            rows.len()
        );
    }
    said
}

/// One statement for the rows whose ids leave `own` when divided by 4, so that no session waits for another.
fn random_write(random: &mut Random, own: usize, step: usize) -> String {
    let (some, first) = (format!("id % 4 = {own} AND id % 7 = {}", random.below(7)), 1000 + step * 100);
    let ids = format!("generate_series({first} + {own}, {first} + 99, 4) g");
    match random.below(9) {
        0 => format!("DELETE FROM item WHERE {some}"),
        1 => format!("UPDATE item SET doc = noise({step}) WHERE {some} AND id % 5 = 0"),
        2 => format!("SAVEPOINT s; DELETE FROM item WHERE id % 4 = {own}; ROLLBACK TO s"),
        3 => format!("INSERT INTO item (id, n) SELECT g, 0 FROM {ids} ON CONFLICT (id) DO UPDATE SET n = 1"),
        4 => format!("SAVEPOINT s; UPDATE parted SET n = 1 - n WHERE {some}"),
        // With another session's update, that makes a multixact.
        5 => "SELECT count(*) FROM (SELECT FROM shared FOR KEY SHARE) _".into(),
        6 => format!("UPDATE shared SET n = {step} WHERE id % 4 = {own}"),
        _ => format!("UPDATE item SET n = {step} WHERE {some}"),
    }
}

#[test]
fn at_random_moments_of_a_concurrent_load_the_rows_are_the_servers() {
    let majors = majors();
    for major in std::collections::BTreeSet::from([majors[0], majors[majors.len() - 1]]) {
        let (database, mut random) = (server(major), Random::new(major.into()));
        let cluster = &database.cluster;
        database.query(&format!(
            "{NOISE}; CREATE TABLE item (id int PRIMARY KEY, n int, doc text); CREATE TABLE shared (id int PRIMARY KEY, n int);
             CREATE TABLE parted (id int, n int) PARTITION BY LIST (n); CREATE TABLE p0 PARTITION OF parted FOR VALUES IN (0);
             CREATE TABLE p1 (n int, id int); ALTER TABLE parted ATTACH PARTITION p1 FOR VALUES IN (1);
             INSERT INTO item SELECT g, 0, CASE WHEN g % 50 = 0 THEN noise(g) ELSE md5(g::text) END FROM generate_series(1, 999) g;
             INSERT INTO parted SELECT id, 0 FROM item; INSERT INTO shared SELECT g, 0 FROM generate_series(1, 40) g"
        ));
        let (mut backups, mut moments, mut step) = (vec![cluster.base_backup(&[])], Vec::new(), 0);
        // The moments before this one have a rewrite, a TRUNCATE or a DROP between them and the present.
        let (mut reachable, mut taken_back) = (0, 0);
        for round in 0..12 {
            let mut sessions: Vec<_> = (0..4).map(|_| database.session()).collect();
            sessions.iter_mut().for_each(|session| session.run("BEGIN"));
            let mut is_prepared = false;
            for _ in 0..30 {
                let own = random.below(if is_prepared { 3 } else { 4 });
                step += 1;
                match random.below(20) {
                    0..=3 => sessions[own].run("COMMIT; BEGIN"),
                    4 => sessions[own].run("ROLLBACK; BEGIN"),
                    5 => {
                        _ = database.query(random.pick::<&str>(&[
                            "CHECKPOINT",
                            "VACUUM (TRUNCATE false) item",
                            "VACUUM FREEZE shared",
                        ]))
                    }
                    6 => moments.push((observed(&database), cluster.flushed_lsn(), backups.len())),
                    7 if own == 3 => {
                        sessions[3].run("PREPARE TRANSACTION 'held'");
                        is_prepared = true;
                    }
                    8 if random.one_in(4) => backups.push(cluster.base_backup(&[])),
                    9 if reachable < moments.len() => {
                        let (expected, lsn, _) = random.pick(&moments[reachable..]);
                        let memory = random.pick(&["100kB", "64MB"]);
                        assert_tables(
                            &mut from_server(&database, &["--at", &lsn.to_string(), "--memory", memory]),
                            expected,
                        );
                        taken_back += 1;
                    }
                    _ => sessions[own].run(&random_write(&mut random, own, step)),
                }
            }
            if round % 4 == 3 {
                let expected = observed(&database);
                cluster.flushed_lsn();
                cluster.crash();
                let dead = || {
                    let mut export = walrow();
                    export.args(["export", "--database", &database.name, "--pgdata"]).arg(cluster.data());
                    export
                };
                assert_tables(&mut dead(), &expected);
                for (expected, lsn, _) in &moments[reachable..] {
                    assert_tables(dead().args(["--at", &lsn.to_string()]), expected);
                }
                cluster.start();
            }
            drop(sessions);
            if is_prepared {
                moments.push((observed(&database), cluster.flushed_lsn(), backups.len()));
                database.query(random.pick::<&str>(&["COMMIT PREPARED 'held'", "ROLLBACK PREPARED 'held'"]));
            }
            for (expected, lsn, _) in moments[reachable..].first().into_iter().chain(moments[reachable..].last()) {
                assert_tables(&mut from_server(&database, &["--at", &lsn.to_string()]), expected);
                taken_back += 1;
            }
            let ddl = if round % 2 == 0 { 1 + 4 * random.below(2) } else { random.below(6) };
            reachable = if [1, 5].contains(&ddl) { reachable } else { moments.len() };
            database.query(&match ddl {
                0 => "VACUUM FULL".into(),
                1 => format!("ALTER TABLE item ADD c{round} text DEFAULT 'from {round}'"),
                2 => "ALTER TABLE shared ALTER n TYPE numeric USING n + 0.5".into(),
                3 => "TRUNCATE p1".into(),
                4 => "DROP TABLE IF EXISTS made; CREATE TABLE made AS TABLE item".into(),
                _ => "DELETE FROM item WHERE id > 900;\nVACUUM FREEZE".to_owned(),
            });
        }
        assert!(moments.len() > 8 && taken_back > 8);
        for (expected, lsn, known_backups) in &moments {
            let (backup, memory) = (random.pick(&backups[..*known_backups]), random.pick(&["100kB", "64MB"]));
            let mut export = export(&database, backup, &["--at", &lsn.to_string(), "--memory", memory]);
            assert_tables(export.args(random.one_in(2).then(|| format!("--dbname={}", database.conninfo()))), expected);
        }
    }
}

#[test]
fn csv_is_what_copy_prints_and_json_has_the_same_values() {
    let database = newest();
    database.query(
        r#"CREATE TABLE t ("a,b" text, n int, at timestamptz); CREATE TABLE one (a text); CREATE TABLE none ();
           CREATE SCHEMA "../up"; CREATE TABLE "../up"."é.%" AS SELECT 1;
           INSERT INTO t VALUES ('', NULL, '2026-01-01 00:00+00'), (NULL, 1, NULL), (E'two\n"lines"\r', 2, NULL), ('\.', 3, NULL);
           INSERT INTO one VALUES ('\.'), (' '), (NULL); INSERT INTO none DEFAULT VALUES"#,
    );
    let backup = database.cluster.base_backup(&[]);
    for table in ["t", "one", "none"] {
        assert_eq!(export(&database, &backup, &["--table", table]).text(), copy(&database, table));
    }
    let json = export(&database, &backup, &["--table=t", "-f", "JSON", "--set=TimeZone=Asia/Tokyo"]).text();
    let first = r#"{"a,b":"","n":null,"at":"2026-01-01 09:00:00+09"}"#;
    assert_eq!((json.lines().next(), json.lines().count()), (Some(first), 4));

    export(&database, &backup, &[]).fails(2, &["4 tables", "--output dump/"]);
    let folder = scratch("dump").join("new");
    export(&database, &backup, &["--output", &format!("{}/", folder.display())]).bytes();
    assert_eq!(fs::read_to_string(folder.join("%2E%2E%2Fup.é%2E%25.csv")).unwrap(), "?column?\n1\n");
}

#[test]
fn a_dropped_table_comes_back_from_just_before_its_transaction() {
    let database = newest();
    let (cluster, before) = (&database.cluster, database.cluster.flushed_lsn());
    database.query("CREATE TABLE t AS SELECT 1 AS n");
    let backup = cluster.base_backup(&[]);
    database.query("INSERT INTO t VALUES (2)");
    let [aborted, xid] =
        ["ROLLBACK", "COMMIT"].map(|end| database.query(&format!("BEGIN; DROP TABLE t; SELECT txid_current(); {end}")));
    cluster.flushed_lsn();
    assert_eq!(export(&database, &backup, &["--table=T", "--before-xid", &xid]).text(), "n\n1\n2");

    export(&database, &backup, &["--table=t"]).fails(2, &["matches no table at that moment"]);
    export(&database, &backup, &["--before-xid", &aborted]).fails(2, &["rolled back"]);
    export(&database, &backup, &["--before-xid=99999"]).fails(2, &["does not end"]);
    export(&database, &backup, &["--at", &before.to_string()]).fails(1, &["after the moment", "earlier backup"]);
    let label = fs::read_to_string(backup.join("backup_label")).unwrap();
    let start = label.split(' ').nth(3).unwrap();
    export(&database, &backup, &["--at", start]).fails(1, &["still being copied"]);
    let mut crashed = walrow();
    cluster.crash();
    crashed.args(["export", "--database", &database.name, "--before-xid", &xid, "--pgdata"]).arg(cluster.data());
    crashed.fails(1, &["past DROP", "--backup"]);
    crashed.arg("--backup").arg(cluster.data()).fails(2, &["no base backup"]);
    walrow().arg("export").arg(cluster.wal()).fails(2, &["-d", "--backup", "--pgdata"]);
}

#[test]
fn what_is_damaged_or_was_never_logged_is_named_and_the_rest_comes_out() {
    let database = newest();
    database.query(&format!(
        "{NOISE}; CREATE TABLE t AS SELECT g FROM generate_series(1, 1000) g; CREATE UNLOGGED TABLE u AS SELECT 1;
         CREATE TABLE large AS SELECT g, CASE WHEN g = 1 THEN noise(g) END FROM generate_series(1, 2) g"
    ));
    let kept = database.query("SELECT count(*) FROM t WHERE ctid < '(2,0)' OR ctid > '(3,0)'");
    let backup = database.cluster.base_backup(&[]);
    for (relation, place) in
        [("'t'", 2 * 8192 + 5000), ("(SELECT reltoastrelid FROM pg_class WHERE relname = 'large')", 5000)]
    {
        let file = backup.join(database.query(&format!("SELECT pg_relation_filepath({relation})")));
        File::options().write(true).open(file).unwrap().write_all_at(b"damage", place).unwrap();
    }
    let (rows, said) = export(&database, &backup, &["--table=t"]).exits(3);
    assert_eq!((String::from_utf8(rows).unwrap().lines().count() - 1).to_string(), kept);
    assert!(said.contains("rows of public.t are left out") && said.contains("damaged in block 2"), "{said}");
    let (rows, said) = export(&database, &backup, &["--table=large"]).exits(3);
    assert!(rows == b"g,case\n2,\n" && said.contains("1 of them"), "{said}");
    let (rows, said) = export(&database, &backup, &["--table=u"]).exits(3);
    assert!(rows.is_empty() && said.contains("unlogged"), "{said}");
}

#[test]
fn a_time_before_the_wal_at_hand_is_refused_on_each_road() {
    let database = newest();
    database.query("CREATE TABLE t AS SELECT 1 AS n; SELECT pg_switch_wal()");
    let (backup, wal) = (database.cluster.base_backup(&[]), scratch("wal"));
    database.query("INSERT INTO t VALUES (2)");
    let segments = crate::support::files::entries(&database.cluster.wal()).into_iter().filter(|file| file.is_file());
    segments.skip(1).for_each(|file| _ = fs::copy(&file, wal.join(file.file_name().unwrap())).unwrap());
    for road in [["--backup", backup.to_str().unwrap()], ["-d", &database.conninfo()]] {
        let mut export = walrow();
        export.arg("export").arg(&wal).args(road).args(["--database", &database.name, "--table=t", "--at=1 day ago"]);
        export.fails(1, &["does not go back to"]);
    }
}
