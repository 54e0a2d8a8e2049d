//! The tables as they are today, and how the rows of their earlier versions fit them.
//!
//! A table is followed by its OID and a column by its number, so renames change nothing. A table that is gone is looked
//! for by its name, and its columns by theirs, since creating it again is the way to get its rows back.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::record::Version;
use super::statement::quoted;
use crate::base::{Map, Oid};
use crate::catalog::rows::{Attribute, Class, Index};
use crate::catalog::{Relation, Var, View};
use crate::engine::Loss;
use crate::format::sql::syntax::{SqlColumn, qualified_name};
use crate::rows::PrintError;
use crate::types::{Lookup, ObjectKind, Session};

pub(super) struct Target {
    /// Quoted, with its schema.
    pub name: Vec<u8>,
    /// A string constant for `regclass`, which does not know the escapes that `name` may have.
    pub regclass: Vec<u8>,
    /// Those that are not generated.
    pub columns: Vec<TargetColumn>,
    /// The columns of an index that finds a row, or none.
    pub key: Vec<usize>,
    /// Whether no two rows have the same key even for a moment.
    pub is_key_unique: bool,
    /// Whether one row can keep another out.
    pub has_constraints: bool,
    /// The rows that were inserted, updated and deleted.
    pub counts: [u64; 3],
}

pub(super) struct TargetColumn {
    pub sql: SqlColumn,
    pub attribute: Attribute,
    /// Whether a unique or exclusion constraint that cannot be deferred may depend on it.
    pub is_constrained: bool,
    /// Whether some update changed it.
    pub was_changed: bool,
    /// Whether some change lacks its value.
    pub was_unknown: bool,
}

/// Where a version's rows go.
pub(super) struct Mapping {
    pub target: usize,
    /// For each of the target's columns, which of the version's it was.
    pub sources: Vec<Option<usize>>,
}

#[derive(Default)]
pub(super) struct Targets {
    pub tables: Vec<Target>,
    /// By version; `None` for one that is refused or has no changes.
    pub mappings: Vec<Option<Mapping>>,
    pub refusals: Vec<Loss>,
    pub notes: BTreeSet<String>,
    by_oid: Map<Oid, usize>,
}

impl Target {
    fn new(relation: &Relation, view: &View<'_>, session: &Session) -> Result<Self, PrintError> {
        let stored = || relation.columns.iter().filter(|column| !column.is_generated());
        // `None` for an index on anything but stored columns of every row.
        let columns_of = |index: &Index| -> Option<Vec<usize>> {
            let numbers = index.indkey.iter().take(index.indnkeyatts as usize);
            let places = numbers.map(|&number| stored().position(|column| column.attribute.attnum == number));
            places.collect::<Option<_>>().filter(|_| index.indpred == Var::Null)
        };
        let mut indexes = view.members::<Index>(relation.oid());
        indexes.retain(|index| index.indisunique || index.indisexclusion);
        indexes.sort_by_key(|index| (!index.indimmediate, !index.indisprimary));
        let constraints: Vec<_> = indexes.iter().filter(|index| index.indimmediate).map(|it| columns_of(it)).collect();
        let columns = stored().enumerate().map(|(place, column)| {
            Ok(TargetColumn {
                sql: SqlColumn::new(column, view, session)?,
                attribute: column.attribute.clone(),
                is_constrained: constraints.iter().any(|on| on.as_ref().is_none_or(|on| on.contains(&place))),
                was_changed: false,
                was_unknown: false,
            })
        });
        let columns = columns.collect::<Result<Vec<_>, PrintError>>()?;
        let key = indexes.iter().filter(|index| index.indisunique && index.indisvalid).find_map(|index| {
            let key = columns_of(index)?;
            key.iter().all(|&place| columns[place].attribute.attnotnull).then_some((key, index.indimmediate))
        });
        let (key, is_key_unique) = key.unwrap_or_default();
        let name = qualified_name(relation.schema(), relation.name(), session);
        let parts = [relation.schema(), relation.name()].map(|part| {
            let mut quoted = Vec::new();
            session.quote_identifier(part, &mut quoted);
            quoted
        });
        let regclass = quoted(&parts.join(&b'.'));
        Ok(Self {
            name,
            regclass,
            columns,
            key,
            is_key_unique,
            has_constraints: !constraints.is_empty(),
            counts: [0; 3],
        })
    }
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

/// Today's table, or what to do about its absence.
fn successor<'a>(version: &Version, view: &View<'a>) -> Result<&'a Class, String> {
    if version.class.relkind == b'm' {
        return Err("it is a materialized view; refresh it after the undo".into());
    }
    let namesake = || {
        let named = view.objects_named(ObjectKind::Class, &version.class.relname).into_iter();
        named.filter(|table| view.schema_name(table.namespace) == Some(&version.schema)).find_map(|it| view.get(it.oid))
    };
    // An OID can be given out again, though hardly within the WAL at hand.
    view.get::<Class>(version.class.oid).or_else(namesake).filter(|class| class.relkind == b'r').ok_or_else(|| {
        "the table has been dropped; create it again with the same name and columns, and run undo again".into()
    })
}

impl Targets {
    pub fn new(versions: &[Arc<Version>], today: &View<'_>, session: &Session) -> Self {
        let (mut this, mut refusals) = (Self::default(), BTreeMap::<_, u64>::new());
        for version in versions {
            let mut refuse = |count, reason: String| {
                *refusals.entry((format!("{}.{}", version.schema, version.class.relname), reason)).or_default() +=
                    count;
            };
            let lost = version.lost.load(Relaxed);
            if lost > 0 {
                let reason = "their old rows are not whole in the WAL at hand; supply the WAL from the checkpoint \
                              before, or a base backup with --backup";
                refuse(lost, reason.into());
            }
            let count = version.counts.iter().map(|count| count.load(Relaxed)).sum();
            let mapped = (count > 0).then(|| this.map(version, today, session));
            this.mappings.push(mapped.and_then(|mapped| mapped.map_err(|reason| refuse(count, reason)).ok()));
        }
        this.refusals =
            refusals.into_iter().map(|((table, reason), count)| Loss::NotUndone { table, count, reason }).collect();
        this
    }

    fn map(&mut self, version: &Version, today: &View<'_>, session: &Session) -> Result<Mapping, String> {
        let class = successor(version, today)?;
        let relation = Relation::new(class, today, session).map_err(|error| error.to_string())?;
        let sources = self.sources(version, &relation)?;
        let place = match self.by_oid.get(&class.oid) {
            Some(&place) => place,
            None => {
                self.tables.push(Target::new(&relation, today, session).map_err(|error| error.to_string())?);
                *self.by_oid.entry(class.oid).or_insert(self.tables.len() - 1)
            }
        };
        let target = &mut self.tables[place];
        target.counts.iter_mut().zip(&version.counts).for_each(|(total, count)| *total += count.load(Relaxed));
        for (column, source) in target.columns.iter_mut().zip(&sources) {
            let source = source.map(|source| &version.columns[source]);
            column.was_changed |= source.is_some_and(|source| source.was_changed.load(Relaxed));
            column.was_unknown |= source.is_none_or(|source| source.was_unknown.load(Relaxed));
        }
        Ok(Mapping { target: place, sources })
    }

    fn sources(&mut self, version: &Version, relation: &Relation) -> Result<Vec<Option<usize>>, String> {
        const BY_HAND: &str = "get the rows with `walrow decode --old-rows`, and convert them";
        let is_same_table = version.class.oid == relation.oid();
        let is_same = |then: &Attribute, now: &Attribute| {
            if is_same_table { then.attnum == now.attnum } else { then.attname == now.attname }
        };
        let (before, mut notes) = (|| version.columns.iter().map(|column| &column.attribute), Vec::new());
        if !is_same_table {
            notes.push(format!("{relation} was dropped, so the script changes the table that has its name now"));
        }
        for then in before().filter(|then| !relation.columns.iter().any(|now| is_same(then, &now.attribute))) {
            let name = &then.attname;
            if !is_same_table {
                return Err(format!("the table that has its name now lacks column {name}; add it, and run undo again"));
            } else if relation.columns.iter().any(|now| now.attribute.attname == *name) {
                return Err(format!("column {name} has been replaced by another of that name; {BY_HAND}"));
            }
            notes.push(format!("column {name} of {relation} has been dropped, so its values do not come back"));
        }
        let mut sources = Vec::new();
        for now in relation.columns.iter().filter(|column| !column.is_generated()).map(|column| &column.attribute) {
            let (name, source) = (&now.attname, before().enumerate().find(|(_, then)| is_same(then, now)));
            match source {
                Some((_, then)) if !is_compatible(then, now) || then.attgenerated == b'v' => {
                    return Err(format!("the type of column {name} has changed; {BY_HAND}"));
                }
                None if version.counts[2].load(Relaxed) == 0 => {}
                None if now.attnotnull && !now.atthasdef && now.attidentity == 0 => {
                    return Err(format!(
                        "column {name} is newer than the deleted rows, and is NOT NULL with no default; give it one, \
                         and run undo again"
                    ));
                }
                None => notes
                    .push(format!("column {name} of {relation} is newer than the deleted rows, which get its default")),
                Some(_) => {}
            }
            sources.push(source.map(|(place, _)| place));
        }
        self.notes.extend(notes);
        Ok(sources)
    }
}
