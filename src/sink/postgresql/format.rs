//! The replica's own format. Its encoder prints values as the `sql` format does, and its writer fills the backlog.

use std::sync::{Arc, Mutex};

use super::backlog::{Alteration, Backlog, Order};
use super::change::{Origin, write_fields, write_header};
use crate::base::lock;
use crate::catalog::{Relation, View};
use crate::format::sql::definition::{Outline, QualifiedName};
use crate::format::sql::syntax::{join, sql};
use crate::format::sql::{SqlTable, not_in_log};
use crate::format::{FormatMaker, OptionError, RowsLeft};
use crate::output::{Describe, EncodedRows, Encoder, Format, Layout, Output, Printed, Request, Writer};
use crate::rows::{Action, Event, Prepared, PrintError, Row, RowChange, SequenceValue, Table, Transaction, Value};
use crate::types::{Session, SettingError};

/// One version of a source table.
pub(super) struct SourceTable {
    pub outline: Outline,
    pub writer: SqlTable,
    /// The columns that find a row: those of a key that is unique after every change, or else all.
    pub finder: Vec<usize>,
    pub has_key: bool,
    /// Two versions with the same can have their changes applied together.
    pub signature: Vec<u8>,
}

pub(super) struct ReplicaFormat(pub Arc<Mutex<Backlog>>);

impl FormatMaker for ReplicaFormat {
    fn session(&self, asked: &Arc<Session>) -> Result<Arc<Session>, SettingError> {
        asked.portable().map(Arc::new)
    }

    fn build(&self, session: &Arc<Session>) -> Result<Format, OptionError> {
        lock(&self.0).set_encoding(session.encoding().name());
        let request =
            Request { is_replica: true, schema_changes: true, reports_missing_values: true, ..Request::default() };
        let writer = Feeder { backlog: Arc::clone(&self.0), session: Arc::clone(session), has_ordered: false };
        Ok(Format::new(request, Arc::new(Fields(Arc::clone(session))), writer))
    }

    fn layout(&self) -> Layout {
        Layout::default()
    }
}

struct Fields(Arc<Session>);

/// `None` for a materialized view, which the target can refresh itself, and for the source's own position as a replica.
fn source(table: &Table) -> Option<&Arc<SourceTable>> {
    table.prepared::<Option<Arc<SourceTable>>>().as_ref()
}

fn origin(transaction: &Transaction) -> Origin {
    Origin { xid: transaction.xid, commit: transaction.commit_lsn }
}

impl Describe for Fields {
    fn prepare(&self, relation: &Relation, view: &View<'_>) -> Result<Prepared, PrintError> {
        if relation.class.relkind == b'm' || (relation.schema(), relation.name()) == (b"walrow", b"position") {
            return Ok(Box::new(None::<Arc<SourceTable>>));
        }
        let (outline, writer) =
            (Outline::new(relation, view, &self.0)?, SqlTable::new(relation, |_| true, view, &self.0)?);
        let has_key =
            !relation.identity_key.is_empty() || !relation.primary_key.is_empty() && !outline.is_key_deferrable;
        let finder = if has_key { relation.key().to_vec() } else { Vec::from_iter(0..relation.columns.len()) };
        let columns = join(writer.columns.iter().map(|column| sql!(column.name, " ", column.base_type)), ",");
        let signature = sql!(writer.name, columns, format!("{has_key}{finder:?}"));
        Ok(Box::new(Some(Arc::new(SourceTable { outline, writer, finder, has_key, signature }))))
    }
}

impl Encoder for Fields {
    fn row(&self, transaction: &Transaction, table: &Table, change: &RowChange<'_>, out: &mut Output) -> Printed {
        let Some(SourceTable { writer, finder, has_key, .. }) = source(table).map(|it| &**it) else { return Ok(()) };
        // An update logs no old key if the key stays the same.
        let has_same_key = *has_key && !change.relation.has_full_identity() && !change.is_old_lost;
        let old = match change.action {
            Action::Insert => None,
            _ => Some(change.old.or(change.new.filter(|_| has_same_key)).ok_or_else(|| not_in_log("the old row"))?),
        };
        if *has_key && old.is_some_and(|old| finder.iter().any(|&at| !matches!(old.get(at), Value::Datum(_)))) {
            return Err(not_in_log("the old row's key"));
        }
        // An untouched value is of use only where a row is known by it.
        let completed =
            |new: Row<'_>, at| matches!(new.get(at), Value::Unchanged) && (!*has_key || finder.contains(&at));
        let new = |at| match (change.new, old) {
            (Some(new), Some(old)) if completed(new, at) => (&writer.columns[at], old.get(at)),
            (new, _) => (&writer.columns[at], new.map_or(Value::Unknown, |new| new.get(at))),
        };
        let (out, has_new) = (&mut out.bytes, change.new.is_some());
        write_header(change.action, origin(transaction), out);
        write_fields(
            old.into_iter().flat_map(|old| finder.iter().map(move |&at| (&writer.columns[at], old.get(at)))),
            out,
        )?;
        write_fields(finder.iter().filter(|_| has_new && *has_key).map(|&at| new(at)), out)?;
        write_fields((0..if has_new { writer.columns.len() } else { 0 }).map(new), out)
    }
}

struct Feeder {
    backlog: Arc<Mutex<Backlog>>,
    session: Arc<Session>,
    /// Whether the transaction has had more than rows.
    has_ordered: bool,
}

impl Feeder {
    fn order(&mut self, transaction: &Transaction, order: Order) {
        self.has_ordered = true;
        lock(&self.backlog).order(origin(transaction), order);
    }
}

impl Writer for Feeder {
    fn follows_freely(&mut self, _: &Transaction, _: &EncodedRows<'_>) -> bool {
        false
    }

    fn before_rows<'a>(&mut self, transaction: &Transaction, rows: &EncodedRows<'a>, out: &mut Output) -> RowsLeft<'a> {
        if source(rows.table).is_some_and(|table| lock(&self.backlog).add_rows(origin(transaction), table, rows.bytes))
        {
            // The destination is thereby asked whether the applier has failed.
            out.bytes.push(0);
        }
        Ok(&[])
    }

    fn event(&mut self, transaction: &Transaction, event: Event<'_>, _: &mut Output) -> Printed {
        match event {
            Event::Truncate(truncate) => {
                self.order(
                    transaction,
                    Order::Truncate(truncate.tables.iter().filter_map(|it| source(it).cloned()).collect()),
                );
            }
            Event::Schema(change) => {
                let [before, after] = [&change.before, &change.after].map(|it| it.as_deref().and_then(source).cloned());
                let (is_entering, is_leaving, is_reloaded) =
                    (change.is_entering, change.is_leaving, change.rows_follow);
                let alteration = Alteration { before, after, is_entering, is_leaving, is_reloaded };
                self.has_ordered = true;
                lock(&self.backlog).alter(origin(transaction), alteration, change.index == 0);
            }
            Event::Commit if std::mem::take(&mut self.has_ordered) => {
                lock(&self.backlog).order(origin(transaction), Order::Settle)
            }
            _ => {}
        }
        Ok(())
    }

    fn open_table(&mut self, transaction: &Transaction, table: &Table, is_first: bool) {
        source(table).into_iter().for_each(|table| self.order(transaction, Order::Open(Arc::clone(table), is_first)));
    }

    fn sequence(&mut self, value: &SequenceValue) {
        lock(&self.backlog).advance(QualifiedName::new(&value.schema, &value.name, &self.session), value.last_value);
    }
}
