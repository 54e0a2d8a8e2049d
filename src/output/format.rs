//! The three parts of a format.

use std::sync::Arc;

use super::buffer::{Output, Printed};
use super::request::{Describe, Request};
use crate::base::{Lsn, Xid};
use crate::rows::{Event, PrintError, RowChange, SequenceValue, Table, Transaction};
use crate::wal::Invalidation;

pub(crate) struct Format {
    pub request: Request,
    pub encoder: Arc<dyn Encoder>,
    pub writer: Box<dyn Writer>,
}

impl Format {
    pub fn new<E: Encoder + 'static>(request: Request, encoder: Arc<E>, writer: impl Writer + 'static) -> Self {
        let request = Request { describe: Some(Arc::clone(&encoder) as _), is_shaped: true, ..request };
        Self { request, encoder, writer: Box::new(writer) }
    }
}

/// Adds rows to a `B`, which for a format of messages is their bytes.
pub(crate) trait Encoder<B = Output>: Describe {
    /// Adds a row, or nothing to leave it out.
    fn row(&self, transaction: &Transaction, table: &Table, change: &RowChange<'_>, out: &mut B) -> Printed;
}

/// Consecutive rows of one table and subtransaction, as the encoder printed them. Never empty.
pub(crate) struct EncodedRows<'a> {
    pub table: &'a Table,
    pub xid: Xid,
    /// Of the first row.
    pub lsn: Lsn,
    pub bytes: &'a [u8],
}

pub(crate) trait Writer: Send {
    /// Prints what has to come before some rows, and returns the end of them to print after that.
    fn before_rows<'a>(
        &mut self,
        _transaction: &Transaction,
        rows: &EncodedRows<'a>,
        _out: &mut Output,
    ) -> Result<&'a [u8], PrintError> {
        Ok(rows.bytes)
    }

    /// Whether [`Self::before_rows`] would do nothing for rows that come straight after others, so that all can be
    /// written in one piece.
    fn follows_freely(&mut self, _transaction: &Transaction, _rows: &EncodedRows<'_>) -> bool {
        true
    }

    /// Any event but a row.
    fn event(&mut self, transaction: &Transaction, event: Event<'_>, out: &mut Output) -> Printed;

    /// A snapshot is about to give a table's rows, if it has any. Unless it `is_first`, the table has been truncated.
    fn open_table(&mut self, _transaction: &Transaction, _table: &Table, _is_first: bool) {}

    fn sequence(&mut self, _value: &SequenceValue) {}

    fn invalidate(&mut self, _invalidation: Invalidation) {}

    /// Between transactions, what later output depends on of the output so far.
    fn memory(&self) -> Vec<u8> {
        Vec::new()
    }

    /// Goes on from an earlier writer's [`Self::memory`].
    fn recall(&mut self, _memory: &[u8]) {}
}
