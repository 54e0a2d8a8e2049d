//! Events that the log has no record for, read off the catalog: schema changes, and tables that lose their rows.
//!
//! One DDL statement writes many catalog rows, and leaves a table half defined between them. So the tables that were
//! touched are only noted, and each is compared with how it was when the transaction's next change, or its end, comes.

use std::sync::Arc;

use super::batch::Step;
use super::tables::{Key, Tables, Target, is_logged};
use super::truncate::Inference;
use crate::base::{Lsn, Map, Oid, Set, Xid};
use crate::catalog::rows::Class;
use crate::catalog::{Relation, View};
use crate::output::Request;
use crate::reorder::{Marker, MarkerKind};
use crate::rows::{SchemaChange, SchemaChangeKind, Table};
use crate::run::Error;
use crate::wal::Locator;

pub(super) enum Finding {
    Step(Step),
    Vanished(Vanished),
}

/// A table whose rows a TRUNCATE or DROP takes with it.
pub(super) struct Vanished {
    pub table: Arc<Table>,
    /// The last moment at which it had them.
    pub lsn: Lsn,
    /// The same for its TOAST table.
    pub toast_lsn: Lsn,
    /// The subtransaction.
    pub xid: Xid,
}

#[derive(Default)]
pub(super) struct Definitions {
    wants_schema_changes: bool,
    wants_vanished_rows: bool,
    /// In the order of their first touch.
    touched: Vec<Oid>,
    /// When each was last as before.
    first_touch: Map<Oid, Lsn>,
    /// The last record that touched one.
    last: (Lsn, Xid),
    truncation: Inference,
    /// The tables and files whose rows have vanished in this transaction.
    vanished: Set<(Oid, Oid)>,
}

fn table(oid: Oid, xid: Xid, lsn: Lsn, tables: &mut Tables) -> Result<Option<Arc<Table>>, Error> {
    table_by(Key::Oid, oid, xid, lsn, tables)
}

fn table_by(
    key: fn(Oid) -> Key,
    oid: Oid,
    xid: Xid,
    lsn: Lsn,
    tables: &mut Tables,
) -> Result<Option<Arc<Table>>, Error> {
    // Most are indexes and temporary tables, which are not worth a place in the cache.
    if !View::new(&tables.store.read(), xid, lsn)
        .get::<Class>(oid)
        .is_some_and(|class| is_logged(class) && class.relrewrite == Oid::INVALID)
    {
        return Ok(None);
    }
    let moment = tables.store.moment(xid, lsn);
    Ok(if let Target::Table { table, .. } = tables.get(key(oid), &moment, lsn)? {
        Some(Arc::clone(table))
    } else {
        None
    })
}

fn has_same_shape(a: &Relation, b: &Relation) -> bool {
    let columns = |relation| {
        Relation::columns(relation).iter().map(|column| {
            let attribute = &column.attribute;
            (
                attribute.attnum,
                column.name(),
                attribute.atttypid,
                attribute.atttypmod,
                attribute.attnotnull,
                attribute.attgenerated,
            )
        })
    };
    columns(a).eq(columns(b)) && a.key() == b.key() && a.class.relreplident == b.class.relreplident
}

impl Definitions {
    pub fn new(request: &Request) -> Self {
        Self {
            wants_schema_changes: request.schema_changes,
            wants_vanished_rows: request.vanished_rows,
            ..Self::default()
        }
    }

    #[inline]
    pub fn is_pending(&self) -> bool {
        !self.touched.is_empty() || self.truncation.pending.is_some()
    }

    #[inline]
    pub fn begin_transaction(&mut self) {
        self.truncation.reset();
        if !self.vanished.is_empty() {
            self.vanished.clear();
        }
    }

    /// The log has a record for the TRUNCATE after all.
    pub fn forget_truncate(&mut self) {
        self.truncation.pending = None;
    }

    fn touch(&mut self, table: Oid, marker: &Marker<'_>) {
        self.first_touch.entry(table).or_insert_with(|| {
            self.touched.push(table);
            marker.lsn
        });
        self.last = (marker.lsn, marker.xid);
    }

    /// Returns what has to be given now.
    pub fn note(&mut self, marker: &Marker<'_>, xid: Xid, tables: &mut Tables) -> Result<Vec<Finding>, Error> {
        if let MarkerKind::TableTouched(table) = marker.kind {
            self.touch(table, marker);
            return Ok(Vec::new());
        }
        let shared = tables.store.clone();
        let store = shared.read();
        let view = View::new(&store, xid, marker.lsn);
        let in_file = |view: &View<'_>, tablespace, number| {
            view.class_in(Locator { tablespace, database: marker.database, number }).map(|class| class.oid)
        };
        let (emptied, is_logical) = match marker.kind {
            MarkerKind::SchemaTouched(schema) => {
                let mut members: Vec<_> =
                    view.all::<Class>().filter(|class| class.relnamespace == schema).map(|class| class.oid).collect();
                members.sort_unstable();
                members.into_iter().for_each(|table| self.touch(table, marker));
                return Ok(Vec::new());
            }
            MarkerKind::Locked(relation) => {
                // A TRUNCATE locks indexes and TOAST tables on its way, but anything else beforehand.
                let is_later = view.get::<Class>(relation).is_none_or(|class| !b"it".contains(&class.relkind));
                drop(store);
                let ended = if is_later { self.end_truncate(xid, tables)? } else { None };
                self.truncation.lock(relation);
                return Ok(ended.into_iter().collect());
            }
            // A rewrite gives a table the file of a transient heap, TRUNCATE one that nothing has had.
            MarkerKind::FileAssigned { table, number, is_logical } => {
                let is_new = |class: &&Class| in_file(&view, class.reltablespace, number).is_none();
                (view.get::<Class>(table).filter(is_new).map(|class| class.oid), is_logical)
            }
            // Vacuum empties files too, but only those that others can see.
            MarkerKind::FileEmptied { tablespace, number, is_logical } => {
                let is_private = in_file(&View::new(&store, Xid::INVALID, marker.lsn), tablespace, number).is_none();
                (in_file(&view, tablespace, number).filter(|_| is_private), is_logical)
            }
            _ => return Ok(Vec::new()),
        };
        let oid = match emptied.and_then(|oid| view.get::<Class>(oid)) {
            Some(&Class { oid, relkind: b'r', .. }) => oid,
            Some(&Class { oid, relkind: b'S', .. }) => {
                self.truncation.renew_sequence(oid);
                return Ok(Vec::new());
            }
            _ => return Ok(Vec::new()),
        };
        drop(store);
        let Some(table) = table(oid, xid, marker.lsn, tables)? else { return Ok(Vec::new()) };
        let mut findings =
            if self.truncation.is_new_statement(oid) { self.flush(xid, marker.lsn, tables)? } else { Vec::new() };
        findings.extend(self.vanish(
            &table,
            (marker.lsn, marker.xid),
            matches!(marker.kind, MarkerKind::FileEmptied { .. }),
        ));
        if !is_logical {
            self.truncation.empty(table, marker.lsn, marker.xid);
        }
        Ok(findings)
    }

    /// A file that is emptied in place can fill again; any other loses its rows once.
    fn vanish(&mut self, table: &Arc<Table>, (lsn, xid): (Lsn, Xid), is_in_place: bool) -> Option<Finding> {
        let class = &table.relation.class;
        // DROP TABLE removes the TOAST table first.
        let toast_lsn = self.first_touch.get(&class.reltoastrelid).map_or(lsn, |first| lsn.min(*first));
        let is_due = self.wants_vanished_rows
            && class.relkind == b'r'
            && (is_in_place || self.vanished.insert((class.oid, class.relfilenode)));
        is_due.then(|| Finding::Vanished(Vanished { table: Arc::clone(table), lsn, toast_lsn, xid }))
    }

    fn end_truncate(&mut self, xid: Xid, tables: &mut Tables) -> Result<Option<Finding>, Error> {
        let Some(mut truncate) = self.truncation.pending.take() else { return Ok(None) };
        let (store, lsn) = (tables.store.clone(), truncate.lsn);
        let parents = self.truncation.parents(&truncate, &View::new(&store.read(), xid, lsn));
        for oid in parents {
            if let Some(parent) = table(oid, xid, lsn, tables)? {
                self.truncation.insert_parent(&mut truncate, parent, &View::new(&store.read(), xid, lsn));
            }
        }
        Ok(Some(Finding::Step(Step::Truncate(Box::new(truncate)))))
    }

    /// What has happened up to `lsn`.
    pub fn flush(&mut self, xid: Xid, lsn: Lsn, tables: &mut Tables) -> Result<Vec<Finding>, Error> {
        let mut findings: Vec<_> = self.end_truncate(xid, tables)?.into_iter().collect();
        let mut indexes = 0..;
        for oid in std::mem::take(&mut self.touched) {
            let first = self.first_touch.get(&oid).copied().unwrap_or(lsn);
            // A table that ATTACH, DETACH or a new name takes across the filter is neither created nor dropped.
            let (before, after) = match (table(oid, xid, first, tables)?, table(oid, xid, lsn, tables)?) {
                (None, after @ Some(_)) => (table_by(Key::Unfiltered, oid, xid, first, tables)?, after),
                (before @ Some(_), None) => (before, table_by(Key::Unfiltered, oid, xid, lsn, tables)?),
                both => both,
            };
            if let (Some(dropped), None) = (&before, &after) {
                // SET UNLOGGED ends a table for the log, but keeps its rows.
                let is_gone = View::new(&tables.store.read(), xid, lsn).get::<Class>(oid).is_none();
                findings.extend(is_gone.then(|| self.vanish(dropped, (first, self.last.1), false)).flatten());
            }
            let kinds =
                match (before.as_ref().map(|table| &table.relation), after.as_ref().map(|table| &table.relation)) {
                    (Some(a), Some(b)) => [
                        ((a.schema(), a.name()) != (b.schema(), b.name())).then_some(SchemaChangeKind::Renamed),
                        (!has_same_shape(a, b)).then_some(SchemaChangeKind::Altered),
                    ],
                    (a, b) => [a.map(|_| SchemaChangeKind::Dropped), b.map(|_| SchemaChangeKind::Created)],
                };
            for (kind, index) in kinds.into_iter().flatten().filter(|_| self.wants_schema_changes).zip(&mut indexes) {
                let ((lsn, xid), before, after) = (self.last, before.clone(), after.clone());
                let change = SchemaChange { kind, lsn, index, xid, before, after };
                findings.push(Finding::Step(Step::Schema(Box::new(change))));
            }
        }
        self.first_touch.clear();
        Ok(findings)
    }
}
