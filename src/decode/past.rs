//! Some tables as they were at an LSN: a backup's pages, with the log's records for their files applied, and a [`Rewind`]
//! that takes back whatever those have past the LSN.
//!
//! Invariant: the backup ended before the pages' position. So no page, hint bit or `pg_xact` byte that is used is later.

use std::ops::Range;
use std::sync::Arc;

use super::batch::{Batch, Consumer, Reading};
use super::batcher::Batcher;
use super::definitions::Vanished;
use super::earlier::Earlier;
use super::scope::{Scope, State};
use super::stored::Stored;
use super::tables::file_of;
use crate::base::{Lsn, Oid, Pool, Set, Xid, XidSet};
use crate::catalog::rows::Class;
use crate::catalog::{Catalog, Relation, Seed, SharedStore, View};
use crate::output::Request;
use crate::reorder::{Flags, RowEntry, RowKind};
use crate::rows::{Table, ToastValue, Transaction, shown_values};
use crate::run::observer::Progress;
use crate::run::{Error, Loss, Options, Phase};
use crate::source::Source;
use crate::storage::{Backup, FileFilter, Found, PageStore, Rewind, StorageError};
use crate::types::Session;
use crate::wal::{Locator, Reader, Record, Records, Skim, Summary, WalLevel};

pub(crate) struct PastTables {
    state: State,
    session: Arc<Session>,
    pub rewind: Rewind,
}

/// The files of these tables and of their TOAST tables, each with whether it is one of the latter.
fn files_of(tables: &[Oid], database: Oid, view: &View<'_>) -> Vec<(Locator, bool)> {
    let tables = tables.iter().filter_map(|&oid| view.get::<Class>(oid));
    let relations = tables.flat_map(|class| [(class.oid, false), (class.reltoastrelid, true)]);
    relations.filter_map(|(oid, is_toast)| Some((file_of(oid, database, view)?, is_toast))).collect()
}

fn only(files: &[(Locator, bool)]) -> FileFilter {
    let files: Set<_> = files.iter().map(|(file, _)| *file).collect();
    Arc::new(move |file, _| files.contains(&file))
}

/// Applies the records of `span` to the pages of the files that are wanted. `after` is shown each window.
pub(super) fn redo(
    pages: &mut PageStore,
    is_wanted: FileFilter,
    span: Range<Lsn>,
    (source, pool, options, phase): (&mut Source, &Pool, &Options, Phase),
    mut after: impl FnMut(&mut PageStore, &Records, &Found) -> Result<(), StorageError>,
) -> Result<(), Error> {
    let wants = Arc::clone(&is_wanted);
    let has_none = move |it: &Summary| !it.thinned.iter().chain(&it.kept).any(|&file| wants(file, it.span.end));
    let filter = Arc::new(Skim(|record: Record<'_>| record.bears_on_rows(), has_none));
    let mut progress = Progress::new(options, phase, span.clone());
    let mut reader = Reader::processing(source, pool, span.start, span.end, filter);
    pages.catch_up(&mut reader, pool, &is_wanted, |pages, window, found| {
        progress.at(window.span().end);
        if options.is_cancelled() { Err(StorageError::Cancelled) } else { after(pages, window, found) }
    })?;
    Ok(reader.require(span.end)?)
}

/// A tuple that a [`Rewind`] has kept, as the old row of a delete.
pub(crate) fn removed_row(file: Locator, tuple: &[u8], lsn: Lsn) -> RowEntry<'_> {
    RowEntry { flags: Flags::OLD_FROM_PAGE, old: tuple, ..RowEntry::new(RowKind::Delete, lsn, Xid::INVALID, file) }
}

/// Adds those of its out-of-line values that have been removed too.
pub(crate) fn removed_values(
    rewind: &Rewind,
    (relation, toast_file): (&Relation, Locator),
    row: &RowEntry<'_>,
    values: &mut Vec<ToastValue>,
    bytes: &mut Vec<u8>,
) -> Result<(), Error> {
    if row.has_stored_values() {
        for pointer in
            shown_values(relation, row.old, |_| true).map_err(|error| Error::in_table(row.lsn, relation, error))?
        {
            let start = bytes.len();
            if rewind.value(toast_file, pointer, bytes)? {
                values.push(ToastValue { id: pointer.value, bytes: start..bytes.len(), is_fetched: true });
            }
        }
    }
    Ok(())
}

impl PastTables {
    /// `seed` has been planned for a range that starts at `lsn`. No pages are known yet.
    pub fn new(seed: Seed, lsn: Lsn, session: Arc<Session>, pool: &Pool, options: &Options) -> Self {
        let pages = PageStore::new(seed.major, seed.database, pool, options.memory / 2, &options.temp_dir);
        let state = State { position: lsn, level: WalLevel::Replica, catalog: Catalog::new(seed, lsn), pages };
        Self { state, session, rewind: Rewind::new(std::iter::empty(), options.temp_dir.clone()) }
    }

    /// It has the rows of the LSN, whatever it is asked for.
    pub fn store(&self) -> SharedStore {
        self.state.catalog.store().clone()
    }

    fn files(&self, tables: &[Oid]) -> Vec<(Locator, bool)> {
        files_of(tables, self.session.database, &View::new(&self.store().read(), Xid::INVALID, Lsn::MAX))
    }

    /// Brings the pages of these tables and of their TOAST tables to `position`.
    pub fn redo(
        &mut self,
        tables: &[Oid],
        (backup, position): (Backup, Lsn),
        (source, pool): (&mut Source, &Pool),
        options: &Options,
    ) -> Result<(), Error> {
        let (files, span) = (self.files(tables), backup.redo_point()..position);
        let toast: Set<_> = files.iter().filter(|(_, is_toast)| *is_toast).map(|(file, _)| *file).collect();
        self.state.position = position;
        backup.expect(&Vec::from_iter(files.iter().map(|(file, _)| *file)))?;
        self.state.pages.start_as_of(backup);
        redo(&mut self.state.pages, only(&files), span, (source, pool, options, Phase::Decoding), |pages, _, _| {
            pages.settle(|file, _| toast.contains(&file));
            Ok(())
        })?;
        Ok(self.state.pages.end_at(position)?)
    }

    /// Finds what the transactions of `later`, whose records are all in `span`, did to these tables.
    pub fn take_back(
        &mut self,
        tables: &[Oid],
        (later, span): (&XidSet, Range<Lsn>),
        (source, pool): (&mut Source, &Pool),
        options: &Options,
    ) -> Result<(), Error> {
        let (files, major) = (self.files(tables), self.session.major());
        let mut pages = PageStore::new(major, self.session.database, pool, options.memory / 2, &options.temp_dir);
        self.rewind = Rewind::new(files.iter().copied(), options.temp_dir.clone());
        redo(&mut pages, only(&files), span, (source, pool, options, Phase::Decoding), |pages, window, found| {
            pages.settle(|_, _| false);
            self.rewind.observe(window, found, later, major)
        })
    }

    /// A table's own, and its TOAST table's.
    pub fn files_of(&self, table: &Relation) -> (Locator, Locator) {
        let files = self.files(&[table.oid()]);
        let file = |nth: usize| files.get(nth).map(|(file, _)| *file).unwrap_or_default();
        (file(0), file(1))
    }

    /// Gives a table's rows to `consumer` as the old rows of deletes. Returns how many, and what is missing.
    pub fn read(
        &mut self,
        table: Table,
        request: Request,
        options: &Options,
        consumer: &mut dyn Consumer,
    ) -> Result<(u64, Vec<Loss>), Error> {
        let (lsn, session, store) = (self.state.position, Arc::clone(&self.session), self.store());
        let (major, database) = (session.major(), session.database);
        let scope = Scope { options, request, major, database, from: lsn, first_change: lsn, marks_tids: false };
        let reading = Reading::new(session, store, options, &scope.request);
        let (mut batcher, mut stored) =
            (Batcher::new(&scope, reading, consumer), Stored::new(&scope, Earlier::Unavailable, None));
        let (file, toast_file) = self.files_of(&table.relation);
        let whole = Vanished { table: Arc::new(table), lsn, toast_lsn: lsn, xid: Xid::INVALID };
        batcher.begin(Transaction::default());
        let added = std::mem::take(&mut self.rewind.of(file).added);
        let scan = stored.give_table(&mut batcher, &mut self.state, Xid::INVALID, &whole, &added)?;
        self.rewind.for_each_removed(file, |_, tuple| {
            let (row, table) = (removed_row(file, tuple, lsn), batcher.table(&whole.table));
            let Batch { toast_values, toast_bytes, .. } = &mut batcher.batch;
            removed_values(&self.rewind, (&whole.table.relation, toast_file), &row, toast_values, toast_bytes)?;
            stored.add_row(&mut batcher, &mut self.state, &row, table, (Xid::INVALID, lsn))?;
            batcher.end_values();
            batcher.cut_if_due()
        })?;
        batcher.end_transaction()?;
        batcher.drain()?;

        let table = whole.table.relation.to_string();
        let cause = match scan {
            Some(scan) if scan.is_complete => None,
            Some(scan) if !scan.damaged.is_empty() => {
                let blocks: Vec<_> = scan.damaged.iter().take(20).map(u32::to_string).collect();
                let more = if scan.damaged.len() > blocks.len() { " and more" } else { "" };
                Some(format!("its file {} is damaged in block {}{more}", scan.file.number, blocks.join(", ")))
            }
            _ => Some("its file is neither in the backup nor whole in the WAL".into()),
        };
        let lost = cause.map(|cause| Loss::TableRows { table, cause });
        Ok((batcher.rows, lost.into_iter().chain(batcher.shortfalls.take()).collect()))
    }
}
