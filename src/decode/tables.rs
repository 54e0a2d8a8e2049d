//! What a file or an OID is to the run: a table to print, the TOAST table of one, or nothing of interest.

use std::sync::Arc;

use crate::run::filter::TableFilter;

use crate::base::{Lsn, Oid, Set, Xid};
use crate::catalog::rows::{Class, Database};
use crate::catalog::{Cache, Moment, Relation, SharedStore, View};
use crate::format::Format;
use crate::rows::Table;
use crate::run::{Error, Options};
use crate::types::Session;
use crate::wal::Locator;

/// The catalogs that initdb makes have lower OIDs, and until they are rewritten lower file numbers.
pub(crate) const FIRST_UNPINNED: Oid = Oid(12_000);

pub(crate) enum Target {
    Table {
        table: Arc<Table>,
        /// It rests on catalog rows that may be newer than the change.
        is_doubtful: bool,
    },
    Toast,
    Skipped,
    Unknown,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Key {
    File {
        tablespace: Oid,
        number: Oid,
    },
    Oid(Oid),
    /// The same, whatever the filter says.
    Unfiltered(Oid),
}

pub(crate) struct Tables {
    pub store: SharedStore,
    pub session: Arc<Session>,
    pub filter: TableFilter,
    pub format: Arc<dyn Format>,
    pub database: Oid,
    old_rows: bool,
    cache: Cache<Key, Target>,
}

impl Tables {
    pub fn new(
        store: SharedStore,
        session: Arc<Session>,
        format: Arc<dyn Format>,
        filter: TableFilter,
        database: Oid,
        options: &Options,
    ) -> Self {
        Self { store, session, filter, format, database, old_rows: options.old_rows, cache: Cache::default() }
    }

    pub fn clear(&mut self) {
        self.cache.clear();
    }

    pub fn take_cache(&mut self) -> impl Send + use<> {
        std::mem::take(&mut self.cache)
    }

    pub fn selects<'a>(&self, class: &'a Class, view: &View<'a>) -> bool {
        self.filter.selects(class, view, &self.session)
    }

    /// The files of the tables that the filter leaves out at `lsn` and ever after, given those that will be `moved`.
    pub fn left_out(&self, moved: &Set<Oid>, lsn: Lsn) -> Vec<Locator> {
        let store = self.store.read();
        let view = View::new(&store, Xid::INVALID, lsn);
        let is_left_out = |class: &&Class| {
            is_logged(class)
                && [*class]
                    .into_iter()
                    .chain(view.ancestors_until_detached(class))
                    .all(|class| !moved.contains(&class.oid))
                && !self.selects(class, &view)
        };
        let relations = view.all::<Class>().filter(is_left_out).flat_map(|class| [class.oid, class.reltoastrelid]);
        relations.filter_map(|oid| file_of(oid, self.database, &view)).collect()
    }

    /// `lsn` is that of the change, for messages.
    #[inline]
    pub fn get(&mut self, key: Key, moment: &Moment, lsn: Lsn) -> Result<&Target, Error> {
        let Self { store, session, filter, format, database, old_rows, cache } = self;
        let target = cache.get(key, store, moment, |view| {
            let is_printed = |class| {
                is_logged(class)
                    && (class.relrewrite == Oid::INVALID || format.needs().rewrites)
                    && (matches!(key, Key::Unfiltered(_)) || filter.selects(class, view, session))
                    || Class::LARGE_OBJECTS.contains(&class.oid) && format.needs().large_objects
            };
            let class = match key {
                Key::File { tablespace, number } => view.class_in(Locator { tablespace, database: *database, number }),
                Key::Oid(oid) | Key::Unfiltered(oid) => view.get::<Class>(oid),
            };
            match class {
                None => Ok(Target::Unknown),
                Some(class) if class.relkind == b't' => Ok(if view.owner_of_toast(class.oid).is_none_or(is_printed) {
                    Target::Toast
                } else {
                    Target::Skipped
                }),
                Some(class) if is_printed(class) => {
                    let build = || {
                        let mut relation = Relation::new(class, view, session)?;
                        if *old_rows {
                            relation.assume_full_identity();
                        }
                        // Only the layout and the names have to be sure: publications are assumed.
                        let is_doubtful = view.met_doubt();
                        let has_unknown_type =
                            relation.columns.iter().any(|column| column.data_type.unknown_type().is_some());
                        let prepared = format.prepare(&relation, view)?;
                        let reports_missing_values = format.needs().reports_missing_values;
                        let table = Arc::new(Table { relation, prepared, has_unknown_type, reports_missing_values });
                        Ok::<_, crate::rows::PrintError>(Target::Table { table, is_doubtful })
                    };
                    build().map_err(|error| Error::in_table(lsn, &class.relname, error))
                }
                Some(_) => Ok(Target::Skipped),
            }
        })?;
        Ok(target)
    }
}

/// `RelationIsLogicallyLogged`.
pub(crate) fn is_logged(class: &Class) -> bool {
    class.oid >= FIRST_UNPINNED && class.relpersistence == b'p' && b"rpm".contains(&class.relkind)
}

/// The file of a table or a TOAST table.
pub(crate) fn file_of(relation: Oid, database: Oid, view: &View<'_>) -> Option<Locator> {
    let class = view.get::<Class>(relation)?;
    let tablespace = match class.reltablespace {
        Oid::INVALID => view.get::<Database>(database)?.dattablespace,
        tablespace => tablespace,
    };
    Some(Locator { tablespace, database, number: class.relfilenode })
}
