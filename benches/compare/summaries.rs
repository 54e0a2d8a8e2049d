//! A first and a second question to 2 GB of gzipped archive.

use std::fs;
use std::process::Command;

use crate::measure::{best, cluster, heading, megabytes, newest, once};
use crate::support::segments::Segments;
use crate::support::{Case, Run, scratch, walrow};

/// 200 rounds of 100 small transactions and a large one, with an accident half-way.
const LOAD: &str = "
    CREATE TABLE orders (id bigint PRIMARY KEY, note text); CREATE TABLE prices AS SELECT g FROM generate_series(1, 100) g;
    CHECKPOINT;
    -- start
    DO $$ BEGIN FOR round IN 1..200 LOOP
        FOR i IN 1..100 LOOP INSERT INTO orders VALUES (-round * 1000 - i, 'small'); COMMIT; END LOOP;
        INSERT INTO orders SELECT round * 100000 + g, repeat(md5(g::text), 8) FROM generate_series(1, 28000) g; COMMIT;
        IF round = 100 THEN UPDATE prices SET g = 0; COMMIT; END IF;
    END LOOP; END $$;
    SELECT pg_switch_wal();";

pub fn run() {
    let cluster = cluster(newest()).wal_level("replica").conf("max_wal_size = 1GB").conf("wal_keep_size = 4GB");
    let wal = Case::new(LOAD).record_in(cluster.start().database());
    let (archive, cache) = (Segments::copy(&wal), scratch("cache"));
    archive.cut(wal.to, true);
    let files = |folder| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    Command::new("gzip").arg("-1").args(files(&archive.folder)).bytes();
    let ask = |question: &[&str]| {
        let mut command = walrow();
        command.args(question).arg(&archive.folder).args(["-d", &wal.database.conninfo()]);
        command.args([format!("--from={}", wal.from), format!("--to={}", wal.to)]);
        command
    };
    once(ask(&["log"]).arg("--cache").arg(&cache)).unwrap();

    heading(&["question", "with --no-cache s", "first s", "after a log s", "ratio"]);
    let xid = format!("--xid={}", wal.database.query("SELECT xmin FROM prices LIMIT 1"));
    for question in [&["log"][..], &["log", "--table=prices"], &["undo", &xid], &["undo", "--table=prices"]] {
        let [without, first] = [&["--no-cache"][..], &[]].map(|flags| once(ask(question).args(flags)).unwrap().seconds);
        let second = best(ask(question).arg("--cache").arg(&cache)).seconds;
        println!("| {} | {without:.2} | {first:.2} | {second:.3} | {:.3} |", question.join(" "), second / first);
    }
    let size: u64 = files(&cache).map(|path| fs::metadata(path).unwrap().len()).sum();
    println!("\n{} MB of WAL have {} MB of summaries.", megabytes(&wal), size >> 20);
}
