//! A type, resolved from the catalog into what prints its values.

use std::fmt;
use std::sync::Arc;

use super::array::Array;
use super::error::malformed;
use super::limits::MAX_TYPE_DEPTH;
use super::range::Range;
use super::record::Record;
use super::symbols::{self, Alphabet};
use super::{Context, Lookup, ObjectKind, Printed, Printer, Session, TypeEntry, ValueError};
use super::{digits, escape, float, scalar, send};
use crate::base::{Cursor, Map, Oid, Out};
use crate::tuple::Storage;

type Registered = Arc<dyn Fn(&[u8], &mut Vec<u8>) -> Result<(), String> + Send + Sync>;

/// Printers for types that walrow does not know, or whose text should be different.
#[derive(Clone, Default)]
pub struct Printers(Map<Vec<u8>, Registered>);

impl Printers {
    /// Prints every type whose output function has the C symbol `output_symbol` (its `pg_proc.prosrc`) with `printer`.
    ///
    /// The printer gets the stored value, decompressed and without its varlena header, and appends its text in the
    /// database's encoding. It must leave alone what the buffer already holds. An error stops the decoding.
    pub fn register(
        &mut self,
        output_symbol: &str,
        printer: impl Fn(&[u8], &mut Vec<u8>) -> Result<(), String> + Send + Sync + 'static,
    ) {
        self.0.insert(output_symbol.into(), Arc::new(printer));
    }
}

impl fmt::Debug for Printers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys().map(|symbol| String::from_utf8_lossy(symbol))).finish()
    }
}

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

/// Resolves each type once, however often it occurs in the one that was asked for.
pub(super) struct Resolver<'a> {
    pub lookup: &'a dyn Lookup,
    session: &'a Session,
    resolved: Map<Oid, Arc<Type>>,
    /// The types that wait for the one at hand.
    outer: Vec<Oid>,
}

impl Resolver<'_> {
    /// A type that another is made of.
    pub fn part(&mut self, oid: Oid) -> Result<Arc<Type>, ValueError> {
        if let Some(known) = self.resolved.get(&oid) {
            return Ok(known.clone());
        }
        let part = Arc::new(self.resolve(oid)?);
        self.resolved.insert(oid, part.clone());
        Ok(part)
    }

    fn resolve(&mut self, oid: Oid) -> Result<Type, ValueError> {
        if self.outer.contains(&oid) {
            return malformed("a type contains itself");
        }
        check_depth(self.outer.len())?;
        let entry = self.lookup.type_entry(oid).ok_or(ValueError::missing(ObjectKind::Type, oid))?;
        self.outer.push(oid);
        let resolved = if entry.kind == b'd' { self.resolve(entry.base) } else { self.describe(oid, &entry) };
        self.outer.pop();
        Ok(Type { oid, ..resolved? })
    }

    fn describe(&mut self, oid: Oid, entry: &TypeEntry) -> Result<Type, ValueError> {
        let (output, alphabet) = self.output(oid, entry)?;
        let parts: Vec<&Type> = match &output {
            Output::Array(array) => vec![&array.element],
            Output::Record(record) => record.types().collect(),
            Output::Range(range) | Output::Multirange(range) => vec![&range.subtype],
            _ => Vec::new(),
        };
        // Parts that were resolved earlier can make it deeper than the resolver ever went.
        let depth = parts.iter().map(|part| part.depth + 1).max().unwrap_or(0);
        check_depth(depth.into())?;
        let needs_lookup = alphabet == Alphabet::Names || parts.iter().any(|part| part.needs_lookup);
        let unknown_part = parts.iter().find_map(|part| part.unknown_type);
        let unknown_type = if matches!(output, Output::Unknown) { Some(oid) } else { unknown_part };
        let binary = match (entry.send.as_slice(), &output) {
            (b"", _) => Binary::Absent,
            (b"enum_send", Output::Enum(_))
            | (b"array_send", Output::Array(_))
            | (b"record_send", Output::Record(_))
            | (b"range_send", Output::Range(_))
            | (b"multirange_send", Output::Multirange(_)) => Binary::Structured,
            (symbol, _) => symbols::send(symbol)
                .map_or_else(|| Binary::Unknown(String::from_utf8_lossy(symbol).into()), Binary::Scalar),
        };
        let (storage, delimiter) = (entry.storage, entry.delimiter);
        Ok(Type { oid, output, binary, storage, delimiter, alphabet, needs_lookup, unknown_type, depth })
    }

    fn output(&mut self, oid: Oid, entry: &TypeEntry) -> Result<(Output, Alphabet), ValueError> {
        if let Some(printer) = self.session.printers.0.get(&entry.output) {
            return Ok((Output::Registered(printer.clone()), Alphabet::Any));
        }
        let missing = |kind| ValueError::Missing { kind, oid };
        Ok(match entry.output.as_slice() {
            b"boolout" => (Output::Bool, Alphabet::Word),
            b"int2out" => (Output::Int2, Alphabet::Word),
            b"int4out" => (Output::Int4, Alphabet::Word),
            b"int8out" => (Output::Int8, Alphabet::Word),
            b"oidout" => (Output::Oid, Alphabet::Word),
            b"float4out" => (Output::Float4, Alphabet::Word),
            b"float8out" => (Output::Float8, Alphabet::Word),
            b"textout" | b"varcharout" | b"bpcharout" | b"json_out" => (Output::Text, Alphabet::Any),
            b"byteaout" if self.session.settings.bytea_hex => (Output::Hex, Alphabet::Any),
            b"enum_out" => {
                let mut labels = self.lookup.enum_labels(oid);
                labels.sort_unstable();
                (Output::Enum(labels), Alphabet::Any)
            }
            b"array_out" => {
                let element = self.part(entry.element)?;
                let is_plain = element.alphabet == Alphabet::Word && element.delimiter == b',';
                (Output::Array(Array { element }), if is_plain { Alphabet::Plain } else { Alphabet::Any })
            }
            b"record_out" => (Output::Record(Record::resolve(entry.relation, self)?), Alphabet::Any),
            b"range_out" => {
                let subtype = self.lookup.range_subtype(oid).ok_or(missing("range"))?;
                (Output::Range(Range { subtype: self.part(subtype)? }), Alphabet::Any)
            }
            b"multirange_out" => {
                let range = self.lookup.range_of_multirange(oid);
                let subtype = range.and_then(|range| self.lookup.range_subtype(range)).ok_or(missing("multirange"))?;
                (Output::Multirange(Range { subtype: self.part(subtype)? }), Alphabet::Any)
            }
            symbol => match symbols::output(symbol, &self.session.settings) {
                Some((printer, alphabet)) => (Output::Scalar(printer), alphabet),
                None => (Output::Unknown, Alphabet::Any),
            },
        })
    }
}

impl Type {
    pub fn resolve(oid: Oid, lookup: &dyn Lookup, session: &Session) -> Result<Self, ValueError> {
        Resolver { lookup, session, resolved: Map::default(), outer: Vec::new() }.resolve(oid)
    }

    /// The same, but a type that PostgreSQL's own source defines is resolved once a session: no DDL changes how it prints.
    pub fn shared(oid: Oid, lookup: &dyn Lookup, session: &Session) -> Result<Arc<Self>, ValueError> {
        const FIRST_GENBKI_OBJECT_ID: Oid = Oid(10_000);
        let builtin = || session.builtin_types.lock().ok().filter(|_| oid < FIRST_GENBKI_OBJECT_ID);
        if let Some(known) = builtin().and_then(|types| types.get(&oid).cloned()) {
            return Ok(known);
        }
        let resolved = Arc::new(Self::resolve(oid, lookup, session)?);
        builtin().into_iter().for_each(|mut types| drop(types.insert(oid, Arc::clone(&resolved))));
        Ok(resolved)
    }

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
            Output::Float4 => float::float4(data.f32()?, cx.session.settings.extra_float_digits, out),
            Output::Float8 => float::float8(data.f64()?, cx.session.settings.extra_float_digits, out),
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
            Output::Hex => {
                out.extend_from_slice(br#""\\x"#);
                escape::hex(datum, out);
                out.push(b'"');
            }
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

fn check_depth(depth: usize) -> Printed {
    if depth > MAX_TYPE_DEPTH { malformed("a type is made of types more than 1,000 levels deep") } else { Ok(()) }
}

fn label<'a>(labels: &'a [(Oid, Vec<u8>)], datum: &[u8]) -> Result<&'a [u8], ValueError> {
    let oid = Oid(Cursor::new(datum).u32()?);
    let found = labels.binary_search_by_key(&oid, |(value, _)| *value);
    found.map(|index| labels[index].1.as_slice()).map_err(|_| ValueError::Missing { kind: "enum value", oid })
}
