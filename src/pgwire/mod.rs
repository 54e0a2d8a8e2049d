//! PostgreSQL's frontend/backend protocol, version 3.0, on blocking sockets.
//!
//! `socket` and `framing` serve either side of a connection, `backend` is the server's side, and `relay` logs a client
//! of ours in to the server. The rest is the client: a [`ConnInfo`] and the
//! environment resolve to `settings`, `startup` turns those into a session, and [`Connection`] runs SQL on it,
//! or [`Replication`] streams WAL.
//!
//! Invariant: no error, `Debug` or `Display` in this module holds a password.

mod authentication;
mod backend;
mod certificate;
mod connection;
mod conninfo;
mod dialect;
mod error;
mod files;
mod framing;
mod relay;
mod replication;
#[cfg(any(test, fuzzing))]
pub(crate) mod scripted;
mod settings;
mod socket;
mod startup;
mod tls;

pub(crate) use backend::{Opening, Refusal, ServerTls, Startup};
pub(crate) use connection::{Connection, Parameter, Row as TextRow};
pub use conninfo::ConnInfo;
pub use error::ConnectionError;
use error::{Fault, Peer, quote_identifier, report_field};
pub(crate) use framing::{Wire, append_message, data_row};
pub(crate) use relay::{Upstream, authenticate};
pub(crate) use replication::{Event, Replication};
pub(crate) use settings::account_name;
use settings::{Settings, SslMode, Values};
use socket::Socket;
pub(crate) use startup::Route;
