//! Which tables a consumer is given, and in what shape. The log's changes and a snapshot's rows are described alike.

use std::sync::Arc;

use crate::base::{Malformed, Oid};
use crate::catalog::{Attribute, Class, Column, Relation, Seed, Var, View};
use crate::output::Request;
use crate::rows::{Mask, PrintError, Projection, Table};
use crate::run::Options;
use crate::run::filter::TableFilter;
use crate::run::hiding::{Hiding, Treatment};
use crate::run::ledger::{Ledger, Stage, TableCopy};
use crate::types::{Context, Session, Type};

/// The catalogs that initdb makes have lower OIDs, and until they are rewritten lower file numbers.
pub(super) const FIRST_UNPINNED: Oid = Oid(12_000);
const TEXT: Oid = Oid(25);
const DEFAULT_COLLATION: Oid = Oid(100);

/// `RelationIsLogicallyLogged`.
pub(crate) fn is_logged(class: &Class) -> bool {
    class.oid >= FIRST_UNPINNED && class.relpersistence == b'p' && b"rpm".contains(&class.relkind)
}

pub(crate) struct Describer {
    pub session: Arc<Session>,
    pub filter: TableFilter,
    pub hiding: Hiding,
    pub request: Request,
    pub via_root: bool,
    old_rows: bool,
    mask: Mask,
}

fn names<'a>(relation: &'a Relation, key: &[usize]) -> Vec<&'a [u8]> {
    let mut names: Vec<_> = key.iter().map(|&index| relation.columns[index].name()).collect();
    names.sort_unstable();
    names
}

/// Gives a root the replica identity by which the changes of one of its partitions are logged.
fn adopt_identity(root: &mut Relation, leaf: &Relation) {
    root.class.relreplident = leaf.class.relreplident;
    for column in &mut root.columns {
        column.is_identity = leaf.column_named(column.name()).is_some_and(|at| leaf.columns[at].is_identity);
    }
    // A partition's own key need not be unique among the others' rows.
    let keys = [root.identity_key.clone(), root.primary_key.clone()];
    let shared = keys.into_iter().find(|key| names(root, key) == names(leaf, &leaf.identity_key));
    root.identity_key = shared.unwrap_or_default();
    if root.identity_key.is_empty() && !leaf.identity_key.is_empty() {
        root.primary_key.clear();
    }
}

impl Describer {
    pub fn new(options: &Options, request: &Request, seed: &Seed, session: &Arc<Session>) -> Self {
        Self {
            session: Arc::clone(session),
            filter: TableFilter::of(options, seed, session),
            hiding: Hiding::new(options),
            request: request.clone(),
            via_root: options.via_root,
            old_rows: options.old_rows,
            mask: Mask::new(options.mask_key.as_deref().unwrap_or_default()),
        }
    }

    pub fn selects<'a>(&self, class: &'a Class, view: &View<'a>) -> bool {
        self.filter.selects(class, view, &self.session)
    }

    /// The table that a consumer knows a table's rows by.
    pub fn top<'a>(&self, class: &'a Class, view: &View<'a>) -> &'a Class {
        self.via_root.then(|| view.ancestors_until_detached(class).pop()).flatten().unwrap_or(class)
    }

    /// Notes that a table is to be copied from its start, once the one that this returns has been truncated.
    pub fn void<'a>(&self, class: &'a Class, view: &View<'a>, ledger: &mut Ledger) -> &'a Class {
        let top = self.top(class, view);
        let below = if self.via_root && top.relkind == b'p' { view.descendants(top.oid) } else { Vec::new() };
        let voided = below.into_iter().chain([top]).filter(|it| is_logged(it) && self.selects(it, view));
        ledger.copies.extend(voided.map(|class| (class.oid, TableCopy::new(Stage::Emptied))));
        top
    }

    /// One version of a table, and whether its layout or names rest on catalog rows that may be newer than the change.
    /// Unless it `is_printed`, the format is not asked.
    pub fn table<'a>(&self, class: &'a Class, view: &View<'a>, is_printed: bool) -> Result<(Table, bool), PrintError> {
        let mut stored = self.relation(class, view)?;
        // Publications are assumed.
        let is_doubtful = view.met_doubt();
        let (hidden, top) = (self.hiding.of(class, view, &self.session), self.top(class, view));
        let is_whole = |shown: &Relation| self.old_rows || self.request.is_replica && shown.identity_key.is_empty();
        let outline = || Request { describe: None, ..self.request.clone() };
        if hidden.is_empty() && top.oid == class.oid {
            stored.shows_rows_of = self.via_root.then_some(class.oid);
            stored.parents = self.parents(class, view)?;
            let old_rows = is_whole(&stored);
            let table = if is_printed {
                self.request.table(stored, old_rows, view)
            } else {
                outline().table(stored, old_rows, view)
            };
            return Ok((table?, is_doubtful));
        }

        let mut own = self.shown(class, self.relation(class, view)?, view)?;
        let mut root = (top.oid != class.oid).then(|| self.shown_above(top, view)).transpose()?;
        root.iter_mut().for_each(|root| adopt_identity(root, &own));
        root.as_mut().unwrap_or(&mut own).shows_rows_of = self.via_root.then_some(class.oid);
        let rows = root.as_ref().unwrap_or(&own);
        let source = |column: &Column| match (stored.column_named(column.name()), own.column_named(column.name())) {
            // DDL reaches a root before its partitions, and no row comes in between.
            (None, _) => Ok(None),
            (source, Some(at)) if own.columns[at].is_masked == column.is_masked => Ok(source),
            _ => {
                let cause = format!("column {} is hidden in it, but not in its root", column.attribute.attname);
                Err(PrintError::new(cause, "with --via-root, hide the root's column"))
            }
        };
        let (sources, old_rows) = (rows.columns.iter().map(source).collect::<Result<Vec<_>, _>>()?, is_whole(rows));
        stored.columns.iter_mut().for_each(|column| column.is_excluded = true);
        sources.iter().flatten().for_each(|&source| stored.columns[source].is_excluded = false);

        let describe = self.request.describe.clone().filter(|_| is_printed);
        let showing = Request { condition: None, describe, ..self.request.clone() };
        let show = |relation| showing.table(relation, old_rows, view).map(Arc::new);
        let (rows, own) = match root {
            Some(root) => (show(root)?, Some(show(own)?)),
            None => (show(own)?, None),
        };
        let projection = Some(Box::new(Projection { rows, own, sources, mask: self.mask.clone() }));
        Ok((Table { projection, ..outline().table(stored, old_rows, view)? }, is_doubtful))
    }

    fn parents<'a>(&self, class: &'a Class, view: &View<'a>) -> Result<Vec<Relation>, PrintError> {
        if !self.request.is_replica {
            return Ok(Vec::new());
        }
        let parents = view.direct_parents(class.oid).into_iter().filter(|it| is_logged(it) && self.selects(it, view));
        // Only a damaged catalog could have a cycle.
        if view.ancestors(class).iter().any(|it| it.oid == class.oid) {
            return Err(Malformed("the catalog has it as a partition of itself").into());
        }
        parents.map(|parent| self.shown_above(parent, view)).collect()
    }

    /// A partitioned table has no rows, so the catalog says only of its partitions what the rows from before a column have.
    fn relation<'a>(&self, class: &'a Class, view: &View<'a>) -> Result<Relation, PrintError> {
        let mut relation = Relation::new(class, view, &self.session)?;
        if class.relkind == b'p'
            && self.request.schema_changes
            && let Some(leaf) = view.descendants(class.oid).into_iter().find(|it| it.relkind == b'r')
        {
            for own in Relation::new(leaf, view, &self.session)?.columns {
                relation
                    .column_named(own.name())
                    .into_iter()
                    .for_each(|at| relation.columns[at].missing = own.missing.clone());
            }
        }
        Ok(relation)
    }

    /// A parent or a root, as one of its partitions refers to it.
    fn shown_above<'a>(&self, class: &'a Class, view: &View<'a>) -> Result<Relation, PrintError> {
        self.shown(class, Relation::new(class, view, &self.session)?, view)
    }

    /// A table without what is hidden of it.
    fn shown<'a>(&self, class: &'a Class, mut relation: Relation, view: &View<'a>) -> Result<Relation, PrintError> {
        let hidden = self.hiding.of(class, view, &self.session);
        (relation.hides_columns, relation.parents) = (!hidden.is_empty(), self.parents(class, view)?);
        // For each column that the table has, its index among those that are left.
        let mut places = Vec::new();
        for mut column in std::mem::take(&mut relation.columns) {
            let treatment = hidden.iter().filter(|(name, _)| *name == column.name()).map(|(_, it)| *it).max();
            let is_kept = treatment.is_none_or(|it| it == Treatment::Masked && !column.is_virtual());
            places.push(is_kept.then_some(relation.columns.len()));
            if is_kept && treatment.is_some() {
                self.mask(&mut column, view)?;
            }
            relation.columns.extend(is_kept.then_some(column));
        }
        let remains = |key: &[usize]| key.iter().map(|&index| places[index]).collect::<Option<Vec<_>>>();
        // A part of a key is no key, and without the replica identity the log does not say when another key changes.
        (relation.identity_key, relation.primary_key) = match remains(&relation.identity_key) {
            Some(identity) => (identity, remains(&relation.primary_key).unwrap_or_default()),
            None => Default::default(),
        };
        if relation.identity_key.is_empty()
            && relation.columns.iter().any(|it| it.is_identity)
            && !relation.has_full_identity()
            && !self.old_rows
            && !self.request.is_replica
        {
            self.request.warnings.add(format!(
                "a part of the key of {relation} is excluded, so its changes may not say which row they are of; pass \
                 --old-rows, or mask that column instead"
            ));
        }
        Ok(relation)
    }

    fn mask(&self, column: &mut Column, view: &View<'_>) -> Result<(), PrintError> {
        if let Var::Datum(datum) = &column.missing {
            let mut text = Vec::new();
            column.data_type.text(datum, &Context { session: &self.session, lookup: view }, &mut text)?;
            column.missing = Var::Datum(self.mask.of(&text)[..].into());
        }
        let Attribute { attrelid, attnum, attnotnull, atthasmissing, .. } = column.attribute;
        column.attribute = Attribute {
            attrelid,
            attname: column.attribute.attname.clone(),
            attnum,
            attnotnull,
            atthasmissing,
            atttypid: TEXT,
            attlen: -1,
            atttypmod: -1,
            attalign: b'i',
            attcollation: DEFAULT_COLLATION,
            ..Attribute::default()
        };
        (column.data_type, column.is_masked) = (Type::shared(TEXT, view, &self.session)?, true);
        Ok(())
    }
}
