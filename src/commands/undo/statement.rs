//! The SQL that reverses changes: for one row with its values written out, or for the rows of a staging table.
//!
//! Rows are compared by their text, since `=` is missing for some types and holds between different values of others.
//! A key's `=` is added so that its index can be used. In the staging table, `n` is the order, `newN` the value of
//! the Nth matched column as the changes left it, and `oldN` that of the Nth column to restore.

use super::{Shape, Target, Verb, field};
use crate::format::sql::syntax::{join, quoted, sql};
use crate::format::sql::{Operand, SqlTable};
use crate::output::Printed;

/// The bytes of a row that a page is sure to hold, beside its header and `n`.
const MAX_STAGED_WIDTH: usize = 7900;

/// Holds for a row that the script's own transaction has written.
const IS_REWRITTEN: &str = "pg_catalog.age(t.xmin) <= 0";

#[derive(Clone, Copy)]
pub(super) struct Statement<'a> {
    pub target: &'a Target,
    pub shape: &'a Shape,
    /// Whether a row is found by its key alone, and each column goes back by itself. Such rows are always staged.
    pub merges: bool,
    pub dialect: crate::format::sql::Dialect,
}

/// What `print` appends. The writer fails only for a datum, or for a value that is missing.
fn printed(print: impl FnOnce(&mut Vec<u8>) -> Printed) -> Vec<u8> {
    let mut out = Vec::new();
    print(&mut out).expect("text and expressions can always be written");
    out
}

/// The values of some columns, as SQL or as their bare text.
pub(super) struct Values<'a> {
    pub columns: &'a [usize],
    pub texts: Vec<Option<Vec<u8>>>,
    are_expressions: bool,
}

impl<'a> Values<'a> {
    fn of_fields(columns: &'a [usize], fields: &[&[u8]]) -> Self {
        let texts = fields.iter().map(|field| field::unescape(field).map(Vec::from)).collect();
        Self { columns, texts, are_expressions: false }
    }

    /// The staging table's columns whose names begin with `prefix`.
    pub fn staged(columns: &'a [usize], prefix: &str) -> Self {
        let texts = (1..=columns.len()).map(|nth| Some(format!("{prefix}{nth}").into_bytes())).collect();
        Self { columns, texts, are_expressions: true }
    }

    fn text(&self, column: usize) -> Option<&[u8]> {
        self.texts[self.columns.binary_search(&column).ok()?].as_deref()
    }

    pub fn get(&self, column: usize) -> Operand<'_> {
        self.text(column).map_or(Operand::Null, if self.are_expressions { Operand::Expression } else { Operand::Text })
    }

    pub fn image(&self, columns: &[usize], table: &SqlTable) -> Vec<u8> {
        table.image_of(columns, |column| self.text(column).unwrap_or_default().to_vec())
    }
}

impl<'a> Statement<'a> {
    pub fn table(&self) -> &'a SqlTable {
        &self.target.table
    }

    /// Whether an index finds the row by the matched columns.
    pub fn has_index(&self) -> bool {
        !self.target.key.is_empty() && self.target.key.iter().all(|column| self.shape.matched.contains(column))
    }

    /// Whether the matched columns find one row at most.
    pub fn has_key(&self) -> bool {
        self.target.is_key_unique && self.has_index()
    }

    /// Whether it has to delete and insert the row to update it.
    pub fn replaces(&self) -> bool {
        let is_always = |&column: &usize| self.table().columns[column].is_always_identity();
        self.shape.verb == Verb::Update && self.shape.restored.iter().any(is_always)
    }

    /// The columns that the log has no value for. Rows that are equal but for these cannot be told apart.
    fn unmatched(&self) -> Vec<usize> {
        (0..self.table().columns.len()).filter(|column| !self.shape.matched.contains(column)).collect()
    }

    /// The columns by which a message names a row.
    fn shown(&self) -> Vec<usize> {
        let columns = if self.shape.verb == Verb::Insert { &self.shape.restored } else { &self.shape.matched };
        columns.iter().copied().filter(|it| self.target.key.is_empty() || self.target.key.contains(it)).collect()
    }

    /// `rows` is what the `old` values come from, if anything, and `condition` finds the row.
    fn build(&self, alias: &str, old: &Values<'_>, rows: Option<&[u8]>, condition: &[u8]) -> Vec<u8> {
        let (table, restored, value) = (self.table(), &self.shape.restored, |column| old.get(column));
        let from = |word: &str| rows.map(|rows| sql!("\n  ", word, " ", rows)).unwrap_or_default();
        let find = |word: &str| sql!(from(word), "\n  WHERE ", condition);
        match self.shape.verb {
            Verb::Insert if rows.is_some() => {
                let values = printed(|out| table.list(restored, value, out));
                sql!(table.insert_into(restored), "SELECT ", values, from("FROM"))
            }
            Verb::Insert => sql!(table.insert_into(restored), printed(|out| table.values(restored, value, out))),
            Verb::Delete => sql!("DELETE FROM ", table.own_rows, alias, find("USING")),
            Verb::Update if self.replaces() => printed(|out| {
                let all: Vec<_> = (0..table.columns.len()).collect();
                let find = |out: &mut Vec<u8>| {
                    out.extend(find("USING"));
                    Ok(())
                };
                table.replace(alias, find, &all, |column| restored.contains(&column).then(|| value(column)), out)
            }),
            Verb::Update => {
                sql!(printed(|out| table.update(alias, restored.iter().copied(), value, out)), find("FROM"))
            }
        }
    }

    /// The statement for one row of a run.
    pub fn for_row(&self, row: &[u8], has_sides: bool) -> RowStatement {
        let (Shape { matched, restored, verb, .. }, table, fields) = (self.shape, self.table(), field::split(row));
        let (new, old) = fields.split_at(matched.len());
        let (new, old) = (Values::of_fields(matched, new), Values::of_fields(restored, old));
        let identical = |out: &mut Vec<u8>| table.identical(matched, &self.target.key, |column| new.get(column), out);
        let one_of = |out: &mut Vec<u8>| table.one_of(identical, &self.unmatched(), out);
        let condition = if self.has_key() { printed(identical) } else { printed(one_of) };
        let named = if *verb == Verb::Insert { &old } else { &new };
        let shown = self.shown().into_iter().map(|column| named.text(column).unwrap_or_default());
        let shown = shown.map(|text| if text.len() > 80 { sql!("...") } else { sql!(text) });
        let name = quoted(&sql!(table.name, " (", join(shown, ","), ")"));
        let sides = if has_sides { sql!(", ", self.sides(&new, &old)) } else { Vec::new() };
        RowStatement {
            text: self.build("", &old, None, &condition),
            name,
            is_rewritten: self.is_rewritten(&new),
            sides,
        }
    }

    /// A condition for whether the script itself, or a trigger that it fired, has written the row with this key.
    /// Without a key, any row of the table may be that one, if there are triggers to have changed it.
    fn is_rewritten(&self, new: &Values<'_>) -> Vec<u8> {
        let candidate = match self.shape.verb {
            Verb::Insert => return sql!("false"),
            _ if self.has_index() => self.by_key(new),
            _ => sql!("pg_temp.has_triggers()"),
        };
        sql!("EXISTS (SELECT FROM ", self.table().own_rows, " AS t WHERE ", candidate, " AND ", IS_REWRITTEN, ")")
    }

    /// An expression that names the row of the staged record `r` in a message.
    pub fn name_of_record(&self) -> Vec<u8> {
        let values = match self.shape.verb {
            Verb::Insert => Values::staged(&self.shape.restored, "r.old"),
            _ => Values::staged(&self.shape.matched, "r.new"),
        };
        let shown = join(self.shown().into_iter().map(|column| sql!(values.text(column).unwrap_or_default())), ", ");
        sql!(quoted(&sql!(self.table().name, " ")), " || pg_catalog.left(ROW(", shown, ")::text, 200)")
    }

    /// [`RowStatement::is_rewritten`] for the staged record `r`.
    pub fn is_record_rewritten(&self) -> Vec<u8> {
        self.is_rewritten(&Values::staged(&self.shape.matched, "r.new"))
    }

    /// The definitions of a staging table's columns; `None` if a row of it might not fit in a page.
    pub fn staging_columns(&self) -> Option<Vec<u8>> {
        let (Shape { matched, restored, .. }, columns) = (self.shape, &self.table().columns);
        // A longer value of variable length can be moved out of line.
        let width =
            |&column: &usize| usize::try_from(columns[column].attribute.attlen).unwrap_or(24).next_multiple_of(8);
        let side = |side: &'static str, of: &'a [usize]| {
            of.iter().zip(1..).map(move |(&column, nth)| sql!(format!("{side}{nth} "), columns[column].base_type))
        };
        let fits = (1..MAX_STAGED_WIDTH).contains(&matched.iter().chain(restored).map(width).sum());
        fits.then(|| join(side("new", matched).chain(side("old", restored)), ", "))
    }

    pub fn by_key(&self, new: &Values<'_>) -> Vec<u8> {
        printed(|out| self.table().equal("t.", &self.target.key, |column| new.get(column), out))
    }

    /// The text of the matched columns in the table `t`, and in the staging table `s`.
    fn images(&self) -> [Vec<u8>; 2] {
        let matched = &self.shape.matched;
        [self.table().image("t.", matched), Values::staged(matched, "s.new").image(matched, self.table())]
    }

    fn join_by_index(&self) -> Vec<u8> {
        // IS TRUE keeps the planner from sorting or hashing the rows' text.
        let ([stored, wanted], new) = (self.images(), Values::staged(&self.shape.matched, "s.new"));
        sql!(self.by_key(&new), "\n    AND (", stored, " = ", wanted, ") IS TRUE")
    }

    /// Each staged row with the `rel` and `tid` of its row in the table, or NULL. Equal rows are paired off by number.
    pub fn matches(&self, staging: &[u8]) -> Vec<u8> {
        let (table, staging) = (sql!(self.table().own_rows, " AS t"), sql!(staging, " AS s"));
        if self.shape.verb == Verb::Insert || self.merges {
            return sql!("SELECT * FROM ", staging);
        } else if self.has_key() {
            let select = "SELECT s.*, t.tableoid AS rel, t.ctid AS tid FROM ";
            return sql!(select, staging, " LEFT JOIN ", table, " ON ", self.join_by_index());
        }
        let ([stored, wanted], unmatched) = (self.images(), self.unmatched());
        let rest = self.table().image("t.", &unmatched);
        let tid = match unmatched[..] {
            [] => sql!("t.ctid"),
            _ => {
                sql!("CASE WHEN pg_catalog.min(", rest, ") OVER w = pg_catalog.max(", rest, ") OVER w THEN t.ctid END")
            }
        };
        let numbered = |columns: &[u8], image: &[u8], rows: &[u8]| {
            let columns = sql!(columns, ", ", image, " AS image, pg_catalog.row_number() OVER w AS nth");
            sql!("(SELECT ", columns, "\n      FROM ", rows, "\n      WINDOW w AS (PARTITION BY ", image, "))")
        };
        let is_wanted = match self.has_index() {
            true => sql!("EXISTS (SELECT FROM ", staging, " WHERE ", self.join_by_index(), ")"),
            false => sql!(stored, " IN (SELECT ", wanted, " FROM ", staging, ")"),
        };
        let stored =
            numbered(&sql!("t.tableoid AS rel, ", tid, " AS tid"), &stored, &sql!(table, " WHERE ", is_wanted));
        // The planner cannot guess how many rows there are, and FULL JOIN is the one that is never a nested loop.
        let pairs =
            sql!(numbered(b"s.*", &wanted, &staging), " AS s\n    FULL JOIN ", stored, " AS t USING (image, nth)");
        sql!("SELECT s.*, t.rel, t.tid FROM ", pairs, " WHERE coalesce(s.n, 0) > 0")
    }

    /// One statement for all the staged rows.
    pub fn for_all(&self, staging: &[u8]) -> Vec<u8> {
        let old = self.restored("s");
        match self.shape.verb {
            _ if self.merges => self.build(" AS t", &old, Some(&sql!(staging, " AS s")), &self.is_mergeable("s")),
            Verb::Insert => self.build("", &old, Some(&sql!(staging, " AS s")), b""),
            _ if self.has_key() => self.build(" AS t", &old, Some(&sql!(staging, " AS s")), &self.join_by_index()),
            // Before PostgreSQL 14, a subquery would be run once for each partition.
            _ => {
                let change = self.build(" AS t", &old, Some(b"matches AS s"), b"t.tableoid = s.rel AND t.ctid = s.tid");
                sql!(self.dialect.adapt("WITH matches AS MATERIALIZED ("), self.matches(staging), ")\n", change)
            }
        }
    }

    /// The statement for `r`, a record of [`Self::matches`].
    pub fn for_record(&self) -> Vec<u8> {
        if self.merges {
            return self.build(" AS t", &self.restored("r"), None, &self.is_mergeable("r"));
        }
        let (table, mut conditions) = (self.table(), vec![sql!("t.ctid = r.tid")]);
        if table.is_partitioned {
            // These let the server leave out the other partitions.
            let new = Values::staged(&self.shape.matched, "r.new");
            let exact = self.shape.matched.iter().filter(|&&column| table.columns[column].is_equality_exact);
            conditions.push(sql!("t.tableoid = r.rel"));
            conditions.extend(exact.map(|&column| {
                let equal = printed(|out| table.equal("t.", &[column], |column| new.get(column), out));
                sql!("(", equal, " OR t.", table.columns[column].name, " IS NULL)")
            }));
        }
        self.build(" AS t", &self.restored("r"), None, &join(conditions, " AND "))
    }
}

pub(super) struct RowStatement {
    pub text: Vec<u8>,
    /// A string constant that names the row in a message.
    pub name: Vec<u8>,
    /// A condition for whether the script has written to the row already.
    pub is_rewritten: Vec<u8>,
    /// If conflicts are listed, a comma and what the list says of the row.
    pub sides: Vec<u8>,
}
