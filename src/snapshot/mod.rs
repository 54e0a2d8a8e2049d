//! The rows that an exported snapshot sees, read by SQL and printed as one transaction of inserts.
//!
//! Invariant: before anything is printed, every table is locked, is known to be readable in full, and has the file
//! and the columns that the snapshot sees. TRUNCATE and a rewriting ALTER TABLE ignore snapshots, so a table that met
//! one in between would look empty.

mod cut;
mod table;

use std::io::Write;
use std::ops::ControlFlow;
use std::sync::Arc;

pub(crate) use cut::export_snapshot;

use crate::base::{Lsn, Oid, Timestamp, Xid};
use crate::catalog::rows::Class;
use crate::catalog::{Catalog, Relation, Seed, View};
use crate::decode::tables::is_logged;
use crate::format::{EncodedRows, Format, FormatOptions, Output};
use crate::pgwire::{ConnInfo, Connection, ConnectionError};
use crate::rows::{Cells, Event, PrintError, Table, Transaction, Truncate};
use crate::run::filter::TableFilter;
use crate::run::observer::tell_warnings;
use crate::run::{Error, Options, inputs};
use crate::types::{Context, Session, escape};
use table::Query;

/// Output is passed on in pieces of this size.
const PIECE: usize = 128 << 10;

/// With `row_security` off, a policy that would hide rows is an error instead.
const BEGIN: &str = "
    SET row_security = off; SET statement_timeout = 0; SET lock_timeout = 0; SET idle_in_transaction_session_timeout = 0;
    SET search_path = pg_catalog; SET client_encoding = SQL_ASCII;
    SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'transaction_timeout'";

pub(crate) struct SnapshotRows<'a> {
    options: &'a Options,
    connection: Connection,
    catalog: Catalog,
    session: Arc<Session>,
    format: Box<dyn Format>,
    out: Output,
    tables: Vec<(Arc<Table>, Query)>,
}

fn unreadable(table: &Table, source: ConnectionError) -> Error {
    Error::Snapshot { what: format!("table {}", table.relation), source }
}

fn refused(source: ConnectionError) -> Error {
    Error::Snapshot { what: "the database".into(), source }
}

fn literal(text: &[u8]) -> Vec<u8> {
    let mut literal = Vec::new();
    escape::literal(text, &mut literal);
    literal
}

impl<'a> SnapshotRows<'a> {
    /// `None` if DDL has overtaken the snapshot, so that another has to be taken.
    pub fn open(
        options: &'a Options,
        format: &FormatOptions,
        server: &ConnInfo,
        snapshot: &str,
    ) -> Result<Option<Self>, Error> {
        let import = format!("SET TRANSACTION SNAPSHOT {};", String::from_utf8_lossy(&literal(snapshot.as_bytes())));
        let seed = Seed::from_server_after(server, &import)?;
        let session = format.session(&inputs::session(&seed, options)?)?;
        let (out, format) = (Output::new(format.framing), format.build(&session)?);
        if format.needs().binary_values && session.client_encoding() != session.encoding() {
            return Err(Error::Usage(
                "--snapshot gives binary values only in the database's encoding; leave out client_encoding".into(),
            ));
        }
        let filter = TableFilter::new(&options.tables, &seed, &session);
        let catalog = Catalog::new(seed, Lsn::MAX);
        let tables =
            choose(&View::new(&catalog.store().read(), Xid::INVALID, Lsn::MAX), &filter, &*format, &session, options)?;

        let mut connection = Connection::open(server).map_err(refused)?;
        connection.query(BEGIN).map_err(refused)?;
        connection.query(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {import}")).map_err(refused)?;
        let definitions = definitions_query(&tables);
        let then = connection.query(&definitions).map_err(refused)?;
        let locked = tables.iter().try_for_each(|(table, query)| {
            let nothing = [&query.sql[..], b" LIMIT 0"].concat();
            connection.for_each_row(&nothing, &[], |_| ControlFlow::Break(())).map_err(|error| unreadable(table, error))
        });
        let mut other = Connection::open(server).map_err(refused)?;
        if other.query(BEGIN).and_then(|_| other.query(&definitions)).map_err(refused)? != then {
            return Ok(None);
        }
        locked?;
        for (name, value) in session.sql_settings() {
            let sql =
                [b"SELECT pg_catalog.set_config('", name.as_bytes(), b"', ", &literal(&value), b", false)"].concat();
            connection.for_each_row(&sql, &[], |_| ControlFlow::Continue(())).map_err(refused)?;
        }
        Ok(Some(Self { options, connection, catalog, session, format, out, tables }))
    }

    /// Prints the rows as of `lsn`, after a truncate of each table if `is_redo`, and gives the format's memory.
    /// `None` if `is_wanted`, which is asked now and then, said no.
    pub fn write(
        self,
        (lsn, commit_time): (Lsn, Timestamp),
        is_redo: bool,
        sink: &mut dyn Write,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<Option<Vec<u8>>, Error> {
        let Self { options, mut connection, catalog, session, format, out, tables } = self;
        let (begin_lsn, commit_lsn, end_lsn, snapshot_row) = (lsn, lsn, lsn, Some(0));
        let transaction =
            Transaction { begin_lsn, commit_lsn, end_lsn, commit_time, snapshot_row, ..Transaction::default() };
        let mut printer = Printer { options, format, transaction, rows: Output::new(out.framing), out, sink };
        printer.event(Event::Begin)?;
        if is_redo && !tables.is_empty() {
            let tables = tables.iter().map(|(table, _)| Arc::clone(table)).collect();
            let truncate = Truncate { lsn, xid: Xid::INVALID, cascade: false, restart_identity: false, tables };
            printer.event(Event::Truncate(&truncate))?;
        }
        let store = catalog.store().read();
        let view = View::new(&store, Xid::INVALID, Lsn::MAX);
        let (context, mut cells) = (Context { session: &session, lookup: &view }, Cells::default());
        for (table, query) in &tables {
            let mut print = |body: &[u8]| {
                let in_table = |error: PrintError| Error::in_table(lsn, &table.relation, error);
                query.read(body, &mut cells).map_err(|error| in_table(error.into()))?;
                printer.count();
                let change = cells.fetched(table, lsn, &context);
                printer.format.row(&printer.transaction, table, &change, &mut printer.rows).map_err(in_table)?;
                if printer.rows.bytes.len() >= PIECE {
                    printer.end_run(table)?;
                }
                Ok(is_wanted())
            };
            let mut outcome: Result<bool, Error> = Ok(true);
            let read = connection.for_each_row(&query.sql, &query.binary, |body| {
                outcome = print(body);
                if matches!(outcome, Ok(true)) { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            });
            if !outcome? {
                return Ok(None);
            }
            read.map_err(|error| unreadable(table, error))?;
            printer.end_run(table)?;
        }
        printer.event(Event::Commit)?;
        printer.sink.flush().map_err(Error::Output)?;
        Ok(Some(printer.format.memory()))
    }
}

/// The users' tables whose changes are followed and that hold rows themselves, oldest first.
fn choose(
    view: &View<'_>,
    filter: &TableFilter,
    format: &dyn Format,
    session: &Session,
    options: &Options,
) -> Result<Vec<(Arc<Table>, Query)>, Error> {
    if let Some(pattern) = filter.unmatched(view, session) {
        return Err(Error::NoSuchTable { pattern: pattern.to_string() });
    }
    let is_chosen = |class: &&Class| {
        class.relkind == b'r'
            && class.oid >= Oid::FIRST_NORMAL
            && is_logged(class)
            && filter.selects(class, view, session)
    };
    let mut classes: Vec<_> = view.all::<Class>().filter(is_chosen).collect();
    classes.sort_by_key(|class| class.oid);
    let prepare = |class: &Class| {
        let mut relation = Relation::new(class, view, session)?;
        if options.old_rows {
            relation.assume_full_identity();
        }
        let prepared = format.prepare(&relation, view)?;
        let query = Query::new(&mut relation, view, format.needs().binary_values);
        Ok::<_, PrintError>((
            Arc::new(Table { relation, prepared, has_unknown_type: false, reports_missing_values: false }),
            query,
        ))
    };
    classes
        .into_iter()
        .map(|class| prepare(class).map_err(|error| Error::in_table(Lsn(0), &class.relname, error)))
        .collect()
}

/// Its answer changes with anything that the tables' queries rest on.
fn definitions_query(tables: &[(Arc<Table>, Query)]) -> String {
    let oids: Vec<_> = tables.iter().map(|(table, _)| table.relation.oid().to_string()).collect();
    format!(
        "SELECT c.oid, relfilenode, relname, nspname,
                ARRAY(SELECT (attname, atttypid) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 ORDER BY attnum)
         FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = ANY ('{{{}}}') ORDER BY 1",
        oids.join(",")
    )
}

struct Printer<'a> {
    options: &'a Options,
    format: Box<dyn Format>,
    transaction: Transaction,
    /// Rows of one table that have not been passed on.
    rows: Output,
    out: Output,
    sink: &'a mut dyn Write,
}

impl Printer<'_> {
    /// Gives the next change a position of its own.
    fn count(&mut self) {
        self.transaction.snapshot_row = self.transaction.snapshot_row.map(|row| row + 1);
    }

    fn failed(&self, source: PrintError) -> Error {
        Error::Print { lsn: self.transaction.commit_lsn, what: "the snapshot".into(), source }
    }

    fn event(&mut self, event: Event<'_>) -> Result<(), Error> {
        self.count();
        self.format.event(&self.transaction, event, &mut self.out).map_err(|error| self.failed(error))?;
        self.pass_on()
    }

    fn end_run(&mut self, table: &Table) -> Result<(), Error> {
        if !self.rows.bytes.is_empty() {
            let run =
                EncodedRows { table, xid: Xid::INVALID, lsn: self.transaction.commit_lsn, bytes: &self.rows.bytes };
            let rest = self.format.before_rows(&self.transaction, &run, &mut self.out);
            let rest = rest.map_err(|error| self.failed(error))?;
            self.out.bytes.extend_from_slice(rest);
            self.rows.clear();
        }
        self.pass_on()
    }

    fn pass_on(&mut self) -> Result<(), Error> {
        tell_warnings(&*self.format, self.options.observer.as_deref());
        if self.out.is_settled() {
            self.sink.write_all(&self.out.bytes).map_err(Error::Output)?;
            self.out.clear();
        }
        Ok(())
    }
}
