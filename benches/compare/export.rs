//! One table out of a 2 GB cluster: beside a point-in-time restore, and beside the server's own COPY.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use walrow::Lsn;

use crate::measure::{best, cluster, heading, newest, once};
use crate::support::cluster::wait_for;
use crate::support::database::Database;
use crate::support::{Run, scratch, walrow};

fn copy(mut psql: Command, table: &str) -> Command {
    psql.args(["-c", &format!("COPY {table} TO STDOUT (FORMAT csv, HEADER)")]);
    psql
}

/// The seconds to copy the backup, recover it to `moment`, and print the table.
fn restore(database: &Database, backup: &Path, moment: Lsn) -> f64 {
    let (cluster, folder) = (&database.cluster, scratch("restored"));
    let (data, began) = (folder.join("data"), Instant::now());
    Command::new("cp").arg("-a").arg(backup).arg(&data).bytes();
    let settings = format!(
        "restore_command = 'cp {}/%f %p'\nrecovery_target_lsn = '{moment}'\nrecovery_target_action = pause\n\
         unix_socket_directories = '{}'\nlisten_addresses = ''\n",
        cluster.wal().display(),
        folder.display()
    );
    fs::write(data.join("postgresql.auto.conf"), settings).unwrap();
    fs::write(data.join("recovery.signal"), "").unwrap();
    let control = |action: &[&str]| {
        let mut pg_ctl = cluster.command("pg_ctl");
        pg_ctl.under_server_account().args(action).arg("-D").arg(&data).arg("-l").arg(folder.join("log")).bytes()
    };
    control(&["start"]);
    let psql = || {
        let mut psql = cluster.psql(&database.name);
        psql.args(["-d", &format!("{} host={}", database.conninfo(), folder.display())]);
        psql
    };
    wait_for("recovery", || psql().args(["-c", "SELECT pg_is_wal_replay_paused()"]).text() == "t");
    once(&mut copy(psql(), "tenth")).unwrap();
    let seconds = began.elapsed().as_secs_f64();
    control(&["stop", "-m", "immediate"]);
    seconds
}

pub fn run() {
    let database = cluster(newest()).wal_level("replica").conf("wal_keep_size = 4GB").start().database();
    let cluster = &database.cluster;
    let columns =
        "g::bigint AS id, g % 1000 AS n, md5(g::text) AS note, g / 7.0 AS price, now() + g * interval '1 s' AS at";
    for (table, rows) in [("tenth", 2_000_000), ("rest", 20_000_000)] {
        database.query(&format!(
            "CREATE TABLE {table} AS SELECT {columns} FROM generate_series(1, {rows}) g; VACUUM {table}"
        ));
    }
    let backup = cluster.base_backup(&[]);
    database.query("UPDATE tenth SET n = 0 WHERE id <= 100000; UPDATE rest SET n = 0 WHERE id <= 1000000");
    let moment = cluster.flushed_lsn();
    database.query("UPDATE tenth SET n = 1 WHERE id <= 100000");
    database.query("CREATE TABLE later (); SELECT pg_switch_wal(); CHECKPOINT");
    let export = |table: &str| {
        let mut export = walrow();
        export.args(["export", "--database", &database.name, "--table", table]);
        export
    };

    heading(&["job", "PostgreSQL s", "walrow s", "times faster"]);
    let line = |job, theirs: f64, ours: f64| println!("| {job} | {theirs:.2} | {ours:.2} | {:.1} |", theirs / ours);
    let ours = best(export("tenth").arg(cluster.wal()).arg("--backup").arg(&backup).arg(format!("--at={moment}")));
    let theirs = restore(&database, &backup, moment);
    line("2 million rows at a past moment", theirs, ours.seconds);
    let before = ["-d", &database.conninfo(), "--at", &moment.to_string()].map(String::from);
    line("the same with no backup", theirs, best(export("tenth").arg(cluster.wal()).args(before)).seconds);
    let tables = [("tenth", "2 million rows of a data directory"), ("rest", "20 million")];
    let theirs = tables.map(|(table, _)| best(&mut copy(cluster.psql(&database.name), table)).seconds);
    cluster.stop();
    for ((table, job), theirs) in tables.into_iter().zip(theirs) {
        line(job, theirs, best(export(table).arg("--pgdata").arg(cluster.data())).seconds);
    }
}
