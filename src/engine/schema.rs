//! Events that the log has no record for, read off the catalog: schema changes, and TRUNCATE at `wal_level=replica`.
//!
//! One DDL statement writes many catalog rows, and leaves a table half defined between them. So the tables that were
//! touched are only noted, and each is compared with how it was when the transaction's next change, or its end, comes.

use std::sync::Arc;

use super::Error;
use super::batch::Step;
use super::tables::{Key, Tables, Target, is_logged};
use crate::base::{Lsn, Oid, Set, Xid};
use crate::catalog::rows::Class;
use crate::catalog::{Relation, View};
use crate::reorder::{Entry, EntryKind};
use crate::rows::{SchemaChange, SchemaChangeKind, Table, Truncate};
use crate::wal::Locator;

#[derive(Default)]
pub(super) struct Definitions {
    /// In the order of their first touch, which is when each was last as before.
    touched: Vec<(Oid, Lsn)>,
    seen: Set<Oid>,
    /// The last record that touched one.
    last: (Lsn, Xid),
    truncate: Option<Truncate>,
}

fn table(oid: Oid, xid: Xid, lsn: Lsn, tables: &mut Tables) -> Result<Option<Arc<Table>>, Error> {
    let moment = {
        let store = tables.store.read();
        // Most are indexes and temporary tables, which are not worth a place in the cache.
        if !View::new(&store, xid, lsn)
            .get::<Class>(oid)
            .is_some_and(|class| is_logged(class) && class.relrewrite == Oid::INVALID)
        {
            return Ok(None);
        }
        store.moment(xid, lsn)
    };
    Ok(if let Target::Table { table, .. } = tables.get(Key::Oid(oid), &moment, lsn)? {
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
    #[inline]
    pub fn is_pending(&self) -> bool {
        !self.touched.is_empty() || self.truncate.is_some()
    }

    fn touch(&mut self, table: Oid, entry: &Entry<'_>) {
        if self.seen.insert(table) {
            self.touched.push((table, entry.lsn));
        }
        self.last = (entry.lsn, entry.xid);
    }

    /// Returns the events that have to come first.
    pub fn note(&mut self, entry: &Entry<'_>, xid: Xid, tables: &mut Tables) -> Result<Vec<Step>, Error> {
        if entry.kind == EntryKind::TableTouched {
            self.touch(entry.file, entry);
            return Ok(Vec::new());
        }
        let shared = tables.store.clone();
        let store = shared.read();
        let view = View::new(&store, xid, entry.lsn);
        let in_file = |view: &View<'_>, tablespace| {
            view.class_in(Locator { tablespace, database: tables.database, number: entry.file }).map(|class| class.oid)
        };
        let truncated = match entry.kind {
            EntryKind::SchemaTouched => {
                let mut members: Vec<_> = view
                    .all::<Class>()
                    .filter(|class| class.relnamespace == entry.file)
                    .map(|class| class.oid)
                    .collect();
                members.sort_unstable();
                members.into_iter().for_each(|table| self.touch(table, entry));
                None
            }
            // A rewrite gives a table the file of a transient heap, TRUNCATE one that nothing has had.
            EntryKind::FileAssigned => view
                .get::<Class>(entry.tablespace)
                .filter(|class| in_file(&view, class.reltablespace).is_none())
                .map(|class| class.oid),
            // Vacuum empties files too, but only those that others can see.
            _ => in_file(&view, entry.tablespace)
                .filter(|_| in_file(&View::new(&store, Xid::INVALID, entry.lsn), entry.tablespace).is_none()),
        };
        let truncated = truncated.filter(|&oid| view.get::<Class>(oid).is_some_and(|class| class.relkind == b'r'));
        drop(store);
        let Some(table) = truncated.map(|oid| table(oid, xid, entry.lsn, tables)).transpose()?.flatten() else {
            return Ok(Vec::new());
        };

        let is_repeat = self
            .truncate
            .as_ref()
            .is_some_and(|truncate| truncate.relations().any(|known| known.oid() == table.relation.oid()));
        let steps = if self.truncate.is_none() || is_repeat { self.flush(xid, entry.lsn, tables)? } else { Vec::new() };
        let first =
            || Truncate { lsn: entry.lsn, xid: entry.xid, cascade: false, restart_identity: false, tables: Vec::new() };
        self.truncate.get_or_insert_with(first).tables.push(table);
        Ok(steps)
    }

    /// The events up to `lsn`.
    pub fn flush(&mut self, xid: Xid, lsn: Lsn, tables: &mut Tables) -> Result<Vec<Step>, Error> {
        let mut steps: Vec<_> =
            self.truncate.take().map(|truncate| Step::Truncate(Box::new(truncate))).into_iter().collect();
        self.seen.clear();
        for (oid, first) in self.touched.drain(..) {
            let (before, after) = (table(oid, xid, first, tables)?, table(oid, xid, lsn, tables)?);
            let kinds =
                match (before.as_ref().map(|table| &table.relation), after.as_ref().map(|table| &table.relation)) {
                    (Some(a), Some(b)) => [
                        ((a.schema(), a.name()) != (b.schema(), b.name())).then_some(SchemaChangeKind::Renamed),
                        (!has_same_shape(a, b)).then_some(SchemaChangeKind::Altered),
                    ],
                    (a, b) => [a.map(|_| SchemaChangeKind::Dropped), b.map(|_| SchemaChangeKind::Created)],
                };
            for kind in kinds.into_iter().flatten() {
                let (lsn, xid, index) = (self.last.0, self.last.1, steps.len() as u32);
                steps.push(Step::Schema(Box::new(SchemaChange {
                    kind,
                    lsn,
                    index,
                    xid,
                    before: before.clone(),
                    after: after.clone(),
                })));
            }
        }
        Ok(steps)
    }
}
