//! A change or a table's row as a message: the number of its heading, and a cell for each column.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::cell::{self, Conversion, EPOCH, Failure, NULL, PRESENT};
use super::heading::Heading;
use super::kind::ColumnType;
use super::{Columnar, utf8_name};
use crate::base::{Lsn, Out, VecWriter};
use crate::catalog::{Relation, View};
use crate::format::unidentified::Unidentified;
use crate::output::{Describe, Encoder, Output, Position, Printed, Warnings, Writer};
use crate::rows::{Action, Datum, Event, Prepared, PrintError, Row, RowChange, Table, Transaction, Value};
use crate::types::Session;

pub(super) struct RowEncoder {
    pub format: Columnar,
    pub session: Arc<Session>,
    pub warnings: Warnings,
}

/// How one version of a table fits under a heading.
struct Fitting {
    heading: Arc<Heading>,
    /// For each of the heading's own columns, the index of the table's, if it has one.
    sources: Vec<Option<(usize, Conversion)>>,
    /// A version that lives only between two statements need not fit, so this is told only at a row.
    misfit: Option<PrintError>,
    unidentified: Unidentified,
}

/// What is said of a change besides its values.
struct Facts<'a> {
    operation: &'static [u8],
    transaction: &'a Transaction,
    lsn: Lsn,
    index: u32,
}

impl Describe for RowEncoder {
    fn prepare(&self, relation: &Relation, view: &View<'_>) -> Result<Prepared, PrintError> {
        let format = &self.format;
        let heading = format.fixed.clone().unwrap_or_else(|| format.heading_of(relation, view, &self.session));
        let (wanted, mut misfit) = (&heading.columns.0, None);
        let mut sources: Vec<_> = wanted.iter().map(|_| None).collect();
        for (index, column) in relation.columns.iter().enumerate() {
            let (name, (own, element)) = (utf8_name(column.name(), &self.session), ColumnType::of(column, view));
            let places = (index..wanted.len()).chain(0..index.min(wanted.len()));
            match places.into_iter().find(|&at| wanted[at].0 == name) {
                _ if column.is_virtual() => {
                    self.warnings
                        .add(format!("column {name} of {relation} is left out: it is computed when it is read"));
                }
                Some(at) if own.join(wanted[at].1) == wanted[at].1 => {
                    sources[at] = Some((index, Conversion { to: wanted[at].1, element }));
                }
                place => {
                    let how = if place.is_some() { "has another type than in" } else { "is not in" };
                    let cause = format!("column {name} {how} the stream's schema, which was fixed at its start");
                    misfit = Some(PrintError::new(cause, "start the stream again, so that it takes the new schema"));
                }
            }
        }
        Ok(Box::new(Fitting { heading, sources, misfit, unidentified: Unidentified::default() }))
    }
}

impl RowEncoder {
    /// With no `row`, each of the table's columns is null.
    #[inline]
    fn write(
        &self,
        table: &Table,
        row: Option<(Row<'_>, Option<Row<'_>>)>,
        facts: Option<Facts<'_>>,
        out: &mut Output,
    ) -> Printed {
        let Fitting { heading, sources, misfit, .. } = table.prepared();
        if let (Some(misfit), Some(_)) = (misfit, row) {
            return Err(misfit.clone());
        }
        let value = |index| match row {
            // A value that is stored out of line may be logged only with the old row.
            Some((row, old)) => match row.get(index) {
                Value::Unchanged => {
                    old.map(|old| old.get(index)).filter(|it| matches!(it, Value::Datum(_))).unwrap_or(Value::Unchanged)
                }
                value => value,
            },
            None => Value::Null,
        };
        let lacks = |index: usize| match value(index) {
            Value::Unchanged => true,
            Value::Unknown => table.relation.columns[index].is_identity,
            Value::Null | Value::Datum(_) => false,
        };
        out.message(Lsn(0), |message| {
            let (out, mut is_whole) = (&mut VecWriter::new(message), true);
            out.put(&heading.number.to_le_bytes());
            for source in sources {
                match source.as_ref().map(|(index, conversion)| (value(*index), *index, conversion)) {
                    Some((Value::Datum(datum), index, conversion)) => {
                        let written = conversion.write(datum, &self.session, out);
                        written
                            .map_err(|failure| self.explain(failure, (&table.relation, index), datum, conversion))?;
                    }
                    other => {
                        is_whole &= matches!(other, None | Some((Value::Null, ..)));
                        out.push(NULL);
                    }
                }
            }
            let Some(facts) = facts else { return Ok(()) };
            facts.write(out);
            let named = sources.iter().zip(&heading.columns.0).take(if is_whole { 0 } else { usize::MAX });
            let absent = named.filter(|(source, _)| source.as_ref().is_some_and(|(index, _)| lacks(*index)));
            out.push(PRESENT);
            out.put(&(absent.clone().count() as u32).to_le_bytes());
            absent.for_each(|(_, (name, _))| text(name.as_bytes(), out));
            Ok(())
        })
    }

    #[cold]
    fn explain(
        &self,
        failure: Failure,
        (table, index): (&Relation, usize),
        datum: Datum<'_>,
        how: &Conversion,
    ) -> PrintError {
        let (column, mut text) = (&table.columns[index], Vec::new());
        let name = &column.attribute.attname;
        match failure {
            Failure::Print(error) => error,
            Failure::NotUtf8(error) => PrintError::new(
                format_args!("column {name}: {error}, and Arrow's text is UTF-8"),
                "use -f json, which gives such text in hex",
            ),
            Failure::Unfit => {
                _ = datum.text(&mut text);
                let shown: String = String::from_utf8_lossy(&text).chars().take(60).collect();
                let pattern = self.session.quoted_name(&[table.name(), column.name()]);
                PrintError::new(
                    format_args!("column {name} holds {shown}, and Arrow's {} cannot", how.to.data_type()),
                    format_args!(
                        "have that column as PostgreSQL's text, with --text-column {}",
                        utf8_name(&pattern, &self.session)
                    ),
                )
            }
        }
    }
}

#[inline(always)]
fn text(text: &[u8], out: &mut impl Out) {
    out.push(PRESENT);
    cell::bytes(text, out);
}

impl Facts<'_> {
    /// All but `_unchanged`.
    #[inline]
    fn write(&self, out: &mut impl Out) {
        text(self.operation, out);
        for number in [self.transaction.xid.0.into(), self.transaction.commit_time.0.saturating_add(EPOCH)] {
            out.push(PRESENT);
            out.put(&number.to_le_bytes());
        }
        text(&Position::new(self.transaction, self.lsn, self.index).0, out);
    }
}

impl Encoder for RowEncoder {
    fn row(&self, transaction: &Transaction, table: &Table, change: &RowChange<'_>, out: &mut Output) -> Printed {
        if let Some(left_out) = &self.format.left_out {
            let Some(row) = change.old.or(change.new).filter(|row| row.is_whole()) else {
                left_out.fetch_add(1, Relaxed);
                return Ok(());
            };
            return self.write(table, Some((row, None)), None, out);
        }
        table.prepared::<Fitting>().unidentified.check(change, &self.warnings);
        let &RowChange { action, lsn, index, old, new, .. } = change;
        let mut write = |operation, row: Option<Row<'_>>, old| {
            self.write(table, row.map(|row| (row, old)), Some(Facts { operation, transaction, lsn, index }), out)
        };
        match action {
            Action::Insert => write(if transaction.snapshot_row.is_some() { b"read" } else { b"insert" }, new, None),
            Action::Delete => write(b"delete", old, None),
            Action::Update if old.is_some() => write(b"before", old, None).and_then(|()| write(b"update", new, old)),
            Action::Update => write(b"update", new, None),
        }
    }
}

impl Writer for Arc<RowEncoder> {
    fn event(&mut self, transaction: &Transaction, event: Event<'_>, out: &mut Output) -> Printed {
        let Event::Truncate(truncate) = event else { return Ok(()) };
        truncate.tables.iter().zip(0..).try_for_each(|(table, index)| {
            self.write(table, None, Some(Facts { operation: b"truncate", transaction, lsn: truncate.lsn, index }), out)
        })
    }
}
