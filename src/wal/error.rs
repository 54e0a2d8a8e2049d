//! What can be wrong with the log.

use std::io;

use crate::base::{Lsn, Major, Malformed};

/// The write-ahead log cannot be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message describes its variant and fields")]
pub enum WalError {
    #[error(
        "{file}, LSN {lsn}: {fault}\n\
         cause: valid records follow from {resumes}, so this is damage and not the end of the WAL\n\
         remedy: fetch the segment again from the archive or a standby, pass --skip-damage, or stop with --to {lsn}"
    )]
    #[non_exhaustive]
    Damaged { file: String, lsn: Lsn, fault: Fault, resumes: Lsn },

    #[error(
        "segment {segment}, which holds LSN {lsn}, is missing\n\
         cause: it is not in {searched}\n\
         remedy: fetch it from the archive or a standby, or choose --from and --to within the WAL at hand"
    )]
    #[non_exhaustive]
    Missing { segment: String, lsn: Lsn, searched: String },

    #[error(
        "{file}: the WAL ends at LSN {lsn}, before {wanted}\n\
         cause: {fault}\n\
         remedy: supply a complete copy of that segment and the later ones, or stop there with --to {lsn}"
    )]
    #[non_exhaustive]
    EndsEarly { file: String, lsn: Lsn, wanted: Lsn, fault: Fault },

    #[error(
        "{file}, LSN {lsn}: the segment belongs to another cluster\n\
         cause: its system identifier is {found}, and {expected} was expected\n\
         remedy: give only the WAL of the cluster that the catalog comes from"
    )]
    #[non_exhaustive]
    OtherCluster { file: String, lsn: Lsn, found: u64, expected: u64 },

    #[error(
        "{file}, LSN {lsn}: the segment was recycled or removed while it was being read\n\
         cause: the server reuses a segment once a checkpoint has passed it\n\
         remedy: copy pg_wal away first, or read from the archive"
    )]
    #[non_exhaustive]
    Recycled { file: String, lsn: Lsn },

    #[error(
        "{file}: {what}\n\
         cause: walrow reads the WAL of PostgreSQL 9.4 to 19, from 64-bit little-endian builds\n\
         remedy: check that the file is a WAL segment of such a server"
    )]
    #[non_exhaustive]
    Unsupported { file: String, what: String },

    #[error(
        "segment {segment}, LSN {lsn}: {what}\n\
         cause: the record's checksum is right, but it is not what PostgreSQL {major} writes\n\
         remedy: if the server is an unmodified PostgreSQL, report this with the output of pg_waldump at that LSN"
    )]
    #[non_exhaustive]
    Malformed { segment: String, lsn: Lsn, major: Major, what: &'static str },

    #[error(
        "{file}: cannot read the WAL at LSN {lsn}\n\
         cause: {source}\n\
         remedy: check that the file is whole and that this user may read it"
    )]
    #[non_exhaustive]
    Io { file: String, lsn: Lsn, source: io::Error },

    /// The place that supplies the WAL failed, and explains why itself.
    #[error(transparent)]
    Source(Box<dyn std::error::Error + Send + Sync>),
}

/// Why bytes are not the next record. At the end of the log this is normal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message describes its variant and fields")]
pub enum Fault {
    #[error("nothing has been written there")]
    Blank,
    #[error("the segment is missing or cut short")]
    Cut,
    #[error("a page has the magic number {found:04X}, expected {expected:04X}")]
    #[non_exhaustive]
    Magic { found: u16, expected: u16 },
    #[error("the page at {expected} carries the address {found}")]
    #[non_exhaustive]
    Address { found: Lsn, expected: Lsn },
    #[error("a page's header is invalid")]
    PageHeader,
    #[error("the segment has the system identifier {found}")]
    #[non_exhaustive]
    SystemId { found: u64 },
    #[error("a page does not continue the record before it")]
    Continuation,
    #[error("the record's length, {found}, is impossible")]
    #[non_exhaustive]
    Length { found: u32 },
    #[error("the record links back to {found}, expected {expected}")]
    #[non_exhaustive]
    BackLink { found: Lsn, expected: Lsn },
    #[error("the record's checksum is {computed:08X}, expected {stored:08X}")]
    #[non_exhaustive]
    Checksum { computed: u32, stored: u32 },
}

impl Fault {
    /// Whether it is what a new or recycled segment shows until the server gets there.
    pub(crate) fn is_unwritten(self) -> bool {
        matches!(self, Self::Blank | Self::Magic { found: 0, .. })
            || matches!(self, Self::Address { found, expected } if found < expected)
    }
}

/// Why the handling of a record failed. The reader adds the place to what is merely malformed.
pub(crate) enum Failure<E> {
    Malformed(Malformed),
    Other(Box<E>),
}

impl<E> Failure<E> {
    pub fn other(error: impl Into<E>) -> Self {
        Self::Other(Box::new(error.into()))
    }
}

impl<E> From<Malformed> for Failure<E> {
    fn from(what: Malformed) -> Self {
        Self::Malformed(what)
    }
}
