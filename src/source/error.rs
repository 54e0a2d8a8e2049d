//! What can go wrong in finding the WAL or a backup.

use std::io;
use std::path::PathBuf;

use crate::base::{Major, Timeline};
use crate::pgwire::ConnectionError;
use crate::wal::WalError;

/// The WAL or a backup cannot be found or opened.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message describes its variant and fields")]
pub enum SourceError {
    #[error(
        "{places}: no WAL is there\n\
         cause: no file is a written segment, with a name like 000000010000000000000001\n\
         remedy: give the cluster's pg_wal folder, a copy of it, or its WAL archive"
    )]
    #[non_exhaustive]
    NoWal { places: String },

    #[error(
        "{places}: {:08X}.history is missing\n\
         cause: there are segments of several timelines, and only that file says where timeline {timeline} branches off\n\
         remedy: fetch it from the archive or the promoted server's pg_wal, or choose another --timeline",
        timeline.0
    )]
    #[non_exhaustive]
    NoHistory { timeline: Timeline, places: String },

    #[error(
        "{file}, line {line}: not an entry of a timeline history\n\
         cause: each line has an earlier timeline, in rising order, and the LSN at which it was left\n\
         remedy: fetch the file again from the archive or the server"
    )]
    #[non_exhaustive]
    BadHistory { file: String, line: usize },

    #[error(
        "{}: cannot be read\n\
         cause: {source}\n\
         remedy: check the path, and that this user may read it",
        path.display()
    )]
    #[non_exhaustive]
    Io { path: PathBuf, source: io::Error },

    #[error(
        "{}: not a data directory or a base backup\n\
         cause: it has no PG_VERSION and global/pg_control, and no base.tar with them\n\
         remedy: give the folder that holds those, or a repository of pgBackRest, Barman or WAL-G",
        path.display()
    )]
    #[non_exhaustive]
    NoDataDir { path: PathBuf },

    #[error(
        "{origin}: this PostgreSQL {major} runs with wal_level=minimal\n\
         cause: at that level some rows are not logged, and its WAL does not show where\n\
         remedy: set wal_level = archive or higher, restart the server, and read the WAL from then on"
    )]
    #[non_exhaustive]
    MinimalLevel { origin: String, major: Major },

    #[error(
        "{}: {what}\n\
         cause: walrow reads the files of PostgreSQL 9.4 to 19, built with 8 kB pages, and full backups with 16 or 32 kB\n\
         remedy: check that this is the cluster that wrote the WAL",
        path.display()
    )]
    #[non_exhaustive]
    UnsupportedDataDir { path: PathBuf, what: String },

    #[error(
        "{}: this is an incremental backup\n\
         cause: it holds only the pages that changed since an earlier backup, and that one was not given\n\
         remedy: repeat --backup for the full backup and for each increment up to this one",
        path.display()
    )]
    #[non_exhaustive]
    IncrementalBackup { path: PathBuf },

    #[error(
        "{}: {what}\n\
         cause: the data directory or backup is damaged or incomplete\n\
         remedy: use a whole copy with its tablespaces, another backup, or a standby",
        path.display()
    )]
    #[non_exhaustive]
    DamagedDataDir { path: PathBuf, what: &'static str },

    #[error(
        "{}: this link leads out of the copy, to a tablespace that is in use\n\
         cause: {} has changed since the copy was made\n\
         remedy: make the link anew, to a copy of the tablespace from the same time; or use pg_basebackup with -T or -Ft",
        link.display(), file.display()
    )]
    #[non_exhaustive]
    LiveTablespace { link: PathBuf, file: PathBuf },

    #[error(
        "{places}: no WAL of timeline {timeline} is there\n\
         cause: no written segment is on that timeline, or on one that leads to it\n\
         remedy: supply its segments, or choose another --timeline"
    )]
    #[non_exhaustive]
    NoTimeline { timeline: Timeline, places: String },

    #[error(
        "{places}: --diverged finds no failover\n\
         cause: it needs the old primary's segments, and the history of a later timeline that says where it branches off\n\
         remedy: give the old primary's pg_wal, and name the new primary with -d or add its newest .history file"
    )]
    #[non_exhaustive]
    NoFailover { places: String },

    #[error(
        "{file}: the WAL belongs to another cluster than {other}\n\
         cause: the one has the system identifier {id} and the other {other_id}, so two clusters' WAL is mixed\n\
         remedy: name only the folders or files of one cluster; pg_controldata shows its identifier"
    )]
    #[non_exhaustive]
    Mixed { file: String, id: u64, other: String, other_id: u64 },

    #[error(
        "{file}: the file is encrypted\n\
         cause: it was written with {with}, and walrow decrypts only pgBackRest's repositories\n\
         remedy: have the tool fetch the WAL, as with --restore-command 'wal-g wal-fetch %f %p'; decrypt a backup first"
    )]
    #[non_exhaustive]
    Encrypted { file: String, with: &'static str },

    #[error(
        "{file}: the file is neither WAL nor compressed in a way that walrow knows\n\
         cause: it does not start as gzip, lz4, zstd, bzip2, xz, lzma, brotli or snappy do, so it may be encrypted\n\
         remedy: have the tool that archived it fetch the WAL, with --restore-command; unpack a backup first"
    )]
    #[non_exhaustive]
    UnknownPacking { file: String },

    #[error(
        "{file}: cannot be unpacked\n\
         cause: {source}; the file is damaged, cut short or encrypted\n\
         remedy: fetch it again from the archive or a standby"
    )]
    #[non_exhaustive]
    Corrupt { file: String, source: io::Error },

    #[error(
        "{file}: the file holds too much for its name\n\
         cause: stored or unpacked, it is larger than a segment (1 GB at most), or as a history file than 4 MB\n\
         remedy: fetch it again from the archive or a standby, or move it away if it is something else"
    )]
    #[non_exhaustive]
    TooLarge { file: String },

    #[error(
        "{file}: cannot be unpacked\n\
         cause: its xz or lzma header asks for a dictionary of more than 256 MB\n\
         remedy: unpack it with xz and give the result, or fetch it again if it is damaged"
    )]
    #[non_exhaustive]
    LargeDictionary { file: String },

    #[error(
        "{}: cannot keep what is unpacked or fetched there\n\
         cause: {source}\n\
         remedy: free space there, or choose another folder with --temp-dir or TMPDIR",
        folder.display()
    )]
    #[non_exhaustive]
    Spool { folder: PathBuf, source: io::Error },

    #[error(
        "{url}: cannot be read\n\
         cause: {cause}\n\
         remedy: check {settings}"
    )]
    #[non_exhaustive]
    Bucket { url: String, cause: String, settings: &'static str },

    #[error(
        "{url}: cannot be read\n\
         cause: this walrow was built without the feature s3\n\
         remedy: use a build that has it, or copy the files to a folder"
    )]
    #[non_exhaustive]
    NoS3 { url: String },

    #[error(
        "{file}: {what}\n\
         cause: the backup is damaged or incomplete\n\
         remedy: fetch it again, or name an earlier backup with --backup; `walrow verify` says which are whole"
    )]
    #[non_exhaustive]
    DamagedBackup { file: String, what: String },

    #[error(
        "{backup}: it rests on the backup {parent}, which is missing\n\
         cause: it holds only what changed since that one\n\
         remedy: put that one back beside it, or name another backup with --backup"
    )]
    #[non_exhaustive]
    MissingParent { backup: String, parent: String },

    #[error(
        "{file}: the file is encrypted\n\
         cause: it was written with pgBackRest's cipher, and no passphrase was given\n\
         remedy: set PGBACKREST_REPO1_CIPHER_PASS to the repository's repo1-cipher-pass, or give --passphrase-file"
    )]
    #[non_exhaustive]
    NoPassphrase { file: String },

    #[error(
        "{file}: the passphrase does not open it\n\
         cause: the passphrase is wrong, or the file is damaged\n\
         remedy: put the repository's repo1-cipher-pass in PGBACKREST_REPO1_CIPHER_PASS, or alone in --passphrase-file"
    )]
    #[non_exhaustive]
    WrongPassphrase { file: String },

    #[error(
        "{place}: no stanza or server can be chosen\n\
         cause: {cause}\n\
         remedy: name one with --stanza: {names}"
    )]
    #[non_exhaustive]
    Stanzas { place: String, cause: String, names: String },

    #[error(
        "{name}: --restore-command does not give it\n\
         cause: {cause}\n\
         remedy: run the command by hand for this file, or choose a range that does not need it"
    )]
    #[non_exhaustive]
    Restore { name: String, cause: String },

    #[error(
        "{name}: --restore-command finds no WAL\n\
         cause: {cause}\n\
         remedy: run the command by hand for this file, or give --from with an LSN that is in the archive"
    )]
    #[non_exhaustive]
    NothingRestored { name: String, cause: String },

    #[error(transparent)]
    Connection(#[from] ConnectionError),

    #[error(transparent)]
    Wal(#[from] WalError),
}

impl From<SourceError> for WalError {
    fn from(error: SourceError) -> Self {
        match error {
            SourceError::Wal(error) => error,
            error => Self::Source(Box::new(error)),
        }
    }
}
