//! Logical decoding outside the server: PostgreSQL's write-ahead log in, committed row changes out.

mod base;
mod pgwire;
mod tuple;
mod types;

pub use base::{Lsn, Major, Oid, Timeline, Timestamp, Xid};
pub use pgwire::{ConnInfo, ConnectionError};
