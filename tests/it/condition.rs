//! `--where`, `--exclude-table` and `--exclude-xid`. The server's own WHERE says which rows match.

use crate::support::{Cluster, Run, walrow};
use crate::undo::{Accident, newest};

const TABLE: &str = r#"
    CREATE TYPE mood AS ENUM ('low', 'high'); ALTER TYPE mood ADD VALUE 'fair' BEFORE 'high'; CREATE DOMAIN code AS varchar(8);
    CREATE TABLE t (id int PRIMARY KEY, big bigint, n numeric, r real, f float8, b bool, s text, c char(4), v code, m mood,
        u uuid, d date, ts timestamp, tz timestamptz, tm time, j json, "Odd one" name, en text COLLATE "POSIX");
    INSERT INTO t SELECT i, (i - 5)::bigint * 2305843009213693951 / 2, i / 4.0, i / 10.0, i / 10.0, i % 2 = 0,
        (ARRAY['a', 'A%', 'b_c', '', 'é', 'it''s'])[i % 6 + 1], chr(96 + i), 'v' || i, (enum_range(NULL::mood))[i % 3 + 1],
        md5(i::text)::uuid, '2026-03-27'::date + i, '2026-03-28'::timestamp + i * interval '6 hours 0.5 seconds',
        '2026-10-24 23:00+00'::timestamptz + i * interval '30 min', '12:00'::time + i * interval '10 min', '{}', i, chr(64 + i)
    FROM generate_series(1, 8) i;
    INSERT INTO t (id) VALUES (9);
    INSERT INTO t (id, n, r, f, d, ts, tz) VALUES (10, 'NaN', 'NaN', '-Infinity', 'infinity', '-infinity', 'infinity')"#;

const CONDITIONS: &[&str] = &[
    "id = 3",
    "ID<>3",
    "id != 3 and Id < 6;",
    "id>=-1 AND big=-1152921504606846975",
    "id<-1 OR id>-1 AND id<=+3 AND id<>-2",
    "3 > id",
    "id = '3'",
    "id > 2.5",
    "id = 3.0",
    "id = 3e0",
    "big > 1152921504606846975.5",
    "big < 99999999999999999999",
    "id IN (1, 2.0, '3', NULL)",
    "id NOT IN (1, NULL)",
    "id NOT IN (1, 2)",
    "id IN (n, 7)",
    "id BETWEEN 2 AND 4 OR id NOT BETWEEN 1 AND 8",
    "n = .5",
    "n > 1e0",
    "n = 'nan'",
    "n IN (0.25, 1)",
    "r = 0.1",
    "r = '0.1'",
    "r IN (0.1, 0.2)",
    "r IN (0.1)",
    "r = 0.5",
    "r > f",
    "r = 0.1::real",
    "f = 0.1",
    "f < '-1e300'",
    "f > n",
    "b",
    "NOT b",
    "b = 'yes'",
    "b IS NOT TRUE",
    "b < true",
    "(id > 3) IS FALSE",
    "b IS UNKNOWN",
    "s = ''",
    "s = 'it''s'",
    r"s = E'\u00e9'",
    "s = $$a$$",
    "s > 'a'",
    "s LIKE '_'",
    r"s LIKE '%\%'",
    "s LIKE 'b!_%' ESCAPE '!'",
    "s NOT LIKE 'a%'",
    "v ILIKE 'V_'",
    "c = 'a'",
    "c = 'a  '",
    "c LIKE 'a'",
    "c LIKE 'a%'",
    "c < 'c '",
    "c IN ('a', 'b ')",
    "v = 'v1'",
    "v > s",
    "en >= 'C'",
    "\"Odd one\" = '2'",
    "m = 'fair'",
    "m > 'low'",
    "m <= 'fair'::mood",
    "m IN ('low', 'high')",
    "u = 'C4CA4238-A0B9-2382-0DCC-509A6F75849B'",
    "u > '{a0000000000000000000000000000000}'",
    "d = '2026-3-29'",
    "d >= DATE '2026-04-01'",
    "d = '2026-03-29 23:00'",
    "d < TIMESTAMP '2026-03-29 00:00:01'",
    "d > ts",
    "d = 'Infinity'",
    "ts > '2026-03-29'",
    "ts = '2026-03-28T06:00:00.5'",
    "ts <= '2026-03-28 12:00:01+05'",
    "ts < '2026-03-29'::date",
    "tz = '2026-10-25 02:30'",
    "tz < '2026-10-25 01:00Z'",
    "tz >= '2026-10-25 02:00+01'",
    "tz > '2026-10-24 20:30 America/New_York'",
    "tz > DATE '2026-10-25'",
    "tm > '12:30'",
    "tm = time '12:10:00'",
    "j IS NULL",
    "s IS NOT NULL AND NOT (b OR id = 1)",
    "s IS DISTINCT FROM 'a' AND id > 5",
    "n IS NOT DISTINCT FROM NULL OR id = 1",
    "s = NULL",
    "NOT id = 1 AND id < 4 OR id = 9 AND true",
];

fn ids(csv: &str) -> String {
    let mut ids: Vec<u32> = csv.lines().skip(1).map(|line| line.split(',').next().unwrap().parse().unwrap()).collect();
    ids.sort_unstable();
    ids.iter().map(u32::to_string).collect::<Vec<_>>().join("\n")
}

#[test]
fn rows_match_as_they_do_on_the_server() {
    let database = Cluster::builder(newest().major).start().database();
    database.query(TABLE);
    let moment = database.cluster.flushed_lsn().to_string();
    let query = |it| database.query(&format!("SET TimeZone = 'Europe/Oslo'; SELECT id FROM t WHERE {it}\n"));
    let expected: Vec<_> =
        CONDITIONS.iter().map(|it| query(format!("{} ORDER BY id", it.trim_end_matches(';')))).collect();
    assert!(expected.iter().filter(|ids| !ids.is_empty()).count() > CONDITIONS.len() - 8);
    // So that some rows come from the log, and some from the server.
    database.query("DELETE FROM t WHERE id % 3 = 0");
    let export = |condition: &str, flags: &[&str]| {
        let mut export = walrow();
        export.arg("export").arg(database.cluster.wal()).args(["-d", &database.conninfo(), "--at", &moment]);
        export.args(["--table=t", "--where", condition]).args(flags);
        export
    };
    for (condition, expected) in CONDITIONS.iter().zip(expected) {
        assert_eq!(ids(&export(condition, &["--set=TimeZone=Europe/Oslo"]).text()), expected, "{condition}");
    }
    for (condition, words) in [
        ("", "write a condition"),
        ("id = 1 2", "goes on with 2"),
        ("id + 1 = 2", "does not evaluate id + 1"),
        ("lower(s) = 'a'", "does not evaluate lower(s)"),
        ("tz > now()", "does not evaluate now()"),
        ("s ~ 'a'", "the operator ~"),
        ("id IN (SELECT 1)", "does not evaluate"),
        ("t.id = 1", "without its table's name"),
        ("nope = 1", "names column nope, which public.t lacks"),
        ("s = \"a\"", "names column a"),
        ("j = '{}'", "of type json"),
        ("s = 1", "integer in the place of text"),
        ("id", "integer in the place of boolean"),
        ("id = '1.5'", "does not read as integer"),
        ("d = '01/02/2026'", "write it as in"),
        ("d = '26-01-02'", "write it as in"),
        ("tz = '2026-01-02 10:00 CET'", "write it as in"),
        ("m = 'Low'", "no label"),
        ("d = tz", "type date as timestamptz"),
    ] {
        export(condition, &[]).fails(2, &[words]);
    }
    export("tz > '2026-01-01'", &[]).env("TZ", "Europe/London").fails(2, &["may be local or UTC"]);
}

#[test]
fn text_is_ordered_only_where_that_is_by_its_bytes() {
    let accident = Accident::new(
        "CREATE COLLATION own (locale = 'C'); CREATE TABLE t (s text COLLATE own)",
        "INSERT INTO t VALUES ('b')",
    );
    accident.command("decode", &["--where=s > 'a'"]).fails(1, &["collation own"]);
    assert!(accident.command("decode", &["--where=s COLLATE \"C\" > 'a'"]).text().contains(r#""s":"b""#));
}

const SETUP: &str = "
    CREATE TYPE mood AS ENUM ('low');
    CREATE TABLE t (id int PRIMARY KEY, tenant int, m mood, doc text); ALTER TABLE t ALTER doc SET STORAGE EXTERNAL;
    CREATE TABLE other (n int); INSERT INTO t SELECT i, i, 'low', repeat(i::text, 9000) FROM generate_series(1, 4) i";

#[test]
fn a_change_matches_by_its_old_or_its_new_row_and_prints_as_without_a_condition() {
    for cluster in [newest(), Cluster::newest()] {
        let accident = Accident::on(
            &cluster,
            SETUP,
            "UPDATE t SET tenant = 7 WHERE id = 1; UPDATE t SET tenant = 8 WHERE id <= 2; DELETE FROM t WHERE id = 3;
             INSERT INTO other VALUES (1); UPDATE t SET tenant = 0 WHERE id = 4;",
        );
        accident.database.query("ALTER TABLE t RENAME tenant TO owner; ALTER TYPE mood RENAME VALUE 'low' TO 'calm'");
        let decode = |flags: &[&str]| accident.command("decode", &[&["-f", "test_decoding"], flags].concat()).text();
        let all = decode(&[]);
        let all: Vec<_> = all.lines().collect();
        assert_eq!(all.len(), 16);
        for (condition, lines) in [
            ("tenant = 7", &[0, 1, 2, 3, 4, 6][..]),
            ("owner = 3 AND m = 'calm'", &[7, 8, 9]),
            ("doc LIKE '4%'", &[13, 14, 15]),
            ("id = 99", &[]),
        ] {
            let expected: Vec<_> = lines.iter().map(|&line| all[line]).collect();
            assert_eq!(decode(&["--exclude-table=other", "--where", condition]), expected.join("\n"), "{condition}");
        }
        accident.command("decode", &["--where=id = 1"]).fails(1, &["public.other lacks", "--exclude-table"]);
        let log = accident.command("log", &["--table=t", "--where=tenant = 8"]).text();
        assert!(log.ends_with("public.t: 2 updated (tenant)") && log.matches("public.t").count() == 1, "{log}");

        let xid = all[0].strip_prefix("BEGIN ").unwrap();
        assert_eq!(
            decode(&["--exclude-xid", xid, "--exclude-table=oth*"]),
            [&all[3..10], &all[13..]].concat().join("\n")
        );
        assert!(accident.command("decode", &["--exclude-xid=5"]).exits(0).1.contains("leaves nothing out"));
        accident.command("undo", &["--exclude-table=nope"]).fails(2, &["--exclude-table nope matches no table"]);
    }
}

#[test]
fn a_change_that_cannot_be_tested_is_named() {
    let cluster = Cluster::builder(newest().major).conf("full_page_writes = off").start();
    let database = cluster.database();
    database.query("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1), (2, 2); CHECKPOINT");
    let from = cluster.flushed_lsn().to_string();
    database.query("DELETE FROM t");
    let decode = |condition| {
        let mut decode = walrow();
        decode.arg("decode").arg(cluster.wal()).args([
            "-d",
            &database.conninfo(),
            "--from",
            &from,
            "--where",
            condition,
        ]);
        decode
    };
    let (rows, said) = decode("n = 1 AND id = 1").exits(3);
    assert!(rows.is_empty() && said.contains("1 changes to public.t are left out: --where"), "{said}");
    assert_eq!(decode("n = 1 OR id > 0").text().matches("delete").count(), 2);
}
