//! The promotion of a standby.

use super::{Follow, ask_judge, create_judge, database_on, own_database};
use crate::support::database::Database;
use crate::support::{Cluster, Run, majors};

/// The same database on a standby, and the connection string that names both servers.
fn with_standby(database: &Database) -> (Database, String) {
    let standby = database.cluster.standby();
    let hosts = format!("{},{}", database.cluster.root().display(), standby.root().display());
    let both = format!("host={hosts} user=postgres dbname={}", database.name);
    (Database { cluster: standby, name: database.name.clone() }, both)
}

/// Promotes, writes, and returns what a slot on the new primary gives.
fn promote_and_write(new: &Database) -> Vec<u8> {
    new.cluster.promote();
    create_judge(new);
    new.query("ALTER TABLE parcel ADD sent date; SELECT pg_switch_wal(); INSERT INTO parcel (note) VALUES ('new')");
    ask_judge(new)
}

/// Leaves the standby running, with no more WAL than it has now.
fn cut_off(standby: &Cluster, primary: &Cluster) {
    standby.catch_up(primary);
    standby.query("ALTER SYSTEM SET primary_conninfo = ''");
    standby.restart();
}

#[test]
fn it_follows_a_promotion_and_makes_its_slot_again() {
    let all = majors();
    for major in std::collections::BTreeSet::from([all[0], all[all.len() - 1]]) {
        let old = database_on(major, "");
        let (new, both) = with_standby(&old);
        let on_both = Follow::judged(&old, &both, &["--slot", "held"]);
        let on_standby = Follow::new(&new.conninfo(), &["-f", "test_decoding"]);
        let stopped = Follow::new(&both, &["-f", "test_decoding"]);
        stopped.up_to_now(&old.cluster).bytes();
        new.cluster.catch_up(&old.cluster);
        let mut runs = [&on_both, &on_standby].map(|follow| (follow, follow.spawn()));
        runs.iter_mut().for_each(|(_, running)| running.until_logged("streaming"));

        old.query("INSERT INTO parcel (note) VALUES ('old')");
        let before = ask_judge(&old);
        new.cluster.catch_up(&old.cluster);
        old.cluster.stop();
        let expected = [before, promote_and_write(&new)].concat();
        for (follow, mut running) in runs {
            running.until("the new primary's row", |_| follow.has("'new'"));
            running.terminate();
            follow.assert_is(&expected);
            assert_eq!(follow.status("timeline"), "2");
        }
        assert_eq!(new.query("SELECT count(*) FROM pg_replication_slots WHERE slot_name = 'held'"), "1");
        stopped.up_to_now(&new.cluster).bytes();
        stopped.assert_is(&expected);
    }
}

#[test]
fn it_stops_and_names_the_commits_that_the_new_primary_lacks() {
    let old = own_database("");
    let (new, both) = with_standby(&old);
    let follow = Follow::judged(&old, &both, &[]);
    let mut running = follow.spawn();
    let write = |note| old.query(&format!("INSERT INTO parcel (note) VALUES ('{note}') RETURNING txid_current()"));
    let kept = write("kept");
    cut_off(&new.cluster, &old.cluster);
    let lost = [write("lost"), write("lost too")].map(|xid| format!("transaction {xid},"));
    running.until("the rows", |_| follow.has("'lost too'"));
    old.cluster.crash();
    promote_and_write(&new);

    let log = running.exits(1);
    assert!(lost.iter().all(|xid| log.contains(xid)) && !log.contains(&format!("transaction {kept},")), "{log}");
    follow.command().fails(1, &[&lost[0], &lost[1], "--diverged"]);
    assert!(!follow.has("'new'"));
}

#[test]
fn it_goes_back_to_the_fork_if_it_has_delivered_nothing_from_beyond() {
    let old = own_database("");
    let (new, both) = with_standby(&old);
    let follow = Follow::judged(&old, &both, &[]);
    let mut running = follow.spawn();
    old.query("INSERT INTO parcel (note) VALUES ('old')");
    let before = ask_judge(&old);
    cut_off(&new.cluster, &old.cluster);

    old.query("CHECKPOINT");
    let mut open = old.session();
    open.run("BEGIN; ALTER TABLE parcel DROP note; INSERT INTO parcel VALUES (7)");
    let end = old.cluster.flushed_lsn();
    running.until("the state to pass the fork", |running| {
        running.log().contains("streaming") && follow.status("position").parse::<walrow::Lsn>().unwrap() >= end
    });
    old.cluster.crash();
    let after = promote_and_write(&new);
    running.until("the new primary's row", |_| follow.has("'new'"));
    running.terminate();
    follow.assert_is(&[before, after].concat());
}

#[test]
fn it_stops_if_a_standby_takes_over_without_a_timeline_of_its_own() {
    let old = own_database("");
    let (new, both) = with_standby(&old);
    old.query("CHECKPOINT");
    cut_off(&new.cluster, &old.cluster);
    let follow = Follow::judged(&old, &both, &[]);
    let mut running = follow.spawn();
    old.query("INSERT INTO parcel (note) VALUES ('lost')");
    running.until("the row", |_| follow.has("'lost'\nCOMMIT"));
    old.cluster.crash();

    new.cluster.stop();
    std::fs::remove_file(new.cluster.data().join("standby.signal")).unwrap();
    new.cluster.start();
    new.query("INSERT INTO parcel (note) SELECT 'new' FROM generate_series(1, 1000)");
    assert!(running.exits(1).contains("not what was read there before"));
    follow.command().fails(1, &["not what was read there before"]);
    assert!(!follow.has("'new'"));
}
