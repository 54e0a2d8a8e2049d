//! `walrow log`.

use crate::support::{Cluster, Run, majors, scratch, walrow};
use crate::undo::{Accident, default_server, newest};

const SETUP: &str = "CREATE TABLE t (id int PRIMARY KEY, doc text); ALTER TABLE t ALTER doc SET STORAGE EXTERNAL;
                     CREATE TABLE \"Odd\none\" (n int); CREATE TABLE gone (n int)";
const CHANGES: &str = "
    INSERT INTO t SELECT i, repeat('x', 5000) FROM generate_series(1, 5) i;
    BEGIN; INSERT INTO t VALUES (1), (6) ON CONFLICT (id) DO UPDATE SET doc = NULL;
        SAVEPOINT s; DELETE FROM t; ROLLBACK TO s; DELETE FROM t WHERE id = 2;
COPY \"Odd\none\" FROM stdin;\n1\n2\n3\n\\.\n
    COMMIT;
    BEGIN; DELETE FROM t; ROLLBACK;
    UPDATE t SET doc = repeat('y', 5000) WHERE id < 4;
    TRUNCATE gone;
    BEGIN; ALTER TABLE t ADD c int; CREATE TABLE fresh (); COMMIT;
    DROP TABLE gone;";
const LINES: [&str; 6] = [
    "public.t: 5 inserted",
    r#"public.t: 1 inserted, 1 updated (doc), 1 deleted; public.U&"Odd\000Aone": 3 inserted"#,
    "public.t: 2 updated (doc)",
    "public.gone: truncated",
    "public.t: altered; public.fresh: created",
    "public.gone: dropped",
];

/// The last column.
fn changes(log: &str) -> Vec<&str> {
    assert!(log.starts_with("Recoverable: LSN "), "{log}");
    log.lines()
        .skip_while(|line| !line.starts_with("time"))
        .skip(1)
        .map(|line| line.rsplit_once("  ").unwrap().1)
        .collect()
}

#[test]
fn each_committed_transaction_is_a_line_with_its_counts_at_both_levels() {
    for cluster in majors().into_iter().map(default_server).chain([Cluster::newest()]) {
        let log = Accident::on(&cluster, SETUP, CHANGES).command("log", &[]).text();
        assert_eq!(changes(&log), LINES, "on {}", cluster.major);
    }
}

#[test]
fn transactions_are_filtered_and_ordered_by_size() {
    let accident = Accident::new(SETUP, CHANGES);
    for (flags, lines) in [
        (&["--op", "update"][..], &[1, 2][..]),
        (&["--op", "truncate,ddl"], &[3, 4, 5]),
        (&["--table", "gone"], &[3, 5]),
        (&["--min-rows", "5"], &[0, 1, 3, 5]),
        (&["--min-rows", "2", "--op", "update"], &[2]),
        (&["--largest"], &[3, 5, 1, 0, 2, 4]),
        (&["--largest", "--limit", "3"], &[3, 5, 1]),
        (&["--limit", "1"], &[0]),
        (&["--min-rows", "9", "--op", "delete"], &[]),
    ] {
        let expected: Vec<_> = lines.iter().map(|&line| LINES[line]).collect();
        assert_eq!(changes(&accident.command("log", flags).text()), expected, "{flags:?}");
    }
    let log = accident.command("log", &[]).env("TZ", "Asia/Kolkata").text();
    let time = &log.lines().nth(4).unwrap()[..32];
    let mut since = walrow();
    since.arg("log").arg(newest().wal()).args(["-d", &accident.database.conninfo(), "--from", time]);
    assert_eq!(changes(&since.text()), LINES[2..], "from {time}");
}

#[test]
fn the_json_form_has_the_span_and_then_the_servers_xids() {
    let accident = Accident::new(SETUP, CHANGES);
    let log = accident.command("log", &["--json", "--table", "\"Odd\"*"]).text();
    let [span, line] = log.lines().collect::<Vec<_>>()[..] else { panic!("{log}") };
    let facts = accident.database.query(&format!(
        "SELECT (s ->> 'from')::pg_lsn < (l ->> 'commit_lsn')::pg_lsn AND (l ->> 'commit_lsn')::pg_lsn < (s ->> 'to')::pg_lsn,
                (l ->> 'commit_time')::timestamptz
                    BETWEEN (s ->> 'first_commit_time')::timestamptz AND (s ->> 'last_commit_time')::timestamptz,
                l ->> 'xid' = (SELECT xmin::text FROM t WHERE id = 6), l -> 'tables'
         FROM (SELECT '{span}'::json -> 'recoverable', '{line}'::json) _ (s, l)"
    ));
    let table =
        r#"{"schema":"public","table":"Odd\none","inserted":3,"updated":0,"deleted":0,"truncated":false,"ddl":[]}"#;
    assert_eq!(facts, format!("t|t|t|[{table}]"));
}

#[test]
fn a_transaction_that_began_before_the_wal_is_named_and_hides_nothing() {
    let cluster = Cluster::builder(newest().major).wal_level("replica").start();
    let database = cluster.database();
    database.play("CREATE TABLE t (n int); CREATE TABLE other (n int); INSERT INTO t VALUES (1), (2);");
    let mut long = database.session();
    long.run("BEGIN; INSERT INTO other VALUES (1)");
    let segment =
        database.query("SELECT FROM pg_switch_wal(); CHECKPOINT; SELECT pg_walfile_name(pg_current_wal_lsn())");
    database.query("DELETE FROM t");
    long.run("INSERT INTO other VALUES (2); COMMIT");
    let (xid, wal) = (database.query("SELECT DISTINCT xmin::text FROM other"), scratch("wal").join(segment.trim()));
    cluster.flushed_lsn();
    std::fs::copy(cluster.wal().join(segment.trim()), &wal).unwrap();
    for (arguments, expected) in
        [(&["log"][..], "public.t: 2 deleted"), (&["undo", "--table", "t"], "INSERT INTO public.t (n) VALUES (2);")]
    {
        let (output, message) = walrow().args(arguments).arg(&wal).args(["-d", &database.conninfo()]).exits(3);
        assert!(String::from_utf8_lossy(&output).contains(expected), "{arguments:?}");
        assert!(message.contains(&format!("transaction {xid},")), "{message}");
    }
}

#[test]
fn an_update_is_shown_with_the_columns_that_it_changed() {
    for cluster in [newest(), Cluster::newest()] {
        let accident = Accident::on(
            &cluster,
            &format!(
                "{SETUP}; ALTER TABLE t ADD n int; INSERT INTO t SELECT i, repeat('x', 5000), 0 FROM generate_series(1, 3) i;
                 ALTER TABLE t ADD \"A b\" int DEFAULT 7"
            ),
            "UPDATE t SET n = n; UPDATE t SET n = NULL, \"A b\" = id + 6; ALTER TABLE t REPLICA IDENTITY FULL; UPDATE t SET id = -id;",
        );
        let lines = ["public.t: 3 updated", "public.t: 3 updated (n, \"A b\")", "public.t: 3 updated (id)"];
        assert_eq!(changes(&accident.command("log", &["--op=update"]).text()), lines);
        assert_eq!(changes(&accident.command("log", &["--op=update", "--no-columns"]).text()), [lines[0]; 3]);
        assert!(accident.command("log", &["--json"]).text().contains(r#""updated_columns":["n","A b"]"#));
    }
}

#[test]
fn other_ddl_is_named() {
    let statements = [
        ("CREATE SCHEMA s", "schema s: created"),
        ("CREATE TYPE s.mood AS ENUM ('a')", "type s.mood: created"),
        ("ALTER TYPE s.mood ADD VALUE 'b'", "type s.mood: altered"),
        ("CREATE TYPE pair AS (a int)", "type public.pair: created"),
        ("ALTER TYPE pair ADD ATTRIBUTE b int", "type public.pair: altered"),
        ("CREATE INDEX i ON t (doc)", "index public.i: created"),
        ("ALTER INDEX i RENAME TO j", "index public.j: renamed"),
        ("TRUNCATE t", "public.t: truncated"),
        ("VACUUM FULL t; CREATE TEMP TABLE x (id serial UNIQUE); DROP INDEX j", "index public.j: dropped"),
        ("ALTER TABLE t ADD CONSTRAINT c CHECK (id > 0)", "constraint c on public.t: created"),
        ("ALTER TABLE t DROP CONSTRAINT t_pkey", "public.t: altered; constraint t_pkey on public.t: dropped"),
        ("CREATE VIEW v AS SELECT 1", "view public.v: created"),
        ("CREATE SEQUENCE q", "sequence public.q: created"),
        ("ALTER SEQUENCE q INCREMENT 2", "sequence public.q: altered"),
        ("CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN END'", "function public.f: created"),
        ("CREATE TRIGGER g AFTER INSERT ON t EXECUTE FUNCTION f()", "trigger g on public.t: created"),
        ("DROP SCHEMA s CASCADE", "type s.mood: dropped; schema s: dropped"),
        ("CREATE TABLE u (id int PRIMARY KEY, doc text CHECK (doc > ''))", "public.u: created"),
        ("DROP TABLE t", "public.t: dropped"),
    ];
    for cluster in majors().into_iter().map(default_server).chain([Cluster::newest()]) {
        let accident = Accident::on(&cluster, SETUP, &statements.map(|(sql, _)| format!("{sql};")).concat());
        assert_eq!(
            changes(&accident.command("log", &[]).text()),
            statements.map(|(_, line)| line),
            "on {}",
            cluster.major
        );
        assert_eq!(changes(&accident.command("log", &["--table=t", "--op=ddl"]).text()).len(), 7);
        let object = r#""objects":[{"kind":"constraint","schema":"public","table":"t","name":"c","ddl":"created"}]"#;
        assert!(accident.command("log", &["--json"]).text().contains(object));
    }
}

#[test]
fn all_databases_are_listed_in_turn() {
    let cluster = Cluster::builder(newest().major).wal_level("replica").start();
    let (other, gone) = (cluster.database(), cluster.database());
    let accident = Accident::on(&cluster, SETUP, "INSERT INTO t VALUES (1);");
    let from = cluster.flushed_lsn().to_string();
    accident.database.query("DELETE FROM t");
    other.query("CREATE TABLE elsewhere AS SELECT 1");
    let log = |source: &[&str]| {
        let mut log = walrow();
        log.arg("log").arg(cluster.wal()).args(["--all-databases", "--from", &from]).args(source);
        log
    };
    for source in [["-d", &accident.database.conninfo()], ["--pgdata", cluster.data().to_str().unwrap()]] {
        let text = log(&source).text();
        let (own, others) = text.split_once(&format!("of database {},", other.name)).unwrap();
        assert!([own, others].iter().any(|it| it.contains("public.t: 1 deleted")), "{text}");
        assert!(others.contains("public.elsewhere: created, 1 inserted"), "{text}");
    }
    gone.query("CREATE TABLE t ()");
    cluster.query(&format!("ALTER DATABASE {} ALLOW_CONNECTIONS false", gone.name));
    let (text, said) = log(&["--json", "-d", &accident.database.conninfo()]).exits(3);
    assert!(String::from_utf8(text).unwrap().contains(&format!(r#"]}}],"database":"{}"}}"#, other.name)));
    assert!(said.contains(&format!("transactions of database {} are left out", gone.name)), "{said}");
}
