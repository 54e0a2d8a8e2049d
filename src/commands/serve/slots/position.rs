//! Asks the server, and its WAL, where a slot can start.

use super::{cancelled, refuse};
use crate::base::Lsn;
use crate::format::FormatOptions;
use crate::live::LiveDecoder;
use crate::pgwire::{ConnInfo, Connection};
use crate::run::{Bound, Error, Options};
use crate::source::{Hub, SourceError};
use crate::state::SlotState;

pub(crate) fn server(options: &Options) -> Result<ConnInfo, Error> {
    let server = options.server.as_ref().ok_or_else(|| Error::Usage("name the server with -d".into()))?;
    Ok(server.with_database(options.database.as_deref()))
}

/// A slot state from which nothing is lost.
pub(crate) fn first_state(
    options: &Options,
    hub: &Hub,
    from: Option<Bound>,
    is_wanted: &mut dyn FnMut() -> bool,
) -> Result<SlotState, Error> {
    let start = LiveDecoder { options, format: &FormatOptions::default(), hub: Some(hub) }.start(from, is_wanted)?;
    let (slot_state, losses) = start.ok_or_else(cancelled)?;
    match losses.first() {
        Some(loss) => Err(refuse("55000", format!("a slot cannot start there: {loss}"))),
        None => Ok(slot_state),
    }
}

/// The name of the database, and a slot state at `options.from`.
pub(super) fn locate(options: &Options) -> Result<(String, SlotState), Error> {
    let server = server(options)?;
    let name = value(&server, "SET client_encoding = UTF8; SELECT pg_catalog.current_database()")?;
    let hub = Hub::new(server, 0);
    let slot_state = first_state(options, &hub, options.from, &mut || true)?;
    let end = hub.call()?.identity.flushed;
    if slot_state.position > end {
        return Err(Error::Usage(format!("LSN {} is past the end of the server's log, {end}", slot_state.position)));
    }
    Ok((name, slot_state))
}

/// The redo point of the server's last checkpoint, before which a new slot seldom needs anything.
pub(crate) fn last_redo(server: &ConnInfo) -> Result<Lsn, Error> {
    value(server, "SELECT redo_lsn FROM pg_catalog.pg_control_checkpoint()")?.parse().map_err(Error::Usage)
}

fn value(server: &ConnInfo, sql: &str) -> Result<String, SourceError> {
    let mut connection = Connection::open(server)?;
    let sql = connection.adapt(sql, server)?;
    Ok(connection.value(&sql)?.unwrap_or_default())
}
