//! TRUNCATE at `wal_level=replica`, which has no record for it.
//!
//! The statement first locks all of its tables and, with RESTART IDENTITY, their sequences. Then it gives each table a
//! new file, and last each sequence. A partitioned table has no file, so only its lock shows.
//!
//! PostgreSQL's counterpart: `ExecuteTruncateGuts`.

use std::sync::Arc;

use crate::base::{Lsn, Map, Oid, Xid};
use crate::catalog::View;
use crate::catalog::rows::Class;
use crate::rows::{Table, Truncate};

/// One transaction's.
#[derive(Default)]
pub(super) struct Inference {
    /// The relations that it has locked exclusively, each with its turn.
    locks: Map<Oid, usize>,
    /// The statement that may not be over.
    pub pending: Option<Truncate>,
}

impl Inference {
    #[inline]
    pub fn reset(&mut self) {
        if !self.locks.is_empty() {
            self.locks = Map::default();
        }
    }

    pub fn lock(&mut self, relation: Oid) {
        let turn = self.locks.len();
        self.locks.entry(relation).or_insert(turn);
    }

    /// Whether emptying `table` has to be the start of a statement.
    pub fn is_new_statement(&self, table: Oid) -> bool {
        self.pending
            .as_ref()
            .is_none_or(|truncate| truncate.restart_identity || truncate.relations().any(|known| known.oid() == table))
    }

    pub fn empty(&mut self, table: Arc<Table>, lsn: Lsn, xid: Xid) {
        self.pending.get_or_insert_with(|| Truncate::of(Vec::new(), lsn, xid)).tables.push(table);
    }

    /// ALTER SEQUENCE gives a new file too, but under a weaker lock, which is not logged.
    pub fn renew_sequence(&mut self, sequence: Oid) {
        if let Some(truncate) = &mut self.pending {
            truncate.restart_identity |= self.locks.contains_key(&sequence);
        }
    }

    /// The partitioned tables that are locked, and whose partitions have all been emptied, in the order of locking.
    pub fn parents(&self, truncate: &Truncate, view: &View<'_>) -> Vec<Oid> {
        let ancestors = truncate.relations().flat_map(|relation| view.ancestors(&relation.class));
        let mut parents: Vec<_> = ancestors.map(|class| class.oid).filter(|oid| self.locks.contains_key(oid)).collect();
        parents.sort_by_key(|oid| self.locks.get(oid));
        parents.dedup();
        if !parents.is_empty() {
            let is_left = |class: &&Class| {
                (class.relispartition, class.relkind, class.relpersistence) == (true, b'r', b'p')
                    && truncate.relations().all(|relation| relation.oid() != class.oid)
            };
            for kept in view.all::<Class>().filter(is_left).flat_map(|class| view.ancestors(class)) {
                parents.retain(|&oid| oid != kept.oid);
            }
        }
        parents
    }

    /// Puts a parent where the server lists it: before its partitions, and before what was locked after it.
    pub fn insert_parent(&self, truncate: &mut Truncate, parent: Arc<Table>, view: &View<'_>) {
        let oid = parent.relation.oid();
        let at = truncate.relations().position(|relation| {
            self.locks.get(&relation.oid()) > self.locks.get(&oid)
                || view.ancestors(&relation.class).iter().any(|class| class.oid == oid)
        });
        truncate.tables.insert(at.unwrap_or(truncate.tables.len()), parent);
    }
}
