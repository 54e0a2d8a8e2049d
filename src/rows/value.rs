//! A row's values, borrowed, and printed on demand.

use std::fmt::Display;

use super::deform::Cell;
use crate::base::Out;
use crate::catalog::Column;
use crate::types::{Context, ValueError};

/// The values of a table's columns, in the order of [`crate::Relation::columns`].
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub(super) cells: &'a [Cell<'a>],
    pub(super) scratch: &'a [u8],
    pub(super) columns: &'a [Column],
    pub(super) context: &'a Context<'a>,
}

/// What is known of one column of one row.
///
/// These four are all that there will be: a case that a caller could overlook would make its rows wrong.
#[derive(Clone, Copy)]
pub enum Value<'a> {
    /// SQL's NULL.
    Null,
    /// An out-of-line value that an update left alone, and that is therefore not in the log.
    Unchanged,
    /// Not in the log: a column of an old row that is not part of the replica identity, or that was lost.
    Unknown,
    /// A value.
    Datum(Datum<'a>),
}

/// A value that is at hand.
#[derive(Clone, Copy)]
pub struct Datum<'a> {
    bytes: &'a [u8],
    column: &'a Column,
    context: &'a Context<'a>,
}

impl<'a> Row<'a> {
    #[inline(always)]
    fn value(self, cell: Cell<'a>, column: &'a Column) -> Value<'a> {
        let bytes = if let Cell::Borrowed(bytes) = cell {
            bytes
        } else {
            std::hint::cold_path();
            match cell {
                Cell::Null => return Value::Null,
                Cell::Unchanged => return Value::Unchanged,
                Cell::Scratch { start, len } => &self.scratch[start..][..len as usize],
                Cell::Unknown | Cell::Borrowed(_) => return Value::Unknown,
            }
        };
        Value::Datum(Datum { bytes, column, context: self.context })
    }

    /// The value of the column with that index; [`Value::Unknown`] if there is no such column.
    #[inline(always)]
    pub fn get(self, index: usize) -> Value<'a> {
        self.cells
            .get(index)
            .zip(self.columns.get(index))
            .map_or(Value::Unknown, |(cell, column)| self.value(*cell, column))
    }

    /// Each column's value.
    #[inline]
    pub fn values(self) -> impl Iterator<Item = Value<'a>> {
        self.cells.iter().zip(self.columns).map(move |(cell, column)| self.value(*cell, column))
    }
}

impl Row<'_> {
    /// Whether each value is known.
    #[inline]
    pub(crate) fn is_whole(self) -> bool {
        !self.cells.iter().any(|cell| matches!(cell, Cell::Unchanged | Cell::Unknown))
    }
}

impl<'a> Datum<'a> {
    /// The value as PostgreSQL stores it, fetched and decompressed, without its length header.
    pub fn stored(self) -> &'a [u8] {
        self.bytes
    }

    /// Appends what the type's output function prints, in the database's encoding.
    ///
    /// # Errors
    /// If the bytes are not a value of the type.
    pub fn text(self, out: &mut Vec<u8>) -> Result<(), PrintError> {
        self.write_text(out)
    }

    /// The same for any [`Out`].
    #[inline(always)]
    pub(crate) fn write_text(self, out: &mut impl Out) -> Result<(), PrintError> {
        self.column.data_type.text(self.bytes, self.context, out).map_err(|error| failed(self.column, error))
    }

    /// The same, for a caller that has dealt with the commonest types.
    #[inline(always)]
    pub(crate) fn other_text(self, out: &mut impl Out) -> Result<(), PrintError> {
        out.lend(|out| self.column.data_type.other_text(self.bytes, self.context, out))
            .map_err(|error| failed(self.column, error))
    }

    /// Appends what the type's send function gives.
    ///
    /// # Errors
    /// Also if the type has none, or one that walrow does not know.
    #[inline]
    pub fn binary(self, out: &mut Vec<u8>) -> Result<(), PrintError> {
        self.column.data_type.binary(self.bytes, self.context, out).map_err(|error| failed(self.column, error))
    }

    /// Appends the value as the `json` format writes it, in UTF-8.
    ///
    /// # Errors
    /// If the bytes are not a value of the type.
    pub fn json(self, out: &mut Vec<u8>) -> Result<(), PrintError> {
        self.write_json(out)
    }

    #[inline(always)]
    pub(crate) fn write_json(self, out: &mut impl Out) -> Result<(), PrintError> {
        self.column.data_type.json(self.bytes, self.context, out).map_err(|error| failed(self.column, error))
    }

    /// Whether its text is sure to be ASCII with nothing to escape.
    #[inline]
    pub(crate) fn is_plain(self) -> bool {
        self.column.data_type.is_plain()
    }

    /// Whether its text is sure to need no quotes in a list.
    #[inline]
    pub(crate) fn is_word(self) -> bool {
        self.column.data_type.is_word()
    }

    /// Whether it is a snapshot's value of which [`Self::stored`] is not at hand.
    pub(crate) fn is_fetched(self) -> bool {
        self.column.data_type.is_fetched()
    }
}

#[cold]
fn failed(column: &Column, error: ValueError) -> PrintError {
    PrintError::new(format_args!("column {}: {error}", column.attribute.attname), PrintError::SKIP_TABLE)
}

/// Why a row or a table cannot be printed. The run adds where it is.
#[derive(Debug, Clone, thiserror::Error)]
#[error("cause: {}\nremedy: {}", .0.0, .0.1)]
pub struct PrintError(Box<(String, String)>);

impl PrintError {
    const SKIP_TABLE: &str =
        "check the settings and that the catalog fits this WAL, or choose other tables with --table";

    pub(crate) fn new(cause: impl Display, remedy: impl Display) -> Self {
        Self(Box::new((cause.to_string(), remedy.to_string())))
    }
}

impl From<ValueError> for PrintError {
    fn from(error: ValueError) -> Self {
        Self::new(error, Self::SKIP_TABLE)
    }
}

impl From<crate::base::Malformed> for PrintError {
    fn from(error: crate::base::Malformed) -> Self {
        ValueError::from(error).into()
    }
}
