//! One table's INSERT, UPDATE and DELETE.

use super::syntax::{SqlColumn, qualified_name};
use crate::catalog::{Relation, View};
use crate::format::{Output, Printed};
use crate::rows::{Action, PrintError, Row, RowChange, Value};
use crate::types::Session;

pub(super) struct Statements {
    pub table: Vec<u8>,
    columns: Vec<SqlColumn>,
    /// The columns that are not generated.
    stored: Vec<usize>,
    /// Those of them that are GENERATED ALWAYS AS IDENTITY, which UPDATE cannot set.
    always_identity: Vec<usize>,
    /// The columns of a key that is unique after every change, or none.
    key: Vec<usize>,
    /// `INSERT INTO t (a, b) `
    insert: Vec<u8>,
    as_replica: bool,
}

fn put<const N: usize>(parts: [&[u8]; N], out: &mut Vec<u8>) {
    for part in parts {
        out.extend_from_slice(part);
    }
}

#[cold]
fn not_in_log(what: impl std::fmt::Display) -> PrintError {
    PrintError::new(
        format_args!("{what} is not in the log, so no statement can repeat the change"),
        "use --old-rows, with WAL from the checkpoint before the change and --backup for values that are stored out of \
         line; or choose other tables with --table",
    )
}

impl Statements {
    pub fn new(relation: &Relation, view: &View<'_>, session: &Session, as_replica: bool) -> Result<Self, PrintError> {
        let table = qualified_name(relation.schema(), relation.name(), session);
        let columns = relation.columns.iter().map(|column| SqlColumn::new(column, view, session));
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        let stored: Vec<_> = (0..columns.len()).filter(|&index| !relation.columns[index].is_generated()).collect();
        let always_identity: Vec<_> =
            stored.iter().copied().filter(|&index| relation.columns[index].attribute.attidentity == b'a').collect();
        let has_key = !relation.identity_key.is_empty()
            || relation.has_full_identity() && !view.has_deferrable_key(relation.oid());
        let key = if has_key { relation.key().to_vec() } else { Vec::new() };

        let mut insert = [b"INSERT INTO ", &table[..], b" "].concat();
        if !stored.is_empty() {
            let names: Vec<_> = stored.iter().map(|&index| &columns[index].name[..]).collect();
            put([b"(", &names.join(&b", "[..]), b") "], &mut insert);
        }
        insert.extend_from_slice(if always_identity.is_empty() { b"" } else { b"OVERRIDING SYSTEM VALUE " });
        Ok(Self { table, columns, stored, always_identity, key, insert, as_replica })
    }

    #[inline]
    pub fn print(&self, change: &RowChange<'_>, out: &mut Output) -> Printed {
        match (change.action, change.new) {
            (Action::Insert, Some(new)) => out.message(change.lsn, |line| self.insert(new, line)),
            (_, Some(new)) => self.update(change, new, out),
            (_, None) => out.message(change.lsn, |line| {
                self.delete(change, line)?;
                line.push(b';');
                Ok(())
            }),
        }
    }

    fn missing(&self, index: usize) -> PrintError {
        not_in_log(format_args!("the value of column {}", String::from_utf8_lossy(&self.columns[index].name)))
    }

    #[inline]
    fn value(&self, index: usize, value: Value<'_>, out: &mut Vec<u8>) -> Printed {
        match value {
            Value::Datum(datum) => return self.columns[index].literal(datum, out),
            Value::Null => out.extend_from_slice(b"NULL"),
            Value::Unchanged | Value::Unknown => return Err(self.missing(index)),
        }
        Ok(())
    }

    fn insert(&self, new: Row<'_>, out: &mut Vec<u8>) -> Printed {
        out.extend_from_slice(&self.insert);
        for (nth, &index) in self.stored.iter().enumerate() {
            out.extend_from_slice(if nth == 0 { b"VALUES (" } else { b", " });
            self.value(index, new.get(index), out)?;
        }
        out.extend_from_slice(if self.stored.is_empty() { b"DEFAULT VALUES;" } else { b");" });
        Ok(())
    }

    fn delete(&self, change: &RowChange<'_>, out: &mut Vec<u8>) -> Printed {
        put([b"DELETE FROM ONLY ", &self.table], out);
        self.where_clause(change, out)
    }

    /// Finds the row as it was before the change.
    fn where_clause(&self, change: &RowChange<'_>, out: &mut Vec<u8>) -> Printed {
        // An update logs no old key if the key stays the same.
        let has_same_key = !change.relation.has_full_identity() && !self.key.is_empty() && !change.is_old_lost;
        let old = change.old.or(change.new.filter(|_| has_same_key)).ok_or_else(|| not_in_log("the old row"))?;
        if self.key.is_empty() {
            return self.one_of_equal_rows(change.relation, old, out);
        }
        for (nth, &index) in self.key.iter().enumerate() {
            out.extend_from_slice(if nth == 0 { b" WHERE " } else { b" AND " });
            let Value::Datum(datum) = old.get(index) else { return Err(self.missing(index)) };
            self.columns[index].equals(datum, out)?;
        }
        Ok(())
    }

    fn one_of_equal_rows(&self, relation: &Relation, old: Row<'_>, out: &mut Vec<u8>) -> Printed {
        put([b" WHERE ctid = (SELECT ctid FROM ONLY ", &self.table], out);
        for (nth, &index) in self.stored.iter().enumerate() {
            out.extend_from_slice(if nth == 0 { b" WHERE " } else { b" AND " });
            let column = &self.columns[index];
            match old.get(index) {
                Value::Null => column.is_identical(None::<&[u8]>, out)?,
                Value::Datum(datum) => {
                    // A deferrable key does not tell rows apart, but its index finds them.
                    if !column.is_equality_exact && relation.primary_key.contains(&index) {
                        column.equals(datum, out)?;
                        out.extend_from_slice(b" AND ");
                    }
                    column.is_identical(Some(datum), out)?;
                }
                Value::Unchanged | Value::Unknown => return Err(self.missing(index)),
            }
        }
        out.extend_from_slice(b" LIMIT 1)");
        Ok(())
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
        let guard = |start: &[u8], line: &mut Vec<u8>| {
            for (nth, &index) in self.always_identity.iter().enumerate().filter(|_| changes_identity.is_none()) {
                put([if nth == 0 { start } else { b" AND " }, &self.columns[index].name, b" = "], line);
                self.value(index, new.get(index), line)?;
            }
            line.extend_from_slice(if changes_identity.is_none() { b")" } else { b"" });
            Ok::<_, PrintError>(())
        };
        let is_set =
            |index: &usize| !self.always_identity.contains(index) && !matches!(new.get(*index), Value::Unchanged);
        let mut assigned = self.stored.iter().copied().filter(is_set).enumerate().peekable();
        if changes_identity != Some(true) && assigned.peek().is_some() {
            let line = out.begin(change.lsn);
            put([b"UPDATE ONLY ", &self.table], line);
            for (nth, index) in assigned {
                put([if nth == 0 { b" SET " } else { b", " }, &self.columns[index].name, b" = "], line);
                self.value(index, new.get(index), line)?;
            }
            self.where_clause(change, line)?;
            guard(b" AND (", line)?;
            line.push(b';');
            out.end()?;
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
        let line = out.begin(change.lsn);
        line.extend_from_slice(b"WITH moved AS (");
        self.delete(change, line)?;
        guard(b" AND NOT (", line)?;
        put([b" RETURNING *) ", &self.insert], line);
        for (nth, &index) in self.stored.iter().enumerate() {
            line.extend_from_slice(if nth == 0 { b"SELECT " } else { b", " });
            match new.get(index) {
                Value::Unchanged => line.extend_from_slice(&self.columns[index].name),
                value => self.value(index, value, line)?,
            }
        }
        line.extend_from_slice(b" FROM moved;");
        out.end()
    }
}
