//! A type as its values are printed: which printer each of its forms takes.

mod resolve;

pub(super) use resolve::Resolver;

use super::array::Array;
use super::printers::Registered;
use super::range::Range;
use super::record::Record;
use super::{Alphabet, Context, Printed, Printer, ValueError, digits, escape, float, scalar, send};
use crate::base::{Cursor, Oid, Out};
use crate::tuple::Storage;

/// The commonest types, and those that JSON does not quote, have a variant of their own.
#[repr(u8)]
enum Output {
    Bool,
    Int2,
    Int4,
    Int8,
    Oid,
    Float4,
    Float8,
    Text,
    /// `bytea` in its usual form.
    Hex,
    Scalar(Printer),
    /// In order of OID.
    Enum(Vec<(Oid, Vec<u8>)>),
    Array(Array),
    Record(Record),
    Range(Range),
    Multirange(Range),
    Registered(Registered),
    /// The datum is the text that the server printed, and then perhaps a zero byte and the binary form.
    Fetched,
    Unknown,
}

/// How a type's text follows from its datum, for a format that has a shorter way with the commonest.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    Int4,
    Int8,
    /// It is the datum.
    Text,
    /// `\x` and the datum's digits.
    Hex,
    Other,
}

enum Binary {
    Scalar(Printer),
    /// That of an enum, a container or a fetched value, which its `Output` describes.
    Structured,
    Absent,
    /// The send function's symbol.
    Unknown(Box<str>),
}

/// All that is needed to print a type's values. A domain is its base type under another OID.
pub(crate) struct Type {
    oid: Oid,
    output: Output,
    binary: Binary,
    pub(super) storage: Storage,
    pub(super) delimiter: u8,
    pub(super) alphabet: Alphabet,
    needs_lookup: bool,
    unknown_type: Option<Oid>,
    /// How many levels of containers it is.
    depth: u16,
}

impl Type {
    #[inline]
    pub fn oid(&self) -> Oid {
        self.oid
    }

    /// The same type, for values that a query has printed already.
    pub fn fetched(&self) -> Self {
        let binary = if self.has_binary() { Binary::Structured } else { Binary::Absent };
        Self { output: Output::Fetched, binary, needs_lookup: false, unknown_type: None, ..*self }
    }

    pub fn is_fetched(&self) -> bool {
        matches!(self.output, Output::Fetched)
    }

    #[inline]
    pub fn form(&self) -> Form {
        match self.output {
            Output::Int4 => Form::Int4,
            Output::Int8 => Form::Int8,
            Output::Text => Form::Text,
            Output::Hex => Form::Hex,
            _ => Form::Other,
        }
    }

    /// Whether the text holds names from the catalog, which may change while the type does not.
    pub fn needs_lookup(&self) -> bool {
        self.needs_lookup
    }

    /// The type, this one or a part of it, whose values print as marked hex because its output function is unknown.
    pub fn unknown_type(&self) -> Option<Oid> {
        self.unknown_type
    }

    /// Whether the text is always ASCII with no quote, backslash or control character.
    #[inline]
    pub fn is_plain(&self) -> bool {
        matches!(self.alphabet, Alphabet::Word | Alphabet::Plain)
    }

    /// Whether the text is never empty, and has only letters, digits and `+-.:/`.
    #[inline]
    pub fn is_word(&self) -> bool {
        self.alphabet == Alphabet::Word
    }

    /// Whether the type has a send function.
    #[inline]
    pub fn has_binary(&self) -> bool {
        !matches!(self.binary, Binary::Absent)
    }

    /// Appends what the output function returns, in the database's encoding.
    #[inline(always)]
    pub fn text(&self, datum: &[u8], cx: &Context<'_>, out: &mut impl Out) -> Printed {
        let mut data = Cursor::new(datum);
        match &self.output {
            Output::Int4 => digits::signed(data.i32()?, out),
            Output::Int8 => digits::signed(data.i64()?, out),
            Output::Text => out.extend_from_slice(datum),
            _ => return out.lend(|out| self.other_text(datum, cx, out)),
        }
        Ok(())
    }

    /// The same, with less of it inlined.
    #[inline(always)]
    pub fn other_text(&self, datum: &[u8], cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
        if let Output::Scalar(printer) = self.output { printer(datum, cx, out) } else { self.any_text(datum, cx, out) }
    }

    #[inline(never)]
    fn any_text(&self, datum: &[u8], cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
        let mut data = Cursor::new(datum);
        match &self.output {
            Output::Int4 => digits::signed(data.i32()?, out),
            Output::Int8 => digits::signed(data.i64()?, out),
            Output::Text => out.extend_from_slice(datum),
            Output::Scalar(printer) => printer(datum, cx, out)?,
            Output::Hex => scalar::bytea(datum, cx, out)?,
            Output::Bool => out.push(if data.u8()? == 0 { b'f' } else { b't' }),
            Output::Int2 => digits::signed(data.i16()?, out),
            Output::Oid => digits::unsigned(data.u32()?, out),
            Output::Float4 => float::float4(data.f32()?, cx.session.float_digits, out),
            Output::Float8 => float::float8(data.f64()?, cx.session.float_digits, out),
            Output::Enum(labels) => out.extend_from_slice(label(labels, datum)?),
            Output::Array(array) => array.text(datum, cx, out)?,
            Output::Record(record) => record.text(datum, cx, out)?,
            Output::Range(range) => range.text(datum, cx, out)?,
            Output::Multirange(range) => range.multirange_text(datum, cx, out)?,
            Output::Registered(printer) => {
                printer(datum, out).map_err(|message| ValueError::Registered(self.oid, message.into()))?;
            }
            Output::Fetched => out.extend_from_slice(scalar::until_nul(datum)),
            Output::Unknown => {
                out.extend_from_slice(b"unknown-type:\\x");
                escape::hex(datum, out);
            }
        }
        Ok(())
    }

    /// Appends what the send function returns, with any text inside it in the client's encoding.
    #[inline]
    pub fn binary(&self, datum: &[u8], cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
        match (&self.binary, &self.output) {
            (Binary::Scalar(send), _) => send(datum, cx, out),
            (Binary::Structured, Output::Enum(labels)) => send::text(label(labels, datum)?, cx, out),
            (Binary::Structured, Output::Array(array)) => array.binary(datum, cx, out),
            (Binary::Structured, Output::Record(record)) => record.binary(datum, cx, out),
            (Binary::Structured, Output::Range(range)) => range.binary(datum, cx, out),
            (Binary::Structured, Output::Multirange(range)) => range.multirange_binary(datum, cx, out),
            (Binary::Structured, Output::Fetched) => {
                let mut data = Cursor::new(datum);
                data.c_string()?;
                send::bytes(data.rest(), cx, out)
            }
            (Binary::Unknown(symbol), _) => Err(ValueError::UnknownBinary(self.oid, symbol.clone())),
            (Binary::Absent | Binary::Structured, _) => Err(ValueError::NoBinary(self.oid)),
        }
    }

    /// Appends a JSON value in UTF-8: a boolean, an integer or a finite float as itself, and all else as its text.
    #[inline(always)]
    pub fn json(&self, datum: &[u8], cx: &Context<'_>, out: &mut impl Out) -> Printed {
        match self.output {
            Output::Int4 | Output::Int8 => self.text(datum, cx, out)?,
            Output::Text => cx.session.json_string(datum, out),
            _ => out.lend(|out| self.any_json(datum, cx, out))?,
        }
        Ok(())
    }

    #[inline(never)]
    fn any_json(&self, datum: &[u8], cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
        let mut data = Cursor::new(datum);
        match self.output {
            Output::Bool => scalar::boolean_word(data.u8()? != 0, out),
            Output::Int2 | Output::Oid => self.text(datum, cx, out)?,
            Output::Hex => escape::json_bytea(datum, out),
            Output::Float4 if { data }.f32()?.is_finite() => float::float4(data.f32()?, float::SHORTEST, out),
            Output::Float8 if { data }.f64()?.is_finite() => float::float8(data.f64()?, float::SHORTEST, out),
            _ => {
                let start = out.len();
                out.push(b'"');
                self.text(datum, cx, out)?;
                if self.is_plain() { out.push(b'"') } else { cx.session.close_json_string(out, start) }
            }
        }
        Ok(())
    }
}

fn label<'a>(labels: &'a [(Oid, Vec<u8>)], datum: &[u8]) -> Result<&'a [u8], ValueError> {
    let oid = Oid(Cursor::new(datum).u32()?);
    let found = labels.binary_search_by_key(&oid, |(value, _)| *value);
    found.map(|index| labels[index].1.as_slice()).map_err(|_| ValueError::Missing { kind: "enum value", oid })
}
