//! Format version 2: one object a change.

use std::sync::Arc;

use super::{Columns, Description, Literal, Plugin, Version, identity_row, origin_id, string};
use crate::base::{Lsn, VecWriter};
use crate::catalog::Relation;
use crate::format::{integer, put};
use crate::output::{Output, Printed, Writer};
use crate::rows::{Action, Event, Message, Row, RowChange, Transaction, Value};

pub(super) struct Version2(Arc<Plugin>);

pub(super) struct Text {
    /// `,"schema":"public","table":"t"`
    table: Vec<u8>,
    columns: Vec<Field>,
    identity: Vec<Field>,
    /// `,"pk":[...]}`, or only the brace.
    end: Vec<u8>,
}

/// A column's object, but for its value.
struct Field {
    index: usize,
    /// `,{"name":"id","type":"integer","value":`
    before: Vec<u8>,
    literal: Literal,
    /// What comes between the value and the closing brace.
    after: Vec<u8>,
}

/// The members that are asked for, each after a comma.
fn members<const N: usize>(members: [(bool, &str, &[u8]); N]) -> Vec<u8> {
    let wanted = members.into_iter().filter(|(is_wanted, ..)| *is_wanted);
    wanted.flat_map(|(_, name, value)| [b",\"", name.as_bytes(), b"\":", value].concat()).collect()
}

#[inline]
fn array(label: &[u8], fields: &[Field], row: Row<'_>, out: &mut Vec<u8>) -> Printed {
    out.extend_from_slice(label);
    let start = out.len();
    for field in fields {
        match row.get(field.index) {
            Value::Datum(datum) => {
                out.extend_from_slice(&field.before);
                field.literal.print(datum, &mut VecWriter::new(out))?;
            }
            Value::Null => put([&field.before, b"null"], out),
            Value::Unchanged | Value::Unknown => continue,
        }
        if !field.after.is_empty() {
            out.extend_from_slice(&field.after);
        }
        out.push(b'}');
    }
    // The first comma gives way to the bracket.
    match out.get_mut(start) {
        Some(comma) => *comma = b'[',
        None => out.push(b'['),
    }
    out.push(b']');
    Ok(())
}

#[inline]
fn lsn(label: &[u8], lsn: Lsn, out: &mut Vec<u8>) {
    out.extend_from_slice(label);
    lsn.write(out);
    out.push(b'"');
}

/// Opens an object, and says which transaction it belongs to, if any.
#[inline]
fn open(plugin: &Plugin, action: u8, transaction: Option<&Transaction>, at: Lsn, out: &mut Vec<u8>) {
    let mut start = *br#"{"action":"?""#;
    start[11] = action;
    out.extend_from_slice(&start);
    let options = &plugin.options;
    let mut member = |is_wanted: bool, label: &[u8], value: &dyn Fn(&Transaction, &mut Vec<u8>)| {
        if is_wanted {
            out.extend_from_slice(label);
            match transaction {
                Some(transaction) => value(transaction, out),
                None => out.extend_from_slice(b"null"),
            }
        }
    };
    member(options.xids, br#","xid":"#, &|transaction, out| integer(transaction.xid.0, out));
    member(options.timestamp, br#","timestamp":"#, &|transaction, out| {
        out.push(b'"');
        plugin.session.timestamptz_iso(transaction.commit_time, out);
        out.push(b'"');
    });
    member(options.origin, br#","origin":"#, &|transaction, out| integer(origin_id(transaction), out));
    if options.lsn {
        lsn(br#","lsn":""#, at, out);
    }
}

fn boundary(plugin: &Plugin, action: u8, transaction: &Transaction, out: &mut Vec<u8>) {
    open(plugin, action, Some(transaction), transaction.commit_lsn, out);
    if plugin.options.lsn {
        lsn(br#","nextlsn":""#, transaction.end_lsn, out);
    }
}

fn message(plugin: &Plugin, transaction: &Transaction, message: Message<'_>, out: &mut Vec<u8>) {
    open(plugin, b'M', message.transactional.then_some(transaction), message.lsn, out);
    out.extend_from_slice(br#","transactional":"#);
    out.extend_from_slice(if message.transactional { b"true" } else { b"false" });
    for (label, text) in [(r#","prefix":"#, message.prefix), (r#","content":"#, message.content)] {
        out.extend_from_slice(label.as_bytes());
        plugin.message_text(text, out);
    }
}

fn close(out: &mut Output) -> Printed {
    out.bytes.push(b'}');
    out.end()
}

impl Version for Version2 {
    type Text = Text;

    fn new(plugin: Arc<Plugin>) -> Self {
        Self(plugin)
    }

    fn prepare(Plugin { options, .. }: &Plugin, relation: &Relation, columns: &Columns) -> Text {
        let heading = |column: &Description| {
            let types =
                [(options.types, "type", &column.type_name[..]), (options.type_oids, "typeoid", &column.type_oid)];
            [br#"{"name":"#, &column.name[..], &members(types)].concat()
        };
        let field = |index: usize, is_new: bool| {
            let column = &columns.all[index];
            let after = members([
                (is_new && options.not_null, "optional", &column.optional),
                (is_new && options.column_positions, "position", &column.position),
                (is_new && options.default, "default", &column.default),
            ]);
            let before = [b",", &heading(column)[..], br#","value":"#].concat();
            Field { index, before, literal: column.literal, after }
        };
        let key: Vec<_> =
            columns.primary_key.iter().map(|&index| [&heading(&columns.all[index])[..], b"}"].concat()).collect();
        let key = [b"[", &key.join(&b',')[..], b"]"].concat();
        let (schema, table) = (string(relation.schema()), string(relation.name()));
        Text {
            table: members([(options.schemas, "schema", &schema), (true, "table", &table)]),
            columns: (0..columns.all.len()).map(|index| field(index, true)).collect(),
            identity: columns.identity.iter().map(|&index| field(index, false)).collect(),
            end: [&members([(options.pk, "pk", &key)])[..], b"}"].concat(),
        }
    }

    #[inline]
    fn row(plugin: &Plugin, of: &Transaction, text: &Text, change: &RowChange<'_>, out: &mut Output) -> Printed {
        let line = out.begin(change.lsn);
        open(plugin, b"IUD"[change.action as usize], Some(of), change.lsn, line);
        line.extend_from_slice(&text.table);
        if let Some(new) = change.new {
            array(br#","columns":"#, &text.columns, new, line)?;
        }
        if change.action != Action::Insert
            && let Some(old) = identity_row(change)
        {
            array(br#","identity":"#, &text.identity, old, line)?;
        }
        line.extend_from_slice(&text.end);
        out.end()
    }
}

impl Writer for Version2 {
    fn event(&mut self, transaction: &Transaction, event: Event<'_>, out: &mut Output) -> Printed {
        let (plugin, options) = (&*self.0, &self.0.options);
        match event {
            Event::Begin if options.transaction => {
                boundary(plugin, b'B', transaction, out.begin(transaction.begin_lsn))
            }
            Event::Commit if options.transaction => boundary(plugin, b'C', transaction, out.begin(transaction.end_lsn)),
            Event::Message(content) if options.wants_message(content.prefix) => {
                message(plugin, transaction, content, out.begin(content.lsn))
            }
            Event::Truncate(truncate) if options.wants_truncate() => {
                let mut texts = truncate.tables.iter().flat_map(|table| table.prepared::<Option<Text>>());
                return texts.try_for_each(|text| {
                    let line = out.begin(truncate.lsn);
                    open(plugin, b'T', Some(transaction), truncate.lsn, line);
                    line.extend_from_slice(&text.table);
                    close(out)
                });
            }
            _ => return Ok(()),
        }
        close(out)
    }
}
