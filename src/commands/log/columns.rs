//! Which columns some transactions' updates changed. Summaries cannot say, so the answer is kept beside them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::base::{Cursor, Lsn, Malformed, Oid};
use crate::rows::Transaction;
use crate::source::Cache;

/// A table in a commit. The time tells that from another timeline's at the same LSN.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Update {
    pub commit: Lsn,
    time: i64,
    table: Oid,
}

impl Update {
    pub fn new(transaction: &Transaction, table: Oid) -> Self {
        Self { commit: transaction.commit_lsn, time: transaction.commit_time.0, table }
    }
}

/// The columns' numbers.
#[derive(Default)]
pub(super) struct UpdatedColumns(pub BTreeMap<Update, BTreeSet<i16>>);

/// The number changes with the layout.
fn name(system_id: u64, database: Oid) -> String {
    format!("{system_id}-{database}-columns-1")
}

impl UpdatedColumns {
    pub fn load(folder: &Path, system_id: u64, database: Oid) -> Option<Self> {
        let bytes = Cache::note(folder, &name(system_id, database))?;
        let mut data = Cursor::new(&bytes);
        let entry = |data: &mut Cursor<'_>| {
            let update = Update { commit: Lsn(data.u64()?), time: data.i64()?, table: Oid(data.u32()?) };
            Ok((update, (0..data.u16()?).map(|_| data.i16()).collect::<Result<_, Malformed>>()?))
        };
        std::iter::from_fn(|| (!data.is_empty()).then(|| entry(&mut data)))
            .collect::<Result<_, Malformed>>()
            .ok()
            .map(Self)
    }

    pub fn save(&self, folder: &Path, system_id: u64, database: Oid) {
        let mut bytes = Vec::new();
        for (Update { commit, time, table }, columns) in &self.0 {
            bytes.extend(commit.0.to_le_bytes().into_iter().chain(time.to_le_bytes()).chain(table.0.to_le_bytes()));
            bytes.extend([columns.len() as i16].iter().chain(columns).flat_map(|number| number.to_le_bytes()));
        }
        Cache::save_note(folder, &name(system_id, database), bytes);
    }
}
