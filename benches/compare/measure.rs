//! Workloads, and the time and memory that a command takes.

use std::process::{Command, Stdio};
use std::time::Instant;

use wait4::Wait4;

use crate::support::builder::Builder;
use crate::support::recording::Recording;
use crate::support::{Case, Cluster, Run, majors, scratch};

pub const WORKLOADS: [&str; 6] = ["oltp", "bulk", "wide", "toast", "subxact", "ddl"];

pub fn workload(name: &str) -> Case {
    Case::new(&std::fs::read_to_string(format!("{}/benches/workloads/{name}.sql", env!("CARGO_MANIFEST_DIR"))).unwrap())
}

pub fn newest() -> u8 {
    *majors().last().unwrap()
}

/// With the server's usual buffers, where the tests make do with less.
pub fn cluster(major: u8) -> Builder {
    Cluster::builder(major).conf("shared_buffers = 128MB").conf("max_locks_per_transaction = 2048")
}

pub fn megabytes(wal: &Recording) -> u64 {
    (wal.to.0 - wal.from.0) >> 20
}

#[derive(Clone, Copy)]
pub struct Cost {
    pub seconds: f64,
    pub peak_megabytes: u64,
}

/// One run, with an empty default cache and the output thrown away; `None` if it fails. Exit status 3 is a run to the end.
pub fn once(command: &mut Command) -> Option<Cost> {
    let cache = tempfile::tempdir_in(scratch("cache")).unwrap();
    let began = Instant::now();
    let quiet = command.env("XDG_CACHE_HOME", cache.path()).stdout(Stdio::null()).stderr(Stdio::null());
    let usage = quiet.spawn().unwrap().wait4().unwrap();
    matches!(usage.status.code(), Some(0 | 3))
        .then(|| Cost { seconds: began.elapsed().as_secs_f64(), peak_megabytes: usage.rusage.maxrss >> 20 })
}

/// The fastest of three runs.
pub fn best(command: &mut Command) -> Cost {
    let runs = (0..3).map(|_| once(command).unwrap_or_else(|| panic!("{command:?} failed")));
    runs.min_by(|a, b| a.seconds.total_cmp(&b.seconds)).unwrap()
}

/// The server's fastest path: the SQL function, whose output crosses no socket.
pub fn server(wal: &Recording, plugin: &str, memory: &str) -> Command {
    let options = if plugin == "pgoutput" { ", 'proto_version', '1', 'publication_names', 'everything'" } else { "" };
    let mut psql = wal.database.cluster.psql(&wal.database.name);
    psql.env("PGOPTIONS", format!("-c logical_decoding_work_mem={memory} -c work_mem=4GB -c statement_timeout=60s"));
    psql.arg("-c").arg(format!(
        "SELECT count(*) FROM pg_logical_slot_peek_binary_changes('{}', '{}', NULL{options})",
        wal.slot(plugin),
        wal.to
    ));
    psql
}

/// What a command reads by system calls. A shell's count takes in those of the children that it has waited for.
pub fn bytes_read(command: &Command) -> u64 {
    let mut shell = Command::new("sh");
    shell.args(["-c", r#""$@" >/dev/null && cat /proc/$$/io"#, "sh"]).arg(command.get_program());
    let counts = shell.args(command.get_args()).env("XDG_CACHE_HOME", scratch("cache")).text();
    counts.lines().find_map(|line| line.strip_prefix("rchar: ")).unwrap().parse().unwrap()
}

pub fn heading(columns: &[&str]) {
    println!("| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}
