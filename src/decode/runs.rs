//! What intake makes of some records, and the serial stages take: runs of finished entries, and records to look at.

use std::ops::Range;
use std::sync::Arc;

use super::rules::Rules;
use crate::base::{Lsn, Malformed, Xid};
use crate::reorder::Reach;
use crate::wal::OriginId;

/// Consecutive records of one subtransaction and origin. The output does not depend on where runs begin and end.
#[derive(Clone, Default)]
pub(super) struct Run {
    /// Their indexes.
    pub records: Range<usize>,
    pub entries: Range<usize>,
    /// Invalid if none of the records has one.
    pub xid: Xid,
    /// Of the first record with that xid.
    pub lsn: Lsn,
    /// Of the last record that the catalog need not be shown.
    pub end: Lsn,
    /// The top-level transaction, if that first record names it.
    pub top: Option<Xid>,
    pub origin: OriginId,
    pub reach: Reach,
    /// Whether it writes to users' tables, though perhaps with no entries.
    pub has_changes: bool,
    /// Whether it may give markers. It then has no entries.
    pub may_define: bool,
    /// What it makes of its transaction's [`is_mid_row`](crate::reorder::Open::is_mid_row).
    pub is_mid_row: Option<bool>,
    /// Whether an old row in it points to out-of-line values.
    pub has_stored_values: bool,
    /// If it lacks the entries of tables that the filter leaves out, the catalog's settled state in which it does.
    pub leaves_out: Option<u64>,
}

pub(super) enum Step {
    Run(Run),
    /// The record with this index concerns more than its transaction's entries.
    Record(usize),
    Malformed(Lsn, Malformed),
}

pub(super) struct Steps {
    pub rules: Arc<Rules>,
    /// Whether each run is one record, and leaves nothing out.
    pub is_careful: bool,
    pub steps: Vec<Step>,
    pub entries: Vec<u8>,
    pub plain_records: usize,
}
