//! The share of a decode's instructions that only one thread can run. It needs valgrind.

use std::process::Command;

use crate::measure::{WORKLOADS, cluster, heading, newest, workload};
use crate::support::{Run, Seed, scratch};

/// With one job, every task that another thread could take is run within this.
const TASKS: &str = "walrow::base::pool::Pool::help";

fn instructions(decode: &Command, flags: &[&str]) -> f64 {
    let (counts, mut valgrind) = (scratch("callgrind").join("counts"), Command::new("valgrind"));
    valgrind.args(["--tool=callgrind", &format!("--callgrind-out-file={}", counts.display())]).args(flags);
    valgrind.arg(decode.get_program()).args(decode.get_args()).args(["--jobs=1", "--output=/dev/null"]).bytes();
    let counts = std::fs::read_to_string(counts).unwrap();
    counts.lines().find_map(|line| line.strip_prefix("summary: ")).unwrap().parse().unwrap()
}

pub fn run() {
    heading(&["workload", "million instructions", "serial share"]);
    for name in WORKLOADS {
        let wal = workload(name).record_in(cluster(newest()).start().database());
        let decode = wal.decode(Seed::Live, "test_decoding", &[]);
        let (all, tasks) = (instructions(&decode, &[]), instructions(&decode, &[&format!("--toggle-collect={TASKS}")]));
        assert!(tasks > 0.0, "{TASKS} was inlined");
        println!("| {name} | {:.0} | {:.0}% |", all / 1e6, 100.0 * (1.0 - tasks / all));
    }
}
