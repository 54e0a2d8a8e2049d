//! Times walrow beside PostgreSQL's own tools on the same WAL, in one run, and prints Markdown tables.
//!
//! ```sh
//! cargo bench                # every part
//! cargo bench -- formats     # one of them
//! ```
//!
//! It uses the servers that `scripts/test` installs.

#![allow(clippy::unwrap_used, reason = "a step that fails should end the benchmark")]

mod catalog;
mod catch_up;
mod cliffs;
mod export;
mod follow;
mod formats;
mod measure;
mod parquet;
mod recovery;
mod replica;
mod repositories;
mod serial;
mod serve;
mod summaries;
#[allow(dead_code, unused_imports, reason = "the tests use more of their harness than the benchmark does")]
#[path = "../../tests/it/support/mod.rs"]
mod support;

const PARTS: &[(&str, fn())] = &[
    // A child's peak memory counts its parent's, so these come before this process holds any output.
    ("cliffs", cliffs::run),
    ("memory", cliffs::memory),
    ("formats", formats::run),
    ("catalog", catalog::run),
    ("recovery", recovery::run),
    ("summaries", summaries::run),
    ("export", export::run),
    ("parquet", parquet::run),
    ("repositories", repositories::run),
    ("serial", serial::run),
    ("catch-up", catch_up::run),
    ("follow", follow::run),
    ("replica", replica::run),
    ("serve", serve::run),
];

fn main() {
    let chosen: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let names: Vec<_> = PARTS.iter().map(|(name, _)| *name).collect();
    assert!(chosen.iter().all(|name| names.contains(&name.as_str())), "the parts are {names:?}");
    for (name, run) in PARTS.iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|chosen| chosen == name))
    {
        println!("\n## {name}\n");
        run();
    }
}
