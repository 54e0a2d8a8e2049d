//! What contrib/test_decoding prints. It converts nothing: the text is in the database's encoding.

use std::sync::Arc;

use super::{FormatOptions, Label, OptionError, RowsLeft, integer, put};
use crate::base::{Lsn, Oid, Out, Set, VecWriter, Xid};
use crate::catalog::{Class, Column, Relation, View};
use crate::output::{Describe, EncodedRows, Encoder, Format, Origins, Output, Printed, Request, Writer};
use crate::rows::{Datum, Event, Message, Prepared, PrintError, Row, RowChange, Table, Transaction, Truncate, Value};
use crate::tuple::Tuple;
use crate::types::{Context, Form, Session, boolean_word, digits, escape, type_name};

const KNOWN: &str =
    "include-xids, include-timestamp, skip-empty-xacts, only-local, include-rewrites, stream-changes, force-binary";

struct TestDecoding {
    session: Arc<Session>,
    /// Whether a table can be WITH OIDS.
    shows_oids: bool,
    include_xids: bool,
    include_timestamp: bool,
    skip_empty: bool,
}

/// Writes the lines around the rows.
struct Lines {
    plugin: Arc<TestDecoding>,
    /// Whether the current transaction or streamed block has had its opening line.
    is_opened: bool,
    /// The streamed transactions of which a block had one.
    streamed: Set<Xid>,
}

struct Names {
    /// `table schema.name: INSERT:`, by [`Action`](crate::Action).
    headings: [Label; 3],
    /// ` name[type]:`
    columns: Vec<(Label, Literal)>,
}

/// It goes by the column's own type, so a domain over an integer is quoted.
#[derive(Clone, Copy)]
enum Literal {
    Int4,
    Int8,
    Number,
    Boolean,
    Bits,
    Text,
    /// Quoted, with no quote of its own.
    Plain,
    Quoted,
}

impl Literal {
    fn of(column: &Column) -> Self {
        match (column.type_oid().0, column.data_type.form()) {
            (23, Form::Int4) => Self::Int4,
            (20, Form::Int8) => Self::Int8,
            (20 | 21 | 23 | 26 | 700 | 701 | 1700, _) => Self::Number,
            (16, _) => Self::Boolean,
            (1560 | 1562, _) => Self::Bits,
            (_, Form::Text) => Self::Text,
            (_, form) if form == Form::Hex || column.data_type.is_plain() => Self::Plain,
            _ => Self::Quoted,
        }
    }

    #[inline(always)]
    fn print(self, datum: Datum<'_>, out: &mut impl Out) -> Printed {
        match self {
            Self::Int4 if let Some(&bytes) = datum.stored().first_chunk() => {
                digits::signed(i32::from_le_bytes(bytes), out)
            }
            Self::Int8 if let Some(&bytes) = datum.stored().first_chunk() => {
                digits::signed(i64::from_le_bytes(bytes), out)
            }
            Self::Int4 | Self::Int8 | Self::Number => datum.other_text(out)?,
            Self::Boolean => boolean_word(datum.stored() != [0], out),
            Self::Text => {
                out.push(b'\'');
                escape::with_doubled_apostrophes(datum.stored(), out);
                out.push(b'\'');
            }
            Self::Bits | Self::Plain | Self::Quoted => {
                if let Self::Bits = self {
                    out.push(b'B');
                }
                out.push(b'\'');
                let start = out.len();
                datum.other_text(out)?;
                if !matches!(self, Self::Plain) {
                    out.lend(|out| escape::double_apostrophes(out, start));
                }
                out.push(b'\'');
            }
        }
        Ok(())
    }
}

pub(super) fn build(options: &FormatOptions, session: Arc<Session>) -> Result<Format, OptionError> {
    let skips_prepare = |gid: &[u8]| memchr::memmem::find(gid, b"_nodecode").is_some();
    let mut request = Request { messages: true, skips_prepare: Some(skips_prepare), ..Request::default() };
    // Before 11, the server decodes the rows of a rewrite like any others.
    request.rewrites = !session.major().since(11);
    let mut plugin = TestDecoding {
        shows_oids: !session.major().since(12),
        session,
        include_xids: true,
        include_timestamp: false,
        skip_empty: false,
    };
    for option in options.iter() {
        match option.name {
            "include-xids" => plugin.include_xids = option.boolean(true)?,
            "include-timestamp" => plugin.include_timestamp = option.boolean(true)?,
            "skip-empty-xacts" => plugin.skip_empty = option.boolean(true)?,
            "only-local" => request.skipped_origins = Origins::all_if(option.boolean(true)?),
            // The plugin ignores these three when they have no value.
            "include-rewrites" => request.rewrites = option.boolean(request.rewrites)?,
            "stream-changes" => request.streaming = option.boolean(request.streaming)?,
            "force-binary" => _ = option.boolean(false)?,
            _ => return Err(option.unknown(KNOWN)),
        }
    }
    let plugin = Arc::new(plugin);
    Ok(Format::new(request, Arc::clone(&plugin), Lines { plugin, is_opened: false, streamed: Set::default() }))
}

impl TestDecoding {
    #[inline(always)]
    fn xid(&self, (before, xid): (&str, Xid), out: &mut impl Out) {
        if self.include_xids {
            out.extend_from_slice(before.as_bytes());
            digits::unsigned(xid.0, out);
        }
    }

    /// `text` and the xid after its label, with the time if the line ends a transaction.
    #[inline(always)]
    fn line(&self, lsn: Lsn, text: &str, xid: (&str, Xid), ends: Option<&Transaction>, out: &mut Output) -> Printed {
        let line = out.begin(lsn);
        line.extend_from_slice(text.as_bytes());
        self.xid(xid, line);
        ends.inspect(|transaction| self.timestamp(transaction, line));
        out.end()
    }

    fn timestamp(&self, transaction: &Transaction, out: &mut Vec<u8>) {
        if self.include_timestamp {
            out.extend_from_slice(b" (at ");
            self.session.timestamptz_iso(transaction.commit_time, out);
            out.push(b')');
        }
    }

    fn two_phase_line(&self, text: &str, transaction: &Transaction, out: &mut Output) -> Printed {
        let line = out.begin(transaction.end_lsn);
        line.extend_from_slice(text.as_bytes());
        escape::literal(&transaction.gid, line);
        self.xid((", txid ", transaction.xid), line);
        self.timestamp(transaction, line);
        out.end()
    }

    /// What stands for a change of a streamed transaction.
    fn streamed_line(&self, lsn: Lsn, what: &str, transaction: &Transaction, out: &mut Output) -> Printed {
        let line = out.begin(lsn);
        line.extend_from_slice(what.as_bytes());
        line.extend_from_slice(if self.include_xids { b"" } else { b" transaction" });
        self.xid((" TXN ", transaction.xid), line);
        out.end()
    }

    fn truncate(&self, truncate: &Truncate, out: &mut Vec<u8>) {
        for (index, relation) in truncate.relations().enumerate() {
            out.extend_from_slice(if index == 0 { b"table " } else { b", " });
            out.extend(self.session.quoted_name(&[relation.schema(), relation.name()]));
        }
        out.extend_from_slice(match (truncate.restart_identity, truncate.cascade) {
            (false, false) => b": TRUNCATE: (no-flags)",
            (true, false) => b": TRUNCATE: restart_seqs",
            (false, true) => b": TRUNCATE: cascade",
            (true, true) => b": TRUNCATE: restart_seqs cascade",
        });
    }
}

fn message(message: Message<'_>, is_streamed: bool, out: &mut Vec<u8>) {
    let start: &[u8] = if is_streamed { b"streaming message" } else { b"message" };
    put([start, b": transactional: ", &[b'0' + u8::from(message.transactional)]], out);
    put([b" prefix: ", message.prefix, b", sz: "], out);
    integer(message.content.len(), out);
    if !is_streamed {
        put([b" content:", message.content], out);
    }
}

#[inline(always)]
fn columns(names: &Names, row: Row<'_>, is_old: bool, out: &mut impl Out) -> Printed {
    for ((label, literal), value) in names.columns.iter().zip(row.values()) {
        if is_old && matches!(value, Value::Null | Value::Unknown) {
            continue;
        }
        label.append_to(out);
        match value {
            Value::Datum(datum) => literal.print(datum, out)?,
            Value::Null => out.put(b"null"),
            Value::Unchanged | Value::Unknown => out.extend_from_slice(b"unchanged-toast-datum"),
        }
    }
    Ok(())
}

#[cold]
fn row_oid(oid: Option<Oid>, out: &mut Vec<u8>) {
    out.extend(oid.map(|oid| format!(" oid[oid]:{oid}")).unwrap_or_default().bytes());
}

#[inline(never)]
fn old_columns(names: &Names, (oid, old): (Option<Oid>, Row<'_>), has_new: bool, out: &mut Vec<u8>) -> Printed {
    out.extend_from_slice(if has_new { b" old-key:" } else { b"" });
    if oid.is_some() {
        row_oid(oid, out);
    }
    columns(names, old, true, out)?;
    out.extend_from_slice(if has_new { b" new-tuple:" } else { b"" });
    Ok(())
}

impl Describe for TestDecoding {
    fn prepare(&self, relation: &Relation, view: &View<'_>) -> Result<Prepared, PrintError> {
        let rewritten =
            Some(relation.class.relrewrite).filter(|&oid| oid != Oid::INVALID).and_then(|oid| view.get::<Class>(oid));
        let rewritten = rewritten.filter(|_| self.session.major().since(11));
        let name = rewritten.map_or(relation.name(), |class| &class.relname);
        let name = self.session.quoted_name(&[relation.schema(), name]);
        let headings =
            [b"INSERT:", b"UPDATE:", b"DELETE:"].map(|action| [b"table ", &name[..], b": ", action].concat().into());
        let context = Context { session: &self.session, lookup: view };
        let mut columns = Vec::with_capacity(relation.columns.len());
        for column in &relation.columns {
            let mut label = Vec::with_capacity(32);
            label.push(b' ');
            self.session.quote_identifier(column.name(), &mut label);
            label.push(b'[');
            type_name(column.type_oid(), None, &context, &mut label)?;
            label.extend_from_slice(b"]:");
            columns.push((label.into(), Literal::of(column)));
        }
        Ok(Box::new(Names { headings, columns }))
    }
}

impl Encoder for TestDecoding {
    fn row(&self, transaction: &Transaction, table: &Table, change: &RowChange<'_>, out: &mut Output) -> Printed {
        if transaction.is_streamed {
            return self.streamed_line(change.lsn, "streaming change for", transaction, out);
        }
        let (names, mut line) = (table.prepared::<Names>(), VecWriter::new(out.begin(change.lsn)));
        names.headings[change.action as usize].append_to(&mut line);
        let oid = self.shows_oids.then(|| Tuple(change.tuple).oid()).flatten();
        if let Some(old) = change.old {
            line.lend(|line| old_columns(names, (oid, old), change.new.is_some(), line))?;
        }
        if oid.is_some() && change.new.is_some() {
            line.lend(|line| row_oid(oid, line));
        }
        match change.new {
            Some(new) => columns(names, new, false, &mut line)?,
            None if change.old.is_none() => line.extend_from_slice(b" (no-tuple-data)"),
            None => {}
        }
        drop(line);
        out.end()
    }
}

impl Lines {
    /// Prints the opening line, unless that has been done.
    #[inline(always)]
    fn open(&mut self, transaction: &Transaction, lsn: Lsn, out: &mut Output) -> Printed {
        if std::mem::replace(&mut self.is_opened, true) {
            Ok(())
        } else if transaction.is_streamed {
            self.streamed.insert(transaction.xid);
            self.plugin.line(lsn, "opening a streamed block for transaction", (" TXN ", transaction.xid), None, out)
        } else {
            self.plugin.line(lsn, "BEGIN", (" ", transaction.xid), None, out)
        }
    }
}

impl Writer for Lines {
    fn before_rows<'a>(&mut self, transaction: &Transaction, rows: &EncodedRows<'a>, out: &mut Output) -> RowsLeft<'a> {
        self.open(transaction, Lsn(0), out).map(|()| rows.bytes)
    }

    fn event(&mut self, transaction: &Transaction, event: Event<'_>, out: &mut Output) -> Printed {
        let (xid, end, ends) = (transaction.xid, transaction.end_lsn, Some(transaction));
        let was_streamed = |streamed: &mut Set<Xid>| streamed.remove(&xid);
        match event {
            Event::Begin | Event::BeginPrepare | Event::StreamStart { .. } => {
                self.is_opened = false;
                let lsn = if let Event::StreamStart { lsn, .. } = event { lsn } else { transaction.begin_lsn };
                if self.plugin.skip_empty { Ok(()) } else { self.open(transaction, lsn, out) }
            }
            Event::Truncate(truncate) if self.plugin.session.major().since(11) => {
                self.open(transaction, Lsn(0), out)?;
                if transaction.is_streamed {
                    return self.plugin.streamed_line(truncate.lsn, "streaming truncate for", transaction, out);
                }
                self.plugin.truncate(truncate, out.begin(truncate.lsn));
                out.end()
            }
            Event::Message(content) => {
                // Before 17, a message does not count against skip-empty-xacts.
                if content.transactional && self.plugin.session.major().since(17) {
                    self.open(transaction, Lsn(0), out)?;
                }
                message(content, transaction.is_streamed, out.begin(content.lsn));
                out.end()
            }
            Event::Commit if self.is_opened => self.plugin.line(end, "COMMIT", (" ", xid), ends, out),
            Event::Prepare if self.is_opened => self.plugin.two_phase_line("PREPARE TRANSACTION ", transaction, out),
            Event::CommitPrepared => self.plugin.two_phase_line("COMMIT PREPARED ", transaction, out),
            Event::RollbackPrepared { .. } => self.plugin.two_phase_line("ROLLBACK PREPARED ", transaction, out),
            Event::StreamStop { lsn } if self.is_opened => {
                self.plugin.line(lsn, "closing a streamed block for transaction", (" TXN ", xid), None, out)
            }
            Event::StreamAbort { xid: aborted } => {
                let is_shown =
                    if aborted == xid { was_streamed(&mut self.streamed) } else { self.streamed.contains(&xid) };
                let text = "aborting streamed (sub)transaction";
                if is_shown { self.plugin.line(end, text, (" TXN ", aborted), None, out) } else { Ok(()) }
            }
            Event::StreamCommit if was_streamed(&mut self.streamed) => {
                self.plugin.line(end, "committing streamed transaction", (" TXN ", xid), ends, out)
            }
            Event::StreamPrepare if was_streamed(&mut self.streamed) => {
                let label = if self.plugin.include_xids { "TXN " } else { "" };
                self.plugin.two_phase_line(&format!("preparing streamed transaction {label}"), transaction, out)
            }
            _ => Ok(()),
        }
    }
}
