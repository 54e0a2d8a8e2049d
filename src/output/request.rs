//! What the consumer of a run wants decoded.

use std::sync::Arc;

use super::warnings::Warnings;
use crate::catalog::{Class, Relation, View};
use crate::expr::RowCondition;
use crate::rows::{Prepared, PrintError, Table};
use crate::wal::OriginId;

#[derive(Clone, Default)]
pub(crate) struct Request {
    /// Large transactions in blocks, while they are open.
    pub streaming: bool,
    /// Prepared transactions at PREPARE, as `--two-phase` gives them.
    pub two_phase: bool,
    /// By their names, those to decode at their commit even so.
    pub skips_prepare: Option<fn(&[u8]) -> bool>,
    pub skipped_origins: Origins,
    pub messages: bool,
    pub schema_changes: bool,
    pub invalidations: bool,
    /// It shows rows to a user, so the options that shape them apply, and DDL that changes rows is looked for.
    pub is_shaped: bool,
    /// It repeats DDL in another database. So it takes each table's parents and the sequences, whole old rows where there
    /// is no key, and needs no rows anew for a change that it can make there itself.
    pub is_replica: bool,
    /// Whether schema changes are worked out, if only to warn of them. The driver sets it too, where the options need them.
    pub tracks_schema: bool,
    /// The rows that ALTER TABLE copies into a new heap.
    pub rewrites: bool,
    /// The rows of a table that is truncated or dropped, as deletes just before that event, or else a loss.
    pub vanished_rows: bool,
    /// An old row need not have the out-of-line values that its update left alone.
    pub only_changed_values: bool,
    /// It says itself when it lacks an old row or a value that it needs, so that one which is missing is no loss.
    pub reports_missing_values: bool,
    /// The rows of `pg_largeobject` and its metadata, whichever tables are selected. This takes old rows.
    pub large_objects: bool,
    /// It asks values for their binary form.
    pub binary_values: bool,
    /// Changes with no tuples, to be counted and never read.
    pub counts_only: bool,
    /// Changes to be counted, with their whole tuples where those are known.
    pub compares_tuples: bool,
    /// What a transaction did to indexes, constraints and the like.
    pub object_changes: bool,
    /// The catalog keeps every version, to be asked afterwards.
    pub keeps_catalog_history: bool,
    /// It is given every row, and asks [`Table::test`] itself.
    pub tests_rows: bool,
    /// Set by the driver, from the options.
    pub condition: Option<Arc<RowCondition>>,
    /// With no start given, everything from the first redo point on, even if some transaction is then incomplete.
    pub from_first_checkpoint: bool,
    pub describe: Option<Arc<dyn Describe>>,
    /// Where the consumer notes what it leaves out.
    pub warnings: Warnings,
}

pub(crate) trait Describe: Send + Sync {
    /// Works out what all rows of a table share. It is asked again once anything that it looked up has changed.
    fn prepare(&self, relation: &Relation, view: &View<'_>) -> Result<Prepared, PrintError>;
}

/// Some replication origins. What was written locally has none.
#[derive(Clone, Default)]
pub(crate) enum Origins {
    #[default]
    None,
    All,
    These(Vec<u16>),
}

impl Origins {
    pub fn all_if(is_all: bool) -> Self {
        if is_all { Self::All } else { Self::None }
    }

    #[inline]
    pub fn contains(&self, OriginId(id): OriginId) -> bool {
        id != 0 && (matches!(self, Self::All) || matches!(self, Self::These(ids) if ids.contains(&id)))
    }
}

impl Request {
    /// Whether batches lose the rows that do not meet the condition.
    pub fn is_sifted(&self) -> bool {
        self.condition.is_some() && !self.tests_rows
    }

    /// Whether a change is passed on even if its new row cannot be had.
    #[inline]
    pub fn takes_bare_rows(&self) -> bool {
        self.counts_only || self.compares_tuples && self.condition.is_none()
    }

    /// One version of a table, ready for its rows. With `old_rows`, it passes for REPLICA IDENTITY FULL.
    pub fn table(&self, mut relation: Relation, old_rows: bool, view: &View<'_>) -> Result<Table, PrintError> {
        if old_rows {
            relation.assume_full_identity();
        }
        let condition = self.condition.as_ref().filter(|_| !Class::LARGE_OBJECTS.contains(&relation.oid()));
        let test = condition.map(|condition| condition.bind(&mut relation, view));
        let prepared = match &self.describe {
            Some(describe) => describe.prepare(&relation, view)?,
            None => Box::new(()),
        };
        let has_unknown_type = relation.columns.iter().any(|column| column.data_type.unknown_type().is_some());
        let reports_missing_values = self.reports_missing_values;
        Ok(Table { relation, prepared, has_unknown_type, reports_missing_values, test, projection: None })
    }
}
