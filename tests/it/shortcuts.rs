//! The shortcuts, on WAL that is long enough for the pool's threads to run ahead of a catalog that changes under them.

use std::collections::BTreeMap;

use walrow::{Choice, Follower, Options, Shortcut};

use crate::support::compare::assert_same_output;
use crate::support::{Case, Cluster, Random, Run, Seed, majors, scratch, walrow};

/// About 2 MB of WAL.
fn rows(table: &str, tag: &str) -> String {
    format!("INSERT INTO {table} SELECT '{tag}', repeat('x', 400) FROM generate_series(1, 4000);")
}

/// The counters that `--stats` prints, by name.
fn counters(stats: &str) -> BTreeMap<&str, u64> {
    let lines = stats.lines().filter_map(|line| line.split_once(' '));
    lines.filter_map(|(name, count)| Some((name, count.trim().parse().ok()?))).collect()
}

#[test]
fn each_shortcut_is_taken_unless_it_is_switched_off_and_changes_nothing() {
    let script = format!(
        "-- conf: synchronous_commit = on
         CREATE TABLE wanted (tag text, pad text); CREATE TABLE other (tag text, pad text);\n-- start
         ALTER TABLE wanted ADD n int; {out} {out} {out} {kept}
         DO $$ BEGIN FOR i IN 1..4000 LOOP INSERT INTO other VALUES ('small'); COMMIT; END LOOP; END $$; {out}",
        out = rows("other", "out"),
        kept = rows("wanted", "kept"),
    );
    let wal = Case::new(&script).record(*majors().last().unwrap());
    wal.database.query("CHECKPOINT");
    // A saved catalog has no commit that is not on disk, so planning need not count them.
    let saved = scratch("catalog").join("after");
    walrow().args(["catalog", "save", "-d", &wal.database.conninfo()]).arg(&saved).bytes();
    for &shortcut in Shortcut::ALL {
        let decode = |flags: &[&str]| {
            let mut decode = wal.decode(Seed::Live, "test_decoding", &[]);
            if shortcut == Shortcut::RoutineCommits {
                decode.arg("--catalog").arg(&saved);
            }
            // Summaries leave the others less to do.
            decode.args((shortcut != Shortcut::Summaries).then_some("--no-cache"));
            let (printed, stats) =
                decode.args(["--table=wanted", "--old-rows", "--stats", "--jobs=2"]).args(flags).exits(0);
            (printed, counters(&stats)[shortcut.name()])
        };
        let ((expected, on), (printed, off)) = (decode(&[]), decode(&[&format!("--no-shortcut={shortcut}")]));
        assert!(on > 0 && off == 0, "{shortcut} was taken {on} times, and {off} times when off");
        assert_same_output(shortcut.name(), "test_decoding", &expected, &printed);
    }
    let stats = wal
        .decode(Seed::Live, "json", &[])
        .args(["--table=wanted", "--old-rows", "--stats", "--no-shortcut"])
        .exits(0)
        .1;
    assert!(Shortcut::ALL.iter().all(|shortcut| counters(&stats)[shortcut.name()] == 0), "{stats}");
}

#[test]
fn rows_come_in_runs_at_either_level_after_a_catalog_has_moved_and_when_following() {
    let script = format!("CREATE TABLE t (tag text, pad text);\n-- start\nVACUUM FULL pg_class; {}", rows("t", "row"));
    for level in ["logical", "replica"] {
        let case = Case::new(&script).seeds(&[Seed::Before]).conf(&format!("wal_level = {level}"));
        let wal = case.record(*majors().last().unwrap());
        let stats = wal.decode(Seed::Before, "json", &[]).arg("--stats").exits(0).1;
        assert!(counters(&stats)["runs"] > 3500, "{level}: {stats}");

        let mut options = Options::default();
        (options.from, options.to) = (Some(wal.from.into()), Some(wal.to.into()));
        options.server = Some(wal.database.conninfo().parse().unwrap());
        let folder = scratch("follow");
        let stats = Follower::new(options, folder.join("state"))
            .run(&walrow::SinkUrl::files(folder.join("sink")))
            .unwrap()
            .stats;
        assert!(stats.rows == 4000 && stats.shortcuts[Shortcut::Runs] > 3500, "{level}: {stats:?}");
    }
}

#[test]
fn a_filtered_table_is_left_out_only_while_it_has_its_other_name() {
    let out = rows("a", "out");
    let script = format!(
        "CREATE TABLE a (tag text, pad text); CREATE TABLE quiet ();\n-- start
         GRANT SELECT ON a TO public; {out} {out}
         ALTER TABLE a RENAME TO wanted; {committed} ALTER TABLE wanted RENAME TO a; {out} {out}
         BEGIN; ALTER TABLE a RENAME TO wanted; {own} UPDATE wanted SET pad = '' WHERE tag = 'committed';
         ALTER TABLE wanted RENAME TO a; COMMIT; {out}",
        committed = rows("wanted", "committed"),
        own = rows("wanted", "own"),
    );
    let wal = Case::new(&script).record(*majors().last().unwrap());
    for flags in [&["--jobs=1", "--no-cache"][..], &["--jobs=4", "--no-cache"], &["--jobs=4"], &["--old-rows"]] {
        let mut decode = wal.decode(Seed::Live, "test_decoding", &[]);
        let text = decode.args(["--table=quiet", "--table=wanted"]).args(flags).text();
        let count = |part| text.matches(part).count();
        let counts = ["INSERT: tag[text]:'committed'", "INSERT: tag[text]:'own'", "UPDATE:", "'out'"].map(count);
        assert_eq!(counts, [4000, 4000, 4000, 0], "{flags:?}");
    }
}

#[test]
fn catalogs_that_move_after_the_seed_are_not_taken_for_tables() {
    let some = rows("t", "row");
    let script = format!(
        "CREATE TABLE t (tag text, pad text);\n-- start
         {some} VACUUM FULL pg_attribute; VACUUM FULL pg_class; {some} ALTER TABLE t RENAME tag TO label; {some}
         BEGIN; {some} SAVEPOINT s; {some} ROLLBACK TO s; ALTER TABLE t ADD n int DEFAULT 1; {some} COMMIT;"
    );
    let wal = Case::new(&script).seeds(&[Seed::Before]).record_in(Cluster::newest().database());
    let expected = wal.server("test_decoding", &[]);
    for jobs in ["--jobs=1", "--jobs=4"] {
        let printed = wal.decode(Seed::Before, "test_decoding", &[]).arg(jobs).bytes();
        assert_same_output(jobs, "test_decoding", &expected, &printed);
    }
}

#[test]
fn a_transaction_that_is_printed_while_it_is_read_comes_out_as_the_servers() {
    let some = |tag| rows("t", tag);
    let toast = "INSERT INTO t SELECT 'toast', string_agg(md5(g || ' ' || n), '') FROM generate_series(1, 300) g,
                 generate_series(1, 100) n GROUP BY n;";
    let script = format!(
        "CREATE TABLE t (tag text, pad text); CREATE TABLE other (a int);\n-- start
         BEGIN; {first} SAVEPOINT a; {lost} SAVEPOINT b; ALTER TABLE t ADD gone int; {lost} RELEASE b; {lost} ROLLBACK TO a;
         {toast} CHECKPOINT; SAVEPOINT c; ALTER TABLE t RENAME pad TO filler; {kept} RELEASE c;
         SELECT pg_logical_emit_message(true, 'in', 'order');
-- on other
         BEGIN; INSERT INTO other VALUES (0); ROLLBACK; BEGIN; INSERT INTO other VALUES (1);
-- on main
         {kept} TRUNCATE t; ALTER TABLE t ADD n int DEFAULT 1; {kept} COMMIT;
         BEGIN; {first}
-- on other
         COMMIT;
-- on main
         {kept} SELECT pg_logical_emit_message(false, 'before', 'it'); {kept} COMMIT;",
        first = some("first"),
        lost = some("lost"),
        kept = some("kept"),
    )
    .replacen("-- start", "-- start\n-- on main", 1);
    for major in majors() {
        let wal = Case::new(&script).published().conf("autovacuum = off").record(major);
        wal.assert_same("test_decoding", &[]);
        wal.assert_same("pgoutput", &[]);
    }
}

#[test]
fn a_transaction_that_nothing_interrupts_takes_no_disk() {
    let cluster = Cluster::builder(*majors().last().unwrap()).conf("autovacuum = off").start();
    let wal = cluster.record(&format!("CREATE TABLE t (tag text, pad text);\n-- start\n{}", rows("t", "row")));
    let mut decode = wal.decode(Seed::Live, "test_decoding", &[]);
    let (printed, stats) = decode.args(["--memory=100kB", "--temp-dir=/nowhere", "--stats"]).exits(0);
    assert_eq!(String::from_utf8(printed).unwrap().matches("INSERT").count(), 4000, "{stats}");
}

#[test]
fn the_journal_changes_nothing_in_the_output() {
    let script = "CREATE TABLE t (id int PRIMARY KEY, v text);
        INSERT INTO t SELECT 1, string_agg(md5(g::text), '') FROM generate_series(1, 300) g;
        BEGIN; CREATE INDEX i ON t (id, (id + 1)); ALTER INDEX i ALTER 2 SET STATISTICS 5; ALTER TABLE t ADD n int; COMMIT;
        BEGIN; ALTER TABLE t ALTER id TYPE bigint; DROP INDEX i; COMMIT; DROP TABLE t;";
    let wal = Case::new(script).seeds(&[Seed::Before]).record_in(Cluster::newest().database());
    let expected = wal.decode(Seed::Before, "json", &[]).bytes();
    // With so little memory, the journal is given up.
    for memory in ["--memory=1kB", "--memory=64MB"] {
        assert_same_output(memory, "json", &expected, &wal.decode(Seed::Live, "json", &[]).arg(memory).bytes());
    }
}

#[test]
fn large_transactions_with_random_savepoints_come_out_as_the_servers() {
    for major in majors() {
        let mut random = Random::new(major.into());
        let (mut script, mut depth) =
            ("CREATE TABLE t (id int PRIMARY KEY, v text);\n-- start\nBEGIN;\n".to_owned(), 0);
        for step in 0..120 {
            let (first, upsert) = (random.below(2000), "ON CONFLICT (id) DO UPDATE SET v = excluded.v");
            let noise = "(SELECT string_agg(md5(n || ' ' || g), '') FROM generate_series(1, 200) n)";
            let (statement, deeper) = match random.below(14) {
                0..=2 => (format!("SAVEPOINT s{depth}"), depth + 1),
                3 if depth > 0 => (format!("RELEASE s{}", depth - 1), depth - 1),
                4 | 5 if depth > 0 => (format!("ROLLBACK TO s{}", depth / 2), depth / 2 + 1),
                6 if random.one_in(2) => ("COMMIT; BEGIN".into(), 0),
                7 => (format!("ALTER TABLE t ADD c{step} int DEFAULT {step}"), depth),
                8 => (format!("DELETE FROM t WHERE id % 9 = {}", first % 9), depth),
                9 | 10 => (
                    format!("INSERT INTO t SELECT g, {noise} FROM generate_series({first}, {first} + 15) g {upsert}"),
                    depth,
                ),
                _ => (
                    format!(
                        "INSERT INTO t SELECT g, repeat('x', 500) FROM generate_series({first}, {first} + 200) g {upsert}"
                    ),
                    depth,
                ),
            };
            (script, depth) = (format!("{script}{statement};\n"), deeper);
        }
        // On a cluster of its own, no other test's commit comes in between.
        Case::new(&(script + "COMMIT;")).conf("autovacuum = off").record(major).assert_same("test_decoding", &[]);
    }
}
