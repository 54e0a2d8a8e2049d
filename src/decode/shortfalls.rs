//! What rows lacked, counted by table, and the [`Loss`] that a count amounts to.

use std::collections::BTreeMap;

use super::batch::Batch;
use crate::base::Lsn;
use crate::catalog::Store;
use crate::catalog::rows::Type;
use crate::rows::{Shortfall, Table};
use crate::run::{Error, Loss};

#[derive(Default)]
pub(super) struct Shortfalls {
    /// By the name of the table, or of the type that is unknown.
    counts: BTreeMap<(String, Shortfall), u64>,
}

impl Shortfalls {
    /// Takes in those of a batch that has been printed.
    pub fn add(&mut self, batch: &Batch) {
        for (&(table, shortfall), count) in &batch.work.shortfalls {
            // A type keeps its first name, though it be renamed or dropped later.
            let is_same_type =
                |(_, known): &&(_, _)| matches!(shortfall, Shortfall::UnknownType(_)) && *known == shortfall;
            let key = self.counts.keys().find(is_same_type).cloned();
            let key =
                key.unwrap_or_else(|| (name(shortfall, &batch.tables[table], &batch.reading.store.read()), shortfall));
            *self.counts.entry(key).or_default() += count;
        }
    }

    pub fn take(&mut self) -> impl Iterator<Item = Loss> + use<> {
        std::mem::take(&mut self.counts).into_iter().map(|((name, shortfall), count)| loss(name, shortfall, count))
    }
}

/// For a run that stops at the first.
#[cold]
pub(super) fn refusal(lsn: Lsn, shortfall: Shortfall, table: &Table, store: &Store) -> Error {
    Error::Lost { lsn, loss: loss(name(shortfall, table, store), shortfall, 1) }
}

fn name(shortfall: Shortfall, table: &Table, store: &Store) -> String {
    let Shortfall::UnknownType(oid) = shortfall else { return table.relation.to_string() };
    store.any_version::<Type>(oid).map_or_else(|| oid.to_string(), |row| row.typname.to_string())
}

fn loss(name: String, shortfall: Shortfall, count: u64) -> Loss {
    match shortfall {
        Shortfall::Row => Loss::Rows { table: name, count },
        Shortfall::OldRow => Loss::OldRows { table: name, count },
        Shortfall::Value => Loss::Values { table: name, count },
        Shortfall::Untested => Loss::Untested { table: name, count },
        Shortfall::UnknownType(oid) => Loss::UnknownType { name, oid },
    }
}
