//! A transaction's entries to batches: files become tables, TOAST chunks join their rows, and speculative inserts
//! are settled.
//!
//! Invariant: a batch is never cut between a row and its out-of-line values, and a small transaction is never cut at
//! all. Where the cuts are depends on nothing but the log.
//!
//! PostgreSQL's counterpart: `ReorderBufferProcessTXN`.

mod plain;
mod recover;
mod schema;
mod truncate;

use std::collections::BTreeMap;
use std::sync::Arc;

use super::batch::{Batch, Consumer, Rows, Step};
use super::batch::{Shortfalls, refusal};
use super::page_store::PageStore;
use super::tables::{Key, Tables, Target};
use crate::base::{Lsn, Oid, Xid};
use crate::catalog::{CatalogError, Files, Moment};
use crate::format::Needs;
use crate::reorder::{Entry, EntryKind, Flags};
use crate::rows::{Event, Shortfall, Table, ToastValue, Transaction, Truncate, external_values};
use crate::run::observer::tell_warnings;
use crate::run::{Error, Loss, Options};
use crate::tuple::{ToastChunk, Tuple};
use crate::wal::{Invalidations, Locator};
use schema::{Definitions, Finding};

/// A [`Target`], with a table as its index in the batch.
#[derive(Clone, Copy)]
enum Place {
    Table(usize),
    Toast,
    Skipped,
}

/// Where a transaction began in the batch.
#[derive(Clone, Copy, Default)]
struct Mark {
    steps: usize,
    size: usize,
}

pub(crate) struct Replay<'a> {
    pub tables: Tables,
    consumer: &'a mut dyn Consumer,
    /// The pages of users' tables, while rows have to come from them.
    pub page_store: PageStore,
    pub batch: Batch,
    spare: Vec<Batch>,
    observer: Option<Arc<dyn crate::run::Observer>>,
    pub has_gap: bool,
    assume_catalog: bool,
    wants_invalidations: bool,
    pub only_changed_values: bool,
    counts_only: bool,
    pub xid: Xid,
    /// Of the latest entry.
    pub lsn: Lsn,
    /// `None` between transactions.
    mark: Option<Mark>,
    /// With a filter on tables, Begin waits for a change that passes it.
    is_begin_due: bool,
    moment: Option<Moment>,
    /// The files that were looked up for this batch and moment, latest last.
    places: Vec<(Key, Place)>,
    /// The batch's out-of-line values from here on await their row.
    pub toast_start: usize,
    next_chunk: u32,
    /// A speculative insert until it is confirmed, or a delete until the values in `awaited` have been deleted too.
    held: Vec<u8>,
    awaited: Vec<Oid>,
    definitions: Definitions,
    pub vanished: Vec<Loss>,
    pub rows: u64,
    shortfalls: Shortfalls,
    unknown_files: BTreeMap<Oid, u64>,
}

fn doubtful(entry: &Entry<'_>, table: &Table) -> Error {
    CatalogError::Doubtful { lsn: entry.lsn, table: table.relation.to_string() }.into()
}

impl<'a> Replay<'a> {
    pub fn new(
        tables: Tables,
        page_store: PageStore,
        needs: Needs,
        consumer: &'a mut dyn Consumer,
        has_gap: bool,
        options: &Options,
    ) -> Self {
        Self {
            batch: Batch::new(Arc::clone(&tables.session), tables.store.clone(), options.is_strict),
            wants_invalidations: tables.format.needs().invalidations,
            only_changed_values: needs.only_changed_values,
            definitions: Definitions::new(needs),
            counts_only: needs.counts_only,
            tables,
            page_store,
            consumer,
            spare: Vec::new(),
            observer: options.observer.clone(),
            has_gap: has_gap && !options.assume_catalog,
            assume_catalog: options.assume_catalog,
            xid: Xid::INVALID,
            lsn: Lsn(0),
            mark: None,
            is_begin_due: false,
            moment: None,
            places: Vec::new(),
            toast_start: 0,
            next_chunk: 0,
            held: Vec::new(),
            awaited: Vec::new(),
            vanished: Vec::new(),
            rows: 0,
            shortfalls: Shortfalls::default(),
            unknown_files: BTreeMap::new(),
        }
    }

    /// What follows belongs to `transaction`.
    #[inline]
    pub fn begin(&mut self, transaction: Transaction) {
        self.mark = Some(Mark { steps: self.batch.steps.len(), size: self.batch.size() });
        (self.xid, self.lsn) = (transaction.xid, Lsn(0));
        self.go_on();
        self.definitions.begin_transaction();
        self.batch.transactions.push(transaction);
        self.batch.steps.push(Step::Transaction);
    }

    /// To be called before more entries, if the catalog may have been written to since the last.
    #[inline]
    pub fn go_on(&mut self) {
        self.moment = self.moment.map(|moment| self.tables.store.hand_on(moment, self.xid));
    }

    #[inline]
    pub fn event(&mut self, event: Event<'static>) {
        self.batch.steps.push(Step::Event(event));
    }

    #[inline]
    pub fn open_lazily(&mut self) {
        self.is_begin_due = self.tables.filter.is_active();
        if !self.is_begin_due {
            self.event(Event::Begin);
        }
    }

    #[inline]
    pub fn close(&mut self, event: Event<'static>) {
        if !std::mem::take(&mut self.is_begin_due) {
            self.event(event);
        }
    }

    #[inline]
    fn step(&mut self, step: Step) {
        if std::mem::take(&mut self.is_begin_due) {
            self.event(Event::Begin);
        }
        self.batch.steps.push(step);
    }

    /// To be called after a transaction, or a streamed block.
    #[inline]
    pub fn end_transaction(&mut self) -> Result<(), Error> {
        self.mark = None;
        if self.batch.size() >= Batch::GOOD_SIZE { self.cut() } else { Ok(()) }
    }

    pub fn lone_message(&mut self, entry: &Entry<'_>) -> Result<(), Error> {
        self.begin(Transaction { xid: entry.xid, begin_lsn: entry.lsn, ..Transaction::default() });
        self.message(entry, false);
        self.end_transaction()
    }

    fn message(&mut self, entry: &Entry<'_>, transactional: bool) {
        let start = self.batch.entries.len();
        entry.write(&mut self.batch.entries);
        self.step(Step::Message { entry: start..self.batch.entries.len(), transactional });
    }

    #[inline]
    pub fn invalidate(&mut self, messages: Invalidations<'_>) {
        if self.wants_invalidations && !messages.is_empty() {
            if self.batch.transactions.is_empty() {
                self.batch.transactions.push(Transaction::default());
                self.batch.steps.push(Step::Transaction);
            }
            self.batch
                .steps
                .extend(messages.iter(self.tables.database, self.tables.session.major()).map(Step::Invalidate));
        }
    }

    #[inline]
    fn moment(&mut self, lsn: Lsn) -> Moment {
        match self.moment {
            Some(moment) if moment.covers(lsn) => moment,
            before => {
                let moment = self.tables.store.moment(self.xid, lsn);
                if before.is_none_or(|before| !before.has_view_of(&moment)) {
                    self.places.clear();
                }
                *self.moment.insert(moment)
            }
        }
    }

    #[inline]
    fn place(&mut self, entry: &Entry<'_>, files: &Files) -> Result<Place, Error> {
        let (key, moment) = (Key::File { tablespace: entry.tablespace, number: entry.file }, self.moment(entry.lsn));
        match self.places.iter().rfind(|(known, _)| *known == key) {
            Some((_, place)) => Ok(*place),
            None => self.look_up(entry, key, &moment, files),
        }
    }

    #[inline(never)]
    fn look_up(&mut self, entry: &Entry<'_>, key: Key, moment: &Moment, files: &Files) -> Result<Place, Error> {
        /// Beyond this many, the cache's hash table is the faster way.
        const MAX_PLACES: usize = 16;
        let place = match self.tables.get(key, moment, entry.lsn)? {
            Target::Table { table, is_doubtful: true } if self.has_gap => return Err(doubtful(entry, table)),
            Target::Table { table, .. } => {
                self.batch.tables.push(Arc::clone(table));
                Place::Table(self.batch.tables.len() - 1)
            }
            Target::Toast => Place::Toast,
            Target::Skipped => Place::Skipped,
            Target::Unknown => return self.unknown_file(entry, files).map(|()| Place::Skipped),
        };
        if self.places.len() == MAX_PLACES {
            self.places.clear();
        }
        self.places.push((key, place));
        Ok(place)
    }

    fn unknown_file(&mut self, entry: &Entry<'_>, files: &Files) -> Result<(), Error> {
        // `pg_class` does not name the files of mapped catalogs.
        if files
            .contents(Locator { tablespace: entry.tablespace, database: self.tables.database, number: entry.file })
            .is_some()
        {
            return Ok(());
        }
        if !self.assume_catalog {
            return Err(CatalogError::UnknownFile { lsn: entry.lsn, file: entry.file }.into());
        }
        *self.unknown_files.entry(entry.file).or_default() += 1;
        Ok(())
    }

    /// Fails if [`Self::entry`] would, for want of a sure catalog.
    pub fn check(&mut self, entry: &Entry<'_>, files: &Files) -> Result<(), Error> {
        if entry.kind.is_row() { self.place(entry, files).map(drop) } else { Ok(()) }
    }

    /// Takes the next of the transaction's entries.
    #[inline]
    pub fn entries(&mut self, mut entries: &[u8], files: &Files) -> Result<(), Error> {
        loop {
            self.plain_rows(&mut entries);
            let Some(entry) = Entry::read(&mut entries) else { return Ok(()) };
            self.entry(&entry, files)?;
        }
    }

    #[inline(never)]
    fn entry(&mut self, entry: &Entry<'_>, files: &Files) -> Result<(), Error> {
        self.lsn = entry.lsn;
        if !entry.kind.is_row() {
            return self.other(entry, files);
        }
        let place = self.place(entry, files)?;
        if !self.held.is_empty() && self.release(entry, place, files)? {
            return self.entry(entry, files);
        }
        match place {
            Place::Toast => self.chunk(entry),
            _ if entry.kind == EntryKind::SpeculativeInsert => {
                entry.write(&mut self.held);
                Ok(())
            }
            Place::Table(table) if entry.kind == EntryKind::Delete && entry.has_stored_values() => {
                let relation = &self.batch.tables[table].relation;
                let pointers = external_values(relation, entry.old)
                    .map_err(|error| Error::in_table(entry.lsn, relation, error))?;
                self.awaited.extend(pointers.iter().map(|pointer| pointer.value));
                entry.write(&mut self.held);
                Ok(())
            }
            _ => self.row(entry, place),
        }
    }

    /// Settles the held entry, unless `next` is a chunk that it awaits. True if it did.
    #[cold]
    fn release(&mut self, next: &Entry<'_>, place: Place, files: &Files) -> Result<bool, Error> {
        let is_awaited = |chunk: ToastChunk<'_>| self.awaited.contains(&chunk.value);
        if matches!((place, next.kind), (Place::Toast, EntryKind::Delete))
            && (next.old.is_empty() || ToastChunk::parse(Tuple(next.old)).is_ok_and(is_awaited))
        {
            return Ok(false);
        }
        self.settle(false, files).map(|()| true)
    }

    /// Prints a held delete, and a held speculative insert if it is confirmed.
    fn settle(&mut self, is_confirmed: bool, files: &Files) -> Result<(), Error> {
        let mut held = std::mem::take(&mut self.held);
        match Entry::read(&mut &held[..]) {
            Some(entry) if is_confirmed || entry.kind == EntryKind::Delete => {
                let place = self.place(&entry, files)?;
                self.row(&entry, place)?;
            }
            _ => {}
        }
        held.clear();
        self.awaited.clear();
        self.held = held;
        Ok(())
    }

    fn chunk(&mut self, entry: &Entry<'_>) -> Result<(), Error> {
        let tuple = match entry.kind {
            EntryKind::Delete if entry.flags.has(Flags::OLD_FROM_PAGE) => entry.old,
            EntryKind::Delete => &[],
            _ => entry.new,
        };
        if tuple.is_empty() {
            return Ok(());
        }
        let chunk = ToastChunk::parse(Tuple(tuple))
            .map_err(|error| Error::in_table(entry.lsn, format_args!("with TOAST file {}", entry.file), error))?;
        let Batch { toast_values, toast_bytes, .. } = &mut self.batch;
        if chunk.sequence == 0 {
            toast_values.push(ToastValue {
                id: chunk.value,
                bytes: toast_bytes.len()..toast_bytes.len(),
                is_fetched: false,
            });
            self.next_chunk = 0;
        }
        // A value with a chunk missing stays short, which its row then notices.
        if let Some(value) = toast_values[self.toast_start..]
            .last_mut()
            .filter(|value| value.id == chunk.value && chunk.sequence == self.next_chunk)
        {
            toast_bytes.extend_from_slice(chunk.data);
            (value.bytes.end, self.next_chunk) = (toast_bytes.len(), self.next_chunk + 1);
        }
        Ok(())
    }

    #[inline]
    fn row(&mut self, entry: &Entry<'_>, place: Place) -> Result<(), Error> {
        match place {
            Place::Table(table) if entry.new.is_empty() && entry.kind != EntryKind::Delete && !self.counts_only => {
                if self.batch.is_strict {
                    let (table, store) = (&self.batch.tables[table], self.tables.store.read());
                    return Err(refusal(entry.lsn, Shortfall::Row, table, &store));
                }
                *self.batch.work.shortfalls.entry((table, Shortfall::Row)).or_default() += 1;
            }
            Place::Table(table) => {
                let table =
                    if self.definitions.is_pending() { self.flush_before_row(entry.lsn, table)? } else { table };
                self.add_row(entry, table, entry.lsn)?;
            }
            _ => {}
        }
        if !entry.flags.has(Flags::MID_BATCH) {
            self.toast_start = self.batch.toast_values.len();
        }
        self.cut_if_due()
    }

    /// Returns the table's index anew, since vanished rows may have ended the batch.
    #[cold]
    fn flush_before_row(&mut self, lsn: Lsn, table: usize) -> Result<usize, Error> {
        let table = Arc::clone(&self.batch.tables[table]);
        self.flush_definitions(lsn)?;
        self.batch.tables.push(table);
        Ok(self.batch.tables.len() - 1)
    }

    /// `toast_lsn` is a moment at which the row's TOAST table was there.
    #[inline]
    pub fn add_row(&mut self, entry: &Entry<'_>, table: usize, toast_lsn: Lsn) -> Result<(), Error> {
        if entry.has_stored_values() {
            self.fetch_values(entry, table, toast_lsn)?;
        }
        let (start, toast) = (self.batch.entries.len(), self.toast_start..self.batch.toast_values.len());
        entry.write(&mut self.batch.entries);
        let entries = start..self.batch.entries.len();
        match self.batch.steps.last_mut() {
            Some(Step::Rows(rows)) if rows.is_continued_by(table, entry.xid, &toast) => rows.entries.end = entries.end,
            _ => self.step(Step::Rows(Rows { table, xid: entry.xid, lsn: entry.lsn, entries, toast })),
        }
        self.rows += 1;
        Ok(())
    }

    #[inline]
    pub fn cut_if_due(&mut self) -> Result<(), Error> {
        let is_large = self.batch.size() - self.mark.unwrap_or_default().size >= Batch::GOOD_SIZE;
        if is_large && self.toast_start == self.batch.toast_values.len() { self.cut() } else { Ok(()) }
    }

    #[inline(never)]
    fn other(&mut self, entry: &Entry<'_>, files: &Files) -> Result<(), Error> {
        self.settle(entry.kind == EntryKind::Confirm, files)?;
        match entry.kind {
            EntryKind::SuperDelete => self.toast_start = self.batch.toast_values.len(),
            EntryKind::Truncate => {
                self.definitions.forget_truncate();
                self.flush_definitions(entry.lsn)?;
                let (moment, mut tables) = (self.moment(entry.lsn), Vec::new());
                for oid in entry.new.as_chunks().0.iter().map(|oid| Oid(u32::from_le_bytes(*oid))) {
                    match self.tables.get(Key::Oid(oid), &moment, entry.lsn)? {
                        Target::Table { table, is_doubtful: true } if self.has_gap => {
                            return Err(doubtful(entry, table));
                        }
                        Target::Table { table, .. } => tables.push(Arc::clone(table)),
                        Target::Unknown => self.unknown_file(&Entry { file: oid, ..*entry }, files)?,
                        _ => {}
                    }
                }
                let (cascade, restart_identity) =
                    (entry.flags.has(Flags::CASCADE), entry.flags.has(Flags::RESTART_IDENTITY));
                if !tables.is_empty() {
                    self.step(Step::Truncate(Box::new(Truncate {
                        lsn: entry.lsn,
                        xid: entry.xid,
                        cascade,
                        restart_identity,
                        tables,
                    })));
                }
            }
            EntryKind::Message => {
                self.flush_definitions(entry.lsn)?;
                self.message(entry, true);
            }
            EntryKind::Invalidations => self.invalidate(Invalidations(entry.new)),
            EntryKind::Confirm => {}
            _ => {
                let findings = self.definitions.note(entry, self.xid, &mut self.tables)?;
                self.give(findings)?;
            }
        }
        self.cut_if_due()
    }

    fn flush_definitions(&mut self, lsn: Lsn) -> Result<(), Error> {
        let findings = self.definitions.flush(self.xid, lsn, &mut self.tables)?;
        self.give(findings)
    }

    fn give(&mut self, findings: Vec<Finding>) -> Result<(), Error> {
        for finding in findings {
            match finding {
                Finding::Step(step) => self.step(step),
                Finding::Vanished(vanished) => self.vanish(vanished)?,
            }
        }
        Ok(())
    }

    /// To be called after a transaction's or a block's last entry.
    #[inline]
    pub fn end_changes(&mut self, files: &Files) -> Result<(), Error> {
        if !self.held.is_empty() {
            self.settle(false, files)?;
        }
        self.toast_start = self.batch.toast_values.len();
        if self.definitions.is_pending() { self.flush_definitions(Lsn(self.lsn.0 + 1)) } else { Ok(()) }
    }

    /// Hands the batch over. An unfinished transaction goes on in the next.
    fn cut(&mut self) -> Result<(), Error> {
        let next = self.spare.pop().unwrap_or_else(|| self.batch.another());
        let full = std::mem::replace(&mut self.batch, next);
        if self.mark.is_some() {
            self.mark = Some(Mark::default());
            self.batch.transactions.extend(full.transactions.last().cloned());
            self.batch.steps.push(Step::Transaction);
        }
        self.places.clear();
        self.toast_start = 0;
        // After a failure here, what was gathered since must not be printed.
        let done = self.consumer.take(full).inspect_err(|_| self.batch.clear())?;
        done.into_iter().for_each(|batch| self.recycle(batch));
        Ok(())
    }

    fn recycle(&mut self, mut batch: Batch) {
        self.shortfalls.add(&batch);
        tell_warnings(&*self.tables.format, self.observer.as_deref());
        batch.clear();
        self.spare.push(batch);
    }

    /// Prints and passes on everything so far.
    pub fn drain(&mut self) -> Result<(), Error> {
        if !self.batch.steps.is_empty() {
            self.cut()?;
        }
        while let Some(batch) = self.consumer.finish_one()? {
            self.recycle(batch);
        }
        // Looking a table up may warn, though no batch comes of it.
        tell_warnings(&*self.tables.format, self.observer.as_deref());
        Ok(())
    }

    /// Ends the output, after `result`, with the last whole transaction if it can.
    pub fn finish(&mut self, result: Result<(), Error>) -> Result<(), Error> {
        if let Some(mark) = self.mark.take() {
            self.batch.steps.truncate(mark.steps);
        }
        let drained = if matches!(result, Err(Error::Output(_) | Error::Visitor(_))) { Ok(()) } else { self.drain() };
        drained.and(result).map_err(|error| match self.consumer.unfinished() {
            Some(xid) if !matches!(error, Error::Output(_) | Error::Visitor(_)) => {
                Error::Unfinished { xid, source: Box::new(error) }
            }
            _ => error,
        })
    }

    pub fn losses(&mut self) -> Vec<Loss> {
        self.shortfalls
            .take()
            .chain(std::mem::take(&mut self.vanished))
            .chain(
                std::mem::take(&mut self.unknown_files)
                    .into_iter()
                    .map(|(file, rows)| Loss::UnknownFile { file, rows }),
            )
            .collect()
    }
}
