//! What the other ways of reading cost, beside a plain decode and beside `pg_waldump` and `zstd`.

use std::fs;
use std::process::Command;

use crate::measure::{WORKLOADS, best, cluster, heading, newest, once, workload};
use crate::support::recording::Recording;
use crate::support::segments::Segments;
use crate::support::{Run, Seed, scratch};

fn range(wal: &Recording) -> [String; 4] {
    ["--from".into(), wal.from.to_string(), "--to".into(), wal.to.to_string()]
}

/// Decoding a zstd archive, over `zstd -d` of its files plus decoding the plain ones.
fn archive(wal: &Recording, plain: f64) -> f64 {
    let segments = Segments::copy(wal);
    let files = || fs::read_dir(&segments.folder).unwrap().map(|entry| entry.unwrap().path());
    Command::new("zstd").args(["-q", "--rm"]).args(files()).bytes();
    let unpack =
        once(Command::new("zstd").arg("-d").args(files()).arg("--output-dir-flat").arg(scratch("plain"))).unwrap();
    best(segments.decode(wal).args(range(wal))).seconds / (unpack.seconds + plain)
}

pub fn run() {
    heading(&[
        "workload",
        "test_decoding s",
        "json s",
        "--old-rows s",
        "at replica s",
        "quiet --table s",
        "log s",
        "inspect --summary=kind s",
        "inspect --summary s",
        "pg_waldump --stats s",
        "zstd archive, ratio",
    ]);
    for name in WORKLOADS {
        let record = |level| {
            // That makes a checkpoint every 32 MB.
            let cluster = cluster(newest()).wal_level(level).conf("min_wal_size = 32MB");
            let database = cluster.conf("max_wal_size = 64MB").start().database();
            database.query("CREATE TABLE quiet ()");
            workload(name).record_in(database)
        };
        let (wal, replica) = (record("logical"), record("replica"));
        let decode =
            |wal: &Recording, format, flags: &[&str]| best(wal.decode(Seed::Live, format, &[]).args(flags)).seconds;
        let other =
            |command, flags: &[&str]| best(wal.source(command, Seed::Live).args(range(&wal)).args(flags)).seconds;
        // pg_waldump may trip over a blank segment that was made ahead of need.
        let written = Segments::copy(&wal);
        written.cut(wal.to, true);
        let mut waldump = wal.database.cluster.command("pg_waldump");
        waldump.args(["--stats", "-s", &wal.from.to_string(), "-e", &wal.to.to_string(), "-p"]).arg(&written.folder);
        let plain = decode(&wal, "test_decoding", &[]);
        let figures = [
            plain,
            decode(&wal, "json", &[]),
            decode(&wal, "test_decoding", &["--old-rows"]),
            decode(&replica, "test_decoding", &[]),
            decode(&wal, "test_decoding", &["--table=quiet"]),
            other("log", &[]),
            other("inspect", &["--summary=kind"]),
            other("inspect", &["--summary"]),
            best(&mut waldump).seconds,
            archive(&wal, plain),
        ];
        println!("| {name} | {} |", figures.map(|figure| format!("{figure:.3}")).join(" | "));
    }
}
