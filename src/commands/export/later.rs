//! What has happened since the moment: the transactions to take back, and the DDL that no table can be taken back past.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use crate::base::{Lsn, Map, Oid, Pool, Set, Timestamp, Xid, XidSet};
use crate::catalog::rows::Enum;
use crate::catalog::{Attribute, Class, Relation, Seed, View};
use crate::commands::operation::local_time;
use crate::plan;
use crate::run::Error;
use crate::snapshot::is_read_alike;
use crate::source::Source;
use crate::types::type_with_parts;
use crate::wal::{Content, Reader, Record, Skim, Summary, WalError};

/// A statement that stands in the way, and its commit.
pub(super) type Obstacle = (String, Lsn);

/// For each relation, the first that left its tuples behind in another file.
pub(super) fn new_files(seed: &Seed, moment: Lsn) -> Map<Oid, Obstacle> {
    let file = |class: &Class| (class.relfilenode, class.reltablespace);
    let changes = || seed.changes_from::<Class>(moment);
    let rewrites: Set<_> = changes().filter_map(|(commit, _, new)| Some((new?.relrewrite, commit))).collect();
    let mut first = Map::default();
    for (commit, old, new) in changes().filter_map(|(commit, old, new)| Some((commit, old?, new))) {
        let statement = match new {
            None => "DROP",
            Some(new) if file(old) == file(new) => continue,
            _ if rewrites.contains(&(old.oid, commit)) => "a rewrite (ALTER TABLE, VACUUM FULL, CLUSTER or REFRESH)",
            Some(new) if new.reltablespace != old.reltablespace => "SET TABLESPACE",
            Some(_) => "TRUNCATE",
        };
        first.entry(old.oid).or_insert_with(|| (statement.into(), commit));
    }
    first
}

/// What keeps the server from giving one of a table's columns as it was.
pub(super) fn changed_column(
    (then, before): (&Relation, &View<'_>),
    (now, after): (&Relation, &View<'_>),
    seed: &Seed,
    moment: Lsn,
) -> Option<Obstacle> {
    then.columns.iter().filter(|column| !column.is_virtual()).find_map(|column| {
        let Attribute { attrelid, attnum, attname, atttypid, .. } = &column.attribute;
        let own = now.columns.iter().find(|it| it.attribute.attnum == *attnum);
        let is_alike = own.is_some_and(|own| is_read_alike((column, before), (own, after)));
        let is_named_by_server = column.data_type.needs_lookup() && column.attribute.attlen != 4;
        if is_alike {
            let renamed = seed.first_rename_from(moment).filter(|_| is_named_by_server)?;
            return Some((format!("a RENAME or DROP of what column {attname} may name"), renamed));
        }
        let parts = type_with_parts(*atttypid, before);
        let is_its = |it: &Attribute| {
            (it.attrelid, it.attnum) == (*attrelid, *attnum)
                || parts.iter().any(|(_, part)| part.relation == it.attrelid)
        };
        let columns = seed
            .changes_from::<Attribute>(moment)
            .filter(|(_, old, new)| new.is_some_and(is_its) && old.map(|it| it.atttypid) != new.map(|it| it.atttypid));
        let is_part = |label: &Enum| parts.iter().any(|(oid, _)| *oid == label.enumtypid);
        let labels = seed.changes_from::<Enum>(moment).filter(|(_, old, _)| old.is_some_and(is_part));
        let commit = columns.map(|(commit, ..)| commit).chain(labels.map(|(commit, ..)| commit)).min();
        let statement = if own.is_some() { "a change to the type of column" } else { "DROP COLUMN" };
        Some((format!("{statement} {attname}"), commit.unwrap_or(seed.lsn)))
    })
}

/// The commits from the moment on that the present rows show.
#[derive(Default)]
pub(super) struct Later {
    /// With their subtransactions.
    pub xids: XidSet,
    oldest: Option<Xid>,
    /// Whether the rows lack a commit from before the moment, which its session has yet to finish.
    pub is_behind: bool,
    /// Those that were asked for.
    named: Map<Lsn, (Xid, Timestamp)>,
}

impl Later {
    /// `span` is from the moment to the present, and `sees` says whether the present rows show a commit.
    pub fn find(
        (source, pool): (&mut Source, &Pool),
        (database, span): (Oid, Range<Lsn>),
        wanted: &Set<Lsn>,
        sees: impl Fn(Xid, Lsn) -> bool,
    ) -> Result<Self, Error> {
        let (start, mut later) = (plan::redo_point_before(source, pool, span.start)?, Self::default());
        let filter = Arc::new(Skim(|record: Record<'_>| record.is_outcome(), |_: &Summary| true));
        let mut reader = Reader::processing(source, pool, start, span.end, filter);
        reader.for_each::<WalError>(|Record { lsn, .. }, _, content| {
            if let Content::Outcome(outcome) = content
                && outcome.verdict.commits()
                && [Oid::INVALID, database].contains(&outcome.database)
            {
                later.named.extend(wanted.contains(&lsn).then_some((lsn, (outcome.xid, outcome.time))));
                if lsn < span.start {
                    later.is_behind |= !sees(outcome.xid, lsn);
                } else if sees(outcome.xid, lsn) {
                    later.xids.extend(outcome.xids());
                    later.oldest = later.oldest.filter(|it| it.precedes(outcome.xid)).or(Some(outcome.xid));
                }
            }
            Ok(ControlFlow::Continue(()))
        })?;
        reader.require(span.end)?;
        Ok(later)
    }

    /// Where their records begin; `None` if there are none.
    pub fn start(&self, source: &mut Source, pool: &Pool, moment: Lsn) -> Result<Option<Lsn>, Error> {
        let start = |xid| {
            plan::start_for(source, pool, moment, xid)?.ok_or_else(|| Error::NoWayBack {
                what: format!(
                    "transaction {xid} has to be taken back, and it may have begun in WAL that is not at hand"
                ),
                other_remedy: Some("supply earlier segments"),
            })
        };
        self.oldest.map(start).transpose()
    }

    pub fn describe(&self, (statement, commit): &Obstacle) -> String {
        match self.named.get(commit) {
            Some((xid, time)) => {
                format!("{statement} in transaction {xid}, which committed at {} (LSN {commit})", local_time(*time))
            }
            None => format!("{statement} before LSN {commit}"),
        }
    }
}
