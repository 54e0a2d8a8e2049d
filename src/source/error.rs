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

    #[error(transparent)]
    Wal(#[from] WalError),
}
