//! What a file or an OID is to the run: a table to print, the TOAST table of one, or nothing of interest.

use std::sync::Arc;

use super::describe::{Describer, is_logged};
use super::scope::Scope;
use crate::base::{Lsn, Oid, Set, Xid};
use crate::catalog::rows::{Class, Database};
use crate::catalog::{Cache, Journal, Moment, Seed, SharedStore, View};
use crate::rows::Table;
use crate::run::filter::TableFilter;
use crate::run::{Error, Options, Rewrites};
use crate::types::Session;
use crate::wal::Locator;

pub(super) enum Target {
    Table {
        table: Arc<Table>,
        /// It rests on catalog rows that may be newer than the change.
        is_doubtful: bool,
    },
    Toast,
    /// The heap into which that table is being rewritten.
    Rewrite(Oid),
    /// The TOAST table of such a heap, if its rows are wanted.
    RewriteToast,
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
    /// The same, whatever the filter says, and though it is not logged.
    Unfiltered(Oid),
    /// That again, only to be compared: the format is not asked.
    Outline(Oid),
}

pub(super) struct Tables {
    pub store: SharedStore,
    pub describer: Describer,
    pub database: Oid,
    gives_rewrites: bool,
    cache: Cache<Key, Target>,
}

impl Tables {
    pub fn new(scope: &Scope<'_>, store: SharedStore, describer: Describer) -> Self {
        let gives_rewrites = scope.options.rewrites == Rewrites::Rows;
        Self { store, describer, database: scope.database, gives_rewrites, cache: Cache::default() }
    }

    pub fn clear(&mut self) {
        self.cache.clear();
    }

    pub fn take_cache(&mut self) -> impl Send + use<> {
        std::mem::take(&mut self.cache)
    }

    pub fn selects<'a>(&self, class: &'a Class, view: &View<'a>) -> bool {
        self.describer.selects(class, view)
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

    /// As the transaction `xid` saw it at `lsn`; `None` unless it is a table to print.
    pub fn table(&mut self, key: Key, xid: Xid, lsn: Lsn) -> Result<Option<Arc<Table>>, Error> {
        let moment = self.store.moment(xid, lsn);
        Ok(if let Target::Table { table, .. } = self.get(key, &moment, lsn)? { Some(Arc::clone(table)) } else { None })
    }

    /// `lsn` is that of the change, for messages.
    #[inline]
    pub fn get(&mut self, key: Key, moment: &Moment, lsn: Lsn) -> Result<&Target, Error> {
        let Self { store, describer, database, gives_rewrites, cache } = self;
        let (request, is_any) = (&describer.request, matches!(key, Key::Unfiltered(_) | Key::Outline(_)));
        let target = cache.get(key, store, moment, |view| {
            let is_printed = |class| {
                is_any
                    || is_logged(class)
                        && (class.relrewrite == Oid::INVALID || request.rewrites)
                        && describer.selects(class, view)
                    || Class::LARGE_OBJECTS.contains(&class.oid) && request.large_objects
            };
            let is_rewrite = |class: &Class| {
                (request.is_shaped && request.tracks_schema && is_logged(class) && class.relrewrite != Oid::INVALID)
                    && view.get::<Class>(class.relrewrite).is_some_and(|owner| describer.selects(owner, view))
            };
            let class = match key {
                Key::File { tablespace, number } => view.class_in(Locator { tablespace, database: *database, number }),
                Key::Oid(oid) | Key::Unfiltered(oid) | Key::Outline(oid) => view.get::<Class>(oid),
            };
            match class {
                None => Ok(Target::Unknown),
                Some(class) if class.relkind == b't' => Ok(match view.owner_of_toast(class.oid) {
                    Some(owner) if *gives_rewrites && is_rewrite(owner) => Target::RewriteToast,
                    owner if owner.is_none_or(is_printed) => Target::Toast,
                    _ => Target::Skipped,
                }),
                Some(class) if is_rewrite(class) && (*gives_rewrites || !request.rewrites) => {
                    Ok(Target::Rewrite(class.relrewrite))
                }
                Some(class) if is_printed(class) => match describer.table(class, view, !matches!(key, Key::Outline(_)))
                {
                    Ok((table, is_doubtful)) => Ok(Target::Table { table: Arc::new(table), is_doubtful }),
                    Err(error) => Err(Error::in_table(lsn, &class.relname, error)),
                },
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

/// The file of a table or a TOAST table.
pub(super) fn file_of(relation: Oid, database: Oid, view: &View<'_>) -> Option<Locator> {
    let class = view.get::<Class>(relation)?;
    let tablespace = match class.reltablespace {
        Oid::INVALID => view.get::<Database>(database)?.dattablespace,
        tablespace => tablespace,
    };
    Some(Locator { tablespace, database, number: class.relfilenode })
}
