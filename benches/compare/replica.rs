//! The PostgreSQL sink catching up, beside a real subscription to the same WAL.

use std::time::Instant;

use crate::measure::{cluster, heading, newest, once};
use crate::support::database::Database;
use crate::support::{Run, scratch, walrow};

fn contents(database: &Database) -> String {
    database.query(
        "SELECT format('SELECT count(*), sum(hashtext(t::text)) FROM %I t', tablename) FROM pg_tables
         WHERE schemaname = 'public' ORDER BY tablename \\gexec",
    )
}

pub fn run() {
    heading(&["workload", "subscription s", "walrow s", "ratio"]);
    for name in ["oltp", "bulk"] {
        let script =
            std::fs::read_to_string(format!("{}/benches/workloads/{name}.sql", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let (tables, changes): (Vec<_>, Vec<_>) = script.lines().partition(|line| line.starts_with("CREATE TABLE"));
        // Both commit to disk as a server does by default.
        let [source, targets] =
            [(); 2].map(|()| cluster(newest()).conf("fsync = on").conf("max_wal_size = 4GB").start());
        let [source, subscriber, replica] = [&source, &targets, &targets].map(|cluster| cluster.database());
        [&source, &subscriber, &replica].into_iter().for_each(|database| drop(database.query(&tables.join("\n"))));
        source.query("CREATE PUBLICATION everything FOR ALL TABLES");
        subscriber.query(&format!(
            "CREATE SUBSCRIPTION s CONNECTION '{}' PUBLICATION everything WITH (enabled = off, copy_data = off)",
            source.conninfo()
        ));
        let (state, sink) = (scratch("state"), format!("postgresql://?{}", replica.conninfo().replace(' ', "&")));
        let follow = || {
            let mut follow = walrow();
            follow
                .args(["follow", "-d", &source.conninfo(), "--slot", "walrow", "--sink", &sink, "--state"])
                .arg(&state);
            follow.args(["--to", &source.cluster.flushed_lsn().to_string()]);
            follow
        };
        follow().bytes();
        source.query(&changes.join("\n"));
        let end = source.cluster.flushed_lsn();
        source.query("CHECKPOINT");

        let ours = once(&mut follow()).unwrap().seconds;
        subscriber.query("CHECKPOINT; ALTER SUBSCRIPTION s ENABLE");
        // The launcher may take seconds to start the worker, which is not counted.
        let wait = |test: &str| {
            source.query(&format!("DO $$ BEGIN LOOP PERFORM pg_stat_clear_snapshot(); EXIT WHEN {test}; PERFORM pg_sleep(0.01); END LOOP; END $$"));
        };
        wait("EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = 's' AND active)");
        let began = Instant::now();
        wait(&format!(
            "EXISTS (SELECT FROM pg_stat_replication WHERE application_name = 's' AND write_lsn >= '{end}')"
        ));
        let theirs = began.elapsed().as_secs_f64();
        let expected = contents(&source);
        assert_eq!(contents(&replica), expected);
        crate::support::cluster::wait_for("the subscription", || contents(&subscriber) == expected);
        println!("| {name} | {theirs:.2} | {ours:.2} | {:.1} |", theirs / ours);
    }
}
