//! What decoding yields: transactions, their events, and rows of values.

mod deform;
mod event;
#[cfg(test)]
pub(crate) mod tests;
mod value;

use std::any::Any;

pub(crate) use deform::{Cells, Shortfall, Toast, ToastValue, changed_columns, external_values, shown_values, walk};
pub use event::{Action, Event, Message, Origin, RowChange, SchemaChange, SchemaChangeKind, Transaction, Truncate};
pub use value::{Datum, PrintError, Row, Value};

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
}

/// A condition on one table's rows.
pub(crate) trait RowTest: Send + Sync {
    /// Fails if it does not fit the table, as it then does for every row.
    fn check(&self) -> Result<(), PrintError>;

    /// Whether the old or the new row meets it; `None` if that depends on something that is missing.
    fn matches(&self, change: &RowChange<'_>) -> Result<Option<bool>, PrintError>;
}

impl Table {
    /// What the format's own `prepare` returned.
    #[inline]
    pub fn prepared<T: 'static>(&self) -> &T {
        self.prepared.downcast_ref().expect("a format is shown only the tables that it prepared")
    }
}
