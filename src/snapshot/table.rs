//! How one table's rows are asked for, and how the answers become cells.
//!
//! A value whose stored form follows from its binary one is given to the format in that form, like one from the log.
//! Any other is given as the text that the server printed, and its column's type is replaced by one that repeats it.

use std::sync::Arc;

use crate::base::{Cursor, Malformed};
use crate::catalog::{Column, Relation, View};
use crate::rows::Cells;
use crate::types::{Lookup, Session};

#[derive(Clone, Copy)]
enum Form {
    /// A number, which is sent in the other byte order.
    Swapped,
    /// It is sent as it is stored.
    Stored,
    Text,
    /// Two columns of the answer.
    TextAndBinary,
}

pub(super) struct Query {
    pub sql: Vec<u8>,
    /// For each column of the answer, whether it is asked for in binary.
    pub binary: Vec<bool>,
    forms: Vec<Form>,
}

/// The symbol of the send function of the column's type, or of its domain's base.
fn send_function(column: &Column, view: &View<'_>) -> Vec<u8> {
    let types = std::iter::successors(view.type_entry(column.type_oid()), |entry| {
        (entry.kind == b'd').then(|| view.type_entry(entry.base))?
    });
    types.last().map(|entry| entry.send).unwrap_or_default()
}

impl Query {
    pub fn new(relation: &mut Relation, view: &View<'_>, session: &Session, wants_binary: bool) -> Self {
        let (mut items, mut binary, mut forms) = (Vec::new(), Vec::new(), Vec::new());
        for column in &mut relation.columns {
            // The log has no value for a virtual column either.
            let is_virtual = column.is_virtual();
            let mut item = if is_virtual { b"NULL".to_vec() } else { session.quoted_name(&[column.name()]) };
            let form = match &send_function(column, view)[..] {
                b"boolsend" | b"int2send" | b"int4send" | b"int8send" | b"oidsend" => Form::Swapped,
                b"float4send" | b"float8send" => Form::Swapped,
                b"textsend" | b"varcharsend" | b"bpcharsend" | b"json_send" | b"byteasend" => Form::Stored,
                b"xml_send" => {
                    item.extend(b"::pg_catalog.text");
                    Form::Stored
                }
                _ if wants_binary && column.data_type.has_binary() => Form::TextAndBinary,
                _ => Form::Text,
            };
            let asked: &[bool] = match form {
                Form::Swapped | Form::Stored => &[true],
                Form::Text => &[false],
                Form::TextAndBinary => &[false, true],
            };
            if !asked[0] {
                column.data_type = Arc::new(column.data_type.fetched());
            }
            items.extend(asked.iter().map(|_| item.clone()));
            binary.extend(asked);
            forms.push(form);
        }
        let name = session.quoted_name(&[relation.schema(), relation.name()]);
        let sql = [b"SELECT ", &items.join(&b',')[..], b" FROM ONLY ", &name].concat();
        Self { sql, binary, forms }
    }

    /// Reads the body of a DataRow message.
    pub fn read(&self, body: &[u8], cells: &mut Cells<'_>) -> Result<(), Malformed> {
        let mut data = Cursor::at(body, 2)?;
        let mut next = || usize::try_from(data.i32()?.swap_bytes()).ok().map(|len| data.take(len)).transpose();
        cells.start_fetched();
        for &form in &self.forms {
            let value = next()?;
            let binary = if let Form::TextAndBinary = form { next()? } else { None };
            cells.push_fetched(value.map(|value| {
                move |out: &mut Vec<u8>| match (form, binary) {
                    (Form::Swapped, _) => out.extend(value.iter().rev()),
                    (_, None) => out.extend_from_slice(value),
                    (_, Some(binary)) => [value, b"\0", binary].iter().for_each(|part| out.extend_from_slice(part)),
                }
            }));
        }
        Ok(())
    }
}
