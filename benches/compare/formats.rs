//! Each plugin's format on each workload, after checking that both sides print the same.

use std::collections::BTreeMap;

use crate::measure::{WORKLOADS, best, cluster, heading, megabytes, newest, server, workload};
use crate::support::Seed;
use crate::support::compare::assert_same_output;
use crate::support::installation::Installation;

pub fn run() {
    heading(&["workload", "format", "WAL MB", "server s", "walrow, 1 job s", "walrow s", "times faster"]);
    let mut gains = BTreeMap::<_, Vec<f64>>::new();
    for (major, plugins) in
        [(newest(), &["test_decoding", "pgoutput"][..]), (Installation::with_library("wal2json").major, &["wal2json"])]
    {
        for name in WORKLOADS {
            // Updates of a published table need a key, which each workload's have.
            let wal = workload(name).published().record_in(cluster(major).start().database());
            for &plugin in plugins {
                assert_same_output(name, plugin, &wal.server(plugin, &[]), &wal.walrow(plugin, &[]));
                let theirs = best(&mut server(&wal, plugin, "4GB")).seconds;
                let one = best(wal.decode(Seed::Live, plugin, &[]).arg("--jobs=1")).seconds;
                let all = best(&mut wal.decode(Seed::Live, plugin, &[])).seconds;
                println!(
                    "| {name} | {plugin} ({major}) | {} | {theirs:.2} | {one:.3} | {all:.3} | {:.1} |",
                    megabytes(&wal),
                    theirs / all
                );
                gains.entry(plugin).or_default().push(theirs / all);
            }
        }
    }
    for (plugin, gains) in gains {
        let mean = gains.iter().product::<f64>().powf(1.0 / gains.len() as f64);
        let bars: Vec<_> = gains.iter().map(|gain| format!("{gain:.1}")).collect();
        println!(
            "\n```mermaid\nxychart-beta\n  title \"{plugin}: {mean:.1} times the server, as the geometric mean\"\n  \
             x-axis [{}]\n  y-axis \"times faster\" 0 --> 30\n  bar [{}]\n```",
            WORKLOADS.join(", "),
            bars.join(", ")
        );
    }
}
