//! The text of the small built-in types that belong to no family.

use super::{Context, Printed, digits, escape};
use crate::base::{Cursor, Lsn, Out, VecWriter};

#[inline]
pub(crate) fn boolean_word(value: bool, out: &mut impl Out) {
    out.prefix(if value { b"true " } else { b"false" }, 5 - usize::from(value));
}

/// `bytes` up to the first NUL.
pub(super) fn until_nul(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]
}

pub(super) fn name(datum: &[u8], _: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    out.extend_from_slice(until_nul(datum));
    Ok(())
}

fn octal(byte: u8, out: &mut Vec<u8>) {
    out.extend_from_slice(&[b'\\', b'0' + (byte >> 6), b'0' + (byte >> 3 & 7), b'0' + (byte & 7)]);
}

/// `"char"`.
pub(super) fn char(datum: &[u8], cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    match Cursor::new(datum).u8()? {
        0 => {}
        byte @ 0x80.. if cx.session.major().since(15) => octal(byte, out),
        byte => out.push(byte),
    }
    Ok(())
}

pub(super) fn bytea(datum: &[u8], cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    if cx.session.settings.bytea_hex {
        out.extend_from_slice(b"\\x");
        escape::hex(datum, out);
        return Ok(());
    }
    for &byte in datum {
        match byte {
            b'\\' => out.extend_from_slice(b"\\\\"),
            b' '..=b'~' => out.push(byte),
            _ => octal(byte, out),
        }
    }
    Ok(())
}

/// `bit` and `varbit`.
pub(super) fn bits(datum: &[u8], _: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    let mut data = Cursor::new(datum);
    let count = data.u32()? as usize;
    let end = out.len() + count;
    for byte in data.take(count.div_ceil(8))? {
        out.extend_from_slice(&[7, 6, 5, 4, 3, 2, 1, 0].map(|place| b'0' + (byte >> place & 1)));
    }
    out.truncate(end);
    Ok(())
}

pub(super) fn uuid(datum: &[u8], _: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    let bytes = Cursor::new(datum).array::<16>()?;
    let words = bytes.as_chunks().0;
    let word = |index: usize| escape::hex_word(words[index]);
    let (first, second, third, last) = (word(0), word(1), word(2), word(3));
    let out = &mut VecWriter::new(out);
    out.put(&first);
    for word in [second, third] {
        out.push(b'-');
        out.prefix(&word, 4);
        out.push(b'-');
        out.put(&[word[4], word[5], word[6], word[7]]);
    }
    out.put(&last);
    Ok(())
}

/// `xid` and `cid`.
pub(super) fn unsigned_32(datum: &[u8], _: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    digits::unsigned(Cursor::new(datum).u32()?, out);
    Ok(())
}

pub(super) fn xid8(datum: &[u8], _: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    digits::unsigned(Cursor::new(datum).u64()?, out);
    Ok(())
}

pub(super) fn lsn(datum: &[u8], cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    let lsn = Lsn(Cursor::new(datum).u64()?);
    match cx.session.major().since(19) {
        true => out.extend(format!("{:X}/{:08X}", lsn.0 >> 32, lsn.0 as u32).bytes()),
        false => lsn.write(out),
    }
    Ok(())
}

pub(super) fn tid(datum: &[u8], _: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    let mut data = Cursor::new(datum);
    out.push(b'(');
    // The block number is two 16-bit halves, the high one first.
    digits::unsigned(data.u32()?.rotate_left(16), out);
    out.push(b',');
    digits::unsigned(data.u16()?, out);
    out.push(b')');
    Ok(())
}

/// `pg_snapshot` and `txid_snapshot`.
pub(super) fn snapshot(datum: &[u8], _: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    let mut data = Cursor::new(datum);
    let running = data.u32()?;
    for _ in ["xmin", "xmax"] {
        digits::unsigned(data.u64()?, out);
        out.push(b':');
    }
    for index in 0..running {
        out.extend((index > 0).then_some(b','));
        digits::unsigned(data.u64()?, out);
    }
    Ok(())
}
