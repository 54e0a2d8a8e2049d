//! A session that reads whole tables in one snapshot.
//!
//! Invariant: before anything is read, every table is locked, is known to be readable in full, and has the file and
//! the columns that the snapshot sees. TRUNCATE and a rewriting ALTER TABLE ignore snapshots, so a table that met one in
//! between would look empty.

use std::ops::ControlFlow;

use super::Query;
use crate::base::Oid;
use crate::catalog::Relation;
use crate::pgwire::{ConnInfo, Connection, ConnectionError};
use crate::run::Error;
use crate::types::{Session, escape};

/// With `row_security` off, a policy that would hide rows is an error instead.
const SETTINGS: &str = "
    SET row_security = off; SET statement_timeout = 0; SET lock_timeout = 0; SET idle_in_transaction_session_timeout = 0;
    SET jit = off; SET max_parallel_workers_per_gather = 0; SET search_path = pg_catalog; SET client_encoding = SQL_ASCII;
    SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'transaction_timeout'";

pub(super) fn unreadable(table: &Relation, source: ConnectionError) -> Error {
    Error::Snapshot { what: format!("table {table}"), source }
}

pub(super) fn refused(source: ConnectionError) -> Error {
    Error::Snapshot { what: "the database".into(), source }
}

fn literal(text: &[u8]) -> Vec<u8> {
    let mut literal = Vec::new();
    escape::literal(text, &mut literal);
    literal
}

pub(super) fn connect(server: &ConnInfo) -> Result<Connection, Error> {
    let mut connection = Connection::open(server).map_err(refused)?;
    connection.adapt(SETTINGS, server).and_then(|sql| connection.query(&sql)).map_err(refused)?;
    Ok(connection)
}

/// The statement that takes over an exported snapshot.
pub(super) fn import(snapshot: &str) -> String {
    format!("SET TRANSACTION SNAPSHOT {};", String::from_utf8_lossy(&literal(snapshot.as_bytes())))
}

/// Returns the one value that `first` gives, if any.
pub(super) fn begin(connection: &mut Connection, first: &str) -> Result<String, Error> {
    let answer =
        connection.query(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {first}")).map_err(refused)?;
    Ok(String::from_utf8_lossy(&answer.into_iter().flatten().flatten().next().unwrap_or_default()).into_owned())
}

/// Also has values printed as `session` does. False if DDL has overtaken the snapshot, so that another has to be taken.
pub(super) fn lock(
    connection: &mut Connection,
    server: &ConnInfo,
    tables: &[(&Relation, &Query)],
    session: &Session,
) -> Result<bool, Error> {
    let definitions = definitions_query(tables);
    let then = connection.query(&definitions).map_err(refused)?;
    let locked = tables.iter().try_for_each(|(table, query)| {
        let nothing = [&query.sql[..], b" LIMIT 0"].concat();
        connection.for_each_row(&nothing, &[], |_| ControlFlow::Break(())).map_err(|error| unreadable(table, error))
    });
    if connect(server)?.query(&definitions).map_err(refused)? != then {
        return Ok(false);
    }
    locked?;
    for (name, value) in session.sql_settings() {
        let sql = [b"SELECT pg_catalog.set_config('", name.as_bytes(), b"', ", &literal(&value), b", false)"].concat();
        connection.for_each_row(&sql, &[], |_| ControlFlow::Continue(())).map_err(refused)?;
    }
    Ok(true)
}

/// Its answer changes with anything that the tables' queries rest on.
fn definitions_query(tables: &[(&Relation, &Query)]) -> String {
    let oids: Vec<_> = tables.iter().map(|(table, _)| table.oid().to_string()).collect();
    format!(
        "SELECT c.oid, relfilenode, relname, nspname,
                ARRAY(SELECT (attname, atttypid) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 ORDER BY attnum)
         FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = ANY ('{{{}}}') ORDER BY 1",
        oids.join(",")
    )
}

/// It has a row for each label of these types, and one for the fields of each of these relations.
pub(super) fn types_query(oids: impl Iterator<Item = Oid>) -> String {
    let oids = Vec::from_iter(oids.filter(|&oid| oid >= Oid::FIRST_NORMAL).map(|oid| oid.to_string())).join(",");
    format!(
        "SELECT oid, enumlabel::pg_catalog.text FROM pg_catalog.pg_enum WHERE enumtypid = ANY ('{{{oids}}}') UNION ALL
         SELECT attrelid, pg_catalog.array_agg(attnum ORDER BY attnum)::pg_catalog.text FROM pg_catalog.pg_attribute
         WHERE attrelid = ANY ('{{{oids}}}') AND attnum > 0 AND NOT attisdropped GROUP BY 1"
    )
}
