//! The ways to get a catalog, and what happens when it does not fit the WAL.

mod fit;
mod pgdata;

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use walrow::Lsn;

use crate::support::compare::assert_same_output;
use crate::support::frozen::{self, fixture};
use crate::support::recording::Recording;
use crate::support::{Case, Cluster, Run, Seed, majors, scratch, walrow};

/// Rows that no one catalog describes.
const EVOLVING: &str = "
    CREATE TYPE mood AS ENUM ('calm'); CREATE TABLE t (id int PRIMARY KEY, m mood, v text);
    -- start
    INSERT INTO t VALUES (1, 'calm', 'one');
    ALTER TYPE mood RENAME VALUE 'calm' TO 'still'; ALTER TABLE t DROP v, ADD w int DEFAULT 2; UPDATE t SET id = 2;
    ALTER TABLE t ALTER id TYPE bigint; ALTER TABLE t RENAME TO u; DELETE FROM u";

fn newest() -> u8 {
    *majors().last().unwrap()
}

/// A cluster whose segments are cheap to switch and copy.
fn small_segments(major: u8) -> crate::support::builder::Builder {
    Cluster::builder(major).initdb("--wal-segsize=1")
}

/// `walrow decode` for the recording's range, with inputs of the caller's choice.
fn decode<T: AsRef<OsStr>>(wal: &Recording, inputs: impl IntoIterator<Item = T>) -> Command {
    let mut command = walrow();
    command.args(["decode", "--database", &wal.database.name, "-f", "test_decoding"]);
    command.args(["--from", &wal.from.to_string(), "--to", &wal.to.to_string()]).args(inputs);
    command
}

#[track_caller]
fn assert_prints(command: &mut Command, expected: &[u8]) {
    assert_same_output(&format!("{command:?}"), "test_decoding", expected, &command.bytes());
}

/// A folder with copies of the segments that hold `from..to`.
fn segments(pg: &Cluster, from: Lsn, to: Lsn) -> PathBuf {
    let name = |lsn: u64| pg.query(&format!("SELECT pg_walfile_name('{}')", Lsn(lsn | 1)));
    let (folder, wanted) = (scratch("segments"), name(from.0)..=name(to.0 - 1));
    for entry in fs::read_dir(pg.wal()).unwrap().map(Result::unwrap) {
        if wanted.contains(&entry.file_name().into_string().unwrap()) {
            fs::copy(entry.path(), folder.join(entry.file_name())).unwrap();
        }
    }
    folder
}

/// Starts a new segment, and returns where.
fn switch(pg: &Cluster) -> Lsn {
    pg.query("SELECT pg_switch_wal()");
    pg.flushed_lsn()
}

fn save(file: &Path) -> Command {
    let mut command = walrow();
    command.args(["catalog", "save"]).arg(file);
    command
}

#[test]
fn a_standby_gives_a_seed_by_sql_and_from_its_files_before_and_after_promotion() {
    for major in crate::ddl::extremes() {
        let primary = small_segments(major).start();
        let standby = primary.standby();
        let wal = Case::new(EVOLVING).record_in(primary.database());
        let expected = wal.server("test_decoding", &[]);
        let mut open = wal.database.session();
        open.run("BEGIN; ALTER TYPE mood RENAME TO never");
        wal.database.query("ALTER TABLE u ADD later int");
        standby.catch_up(&primary);
        let conninfo = standby.conninfo(&wal.database.name);
        let check = || {
            assert_prints(decode(&wal, [standby.wal()]).args(["-d", &conninfo]), &expected);
            assert_prints(decode(&wal, ["--pgdata"]).arg(standby.data()), &expected);
        };
        check();
        assert_prints(decode(&wal, [primary.wal()]).args(["-d", &conninfo]), &expected);
        let backup = standby.base_backup(&[]);
        assert_prints(decode(&wal, [primary.wal()]).arg("--pgdata").arg(backup), &expected);
        standby.promote();
        check();
    }
}

#[test]
fn a_seed_waits_for_ddl_that_is_visible_but_not_yet_flushed() {
    let pg = Cluster::builder(newest()).conf("wal_writer_delay = 300ms").start();
    let wal = Case::new(EVOLVING).record_in(pg.database());
    let expected = wal.server("test_decoding", &[]);
    // Some of these are flushed before walrow looks, but hardly all.
    for (old, new) in [("m", "n"), ("n", "o"), ("o", "p"), ("p", "q")] {
        wal.database.query(&format!("SET synchronous_commit = off; ALTER TABLE u RENAME {old} TO {new}"));
        assert_eq!(wal.decode(Seed::Live, "test_decoding", &[]).exits(0), (expected.clone(), String::new()));
    }
}

#[test]
fn a_seed_does_not_wait_for_unflushed_wal_that_commits_nothing() {
    let pg = Cluster::builder(newest()).conf("wal_writer_delay = 10s\nlog_statement = all\nautovacuum = off").start();
    let wal = Case::new(EVOLVING).record_in(pg.database());
    let expected = wal.server("test_decoding", &[]);
    pg.flushed_lsn();
    let mut open = wal.database.session();
    open.run("BEGIN; INSERT INTO u VALUES (7)");
    assert_eq!(pg.query("SELECT pg_current_wal_flush_lsn() < pg_current_wal_insert_lsn()"), "t");
    assert_eq!(wal.decode(Seed::Live, "test_decoding", &[]).bytes(), expected);
    let log = fs::read_to_string(pg.root().join("log")).unwrap();
    assert_eq!(log.matches("LOCK pg_class, pg_attribute").count(), 1, "the seed was taken again");
}

#[test]
fn a_saved_history_lets_each_job_read_only_its_own_segments() {
    let pg = small_segments(newest()).start();
    let mut bounds = Vec::new();
    let mut wal = Case::new("CREATE TABLE t (id int PRIMARY KEY);\n-- start\n").record_with(pg.database(), |database| {
        for job in 0..3 {
            let start = switch(&pg);
            pg.query("CHECKPOINT");
            let from = pg.flushed_lsn();
            database.query(&format!("INSERT INTO t VALUES ({job}); ALTER TABLE t ADD c{job} int DEFAULT {job}; VACUUM FULL t, pg_class; UPDATE t SET c{job} = 9"));
            bounds.push((start, from, pg.flushed_lsn()));
        }
    });
    let expected = wal.server("test_decoding", &[]);
    switch(&pg);
    wal.database.query("DROP TABLE t");
    let file = wal.catalog();
    save(&file).arg(pg.wal()).args(["-d", &wal.database.conninfo(), "--from", &wal.from.to_string()]).bytes();

    let mut joined = Vec::new();
    for (start, from, to) in bounds {
        (wal.from, wal.to) = (from, to);
        let (output, notes) = decode(&wal, [segments(&pg, start, to)]).arg("--catalog").arg(&file).exits(0);
        assert_eq!(notes, "");
        joined.extend(output);
    }
    assert_same_output("the jobs", "test_decoding", &expected, &joined);
}

#[test]
fn a_saved_catalog_that_is_damaged_or_from_a_newer_release_is_refused() {
    let wal = Case::new(EVOLVING).seeds(&[Seed::Before]).record(newest());
    let (file, magic) = (wal.catalog(), "walrow catalog\n".len());
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&file.metadata().unwrap()) & 0o777, 0o600);
    let whole = fs::read(&file).unwrap();
    let changed = |at: usize| [&whole[..at], &[whole[at] ^ 2], &whole[at + 1..]].concat();
    for (bytes, words) in [
        (changed(magic), "a newer walrow wrote it"),
        (changed(whole.len() / 2), "checksum is wrong"),
        (whole[..whole.len() / 2].to_vec(), "checksum is wrong"),
        (whole[..magic + 1].to_vec(), "ends too early"),
        (Vec::new(), "not a saved catalog"),
    ] {
        fs::write(&file, bytes).unwrap();
        wal.decode(Seed::Before, "json", &[]).fails(1, &[file.to_str().unwrap(), words]);
    }
}

#[test]
fn a_saved_catalog_of_format_version_1_still_opens() {
    let [from, to] = frozen::range().map(|lsn| lsn.to_string());
    let pgoutput = ["-o", "proto_version=1", "-o", "publication_names=everything"];
    for (format, options) in [("test_decoding", &[][..]), ("pgoutput", &pgoutput)] {
        let mut decode = walrow();
        decode.arg("decode").arg(fixture("wal")).arg("--catalog").arg(fixture("catalog"));
        decode.args(["--from", &from, "--to", &to, "-f", format]).args(options);
        assert_same_output(
            "the fixture",
            format,
            &fs::read(fixture(&format!("{format}.out"))).unwrap(),
            &decode.bytes(),
        );
    }
}
