//! A table as typed columns: Parquet files, or record batches.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use arrow_array::RecordBatch;
use arrow_schema::{Schema, SchemaRef};

use super::Export;
use super::choice::Chosen;
use crate::commands::columns::{unfit_schema, visiting, write_stream};
use crate::commands::parquet_folder::ParquetFolder;
use crate::format::arrow::{Columnar, Columns, Gatherer, Heading, ParquetFile, Taker};
use crate::format::{ExportFormat, FormatMaker};
use crate::run::{Error, Loss, Report};

/// The format for one table.
struct Typed {
    format: Columnar,
    heading: Arc<Heading>,
    left_out: Arc<AtomicU64>,
}

impl Export {
    /// The columns of the one table.
    ///
    /// # Errors
    /// If none is chosen, or several are.
    pub fn schema(&self) -> Result<SchemaRef, Error> {
        self.check_single()?;
        let table = self.tables.first().ok_or_else(|| match self.report.losses.first() {
            Some(loss) => Error::Lost { lsn: self.report.to, loss: loss.clone() },
            None => Error::Usage("the database has no table at that moment; check that it is the right one".into()),
        })?;
        Ok(Arc::clone(&self.typed(table, None)?.heading.schema))
    }

    /// Calls `visit` with the rows of the one table, as batches with the columns of `schema`. That is what [`Self::schema`]
    /// gave; any column may have been made text in it.
    ///
    /// # Errors
    /// As [`Self::write`], or [`Error::Visitor`] with the first error that `visit` returns.
    pub fn for_each_batch(
        self,
        schema: &Schema,
        mut visit: impl FnMut(RecordBatch) -> Result<(), Box<dyn std::error::Error + Send + Sync>> + Send,
    ) -> Result<Report, Error> {
        self.check_single()?;
        let each = |export: &mut Self, table: &Chosen| {
            export.gather(table, &export.typed(table, Some(schema))?, visiting(&mut visit)).map(drop)
        };
        self.each_table(each).map_err(Error::unwrapped)
    }

    fn typed(&self, table: &Chosen, schema: Option<&Schema>) -> Result<Typed, Error> {
        let left_out = Arc::default();
        let mut format = Columnar::for_rows(Arc::clone(&left_out), self.options.text_rule());
        let columns = match schema {
            Some(schema) => Columns::of_schema(schema, false).map_err(unfit_schema)?,
            None => self.describe(table.oid, |relation, view| Ok(format.columns_of(&relation, view, &self.session)))?,
        };
        Ok(Typed { heading: format.fix(table.file_stem.clone(), columns), format, left_out })
    }

    fn gather<T: Taker>(&mut self, table: &Chosen, typed: &Typed, taker: T) -> Result<T, Error> {
        let formats = table.leaves.iter().map(|_| typed.format.build(&self.session)).collect::<Result<_, _>>()?;
        let mut gatherer = Gatherer::new(&typed.format, taker, Arc::clone(&self.pool), self.options.memory);
        self.print_leaves(table, formats, &typed.left_out, (typed.format.layout(), &mut gatherer))?;
        gatherer.drain().map_err(Error::Output)?;
        Ok(gatherer.taker)
    }

    /// Parquet counts a table's rows by its columns.
    fn suits_parquet(&mut self, table: &Chosen, typed: &Typed) -> bool {
        let is_bare = typed.heading.schema.fields().is_empty();
        let loss =
            || Loss::TableRows { table: table.name.clone(), cause: "it has no columns, and Parquet needs one".into() };
        self.report.losses.extend(is_bare.then(loss));
        !is_bare
    }

    /// As one file, or as a stream.
    pub(super) fn print_columns(&mut self, table: &Chosen, out: &mut (dyn Write + Send)) -> Result<(), Error> {
        let typed = self.typed(table, None)?;
        if self.format == ExportFormat::Arrow {
            write_stream(&typed.heading.schema, out, |taker| self.gather(table, &typed, taker).map(drop))?;
        } else if self.suits_parquet(table, &typed) {
            let file = ParquetFile::new(&typed.heading, out).map_err(Error::Output)?;
            self.gather(table, &typed, file)?.finish().map_err(Error::Output)?;
        }
        Ok(())
    }

    pub(super) fn write_parquet_folder(self, folder: &Path) -> Result<Report, Error> {
        let (folder, staging) = ParquetFolder::new(folder)?;
        let mut staging = Some(staging);
        let is_numbered = |name: &str| name.len() == 6 && name.bytes().all(|byte| byte.is_ascii_digit());
        let is_replaced = |path: &Path| {
            Ok(path.file_name().and_then(|name| name.to_str()?.strip_suffix(".parquet")).is_some_and(is_numbered))
        };
        self.each_table(|export, table| {
            let typed = export.typed(table, None)?;
            let Some(mut files) = staging.take_if(|_| export.suits_parquet(table, &typed)) else { return Ok(()) };
            // A table with no rows has a file too.
            files.file(&typed.heading).map_err(Error::Output)?;
            folder.publish(staging.insert(export.gather(table, &typed, files)?), "", is_replaced)
        })
    }
}
