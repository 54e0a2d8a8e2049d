//! Keeps the promise that a consumer which applies every event has the source's rows, or was told that it has not.
//!
//! ALTER TABLE logs the rows that it rewrites, and those can be passed on. Any other rows that a consumer comes to lack
//! are owed to it: a follower notes them in its ledger, and reads them from the server.

use std::sync::{Arc, Mutex};

use super::batch::Step;
use super::batcher::Batcher;
use super::definitions::Redefined;
use super::scope::Scope;
use super::tables::{Key, Tables};
use crate::base::{Lsn, Oid, Xid, lock};
use crate::catalog::{Class, View};
use crate::reorder::{RowEntry, RowKind};
use crate::rows::{SchemaChange, SchemaChangeKind, Table, Truncate};
use crate::run::ledger::{Ledger, Stage};
use crate::run::{Error, Loss, Rewrites};
use crate::wal::Tid;

pub(super) struct Keeper<'a> {
    scope: Scope<'a>,
    ledger: Arc<Mutex<Ledger>>,
    /// Whether the ledger may have a table that is not copied in full.
    pub is_copying: bool,
    /// The tables whose rows are owed from the next truncate on.
    owed: Vec<Oid>,
    pub losses: Vec<Loss>,
}

/// The parts of replay that events are made with, and the top-level transaction.
pub(super) struct Means<'a, 'b> {
    pub tables: &'a mut Tables,
    pub batcher: &'a mut Batcher<'b>,
    pub xid: Xid,
}

impl<'a> Keeper<'a> {
    pub fn new(scope: &Scope<'a>) -> Self {
        let ledger = scope.options.ledger.clone().unwrap_or_default();
        Self { scope: scope.clone(), ledger, is_copying: scope.marks_tids, owed: Vec::new(), losses: Vec::new() }
    }

    pub fn read_ledger(&mut self) {
        self.is_copying = !lock(&self.ledger).copies.is_empty();
    }

    fn wants_rows(&self) -> bool {
        self.scope.options.rewrites == Rewrites::Rows
    }

    /// Whether the rows that rewrite a table are passed on. Those of one partition cannot stand for its root's.
    pub fn passes_rewrite(&self, table: &Table) -> bool {
        self.wants_rows() && table.root().is_none()
    }

    fn warn(&self, text: String) {
        self.scope.request.warnings.add(text);
    }

    /// The consumer's rows of `table`, or of its root, no longer hold. Returns whether it will get new ones.
    fn owe(&mut self, table: &Table, lsn: Lsn, why: &str) -> bool {
        let (shown, can_be_read) = (&table.shown().relation, table.relation.class.relkind != b'm');
        if self.wants_rows() && can_be_read && self.scope.options.can_snapshot() {
            self.owed.extend((!self.owed.contains(&shown.oid())).then_some(shown.oid()));
            return true;
        } else if self.wants_rows() && can_be_read {
            let cause = format!(
                "at LSN {lsn} {why}, and the log lacks the rows; `walrow export --at` gives them, and `walrow follow` \
                 reads them itself if it has a server and no --two-phase"
            );
            self.losses.push(Loss::TableRows { table: shown.to_string(), cause });
        } else if table.root().is_some() || !self.scope.request.schema_changes {
            self.warn(format!("the rows of {shown} changed at LSN {lsn}, since {why}, and the output does not have that; pass --rewrites rows, or copy the table again"));
        }
        false
    }

    /// Gives the schema events of one table. [`Self::settle`] has to follow those of all.
    pub fn redefine(
        &mut self,
        Redefined { mut changes, difference, is_rewritten }: Redefined,
        batcher: &mut Batcher<'_>,
    ) {
        let Some(&SchemaChange { lsn, is_leaving, ref before, ref after, .. }) = changes.first() else { return };
        let (before, after, request) = (before.clone(), after.clone(), self.scope.request.clone());
        let (mut rewritten, mut rows_follow) = (false, false);
        if request.is_shaped {
            if let Some(before) =
                before.as_ref().filter(|it| it.root().is_some() && (after.is_none() || difference.is_moved))
            {
                self.owe(before, lsn, "one of its partitions was taken away");
            }
            if let Some(table) =
                after.as_ref().or(before.as_ref()).filter(|_| is_leaving && self.scope.options.ledger.is_some())
            {
                self.warn(format!(
                    "{} is not followed from LSN {lsn} on: it is unlogged, or no longer among the chosen tables",
                    table.relation
                ));
            }
        }
        let is_unnamed = |it: &SchemaChange| matches!(it.kind, SchemaChangeKind::Dropped | SchemaChangeKind::Renamed);
        let is_mute = request.is_shaped && !request.schema_changes && self.scope.options.ledger.is_some();
        if let Some(table) =
            before.as_ref().filter(|it| is_mute && it.root().is_none() && changes.iter().any(is_unnamed))
        {
            self.warn(format!("{} was dropped or renamed, and this format cannot say so", table.relation));
        }
        if let Some(table) = after.as_ref().filter(|_| request.is_shaped && !is_leaving) {
            let (relation, is_own) = (&table.relation, table.root().is_none());
            let has_changed_root =
                difference.is_moved && (!is_own || before.as_ref().is_some_and(|it| it.root().is_some()));
            let why = is_rewritten.then_some("it was rewritten").or(difference.replaced);
            let why = why.or(difference.reprinted.filter(|_| !request.is_replica));
            let why = why.or(has_changed_root.then_some("a partition was attached or detached"));
            // A replica has the rows under the partition's own name, and attaches them itself.
            let is_attached = difference.is_moved && relation.class.relispartition && !request.is_replica;
            let why = why
                .or((is_attached && self.wants_rows() && self.scope.options.can_snapshot())
                    .then_some("it was attached"));
            let why = why.filter(|_| relation.class.relkind != b'p' || has_changed_root);
            rewritten = why.is_some();
            rows_follow =
                why.is_some_and(|why| is_rewritten && self.passes_rewrite(table) || self.owe(table, lsn, why));
            let moved = difference.is_moved.then_some("it was attached or detached");
            if let Some(why) = difference.spelled_out.or(moved).filter(|_| !request.schema_changes && !rewritten) {
                self.warn(format!("{relation} changed at LSN {lsn}, since {why}, and this format cannot say so; repeat that in the consumer, or use -f json"));
            }
        }
        changes.last_mut().into_iter().for_each(|last| (last.rewritten, last.rows_follow) = (rewritten, rows_follow));
        for change in changes.into_iter().filter(|_| request.schema_changes) {
            let [before, after] = [&before, &after].map(|table| table.as_ref().map(Table::own));
            batcher.step(Step::Schema(Box::new(SchemaChange { before, after, ..change })));
        }
    }

    /// Notes the owed tables in the ledger, and returns what to truncate for them, as it is at `lsn`.
    fn void_owed(&mut self, lsn: Lsn, Means { tables, xid, .. }: &mut Means<'_, '_>) -> Result<Vec<Arc<Table>>, Error> {
        let mut voided = Vec::new();
        for oid in std::mem::take(&mut self.owed) {
            let top = {
                let store = tables.store.read();
                let view = View::new(&store, *xid, lsn);
                view.get::<Class>(oid).map(|class| tables.describer.void(class, &view, &mut lock(&self.ledger)).oid)
            };
            let top = top.map(|top| tables.table(Key::Unfiltered(top), *xid, lsn)).transpose()?;
            voided.extend(top.flatten().as_ref().map(Table::own));
            self.is_copying = true;
        }
        Ok(voided)
    }

    /// Gives a truncate of the owed tables, with the place `at`. They are described as they are at `lsn`.
    pub fn settle(&mut self, (at, xid): (Lsn, Xid), lsn: Lsn, mut means: Means<'_, '_>) -> Result<(), Error> {
        let tables = self.void_owed(lsn, &mut means)?;
        if !tables.is_empty() {
            means.batcher.step(Step::Truncate(Box::new(Truncate::of(tables, at, xid))));
        }
        Ok(())
    }

    /// Gives the truncate that comes before the rows with which `table` is rewritten, from `row` on.
    pub fn begin_rewrite(&mut self, table: &Arc<Table>, row: &RowEntry<'_>, batcher: &mut Batcher<'_>) {
        lock(&self.ledger).copies.remove(&table.relation.oid());
        batcher.step(Step::Truncate(Box::new(Truncate::of(vec![table.own()], Lsn(row.lsn.0 - 1), row.xid))));
    }

    /// Gives a TRUNCATE, whose tables are as they are stored.
    pub fn truncate(&mut self, mut truncate: Truncate, mut means: Means<'_, '_>) -> Result<(), Error> {
        let stored = std::mem::take(&mut truncate.tables);
        for table in &stored {
            let is_covered = |root| {
                stored.iter().any(|it| it.relation.oid() == root)
                    || self.owe(table, truncate.lsn, "one of its partitions was truncated")
            };
            truncate.tables.extend((!table.root().is_some_and(is_covered)).then(|| table.own()));
        }
        truncate.tables.extend(self.void_owed(truncate.lsn, &mut means)?);
        means.batcher.step(Step::Truncate(Box::new(truncate)));
        Ok(())
    }

    /// While tables are being copied, whether the consumer is to get a change. `tids` are of its old and new tuples.
    pub fn passes(
        &mut self,
        table: Oid,
        row: &RowEntry<'_>,
        [old, new]: [Tid; 2],
        means: Means<'_, '_>,
    ) -> Result<bool, Error> {
        let mut ledger = lock(&self.ledger);
        let Some(copy) = ledger.copies.get_mut(&table) else { return Ok(true) };
        match copy.stage {
            Stage::New | Stage::Emptied => {}
            Stage::Begun(file) if file == row.file.number => {
                let is_insert = matches!(row.kind, RowKind::Insert | RowKind::SpeculativeInsert);
                return Ok(copy.passes((!is_insert).then_some(old), (row.kind != RowKind::Delete).then_some(new)));
            }
            // The consumer's rows cannot be kept up with this change, and later DDL may not suit them.
            Stage::Stale | Stage::Begun(_) => {
                drop(ledger);
                self.owed.push(table);
                self.settle((Lsn(row.lsn.0 - 1), row.xid), row.lsn, means)?;
            }
        }
        Ok(false)
    }
}
