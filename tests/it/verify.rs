//! `walrow verify`: a whole archive passes, and each kind of fault is named.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;
use walrow::Lsn;

use crate::repositories::{FAILOVER, archiving, copy_to};
use crate::support::files::{copy_of, cut, entries, flip, name};
use crate::support::installation::majors_since;
use crate::support::{Run, scratch, walrow};

pub fn verify(place: impl AsRef<OsStr>) -> Command {
    let mut verify = walrow();
    verify.args(["verify", "--json"]).arg(place);
    verify
}

#[track_caller]
pub fn report(verify: &mut Command, status: i32) -> Value {
    let output = verify.output().unwrap();
    let [printed, said] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert_eq!(output.status.code(), Some(status), "{verify:?}\n{printed}\n{said}");
    let report: Value = serde_json::from_str(&printed).unwrap();
    let is_faultless = report["problems"].as_array().unwrap().is_empty();
    assert!(report["whole"] == (status == 0) && is_faultless == (status == 0), "{report}");
    report
}

/// Returns the report, which has to hold a problem of that kind with `word` in its message.
#[track_caller]
pub fn assert_problem(verify: &mut Command, kind: &str, word: &str) -> Value {
    let report = report(verify, 3);
    let is_it = |problem: &Value| problem["kind"] == kind && problem["message"].as_str().unwrap().contains(word);
    assert!(report["problems"].as_array().unwrap().iter().any(is_it), "no {kind} with {word} in {report}");
    report
}

fn lsn(value: &Value) -> Lsn {
    value.as_str().unwrap().parse().unwrap()
}

fn segments(folder: &Path) -> Vec<PathBuf> {
    entries(folder).into_iter().filter(|file| name(file).len() == 24).collect()
}

struct Archive {
    folder: PathBuf,
    system_id: String,
    /// As `pg_waldump` counts them.
    records: usize,
    backups: [PathBuf; 2],
    /// The start of a full segment between the backups.
    between: Lsn,
    /// The end of a commit in the last segment, which is a third full.
    end: Lsn,
}

static ARCHIVE: LazyLock<Archive> = LazyLock::new(|| {
    // Backups have had a manifest since 13.
    let (cluster, folder) = (archiving(*majors_since(13).last().unwrap()).start(), scratch("archive"));
    cluster.archive_with([copy_to(&folder)]);
    let insert = |rows: u32| {
        cluster.query(&format!("INSERT INTO t SELECT repeat('x', 1000) FROM generate_series(1, {rows})"));
        cluster.flushed_lsn()
    };
    cluster.query("CREATE TABLE t (filler text)");
    let (first, between) = (cluster.base_backup(&["-Xnone"]), insert(1500));
    insert(1500);
    let (backups, end) = ([first, cluster.base_backup(&["-Xnone"])], insert(300));
    cluster.archive_all();
    let segments = segments(&folder);
    let dump = cluster.command("pg_waldump").args([&segments[0], segments.last().unwrap()]).text();
    Archive {
        folder,
        system_id: cluster.query("SELECT system_identifier FROM pg_control_system()"),
        records: dump.lines().filter(|line| line.starts_with("rmgr:")).count(),
        backups,
        between: Lsn(between.0 >> 20 << 20),
        end,
    }
});

impl Archive {
    /// A copy to spoil, and its first segment, the one at `between` and its last.
    fn copy(&self) -> (PathBuf, [PathBuf; 3]) {
        let folder = copy_of(&self.folder);
        let (all, middle) = (segments(&folder), folder.join(format!("0000000100000000{:08X}", self.between.0 >> 20)));
        (folder, [all[0].clone(), middle, all[all.len() - 1].clone()])
    }

    fn with_backups(&self, folder: &Path) -> Command {
        let mut verify = verify(folder);
        verify.args(self.backups.iter().flat_map(|backup| [Path::new("--backup"), backup]));
        verify
    }
}

#[test]
fn a_whole_archive_has_the_records_that_pg_waldump_counts_and_each_backup_reaches_its_end() {
    for jobs in ["--jobs=1", "--jobs=4"] {
        let report = report(ARCHIVE.with_backups(&ARCHIVE.folder).arg(jobs), 0);
        assert_eq!(report["records"], ARCHIVE.records);
        let [timeline] = &report["timelines"].as_array().unwrap()[..] else { panic!("{report}") };
        assert_eq!(timeline["system_id"].to_string().trim_matches('"'), ARCHIVE.system_id);
        assert!(timeline["timeline"] == 1 && timeline["last_commit"].is_string(), "{report}");
        assert!(lsn(&timeline["from_lsn"]) < ARCHIVE.between && lsn(&timeline["to_lsn"]) >= ARCHIVE.end, "{report}");
        for backup in [&report["backups"][0], &report["backups"][1]] {
            assert!(backup["files"] == "checked" && backup["recoverable"] == true, "{report}");
            assert!(lsn(&backup["to_lsn"]) >= ARCHIVE.end && backup["to_time"] == timeline["last_commit"], "{report}");
        }
    }
}

#[test]
fn a_hole_ends_the_span_of_the_backups_before_it() {
    let (folder, [_, middle, _]) = ARCHIVE.copy();
    fs::remove_file(&middle).unwrap();
    let report = assert_problem(&mut ARCHIVE.with_backups(&folder), "hole", name(&middle));
    assert_eq!(report["problems"].as_array().unwrap().len(), 1, "{report}");
    let [before, after] = [0, 1].map(|index| lsn(&report["backups"][index]["to_lsn"]));
    assert!((ARCHIVE.between.0 - 8192..=ARCHIVE.between.0).contains(&before.0) && after >= ARCHIVE.end, "{report}");

    let (printed, said) = walrow().arg("verify").arg(&folder).exits(3);
    assert!((String::from_utf8(printed).unwrap() + &said).contains(name(&middle)));
}

#[test]
fn a_backup_whose_own_wal_is_missing_is_not_recoverable() {
    let folder = ARCHIVE.copy().0;
    let label = fs::read_to_string(ARCHIVE.backups[1].join("backup_label")).unwrap();
    let start = &label.split_once("(file ").unwrap().1[..24];
    fs::remove_file(folder.join(start)).unwrap();
    let report = assert_problem(&mut ARCHIVE.with_backups(&folder), "hole", start);
    assert!(report["backups"][0]["recoverable"] == true && report["backups"][1]["recoverable"] == false, "{report}");
}

#[test]
fn altered_bytes_and_a_cut_are_damage_even_in_the_last_segment() {
    let (folder, [_, middle, last]) = ARCHIVE.copy();
    for segment in [&middle, &last] {
        flip(segment, 100_000);
        assert_problem(&mut verify(&folder), "damage", name(segment));
        flip(segment, 100_000);
    }
    cut(&last, 100_000);
    assert_problem(&mut verify(&folder), "damage", name(&last));
}

#[test]
fn a_segment_of_another_cluster_is_named_wherever_it_lies() {
    let (folder, segments) = ARCHIVE.copy();
    for segment in &segments {
        // The system identifier.
        flip(segment, 24);
        let report = assert_problem(&mut verify(&folder), "foreign", name(segment));
        let problems = report["problems"].as_array().unwrap();
        assert_eq!(problems.iter().filter(|problem| problem["kind"] == "foreign").count(), 1, "{report}");
        flip(segment, 24);
    }
}

#[test]
fn a_failover_is_whole_so_long_as_its_history_file_is_there() {
    let whole = report(verify(&FAILOVER.archive).arg("--backup").arg(&FAILOVER.backup), 0);
    let timelines = whole["timelines"].as_array().unwrap().iter().map(|timeline| timeline["timeline"].as_u64());
    assert!(timelines.eq([Some(1), Some(2)]), "{whole}");
    assert!(lsn(&whole["backups"][0]["to_lsn"]) >= FAILOVER.moment.lsn, "{whole}");

    let folder = copy_of(&FAILOVER.archive);
    fs::remove_file(folder.join("00000002.history")).unwrap();
    assert_problem(&mut verify(folder), "timeline", "00000002.history");
}

#[test]
fn an_altered_or_missing_file_of_a_backup_is_named_unless_the_files_are_skipped() {
    let backup = copy_of(&ARCHIVE.backups[0]);
    flip(&backup.join("base/1/1259"), 8000);
    fs::remove_file(backup.join("base/1/1249")).unwrap();
    let mut verify = verify(&ARCHIVE.folder);
    verify.arg("--backup").arg(backup);
    for file in ["base/1/1259", "base/1/1249"] {
        assert_eq!(assert_problem(&mut verify, "backup", file)["backups"][0]["recoverable"], false);
    }
    assert_eq!(report(verify.arg("--skip-backup-files"), 0)["backups"][0]["files"], "not read");
}
