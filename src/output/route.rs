//! What a message has besides its value, for a sink that sorts messages into topics.

use crate::base::Lsn;
use crate::rows::Transaction;
use crate::types::escape;

#[derive(Clone, Copy)]
pub(crate) struct Route<'a> {
    /// The topic, and for a table's message a `#` and a number that stands for the table.
    pub address: &'a str,
    pub position: Position,
    /// Tells apart the messages of one change.
    pub part: u8,
}

/// Where a change stands in the output, as text that sorts in the output's order.
#[derive(Clone, Copy)]
pub(crate) struct Position(pub [u8; 42]);

impl Position {
    #[inline]
    pub fn new(transaction: &Transaction, lsn: Lsn, index: u32) -> Self {
        let (order, within) = match transaction.snapshot_row {
            // A commit may start at the snapshot's very LSN.
            Some(row) => (transaction.commit_lsn.0.saturating_sub(1), row),
            // What stands outside any commit sorts by its own LSN.
            None if transaction.commit_lsn == Lsn(0) && !transaction.is_streamed => (lsn.0, 0),
            None => (transaction.commit_lsn.0, lsn.0),
        };
        let mut text = [b'-'; 42];
        for (at, word) in [(0, order >> 32), (8, order), (17, within >> 32), (25, within), (34, index.into())] {
            text[at..at + 8].copy_from_slice(&escape::hex_word((word as u32).to_be_bytes()));
        }
        Self(text)
    }
}
