//! The cases against each major's own decoding.

use crate::support::compare::assert_same_output;
use crate::support::{Case, Run, Seed};

const SEEDS: [Seed; 4] = [Seed::Live, Seed::Stream, Seed::Before, Seed::Pgdata];

fn cases(major: u8) -> impl Iterator<Item = Case> {
    let others = ["catalog/dropped", "catalog/rewritten", "transactions/crash", "types/containers"];
    let newer =
        ["catalog/partitions", "types/scalars", "types/newer", "transactions/messages", "transactions/two_phase"];
    let newer = newer.map(Case::read).into_iter().filter(move |case| major >= case.oldest_major());
    Case::folder("core").into_iter().chain(others.map(Case::read)).chain(newer)
}

#[test]
fn each_major_from_10_prints_what_its_slot_does() {
    for major in 10..=19 {
        for case in cases(major) {
            let is_new = !(12..=18).contains(&major) && case.name.starts_with("core/");
            case.seeds(if is_new { &SEEDS } else { &SEEDS[..1] }).record(major).assert_same("test_decoding", &[]);
        }
    }
}

#[test]
fn each_major_from_10_sends_what_its_pgoutput_does() {
    let script = "CREATE TABLE t (id int PRIMARY KEY, f float8, note text);
                  -- start
                  INSERT INTO t VALUES (1, 1 / 3.0, 'a'), (2, 1e300, NULL); UPDATE t SET id = 3 WHERE id = 2;
                  ALTER TABLE t ADD more int; DELETE FROM t WHERE id = 1;
                  ALTER TABLE t ALTER id TYPE bigint; TRUNCATE t; INSERT INTO t VALUES (4);";
    for major in 10..=19 {
        Case::new(script).published().record(major).assert_same("pgoutput", &[]);
    }
}

#[test]
fn versions_9_5_and_9_6_print_what_10_does_for_the_same_sql() {
    let options = ["include-xids=off", "skip-empty-xacts"];
    let without_oids = |output: Vec<u8>| {
        let text = String::from_utf8(output).unwrap();
        let mut parts = text.split("pg_temp_");
        let head = parts.next().unwrap().to_owned();
        parts.fold(head, |text, part| text + part.trim_start_matches(char::is_numeric)).into_bytes()
    };
    for case in Case::folder("core") {
        let expected = without_oids(case.record(10).server("test_decoding", &options));
        for (major, level) in [(5, "archive"), (5, "logical"), (6, "replica"), (6, "logical")] {
            let wal = case.clone().conf(&format!("wal_level = {level}")).seeds(&SEEDS).record(major);
            for seed in SEEDS {
                if seed == Seed::Pgdata {
                    wal.database.cluster.stop();
                }
                let what = format!("{} on 9.{major} at {level}, seed {seed:?}", case.name);
                println!("{what}");
                let found = without_oids(wal.decode(seed, "test_decoding", &options).bytes());
                assert_same_output(&what, "test_decoding", &expected, &found);
            }
        }
    }
}
