//! What can go wrong in finding the WAL.

use std::io;
use std::path::PathBuf;

use crate::base::Timeline;
use crate::wal::WalError;

/// The WAL cannot be found or opened.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message describes its variant and fields")]
pub enum SourceError {
    #[error(
        "{places}: no WAL is there\n\
         cause: no file is a written segment, with a name like 000000010000000000000001\n\
         remedy: give the cluster's pg_wal folder, a copy of it, or its WAL archive"
    )]
    NoWal { places: String },

    #[error(
        "{places}: {:08X}.history is missing\n\
         cause: there are segments of several timelines, and only that file says where timeline {timeline} branches off\n\
         remedy: fetch it from the archive or the promoted server's pg_wal, or choose another --timeline",
        timeline.0
    )]
    NoHistory { timeline: Timeline, places: String },

    #[error(
        "{file}, line {line}: not an entry of a timeline history\n\
         cause: each line has a timeline and an LSN, both in rising order\n\
         remedy: fetch the file again from the archive or the server"
    )]
    BadHistory { file: String, line: usize },

    #[error(
        "{}: cannot be read\n\
         cause: {source}\n\
         remedy: check the path, and that this user may read it",
        path.display()
    )]
    Io { path: PathBuf, source: io::Error },

    #[error(
        "{}: not a data directory or a base backup\n\
         cause: it has no PG_VERSION and global/pg_control, and no base.tar with them\n\
         remedy: give the folder that holds those",
        path.display()
    )]
    NoDataDir { path: PathBuf },

    #[error(
        "{}: {what}\n\
         cause: walrow reads the files of PostgreSQL 12 to 18, built with 8 kB pages\n\
         remedy: check that this is the cluster that wrote the WAL",
        path.display()
    )]
    UnsupportedDataDir { path: PathBuf, what: String },

    #[error(
        "{}: this is an incremental backup\n\
         cause: it holds only the pages that changed since an earlier backup\n\
         remedy: give the full backup that it rests on, or what pg_combinebackup makes of both",
        path.display()
    )]
    IncrementalBackup { path: PathBuf },

    #[error(
        "{}: {what}\n\
         cause: the data directory or backup is damaged or incomplete\n\
         remedy: use a whole copy with its tablespaces, another backup, or a standby",
        path.display()
    )]
    DamagedDataDir { path: PathBuf, what: &'static str },

    #[error(transparent)]
    Wal(#[from] WalError),
}
