//! `walrow decode` against a real slot: rows, options and filters.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::support::{Case, Cluster, Run, Seed, majors, scratch};

fn lines(output: &[u8]) -> Vec<&str> {
    str::from_utf8(output).unwrap().lines().collect()
}

#[test]
fn the_core_cases_print_what_a_slot_does_with_a_catalog_from_before_or_after() {
    for case in Case::folder("core").into_iter().chain(Case::folder("reported")) {
        for major in case.majors() {
            case.clone().seeds(&[Seed::Live, Seed::Before]).record(major).assert_same("test_decoding", &[]);
        }
    }
}

#[test]
fn test_decoding_takes_each_of_its_options() {
    for pg in Cluster::each_major() {
        let wal = pg.record(
            "CREATE TABLE t (id int PRIMARY KEY, v text);
             -- start
             INSERT INTO t VALUES (1, repeat(md5('a'), 9000));
             CREATE TABLE only_ddl ();
             SELECT pg_logical_emit_message(true, 'alone', 'in its transaction');
             BEGIN; SAVEPOINT s; INSERT INTO t VALUES (2); ROLLBACK TO s; COMMIT;
             BEGIN; SELECT txid_current(); SELECT FROM t FOR UPDATE; COMMIT;
             ALTER TABLE t ALTER id TYPE bigint;
             TRUNCATE t;",
        );
        wal.assert_same("test_decoding", &[]);
        wal.assert_same("test_decoding", &["include-xids=off", "skip-empty-xacts", "force-binary=1"]);
        wal.assert_same_with(
            "test_decoding",
            &["include-timestamp", "include-rewrites=t"],
            &["TimeZone=Asia/Kathmandu"],
            &[],
        );
    }
}

#[test]
fn a_wrong_option_is_a_usage_error_that_lists_the_right_ones() {
    let wal = Cluster::newest().record("CREATE TABLE t ()");
    wal.decode(Seed::Live, "test_decoding", &["include-xid"]).fails(2, &["include-xid ", "include-xids"]);
    wal.decode(Seed::Live, "test_decoding", &["include-xids=o"]).fails(2, &["Boolean"]);
    wal.decode(Seed::Live, "json", &[]).args(["--set", "TimeZone=Nowhere"]).fails(2, &["Nowhere"]);
}

#[test]
fn a_batch_of_copied_rows_keeps_its_toast_until_the_last_row() {
    let rows: String = (0..600)
        .map(|id| format!("{id}\t{}\n", if id % 50 == 0 { format!("{id:04}").repeat(900) } else { "x".repeat(90) }))
        .collect();
    for pg in Cluster::each_major() {
        let script = format!(
            "CREATE TABLE t (id int, v text); ALTER TABLE t ALTER v SET STORAGE EXTERNAL;\nCOPY t FROM stdin;\n{rows}\\.\n"
        );
        pg.record(&script).assert_same("test_decoding", &[]);
    }
}

#[test]
fn a_speculative_insert_that_loses_its_race_is_no_insert_and_no_delete() {
    for pg in Cluster::each_major() {
        // The index expression stops the insert between its check and its index entry, where the rival overtakes it.
        let case = Case::new(
            "CREATE FUNCTION gate(k int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
                 IF current_setting('gate.calls', true) = 'one' THEN PERFORM pg_advisory_lock(1); END IF;
                 IF current_setting('gate.calls', true) = 'none' THEN PERFORM set_config('gate.calls', 'one', false); END IF;
                 RETURN k; END $$;
             CREATE TABLE t (k int, v text); ALTER TABLE t ALTER v SET STORAGE EXTERNAL; CREATE UNIQUE INDEX ON t (gate(k));
             -- start",
        );
        let wal = case.record_with(pg.database(), |database| {
            let mut rival = database.session();
            rival.run("SELECT pg_advisory_lock(1)");
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    database.query("SET gate.calls = 'none'; INSERT INTO t VALUES (1, repeat('lost', 2000)) ON CONFLICT (gate(k)) DO UPDATE SET v = 'updated'")
                });
                pg.wait_until(&format!("SELECT count(*) = 1 FROM pg_stat_activity WHERE datname = '{}' AND wait_event = 'advisory'", database.name));
                rival.run("INSERT INTO t VALUES (1, 'won'); SELECT pg_advisory_unlock(1)");
            });
        });
        wal.assert_same("test_decoding", &[]);
        assert_eq!(lines(&wal.walrow("test_decoding", &[])).iter().filter(|line| line.starts_with("table")).count(), 2);
    }
}

#[test]
fn page_images_are_read_under_each_compression_and_with_small_segments() {
    for major in majors() {
        let cluster = Cluster::builder(major).initdb("--wal-segsize=1 --data-checksums").start();
        let methods = cluster.query(
            "SELECT coalesce(array_to_string(enumvals, ' '), 'on') FROM pg_settings WHERE name = 'wal_compression'",
        );
        let rounds: String = methods
            .split(' ')
            .map(|method| format!("SET wal_compression = {method}; CHECKPOINT; ALTER TABLE t RENAME a TO b; INSERT INTO t VALUES (1); CHECKPOINT; ALTER TABLE t RENAME b TO a;\n"))
            .collect();
        // The message is longer than a segment.
        let script = format!(
            "CREATE TABLE t (a int);\n-- start\n{rounds} SELECT pg_switch_wal(); INSERT INTO t SELECT generate_series(1, 20000);
             SELECT pg_logical_emit_message(true, 'long', repeat('m', 2500000));"
        );
        cluster.record(&script).assert_same("test_decoding", &[]);
    }
}

#[test]
fn a_table_is_chosen_by_its_name_then_or_now_with_its_partitions() {
    let wal = Cluster::newest().record(
        r#"CREATE TABLE was (v text); CREATE TABLE other (v text); CREATE SCHEMA s; CREATE TABLE s."Mixed" (v text);
           CREATE TABLE root (v text) PARTITION BY LIST (v); CREATE TABLE leaf PARTITION OF root DEFAULT; CREATE TABLE quiet ();
           -- start
           INSERT INTO was VALUES ('early'); INSERT INTO other VALUES (repeat(md5('a'), 9000));
           BEGIN; INSERT INTO s."Mixed" VALUES ('m'); INSERT INTO root VALUES ('r'); COMMIT;
           ALTER TABLE was RENAME TO now; INSERT INTO now VALUES ('late'); TRUNCATE now, other; DROP TABLE other;"#,
    );
    let only = |patterns: &[&str]| {
        let mut decode = wal.decode(Seed::Live, "test_decoding", &["include-xids=0"]);
        decode
            .args(patterns.iter().flat_map(|pattern| ["--table", pattern]))
            .text()
            .replace("table ", "")
            .replace('\n', "|")
    };
    assert_eq!(
        only(&["now"]),
        "BEGIN|public.was: INSERT: v[text]:'early'|COMMIT|BEGIN|public.now: INSERT: v[text]:'late'|COMMIT|BEGIN|public.now: TRUNCATE: (no-flags)|COMMIT"
    );
    assert_eq!(only(&["PUBLIC.was"]), "BEGIN|public.was: INSERT: v[text]:'early'|COMMIT");
    assert_eq!(
        only(&["root", "s.\"M\"*"]),
        "BEGIN|s.\"Mixed\": INSERT: v[text]:'m'|public.leaf: INSERT: v[text]:'r'|COMMIT"
    );
    assert!(only(&["other"]).ends_with("public.other: TRUNCATE: (no-flags)|COMMIT"));
    assert_eq!(only(&["quiet"]), "");
    wal.decode(Seed::Live, "json", &[])
        .args(["--table", "Mixed"])
        .fails(1, &["--table Mixed matches no table", "double quotes"]);
}

#[test]
fn a_transaction_is_chosen_by_its_xid() {
    let wal = Cluster::newest().record(
        "CREATE TABLE t (a int); INSERT INTO t VALUES (1); INSERT INTO t VALUES (2); INSERT INTO t VALUES (3);",
    );
    let xid = wal.database.query("SELECT xmin FROM t WHERE a = 2");
    let output = wal.decode(Seed::Live, "test_decoding", &[]).args(["--xid", &xid]).text();
    assert_eq!(output, format!("BEGIN {xid}\ntable public.t: INSERT: a[integer]:2\nCOMMIT {xid}"));
}

#[test]
fn a_closed_pipe_ends_the_run_quietly() {
    let wal = Cluster::newest().record("CREATE TABLE t AS SELECT generate_series(1, 20000) a");
    let mut child = wal.decode(Seed::Live, "json", &[]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    assert!(BufReader::new(child.stdout.take().unwrap()).lines().next().is_some());
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr.as_slice()), (Some(0), &b""[..]));
}

#[test]
fn length_framing_and_an_output_file_hold_the_same_messages() {
    let wal =
        Cluster::newest().record("CREATE TABLE t AS SELECT E'two\\nlines' || g v FROM generate_series(1, 9000) g");
    let path = scratch("output").join("with space");
    assert_eq!(
        wal.decode(Seed::Live, "test_decoding", &[]).args(["--framing", "length", "--output"]).arg(&path).bytes(),
        b""
    );
    assert_eq!(std::os::unix::fs::PermissionsExt::mode(&path.metadata().unwrap().permissions()) & 0o777, 0o600);
    let (file, mut messages) = (std::fs::read(&path).unwrap(), Vec::new());
    let mut rest = file.as_slice();
    while let Some((len, after)) = rest.split_first_chunk() {
        let message;
        (message, rest) = after.split_at(u32::from_be_bytes(*len) as usize);
        messages.push([message, b"\n"].concat());
    }
    assert_eq!((messages.len(), messages.concat()), (9002, wal.server("test_decoding", &[])));
}
