//! `jsonb` (`utils/jsonb.h`). A container is a header, an entry for each child, and the children end to end. An
//! object has all its keys and then all its values.

use super::{Context, MAX_VALUE_DEPTH, Printed, check_size, escape, malformed, numeric};
use crate::base::{Cursor, Malformed, Out, VecWriter};
use crate::tuple::Stored;

const LOW_BITS: u32 = 0x0FFF_FFFF;

/// Where the child that starts at `start` ends: an entry holds either that or the child's length.
#[inline]
fn end_of(entry: [u8; 4], start: usize) -> usize {
    const JENTRY_HAS_OFF: u32 = 0x8000_0000;
    let entry = u32::from_le_bytes(entry);
    (entry & LOW_BITS) as usize + if entry & JENTRY_HAS_OFF == 0 { start } else { 0 }
}

pub(super) fn text(datum: &[u8], _: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    container(datum, 0, out.len(), out)
}

fn container(bytes: &[u8], depth: usize, text_start: usize, out: &mut Vec<u8>) -> Printed {
    const JB_FSCALAR: u32 = 0x1000_0000;
    const JB_FOBJECT: u32 = 0x2000_0000;
    if depth > MAX_VALUE_DEPTH {
        return malformed("a jsonb value is nested too deeply");
    }
    let (mut data, out) = (Cursor::new(bytes), &mut VecWriter::new(out));
    let header = data.u32()?;
    let (count, is_object) = ((header & LOW_BITS) as usize, header & JB_FOBJECT != 0);
    let keys: &[[u8; 4]] = data.items(if is_object { count } else { 0 }, 4)?.as_chunks().0;
    let values: &[[u8; 4]] = data.items(count, 4)?.as_chunks().0;
    let children = data.rest();
    let (mut key_start, mut start) = (0, keys.iter().fold(0, |start, &entry| end_of(entry, start)));
    let brackets = (header & JB_FSCALAR == 0).then_some(if is_object { *b"{}" } else { *b"[]" });
    if let Some([open, _]) = brackets {
        out.push(open);
    }
    for (index, &entry) in values.iter().enumerate() {
        if index > 0 {
            out.put(b", ");
        }
        if let Some(&key) = keys.get(index) {
            let end = end_of(key, key_start);
            escape::json_quoted(children.get(key_start..end).ok_or(Malformed::SHORT)?, out);
            out.put(b": ");
            key_start = end;
        }
        let end = end_of(entry, start);
        let aligned = || children.get((start + 3) & !3..end).ok_or(Malformed::SHORT);
        match entry[3] >> 4 & 7 {
            0 => escape::json_quoted(children.get(start..end).ok_or(Malformed::SHORT)?, out),
            1 => {
                numeric::numeric_text(embedded_numeric(aligned()?)?, out)?;
                check_size(out.len() - text_start)?;
            }
            2 => out.put(b"false"),
            3 => out.put(b"true"),
            4 => out.put(b"null"),
            5 => out.lend(|out| container(aligned()?, depth + 1, text_start, out))?,
            _ => return malformed("a jsonb value has an unknown kind of entry"),
        }
        // Children that overlapped could make the text grow exponentially.
        if end < start {
            return malformed("the entries of a jsonb value are out of order");
        }
        start = end;
    }
    if let Some([_, close]) = brackets {
        out.push(close);
    }
    Ok(())
}

/// The datum of the whole `numeric` varlena that `bytes` starts with.
#[inline(always)]
pub(super) fn embedded_numeric(bytes: &[u8]) -> Result<&[u8], Malformed> {
    match Stored::varlena(bytes)?.0 {
        Stored::Plain(datum) => Ok(datum),
        _ => Err(Malformed("a number inside a value is toasted")),
    }
}
