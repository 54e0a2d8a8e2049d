//! The work that a script makes for the server grows no faster than the accident.

use super::{Accident, MODES, contents, default_server};
use crate::support::{Run, majors};

/// Undoes the accident, and returns the number that `query` gives just before the script's COMMIT.
#[track_caller]
fn before_commit(accident: &Accident, flags: &[&str], query: &str) -> u32 {
    let script = accident.command("undo", flags).text().replace("\nCOMMIT;\n", &format!("\n{query};\nCOMMIT;\n"));
    let said = accident.psql(script.as_bytes()).text();
    assert_eq!(contents(&accident.database), accident.before);
    said.lines().next().unwrap().parse().unwrap()
}

fn repeated(times: u32, statement: &str) -> String {
    format!("DO $$ BEGIN FOR i IN 1..{times} LOOP {statement}; END LOOP; END $$;")
}

#[test]
fn a_hot_row_is_written_once() {
    for (flags, key) in MODES.into_iter().flat_map(|flags| [(flags, "PRIMARY KEY"), (flags, "")]) {
        let setup = format!("CREATE TABLE t (id int {key}, n int UNIQUE); INSERT INTO t VALUES (1, 0)");
        let accident = Accident::new(&setup, &repeated(1000, "UPDATE t SET n = i"));
        assert_eq!(before_commit(&accident, flags, "SELECT pg_stat_get_xact_tuples_updated('t'::regclass)"), 1);
    }
}

#[test]
fn a_table_with_no_key_is_scanned_a_few_times_however_many_changes_it_had() {
    for flags in MODES {
        let accident = Accident::new(
            "CREATE TABLE t (id int, a int, b int); INSERT INTO t SELECT i, 0, 0 FROM generate_series(1, 500) i",
            &repeated(
                500,
                "UPDATE t SET a = i WHERE id = i / 5; UPDATE t SET b = i WHERE id = i; DELETE FROM t WHERE id = 7 * i;
                 INSERT INTO t VALUES (-i)",
            ),
        );
        let read = before_commit(&accident, flags, "SELECT pg_stat_get_xact_tuples_returned('t'::regclass)");
        assert!((1000..10_000).contains(&read), "{read} rows read with {flags:?}");
    }
}

#[test]
fn partitions_share_their_staging_table() {
    for cluster in majors().into_iter().map(default_server) {
        let accident = Accident::on(
            &cluster,
            "CREATE TABLE t (k int, id int, a text, PRIMARY KEY (k, id)) PARTITION BY LIST (k);
             SELECT format('CREATE TABLE t%s PARTITION OF t FOR VALUES IN (%1$s)', generate_series(1, 100)) \\gexec
             INSERT INTO t SELECT k, id, 'a' FROM generate_series(1, 100) k, generate_series(1, 20) id",
            "UPDATE t SET a = 'b';",
        );
        // One for each partition and its index, and the script's own few.
        let locks = before_commit(&accident, &[], "SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid()");
        assert!((100..300).contains(&locks), "{locks} locks on {}", cluster.major);
    }
}
