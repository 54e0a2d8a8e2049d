//! The SQL that reverses changes: for one row with its values written out, or for the rows of a staging table.
//!
//! Rows are compared by their text, since `=` is missing for some types and holds between different values of others.
//! A key's `=` is added so that its index can be used. In the staging table, `n` is the order, `newN` the value of
//! column N as the change left it, and `oldN` the one to restore.

use super::record::unescape;
use super::schedule::{Shape, Verb};
use super::target::Target;
use crate::format::sql::syntax::{SqlColumn, string};

/// Joins pieces of SQL, whose names are in the database's encoding and so cannot go through `format!`.
macro_rules! sql {
    ($($part:expr),* $(,)?) => { [$(AsRef::<[u8]>::as_ref(&$part)),*].concat() };
}
pub(super) use sql;

pub(super) fn join(parts: impl IntoIterator<Item = Vec<u8>>, separator: &str) -> Vec<u8> {
    parts.into_iter().collect::<Vec<_>>().join(separator.as_bytes())
}

pub(super) fn quoted(text: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    string(text, &mut out);
    out
}

/// `text` between dollar quotes that it does not hold, not even with the closing one after it.
pub(super) fn dollar_quoted(text: &[u8]) -> Vec<u8> {
    let mut tag = b"$undo".to_vec();
    while memchr::memmem::find(text, &tag).is_some() {
        tag.extend(tag.len().to_string().bytes());
    }
    sql!(tag, "$", text, tag, "$")
}

/// A row's text, which tells NULL from an empty string and compares byte for byte.
fn image(values: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    sql!("ROW(", join(values, ", "), r#")::text COLLATE "C""#)
}

fn staged(alias: &str, side: &str, column: usize) -> Vec<u8> {
    format!("{alias}{side}{}", column + 1).into_bytes()
}

#[derive(Clone, Copy)]
pub(super) struct Statement<'a> {
    pub target: &'a Target,
    pub shape: &'a Shape,
}

impl Statement<'_> {
    fn column(&self, column: usize) -> &SqlColumn {
        &self.target.columns[column].sql
    }

    fn names(&self, alias: &'static str, columns: &[usize]) -> impl Iterator<Item = Vec<u8>> {
        columns.iter().map(move |&column| sql!(alias, self.column(column).name))
    }

    /// Whether the matched columns find one row at most.
    pub fn has_key(&self) -> bool {
        self.target.is_key_unique && self.target.key.iter().all(|column| self.shape.matched.contains(column))
    }

    /// UPDATE cannot set a column that is GENERATED ALWAYS AS IDENTITY, so the row is deleted and inserted.
    pub fn moves(&self) -> bool {
        let is_always = |&column: &usize| self.target.columns[column].attribute.attidentity == b'a';
        self.shape.verb == Verb::Update && self.shape.restored.iter().any(is_always)
    }

    /// The text of the columns that the log has no value for. Rows that are equal but for these cannot be told apart.
    fn unmatched(&self) -> Option<Vec<u8>> {
        let rest: Vec<_> = (0..self.target.columns.len()).filter(|it| !self.shape.matched.contains(it)).collect();
        (!rest.is_empty()).then(|| image(self.names("", &rest)))
    }

    fn insert(&self, columns: &[usize]) -> Vec<u8> {
        let has_identity = columns.iter().any(|&column| self.target.columns[column].attribute.attidentity == b'a');
        let overriding = if has_identity { " OVERRIDING SYSTEM VALUE" } else { "" };
        sql!("INSERT INTO ", self.target.name, " (", join(self.names("", columns), ", "), ")", overriding)
    }

    /// `old` gives a column's old value, `rows` what they come from if anything, and `condition` finds the row.
    fn build(&self, alias: &str, old: &dyn Fn(usize) -> Vec<u8>, rows: Option<&[u8]>, condition: &[u8]) -> Vec<u8> {
        let (name, restored) = (&self.target.name, &self.shape.restored);
        let table = if alias.is_empty() { sql!("ONLY ", name) } else { sql!("ONLY ", name, " AS ", alias) };
        let from = |word: &str| rows.map(|rows| sql!("\n  ", word, " ", rows)).unwrap_or_default();
        let values = || join(restored.iter().map(|&column| old(column)), ", ");
        let delete = || sql!("DELETE FROM ", table, from("USING"), "\n  WHERE ", condition);
        match self.shape.verb {
            Verb::Insert if restored.is_empty() => sql!("INSERT INTO ", name, " DEFAULT VALUES"),
            Verb::Insert if rows.is_some() => sql!(self.insert(restored), "\n  SELECT ", values(), from("FROM")),
            Verb::Insert => sql!(self.insert(restored), " VALUES (", values(), ")"),
            Verb::Delete => delete(),
            Verb::Update if self.moves() => {
                let all: Vec<_> = (0..self.target.columns.len()).collect();
                let value = |column: &usize| {
                    if restored.contains(column) { old(*column) } else { sql!("moved.", self.column(*column).name) }
                };
                let values = join(all.iter().map(value), ", ");
                sql!(
                    "WITH moved AS (",
                    delete(),
                    " RETURNING *)\n",
                    self.insert(&all),
                    " SELECT ",
                    values,
                    " FROM moved"
                )
            }
            Verb::Update => {
                let assignments = restored.iter().map(|&column| sql!(self.column(column).name, " = ", old(column)));
                sql!("UPDATE ", table, " SET ", join(assignments, ", "), from("FROM"), "\n  WHERE ", condition)
            }
        }
    }

    /// The statement for one line of a run, and a string that names its row in a message.
    pub fn for_line(&self, line: &[u8]) -> (Vec<u8>, Vec<u8>) {
        let (Shape { matched, restored, verb, .. }, Target { name, key, .. }) = (self.shape, self.target);
        let values: Vec<_> = line.split(|&byte| byte == b'\t').skip(1).map(unescape).collect();
        let (new, old) = values.split_at(matched.len());
        let mut conditions = Vec::new();
        for (&place, value) in matched.iter().zip(new) {
            let column = self.column(place);
            if let Some(text) = value.as_deref().filter(|_| key.contains(&place) && !column.is_equality_exact) {
                conditions.push(printed(|out| column.equals(text, out)));
            }
            conditions.push(printed(|out| column.is_identical(value.as_deref(), out)));
        }
        let mut condition = if conditions.is_empty() { b"true".to_vec() } else { join(conditions, " AND ") };
        if !self.has_key() {
            let rows = sql!(" FROM ONLY ", name, " WHERE ", condition);
            condition = match self.unmatched() {
                Some(rest) => sql!("ctid = (SELECT min(ctid)", rows, " HAVING count(DISTINCT ", rest, ") = 1)"),
                None => sql!("ctid = (SELECT ctid", rows, " LIMIT 1)"),
            };
        }
        let literal = |column: usize| match restored.binary_search(&column).ok().and_then(|at| old[at].as_deref()) {
            Some(text) => printed(|out| self.column(column).literal(text, out)),
            None => b"NULL".to_vec(),
        };
        let (columns, values) = if *verb == Verb::Insert { (restored, old) } else { (matched, new) };
        let shown = columns.iter().zip(values).filter(|(column, _)| self.is_shown(**column));
        let shown = shown.map(|(_, value)| match value {
            Some(text) if text.len() > 80 => b"...".to_vec(),
            value => value.clone().unwrap_or_default(),
        });
        (self.build("", &literal, None, &condition), quoted(&sql!(name, " (", join(shown, ","), ")")))
    }

    /// Whether a message names a row by this column.
    fn is_shown(&self, column: usize) -> bool {
        self.target.key.is_empty() || self.target.key.contains(&column)
    }

    /// An expression that names the row of the record `r` in a message.
    pub fn name_of_record(&self) -> Vec<u8> {
        let Shape { matched, restored, verb, .. } = self.shape;
        let (side, columns) = if *verb == Verb::Insert { ("old", restored) } else { ("new", matched) };
        let shown = columns.iter().filter(|column| self.is_shown(**column)).map(|&column| staged("r.", side, column));
        sql!(quoted(&sql!(self.target.name, " ")), " || left(", image(shown), ", 200)")
    }

    /// The table itself, as what COPY fills.
    pub fn copy_target(&self) -> Vec<u8> {
        sql!(self.target.name, " (", join(self.names("", &self.shape.restored), ", "), ")")
    }

    pub fn create_staging(&self, staging: &str) -> Vec<u8> {
        let side = |side, columns: &[usize]| {
            join(
                columns.iter().map(|&column| sql!(", t.", self.column(column).name, " AS ", staged("", side, column))),
                "",
            )
        };
        let columns = sql!("0::bigint AS n", side("new", &self.shape.matched), side("old", &self.shape.restored));
        let select = sql!("SELECT ", columns, " FROM ONLY ", self.target.name, " AS t WITH NO DATA");
        sql!("CREATE TEMP TABLE ", staging, " ON COMMIT DROP AS\n  ", select)
    }

    fn images(&self) -> [Vec<u8>; 2] {
        let matched = &self.shape.matched;
        [image(self.names("t.", matched)), image(matched.iter().map(|&column| staged("s.", "new", column)))]
    }

    fn join_by_key(&self) -> Vec<u8> {
        let key =
            self.target.key.iter().map(|&it| sql!("t.", self.column(it).equals_expression(&staged("s.", "new", it))));
        // IS TRUE keeps the planner from sorting or hashing the rows' text.
        let [stored, wanted] = self.images();
        sql!(join(key, " AND "), "\n    AND (", stored, " = ", wanted, ") IS TRUE")
    }

    /// Each staged row with the `tid` of its row in the table, or NULL. Equal rows are paired off by number.
    pub fn matches(&self, staging: &[u8]) -> Vec<u8> {
        let name = &self.target.name;
        if self.shape.verb == Verb::Insert {
            return sql!("SELECT * FROM ", staging, " AS s");
        } else if self.has_key() {
            let table = sql!("ONLY ", name, " AS t ON ", self.join_by_key());
            return sql!("SELECT s.*, t.ctid AS tid FROM ", staging, " AS s LEFT JOIN ", table);
        }
        let [stored, wanted] = self.images();
        let tid = match self.unmatched() {
            Some(rest) => sql!("CASE WHEN min(", rest, ") OVER w = max(", rest, ") OVER w THEN t.ctid END"),
            None => sql!("t.ctid"),
        };
        let numbered = |columns: &[u8], image: &[u8], rows: &[u8]| {
            let columns = sql!(columns, ", ", image, " AS image, row_number() OVER w AS nth");
            sql!("(SELECT ", columns, "\n      FROM ", rows, "\n      WINDOW w AS (PARTITION BY ", image, "))")
        };
        let staging = sql!(staging, " AS s");
        let rows = sql!("ONLY ", name, " AS t WHERE ", stored, " IN (SELECT ", wanted, " FROM ", staging, ")");
        let (wanted, stored) = (numbered(b"s.*", &wanted, &staging), numbered(&sql!(tid, " AS tid"), &stored, &rows));
        sql!("SELECT s.*, t.tid FROM ", wanted, " AS s\n    LEFT JOIN ", stored, " AS t USING (image, nth)")
    }

    /// One statement for all the staged rows.
    pub fn for_all(&self, staging: &[u8]) -> Vec<u8> {
        let (rows, condition) = if self.shape.verb == Verb::Insert || self.has_key() {
            (sql!(staging, " AS s"), self.join_by_key())
        } else {
            (sql!("(", self.matches(staging), ") AS s"), sql!("t.ctid = s.tid"))
        };
        self.build("t", &|column| staged("s.", "old", column), Some(&rows), &condition)
    }

    /// The statement for `r`, a record of [`Self::matches`].
    pub fn for_record(&self) -> Vec<u8> {
        self.build("t", &|column| staged("r.", "old", column), None, b"t.ctid = r.tid")
    }
}

/// What `print` appends. It fails only for a value of an unknown type, and the recorder has refused those.
fn printed(print: impl FnOnce(&mut Vec<u8>) -> crate::format::Printed) -> Vec<u8> {
    let mut out = Vec::new();
    print(&mut out).expect("a value that is already text can be written");
    out
}
