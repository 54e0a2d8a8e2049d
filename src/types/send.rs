//! The binary forms that many types share: mostly the stored bytes, with each number made big-endian.

use super::{Context, Printed, Printer, scalar};
use crate::base::Cursor;

/// The length that stands for a null element or field.
pub(super) const NULL: [u8; 4] = (-1_i32).to_be_bytes();

/// Appends what `body` appends, after its length.
#[inline]
pub(super) fn sized(out: &mut Vec<u8>, body: impl FnOnce(&mut Vec<u8>) -> Printed) -> Printed {
    out.extend_from_slice(&[0; 4]);
    let start = out.len();
    body(out)?;
    let len = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&len.to_be_bytes());
    Ok(())
}

/// Appends `numbers`, each of `WIDTH` bytes, in the other byte order.
#[inline]
pub(super) fn swap<const WIDTH: usize>(numbers: &[u8], out: &mut Vec<u8>) {
    for mut number in numbers.as_chunks::<WIDTH>().0.iter().copied() {
        number.reverse();
        out.extend_from_slice(&number);
    }
}

/// A number of `FIRST` bytes, and then any count of numbers of `REST` bytes.
pub(super) fn numbers<const FIRST: usize, const REST: usize>(
    datum: &[u8],
    _: &Context<'_>,
    out: &mut Vec<u8>,
) -> Printed {
    let mut data = Cursor::new(datum);
    swap::<FIRST>(data.take(FIRST)?, out);
    swap::<REST>(data.rest(), out);
    Ok(())
}

pub(super) fn bytes(datum: &[u8], _: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    out.extend_from_slice(datum);
    Ok(())
}

pub(super) fn text(datum: &[u8], cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    let start = out.len();
    out.extend_from_slice(datum);
    cx.session.to_client(out, start)
}

pub(super) fn name(datum: &[u8], cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    text(scalar::until_nul(datum), cx, out)
}

/// The format version 1, and then the value's text.
pub(super) fn versioned(output: Printer, datum: &[u8], cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    out.push(1);
    let start = out.len();
    output(datum, cx, out)?;
    cx.session.to_client(out, start)
}
