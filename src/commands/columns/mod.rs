//! A range's changes as typed columns: a folder of Parquet files, or one table's record batches.

mod survey;

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{ArrowError, Schema};

use super::Decoder;
use super::parquet_folder::ParquetFolder;
use crate::base::{Lsn, Pool};
use crate::format::FormatOptions;
use crate::format::arrow::{Batches, Columnar, Columns, Gatherer, Taker};
use crate::run::{Error, Report};

/// What a caller's function may fail with.
pub(super) type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Has the error of a caller's function come out of a run as [`Error::Visitor`], once it is [unwrapped](Error::unwrapped).
pub(super) fn visiting(
    mut visit: impl FnMut(RecordBatch) -> Result<(), Failure> + Send,
) -> Batches<impl FnMut(RecordBatch) -> io::Result<()> + Send> {
    Batches(move |batch| visit(batch).map_err(|error| io::Error::other(Error::Visitor(error))))
}

/// Writes Arrow's streaming format, with the batches that `run` gives to its argument.
pub(super) fn write_stream<T>(
    schema: &Schema,
    out: impl Write + Send,
    run: impl FnOnce(Batches<&mut (dyn FnMut(RecordBatch) -> io::Result<()> + Send)>) -> Result<T, Error>,
) -> Result<T, Error> {
    let io_error = |error| if let ArrowError::IoError(_, cause) = error { cause } else { io::Error::other(error) };
    let mut stream = StreamWriter::try_new_buffered(out, schema).map_err(io_error).map_err(Error::Output)?;
    let outcome = run(Batches(&mut |batch| stream.write(&batch).map_err(io_error)));
    if outcome.is_err() {
        // A reader takes the end of a pipe for the end of the stream, unless it comes within a message.
        let out = stream.get_mut();
        _ = out.write_all(&[0xFF, 0xFF, 0xFF, 0xFF, 8, 0, 0, 0]).and_then(|()| out.flush());
        return outcome;
    }
    stream.finish().and_then(|()| stream.flush()).map_err(io_error).map_err(Error::Output)?;
    outcome
}

/// The range in a name that [`Decoder::write_folder`] gave.
fn range_in(name: &str) -> Option<[Lsn; 2]> {
    let lsn = |hex: &str| u64::from_str_radix(hex, 16).ok().filter(|_| hex.len() == 16).map(Lsn);
    let [from, to, _] = <[_; 3]>::try_from(Vec::from_iter(name.strip_suffix(".parquet")?.split('-'))).ok()?;
    Some([lsn(from)?, lsn(to)?])
}

impl Decoder {
    /// Writes the changes as Parquet, in a folder `SCHEMA.TABLE` for each table that has any. Of `format`, only the options
    /// count.
    ///
    /// The files appear when the run has ended, and are named after its range. They take the place of a table's files from
    /// within that range, and join those of other ranges.
    ///
    /// # Errors
    /// If the range cannot be decoded to its end, a column's type cannot hold a value, or the folder has a part of the range
    /// together with other changes. No file appears then.
    pub fn write_folder(self, format: &FormatOptions, folder: &Path) -> Result<Report, Error> {
        self.options.check_destination(folder)?;
        let (format, (folder, staging)) =
            (Columnar::for_changes(format, self.options.text_rule()), ParquetFolder::new(folder)?);
        let (report, mut staging) = self.gather(&format, staging)?;
        let Report { from, to, .. } = report;
        let is_replaced = |path: &Path| match path.file_name().and_then(|name| range_in(name.to_str()?)) {
            Some([start, end]) if from <= start && end <= to => Ok(true),
            Some([start, end]) if start < to && from < end => Err(Error::Usage(format!(
                "{} has the changes from LSN {start} to {end}, and the range from {from} to {to} would repeat some\n\
                 remedy: name another folder, or go on from there with --from {end}",
                path.display()
            ))),
            _ => Ok(false),
        };
        folder.publish(&mut staging, &format!("{:016X}-{:016X}-", from.0, to.0), is_replaced)?;
        Ok(report)
    }

    /// Calls `visit` with the changes in order, as batches with the columns of `schema`.
    ///
    /// That is what [`Self::schema`] gave, here or for a range that includes this one. Any of the table's columns may have been
    /// made text in it.
    ///
    /// # Errors
    /// As [`Self::for_each`], or if a change has a column or a value that does not fit the schema.
    pub fn for_each_batch(
        self,
        schema: &Schema,
        visit: impl FnMut(RecordBatch) -> Result<(), Box<dyn std::error::Error + Send + Sync>> + Send,
    ) -> Result<Report, Error> {
        self.batches(&FormatOptions::default(), schema, visiting(visit)).map_err(Error::unwrapped)
    }

    pub(super) fn write_arrow(mut self, format: &FormatOptions, out: impl Write + Send) -> Result<Report, Error> {
        let schema = self.schema()?;
        write_stream(&schema, out, |taker| self.batches(format, &schema, taker))
    }

    pub(crate) fn batches(self, format: &FormatOptions, schema: &Schema, taker: impl Taker) -> Result<Report, Error> {
        let mut format = Columnar::for_changes(format, None);
        format.fix(String::new(), Columns::of_schema(schema, true).map_err(unfit_schema)?);
        self.gather(&format, taker).map(|(report, _)| report)
    }

    fn gather<T: Taker>(self, format: &Columnar, taker: T) -> Result<(Report, T), Error> {
        self.options.refuse_two_phase()?;
        let pool = Arc::new(Pool::new(self.options.threads()));
        let mut gatherer = Gatherer::new(format, taker, Arc::clone(&pool), self.options.memory);
        // No line of an unfinished transaction has to be discarded: the whole output has.
        let whole = |error| if let Error::Unfinished { source, .. } = error { *source } else { error };
        let report = self.print(format, &pool, &mut gatherer).map_err(whole)?;
        gatherer.drain().map_err(Error::Output)?;
        Ok((report, gatherer.taker))
    }
}

pub(super) fn unfit_schema(why: String) -> Error {
    Error::Usage(format!("the schema does not suit: {why}\nremedy: use the one that walrow gives"))
}
