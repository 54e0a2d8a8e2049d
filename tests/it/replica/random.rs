//! Random DML and DDL, with kills.

use std::time::Duration;

use super::*;
use crate::support::random::Random;

const FOLLOWED: &str =
    "SELECT c.oid::regclass FROM pg_class c JOIN pg_class root ON root.oid = coalesce(pg_partition_root(c.oid), c.oid)
                        WHERE (root.relnamespace = 'app'::regnamespace OR root.relname = 'late') AND";

fn churn_and_kill((from, level): (u8, &str), to: u8, kills: usize, extra: &[&str]) {
    let source = Cluster::builder(from).wal_level(level).start().database();
    let (target, mut random) = (Cluster::shared(to).database(), Random::new(from.into()));
    source.query(include_str!("random.sql"));
    let mut churn = |transactions: usize| {
        let seed = random.below(1 << 20) as f64 / f64::from(1 << 20);
        source.query(&format!("SELECT setseed({seed}); CALL extra.churn({transactions})"));
        Duration::from_millis(random.below(400) as u64)
    };
    churn(150);
    let common = [&["--table", "app.*", "--snapshot"], extra].concat();
    let replica = Pipeline::to(&source, &target, &[&common[..], &["--slot", "replica"]].concat());
    let json = Pipeline::to_files(
        &source,
        &[&common[..], &["--slot", "json", "--rewrites", "rows", "--old-rows", "--fill-unchanged"]].concat(),
    );
    for kill in 0..kills {
        let mut runs = [&replica, &json].map(Pipeline::spawn);
        let delay = churn(25);
        if kill == kills / 2 {
            for pipeline in [&replica, &json] {
                wait_for("a state", || pipeline.root.join("state/state").exists());
                assert_eq!(pipeline.walrow("snapshot").args(["--table", "extra.late"]).text(), "extra.late");
            }
        }
        if kill % 7 == 3 {
            source.query("VACUUM; CHECKPOINT");
        }
        std::thread::sleep(delay);
        runs.iter_mut().for_each(Logged::assert_alive);
    }
    let failed = source.query("SELECT generate_series(0, 21) EXCEPT SELECT choice FROM extra.done");
    assert!(failed.lines().count() <= if kills < 50 { 7 } else { 0 }, "these kinds of DDL never succeeded: {failed}");
    replica.catch_up();
    // An old row may lack a value that was written before the run and has been replaced since, which is a loss.
    let log = String::from_utf8(json.up_to_now().output().unwrap().stderr).unwrap();
    let is_expected = |line: &str| line.starts_with('{') || line.contains("values in rows of");
    assert!(log.contains(r#""event":"stopped""#) && log.lines().all(is_expected), "{log}");
    let tables = |condition: &str| source.query(&format!("{FOLLOWED} {condition}"));
    let via_root = extra.contains(&"--via-root");
    let all =
        tables(if via_root { "c.relkind IN ('r', 'p') AND NOT c.relispartition" } else { "c.relkind IN ('r', 'p')" });
    let with_rows = if via_root { all.clone() } else { tables("c.relkind = 'r'") };
    assert!(all.lines().count() > 20 && all.lines().filter(|table| !rows(&source, table).is_empty()).count() > 10);
    assert_equal(&source, &target, &Vec::from_iter(all.lines()));
    json.assert_mirrors(&Vec::from_iter(with_rows.lines()));
}

#[test]
fn a_replica_and_a_consumer_of_json_end_equal_to_the_source() {
    churn_and_kill((*majors().last().unwrap(), "replica"), majors()[0], 50, &[]);
}

#[test]
fn so_they_do_from_the_oldest_major_to_the_newest() {
    churn_and_kill((majors()[0], "logical"), *majors().last().unwrap(), 14, &[]);
}

#[test]
fn so_they_do_with_partitions_named_after_their_roots() {
    let major = majors()[majors().len() / 2];
    churn_and_kill((major, "replica"), major, 14, &["--via-root"]);
}
