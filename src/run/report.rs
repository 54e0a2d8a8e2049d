//! What a finished run says about itself.

use std::fmt;

use derive_more::Display;

use super::ShortcutCounts;
use crate::base::{Lsn, Map, Oid, Timestamp, Xid};
use crate::reorder::Counters;

/// The result of a run that reached its end.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Report {
    /// Where the range starts.
    pub from: Lsn,
    /// Where it ends: a run from here neither repeats nor misses a transaction.
    pub to: Lsn,
    /// What was asked for and could not be given. The command exits with status 3 unless this is empty.
    pub losses: Vec<Loss>,
    /// What a plugin format left out because its plugin does, and the user may not expect. The observer has been
    /// told of each.
    pub warnings: Vec<String>,
    /// Counters.
    pub stats: Stats,
    /// The times of the range's first and last commits, in any database.
    pub(crate) commit_times: Option<[Timestamp; 2]>,
    /// From here on, old rows can be had from page images.
    pub(crate) images_from: Option<Lsn>,
    /// The other databases that the range's transactions wrote to, each with their number.
    pub(crate) elsewhere: Vec<(String, u64)>,
    /// Of those of [`Options::xids`](super::Options::xids) that were seen.
    pub(crate) fates: Map<Xid, Fate>,
}

/// What became of a transaction that was asked for by its id.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Fate {
    InRange,
    Earlier(Lsn),
    Aborted(Lsn),
    Open,
    PartOf(Xid),
    InDatabase(String),
}

/// Where the WAL at hand ends.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct WalEnd {
    /// The end of the last whole record.
    pub lsn: Lsn,
    /// The time of the last commit, in any database.
    pub last_commit: Option<Timestamp>,
    /// How far the server is known to have written, which is `lsn` if it has no more.
    pub server: Option<Lsn>,
}

impl fmt::Display for WalEnd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the WAL at hand ends at LSN {}", self.lsn)?;
        self.last_commit.iter().try_for_each(|time| write!(f, ", and its last commit is at {time}"))?;
        match self.server {
            Some(lsn) if lsn > self.lsn => write!(f, "; the server has more, up to LSN {lsn}, so name its pg_wal too"),
            Some(_) => f.write_str("; the server has no more"),
            None => f.write_str("; no server could be asked whether it has more"),
        }
    }
}

impl Report {
    /// Adds the report of a later range.
    pub(crate) fn append(&mut self, later: Self, is_first: bool) {
        self.stats = self.stats.plus(later.stats);
        (self.from, self.to) = (if is_first { later.from } else { self.from }, later.to);
        self.losses.extend(later.losses);
        self.elsewhere.extend(later.elsewhere);
        self.fates.retain(|xid, fate| *fate == Fate::InRange || !later.fates.contains_key(xid));
        later.fates.into_iter().for_each(|(xid, fate)| _ = self.fates.entry(xid).or_insert(fate));
        self.images_from = self.images_from.or(later.images_from);
        if let Some(times) = later.commit_times {
            self.commit_times.get_or_insert(times)[1] = times[1];
        }
    }
}

/// Counters of a run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The bytes of WAL that were decoded, with the lead-in.
    pub wal_bytes: u64,
    /// The rows that were passed to the format.
    pub rows: u64,
    /// What the reorder buffer did.
    pub buffer: Counters,
    /// The oldest transaction that is open at the end, and its first record that was read.
    pub oldest_open: Option<(Xid, Lsn)>,
    /// The WAL from here on is enough to go on from the end.
    pub restart_lsn: Lsn,
    /// What saved work.
    pub shortcuts: ShortcutCounts,
}

impl Stats {
    /// With the work of a later run added.
    pub(crate) fn plus(self, later: Self) -> Self {
        Self {
            wal_bytes: self.wal_bytes + later.wal_bytes,
            rows: self.rows + later.rows,
            buffer: self.buffer.plus(later.buffer),
            shortcuts: self.shortcuts.plus(later.shortcuts),
            ..later
        }
    }
}

const NO_IMAGE: &str = "their pages have no image in the WAL at hand; supply the WAL from the checkpoint before, or a \
                        base backup with --backup";

/// Something that the output lacks.
#[derive(Debug, Clone, PartialEq, Eq, Display)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text describes its fields")]
pub enum Loss {
    /// A transaction began before the WAL at hand, and is left out.
    #[display(
        "transaction {xid}, which committed at LSN {commit}, is left out: it may have begun in WAL that is not at \
         hand; supply earlier segments"
    )]
    #[non_exhaustive]
    Incomplete { xid: Xid, commit: Lsn },
    /// A stretch of the WAL is damaged or missing, up to the end if `to` is `None`.
    #[display(
        "whatever was committed from LSN {from} to {} is lost: {cause}",
        to.map_or_else(|| "the end".into(), |to| to.to_string())
    )]
    #[non_exhaustive]
    Damage { from: Lsn, to: Option<Lsn>, cause: String },
    /// The range was to start at a time before the WAL at hand.
    #[display(
        "the WAL at hand does not go back to {wanted}: what was committed before its start is left out; supply \
         earlier segments"
    )]
    #[non_exhaustive]
    BeforeWal { wanted: Timestamp },
    /// The range was to start or end at a time after the WAL at hand, and the server may have more.
    #[display("whatever was committed up to {wanted} may not all be there: {end}")]
    #[non_exhaustive]
    AfterWal { wanted: Timestamp, end: WalEnd },
    /// A file has the name of the next segment, and no WAL can be had from it.
    #[display("{file} should hold the next segment, but {cause}; fetch it again. Without it, {end}")]
    #[non_exhaustive]
    LastSegment { file: String, cause: &'static str, end: WalEnd },
    /// A transaction that was asked for by its id is not one of the database's that commit in the range.
    #[display("--xid {xid} matches nothing: {cause}")]
    #[non_exhaustive]
    NoSuchTransaction { xid: Xid, cause: String },
    /// A table logged changes in another way than heap does.
    #[display(
        "changes to {table} are left out: its access method does not log them as heap does; choose other tables with \
         --table"
    )]
    #[non_exhaustive]
    AccessMethod { table: String },
    /// An extension wrote records of its own, which may hold rows.
    #[display(
        "the records of resource manager {id} are left out, and they may hold rows: only the extension that wrote \
         them can read them; pg_get_wal_resource_managers() names it"
    )]
    #[non_exhaustive]
    ResourceManager { id: u8 },
    /// A fork of PostgreSQL wrote records of a kind of its own, which may end transactions.
    #[display(
        "the records of kind {info:#04X} of resource manager {resource_manager} are left out, and they may commit \
         rows: PostgreSQL has no such kind, so a fork of it wrote this WAL"
    )]
    #[non_exhaustive]
    RecordKind { resource_manager: u8, info: u8 },
    /// The server ran with `wal_level=minimal`, which leaves some rows out of the log.
    #[display(
        "from LSN {lsn} the server ran with wal_level=minimal, which does not log the rows of new or truncated \
         tables"
    )]
    #[non_exhaustive]
    MinimalWal { lsn: Lsn },
    /// Changes to a file that no table in the catalog has are left out.
    #[display("{rows} changes to file {file} are left out: no table in the catalog has that file")]
    #[non_exhaustive]
    UnknownFile { file: Oid, rows: u64 },
    /// Changes are left out because the new row could not be rebuilt.
    #[display("{count} changes to {table} are left out: {NO_IMAGE}")]
    #[non_exhaustive]
    Rows { table: String, count: u64 },
    /// Updates or deletes lack their old row.
    #[display("{count} changes to {table} lack their old row: {NO_IMAGE}")]
    #[non_exhaustive]
    OldRows { table: String, count: u64 },
    /// Rows lack values.
    #[display(
        "{count} values in rows of {table} are not in the WAL at hand, and are marked as missing; name a base backup \
         with --backup"
    )]
    #[non_exhaustive]
    Values { table: String, count: u64 },
    /// The rows that a TRUNCATE or DROP removed are left out.
    #[display(
        "the rows that {table} held when it was truncated or dropped at LSN {lsn} are not in the WAL; name a base \
         backup from before that with --backup"
    )]
    #[non_exhaustive]
    VanishedRows { table: String, lsn: Lsn },
    /// Undo leaves these changes as they are.
    #[display("{count} changes to {table} are not undone: {reason}")]
    #[non_exhaustive]
    NotUndone { table: String, count: u64, reason: String },
    /// Undo found nothing to reverse, in one transaction that was asked for or in all of the selection.
    #[display(
        "there is nothing to undo in {}: it matches no change to a row that was committed from LSN {from} to \
         {to}; `walrow log` lists what was",
        xid.map_or_else(|| "the selection".into(), |xid| format!("transaction {xid}"))
    )]
    #[non_exhaustive]
    NothingToUndo { xid: Option<Xid>, from: Lsn, to: Lsn },
    /// Values of a type with an unknown output function are printed as marked hex.
    #[display(
        "type {name} (OID {oid}) has an output function that walrow does not know: its values are printed as marked \
         hex"
    )]
    #[non_exhaustive]
    UnknownType { name: String, oid: Oid },
    /// Changes are left out, since it is not known whether they meet the condition.
    #[display(
        "{count} changes to {table} are left out: --where needs an old row or a value that is not in the WAL at hand; \
         supply the WAL from the checkpoint before, or a base backup with --backup"
    )]
    #[non_exhaustive]
    Untested { table: String, count: u64 },
    /// A database that has transactions in the range is not listed.
    #[display("the transactions of database {name} are left out: {cause}")]
    #[non_exhaustive]
    Database { name: String, cause: String },
    /// An export lacks some or all rows of a table.
    #[display("rows of {table} are left out: {cause}")]
    #[non_exhaustive]
    TableRows { table: String, cause: String },
    /// An archive or its backups are not whole, or a server is not ready for an accident.
    #[display("{count} {} found", if *count == 1 { "problem was" } else { "problems were" })]
    #[non_exhaustive]
    Problems { count: usize },
}
