//! The second pass: records go into the reorder buffer, and whole transactions come out.
//!
//! PostgreSQL's counterpart: replication/logical/decode.c.

mod eager;
mod intake;
mod left_out;
mod omissions;
mod outcome;
mod runs;
mod tuples;

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::Arc;

use super::batch::Consumer;
use super::page_store::{Backup, PageStore};
use super::replay::Replay;
use super::tables::Tables;
use crate::base::{Lsn, Map, Oid, Pool, Timestamp, Xid, drop_elsewhere};
use crate::catalog::rows::{Class, Database};
use crate::catalog::{Catalog, Seed, Touched, View};
use crate::format::{Format, Needs, Warnings};
use crate::plan::{Foresight, Plan};
use crate::reorder::ReorderBuffer;
use crate::run::filter::TableFilter;
use crate::run::observer::Progress;
use crate::run::report::Fate;
use crate::run::{Error, Loss, Notice, Options, Phase, Report, Stats};
use crate::source::Source;
use crate::types::Session;
use crate::wal::{Body, Content, Failure, Reader, Record, RecordFilter, Rmgr, RunningXacts, WalLevel};
use eager::EagerReplay;
use left_out::LeftOut;
use omissions::Omissions;
use runs::{RunMaker, bears_on_rows};

pub(crate) struct Stream<'a> {
    pub(crate) plan: Plan,
    pub(crate) options: &'a Options,
    pub(crate) format: Arc<dyn Format>,
    pub(crate) needs: Needs,
    pub(crate) database: Oid,
    pub(crate) level: WalLevel,
    pub(crate) catalog: Catalog,
    pub(crate) buffer: ReorderBuffer,
    pub(crate) replay: Replay<'a>,
    early: EagerReplay,
    /// Empty unless the format needs large objects.
    large_object_files: Vec<Oid>,
    omissions: Omissions,
    /// What became of the transactions that were asked for by id.
    fates: Map<Xid, Fate>,
    /// How many of the range's transactions wrote to each other database.
    elsewhere: Map<Oid, u64>,
    warnings: Vec<String>,
    pub(crate) touched: Vec<Touched>,
    /// The names of the transactions that are prepared.
    pub(crate) gids: Map<Xid, Vec<u8>>,
    pub(crate) commit_times: Option<[Timestamp; 2]>,
    /// The redo points from the restart point on.
    redo_points: VecDeque<Lsn>,
}

impl<'a> Stream<'a> {
    /// Only [`Options::backup`] needs `source`.
    pub fn new(
        mut plan: Plan,
        source: Option<&Source>,
        seed: Seed,
        session: Arc<Session>,
        format: Arc<dyn Format>,
        options: &'a Options,
        consumer: &'a mut dyn Consumer,
    ) -> Result<Self, Error> {
        let (database, has_gap, filter) =
            (seed.database, seed.has_gap(), TableFilter::new(&options.tables, &seed, &session));
        let mut needs = format.needs();
        let backup = options.backup.as_ref().filter(|_| !needs.counts_only);
        let backup = backup.zip(source).map(|(path, source)| Backup::open(path, source, plan.read_from)).transpose()?;
        needs.vanished_rows |= options.old_rows && backup.is_some();
        // A server's catalog was taken just now, so its history covers the range too.
        let is_live = source.is_some() && options.catalog.is_none() && options.pgdata.is_none();
        let moved =
            (filter.is_active() && !has_gap && (is_live || seed.lsn >= plan.to)).then(|| seed.moved_relations());
        let known_until = seed.lsn;
        let large_object_files = if needs.large_objects { seed.files_of(&Class::LARGE_OBJECTS) } else { Vec::new() };
        let Foresight { journal, known_commit } = std::mem::take(&mut plan.foresight);
        let catalog = match journal {
            Some(journal) => Catalog::with_journal(seed, plan.first_change, journal),
            None => Catalog::new(seed, plan.first_change),
        };
        let tables = Tables::new(catalog.store().clone(), session, Arc::clone(&format), filter, database, options);
        let first_new = needs.vanished_rows.then_some(plan.whole_from);
        let mut page_store = PageStore::new(options, catalog.store().clone(), backup, first_new);
        if let Some(moved) = moved.flatten() {
            page_store.skip(tables.left_out(&moved, plan.first_change), known_until);
        }
        if source.is_some() && options.backup.is_none() {
            page_store.look_back_from(plan.read_from, plan.geometry.major, plan.timeline, database, options);
        }
        let mut stream = Self {
            options,
            needs,
            format,
            database,
            level: plan.level,
            catalog,
            buffer: ReorderBuffer::new(options.memory, options.temp_dir.clone()),
            replay: Replay::new(tables, page_store, needs, consumer, has_gap, options),
            early: if needs.streaming || has_gap { EagerReplay::default() } else { EagerReplay::new(known_commit) },
            large_object_files,
            omissions: Omissions::new(plan.level),
            fates: Map::default(),
            elsewhere: Map::default(),
            warnings: Vec::new(),
            touched: Vec::new(),
            gids: Map::default(),
            commit_times: None,
            redo_points: VecDeque::from([plan.read_from]),
            plan,
        };
        stream.warn_of_access_methods(stream.plan.first_change);
        Ok(stream)
    }

    fn warn_of_access_methods(&mut self, lsn: Lsn) {
        for warning in self.omissions.warnings(lsn, &self.replay.tables) {
            self.options.notify(&Notice::Warning(warning.clone()));
            self.warnings.push(warning);
        }
    }

    fn lose(&mut self, loss: Loss) {
        if self.omissions.is_news(&loss) {
            self.plan.losses.push(loss);
        }
    }

    fn database_name(&self, database: Oid) -> String {
        let store = self.catalog.store().read();
        store
            .any_version::<Database>(database)
            .map_or_else(|| format!("with OID {database}"), |row| row.datname.to_string())
    }

    /// For a reader whose records are all shown to [`Self::record`].
    pub fn filter() -> Arc<RecordFilter> {
        Arc::new(bears_on_rows)
    }

    pub fn run(mut self, source: &mut Source, pool: &Pool) -> Result<Report, Error> {
        let Plan { from, to, read_from, .. } = self.plan;
        let mut progress = Progress::new(self.options, Phase::Decoding, read_from..to.min(source.upper_bound()));
        self.catch_up_backup(source, pool)?;
        let left_out = LeftOut::default();
        let maker = RunMaker {
            is_active: self.level == WalLevel::Logical && !self.needs_pages(),
            major: self.plan.geometry.major,
            files: self.catalog.files().clone(),
            counts_only: self.needs.counts_only,
            wants_invalidations: self.needs.invalidations,
            // Markers go by what each record touched.
            journaled_until: if self.needs.schema_changes { Lsn(0) } else { self.catalog.journaled_until() },
            left_out: left_out.board.clone(),
        };
        let mut reader = Reader::processing(source, pool, read_from, to, Arc::new(maker));
        let read = self.read(&mut reader, left_out, &mut progress);
        let needed = self.early.awaited().map_or(from, |commit| Lsn(commit.0 + 1));
        let read = read.and_then(|()| Ok(reader.require(if to == Lsn::MAX { needed } else { to })?));
        self.replay.finish(read)?;

        let (end, tables) = (reader.position().min(to), &self.replay.tables);
        if let Some(pattern) =
            tables.filter.unmatched(&View::new(&tables.store.read(), Xid::INVALID, end), &tables.session)
        {
            return Err(Error::NoSuchTable { pattern: pattern.to_string() });
        }
        let stats = self.stats(end);
        self.warn_of_access_methods(end);
        for &xid in self.options.xids.iter().filter(|&&xid| self.buffer.find(xid).is_some()) {
            self.fates.entry(xid).or_insert(Fate::Open);
        }
        let mut elsewhere: Vec<_> =
            self.elsewhere.iter().map(|(&oid, &count)| (self.database_name(oid), count)).collect();
        elsewhere.sort();
        self.plan.losses.extend(self.replay.losses());
        let (commit_times, images_from) = (self.commit_times, self.plan.images_from);
        let (mut warnings, fates) = (self.warnings, self.fates);
        warnings.extend(self.format.warnings().map(Warnings::sorted).unwrap_or_default());
        let cache = self.replay.tables.take_cache();
        drop(self.replay);
        drop_elsewhere((self.catalog, cache));
        Ok(Report {
            fates,
            elsewhere,
            commit_times,
            images_from,
            warnings,
            from,
            to: end.max(from),
            losses: self.plan.losses,
            stats,
        })
    }

    fn read(
        &mut self,
        reader: &mut Reader<'_, RunMaker>,
        mut left_out: LeftOut,
        progress: &mut Progress<'_>,
    ) -> Result<(), Error> {
        let files_version = self.catalog.files().version();
        // Rows that are left out still count toward the size of a streamed block.
        let may_leave_out = self.replay.tables.filter.is_active() && !self.needs.streaming && !self.needs_pages();
        loop {
            reader.take_digested(|runs, ahead| {
                runs.offer(ahead, |run, entries| {
                    progress.at(run.lsn);
                    self.take_run(run, entries, files_version)
                })
            })?;
            let shown = reader.show_next(|record, body, content| {
                progress.at(record.lsn);
                if may_leave_out && record.lsn >= self.plan.first_change {
                    left_out.observe(record.lsn, &self.catalog, &self.replay.tables);
                }
                self.record(record, body, content).map(ControlFlow::Continue)
            });
            if shown?.is_break() {
                return Ok(());
            }
        }
    }

    /// Brings the backup's pages up to where decoding starts.
    pub fn catch_up_backup(&mut self, source: &mut Source, pool: &Pool) -> Result<(), Error> {
        let until = self.plan.read_from;
        let Some(start) = self.replay.page_store.backup_start().filter(|&start| start < until) else { return Ok(()) };
        let mut progress = Progress::new(self.options, Phase::Planning, start..until);
        let mut reader = Reader::new(source, pool, start, until, Self::filter());
        reader.for_each(|record, body, content| {
            progress.at(record.lsn);
            self.redo(record, body, content)?;
            if let Content::Outcome(outcome) = content {
                self.replay.page_store.drop_files(outcome);
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(reader.require(until)?)
    }

    /// The counters, with every record before `position` read.
    pub fn stats(&mut self, position: Lsn) -> Stats {
        let oldest_open = self.buffer.oldest().map(|open| (open.xid, open.first_lsn));
        let needed = oldest_open.map_or(position, |(_, first)| first);
        while self.redo_points.get(1).is_some_and(|&redo| redo <= needed) {
            self.redo_points.pop_front();
        }
        Stats {
            wal_bytes: position.0.saturating_sub(self.plan.read_from.0),
            rows: self.replay.rows,
            buffer: self.buffer.counters,
            oldest_open,
            restart_lsn: self.redo_points.front().copied().unwrap_or(self.plan.read_from),
        }
    }

    /// Whether rows have to come from remembered pages.
    #[inline]
    pub(crate) fn needs_pages(&self) -> bool {
        let is_asked = self.options.old_rows || self.needs.vanished_rows || self.options.backup.is_some();
        !self.needs.counts_only && (is_asked || self.level != WalLevel::Logical)
    }

    #[inline]
    fn redo(&mut self, record: Record<'_>, body: &Body<'_>, content: &Content<'_>) -> Result<(), Failure<Error>> {
        let (file, heap) = match content {
            Content::Heap(heap) => (Some(heap.file), Some(heap)),
            Content::Other if body.has_images => (record.first_file(body.major), None),
            _ => {
                self.replay.page_store.observe(record, content, self.database);
                return Ok(());
            }
        };
        if let Some(file) = file.filter(|&file| self.is_users(file)) {
            self.replay.page_store.apply(record, body, file, heap)?;
            self.buffer.set_budget(
                self.options.memory.saturating_sub(self.replay.page_store.pages.memory()).max(self.options.memory / 2),
            );
        }
        Ok(())
    }

    #[inline]
    pub fn record(&mut self, record: Record<'_>, body: &Body<'_>, content: &Content<'_>) -> Result<(), Failure<Error>> {
        let (lsn, xid) = (record.lsn, record.xid());
        if body.top_xid.is_normal() {
            self.buffer.link(body.top_xid, xid, lsn);
        }
        let txn = (xid.is_normal() && record.rmgr() != Rmgr::XACT).then(|| self.buffer.enter(xid, lsn));
        let owner = txn.map_or(xid, |txn| self.buffer[txn].xid);
        self.catalog.observe(record, body, content, owner, &mut self.touched)?;
        if self.needs_pages() {
            self.redo(record, body, content)?;
        }
        if let Some(loss) = self.omissions.observe(record, body, content, &self.replay.tables)
            && lsn >= self.plan.from
            && self.options.xids.is_empty()
        {
            self.lose(loss);
        }
        match content {
            Content::Heap(heap) => return self.heap(record, body, heap, txn),
            Content::Outcome(outcome) => {
                self.outcome(record, body.origin, outcome).map_err(Failure::other)?;
                self.replay.page_store.drop_files(outcome);
            }
            Content::Assignment { top, subxids } => {
                subxids.iter().for_each(|subxid| self.buffer.link(*top, subxid, lsn))
            }
            Content::Invalidations(messages) => self.invalidations(record, *messages).map_err(Failure::other)?,
            Content::Message(message) => self.message(record, body.origin, message, txn).map_err(Failure::other)?,
            Content::Storage(change) => self.storage(record, *change, txn).map_err(Failure::other)?,
            Content::RunningXacts(running) => self.running_xacts(lsn, running).map_err(Failure::other)?,
            Content::Checkpoint(checkpoint) => self.redo_points.push_back(checkpoint.redo),
            Content::WalLevel(level) => self.set_level(*level),
            // The plan assumes `replica` where it saw no sign of the level.
            Content::NewCid => self.set_level(WalLevel::Logical),
            Content::Other if record.rmgr() == Rmgr::STANDBY => self.lock(record, body, txn).map_err(Failure::other)?,
            _ => {}
        }
        Ok(())
    }

    fn set_level(&mut self, level: WalLevel) {
        self.level = level;
        // The level changes at a restart, so pages that are needed again later will have new images.
        if !self.needs_pages() {
            self.replay.page_store.clear();
        }
    }

    /// A good moment to clean up: crashed transactions have no abort record, and old catalog rows no reader.
    fn running_xacts(&mut self, lsn: Lsn, running: &RunningXacts<'_>) -> Result<(), Error> {
        let mut lost: Vec<_> = self
            .buffer
            .open()
            .filter(|(_, open)| open.xid.precedes(running.oldest_running))
            .map(|(txn, _)| txn)
            .collect();
        lost.sort_by_key(|&txn| self.buffer[txn].first_lsn);
        for txn in lost {
            self.abandon(txn)?;
        }
        self.catalog.abort_before(running.oldest_running);
        self.omissions.abort_before(running.oldest_running);
        // Ids wrap around, so one that is kept for long comes to mean another transaction.
        self.plan.incomplete.retain(|xid| !xid.precedes(running.oldest_running));
        if self.plan.whole_from.precedes(running.oldest_running) {
            self.plan.whole_from = running.oldest_running;
        }
        let horizon = self.buffer.oldest().map_or(lsn, |open| open.first_lsn);
        self.replay.page_store.prune(horizon);
        // A transaction that is printed early may be between a row and its out-of-line values.
        if self.catalog.can_prune(horizon) && self.early.awaited().is_none() {
            self.replay.drain()?;
            self.catalog.prune(horizon);
            self.replay.tables.clear();
            self.warn_of_access_methods(lsn);
        }
        Ok(())
    }
}
