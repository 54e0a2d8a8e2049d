//! Which statement repeats a change to one table, and by what it finds the row.

use super::SqlTable;
use super::column::{Operand, not_in_log};
use crate::catalog::{Relation, View};
use crate::output::{Output, Printed};
use crate::rows::{Action, PrintError, Row, RowChange, Value};
use crate::types::Session;

pub(super) struct Statements {
    pub table: SqlTable,
    /// The columns that are not generated.
    stored: Vec<usize>,
    /// Those of them that are GENERATED ALWAYS AS IDENTITY, which UPDATE cannot set.
    always_identity: Vec<usize>,
    /// The columns of a key that is unique after every change, or none.
    key: Vec<usize>,
    insert_into: Vec<u8>,
    as_replica: bool,
}

#[inline]
fn values_of<'a>(row: Row<'a>) -> impl Fn(usize) -> Operand<'a> {
    move |column| row.get(column).into()
}

/// A message of one statement.
#[inline]
fn statement(change: &RowChange<'_>, out: &mut Output, write: impl FnOnce(&mut Vec<u8>) -> Printed) -> Printed {
    out.message(change.lsn, |line| write(line).map(|()| line.push(b';')))
}

impl Statements {
    pub fn new(relation: &Relation, view: &View<'_>, session: &Session, as_replica: bool) -> Result<Self, PrintError> {
        let table = SqlTable::new(relation, |_| true, view, session)?;
        let stored: Vec<_> = (0..table.columns.len()).filter(|&at| !relation.columns[at].is_generated()).collect();
        let always_identity = stored.iter().copied().filter(|&at| table.columns[at].is_always_identity()).collect();
        let has_key = !relation.identity_key.is_empty()
            || relation.has_full_identity() && !view.has_deferrable_key(relation.oid());
        let key = if has_key { relation.key().to_vec() } else { Vec::new() };
        Ok(Self { insert_into: table.insert_into(&stored), table, stored, always_identity, key, as_replica })
    }

    #[inline]
    pub fn print(&self, change: &RowChange<'_>, out: &mut Output) -> Printed {
        match (change.action, change.new) {
            (Action::Insert, Some(new)) => statement(change, out, |line| {
                line.extend_from_slice(&self.insert_into);
                self.table.values(&self.stored, values_of(new), line)
            }),
            (_, Some(new)) => self.update(change, new, out),
            (_, None) => statement(change, out, |line| {
                self.table.delete("", line);
                self.where_clause(change, line)
            }),
        }
    }

    /// Finds the row as it was before the change.
    fn where_clause(&self, change: &RowChange<'_>, out: &mut Vec<u8>) -> Printed {
        // An update logs no old key if the key stays the same.
        let has_same_key = !change.relation.has_full_identity() && !self.key.is_empty() && !change.is_old_lost;
        let old = change.old.or(change.new.filter(|_| has_same_key)).ok_or_else(|| not_in_log("the old row"))?;
        out.extend_from_slice(b" WHERE ");
        if self.key.is_empty() {
            // A deferrable key does not tell rows apart, but its index finds them.
            let indexed = &change.relation.primary_key;
            return self.table.one_of(|out| self.table.identical(&self.stored, indexed, values_of(old), out), &[], out);
        }
        let key =
            |column| if let Value::Datum(datum) = old.get(column) { Operand::Datum(datum) } else { Operand::Missing };
        self.table.equal("", &self.key, key, out)
    }

    /// Whether an update changed an always-identity column, if the log says.
    fn changes_identity(&self, change: &RowChange<'_>, new: Row<'_>) -> Option<bool> {
        let mut answer = Some(false);
        for &index in &self.always_identity {
            match (change.old.map(|old| old.get(index)), new.get(index)) {
                (Some(Value::Datum(old)), Value::Datum(new)) if old.stored() != new.stored() => return Some(true),
                (Some(Value::Datum(_)), _) => {}
                (None, _) if self.key.contains(&index) => {}
                _ => answer = None,
            }
        }
        answer
    }

    /// Where the log leaves it open whether an identity changed, the target's row decides between two statements.
    fn update(&self, change: &RowChange<'_>, new: Row<'_>, out: &mut Output) -> Printed {
        let changes_identity = self.changes_identity(change, new);
        let find = |guard: &[u8], line: &mut Vec<u8>| {
            self.where_clause(change, line)?;
            if changes_identity.is_none() {
                line.extend_from_slice(guard);
                self.table.equal("", &self.always_identity, values_of(new), line)?;
                line.push(b')');
            }
            Ok(())
        };
        let is_logged = |column: usize| !matches!(new.get(column), Value::Unchanged);
        let is_set = |column: &usize| !self.always_identity.contains(column) && is_logged(*column);
        let mut assigned = self.stored.iter().copied().filter(is_set).peekable();
        if changes_identity != Some(true) && assigned.peek().is_some() {
            statement(change, out, |line| {
                self.table.update("", assigned, values_of(new), line)?;
                find(b" AND (", line)
            })?;
        }
        if changes_identity == Some(false) {
            return if change.is_old_lost { Err(not_in_log("the old row")) } else { Ok(()) };
        }
        if !self.as_replica {
            return Err(PrintError::new(
                "the update may have changed a column that is GENERATED ALWAYS AS IDENTITY, which takes a DELETE and \
                 an INSERT, and foreign keys would act on the DELETE",
                "leave out -o replica-role=off, or use --old-rows to show that the column stayed the same",
            ));
        }
        let value = |column| is_logged(column).then(|| new.get(column).into());
        statement(change, out, |line| {
            self.table.replace("", |line| find(b" AND NOT (", line), &self.stored, value, line)
        })
    }
}
