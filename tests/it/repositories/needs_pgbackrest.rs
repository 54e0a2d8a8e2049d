//! Repositories that the real pgBackRest wrote.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use super::{Moment, archiving, at_once, filled, story};
use crate::export::{assert_tables, observed};
use crate::support::database::Database;
use crate::support::files::{copy_of, cut, files, flip, name, size, write};
use crate::support::pgbackrest::PgBackRest;
use crate::support::{Run, scratch, walrow};
use crate::verify::{assert_problem, report, verify};

pub const PASSPHRASE: &str = "PGBACKREST_REPO1_CIPHER_PASS";

const CIPHER: &str = "repo1-cipher-type=aes-256-cbc repo1-cipher-pass=word";
const BLOCKS: &str = "repo1-bundle=y repo1-block=y";
const KINDS: [&str; 4] = ["full", "diff", "incr", "incr"];

pub struct Repository {
    pub tool: PgBackRest,
    /// Each backup's label, and a moment after it.
    pub rounds: Vec<(String, Moment)>,
    /// The path of the table `big` in a data directory.
    big: String,
    /// Stopped. `archive-get` reads its `pg_control`.
    _database: Database,
}

static PLAIN: LazyLock<Repository> = LazyLock::new(|| Repository::new("compress-type=none", &KINDS));
pub static ENCRYPTED_BLOCKS: LazyLock<Repository> =
    LazyLock::new(|| Repository::new(&format!("compress-type=zst {BLOCKS} {CIPHER}"), &KINDS));

impl Repository {
    fn new(options: &str, kinds: &[&str]) -> Self {
        let database = filled(archiving(PgBackRest::major()));
        let tool = PgBackRest::create(&database.cluster, options);
        database.cluster.archive_with([tool.archive_command()]);
        let rounds = story(&database, kinds.len(), |round| tool.backup(kinds[round]));
        let big = database.query("SELECT pg_relation_filepath('big')");
        database.cluster.stop();
        let repository = Self { tool, rounds, big, _database: database };
        let big = repository.big_in(&repository.tool.root, &repository.last().0);
        assert_eq!(name(&big).ends_with(".pgbi"), options.contains(BLOCKS));
        repository
    }

    pub fn last(&self) -> &(String, Moment) {
        self.rounds.last().unwrap()
    }

    /// What a backup holds of `big` in the repository at `root`, which may be a copy.
    fn big_in(&self, root: &Path, label: &str) -> PathBuf {
        let plain = root.join(format!("backup/app/{label}/pg_data/{}", self.big));
        Some(plain.with_extension("pgbi")).filter(|blocks| blocks.exists()).unwrap_or(plain)
    }
}

fn unlocked(mut command: Command) -> Command {
    command.env(PASSPHRASE, "word");
    command
}

/// The framing of a compression, and of the cipher, differs between a file, a bundle and a block increment.
#[test]
fn every_layout_gives_the_servers_rows_after_an_increment() {
    let layouts = [
        ("gz", CIPHER.into()),
        ("gz", "repo1-bundle=y".into()),
        ("lz4", format!("repo1-bundle=y {CIPHER}")),
        ("none", BLOCKS.into()),
        ("gz", BLOCKS.into()),
        ("lz4", BLOCKS.into()),
        ("bz2", BLOCKS.into()),
    ];
    at_once(&layouts, |(packing, options): &(&str, String)| {
        let level = if *packing == "none" { "" } else { "compress-level=1" };
        let repository = Repository::new(&format!("compress-type={packing} {level} {options}"), &["full", "incr"]);
        let (label, moment) = repository.last();
        moment.assert_from(&mut unlocked(moment.export(&repository.tool.root)), label);
    });
}

#[test]
fn the_newest_backup_before_the_moment_is_chosen_and_the_repository_is_left_as_it_was() {
    for repository in [&PLAIN, &ENCRYPTED_BLOCKS] {
        let root = &repository.tool.root;
        let state = |file: PathBuf| (fs::read(&file).unwrap(), file.metadata().unwrap().modified().unwrap(), file);
        let contents = || Vec::from_iter(files(root).into_iter().map(state));
        let before = contents();
        for (round, (label, moment)) in repository.rounds.iter().enumerate() {
            let (mut export, at) = (unlocked(walrow()), [moment.lsn.to_string(), moment.time.clone()]);
            export.arg("export").arg(root).args(["--database", &moment.database, "--at", &at[round % 2]]);
            moment.assert_from(&mut export, label);
        }
        assert!(contents() == before);
    }
}

#[test]
fn a_repository_or_one_of_its_backups_may_be_named_by_an_option_with_no_wal() {
    let (tool, (newest, moment)) = (&ENCRYPTED_BLOCKS.tool, ENCRYPTED_BLOCKS.last());
    let differential = &ENCRYPTED_BLOCKS.rounds[1].0;
    for option in ["--backup", "--pgdata"] {
        moment.assert_from(unlocked(moment.command()).arg(option).arg(&tool.root), newest);
        assert_tables(unlocked(moment.command()).arg(option).arg(tool.backups().join(differential)), &moment.tables);
    }
    let earlier = &ENCRYPTED_BLOCKS.rounds[0].1;
    unlocked(earlier.command()).arg("--backup").arg(tool.backups().join(newest)).fails(1, &["after the moment"]);
}

#[test]
fn the_passphrase_comes_from_the_variable_or_a_file_and_a_wrong_one_is_named() {
    let (label, moment) = ENCRYPTED_BLOCKS.last();
    let export = || moment.export(&ENCRYPTED_BLOCKS.tool.root);
    let with_file = |text: &str| {
        let mut export = export();
        export.arg("--passphrase-file").arg(write(&scratch("secret").join("file"), text.as_bytes()));
        export
    };
    moment.assert_from(&mut with_file("word\n"), label);
    for text in ["word", "word\r\n", "word\n\n\n"] {
        assert_eq!(with_file(text).arg("--table=still").text(), "note\nas it was on the first day");
    }
    // As with `<(vault read ...)`, it can be read only once.
    let (pipe, mut writer) = std::io::pipe().unwrap();
    writer.write_all(b"word\n").unwrap();
    drop(writer);
    moment.assert_from(export().args(["--passphrase-file", "/dev/stdin"]).stdin(pipe), label);
    assert_refused(&mut export(), &["is encrypted", PASSPHRASE]);
    assert!(!assert_refused(export().env(PASSPHRASE, "sesame"), &["passphrase"]).contains("sesame"));
    assert_refused(&mut with_file("sesame\n"), &["passphrase"]);
    assert_refused(export().args(["--passphrase-file", "/nonexistent"]), &["/nonexistent"]);
}

/// An export of `big` has to fail with these words, and print no row.
#[track_caller]
fn assert_refused(export: &mut Command, words: &[&str]) -> String {
    let (rows, said) = export.arg("--table=big").exits(1);
    assert!(words.iter().all(|word| said.contains(word)), "{words:?} are not all in:\n{said}");
    assert!(String::from_utf8_lossy(&rows).lines().count() <= 1, "rows came before:\n{said}");
    said
}

#[test]
fn a_missing_parent_or_a_cut_or_altered_file_is_named_and_gives_no_rows() {
    for repository in [&PLAIN, &ENCRYPTED_BLOCKS] {
        let (root, (newest, moment)) = (copy_of(&repository.tool.root), repository.last());
        let (export, full) = (|| unlocked(moment.export(&root)), &repository.rounds[0].0);
        // The newest block increment holds a few blocks and the map; the rest is in the backups before it.
        let [last, first] = [newest, &repository.rounds[1].0].map(|label| repository.big_in(&root, label));
        for file in [last].into_iter().chain(first.extension().is_some().then_some(first)) {
            let whole = fs::read(&file).unwrap();
            // In a plain file, these are within rows' texts. Of a block increment, not every part is still needed.
            (8192 - 16..size(&file)).step_by(8192).for_each(|at| flip(&file, at));
            assert_refused(&mut export(), &[name(&file)]);
            assert_problem(&mut unlocked(verify(&root)), "backup", name(&file));
            fs::write(&file, &whole).unwrap();
            cut(&file, size(&file) / 2);
            assert_refused(&mut export(), &[name(&file)]);
            fs::write(&file, whole).unwrap();
        }
        fs::remove_dir_all(root.join("backup/app").join(full)).unwrap();
        assert_refused(&mut export(), &[full]);
        assert_problem(&mut unlocked(verify(&root)), "backup", full);
    }
}

#[test]
fn verify_checks_the_files_of_every_backup_and_finds_each_recoverable() {
    for repository in [&PLAIN, &ENCRYPTED_BLOCKS] {
        let report = report(&mut unlocked(verify(&repository.tool.root)), 0);
        let backups = report["backups"].as_array().unwrap();
        assert_eq!(backups.len(), KINDS.len());
        for (round, backup) in backups.iter().enumerate() {
            assert_eq!(backup["name"], repository.rounds[round].0);
            assert!(backup["files"] == "checked" && backup["recoverable"] == true, "{backup}");
        }
    }
}

#[test]
fn a_time_is_found_though_the_wal_between_older_backups_has_expired() {
    let (root, (label, moment)) = (copy_of(&PLAIN.tool.root), PLAIN.last());
    let expired = format!("0000000100000000{:08X}", PLAIN.rounds[0].1.lsn.0 >> 20);
    let segments = files(&root.join("archive")).into_iter().filter(|file| name(file).starts_with(&expired));
    assert_eq!(segments.map(|file| fs::remove_file(file).unwrap()).count(), 1);
    let export = |at: &str| {
        let mut export = walrow();
        export.arg("export").arg(&root).args(["--database", &moment.database, "--at", at]);
        export
    };
    moment.assert_from(&mut export(&moment.time), label);
    assert_refused(&mut export(&PLAIN.rounds[0].1.time), &[&expired]);
}

#[test]
fn archive_get_serves_as_a_restore_command() {
    let (tool, (label, moment)) = (&ENCRYPTED_BLOCKS.tool, ENCRYPTED_BLOCKS.last());
    let bare = copy_of(&tool.root);
    files(&bare.join("archive")).iter().filter(|file| !name(file).starts_with("archive.info")).for_each(|segment| {
        fs::remove_file(segment).unwrap();
    });
    let mut export = unlocked(moment.command());
    export.arg("--backup").arg(bare).arg("--restore-command").arg(tool.shell(r#"archive-get %f "%p""#));
    moment.assert_from(&mut export, label);
}

const QUICK: &str = "compress-type=lz4 repo1-bundle=y";

/// A new cluster with the table `t`, as a stanza of the repository at `root`, and the label of its backup.
fn stanza(root: &Path, name: &str) -> (Database, PgBackRest, String) {
    let database = archiving(PgBackRest::major()).fresh().start().database();
    let tool = PgBackRest::new(&database.cluster, root, name, QUICK);
    tool.command().arg("stanza-create").bytes();
    database.cluster.archive_with([tool.archive_command()]);
    database.query(&format!("CREATE TABLE t AS SELECT 'of {name}' AS note"));
    let label = tool.backup("full");
    (database, tool, label)
}

#[test]
fn doctor_names_the_backup_from_which_tables_can_be_had() {
    let root = scratch("repository");
    let (database, _tool, label) = stanza(&root, "app");
    let said = walrow().arg("doctor").arg(&root).args(["-d", &database.conninfo()]).text();
    assert!(said.lines().any(|line| line.starts_with("ok       backups:") && line.ends_with(&label)), "{said}");
}

#[test]
fn stanzas_are_told_apart_by_the_clusters_identity_or_else_listed() {
    let root = scratch("pgbackrest");
    for (name, (database, _, label)) in at_once(&["north", "south"], |&name| (name, stanza(&root, name))) {
        let (catalog, from) = (scratch("catalog").join("saved"), database.cluster.flushed_lsn().to_string());
        walrow().args(["catalog", "save", "-d", &database.conninfo()]).arg(&catalog).bytes();
        database.query("INSERT INTO t VALUES ('added')");
        let moment = Moment::now(&database);
        database.query("DELETE FROM t");
        database.cluster.archive_all();

        let unsure = moment.export(&root).output().unwrap();
        let said = String::from_utf8_lossy(&unsure.stderr);
        assert!(matches!(unsure.status.code(), Some(1 | 2)), "{said}");
        assert!(["north", "south", "--stanza"].iter().all(|word| said.contains(word)), "{said}");
        moment.assert_from(moment.export(&root).args(["--stanza", name]), &label);
        assert_tables(moment.export(&root).args(["-d", &database.conninfo()]), &moment.tables);
        let mut decode = walrow();
        let changes = decode.arg("decode").arg(&root).args(["--from", &from, "--catalog"]).arg(catalog).text();
        assert!(changes.contains("added"), "{changes}");
    }
}

#[test]
fn other_commands_take_the_catalog_and_the_rows_of_a_truncated_table_from_the_repository() {
    let (database, tool, label) = stanza(&scratch("pgbackrest"), "app");
    let from = database.cluster.flushed_lsn();
    database.query("INSERT INTO t VALUES ('added')");
    let moment = Moment::now(&database);
    database.query("TRUNCATE t");
    database.cluster.archive_all();
    let run = |subcommand: &str, from: walrow::Lsn| {
        walrow()
            .arg(subcommand)
            .arg(&tool.root)
            .args(["--database", &database.name, "--from", &from.to_string()])
            .text()
    };
    assert!(run("decode", from).contains("added"));
    assert!(run("log", from).contains("public.t"));
    moment.assert_from(moment.export(&tool.root).args(["-d", &database.conninfo()]), &label);
    database.query(&run("undo", moment.lsn));
    assert_eq!(observed(&database), moment.tables);
}

#[test]
fn history_takes_an_old_row_that_the_wal_lacks_from_the_repository() {
    let (database, tool, label) = stanza(&scratch("pgbackrest"), "app");
    let row = database.query("TABLE t");
    database.query("ALTER SYSTEM SET full_page_writes = off; SELECT pg_reload_conf()");
    database.query("CHECKPOINT; CHECKPOINT");
    let from = database.cluster.flushed_lsn().to_string();
    database.query("DELETE FROM t");
    database.cluster.archive_all();
    let mut history = walrow();
    history.arg("history").arg(&tool.root).args(["-d", &database.conninfo(), "--table=t", "--from", &from]);
    let (printed, said) = history.exits(0);
    assert!(String::from_utf8(printed).unwrap().contains(&row) && said.contains(&label), "{said}");
}

#[test]
fn a_backup_on_a_branch_that_was_left_behind_is_not_chosen() {
    let (old, on_old, shared) = stanza(&scratch("pgbackrest"), "app");
    let new = Database { cluster: old.cluster.standby(), name: old.name.clone() };
    let on_new = PgBackRest::new(&new.cluster, &on_old.root, "app", QUICK);
    new.cluster.archive_with([on_new.archive_command()]);
    new.cluster.catch_up(&old.cluster);
    new.cluster.promote();
    old.query("INSERT INTO t VALUES ('lost')");
    let (lost, after_lost) = (on_old.backup("incr"), Moment::now(&old));
    old.query("DELETE FROM t");
    old.cluster.archive_all();

    // By its LSN and by its time, the lost backup is the newest before this moment.
    new.query("INSERT INTO t VALUES ('kept')");
    while new.cluster.flushed_lsn() < after_lost.lsn {
        new.cluster.archive_all();
    }
    let first = Moment::now(&new);
    new.query("INSERT INTO t VALUES ('later')");
    let (kept, second) = (on_new.backup("incr"), Moment::now(&new));
    new.query("DELETE FROM t");
    new.cluster.archive_all();

    first.assert_from(&mut first.export(&on_old.root), &shared);
    second.assert_from(&mut second.export(&on_old.root), &kept);
    after_lost.assert_from(after_lost.export(&on_old.root).arg("--timeline=1"), &lost);
}
