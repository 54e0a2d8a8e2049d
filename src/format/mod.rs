//! The output formats: one small trait, after PostgreSQL's output plugin callbacks, and a file a format.
//!
//! Printing rows is nearly all of the work, so [`Format::row`] runs on every thread, in any order, and has no state.
//! Whatever depends on what came before (BEGIN, Relation messages, separators) is added by one instance that sees
//! everything in order.

pub(crate) mod clock;
mod debezium;
mod json;
mod label;
mod options;
mod output;
mod pgoutput;
pub(crate) mod record;
pub(crate) mod sql;
mod test_decoding;
mod wal2json;
mod warnings;

use std::sync::Arc;

pub use options::{FormatName, FormatOptions, OptionError};
pub use output::Framing;
pub(crate) use output::Output;
pub(crate) use warnings::Warnings;

use crate::base::{Lsn, Xid};
use crate::catalog::{Relation, View};
use crate::rows::{Event, Prepared, PrintError, RowChange, Table, Transaction};
use crate::types::{Session, SettingError};
use crate::wal::{Invalidation, OriginId};

/// What a format asks of the engine.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Needs {
    /// Large transactions in blocks, while they are open.
    pub streaming: bool,
    /// Prepared transactions at PREPARE, as `--two-phase` gives them.
    pub two_phase: bool,
    pub messages: bool,
    pub schema_changes: bool,
    pub invalidations: bool,
    /// The rows that ALTER TABLE copies into a new heap.
    pub rewrites: bool,
    /// The rows of a table that is truncated or dropped, as deletes just before that event, or else a loss.
    pub vanished_rows: bool,
    /// An old row need not have the out-of-line values that its update left alone.
    pub only_changed_values: bool,
    /// It says itself when it lacks an old row or a value that it needs, so that one which is missing is no loss.
    pub reports_missing_values: bool,
    /// The rows of `pg_largeobject` and its metadata, whichever tables are selected. This takes old rows.
    pub large_objects: bool,
    /// It asks values for their binary form.
    pub binary_values: bool,
    /// Changes with no tuples, to be counted and never read.
    pub counts_only: bool,
    /// With no start given, everything from the first redo point on, even if some transaction is then incomplete.
    pub from_first_checkpoint: bool,
}

/// Consecutive rows of one table and subtransaction, as [`Format::row`] printed them. Never empty.
pub(crate) struct EncodedRows<'a> {
    pub table: &'a Table,
    pub xid: Xid,
    /// Of the first row.
    pub lsn: Lsn,
    pub bytes: &'a [u8],
}

pub(crate) type Printed = Result<(), PrintError>;

pub(crate) trait Format: Send + Sync {
    fn needs(&self) -> Needs;

    /// Whether to leave out the changes and commits of an origin; 0 is the local one.
    fn skips_origin(&self, _origin: OriginId) -> bool {
        false
    }

    /// Whether to decode a prepared transaction at its commit even under two-phase decoding.
    fn skips_prepare(&self, _gid: &[u8]) -> bool {
        false
    }

    /// Works out what all rows of a table share. It is asked again once anything that it looked up has changed.
    fn prepare(&self, relation: &Relation, view: &View<'_>) -> Result<Prepared, PrintError>;

    /// Prints a row, or nothing to leave it out.
    fn row(&self, transaction: &Transaction, table: &Table, change: &RowChange<'_>, out: &mut Output) -> Printed;

    /// Where `prepare` and `row` note what they leave out.
    fn warnings(&self) -> Option<&Warnings> {
        None
    }

    /// Prints what has to come before a run of rows, and returns the end of the run to print after that.
    fn before_rows<'a>(
        &mut self,
        _transaction: &Transaction,
        run: &EncodedRows<'a>,
        _out: &mut Output,
    ) -> Result<&'a [u8], PrintError> {
        Ok(run.bytes)
    }

    /// Whether [`Self::before_rows`] would do nothing for a run that comes straight after another, so that
    /// the two can be written in one piece.
    fn follows_freely(&mut self, _transaction: &Transaction, _run: &EncodedRows<'_>) -> bool {
        false
    }

    /// Any event but a row.
    fn event(&mut self, transaction: &Transaction, event: Event<'_>, out: &mut Output) -> Printed;

    fn invalidate(&mut self, _invalidation: Invalidation) {}

    /// Between transactions, what later output depends on of the output so far.
    fn memory(&self) -> Vec<u8> {
        Vec::new()
    }

    /// Goes on from an earlier instance's [`Self::memory`].
    fn recall(&mut self, _memory: &[u8]) {}
}

impl FormatOptions {
    pub(crate) fn build(&self, session: &Arc<Session>) -> Result<Box<dyn Format>, OptionError> {
        let session = Arc::clone(session);
        Ok(match self.name {
            FormatName::Json => Box::new(json::Json::new(self, session)?),
            FormatName::Pgoutput => Box::new(pgoutput::Pgoutput::new(self, session)?),
            FormatName::TestDecoding => Box::new(test_decoding::TestDecoding::new(self, session)?),
            FormatName::Wal2json => wal2json::build(self, session)?,
            FormatName::Debezium => Box::new(debezium::Debezium::new(self, session)?),
            FormatName::Sql => Box::new(sql::Sql::new(self, session)?),
        })
    }

    /// The session that the format's values are printed under, given the one that the user's settings make.
    pub(crate) fn session(&self, asked: &Arc<Session>) -> Result<Arc<Session>, SettingError> {
        let is_fixed = matches!(self.name, FormatName::Sql | FormatName::Debezium);
        Ok(if is_fixed { Arc::new(asked.portable()?) } else { Arc::clone(asked) })
    }
}

pub(crate) fn integer(number: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}
