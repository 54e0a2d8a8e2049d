//! What has to be known of a range before its first batch: its one table, and every column that this has in it.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use arrow_schema::SchemaRef;

use crate::base::{Lsn, Oid, Pool, Set, Xid, with_deep_stack};
use crate::catalog::{Attribute, Class, SharedStore, View};
use crate::commands::Decoder;
use crate::commands::split::{cut, end_of_log};
use crate::decode::{Describer, is_logged};
use crate::format::FormatOptions;
use crate::format::arrow::{Columnar, Columns};
use crate::output::Request;
use crate::plan::{self, Plan, Present, Purpose};
use crate::run::inputs::Inputs;
use crate::run::{Error, Options, Report};
use crate::wal::Feed;

impl Decoder {
    /// The columns of the one chosen table's changes: all that it has at any point of the range, each with a type that holds
    /// all its versions, and then `_op`, `_xid`, `_commit_time`, `_position` and `_unchanged`.
    ///
    /// A partitioned table stands for its partitions, so this sets [`Options::via_root`] for one.
    ///
    /// # Errors
    /// If the options choose no table, or several.
    pub fn schema(&mut self) -> Result<SchemaRef, Error> {
        let survey = || self.learn_history().and_then(|(report, first)| self.columns(first..report.to));
        with_deep_stack(survey).map_err(Error::Thread)?
    }

    /// Saves the catalog with the range's history, and cuts the range as [`split`](crate::split) does. A job that is given
    /// that file and one of the parts reads only the WAL of its part and its lead-in.
    ///
    /// The report has what is lost because the WAL does not cover the range.
    ///
    /// # Errors
    /// If the WAL cannot be read, or the file cannot be written.
    pub fn prepare_jobs(&mut self, parts: NonZeroUsize, catalog: &Path) -> Result<(Vec<Range<Lsn>>, Report), Error> {
        self.options.check_destination(catalog)?;
        let (report, _) = with_deep_stack(|| self.learn_history()).map_err(Error::Thread)??;
        self.inputs.seed.save(catalog)?;
        Ok((cut(report.from..report.to, parts), report))
    }

    /// Has the seed know each change to the catalog in the range. Also returns where the range's first change may be.
    fn learn_history(&mut self) -> Result<(Report, Lsn), Error> {
        if let Some(known) = &self.history {
            return Ok(known.clone());
        }
        self.late_rows.complete(&mut self.inputs.seed)?;
        if self.inputs.seed.may_see_unflushed {
            self.inputs = Inputs::open(&self.options)?;
        }
        let (Inputs { source, seed, .. }, options) = (&mut self.inputs, &mut self.options);
        let (pool, present) = (Pool::new(options.threads()), Present::of(seed, options));
        if options.skip_damage {
            return Ok((Report { from: seed.lsn, to: seed.lsn, ..Report::default() }, seed.lsn));
        }
        let (_, to) = plan::bounds(source, &pool, options, &mut Vec::new())?;
        let to = if to == Lsn::MAX { end_of_log(source, &pool)? } else { to };
        if seed.lsn < to && (options.catalog.is_some() || options.pgdata.is_some()) {
            let at_end = Options { from: Some(to.into()), to: Some(to.into()), ..options.clone() };
            Plan::make(source, &pool, seed, &at_end, Purpose::History)?;
            seed.advance(to, source.timeline_at(to));
        }
        let Plan { from, first_change, losses, .. } = Plan::make(source, &pool, seed, options, Purpose::History)?;
        let mut report = Report { from, to: to.max(from), losses, ..Report::default() };
        // The run itself says the same, and knows which transactions it has met.
        plan::explain(
            source,
            &pool,
            &Options { observer: None, xids: Vec::new(), ..options.clone() },
            present,
            &mut report,
        );
        options.from.get_or_insert(from.into());
        Ok(self.history.insert((report, first_change)).clone())
    }

    fn columns(&mut self, span: Range<Lsn>) -> Result<SchemaRef, Error> {
        let (seed, session) = (&self.inputs.seed, Arc::clone(&self.inputs.session));
        let options = Options { via_root: false, ..self.options.clone() };
        let describer = Describer::new(&options, &Request::default(), seed, &session);
        let is_users =
            |class: &&Class| class.oid >= Oid::FIRST_NORMAL && is_logged(class) && class.relrewrite == Oid::INVALID;
        let may_be_it = |class: &&Class| describer.filter.may_name(class, &session);
        let candidates: Set<_> = seed.classes().filter(is_users).filter(may_be_it).map(|class| class.oid).collect();
        let changes = seed.changes_from::<Attribute>(span.start).filter(|(commit, ..)| *commit < span.end);
        let of_candidates = changes.filter(|(_, _, new)| new.is_some_and(|it| candidates.contains(&it.attrelid)));
        let moments: BTreeSet<_> =
            of_candidates.map(|(commit, ..)| Lsn(commit.0 + 1)).chain([span.start, span.end]).collect();

        if options.hides_columns() {
            let latest = SharedStore::new(seed.clone(), Lsn::MAX);
            describer.hiding.learn(&View::new(&latest.read(), Xid::INVALID, Lsn::MAX), &session);
        }
        let mut format = Columnar::for_changes(&FormatOptions::default(), options.text_rule());
        let mut columns: Option<Columns> = None;
        // The newest comes first, so that its order holds. A table that is made after the range still has columns.
        for lsn in moments.into_iter().rev().chain([Lsn::MAX]) {
            if lsn == Lsn::MAX && columns.is_some() {
                break;
            }
            let store = SharedStore::new(seed.clone(), lsn);
            let store = store.read();
            let view = View::new(&store, Xid::INVALID, Lsn::MAX);
            let is_top =
                |class: &&Class| !view.ancestors_until_detached(class).iter().any(|it| describer.selects(it, &view));
            let chosen = candidates.iter().filter_map(|&oid| view.get::<Class>(oid)).filter(is_users);
            let mut chosen: Vec<_> = chosen.filter(|class| describer.selects(class, &view)).filter(is_top).collect();
            chosen.sort_by_key(|class| class.oid);
            if let [first, second, ..] = chosen[..] {
                return Err(Error::Usage(format!(
                    "a stream of batches is of one table, and {} are chosen, among them {} and {}\n\
                     remedy: choose one with --table, as SCHEMA.TABLE, or write -f parquet to a folder",
                    chosen.len(),
                    view.qualified_name(first),
                    view.qualified_name(second)
                )));
            }
            let Some(class) = chosen.first() else { continue };
            let (table, _) =
                describer.table(class, &view, false).map_err(|error| Error::in_table(lsn, &class.relname, error))?;
            columns.get_or_insert_default().add(format.columns_of(&table.shown().relation, &view, &session));
            self.options.via_root |= class.relkind == b'p';
        }
        match (columns, options.tables.first()) {
            (Some(columns), _) => Ok(Arc::clone(&format.fix(String::new(), columns).schema)),
            (None, Some(pattern)) => Err(Error::NoSuchTable { pattern: pattern.to_string() }),
            (None, None) => Err(Error::Usage("the database has no table; check that it is the right one".into())),
        }
    }
}
