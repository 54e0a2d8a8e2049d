//! The records of Debezium's PostgreSQL connector, as Kafka Connect's JSON converter writes them.
//!
//! Invariant: where Debezium's mapping drops a value, so does this, but never without a warning. The output depends
//! only on the WAL, so the time of processing is given as that of the commit. docs/debezium.md lists the differences.

mod mapping;
mod options;
mod schema;
mod table;
mod time;
mod value;

use std::sync::Arc;

use super::{FormatOptions, OptionError, integer, put, topics};
use crate::base::Lsn;
use crate::catalog::{Relation, View};
use crate::output::{Describe, Encoder, Format, Output, Position, Printed, Request, Route, Warnings, Writer};
use crate::rows::{Action, Event, Message, Prepared, PrintError, RowChange, Table, Transaction};
use crate::types::Session;
use mapping::{Mapping, Unit};
use options::Options;
use schema::Schemas;
use table::{Image, Shape};

struct Debezium {
    session: Arc<Session>,
    options: Options,
    /// From `"source":{` to the label of its first member that varies.
    source: String,
    messages: Topic,
    warnings: Warnings,
}

/// What a topic's records share.
struct Topic {
    name: String,
    address: String,
    /// `,"db":...,"schema":...,"table":...`
    source: String,
    schemas: Schemas,
}

impl Topic {
    fn new(topic: String, [schema, table]: [&[u8]; 2], schemas: Option<Schemas>, session: &Session) -> Self {
        let address = if table.is_empty() { topic.clone() } else { topics::address(&topic, [schema, table]) };
        let [db, schema, table] = [&session.database_name[..], schema, table].map(|text| name(text, session));
        let source = format!(r#","db":{db},"schema":{schema},"table":{table}"#);
        Self { name: topic, address, source, schemas: schemas.unwrap_or_default() }
    }
}

/// A name as a JSON string.
fn name(name: &[u8], session: &Session) -> String {
    String::from_utf8_lossy(&super::json::key(name, session)).into_owned()
}

/// Writes a key or a value.
type Payload<'a> = Option<&'a dyn Fn(&mut Vec<u8>) -> Printed>;

/// A row before and after a change.
type Images<'a> = [Option<Image<'a>>; 2];

/// The change that a record is about.
#[derive(Clone, Copy)]
struct Subject<'a> {
    transaction: &'a Transaction,
    topic: &'a Topic,
    lsn: Lsn,
    position: Position,
}

/// Writes `payload` after its schema, if there is one, or `absent` in its place.
fn wrapped(schema: &str, payload: Payload<'_>, absent: &[u8], out: &mut Vec<u8>) -> Printed {
    match payload {
        Some(write) => {
            out.extend_from_slice(schema.as_bytes());
            write(out)?;
            out.extend((!schema.is_empty()).then_some(b'}'));
        }
        None => out.extend_from_slice(absent),
    }
    Ok(())
}

fn labelled(label: &str, number: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(label.as_bytes());
    integer(number, out);
}

/// 0 for what has no commit.
fn micros(transaction: &Transaction) -> i64 {
    if transaction.commit_lsn == Lsn(0) { 0 } else { transaction.commit_time.unix_micros() }
}

fn times(transaction: &Transaction, out: &mut Vec<u8>) {
    let micros = micros(transaction);
    labelled(r#","ts_ms":"#, micros.div_euclid(1000), out);
    labelled(r#","ts_us":"#, micros, out);
    labelled(r#","ts_ns":"#, micros.saturating_mul(1000), out);
}

pub(super) fn build(given: &FormatOptions, session: Arc<Session>) -> Result<Format, OptionError> {
    let options = Options::parse(given)?;
    let (version, prefix) = (env!("CARGO_PKG_VERSION"), &options.topics.prefix);
    let source = format!(r#","source":{{"version":"walrow-{version}","connector":"postgresql","name":"{prefix}""#);
    let schemas = options.schemas.then(Schemas::of_messages);
    let messages = Topic::new(options.topics.message.clone(), [b"", b""], schemas, &session);
    let request = Request { messages: !options.skipped.contains(&b'm'), ..Request::default() };
    let debezium = Arc::new(Debezium { session, options, source, messages, warnings: request.warnings.clone() });
    Ok(Format::new(request, Arc::clone(&debezium), debezium))
}

impl Debezium {
    fn record(&self, about: Subject<'_>, part: u8, key: Payload<'_>, value: Payload<'_>, out: &mut Output) -> Printed {
        let Topic { name, address, schemas, .. } = about.topic;
        if out.layout.is_routed {
            wrapped(&schemas.value, value, b"", out.begin(about.lsn))?;
            out.end_with(Route { address, position: about.position, part }, |line| {
                wrapped(&schemas.key, key, b"", line)
            })
        } else if self.options.include_keys {
            out.message(about.lsn, |line| {
                put([br#"{"topic":""#, name.as_bytes(), br#"","key":"#], line);
                wrapped(&schemas.key, key, b"null", line)?;
                line.extend_from_slice(br#","value":"#);
                wrapped(&schemas.value, value, b"null", line)?;
                line.push(b'}');
                Ok(())
            })
        } else if value.is_some() {
            out.message(about.lsn, |line| wrapped(&schemas.value, value, b"", line))
        } else {
            Ok(())
        }
    }

    /// The members `source` and `transaction`.
    fn provenance(&self, Subject { transaction, topic, lsn, .. }: Subject<'_>, out: &mut Vec<u8>) {
        out.extend_from_slice(self.source.as_bytes());
        times(transaction, out);
        let is_snapshot = transaction.snapshot_row.is_some();
        out.extend_from_slice(if is_snapshot { br#","snapshot":"true""# } else { br#","snapshot":"false""# });
        out.extend_from_slice(topic.source.as_bytes());
        let has_commit = transaction.commit_lsn != Lsn(0);
        labelled(r#","sequence":"[\""#, if has_commit { transaction.commit_lsn.0 } else { lsn.0 }, out);
        labelled(r#"\",\""#, if is_snapshot { 0 } else { lsn.0 }, out);
        out.extend_from_slice(br#"\"]","txId":"#);
        if has_commit && !is_snapshot {
            integer(transaction.xid.0, out)
        } else {
            out.extend_from_slice(b"null")
        }
        labelled(r#","lsn":"#, lsn.0, out);
        out.extend_from_slice(br#","xmin":null,"origin":"#);
        match transaction.origin.as_ref().and_then(|origin| Some((origin.name.as_ref()?, origin.lsn))) {
            Some((name, lsn)) => {
                self.session.json_string(name, out);
                labelled(r#","origin_lsn":"#, lsn.0, out);
            }
            None => out.extend_from_slice(br#"null,"origin_lsn":null"#),
        }
        out.extend_from_slice(br#"},"transaction":null"#);
    }

    /// A record with the envelope, and after a delete its tombstone.
    fn change(&self, about: Subject<'_>, shape: &Shape, op: u8, rows: Images<'_>, out: &mut Output) -> Printed {
        let [before, after] = rows;
        // An interrupted snapshot's rows are taken back by a truncate, which must not go missing.
        if self.options.skipped.contains(&op) && about.transaction.snapshot_row.is_none() {
            return Ok(());
        }
        let keyed = after.or(before).filter(|_| shape.has_key());
        let key = keyed.map(|image| move |out: &mut Vec<u8>| shape.key(self, image, out));
        let key: Payload<'_> = key.as_ref().map(|key| key as _);
        let value = |out: &mut Vec<u8>| {
            out.extend_from_slice(br#"{"before":"#);
            shape.row(self, before, true, out)?;
            out.extend_from_slice(br#","after":"#);
            shape.row(self, after, false, out)?;
            self.provenance(about, out);
            out.extend_from_slice(br#","op":""#);
            out.extend([op, b'"']);
            times(about.transaction, out);
            out.push(b'}');
            Ok(())
        };
        // A changed key gives a delete, its tombstone and a create, in that order.
        self.record(about, if op == b'd' { 0 } else { 2 }, key, Some(&value), out)?;
        if op == b'd' && key.is_some() && self.options.tombstones {
            self.record(about, 1, key, None, out)?;
        }
        Ok(())
    }

    fn message(&self, transaction: &Transaction, message: Message<'_>, out: &mut Output) -> Printed {
        // Its LSN is its record's end, where the next change may start.
        let position = Position::new(transaction, Lsn(message.lsn.0 - 1), 0);
        let about = Subject { transaction, topic: &self.messages, lsn: message.lsn, position };
        let prefix = |out: &mut Vec<u8>| {
            out.extend_from_slice(br#"{"prefix":"#);
            self.session.json_string(message.prefix, out);
        };
        let key = |out: &mut Vec<u8>| {
            prefix(out);
            out.push(b'}');
            Ok(())
        };
        let value = |out: &mut Vec<u8>| {
            labelled(r#"{"op":"m","ts_ms":"#, micros(transaction).div_euclid(1000), out);
            self.provenance(about, out);
            out.extend_from_slice(br#","message":"#);
            prefix(out);
            out.extend_from_slice(br#","content":"#);
            value::base64(message.content, out);
            out.extend_from_slice(b"}}");
            Ok(())
        };
        self.record(about, 0, Some(&key), Some(&value), out)
    }
}

impl Describe for Debezium {
    fn prepare(&self, relation: &Relation, view: &View<'_>) -> Result<Prepared, PrintError> {
        Ok(Box::new(Shape::new(self, relation, view)))
    }
}

impl Encoder for Debezium {
    fn row(&self, transaction: &Transaction, table: &Table, change: &RowChange<'_>, out: &mut Output) -> Printed {
        let shape = table.prepared::<Shape>();
        let position = Position::new(transaction, change.lsn, change.index);
        let about = Subject { transaction, topic: &shape.topic, lsn: change.lsn, position };
        let before = change.old.map(|row| Image { row, earlier: None });
        let after = change.new.map(|row| Image { row, earlier: change.old });
        let op = match (change.action, change.old.zip(change.new)) {
            (Action::Insert, _) if transaction.snapshot_row.is_some() => b'r',
            (Action::Insert, _) => b'c',
            (Action::Delete, _) => {
                if before.is_none() {
                    shape.warn_of_anonymous_delete(self);
                }
                b'd'
            }
            (Action::Update, Some((old, new))) if shape.is_key_changed(old, new)? => {
                self.change(about, shape, b'd', [before, None], out)?;
                return self.change(about, shape, b'c', [None, after], out);
            }
            (Action::Update, _) => b'u',
        };
        self.change(about, shape, op, [before, after], out)
    }
}

impl Writer for Arc<Debezium> {
    fn event(&mut self, transaction: &Transaction, event: Event<'_>, out: &mut Output) -> Printed {
        match event {
            Event::Truncate(truncate) => truncate.tables.iter().zip(0..).try_for_each(|(table, index)| {
                let (shape, position) = (table.prepared::<Shape>(), Position::new(transaction, truncate.lsn, index));
                let about = Subject { transaction, topic: &shape.topic, lsn: truncate.lsn, position };
                self.change(about, shape, b't', [None, None], out)
            }),
            Event::Message(message) => self.message(transaction, message, out),
            Event::BeginPrepare | Event::CommitPrepared | Event::RollbackPrepared { .. } => Err(PrintError::new(
                "Debezium's records cannot say that a transaction is only prepared",
                "leave out --two-phase",
            )),
            _ => Ok(()),
        }
    }
}
