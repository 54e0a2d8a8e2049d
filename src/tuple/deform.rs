//! Steps through a tuple's columns. PostgreSQL's counterpart: `heap_deform_tuple`.

use super::Stored;
use crate::base::{Cursor, Malformed, Oid};

/// How a type's values lie in a tuple or an array: `typlen` and `typalign`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Storage {
    /// Bytes; -1 for a varlena, -2 for a C string.
    pub len: i16,
    /// 1, 2, 4 or 8.
    pub align: u8,
}

impl Storage {
    pub const INT4: Self = Self { len: 4, align: 4 };
    pub const VARLENA: Self = Self { len: -1, align: 4 };

    /// From the catalog's length and alignment letter.
    pub fn new(len: i16, align: u8) -> Self {
        let align = match align {
            b'd' => 8,
            b'i' => 4,
            b's' => 2,
            _ => 1,
        };
        Self { len, align }
    }

    #[inline]
    pub fn aligned(self, offset: usize) -> usize {
        let mask = usize::from(self.align) - 1;
        (offset + mask) & !mask
    }

    /// Reads the value at or after `offset`, and moves `offset` past it. `data` starts on an 8-byte boundary.
    #[inline(always)]
    pub fn read<'a>(self, data: &'a [u8], offset: &mut usize) -> Result<Stored<'a>, Malformed> {
        if let Some(datum) = self.read_plain(data, offset) {
            return Ok(Stored::Plain(datum));
        }
        let (value, end) = self.read_other(data, *offset)?;
        *offset = end;
        Ok(value)
    }

    /// The same if it has a fixed length, or is a varlena that is neither compressed nor out of line.
    #[inline(always)]
    pub fn read_plain<'a>(self, data: &'a [u8], offset: &mut usize) -> Option<&'a [u8]> {
        let (start, end) = if self.len >= 0 {
            let start = self.aligned(*offset);
            (start, start + self.len as usize)
        } else if self.len != -1 {
            return None;
        } else if let first = *data.get(*offset)?
            && first & 1 == 1
        {
            (*offset + 1, *offset + usize::from(first >> 1))
        } else {
            let start = self.start_of_variable(data, *offset);
            let header =
                Some(u32::from_le_bytes(*data.get(start..)?.first_chunk()?)).filter(|header| header & 3 == 0)?;
            (start + 4, start + (header >> 2) as usize)
        };
        data.get(start..end).inspect(|_| *offset = end)
    }

    /// Padding is zero, and a one-byte header, which needs no alignment, never is.
    #[inline]
    fn start_of_variable(self, data: &[u8], offset: usize) -> usize {
        if data.get(offset) == Some(&0) { self.aligned(offset) } else { offset }
    }

    #[cold]
    fn read_other(self, data: &[u8], offset: usize) -> Result<(Stored<'_>, usize), Malformed> {
        let start = self.start_of_variable(data, offset);
        let mut rest = Cursor::at(data, start)?;
        let (value, size) = match self.len {
            0.. => return Err(Malformed::SHORT),
            -1 => Stored::varlena(rest.rest())?,
            _ => rest.c_string().map(|text| (Stored::Plain(text), text.len() + 1))?,
        };
        Ok((value, start + size))
    }
}

/// A heap tuple without its transaction fields: `t_infomask2`, `t_infomask`, `t_hoff`, the null bitmap and the data.
///
/// This is how the log carries tuples, and it is also a stored tuple from byte 18 on, so both are borrowed as they are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Tuple<'a>(pub &'a [u8]);

impl<'a> Tuple<'a> {
    /// The bytes of `HeapTupleHeaderData` that come before `t_infomask2`.
    pub const OMITTED: usize = 18;
    /// `SizeOfHeapHeader`.
    pub const HEADER: usize = 5;

    /// The number of columns that the table had when the tuple was written.
    #[inline]
    pub fn columns(self) -> Result<usize, Malformed> {
        const HEAP_NATTS_MASK: u16 = 0x07FF;
        Ok(usize::from(Cursor::new(self.0).u16()? & HEAP_NATTS_MASK))
    }

    /// Whether any of its values is out of line.
    #[inline]
    pub fn has_external(self) -> bool {
        const HEAP_HASEXTERNAL: u8 = 0x04;
        self.0.get(2).is_some_and(|infomask| infomask & HEAP_HASEXTERNAL != 0)
    }

    /// Before 12, a row of a catalog or of a table WITH OIDS has one at the end of its header.
    #[inline]
    pub fn oid(self) -> Option<Oid> {
        const HEAP_HASOID: u8 = 0x08;
        self.0.get(2).filter(|&infomask| infomask & HEAP_HASOID != 0)?;
        self.split().ok()?.0.last_chunk().map(|oid| Oid(u32::from_le_bytes(*oid)))
    }

    /// Everything before the first column, and the columns.
    #[inline]
    pub fn split(self) -> Result<(&'a [u8], &'a [u8]), Malformed> {
        let hoff = usize::from(Cursor::at(self.0, 4)?.u8()?);
        hoff.checked_sub(Self::OMITTED)
            .filter(|&len| len >= Self::HEADER)
            .and_then(|len| self.0.split_at_checked(len))
            .ok_or(Malformed("a tuple's header has an impossible length"))
    }
}

/// Yields a tuple's columns in order, given each one's storage.
#[derive(Clone)]
pub(crate) struct Deformer<'a> {
    /// Empty if the tuple has no nulls.
    not_null: &'a [u8],
    data: &'a [u8],
    offset: usize,
    column: usize,
    columns: usize,
}

impl<'a> Deformer<'a> {
    #[inline(always)]
    pub fn new(tuple: Tuple<'a>) -> Result<Self, Malformed> {
        const HEAP_HASNULL: u8 = 0x01;
        let (columns, (header, data)) = (tuple.columns()?, tuple.split()?);
        let bitmap = if header[2] & HEAP_HASNULL == 0 { 0 } else { columns.div_ceil(8) };
        let not_null = Cursor::at(header, Tuple::HEADER)?.take(bitmap)?;
        Ok(Self { not_null, data, offset: 0, column: 0, columns })
    }

    /// Whether the remaining columns were added to the table after the tuple was written.
    #[inline]
    pub fn is_exhausted(&self) -> bool {
        self.column >= self.columns
    }

    /// Whether the column with that index is null, or beyond the tuple's last.
    #[inline(always)]
    pub fn is_null(&self, column: usize) -> bool {
        column >= self.columns || self.not_null.get(column / 8).is_some_and(|bits| bits & (1 << (column % 8)) == 0)
    }

    #[inline]
    pub fn has_nulls(&self) -> bool {
        !self.not_null.is_empty()
    }

    /// All of the columns' bytes.
    #[inline]
    pub fn data(&self) -> &'a [u8] {
        self.data
    }

    /// The next column; `None` if it is null or the tuple is exhausted.
    #[inline]
    pub fn next(&mut self, storage: Storage) -> Result<Option<Stored<'a>>, Malformed> {
        self.column += 1;
        if self.is_null(self.column - 1) {
            return Ok(None);
        }
        storage.read(self.data, &mut self.offset).map(Some)
    }
}
