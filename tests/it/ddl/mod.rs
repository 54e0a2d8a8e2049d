//! DDL of every kind, decoded with a catalog from after it, from before it, and from the running server's files.

mod catalogs;
mod tables;

use crate::support::compare::assert_same_output;
use crate::support::recording::Recording;
use crate::support::{Case, Run, Seed, majors};

/// The oldest and the newest major under test, for what hardly depends on the major.
pub fn extremes() -> Vec<u8> {
    let mut majors = majors();
    majors.drain(1..majors.len().max(2) - 1);
    majors
}

fn case(script: &str) -> Case {
    Case::new(script).seeds(&[Seed::Live, Seed::Before])
}

#[track_caller]
fn assert_every_seed(wal: &Recording) {
    wal.assert_same("test_decoding", &[]);
    let what = format!("the running data directory of {}", wal.database.cluster.major);
    let actual = wal.decode(Seed::Pgdata, "test_decoding", &[]).bytes();
    assert_same_output(&what, "test_decoding", &wal.server("test_decoding", &[]), &actual);
}

#[track_caller]
fn check(script: &str) {
    extremes().into_iter().for_each(|major| assert_every_seed(&case(script).record(major)));
}

/// What the server prints after the transaction that has the value `'mark'`.
pub fn after_mark(wal: &Recording) -> Vec<u8> {
    let output = String::from_utf8(wal.server("test_decoding", &[])).unwrap();
    let lines = output.split_inclusive('\n').skip_while(|line| !line.contains("'mark'"));
    lines.skip_while(|line| !line.starts_with("COMMIT")).skip(1).collect::<String>().into_bytes()
}

#[test]
fn the_catalog_cases_decode_with_every_seed() {
    for case in Case::folder("catalog") {
        for major in case.majors() {
            case.clone()
                .seeds(&[Seed::Live, Seed::Before, Seed::Pgdata])
                .record(major)
                .assert_same("test_decoding", &[]);
        }
    }
}
