//! The physical slot: whose it is, what the server takes it for, and when it is made again.

use super::{Follow, Logged, ask_judge, database_on, own_database};
use crate::support::cluster::wait_for;
use crate::support::installation::majors_since;
use crate::support::{Cluster, Run, Running, majors, scratch, walrow};

fn held(cluster: &Cluster) -> String {
    cluster.query_lsn("SELECT restart_lsn FROM pg_replication_slots WHERE slot_name = 'held'")
}

#[test]
fn moving_the_slot_releases_no_commit_that_waits_for_a_standby() {
    for major in majors() {
        let database = database_on(major, "synchronous_standby_names = '*'\nsynchronous_commit = local");
        let (cluster, follow) = (&database.cluster, Follow::new(&database.conninfo(), &["--slot", "held"]));
        follow.up_to_now(cluster).bytes();
        let _waiters = ["on", "remote_write"].map(|level| {
            let sql = format!("SET synchronous_commit = {level}; INSERT INTO parcel (note) VALUES ('{level}')");
            Running(cluster.psql(&database.name).args(["-c", &sql]).spawn().unwrap())
        });
        cluster.wait_until("SELECT count(*) = 2 FROM pg_stat_activity WHERE wait_event = 'SyncRep'");
        for _ in 0..5 {
            cluster.query("CHECKPOINT");
            follow.up_to_now(cluster).bytes();
            assert_eq!(held(cluster), cluster.query_lsn("SELECT redo_lsn FROM pg_control_checkpoint()"));
        }
        assert_eq!(database.query("SELECT count(*) FROM parcel"), "0", "PostgreSQL {major}");
    }
}

#[test]
fn a_slot_is_moved_only_by_the_state_that_made_it_or_took_it() {
    let database = own_database("");
    let (cluster, conninfo) = (&database.cluster, database.conninfo());
    let [slow, fast] = [(); 2].map(|()| Follow::new(&conninfo, &["--slot", "held"]));
    let older = Follow::new(&conninfo, &[]);
    [&slow, &older].iter().for_each(|follow| _ = follow.up_to_now(cluster).bytes());
    let first = held(cluster);
    cluster.query("SELECT pg_switch_wal(); CHECKPOINT");

    let words = ["the slot is not this state's", &first, "--take-slot"];
    for _ in 0..2 {
        fast.up_to_now(cluster).fails(1, &words);
        older.up_to_now(cluster).args(["--slot", "held"]).fails(1, &words);
    }
    let mut serve = walrow();
    serve
        .args(["serve", "-d", &conninfo, "--slot", "held", "--listen", "127.0.0.1:0", "--state"])
        .arg(scratch("serve"));
    assert!(Logged::spawn(&mut serve).exits(1).contains(words[0]));
    assert_eq!(held(cluster), first);

    fast.up_to_now(cluster).arg("--take-slot").bytes();
    fast.up_to_now(cluster).bytes();
    assert_ne!(held(cluster), first);
    Logged::spawn(serve.arg("--take-slot")).until_logged("listening");
}

#[test]
fn a_slot_that_holds_nothing_or_is_from_version_0_1_needs_no_taking() {
    let database = own_database("");
    let (cluster, follow) = (&database.cluster, Follow::new(&database.conninfo(), &["--slot", "held"]));
    cluster.query("SELECT pg_create_physical_replication_slot('held')");
    follow.up_to_now(cluster).bytes();
    assert_eq!(held(cluster), follow.status("restart_lsn"));

    std::fs::remove_file(follow.state().join("physical-slot")).unwrap();
    cluster.query("CHECKPOINT");
    follow.up_to_now(cluster).bytes();
    assert_eq!(held(cluster), follow.status("restart_lsn"));
}

const LOST: &str = "SELECT wal_status = 'lost' FROM pg_replication_slots WHERE slot_name = 'held'";

#[test]
fn a_slot_that_was_invalidated_for_its_size_is_made_again() {
    for major in majors_since(13) {
        let archive = scratch("archive");
        let conf =
            format!("archive_mode = on\narchive_command = 'cp %p {}'\nmax_slot_wal_keep_size = 1MB", archive.display());
        let database = database_on(major, &conf);
        let cluster = &database.cluster;
        let follow = Follow::new(&database.conninfo(), &["--slot", "held", archive.to_str().unwrap()]);
        follow.up_to_now(cluster).bytes();
        database.query(&"INSERT INTO parcel (note) VALUES ('missed'); SELECT pg_switch_wal();".repeat(4));
        cluster.wait_until("SELECT count(*) = 0 FROM pg_ls_archive_statusdir() WHERE name LIKE '%.ready'");
        cluster.query("CHECKPOINT");
        assert_eq!(cluster.query(LOST), "t");

        let log = follow.up_to_now(cluster).exits(0).1;
        assert!(log.contains("invalidated slot held"), "{log}");
        assert_eq!([cluster.query(LOST), held(cluster)], ["f".into(), follow.status("restart_lsn")]);
        assert_eq!(String::from_utf8(follow.output()).unwrap().matches("missed").count(), 4);
    }
}

#[test]
fn a_slot_that_was_invalidated_for_being_idle_is_made_again() {
    let database = database_on(majors_since(18)[0], "idle_replication_slot_timeout = 1s\nwal_keep_size = 1GB");
    let (cluster, follow) =
        (&database.cluster, Follow::new(&database.conninfo(), &["-f", "test_decoding", "--slot", "held"]));
    follow.up_to_now(cluster).bytes();
    wait_for("the slot to be lost", || cluster.query(&format!("CHECKPOINT; {LOST}")) == "t");
    super::create_judge(&database);
    database.query("INSERT INTO parcel (note) VALUES ('one')");
    let expected = ask_judge(&database);
    follow.up_to_now(cluster).bytes();
    assert_eq!([cluster.query(LOST), held(cluster)], ["f".into(), follow.status("restart_lsn")]);
    follow.assert_is(&expected);
}
