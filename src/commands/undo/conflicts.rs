//! The SQL for rows that have changed since: how one is merged, and how one that is left alone is listed.

use super::statement::{Statement, Values};
use super::{Shape, Verb};
use crate::format::sql::Operand;
use crate::format::sql::syntax::{join, quoted, sql};

impl<'a> Statement<'a> {
    pub fn can_merge(&self) -> bool {
        let Shape { verb, matched, restored, .. } = self.shape;
        *verb == Verb::Update && self.has_key() && !self.replaces() && restored.iter().all(|it| matched.contains(it))
    }

    /// For each column to restore, a condition for whether it is in `t` as the changes left it in the staged `row`.
    fn untouched(&self, row: &str) -> Vec<Vec<u8>> {
        let new = Values::staged(&self.shape.matched, &format!("{row}.new"));
        let is_untouched = |&it: &usize| sql!(self.table().image("t.", &[it]), " = ", new.image(&[it], self.table()));
        self.shape.restored.iter().map(is_untouched).collect()
    }

    /// What the columns to restore are set to, from the staged `row`.
    pub fn restored(&self, row: &str) -> Values<'a> {
        let mut old = Values::staged(&self.shape.restored, &format!("{row}.old"));
        if self.merges {
            for ((text, &column), test) in old.texts.iter_mut().flatten().zip(old.columns).zip(self.untouched(row)) {
                *text = sql!("CASE WHEN ", test, " THEN ", text, " ELSE t.", self.table().columns[column].name, " END");
            }
        }
        old
    }

    /// Finds the row of which some column can go back.
    pub fn is_mergeable(&self, row: &str) -> Vec<u8> {
        let new = Values::staged(&self.shape.matched, &format!("{row}.new"));
        sql!(self.by_key(&new), "\n    AND (", join(self.untouched(row), " OR "), ") IS TRUE")
    }

    /// The staged rows from the `first` on that can go back only in part, each with the columns that it has to keep.
    pub fn partly_mergeable(&self, staging: &str, first: u64) -> Vec<u8> {
        let (table, tests) = (self.table(), self.untouched("s"));
        let names = self.shape.restored.iter().map(|&column| quoted(&table.columns[column].name));
        let kept = join(
            tests.iter().zip(names).map(|(test, name)| sql!("CASE WHEN NOT ", test, " THEN ", name, " END")),
            ", ",
        );
        let rows = sql!(staging, " AS s JOIN ", table.own_rows, " AS t ON ", self.is_mergeable("s"));
        let is_partial = sql!(format!("s.n >= {first} AND NOT ("), join(tests, " AND "), ")");
        sql!(
            "SELECT s.*, pg_catalog.array_to_string(ARRAY[",
            kept,
            "], ', ') AS kept\n  FROM ",
            rows,
            "\n  WHERE ",
            is_partial
        )
    }

    /// For sql/skip.sql: an array of the table, what was done to the row, and the row before and after that.
    pub fn sides(&self, new: &Values<'_>, old: &Values<'_>) -> Vec<u8> {
        let table = self.table();
        let object = |sources: &[&Values<'_>]| {
            let source = |column| Some((column, sources.iter().find(|it| it.columns.contains(&column))?));
            let member = |(column, values): (usize, &&Values<'_>)| {
                let value = match values.get(column) {
                    Operand::Text(text) => quoted(text),
                    Operand::Expression(it) => {
                        sql!("CASE WHEN ", it, " IS DISTINCT FROM NULL THEN pg_catalog.concat(", it, ") END")
                    }
                    _ => sql!("NULL"),
                };
                sql!(quoted(&table.columns[column].attribute.attname), ", ", value)
            };
            let members = join((0..table.columns.len()).filter_map(source).map(member), ", ");
            sql!("pg_catalog.json_object(ARRAY[", members, "]::text[])::text")
        };
        let sides = match self.shape.verb {
            Verb::Delete => sql!("'insert', NULL, ", object(&[new])),
            Verb::Update => sql!("'update', ", object(&[old, new]), ", ", object(&[new])),
            Verb::Insert => sql!("'delete', ", object(&[old]), ", NULL"),
        };
        sql!("ARRAY[", quoted(&table.name), ", ", sides, "]")
    }

    /// The same for the staged record `r`.
    pub fn sides_of_record(&self) -> Vec<u8> {
        self.sides(&Values::staged(&self.shape.matched, "r.new"), &Values::staged(&self.shape.restored, "r.old"))
    }
}
