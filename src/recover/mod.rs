//! After an accident: `log` finds the transaction, and `undo` writes the script that reverses it.
//!
//! Both read the whole range before they print, since each begins with what only the end can tell.

mod log;
mod spool;
mod undo;

pub use log::LogOptions;
pub use undo::UndoOptions;

use crate::base::{Timestamp, choice};

choice! {
    /// A kind of change, to select by.
    pub enum Operation {
        /// Rows were inserted
        Insert = "insert",
        /// Rows were updated
        Update = "update",
        /// Rows were deleted
        Delete = "delete",
        /// A table was truncated
        Truncate = "truncate",
        /// A table was created, altered, renamed or dropped
        Ddl = "ddl",
    }
}

impl Operation {
    /// An empty list selects all.
    fn is_among(self, selected: &[Self]) -> bool {
        selected.is_empty() || selected.contains(&self)
    }
}

/// A time in the local zone, in a form that `--from` reads.
fn local_time(time: Timestamp) -> impl std::fmt::Display {
    std::fmt::from_fn(move |f| match jiff::Timestamp::from_microsecond(time.unix_micros()) {
        Ok(time) => {
            let offset = jiff::tz::TimeZone::system().to_offset(time);
            let local = offset.to_datetime(time);
            write!(f, "{} {:.6}{offset}", local.date(), local.time())
        }
        Err(_) => write!(f, "{time}"),
    })
}
