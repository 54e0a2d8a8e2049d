//! The harness is the judge of everything else, so it is checked against PostgreSQL's own tools.

use std::panic::catch_unwind;

use crate::support::compare::{assert_same_output, split_pgoutput};
use crate::support::{Case, Cluster, Random, Run, majors};

const SCRIPT: &str = "
    CREATE TYPE mood AS ENUM ('calm');
    CREATE TABLE t (id int PRIMARY KEY, note text, mood mood, kind regclass);
    -- start
    -- on slow
    BEGIN; INSERT INTO t VALUES (1, E'two\\nlines', 'calm', 't');
    -- on main
    INSERT INTO t VALUES (2, 'é');
    UPDATE t SET id = 3 WHERE id = 2;
    -- on slow
    COMMIT; DELETE FROM t; TRUNCATE t";

#[test]
fn a_peek_gives_the_bytes_that_pg_recvlogical_prints() {
    for major in majors() {
        let wal = Case::new(SCRIPT).published().record(major);
        let pgoutput = ["-o", "proto_version=1", "-o", "publication_names=everything"];
        for (plugin, options) in [("test_decoding", &[][..]), ("pgoutput", &pgoutput)] {
            let peeked = wal.server(plugin, &[]);
            let mut receive = wal.database.cluster.command("pg_recvlogical");
            receive.args(["-d", &wal.database.conninfo(), "-S", &wal.slot(plugin), "-E", &wal.to.to_string()]);
            receive.args(["--start", "--no-loop", "-F", "0", "-f", "-"]).args(options);
            assert_same_output(&format!("{plugin} on {major}"), plugin, &receive.bytes(), &peeked);
        }
    }
}

#[test]
fn a_comparison_fails_on_a_difference_and_on_nothing() {
    let sides: [(&[u8], &[u8]); 4] = [(b"", b""), (b"a\n", b"b\n"), (b"a\n", b"a\nb\n"), (b"a\n", b"a")];
    for (expected, actual) in sides {
        assert!(catch_unwind(|| assert_same_output("sides", "test_decoding", expected, actual)).is_err());
    }
}

#[test]
fn streamed_blocks_split_into_the_servers_own_messages() {
    for pg in Cluster::since(14) {
        let script =
            "CREATE TABLE t (a int); BEGIN; SAVEPOINT s; INSERT INTO t SELECT generate_series(1, 2000); COMMIT";
        let wal = Case::new(script).published().record(pg.major);
        let options = ["proto_version=2", "streaming"];
        let output = wal.server_with("pgoutput", &options, &["logical_decoding_work_mem=64kB"]);
        let count = |kind| split_pgoutput(&output).iter().filter(|message| message[0] == kind).count();
        assert_eq!((count(b'I'), count(b'c')), (2000, 1));
    }
}

#[test]
fn a_crash_loses_only_what_was_open() {
    let wal = Cluster::newest().record(
        "CREATE TABLE t (a int); INSERT INTO t VALUES (1); BEGIN; INSERT INTO t VALUES (2);
         -- crash
         INSERT INTO t VALUES (3)",
    );
    assert_eq!(wal.database.query("TABLE t"), "1\n3");
}

#[test]
fn a_promoted_standby_has_the_primarys_rows_on_a_new_timeline() {
    let primary = Cluster::builder(majors()[0]).wal_level("replica").fresh().start();
    let standby = primary.standby();
    let number = Random::new(1).range(-1000..1000);
    primary.query(&format!("CREATE TABLE t AS SELECT {number}"));
    standby.catch_up(&primary);
    standby.promote();
    standby.restart();
    assert_eq!(standby.query("TABLE t"), number.to_string());
    assert!(standby.wal().join("00000002.history").exists());
}

#[test]
fn the_wal2json_slot_answers_needs_wal2json() {
    let wal = Cluster::with_library("wal2json").record(SCRIPT);
    assert!(String::from_utf8(wal.server("wal2json", &["format-version=2"])).unwrap().contains(r#""action":"T""#));
}
