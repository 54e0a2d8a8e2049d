//! What pgoutput sends: the logical replication protocol, versions 1 to 4, as the WAL's own major speaks it.
//!
//! Each message is begun with the LSN that a walsender would give it, so the output can be served as it is.
//!
//! PostgreSQL's counterparts: replication/pgoutput/pgoutput.c and replication/logical/proto.c.

mod message;
mod options;
mod publication;
mod schema;
mod table;

use std::sync::Arc;

use self::message::{Fields, NO_LSN};
use self::options::{Options, Streaming};
use self::publication::{Coverage, Selection};
use self::schema::Schemas;
use self::table::Published;
use super::{FormatOptions, OptionError, RowsLeft};
use crate::base::{Lsn, Oid, Xid};
use crate::catalog::{Publication, Relation, View};
use crate::output::{
    Describe, EncodedRows, Encoder, Format, Messages, Origins, Output, Printed, Request, Warnings, Writer,
};
use crate::rows::{Event, Message, Prepared, PrintError, RowChange, Table, Transaction, Truncate};
use crate::types::Session;
use crate::wal::Invalidation;

struct Pgoutput {
    session: Arc<Session>,
    options: Options,
    every_table: Publication,
    warnings: Warnings,
}

/// Writes all messages but those for rows.
struct Protocol {
    session: Arc<Session>,
    streaming: Streaming,
    schemas: Schemas,
    /// From 15, Begin waits for something to send.
    is_begin_due: bool,
}

#[inline]
fn published(table: &Table) -> Option<&Published> {
    table.prepared::<Option<Published>>().as_ref()
}

/// The xid that a message of the subtransaction `xid` carries.
#[inline]
fn streamed(transaction: &Transaction, xid: Xid) -> Option<Xid> {
    transaction.is_streamed.then_some(xid)
}

/// Where and when a transaction was committed or prepared.
#[inline]
fn ending<'a>(fields: Fields<'a>, transaction: &Transaction) -> Fields<'a> {
    fields.lsn(transaction.commit_lsn).lsn(transaction.end_lsn).time(transaction.commit_time)
}

pub(super) fn build(options: &FormatOptions, session: Arc<Session>) -> Result<Format, OptionError> {
    let options @ Options { messages, two_phase, streaming, binary, only_local, .. } =
        Options::parse(options, &session)?;
    let request = Request {
        streaming: streaming != Streaming::Off,
        two_phase,
        skips_prepare: if session.major().since(15) { None } else { Some(|_| true) },
        skipped_origins: Origins::all_if(only_local),
        messages,
        invalidations: true,
        binary_values: binary,
        ..Request::default()
    };
    let protocol =
        Protocol { session: Arc::clone(&session), streaming, schemas: Schemas::default(), is_begin_due: false };
    let (every_table, warnings) = (publication::every_table(), request.warnings.clone());
    Ok(Format::new(request, Arc::new(Pgoutput { session, options, every_table, warnings }), protocol))
}

impl Pgoutput {
    fn publications<'a>(&'a self, view: &View<'a>) -> Result<Vec<&'a Publication>, PrintError> {
        let Some(names) = &self.options.publications else { return Ok(vec![&self.every_table]) };
        let (existing, mut found) = (view.members::<Publication>(Oid::INVALID), Vec::new());
        for name in names {
            if let Some(publication) = existing.iter().find(|publication| *publication.pubname == **name) {
                found.push(*publication);
                continue;
            }
            const REMEDY: &str =
                "check the name, start after its creation, or leave out publication_names to get every table";
            let cause = format!("publication \"{}\" does not exist", String::from_utf8_lossy(name));
            if !self.session.major().since(18) {
                return Err(PrintError::new(format_args!("{cause} at this point of the WAL"), REMEDY));
            }
            self.warnings.add(format!("{cause} at some of the changes, and sends none of those; {REMEDY}"));
        }
        Ok(found)
    }
}

impl Protocol {
    /// A message of the `kind` that opens a transaction, and the Origin that follows it.
    #[inline]
    fn open(
        &self,
        kind: u8,
        transaction: &Transaction,
        lsn: Lsn,
        out: &mut Output,
        write: impl FnOnce(Fields<'_>) -> Result<Fields<'_>, PrintError>,
    ) -> Printed {
        let origin = transaction.origin.as_ref();
        write(Fields::begin(out, if origin.is_some() { NO_LSN } else { lsn }, kind, None))?;
        out.end()?;
        let Some((origin, name)) = origin.and_then(|origin| Some((origin, origin.name.as_ref()?))) else {
            return Ok(());
        };
        Fields::begin(out, lsn, b'O', None).lsn(origin.lsn).string(name, &self.session)?;
        out.end()
    }

    #[inline]
    fn begin_if_due(&mut self, transaction: &Transaction, lsn: Lsn, out: &mut Output) -> Printed {
        if !std::mem::take(&mut self.is_begin_due) {
            return Ok(());
        }
        self.open(b'B', transaction, lsn, out, |fields| {
            Ok(fields.lsn(transaction.commit_lsn).time(transaction.commit_time).xid(transaction.xid))
        })
    }

    /// What has to come before a change that the subtransaction `xid` made at the LSN `at`.
    #[inline]
    fn lead_in(&mut self, transaction: &Transaction, of: &Published, xid: Xid, at: Lsn, out: &mut Output) -> Printed {
        self.begin_if_due(transaction, at, out)?;
        self.schemas.send(&of.description, streamed(transaction, xid).map(|xid| (transaction.xid, xid)), out)
    }

    fn truncate(&mut self, transaction: &Transaction, truncate: &Truncate, out: &mut Output) -> Printed {
        let tables = truncate.tables.iter().filter_map(|table| published(table));
        let tables: Vec<_> = tables.filter(|table| table.sends_truncate).collect();
        if tables.is_empty() {
            return Ok(());
        }
        for table in &tables {
            // Before 14, the invalidation for the table's new file is logged only with the commit.
            if !self.session.major().since(14) {
                self.schemas.invalidate(table.oid);
            }
            self.lead_in(transaction, table, truncate.xid, truncate.lsn, out)?;
        }
        let flags = u8::from(truncate.cascade) | u8::from(truncate.restart_identity) << 1;
        let fields = Fields::begin(out, truncate.lsn, b'T', streamed(transaction, truncate.xid));
        tables.iter().fold(fields.int32(tables.len() as u32).byte(flags), |fields, table| fields.oid(table.oid));
        out.end()
    }

    fn message(&mut self, transaction: &Transaction, message: Message<'_>, out: &mut Output) -> Printed {
        if message.transactional {
            self.begin_if_due(transaction, message.lsn, out)?;
        }
        Fields::begin(out, message.lsn, b'M', streamed(transaction, transaction.xid))
            .byte(message.transactional.into())
            .lsn(message.lsn)
            .string(message.prefix, &self.session)?
            .int32(message.content.len() as u32)
            .bytes(message.content);
        out.end()
    }

    /// Prepare, Stream Prepare or Commit Prepared.
    fn phase(&self, kind: u8, transaction: &Transaction, out: &mut Output) -> Printed {
        let fields = Fields::begin(out, transaction.end_lsn, kind, None).byte(0);
        ending(fields, transaction).xid(transaction.xid).string(&transaction.gid, &self.session)?;
        out.end()
    }

    fn stream_abort(&mut self, transaction: &Transaction, aborted: Xid, out: &mut Output) -> Printed {
        if aborted == transaction.xid {
            self.schemas.end_stream(aborted, false);
        } else {
            self.schemas.abort_subtransaction(transaction.xid);
        }
        let fields = Fields::begin(out, transaction.end_lsn, b'A', Some(transaction.xid)).xid(aborted);
        if self.streaming == Streaming::Parallel {
            fields.lsn(transaction.end_lsn).time(transaction.commit_time);
        }
        out.end()
    }
}

impl Describe for Pgoutput {
    fn prepare(&self, relation: &Relation, view: &View<'_>) -> Result<Prepared, PrintError> {
        if !publication::is_publishable(&relation.class) {
            return Ok(Box::new(None::<Published>));
        }
        let source = relation.shows_rows_of.and_then(|table| view.get(table));
        let coverage =
            Coverage::of((source.unwrap_or(&relation.class), source.is_some()), &self.publications(view)?, view);
        Ok(Box::new(Published::new(relation, &coverage, self.options.binary, view, &self.session)?))
    }
}

impl Encoder for Pgoutput {
    fn row(&self, transaction: &Transaction, table: &Table, change: &RowChange<'_>, out: &mut Output) -> Printed {
        let Some(table) = published(table) else { return Ok(()) };
        if change.old.is_some() || change.new.is_some() {
            return table.row(change, streamed(transaction, change.xid), &self.session, out);
        }
        if table.is_first_keyless_delete() {
            let name = change.relation;
            self.warnings.add(format!(
                "deletes from {name} are left out where no old row was logged; pass --old-rows to get them"
            ));
        }
        Ok(())
    }
}

impl Writer for Protocol {
    fn memory(&self) -> Vec<u8> {
        self.schemas.memory()
    }

    fn recall(&mut self, memory: &[u8]) {
        // What is not recalled is only sent again.
        let _ = self.schemas.recall(memory);
    }

    fn before_rows<'a>(&mut self, transaction: &Transaction, rows: &EncodedRows<'a>, out: &mut Output) -> RowsLeft<'a> {
        if let Some(table) = published(rows.table) {
            // A filter may have left out the first rows.
            let first = Messages { bytes: rows.bytes, layout: out.layout }.next().and_then(|first| first.lsn);
            self.lead_in(transaction, table, rows.xid, first.unwrap_or(rows.lsn), out)?;
        }
        Ok(rows.bytes)
    }

    fn follows_freely(&mut self, transaction: &Transaction, rows: &EncodedRows<'_>) -> bool {
        !transaction.is_streamed && published(rows.table).is_some_and(|table| self.schemas.is_sent(&table.description))
    }

    fn event(&mut self, transaction: &Transaction, event: Event<'_>, out: &mut Output) -> Printed {
        let (xid, end) = (transaction.xid, transaction.end_lsn);
        match event {
            Event::Begin => {
                self.is_begin_due = true;
                let waits = self.session.major().since(15);
                if waits { Ok(()) } else { self.begin_if_due(transaction, transaction.begin_lsn, out) }
            }
            Event::Commit if std::mem::take(&mut self.is_begin_due) => Ok(()),
            Event::Commit => {
                ending(Fields::begin(out, end, b'C', None).byte(0), transaction);
                out.end()
            }
            Event::Truncate(truncate) => self.truncate(transaction, truncate, out),
            Event::Message(message) => self.message(transaction, message, out),
            Event::BeginPrepare => self.open(b'b', transaction, transaction.begin_lsn, out, |fields| {
                ending(fields, transaction).xid(xid).string(&transaction.gid, &self.session)
            }),
            Event::Prepare => self.phase(b'P', transaction, out),
            Event::CommitPrepared => self.phase(b'K', transaction, out),
            Event::RollbackPrepared { prepare_end, prepare_time } => {
                let fields = Fields::begin(out, end, b'r', None).byte(0).lsn(prepare_end).lsn(end).time(prepare_time);
                fields.time(transaction.commit_time).xid(xid).string(&transaction.gid, &self.session)?;
                out.end()
            }
            Event::StreamStart { lsn, is_first: true } => {
                self.open(b'S', transaction, lsn, out, |fields| Ok(fields.xid(xid).byte(1)))
            }
            Event::StreamStart { lsn, .. } => {
                Fields::begin(out, lsn, b'S', Some(xid)).byte(0);
                out.end()
            }
            Event::StreamStop { lsn } => {
                Fields::begin(out, lsn, b'E', None);
                out.end()
            }
            Event::StreamAbort { xid } => self.stream_abort(transaction, xid, out),
            Event::StreamCommit => {
                self.schemas.end_stream(xid, true);
                ending(Fields::begin(out, end, b'c', Some(xid)).byte(0), transaction);
                out.end()
            }
            Event::StreamPrepare => {
                self.schemas.end_stream(xid, false);
                self.phase(b'p', transaction, out)
            }
            _ => Ok(()),
        }
    }

    fn invalidate(&mut self, invalidation: Invalidation) {
        match (invalidation, self.session.major().0) {
            (Invalidation::Relation(Oid::INVALID), ..=14) => {}
            (Invalidation::Relation(oid), _) => self.schemas.invalidate(oid),
            (Invalidation::Namespace, 16..)
            | (Invalidation::Publication | Invalidation::PublicationMember, 15..=17) => {
                self.schemas.invalidate(Oid::INVALID);
            }
            _ => {}
        }
    }
}
