//! Parquet files, whose row groups are encoded on any thread.

use std::io::{self, Write};
use std::sync::Arc;

use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves};
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::ColumnPath;

use super::batch::take_batch;
use super::gather::Taker;
use super::heading::Heading;
use super::kind::Kind;

/// Rows are turned into columns in slices that stay in a core's cache.
const SLICE: usize = 256 << 10;
/// A column with more distinct values than fit in this does without a dictionary, and the sooner the better.
const DICTIONARY_SIZE: usize = 8 << 10;

pub(crate) type RowGroup = Vec<ArrowColumnChunk>;

fn properties(heading: &Heading) -> WriterProperties {
    let mut properties = WriterProperties::builder()
        .set_created_by(concat!("walrow version ", env!("CARGO_PKG_VERSION")).into())
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_dictionary_page_size_limit(DICTIONARY_SIZE);
    for (field, column_type) in heading.schema.fields().iter().zip(&heading.types).filter(|(_, it)| !it.is_list) {
        let encoding = match column_type.kind {
            Kind::Integer(_) | Kind::Date | Kind::Timestamp | Kind::TimestampTz => Encoding::DELTA_BINARY_PACKED,
            _ if heading.position_name() == Some(field.name()) => Encoding::DELTA_BYTE_ARRAY,
            _ => continue,
        };
        let path = ColumnPath::new(vec![field.name().clone()]);
        properties = properties.set_column_dictionary_enabled(path.clone(), false).set_column_encoding(path, encoding);
    }
    properties.build()
}

fn open<W: Write + Send>(
    heading: &Heading,
    out: W,
) -> Result<(SerializedFileWriter<W>, ArrowRowGroupWriterFactory), ParquetError> {
    // Parquet's own types say it all.
    let options = ArrowWriterOptions::new().with_properties(properties(heading)).with_skip_arrow_metadata(true);
    ArrowWriter::try_new_with_options(out, Arc::clone(&heading.schema), options)?.into_serialized_writer()
}

fn row_group(heading: &Heading, mut rows: &[u8]) -> Result<RowGroup, ParquetError> {
    let mut writers = open(heading, io::sink())?.1.create_column_writers(0)?;
    while !rows.is_empty() {
        let batch = take_batch(heading, &mut rows, SLICE)?;
        // Each field has one leaf.
        for ((field, column), writer) in heading.schema.fields().iter().zip(batch.columns()).zip(&mut writers) {
            compute_leaves(field, column)?.iter().try_for_each(|leaf| writer.write(leaf))?;
        }
    }
    writers.into_iter().map(|writer| writer.close()).collect()
}

/// Keeps the kind of an error of the system's, such as a broken pipe.
fn io_error(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(cause) => cause.downcast::<io::Error>().map_or_else(io::Error::other, |it| *it),
        error => io::Error::other(error),
    }
}

pub(crate) struct ParquetFile<W: Write + Send>(SerializedFileWriter<W>);

impl<W: Write + Send> ParquetFile<W> {
    pub fn new(heading: &Heading, out: W) -> io::Result<Self> {
        open(heading, out).map(|(file, _)| Self(file)).map_err(io_error)
    }

    pub fn row_groups(&self) -> usize {
        self.0.flushed_row_groups().len()
    }

    pub fn out(&mut self) -> &mut W {
        self.0.inner_mut()
    }

    /// Writes the footer.
    pub fn finish(&mut self) -> io::Result<()> {
        self.0.finish().map(drop).map_err(io_error)
    }
}

impl<W: Write + Send> Taker for ParquetFile<W> {
    type Part = RowGroup;
    const PART_SIZE: usize = 8 << 20;

    fn make(heading: &Heading, rows: &[u8]) -> io::Result<RowGroup> {
        row_group(heading, rows).map_err(io_error)
    }

    fn take(&mut self, _: &Arc<Heading>, columns: RowGroup) -> io::Result<()> {
        let mut group = self.0.next_row_group().map_err(io_error)?;
        columns.into_iter().try_for_each(|column| column.append_to_row_group(&mut group)).map_err(io_error)?;
        group.close().map(drop).map_err(io_error)
    }
}
