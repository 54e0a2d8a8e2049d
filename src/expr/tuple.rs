//! The rows that a predicate is asked about, and where its columns are in them.

use crate::base::Malformed;
use crate::catalog::{Column, Relation};
use crate::rows::{Row, Value};

/// Where a column of the published table is in the rows of the changed one.
#[derive(Clone, Copy)]
pub(crate) struct Source {
    index: usize,
    is_identity: bool,
}

impl Source {
    /// A partition has its root's columns, but in any order.
    pub fn of(column: &Column, relation: &Relation) -> Result<Self, Malformed> {
        let in_place = relation.columns.binary_search_by_key(&column.attribute.attnum, |own| own.attribute.attnum);
        let index = in_place.ok().filter(|&index| relation.columns[index].name() == column.name());
        let index = index.or_else(|| relation.columns.iter().position(|own| own.name() == column.name()));
        let index = index.ok_or(Malformed("a partition lacks a column of its root"))?;
        Ok(Self { index, is_identity: relation.columns[index].is_identity })
    }
}

/// A row as the server's pgoutput would see it.
#[derive(Clone, Copy)]
pub(crate) enum Tuple<'a> {
    Old(Row<'a>),
    New(Row<'a>),
    /// A new row, whose unchanged values are taken from the old one.
    Completed {
        new: Row<'a>,
        old: Row<'a>,
    },
}

impl<'a> Tuple<'a> {
    #[inline(always)]
    pub fn get(self, source: Source) -> Value<'a> {
        match self {
            Self::New(row) => row.get(source.index),
            // A logged key has nulls for the other columns.
            Self::Old(row) if !source.is_identity && matches!(row.get(source.index), Value::Unknown) => Value::Null,
            Self::Old(row) => row.get(source.index),
            Self::Completed { new, old } => match (new.get(source.index), old.get(source.index)) {
                (Value::Unchanged, known @ Value::Datum(_)) => known,
                (value, _) => value,
            },
        }
    }
}
