//! A live server or standby as the source of the WAL, alone or to close the gap after some files.

use std::fs;
use std::io::Read;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use walrow::Lsn;

use crate::support::compare::assert_same_output;
use crate::support::process::Running;
use crate::support::recording::Recording;
use crate::support::{Case, Cluster, Run, Seed, majors, scratch, walrow};

/// It spans a few small segments.
const SCRIPT: &str = "
    CREATE TABLE parcel (id int PRIMARY KEY, note text);
    INSERT INTO parcel SELECT n, repeat(md5(n::text), 40) FROM generate_series(1, 1500) n;
    SELECT pg_switch_wal();
    ALTER TABLE parcel ADD grams int DEFAULT 250;
    UPDATE parcel SET grams = id WHERE id < 10;
";

fn small_segments(major: u8) -> Cluster {
    Cluster::builder(major).initdb("--wal-segsize=1").start()
}

fn newest() -> Cluster {
    small_segments(*majors().last().unwrap())
}

fn decode(conninfo: &str, from: Lsn) -> Command {
    let mut decode = walrow();
    decode.args(["decode", "-f", "test_decoding", "-d", conninfo, "--from", &from.to_string()]);
    decode
}

/// A copy of pg_wal as it is now.
pub fn copy_wal(cluster: &Cluster) -> PathBuf {
    let folder = scratch("wal");
    for entry in fs::read_dir(cluster.wal()).unwrap().flatten().filter(|entry| entry.path().is_file()) {
        fs::copy(entry.path(), folder.join(entry.file_name())).unwrap();
    }
    folder
}

fn as_role(recording: &Recording, attributes: &str) -> String {
    recording.database.query(&format!("CREATE ROLE reader LOGIN {attributes}"));
    format!("{} user=reader", recording.database.conninfo())
}

#[test]
fn a_server_or_its_standby_supplies_the_wal_to_any_role_that_may_replicate() {
    for major in majors() {
        let primary = small_segments(major);
        let standby = primary.standby();
        let recording = primary.record(SCRIPT);
        let (expected, conninfo) = (recording.server("test_decoding", &[]), as_role(&recording, "REPLICATION"));
        standby.catch_up(&primary);
        for conninfo in [conninfo, format!("{} user=reader", standby.conninfo(&recording.database.name))] {
            let mut decode = decode(&conninfo, recording.from);
            let output = decode.args(["--to", &recording.to.to_string()]).bytes();
            assert_same_output(&format!("{major}: {conninfo}"), "test_decoding", &expected, &output);
        }
    }
}

#[test]
fn a_stream_starts_at_the_oldest_segment_that_the_server_has_kept() {
    let cluster = newest();
    let database = cluster.database();
    database.play(SCRIPT);
    let gone = cluster.flushed_lsn();
    cluster.query("SELECT pg_drop_replication_slot('keep_wal'); SELECT pg_switch_wal(); CHECKPOINT;");
    database.query("INSERT INTO parcel SELECT -n, repeat(md5(n::text), 40) FROM generate_series(1, 2500) n");

    let with_files = walrow().args(["decode", "-d", &database.conninfo()]).arg(cluster.wal()).exits(0);
    assert_eq!(with_files.0.split(|&byte| byte == b'\n').filter(|line| line.len() > 1280).count(), 2500);
    assert!(walrow().args(["decode", "-d", &database.conninfo()]).exits(0) == with_files);

    let segment = cluster.query(&format!("SELECT pg_walfile_name('{gone}')"));
    decode(&database.conninfo(), gone).fails(1, &[&segment, "is missing", "the server"]);
}

#[test]
fn a_stream_ends_at_the_flush_position() {
    let recording = newest().record(SCRIPT);
    let mut open = recording.database.session();
    open.run("BEGIN; INSERT INTO parcel SELECT -n, 'never committed' FROM generate_series(1, 5000) n;");
    let conninfo = recording.database.conninfo();
    let output = decode(&conninfo, recording.from).bytes();
    assert_same_output("to the end", "test_decoding", &recording.server("test_decoding", &[]), &output);
    decode(&conninfo, recording.from).args(["--to", "1/0"]).fails(1, &["the WAL ends at", "before 1/0"]);
}

#[test]
fn a_stream_that_the_server_drops_while_the_output_is_blocked_is_taken_up_again() {
    let cluster = newest();
    let case = Case::new(
        "CREATE TABLE parcel (note text);
         SELECT 'INSERT INTO parcel SELECT repeat(md5(n::text), 40) FROM generate_series(1, 500) n'
         FROM generate_series(1, 40) \\gexec",
    );
    // With a catalog from before, the first pass leaves the range unread.
    let recording = case.seeds(&[Seed::Before]).record_in(cluster.database());
    let mut decode = decode(&recording.database.conninfo(), recording.from);
    let mut child =
        decode.args(["-j", "1", "--catalog"]).arg(recording.catalog()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut stdout, mut output) = (child.stdout.take().unwrap(), vec![0]);
    stdout.read_exact(&mut output).unwrap();
    assert_eq!(cluster.query("SELECT pg_terminate_backend(pid) FROM pg_stat_replication"), "t");
    stdout.read_to_end(&mut output).unwrap();
    Running(child).succeeds();
    assert_same_output("reconnected", "test_decoding", &recording.server("test_decoding", &[]), &output);
}

#[test]
fn a_role_that_may_not_replicate_is_told_how_to_get_the_privilege() {
    let recording = newest().record(SCRIPT);
    decode(&as_role(&recording, ""), recording.from).fails(1, &["ALTER ROLE \"reader\" REPLICATION"]);
}

#[test]
fn the_server_closes_the_gap_between_files_and_its_catalog() {
    let cluster = newest();
    let database = cluster.database();
    // Once it is dropped, only the WAL that the files lack says what this table was.
    database.query("CREATE TABLE label (id int)");
    let recording = Case::new(&format!("{SCRIPT} INSERT INTO label VALUES (1);")).record_in(database);
    let (expected, conninfo) = (recording.server("test_decoding", &[]), recording.database.conninfo());
    let files = copy_wal(&cluster);
    recording.database.query("INSERT INTO parcel VALUES (0); SELECT pg_switch_wal(); DROP TABLE label;");

    // What the server adds is for the catalog's sake, and is not printed.
    let (output, notes) = decode(&conninfo, recording.from).arg(&files).exits(0);
    assert_same_output("files that end early", "test_decoding", &expected, &output);
    assert!(notes.contains("the server has more") && notes.lines().count() == 1, "{notes}");
    decode(&as_role(&recording, ""), recording.from).arg(&files).fails(1, &["up to the catalog is not at hand"]);

    let segment = |lsn: Lsn| cluster.query(&format!("SELECT pg_walfile_name('{lsn}')"));
    let hole = segment(cluster.flushed_lsn());
    recording.database.query("SELECT pg_switch_wal(); CREATE TABLE later ();");
    let files = copy_wal(&cluster);
    fs::remove_file(files.join(&hole)).unwrap();
    let output = decode(&conninfo, recording.from).arg(&files).args(["--to", &recording.to.to_string()]).bytes();
    assert_same_output("a hole past the range", "test_decoding", &expected, &output);
    decode(&conninfo, recording.from).arg(&files).fails(1, &[&hole, "is missing"]);
}
