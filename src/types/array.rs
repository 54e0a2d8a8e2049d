//! Arrays (`utils/array.h`), and `int2vector` and `oidvector`, which are stored as arrays.

use std::ops::Range;
use std::sync::Arc;

use super::{Alphabet, Context, Printed, Type, ValueError, check_size, digits, escape, malformed, send};
use crate::base::{Cursor, Malformed, Out, VecWriter};
use crate::tuple::{Storage, Stored};

const MAXDIM: usize = 6;

/// An array datum, read as far as some element.
struct Elements<'a> {
    element_type: u32,
    lengths: &'a [[u8; 4]],
    lower_bounds: &'a [[u8; 4]],
    count: usize,
    /// Empty if the array has no bitmap.
    not_null: &'a [u8],
    data: &'a [u8],
    offset: usize,
}

impl<'a> Elements<'a> {
    #[inline(always)]
    fn parse(datum: &'a [u8]) -> Result<Self, ValueError> {
        let mut header = Cursor::new(datum);
        let (dimensions, data_offset, element_type) = (header.u32()? as usize, header.u32()? as usize, header.u32()?);
        if dimensions > MAXDIM {
            return malformed("an array has too many dimensions");
        }
        let lengths: &[[u8; 4]] = header.items(dimensions, 4)?.as_chunks().0;
        let lower_bounds = header.items(dimensions, 4)?.as_chunks().0;
        let sizes = lengths.iter().map(|&length| u32::from_le_bytes(length) as usize);
        let count = sizes.reduce(usize::saturating_mul).unwrap_or(0);
        let (not_null, data) = match data_offset {
            0 => (&[][..], header.rest()),
            _ => (header.take(count.div_ceil(8))?, Cursor::at(datum, data_offset.wrapping_sub(4))?.rest()),
        };
        if count / 8 > datum.len() {
            return malformed("an array claims more elements than it has room for");
        }
        Ok(Self { element_type, lengths, lower_bounds, count, not_null, data, offset: 0 })
    }

    #[inline]
    fn is_null(&self, index: usize) -> bool {
        self.not_null.get(index / 8).is_some_and(|bits| bits & (1 << (index % 8)) == 0)
    }

    /// The next element that is not null.
    #[inline(always)]
    fn next(&mut self, storage: Storage) -> Result<&'a [u8], Malformed> {
        self.offset = storage.aligned(self.offset);
        match storage.read(self.data, &mut self.offset)? {
            Stored::Plain(datum) => Ok(datum),
            _ => Err(Malformed("an element of an array is toasted")),
        }
    }

    /// Each dimension's length and lower bound.
    fn dimensions(&self) -> impl Iterator<Item = (i32, i32)> {
        let pairs = self.lengths.iter().zip(self.lower_bounds);
        pairs.map(|(&length, &lower)| (i32::from_le_bytes(length), i32::from_le_bytes(lower)))
    }

    fn binary(mut self, storage: Storage, out: &mut Vec<u8>, send: impl Fn(&[u8], &mut Vec<u8>) -> Printed) -> Printed {
        let start = out.len();
        let header = [self.lengths.len() as u32, u32::from(!self.not_null.is_empty()), self.element_type];
        out.extend_from_slice(header.map(u32::to_be_bytes).as_flattened());
        for (length, lower) in self.dimensions() {
            out.extend_from_slice([length, lower].map(i32::to_be_bytes).as_flattened());
        }
        for index in 0..self.count {
            if self.is_null(index) {
                out.extend_from_slice(&send::NULL);
            } else {
                let element = self.next(storage)?;
                send::sized(out, |out| send(element, out))?;
                check_size(out.len() - start)?;
            }
        }
        Ok(())
    }
}

/// Each element's datum, in storage order. `None` is a null.
pub(crate) fn array_elements(datum: &[u8], storage: Storage) -> Result<Vec<Option<&[u8]>>, ValueError> {
    let mut elements = Elements::parse(datum)?;
    let indexes = 0..elements.count;
    indexes.map(|index| Ok((!elements.is_null(index)).then(|| elements.next(storage)).transpose()?)).collect()
}

/// Shows the same to `each`. False, with none shown, if there are several dimensions or the subscripts do not start at 1.
#[cfg(feature = "arrow")]
pub(crate) fn for_each_element<E: From<ValueError>>(
    datum: &[u8],
    storage: Storage,
    mut each: impl FnMut(Option<&[u8]>) -> Result<(), E>,
) -> Result<bool, E> {
    let mut elements = Elements::parse(datum)?;
    let is_flat = matches!(elements.lower_bounds, [] | [[1, 0, 0, 0]]);
    for index in 0..if is_flat { elements.count } else { 0 } {
        each((!elements.is_null(index)).then(|| elements.next(storage)).transpose().map_err(ValueError::from)?)?;
    }
    Ok(is_flat)
}

/// Appends the datum of an array that `array_send` gave. `store` does the same for an element.
pub(crate) fn array_from_binary(
    binary: &[u8],
    storage: Storage,
    out: &mut Vec<u8>,
    store: impl Fn(&[u8], &mut Vec<u8>) -> Result<(), Malformed>,
) -> Result<(), Malformed> {
    let mut data = Cursor::new(binary);
    let [dimensions, has_nulls, element_type] = [data.u32()?, data.u32()?, data.u32()?].map(u32::swap_bytes);
    let bounds = data.items(dimensions as usize, 8)?.as_chunks::<4>().0.iter().map(|&word| u32::from_be_bytes(word));
    let count = bounds.clone().step_by(2).reduce(u32::saturating_mul).unwrap_or(0) as usize;
    if count > binary.len() / 4 {
        return Err(Malformed::SHORT);
    }
    let bitmap_len = if has_nulls == 0 { 0 } else { count.div_ceil(8) };
    let data_offset = if has_nulls == 0 { 0 } else { (16 + 8 * dimensions as usize + bitmap_len).next_multiple_of(8) };
    let header = [dimensions, data_offset as u32, element_type].into_iter();
    let start = out.len();
    out.extend(header.chain(bounds.clone().step_by(2)).chain(bounds.skip(1).step_by(2)).flat_map(u32::to_le_bytes));
    let bitmap = out.len();
    out.resize(bitmap.max(start + data_offset.saturating_sub(4)), 0);
    let first = out.len();
    for index in 0..count {
        let Ok(len) = usize::try_from(data.i32()?.swap_bytes()) else { continue };
        out[bitmap..][..bitmap_len].get_mut(index / 8).into_iter().for_each(|bits| *bits |= 1 << (index % 8));
        let element = first + storage.aligned(out.len() - first);
        out.resize(element + if storage.len < 0 { 4 } else { 0 }, 0);
        store(data.take(len)?, out)?;
        if storage.len < 0 {
            let varlena_header = ((out.len() - element) as u32) << 2;
            out[element..][..4].copy_from_slice(&varlena_header.to_le_bytes());
        }
    }
    Ok(())
}

pub(super) struct Array {
    pub element: Arc<Type>,
}

impl Array {
    pub fn text(&self, datum: &[u8], cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
        let (mut elements, element, start) = (Elements::parse(datum)?, &*self.element, out.len());
        if elements.count == 0 {
            out.extend_from_slice(b"{}");
            return Ok(());
        }
        if let [[1, 0, 0, 0]] = elements.lower_bounds {
            let count = elements.count;
            out.push(b'{');
            self.row(&mut elements, 0..count, start, cx, out)?;
            out.last_mut().into_iter().for_each(|delimiter| *delimiter = b'}');
            return Ok(());
        }
        if elements.dimensions().any(|(_, lower)| lower != 1) {
            for (length, lower) in elements.dimensions() {
                out.push(b'[');
                digits::signed(lower, out);
                out.push(b':');
                digits::signed(lower.wrapping_add(length).wrapping_sub(1), out);
                out.push(b']');
            }
            out.push(b'=');
        }
        // The innermost lists, each with the braces of the outer dimensions that begin and end with it.
        let Some((&row, outer)) = elements.lengths.split_last() else { return Ok(()) };
        let (row, mut subscripts, mut braces) = (u32::from_le_bytes(row) as usize, [0; MAXDIM], outer.len());
        let mut first = 0;
        while first < elements.count {
            out.prefix(&[b'{'; 8], braces + 1);
            self.row(&mut elements, first..first + row, start, cx, out)?;
            (first, braces) = (first + row, 0);
            for (subscript, &length) in subscripts.iter_mut().zip(outer.iter().rev()) {
                *subscript += 1;
                if *subscript < u32::from_le_bytes(length) {
                    break;
                }
                (*subscript, braces) = (0, braces + 1);
            }
            out.pop();
            out.prefix(&[b'}'; 8], braces + 1);
            out.push(element.delimiter);
        }
        out.pop();
        Ok(())
    }

    /// Appends the next elements, each with a delimiter after it, to the text that begins at `text_start`.
    #[inline]
    fn row(
        &self,
        elements: &mut Elements<'_>,
        indexes: Range<usize>,
        text_start: usize,
        cx: &Context<'_>,
        out: &mut Vec<u8>,
    ) -> Printed {
        let element = &*self.element;
        let may_need_quotes = element.alphabet != Alphabet::Word || element.delimiter != b',';
        let out = &mut VecWriter::new(out);
        for index in indexes {
            if elements.is_null(index) {
                out.put(b"NULL");
            } else {
                let start = out.len();
                check_size(start - text_start)?;
                element.text(elements.next(element.storage)?, cx, out)?;
                if may_need_quotes {
                    out.lend(|out| quote(out, start, element.delimiter))?;
                }
            }
            out.push(element.delimiter);
        }
        Ok(())
    }

    pub fn binary(&self, datum: &[u8], cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
        if !self.element.has_binary() {
            return Err(ValueError::NoBinary(self.element.oid()));
        }
        Elements::parse(datum)?.binary(self.element.storage, out, |element, out| self.element.binary(element, cx, out))
    }
}

/// Quotes the element `out[start..]` if it could not be read back otherwise.
#[inline]
fn quote(out: &mut Vec<u8>, start: usize, delimiter: u8) -> Printed {
    const QUOTED: u8 = 1;
    const ESCAPED: u8 = 2;
    const NEEDS: [u8; 256] = {
        let (mut needs, mut byte) = ([0; 256], 0);
        while byte < 128 {
            needs[byte as usize] = match byte {
                b'"' | b'\\' => ESCAPED,
                _ if byte == b'{' || byte == b'}' || escape::is_space(byte) => QUOTED,
                _ => 0,
            };
            byte += 1;
        }
        needs
    };
    let text = &out[start..];
    let needs = text.iter().fold(0, |needs, &byte| needs | NEEDS[usize::from(byte)] | u8::from(byte == delimiter));
    if needs != 0 || text.is_empty() || text.eq_ignore_ascii_case(b"NULL") {
        if needs & ESCAPED != 0 {
            check_size(text.len())?;
            escape::backslash(out, start);
        }
        escape::enclose(out, start);
    }
    Ok(())
}

/// `int2vector` for a `WIDTH` of 2, and `oidvector` for 4.
pub(super) fn vector_text<const WIDTH: u8>(datum: &[u8], _: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    let elements = Elements::parse(datum)?;
    let mut data = Cursor::new(elements.data);
    for index in 0..elements.count {
        out.extend((index > 0).then_some(b' '));
        digits::signed(if WIDTH == 2 { i64::from(data.i16()?) } else { data.u32()?.into() }, out);
    }
    Ok(())
}

pub(super) fn vector_binary<const WIDTH: u8>(datum: &[u8], _: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    Elements::parse(datum)?.binary(Storage { len: WIDTH.into(), align: WIDTH }, out, |element, out| {
        out.extend(element.iter().rev());
        Ok(())
    })
}
