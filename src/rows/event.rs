//! Transactions and what happens in them, after PostgreSQL's output plugin callbacks.

use std::sync::Arc;

use super::{Row, Table};
use crate::base::{Lsn, Timestamp, Xid};
use crate::catalog::Relation;

/// The transaction that an [`Event`] belongs to.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Transaction {
    /// The top-level id. For a non-transactional message, that of its record, which may be invalid.
    pub xid: Xid,
    /// The start of its first record.
    pub begin_lsn: Lsn,
    /// The start of its commit, prepare or rollback record: what `from` and `to` are compared with. 0 while it is
    /// streamed.
    pub commit_lsn: Lsn,
    /// The end of that record: decoding from here neither repeats nor misses a transaction.
    pub end_lsn: Lsn,
    /// The time in that record, or for a replicated transaction the time at its origin.
    pub commit_time: Timestamp,
    /// Where it was replicated from.
    pub origin: Option<Origin>,
    /// The name given to PREPARE TRANSACTION, if it is decoded in two phases.
    pub gid: Vec<u8>,
    /// Whether its changes come in blocks, between [`Event::StreamStart`] and [`Event::StreamStop`].
    pub is_streamed: bool,
    /// If it stands for the rows that a snapshot read, how many changes have come before this one.
    pub(crate) snapshot_row: Option<u64>,
}

/// A replication origin.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Origin {
    /// `roident`.
    pub id: u16,
    /// `roname`, unless the origin had been dropped.
    pub name: Option<Vec<u8>>,
    /// The commit's position there; 0 if none was given.
    pub lsn: Lsn,
}

/// A step of a transaction.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A committed transaction's changes follow.
    Begin,
    /// An inserted, updated or deleted row.
    Row(&'a RowChange<'a>),
    /// Tables were emptied.
    Truncate(&'a Truncate),
    /// From `pg_logical_emit_message`.
    Message(Message<'a>),
    /// A table was created, altered, renamed or dropped.
    Schema(&'a SchemaChange),
    /// The transaction is complete.
    Commit,
    /// A prepared transaction's changes follow.
    BeginPrepare,
    /// It is complete, and awaits its verdict.
    Prepare,
    /// A prepared transaction was committed.
    CommitPrepared,
    /// A prepared transaction was rolled back.
    #[non_exhaustive]
    RollbackPrepared {
        /// The end of its PREPARE record.
        prepare_end: Lsn,
        /// The time of that record.
        prepare_time: Timestamp,
    },
    /// A block of an open transaction's changes follows.
    #[non_exhaustive]
    StreamStart {
        /// The block's first change.
        lsn: Lsn,
        /// Whether it is the transaction's first block.
        is_first: bool,
    },
    /// The block ends.
    #[non_exhaustive]
    StreamStop {
        /// The block's last change.
        lsn: Lsn,
    },
    /// What was streamed of a transaction or of a subtransaction is void.
    #[non_exhaustive]
    StreamAbort {
        /// The one that aborted.
        xid: Xid,
    },
    /// A streamed transaction was committed.
    StreamCommit,
    /// A streamed transaction was prepared.
    StreamPrepare,
}

/// What was done to a row. These three are all that there will be.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Action {
    /// By INSERT, COPY or the like.
    Insert,
    /// By UPDATE, or ON CONFLICT DO UPDATE.
    Update,
    /// By DELETE.
    Delete,
}

/// A change to one row.
#[non_exhaustive]
pub struct RowChange<'a> {
    /// What was done.
    pub action: Action,
    /// The table as it was then.
    pub relation: &'a Relation,
    /// The start of the record.
    pub lsn: Lsn,
    /// Which of that record's rows this is: COPY writes many to a record.
    pub index: u32,
    /// The subtransaction that did it.
    pub xid: Xid,
    /// The row before, as far as it is known: the replica identity, which an update has only if it changed, or with
    /// `old_rows` the whole row.
    pub old: Option<Row<'a>>,
    /// The row after; `None` for a delete.
    pub new: Option<Row<'a>>,
    /// Whether `old` is missing because it could not be recovered, so that an update may have changed the key.
    pub(crate) is_old_lost: bool,
    /// Whether it is a delete by an UPDATE, which inserts the row into another partition next.
    pub(crate) is_moved: bool,
    /// The new tuple, or else the old one. Empty for a row that is not from the log.
    pub(crate) tuple: &'a [u8],
}

/// A TRUNCATE.
#[non_exhaustive]
pub struct Truncate {
    /// The start of the record.
    pub lsn: Lsn,
    /// The subtransaction that did it.
    pub xid: Xid,
    /// Whether it said CASCADE, which `wal_level=replica` does not record.
    pub cascade: bool,
    /// Whether it said RESTART IDENTITY; at `wal_level=replica`, whether it restarted a sequence.
    pub restart_identity: bool,
    pub(crate) tables: Vec<Arc<Table>>,
}

impl Truncate {
    /// One that no statement asked for.
    pub(crate) fn of(tables: Vec<Arc<Table>>, lsn: Lsn, xid: Xid) -> Self {
        Self { lsn, xid, cascade: false, restart_identity: false, tables }
    }

    /// The tables, with those that CASCADE reached.
    pub fn relations(&self) -> impl Iterator<Item = &Relation> {
        self.tables.iter().map(|table| &table.relation)
    }
}

/// A logical decoding message.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Message<'a> {
    /// The *end* of the record, as `pg_logical_emit_message` returns it.
    pub lsn: Lsn,
    /// If not, it stands outside any [`Event::Begin`] and [`Event::Commit`].
    pub transactional: bool,
    /// Its prefix.
    pub prefix: &'a [u8],
    /// Its content.
    pub content: &'a [u8],
}

/// What became of a table's definition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum SchemaChangeKind {
    /// It is new.
    Created,
    /// Its columns, their defaults or labels, its key, its replica identity or its parent changed, or it was rewritten.
    Altered,
    /// Its name or its schema changed.
    Renamed,
    /// It is gone.
    Dropped,
}

/// The net effect on one table of the DDL between two of a transaction's other changes.
#[non_exhaustive]
pub struct SchemaChange {
    /// What happened.
    pub kind: SchemaChangeKind,
    /// The start of the last catalog record of that DDL.
    pub lsn: Lsn,
    /// Which of the changes at that LSN this is.
    pub index: u32,
    /// The subtransaction of that record.
    pub xid: Xid,
    /// Whether the rows that a consumer has of the table no longer hold, in a way that the change does not spell out.
    pub rewritten: bool,
    /// Whether a truncate and the table's rows follow.
    pub rows_follow: bool,
    /// Whether the table was there before, but its changes were not followed.
    pub(crate) is_entering: bool,
    /// Whether it is still there, but its changes are no longer followed.
    pub(crate) is_leaving: bool,
    pub(crate) before: Option<Arc<Table>>,
    pub(crate) after: Option<Arc<Table>>,
}

/// How far a sequence has come, at least.
pub(crate) struct SequenceValue {
    pub schema: Vec<u8>,
    pub name: Vec<u8>,
    pub last_value: i64,
}

impl SchemaChange {
    /// The table before, unless it was created.
    pub fn before(&self) -> Option<&Relation> {
        self.before.as_deref().map(|table| &table.relation)
    }

    /// The table after, unless it was dropped.
    pub fn after(&self) -> Option<&Relation> {
        self.after.as_deref().map(|table| &table.relation)
    }
}
