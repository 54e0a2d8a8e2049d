//! All that is not replication passes through.

use std::fs;

use super::{Running, Serve, client};
use crate::support::database::feed;
use crate::support::{Cluster, Run, scratch};

#[test]
fn sql_and_copy_pass_both_ways() {
    let source = Cluster::newest().database();
    let serve = Serve::new(&source, "");
    let rows: String = (0..200_000).map(|row| format!("{row}\tpg_replication_slots\n")).collect();
    let statements = ["CREATE TABLE t (a int, b text)", "COPY t FROM STDIN", "COPY t TO STDOUT", "DROP TABLE t"];
    for settings in ["", "replication=database"] {
        assert!(feed(&mut serve.psql(&source, settings, &statements), &rows).bytes() == rows.as_bytes());
    }
    serve.psql(&source, "", &["SELECT 1 / 0"]).fails(1, &["division by zero"]);
    serve.psql(&source, "replication=true", &["IDENTIFY_SYSTEM"]).fails(2, &["only logical replication"]);
}

#[test]
fn a_prepared_statement_sees_the_slots_of_its_moment() {
    let source = Cluster::newest().database();
    let serve = Serve::new(&source, "");
    let (walrow, state) = (env!("CARGO_BIN_EXE_walrow"), serve.folder.display());
    let script = scratch("script").join("sql");
    let sql = format!(
        "SELECT 1 / (count(*) = :made)::int FROM pg_replication_slots WHERE database = current_database();
         \\set made :made + 1
         \\setshell ignored {walrow} slot create :made --state {state} -d \"{}\" | wc -l\n",
        source.conninfo()
    );
    fs::write(&script, sql).unwrap();
    let mut pgbench = client(serve.major, "pgbench");
    pgbench
        .args(["-n", "-M", "prepared", "-t", "3", "-D", "made=0", "-f"])
        .arg(script)
        .arg(serve.conninfo(&source))
        .bytes();
    assert_eq!(serve.slot("list").text().lines().count(), 1 + 3);
}

#[test]
fn a_cancel_request_reaches_the_statement() {
    let source = Cluster::newest().database();
    let serve = Serve::new(&source, "");
    let mut psql = source.cluster.command("psql");
    psql.args(["-X", "-d", &serve.conninfo(&source), "-c", "SELECT pg_sleep(100)"]);
    let mut psql = Running(psql.stderr(std::process::Stdio::piped()).spawn().unwrap());
    source.cluster.wait_until(&format!(
        "SELECT count(*) = 1 FROM pg_stat_activity WHERE datname = '{}' AND wait_event = 'PgSleep'",
        source.name
    ));
    rustix::process::kill_process(rustix::process::Pid::from_child(&psql.0), rustix::process::Signal::INT).unwrap();
    let said = std::io::read_to_string(psql.0.stderr.take().unwrap()).unwrap();
    assert!(said.contains("canceling statement due to user request"), "{said}");
}

#[test]
fn strings_end_where_the_session_takes_them_to() {
    // From 19 on, the setting cannot be turned off.
    let source = Cluster::shared(crate::support::majors()[0].min(18)).database();
    let serve = Serve::new(&source, "");
    serve.slot("create only_in_walrow").bytes();
    let slot = "slot_name FROM pg_replication_slots WHERE database = current_database()";
    let off = format!(r"SELECT 'a\' from pg_replication_slots b', {slot}");
    let on = format!(r"SELECT 'a\', {slot}");
    let set = |value| format!("SET standard_conforming_strings = {value}");
    let from_the_start = "options='-c standard_conforming_strings=off'";
    assert_eq!(
        serve.psql(&source, from_the_start, &[&off, &set("on"), &on, &set("off"), &off]).text(),
        "a' from pg_replication_slots b|only_in_walrow\n\
         a\\|only_in_walrow\n\
         a' from pg_replication_slots b|only_in_walrow"
    );
}
