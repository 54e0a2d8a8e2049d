//! Rows that a transaction wrote and the log has no heap record of: at `wal_level=minimal`, those of a new file, and at
//! any level, those of another access method. They cannot be decoded, so each kind is named as a loss at the commit.

use super::describe::is_logged;
use super::tables::Tables;
use crate::base::{Lsn, Major, Map, Oid, Set, V9_6, Xid};
use crate::catalog::View;
use crate::catalog::rows::Class;
use crate::run::Loss;
use crate::wal::{Body, Content, Locator, Outcome, Record, Rmgr, StorageChange, Verdict, WalLevel};

enum Level {
    /// Before 17, a shutdown's checkpoint does not say. These files have been made since, and when.
    Unknown(Vec<(Locator, Lsn)>),
    MinimalSince(Lsn),
    Higher,
}

pub(super) struct Omissions {
    level: Level,
    /// By the subtransaction that would cause them if it commits.
    pending: Map<Xid, Vec<Loss>>,
    /// Files that are known to hold indexes or heaps.
    plain_files: Set<Locator>,
    warned_of: Set<Oid>,
}

impl Omissions {
    pub fn new(level: WalLevel, major: Major) -> Self {
        // Before 9.6, `archive` logs no locks either, and a server at `minimal` gives no catalog.
        let level =
            if level == WalLevel::Logical || !major.since(V9_6) { Level::Higher } else { Level::Unknown(Vec::new()) };
        let (pending, plain_files, warned_of) = Default::default();
        Self { level, pending, plain_files, warned_of }
    }

    /// Returns a loss that no transaction's end will confirm.
    #[inline]
    pub fn observe(
        &mut self,
        record: Record<'_>,
        body: &Body<'_>,
        content: &Content<'_>,
        tables: &Tables,
    ) -> Option<Loss> {
        match (content, &mut self.level) {
            (&Content::WalLevel(level), _) => self.set_level(level, record.lsn),
            (Content::Checkpoint(checkpoint), _) => self.set_level(checkpoint.wal_level?, checkpoint.redo),
            (&Content::Storage(StorageChange::Create(file)), level) => {
                self.plain_files.remove(&file);
                if let Level::Unknown(created) = level
                    && file.database == tables.database
                {
                    created.push((file, record.lsn));
                }
            }
            // Locks and lists of running transactions are logged only for a standby's sake.
            (_, level) if record.rmgr() == Rmgr::STANDBY => *level = Level::Higher,
            _ if record.is_of_a_fork(body.major) => {
                return Some(Loss::RecordKind { resource_manager: record.rmgr().0, info: record.info() });
            }
            _ if record.may_hold_foreign_rows() => {
                let loss = self.foreign(record, body, tables)?;
                if !record.xid().is_normal() {
                    return Some(loss).filter(|_| record.rmgr().is_custom());
                }
                self.expect(record.xid(), loss);
            }
            _ => {}
        }
        None
    }

    fn set_level(&mut self, level: WalLevel, lsn: Lsn) {
        match (level, &self.level) {
            (WalLevel::Minimal, Level::MinimalSince(_)) => {}
            (WalLevel::Minimal, _) => self.level = Level::MinimalSince(lsn),
            _ => self.level = Level::Higher,
        }
    }

    fn expect(&mut self, xid: Xid, loss: Loss) {
        let pending = self.pending.entry(xid).or_default();
        pending.extend((!pending.contains(&loss)).then_some(loss));
    }

    #[inline(never)]
    fn foreign(&mut self, record: Record<'_>, body: &Body<'_>, tables: &Tables) -> Option<Loss> {
        let custom = record.rmgr().is_custom().then_some(Loss::ResourceManager { id: record.rmgr().0 });
        let Some(file) = record.first_file(body.major) else { return custom };
        if file.database != tables.database || custom.is_none() && self.plain_files.contains(&file) {
            return None;
        }
        let store = tables.store.read();
        let view = View::new(&store, store.definer_of(file.number).unwrap_or(record.xid()), record.lsn);
        let Some(class) = view.class_in(file) else { return custom };
        if custom.is_none() && !class.has_other_access_method() {
            self.plain_files.insert(file);
            return None;
        }
        let is_asked = is_logged(class) && class.relrewrite == Oid::INVALID && tables.selects(class, &view);
        is_asked.then(|| Loss::AccessMethod { table: view.qualified_name(class) })
    }

    /// What a transaction that has ended leaves out of the output. `wrote_here` is whether it wrote to the database.
    #[inline]
    pub fn end(&mut self, outcome: &Outcome<'_>, lsn: Lsn, wrote_here: bool, tables: &Tables) -> Vec<Loss> {
        match &mut self.level {
            Level::MinimalSince(lsn) if wrote_here => {
                let lsn = *lsn;
                self.expect(outcome.xid, Loss::MinimalWal { lsn });
            }
            // At a higher level, a table's new file comes with a lock that is logged.
            Level::Unknown(created) if !created.is_empty() => {
                // The record that makes a file may come before its transaction has an id, so the catalog says whose it is.
                let store = tables.store.read();
                let view = View::new(&store, outcome.xid, lsn);
                let table =
                    created.iter().find(|(file, _)| wrote_here && view.class_in(*file).is_some_and(is_logged)).copied();
                created.retain(|(file, _)| {
                    view.class_in(*file).is_none() && outcome.dropped_files().all(|gone| gone != *file)
                });
                if let Some((_, lsn)) = table {
                    self.level = Level::MinimalSince(lsn);
                    self.expect(outcome.xid, Loss::MinimalWal { lsn });
                }
            }
            _ => {}
        }
        match outcome.verdict {
            _ if self.pending.is_empty() => Vec::new(),
            Verdict::Prepare => outcome.xids().filter_map(|xid| self.pending.get(&xid).cloned()).flatten().collect(),
            _ => outcome.xids().filter_map(|xid| self.pending.remove(&xid)).flatten().collect(),
        }
    }

    /// Forgets the transactions that a crash left without an abort record.
    pub fn abort_before(&mut self, oldest_running: Xid) {
        self.pending.retain(|xid, _| !xid.precedes(oldest_running));
    }

    /// For the chosen tables of another access method that no earlier call has named, since one may log nothing at all.
    pub fn warnings(&mut self, lsn: Lsn, tables: &Tables) -> Vec<String> {
        let store = tables.store.read();
        let view = View::new(&store, Xid::INVALID, lsn);
        let is_other =
            |class: &&Class| class.has_other_access_method() && is_logged(class) && tables.selects(class, &view);
        let others = store.other_access_methods.iter().filter_map(|&oid| view.get::<Class>(oid));
        let warning = |class| {
            let table = view.qualified_name(class);
            format!(
                "{table} has an access method other than heap: only the changes that it logs as heap does are decoded"
            )
        };
        others.filter(is_other).filter(|class| self.warned_of.insert(class.oid)).map(warning).collect()
    }
}
