//! Slots and their streams, beside real ones.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use super::{LEDGER, Running, Serve, await_writes, client, receive, writers};
use crate::support::cluster::wait_for;
use crate::support::database::Database;
use crate::support::process::command;
use crate::support::{Cluster, Run, majors};

const REPLICATION: &str = "replication=database";
const ROWS: &str = r"INSERT INTO t VALUES ('2020-02-03 04:05+00', '1 day 2 hours', 0.1234567890123, '\x00ff')";

/// The end of a commit in this database, at which pg_recvlogical stops at once.
fn end_of(source: &Database) -> walrow::Lsn {
    source.query("INSERT INTO marks DEFAULT VALUES; SELECT pg_current_wal_lsn()").parse().unwrap()
}

fn two_slots(source: &Database, serve: &Serve, name: &str, plugin: &str) {
    for conninfo in [source.conninfo(), serve.conninfo(source)] {
        let arguments = ["-d", &conninfo, "-S", name, "-P", plugin, "--create-slot"];
        client(source.cluster.major, "pg_recvlogical").args(arguments).bytes();
    }
}

#[test]
fn pg_recvlogical_gets_what_a_real_slot_gives_across_a_kill() {
    let majors = majors();
    for major in std::collections::BTreeSet::from([majors[0], majors[majors.len() - 1]]) {
        let source = Cluster::builder(major).start().database();
        source.query("CREATE TABLE t (at timestamptz, i interval, f float8, b bytea); CREATE TABLE marks ()");
        let mut serve = Serve::new(&source, "");
        two_slots(&source, &serve, "s", "test_decoding");
        for settings in
            ["", "-c DateStyle=German -c TimeZone=Asia/Tokyo -c extra_float_digits=-9 -c bytea_output=escape"]
        {
            source.query(ROWS);
            let end = end_of(&source);
            let [real, ours] = [source.conninfo(), serve.conninfo(&source)]
                .map(|conninfo| receive(major, &conninfo, "s", end).env("PGOPTIONS", settings).text());
            assert_eq!((&ours, real.matches("table public.t: INSERT").count()), (&real, 1));
            serve.await_active("s", false);
            serve.kill_and_restart();
        }
    }
}

#[test]
fn needs_wal2json_to_get_what_a_real_slot_gives() {
    let source = Cluster::builder(Cluster::with_library("wal2json").major).start().database();
    source.query("CREATE TABLE t (at timestamptz, i interval, f float8, b bytea); CREATE TABLE marks ()");
    let serve = Serve::new(&source, "");
    two_slots(&source, &serve, "s", "wal2json");
    source.query(ROWS);
    let end = end_of(&source);
    let [real, ours] = [source.conninfo(), serve.conninfo(&source)]
        .map(|conninfo| receive(serve.major, &conninfo, "s", end).args(["-o", "format-version=2"]).text());
    assert_eq!((&ours, real.lines().count()), (&real, 6));
}

#[test]
fn needs_psycopg2_to_get_what_a_real_slot_gives_across_a_kill() {
    const CONSUMER: &str = "
import sys, psycopg2.extras as extras
cursor = extras.LogicalReplicationConnection(sys.argv[1]).cursor()
if sys.argv[2] == 'create':
    sys.exit(cursor.create_replication_slot('s', output_plugin='pgoutput'))
start, end = map(int, sys.argv[2].split())
cursor.execute('SET TimeZone = -3')
cursor.start_replication('s', start_lsn=start, options={'proto_version': 1, 'publication_names': 'p'})
def take(message):
    if message.payload[:1] != b'R':
        print(message.data_start, message.payload)
    if message.payload[:1] == b'C' and message.data_start >= end:
        cursor.send_feedback(flush_lsn=message.data_start, force=True)
        raise extras.StopReplication
try:
    cursor.consume_stream(take)
except extras.StopReplication:
    cursor.connection.close()";
    let source = Cluster::builder(*majors().last().unwrap()).start().database();
    source.query(&format!("{LEDGER}; CREATE PUBLICATION p FOR ALL TABLES"));
    let mut serve = Serve::new(&source, "");
    let both = |serve: &Serve, step: &str| {
        [source.conninfo(), serve.conninfo(&source)].map(|conninfo| {
            command("timeout").args(["100", "/usr/bin/python3", "-c", CONSUMER, &conninfo, step]).text()
        })
    };
    both(&serve, "create");
    let _writing = writers(&source);
    // A real slot too can miss the feedback of a client that hangs up in mid-stream, so the client names its position.
    let mut start = "0".to_owned();
    for _ in 0..2 {
        await_writes(&source);
        let [real, ours] = both(&serve, &format!("{start} {}", source.cluster.flushed_lsn().0));
        start = real.lines().last().and_then(|commit| commit.split(' ').next()).unwrap().into();
        assert!(ours == real && real.lines().count() > 50, "{real}\n\n{ours}");
        serve.await_active("s", false);
        serve.kill_and_restart();
    }
}

#[test]
fn an_exported_snapshot_and_its_slot_have_each_row_once() {
    let source = Cluster::builder(*majors().last().unwrap()).start().database();
    source.query(&format!("{LEDGER}; CREATE TABLE marks ()"));
    let standby = Database { cluster: source.cluster.standby(), name: source.name.clone() };
    let serves = [&source, &standby].map(|upstream| (upstream, Serve::new(upstream, "")));
    let writing = writers(&source);
    let mut copies = Vec::new();
    for (index, (upstream, serve)) in serves.iter().cycle().take(6).enumerate() {
        let mut psql = serve.psql(upstream, REPLICATION, &[]);
        let mut psql = Running(psql.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        let create = format!("CREATE_REPLICATION_SLOT s{index} LOGICAL test_decoding;");
        writeln!(psql.0.stdin.as_ref().unwrap(), "{create}").unwrap();
        let answer = BufReader::new(psql.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let copied = upstream.query(&format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ; SET TRANSACTION SNAPSHOT '{}'; SELECT count(*) FROM ledger",
            answer.split('|').nth(2).unwrap()
        ));
        copies.push((index, serve, copied.parse::<usize>().unwrap()));
    }
    drop(writing);
    source.cluster.wait_until("SELECT count(*) = 0 FROM pg_stat_activity WHERE application_name = 'pgbench'");
    let (end, rows) = (end_of(&source), source.query("SELECT count(*) FROM ledger"));
    for (index, serve, copied) in copies {
        let changes = receive(serve.major, &serve.conninfo(&source), &format!("s{index}"), end).text();
        let count = |action| changes.matches(&format!("public.ledger: {action}")).count();
        assert_eq!((copied + count("INSERT") - count("DELETE")).to_string(), rows, "slot {index}");
    }
}

#[test]
fn a_slot_starts_in_the_past_moves_both_ways_and_goes() {
    let source = Cluster::newest().database();
    source.query("CREATE TABLE t (a int); CREATE TABLE marks ()");
    let places = [1, 2, 3].map(|row| {
        let before = source.cluster.flushed_lsn();
        source.query(&format!("INSERT INTO t VALUES ({row})"));
        before
    });
    let (end, serve) = (end_of(&source), Serve::new(&source, ""));
    let rows = || {
        let changes = receive(serve.major, &serve.conninfo(&source), "s", end).text();
        serve.await_active("s", false);
        changes.lines().filter_map(|line| line.strip_prefix("table public.t: INSERT: a[integer]:")).collect::<String>()
    };
    serve.slot(&format!("create s --plugin test_decoding --from {}", places[1])).bytes();
    assert_eq!(rows(), "23");
    for (place, expected) in [(places[0], "123"), (places[2], "3")] {
        serve.slot(&format!("move s --from {place}")).bytes();
        assert_eq!(rows(), expected);
    }
    serve.slot("create s").fails(1, &["already exists"]);
    serve.slot("create t --plugin json").fails(1, &["no output plugin"]);
    serve.slot("create t --from FF/0").fails(2, &["past the end"]);
    serve.slot("drop ../slots/s").fails(1, &["is invalid"]);
    let escape = r#"CREATE_REPLICATION_SLOT "../s" LOGICAL pgoutput"#;
    serve.psql(&source, REPLICATION, &[escape]).fails(1, &["is invalid"]);
    serve.slot("drop s").bytes();
    serve.slot("drop s").fails(1, &["does not exist"]);
    assert_eq!(std::fs::read_dir(serve.folder.join("slots")).unwrap().count(), 0);
}

#[test]
fn a_slot_is_private_and_damage_to_it_is_named_and_loses_nothing() {
    let source = Cluster::builder(*majors().last().unwrap()).start().database();
    source.query("CREATE TABLE marks ()");
    let mut serve = Serve::new(&source, "");
    serve.slot("create s --plugin test_decoding").bytes();
    assert_eq!(command("find").arg(serve.folder.join("slots")).args(["-perm", "/077"]).text(), "");
    let (end, file) = (end_of(&source), serve.folder.join("slots/s/slot"));
    let sound = std::fs::read(&file).unwrap();
    std::fs::write(&file, &sound[..sound.len() / 2]).unwrap();
    serve.kill_and_restart();

    let words = [file.to_str().unwrap(), "checksum is wrong", "walrow slot drop"];
    let mut stream = receive(serve.major, &serve.conninfo(&source), "s", end);
    stream.fails(1, &words);
    serve.slot("list").fails(1, &words);
    // A client that did not see its slot would make another.
    serve.psql(&source, "", &["SELECT * FROM pg_replication_slots"]).fails(2, &words);
    serve.psql(&source, REPLICATION, &["CREATE_REPLICATION_SLOT s LOGICAL test_decoding"]).fails(1, &words);
    std::fs::write(&file, sound).unwrap();
    assert!(stream.text().contains("table public.marks: INSERT"));
}

#[test]
fn a_client_that_stops_reading_is_dropped_after_wal_sender_timeout() {
    let source = Cluster::newest().database();
    let serve = Serve::new(&source, "");
    serve.slot("create s --plugin test_decoding").bytes();
    let mut receive = source.cluster.command("pg_recvlogical");
    receive.args(["-d", &serve.conninfo(&source), "-S", "s", "--start", "--no-loop", "-f", "-"]);
    let client = Running(receive.env("PGOPTIONS", "-c wal_sender_timeout=2s").stdout(Stdio::null()).spawn().unwrap());
    wait_for("the stream", || serve.log().contains("streams from"));
    kill_process(Pid::from_child(&client.0), Signal::STOP).unwrap();
    wait_for("the timeout", || serve.log().contains("has not replied"));
    serve.await_active("s", false);
}

#[test]
fn a_temporary_slot_ends_with_its_session() {
    let source = Cluster::newest().database();
    let serve = Serve::new(&source, "");
    let list = "SELECT slot_name, temporary, active, database FROM pg_replication_slots WHERE plugin > ''";
    let create = "CREATE_REPLICATION_SLOT t TEMPORARY LOGICAL pgoutput NOEXPORT_SNAPSHOT";
    let alter = "ALTER_REPLICATION_SLOT t (FAILOVER true);";
    let shown = serve.psql(&source, REPLICATION, &[create, alter, list]).text();
    assert_eq!(shown.lines().last().unwrap(), format!("t|t|t|{}", source.name));
    wait_for("the slot to go", || serve.psql(&source, "", &[list]).text().is_empty());
}

#[test]
fn a_slow_consumer_holds_up_no_other_and_keeps_its_slot_to_itself() {
    let source = Cluster::builder(*majors().last().unwrap()).start().database();
    source.query("CREATE TABLE t (a text); ALTER TABLE t ALTER a SET STORAGE PLAIN; CREATE TABLE marks ()");
    let serve = Serve::new(&source, "");
    for name in ["slow", "fast"] {
        serve.slot(&format!("create {name} --plugin test_decoding")).bytes();
    }
    // More than the sockets hold, and more than a shared stream remembers.
    source.query(&"INSERT INTO t SELECT repeat('x', 8000) FROM generate_series(1, 500);".repeat(10));
    let (end, conninfo) = (end_of(&source), serve.conninfo(&source));
    let slow = receive(serve.major, &conninfo, "slow", end).stdout(Stdio::piped()).spawn().unwrap();
    serve.await_active("slow", true);
    let fast = receive(serve.major, &conninfo, "fast", end).bytes();
    receive(serve.major, &conninfo, "slow", end).fails(1, &["is active for PID"]);
    serve.slot("drop slow").fails(1, &["is active"]);
    assert!(fast.len() > 40_000_000 && slow.wait_with_output().unwrap().stdout == fast);
}

#[test]
fn consumers_at_one_position_share_a_decoder_and_one_that_falls_behind_misses_nothing() {
    let source = Cluster::builder(*majors().last().unwrap()).conf("autovacuum = off").start().database();
    source.query("CREATE TABLE t (a text); CREATE TABLE marks (); CREATE PUBLICATION p FOR ALL TABLES; CHECKPOINT");
    let (serve, from) = (Serve::new(&source, "--memory=8MB"), end_of(&source));
    source.query("SELECT pg_create_logical_replication_slot('real', 'pgoutput')");
    let consumers = ["slower", "slow", "fast"].map(|name| {
        serve.slot(&format!("create {name} --plugin pgoutput --from {from}")).bytes();
        name
    });
    let start = |conninfo: &str, name| {
        let mut consumer = receive(serve.major, conninfo, name, walrow::Lsn(from.0 + (1 << 30)));
        Running(
            consumer
                .args(["-o", "proto_version=1", "-o", "publication_names=p"])
                .stdout(Stdio::piped())
                .spawn()
                .unwrap(),
        )
    };
    let read = |mut consumer: Running| {
        let lines = BufReader::new(consumer.0.stdout.take().unwrap()).split(b'\n').map(Result::unwrap);
        lines.take_while(|line| memchr::memmem::find(line, b"the end").is_none()).collect::<Vec<_>>().concat()
    };
    let [slower, slow, fast] = consumers.map(|name| start(&serve.conninfo(&source), name));
    consumers.into_iter().for_each(|name| serve.await_active(name, true));
    let fast = std::thread::scope(|scope| {
        let fast = scope.spawn(|| read(fast));
        for round in 0..12 {
            let rows = "INSERT INTO t SELECT repeat('x', 900) || g FROM generate_series(1, 1500) g";
            source.query(&format!("{rows}; ALTER TABLE t ADD c{round} int; {rows}; CHECKPOINT"));
        }
        source.query("INSERT INTO t VALUES ('the end')");
        fast.join().unwrap()
    });
    let real = read(start(&source.conninfo(), "real"));
    assert!(real.len() > 30_000_000 && fast == real && read(slow) == real && read(slower) == real);
    assert!(serve.log().contains("a consumer has fallen behind"));
}

#[test]
fn consumers_that_are_caught_up_share_one_physical_stream() {
    let source = Cluster::builder(*majors().last().unwrap()).start().database();
    let serve = Serve::new(&source, "");
    let consumers = ["a", "b", "c"].map(|name| {
        serve.slot(&format!("create {name} --plugin test_decoding")).bytes();
        let mut consumer = source.cluster.command("pg_recvlogical");
        consumer.args(["-d", &serve.conninfo(&source), "-S", name, "--start", "--no-loop", "-f"]);
        let file = serve.folder.join(name);
        (Running(consumer.arg(&file).spawn().unwrap()), file)
    });
    source.query("CREATE TABLE t AS SELECT 1");
    for (_, file) in &consumers {
        wait_for("a commit", || std::fs::read_to_string(file).is_ok_and(|changes| changes.contains("COMMIT")));
    }
    source.cluster.wait_until("SELECT count(*) = 1 FROM pg_stat_replication");
}

#[test]
fn no_slot_is_cut_while_an_earlier_commit_is_still_invisible() {
    let cluster = Cluster::builder(*majors().last().unwrap())
        .conf("synchronous_standby_names = 'absent'\nsynchronous_commit = local")
        .start();
    let source = cluster.database();
    source.query("CREATE TABLE t (a text); CREATE TABLE marks ()");
    let serve = Serve::new(&source, "");
    let mut waiter = cluster.psql(&source.name);
    let _waiter =
        Running(waiter.args(["-c", "SET synchronous_commit = on; INSERT INTO t VALUES ('first')"]).spawn().unwrap());
    let waiters = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
    cluster.wait_until(&format!("SELECT count(*) = 1 {waiters}"));
    // Its commit record is then in an earlier segment, and before the last checkpoint.
    source.query("SELECT pg_switch_wal(); INSERT INTO t VALUES ('second'); CHECKPOINT");

    let copy = [
        "BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ",
        "CREATE_REPLICATION_SLOT s LOGICAL test_decoding USE_SNAPSHOT",
        "SELECT string_agg(a, ' ') FROM t",
    ];
    let copy = serve.psql(&source, REPLICATION, &copy).stdout(Stdio::piped()).spawn().unwrap();
    let retries = "SELECT count(*) = 1 FROM pg_stat_activity WHERE query = 'ROLLBACK'";
    cluster.wait_until(retries);
    cluster.query(&format!("SELECT pg_cancel_backend(pid) {waiters}"));
    let copied = String::from_utf8(copy.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(copied.lines().last(), Some("first second"));
    assert!(!receive(serve.major, &serve.conninfo(&source), "s", end_of(&source)).text().contains("public.t:"));
}

#[test]
fn a_transaction_that_lacks_something_is_never_committed_nor_passed() {
    let builder = Cluster::builder(*majors().last().unwrap()).wal_level("replica").conf("full_page_writes = off");
    let source = builder.start().database();
    source.query(
        "CREATE TABLE marks (); CREATE TABLE t (id int PRIMARY KEY, n int, pad text);
         INSERT INTO t VALUES (1, 0, 'padding'), (2, 0, 'padding')",
    );
    source.cluster.restart();
    let serve = Serve::new(&source, "");
    for (name, change, said) in [
        ("updated", "UPDATE t SET n = 1 WHERE id = 1", "public.t are left out"),
        ("deleted", "DELETE FROM t WHERE id = 2", "public.t lack their old row"),
    ] {
        serve.slot(&format!("create {name} --plugin test_decoding")).bytes();
        source.query("INSERT INTO marks DEFAULT VALUES");
        let past = source.query(&format!("{change}; SELECT pg_current_wal_lsn()"));
        let end = end_of(&source);
        let attempt = || receive(source.cluster.major, &serve.conninfo(&source), name, end);
        for _ in 0..2 {
            let (changes, error) = attempt().exits(1);
            let commits = String::from_utf8(changes).unwrap().matches("COMMIT").count();
            assert!(error.contains(said) && commits <= 1, "{commits} commits, then {error}");
            serve.await_active(name, false);
        }
        serve.slot(&format!("move {name} --from {past}")).bytes();
        assert_eq!(attempt().text().matches("table public.marks: INSERT").count(), 1);
    }
}
