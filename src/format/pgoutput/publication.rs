//! What the chosen publications say of one table, at the moment of a change.
//!
//! PostgreSQL's counterpart: `get_rel_sync_entry`.

use crate::base::{Major, Oid};
use crate::catalog::{Attribute, Class, Publication, PublicationNamespace, PublicationRel, Relation, View};
use crate::rows::{Action, PrintError};

/// How a table is published.
pub(super) struct Coverage<'a> {
    /// The table whose OID, columns and filters its rows go out with: itself, or a partitioned table above it.
    pub target: &'a Class,
    /// Every publication that has the table. These decide which actions are published.
    all: Vec<&'a Publication>,
    /// Those that have it as `target`. These decide on rows and columns.
    deciding: Vec<&'a Publication>,
    view: &'a View<'a>,
}

/// Which columns are sent.
#[derive(Default)]
pub(super) struct Selection {
    /// A column list, in order.
    listed: Option<Vec<i16>>,
    has_stored: bool,
}

impl Selection {
    pub fn has(&self, column: &Attribute) -> bool {
        match &self.listed {
            Some(numbers) => numbers.contains(&column.attnum),
            None => column.attgenerated == 0 || column.attgenerated == b's' && self.has_stored,
        }
    }
}

/// What applies when no publication is named.
pub(super) fn every_table() -> Publication {
    let [puballtables, pubinsert, pubupdate, pubdelete, pubtruncate] = [true; _];
    Publication { puballtables, pubinsert, pubupdate, pubdelete, pubtruncate, ..Publication::default() }
}

/// `is_publishable_class`, for a table that is logically logged.
pub(super) fn is_publishable(class: &Class) -> bool {
    class.oid >= Oid::FIRST_NORMAL && b"rp".contains(&class.relkind)
}

fn publishes(publication: &Publication, action: Action) -> bool {
    match action {
        Action::Insert => publication.pubinsert,
        Action::Update => publication.pubupdate,
        Action::Delete => publication.pubdelete,
    }
}

fn entry<'a>(publication: &Publication, class: &Class, view: &View<'a>) -> Option<&'a PublicationRel> {
    view.members::<PublicationRel>(class.oid)
        .into_iter()
        .find(|entry| entry.prpubid == publication.oid && !entry.prexcept)
}

fn has_schema_of(publication: &Publication, class: &Class, view: &View<'_>) -> bool {
    publication.puballtables
        || view.members::<PublicationNamespace>(class.relnamespace).iter().any(|entry| entry.pnpubid == publication.oid)
}

impl<'a> Coverage<'a> {
    /// With `via_root`, the rows go out as those of the topmost table, whatever the publications say.
    pub fn of((class, via_root): (&'a Class, bool), publications: &[&'a Publication], view: &'a View<'a>) -> Self {
        let mut lineage = if via_root { view.ancestors_until_detached(class) } else { view.ancestors(class) };
        lineage.insert(0, class);
        // Each publication that has the table, with how far above it its rows are to appear.
        let level = |&publication: &&'a Publication| {
            // EXCEPT names a partitioned table by its root.
            let root = view.members::<PublicationRel>(lineage.last()?.oid);
            if root.iter().any(|entry| entry.prpubid == publication.oid && entry.prexcept) {
                return None;
            }
            let topmost = lineage.iter().rposition(|class| {
                has_schema_of(publication, class, view) || entry(publication, class, view).is_some()
            })?;
            let level = if publication.pubviaroot { topmost } else { 0 };
            let level = if via_root { lineage.len() - 1 } else { level };
            (class.relkind != b'p' || publication.pubviaroot || via_root).then_some((publication, level))
        };
        let levels: Vec<_> = publications.iter().filter_map(level).collect();
        let top = levels.iter().map(|(_, level)| *level).max().unwrap_or(0);
        let deciding = levels.iter().filter(|(_, level)| *level == top).map(|(publication, _)| *publication).collect();
        let all = levels.into_iter().map(|(publication, _)| publication).collect();
        Self { target: lineage[top], all, deciding, view }
    }

    pub fn publishes(&self, action: Action) -> bool {
        self.all.iter().any(|publication| publishes(publication, action))
    }

    pub fn publishes_truncate(&self) -> bool {
        self.all.iter().any(|publication| publication.pubtruncate)
    }

    /// The row filters of which a row has to pass one. With none, every row passes.
    pub fn filters(&self, action: Action) -> Vec<(&'a Publication, &'a PublicationRel)> {
        let filter = |&publication: &&'a Publication| {
            let entry = entry(publication, self.target, self.view)?;
            (entry.prqual != Default::default() && !has_schema_of(publication, self.target, self.view))
                .then_some((publication, entry))
        };
        let filters = self.deciding.iter().filter(|publication| publishes(publication, action)).map(filter);
        filters.collect::<Option<_>>().unwrap_or_default()
    }

    /// `target` is the description of [`Self::target`].
    pub fn selection(&self, target: &Relation, major: Major) -> Result<Selection, PrintError> {
        let list = |publication: &Publication| {
            let mut numbers = entry(publication, self.target, self.view)?.prattrs.clone();
            numbers.sort_unstable();
            (!numbers.is_empty()).then_some(numbers)
        };
        let conflict = |what| {
            let cause = format!("the publications have different {what} for table {target}");
            PrintError::new(cause, "name only publications that agree in publication_names")
        };
        let unlisted = self.deciding.iter().filter(|publication| list(publication).is_none());
        let has_generated = target.columns.iter().any(|column| column.is_generated());
        let has_stored = agreed(unlisted.map(|publication| has_generated && publication.pubgencols == b's'));
        let has_stored = has_stored.ok_or_else(|| conflict("values of publish_generated_columns"))?;
        let whole = Selection { listed: None, has_stored };
        let numbers = target.columns.iter().map(|column| &column.attribute).filter(|column| whole.has(column));
        let numbers: Vec<_> = numbers.map(|column| column.attnum).collect();

        let lists = self.deciding.iter().map(|publication| list(publication));
        let listed = match major.0 {
            // A list of all columns counts as no list. In 15, "all" includes dropped and generated ones.
            ..=15 => agreed(lists.map(|list| list.filter(|list| list.len() != target.layout.len()))),
            16..=17 => agreed(lists.map(|list| list.filter(|list| *list != numbers))),
            _ if lists.clone().all(|list| list.is_none()) => Some(None),
            _ => agreed(lists.map(|list| list.or_else(|| Some(numbers.clone())))),
        };
        Ok(Selection { listed: listed.ok_or_else(|| conflict("column lists"))?, has_stored })
    }
}

/// The value that all have, or the default if there are none.
fn agreed<T: Default + PartialEq>(mut values: impl Iterator<Item = T>) -> Option<T> {
    let first = values.next().unwrap_or_default();
    values.all(|value| value == first).then_some(first)
}
