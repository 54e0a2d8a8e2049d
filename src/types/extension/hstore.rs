//! `hstore`: a count, where each key and each value ends, and their text.

use crate::base::{Cursor, Malformed};
use crate::types::{Context, Printed, escape, malformed, send};

const COUNT_MASK: u32 = 0x0FFF_FFFF;

/// Visits keys and values in turn. Only a value can be null.
fn each(datum: &[u8], mut visit: impl FnMut(usize, Option<&[u8]>) -> Printed) -> Printed {
    const HS_FLAG_NEWVERSION: u32 = 0x8000_0000;
    const HENTRY_ISNULL: u32 = 0x4000_0000;
    let mut data = Cursor::new(datum);
    let header = data.u32()?;
    if header != 0 && header & HS_FLAG_NEWVERSION == 0 {
        return malformed("an hstore is in the format of PostgreSQL 8.4, which walrow does not read");
    }
    let (entries, mut start) = (data.items((header & COUNT_MASK) as usize, 8)?.as_chunks().0, 0);
    for (index, entry) in entries.iter().map(|&entry| u32::from_le_bytes(entry)).enumerate() {
        let end = (entry & (HENTRY_ISNULL - 1)) as usize;
        let text = data.rest().get(start..end).ok_or(Malformed::SHORT)?;
        visit(index, (entry & HENTRY_ISNULL == 0).then_some(text))?;
        start = end;
    }
    Ok(())
}

pub(in crate::types) fn text(datum: &[u8], _: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    each(datum, |index, text| {
        if index > 0 {
            out.extend_from_slice(if index % 2 == 0 { b", " } else { b"=>" });
        }
        let start = out.len();
        out.extend_from_slice(text.unwrap_or(b"NULL"));
        if text.is_some() {
            escape::backslash(out, start);
            escape::enclose(out, start);
        }
        Ok(())
    })
}

pub(in crate::types) fn binary(datum: &[u8], cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    out.extend_from_slice(&(Cursor::new(datum).u32()? & COUNT_MASK).to_be_bytes());
    each(datum, |_, text| {
        // The server gives the length that the text had before it was converted for the client.
        out.extend_from_slice(&text.map_or(send::NULL, |text| (text.len() as u32).to_be_bytes()));
        send::text(text.unwrap_or_default(), cx, out)
    })
}
