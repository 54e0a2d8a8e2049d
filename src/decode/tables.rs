//! What a file or an OID is to the run: a table to print, the TOAST table of one, or nothing of interest.

use std::sync::Arc;

use super::scope::Scope;
use crate::base::{Lsn, Oid, Set, Xid};
use crate::catalog::rows::{Class, Database};
use crate::catalog::{Cache, Journal, Moment, Relation, Seed, SharedStore, View};
use crate::output::Request;
use crate::rows::Table;
use crate::run::filter::TableFilter;
use crate::run::{Error, Options};
use crate::types::Session;
use crate::wal::Locator;

/// The catalogs that initdb makes have lower OIDs, and until they are rewritten lower file numbers.
pub(super) const FIRST_UNPINNED: Oid = Oid(12_000);

pub(super) enum Target {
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
pub(super) enum Key {
    File {
        tablespace: Oid,
        number: Oid,
    },
    Oid(Oid),
    /// The same, whatever the filter says.
    Unfiltered(Oid),
}

pub(super) struct Tables {
    pub store: SharedStore,
    pub session: Arc<Session>,
    pub filter: TableFilter,
    pub database: Oid,
    request: Request,
    old_rows: bool,
    cache: Cache<Key, Target>,
}

impl Tables {
    pub fn new(scope: &Scope<'_>, store: SharedStore, session: Arc<Session>, filter: TableFilter) -> Self {
        let (database, request, old_rows) = (scope.database, scope.request.clone(), scope.options.old_rows);
        Self { store, session, filter, database, request, old_rows, cache: Cache::default() }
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
    pub fn left_out(&self, moved: &Set<Oid>, lsn: Lsn) -> Set<Locator> {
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
        let Self { store, session, filter, request, database, old_rows, cache } = self;
        let target = cache.get(key, store, moment, |view| {
            let is_printed = |class| {
                is_logged(class)
                    && (class.relrewrite == Oid::INVALID || request.rewrites)
                    && (matches!(key, Key::Unfiltered(_)) || filter.selects(class, view, session))
                    || Class::LARGE_OBJECTS.contains(&class.oid) && request.large_objects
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
                        let relation = Relation::new(class, view, session)?;
                        // Only the layout and the names have to be sure: publications are assumed.
                        let is_doubtful = view.met_doubt();
                        let table = Arc::new(request.table(relation, *old_rows, view)?);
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

/// The files of the tables that `--table` leaves out in every version, among them those that are made in the range.
pub(super) fn never_selected(seed: &Seed, journal: &Journal, options: &Options, session: &Session) -> Set<Locator> {
    let (filter, classes) = (TableFilter::of(options, seed, session), || seed.classes().chain(journal.classes()));
    let selected: Set<_> =
        classes().filter(|it| is_logged(it) && filter.may_select(it, session)).map(|it| it.oid).collect();
    // A rewrite hands files from one relation to another.
    let [kept, others] = [true, false].map(|is_selected| {
        let tables = classes().filter(|class| is_logged(class) && selected.contains(&class.oid) == is_selected);
        let relations: Set<_> = tables.flat_map(|class| [class.oid, class.reltoastrelid]).collect();
        let default = seed.database_row().map_or(Oid::INVALID, |database| database.dattablespace);
        let file = |class: &Class| {
            let tablespace = if class.reltablespace == Oid::INVALID { default } else { class.reltablespace };
            Locator { tablespace, database: seed.database, number: class.relfilenode }
        };
        classes().filter(|class| relations.contains(&class.oid)).map(file).collect::<Set<_>>()
    });
    let kept: Set<_> = kept.into_iter().map(|file| file.number).collect();
    others.into_iter().filter(|file| !kept.contains(&file.number)).collect()
}

/// `RelationIsLogicallyLogged`.
pub(crate) fn is_logged(class: &Class) -> bool {
    class.oid >= FIRST_UNPINNED && class.relpersistence == b'p' && b"rpm".contains(&class.relkind)
}

/// The file of a table or a TOAST table.
pub(super) fn file_of(relation: Oid, database: Oid, view: &View<'_>) -> Option<Locator> {
    let class = view.get::<Class>(relation)?;
    let tablespace = match class.reltablespace {
        Oid::INVALID => view.get::<Database>(database)?.dattablespace,
        tablespace => tablespace,
    };
    Some(Locator { tablespace, database, number: class.relfilenode })
}
