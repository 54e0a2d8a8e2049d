//! A table's rows at an earlier moment, from those that a server has now and a [`Rewind`].

use std::ops::ControlFlow;

use super::{Query, export_snapshot, reader};
use crate::base::{Lsn, Xid};
use crate::catalog::{Relation, Seed};
use crate::decode::{removed_row, removed_values};
use crate::pgwire::{ConnInfo, Connection};
use crate::rows::{Cells, Row, RowChange, Table, Toast};
use crate::run::{Error, Options};
use crate::storage::{Place, Rewind};
use crate::types::{Context, Session};
use crate::wal::Locator;

/// An open transaction on a server.
pub(crate) struct Snapshot {
    server: ConnInfo,
    connection: Connection,
    /// On a standby, whose snapshots do not list what is running, the first commit that it does not see.
    cut: Option<Lsn>,
}

/// One table that holds rows itself.
pub(crate) struct LeafRows {
    /// As it was, for tuples from the log,
    pub stored: Table,
    /// and for the rows of `query`.
    pub fetched: Table,
    pub query: Query,
    pub file: Locator,
    pub toast_file: Locator,
}

impl Snapshot {
    /// With the catalog that it sees. On a standby, it is from `earliest` on.
    pub fn take(server: &ConnInfo, options: &Options, earliest: Lsn) -> Result<(Self, Seed), Error> {
        let mut connection = reader::connect(server)?;
        let name = reader::begin(&mut connection, "SELECT pg_export_snapshot() WHERE NOT pg_is_in_recovery()")?;
        let (name, cut) = if name.is_empty() {
            connection.query("ROLLBACK").map_err(reader::refused)?;
            export_snapshot(&mut connection, options, earliest).map(|cut| (cut.snapshot, Some(cut.lsn)))?
        } else {
            (name, None)
        };
        let seed = Seed::from_server(server, &reader::import(&name))?;
        Ok((Self { server: server.clone(), connection, cut }, seed))
    }

    /// Whether it sees the top-level transaction that commits at `lsn`.
    pub fn sees(&self, xid: Xid, lsn: Lsn, seed: &Seed) -> bool {
        self.cut.map_or_else(|| seed.has_ended(xid), |cut| lsn < cut)
    }

    /// False if DDL has overtaken it, so that another has to be taken.
    pub fn lock(&mut self, tables: &[(&Relation, &Query)], session: &Session) -> Result<bool, Error> {
        reader::lock(&mut self.connection, &self.server, tables, session)
    }

    /// Shows each row that the table had at `lsn`, as the old or the new row of a change. It may lack a value. False if the
    /// table is not what the log says it is.
    pub fn read(
        &mut self,
        leaf: &LeafRows,
        (rewind, lsn): (&mut Rewind, Lsn),
        context: &Context<'_>,
        mut each: impl FnMut(&Table, &RowChange<'_>) -> Result<(), Error>,
    ) -> Result<bool, Error> {
        let LeafRows { stored, fetched, query, file, toast_file } = leaf;
        let failed = |error| Error::in_table(lsn, &stored.relation, error);
        // A value that is not among the removed ones is the heir's only if all of those are known.
        let has_all_values = rewind.of(*toast_file).lost == 0;
        let added = std::mem::take(&mut rewind.of(*file).added);
        let mut heirs = std::mem::take(&mut rewind.of(*file).heirs);
        heirs.retain(|_, _| has_all_values);
        let mut awaited: Vec<Place> = heirs.values().copied().collect();
        awaited.sort_unstable();

        let (rewind, mut values, mut bytes) = (&*rewind, Vec::new(), Vec::new());
        let mut with_removed = |tuple: &[u8], show: &mut dyn FnMut(&RowChange<'_>) -> Result<(), Error>| {
            let (row, mut cells) = (removed_row(*file, tuple, lsn), Cells::default());
            values.clear();
            bytes.clear();
            removed_values(rewind, (&stored.relation, *toast_file), &row, &mut values, &mut bytes)?;
            let toast = Toast { values: &values, bytes: &bytes };
            show(&cells.read(&row, stored, toast, context).map_err(|error| failed(error.into()))?)
        };
        rewind.for_each_removed(*file, |place, tuple| match awaited.binary_search(&place) {
            Ok(_) => Ok(()),
            Err(_) => with_removed(tuple, &mut |change| each(stored, change)),
        })?;

        let (mut cells, mut buffer, mut seen, mut outcome) = (Cells::default(), Vec::new(), 0, Ok(()));
        let mut show = |body: &[u8], earlier: Option<Row<'_>>| {
            query.read(body, earlier, &mut cells).map_err(failed)?;
            each(fetched, &cells.fetched(fetched, lsn, context))
        };
        let read = self.connection.for_each_row(&query.sql, &query.binary, |body| {
            outcome = match Query::tid(body).filter(|&tid| added.contains(tid)) {
                None => show(body, None),
                Some(tid) => {
                    seen += 1;
                    heirs.get(&tid).map_or(Ok(()), |&place| {
                        with_removed(rewind.removed(*file, place, &mut buffer)?, &mut |change| show(body, change.old))
                    })
                }
            };
            if outcome.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        outcome?;
        read.map_err(|error| reader::unreadable(&stored.relation, error))?;
        Ok(seen == added.len())
    }
}
