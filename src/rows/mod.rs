//! What decoding yields: transactions, their events, and rows of values.

mod deform;
mod event;
mod projection;
#[cfg(any(test, fuzzing))]
pub(crate) mod tests;
mod value;

use std::any::Any;
use std::sync::Arc;

pub(crate) use deform::{Cells, Shortfall, Toast, ToastValue, changed_columns, external_values, shown_values, walk};
pub(crate) use event::SequenceValue;
pub use event::{Action, Event, Message, Origin, RowChange, SchemaChange, SchemaChangeKind, Transaction, Truncate};
pub(crate) use projection::{Mask, Projection};
pub use value::{Datum, PrintError, Row, Value};

use crate::base::Oid;
use crate::catalog::Relation;

/// What a format works out once for each version of a table.
pub(crate) type Prepared = Box<dyn Any + Send + Sync>;

/// One version of a table, as the format in use knows it. It is immutable, so that any thread can print its rows.
pub(crate) struct Table {
    pub relation: Relation,
    pub prepared: Prepared,
    /// Whether a column's type has an output function that walrow does not know.
    pub has_unknown_type: bool,
    /// Whether a missing old row or value is for the format to report, and no [`Shortfall`].
    pub reports_missing_values: bool,
    pub test: Option<Box<dyn RowTest>>,
    /// Set if it is shown otherwise than it is stored. The format then knows only the tables in this.
    pub projection: Option<Box<Projection>>,
}

/// A condition on one table's rows.
pub(crate) trait RowTest: Send + Sync {
    /// Fails if it does not fit the table, as it then does for every row.
    fn check(&self) -> Result<(), PrintError>;

    /// Whether the old or the new row meets it; `None` if that depends on something that is missing.
    fn matches(&self, change: &RowChange<'_>) -> Result<Option<bool>, PrintError>;
}

impl Table {
    /// The table that its rows are shown as.
    #[inline]
    pub fn shown(&self) -> &Self {
        self.projection.as_ref().map_or(self, |projection| &projection.rows)
    }

    /// The same, to be kept.
    pub fn shown_shared(self: &Arc<Self>) -> Arc<Self> {
        Arc::clone(self.projection.as_ref().map_or(self, |projection| &projection.rows))
    }

    /// As it is shown under its own name.
    pub fn own(self: &Arc<Self>) -> Arc<Self> {
        self.projection.as_ref().and_then(|projection| projection.own.clone()).unwrap_or_else(|| self.shown_shared())
    }

    /// Gives the shown columns the types that the stored ones have been given since, for values that a query has printed.
    pub fn take_on_types(&mut self) {
        let Some(Projection { rows, sources, .. }) = self.projection.as_deref_mut() else { return };
        let columns = Arc::get_mut(rows).into_iter().flat_map(|rows| &mut rows.relation.columns).zip(sources);
        for (column, source) in
            columns.filter_map(|(column, at)| at.filter(|_| !column.is_masked).map(|at| (column, at)))
        {
            column.data_type = Arc::clone(&self.relation.columns[source].data_type);
        }
    }

    /// The partitioned table that its rows are named after, if that is another.
    pub fn root(&self) -> Option<Oid> {
        Some(self.shown().relation.oid()).filter(|&root| root != self.relation.oid())
    }

    /// What the format's own `prepare` returned.
    #[inline]
    pub fn prepared<T: 'static>(&self) -> &T {
        self.prepared.downcast_ref().expect("a format is shown only the tables that it prepared")
    }
}
