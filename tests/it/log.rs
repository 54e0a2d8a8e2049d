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
    r#"public.t: 1 inserted, 1 updated, 1 deleted; public.U&"Odd\000Aone": 3 inserted"#,
    "public.t: 2 updated",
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
