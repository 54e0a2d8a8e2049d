//! What both versions say about a column, and how they print its values.

use super::Options;
use crate::base::{Malformed, Oid, Out, VecWriter};
use crate::catalog::{Column, Relation, Type, View};
use crate::format::deparse::default_text;
use crate::output::Printed;
use crate::rows::{Datum, PrintError, Row, RowChange};
use crate::types::{Context, Form, Session, boolean_word, escape, type_name};

/// It goes by the column's own type, so a domain over an integer is a string.
#[derive(Clone, Copy)]
pub(super) enum Literal {
    Integer,
    /// A float or a `numeric`.
    Number,
    Boolean,
    Bytes,
    /// A string with nothing to escape.
    Plain,
    /// A string whose text is its datum.
    Stored,
    Text,
}

impl Literal {
    #[inline(always)]
    pub fn print(self, datum: Datum<'_>, out: &mut VecWriter<'_>) -> Printed {
        let start = out.len();
        match self {
            Self::Integer => datum.write_text(out)?,
            Self::Number => {
                datum.other_text(out)?;
                // JSON has no NaN and no infinities.
                if !out.bytes().last().is_some_and(u8::is_ascii_digit) {
                    out.take_back(out.len() - start);
                    out.put(b"null");
                }
            }
            Self::Boolean => boolean_word(datum.stored() != [0], out),
            Self::Stored => escape::json_quoted(datum.stored(), out),
            Self::Bytes | Self::Plain | Self::Text => {
                out.push(b'"');
                match self {
                    Self::Bytes => out.lend(|out| escape::hex(datum.stored(), out)),
                    _ => datum.other_text(out)?,
                }
                if let Self::Text = self {
                    out.lend(|out| escape::json(out, start + 1));
                }
                out.push(b'"');
            }
        }
        Ok(())
    }
}

/// A JSON string, in the database's encoding.
pub(super) fn string(text: &[u8]) -> Vec<u8> {
    let mut string = Vec::with_capacity(text.len() + 2);
    escape::json_quoted(text, &mut string);
    string
}

/// A column's properties, each as JSON.
pub(super) struct Description {
    pub name: Vec<u8>,
    pub type_name: Vec<u8>,
    pub type_oid: Vec<u8>,
    pub position: Vec<u8>,
    pub optional: Vec<u8>,
    pub default: Vec<u8>,
    pub literal: Literal,
}

impl Description {
    fn new(column: &Column, options: &Options, view: &View<'_>, session: &Session) -> Result<Self, PrintError> {
        let entry = |oid| view.get::<Type>(oid).ok_or(Malformed("the catalog lacks a column's type"));
        let own = entry(column.type_oid())?;
        let (shown, modifier) = match options.types && options.domain_data_type && own.typtype == b'd' {
            true => (own.typbasetype, own.typtypmod),
            false => (own.oid, column.type_modifier()),
        };
        // Version 2 always gives the modifier, and takes only the name from a domain's base type.
        let mut name = Vec::new();
        if options.typmod || options.is_version_2 {
            type_name(shown, Some(modifier), &Context { session, lookup: view }, &mut name)?;
            name = without_quotes(&name).to_vec();
        } else {
            name.extend_from_slice(&entry(shown)?.typname);
        }
        let Oid(type_oid) = if options.is_version_2 { own.oid } else { shown };
        let literal = match type_oid {
            20 | 21 | 23 | 26 if !options.numbers_as_strings => Literal::Integer,
            700 | 701 | 1700 if !options.numbers_as_strings => Literal::Number,
            16 => Literal::Boolean,
            17 => Literal::Bytes,
            _ if column.data_type.is_plain() => Literal::Plain,
            _ if column.data_type.form() == Form::Text => Literal::Stored,
            _ => Literal::Text,
        };
        let has_default = options.default && column.attribute.atthasdef && !column.is_generated();
        Ok(Self {
            name: string(column.name()),
            type_name: string(&name),
            type_oid: type_oid.to_string().into(),
            position: column.attribute.attnum.to_string().into(),
            optional: (!column.attribute.attnotnull).to_string().into(),
            default: if has_default { string(&default_text(column, view, session)?) } else { b"null".into() },
            literal,
        })
    }
}

/// The plugin lets the quotes of a name such as `"char"` serve as the JSON string's own.
fn without_quotes(name: &[u8]) -> &[u8] {
    let inner = name.strip_prefix(b"\"").and_then(|name| name.strip_suffix(b"\""));
    inner.filter(|inner| !inner.contains(&b'"')).unwrap_or(name)
}

/// A table's columns, and which of them are its keys, in the table's order.
pub(super) struct Columns {
    pub all: Vec<Description>,
    pub identity: Vec<usize>,
    pub primary_key: Vec<usize>,
}

impl Columns {
    pub fn new(relation: &Relation, options: &Options, view: &View<'_>, session: &Session) -> Result<Self, PrintError> {
        let all = relation.columns.iter().map(|column| Description::new(column, options, view, session));
        let all = all.collect::<Result<Vec<_>, _>>()?;
        let identity = (0..all.len()).filter(|&index| relation.columns[index].is_identity).collect();
        // Version 1 knows of a primary key only when that is the replica identity.
        let has_key = options.pk
            && (options.is_version_2 || relation.class.relreplident == b'd')
            && !view.has_deferrable_key(relation.oid());
        let primary_key = (0..all.len()).filter(|index| has_key && relation.primary_key.contains(index)).collect();
        Ok(Self { all, identity, primary_key })
    }
}

/// The row that has the replica identity from before an update or a delete: the new one if the key stayed the same.
#[inline]
pub(super) fn identity_row<'a>(change: &RowChange<'a>) -> Option<Row<'a>> {
    change.old.or(change.new.filter(|_| !change.is_old_lost && !change.relation.has_full_identity()))
}
