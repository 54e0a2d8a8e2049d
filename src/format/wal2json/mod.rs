//! What wal2json 2.5 prints, in the database's encoding. docs/wal2json.md lists where this differs on purpose.
//!
//! Invariant: every message is valid JSON, or under `write-in-chunks` a piece of a document that is.

mod columns;
mod defaults;
mod options;
mod version1;
mod version2;

use std::sync::{Arc, Mutex, PoisonError};

use super::{EncodedRows, Format, FormatOptions, Needs, OptionError, Output, Printed, Warnings};
use crate::base::{Oid, Set};
use crate::catalog::{Relation, View};
use crate::rows::{Action, Event, Prepared, PrintError, RowChange, Table, Transaction};
use crate::types::{Encoding, Session, escape};
use crate::wal::OriginId;
use columns::Columns;
use options::Options;

pub(super) fn build(options: &FormatOptions, session: Arc<Session>) -> Result<Box<dyn Format>, OptionError> {
    let plugin = Plugin {
        options: Options::parse(options, &session)?,
        session,
        unidentified: Mutex::default(),
        warnings: Warnings::default(),
    };
    Ok(if plugin.options.is_version_2 {
        Box::new(Wal2json { plugin, version: version2::Version2 })
    } else {
        Box::new(Wal2json { plugin, version: version1::Version1::default() })
    })
}

/// What every part of the format consults.
struct Plugin {
    options: Options,
    session: Arc<Session>,
    /// The tables whose updates or deletes were left out for want of a replica identity.
    unidentified: Mutex<Set<Oid>>,
    warnings: Warnings,
}

impl Plugin {
    /// A message's prefix or content. Bytes that a UTF-8 database could not hold as text are written as a `bytea` is.
    fn message_text(&self, bytes: &[u8], out: &mut Vec<u8>) {
        if self.session.encoding() != Encoding::UTF8 || str::from_utf8(bytes).is_ok() {
            return escape::json_quoted(bytes, out);
        }
        out.extend_from_slice(br#""\\x"#);
        escape::hex(bytes, out);
        out.push(b'"');
    }
}

fn origin_id(transaction: &Transaction) -> u16 {
    transaction.origin.as_ref().map_or(0, |origin| origin.id)
}

/// One format version: the part of [`Format`] that is left once the filters have been applied.
trait Version: Send + Sync {
    /// What all rows of a table share. A table that is filtered out is prepared as `None`.
    type Text: Send + Sync + 'static;

    fn prepare(plugin: &Plugin, relation: &Relation, columns: &Columns) -> Self::Text;

    fn row(
        plugin: &Plugin,
        transaction: &Transaction,
        text: &Self::Text,
        change: &RowChange<'_>,
        out: &mut Output,
    ) -> Printed;

    fn before_rows<'a>(&mut self, _: &Plugin, run: &EncodedRows<'a>, _: &mut Output) -> Result<&'a [u8], PrintError> {
        Ok(run.bytes)
    }

    fn event(&mut self, plugin: &Plugin, transaction: &Transaction, event: Event<'_>, out: &mut Output) -> Printed;
}

struct Wal2json<V> {
    plugin: Plugin,
    version: V,
}

impl<V: Version> Format for Wal2json<V> {
    fn needs(&self) -> Needs {
        Needs { messages: true, ..Needs::default() }
    }

    fn skips_origin(&self, origin: OriginId) -> bool {
        origin.0 != 0 && self.plugin.options.filter_origins.contains(&origin.0)
    }

    /// The plugin has no messages for two-phase decoding.
    fn skips_prepare(&self, _gid: &[u8]) -> bool {
        true
    }

    fn prepare(&self, relation: &Relation, view: &View<'_>) -> Result<Prepared, PrintError> {
        let Plugin { options, session, .. } = &self.plugin;
        let columns = options.wants_table(relation).then(|| Columns::new(relation, options, view, session));
        Ok(Box::new(columns.transpose()?.map(|columns| V::prepare(&self.plugin, relation, &columns))))
    }

    fn row(&self, transaction: &Transaction, table: &Table, change: &RowChange<'_>, out: &mut Output) -> Printed {
        let (plugin, relation) = (&self.plugin, &table.relation);
        let text = table.prepared::<Option<V::Text>>().as_ref().filter(|_| plugin.options.wants_action(change.action));
        let Some(text) = text else { return Ok(()) };
        if change.action == Action::Insert || relation.has_full_identity() || !relation.identity_key.is_empty() {
            return V::row(plugin, transaction, text, change, out);
        }
        if plugin.unidentified.lock().unwrap_or_else(PoisonError::into_inner).insert(relation.oid()) {
            plugin.warnings.add(format!(
                "table {relation} has no replica identity, so this format leaves out its updates and deletes; use \
                 --old-rows to get them"
            ));
        }
        Ok(())
    }

    fn warnings(&self) -> Option<&Warnings> {
        Some(&self.plugin.warnings)
    }

    fn follows_freely(&mut self, _: &Transaction, _: &EncodedRows<'_>) -> bool {
        true
    }

    fn before_rows<'a>(
        &mut self,
        _: &Transaction,
        run: &EncodedRows<'a>,
        out: &mut Output,
    ) -> Result<&'a [u8], PrintError> {
        self.version.before_rows(&self.plugin, run, out)
    }

    fn event(&mut self, transaction: &Transaction, event: Event<'_>, out: &mut Output) -> Printed {
        match event {
            Event::Message(message) if !self.plugin.options.wants_message(message.prefix) => Ok(()),
            _ => self.version.event(&self.plugin, transaction, event, out),
        }
    }
}
