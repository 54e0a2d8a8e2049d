//! Each way in which a row reaches a page, or leaves it.

use super::{NOISE, assert_old_rows, at_replica, decoded, newest, under_full_identity, with_full_identity};
use crate::support::cluster::wait_for;
use crate::support::compare::{assert_same_output, messages};
use crate::support::segments::Segments;
use crate::support::{Case, Cluster, Run, Seed, majors};

fn script(body: &str) -> String {
    format!(
        "{NOISE} CREATE TABLE t (id int PRIMARY KEY, n int, pad text); /* full t */
         INSERT INTO t SELECT i, 0, 'padding ' || i FROM generate_series(1, 400) i;
         CREATE TABLE doc (id int PRIMARY KEY, n int, body text, more text); /* full doc */
         INSERT INTO doc SELECT i, 0, noise(200, i), repeat(noise(90, i), 40) FROM generate_series(1, 4) i;
         -- start
         {body}"
    )
}

#[test]
fn pruning_vacuum_freezing_and_locks_need_only_their_images() {
    let script = script(
        "DELETE FROM t WHERE id % 3 = 0; CHECKPOINT; VACUUM t; UPDATE t SET n = 1 WHERE id % 7 = 0;
         CHECKPOINT; VACUUM FREEZE t; INSERT INTO t SELECT i, 2, 'reused' FROM generate_series(3, 399, 3) i;
         CHECKPOINT; SELECT FROM t FOR SHARE; DELETE FROM t WHERE id % 2 = 0;
         VACUUM FREEZE t; UPDATE t SET pad = repeat('wider', 20) WHERE id < 100; VACUUM t; DELETE FROM t;",
    );
    for major in majors() {
        assert_old_rows(major, &script);
    }
}

#[test]
fn an_image_for_hint_bits_serves_and_no_record_is_applied_twice() {
    let script =
        script("SELECT count(*) FROM t; UPDATE t SET n = n + 1; CHECKPOINT; UPDATE t SET n = n + 1 WHERE id = 9;");
    assert_old_rows(newest(), &format!("-- initdb: --data-checksums\n{script}"));
}

#[test]
fn a_page_that_a_record_initialises_needs_no_image() {
    let rows: String = (1000..1600).map(|id| format!("{id}\t0\tcopied\n")).collect();
    assert_old_rows(newest(), &script(&format!("COPY t FROM stdin;\n{rows}\\.\nDELETE FROM t WHERE id >= 1000;")));
}

#[test]
fn a_block_of_the_visibility_map_is_not_the_old_page() {
    let each = "VACUUM FREEZE t; CHECKPOINT;";
    assert_old_rows(
        newest(),
        &script(&format!(
            "{each} UPDATE t SET n = 1 WHERE id = 400; {each} UPDATE t SET id = 0 WHERE id = 399;
             {each} UPDATE t SET pad = noise(40) WHERE id = 1; {each} DELETE FROM t WHERE id = 2;"
        )),
    );
}

#[test]
fn a_page_that_is_written_during_a_checkpoint_outlives_it() {
    let update = "UPDATE t SET n = n + 1 WHERE id = 400;";
    let cluster = Cluster::builder(newest()).wal_level("replica").conf("log_checkpoints = on").start();
    // A backup's checkpoint is spread over the next hour, until the settings say otherwise.
    let wal = Case::new(&script("VACUUM FREEZE;")).record_with(cluster.database(), |database| {
        let start = if cluster.major >= 15 { "pg_backup_start('b')" } else { "pg_start_backup('b', false, false)" };
        let log = || std::fs::read_to_string(cluster.root().join("log")).unwrap();
        let started = || log().matches("checkpoint starting").count();
        let before = started();
        std::thread::scope(|scope| {
            scope.spawn(|| cluster.query(&format!("SELECT {start}")));
            wait_for("the checkpoint's start", || started() > before);
            database.query(update);
            assert_eq!(log().matches("checkpoint complete").count(), before);
            cluster.query("ALTER SYSTEM SET checkpoint_completion_target = 0; SELECT pg_reload_conf()");
        });
        database.query(update);
    });
    let expected = under_full_identity(newest(), &script(&update.repeat(2)));
    assert_same_output("old rows", "test_decoding", &expected, &decoded(&wal, &["--old-rows"]));
}

#[test]
fn without_full_page_writes_a_checkpoint_drops_no_page() {
    let script = "-- conf: full_page_writes = off
        CREATE TABLE t (id int PRIMARY KEY, n int); /* full t */
        -- start
        INSERT INTO t VALUES (1, 0); CHECKPOINT; CHECKPOINT; UPDATE t SET n = 1; CHECKPOINT; DELETE FROM t;";
    let actual = decoded(&Case::new(script).record(newest()), &["--old-rows"]);
    assert_same_output("old rows", "test_decoding", &under_full_identity(newest(), script), &actual);
}

#[test]
fn a_new_row_may_be_only_in_an_image_or_only_a_difference() {
    assert_old_rows(
        newest(),
        &script(
            "INSERT INTO t VALUES (0, 0, 'in the image'); UPDATE t SET n = 5 WHERE id = 0;
             UPDATE t SET n = NULL WHERE id = 0; UPDATE t SET pad = pad || '!' WHERE id = 0;
             ALTER TABLE t ADD late int DEFAULT 7; UPDATE t SET n = n WHERE id IN (0, 400); DELETE FROM t WHERE id = 1;",
        ),
    );
}

#[test]
fn chunks_are_deleted_after_a_delete_but_before_an_update() {
    let script = script(
        "DELETE FROM doc WHERE id < 3; UPDATE doc SET body = noise(300), more = NULL WHERE id = 3;
         ALTER TABLE doc DROP body; DELETE FROM doc;",
    );
    for major in majors() {
        assert_old_rows(major, &script);
    }
}

#[test]
fn a_value_that_an_update_leaves_alone_is_taken_from_wherever_the_log_has_it() {
    assert_old_rows(
        newest(),
        &script(
            "INSERT INTO doc VALUES (5, 0, noise(900), repeat(noise(99), 40)); CHECKPOINT; CHECKPOINT;
             UPDATE doc SET n = 1 WHERE id = 5;
             BEGIN; UPDATE doc SET n = 2 WHERE id = 1; DELETE FROM doc WHERE id = 1; COMMIT;
             VACUUM FULL doc; UPDATE doc SET n = 3;
             BEGIN; TRUNCATE doc; INSERT INTO doc VALUES (6, 0, noise(300)); UPDATE doc SET n = 4; TRUNCATE doc; COMMIT;",
        ),
    );
}

#[test]
fn a_value_outlasts_the_later_records_that_are_redone_with_its_update() {
    assert_old_rows(
        newest(),
        &script(
            "INSERT INTO doc VALUES (5, 0, noise(900)), (6, 0, noise(300, 1)); UPDATE doc SET n = 1 WHERE id >= 5;
             DELETE FROM doc WHERE id = 5; VACUUM (TRUNCATE off) doc; INSERT INTO doc VALUES (7, 0, noise(2000, 2));",
        ),
    );
}

#[test]
fn a_value_that_the_log_does_not_have_by_the_commit_is_a_loss() {
    let script = script("UPDATE doc SET n = 1 WHERE id = 2; DELETE FROM doc WHERE id = 2;");
    let wal = Case::new(&script.replace("-- start", "SELECT pg_switch_wal();\n-- start"))
        .conf("autovacuum = off")
        .record(newest());
    let segments = Segments::copy(&wal);
    segments.remove_before(wal.from);
    for jobs in ["--jobs=1", "--jobs=3"] {
        let mut decode = segments.decode(&wal);
        decode.args(["--old-rows", jobs, "--from", &wal.from.to_string(), "--to", &wal.to.to_string()]);
        decode.fails(3, &["2 values in rows of public.doc", "--backup"]);
    }
}

#[test]
fn pages_beyond_the_budget_need_a_folder_that_takes_them() {
    let wal = Case::new(
        "CREATE TABLE t (id int, pad char(900)); INSERT INTO t SELECT i, '' FROM generate_series(1, 2000) i;
         CREATE TABLE other (id int);
         -- start
         SELECT FROM t FOR UPDATE; INSERT INTO other VALUES (1);",
    )
    .record(newest());
    let decode = |table| {
        let mut decode = wal.decode(Seed::Live, "json", &[]);
        decode.args(["--old-rows", "--memory=1MB", "--temp-dir=/dev/null", "--table", table]);
        decode
    };
    decode("t").fails(1, &["/dev/null", "--temp-dir"]);
    assert!(decode("other").text().contains("other"), "the pages of a table that is left out are not kept");
}

#[test]
fn a_table_that_is_chosen_only_for_a_while_has_its_pages() {
    let script = script(
        "UPDATE t SET n = 1 WHERE id = 1; ALTER TABLE t RENAME TO chosen; DELETE FROM chosen WHERE id = 2;
         ALTER TABLE chosen RENAME TO t;",
    );
    let output = decoded(&Case::new(&script).record(newest()), &["--old-rows", "--table=chosen"]);
    let expected = "BEGIN\ntable public.chosen: DELETE: id[integer]:2 n[integer]:0 pad[text]:'padding 2'\nCOMMIT\n";
    assert_eq!(String::from_utf8(output).unwrap(), expected);
}

#[test]
fn the_chunks_of_a_copy_last_until_its_last_row() {
    let value =
        |id: u64| (1..500u64).map(|i| format!("{:016x}", (i * 977 + id).wrapping_mul(0x9E37_79B9_7F4A_7C15))).collect();
    let rows: String = (10..60).map(|id| format!("{id}\t0\t{0}\t{0}\n", String::as_str(&value(id)))).collect();
    assert_old_rows(newest(), &script(&format!("COPY doc FROM stdin;\n{rows}\\.\nDELETE FROM doc WHERE id > 50;")));
}

#[test]
fn a_speculative_insert_counts_only_when_confirmed() {
    // The first index's expression lets a rival row in, after the check for conflicts and the heap insert.
    assert_old_rows(
        newest(),
        &format!(
            "{NOISE} CREATE TABLE t (id int, n int, body text); /* full t */
             CREATE FUNCTION rival(id int) RETURNS void LANGUAGE sql AS $$ INSERT INTO t VALUES (id, 0, 'rival') $$;
             CREATE FUNCTION race(id int, n int) RETURNS int IMMUTABLE LANGUAGE plpgsql
                 AS $$ BEGIN IF n = 1 THEN PERFORM rival(id); END IF; RETURN n; END $$;
             CREATE INDEX ON t (race(id, n)); CREATE UNIQUE INDEX ON t (id);
             -- start
             INSERT INTO t VALUES (1, 1, noise(200)), (2, 2, noise(210)) ON CONFLICT DO NOTHING;
             DELETE FROM t;"
        ),
    );
}

#[test]
fn pgoutput_describes_the_table_and_its_old_rows_as_under_full_identity() {
    let script = script("UPDATE t SET n = 1 WHERE id = 1; DELETE FROM doc WHERE id = 1;");
    // OIDs, LSNs and times differ between two runs.
    let comparable = |output: &[u8]| -> Vec<Vec<u8>> {
        let changes = messages("pgoutput", output).into_iter().filter(|message| !b"BC".contains(&message[0]));
        changes.map(|message| [&message[..1], &message[5..]].concat()).collect()
    };
    let full = Case::new(&with_full_identity(&script)).published().record(newest());
    let expected = comparable(&full.server("pgoutput", &[]));
    let wal = at_replica(newest(), &Case::new(&script).published());
    assert_eq!(expected.len(), 4);
    assert_eq!(comparable(&wal.decode(Seed::Live, "pgoutput", &[]).arg("--old-rows").bytes()), expected);
}
