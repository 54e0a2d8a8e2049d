//! The rows that an exported snapshot sees, read by SQL and printed as one transaction of inserts.

mod cut;
mod present;
mod reader;
mod table;

use std::ops::ControlFlow;
use std::sync::Arc;

pub(crate) use cut::export_snapshot;
pub(crate) use present::{LeafRows, Snapshot};

use crate::base::{Lsn, Oid, Timestamp, Xid};
use crate::catalog::{Catalog, Class, Relation, Seed, View};
use crate::decode::is_logged;
use crate::format::FormatOptions;
use crate::output::{Destination, EncodedRows, Format, Layout, Output, Printer, Request};
use crate::pgwire::{ConnInfo, Connection};
use crate::rows::{Cells, Event, PrintError, Table, Transaction, Truncate};
use crate::run::{Error, Options, filter::TableFilter, inputs, observer::tell_warnings};
use crate::types::{Context, Session};
pub(crate) use table::{Query, is_read_alike};

/// Output is passed on in pieces of this size.
const PIECE: usize = 128 << 10;

pub(crate) struct SnapshotRows<'a> {
    options: &'a Options,
    connection: Connection,
    catalog: Catalog,
    session: Arc<Session>,
    format: Format,
    layout: Layout,
    tables: Vec<(Arc<Table>, Query)>,
}

impl<'a> SnapshotRows<'a> {
    /// `None` if DDL has overtaken the snapshot, so that another has to be taken.
    pub fn open(
        options: &'a Options,
        format: &FormatOptions,
        server: &ConnInfo,
        snapshot: &str,
    ) -> Result<Option<Self>, Error> {
        let import = reader::import(snapshot);
        let seed = Seed::from_server(server, &import)?;
        let session = format.session(&inputs::session(&seed, options)?)?;
        let (layout, format) = (format.layout(), format.build(&session)?);
        if format.request.binary_values && session.client_encoding() != session.encoding() {
            return Err(Error::Usage(
                "--snapshot gives binary values only in the database's encoding; leave out client_encoding".into(),
            ));
        }
        let filter = TableFilter::new(&options.tables, &seed, &session);
        let catalog = Catalog::new(seed, Lsn::MAX);
        let store = catalog.store().read();
        let tables = choose(&View::new(&store, Xid::INVALID, Lsn::MAX), &filter, &format.request, &session, options)?;
        drop(store);

        let mut connection = reader::connect(server)?;
        reader::begin(&mut connection, &import)?;
        let queries: Vec<_> = tables.iter().map(|(table, query)| (&table.relation, query)).collect();
        if !reader::lock(&mut connection, server, &queries, &session)? {
            return Ok(None);
        }
        Ok(Some(Self { options, connection, catalog, session, format, layout, tables }))
    }

    /// Prints the rows as of `lsn`, after a truncate of each table if `is_redo`, and gives the format's memory.
    /// `None` if `is_wanted`, which is asked now and then, said no.
    pub fn write(
        self,
        (lsn, commit_time): (Lsn, Timestamp),
        is_redo: bool,
        sink: &mut dyn Destination,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<Option<Vec<u8>>, Error> {
        let Self { options, mut connection, catalog, session, format, layout, tables } = self;
        let mut transaction =
            Transaction { begin_lsn: lsn, commit_lsn: lsn, end_lsn: lsn, commit_time, ..Transaction::default() };
        let (mut printer, mut rows) = (Printer::new(format.writer, layout, sink), Output::new(layout));
        let failed = |source| Error::Print { lsn, what: "the snapshot".into(), source };
        let end_rows = |printer: &mut Printer<'_, _>, transaction: &Transaction, table: &Table, rows: &mut Output| {
            if !rows.bytes.is_empty() {
                let encoded = EncodedRows { table, xid: Xid::INVALID, lsn, bytes: &rows.bytes };
                let rest = printer.before_rows(transaction, &encoded).map_err(failed)?;
                printer.rows(rest).map_err(Error::Output)?;
                rows.clear();
            }
            tell_warnings(&format.request.warnings, options.observer.as_deref());
            printer.deliver().map_err(Error::Output)
        };
        printer.event(next_change(&mut transaction), Event::Begin).map_err(failed)?;
        if is_redo && !tables.is_empty() {
            let tables = tables.iter().map(|(table, _)| Arc::clone(table)).collect();
            let truncate = Truncate { lsn, xid: Xid::INVALID, cascade: false, restart_identity: false, tables };
            printer.event(next_change(&mut transaction), Event::Truncate(&truncate)).map_err(failed)?;
        }
        let store = catalog.store().read();
        let view = View::new(&store, Xid::INVALID, Lsn::MAX);
        let (context, mut cells) = (Context { session: &session, lookup: &view }, Cells::default());
        for (table, query) in &tables {
            let mut print = |body: &[u8]| {
                let in_table = |error: PrintError| Error::in_table(lsn, &table.relation, error);
                query.read(body, None, &mut cells).map_err(in_table)?;
                let change = cells.fetched(table, lsn, &context);
                format.encoder.row(next_change(&mut transaction), table, &change, &mut rows).map_err(in_table)?;
                if rows.bytes.len() >= PIECE {
                    end_rows(&mut printer, &transaction, table, &mut rows)?;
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
            read.map_err(|error| reader::unreadable(&table.relation, error))?;
            end_rows(&mut printer, &transaction, table, &mut rows)?;
        }
        printer.event(next_change(&mut transaction), Event::Commit).map_err(failed)?;
        printer.deliver().and_then(|()| printer.destination.pass_on()).map_err(Error::Output)?;
        Ok(Some(printer.writer.memory()))
    }
}

/// Gives the next change a position of its own.
fn next_change(transaction: &mut Transaction) -> &Transaction {
    *transaction.snapshot_row.get_or_insert(0) += 1;
    transaction
}

/// The users' tables whose changes are followed and that hold rows themselves, oldest first.
fn choose(
    view: &View<'_>,
    filter: &TableFilter,
    request: &Request,
    session: &Session,
    options: &Options,
) -> Result<Vec<(Arc<Table>, Query)>, Error> {
    if let Some(pattern) = filter.unmatched(view, session) {
        return Err(Error::NoSuchTable { pattern: pattern.to_string() });
    }
    let is_users = |class: &Class| class.relkind == b'r' && class.oid >= Oid::FIRST_NORMAL && is_logged(class);
    let is_chosen = |class: &&Class| is_users(class) && filter.selects(class, view, session);
    let mut classes: Vec<_> = view.all::<Class>().filter(is_chosen).collect();
    classes.sort_by_key(|class| class.oid);
    let prepare = |class: &Class| {
        let mut table = request.table(Relation::new(class, view, session)?, options.old_rows, view)?;
        let query = Query::new(&mut table.relation, view, session, request.binary_values);
        Ok::<_, PrintError>((Arc::new(table), query))
    };
    let failed = |class: &Class, error| Error::in_table(Lsn(0), &class.relname, error);
    classes.into_iter().map(|class| prepare(class).map_err(|error| failed(class, error))).collect()
}
