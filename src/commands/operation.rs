//! What `log` and `undo` share: the kinds of change, and times as people read them.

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
        /// A table or another object was created, altered, renamed or dropped
        Ddl = "ddl",
    }
}

impl Operation {
    /// An empty list selects all.
    pub(super) fn is_among(self, selected: &[Self]) -> bool {
        selected.is_empty() || selected.contains(&self)
    }
}

/// A time in the local zone, in a form that `--from` reads.
pub(super) fn local_time(time: Timestamp) -> impl std::fmt::Display {
    std::fmt::from_fn(move |f| match jiff::Timestamp::from_microsecond(time.unix_micros()) {
        Ok(time) => {
            let offset = jiff::tz::TimeZone::system().to_offset(time);
            let local = offset.to_datetime(time);
            write!(f, "{} {:.6}{offset}", local.date(), local.time())
        }
        Err(_) => write!(f, "{time}"),
    })
}
