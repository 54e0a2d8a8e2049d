//! A table's rows rather than its changes: CSV as COPY prints it, or a JSON object a line.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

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
    }
}

/// Prints the rows of a table and of its partitions, in the table's order of columns.
pub(crate) struct TableEncoder {
    format: ExportFormat,
    session: Arc<Session>,
    /// Each column's name, and its key in JSON after a comma.
    columns: Vec<(Vec<u8>, Label)>,
    /// The rows that lack a value. To print one would pass it off as NULL.
    pub left_out: AtomicU64,
}

/// Where each printed column is in a partition.
struct Places(Vec<usize>);

impl TableEncoder {
    pub fn new(format: ExportFormat, table: &Relation, session: Arc<Session>) -> Arc<Self> {
        let stored = table.columns.iter().filter(|column| !column.is_virtual());
        let label = |name| [b",", &json::key(name, &session)[..], b":"].concat().into();
        let columns = stored.map(|column| (column.name().to_vec(), label(column.name()))).collect();
        Arc::new(Self { format, session, columns, left_out: AtomicU64::new(0) })
    }

    pub fn format(self: &Arc<Self>) -> Format {
        Format::new(Request { reports_missing_values: true, ..Request::default() }, Arc::clone(self), OnlyRows)
    }

    pub fn header(&self) -> Result<Vec<u8>, PrintError> {
        let mut line = Vec::new();
        if self.format == ExportFormat::Csv {
            for (nth, (name, _)) in self.columns.iter().enumerate() {
                line.extend((nth > 0).then_some(b','));
                let start = line.len();
                line.extend_from_slice(name);
                self.quote(&mut line, start);
            }
            self.session.to_client(&mut line, 0)?;
            line.push(b'\n');
        }
        Ok(line)
    }

    /// Makes a field of the text from `start` on. An empty one would be NULL, and `\.` alone on a line ends the data.
    #[inline]
    fn quote(&self, line: &mut Vec<u8>, start: usize) {
        let text = &line[start..];
        let is_special = text.iter().fold(false, |is, byte| is | matches!(byte, b',' | b'"' | b'\n' | b'\r'));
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
                self.quote(line, start);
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

impl Describe for TableEncoder {
    fn prepare(&self, relation: &Relation, _: &View<'_>) -> Result<Prepared, PrintError> {
        let place = |(name, _): &(Vec<u8>, _)| relation.columns.iter().position(|column| column.name() == name);
        let places = self.columns.iter().map(place).collect::<Option<_>>();
        Ok(Box::new(Places(places.ok_or(Malformed("a partition lacks a column of its parent"))?)))
    }
}

impl Encoder for TableEncoder {
    fn row(&self, _: &Transaction, table: &Table, change: &RowChange<'_>, out: &mut Output) -> Printed {
        let is_whole = |row: &Row<'_>| row.values().all(|value| matches!(value, Value::Datum(_) | Value::Null));
        let (Places(places), Some(row)) = (table.prepared(), change.old.filter(is_whole)) else {
            self.left_out.fetch_add(1, Relaxed);
            return Ok(());
        };
        out.message(Lsn(0), |line| match self.format {
            ExportFormat::Csv => self.csv(places, row, line),
            ExportFormat::Json => self.json(places, row, line),
        })
    }
}

struct OnlyRows;

impl Writer for OnlyRows {
    fn event(&mut self, _: &Transaction, _: Event<'_>, _: &mut Output) -> Printed {
        Ok(())
    }
}
