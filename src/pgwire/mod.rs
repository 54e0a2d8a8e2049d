//! PostgreSQL's frontend/backend protocol, version 3.0, on blocking sockets.
//!
//! `socket` and `framing` serve either side of a connection. The rest is the client: a [`ConnInfo`] and the
//! environment resolve to `settings`, `startup` turns those into a session, and [`Connection`] runs SQL on it,
//! or [`Replication`] streams WAL.
//!
//! Invariant: no error, `Debug` or `Display` in this module holds a password.

mod authentication;
mod certificate;
mod connection;
mod conninfo;
mod error;
mod files;
mod framing;
mod replication;
mod settings;
mod socket;
mod startup;
mod tls;

pub(crate) use connection::{Connection, Parameter};
pub use conninfo::ConnInfo;
pub use error::ConnectionError;
pub(crate) use replication::{Event, Replication};
