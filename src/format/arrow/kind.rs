//! Which of Arrow's types a column gets.

use std::sync::Arc;

use arrow_schema::extension::Uuid;
use arrow_schema::{DataType, Field, TimeUnit};

use crate::base::Oid;
use crate::catalog::Column;
use crate::types::{Lookup, TypeEntry, base_type};

/// Readers turn a wider decimal into a float, or refuse it.
const MAX_PRECISION: i32 = 38;

/// The type of a value, or of a list's elements.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Boolean,
    /// Of so many bytes.
    Integer(u8),
    Float(u8),
    /// With so many digits before the point, and after it.
    Decimal(u8, u8),
    Date,
    Time,
    Timestamp,
    TimestampTz,
    Uuid,
    Binary,
    /// What the type's output function prints.
    Text,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct ColumnType {
    pub kind: Kind,
    pub is_list: bool,
}

impl Kind {
    /// By the OIDs that PostgreSQL's source fixes.
    fn of(Oid(oid): Oid, modifier: i32) -> Self {
        match oid {
            16 => Self::Boolean,
            17 => Self::Binary,
            20 => Self::Integer(8),
            21 => Self::Integer(2),
            23 => Self::Integer(4),
            700 => Self::Float(4),
            701 => Self::Float(8),
            1082 => Self::Date,
            1083 => Self::Time,
            1114 => Self::Timestamp,
            1184 => Self::TimestampTz,
            // The scale has eleven bits. It may be negative or exceed the precision, which Parquet allows neither of.
            1700 if modifier >= 4 => {
                let (precision, scale) = ((modifier - 4) >> 16, (modifier - 4) << 21 >> 21);
                Self::decimal((precision - scale).max(0), scale.max(0))
            }
            2950 => Self::Uuid,
            _ => Self::Text,
        }
    }

    fn decimal(whole: i32, scale: i32) -> Self {
        let fits = whole >= 0 && scale >= 0 && (1..=MAX_PRECISION).contains(&(whole + scale));
        if fits { Self::Decimal(whole as u8, scale as u8) } else { Self::Text }
    }

    /// The bytes of a value, if all have as many.
    pub fn width(self) -> Option<usize> {
        match self {
            Self::Boolean => Some(1),
            Self::Integer(width) | Self::Float(width) => Some(width.into()),
            Self::Date => Some(4),
            Self::Time | Self::Timestamp | Self::TimestampTz => Some(8),
            Self::Decimal(..) | Self::Uuid => Some(16),
            Self::Binary | Self::Text => None,
        }
    }

    pub fn data_type(self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Integer(2) => DataType::Int16,
            Self::Integer(4) => DataType::Int32,
            Self::Integer(_) => DataType::Int64,
            Self::Float(4) => DataType::Float32,
            Self::Float(_) => DataType::Float64,
            Self::Decimal(whole, scale) => DataType::Decimal128(whole + scale, scale.cast_signed()),
            Self::Date => DataType::Date32,
            Self::Time => DataType::Time64(TimeUnit::Microsecond),
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::TimestampTz => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Self::Uuid => DataType::FixedSizeBinary(16),
            Self::Binary => DataType::Binary,
            Self::Text => DataType::Utf8,
        }
    }

    fn from_arrow(data_type: &DataType) -> Option<Self> {
        use Kind::*;
        let decimal = match *data_type {
            DataType::Decimal128(precision, scale) => {
                Self::decimal(i32::from(precision) - i32::from(scale), scale.into())
            }
            _ => Text,
        };
        let numbers = [Boolean, Integer(2), Integer(4), Integer(8), Float(4), Float(8), decimal];
        let mut all = numbers.into_iter().chain([Date, Time, Timestamp, TimestampTz, Uuid, Binary, Text]);
        all.find(|kind| kind.data_type() == *data_type)
    }

    fn field(self, name: &str) -> Field {
        let field = Field::new(name, self.data_type(), true);
        if self == Self::Uuid { field.with_extension_type(Uuid) } else { field }
    }
}

/// The type below any domains, and the first modifier on the way there.
fn modified_base(oid: Oid, modifier: i32, lookup: &dyn Lookup) -> Option<(Oid, i32, TypeEntry)> {
    base_type(oid, lookup).map(|base| (base.oid, if modifier < 0 { base.modifier } else { modifier }, base.entry))
}

impl ColumnType {
    pub const TEXT: Self = Self::single(Kind::Text);

    pub const fn single(kind: Kind) -> Self {
        Self { kind, is_list: false }
    }

    /// With the type of its elements, if it is an array.
    pub fn of(column: &Column, lookup: &dyn Lookup) -> (Self, Option<TypeEntry>) {
        let Some((oid, modifier, entry)) = modified_base(column.type_oid(), column.type_modifier(), lookup) else {
            return (Self::TEXT, None);
        };
        match (entry.output == b"array_out").then(|| modified_base(entry.element, modifier, lookup)).flatten() {
            Some((oid, modifier, element)) => (Self { kind: Kind::of(oid, modifier), is_list: true }, Some(element)),
            None => (Self::single(Kind::of(oid, modifier)), None),
        }
    }

    /// The narrowest that holds the values of both.
    pub fn join(self, other: Self) -> Self {
        let kind = match (self.kind, other.kind) {
            _ if self.is_list != other.is_list => return Self::TEXT,
            (Kind::Integer(a), Kind::Integer(b)) => Kind::Integer(a.max(b)),
            (Kind::Decimal(a, x), Kind::Decimal(b, y)) => Kind::decimal(a.max(b).into(), x.max(y).into()),
            (a, b) if a == b => a,
            _ => Kind::Text,
        };
        Self { kind, ..self }
    }

    pub fn field(self, name: &str) -> Field {
        if self.is_list { Field::new(name, self.data_type(), true) } else { self.kind.field(name) }
    }

    pub fn data_type(self) -> DataType {
        if self.is_list { DataType::List(Arc::new(self.kind.field("element"))) } else { self.kind.data_type() }
    }

    pub fn from_arrow(data_type: &DataType) -> Option<Self> {
        match data_type {
            DataType::List(element) => Kind::from_arrow(element.data_type()).map(|kind| Self { kind, is_list: true }),
            single => Kind::from_arrow(single).map(Self::single),
        }
    }
}
