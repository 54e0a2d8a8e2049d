//! How the rows of a table's earlier versions fit the tables of today.
//!
//! Everything is followed by its identity, so renames change nothing: a table, an enum's value and what a `regclass`
//! names by their OIDs, a column and a composite's field by their numbers. A table that is gone is looked for by its name,
//! and its columns by theirs, unless the script makes it again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::dropped::Remade;
use super::field::{self, UNKNOWN};
use super::record::{Change, Commit, SAME, Seen, Version, VersionColumn};
use super::{Reversal, Target};
use crate::base::{Map, Oid, Set};
use crate::catalog::{Attribute, Class, Column, Name, Relation, View};
use crate::format::sql::syntax::copy_field;
use crate::rows::{Action, PrintError};
use crate::run::{Error, Loss};
use crate::types::{Context, Lookup, ObjectKind, Session, Type};

/// Where a version's rows go.
struct Mapping {
    target: usize,
    /// For each of the target's columns, which of the version's it was.
    sources: Vec<Option<Source>>,
}

#[derive(Clone)]
struct Source {
    column: usize,
    /// The type as it is today, if the values were recorded as they are stored.
    printer: Option<Arc<Type>>,
}

pub(super) struct Mappings<'a> {
    pub targets: Vec<Target>,
    /// The first of the targets.
    pub remade: Vec<Remade>,
    pub refusals: Vec<Loss>,
    pub notes: BTreeSet<String>,
    /// By version; `None` for one that is refused or has no changes.
    mappings: Vec<Option<Mapping>>,
    by_oid: Map<Oid, usize>,
    /// The partitioned tables that have a partition which is newer than the changes.
    repartitioned: Set<Oid>,
    today: &'a View<'a>,
    session: &'a Session,
}

pub(super) fn table_named<'a>(schema: &Name, name: &Name, view: &View<'a>) -> Option<&'a Class> {
    let mut named = view.objects_named(ObjectKind::Class, name).into_iter();
    view.get(named.find(|table| view.schema_name(table.namespace) == Some(schema))?.oid)
}

/// Whether every value of the column as it was reads and prints the same in the column as it is.
fn is_compatible(then: &Attribute, now: &Attribute) -> bool {
    const INTEGERS: [u32; 3] = [21, 23, 20];
    const TEXT: u32 = 25;
    const VARCHAR: u32 = 1043;
    const NUMERIC: u32 = 1700;
    let (old, new) = (then.atttypmod, now.atttypmod);
    let is_wider = new == -1 || old != -1 && new >= old;
    let width = |oid| INTEGERS.iter().position(|&known| known == oid);
    match (then.atttypid.0, now.atttypid.0) {
        (TEXT | VARCHAR, TEXT | VARCHAR) => is_wider,
        // The scale is in the low half.
        (NUMERIC, NUMERIC) => new == -1 || is_wider && old as u16 == new as u16,
        (then, now) if then == now => old == new,
        (then, now) => width(then).zip(width(now)).is_some_and(|(then, now)| then < now),
    }
}

impl<'a> Mappings<'a> {
    pub fn new(seen: &Seen, remade: Vec<(Remade, Target)>, today: &'a View<'a>, session: &'a Session) -> Self {
        let newer = today.all::<Class>().filter(|class| class.oid > seen.newest_relation);
        let repartitioned = newer.flat_map(|class| today.ancestors(class)).map(|parent| parent.oid).collect();
        let ((remade, targets), (refusals, notes, mappings, by_oid)) = (remade.into_iter().unzip(), Default::default());
        let mut this = Self { targets, remade, refusals, notes, mappings, by_oid, repartitioned, today, session };
        let mut refusals = BTreeMap::<_, u64>::new();
        for version in &seen.versions {
            let mut refuse =
                |count, reason: String| *refusals.entry((version.name.to_string(), reason)).or_default() += count;
            let lost = version.lost.load(Relaxed);
            if lost > 0 {
                let reason = "their old rows are not whole in the WAL at hand; supply the WAL from the checkpoint \
                              before, or a base backup with --backup";
                refuse(lost, reason.into());
            }
            let count = version.changes.load(Relaxed);
            let mapped = (count > 0).then(|| this.map(version));
            this.mappings.push(mapped.and_then(|mapped| mapped.map_err(|reason| refuse(count, reason)).ok()));
        }
        this.refusals =
            refusals.into_iter().map(|((table, reason), count)| Loss::NotUndone { table, count, reason }).collect();
        this
    }

    /// What reverses a change, in today's columns and today's text; `None` if its table is refused.
    pub fn reversal(&self, change: &Change<'_>, commit: Commit) -> Result<Option<Reversal>, Error> {
        let Some(Some(Mapping { target, sources })) = self.mappings.get(change.version) else { return Ok(None) };
        let (fields, context) = (field::split(change.fields), Context { session: self.session, lookup: self.today });
        let sides = if change.action == Action::Update { 2 } else { 1 };
        let row = |side: usize| {
            let mut row = Vec::with_capacity(change.fields.len());
            for source in sources {
                let Some(Source { column, printer }) = source else {
                    field::push(UNKNOWN, &mut row);
                    continue;
                };
                let field =
                    Some(fields[column * sides + side]).filter(|it| *it != SAME).unwrap_or(fields[column * sides]);
                match printer.as_ref().and_then(|printer| Some((printer, field::unescape(field)?))) {
                    Some((printer, stored)) => {
                        let start = row.len();
                        printer.text(&stored, &context, &mut row)?;
                        copy_field(&mut row, start);
                        row.push(b'\t');
                    }
                    None => field::push(field, &mut row),
                }
            }
            Ok::<_, PrintError>(row)
        };
        let failed = |source| {
            let table = String::from_utf8_lossy(&self.targets[*target].table.name);
            Error::Print { lsn: commit.lsn, what: format!("a change to table {table}"), source }
        };
        let found = (change.action != Action::Delete).then(|| row(0)).transpose().map_err(failed)?;
        let restored = (change.action != Action::Insert).then(|| row(sides - 1)).transpose().map_err(failed)?;
        Ok(Some(Reversal { target: *target, commit, found, restored, follows: false }))
    }

    /// The table that has taken over the version's rows, or what to do about its absence.
    fn successor(&self, version: &Version) -> Result<&'a Class, String> {
        if version.is_materialized_view {
            return Err("it is a materialized view; refresh it after the undo".into());
        }
        // A partition that was split or merged has left its rows to newer ones. One that was only dropped has not.
        let parent = || version.ancestors.iter().find(|parent| self.repartitioned.contains(&parent.oid));
        // An OID can be given out again, though hardly within the WAL at hand.
        let found = self.today.get::<Class>(version.name.oid);
        let found = found.or_else(|| table_named(&version.name.schema, &version.name.table, self.today));
        found.filter(|class| b"rp".contains(&class.relkind)).or_else(|| self.today.get(parent()?.oid)).ok_or_else(
            || "the table has been dropped; create it again with the same name and columns, and run undo again".into(),
        )
    }

    fn map(&mut self, version: &Version) -> Result<Mapping, String> {
        if let Some(place) = self.remade.iter().position(|it| it.relation.oid() == version.name.oid) {
            let mut notes = Vec::new();
            let sources = self.sources(version, &self.remade[place].relation, &mut notes)?;
            self.notes.extend(notes);
            return Ok(self.mapping(version, place, sources));
        }
        let (today, session) = (self.today, self.session);
        let describe = |class| Relation::new(class, today, session).map_err(|error| error.to_string());
        let class = self.successor(version)?;
        let (relation, ancestors) = (describe(class)?, today.ancestors(class));
        let (root, mut notes) =
            (ancestors.last().copied().unwrap_or(class), self.moves(version, &relation, &ancestors));
        let own_sources = self.sources(version, &relation, &mut notes)?;
        self.notes.extend(notes);
        if !self.by_oid.contains_key(&root.oid) {
            self.targets.push(Target::new(&describe(root)?, today, session).map_err(|error| error.to_string())?);
        }
        let place = *self.by_oid.entry(root.oid).or_insert(self.targets.len() - 1);
        self.targets[place].add_indexes(&relation, today);
        Ok(self.mapping(version, place, own_sources))
    }

    fn mapping(&mut self, version: &Version, place: usize, own_sources: Vec<(Name, Source)>) -> Mapping {
        let target = &mut self.targets[place];
        let mut sources = vec![None; target.uses.len()];
        for (column, source) in own_sources {
            target.column_named(&column).into_iter().for_each(|at| sources[at] = Some(source.clone()));
        }
        for (column, source) in target.uses.iter_mut().zip(&sources) {
            let source = source.as_ref().map(|source| &version.columns[source.column]);
            column.was_changed |= source.is_some_and(|source| source.was_changed.load(Relaxed));
            column.was_unknown |= source.is_none_or(|source| source.was_unknown.load(Relaxed));
        }
        Mapping { target: place, sources }
    }

    /// Notes on why the rows may not go where their table's old name would suggest.
    fn moves(&self, version: &Version, relation: &Relation, ancestors: &[&Class]) -> Vec<String> {
        let (then, mut notes) = (&version.name, Vec::new());
        let is_in_tree = |oid| oid == relation.oid() || ancestors.iter().any(|parent| parent.oid == oid);
        if version.ancestors.iter().any(|parent| parent.oid == relation.oid()) {
            notes.push(format!(
                "partition {then} was dropped, so its rows go to the partitions that {relation} has now"
            ));
        } else if then.oid != relation.oid() {
            notes.push(format!("{relation} was dropped, so the script changes the table that has its name now"));
        }
        let root = version.ancestors.last();
        if let Some(root) = root.filter(|root| !is_in_tree(root.oid)) {
            notes.push(format!("{relation} has been detached from {root}, which will not show the rows that go back"));
        }
        let then = root.filter(|root| is_in_tree(root.oid)).unwrap_or(then);
        if table_named(&then.schema, &then.table, self.today).is_some_and(|namesake| !is_in_tree(namesake.oid)) {
            notes.push(format!(
                "another table has taken the name {then}; the script changes {relation}, which had the rows"
            ));
        }
        notes
    }

    /// Whether the composite types in a column still have the fields that they had, if only as dropped ones.
    fn has_same_fields(&self, column: &VersionColumn) -> bool {
        column.composites.iter().all(|(relation, then)| {
            let now = self.today.fields(*relation);
            let mut pairs = then.iter().zip(&now);
            now.len() >= then.len()
                && pairs.all(|(then, now)| {
                    then.storage == now.storage && [then.type_oid, Oid::INVALID].contains(&now.type_oid)
                })
        })
    }

    /// Today's columns that the version has values for.
    fn sources(
        &self,
        version: &Version,
        relation: &Relation,
        notes: &mut Vec<String>,
    ) -> Result<Vec<(Name, Source)>, String> {
        const BY_HAND: &str = "get the rows with `walrow decode --old-rows`, and convert them";
        let is_same_table = version.name.oid == relation.oid();
        let is_same = |then: &VersionColumn, now: &Column| match (&then.sql.attribute, &now.attribute) {
            (then, now) if is_same_table => then.attnum == now.attnum,
            (then, now) => then.attname == now.attname,
        };
        for then in version.columns.iter().filter(|then| !relation.columns.iter().any(|now| is_same(then, now))) {
            let name = &then.sql.attribute.attname;
            if !is_same_table {
                return Err(format!(
                    "{relation}, which has its place now, lacks column {name}; add it, and run undo again"
                ));
            } else if relation.columns.iter().any(|now| now.attribute.attname == *name) {
                return Err(format!("column {name} has been replaced by another of that name; {BY_HAND}"));
            }
            notes.push(format!("column {name} of {relation} has been dropped, so its values do not come back"));
        }
        let mut sources = Vec::new();
        for column in relation.columns.iter().filter(|column| !column.is_generated()) {
            let (now, name) = (&column.attribute, &column.attribute.attname);
            match version.columns.iter().enumerate().find(|(_, then)| is_same(then, column)) {
                Some((place, then)) => {
                    let was_virtual = then.sql.attribute.attgenerated == b'v';
                    if was_virtual || !is_compatible(&then.sql.attribute, now) || !self.has_same_fields(then) {
                        return Err(format!("the type of column {name} has changed; {BY_HAND}"));
                    }
                    let printer = then.is_printed_later.then(|| Arc::clone(&column.data_type));
                    sources.push((name.clone(), Source { column: place, printer }));
                }
                None if !version.has_deletes.load(Relaxed) => {}
                None if now.attnotnull && !now.atthasdef && now.attidentity == 0 => {
                    return Err(format!(
                        "column {name} is newer than the deleted rows, and is NOT NULL with no default; give it one, \
                         and run undo again"
                    ));
                }
                None => notes
                    .push(format!("column {name} of {relation} is newer than the deleted rows, which get its default")),
            }
        }
        Ok(sources)
    }
}
