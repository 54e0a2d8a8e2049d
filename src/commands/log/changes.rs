//! What one transaction did to one table or other object, as a part of its line.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::sync::Arc;

use crate::catalog::{ObjectChange, Relation, View};
use crate::commands::Operation;
use crate::format::sql::syntax::{identifier, qualified_name};
use crate::output::Describe;
use crate::rows::{Prepared, PrintError, SchemaChangeKind, Table};
use crate::types::{Session, digits};

/// Prepares the start of each table's part of a line.
pub(super) struct Names {
    pub session: Arc<Session>,
    pub json: bool,
}

impl Describe for Names {
    fn prepare(&self, relation: &Relation, _: &View<'_>) -> Result<Prepared, PrintError> {
        let mut name = Vec::new();
        if self.json {
            for (key, text) in [(r#"{"schema":"#, relation.schema()), (r#","table":"#, relation.name())] {
                name.extend_from_slice(key.as_bytes());
                self.session.json_string(text, &mut name);
            }
        } else {
            name = self.session.utf8_or_raw(qualified_name(relation.schema(), relation.name(), &self.session));
        }
        Ok(Box::new(name))
    }
}

const ROWS: [(Operation, &str); 3] =
    [(Operation::Insert, "inserted"), (Operation::Update, "updated"), (Operation::Delete, "deleted")];
pub(super) const DDL: [(SchemaChangeKind, &str); 4] = [
    (SchemaChangeKind::Created, "created"),
    (SchemaChangeKind::Altered, "altered"),
    (SchemaChangeKind::Renamed, "renamed"),
    (SchemaChangeKind::Dropped, "dropped"),
];

/// What one transaction did to one table.
pub(super) struct Changes {
    /// Its last version.
    pub table: Arc<Table>,
    /// As in [`ROWS`].
    pub rows: [u64; 3],
    pub is_truncated: bool,
    /// As in [`DDL`].
    pub ddl: [bool; 4],
    /// Those that its updates changed, by their numbers; `None` if that is not known of every one.
    pub columns: Option<BTreeSet<i16>>,
}

impl Names {
    /// A name as SQL or JSON has it.
    pub fn write(&self, name: &[u8], out: &mut Vec<u8>) {
        match self.json {
            true => self.session.json_string(name, out),
            false => out.extend(self.session.utf8_or_raw(identifier(name, &self.session))),
        }
    }

    pub fn object(
        &self,
        ObjectChange { kind, schema, table, name, verb }: &ObjectChange,
        out: &mut Vec<u8>,
    ) -> io::Result<()> {
        if self.json {
            write!(out, r#"{{"kind":"{kind}""#)?;
            for (key, name) in [("schema", schema.as_ref()), ("table", table.as_ref()), ("name", Some(name))] {
                write!(out, r#","{key}":"#)?;
                match name {
                    Some(name) => self.write(name, out),
                    None => out.extend_from_slice(b"null"),
                }
            }
            return write!(out, r#","ddl":"{verb}"}}"#);
        }
        write!(out, "{kind} ")?;
        if table.is_some() {
            self.write(name, out);
            out.extend_from_slice(b" on ");
        }
        if let Some(schema) = schema {
            self.write(schema, out);
            out.push(b'.');
        }
        self.write(table.as_ref().unwrap_or(name), out);
        write!(out, ": {verb}")
    }
}

impl Changes {
    pub fn new(table: &Arc<Table>) -> Self {
        let columns = Some(BTreeSet::new());
        Self { table: Arc::clone(table), rows: [0; 3], is_truncated: false, ddl: [false; 4], columns }
    }

    /// Makes it another transaction's, which is quicker than a new one.
    #[inline]
    pub fn reset(&mut self) {
        (self.rows, self.is_truncated, self.ddl, self.columns) = ([0; 3], false, [false; 4], Some(BTreeSet::new()));
    }

    pub fn has_updates(&self) -> bool {
        self.rows[1] > 0
    }

    /// By the names that they have at the end.
    fn write_columns(&self, numbers: &BTreeSet<i16>, names: &Names, out: &mut Vec<u8>) {
        let columns = self.table.relation.columns.iter().filter(|it| numbers.contains(&it.attribute.attnum));
        for (nth, column) in columns.enumerate() {
            out.extend_from_slice(if nth == 0 {
                b""
            } else if names.json {
                b","
            } else {
                b", "
            });
            names.write(column.name(), out);
        }
    }

    /// `None` unless one of `operations` was done.
    pub fn size(&self, operations: &[Operation]) -> Option<u64> {
        if operations.is_empty() && !self.is_truncated && self.ddl == [false; 4] {
            return Some(self.rows.iter().sum()).filter(|&rows| rows > 0);
        }
        let [is_created, .., is_dropped] = self.ddl;
        let whole = if is_created { 0 } else { u64::MAX };
        let rows = ROWS.iter().zip(self.rows).map(|(&(operation, _), rows)| (operation, rows > 0, rows));
        let others = [
            (Operation::Truncate, self.is_truncated, whole),
            (Operation::Ddl, self.ddl.contains(&true), if is_dropped { whole } else { 0 }),
        ];
        let done = rows.chain(others).filter(|(operation, is_done, _)| *is_done && operation.is_among(operations));
        done.map(|(.., size)| size).reduce(u64::saturating_add)
    }

    fn ddl(&self) -> impl Iterator<Item = &'static str> {
        DDL.iter().zip(self.ddl).filter(|(_, is_done)| *is_done).map(|((_, word), _)| *word)
    }

    pub fn text(&self, names: &Names, out: &mut Vec<u8>) {
        out.extend_from_slice(self.table.prepared::<Vec<u8>>());
        let rows = ROWS.iter().zip(self.rows).filter(|(_, rows)| *rows > 0).map(|((_, word), rows)| (*word, rows));
        let others = self.ddl().chain(self.is_truncated.then_some("truncated")).map(|word| (word, 0));
        for (nth, (word, rows)) in others.chain(rows).enumerate() {
            out.extend_from_slice(if nth == 0 { b": " } else { b", " });
            if rows > 0 {
                digits::unsigned(rows, out);
                out.push(b' ');
            }
            out.extend_from_slice(word.as_bytes());
            if let Some(columns) = self.columns.as_ref().filter(|it| !it.is_empty() && word == "updated") {
                out.extend_from_slice(b" (");
                self.write_columns(columns, names, out);
                out.push(b')');
            }
        }
    }

    pub fn json(&self, names: &Names, out: &mut Vec<u8>) -> io::Result<()> {
        out.extend_from_slice(self.table.prepared::<Vec<u8>>());
        ROWS.iter().zip(self.rows).try_for_each(|((_, word), rows)| write!(out, r#","{word}":{rows}"#))?;
        write!(out, r#","truncated":{},"ddl":["#, self.is_truncated)?;
        for (nth, word) in self.ddl().enumerate() {
            write!(out, r#"{}"{word}""#, if nth == 0 { "" } else { "," })?;
        }
        if let Some(columns) = self.columns.as_ref().filter(|_| self.has_updates()) {
            out.extend_from_slice(br#"],"updated_columns":["#);
            self.write_columns(columns, names, out);
        }
        out.write_all(b"]}")
    }
}
