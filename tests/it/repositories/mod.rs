//! `walrow export` from what backup tools leave, beside the server's own COPY at the same moment.

mod increments;
#[cfg(feature = "s3")]
mod needs_azurite;
mod needs_barman;
mod needs_pgbackrest;
#[cfg(feature = "s3")]
mod needs_seaweedfs;
mod wal_g;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::thread;

use walrow::Lsn;

use crate::export::{NOISE, Tables, assert_tables, observed};
use crate::support::builder::Builder;
use crate::support::database::Database;
use crate::support::{Cluster, majors, scratch, walrow};

/// A cluster whose WAL waits for [`Cluster::archive_with`].
pub fn archiving(major: u8) -> Builder {
    Cluster::builder(major).initdb("--wal-segsize=1").wal_level("replica").conf("archive_mode = on")
}

/// An `archive_command` whose files appear whole.
pub fn copy_to(folder: &Path) -> String {
    format!("cp %p {0}/%f.tmp && mv {0}/%f.tmp {0}/%f", folder.display())
}

/// Tables of a few megabytes, with TOAST and a tablespace. The WAL that fills them is not archived.
fn filled(cluster: Builder) -> Database {
    let database = cluster.start().database();
    database.cluster.archive_with(["true".into()]);
    database.query(&format!(
        "{NOISE}; CREATE TABLESPACE away LOCATION '{}';
         CREATE TABLE big WITH (fillfactor = 90) AS SELECT g AS id, 0 AS n, md5(g::text) FROM generate_series(1, 36000) g;
         CREATE TABLE doc AS SELECT g AS id, noise(g * 200) AS body FROM generate_series(1, 30) g;
         CREATE TABLE far TABLESPACE away AS SELECT id, n FROM big WHERE id <= 5000;
         CREATE TABLE shrunk AS SELECT id, n FROM big WHERE id <= 5000;
         CREATE TABLE still AS SELECT 'as it was on the first day' AS note;
         VACUUM FREEZE",
        scratch("tablespace").display()
    ));
    database.cluster.archive_all();
    database
}

/// Each step leaves most pages alone, so that neither the WAL nor one backup has all of them.
fn change(database: &Database, step: usize) {
    database.query(&format!(
        "UPDATE big SET n = {step} WHERE id % 5003 = {step} * 450;
         INSERT INTO big SELECT -g, {step} FROM generate_series(1, 400) g;
         UPDATE doc SET body = noise(-200 * {step}) WHERE id = {step};
         UPDATE far SET n = {step} WHERE id = {step} * 450;
         CREATE TABLE made{step} AS SELECT generate_series(1, 300 * {step});
         DELETE FROM shrunk WHERE id > 5000 - {step} * 500;
         VACUUM shrunk;
         INSERT INTO shrunk SELECT g, {step} FROM generate_series(5001, 6500) g WHERE {step} = 5"
    ));
}

pub struct Moment {
    pub database: String,
    pub lsn: Lsn,
    pub time: String,
    pub tables: Tables,
}

impl Moment {
    pub fn now(database: &Database) -> Self {
        let (tables, lsn) = (observed(database), database.cluster.flushed_lsn());
        Self { database: database.name.clone(), lsn, time: database.query("SELECT clock_timestamp()"), tables }
    }

    /// With no source yet.
    pub fn command(&self) -> Command {
        let mut export = walrow();
        export.args(["export", "--database", &self.database, "--at", &self.lsn.to_string()]);
        export
    }

    pub fn export(&self, place: impl AsRef<OsStr>) -> Command {
        let mut export = self.command();
        export.arg(place);
        export
    }

    /// The rows have to be the server's, and to come from the backup of that name.
    #[track_caller]
    fn assert_from(&self, export: &mut Command, backup: &str) {
        let said = assert_tables(export, &self.tables);
        let named = said.split_once("using the backup ").map(|(_, rest)| rest.trim_start_matches(['"', '`']));
        // A name may be the start of a later one.
        let rest = named.and_then(|named| named.strip_prefix(backup));
        assert!(rest.is_some_and(|rest| !rest.starts_with('_')), "{export:?} did not use {backup}: {said}");
    }
}

/// For each round: changes, what `back_up` returns, more changes, and the moment after them. All of it is archived.
fn story<T>(database: &Database, rounds: usize, mut back_up: impl FnMut(usize) -> T) -> Vec<(T, Moment)> {
    let round = |round| {
        change(database, 2 * round + 1);
        let backup = back_up(round);
        change(database, 2 * round + 2);
        (backup, Moment::now(database))
    };
    let story = (0..rounds).map(round).collect();
    database.query("DELETE FROM far");
    database.cluster.archive_all();
    story
}

/// The tools spend most of a small backup waiting, so they take theirs at the same time.
fn at_once<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    thread::scope(|scope| {
        let threads: Vec<_> = items.iter().map(|item| scope.spawn(|| work(item))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// A backup of a [`filled`] cluster, with no WAL of its own.
fn base_backup(cluster: &Cluster, arguments: &[&str]) -> PathBuf {
    let away = cluster.query("SELECT pg_tablespace_location(oid) FROM pg_tablespace WHERE spcname = 'away'");
    let mapping = format!("-T{away}={}", scratch("tablespace").display());
    cluster.base_backup(&[&["-Xnone", &mapping], arguments].concat())
}

/// An archive that a primary and then its promoted standby wrote to.
pub struct Failover {
    pub archive: PathBuf,
    /// Of the first timeline.
    pub backup: PathBuf,
    /// On the second.
    pub moment: Moment,
}

pub static FAILOVER: LazyLock<Failover> = LazyLock::new(|| {
    let (database, archive) = (archiving(*majors().last().unwrap()).start().database(), scratch("archive"));
    let old = &database.cluster;
    old.archive_with([copy_to(&archive)]);
    database.query("CREATE TABLE t AS SELECT 'in the backup' AS note");
    let backup = old.base_backup(&["-Xnone"]);
    let new = Database { cluster: old.standby(), name: database.name.clone() };
    old.archive_all();
    database.query("INSERT INTO t VALUES ('before the fork')");
    new.cluster.catch_up(old);
    old.crash();
    new.cluster.promote();
    new.query("INSERT INTO t VALUES ('after the fork'); SELECT pg_switch_wal(); INSERT INTO t VALUES ('later')");
    let moment = Moment::now(&new);
    new.query("DELETE FROM t");
    new.cluster.archive_all();
    Failover { archive, backup, moment }
});
