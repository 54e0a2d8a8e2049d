//! Typed columns, for `arrow` and `parquet`. docs/analysis.md describes them.
//!
//! ```text
//! encoder: rows of cells ─> gather: by table ─> batch: columns ─> a function; parquet ─> staging
//! └── every thread ─────┘   └─ one thread ──┘   └──────── every thread ────────────┘    one thread
//! ```
//!
//! Up to the gatherer this is a format of messages like any other, so changes, snapshots and exports all come this way.

mod batch;
mod cell;
mod encoder;
mod gather;
mod heading;
mod kind;
mod parquet;
mod staging;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use encoder::RowEncoder;
pub(crate) use gather::{Batches, Gatherer, Taker};
use heading::Headings;
pub(crate) use heading::{Columns, Heading};
use kind::ColumnType;
pub(crate) use parquet::ParquetFile;
pub(crate) use staging::{Staged, Staging};

use super::{FormatMaker, FormatOptions, OptionError, file_stem};
use crate::catalog::{Class, Relation, View};
use crate::output::{Format, Framing, Layout, Origins, Request};
use crate::types::{Session, SettingError};

/// Whether a table's column of some name is to be text, whatever its type.
pub(crate) type TextRule = Arc<dyn Fn(&Class, &[u8], &View<'_>, &Session) -> bool + Send + Sync>;

#[derive(Clone, Default)]
pub(crate) struct Columnar {
    options: FormatOptions,
    text_rule: Option<TextRule>,
    headings: Arc<Headings>,
    /// The heading of all rows, if each version of a table does not have its own.
    fixed: Option<Arc<Heading>>,
    /// For a table's rows rather than its changes: how many lack a value. To give one would pass it off as null.
    left_out: Option<Arc<AtomicU64>>,
}

/// One with no UTF-8 form is `\x` and its bytes in hex.
fn utf8_name(name: &[u8], session: &Session) -> String {
    String::from_utf8(session.utf8_or_raw(name)).unwrap_or_else(|_| format!("\\x{}", hex::encode(name)))
}

impl Columnar {
    pub fn for_changes(options: &FormatOptions, text_rule: Option<TextRule>) -> Self {
        Self { options: options.clone(), text_rule, ..Self::default() }
    }

    pub fn for_rows(left_out: Arc<AtomicU64>, text_rule: Option<TextRule>) -> Self {
        Self { left_out: Some(left_out), text_rule, ..Self::default() }
    }

    pub fn columns_of(&self, table: &Relation, view: &View<'_>, session: &Session) -> Columns {
        let stored = table.columns.iter().filter(|column| !column.is_virtual());
        let typed = stored.map(|column| {
            let is_text = self.text_rule.as_ref().is_some_and(|rule| rule(&table.class, column.name(), view, session));
            (utf8_name(column.name(), session), if is_text { ColumnType::TEXT } else { ColumnType::of(column, view).0 })
        });
        Columns(typed.collect())
    }

    fn heading_of(&self, table: &Relation, view: &View<'_>, session: &Session) -> Arc<Heading> {
        let stem = file_stem([table.schema(), table.name()], session);
        self.headings.add(stem, self.columns_of(table, view, session), self.left_out.is_none())
    }

    /// Has all rows go under one heading, by their columns' names.
    pub fn fix(&mut self, stem: String, columns: Columns) -> Arc<Heading> {
        Arc::clone(self.fixed.insert(self.headings.add(stem, columns, self.left_out.is_none())))
    }
}

impl FormatMaker for Columnar {
    fn session(&self, asked: &Arc<Session>) -> Result<Arc<Session>, SettingError> {
        Ok(Arc::clone(asked))
    }

    fn build(&self, session: &Arc<Session>) -> Result<Format, OptionError> {
        let is_export = self.left_out.is_some();
        let mut request =
            Request { reports_missing_values: is_export, tracks_schema: !is_export, ..Request::default() };
        for option in self.options.iter() {
            match option.name {
                "only-local" => request.skipped_origins = Origins::all_if(option.boolean(true)?),
                _ => return Err(option.unknown("only-local")),
            }
        }
        let warnings = request.warnings.clone();
        let encoder = Arc::new(RowEncoder { format: self.clone(), session: Arc::clone(session), warnings });
        Ok(Format::new(request, Arc::clone(&encoder), encoder))
    }

    fn layout(&self) -> Layout {
        Layout { framing: Framing::Length, is_routed: false }
    }
}
