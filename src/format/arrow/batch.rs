//! Rows of cells to a record batch.

use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions, make_array};
use arrow_buffer::{BooleanBuffer, Buffer, MutableBuffer, NullBufferBuilder};
use arrow_data::ArrayData;
use arrow_schema::ArrowError;

use super::cell::NULL;
use super::heading::Heading;
use super::kind::{ColumnType, Kind};
use crate::base::{Cursor, Malformed};

/// A row's length, and the number of its heading.
pub(super) const ROW_HEADER: usize = 8;

/// One column, or the elements of one.
struct Builder {
    column_type: ColumnType,
    width: Option<usize>,
    nulls: NullBufferBuilder,
    values: MutableBuffer,
    /// Where each value starts in `values`, or among the elements, if that varies.
    offsets: Vec<i32>,
    elements: Option<Box<Self>>,
}

impl Builder {
    fn new(column_type: ColumnType, rows: usize) -> Self {
        let width = column_type.kind.width().filter(|_| !column_type.is_list);
        let elements = column_type.is_list.then(|| Box::new(Self::new(ColumnType::single(column_type.kind), 0)));
        let mut offsets = Vec::with_capacity(if width.is_none() { rows + 1 } else { 1 });
        offsets.push(0);
        let values = MutableBuffer::new(rows * width.unwrap_or(if column_type.is_list { 0 } else { 16 }));
        Self { column_type, width, nulls: NullBufferBuilder::new(rows), values, offsets, elements }
    }

    #[inline(always)]
    fn take(&mut self, cells: &mut Cursor<'_>) -> Result<(), Malformed> {
        let is_present = cells.u8()? != NULL;
        self.nulls.append(is_present);
        match self.width {
            Some(width) if !is_present => self.values.extend_zeros(width),
            Some(4) => self.values.push(cells.u32()?),
            Some(8) => self.values.push(cells.u64()?),
            Some(width) => self.values.extend_from_slice(cells.take(width)?),
            None => {
                let len = if is_present { cells.u32()? as usize } else { 0 };
                let end = match &mut self.elements {
                    Some(elements) => elements.take_several(len, cells)?,
                    None => {
                        self.values.extend_from_slice(cells.take(len)?);
                        self.values.len()
                    }
                };
                self.offsets.push(end.try_into().map_err(|_| Malformed("a value is longer than 2 GB"))?);
            }
        }
        Ok(())
    }

    /// Returns how many it has then.
    #[inline(never)]
    fn take_several(&mut self, count: usize, cells: &mut Cursor<'_>) -> Result<usize, Malformed> {
        (0..count).try_for_each(|_| self.take(cells))?;
        Ok(self.nulls.len())
    }

    fn finish(mut self) -> Result<ArrayData, ArrowError> {
        let len = self.nulls.len();
        let mut data = ArrayData::builder(self.column_type.data_type()).len(len).nulls(self.nulls.finish());
        if self.width.is_none() {
            data = data.add_buffer(Buffer::from_vec(self.offsets));
        }
        match (self.elements, self.column_type.kind) {
            (Some(elements), _) => data.add_child_data(elements.finish()?),
            (None, Kind::Boolean) => {
                data.add_buffer(BooleanBuffer::collect_bool(len, |at| self.values[at] != 0).into_inner())
            }
            (None, _) => data.add_buffer(self.values.into()),
        }
        .build()
    }
}

/// Takes a batch from the front of `rows`: as many as begin within `size` bytes.
pub(super) fn take_batch(heading: &Heading, rows: &mut &[u8], size: usize) -> Result<RecordBatch, ArrowError> {
    let (mut cells, left) = (Cursor::new(rows), rows.len().saturating_sub(size));
    let first = rows.first_chunk().map_or(0, |&len| u32::from_be_bytes(len) as usize);
    let expected = (rows.len() - left) / (first + 4) * 9 / 8 + 1;
    let mut builders: Vec<_> = heading.types.iter().map(|&it| Builder::new(it, expected)).collect();
    let mut count = 0;
    let mut read = || {
        while cells.rest().len() > left {
            cells.take(ROW_HEADER)?;
            for builder in &mut builders {
                builder.take(&mut cells)?;
            }
            count += 1;
        }
        Ok(())
    };
    read().map_err(|Malformed(what)| ArrowError::InvalidArgumentError(what.into()))?;
    *rows = cells.rest();
    let columns = builders.into_iter().map(|builder| builder.finish().map(make_array)).collect::<Result<_, _>>()?;
    RecordBatch::try_new_with_options(
        Arc::clone(&heading.schema),
        columns,
        &RecordBatchOptions::new().with_row_count(Some(count)),
    )
}
