//! Loads on which the server's decoding slows down far more than its WAL grows, and one that cannot fit in memory.
//!
//! The catalog is from before the load, so that no commit is foreseen and every transaction has to be buffered.

use crate::measure::{best, cluster, heading, megabytes, newest, once, server, workload};
use crate::support::{Case, Seed};

/// Open transactions, each of which the server hands a snapshot for every catalog change.
fn open_transactions(count: usize) -> Case {
    Case::new(&format!(
        "CREATE EXTENSION dblink; CREATE TABLE t (id int);
         -- start
         SELECT dblink_connect('c' || g, format('host=%s dbname=%s user=postgres', current_setting('unix_socket_directories'), current_database())),
                dblink_exec('c' || g, 'BEGIN; INSERT INTO t VALUES (1)') FROM generate_series(1, {count}) g;
         DO $$ BEGIN FOR i IN 1..2000 LOOP CREATE TEMP TABLE passing (id int) ON COMMIT DROP; COMMIT; END LOOP; END $$;
         SELECT dblink_exec('c' || g, 'COMMIT') FROM generate_series(1, {count}) g;"
    ))
}

fn tables(count: usize) -> Case {
    Case::new(&format!(
        "DO $$ BEGIN FOR i IN 1..{count} LOOP EXECUTE format('CREATE TABLE t%s (id int); INSERT INTO t%1$s VALUES (1)', i); END LOOP; END $$"
    ))
}

pub fn run() {
    heading(&["load", "memory", "WAL MB", "server s", "walrow s", "walrow peak MB"]);
    let mut loads = vec![
        ("2 million rows in one transaction".into(), workload("bulk"), &["4GB", "4MB"][..]),
        ("100,000 subtransactions".into(), workload("subxact"), &["4GB", "4MB"]),
    ];
    loads.extend([100, 1000].map(|count| {
        (format!("{count} open transactions, 2,000 temp tables"), open_transactions(count), &["64MB"][..])
    }));
    loads.extend(
        [2000, 8000, 32_000]
            .map(|count| (format!("{count} tables made in one transaction"), tables(count), &["64MB"][..])),
    );
    for (name, case, budgets) in loads {
        let wal = case.seeds(&[Seed::Before]).record_in(
            cluster(newest())
                .conf("max_connections = 1050")
                .conf("max_files_per_process = 4000")
                .conf("max_locks_per_transaction = 256")
                .start()
                .database(),
        );
        for memory in budgets {
            let ours = best(wal.decode(Seed::Before, "test_decoding", &[]).args(["--memory", memory]));
            let theirs = once(&mut server(&wal, "test_decoding", memory))
                .map_or("over 60".into(), |cost| format!("{:.2}", cost.seconds));
            println!(
                "| {name} | {memory} | {} | {theirs} | {:.3} | {} |",
                megabytes(&wal),
                ours.seconds,
                ours.peak_megabytes
            );
        }
    }
}

pub fn memory() {
    heading(&["one transaction of, WAL MB", "memory", "walrow s", "walrow peak MB"]);
    for rows in [500_000, 5_000_000] {
        let case = Case::new(&format!(
            "CREATE TABLE t AS SELECT g, repeat(md5(g::text), 32) FROM generate_series(1, {rows}) g"
        ));
        let wal = case.seeds(&[Seed::Before]).record_in(cluster(newest()).start().database());
        for memory in ["16MB", "256MB"] {
            let cost = best(wal.decode(Seed::Before, "test_decoding", &[]).args(["--memory", memory]));
            println!("| {} | {memory} | {:.2} | {} |", megabytes(&wal), cost.seconds, cost.peak_megabytes);
        }
    }
}
