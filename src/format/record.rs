//! Messages with a topic, a key and a position, for sinks that route them.
//!
//! Formats print into plain byte buffers, so these travel inside the message: `value 0 key 0 address 0 position`,
//! framed by its length. Keys are JSON and addresses are ASCII words, so none of the last three holds a zero byte.

use super::options::PluginOption;
use super::{OptionError, Session};
use crate::base::Lsn;
use crate::catalog::Relation;
use crate::rows::Transaction;
use crate::types::escape;

/// Where a change stands in the output, as text that sorts in the output's order.
#[derive(Clone, Copy)]
pub(super) struct Position(pub [u8; 42]);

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

/// Names topics as Debezium does.
pub(super) struct Topics {
    pub prefix: String,
    /// The topics of what belongs to no table.
    pub message: String,
    pub schema: String,
    pub transaction: String,
}

impl Default for Topics {
    fn default() -> Self {
        Self::under("walrow")
    }
}

fn is_legal(character: char) -> bool {
    character.is_ascii_alphanumeric() || "._-".contains(character)
}

impl Topics {
    fn under(prefix: &str) -> Self {
        let [message, schema, transaction] =
            ["message", "schema", "transaction"].map(|name| format!("{prefix}.{name}"));
        Self { prefix: prefix.into(), message, schema, transaction }
    }

    pub fn new(prefix: PluginOption<'_>) -> Result<Self, OptionError> {
        match prefix.value {
            Some(value) if !value.is_empty() && value.chars().all(is_legal) => Ok(Self::under(value)),
            _ => Err(prefix.invalid("give it a name of ASCII letters, digits, dots, hyphens and underscores")),
        }
    }

    /// `prefix.schema.table`, with `_` for each character that Kafka does not allow.
    pub fn of_table(&self, relation: &Relation, session: &Session) -> String {
        let mut name = [relation.schema(), b".", relation.name()].concat();
        // A name with no UTF-8 form is left as it is, and those bytes become underscores too.
        _ = session.to_utf8(&mut name, 0);
        format!("{}.{}", self.prefix, String::from_utf8_lossy(&name).replace(|character| !is_legal(character), "_"))
    }
}

/// `topic#number`. Several tables' names can give the same topic, and the number tells a sink which one this is.
/// What belongs to no table has its bare topic for an address.
pub(super) fn address(topic: &str, [schema, table]: [&[u8]; 2]) -> String {
    format!("{topic}#{:08x}", crc32c::crc32c(&[schema, b"\0", table].concat()))
}

/// Ends the value that `out` ends with. The key, if there is one, comes next.
#[inline]
pub(super) fn end_value(out: &mut Vec<u8>) {
    out.push(0);
}

/// Ends the key. `part` tells apart the messages of one change.
#[inline]
pub(super) fn end_key(address: &str, position: Position, part: u8, out: &mut Vec<u8>) {
    for piece in [b"\0", address.as_bytes(), b"\0", &position.0, &[b'-', b'0' + part]] {
        out.extend_from_slice(piece);
    }
}

/// A message, taken apart again.
#[cfg(feature = "kafka")]
pub(crate) struct Record<'a> {
    pub address: &'a str,
    pub position: &'a [u8],
    pub key: Option<&'a [u8]>,
    /// `None` for a tombstone.
    pub value: Option<&'a [u8]>,
}

#[cfg(feature = "kafka")]
impl<'a> Record<'a> {
    /// Takes the first record off `framed`, if all of it is there.
    pub fn take(framed: &mut &'a [u8]) -> Option<Self> {
        let (message, rest) = super::Framing::Length.split_counted(framed)?;
        let mut parts = message.rsplitn(4, |&byte| byte == 0).map(|part| Some(part).filter(|part| !part.is_empty()));
        let (position, address) = (parts.next()??, str::from_utf8(parts.next()??).ok()?);
        let record = Self { address, position, key: parts.next()?, value: parts.next()? };
        *framed = rest;
        Some(record)
    }
}
