//! Whose file a record writes to, as the record's own transaction saw it, committed or not.
//!
//! Invariant: a row is read only with a catalog that is known to describe its moment. Where the WAL at hand cannot
//! take the catalog there, files still get the nearest names that it has, and the user is told.

use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;

use super::Parents;
use crate::base::{Cursor, Lsn, Malformed, Map, Oid, Pool, Xid};
use crate::catalog::{Cache, Catalog, CatalogError, Class, Relation, Seed, View};
use crate::plan::{Plan, Purpose};
use crate::run::{Bound, Error, Notice, Options, filter::TableFilter};
use crate::source::Source;
use crate::types::{Context, Session};
use crate::wal::{Body, Content, Heap, Locator, Operation, Record, Rmgr, StorageChange, Verdict};

/// What is in a file.
pub(super) struct Named {
    /// `schema.name`, in UTF-8 if it can be.
    pub name: Vec<u8>,
    /// The same for the table that an index or a TOAST table belongs to, or that is being rewritten.
    pub table: Option<Vec<u8>>,
    pub relkind: u8,
    /// How to read its rows, or why they are not shown.
    pub relation: Result<Relation, &'static str>,
    is_selected: bool,
}

pub(super) struct Names {
    /// The `--table` arguments that are file numbers.
    numbers: Vec<Oid>,
    has_filter: bool,
    follower: Option<Follower>,
    pub parents: Parents,
}

struct Follower {
    catalog: Catalog,
    session: Arc<Session>,
    database: Oid,
    filter: TableFilter,
    cache: Cache<Locator, Option<Rc<Named>>>,
    /// The relations whose `pg_class` rows name no file, by file.
    mapped: Map<(Oid, Oid), Oid>,
    /// Where the catalog starts to follow the log; [`Lsn::MAX`] if it never does.
    follows_from: Lsn,
    /// Where it starts to be exact.
    exact_from: Lsn,
}

const INEXACT: &str = "the catalog is not known for this point";

impl Names {
    pub fn new(options: &Options, has_catalog: bool) -> Result<Self, Error> {
        let numbers: Vec<_> = options.tables.iter().filter_map(|pattern| pattern.file_number()).collect();
        if let Some(name) = options.tables.iter().find(|pattern| !has_catalog && pattern.file_number().is_none()) {
            return Err(Error::Usage(format!(
                "table {name} can be found only with a catalog: give -d, --pgdata or --catalog, or write its file number"
            )));
        }
        Ok(Self { numbers, has_filter: !options.tables.is_empty(), follower: None, parents: Parents::default() })
    }

    /// Takes the seed as near to the start of the range as the WAL allows, and returns where reading has to start.
    pub fn follow(
        &mut self,
        (mut seed, session): (Seed, Arc<Session>),
        source: &mut Source,
        pool: &Pool,
        options: &Options,
        (from, to): (Option<Lsn>, Lsn),
    ) -> Result<Lsn, Error> {
        let mut plan = |from: Option<Lsn>| {
            let (from, to) = (from.map(Bound::Lsn), (to != Lsn::MAX).then_some(Bound::Lsn(to)));
            let options = Options { from, to, xids: Vec::new(), ..options.clone() };
            Plan::make(source, pool, &mut seed, &options, Purpose::Inspect)
        };
        let planned = match plan(from) {
            Err(Error::Catalog(CatalogError::Opaque { .. })) if from.is_some() => plan(None),
            planned => planned,
        };
        let (follows_from, start) = match planned {
            Ok(plan) => (plan.read_from, plan.first_change),
            // Damage within the range is reported when the walk gets there, after the records before it.
            Err(Error::NoStartingPoint { .. } | Error::Wal(_)) => (Lsn::MAX, Lsn::MAX),
            Err(Error::Catalog(CatalogError::Opaque { .. } | CatalogError::TooOld { .. })) => (Lsn::MAX, Lsn::MAX),
            Err(error) => return Err(error),
        };
        let exact_from = if options.assume_catalog { Lsn(0) } else { start };
        if exact_from > from.or(crate::wal::Feed::segment_from(source, Lsn(0))).unwrap_or_default() {
            options.notify(&Notice::NamesOnly { until: (start != Lsn::MAX).then_some(start) });
        }
        let patterns: Vec<_> =
            options.tables.iter().filter(|pattern| pattern.file_number().is_none()).cloned().collect();
        let start = if start == Lsn::MAX { seed.lsn } else { start };
        self.follower = Some(Follower {
            filter: TableFilter::new(&patterns, &seed, &session),
            database: seed.database,
            catalog: Catalog::new(seed, start),
            session,
            cache: Cache::default(),
            mapped: Map::default(),
            follows_from,
            exact_from,
        });
        Ok(follows_from)
    }

    pub fn is_following(&self) -> bool {
        self.follower.is_some()
    }

    /// Whether the catalog could know the file.
    pub fn covers(&self, file: Locator) -> bool {
        self.follower.as_ref().is_some_and(|follower| [Oid::INVALID, follower.database].contains(&file.database))
    }

    /// A record could not be read, and may have changed the catalog.
    pub fn distrust(&mut self) {
        self.follower.iter_mut().for_each(|follower| follower.exact_from = Lsn::MAX);
    }

    #[inline]
    pub fn observe(&mut self, record: Record<'_>, body: &Body<'_>) -> Result<(), Malformed> {
        match &mut self.follower {
            Some(follower) if record.lsn >= follower.follows_from && !record.rmgr().is_index() => {
                follower.observe(record, body, &self.parents).inspect_err(|_| follower.exact_from = Lsn::MAX)
            }
            _ => Ok(()),
        }
    }

    pub fn get(&mut self, file: Locator, record: Record<'_>) -> Option<Rc<Named>> {
        let top = self.parents.top(record.xid());
        self.covers(file).then(|| self.follower.as_mut()?.get(file, top, record.lsn))?
    }

    /// Calls `print` with what it takes to print the rows that `record` has in `file`.
    pub fn with_context(
        &self,
        file: Locator,
        record: Record<'_>,
        print: impl FnOnce(&Context<'_>),
    ) -> Result<(), &'static str> {
        let follower = self.follower.as_ref().filter(|follower| record.lsn >= follower.exact_from).ok_or(INEXACT)?;
        let viewer = follower.viewer(file, self.parents.top(record.xid()));
        let store = follower.catalog.store().read();
        print(&Context { session: &follower.session, lookup: &View::new(&store, viewer, record.lsn) });
        Ok(())
    }

    /// Whether `--table` names this very file, rather than a table that it belongs to.
    pub fn is_named(&mut self, file: Locator, record: Record<'_>) -> bool {
        self.numbers.contains(&file.number)
            || self.get(file, record).is_some_and(|named| named.is_selected && b"rm".contains(&named.relkind))
    }

    fn selects_file(&mut self, file: Locator, record: Record<'_>) -> bool {
        self.numbers.contains(&file.number) || self.get(file, record).is_some_and(|named| named.is_selected)
    }

    /// Whether the record is about a table that was asked for.
    #[inline]
    pub fn selects(&mut self, record: Record<'_>, body: &Body<'_>) -> bool {
        if !self.has_filter || body.blocks().any(|block| self.selects_file(block.file, record)) {
            return true;
        }
        match [Rmgr::SMGR, Rmgr::HEAP].contains(&record.rmgr()).then(|| record.content(body)) {
            Some(Ok(Content::Storage(StorageChange::Create(file) | StorageChange::Truncate { file, .. }))) => {
                self.selects_file(file, record)
            }
            Some(Ok(Content::Heap(Heap { file, operation: Operation::Truncate(truncate), .. }))) => {
                let Some(follower) = self.follower.as_ref().filter(|_| self.covers(file)) else { return false };
                let (store, mut oids) = (follower.catalog.store().read(), Cursor::new(truncate.relations));
                let view = View::new(&store, self.parents.top(record.xid()), record.lsn);
                std::iter::from_fn(|| oids.u32().ok()).filter_map(|oid| view.get::<Class>(Oid(oid))).any(|class| {
                    follower.filter.is_active() && follower.filter.selects(class, &view, &follower.session)
                })
            }
            _ => false,
        }
    }

    /// Fails if a `--table` has matched nothing by `end`.
    pub fn check_patterns(&self, end: Lsn) -> Result<(), Error> {
        let unmatched = self.follower.as_ref().and_then(|Follower { catalog, filter, session, .. }| {
            filter.unmatched(&View::new(&catalog.store().read(), Xid::INVALID, end), session)
        });
        unmatched.map_or(Ok(()), |pattern| Err(Error::NoSuchTable { pattern: pattern.to_string() }))
    }
}

impl Follower {
    fn observe(&mut self, record: Record<'_>, body: &Body<'_>, parents: &Parents) -> Result<(), Malformed> {
        if record.plain_row().is_some_and(|row| !self.catalog.files().is_watched(row.file)) {
            return Ok(());
        }
        let content = record.content(body)?;
        self.catalog.observe(record, body, &content)?;
        self.catalog.catch_up(record.end, parents.top(record.xid()), None);
        match content {
            Content::Outcome(outcome) if matches!(outcome.verdict, Verdict::Abort | Verdict::AbortPrepared) => {
                self.catalog.abort(&outcome, outcome.xids().map(|xid| parents.top(xid)));
            }
            Content::Outcome(outcome) => {
                let is_readable = self.catalog.assemble(&outcome);
                if outcome.verdict.commits() {
                    self.catalog.commit(outcome.xid, record.lsn);
                    if !is_readable && record.lsn >= self.exact_from && self.exact_from != Lsn(0) {
                        self.exact_from = Lsn::MAX;
                    }
                }
            }
            Content::RunningXacts(running) => {
                self.catalog.abort_before(running.oldest_running);
                if self.catalog.can_prune(record.lsn) {
                    self.catalog.prune(record.lsn);
                    self.cache.clear();
                }
            }
            Content::RelationMap(map) => {
                self.mapped.extend(map.files().map(|(oid, number)| ((map.database, number), oid)));
                self.cache.clear();
            }
            _ => {}
        }
        Ok(())
    }

    /// The log may never say whose child an open or rolled-back subtransaction is. But DDL locks its table, so whoever
    /// writes to that table meanwhile is part of the same transaction.
    fn viewer(&self, file: Locator, top: Xid) -> Xid {
        if self.catalog.is_settled() { top } else { self.catalog.store().read().definer_of(file.number).unwrap_or(top) }
    }

    fn get(&mut self, file: Locator, top: Xid, lsn: Lsn) -> Option<Rc<Named>> {
        let viewer = self.viewer(file, top);
        let Self { catalog, session, filter, cache, mapped, .. } = self;
        let moment = catalog.store().moment(viewer, lsn);
        let Ok(named) = cache.get::<Infallible>(file, catalog.store(), &moment, |view| {
            let in_map = || {
                let known = mapped.get(&(file.database, file.number)).copied().or(catalog.files().catalog_in(file));
                // Until it is rewritten, a mapped relation's file has its OID for a number.
                view.get::<Class>(known.unwrap_or(file.number)).filter(|class| class.relfilenode == Oid::INVALID)
            };
            Ok(view.class_in(file).or_else(in_map).map(|class| Rc::new(Named::new(class, view, session, filter))))
        });
        named.clone()
    }
}

impl Named {
    fn new<'a>(class: &'a Class, view: &View<'a>, session: &Session, filter: &TableFilter) -> Self {
        /// `pg_authid`, `pg_user_mapping` and `pg_subscription`.
        const SECRET: [Oid; 3] = [Oid(1260), Oid(1418), Oid(6100)];
        /// The index of the TOAST table of a table's new copy.
        const MAX_DEPTH: usize = 3;
        let owner = |class: &&'a Class| match class.relkind {
            b'i' => view.owner_of_index(class.oid),
            // A new TOAST table gets its index before its owner points to it, but it is named after that owner.
            b't' => view.owner_of_toast(class.oid).or_else(|| {
                view.get(Oid(str::from_utf8(class.relname.strip_prefix(b"pg_toast_")?).ok()?.parse().ok()?))
            }),
            _ => view.get::<Class>(class.relrewrite),
        };
        let table = std::iter::successors(owner(&class), owner).take(MAX_DEPTH).last();
        let name = |class: &Class| {
            let schema = view.schema_name(class.relnamespace).map_or(&b"?"[..], |schema| schema);
            session.utf8_or_raw(session.quoted_name(&[schema, &class.relname]))
        };
        let relation = if SECRET.contains(&table.unwrap_or(class).oid) {
            Err("the table may hold passwords")
        } else if b"rmt".contains(&class.relkind) {
            let relation = Relation::new(class, view, session).map_err(|_| "the catalog lacks part of the table");
            relation.and_then(|relation| if view.met_doubt() { Err(INEXACT) } else { Ok(relation) })
        } else {
            Err("it is not a table")
        };
        let is_selected = filter.is_active() && filter.selects(table.unwrap_or(class), view, session);
        Self { name: name(class), table: table.map(name), relkind: class.relkind, relation, is_selected }
    }
}
