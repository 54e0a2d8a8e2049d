//! WAL that is long enough for the pool's threads to run ahead of a catalog that changes under them.

use crate::support::compare::assert_same_output;
use crate::support::{Case, Cluster, Run, Seed, majors};

/// About 2 MB of WAL.
fn rows(table: &str, tag: &str) -> String {
    format!("INSERT INTO {table} SELECT '{tag}', repeat('x', 400) FROM generate_series(1, 4000);")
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
    for flags in [&["--jobs=1"][..], &["--jobs=4"], &["--old-rows"]] {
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
