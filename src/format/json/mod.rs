//! walrow's own format: one JSON object a line, in UTF-8, that loses nothing. docs/formats.md describes it.

mod schema;

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use super::clock::Clock;
use super::topics::{self, Topics};
use super::unidentified::Unidentified;
use super::{FormatOptions, Label, OptionError, integer, put};
use crate::base::{Lsn, Out, Timestamp, VecWriter, Xid};
use crate::catalog::{Column, Relation, View};
use crate::output::{Describe, Encoder, Format, Origins, Output, Position, Printed, Request, Route, Warnings, Writer};
use crate::rows::{Action, Event, Prepared, PrintError, Row, RowChange, SchemaChange, Table, Transaction, Value};
use crate::types::{Session, boolean_word, digits, escape};
use schema::Definition;

const KNOWN: &str =
    "include-transactions, include-messages, include-schema-changes, only-local, stream-changes, topic.prefix";

struct Json {
    session: Arc<Session>,
    include_transactions: bool,
    /// `,"database":"app"`, if there are several.
    database: Vec<u8>,
    topics: Topics,
    warnings: Warnings,
}

struct Names {
    topic: String,
    /// `,"schema":"public","table":"t"`
    table: Label,
    /// `,"name":`
    columns: Vec<Label>,
    definition: Definition,
    unidentified: Unidentified,
}

pub(super) fn build(options: &FormatOptions, session: Arc<Session>) -> Result<Format, OptionError> {
    let mut request = Request { messages: true, schema_changes: true, ..Request::default() };
    let warnings = request.warnings.clone();
    let database =
        options.names_database.then(|| [br#","database":"#, &key(&session.database_name, &session)[..]].concat());
    let mut json = Json {
        database: database.unwrap_or_default(),
        session,
        include_transactions: false,
        topics: Topics::default(),
        warnings,
    };
    for option in options.iter() {
        match option.name {
            "include-transactions" => json.include_transactions = option.boolean(true)?,
            "include-messages" => request.messages = option.boolean(true)?,
            "include-schema-changes" => request.schema_changes = option.boolean(true)?,
            "only-local" => request.skipped_origins = Origins::all_if(option.boolean(true)?),
            "topic.prefix" => json.topics = Topics::new(option)?,
            "stream-changes" if options.is_routed => return Err(option.invalid("Kafka takes only committed changes")),
            "stream-changes" => request.streaming = option.boolean(true)?,
            _ => return Err(option.unknown(KNOWN)),
        }
    }
    let json = Arc::new(json);
    Ok(Format::new(request, Arc::clone(&json), json))
}

impl Json {
    fn text(&self, label: &str, text: &[u8], out: &mut Vec<u8>) {
        out.extend_from_slice(label.as_bytes());
        self.session.json_string(text, out);
    }

    /// Says which transaction a line is of, and where in it, and closes the object. `key` is a part of the line.
    #[inline]
    fn finish(
        &self,
        transaction: &Transaction,
        xid: Xid,
        lsn: Lsn,
        index: u32,
        (address, key): (&str, Range<usize>),
        out: &mut Output,
    ) -> Printed {
        let line = &mut out.bytes;
        if !self.database.is_empty() {
            line.extend_from_slice(&self.database);
        }
        commit_facts(transaction, line);
        if transaction.is_streamed {
            line.extend_from_slice(br#","subxid":"#);
            integer(xid.0, line);
        }
        if let Some(origin) = &transaction.origin {
            line.extend_from_slice(br#","origin_id":"#);
            integer(origin.id, line);
            origin.name.as_ref().inspect(|name| self.text(r#","origin":"#, name, line));
        }
        let position = Position::new(transaction, lsn, index);
        let mut writer = VecWriter::new(line);
        writer.put(br#","position":""#);
        writer.put(&position.0);
        writer.put(br#""}"#);
        drop(writer);
        out.end_with(Route { address, position, part: 0 }, |line| {
            line.extend_from_within(key);
            Ok(())
        })
    }
}

fn open(operation: &str, out: &mut Vec<u8>) {
    put([br#"{"op":""#, operation.as_bytes(), b"\""], out);
}

fn boolean(label: &str, value: bool, out: &mut Vec<u8>) {
    out.extend_from_slice(label.as_bytes());
    boolean_word(value, out);
}

/// A name that has to be a string. One with no UTF-8 form is written as `\x` and its bytes in hex.
pub(super) fn key(name: &[u8], session: &Session) -> Vec<u8> {
    let mut key = Vec::new();
    session.json_string(name, &mut key);
    if key.starts_with(b"{") {
        key.clear();
        escape::json_bytea(name, &mut key);
    }
    key
}

/// The xid, and the commit's time and LSN if there is one. All rows of a transaction share them.
#[inline]
fn commit_facts(transaction: &Transaction, out: &mut Vec<u8>) {
    thread_local!(static LAST: RefCell<CommitFacts> = const { RefCell::new(CommitFacts { of: None, text: Vec::new(), clock: Clock::new(|time| time.to_string()) }) });
    LAST.with_borrow_mut(|last| {
        if last.of != Some((transaction.xid, transaction.commit_lsn, transaction.commit_time)) {
            last.renew(transaction);
        }
        out.extend_from_slice(&last.text);
    });
}

struct CommitFacts {
    of: Option<(Xid, Lsn, Timestamp)>,
    text: Vec<u8>,
    clock: Clock,
}

impl CommitFacts {
    fn renew(&mut self, &Transaction { xid, commit_lsn, commit_time: time, .. }: &Transaction) {
        let Self { of, text, clock } = self;
        *of = Some((xid, commit_lsn, time));
        text.clear();
        text.extend_from_slice(br#","xid":"#);
        digits::unsigned(xid.0, text);
        if commit_lsn == Lsn(0) {
            return;
        }
        text.extend_from_slice(br#","commit_time":""#);
        clock.write(time, text);
        text.extend_from_slice(br#"","commit_lsn":""#);
        commit_lsn.write(text);
        text.push(b'"');
    }
}

/// An object of the values that are known.
#[inline(always)]
fn object<'a>(names: &Names, values: impl Iterator<Item = (usize, Value<'a>)>, out: &mut Vec<u8>) -> Printed {
    let (start, out) = (out.len(), &mut VecWriter::new(out));
    for (index, value) in values {
        if let Value::Null | Value::Datum(_) = value {
            names.columns[index].append_to(out);
            if let Value::Datum(datum) = value { datum.write_json(out)? } else { out.put(b"null") }
        }
    }
    close_object(start, out);
    Ok(())
}

/// Each label from `start` on begins with a comma, and the first gives way to the brace.
#[inline(always)]
pub(super) fn close_object(start: usize, out: &mut VecWriter<'_>) {
    match out.bytes().get_mut(start) {
        Some(comma) => *comma = b'{',
        None => out.push(b'{'),
    }
    out.push(b'}');
}

fn row(label: &[u8; 7], names: &Names, row: Option<Row<'_>>, out: &mut Vec<u8>) -> Printed {
    out.extend_from_slice(label);
    match row {
        Some(row) => object(names, row.values().enumerate(), out)?,
        None => out.extend_from_slice(b"null"),
    }
    Ok(())
}

/// An array of columns' names.
fn name_list(columns: &[Label], indexes: impl Iterator<Item = usize>, out: &mut Vec<u8>) {
    out.push(b'[');
    for (nth, index) in indexes.enumerate() {
        out.extend_from_slice(&columns[index][usize::from(nth == 0)..columns[index].len() - 1]);
    }
    out.push(b']');
}

impl Describe for Json {
    fn prepare(&self, relation: &Relation, view: &View<'_>) -> Result<Prepared, PrintError> {
        let names = [relation.schema(), relation.name()];
        let [schema, table] = names.map(|name| key(name, &self.session));
        let table = [br#","schema":"#, &schema[..], br#","table":"#, &table].concat().into();
        let label = |column: &Column| [b",", &key(column.name(), &self.session)[..], b":"].concat().into();
        let columns: Vec<Label> = relation.columns.iter().map(label).collect();
        let definition = Definition::new(relation, &columns, view, &self.session)?;
        let topic = topics::address(&self.topics.of_table(relation, &self.session), names);
        Ok(Box::new(Names { topic, table, columns, definition, unidentified: Unidentified::default() }))
    }
}

impl Encoder for Json {
    fn row(&self, transaction: &Transaction, table: &Table, change: &RowChange<'_>, out: &mut Output) -> Printed {
        let (names, line) = (table.prepared::<Names>(), out.begin(change.lsn));
        VecWriter::new(line).extend_from_slice(match change.action {
            Action::Insert if transaction.snapshot_row.is_some() => &br#"{"op":"read""#[..],
            Action::Insert => br#"{"op":"insert""#,
            Action::Update => br#"{"op":"update""#,
            Action::Delete => br#"{"op":"delete""#,
        });
        names.table.append_to(line);
        line.extend_from_slice(br#","key":"#);
        let mut key = line.len()..line.len();
        match change.new.or(change.old).filter(|_| !change.relation.key().is_empty()) {
            Some(latest) => {
                // A key that is stored out of line is logged with the old row.
                let value = |index| match (latest.get(index), change.old) {
                    (Value::Unchanged, Some(old)) => old.get(index),
                    (value, _) => value,
                };
                object(names, change.relation.key().iter().map(|&index| (index, value(index))), line)?;
                key.end = line.len();
            }
            None => line.extend_from_slice(b"null"),
        }
        names.unidentified.check(change, &self.warnings);
        row(br#","old":"#, names, change.old, line)?;
        row(br#","new":"#, names, change.new, line)?;
        if let (Action::Update, Some(new)) = (change.action, change.new)
            && new.values().any(|value| matches!(value, Value::Unchanged))
        {
            line.extend_from_slice(br#","unchanged":"#);
            let unchanged = new.values().enumerate().filter(|(_, value)| matches!(value, Value::Unchanged));
            name_list(&names.columns, unchanged.map(|(index, _)| index), line);
        }
        self.finish(transaction, change.xid, change.lsn, change.index, (&names.topic, key), out)
    }
}

impl Writer for Arc<Json> {
    fn event(&mut self, transaction: &Transaction, event: Event<'_>, out: &mut Output) -> Printed {
        let (xid, end) = (transaction.xid, transaction.end_lsn);
        let (operation, xid, lsn) = match event {
            Event::Truncate(truncate) => {
                return truncate.tables.iter().zip(0..).try_for_each(|(table, index)| {
                    let (names, line) = (table.prepared::<Names>(), out.begin(truncate.lsn));
                    open("truncate", line);
                    line.extend_from_slice(&names.table);
                    boolean(r#","cascade":"#, truncate.cascade, line);
                    boolean(r#","restart_identity":"#, truncate.restart_identity, line);
                    self.finish(transaction, truncate.xid, truncate.lsn, index, (&names.topic, 0..0), out)
                });
            }
            Event::Message(message) => {
                let line = out.begin(message.lsn);
                open("message", line);
                boolean(r#","transactional":"#, message.transactional, line);
                self.text(r#","prefix":"#, message.prefix, line);
                self.text(r#","content":"#, message.content, line);
                // Its LSN is its record's end, where the next change may start.
                return self.finish(transaction, xid, Lsn(message.lsn.0 - 1), 0, (&self.topics.message, 0..0), out);
            }
            Event::Schema(change @ &SchemaChange { xid, lsn, index, .. }) => {
                schema::write_change(change, out.begin(lsn));
                return self.finish(transaction, xid, lsn, index, (&self.topics.schema, 0..0), out);
            }
            Event::Begin | Event::BeginPrepare if self.include_transactions => ("begin", xid, Lsn(0)),
            Event::Commit if self.include_transactions => ("commit", xid, end),
            Event::Prepare | Event::StreamPrepare => ("prepare", xid, end),
            Event::CommitPrepared => ("commit_prepared", xid, end),
            Event::RollbackPrepared { .. } => ("rollback_prepared", xid, end),
            Event::StreamAbort { xid } => ("abort", xid, end),
            Event::StreamCommit => ("commit", xid, end),
            _ => return Ok(()),
        };
        let line = out.begin(if lsn == Lsn(0) { transaction.begin_lsn } else { lsn });
        open(operation, line);
        if !transaction.gid.is_empty() {
            self.text(r#","gid":"#, &transaction.gid, line);
        }
        self.finish(transaction, xid, lsn, 0, (&self.topics.transaction, 0..0), out)
    }
}
