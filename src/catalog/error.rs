//! Why there is no catalog to decode with.

use std::io;
use std::path::PathBuf;

use crate::base::{Lsn, Major, Oid, Timeline, Xid};
use crate::pgwire::ConnectionError;
use crate::source::SourceError;

/// The catalog cannot be had, or does not fit the WAL.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message describes its variant and fields")]
pub enum CatalogError {
    #[error(
        "{origin}: the catalog cannot be read\n\
         cause: {what}\n\
         remedy: take it again, as with `walrow catalog save`"
    )]
    #[non_exhaustive]
    Unreadable { origin: String, what: &'static str },

    #[error(
        "{origin}: the saved catalog has format version {version}\n\
         cause: a newer walrow wrote it\n\
         remedy: upgrade walrow, or save the catalog again with this one"
    )]
    #[non_exhaustive]
    NewerFormat { origin: String, version: u32 },

    #[error(
        "{origin}: this PostgreSQL {major} is not supported\n\
         cause: walrow reads PostgreSQL 9.4 to 19, built with integer times and pages of 8, 16 or 32 kB\n\
         remedy: check that this is the server that wrote the WAL"
    )]
    #[non_exhaustive]
    UnsupportedServer { origin: String, major: Major },

    #[error(
        "{segment}, LSN {lsn}: the WAL belongs to another cluster than the catalog\n\
         cause: it is of PostgreSQL {wal_major} with system identifier {wal_id}, and {origin} is of PostgreSQL {major} with {id}\n\
         remedy: take the catalog from the cluster that wrote this WAL, or from one of its standbys or backups"
    )]
    #[non_exhaustive]
    OtherCluster { segment: String, lsn: Lsn, wal_major: Major, wal_id: u64, origin: String, major: Major, id: u64 },

    #[error(
        "{origin}: the catalog is of another timeline branch than the WAL\n\
         cause: it was taken at LSN {lsn} on timeline {timeline}, where the WAL is on timeline {wal_timeline}\n\
         remedy: take the catalog from a server on the WAL's branch, choose the catalog's with --timeline {timeline}, or pass --diverged for what an old primary committed after a failover"
    )]
    #[non_exhaustive]
    OtherTimeline { origin: String, lsn: Lsn, timeline: Timeline, wal_timeline: Timeline },

    #[error(
        "{origin}: the catalog is of database {found}, not {wanted}\n\
         cause: a catalog describes one database\n\
         remedy: take that database's catalog, or leave out --database"
    )]
    #[non_exhaustive]
    OtherDatabase { origin: String, found: String, wanted: String },

    #[error(
        "{origin}: the catalog was taken at LSN {lsn}, and the WAL from there on is not at hand\n\
         cause: segment {segment} is missing or damaged, and tables may have been altered in it\n\
         remedy: supply that WAL or a newer catalog, or pass --assume-catalog if no table changed in between"
    )]
    #[non_exhaustive]
    TooOld { origin: String, lsn: Lsn, segment: String },

    #[error(
        "segment {segment}, LSN {lsn}: transaction {xid} changed the catalog in a way that the WAL at hand does not show\n\
         cause: {}\n\
         remedy: {remedy}, or pass --assume-catalog if it altered no table that you need",
        if *is_partial { "it began before the earliest segment" } else {
            "it wrote to pages that have no image here, because full_page_writes was off or the checkpoint before is missing"
        }
    )]
    #[non_exhaustive]
    Opaque { segment: String, lsn: Lsn, xid: Xid, is_partial: bool, remedy: String },

    #[error(
        "LSN {lsn}: table {table} may not have been then as it is in the catalog\n\
         cause: its definition was written after the WAL at hand begins, and the WAL up to the catalog is not all there\n\
         remedy: supply the rest of the WAL or an older catalog, leave the table out with --table, or pass --assume-catalog"
    )]
    #[non_exhaustive]
    Doubtful { lsn: Lsn, table: String },

    #[error(
        "LSN {lsn}: no table in the catalog has the file number {file}\n\
         cause: the table was dropped, truncated or rewritten in WAL that is not at hand\n\
         remedy: supply the WAL up to the catalog or an older catalog, or pass --assume-catalog to go on without its rows"
    )]
    #[non_exhaustive]
    UnknownFile { lsn: Lsn, file: Oid },

    #[error(
        "{}: cannot be read or written\n\
         cause: {source}\n\
         remedy: check the path, its permissions and the free space",
        path.display()
    )]
    #[non_exhaustive]
    Io { path: PathBuf, source: io::Error },

    #[error(
        "{}: {}\n\
         cause: its databases are {}\n\
         remedy: name one of them with --database",
        path.display(),
        wanted.as_ref().map_or("it is not clear which database is meant".into(), |name| format!("there is no database {name}")),
        names.join(", ")
    )]
    #[non_exhaustive]
    WhichDatabase { path: PathBuf, wanted: Option<String>, names: Vec<String> },

    #[error(
        "{}: the files are not consistent without the WAL from LSN {lsn} on\n\
         cause: the cluster was not shut down cleanly or this is a backup, and that WAL is not in its pg_wal\n\
         remedy: name the archive that has it as the WAL argument",
        path.display()
    )]
    #[non_exhaustive]
    Inconsistent { path: PathBuf, lsn: Lsn },

    #[error(transparent)]
    Source(#[from] SourceError),

    #[error(transparent)]
    Connection(#[from] ConnectionError),
}
