//! A table's rows rather than its changes: CSV as COPY prints it, a JSON object a line, or a script that makes it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::sql::definition::{Definition, TableName};
use super::sql::syntax::{PIN_MONEY, comment, copy_field, identifier, join, preamble, sql};
use super::sql::{SqlColumn, SqlTable};
use super::{Label, json};
use crate::base::{Lsn, Malformed, Out, VecWriter, choice};
use crate::catalog::{Relation, View};
use crate::output::{Describe, Encoder, Format, Output, Printed, Request, Writer};
use crate::rows::{Event, Prepared, PrintError, Row, RowChange, Table, Transaction, Value};
use crate::types::{Session, escape};

choice! {
    /// How an [`Export`](crate::Export) prints rows.
    #[derive(Default)]
    pub enum ExportFormat {
        /// What COPY ... (FORMAT csv, HEADER) prints
        #[default]
        Csv = "csv",
        /// An object a line
        Json = "json",
        /// A psql script that makes the table and loads it
        Sql = "sql",
        /// Typed columns, in Arrow's streaming format
        #[cfg(feature = "arrow")]
        Arrow = "arrow",
        /// Typed columns, in a Parquet file
        #[cfg(feature = "arrow")]
        Parquet = "parquet",
    }
}

/// Prints the rows of a table and of its partitions, in the table's order of columns.
pub(crate) struct TableEncoder {
    format: ExportFormat,
    session: Arc<Session>,
    /// Each column's name, and its key in JSON after a comma.
    columns: Vec<(Vec<u8>, Label)>,
    /// What comes before and after the rows.
    pub header: Vec<u8>,
    pub footer: Vec<u8>,
    pub warnings: Vec<String>,
    /// The rows that lack a value. To print one would pass it off as NULL.
    pub left_out: AtomicU64,
}

/// Where each printed column is in a partition, and for a script how it is written.
struct Places(Vec<usize>, Vec<SqlColumn>);

impl TableEncoder {
    /// A script makes the table under the name `copy`, if there is one.
    pub fn new(
        format: ExportFormat,
        table: &Relation,
        copy: Option<&TableName>,
        view: &View<'_>,
        session: Arc<Session>,
    ) -> Result<Arc<Self>, PrintError> {
        let definition =
            (format == ExportFormat::Sql).then(|| Definition::new(table, copy, view, &session)).transpose()?;
        let generated = definition.as_ref().map_or(&[][..], |definition| &definition.generated);
        let given = table.columns.iter().filter(|column| !generated.contains(&column.attribute.attnum));
        let (left_out, printed): (Vec<_>, Vec<_>) = given.partition(|column| column.is_virtual());
        let label = |name| [b",", &json::key(name, &session)[..], b":"].concat().into();
        let columns = printed.iter().map(|column| (column.name().to_vec(), label(column.name()))).collect();
        let warning = |name| format!("column {name} of {table} is left out: it is computed when it is read");
        let warnings = left_out.iter().map(|column| warning(&column.attribute.attname)).collect();
        let (header, footer, left_out) = Default::default();
        let mut this = Self { format, session, columns, header, footer, warnings, left_out };
        match definition {
            Some(definition) => this.frame(definition, table, view)?,
            None if format == ExportFormat::Csv => this.header = this.csv_header()?,
            None => {}
        }
        Ok(Arc::new(this))
    }

    /// Puts the rest of a script around the rows. It has no foreign keys, so that scripts can run in any order.
    fn frame(&mut self, mut definition: Definition, table: &Relation, view: &View<'_>) -> Result<(), PrintError> {
        definition.omissions.extend(definition.foreign_keys.drain(..).map(|key| key.what));
        let (note, session) = (definition.shortcomings(table), &*self.session);
        self.warnings.extend((!definition.omissions.is_empty()).then(|| note.clone()));
        let mut lines = vec!["-- Written by walrow export. Run it with psql -X -f.".into(), comment("Note", &note)];
        lines.extend(preamble(session).chain(["BEGIN;".into()]));
        lines.extend(SqlTable::new(table, |_| true, view, session)?.has_money().then(|| PIN_MONEY.into()));
        let names = join(self.columns.iter().map(|(name, _)| identifier(name, session)), ", ");
        let names = if names.is_empty() { names } else { sql!(" (", names, ")") };
        self.header =
            sql!(lines.join("\n"), "\n", definition.before, "COPY ", definition.name, names, " FROM stdin;\n");
        self.footer = sql!("\\.\n", definition.after, "COMMIT;\n");
        Ok(())
    }

    pub fn format(self: &Arc<Self>) -> Format {
        Format::new(Request { reports_missing_values: true, ..Request::default() }, Arc::clone(self), OnlyRows)
    }

    fn csv_header(&self) -> Result<Vec<u8>, PrintError> {
        let mut line = Vec::new();
        for (nth, (name, _)) in self.columns.iter().enumerate() {
            line.extend((nth > 0).then_some(b','));
            let start = line.len();
            line.extend_from_slice(name);
            self.quote(&mut line, start);
        }
        self.session.to_client(&mut line, 0)?;
        line.push(b'\n');
        Ok(line)
    }

    /// Makes a field of the text from `start` on. An empty one would be NULL, and `\.` alone on a line ends the data.
    #[inline]
    fn quote(&self, line: &mut Vec<u8>, start: usize) {
        let text = &line[start..];
        // As a `match`, this would not be vectorised.
        let is_special = escape::has_any(text, |it| (it == b',') | (it == b'"') | (it == b'\n') | (it == b'\r'));
        if is_special || text.is_empty() || self.columns.len() == 1 && text == br"\." {
            escape::identifier(line, start);
        }
    }

    fn csv(&self, places: &[usize], row: Row<'_>, line: &mut Vec<u8>) -> Printed {
        let line_start = line.len();
        for (nth, &place) in places.iter().enumerate() {
            line.extend((nth > 0).then_some(b','));
            if let Value::Datum(datum) = row.get(place) {
                let start = line.len();
                datum.write_text(&mut VecWriter::new(line))?;
                if !datum.is_word() {
                    self.quote(line, start);
                }
            }
        }
        Ok(self.session.to_client(line, line_start)?)
    }

    fn json(&self, places: &[usize], row: Row<'_>, line: &mut Vec<u8>) -> Printed {
        let (start, line) = (line.len(), &mut VecWriter::new(line));
        for (&place, (_, label)) in places.iter().zip(&self.columns) {
            label.append_to(line);
            if let Value::Datum(datum) = row.get(place) { datum.write_json(line)? } else { line.put(b"null") }
        }
        json::close_object(start, line);
        Ok(())
    }
}

fn copy_text(places: &[usize], columns: &[SqlColumn], row: Row<'_>, line: &mut Vec<u8>) -> Printed {
    for (nth, (&place, column)) in places.iter().zip(columns).enumerate() {
        line.extend((nth > 0).then_some(b'\t'));
        let (start, Value::Datum(datum)) = (line.len(), row.get(place)) else {
            line.extend_from_slice(br"\N");
            continue;
        };
        column.text(datum, line)?;
        copy_field(line, start);
    }
    Ok(())
}

impl Describe for TableEncoder {
    fn prepare(&self, relation: &Relation, view: &View<'_>) -> Result<Prepared, PrintError> {
        let place = |(name, _): &(Vec<u8>, _)| relation.columns.iter().position(|column| column.name() == name);
        let places = self.columns.iter().map(place).collect::<Option<Vec<_>>>();
        let places = places.ok_or(Malformed("a partition lacks a column of its parent"))?;
        let written = places.iter().filter(|_| self.format == ExportFormat::Sql);
        let written = written.map(|&place| SqlColumn::new(&relation.columns[place], view, &self.session));
        let written = written.collect::<Result<_, _>>()?;
        Ok(Box::new(Places(places, written)))
    }
}

impl Encoder for TableEncoder {
    fn row(&self, _: &Transaction, table: &Table, change: &RowChange<'_>, out: &mut Output) -> Printed {
        let (Places(places, written), Some(row)) =
            (table.prepared(), change.old.or(change.new).filter(|row| row.is_whole()))
        else {
            self.left_out.fetch_add(1, Relaxed);
            return Ok(());
        };
        out.message(Lsn(0), |line| match self.format {
            ExportFormat::Json => self.json(places, row, line),
            ExportFormat::Sql => copy_text(places, written, row, line),
            _ => self.csv(places, row, line),
        })
    }
}

struct OnlyRows;

impl Writer for OnlyRows {
    fn event(&mut self, _: &Transaction, _: Event<'_>, _: &mut Output) -> Printed {
        Ok(())
    }
}
