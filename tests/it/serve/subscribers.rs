//! Subscribers end with the rows of the source, whatever happens on the way.

use walrow::Lsn;

use super::{DIGEST, LEDGER, Serve, await_writes, writers};
use crate::support::cluster::wait_for;
use crate::support::database::Database;
use crate::support::installation::majors_since;
use crate::support::manual::blocks;
use crate::support::{Cluster, Run, majors};

fn publisher(cluster: &Cluster) -> Database {
    let source = cluster.database();
    source.query(&format!("{LEDGER}; CREATE PUBLICATION everything FOR ALL TABLES"));
    source
}

fn subscribe(cluster: &Cluster, conninfo: &str, name: &str, options: &str) -> Database {
    let target = cluster.database();
    target.query(&format!(
        "{LEDGER}; SET statement_timeout = '100s';
         CREATE SUBSCRIPTION {name} CONNECTION '{conninfo}' PUBLICATION everything WITH ({options})"
    ));
    target
}

fn await_same(source: &Database, target: &Database) {
    wait_for("the same rows", || target.query(DIGEST) == source.query(DIGEST));
}

fn subscribers_keep_up_across_a_kill(source_major: u8, level: &str, subscriber_major: u8) {
    let source = publisher(&Cluster::builder(source_major).wal_level(level).start());
    let subscriber = Cluster::builder(subscriber_major).start();
    let mut serve = Serve::new(&source, "--stream-threshold 64kB");
    let conninfo = serve.conninfo(&source);
    let fresh = subscribe(&subscriber, &conninfo, "fresh", "copy_data = off, two_phase, streaming = off");
    let writing = writers(&source);
    let streaming = if source_major >= 16 && subscriber_major >= 16 { "parallel" } else { "on" };
    let options = format!("binary, two_phase, streaming = {streaming}");
    let copied = subscribe(&subscriber, &conninfo, "copied", &options);
    subscriber.wait_until("SELECT bool_and(subtwophasestate = 'e') FROM pg_subscription");

    let large = "INSERT INTO ledger (note) SELECT repeat('x', 100) FROM generate_series(1, 3000)";
    let mut open = source.session();
    open.run(&format!("BEGIN; {large}; SAVEPOINT a; {large}; ROLLBACK TO a"));
    source.query("BEGIN; INSERT INTO ledger (n) VALUES (99); PREPARE TRANSACTION 'held' ");
    let held = source.query("SELECT transaction FROM pg_prepared_xacts WHERE gid = 'held'");
    subscriber.wait_until(&format!("SELECT count(*) = 2 FROM pg_prepared_xacts WHERE gid LIKE '%\\_{held}'"));
    serve.kill_and_restart();
    await_writes(&source);
    open.run("COMMIT");
    source.query("COMMIT PREPARED 'held'");
    drop(writing);

    await_same(&source, &fresh);
    await_same(&source, &copied);
    assert_eq!(source.query("SELECT count(*) FROM pg_replication_slots WHERE slot_type = 'logical'"), "0");
    fresh.query("DROP SUBSCRIPTION fresh");
    let names = serve.psql(&source, "", &["SELECT slot_name FROM pg_replication_slots WHERE plugin > ''"]).text();
    assert_eq!(names, "copied");
}

#[test]
fn a_subscriber_of_15_keeps_up_with_the_newest_major_across_a_kill() {
    let majors = majors_since(15);
    subscribers_keep_up_across_a_kill(*majors.last().unwrap(), "logical", majors[0]);
}

#[test]
fn the_newest_subscriber_keeps_up_with_a_source_at_wal_level_replica_across_a_kill() {
    let newest = *majors_since(15).last().unwrap();
    subscribers_keep_up_across_a_kill(newest, "replica", newest);
}

#[test]
fn a_subscription_whose_slot_was_dropped_catches_up_and_goes_back_by_the_manuals_steps() {
    let steps = blocks(include_str!("../../../docs/lost-slot.md"), "sql");
    let [find_position, point_at_walrow, convert, make_slot, point_back, drop_slot] = &steps[..] else { panic!() };
    let pointing = |sql: &str, conninfo: &str| sql.replace(sql.split('\'').nth(1).unwrap(), conninfo);
    let major = *majors_since(14).last().unwrap();
    let (source, subscriber) = (publisher(&Cluster::builder(major).start()), Cluster::builder(major).start());
    let target = subscribe(&subscriber, &source.conninfo(), "orders", "copy_data = off");
    let writing = writers(&source);
    await_writes(&target);
    target.query("ALTER SUBSCRIPTION orders DISABLE");
    subscriber.wait_until("SELECT count(pid) = 0 FROM pg_stat_subscription");
    source.cluster.wait_until("SELECT NOT active FROM pg_replication_slots WHERE slot_name = 'orders'");
    source.query("SELECT pg_drop_replication_slot('orders'); CHECKPOINT");
    await_writes(&source);

    let found = target.query(find_position);
    let stopped: Lsn = found.strip_prefix("orders|").unwrap().parse().unwrap();
    let serve = Serve::new(&source, "--slot walrow");
    assert_eq!(serve.slot(&format!("create orders --plugin pgoutput --from {stopped}")).text(), stopped.to_string());
    target.query(&pointing(point_at_walrow, &serve.conninfo(&source)));
    await_writes(&target);
    assert_eq!(source.query(convert), "16/B374D848");

    let made = source.query(make_slot);
    let has_passed =
        format!("SELECT confirmed_flush_lsn >= '{made}' FROM pg_replication_slots WHERE slot_name = 'orders'");
    wait_for("the new slot to be passed", || serve.psql(&source, "", &[&has_passed]).text() == "t");
    target.query(&pointing(point_back, &source.conninfo()));
    source.cluster.wait_until("SELECT active FROM pg_replication_slots WHERE slot_name = 'orders'");
    drop(serve);
    source.cluster.wait_until("SELECT NOT active FROM pg_replication_slots WHERE slot_name = 'walrow'");
    source.query(drop_slot);
    await_writes(&target);
    drop(writing);
    await_same(&source, &target);
}

#[test]
fn a_slot_survives_a_failover_upstream() {
    let major = *majors().last().unwrap();
    let (source, subscriber) = (publisher(&Cluster::builder(major).start()), Cluster::builder(major).start());
    let (primary, standby) = (&source.cluster, source.cluster.standby());
    let hosts = format!("host={},{}", primary.root().display(), standby.root().display());
    let serve = Serve::before(major, &format!("{} {hosts}", source.conninfo()), "--slot walrow");
    let writing = writers(&source);
    let target = subscribe(&subscriber, &serve.conninfo(&source), "orders", "copy_data");
    wait_for("the copy", || target.query("SELECT srsubstate FROM pg_subscription_rel") == "r");
    drop(writing);
    standby.catch_up(primary);
    primary.stop();
    standby.promote();

    let promoted = Database { cluster: standby.clone(), name: source.name.clone() };
    promoted.query("INSERT INTO ledger (note) VALUES ('on the new primary')");
    await_same(&promoted, &target);
    standby.wait_until("SELECT count(*) = 1 FROM pg_replication_slots WHERE slot_name = 'walrow'");
}
