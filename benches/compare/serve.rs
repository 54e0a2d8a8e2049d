//! Several consumers of one stretch of WAL: on as many real slots, and through `walrow serve`.

use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::time::Instant;

use wait4::Wait4;

use crate::measure::{cluster, heading, newest, workload};
use crate::support::builder::free_port;
use crate::support::cluster::wait_for;
use crate::support::recording::Recording;
use crate::support::{Cluster, Run, scratch, walrow};

pub fn run() {
    heading(&["consumers", "slots: server CPU s", "wall s", "walrow: server CPU s", "own CPU s", "wall s"]);
    let wal = workload("oltp").published().record_in(cluster(newest()).tcp().start().database());
    let (database, direct) = (&wal.database, wal.database.conninfo());
    let on_port = |port| format!("host=127.0.0.1 port={port} user=postgres dbname={}", database.name);
    for count in [1, 2, 4, 8] {
        let (state, port) = (scratch("state"), free_port());
        let names: Vec<_> = (0..count).map(|index| format!("consumer_{index}_of_{count}")).collect();
        for name in &names {
            database.query(&format!("SELECT pg_copy_logical_replication_slot('{}', '{name}')", wal.slot("pgoutput")));
            let create = ["slot", "create", name, "-d", &direct, "--from", &wal.from.to_string(), "--state"];
            walrow().args(create).arg(&state).bytes();
        }

        let before = server_seconds(&database.cluster);
        let real_wall = consume(&wal, &on_port(database.cluster.port), &names);
        let between = server_seconds(&database.cluster);

        let mut serve = walrow();
        serve.args(["serve", "-d", &direct, "--listen", &format!("127.0.0.1:{port}"), "--state"]).arg(&state);
        let mut serve = serve.stderr(Stdio::null()).spawn().unwrap();
        wait_for("walrow to listen", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        let wall = consume(&wal, &on_port(port), &names);
        serve.kill().unwrap();
        let usage = serve.wait4().unwrap().rusage;
        let (real, upstream) = (between - before, server_seconds(&database.cluster) - between);
        let own = (usage.utime + usage.stime).as_secs_f64();
        println!("| {count} | {real:.2} | {real_wall:.2} | {upstream:.2} | {own:.2} | {wall:.2} |");
    }
}

/// The time until a pg_recvlogical on each slot has had it all.
fn consume(wal: &Recording, conninfo: &str, slots: &[String]) -> f64 {
    let began = Instant::now();
    std::thread::scope(|scope| {
        for slot in slots {
            let mut consumer = wal.database.cluster.command("pg_recvlogical");
            consumer.args(["-d", conninfo, "-S", slot, "--start", "--no-loop", "-E", &wal.to.to_string()]);
            consumer.args([
                "-o",
                "proto_version=1",
                "-o",
                "publication_names=everything",
                "-f",
                "/dev/null",
                "-F",
                "0",
            ]);
            scope.spawn(move || consumer.bytes());
        }
    });
    began.elapsed().as_secs_f64()
}

/// The CPU time of the server's finished processes, once its WAL senders are among them. Only Linux tells it so.
fn server_seconds(cluster: &Cluster) -> f64 {
    cluster.wait_until("SELECT count(*) = 0 FROM pg_stat_replication");
    let pid = std::fs::read_to_string(cluster.data().join("postmaster.pid")).unwrap();
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", pid.lines().next().unwrap())).unwrap();
    // cutime and cstime.
    let ticks: f64 = stat.split(' ').skip(15).take(2).map(|ticks| ticks.parse::<f64>().unwrap()).sum();
    ticks / Command::new("getconf").arg("CLK_TCK").text().parse::<f64>().unwrap()
}
