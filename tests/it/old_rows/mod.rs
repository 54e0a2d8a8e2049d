//! Rows that come from pages: everything at `wal_level=replica`, and `--old-rows` at either level.

mod pages;
mod random;
mod replica;

use std::sync::{Mutex, OnceLock, PoisonError};

use crate::support::compare::assert_same_output;
use crate::support::recording::Recording;
use crate::support::{Case, Cluster, Run, Seed, majors};

/// Options for output that does not depend on the cluster.
pub const PLAIN: [&str; 2] = ["include-xids=off", "skip-empty-xacts=on"];

pub const NOISE: &str = "CREATE FUNCTION noise(n int, seed int DEFAULT 0) RETURNS text LANGUAGE sql
    AS $$ SELECT string_agg(md5((i * 1000 + seed)::text), '') FROM generate_series(1, n) i $$;\n";

pub fn newest() -> u8 {
    *majors().last().unwrap()
}

/// Plays a script at `wal_level=replica`, with checksums on the even majors. No other script runs there meanwhile.
pub fn at_replica(major: u8, case: &Case) -> Recording {
    static CLUSTERS: [OnceLock<Mutex<Cluster>>; 8] = [const { OnceLock::new() }; 8];
    if case.needs_own_cluster() {
        return case.clone().conf("wal_level = replica").record(major);
    }
    let cluster = CLUSTERS[usize::from(major - 12)].get_or_init(|| {
        let checksums = if major.is_multiple_of(2) && major < 18 { "--data-checksums" } else { "" };
        Mutex::new(Cluster::builder(major).initdb(checksums).wal_level("replica").start())
    });
    case.record_in(cluster.lock().unwrap_or_else(PoisonError::into_inner).database())
}

/// It is the same with no shortcut, and with the pages in other shards.
#[track_caller]
pub fn decoded(wal: &Recording, flags: &[&str]) -> Vec<u8> {
    let decode = |more: &[&str]| wal.decode(Seed::Live, "test_decoding", &PLAIN).args(flags).args(more).bytes();
    let printed = decode(&[]);
    assert_same_output("no shortcut", "test_decoding", &printed, &decode(&["--no-shortcut", "--jobs=5"]));
    printed
}

/// Turns each `/* full T */` into the statement that gives the table REPLICA IDENTITY FULL.
fn with_full_identity(script: &str) -> String {
    script.replace("/* full ", "ALTER TABLE ").replace(" */", " REPLICA IDENTITY FULL;")
}

/// What the server decodes [`with_full_identity`].
pub fn under_full_identity(major: u8, script: &str) -> Vec<u8> {
    Case::new(&with_full_identity(script)).record(major).server("test_decoding", &PLAIN)
}

/// Fails unless `replica` gives what the server decodes at `logical`.
#[track_caller]
fn assert_as_at_logical(major: u8, script: &str) {
    let case = Case::new(script);
    let expected = case.record(major).server("test_decoding", &PLAIN);
    let what = format!("replica on PostgreSQL {major}");
    assert_same_output(&what, "test_decoding", &expected, &decoded(&at_replica(major, &case), &[]));
}

/// Fails unless `--old-rows` gives at both levels what the server does [`under_full_identity`].
#[track_caller]
fn assert_old_rows(major: u8, script: &str) {
    let (case, expected) = (Case::new(script), under_full_identity(major, script));
    let replica = at_replica(major, &case);
    for (level, wal) in [("replica", replica), ("logical", case.record(major))] {
        let what = format!("old rows at {level} on PostgreSQL {major}");
        assert_same_output(&what, "test_decoding", &expected, &decoded(&wal, &["--old-rows"]));
    }
}
