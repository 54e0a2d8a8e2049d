//! A transaction's entries to rows and events: files become tables, TOAST chunks join their rows, and speculative
//! inserts are settled.
//!
//! PostgreSQL's counterpart: `ReorderBufferProcessTXN`.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::batch::Step;
use super::batcher::{Batcher, Place};
use super::definitions::{Definitions, Finding};
use super::plain_entries::copy_plain_entries;
use super::rewrites::{Keeper, Means};
use super::scope::{Scope, State};
use super::stored::Stored;
use super::tables::{Key, Tables, Target};
use crate::base::{Lsn, Oid, Xid};
use crate::catalog::{CatalogError, Moment};
use crate::reorder::{Entry, Flags, Marker, MarkerKind, RowEntry, RowKind};
use crate::rows::{Table, Transaction, Truncate, external_values};
use crate::run::{Error, Loss, Rewrites, Shortcut};
use crate::tuple::{ToastChunk, Tuple};
use crate::wal::{Invalidations, Locator, Tid};

pub(super) struct Replay<'a> {
    scope: Scope<'a>,
    pub tables: Tables,
    pub batcher: Batcher<'a>,
    stored: Stored,
    definitions: Definitions,
    keeper: Keeper<'a>,
    /// Those of the next row, if they are marked.
    tids: [Tid; 2],
    /// The transient heaps that have had a row, each with its transaction.
    rewrites: Vec<(Oid, Xid)>,
    /// Whether WAL is missing between the range and the catalog, so that some tables are in doubt.
    pub has_gap: bool,
    takes_plain_entries: bool,
    xid: Xid,
    /// Of the latest entry.
    pub lsn: Lsn,
    /// The batcher's places hold for as long as the view of this does.
    moment: Option<Moment>,
    /// A speculative insert until it is confirmed, or a delete until the values in `awaited` have been deleted too.
    held: Vec<u8>,
    awaited: Vec<Oid>,
    unknown_files: BTreeMap<Oid, u64>,
}

fn doubtful(lsn: Lsn, table: &Table) -> Error {
    CatalogError::Doubtful { lsn, table: table.relation.to_string() }.into()
}

impl<'a> Replay<'a> {
    pub fn new(scope: &Scope<'a>, tables: Tables, batcher: Batcher<'a>, stored: Stored, has_gap: bool) -> Self {
        Self {
            scope: scope.clone(),
            tables,
            batcher,
            stored,
            definitions: Definitions::new(&scope.request),
            keeper: Keeper::new(scope),
            tids: Default::default(),
            rewrites: Vec::new(),
            has_gap: has_gap && !scope.options.assume_catalog,
            takes_plain_entries: scope.options.takes(Shortcut::PlainEntries) && !scope.options.fill_unchanged,
            xid: Xid::INVALID,
            lsn: Lsn(0),
            moment: None,
            held: Vec::new(),
            awaited: Vec::new(),
            unknown_files: BTreeMap::new(),
        }
    }

    pub fn read_ledger(&mut self) {
        self.keeper.read_ledger();
    }

    /// What follows belongs to `transaction`.
    #[inline]
    pub fn begin(&mut self, transaction: Transaction) {
        (self.xid, self.lsn) = (transaction.xid, Lsn(0));
        self.go_on();
        self.definitions.begin_transaction();
        self.batcher.begin(transaction);
    }

    /// To be called before more entries, if the catalog may have been written to since the last.
    #[inline]
    pub fn go_on(&mut self) {
        self.moment = self.moment.map(|moment| self.tables.store.hand_on(moment, self.xid));
    }

    #[inline]
    pub fn invalidate(&mut self, messages: Invalidations<'_>) {
        if self.scope.request.invalidations && !messages.is_empty() {
            self.batcher.invalidate(messages.iter(self.scope.database, self.scope.major));
        }
    }

    #[inline]
    fn moment(&mut self, lsn: Lsn) -> Moment {
        match self.moment {
            Some(moment) if moment.covers(lsn) => moment,
            before => {
                let moment = self.tables.store.moment(self.xid, lsn);
                if before.is_none_or(|before| !before.has_view_of(&moment)) {
                    self.batcher.places.clear();
                }
                *self.moment.insert(moment)
            }
        }
    }

    #[inline]
    fn place(&mut self, row: &RowEntry<'_>, state: &State) -> Result<Place, Error> {
        let (key, moment) =
            (Key::File { tablespace: row.file.tablespace, number: row.file.number }, self.moment(row.lsn));
        match self.batcher.places.iter().rfind(|(known, _)| *known == key) {
            Some((_, place)) => Ok(*place),
            None => self.look_up(row, key, &moment, state),
        }
    }

    #[inline(never)]
    fn look_up(&mut self, row: &RowEntry<'_>, key: Key, moment: &Moment, state: &State) -> Result<Place, Error> {
        /// Beyond this many, the cache's hash table is the faster way.
        const MAX_PLACES: usize = 16;
        let place = match self.tables.get(key, moment, row.lsn)? {
            Target::Table { table, is_doubtful: true } if self.has_gap => return Err(doubtful(row.lsn, table)),
            Target::Table { table, .. } => Place::Table(self.batcher.table(table)),
            Target::Toast => Place::Toast,
            &Target::Rewrite(table) => Place::Rewrite(table),
            Target::RewriteToast => Place::RewriteToast,
            Target::Skipped => Place::Skipped,
            Target::Unknown => return self.unknown_file(row.lsn, row.file, state).map(|()| Place::Skipped),
        };
        if self.batcher.places.len() == MAX_PLACES {
            self.batcher.places.clear();
        }
        self.batcher.places.push((key, place));
        Ok(place)
    }

    fn unknown_file(&mut self, lsn: Lsn, file: Locator, state: &State) -> Result<(), Error> {
        // `pg_class` does not name the files of mapped catalogs.
        if state.catalog.files().contents(file).is_some() {
            return Ok(());
        }
        if !self.scope.options.assume_catalog {
            return Err(CatalogError::UnknownFile { lsn, file: file.number }.into());
        }
        *self.unknown_files.entry(file.number).or_default() += 1;
        Ok(())
    }

    /// Fails if [`Self::entries`] would, for want of a sure catalog.
    pub fn check(&mut self, mut entries: &[u8], state: &State) -> Result<(), Error> {
        while let Some(entry) = Entry::read(&mut entries) {
            if let Entry::Row(row) = entry {
                self.place(&row, state)?;
            }
        }
        Ok(())
    }

    /// Takes the next of the transaction's entries.
    #[inline]
    pub fn entries(&mut self, mut entries: &[u8], state: &mut State) -> Result<(), Error> {
        while !entries.is_empty() {
            if let Some(moment) = &self.moment
                && self.takes_plain_entries
                && self.held.is_empty()
                && !self.keeper.is_copying
                && !self.definitions.is_pending()
            {
                let last =
                    copy_plain_entries(&mut self.batcher, &mut entries, moment, self.scope.request.takes_bare_rows());
                self.lsn = last.unwrap_or(self.lsn);
            }
            match Entry::read(&mut entries) {
                Some(Entry::Row(row)) => self.row_entry(&row, state)?,
                Some(Entry::Marker(Marker { kind: MarkerKind::Tids(tids), .. })) => self.tids = tids,
                Some(Entry::Marker(marker)) => self.marker(&marker, state)?,
                None => break,
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn row_entry(&mut self, row: &RowEntry<'_>, state: &mut State) -> Result<(), Error> {
        self.lsn = row.lsn;
        let place = self.place(row, state)?;
        if !self.held.is_empty() && !self.is_awaited(row, place) {
            self.settle(false, state)?;
            return self.row_entry(row, state);
        }
        let place = match place {
            Place::Rewrite(table) => self.rewrite(row, table, state)?,
            Place::Table(table) if self.keeper.is_copying || self.definitions.is_pending() => {
                self.admit(row, table, state)?
            }
            _ => place,
        };
        match place {
            Place::Toast => return self.chunk(row),
            Place::RewriteToast => return self.rewritten_chunk(row),
            Place::Skipped => return self.row(row, place, state),
            _ if row.kind == RowKind::SpeculativeInsert => {}
            Place::Table(table) if row.kind == RowKind::Delete && row.has_stored_values() => {
                let relation = &self.batcher.batch.tables[table].relation;
                let pointers =
                    external_values(relation, row.old).map_err(|error| Error::in_table(row.lsn, relation, error))?;
                self.awaited.extend(pointers.iter().map(|pointer| pointer.value));
            }
            _ => return self.row(row, place, state),
        }
        row.write(&mut self.held);
        Ok(())
    }

    /// Gives what has to come before a row, and then says where the row goes.
    #[inline(never)]
    fn admit(&mut self, row: &RowEntry<'_>, table: usize, state: &mut State) -> Result<Place, Error> {
        // Vanished rows may end the batch.
        let own = Arc::clone(&self.batcher.batch.tables[table]);
        if self.definitions.is_pending() {
            self.flush_definitions(row.lsn, state)?;
        }
        let means = Means { tables: &mut self.tables, batcher: &mut self.batcher, xid: self.xid };
        let passes = !self.keeper.is_copying || self.keeper.passes(own.relation.oid(), row, self.tids, means)?;
        Ok(if passes { Place::Table(self.batcher.table(&own)) } else { Place::Skipped })
    }

    /// The same for a row that ALTER TABLE or REFRESH copies into the next heap of `table`.
    #[inline(never)]
    fn rewrite(&mut self, row: &RowEntry<'_>, table: Oid, state: &mut State) -> Result<Place, Error> {
        let is_first = !self.rewrites.contains(&(row.file.number, self.xid));
        if is_first {
            self.rewrites.push((row.file.number, self.xid));
            let findings = self.definitions.rewrite(table, (row.lsn, row.xid), self.xid, &mut self.tables)?;
            self.give(findings, row.lsn, state)?;
        }
        let table = (self.scope.options.rewrites == Rewrites::Rows)
            .then(|| self.tables.table(Key::Unfiltered(table), self.xid, row.lsn));
        let table = table.transpose()?.flatten().filter(|table| self.keeper.passes_rewrite(table));
        table.iter().filter(|_| is_first).for_each(|table| self.keeper.begin_rewrite(table, row, &mut self.batcher));
        let place = table.map_or(Place::Skipped, |table| Place::Table(self.batcher.table(&table)));
        let key = Key::File { tablespace: row.file.tablespace, number: row.file.number };
        self.batcher.places.iter_mut().filter(|(known, _)| *known == key).for_each(|(_, known)| *known = place);
        Ok(place)
    }

    /// VACUUM FULL copies values too, and no row ever comes for them.
    fn rewritten_chunk(&mut self, row: &RowEntry<'_>) -> Result<(), Error> {
        const MAX_COLUMNS: usize = 1600;
        if self.batcher.batch.toast_values.len() - self.batcher.toast_start > MAX_COLUMNS {
            self.batcher.end_values();
            self.batcher.cut_if_due()?;
        }
        self.chunk(row)
    }

    /// Whether it deletes a chunk of the held row.
    fn is_awaited(&self, row: &RowEntry<'_>, place: Place) -> bool {
        matches!((place, row.kind), (Place::Toast, RowKind::Delete))
            && (row.old.is_empty()
                || ToastChunk::parse(Tuple(row.old)).is_ok_and(|chunk| self.awaited.contains(&chunk.value)))
    }

    /// Prints a held delete, and a held speculative insert if it is confirmed.
    fn settle(&mut self, is_confirmed: bool, state: &mut State) -> Result<(), Error> {
        let mut held = std::mem::take(&mut self.held);
        if let Some(row) = RowEntry::read(&mut &held[..]).filter(|row| is_confirmed || row.kind == RowKind::Delete) {
            let place = self.place(&row, state)?;
            self.row(&row, place, state)?;
        }
        held.clear();
        self.awaited.clear();
        self.held = held;
        Ok(())
    }

    fn chunk(&mut self, row: &RowEntry<'_>) -> Result<(), Error> {
        let tuple = if row.kind == RowKind::Delete && row.flags.has(Flags::OLD_FROM_PAGE) { row.old } else { row.new };
        if !tuple.is_empty() {
            let failed = |error| Error::in_table(row.lsn, format_args!("with TOAST file {}", row.file.number), error);
            self.batcher.chunk(ToastChunk::parse(Tuple(tuple)).map_err(failed)?);
        }
        Ok(())
    }

    #[inline]
    fn row(&mut self, row: &RowEntry<'_>, place: Place, state: &mut State) -> Result<(), Error> {
        match place {
            Place::Table(table)
                if row.new.is_empty() && row.kind != RowKind::Delete && !self.scope.request.takes_bare_rows() =>
            {
                self.batcher.lose_row(row.lsn, table)?;
            }
            Place::Table(table) => self.stored.add_row(&mut self.batcher, state, row, table, (self.xid, row.lsn))?,
            _ if self.definitions.is_pending() => self.definitions.pass_over(row.file.number),
            _ => {}
        }
        if !row.flags.has(Flags::MID_BATCH) {
            self.batcher.end_values();
        }
        self.batcher.cut_if_due()
    }

    #[inline(never)]
    fn marker(&mut self, marker: &Marker<'_>, state: &mut State) -> Result<(), Error> {
        let &Marker { lsn, xid, database, kind } = marker;
        self.lsn = lsn;
        self.settle(matches!(kind, MarkerKind::Confirm), state)?;
        match kind {
            MarkerKind::Confirm => {}
            MarkerKind::SuperDelete => self.batcher.end_values(),
            MarkerKind::Truncate { relations, cascade, restart_identity } => {
                self.definitions.forget_truncate();
                self.flush_definitions(lsn, state)?;
                let (moment, mut tables) = (self.moment(lsn), Vec::new());
                for oid in relations.as_chunks().0.iter().map(|oid| Oid(u32::from_le_bytes(*oid))) {
                    match self.tables.get(Key::Oid(oid), &moment, lsn)? {
                        Target::Table { table, is_doubtful: true } if self.has_gap => return Err(doubtful(lsn, table)),
                        Target::Table { table, .. } => tables.push(Arc::clone(table)),
                        Target::Unknown => {
                            self.unknown_file(lsn, Locator { database, number: oid, ..Locator::default() }, state)?
                        }
                        _ => {}
                    }
                }
                if !tables.is_empty() {
                    self.give(
                        vec![Finding::Truncate(Truncate { lsn, xid, cascade, restart_identity, tables })],
                        lsn,
                        state,
                    )?;
                }
            }
            MarkerKind::Message { end, prefix, content } => {
                self.flush_definitions(lsn, state)?;
                self.batcher.message(end, [prefix, content], true);
            }
            MarkerKind::Invalidations(messages) => self.invalidate(messages),
            _ => {
                let findings = self.definitions.note(marker, self.xid, &mut self.tables)?;
                self.give(findings, lsn, state)?;
            }
        }
        self.batcher.cut_if_due()
    }

    fn flush_definitions(&mut self, lsn: Lsn, state: &mut State) -> Result<(), Error> {
        let findings = self.definitions.flush(self.xid, lsn, &mut self.tables)?;
        self.give(findings, lsn, state)
    }

    /// `lsn` is where they were found.
    fn give(&mut self, findings: Vec<Finding>, lsn: Lsn, state: &mut State) -> Result<(), Error> {
        let (Self { keeper, tables, batcher, stored, xid, .. }, mut last) = (self, None);
        for finding in findings {
            match finding {
                Finding::Truncate(truncate) => keeper.truncate(truncate, Means { tables, batcher, xid: *xid })?,
                Finding::Vanished(vanished) => stored.vanish(batcher, state, *xid, &vanished)?,
                Finding::Redefined(redefined) => {
                    last = redefined.changes.last().map(|change| (Lsn(change.lsn.0 + 1), change.xid));
                    keeper.redefine(*redefined, batcher);
                }
            }
        }
        last.map_or(Ok(()), |at| keeper.settle(at, lsn, Means { tables, batcher, xid: *xid }))
    }

    /// To be called after a transaction's or a block's last entry.
    #[inline]
    pub fn end_changes(&mut self, state: &mut State) -> Result<(), Error> {
        if !self.held.is_empty() {
            self.settle(false, state)?;
        }
        self.batcher.end_values();
        if self.definitions.is_pending() {
            self.flush_definitions(Lsn(self.lsn.0 + 1), state)?;
        }
        // A streamed transaction's rewrite may go on in its next block.
        if !self.rewrites.is_empty() && self.batcher.batch.transactions.last().is_some_and(|it| !it.is_streamed) {
            self.rewrites.retain(|(_, xid)| *xid != self.xid);
        }
        if self.scope.request.object_changes && !state.catalog.is_settled() {
            self.give_object_changes();
        }
        Ok(())
    }

    #[inline(never)]
    fn give_object_changes(&mut self) {
        let (tables, takes_all) = (&self.tables, self.scope.options.tables.is_empty());
        let changes = tables
            .store
            .read()
            .object_changes(self.xid, |table, view| table.map_or(takes_all, |table| tables.selects(table, view)));
        changes.into_iter().for_each(|change| self.batcher.step(Step::Object(Box::new(change))));
    }

    /// Those since the last call.
    pub fn losses(&mut self) -> impl Iterator<Item = Loss> {
        let unknown =
            std::mem::take(&mut self.unknown_files).into_iter().map(|(file, rows)| Loss::UnknownFile { file, rows });
        self.batcher
            .shortfalls
            .take()
            .chain(self.stored.losses.drain(..))
            .chain(self.keeper.losses.drain(..))
            .chain(unknown)
    }
}
