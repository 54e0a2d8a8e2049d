//! A psql script that replays the changes on another database. docs/sql.md describes it.
//!
//! Invariant: a statement changes the row that the logged change did, or one that is identical to it. Where the log
//! does not say which row that was, printing fails.
//!
//! [`SqlTable`] writes the statements, here and for `undo`.

mod column;
pub(crate) mod definition;
mod dialect;
mod statements;
pub(crate) mod syntax;
mod table;

use std::sync::Arc;

pub(crate) use column::{Operand, SqlColumn, not_in_log};
pub(crate) use table::SqlTable;

use super::{FormatOptions, OptionError, RowsLeft};
use crate::base::{Lsn, Oid, Set, V9_5};
use crate::catalog::{Relation, View};
use crate::output::{Describe, EncodedRows, Encoder, Format, Origins, Output, Printed, Request, Writer};
use crate::rows::{Event, Prepared, PrintError, RowChange, Table, Transaction, Truncate};
use crate::types::Session;
pub(crate) use dialect::Dialect;
use statements::Statements;
use syntax::sql;

/// Sets `session_replication_role`, and makes the procedures for the triggers and rules that fire in spite of that.
pub(crate) const TRIGGERS: &str = include_str!("triggers.sql");

/// In [`Writer::memory`], that the preamble has been printed. 1 stands for an earlier one, which made no procedures.
const HAS_PREAMBLE: u8 = 2;

struct Sql {
    session: Arc<Session>,
    /// Whether the script switches triggers off, since what they did is in the log too.
    as_replica: bool,
}

/// Writes all but the statements for rows.
struct Script {
    sql: Arc<Sql>,
    has_preamble: bool,
    is_in_transaction: bool,
    /// The tables that the transaction has written to.
    entered: Set<Oid>,
}

pub(super) fn build(options: &FormatOptions, session: Arc<Session>) -> Result<Format, OptionError> {
    let (mut request, mut as_replica) = (Request { reports_missing_values: true, ..Request::default() }, true);
    for option in options.iter() {
        match option.name {
            "replica-role" => as_replica = option.boolean(true)?,
            "only-local" => request.skipped_origins = Origins::all_if(option.boolean(true)?),
            _ => return Err(option.unknown("replica-role, only-local")),
        }
    }
    let (sql, (has_preamble, is_in_transaction, entered)) = (Arc::new(Sql { session, as_replica }), Default::default());
    Ok(Format::new(request, Arc::clone(&sql), Script { sql, has_preamble, is_in_transaction, entered }))
}

impl Script {
    fn preamble(&mut self, out: &mut Output) -> Printed {
        if std::mem::replace(&mut self.has_preamble, true) {
            return Ok(());
        }
        // A row that a policy hid would be passed over in silence; this makes it an error.
        let dialect = Dialect(self.sql.session.major());
        let row_security = dialect.0.since(V9_5).then(|| "SET row_security = off;".to_owned());
        let (settings, triggers) = (syntax::preamble(&self.sql.session).chain(row_security), dialect.adapt(TRIGGERS));
        let triggers = syntax::one_a_line(&triggers).filter(|_| self.sql.as_replica);
        settings.chain(triggers).try_for_each(|text| line(Lsn(0), &text, out))
    }

    /// Prints BEGIN, unless that has been done.
    #[inline]
    fn begin(&mut self, transaction: &Transaction, out: &mut Output) -> Printed {
        if std::mem::replace(&mut self.is_in_transaction, true) {
            return Ok(());
        }
        self.preamble(out)?;
        line(transaction.begin_lsn, "BEGIN;", out)
    }

    /// Prints what has to come before a transaction's first statement for a table.
    #[inline]
    fn enter(&mut self, transaction: &Transaction, table: &Table, lsn: Lsn, out: &mut Output) -> Printed {
        self.begin(transaction, out)?;
        if !self.entered.insert(table.relation.oid()) {
            return Ok(());
        }
        let table = &table.prepared::<Statements>().table;
        if table.has_money() {
            line(lsn, syntax::PIN_MONEY, out)?;
        }
        if self.sql.as_replica {
            out.begin(lsn).extend(Dialect(self.sql.session.major()).call(sql!("triggers_off(", table.regclass, ")")));
            out.end()?;
        }
        Ok(())
    }

    /// Takes back what [`Self::enter`] did, with `call`.
    #[inline]
    fn leave(&mut self, call: &str, transaction: &Transaction, out: &mut Output) -> Printed {
        let has_switched = self.sql.as_replica && !self.entered.is_empty();
        self.is_in_transaction = false;
        self.entered.clear();
        if !has_switched {
            return Ok(());
        }
        out.begin(transaction.commit_lsn).extend(Dialect(self.sql.session.major()).call(call));
        out.end()
    }

    fn two_phase(&mut self, [before, after]: [&str; 2], transaction: &Transaction, out: &mut Output) -> Printed {
        self.preamble(out)?;
        let line = out.begin(transaction.end_lsn);
        line.extend_from_slice(before.as_bytes());
        syntax::string(&transaction.gid, line);
        line.extend_from_slice(after.as_bytes());
        out.end()
    }
}

fn line(lsn: Lsn, text: &str, out: &mut Output) -> Printed {
    out.begin(lsn).extend_from_slice(text.as_bytes());
    out.end()
}

/// The tables that CASCADE reached are listed, and it might reach others on the target.
fn truncate(truncate: &Truncate, out: &mut Vec<u8>) {
    for (index, table) in truncate.tables.iter().enumerate() {
        out.extend_from_slice(if index == 0 { b"TRUNCATE " } else { b", " });
        out.extend_from_slice(&table.prepared::<Statements>().table.own_rows);
    }
    out.extend_from_slice(if truncate.restart_identity { b" RESTART IDENTITY;" } else { b";" });
}

impl Describe for Sql {
    fn prepare(&self, relation: &Relation, view: &View<'_>) -> Result<Prepared, PrintError> {
        Ok(Box::new(Statements::new(relation, view, &self.session, self.as_replica)?))
    }
}

impl Encoder for Sql {
    fn row(&self, _: &Transaction, table: &Table, change: &RowChange<'_>, out: &mut Output) -> Printed {
        // No statement can write to a materialized view.
        if table.relation.class.relkind == b'm' { Ok(()) } else { table.prepared::<Statements>().print(change, out) }
    }
}

impl Writer for Script {
    fn memory(&self) -> Vec<u8> {
        vec![if self.has_preamble { HAS_PREAMBLE } else { 0 }]
    }

    fn recall(&mut self, memory: &[u8]) {
        self.has_preamble = memory == [HAS_PREAMBLE];
    }

    fn follows_freely(&mut self, _: &Transaction, rows: &EncodedRows<'_>) -> bool {
        self.entered.contains(&rows.table.relation.oid())
    }

    fn before_rows<'a>(&mut self, transaction: &Transaction, rows: &EncodedRows<'a>, out: &mut Output) -> RowsLeft<'a> {
        self.enter(transaction, rows.table, rows.lsn, out).map(|()| rows.bytes)
    }

    fn event(&mut self, transaction: &Transaction, event: Event<'_>, out: &mut Output) -> Printed {
        match event {
            Event::Truncate(tables) => {
                tables.tables.iter().try_for_each(|table| self.enter(transaction, table, tables.lsn, out))?;
                truncate(tables, out.begin(tables.lsn));
                out.end()
            }
            Event::Commit if self.is_in_transaction => {
                self.leave("triggers_on()", transaction, out)?;
                line(transaction.end_lsn, "COMMIT;", out)
            }
            Event::Prepare => {
                // Even an empty one has to be there for its verdict.
                self.begin(transaction, out)?;
                self.leave(
                    &format!("triggers_on(prepares {} true)", Dialect(self.sql.session.major()).arrow()),
                    transaction,
                    out,
                )?;
                self.two_phase(["PREPARE TRANSACTION ", ";"], transaction, out)
            }
            Event::CommitPrepared => self.two_phase(["COMMIT PREPARED ", ";"], transaction, out),
            // One that was prepared before the range may never have reached the target.
            Event::RollbackPrepared { .. } => {
                let query = "SELECT pg_catalog.format('ROLLBACK PREPARED %L', gid) FROM pg_catalog.pg_prepared_xacts \
                             WHERE database = pg_catalog.current_database() AND gid = ";
                self.two_phase([query, r" \gexec"], transaction, out)
            }
            _ => Ok(()),
        }
    }
}
