//! How one column's values are written and compared, in whatever settings the script's session has.

use super::syntax::{close_string, identifier, put, sql};
use crate::base::{Malformed, Oid};
use crate::catalog::{Attribute, Collation, Column, View};
use crate::output::Printed;
use crate::rows::{Datum, PrintError, Value};
use crate::types::{Context, Lookup, ObjectKind, Session, base_type, type_name, type_with_parts};

const MONEY: Oid = Oid(790);

/// What a statement gives a column, or compares it with.
#[derive(Clone, Copy)]
pub(crate) enum Operand<'a> {
    Null,
    Datum(Datum<'a>),
    /// What [`SqlColumn::text`] made of a datum.
    Text(&'a [u8]),
    /// SQL of the column's base type.
    Expression(&'a [u8]),
    /// Not in the log, so writing it fails.
    Missing,
}

impl<'a> From<Value<'a>> for Operand<'a> {
    #[inline]
    fn from(value: Value<'a>) -> Self {
        match value {
            Value::Datum(datum) => Self::Datum(datum),
            Value::Null => Self::Null,
            Value::Unchanged | Value::Unknown => Self::Missing,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Integer,
    /// Written as it is stored, since its output function drops a declaration and a leading newline.
    Xml,
    /// Every session prints it as walrow does.
    FixedText,
    /// Some styles print a zone's abbreviation, which does not always tell two moments apart.
    Timestamptz,
    Other,
    /// Its output function is unknown.
    Unwritable,
}

pub(crate) struct SqlColumn {
    pub name: Vec<u8>,
    pub attribute: Attribute,
    form: Form,
    /// The type under any domains, with no modifier, so that a cast to it never rounds, cuts or refuses.
    pub base_type: Vec<u8>,
    /// `name = `, with the type's own operator.
    equals: Vec<u8>,
    is_composite: bool,
    pub(super) has_money: bool,
    /// Whether `=` holds only for values that print the same: not so for 1.0 and 1.00, or 0 and -0.
    pub is_equality_exact: bool,
}

#[cold]
pub(crate) fn not_in_log(what: impl std::fmt::Display) -> PrintError {
    PrintError::new(
        format_args!("{what} is not in the log, so no statement can repeat the change"),
        "use --old-rows, with WAL from the checkpoint before the change and --backup for values that are stored out of \
         line; or choose other tables with --table",
    )
}

impl SqlColumn {
    pub fn new(column: &Column, view: &View<'_>, session: &Session) -> Result<Self, PrintError> {
        let (name, parts) = (identifier(column.name(), session), type_with_parts(column.type_oid(), view));
        let base = base_type(column.type_oid(), view).ok_or(Malformed("the catalog lacks a column's type"))?;
        let (base, kind) = (base.oid, base.entry.kind);
        let mut base_type = Vec::new();
        type_name(base, Some(-1), &Context { session, lookup: view }, &mut base_type)?;
        // A domain over an enum has no operators.
        let operand = if base == column.type_oid() { name.clone() } else { sql!(name, "::", base_type) };
        let form = match base.0 {
            _ if column.data_type.unknown_type().is_some() => Form::Unwritable,
            20 | 21 | 23 => Form::Integer,
            142 => Form::Xml,
            // text, json, bpchar, varchar, numeric and jsonb.
            25 | 114 | 1042 | 1043 | 1700 | 3802 => Form::FixedText,
            1184 => Form::Timestamptz,
            _ => Form::Other,
        };
        let is_equality_exact = match base.0 {
            // bool, bytea, the integers, oid, date, time, timestamp, timestamptz and uuid.
            16 | 17 | 20 | 21 | 23 | 26 | 1082 | 1083 | 1114 | 1184 | 2950 => true,
            25 | 1043 => view.get::<Collation>(column.attribute.attcollation).is_some_and(|it| it.collisdeterministic),
            _ => kind == b'e',
        };
        Ok(Self {
            equals: sql!(operand, " ", equality(base, kind, view, session), " "),
            name,
            attribute: column.attribute.clone(),
            form,
            base_type,
            is_composite: kind == b'c',
            has_money: parts.iter().any(|(oid, _)| *oid == MONEY),
            is_equality_exact,
        })
    }

    /// Whether it is GENERATED ALWAYS AS IDENTITY, which UPDATE cannot set.
    pub fn is_always_identity(&self) -> bool {
        self.attribute.attidentity == b'a'
    }

    /// The bare text that the column's type reads back as this value.
    #[inline]
    pub fn text(&self, datum: Datum<'_>, out: &mut Vec<u8>) -> Printed {
        match self.form {
            Form::Xml => out.extend_from_slice(datum.stored()),
            Form::Unwritable => return Err(self.unwritable()),
            _ => datum.text(out)?,
        }
        Ok(())
    }

    #[cold]
    fn unwritable(&self) -> PrintError {
        PrintError::new(
            format_args!("column {} has a type that walrow cannot print", self.attribute.attname),
            "choose other tables with --table, or register a printer for the type through the library",
        )
    }

    #[cold]
    fn missing(&self) -> PrintError {
        not_in_log(format_args!("the value of column {}", self.attribute.attname))
    }

    /// A value that takes its type from the column that it is assigned to.
    #[inline]
    pub(super) fn value(&self, value: Operand<'_>, out: &mut Vec<u8>) -> Printed {
        let start = out.len();
        match value {
            Operand::Datum(datum) if self.form == Form::Integer => datum.text(out)?,
            Operand::Datum(datum) => {
                out.push(b'\'');
                self.text(datum, out)?;
                if datum.is_plain() { out.push(b'\'') } else { close_string(out, start) }
            }
            Operand::Text(text) if self.form != Form::Integer => {
                put([b"'", text], out);
                close_string(out, start);
            }
            Operand::Text(bare) | Operand::Expression(bare) => out.extend_from_slice(bare),
            Operand::Null => out.extend_from_slice(b"NULL"),
            Operand::Missing => return Err(self.missing()),
        }
        Ok(())
    }

    /// A value that has its type wherever it stands.
    #[inline]
    fn typed_value(&self, value: Operand<'_>, out: &mut Vec<u8>) -> Printed {
        self.value(value, out)?;
        if self.form != Form::Integer && !matches!(value, Operand::Expression(_)) {
            put([b"::", &self.base_type], out);
        }
        Ok(())
    }

    /// A condition that an index on the column can answer. The type must have an `=`, as a key's does.
    #[inline]
    pub(super) fn equals(&self, value: Operand<'_>, out: &mut Vec<u8>) -> Printed {
        out.extend_from_slice(&self.equals);
        self.typed_value(value, out)
    }

    /// A condition that holds for this very value and no other, in any type.
    pub(super) fn is_identical(&self, value: Operand<'_>, out: &mut Vec<u8>) -> Printed {
        // IS NULL holds for a row of nulls too.
        let [is_null, is_not_null]: [&[u8]; 2] = match self.is_composite {
            true => [b" IS NOT DISTINCT FROM NULL", b" IS DISTINCT FROM NULL"],
            false => [b" IS NULL", b" IS NOT NULL"],
        };
        // Unlike a cast to text, `concat` always calls the output function. It gives NULL as the empty string.
        let (concat, equals): (&[u8], &[u8]) = (b"pg_catalog.concat(", br#") COLLATE "C" = "#);
        match (value, self.form) {
            (Operand::Null, _) => {
                put([&self.name, is_null], out);
                return Ok(());
            }
            _ if self.is_equality_exact => return self.equals(value, out),
            (_, Form::Xml) => put([&self.name, br#"::text COLLATE "C" = "#], out),
            (_, Form::FixedText) => put([concat, &self.name, equals], out),
            _ => put([concat, &self.name, equals, concat], out),
        }
        let start = out.len();
        self.value(value, out)?;
        let is_empty = out[start..] == *b"''";
        if !matches!(self.form, Form::Xml | Form::FixedText) {
            // The session prints both sides, so its settings cancel out.
            put([b"::", &self.base_type, b")"], out);
        }
        if is_empty {
            put([b" AND ", &self.name, is_not_null], out);
        }
        Ok(())
    }

    /// What to put in a row whose text is compared, for an expression of the column's type.
    pub(super) fn comparable(&self, expression: &[u8]) -> Vec<u8> {
        sql!(expression, if self.form == Form::Timestamptz { " AT TIME ZONE 'UTC'" } else { "" })
    }
}

/// The `=` of a type. It is bare only if `pg_catalog` has one for this very type, since no other can then fit better.
fn equality(base: Oid, kind: u8, view: &View<'_>, session: &Session) -> Vec<u8> {
    // bool, bytea, the integers, text, oid, date, time, timestamp, timestamptz, numeric and uuid.
    if matches!(base.0, 16 | 17 | 20 | 21 | 23 | 25 | 26 | 1082 | 1083 | 1114 | 1184 | 1700 | 2950) {
        return b"=".to_vec();
    }
    let is_foreign = base >= Oid::FIRST_NORMAL && kind == b'b';
    let operators = if is_foreign { view.objects_named(ObjectKind::Operator, b"=") } else { Vec::new() };
    let own = operators.iter().find(|operator| operator.arguments == [base, base]);
    let schema = own.and_then(|operator| view.schema_name(operator.namespace));
    sql!("OPERATOR(", schema.map_or(sql!("pg_catalog"), |schema| identifier(schema, session)), ".=)")
}
