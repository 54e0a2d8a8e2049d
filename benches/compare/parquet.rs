//! Typed columns: a table beside DuckDB and pyarrow converting the server's COPY, changes beside `json`, and what the
//! parts of a split range read.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::measure::{WORKLOADS, bytes_read, cluster, heading, megabytes, newest, once, workload};
use crate::support::files::size;
use crate::support::installation::program;
use crate::support::process::command;
use crate::support::{Run, scratch, walrow};

/// The seconds of the fastest of three runs, each with a new `--output`, and the megabytes of that.
fn best_into(run: impl Fn() -> Command) -> (f64, u64) {
    let runs = (0..3).map(|_| {
        let folder = scratch("output");
        let cost = (once(run().arg("--output").arg(folder.join("out"))).unwrap().seconds, size(&folder) >> 20);
        fs::remove_dir_all(folder).unwrap();
        cost
    });
    runs.min_by(|a, b| a.0.total_cmp(&b.0)).unwrap()
}

fn export() {
    const ROWS: u32 = 5_000_000;
    let database = cluster(newest()).wal_level("replica").start().database();
    database.query(&format!(
        "CREATE TABLE t AS SELECT g::bigint AS id, g % 1000 AS n, md5(g::text) AS note, (g / 7.0)::numeric(12, 2) AS price,
         now() + g * interval '1 s' AS at FROM generate_series(1, {ROWS}) g; VACUUM t; CHECKPOINT"
    ));
    let (psql, file) = (database.cluster.psql(&database.name), scratch("peer").join("t.parquet"));
    let convert = |tool: &str| {
        let mut python = command(program("python/bin/python"));
        python.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/compare/convert.py")).arg(tool).arg(&file);
        python.arg(psql.get_program()).args(psql.get_args()).args(["-c", "COPY t TO STDOUT (FORMAT csv, HEADER)"]);
        python.text().strip_suffix(&format!(" {ROWS}")).unwrap().parse::<f64>().unwrap()
    };
    let peers = ["duckdb", "pyarrow"].map(|tool| {
        (tool, (0..3).map(|_| convert(tool)).fold(f64::MAX, f64::min), fs::metadata(&file).unwrap().len() >> 20)
    });
    database.cluster.stop();
    let (ours, megabytes) = best_into(|| {
        let mut export = walrow();
        export.args(["export", "-f", "parquet", "--database", &database.name, "--pgdata"]).arg(database.cluster.data());
        export
    });
    heading(&["peer", "its s", "its MB", "walrow s", "walrow's MB", "times faster"]);
    for (tool, theirs, size) in peers {
        println!("| {tool} | {theirs:.2} | {size} | {ours:.2} | {megabytes} | {:.1} |", theirs / ours);
    }
}

fn decode() {
    heading(&["workload", "WAL MB", "json s", "json MB", "parquet s", "parquet MB", "ratio"]);
    for name in WORKLOADS {
        let wal = workload(name).record_in(cluster(newest()).start().database());
        let [(json, json_size), (parquet, parquet_size)] = ["json", "parquet"].map(|format| {
            best_into(|| {
                let mut decode = walrow();
                decode.arg("decode").arg(wal.database.cluster.wal()).args([
                    "-d",
                    &wal.database.conninfo(),
                    "-f",
                    format,
                ]);
                decode.args([format!("--from={}", wal.from), format!("--to={}", wal.to)]);
                decode
            })
        });
        let (size, ratio) = (megabytes(&wal), parquet / json);
        println!("| {name} | {size} | {json:.3} | {json_size} | {parquet:.3} | {parquet_size} | {ratio:.1} |");
    }
}

/// Each part is run as a task of Spark runs it: with the saved catalog, no summaries, and no search for a stream's schema.
fn parts() {
    heading(&["wal_level", "range MB", "MB between checkpoints", "16 parts read MB", "ratio"]);
    for (level, checkpoints) in [("logical", 50), ("replica", 50), ("replica", 200)] {
        let database = cluster(newest()).wal_level(level).conf("wal_keep_size = 4GB").start().database();
        let (cluster, catalog) = (&database.cluster, scratch("catalog").join("catalog"));
        database.query("CREATE TABLE t (id bigint, note text); CHECKPOINT");
        let (from, commits) = (cluster.flushed_lsn(), 20_000 / checkpoints);
        database.query(
            &format!("DO $$ BEGIN FOR n IN 1..{commits} LOOP
                     INSERT INTO t SELECT g, repeat('x', 700) FROM generate_series(1, 100) g; COMMIT; END LOOP; END $$; CHECKPOINT;")
                .repeat(checkpoints),
        );
        let to = cluster.flushed_lsn();
        let range = [format!("--from={from}"), format!("--to={to}")];
        walrow()
            .args(["catalog", "save"])
            .arg(&catalog)
            .arg(cluster.wal())
            .args(["-d", &database.conninfo(), &range[0]])
            .bytes();
        let parts = walrow().arg("split").arg(cluster.wal()).args(range).arg("--parts=16").text();
        let output = scratch("parts");
        let read = |part: &str| {
            let mut job = walrow();
            job.arg("decode").arg(cluster.wal()).arg("--catalog").arg(&catalog).args(part.split(' '));
            bytes_read(job.args(["--table=t", "--no-cache", "-f", "parquet", "--output"]).arg(&output))
        };
        let (size, read) = ((to.0 - from.0) >> 20, parts.lines().map(read).sum::<u64>() >> 20);
        println!("| {level} | {size} | {} | {read} | {:.2} |", size / checkpoints as u64, read as f64 / size as f64);
    }
}

pub fn run() {
    export();
    println!();
    decode();
    println!();
    parts();
}
