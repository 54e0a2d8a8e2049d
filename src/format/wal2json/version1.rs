//! Format version 1: one object a transaction.
//!
//! The object is never put together: each change is printed as a fragment with a comma before it, and the comma of a
//! transaction's first is dropped on the way out. Only a length prefix makes the writer hold the message.
//!
//! The text here is written as `pretty-print` lays it out. Without that option, its white space is left out.

use std::sync::Arc;

use super::{Columns, Description, Literal, Options, Plugin, Version, identity_row, origin_id, string};
use crate::base::{Lsn, Out, VecWriter};
use crate::catalog::Relation;
use crate::format::{Label, RowsLeft, integer};
use crate::output::{EncodedRows, Messages, Output, Printed, Writer};
use crate::rows::{Action, Event, Message, Row, RowChange, Transaction, Value};

pub(super) struct Version1 {
    plugin: Arc<Plugin>,
    /// Whether the current transaction has printed a change.
    has_change: bool,
}

#[inline(always)]
fn put(options: &Options, text: &str, out: &mut Vec<u8>) {
    for byte in text.bytes().filter(|byte| options.pretty_print || !byte.is_ascii_whitespace()) {
        out.push(byte);
    }
}

fn laid_out(options: &Options, text: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    put(options, text, &mut bytes);
    bytes
}

/// What comes before a change's comma.
fn indent(options: &Options) -> &'static [u8] {
    match (options.pretty_print, options.write_in_chunks) {
        (false, _) => b"",
        (true, false) => b"\n\t\t",
        (true, true) => b"\t\t",
    }
}

/// Prints a part of a transaction's object: as a message under `write-in-chunks`, else as part of the open one.
#[inline]
fn fragment(options: &Options, lsn: Lsn, out: &mut Output, write: impl FnOnce(&mut Vec<u8>) -> Printed) -> Printed {
    if options.write_in_chunks { out.message(lsn, write) } else { write(&mut out.bytes) }
}

/// Picks one of a column's properties.
type Property = fn(&Description) -> &[u8];

/// The parallel arrays that describe a row: names, types and so on, and last the values.
struct Arrays {
    /// Which of the table's columns they may hold.
    columns: Vec<(usize, Literal)>,
    /// Each array before the values: its opening, and an item for each of `columns`.
    lists: Vec<(Vec<u8>, Vec<Vec<u8>>)>,
    /// The opening of the values.
    values: Vec<u8>,
    /// All of the above, for a row with no column left out.
    whole: Vec<u8>,
    comma: Vec<u8>,
}

impl Arrays {
    /// `start` is what precedes each array's name.
    fn new(
        options: &Options,
        start: &str,
        lists: &[(&str, Option<Property>)],
        all: &[Description],
        chosen: &[usize],
    ) -> Self {
        let opening = |nth: usize, name: &str| {
            laid_out(options, &format!("{}{start}{name}\": [", if nth == 0 { "" } else { "],\n" }))
        };
        let items = |property: Property| chosen.iter().map(move |&index| property(&all[index]).to_vec());
        let list = |(nth, &(name, property)): (usize, &(&str, Option<Property>))| {
            (opening(nth, name), property.into_iter().flat_map(items).collect())
        };
        let mut this = Self {
            columns: chosen.iter().map(|&index| (index, all[index].literal)).collect(),
            lists: lists.iter().enumerate().map(list).collect(),
            values: opening(lists.len(), "values"),
            whole: Vec::new(),
            comma: laid_out(options, ", "),
        };
        let mut whole = Vec::new();
        this.heading(|_| true, &mut whole);
        this.whole = whole;
        this
    }

    fn heading(&self, is_shown: impl Fn(usize) -> bool, out: &mut Vec<u8>) {
        for (opening, items) in &self.lists {
            out.extend_from_slice(opening);
            let shown = items.iter().zip(&self.columns).filter(|(_, (index, _))| is_shown(*index));
            for (nth, (item, _)) in shown.enumerate() {
                out.extend_from_slice(if nth == 0 { &[] } else { &self.comma });
                out.extend_from_slice(item);
            }
        }
        out.extend_from_slice(&self.values);
    }

    /// Leaves the last array open.
    #[inline]
    fn print(&self, row: Row<'_>, shows_nulls: bool, out: &mut Vec<u8>) -> Printed {
        let is_shown = |value| matches!(value, Value::Datum(_)) || shows_nulls && matches!(value, Value::Null);
        if self.columns.iter().all(|&(index, _)| is_shown(row.get(index))) {
            out.extend_from_slice(&self.whole);
        } else {
            self.heading(|index| is_shown(row.get(index)), out);
        }
        let (out, mut is_first) = (&mut VecWriter::new(out), true);
        for &(index, literal) in &self.columns {
            let value = row.get(index);
            if !is_shown(value) {
                continue;
            }
            match self.comma[..] {
                _ if std::mem::take(&mut is_first) => {}
                [comma] => out.push(comma),
                _ => out.lend(|out| out.extend_from_slice(&self.comma)),
            }
            if let Value::Datum(datum) = value { literal.print(datum, out)? } else { out.put(b"null") }
        }
        Ok(())
    }
}

pub(super) struct Text {
    /// By [`Action`]: from the indent to the first array.
    starts: [Vec<u8>; 3],
    new: Arrays,
    /// From an update's new values to its old keys.
    between: Label,
    old: Arrays,
    /// From the last value to the closing brace.
    insert_end: Label,
    keys_end: Label,
}

/// `"pk": {...}`, if there is one to print.
fn primary_key(options: &Options, columns: &Columns) -> Option<Vec<u8>> {
    let list = |property: Property| {
        let items: Vec<_> = columns.primary_key.iter().map(|&index| property(&columns.all[index])).collect();
        items.join(&laid_out(options, ", ")[..])
    };
    let parts = [
        laid_out(options, "\t\t\t\"pk\": {\n\t\t\t\t\"pknames\": ["),
        list(|column| &column.name),
        laid_out(options, "],\n\t\t\t\t\"pktypes\": ["),
        if options.types { list(|column| &column.type_name) } else { Vec::new() },
        laid_out(options, "]\n\t\t\t}"),
    ];
    (!columns.primary_key.is_empty()).then(|| parts.concat())
}

fn arrays(options: &Options, columns: &Columns) -> [Arrays; 2] {
    let lists: [(bool, &str, Option<Property>); 6] = [
        (true, "names", Some(|column| &column.name)),
        (options.types, "types", Some(|column| &column.type_name)),
        (options.type_oids, "typeoids", Some(|column| &column.type_oid)),
        (options.column_positions, "positions", Some(|column| &column.position)),
        // The plugin fills this one in along with the types, and leaves it empty without them.
        (options.not_null, "optionals", options.types.then_some(|column| &column.optional)),
        (options.default, "defaults", Some(|column| &column.default)),
    ];
    let every: Vec<_> = (0..columns.all.len()).collect();
    let arrays = |start, lists: &[(bool, &str, _)], chosen| {
        let wanted: Vec<_> = lists.iter().filter(|list| list.0).map(|&(_, name, property)| (name, property)).collect();
        Arrays::new(options, start, &wanted, &columns.all, chosen)
    };
    [arrays("\t\t\t\"column", &lists, &every), arrays("\t\t\t\t\"key", &lists[..3], &columns.identity)]
}

fn begin(Plugin { options, session, .. }: &Plugin, transaction: &Transaction, out: &mut Vec<u8>) {
    put(options, "{\n", out);
    let mut member = |is_wanted: bool, [before, after]: [&str; 2], value: &dyn Fn(&mut Vec<u8>)| {
        if is_wanted {
            put(options, before, out);
            value(out);
            put(options, after, out);
        }
    };
    member(options.xids, ["\t\"xid\": ", ",\n"], &|out| integer(transaction.xid.0, out));
    member(options.lsn, ["\t\"nextlsn\": \"", "\",\n"], &|out| transaction.end_lsn.write(out));
    let time = transaction.commit_time;
    member(options.timestamp, ["\t\"timestamp\": \"", "\",\n"], &|out| session.timestamptz_iso(time, out));
    member(options.origin, ["\t\"origin\": ", ",\n"], &|out| integer(origin_id(transaction), out));
    put(options, "\t\"change\": [", out);
}

fn message(plugin: &Plugin, message: Message<'_>, out: &mut Vec<u8>) {
    let options = &plugin.options;
    put(options, "{\n\t\t\t\"kind\": \"message\",\n\t\t\t\"transactional\": ", out);
    put(options, if message.transactional { "true" } else { "false" }, out);
    put(options, ",\n\t\t\t\"prefix\": ", out);
    plugin.message_text(message.prefix, out);
    put(options, ",\n\t\t\t\"content\": ", out);
    plugin.message_text(message.content, out);
    put(options, "\n\t\t}", out);
}

impl Version for Version1 {
    type Text = Text;

    fn new(plugin: Arc<Plugin>) -> Self {
        Self { plugin, has_change: false }
    }

    fn prepare(Plugin { options, .. }: &Plugin, relation: &Relation, columns: &Columns) -> Text {
        let text = |text: &str| laid_out(options, text);
        let member = |name: &str, value| [text(&format!("\t\t\t\"{name}\": ")), string(value), text(",\n")].concat();
        let schema = if options.schemas { member("schema", relation.schema()) } else { Vec::new() };
        let start = |kind: &'static str| {
            let members = [member("kind", kind.as_bytes()), schema.clone(), member("table", relation.name())];
            [indent(options), &text(",{\n"), &members.concat()].concat()
        };
        let key = primary_key(options, columns);
        let key_between =
            |before, after| key.as_ref().map_or(Vec::new(), |key| [text(before), key.clone(), text(after)].concat());
        let old_start = [key_between("", ",\n"), text("\t\t\t\"oldkeys\": {\n")].concat();
        let [new, old] = arrays(options, columns);
        Text {
            between: [&text("],\n")[..], &old_start].concat().into(),
            starts: [start("insert"), start("update"), [start("delete"), old_start].concat()],
            new,
            old,
            insert_end: [text("]"), key_between(",\n", ""), text("\n\t\t}")].concat().into(),
            keys_end: text("]\n\t\t\t}\n\t\t}").into(),
        }
    }

    #[inline]
    fn row(plugin: &Plugin, _: &Transaction, text: &Text, change: &RowChange<'_>, out: &mut Output) -> Printed {
        fragment(&plugin.options, change.lsn, out, |out| {
            out.extend_from_slice(&text.starts[change.action as usize]);
            if let Some(new) = change.new {
                text.new.print(new, true, out)?;
                if change.action == Action::Insert { &text.insert_end } else { &text.between }.append_to(out);
            }
            if change.action != Action::Insert {
                match identity_row(change) {
                    Some(old) => text.old.print(old, false, out)?,
                    None => text.old.heading(|_| false, out),
                }
                text.keys_end.append_to(out);
            }
            Ok(())
        })
    }
}

impl Writer for Version1 {
    #[inline]
    fn before_rows<'a>(&mut self, _: &Transaction, rows: &EncodedRows<'a>, out: &mut Output) -> RowsLeft<'a> {
        if std::mem::replace(&mut self.has_change, true) {
            return Ok(rows.bytes);
        }
        let (options, indent) = (&self.plugin.options, indent(&self.plugin.options));
        let mut messages = Messages { bytes: rows.bytes, layout: out.layout };
        match messages.next().filter(|_| options.write_in_chunks) {
            // Its length counts the comma, so it is framed again.
            Some(first) => {
                crate::format::put([indent, &first.value[indent.len() + 1..]], out.begin(rows.lsn));
                out.end().map(|()| messages.bytes)
            }
            None => {
                out.bytes.extend_from_slice(indent);
                Ok(&rows.bytes[indent.len() + 1..])
            }
        }
    }

    /// This version has no object for TRUNCATE.
    fn event(&mut self, transaction: &Transaction, event: Event<'_>, out: &mut Output) -> Printed {
        let (plugin, options) = (&*self.plugin, &self.plugin.options);
        match event {
            Event::Message(content) if !options.wants_message(content.prefix) => Ok(()),
            Event::Begin => {
                self.has_change = false;
                let lsn = if options.write_in_chunks { transaction.begin_lsn } else { transaction.end_lsn };
                begin(plugin, transaction, out.begin(lsn));
                if options.write_in_chunks { out.end() } else { Ok(()) }
            }
            Event::Commit if options.write_in_chunks => {
                put(options, "\t]\n}", out.begin(transaction.end_lsn));
                out.end()
            }
            Event::Commit => {
                put(options, "\n\t]\n}", &mut out.bytes);
                out.end()
            }
            Event::Message(content) if content.transactional => fragment(options, content.lsn, out, |out| {
                out.extend_from_slice(indent(options));
                out.extend(std::mem::replace(&mut self.has_change, true).then_some(b','));
                message(plugin, content, out);
                Ok(())
            }),
            Event::Message(content) => {
                let line = out.begin(content.lsn);
                put(options, "{\n\t\"change\": [\n\t\t", line);
                message(plugin, content, line);
                put(options, "\n\t]\n}", line);
                out.end()
            }
            _ => Ok(()),
        }
    }
}
