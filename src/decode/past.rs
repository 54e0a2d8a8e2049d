//! Some tables as they were at an LSN: a backup's pages, with the log's records for their files applied.
//!
//! Invariant: the backup ended before the LSN. So no page, hint bit or `pg_xact` byte that is used is of a later time.

use std::sync::Arc;

use super::batch::{Consumer, Reading};
use super::batcher::Batcher;
use super::definitions::Vanished;
use super::driver::may_be_toast;
use super::earlier::Earlier;
use super::scope::{Scope, State};
use super::stored::Stored;
use super::tables::file_of;
use crate::base::{Lsn, Oid, Pool, Set, Xid};
use crate::catalog::rows::Class;
use crate::catalog::{Catalog, Seed, SharedStore, View};
use crate::output::Request;
use crate::rows::{Table, Transaction};
use crate::run::observer::Progress;
use crate::run::{Error, Loss, Options, Phase};
use crate::source::Source;
use crate::storage::{Backup, FileFilter, PageStore};
use crate::types::Session;
use crate::wal::{Reader, Record, Skim, Summary, WalLevel};

pub(crate) struct PastTables {
    state: State,
    session: Arc<Session>,
}

impl PastTables {
    /// `seed` has been planned for a range that starts at `lsn`. No pages are known yet.
    pub fn new(seed: Seed, lsn: Lsn, session: Arc<Session>, pool: &Pool, options: &Options) -> Self {
        let pages = PageStore::new(seed.major, seed.database, pool, options.memory / 2, &options.temp_dir);
        let state = State { position: lsn, level: WalLevel::Replica, catalog: Catalog::new(seed, lsn), pages };
        Self { state, session }
    }

    pub fn store(&self) -> SharedStore {
        self.state.catalog.store().clone()
    }

    /// Brings the pages of these tables and of their TOAST tables to the LSN.
    pub fn redo(
        &mut self,
        tables: &[Oid],
        backup: Backup,
        (source, pool): (&mut Source, &Pool),
        options: &Options,
    ) -> Result<(), Error> {
        let (store, State { position: lsn, catalog, pages, .. }) = (self.store(), &mut self.state);
        let (guard, lsn, start) = (store.read(), *lsn, backup.redo_point());
        let view = View::new(&guard, Xid::INVALID, lsn);
        let relations =
            tables.iter().filter_map(|&oid| view.get::<Class>(oid)).flat_map(|it| [it.oid, it.reltoastrelid]);
        let files: Set<_> = relations.filter_map(|oid| file_of(oid, catalog.files().database, &view)).collect();
        let is_wanted: FileFilter = Arc::new(move |file, _| files.contains(&file));
        let wants = Arc::clone(&is_wanted);
        let has_none = move |it: &Summary| !it.thinned.iter().chain(&it.kept).any(|&file| wants(file, lsn));
        let filter = Arc::new(Skim(|record: Record<'_>| record.bears_on_rows(), has_none));

        pages.start_as_of(backup);
        let mut progress = Progress::new(options, Phase::Decoding, start..lsn);
        let mut reader = Reader::processing(source, pool, start, lsn, filter);
        pages.catch_up(&mut reader, pool, &is_wanted, |pages, at| {
            pages.settle(|file, _| may_be_toast(file, &view));
            progress.at(at);
        })?;
        reader.require(lsn)?;
        Ok(pages.end_at(lsn)?)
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
        let scope = Scope { options, request, major, database, from: lsn, first_change: lsn };
        let reading = Reading::new(session, store, options, &scope.request);
        let (mut batcher, mut stored) =
            (Batcher::new(&scope, reading, consumer), Stored::new(&scope, Earlier::Unavailable));
        let whole = Vanished { table: Arc::new(table), lsn, toast_lsn: lsn, xid: Xid::INVALID };
        batcher.begin(Transaction::default());
        let scan = stored.give_table(&mut batcher, &mut self.state, Xid::INVALID, &whole)?;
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
