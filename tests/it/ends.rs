//! WAL that ends sooner than the user may think, and transactions that are not where they are looked for.

use std::fs;
use std::os::unix::fs::FileExt;

use walrow::Lsn;

use crate::support::recording::Recording;
use crate::support::segments::Segments;
use crate::support::{Case, Cluster, Run, Seed, walrow};

/// Rows `one`, `two` and `three`, in a segment each, and an archive of the first two. Also where the second starts.
fn lagging_archive() -> (Recording, Segments, Lsn) {
    let wal = Case::new(
        "-- initdb: --wal-segsize=1\nCREATE TABLE t (v text); SELECT pg_switch_wal();\n-- start
         INSERT INTO t VALUES ('one'); SELECT pg_switch_wal(); INSERT INTO t VALUES ('two'); SELECT pg_switch_wal();
         INSERT INTO t VALUES ('three');",
    );
    let wal = wal.seeds(&[Seed::Before]).record(Cluster::newest().major);
    let archive = Segments::copy(&wal);
    let second = archive.after(wal.from);
    archive.cut(archive.after(second), false);
    fs::remove_file(archive.path(archive.after(second))).unwrap();
    (wal, archive, second)
}

fn rows(output: &[u8]) -> usize {
    String::from_utf8_lossy(output).matches("INSERT").count()
}

#[test]
fn a_time_after_the_wal_is_a_loss_unless_the_server_has_no_more() {
    let (wal, archive, second) = lagging_archive();
    let (from, now) = (wal.from.to_string(), wal.database.query("SELECT clock_timestamp()"));
    let end = format!("ends at LSN {}, and its last commit is at 2", archive.after(second));
    for bounds in [&["--from", &from, "--to", &now][..], &["--from", &now]] {
        archive.decode(&wal).args(bounds).fails(3, &[&end, "the server has more"]);
    }
    for command in ["decode", "log", "inspect"] {
        let mut offline = walrow();
        offline.arg(command).arg(&archive.folder).arg("--catalog").arg(wal.catalog());
        offline.args(["--from", &from, "--to", &now]).fails(3, &[&end, "no server could be asked"]);
    }
    archive.decode(&wal).args(["--from", &from]).fails(0, &[&end, "the server has more"]);
    for seed in [Seed::Live, Seed::Stream, Seed::Before] {
        wal.source("decode", seed).args(["--from", &from, "--to", "2999-01-01"]).fails(0, &["the server has no more"]);
        assert!(!wal.source("decode", seed).args(["--from", &from]).exits(0).1.contains("ends at"));
    }
}

#[test]
fn a_last_segment_that_holds_no_wal_is_named() {
    let (wal, archive, second) = lagging_archive();
    let (path, sound) = (archive.path(second), fs::read(archive.path(second)).unwrap());
    let garbage: Vec<_> = (0..sound.len()).map(|at| (at * 131 % 251) as u8 + 1).collect();
    fs::remove_file(&path).unwrap();
    for (ending, bytes, cause) in [
        ("", &garbage[..], "neither WAL nor packed"),
        ("", &vec![0; sound.len()], "only zeros"),
        ("", &[], "empty"),
        (".zst", &zstd::encode_all(&vec![0; sound.len()][..], 1).unwrap(), "only zeros"),
        (".zst", &zstd::encode_all(&garbage[..], 1).unwrap(), "neither WAL nor packed"),
        (".qpress", &garbage, "packing that walrow does not know"),
    ] {
        let file = format!("{}{ending}", path.display());
        fs::write(&file, bytes).unwrap();
        let (output, errors) = archive.decode(&wal).args(["--from", &wal.from.to_string()]).exits(3);
        for words in [&file, cause, &format!("ends at LSN {second}"), "the server has more"] {
            assert!(errors.contains(words), "{words}: {errors}");
        }
        assert_eq!(rows(&output), 1);
        fs::remove_file(file).unwrap();
    }
    fs::write(&path, &sound[..60]).unwrap();
    archive.decode(&wal).args(["--from", &wal.from.to_string()]).fails(0, &[&archive.name(second), "cut short"]);
}

#[test]
fn a_copy_of_a_busy_pg_wal_ends_where_it_was_first_overtaken() {
    let (wal, _, second) = lagging_archive();
    let (copy, from) = (Segments::copy(&wal), wal.from.to_string());
    // The second segment as it was before the server came to it, and the third as it was later.
    fs::File::options().write(true).open(copy.path(second)).unwrap().write_all_at(&[0; 8192], 0).unwrap();
    copy.decode(&wal).args(["--from", &from]).fails(1, &["this is damage"]);
    fs::create_dir(copy.folder.join("archive_status")).unwrap();
    let (output, errors) = copy.decode(&wal).args(["--from", &from]).exits(0);
    assert!(
        rows(&output) == 1 && errors.contains("copied while the server writes") && !errors.contains("is damage"),
        "{errors}"
    );
    assert!(errors.contains(&copy.name(second)) && errors.contains("the server has more"), "{errors}");
    copy.decode(&wal).args(["--from", &from, "--to", &wal.to.to_string()]).fails(1, &["the WAL ends at"]);
    copy.decode(&wal).args(["--from", &from, "--skip-damage"]).fails(3, &[&copy.name(second), "is lost"]);
}

#[test]
fn an_xid_that_matches_nothing_says_what_became_of_it() {
    for level in ["logical", "replica"] {
        let cluster = Cluster::builder(Cluster::newest().major).wal_level(level).start();
        let (database, other) = (cluster.database(), cluster.database());
        let write = "INSERT INTO t VALUES (1) RETURNING xmin";
        let earlier = database.query(&format!("CREATE TABLE t (n int); CHECKPOINT; {write}"));
        let from = cluster.flushed_lsn().to_string();
        let (committed, aborted) = (database.query(write), database.query(&format!("BEGIN; {write}; ROLLBACK")));
        let part = database.query(&format!("BEGIN; SAVEPOINT s; {write}; COMMIT"));
        let elsewhere = other.query(&format!("CREATE TABLE t (n int); {write}"));
        let open = database.query(&format!("BEGIN; {write}; PREPARE TRANSACTION 'p'"));
        cluster.flushed_lsn();
        let run = |command: &str| {
            let mut run = walrow();
            run.arg(command).arg(cluster.wal()).args(["-d", &database.conninfo(), "--from", &from]);
            run
        };
        for command in ["decode", "log"] {
            run(command).args(["--xid", &committed]).exits(0);
            for (xid, cause) in [
                (&*earlier, "before the range"),
                (&aborted, "rolled back"),
                (&part, "a subtransaction"),
                (&elsewhere, &format!("of the database {}", other.name)),
                (&open, "still open"),
                ("99999", "the server has no more"),
            ] {
                run(command).args(["--xid", &committed, "--xid", xid]).fails(3, &[&format!("--xid {xid} "), cause]);
            }
        }
        let (log, notes) = run("log").exits(0);
        assert!(String::from_utf8(log).unwrap().contains(&format!(" of database {},", database.name)));
        assert!(notes.contains(&format!("2 more transactions are in the database {}", other.name)), "{notes}");
        assert!(run("log").arg("--json").text().contains(&format!(r#","database":"{}"}}"#, database.name)));
    }
}
