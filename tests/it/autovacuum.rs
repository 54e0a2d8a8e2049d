//! Loads on a server whose autovacuum prunes, freezes, truncates and analyses the tables and catalogs in between.

use crate::old_rows::{NOISE, PLAIN, decoded, under_full_identity};
use crate::support::compare::assert_same_output;
use crate::support::{Case, Seed, majors};

const EAGER: [&str; 6] = [
    "autovacuum = on",
    "autovacuum_naptime = 1",
    "autovacuum_vacuum_threshold = 0",
    "autovacuum_vacuum_scale_factor = 0",
    "autovacuum_vacuum_cost_delay = 0",
    "vacuum_freeze_min_age = 0",
];

/// Each round ends by reconnecting, which reports its counts, and then `waits` until autovacuum has been at the table once more.
fn script(waits: bool) -> String {
    let round = |round| {
        let wait = format!(
            "DO $$ BEGIN FOR i IN 1..600 LOOP
                 PERFORM pg_stat_clear_snapshot();
                 IF pg_stat_get_autovacuum_count('t'::regclass) >= {round} THEN RETURN; END IF;
                 COMMIT; PERFORM pg_sleep(0.1);
             END LOOP; RAISE 'autovacuum has not come'; END $$;"
        );
        format!(
            "INSERT INTO t (id, body) SELECT i, noise(i % 7 * 40, i) FROM generate_series({round}000, {round}099) i;
             ALTER TABLE t ADD c{round} int DEFAULT {round}; CREATE TABLE gone (a int); DROP TABLE gone;
             {}
             \\connect\n{}\n",
            (0..20)
                .map(|i| format!(
                    "UPDATE t SET n = {i} WHERE id = {round}00{}; DELETE FROM t WHERE id = {round}0{};",
                    i % 10,
                    99 - i
                ))
                .collect::<String>(),
            if waits { &wait } else { "" },
        )
    };
    format!(
        "{NOISE} CREATE TABLE t (id int PRIMARY KEY, n int, body text); /* full t */\n-- start\n{}",
        [1, 2, 3].map(round).concat()
    )
}

#[test]
fn rows_and_old_rows_are_the_servers_while_autovacuum_works() {
    let majors = majors();
    for major in [majors[0], majors[majors.len() - 1]] {
        let case = EAGER.into_iter().fold(Case::new(&script(true)).seeds(&[Seed::Live, Seed::Before]), Case::conf);
        let expected = under_full_identity(major, &script(false));
        let [logical, replica] = [case.clone(), case.conf("wal_level = replica")].map(|case| case.record(major));
        logical.assert_same("test_decoding", &PLAIN);
        for wal in [logical, replica] {
            assert_same_output("old rows", "test_decoding", &expected, &decoded(&wal, &["--old-rows"]));
        }
    }
}
