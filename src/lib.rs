//! Logical decoding outside the server: PostgreSQL's write-ahead log in, committed row changes out.

mod base;
mod catalog;
mod pgwire;
mod redo;
mod source;
mod tuple;
mod types;
mod wal;

pub use base::{Lsn, Major, Oid, Timeline, Timestamp, Xid};
pub use pgwire::{ConnInfo, ConnectionError};
pub use types::{Printers, SettingError, Settings};
