//! One table out of a pgBackRest repository, beside `pgbackrest restore`; and `verify`, beside `pg_waldump`.

use std::fs;

use crate::measure::{best, bytes_read, cluster, heading, once};
use crate::support::files::{entries, name, size};
use crate::support::pgbackrest::PgBackRest;
use crate::support::{scratch, walrow};

/// They make a backup of about 1 GB.
const ROWS: u32 = 7_000_000;

pub fn run() {
    let database = cluster(PgBackRest::major()).wal_level("replica").conf("archive_mode = on").start().database();
    let (cluster, plain) = (&database.cluster, scratch("archive"));
    cluster.archive_with([format!("cp %p {}/%f", plain.display())]);
    let columns = "g AS id, 0 AS n, sha512(int4send(g)) || sha512(int4send(-g)) AS noise";
    for (table, rows) in [("hundredth", ROWS / 100), ("rest", ROWS / 100 * 99)] {
        database.query(&format!(
            "CREATE TABLE {table} AS SELECT {columns} FROM generate_series(1, {rows}) g; VACUUM {table}"
        ));
    }
    cluster.archive_all();

    let cores = std::thread::available_parallelism().unwrap();
    let tool =
        PgBackRest::create(cluster, &format!("compress-type=zst repo1-bundle=y repo1-block=y process-max={cores}"));
    cluster.archive_with([tool.archive_command()]);
    let change = |n: u32| {
        for table in ["hundredth", "rest"] {
            database.query(&format!("UPDATE {table} SET n = {n} WHERE id % 10007 = {n} * 1000"));
        }
    };
    tool.backup("full");
    change(1);
    tool.backup("incr");
    change(2);
    let moment = cluster.flushed_lsn();
    cluster.archive_all();
    cluster.stop();

    let megabytes = |bytes: u64| bytes as f64 / f64::from(1 << 20);
    let mut export = walrow();
    export.arg("export").arg(&tool.root).args(["--database", &database.name, "--table=hundredth"]);
    export.arg(format!("--at={moment}"));
    // The restore stops short of starting a server and replaying the WAL, which the export includes.
    fs::remove_dir_all(cluster.data()).unwrap();
    let (theirs, ours) = (once(tool.command().arg("restore")).unwrap().seconds, best(&mut export).seconds);
    let (stored, read) = (megabytes(size(&tool.backups())), megabytes(bytes_read(&export)));
    heading(&["backups MB", "pgbackrest restore s", "walrow export s", "walrow reads MB", "share of the backups"]);
    println!("| {stored:.0} | {theirs:.2} | {ours:.2} | {read:.1} | {:.1}% |\n", 100.0 * read / stored);

    let segments = Vec::from_iter(entries(&plain).into_iter().filter(|file| name(file).len() == 24));
    let theirs = best(cluster.command("pg_waldump").arg("--stats").args([&segments[0], segments.last().unwrap()]));
    let (theirs, ours) = (theirs.seconds, best(walrow().arg("verify").arg(&plain)).seconds);
    heading(&["WAL MB", "pg_waldump --stats s", "walrow verify s", "times faster"]);
    println!("| {:.0} | {theirs:.2} | {ours:.2} | {:.1} |", megabytes(size(&plain)), theirs / ours);
}
