//! The kinds of column that the followed catalogs have, each in its stored form and its portable one.
//!
//! The portable form is what binary COPY sends, and what a saved catalog holds.

use derive_more::{Deref, Display};

use crate::base::{Cursor, Malformed, Oid};
use crate::tuple::{Stored, ToastPointer};

/// A column's value as it is met.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Cell<'a> {
    /// Null, or a column that this major does not have.
    Absent,
    Stored(Stored<'a>),
    Portable(&'a [u8]),
    /// A value that was out of line and could not be fetched.
    Unknown,
}

pub(crate) trait Field: Default {
    /// What to append to the column's name in SQL to get the portable form.
    const CAST: &str = "";

    /// Whether reading it allocates nothing.
    const IS_NUMBER: bool = false;

    fn from_datum(datum: &[u8]) -> Result<Self, Malformed>;

    fn from_portable(bytes: &[u8]) -> Result<Self, Malformed> {
        Self::from_datum(bytes)
    }

    fn to_portable(&self, each: &mut dyn FnMut(Cell<'_>));

    #[inline(always)]
    fn from_cell(cell: Cell<'_>) -> Result<Self, Malformed> {
        match cell {
            Cell::Absent | Cell::Unknown => Ok(Self::default()),
            Cell::Stored(Stored::Plain(datum)) => Self::from_datum(datum),
            Cell::Stored(stored) => Self::from_datum(&stored.inline()?),
            Cell::Portable(bytes) => Self::from_portable(bytes),
        }
    }

    fn as_var(&mut self) -> Option<&mut Var> {
        None
    }

    /// What a number is as a part of a row's key.
    fn key_part(&self) -> u32 {
        0
    }
}

macro_rules! number_fields {
    ($($name:ty as $raw:ty: $wrap:expr, $unwrap:expr;)*) => {$(
        impl Field for $name {
            const IS_NUMBER: bool = true;

            #[inline]
            fn from_datum(datum: &[u8]) -> Result<Self, Malformed> {
                Cursor::new(datum).array().map(<$raw>::from_le_bytes).map($wrap)
            }

            #[inline]
            fn from_portable(bytes: &[u8]) -> Result<Self, Malformed> {
                Cursor::new(bytes).array().map(<$raw>::from_be_bytes).map($wrap)
            }

            fn to_portable(&self, each: &mut dyn FnMut(Cell<'_>)) {
                each(Cell::Portable(&<$raw>::to_be_bytes($unwrap(*self))));
            }

            #[inline]
            fn key_part(&self) -> u32 {
                $unwrap(*self) as u32
            }
        }
    )*};
}

number_fields! {
    Oid as u32: Oid, |oid: Oid| oid.0;
    Float4 as u32: Float4, |float: Float4| float.0;
    i64 as i64: i64::from, i64::from;
    i32 as i32: i32::from, i32::from;
    i16 as i16: i16::from, i16::from;
    u8 as u8: u8::from, u8::from;
    bool as u8: |byte| byte != 0, u8::from;
}

/// A `float4`, as its bits, so that rows can be compared.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Float4(u32);

impl Float4 {
    pub fn get(self) -> f32 {
        f32::from_bits(self.0)
    }
}

/// An identifier, in the database's encoding. It is displayed for messages only, as if that were UTF-8.
#[derive(derive_more::Debug, Clone, Default, PartialEq, Eq, Hash, Deref, Display)]
#[debug("{self}")]
#[deref(forward)]
#[display("{}", String::from_utf8_lossy(_0))]
pub(crate) struct Name(pub Box<[u8]>);

impl Field for Name {
    #[inline]
    fn from_datum(datum: &[u8]) -> Result<Self, Malformed> {
        Ok(Self(datum[..memchr::memchr(0, datum).unwrap_or(datum.len())].into()))
    }

    fn to_portable(&self, each: &mut dyn FnMut(Cell<'_>)) {
        each(Cell::Portable(self));
    }
}

/// An `int2vector`, an `oidvector` or an array like them. Its portable form is its text.
macro_rules! vector_fields {
    ($($item:ty: $size:literal, $parse:expr;)*) => {$(
        impl Field for Vec<$item> {
            const CAST: &str = "::pg_catalog.text";

            fn from_datum(datum: &[u8]) -> Result<Self, Malformed> {
                let items = datum.get(ARRAY_HEADER..).unwrap_or_default();
                items.chunks_exact($size).map(<$item>::from_datum).collect()
            }

            fn from_portable(bytes: &[u8]) -> Result<Self, Malformed> {
                const BAD: Malformed = Malformed("a vector holds something other than numbers");
                let words = str::from_utf8(bytes).map_err(|_| BAD)?.split([' ', '{', ',', '}']);
                words.filter(|word| !word.is_empty()).map(|word| word.parse().map($parse).map_err(|_| BAD)).collect()
            }

            fn to_portable(&self, each: &mut dyn FnMut(Cell<'_>)) {
                each(Cell::Portable(self.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ").as_bytes()));
            }
        }
    )*};
}

/// What precedes the elements in the datum of a one-dimensional array with no nulls.
pub(super) const ARRAY_HEADER: usize = 20;

vector_fields! {
    i16: 2, |number: i16| number;
    Oid: 4, Oid;
}

/// A nullable variable-length value, which may be out of line.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) enum Var {
    #[default]
    Null,
    Datum(Box<[u8]>),
    /// There is a value, but it is not at hand.
    Unknown(Option<ToastPointer>),
}

impl Var {
    pub fn datum(&self) -> Option<&[u8]> {
        if let Self::Datum(datum) = self { Some(datum) } else { None }
    }
}

impl Field for Var {
    fn from_datum(datum: &[u8]) -> Result<Self, Malformed> {
        Ok(Self::Datum(datum.into()))
    }

    fn from_cell(cell: Cell<'_>) -> Result<Self, Malformed> {
        match cell {
            Cell::Absent => Ok(Self::Null),
            Cell::Unknown => Ok(Self::Unknown(None)),
            Cell::Stored(Stored::External(pointer)) => Ok(Self::Unknown(Some(pointer))),
            Cell::Stored(stored) => Self::from_datum(&stored.inline()?),
            Cell::Portable(bytes) => Self::from_datum(bytes),
        }
    }

    fn to_portable(&self, each: &mut dyn FnMut(Cell<'_>)) {
        each(match self {
            Self::Null => Cell::Absent,
            Self::Datum(datum) => Cell::Portable(datum),
            Self::Unknown(_) => Cell::Unknown,
        });
    }

    fn as_var(&mut self) -> Option<&mut Var> {
        Some(self)
    }
}
