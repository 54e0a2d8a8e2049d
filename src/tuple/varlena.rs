//! The forms that a variable-length value takes in a tuple (`varatt.h`).

use std::borrow::Cow;

use super::{Deformer, Storage, Tuple};
use crate::base::{Compression, Cursor, Malformed, Oid};

/// A value as a tuple holds it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stored<'a> {
    Plain(&'a [u8]),
    Compressed(Compressed<'a>),
    External(ToastPointer),
}

impl<'a> Stored<'a> {
    /// Reads the varlena at the start of `bytes`, and returns it with its size.
    #[inline(always)]
    pub fn varlena(bytes: &'a [u8]) -> Result<(Self, usize), Malformed> {
        const BAD_SIZE: Malformed = Malformed("a value is longer than what holds it");
        let first = *bytes.first().ok_or(Malformed::SHORT)?;
        if first == 1 {
            return Ok((Self::External(ToastPointer::parse(bytes)?), ToastPointer::SIZE));
        }
        if first & 1 == 1 {
            let size = usize::from(first >> 1);
            return Ok((Self::Plain(bytes.get(1..size).ok_or(BAD_SIZE)?), size));
        }
        let size = (Cursor::new(bytes).u32()? >> 2) as usize;
        let payload = bytes.get(4..size).ok_or(BAD_SIZE)?;
        Ok((if first & 2 == 0 { Self::Plain(payload) } else { Self::Compressed(Compressed(payload)) }, size))
    }

    /// The datum of a value that cannot be out of line, such as a field of a composite.
    #[inline]
    pub fn inline(self) -> Result<Cow<'a, [u8]>, Malformed> {
        match self {
            Self::Plain(datum) => Ok(Cow::Borrowed(datum)),
            Self::Compressed(compressed) => {
                let mut datum = Vec::new();
                compressed.append_to(&mut datum)?;
                Ok(Cow::Owned(datum))
            }
            Self::External(_) => Err(Malformed("a TOAST pointer stands where only an inline value can")),
        }
    }
}

/// A word with the raw size and the method, then the compressed bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Compressed<'a>(pub &'a [u8]);

const SIZE_MASK: u32 = (1 << 30) - 1;

impl Compressed<'_> {
    pub fn append_to(self, out: &mut Vec<u8>) -> Result<(), Malformed> {
        /// Neither pglz nor LZ4 shrinks data further than this, so a larger claim is refused before it is allocated.
        const BEST_RATIO: usize = 256;
        let mut data = Cursor::new(self.0);
        let word = data.u32()?;
        let method = match word >> 30 {
            0 => Compression::Pglz,
            1 => Compression::Lz4,
            _ => return Err(Malformed("a value uses an unknown compression method")),
        };
        let (start, size) = (out.len(), (word & SIZE_MASK) as usize);
        if size / BEST_RATIO > self.0.len() {
            return Err(Malformed("a compressed value claims an impossible size"));
        }
        out.resize(start + size, 0);
        method.decompress(data.rest(), &mut out[start..])
    }
}

/// `varatt_external`: where a value that was moved out of line is kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ToastPointer {
    pub value: Oid,
    pub relation: Oid,
    /// The total size of the chunks.
    pub stored_size: usize,
    /// Whether the joined chunks are a [`Compressed`] rather than the datum.
    pub compressed: bool,
}

impl ToastPointer {
    const SIZE: usize = 18;

    fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        const VARTAG_ONDISK: u8 = 18;
        let mut data = Cursor::at(bytes, 1)?;
        if data.u8()? != VARTAG_ONDISK {
            return Err(Malformed("a TOAST pointer has an unknown tag"));
        }
        let (raw_size, stored_size) = (data.u32()? as usize, (data.u32()? & SIZE_MASK) as usize);
        let (value, relation) = (Oid(data.u32()?), Oid(data.u32()?));
        Ok(Self { value, relation, stored_size, compressed: stored_size + 4 < raw_size })
    }
}

/// A row of a TOAST table.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ToastChunk<'a> {
    pub value: Oid,
    pub sequence: u32,
    pub data: &'a [u8],
}

impl<'a> ToastChunk<'a> {
    pub fn parse(tuple: Tuple<'a>) -> Result<Self, Malformed> {
        let mut columns = Deformer::new(tuple)?;
        let mut next = |storage| match columns.next(storage)? {
            Some(Stored::Plain(datum)) => Ok(datum),
            _ => Err(Malformed("a TOAST chunk has a null or toasted column")),
        };
        let value = Oid(Cursor::new(next(Storage::INT4)?).u32()?);
        let sequence = Cursor::new(next(Storage::INT4)?).u32()?;
        Ok(Self { value, sequence, data: next(Storage::VARLENA)? })
    }
}
