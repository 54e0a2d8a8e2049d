//! A psql script that replays the changes on another database. docs/sql.md describes it.
//!
//! Invariant: a statement changes the row that the logged change did, or one that is identical to it. Where the log
//! does not say which row that was, printing fails.

mod statements;
pub(crate) mod syntax;

use std::sync::Arc;

use super::{Format, FormatOptions, Needs, OptionError, Output, Printed, Run};
use crate::base::Lsn;
use crate::catalog::{Relation, View};
use crate::rows::{Event, Prepared, PrintError, RowChange, Table, Transaction, Truncate};
use crate::types::Session;
use crate::wal::OriginId;
use statements::Statements;

pub(super) struct Sql {
    session: Arc<Session>,
    /// Whether the script switches triggers off, since what they did is in the log too.
    as_replica: bool,
    only_local: bool,
    has_preamble: bool,
    is_in_transaction: bool,
}

impl Sql {
    pub fn new(options: &FormatOptions, session: Arc<Session>) -> Result<Self, OptionError> {
        let mut this =
            Self { session, as_replica: true, only_local: false, has_preamble: false, is_in_transaction: false };
        for option in options.iter() {
            match option.name {
                "replica-role" => this.as_replica = option.boolean(true)?,
                "only-local" => this.only_local = option.boolean(true)?,
                _ => return Err(option.unknown("replica-role, only-local")),
            }
        }
        Ok(this)
    }

    fn preamble(&mut self, out: &mut Output) -> Printed {
        if std::mem::replace(&mut self.has_preamble, true) {
            return Ok(());
        }
        let role = self.as_replica.then(|| "SET session_replication_role = 'replica';".to_owned());
        syntax::preamble(&self.session).chain(role).try_for_each(|text| line(Lsn(0), &text, out))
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
        out.extend_from_slice(if table.relation.class.relkind == b'p' { b"" } else { b"ONLY " });
        out.extend_from_slice(&table.prepared::<Statements>().table);
    }
    out.extend_from_slice(if truncate.restart_identity { b" RESTART IDENTITY;" } else { b";" });
}

impl Format for Sql {
    fn needs(&self) -> Needs {
        Needs { reports_missing_values: true, ..Needs::default() }
    }

    fn memory(&self) -> Vec<u8> {
        vec![self.has_preamble.into()]
    }

    fn recall(&mut self, memory: &[u8]) {
        self.has_preamble = memory == [1];
    }

    fn skips_origin(&self, origin: OriginId) -> bool {
        self.only_local && origin.0 != 0
    }

    fn prepare(&self, relation: &Relation, view: &View<'_>) -> Result<Prepared, PrintError> {
        Ok(Box::new(Statements::new(relation, view, &self.session, self.as_replica)?))
    }

    fn row(&self, _: &Transaction, table: &Table, change: &RowChange<'_>, out: &mut Output) -> Printed {
        // No statement can write to a materialized view.
        if table.relation.class.relkind == b'm' { Ok(()) } else { table.prepared::<Statements>().print(change, out) }
    }

    fn before_rows<'a>(
        &mut self,
        transaction: &Transaction,
        run: &Run<'a>,
        out: &mut Output,
    ) -> Result<&'a [u8], PrintError> {
        self.begin(transaction, out).map(|()| run.bytes)
    }

    fn event(&mut self, transaction: &Transaction, event: Event<'_>, out: &mut Output) -> Printed {
        match event {
            Event::Truncate(tables) => {
                self.begin(transaction, out)?;
                truncate(tables, out.begin(tables.lsn));
                out.end()
            }
            Event::Commit if std::mem::take(&mut self.is_in_transaction) => line(transaction.end_lsn, "COMMIT;", out),
            Event::Prepare => {
                // Even an empty one has to be there for its verdict.
                self.begin(transaction, out)?;
                self.is_in_transaction = false;
                self.two_phase(["PREPARE TRANSACTION ", ";"], transaction, out)
            }
            Event::CommitPrepared => self.two_phase(["COMMIT PREPARED ", ";"], transaction, out),
            // One that was prepared before the range may never have reached the target.
            Event::RollbackPrepared { .. } => {
                let query = "SELECT format('ROLLBACK PREPARED %L', gid) FROM pg_prepared_xacts \
                             WHERE database = current_database() AND gid = ";
                self.two_phase([query, r" \gexec"], transaction, out)
            }
            _ => Ok(()),
        }
    }
}
