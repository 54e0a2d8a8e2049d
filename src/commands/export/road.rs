//! The two ways to the moment: forward from a backup, or backward from the rows that there are now.

use std::path::PathBuf;
use std::sync::Arc;

use super::choice::{self, Chosen};
use super::later::{self, Later, Obstacle};
use super::moment;
use crate::base::{Lsn, Malformed, Map, Oid, Pool, Xid};
use crate::catalog::{Class, Relation, Seed, SharedStore, View};
use crate::decode::PastTables;
use crate::plan::{Plan, Purpose};
use crate::rows::PrintError;
use crate::run::{Error, Loss, Options};
use crate::snapshot::{Query, Snapshot};
use crate::source::Source;
use crate::storage::Backup;
use crate::types::Session;

/// Where the rows are.
pub(super) enum Origin {
    /// With the directory, if a server may still write there, and the end of its WAL.
    Pages(Option<(PathBuf, Lsn)>),
    /// With its catalog.
    Server(Box<Snapshot>, SharedStore),
}

#[derive(Clone, Copy)]
pub(super) struct Road<'a> {
    pub options: &'a Options,
    pub pool: &'a Pool,
    pub session: &'a Arc<Session>,
    pub moment: Lsn,
}

pub(super) struct Arrival {
    pub past: PastTables,
    pub origin: Origin,
    pub tables: Vec<Chosen>,
    pub losses: Vec<Loss>,
}

fn leaves(tables: &[Chosen]) -> Vec<Oid> {
    tables.iter().flat_map(|table| table.leaves.iter().copied()).collect()
}

impl Road<'_> {
    /// The catalog and the tables at the moment. `seed` learns its history from there on.
    fn begin(&self, source: &mut Source, seed: &mut Seed, origin: Origin) -> Result<Arrival, Error> {
        let options = self.options;
        let at = Options { from: Some(self.moment.into()), to: Some(self.moment.into()), ..options.clone() };
        Plan::make(source, self.pool, seed, &at, Purpose::History)?;
        let past = PastTables::new(seed.clone(), self.moment, Arc::clone(self.session), self.pool, options);
        let (store, mut losses) = (past.store(), Vec::new());
        let tables =
            choice::choose(&View::new(&store.read(), Xid::INVALID, Lsn::MAX), self.session, options, &mut losses)?;
        Ok(Arrival { past, origin, tables, losses })
    }

    /// From a backup, or from a data directory whose pages are at the seed's LSN, which may be later than the moment.
    pub fn by_pages(
        &self,
        (path, backup): (PathBuf, Backup),
        source: &mut Source,
        mut seed: Seed,
    ) -> Result<Arrival, Error> {
        let Self { options, pool, moment, .. } = *self;
        let is_backward = options.backup.is_none() && options.catalog.is_none() && moment < seed.lsn;
        let position = if is_backward { seed.lsn } else { moment };
        backup.check_leads_to(position, source)?;
        let open = backup.is_open().then_some((path, position));
        open.iter().try_for_each(|(path, _)| moment::check_is_last(path, position, options, pool))?;
        let mut arrival = self.begin(source, &mut seed, Origin::Pages(open))?;
        if is_backward {
            self.take_back(&mut arrival, source, &seed)?;
        }
        arrival.past.redo(&leaves(&arrival.tables), (backup, position), (source, pool), options)?;
        Ok(arrival)
    }

    /// `None` if another snapshot has to be taken.
    pub fn by_server(&self, snapshot: Snapshot, source: &mut Source, mut seed: Seed) -> Result<Option<Arrival>, Error> {
        let origin = Origin::Server(Box::new(snapshot), SharedStore::new(seed.clone(), Lsn::MAX));
        let mut arrival = self.begin(source, &mut seed, origin)?;
        if !self.take_back(&mut arrival, source, &seed)? {
            return Ok(None);
        }
        let (store, mut queries) = (arrival.past.store(), Vec::new());
        let Origin::Server(snapshot, now) = &mut arrival.origin else { return Ok(Some(arrival)) };
        for leaf in leaves(&arrival.tables) {
            queries.push(self.compare(leaf, &store, now, |mut then, _, now| {
                let query = Query::for_earlier(&mut then, now, self.session);
                (then, query)
            })?);
        }
        let queries: Vec<_> = queries.iter().map(|(relation, query)| (relation, query)).collect();
        Ok(snapshot.lock(&queries, self.session)?.then_some(arrival))
    }

    /// Shows a table as it was, and as it is.
    pub fn compare<T>(
        &self,
        table: Oid,
        then: &SharedStore,
        now: &SharedStore,
        show: impl FnOnce(Relation, &View<'_>, (&Relation, &View<'_>)) -> T,
    ) -> Result<T, Error> {
        let stores = [then.read(), now.read()];
        let views = stores.each_ref().map(|store| View::new(store, Xid::INVALID, Lsn::MAX));
        let [then, now] = views.each_ref().map(|view| {
            let class = view.get::<Class>(table).ok_or(Malformed("the catalog lacks it"))?;
            Ok::<_, PrintError>(Relation::new(class, view, self.session)?)
        });
        let failed = |error| Error::in_table(self.moment, table, error);
        Ok(show(then.map_err(failed)?, &views[0], (&now.map_err(failed)?, &views[1])))
    }

    /// Leaves out the tables that cannot be taken back. False if the snapshot is too early.
    fn take_back(&self, arrival: &mut Arrival, source: &mut Source, seed: &Seed) -> Result<bool, Error> {
        let (Self { options, pool, moment, .. }, Arrival { past, origin, tables, losses }) = (*self, arrival);
        let (mut obstacles, new_files, store) =
            (Map::<Oid, Obstacle>::default(), later::new_files(seed, moment), past.store());
        for leaf in leaves(tables) {
            // VACUUM FULL can be given a TOAST table alone.
            let toast = View::new(&store.read(), Xid::INVALID, Lsn::MAX).get::<Class>(leaf).map(|it| it.reltoastrelid);
            let moves = [leaf].into_iter().chain(toast).filter_map(|relation| new_files.get(&relation));
            let obstacle = match (moves.min_by_key(|(_, commit)| *commit).cloned(), &*origin) {
                (None, Origin::Server(_, now)) if !seed.has_gap() => {
                    self.compare(leaf, &store, now, |then, before, now| {
                        later::changed_column((&then, before), now, seed, moment)
                    })?
                }
                (obstacle, _) => obstacle,
            };
            obstacles.extend(obstacle.map(|obstacle| (leaf, obstacle)));
        }
        let (span, wanted) = (moment..seed.lsn.max(moment), obstacles.values().map(|(_, commit)| *commit).collect());
        let sees =
            |xid, lsn| if let Origin::Server(snapshot, _) = &*origin { snapshot.sees(xid, lsn, seed) } else { true };
        let find = |source: &mut Source| Later::find((source, pool), (seed.database, span.clone()), &wanted, sees);
        // An archive ends before the present, and the server may send the rest.
        let (later, source) = match find(source) {
            Err(Error::Wal(short)) => {
                let onward = source.onward().ok_or_else(|| Error::NoWayBack {
                    what: format!("all WAL from the moment to the present, at LSN {}, is needed\n{short}", span.end),
                    other_remedy: Some("name the server's pg_wal too, or connect as a role with REPLICATION"),
                })?;
                (find(onward)?, onward)
            }
            later => (later?, source),
        };
        if later.is_behind {
            return Ok(false);
        }
        let first = |table: &Chosen| table.leaves.iter().filter_map(|leaf| obstacles.get(leaf)).min_by_key(|it| it.1);
        let (stuck, rest): (Vec<_>, _) = std::mem::take(tables).into_iter().partition(|table| first(table).is_some());
        *tables = rest;
        for (table, obstacle) in
            stuck.iter().filter_map(|table| Some((table.name.clone(), later.describe(first(table)?))))
        {
            if tables.is_empty() {
                return Err(Error::NoWayBack {
                    what: format!("{table} cannot be taken back past {obstacle}"),
                    other_remedy: None,
                });
            }
            let cause = format!("it takes a base backup, named with --backup, to get past {obstacle}");
            losses.push(Loss::TableRows { table, cause });
        }
        if let Some(start) = later.start(source, pool, moment)? {
            past.take_back(&leaves(tables), (&later.xids, start..span.end), (source, pool), options)?;
        }
        Ok(true)
    }
}
