//! Ranges and multiranges (`utils/rangetypes.h`, `utils/multirangetypes.h`).

use std::borrow::Cow;
use std::sync::Arc;

use super::{Context, Printed, Type, check_size, record, send};
use crate::base::{Cursor, Malformed};

const EMPTY: u8 = 0x01;
const LOWER_INCLUSIVE: u8 = 0x02;
const UPPER_INCLUSIVE: u8 = 0x04;
const LOWER_INFINITE: u8 = 0x08;
const UPPER_INFINITE: u8 = 0x10;

pub(super) struct Range {
    pub subtype: Arc<Type>,
}

struct Bounds<'a> {
    flags: u8,
    lower: Option<Cow<'a, [u8]>>,
    upper: Option<Cow<'a, [u8]>>,
}

impl Range {
    fn bounds<'a>(&self, flags: u8, data: &'a [u8], offset: &mut usize) -> Result<Bounds<'a>, Malformed> {
        let mut bound = |infinite| {
            (flags & (EMPTY | infinite) == 0).then(|| self.subtype.storage.read(data, offset)?.inline()).transpose()
        };
        Ok(Bounds { flags, lower: bound(LOWER_INFINITE)?, upper: bound(UPPER_INFINITE)? })
    }

    /// A range is its type's OID, the bounds, and the flags.
    fn parse<'a>(&self, datum: &'a [u8]) -> Result<Bounds<'a>, Malformed> {
        let (&flags, data) = Cursor::at(datum, 4)?.rest().split_last().ok_or(Malformed::SHORT)?;
        self.bounds(flags, data, &mut 0)
    }

    /// A multirange is its type's OID, a count, an index that reading in order does not need, flags, and bounds.
    fn each(&self, datum: &[u8], mut visit: impl FnMut(&Bounds<'_>) -> Printed) -> Printed {
        let mut header = Cursor::at(datum, 4)?;
        let count = header.u32()? as usize;
        header.items(count.saturating_sub(1), 4)?;
        let all_flags = header.take(count)?;
        let (data, storage) = (&datum[4..], self.subtype.storage);
        let mut offset = data.len() - header.rest().len();
        for &flags in all_flags {
            offset = storage.aligned(offset);
            visit(&self.bounds(flags, data, &mut offset)?)?;
        }
        Ok(())
    }

    fn print(&self, range: &Bounds<'_>, cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
        if range.flags & EMPTY != 0 {
            out.extend_from_slice(b"empty");
            return Ok(());
        }
        out.push(if range.flags & LOWER_INCLUSIVE == 0 { b'(' } else { b'[' });
        let close = if range.flags & UPPER_INCLUSIVE == 0 { b')' } else { b']' };
        for (bound, after) in [(&range.lower, b','), (&range.upper, close)] {
            if let Some(bound) = bound {
                record::member(&self.subtype, bound, b"()[]", cx, out)?;
            }
            out.push(after);
        }
        Ok(())
    }

    fn send(&self, range: &Bounds<'_>, cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
        out.push(range.flags);
        let mut bounds = range.lower.iter().chain(&range.upper);
        bounds.try_for_each(|bound| send::sized(out, |out| self.subtype.binary(bound, cx, out)))
    }

    pub fn text(&self, datum: &[u8], cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
        self.print(&self.parse(datum)?, cx, out)
    }

    pub fn binary(&self, datum: &[u8], cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
        self.send(&self.parse(datum)?, cx, out)
    }

    pub fn multirange_text(&self, datum: &[u8], cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
        let (mut separator, start) = (None, out.len());
        out.push(b'{');
        self.each(datum, |range| {
            out.extend(separator.replace(b','));
            self.print(range, cx, out)?;
            check_size(out.len() - start)
        })?;
        out.push(b'}');
        Ok(())
    }

    pub fn multirange_binary(&self, datum: &[u8], cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
        let start = out.len();
        out.extend_from_slice(&Cursor::at(datum, 4)?.u32()?.to_be_bytes());
        self.each(datum, |range| {
            send::sized(out, |out| self.send(range, cx, out))?;
            check_size(out.len() - start)
        })
    }
}
