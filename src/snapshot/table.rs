//! How one table's rows are asked for, and how the answers become cells.
//!
//! A value whose stored form follows from its binary one is given to the format in that form, like one from the log.
//! Any other is given as the text that the server printed, and its column's type is replaced by one that repeats it.

use std::sync::Arc;

use crate::base::{Cursor, Malformed, Map, Oid};
use crate::catalog::{Column, Relation, View};
use crate::rows::{Cells, PrintError, Row, Value};
use crate::tuple::Storage;
use crate::types::{Lookup, Session, TypeEntry, array_from_binary, base_type, type_with_parts};
use crate::wal::Tid;

#[derive(Clone, PartialEq, Eq)]
enum Form {
    /// A number, which is sent in the other byte order.
    Swapped,
    /// It is sent as it is stored.
    Stored,
    Numeric,
    /// It is stored with a zero byte after it.
    Name,
    /// An enum's label, with the OID of each.
    Label(Map<Vec<u8>, Oid>),
    /// Of elements in one of the first three forms.
    Array(Box<Form>, Storage),
    Text,
    /// Two columns of the answer.
    TextAndBinary,
}

pub(crate) struct Query {
    pub sql: Vec<u8>,
    /// For each column of the answer, whether it is asked for in binary.
    pub binary: Vec<bool>,
    forms: Vec<Form>,
}

/// The column's type or its domain's base, and the symbol of its send function.
fn base_and_send(column: &Column, view: &View<'_>) -> (Oid, Vec<u8>) {
    base_type(column.type_oid(), view).map(|base| (base.oid, base.entry.send)).unwrap_or_default()
}

fn form_of(send: &[u8]) -> Form {
    match send {
        b"boolsend" | b"int2send" | b"int4send" | b"int8send" | b"oidsend" | b"float4send" | b"float8send" => {
            Form::Swapped
        }
        b"date_send" | b"time_send" | b"timestamp_send" | b"timestamptz_send" => Form::Swapped,
        b"regclasssend" | b"regtypesend" | b"regprocsend" | b"regproceduresend" | b"regconfigsend" => Form::Swapped,
        b"regdictionarysend" | b"regcollationsend" | b"regopersend" | b"regoperatorsend" => Form::Swapped,
        b"regrolesend" | b"regnamespacesend" => Form::Swapped,
        b"textsend" | b"varcharsend" | b"bpcharsend" | b"json_send" | b"byteasend" | b"xml_send" | b"uuid_send" => {
            Form::Stored
        }
        b"numeric_send" => Form::Numeric,
        b"namesend" => Form::Name,
        _ => Form::Text,
    }
}

/// The same for a whole column.
fn form_of_column(column: &Column, send: &[u8], view: &View<'_>) -> Form {
    let parts = if send == b"array_send" { type_with_parts(column.type_oid(), view) } else { Vec::new() };
    match parts.iter().filter(|(_, entry)| entry.kind != b'd').nth(1).map(|(_, element)| element) {
        // An element cannot be cast to text, and a name has to be that of the snapshot.
        Some(element) if element.send == b"xml_send" || element.send.starts_with(b"reg") => Form::Text,
        Some(element) => match form_of(&element.send) {
            form @ (Form::Swapped | Form::Stored | Form::Numeric) => Form::Array(Box::new(form), element.storage),
            _ => Form::Text,
        },
        None => form_of(send),
    }
}

/// Whether the server's values of a column as it is `now` come out as they would have `then`, if none has been rewritten.
pub(crate) fn is_read_alike((then, before): (&Column, &View<'_>), (now, after): (&Column, &View<'_>)) -> bool {
    let ((old_base, old_send), (new_base, new_send)) = (base_and_send(then, before), base_and_send(now, after));
    if form_of(&old_send) != Form::Text {
        return form_of(&old_send) == form_of(&new_send);
    }
    let fields = |view: &View<'_>, relation| view.fields(relation).iter().map(|it| it.type_oid).collect::<Vec<_>>();
    let is_same = |(oid, entry): &(Oid, TypeEntry)| match entry.kind {
        b'c' => fields(before, entry.relation) == fields(after, entry.relation),
        b'e' if *oid != old_base => {
            let labels = after.enum_labels(*oid);
            before.enum_labels(*oid).iter().all(|label| labels.contains(label))
        }
        _ => true,
    };
    old_base == new_base && type_with_parts(old_base, before).iter().all(is_same)
}

impl Query {
    /// For a table's columns, and each row's `ctid` last.
    pub fn new(relation: &mut Relation, view: &View<'_>, session: &Session, wants_binary: bool) -> Self {
        let mut query = Self { sql: b"SELECT ".to_vec(), binary: Vec::new(), forms: Vec::new() };
        for column in &mut relation.columns {
            let (send, name) = (base_and_send(column, view).1, session.quoted_name(&[column.name()]));
            let form = match form_of_column(column, &send, view) {
                Form::Text if wants_binary && column.data_type.has_binary() => Form::TextAndBinary,
                form => form,
            };
            query.ask(column, (name, &send), form);
        }
        query.item(b"ctid", true);
        query.from(relation, session)
    }

    /// For the columns that a table had `then`, which are all [read alike](is_read_alike) now, and each row's `ctid` last.
    pub fn for_earlier(then: &mut Relation, (now, view): (&Relation, &View<'_>), session: &Session) -> Self {
        let mut query = Self { sql: b"SELECT ".to_vec(), binary: Vec::new(), forms: Vec::new() };
        for column in &mut then.columns {
            let Some(own) = now.columns.iter().find(|it| it.attribute.attnum == column.attribute.attnum) else {
                continue;
            };
            let (base, send) = base_and_send(own, view);
            let form = match &send[..] {
                b"enum_send" => {
                    Form::Label(view.enum_labels(base).into_iter().map(|(oid, label)| (label, oid)).collect())
                }
                send => form_of_column(own, send, view),
            };
            query.ask(column, (session.quoted_name(&[own.name()]), &send), form);
        }
        query.item(b"ctid", true);
        query.from(now, session)
    }

    fn item(&mut self, item: &[u8], is_binary: bool) {
        self.sql.extend([if self.binary.is_empty() { b"" } else { &b","[..] }, item].concat());
        self.binary.push(is_binary);
    }

    fn ask(&mut self, column: &mut Column, (name, send): (Vec<u8>, &[u8]), form: Form) {
        let item = match send {
            // The log has no value for a virtual column either.
            _ if column.is_virtual() || column.is_excluded => b"NULL".to_vec(),
            b"xml_send" => [&name[..], b"::pg_catalog.text"].concat(),
            _ => name,
        };
        if matches!(form, Form::Text | Form::TextAndBinary) {
            column.data_type = Arc::new(column.data_type.fetched());
            self.item(&item, false);
        }
        if form != Form::Text {
            self.item(&item, true);
        }
        self.forms.push(form);
    }

    fn from(mut self, table: &Relation, session: &Session) -> Self {
        self.sql.extend([&b" FROM ONLY "[..], &session.quoted_name(&[table.schema(), table.name()])].concat());
        self
    }

    /// The `ctid` in the body of a DataRow message.
    pub fn tid(body: &[u8]) -> Option<Tid> {
        let &[a, b, c, d, e, f] = body.last_chunk()?;
        Some(Tid { block: u32::from_be_bytes([a, b, c, d]), offset: u16::from_be_bytes([e, f]) })
    }

    /// Reads the body of a DataRow message. With an `earlier` version of the row, only for the values that this lacks.
    pub fn read(&self, body: &[u8], earlier: Option<Row<'_>>, cells: &mut Cells<'_>) -> Result<(), PrintError> {
        let mut data = Cursor::at(body, 2)?;
        let mut next = || usize::try_from(data.i32()?.swap_bytes()).ok().map(|len| data.take(len)).transpose();
        cells.start_fetched();
        for (index, form) in self.forms.iter().enumerate() {
            let value = next()?;
            let binary = if let Form::TextAndBinary = form { next()? } else { None };
            let append = |out: &mut Vec<u8>| match (earlier.map(|row| row.get(index)), value) {
                (Some(Value::Datum(datum)), _) if *form == Form::Text => datum.text(out).map(|()| true),
                (Some(Value::Datum(datum)), _) => {
                    out.extend_from_slice(datum.stored());
                    Ok(true)
                }
                (Some(Value::Null), _) | (_, None) => Ok(false),
                (_, Some(value)) => Ok(store(form, value, binary, out).map(|()| true)?),
            };
            cells.push_fetched(append)?;
        }
        Ok(())
    }
}

fn store(form: &Form, value: &[u8], binary: Option<&[u8]>, out: &mut Vec<u8>) -> Result<(), Malformed> {
    match (form, binary) {
        (Form::Swapped, _) => out.extend(value.iter().rev()),
        // The long header, whose two highest bits are set for what is no number.
        (Form::Numeric, _) => {
            let Some((&[_, weight, sign, scale], digits)) = value.as_chunks().0.split_first_chunk() else {
                return Err(Malformed::SHORT);
            };
            let header = if sign[0] >= 0xC0 { sign } else { [sign[0] | scale[0], scale[1]] };
            out.extend([header, weight].iter().chain(digits).flat_map(|&[high, low]| [low, high]));
        }
        (Form::Array(element, storage), _) => {
            array_from_binary(value, *storage, out, |it, out| store(element, it, None, out))?
        }
        (Form::Name, _) => out.extend(value.iter().chain(&[0])),
        (Form::Label(labels), _) => {
            out.extend(labels.get(value).ok_or(Malformed("an enum's label was renamed meanwhile"))?.0.to_le_bytes());
        }
        (_, None) => out.extend_from_slice(value),
        (_, Some(binary)) => [value, b"\0", binary].iter().for_each(|part| out.extend_from_slice(part)),
    }
    Ok(())
}
