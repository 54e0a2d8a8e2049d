//! `ltree`, `lquery` and `ltxtquery` (`contrib/ltree/ltree.h`). Their parts are padded to multiples of 8 bytes.

use crate::base::{Cursor, Malformed};
use crate::types::query::{self, Operator};
use crate::types::{Context, Printed, digits};

/// Takes `len` bytes, and as much of `padding` as there is.
fn padded<'a>(data: &mut Cursor<'a>, len: usize, padding: usize) -> Result<&'a [u8], Malformed> {
    let bytes = data.take(len)?;
    data.take(padding.min(data.rest().len()))?;
    Ok(bytes)
}

fn label(name: &[u8], flags: u8, out: &mut Vec<u8>) {
    out.extend_from_slice(name);
    out.extend([(4, b'%'), (2, b'@'), (1, b'*')].into_iter().filter(|(bit, _)| flags & bit != 0).map(|(_, mark)| mark));
}

pub(in crate::types) fn path(datum: &[u8], _: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    let mut data = Cursor::at(datum, 4)?;
    for index in 0..Cursor::new(datum).u16()? {
        let len = usize::from(data.u16()?);
        out.extend((index > 0).then_some(b'.'));
        out.extend_from_slice(padded(&mut data, len, (len + 2).wrapping_neg() % 8)?);
    }
    Ok(())
}

pub(in crate::types) fn pattern(datum: &[u8], _: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    const LQL_NOT: u16 = 0x10;
    const LQL_COUNT: u16 = 0x20;
    let mut data = Cursor::at(datum, 12)?;
    for index in 0..Cursor::new(datum).u16()? {
        let (_, flags, variants, least, most) = (data.u16()?, data.u16()?, data.u16()?, data.u16()?, data.u16()?);
        data.take(6)?;
        out.extend((index > 0).then_some(b'.'));
        out.extend(if variants == 0 { Some(b'*') } else { (flags & LQL_NOT != 0).then_some(b'!') });
        for variant in 0..variants {
            let (_, len, flags) = (data.u32()?, usize::from(data.u16()?), data.u8()?);
            out.extend((variant > 0).then_some(b'|'));
            // The name starts at byte 7, though 8 are counted for the header.
            label(padded(&mut data, len, len.wrapping_neg() % 8 + 1)?, flags, out);
        }
        if flags & LQL_COUNT != 0 || variants == 0 && (least, most) != (0, u16::MAX) {
            repetition(least, most, out);
        }
    }
    Ok(())
}

fn repetition(least: u16, most: u16, out: &mut Vec<u8>) {
    out.push(b'{');
    if least != 0 || least == most {
        digits::unsigned(least, out);
    }
    if least != most {
        out.push(b',');
        if most != u16::MAX {
            digits::unsigned(most, out);
        }
    }
    out.push(b'}');
}

pub(in crate::types) fn text_query(datum: &[u8], _: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    const VAL: u16 = 2;
    let mut data = Cursor::new(datum);
    let count = data.u32()? as usize;
    let mut stored = Cursor::new(data.items(count, 12)?);
    let mut items = |out: &mut Vec<u8>| {
        let (kind, _, symbol) = (stored.u16()?, stored.u16()?, stored.i32()?);
        let (flags, _, start) = (stored.u8()?, stored.u8()?, stored.u16()?);
        if kind != VAL {
            return Ok(Some((Operator::from_symbol(symbol), 0)));
        }
        label(Cursor::at(data.rest(), start.into())?.c_string()?, flags, out);
        Ok(None)
    };
    query::write(&mut items, query::extension_parentheses, out)
}
