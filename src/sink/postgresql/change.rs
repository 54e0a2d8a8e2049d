//! One row's change on its way to the target, as bytes.
//!
//! ```text
//! u8 action   u32 xid   u64 commit LSN   three times: u32 length, fields
//! ```
//!
//! The three are what finds the row, its key afterwards, and the new row. A field is a big-endian length and that much
//! text, which is how an array of text has it in the protocol.

use crate::base::{Cursor, Lsn, Xid};
use crate::format::sql::{Operand, SqlColumn};
use crate::output::Printed;
use crate::rows::{Action, Value};

const NULL: [u8; 4] = (-1i32).to_be_bytes();
/// A value that the log does not have, and that the target's row keeps.
const ABSENT: [u8; 4] = (-2i32).to_be_bytes();

/// The source transaction that something is a part of. A snapshot's has no id.
#[derive(Clone, Copy, Default)]
pub(super) struct Origin {
    pub xid: Xid,
    pub commit: Lsn,
}

#[derive(Clone, Copy)]
pub(super) struct Change<'a> {
    pub action: Action,
    pub origin: Origin,
    /// The key before, or the whole row if the table has no key. Empty for an insert.
    pub old: &'a [u8],
    pub key: &'a [u8],
    pub new: &'a [u8],
}

/// With its length.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Field<'a>(pub &'a [u8]);

impl<'a> Field<'a> {
    #[inline]
    pub fn all(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> + Clone {
        std::iter::from_fn(move || {
            let len = usize::try_from(i32::from_be_bytes(*bytes.first_chunk()?)).unwrap_or(0);
            bytes.split_off(..4 + len).map(Self)
        })
    }

    #[inline]
    pub fn is_absent(self) -> bool {
        self.0 == ABSENT
    }

    /// `None` if it is null or absent.
    #[inline]
    pub fn text(self) -> Option<&'a [u8]> {
        (self.0[0] < 0x80).then(|| &self.0[4..])
    }

    pub fn operand(self) -> Operand<'a> {
        self.text().map_or(if self.is_absent() { Operand::Missing } else { Operand::Null }, Operand::Text)
    }
}

/// Appends what `write` does, after its length.
#[inline]
fn with_length(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> Printed) -> Printed {
    out.extend_from_slice(&[0; 4]);
    let start = out.len();
    write(out)?;
    let len = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&len.to_be_bytes());
    Ok(())
}

#[inline]
pub(super) fn write_header(action: Action, origin: Origin, out: &mut Vec<u8>) {
    out.push(action as u8);
    out.extend_from_slice(&origin.xid.0.to_le_bytes());
    out.extend_from_slice(&origin.commit.0.to_le_bytes());
}

/// One of a change's three parts.
#[inline]
pub(super) fn write_fields<'a>(values: impl Iterator<Item = (&'a SqlColumn, Value<'a>)>, out: &mut Vec<u8>) -> Printed {
    with_length(out, |out| {
        for (column, value) in values {
            match value {
                Value::Datum(datum) => with_length(out, |out| column.text(datum, out))?,
                Value::Null => out.extend_from_slice(&NULL),
                Value::Unchanged | Value::Unknown => out.extend_from_slice(&ABSENT),
            }
        }
        Ok(())
    })
}

impl<'a> Change<'a> {
    pub fn all(bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        let mut data = Cursor::new(bytes);
        std::iter::from_fn(move || {
            let action = *[Action::Insert, Action::Update, Action::Delete].get(usize::from(data.u8().ok()?))?;
            let origin = Origin { xid: Xid(data.u32().ok()?), commit: Lsn(data.u64().ok()?) };
            let mut part = || data.u32().and_then(|len| data.take(len.swap_bytes() as usize)).ok();
            Some(Self { action, origin, old: part()?, key: part()?, new: part()? })
        })
    }
}
