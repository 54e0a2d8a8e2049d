//! The values that a filter computes with.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::sync::Arc;

use super::{Decimal, Outcome, Problem};
use crate::base::{Cursor, Malformed, Oid};
use crate::catalog::{Type, View};
use crate::tuple::Storage;
use crate::types::array_elements;

pub(super) const MISMATCH: Malformed = Malformed("a function is given arguments of other types than it takes");

/// How a type's datum becomes a [`Scalar`].
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Kind {
    Bool,
    Int2,
    /// Also `date`, in days.
    Int4,
    /// Also `time` and the timestamps, in microseconds.
    Int8,
    Oid,
    Float4,
    Float8,
    Numeric,
    Name,
    /// `text`, `varchar` and `character`.
    Text,
    /// Ordered by their bytes: `bytea`, `"char"` and `uuid`.
    Bytes,
    Array(Box<Kind>, Storage),
    /// No function takes it, but it can be tested for null.
    Other,
    /// Of any type, where it matters only whether it is null.
    Presence,
}

impl Kind {
    fn of_scalar(oid: Oid) -> Self {
        match oid.0 {
            16 => Self::Bool,
            21 => Self::Int2,
            23 | 1082 => Self::Int4,
            20 | 1083 | 1114 | 1184 => Self::Int8,
            26 => Self::Oid,
            700 => Self::Float4,
            701 => Self::Float8,
            1700 => Self::Numeric,
            19 => Self::Name,
            25 | 1042 | 1043 => Self::Text,
            17 | 18 | 2950 => Self::Bytes,
            _ => Self::Other,
        }
    }

    pub fn of(oid: Oid, view: &View<'_>) -> Self {
        let element =
            view.get::<Type>(oid).filter(|row| row.typlen == -1).and_then(|row| view.get::<Type>(row.typelem));
        let Some(row) = element else { return Self::of_scalar(oid) };
        Self::Array(Box::new(Self::of_scalar(row.oid)), Storage::new(row.typlen, row.typalign))
    }

    pub fn read<'a>(&self, datum: &'a [u8]) -> Outcome<Scalar<'a>> {
        let mut data = Cursor::new(datum);
        Ok(match self {
            Self::Bool => Scalar::Bool(data.u8()? != 0),
            Self::Int2 => Scalar::Int(data.i16()?.into()),
            Self::Int4 => Scalar::Int(data.i32()?.into()),
            Self::Int8 => Scalar::Int(data.i64()?),
            Self::Oid => Scalar::Int(data.u32()?.into()),
            Self::Float4 => Scalar::Float(data.f32()?.into()),
            Self::Float8 => Scalar::Float(data.f64()?),
            Self::Numeric => Decimal::read(datum)?.into(),
            Self::Name => Scalar::Bytes(data.c_string()?.into()),
            Self::Text | Self::Bytes | Self::Other | Self::Presence => Scalar::Bytes(datum.into()),
            Self::Array(kind, storage) => {
                let read =
                    |element: Option<_>| element.map_or(Ok(Scalar::Null), |datum| Ok(kind.read(datum)?.into_owned()));
                Scalar::Array(array_elements(datum, *storage)?.into_iter().map(read).collect::<Outcome<_>>()?)
            }
        })
    }
}

#[derive(Debug, Clone, derive_more::From)]
pub(super) enum Scalar<'a> {
    Null,
    Bool(bool),
    Int(i64),
    /// A `float4` is widened, which loses nothing.
    Float(f64),
    Numeric(Cow<'a, Decimal>),
    #[from(Vec<u8>)]
    Bytes(Cow<'a, [u8]>),
    /// The elements, without the dimensions.
    Array(Arc<[Scalar<'static>]>),
}

impl From<Decimal> for Scalar<'_> {
    fn from(number: Decimal) -> Self {
        Self::Numeric(Cow::Owned(number))
    }
}

impl From<Option<bool>> for Scalar<'_> {
    fn from(truth: Option<bool>) -> Self {
        truth.map_or(Self::Null, Self::Bool)
    }
}

impl Scalar<'_> {
    /// A copy that allocates nothing.
    pub fn borrowed(&self) -> Scalar<'_> {
        match self {
            Self::Numeric(number) => Scalar::Numeric(Cow::Borrowed(number)),
            Self::Bytes(bytes) => Scalar::Bytes(Cow::Borrowed(bytes)),
            other => other.clone(),
        }
    }

    pub fn into_owned(self) -> Scalar<'static> {
        match self {
            Self::Null => Scalar::Null,
            Self::Bool(truth) => Scalar::Bool(truth),
            Self::Int(number) => Scalar::Int(number),
            Self::Float(number) => Scalar::Float(number),
            Self::Numeric(number) => number.into_owned().into(),
            Self::Bytes(bytes) => bytes.into_owned().into(),
            Self::Array(elements) => Scalar::Array(elements),
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// `None` is SQL's unknown.
    pub fn truth(&self) -> Outcome<Option<bool>> {
        match self {
            Self::Null => Ok(None),
            Self::Bool(truth) => Ok(Some(*truth)),
            _ => Err(MISMATCH.into()),
        }
    }

    pub fn int(&self) -> Outcome<i64> {
        if let Self::Int(number) = self { Ok(*number) } else { Err(MISMATCH.into()) }
    }

    /// An `integer`, on which no sum overflows.
    pub fn int4(&self) -> Outcome<i64> {
        Ok(i32::try_from(self.int()?).map_err(|_| MISMATCH)?.into())
    }

    pub fn float(&self) -> Outcome<f64> {
        if let Self::Float(number) = self { Ok(*number) } else { Err(MISMATCH.into()) }
    }

    pub fn numeric(&self) -> Outcome<&Decimal> {
        if let Self::Numeric(number) = self { Ok(number) } else { Err(MISMATCH.into()) }
    }

    pub fn bytes(&self) -> Outcome<&[u8]> {
        if let Self::Bytes(bytes) = self { Ok(bytes) } else { Err(MISMATCH.into()) }
    }

    /// Of two values of one kind, neither null. Text goes by its bytes.
    pub fn compare(&self, other: &Scalar<'_>) -> Outcome<Ordering> {
        Ok(match (self, other) {
            (Self::Bool(left), Scalar::Bool(right)) => left.cmp(right),
            (Self::Int(left), Scalar::Int(right)) => left.cmp(right),
            (Self::Float(left), Scalar::Float(right)) => compare_floats(*left, *right),
            (Self::Numeric(left), Scalar::Numeric(right)) => left.compare(right),
            (Self::Bytes(left), Scalar::Bytes(right)) => left.cmp(right),
            _ => return Err(Problem::from(MISMATCH)),
        })
    }
}

/// NaN equals itself, and is greater than all else.
pub(super) fn compare_floats(left: f64, right: f64) -> Ordering {
    left.partial_cmp(&right).unwrap_or_else(|| left.is_nan().cmp(&right.is_nan()))
}
