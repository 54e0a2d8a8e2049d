//! `walrow doctor`: what it calls recoverable is, and each change that it names cures its finding.

use std::fs;
use std::process::Command;

use serde_json::Value;
use walrow::Lsn;

use crate::repositories::{archiving, copy_to};
use crate::support::cluster::wait_for;
use crate::support::database::feed;
use crate::support::process::give_to_server;
use crate::support::{Cluster, Run, majors, scratch, walrow};

fn doctor(server: &Cluster, role: &str) -> Command {
    let mut doctor = walrow();
    doctor.args(["doctor", "-d", &format!("{} user={role}", server.conninfo("postgres"))]);
    doctor
}

#[track_caller]
fn report(doctor: &mut Command, status: i32) -> Value {
    let report: Value = serde_json::from_slice(&doctor.arg("--json").exits(status).0).unwrap();
    assert_eq!(report["healthy"], status == 0, "{report}");
    report
}

/// Asserts a check's verdict, and returns its finding and its change.
#[track_caller]
fn check<'a>(report: &'a Value, name: &str, verdict: &str) -> [&'a str; 2] {
    let check = report["checks"].as_array().unwrap().iter().find(|check| check["name"] == name).unwrap();
    assert_eq!(check["verdict"], verdict, "{check}");
    ["finding", "change"].map(|key| check[key].as_str().unwrap_or_default())
}

fn from(report: &Value) -> Lsn {
    report["recoverable"]["from_lsn"].as_str().unwrap_or_else(|| panic!("{report}")).parse().unwrap()
}

/// Runs the statements of a change, from the first `word` on.
fn apply(server: &Cluster, change: &str, word: &str) {
    for statement in change[change.find(word).unwrap()..].split_terminator(';') {
        server.query(statement);
    }
}

fn checkpoint(server: &Cluster) -> Lsn {
    server.query("CHECKPOINT");
    server.query("SELECT redo_lsn FROM pg_control_checkpoint()").parse().unwrap()
}

#[test]
fn what_it_calls_recoverable_is_undone_and_it_writes_nothing() {
    for major in majors() {
        let server = Cluster::builder(major).wal_level("replica").conf("autovacuum = off").start();
        server.query("SELECT pg_drop_replication_slot('keep_wal'); CREATE TABLE t AS SELECT generate_series(1, 9) i");
        for _ in 0..3 {
            server.query("UPDATE t SET i = i + 1; SELECT pg_switch_wal()");
            checkpoint(&server);
        }
        let redo = checkpoint(&server);
        server.query("DELETE FROM t");
        let next_xid = || server.query("SELECT txid_snapshot_xmax(txid_current_snapshot())");
        let before = next_xid();
        let found = report(&mut doctor(&server, "postgres"), 0);
        assert_eq!(next_xid(), before);
        assert!(from(&found) <= redo && from(&found).0 >> 24 == redo.0 >> 24, "{found}");
        let mut undo = walrow();
        undo.args(["undo", "-d", &server.conninfo("postgres"), "--from", &from(&found).to_string()]);
        feed(&mut server.psql("postgres"), undo.bytes()).bytes();
        assert_eq!(server.query("SELECT sum(i) FROM t"), "72");

        check(&found, "archiving", "advice");
        apply(&server, check(&found, "retention", "advice")[1], "ALTER");
        server.wait_until("SELECT setting <> '0' FROM pg_settings WHERE name LIKE 'wal_keep_s%'");
        check(&report(&mut doctor(&server, "postgres"), 0), "retention", "ok");
        let text = doctor(&server, "postgres").text();
        assert!(
            text.contains("Recoverable: changes since 20") && text.contains("ok       wal_level: replica"),
            "{text}"
        );
    }
}

#[test]
fn nothing_counts_from_before_page_images_were_back() {
    let server = Cluster::builder(*majors().last().unwrap()).start();
    let standby = server.standby();
    let turned = |value: &str| {
        wait_for("the checkpointer", || {
            checkpoint(&server);
            server.query("SELECT full_page_writes FROM pg_control_checkpoint()") == value
        });
        standby.catch_up(&server);
    };
    apply(&server, "ALTER SYSTEM SET full_page_writes = off; SELECT pg_reload_conf()", "ALTER");
    turned("f");
    let without = server.flushed_lsn();
    // The standby's own setting is still on.
    check(&report(&mut doctor(&standby, "postgres"), 3), "full_page_writes", "problem");
    let found = report(&mut doctor(&server, "postgres"), 3);
    assert!(found["recoverable"].is_null(), "{found}");
    apply(&server, check(&found, "full_page_writes", "problem")[1], "ALTER");
    turned("t");
    for server in [&server, &standby] {
        assert!(from(&report(&mut doctor(server, "postgres"), 0)) >= without);
        assert!(doctor(server, "postgres").text().contains("full_page_writes was off"));
    }
}

#[test]
fn nothing_counts_from_a_time_at_the_minimal_level() {
    for major in majors() {
        let server = Cluster::builder(major).start();
        let minimal = "ALTER SYSTEM SET wal_level = minimal; ALTER SYSTEM SET max_wal_senders = 0";
        apply(&server, &format!("SELECT pg_drop_replication_slot('keep_wal'); {minimal}"), "SELECT");
        server.restart();
        server.query("CREATE TABLE t AS SELECT 1 i");
        let lacking = server.query("SELECT pg_current_wal_lsn()").parse::<Lsn>().unwrap();
        let found = report(doctor(&server, "postgres").arg(server.wal()), 3);
        assert!(found["recoverable"].is_null(), "{found}");
        apply(&server, check(&found, "wal_level", "problem")[1].trim_end_matches(" then restart the server"), "ALTER");
        server.restart();
        checkpoint(&server);
        assert!(from(&report(doctor(&server, "postgres").arg(server.wal()), 0)) >= lacking);
    }
}

#[test]
fn a_role_is_told_which_rights_it_lacks() {
    let server = Cluster::builder(*majors().last().unwrap()).start();
    server.query(r#"CREATE ROLE "night shift" LOGIN; CREATE UNLOGGED TABLE "Carts" (i int)"#);
    let as_role = || doctor(&server, "'night shift'");
    let found = report(&mut as_role(), 0);
    assert!(found["recoverable"].is_null(), "{found}");
    assert!(check(&found, "unlogged", "advice")[0].contains(r#"public."Carts""#));
    check(&found, "catalog", "ok");
    from(&report(as_role().arg(server.wal()), 0));

    server.query("CREATE ROLE rds_superuser");
    assert!(check(&report(&mut as_role(), 3), "replication", "problem")[0].contains("RDS"));
    apply(&server, check(&found, "replication", "advice")[1], "ALTER");
    let has_grant = server.major >= 15;
    if has_grant {
        apply(&server, check(&found, "undo", "advice")[1], "GRANT");
    }
    let found = report(&mut as_role(), 0);
    from(&found);
    check(&found, "replication", "ok");
    check(&found, "undo", if has_grant { "ok" } else { "advice" });

    server.query("REVOKE SELECT ON pg_attribute FROM PUBLIC");
    assert!(check(&report(&mut as_role(), 3), "catalog", "problem")[0].contains("pg_attribute"));
}

#[test]
fn an_archive_reaches_back_to_its_last_hole_and_a_failing_archiver_is_a_problem() {
    let (server, archive) = (archiving(*majors().last().unwrap()).start(), scratch("archive"));
    give_to_server(&archive);
    check(&report(&mut doctor(&server, "postgres"), 3), "archiving", "problem");
    server.archive_with([copy_to(&archive)]);
    server.query("SELECT pg_drop_replication_slot('keep_wal'); CREATE TABLE t (i int)");
    let redo_points = [(); 5].map(|()| {
        server.query("INSERT INTO t VALUES (1)");
        server.archive_all();
        checkpoint(&server)
    });
    let with_archive = || report(doctor(&server, "postgres").arg(&archive), 0);
    let alone = report(&mut doctor(&server, "postgres"), 0);
    check(&alone, "retention", "ok");
    assert!(from(&with_archive()) < redo_points[0] && from(&alone) > redo_points[2], "{alone}");
    let second = server.query(&format!("SELECT pg_walfile_name('{}')", redo_points[1]));
    fs::remove_file(archive.join(second)).unwrap();
    assert_eq!(from(&with_archive()), redo_points[2]);

    server.archive_with(["false secret".into()]);
    wait_for("the archiver to fail", || {
        server.query("INSERT INTO t VALUES (1); SELECT pg_switch_wal()");
        server.query("SELECT failed_count > 0 FROM pg_stat_archiver") == "t"
    });
    let found = report(&mut doctor(&server, "postgres"), 3);
    assert!(check(&found, "archiving", "problem")[0].contains("fails on") && !found.to_string().contains("secret"));
}
