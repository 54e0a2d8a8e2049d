//! A server's rows, read by SQL in a snapshot that is matched with a position in the log.

mod census;
mod chunks;
mod cut;
mod present;
mod reader;
mod round;
mod table;

pub(crate) use census::Census;
pub(crate) use cut::export_snapshot;
pub(crate) use present::{LeafRows, Snapshot};
pub(crate) use round::{Copies, Exported, Receiver, Round, TABLES_PER_COMMIT};
pub(crate) use table::{Query, is_read_alike};
