//! Events that the log has no record for, read off the catalog: schema changes, and tables that lose their rows.
//!
//! One DDL statement writes many catalog rows, and leaves a table half defined between them. So the tables that were
//! touched are only noted, and each is compared with how it was when the transaction's next change, or its end, comes.

use std::ops::RangeFrom;
use std::sync::Arc;

use super::describe::is_logged;
use super::difference::{Difference, Version, has_same_shape};
use super::tables::{Key, Tables};
use super::truncate::Inference;
use crate::base::{Lsn, Map, Oid, Set, Xid};
use crate::catalog::rows::{CatalogRow, Class, Type};
use crate::catalog::{Attribute, Name, Store, View};
use crate::output::Request;
use crate::reorder::{Marker, MarkerKind};
use crate::rows::{SchemaChange, SchemaChangeKind, Table, Truncate};
use crate::run::Error;
use crate::types::type_with_parts;
use crate::wal::Locator;

pub(super) enum Finding {
    Truncate(Truncate),
    Vanished(Vanished),
    Redefined(Box<Redefined>),
}

/// What DDL has done to one table.
pub(super) struct Redefined {
    /// Never empty. Their tables are as they are stored.
    pub changes: Vec<SchemaChange>,
    pub difference: Difference,
    /// Whether the rows that come next in the log are all of its rows.
    pub is_rewritten: bool,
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
    tracks_schema: bool,
    is_shaped: bool,
    /// Whether the format is shown the tables.
    are_tables_printed: bool,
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
    /// The names that the touched tables had at first.
    former_names: Map<(Oid, Name), Oid>,
    /// Types, and composite types' relations, each with when it was last as before.
    touched_types: Map<Oid, Lsn>,
    last_flush: Lsn,
    /// The files whose rows have been left out since then.
    passed_over: Set<Oid>,
    /// The tables that have a transient heap with no row in it so far.
    swapping: Set<Oid>,
    /// The table whose rewrite begins with the next row, and a materialized view that may have been emptied.
    rewritten: Option<Oid>,
    refreshed: Option<Oid>,
    /// Tables that SET LOGGED has given their rows, and that the catalog does not show as logged yet.
    made_logged: Set<Oid>,
}

fn table(oid: Oid, xid: Xid, lsn: Lsn, tables: &mut Tables) -> Result<Option<Arc<Table>>, Error> {
    // Most are indexes and temporary tables, which are not worth a place in the cache.
    let is_table = |class: &Class| is_logged(class) && class.relrewrite == Oid::INVALID;
    let is_table = View::new(&tables.store.read(), xid, lsn).get::<Class>(oid).is_some_and(is_table);
    if is_table { tables.table(Key::Oid(oid), xid, lsn) } else { Ok(None) }
}

/// What a relation is to the output at some moment.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Absent,
    /// It is unlogged, or no table.
    Unlogged,
    LeftOut,
    Followed,
}

impl Definitions {
    pub fn new(request: &Request) -> Self {
        Self {
            tracks_schema: request.tracks_schema,
            is_shaped: request.is_shaped,
            are_tables_printed: request.schema_changes || request.vanished_rows,
            wants_vanished_rows: request.vanished_rows,
            ..Self::default()
        }
    }

    #[inline]
    pub fn is_pending(&self) -> bool {
        !self.touched.is_empty() || self.truncation.pending.is_some() || !self.touched_types.is_empty()
    }

    #[inline]
    pub fn begin_transaction(&mut self) {
        self.truncation.reset();
        self.last_flush = Lsn(0);
        if !self.vanished.is_empty() {
            self.vanished.clear();
        }
    }

    /// The log has a record for the TRUNCATE after all.
    pub fn forget_truncate(&mut self) {
        self.truncation.pending = None;
    }

    fn touch(&mut self, table: Oid, first: Lsn) {
        let known = self.first_touch.entry(table).or_insert_with(|| {
            self.touched.push(table);
            first
        });
        *known = first.min(*known);
    }

    /// A row of this file is not shown.
    pub fn pass_over(&mut self, file: Oid) {
        self.passed_over.insert(file);
    }

    /// The row at `lsn` is the first with which a table is rewritten. Returns what has to be given before it.
    pub fn rewrite(
        &mut self,
        table: Oid,
        (lsn, subxid): (Lsn, Xid),
        xid: Xid,
        tables: &mut Tables,
    ) -> Result<Vec<Finding>, Error> {
        if self.touched.is_empty() {
            // It comes before the truncate, which comes before the row.
            self.last = (Lsn(lsn.0 - 2), subxid);
        }
        self.touch(table, lsn);
        self.swapping.remove(&table);
        self.rewritten = Some(table);
        self.flush(xid, lsn, tables)
    }

    /// Whether what is pending has to be given before the record that touches `table`.
    fn is_flush_due(&mut self, table: Oid, before: &View<'_>, after: &View<'_>) -> bool {
        let Some(class) = after.get::<Class>(table) else { return false };
        if class.relrewrite != Oid::INVALID && class.relkind != b't' && before.get::<Class>(table).is_none() {
            self.swapping.insert(class.relrewrite);
        }
        // The new file is swapped in with no row seen, as by CLUSTER, and that wipes the values of added columns.
        let is_swapped = !self.swapping.is_empty() && self.swapping.remove(&table);
        self.refreshed = self.refreshed.or((is_swapped && class.relkind == b'm').then_some(table));
        // A consumer has to learn that a name is free before another table takes it.
        let former = self.former_names.get(&(class.relnamespace, class.relname.clone()));
        is_swapped || former.is_some_and(|&former| former != table)
    }

    fn note_table(
        &mut self,
        table: Oid,
        marker: &Marker<'_>,
        xid: Xid,
        tables: &mut Tables,
    ) -> Result<Vec<Finding>, Error> {
        let mut findings = Vec::new();
        if self.is_shaped {
            let (shared, lsn) = (tables.store.clone(), marker.lsn);
            let store = shared.read();
            let (before, after) = (View::new(&store, xid, lsn), View::new(&store, xid, Lsn(lsn.0 + 1)));
            let (is_due, class) = (self.is_flush_due(table, &before, &after), before.get::<Class>(table));
            // What was done to it while it was left out is not known.
            let has_returned = tables.describer.filter.is_active()
                && self.first_touch.get(&table).is_some_and(|&first| {
                    let views = [&View::new(&store, xid, first), &before, &after];
                    views.map(|view| self.standing(table, view, tables))
                        == [Standing::Followed, Standing::LeftOut, Standing::Followed]
                });
            let name = class.filter(|it| is_logged(it)).map(|it| (it.relnamespace, it.relname.clone()));
            if class.is_some_and(|class| class.relkind == b'c' && self.is_known::<Class>(class.oid, xid, &store)) {
                self.touched_types.entry(table).or_insert(lsn);
            }
            drop(store);
            if is_due || has_returned {
                self.refreshed.inspect(|&view| self.touch(view, lsn));
                findings = self.flush(xid, lsn, tables)?;
            }
            self.former_names.extend(name.filter(|_| !self.first_touch.contains_key(&table)).map(|name| (name, table)));
        }
        self.touch(table, marker.lsn);
        self.last = (marker.lsn, marker.xid);
        Ok(findings)
    }

    /// Whether a table that the consumer has been told of may use this type.
    fn is_known<T: CatalogRow>(&self, oid: Oid, xid: Xid, store: &Store) -> bool {
        [(Xid::INVALID, Lsn::MAX), (xid, self.last_flush)]
            .into_iter()
            .any(|(xid, lsn)| View::new(store, xid, lsn).get::<T>(oid).is_some())
    }

    /// Returns what has to be given now.
    pub fn note(&mut self, marker: &Marker<'_>, xid: Xid, tables: &mut Tables) -> Result<Vec<Finding>, Error> {
        if let MarkerKind::TableTouched(table) = marker.kind {
            return self.note_table(table, marker, xid, tables);
        }
        let shared = tables.store.clone();
        let store = shared.read();
        let view = View::new(&store, xid, marker.lsn);
        let in_file = |view: &View<'_>, tablespace, number| {
            view.class_in(Locator { tablespace, database: marker.database, number }).map(|class| class.oid)
        };
        let (emptied, logs_truncates) = match marker.kind {
            MarkerKind::SchemaTouched(schema) => {
                let mut members: Vec<_> =
                    view.all::<Class>().filter(|class| class.relnamespace == schema).map(|class| class.oid).collect();
                members.sort_unstable();
                members.into_iter().for_each(|table| self.touch(table, marker.lsn));
                for row in view.all::<Type>().filter(|row| self.is_shaped && row.typnamespace == schema) {
                    self.touched_types.entry(row.oid).or_insert(marker.lsn);
                }
                self.last = (marker.lsn, marker.xid);
                return Ok(Vec::new());
            }
            MarkerKind::TypeTouched(oid) => {
                // A table's row type and an array type are renamed with something else.
                let is_own = |row: &Type| {
                    row.typelem == Oid::INVALID && view.get::<Class>(row.typrelid).is_none_or(|it| it.relkind == b'c')
                };
                if view.get::<Type>(oid).is_some_and(is_own) && self.is_known::<Type>(oid, xid, &store) {
                    self.touched_types.entry(oid).or_insert(marker.lsn);
                    self.last = (marker.lsn, marker.xid);
                }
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
            MarkerKind::FileAssigned { table, number, logs_truncates } => {
                let is_new = |class: &&Class| in_file(&view, class.reltablespace, number).is_none();
                (view.get::<Class>(table).filter(is_new).map(|class| class.oid), logs_truncates)
            }
            // Vacuum empties files too, but only those that others can see.
            MarkerKind::FileEmptied { tablespace, number, logs_truncates } => {
                let is_private = in_file(&View::new(&store, Xid::INVALID, marker.lsn), tablespace, number).is_none();
                (in_file(&view, tablespace, number).filter(|_| is_private), logs_truncates)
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
        if !logs_truncates {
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
        Ok(Some(Finding::Truncate(truncate)))
    }

    /// Touches the tables that have a column of a touched type.
    fn touch_users_of_types(&mut self, view: &View<'_>) {
        let (types, mut firsts) = (std::mem::take(&mut self.touched_types), Map::default());
        let mut first_touch = |column: &&Attribute| {
            *firsts.entry(column.atttypid).or_insert_with(|| {
                let parts = type_with_parts(column.atttypid, view).into_iter().flat_map(|(oid, it)| [oid, it.relation]);
                parts.filter_map(|oid| types.get(&oid).copied()).min()
            })
        };
        let mut users: Vec<_> = view.all::<Class>().filter(|class| is_logged(class)).map(|class| class.oid).collect();
        users.sort_unstable();
        for table in users {
            let first = view.members::<Attribute>(table).iter().filter_map(&mut first_touch).min();
            first.inspect(|&first| self.touch(table, first));
        }
    }

    fn standing(&self, oid: Oid, view: &View<'_>, tables: &Tables) -> Standing {
        match view.get::<Class>(oid) {
            None => Standing::Absent,
            Some(class)
                if !(is_logged(class) || self.made_logged.contains(&oid)) || class.relrewrite != Oid::INVALID =>
            {
                Standing::Unlogged
            }
            Some(class) if tables.selects(class, view) => Standing::Followed,
            Some(_) => Standing::LeftOut,
        }
    }

    /// What has happened up to `lsn`.
    pub fn flush(&mut self, xid: Xid, lsn: Lsn, tables: &mut Tables) -> Result<Vec<Finding>, Error> {
        let mut findings: Vec<_> = self.end_truncate(xid, tables)?.into_iter().collect();
        if !self.touched_types.is_empty() {
            self.touch_users_of_types(&View::new(&tables.store.read(), xid, lsn));
        }
        // Comparing a partitioned table may touch its partitions.
        let (mut next, mut indexes) = (0, 0..);
        while let Some(&oid) = self.touched.get(next) {
            self.compare(oid, (xid, lsn), &mut indexes, tables, &mut findings)?;
            next += 1;
        }
        self.touched.clear();
        self.first_touch.clear();
        self.former_names.clear();
        self.passed_over.clear();
        (self.last_flush, self.rewritten, self.refreshed) = (lsn, None, None);
        Ok(findings)
    }

    fn compare(
        &mut self,
        oid: Oid,
        (xid, lsn): (Xid, Lsn),
        indexes: &mut RangeFrom<u32>,
        tables: &mut Tables,
        findings: &mut Vec<Finding>,
    ) -> Result<(), Error> {
        use Standing::*;
        let (shared, first) = (tables.store.clone(), self.first_touch.get(&oid).copied().unwrap_or(lsn));
        let is_rewritten = self.rewritten == Some(oid);
        let then = self.standing(oid, &View::new(&shared.read(), xid, first), tables);
        if is_rewritten || !self.made_logged.is_empty() {
            match View::new(&shared.read(), xid, lsn).get::<Class>(oid) {
                Some(class) if !is_logged(class) => self.made_logged.extend(is_rewritten.then_some(oid)),
                _ => _ = self.made_logged.remove(&oid),
            }
        }
        let now = self.standing(oid, &View::new(&shared.read(), xid, lsn), tables);
        if then != Followed && now != Followed {
            return Ok(());
        }
        // A table that ATTACH, DETACH or a new name takes across the filter is neither created nor dropped.
        let mut version = |standing, lsn| match standing {
            Absent | Unlogged => Ok(None),
            _ if self.are_tables_printed => tables.table(Key::Unfiltered(oid), xid, lsn),
            _ => tables.table(Key::Outline(oid), xid, lsn),
        };
        let (before, after) = (version(then, first)?, version(now, lsn)?);
        // SET UNLOGGED ends a table for the log, but keeps its rows.
        if let (Some(dropped), Absent) = (&before, now) {
            findings.extend(self.vanish(dropped, (first, self.last.1), false));
        }

        let store = shared.read();
        let (views, own) = (
            [first, lsn].map(|lsn| View::new(&store, xid, lsn)),
            [&before, &after].map(|it| it.as_ref().map(Table::own)),
        );
        let has_unseen_rows = |table: &Arc<Table>| self.passed_over.contains(&table.relation.class.relfilenode);
        let is_unseen = then == LeftOut || then == Absent && after.as_ref().is_some_and(has_unseen_rows);
        let (is_entering, is_leaving) = (is_unseen || then == Unlogged, matches!(now, LeftOut | Unlogged));
        let mut difference = Difference::default();
        let mut kinds = match own.each_ref().map(|table| table.as_ref().map(|table| &table.relation)) {
            [Some(a), Some(b)] => {
                difference = match self.is_shaped {
                    true => Difference::between(
                        Version { relation: a, view: &views[0] },
                        Version { relation: b, view: &views[1] },
                    ),
                    false => Difference { is_altered: !has_same_shape(a, b), ..difference },
                };
                [
                    ((a.schema(), a.name()) != (b.schema(), b.name())).then_some(SchemaChangeKind::Renamed),
                    (difference.is_altered || is_rewritten).then_some(SchemaChangeKind::Altered),
                ]
            }
            [a, b] => [a.map(|_| SchemaChangeKind::Dropped), b.map(|_| SchemaChangeKind::Created)],
        };
        if self.is_shaped {
            let refreshed = (self.refreshed == Some(oid)).then_some("it may have been refreshed to no rows");
            difference.replaced =
                is_unseen.then_some("it has come to be followed, with its rows").or(refreshed).or(difference.replaced);
            if kinds == [None; 2] && (is_entering || is_leaving || refreshed.is_some()) {
                kinds[1] = Some(SchemaChangeKind::Altered);
            }
            if (is_unseen || now == LeftOut) && after.as_ref().is_some_and(|it| it.relation.class.relkind == b'p') {
                views[1].descendants(oid).into_iter().for_each(|class| self.touch(class.oid, first));
            }
        }
        let change = |(kind, index)| {
            let ((lsn, xid), before, after) = (self.last, before.clone(), after.clone());
            SchemaChange {
                kind,
                lsn,
                index,
                xid,
                rewritten: false,
                rows_follow: false,
                is_entering,
                is_leaving,
                before,
                after,
            }
        };
        let changes: Vec<_> =
            kinds.into_iter().flatten().filter(|_| self.tracks_schema).zip(indexes).map(change).collect();
        findings.extend(
            (!changes.is_empty())
                .then(|| Finding::Redefined(Box::new(Redefined { changes, difference, is_rewritten }))),
        );
        Ok(())
    }
}
