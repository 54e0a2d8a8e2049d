//! What wal2json 2.5 prints, in the database's encoding. docs/wal2json.md lists where this differs on purpose.
//!
//! Invariant: every message is valid JSON, or under `write-in-chunks` a piece of a document that is.

mod columns;
mod options;
mod version1;
mod version2;

use std::marker::PhantomData;
use std::sync::{Arc, Mutex};

use super::{FormatOptions, OptionError};
use crate::base::{Oid, Set, lock};
use crate::catalog::{Relation, View};
use crate::output::{Describe, Encoder, Format, Origins, Output, Printed, Request, Warnings, Writer};
use crate::rows::{Action, Prepared, PrintError, RowChange, Table, Transaction};
use crate::types::{Encoding, Session, escape};
use columns::{Columns, Description, Literal, identity_row, string};
use options::Options;
use version1::Version1;
use version2::Version2;

pub(super) fn build(options: &FormatOptions, session: Arc<Session>) -> Result<Format, OptionError> {
    fn assemble<V: Version>(request: Request, plugin: Arc<Plugin>) -> Format {
        Format::new(request, Arc::new(Rows::<V>(Arc::clone(&plugin), PhantomData)), V::new(plugin))
    }
    let options = Options::parse(options, &session)?;
    let skipped_origins = Origins::These(options.filter_origins.clone());
    // The plugin has no messages for two-phase decoding.
    let request = Request { messages: true, skipped_origins, skips_prepare: Some(|_| true), ..Request::default() };
    let plugin =
        Arc::new(Plugin { options, session, unidentified: Mutex::default(), warnings: request.warnings.clone() });
    let assemble = if plugin.options.is_version_2 { assemble::<Version2> } else { assemble::<Version1> };
    Ok(assemble(request, plugin))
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
        escape::json_bytea(bytes, out);
    }
}

fn origin_id(transaction: &Transaction) -> u16 {
    transaction.origin.as_ref().map_or(0, |origin| origin.id)
}

/// One format version: its events, and what is left to do for a row once the filters have been applied.
trait Version: Writer + Sync + 'static {
    /// What all rows of a table share. A table that is filtered out is prepared as `None`.
    type Text: Send + Sync + 'static;

    fn new(plugin: Arc<Plugin>) -> Self;

    fn prepare(plugin: &Plugin, relation: &Relation, columns: &Columns) -> Self::Text;

    fn row(plugin: &Plugin, of: &Transaction, text: &Self::Text, change: &RowChange<'_>, out: &mut Output) -> Printed;
}

struct Rows<V>(Arc<Plugin>, PhantomData<V>);

impl<V: Version> Describe for Rows<V> {
    fn prepare(&self, relation: &Relation, view: &View<'_>) -> Result<Prepared, PrintError> {
        let Plugin { options, session, .. } = &*self.0;
        let columns = options.wants_table(relation).then(|| Columns::new(relation, options, view, session));
        Ok(Box::new(columns.transpose()?.map(|columns| V::prepare(&self.0, relation, &columns))))
    }
}

impl<V: Version> Encoder for Rows<V> {
    fn row(&self, transaction: &Transaction, table: &Table, change: &RowChange<'_>, out: &mut Output) -> Printed {
        let (plugin, relation) = (&*self.0, &table.relation);
        let text = table.prepared::<Option<V::Text>>().as_ref().filter(|_| plugin.options.wants_action(change.action));
        let Some(text) = text else { return Ok(()) };
        if change.action == Action::Insert || relation.has_full_identity() || !relation.identity_key.is_empty() {
            return V::row(plugin, transaction, text, change, out);
        }
        if lock(&plugin.unidentified).insert(relation.oid()) {
            plugin.warnings.add(format!(
                "table {relation} has no replica identity, so this format leaves out its updates and deletes; use \
                 --old-rows to get them"
            ));
        }
        Ok(())
    }
}
