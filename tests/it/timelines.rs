//! WAL across a failover: the new primary's history, and the branch that the old one went on with.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use walrow::Lsn;

use crate::sources::copy_wal;
use crate::support::compare::assert_same_output;
use crate::support::process::command;
use crate::support::recording::Recording;
use crate::support::{Case, Cluster, Run, Seed, majors, scratch, walrow};

const BEFORE: &str = "
    CREATE TABLE parcel (id int PRIMARY KEY, note text);
    CREATE TABLE label (id int PRIMARY KEY);
    INSERT INTO parcel VALUES (1, 'on both');
    CHECKPOINT;
";

/// Each side alters the same table in its own way, and takes the same OIDs and xids for other things.
const ON_OLD: &str = "
    INSERT INTO label VALUES (2);
    ALTER TABLE parcel ADD grams int DEFAULT 250;
    CREATE TABLE lost (id int);
    INSERT INTO lost VALUES (3);
    SELECT pg_switch_wal();
    UPDATE parcel SET note = 'only on the old';
";
const ON_NEW: &str = "
    INSERT INTO parcel VALUES (4, 'only on the new');
    ALTER TABLE parcel ADD sent date, DROP note;
    DROP TABLE label;
    SELECT pg_switch_wal();
    INSERT INTO parcel VALUES (5, '2020-02-02');
";

struct Failover {
    /// On the old primary, from before the fork to its end.
    old: Recording,
    new: Cluster,
    fork: Lsn,
    /// What slots print: before the fork, and after it on either side.
    shared: Vec<u8>,
    lost: Vec<u8>,
    kept: Vec<u8>,
}

impl Failover {
    fn new(major: u8) -> Self {
        let primary = Cluster::builder(major).initdb("--wal-segsize=1").start();
        let (database, new) = (primary.database(), primary.standby());
        let mut old = Case::new(BEFORE).seeds(&[Seed::Before]).record_in(database);
        let shared = old.server("test_decoding", &[]);

        let mut straddling = old.database.session();
        straddling.run("BEGIN; INSERT INTO label VALUES (1);");
        new.catch_up(&primary);
        new.promote();
        straddling.run("COMMIT;");
        old.database.play(ON_OLD);
        old.to = primary.flushed_lsn();
        let lost = old.server("test_decoding", &[]).strip_prefix(&shared[..]).unwrap().to_vec();

        let on_new = |sql: &str| crate::support::database::feed(&mut new.psql(&old.database.name), sql).bytes();
        on_new(&format!("SELECT pg_create_logical_replication_slot('kept', 'test_decoding'); {ON_NEW}"));
        let kept = on_new("SELECT data FROM pg_logical_slot_peek_changes('kept', NULL, NULL)");
        let history = fs::read_to_string(new.wal().join("00000002.history")).unwrap();
        let fork = history.split_whitespace().nth(1).unwrap().parse().unwrap();
        Self { old, new, fork, shared, lost, kept }
    }

    fn newest() -> Self {
        Self::new(*majors().last().unwrap())
    }

    fn old_wal(&self) -> PathBuf {
        self.old.database.cluster.wal()
    }

    fn new_server(&self) -> [String; 2] {
        ["-d".into(), self.new.conninfo(&self.old.database.name)]
    }

    fn saved_catalog(&self) -> [PathBuf; 2] {
        ["--catalog".into(), self.old.catalog()]
    }

    /// The segment in which the timelines part.
    fn fork_segment(&self, timeline: u32) -> String {
        format!("{timeline:08X}00000000{:08X}", self.fork.0 >> 20)
    }

    fn decode(&self, places: &[&Path], catalog: &[impl AsRef<OsStr>]) -> Command {
        let mut decode = walrow();
        decode.args(["decode", "-f", "test_decoding", "--from", &self.old.from.to_string()]).args(places).args(catalog);
        decode
    }
}

#[track_caller]
fn assert_prints(decode: &mut Command, parts: &[&[u8]]) {
    assert_same_output(&format!("{decode:?}"), "test_decoding", &parts.concat(), &decode.bytes());
}

#[test]
fn either_side_of_a_failover_is_decoded_with_the_new_primary_at_hand() {
    for major in majors() {
        let it = Failover::new(major);
        assert_prints(&mut it.decode(&[], &it.new_server()), &[&it.shared, &it.kept]);
        assert_prints(&mut it.decode(&[&it.new.wal(), &it.old_wal()], &it.new_server()), &[&it.shared, &it.kept]);
        assert_prints(it.decode(&[&it.old_wal()], &it.new_server()).arg("--diverged"), &[&it.lost]);
    }
}

#[test]
fn the_history_file_decides_which_segments_are_read() {
    let it = Failover::newest();
    let (archive, catalog) = (copy_wal(&it.new), it.saved_catalog());
    let both = [archive.as_path(), &it.old_wal()];
    command("gzip").arg(archive.join("00000002.history")).bytes();
    assert_prints(&mut it.decode(&both, &catalog), &[&it.shared, &it.kept]);
    it.decode(&both, &catalog).fails(0, &[&format!("timeline 1 is left at LSN {}", it.fork)]);
    assert_prints(it.decode(&both, &catalog).args(["--timeline", "1"]), &[&it.shared, &it.lost]);
    assert_prints(it.decode(&[], &it.new_server()).args(["--timeline", "2"]), &[&it.shared, &it.kept]);
    assert_prints(it.decode(&[], &it.new_server()).args(["--timeline", "1"]), &[&it.shared]);
    it.decode(&both, &catalog).args(["--timeline", "3"]).fails(1, &["no WAL of timeline 3"]);

    // The new timeline's first segment has the old one's pages up to the fork.
    fs::remove_file(archive.join(it.fork_segment(1))).unwrap();
    assert_prints(&mut it.decode(&[&archive], &catalog), &[&it.shared, &it.kept]);

    fs::remove_file(archive.join("00000002.history.gz")).unwrap();
    it.decode(&both, &catalog).fails(1, &["00000002.history is missing"]);
    assert_prints(&mut it.decode(&both, &it.new_server()), &[&it.shared, &it.kept]);
}

#[test]
fn the_old_primarys_wal_does_not_go_with_the_new_primarys_catalog_unasked() {
    let it = Failover::newest();
    // Whichever has written more.
    for _ in 0..2 {
        it.decode(&[&it.old_wal()], &it.new_server()).fails(1, &["another timeline branch", "--diverged"]);
        it.new.query("SELECT pg_switch_wal(); CHECKPOINT; SELECT pg_switch_wal(); CHECKPOINT;");
    }
}

#[test]
fn until_the_new_timeline_is_archived_the_old_one_is_read_up_to_the_fork() {
    let it = Failover::newest();
    let (archive, catalog) = (copy_wal(&it.old.database.cluster), it.saved_catalog());
    fs::copy(it.new.wal().join("00000002.history"), archive.join("00000002.history")).unwrap();
    assert_prints(&mut it.decode(&[&archive], &catalog), &[&it.shared]);

    let old = archive.join(it.fork_segment(1));
    fs::rename(&old, old.with_extension("partial")).unwrap();
    assert_prints(&mut it.decode(&[&archive], &catalog), &[&it.shared]);
    assert_prints(&mut it.decode(&[&archive], &it.new_server()), &[&it.shared]);

    // An archive that ends on the old timeline, and knows of no other, leads to the new primary all the same.
    let before = scratch("archive");
    let mut head = fs::read(old.with_extension("partial")).unwrap();
    head.truncate(it.fork.0 as usize % (1 << 20));
    fs::write(before.join(it.fork_segment(1)), head).unwrap();
    let earlier =
        fs::read_dir(&archive).unwrap().flatten().filter(|file| *file.file_name() < *OsStr::new(&it.fork_segment(1)));
    earlier.for_each(|file| fs::hard_link(file.path(), before.join(file.file_name())).unwrap());
    assert_prints(&mut it.decode(&[&before], &it.new_server()), &[&it.shared]);

    // With later segments there, it is a hole.
    let new = copy_wal(&it.new);
    fs::remove_file(new.join(it.fork_segment(2))).unwrap();
    it.decode(&[&archive, &new], &catalog).fails(1, &[&it.fork_segment(2), "is missing"]);
}

#[test]
fn the_diverged_transactions_are_found_with_a_catalog_from_either_side() {
    let it = Failover::newest();
    let (old, history) = (it.old_wal(), it.new.wal().join("00000002.history"));
    let diverged = |places: &[&Path]| {
        let mut decode = walrow();
        decode.args(["decode", "-f", "test_decoding", "--diverged"]).args(places);
        decode
    };
    assert_prints(diverged(&[&old, &history]).args(it.saved_catalog()), &[&it.lost]);
    assert_prints(diverged(&[&old, &history]).args(["-d", &it.old.database.conninfo()]), &[&it.lost]);
    let pgdata =
        ["--pgdata".into(), it.old.database.cluster.data(), "--database".into(), (&it.old.database.name).into()];
    assert_prints(diverged(&[]).args(&pgdata).args(it.new_server()), &[&it.lost]);
    assert_prints(diverged(&[&old, &history]).args(&pgdata), &[&it.lost]);

    let saved = scratch("catalog").join("new");
    walrow().args(["catalog", "save"]).arg(&saved).args(it.new_server()).bytes();
    assert_prints(diverged(&[&old, &it.new.wal()]).arg("--catalog").arg(&saved), &[&it.lost]);
    // Without the new timeline's WAL, what it did to the tables cannot be undone.
    diverged(&[&old, &history]).arg("--catalog").arg(&saved).fails(1, &["up to the catalog is not at hand"]);

    diverged(&[&old]).args(it.new_server()).fails(0, &[&format!("timeline 1 from LSN {}", it.fork)]);
    diverged(&[&old]).args(it.saved_catalog()).fails(1, &["finds no failover"]);
    diverged(&[&old]).args(["-d", &it.old.database.conninfo()]).fails(1, &["finds no failover"]);
    diverged(&[]).args(it.new_server()).fails(2, &["the old primary's WAL"]);

    // A second failover, to a server that has none of the WAL around the first.
    let third = it.new.standby();
    third.catch_up(&it.new);
    third.promote();
    let third = ["-d".into(), third.conninfo(&it.old.database.name)];
    assert_prints(diverged(&[&old, &it.new.wal()]).args(&third).args(["--timeline", "1"]), &[&it.lost]);
}

#[test]
fn log_and_undo_see_only_what_diverged() {
    let failover = Failover::newest();
    let run = |name: &str, flags: &[&str]| {
        walrow().args([name, "--diverged"]).arg(failover.old_wal()).args(failover.new_server()).args(flags).bytes()
    };
    let log = String::from_utf8(run("log", &["--json", "--table=label"])).unwrap();
    let logged =
        log.lines().filter_map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()["xid"].as_u64());
    let expected = failover.old.database.query("SELECT xmin FROM label ORDER BY id");
    assert_eq!(logged.map(|xid| xid.to_string()).collect::<Vec<_>>().join("\n"), expected);

    // The script is for the old primary, where those transactions are.
    let mut undo = walrow();
    undo.args(["undo", "--diverged", "--table=label", "--table=lost", "-d", &failover.old.database.conninfo()]);
    failover.old.database.query(&undo.args([failover.old_wal(), failover.new.wal()]).text());
    let left = "SELECT (SELECT count(*) FROM label), (SELECT count(*) FROM lost), (SELECT count(*) FROM parcel)";
    assert_eq!(failover.old.database.query(left), "0|0|1");
}
