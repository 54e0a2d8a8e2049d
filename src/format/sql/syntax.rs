//! What any SQL script is made of: pinned settings, names, literals, and conditions that find a row.
//!
//! Invariant: names and values appear only inside quotes that psql and the server both close at the same place, so
//! none can be taken for a command or a variable. Values are printed under [`Session::portable`], which is what
//! [`preamble`] pins.

use crate::base::{Malformed, Oid};
use crate::catalog::rows::Collation;
use crate::catalog::{Column, View};
use crate::format::Printed;
use crate::rows::{Datum, PrintError};
use crate::types::{Context, Lookup, ObjectKind, Session, escape, type_name};

/// The lines that make psql stop at an error, and the server read values as they were printed.
pub(crate) fn preamble(session: &Session) -> impl Iterator<Item = String> {
    let settings = [
        ("client_encoding", session.encoding().name()),
        ("standard_conforming_strings", "on"),
        ("search_path", "pg_catalog"),
        ("DateStyle", "ISO, MDY"),
        ("IntervalStyle", "postgres"),
        ("TimeZone", "UTC"),
        ("extra_float_digits", "1"),
        ("bytea_output", "hex"),
        ("lc_monetary", "C"),
        ("xmloption", "content"),
        ("array_nulls", "on"),
        ("quote_all_identifiers", "off"),
        ("row_security", "off"),
    ];
    let settings = settings.into_iter().map(|(name, value)| format!("SET {name} = '{value}';"));
    std::iter::once(r"\set ON_ERROR_STOP on".to_owned()).chain(settings)
}

/// A name, on one line whatever it holds.
pub(crate) fn identifier(name: &[u8], session: &Session) -> Vec<u8> {
    let mut quoted = Vec::new();
    session.quote_identifier(name, &mut quoted);
    if !name.iter().any(u8::is_ascii_control) {
        return quoted;
    }
    let mut escaped = b"U&".to_vec();
    for byte in quoted {
        if byte.is_ascii_control() || byte == b'\\' {
            escaped.extend(format!("\\{byte:04X}").bytes());
        } else {
            escaped.push(byte);
        }
    }
    escaped
}

pub(crate) fn qualified_name(schema: &[u8], name: &[u8], session: &Session) -> Vec<u8> {
    [identifier(schema, session), identifier(name, session)].join(&b'.')
}

/// `text` as a string constant on one line.
pub(crate) fn string(text: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.push(b'\'');
    out.extend_from_slice(text);
    close_string(out, start);
}

/// Finishes a string constant, given its opening quote at `start` and the bare text after that.
#[inline]
fn close_string(out: &mut Vec<u8>, start: usize) {
    if memchr::memchr3(b'\\', b'\n', b'\r', &out[start..]).is_some() {
        let end = out.len();
        out.extend_from_slice(b"E'");
        let mut at = start + 1;
        while let Some(found) = memchr::memchr3(b'\\', b'\n', b'\r', &out[at..end]).map(|found| at + found) {
            out.extend_from_within(at..found);
            out.extend_from_slice(match out[found] {
                b'\n' => br"\n",
                b'\r' => br"\r",
                _ => br"\\",
            });
            at = found + 1;
        }
        out.extend_from_within(at..end);
        out.drain(start..end);
        escape::double_quotes(out, start + 2);
    } else {
        escape::double_quotes(out, start + 1);
    }
    out.push(b'\'');
}

/// The type under any domains.
fn base_type(mut oid: Oid, view: &View<'_>) -> Result<(Oid, u8), Malformed> {
    // The column's type has been resolved, so the chain has an end.
    loop {
        let entry = view.type_entry(oid).ok_or(Malformed("the catalog lacks a column's type"))?;
        if entry.kind != b'd' {
            return Ok((oid, entry.kind));
        }
        oid = entry.base;
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Integer,
    /// Written as it is stored, since its output function drops a declaration and a leading newline.
    Xml,
    Text,
    /// Its output function is unknown.
    Unwritable,
}

/// A value to write: a datum, or what [`SqlColumn::text`] made of one.
pub(crate) trait Constant: Copy {
    /// Appends its text, or if `as_stored` its bytes.
    fn append(self, as_stored: bool, out: &mut Vec<u8>) -> Printed;

    /// Whether that is sure to have nothing to escape.
    fn is_plain(self) -> bool;
}

impl Constant for Datum<'_> {
    #[inline]
    fn append(self, as_stored: bool, out: &mut Vec<u8>) -> Printed {
        if as_stored { self.stored().append(true, out) } else { self.text(out) }
    }

    #[inline]
    fn is_plain(self) -> bool {
        Datum::is_plain(self)
    }
}

impl Constant for &[u8] {
    fn append(self, _: bool, out: &mut Vec<u8>) -> Printed {
        out.extend_from_slice(self);
        Ok(())
    }

    fn is_plain(self) -> bool {
        false
    }
}

/// How to write and compare one column's values.
pub(crate) struct SqlColumn {
    pub name: Vec<u8>,
    form: Form,
    /// `::type`, of the base type and with no modifier, so that it never rounds or cuts.
    cast: Vec<u8>,
    /// `name = `, with the type's own operator.
    equals: Vec<u8>,
    is_composite: bool,
    /// Whether `=` holds only for values that print the same: not so for 1.0 and 1.00, or 0 and -0.
    pub is_equality_exact: bool,
}

impl SqlColumn {
    pub fn new(column: &Column, view: &View<'_>, session: &Session) -> Result<Self, PrintError> {
        let name = identifier(column.name(), session);
        let (base, kind) = base_type(column.type_oid(), view)?;
        let mut cast = b"::".to_vec();
        type_name(base, Some(-1), &Context { session, lookup: view }, &mut cast)?;
        // A domain over an enum has no operators.
        let operand = if base == column.type_oid() { &[][..] } else { &cast };
        let equals = [&name[..], operand, b" ", &equality(base, kind, view, session), b" "].concat();
        let form = match base.0 {
            _ if column.data_type.unknown_type().is_some() => Form::Unwritable,
            20 | 21 | 23 => Form::Integer,
            142 => Form::Xml,
            _ => Form::Text,
        };
        let is_equality_exact = match base.0 {
            // bool, bytea, the integers, oid, date, time, timestamp, timestamptz and uuid.
            16 | 17 | 20 | 21 | 23 | 26 | 1082 | 1083 | 1114 | 1184 | 2950 => true,
            25 | 1043 => view.get::<Collation>(column.attribute.attcollation).is_some_and(|it| it.collisdeterministic),
            _ => kind == b'e',
        };
        Ok(Self { name, form, cast, equals, is_composite: kind == b'c', is_equality_exact })
    }

    /// Fails if no value of the column can be written.
    #[inline]
    fn check(&self) -> Printed {
        if self.form != Form::Unwritable {
            return Ok(());
        }
        Err(PrintError::new(
            format_args!("column {} has a type that walrow cannot print", String::from_utf8_lossy(&self.name)),
            "choose other tables with --table, or register a printer for the type through the library",
        ))
    }

    /// The bare text that the column's type reads back as this value.
    #[inline]
    pub fn text(&self, datum: impl Constant, out: &mut Vec<u8>) -> Printed {
        self.check().and_then(|()| datum.append(self.form == Form::Xml, out))
    }

    /// A constant that takes its type from the column that it is assigned to.
    #[inline]
    pub fn literal(&self, datum: impl Constant, out: &mut Vec<u8>) -> Printed {
        if self.form == Form::Integer {
            return datum.append(false, out);
        }
        let start = out.len();
        out.push(b'\'');
        self.text(datum, out)?;
        if datum.is_plain() {
            out.push(b'\'')
        } else {
            close_string(out, start)
        }
        Ok(())
    }

    /// A constant that has its type wherever it stands.
    #[inline]
    pub fn typed_literal(&self, datum: impl Constant, out: &mut Vec<u8>) -> Printed {
        self.literal(datum, out)?;
        out.extend_from_slice(if self.form == Form::Integer { &[] } else { &self.cast });
        Ok(())
    }

    /// A condition that an index on the column can answer. The type must have an `=`, as a key's does.
    #[inline]
    pub fn equals(&self, datum: impl Constant, out: &mut Vec<u8>) -> Printed {
        out.extend_from_slice(&self.equals);
        self.typed_literal(datum, out)
    }

    /// The same for an expression of the column's type.
    pub fn equals_expression(&self, expression: &[u8]) -> Vec<u8> {
        [&self.equals, expression, &self.cast].concat()
    }

    /// A condition that holds for this very value and no other, in any type.
    pub fn is_identical(&self, datum: Option<impl Constant>, out: &mut Vec<u8>) -> Printed {
        // Unlike a cast to text, `concat` always calls the output function. It gives NULL as the empty string.
        let (before, after): (&str, &str) = match datum {
            Some(datum) if self.is_equality_exact => return self.equals(datum, out),
            Some(_) if self.form == Form::Xml => ("", r#"::text COLLATE "C" = "#),
            Some(_) => ("concat(", r#") COLLATE "C" = "#),
            // IS NULL holds for a row of nulls too.
            None if self.is_composite => ("", " IS NOT DISTINCT FROM NULL"),
            None => ("", " IS NULL"),
        };
        [before.as_bytes(), &self.name, after.as_bytes()].iter().for_each(|part| out.extend_from_slice(part));
        let start = out.len();
        datum.map_or(Ok(()), |datum| self.literal(datum, out))?;
        if out[start..] == *b"''" {
            [b" AND ", &self.name[..], b" IS NOT NULL"].iter().for_each(|part| out.extend_from_slice(part));
        }
        Ok(())
    }
}

/// The `=` of a type. An extension's is not on the search path.
fn equality(base: Oid, kind: u8, view: &View<'_>, session: &Session) -> Vec<u8> {
    let is_foreign = base >= Oid::FIRST_NORMAL && kind == b'b';
    let operators = if is_foreign { view.objects_named(ObjectKind::Operator, b"=") } else { Vec::new() };
    let own = operators.iter().find(|operator| operator.arguments == [base, base]);
    match own.and_then(|operator| view.schema_name(operator.namespace)) {
        Some(schema) => [b"OPERATOR(", &identifier(schema, session)[..], b".=)"].concat(),
        None => b"=".to_vec(),
    }
}
