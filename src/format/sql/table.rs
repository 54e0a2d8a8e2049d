//! The writer: INSERT, UPDATE and DELETE for one table, and the conditions that find a row in it.
//!
//! A statement is appended in parts, so that a caller can put its own FROM and WHERE between them. Columns are given by
//! their indexes, with a function for their values.

use super::syntax::{join, put, qualified_name, quoted, sql};
use super::{Operand, SqlColumn};
use crate::catalog::{Column, Relation, View};
use crate::output::Printed;
use crate::rows::PrintError;
use crate::types::Session;

/// Gives each column's value, by its index.
pub(crate) trait Values<'a>: Fn(usize) -> Operand<'a> {}
impl<'a, F: Fn(usize) -> Operand<'a>> Values<'a> for F {}

pub(crate) struct SqlTable {
    /// Quoted, with its schema.
    pub name: Vec<u8>,
    /// The name that takes in its partitions, but no table that inherits from it.
    pub own_rows: Vec<u8>,
    /// A string constant for `regclass`, which does not know the escapes that `name` may have.
    pub regclass: Vec<u8>,
    pub is_partitioned: bool,
    pub columns: Vec<SqlColumn>,
}

impl SqlTable {
    /// With those of the relation's columns that pass `is_kept`.
    pub fn new(
        relation: &Relation,
        is_kept: impl Fn(&Column) -> bool,
        view: &View<'_>,
        session: &Session,
    ) -> Result<Self, PrintError> {
        let columns = relation.columns.iter().filter(|column| is_kept(column));
        let columns = columns.map(|column| SqlColumn::new(column, view, session)).collect::<Result<_, _>>()?;
        let name = qualified_name(relation.schema(), relation.name(), session);
        let regclass = quoted(&session.quoted_name(&[relation.schema(), relation.name()]));
        let is_partitioned = relation.class.relkind == b'p';
        let own_rows = sql!(if is_partitioned { "" } else { "ONLY " }, name);
        Ok(Self { name, own_rows, regclass, is_partitioned, columns })
    }

    pub fn has_money(&self) -> bool {
        self.columns.iter().any(|column| column.has_money)
    }

    /// `t (a, b)`
    pub fn with_columns(&self, columns: &[usize]) -> Vec<u8> {
        sql!(self.name, " (", join(columns.iter().map(|&column| self.columns[column].name.clone()), ", "), ")")
    }

    /// `INSERT INTO t (a, b) `, which is the same for many rows.
    pub fn insert_into(&self, columns: &[usize]) -> Vec<u8> {
        let table = if columns.is_empty() { self.name.clone() } else { self.with_columns(columns) };
        let overrides = columns.iter().any(|&column| self.columns[column].is_always_identity());
        sql!("INSERT INTO ", table, if overrides { " OVERRIDING SYSTEM VALUE " } else { " " })
    }

    /// `1, 'x'`
    #[inline]
    pub fn list<'a>(&self, columns: &[usize], value: impl Values<'a>, out: &mut Vec<u8>) -> Printed {
        for (nth, &column) in columns.iter().enumerate() {
            out.extend_from_slice(if nth == 0 { b"" } else { b", " });
            self.columns[column].value(value(column), out)?;
        }
        Ok(())
    }

    /// `VALUES (1, 'x')`
    #[inline]
    pub fn values<'a>(&self, columns: &[usize], value: impl Values<'a>, out: &mut Vec<u8>) -> Printed {
        out.extend_from_slice(if columns.is_empty() { b"DEFAULT VALUES" } else { b"VALUES (" });
        self.list(columns, value, out)?;
        out.extend_from_slice(if columns.is_empty() { b"" } else { b")" });
        Ok(())
    }

    /// `UPDATE ONLY t SET a = 1`, with `alias` after the name.
    #[inline]
    pub fn update<'a>(
        &self,
        alias: &str,
        columns: impl Iterator<Item = usize>,
        value: impl Values<'a>,
        out: &mut Vec<u8>,
    ) -> Printed {
        put([b"UPDATE ", &self.own_rows, alias.as_bytes()], out);
        for (nth, column) in columns.enumerate() {
            put([if nth == 0 { b" SET " } else { b", " }, &self.columns[column].name, b" = "], out);
            self.columns[column].value(value(column), out)?;
        }
        Ok(())
    }

    /// `DELETE FROM ONLY t`, with `alias` after the name.
    #[inline]
    pub fn delete(&self, alias: &str, out: &mut Vec<u8>) {
        put([b"DELETE FROM ", &self.own_rows, alias.as_bytes()], out);
    }

    /// An update as a delete and an insert, which is the only way to change a column that is always an identity.
    /// `find` appends the WHERE. A column with no `value` keeps the one that it has.
    pub fn replace<'a>(
        &self,
        alias: &str,
        find: impl FnOnce(&mut Vec<u8>) -> Printed,
        columns: &[usize],
        value: impl Fn(usize) -> Option<Operand<'a>>,
        out: &mut Vec<u8>,
    ) -> Printed {
        out.extend_from_slice(b"WITH moved AS (");
        self.delete(alias, out);
        find(out)?;
        put([b" RETURNING *) ", &self.insert_into(columns), b"SELECT "], out);
        for (nth, &column) in columns.iter().enumerate() {
            out.extend_from_slice(if nth == 0 { b"" } else { b", " });
            match value(column) {
                Some(value) => self.columns[column].value(value, out)?,
                None => put([b"moved.", &self.columns[column].name], out),
            }
        }
        out.extend_from_slice(b" FROM moved");
        Ok(())
    }

    /// `a = 1 AND b = 'x'::text`, by each type's own `=`, and with `prefix` before each name.
    #[inline]
    pub fn equal<'a>(&self, prefix: &str, columns: &[usize], value: impl Values<'a>, out: &mut Vec<u8>) -> Printed {
        for (nth, &column) in columns.iter().enumerate() {
            put([if nth == 0 { b"" } else { b" AND " }, prefix.as_bytes()], out);
            self.columns[column].equals(value(column), out)?;
        }
        Ok(())
    }

    /// A condition for the rows that have these very values. An index on `indexed` can find them.
    pub fn identical<'a>(
        &self,
        columns: &[usize],
        indexed: &[usize],
        value: impl Values<'a>,
        out: &mut Vec<u8>,
    ) -> Printed {
        out.extend_from_slice(if columns.is_empty() { b"true" } else { b"" });
        for (nth, &index) in columns.iter().enumerate() {
            let (column, value) = (&self.columns[index], value(index));
            out.extend_from_slice(if nth == 0 { b"" } else { b" AND " });
            if indexed.contains(&index) && !column.is_equality_exact && !matches!(value, Operand::Null) {
                column.equals(value, out)?;
                out.extend_from_slice(b" AND ");
            }
            column.is_identical(value, out)?;
        }
        Ok(())
    }

    /// A condition for one of the rows that `condition` finds; for none, if those differ in the columns `unknown`.
    pub fn one_of(
        &self,
        condition: impl FnOnce(&mut Vec<u8>) -> Printed,
        unknown: &[usize],
        out: &mut Vec<u8>,
    ) -> Printed {
        // Rows with the same values are in the same partition.
        let place: &[u8] = match (self.is_partitioned, unknown.is_empty()) {
            (false, true) => b"ctid = (SELECT ctid",
            (false, false) => b"ctid = (SELECT pg_catalog.min(ctid)",
            (true, true) => b"(tableoid, ctid) = (SELECT tableoid, ctid",
            (true, false) => b"(tableoid, ctid) = (SELECT pg_catalog.min(tableoid), pg_catalog.min(ctid)",
        };
        put([place, b" FROM ", &self.own_rows, b" WHERE "], out);
        condition(out)?;
        match unknown {
            [] => out.extend_from_slice(b" LIMIT 1)"),
            _ => put([b" HAVING pg_catalog.count(DISTINCT ", &self.image("", unknown), b") = 1)"], out),
        }
        Ok(())
    }

    /// The text of some of a row's columns, with `prefix` before each name.
    pub fn image(&self, prefix: &str, columns: &[usize]) -> Vec<u8> {
        self.image_of(columns, |column| sql!(prefix, self.columns[column].name))
    }

    /// The same for expressions that stand for the columns. It tells NULL from an empty string, and compares bytewise.
    pub fn image_of(&self, columns: &[usize], expression: impl Fn(usize) -> Vec<u8>) -> Vec<u8> {
        let values = columns.iter().map(|&column| self.columns[column].comparable(&expression(column)));
        sql!("ROW(", join(values, ", "), r#")::text COLLATE "C""#)
    }
}
