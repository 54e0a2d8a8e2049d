//! Concurrent writers, vacuum and checkpoints, on a table and on its twin with REPLICA IDENTITY FULL.

use super::{NOISE, PLAIN, decoded};
use crate::support::compare::assert_same_output;
use crate::support::database::Database;
use crate::support::{Case, Cluster, Random, majors};

const WRITERS: usize = 3;

/// Each writer has its own keys, which share pages with the others'.
fn writer(random: &mut Random, own: usize) -> String {
    let mut script = String::new();
    for _ in 0..40 {
        script += "BEGIN;";
        for _ in 0..=random.below(5) {
            let (id, seed) = (random.below(60) * WRITERS + own, random.below(1000));
            let size = random.pick(&[1, 2, 9, 30, 150, 400]);
            let statement = match random.below(8) {
                0 | 1 => format!(
                    "INSERT INTO @ VALUES ({id}, 0, noise({size}, {seed})) ON CONFLICT (id) DO UPDATE SET n = {seed};"
                ),
                2 => format!("DELETE FROM @ WHERE id = {id};"),
                3 => format!("UPDATE @ SET body = noise({size}, {seed}) WHERE id = {id};"),
                4 => format!("UPDATE @ SET id = -id WHERE id = {id}; DELETE FROM @ WHERE id = -{id};"),
                5 => format!("SELECT FROM @ WHERE id = {id} FOR UPDATE; SELECT count(*) FROM @;"),
                _ => format!("UPDATE @ SET n = nullif({seed} % 5, 0) WHERE id = {id};"),
            };
            let both = statement.replace('@', "one") + &statement.replace('@', "two");
            script += &match random.below(6) {
                0 => format!("SAVEPOINT s; {both} ROLLBACK TO s;"),
                1 => format!("SAVEPOINT s; {both} RELEASE s;"),
                _ => both,
            };
        }
        script += if random.one_in(8) { "ROLLBACK;\n" } else { "COMMIT;\n" };
        // No vacuum may wait: VACUUM FREEZE with others queued behind it can stall in the server for ever.
        let vacuum = "VACUUM (SKIP_LOCKED) one;";
        let freeze = "SET vacuum_freeze_min_age = 0; VACUUM (SKIP_LOCKED) one; RESET vacuum_freeze_min_age;";
        script += *random.pick(&["CHECKPOINT;", vacuum, freeze, "", "", "", "", "", "", ""]);
    }
    script
}

fn work(database: &Database, seed: u64) {
    let mut random = Random::new(seed);
    database.query("INSERT INTO one SELECT i, 0, noise(i % 7 * 30 + 1, i) FROM generate_series(1, 150) i; INSERT INTO two TABLE one;");
    std::thread::scope(|scope| {
        for script in (0..WRITERS).map(|own| writer(&mut random, own)) {
            scope.spawn(move || database.query(&script));
        }
    });
}

fn rows_of(table: &str, output: &[u8]) -> Vec<String> {
    let prefix = format!("table public.{table}: ");
    String::from_utf8_lossy(output)
        .lines()
        .filter_map(|line| Some(format!("{}\n", line.strip_prefix(&prefix)?)))
        .collect()
}

#[test]
fn old_rows_equal_those_logged_for_a_twin_table_at_any_budget() {
    let case = Case::new(&format!(
        "{NOISE} CREATE TABLE one (id int PRIMARY KEY, n int, body text); CREATE TABLE two (LIKE one INCLUDING ALL);
         ALTER TABLE two REPLICA IDENTITY FULL;\n-- start\n"
    ));
    for major in majors() {
        let checksums = if major.is_multiple_of(2) && major < 18 { "--data-checksums" } else { "" };
        let builder =
            || Cluster::builder(major).initdb(checksums).conf(&format!("wal_compression = {}", major % 3 == 0));
        let [logical, replica] = ["logical", "replica"]
            .map(|level| case.record_with(builder().wal_level(level).start().database(), |db| work(db, major.into())));
        let mut expected = rows_of("two", &logical.server("test_decoding", &PLAIN));
        let same = |expected: &[String], actual: &[String]| {
            let what = format!("PostgreSQL {major}");
            assert_same_output(&what, "test_decoding", expected.concat().as_bytes(), actual.concat().as_bytes());
        };
        same(&expected, &rows_of("one", &decoded(&logical, &["--old-rows"])));

        // The writers make the same changes in the other cluster, but commit in another order.
        let output = decoded(&replica, &["--old-rows"]);
        let mut actual = rows_of("one", &output);
        same(&actual, &rows_of("one", &decoded(&replica, &["--old-rows", "--memory=64kB", "--table=one"])));
        expected.sort();
        actual.sort();
        same(&expected, &actual);
    }
}
