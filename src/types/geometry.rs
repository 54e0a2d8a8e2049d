//! The built-in geometric types, which are all made of `float8`s.

use super::{Context, Printed, float, send};
use crate::base::Cursor;

/// Writes `pattern` with the next number of `data` in place of each `#`.
pub(super) fn fill(pattern: &str, data: &mut Cursor<'_>, cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    for mark in pattern.bytes() {
        match mark {
            b'#' => float::float8(data.f64()?, cx.session.float_digits, out),
            _ => out.push(mark),
        }
    }
    Ok(())
}

/// For a type of a fixed size.
pub(super) fn shape(pattern: &str, datum: &[u8], cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    fill(pattern, &mut Cursor::new(datum), cx, out)
}

const POINT: usize = 16;
/// After the count of points, a path has whether it is closed and padding, and a polygon its bounding box.
const PATH_HEADER: usize = 12;
const POLYGON_HEADER: usize = 4 + 2 * POINT;

fn points(datum: &[u8], header: usize, [open, close]: [u8; 2], cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    let mut data = Cursor::at(datum, header)?;
    out.push(open);
    for index in 0..Cursor::new(datum).u32()? {
        fill(if index == 0 { "(#,#)" } else { ",(#,#)" }, &mut data, cx, out)?;
    }
    out.push(close);
    Ok(())
}

fn send_points(datum: &[u8], header: usize, out: &mut Vec<u8>) -> Printed {
    let count = Cursor::new(datum).u32()?;
    out.extend_from_slice(&count.to_be_bytes());
    send::swap::<8>(Cursor::at(datum, header)?.items(count as usize, POINT)?, out);
    Ok(())
}

pub(super) fn path(datum: &[u8], cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    let is_closed = Cursor::at(datum, 4)?.u32()? != 0;
    points(datum, PATH_HEADER, if is_closed { *b"()" } else { *b"[]" }, cx, out)
}

pub(super) fn path_binary(datum: &[u8], _: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    out.push((Cursor::at(datum, 4)?.u32()? != 0).into());
    send_points(datum, PATH_HEADER, out)
}

pub(super) fn polygon(datum: &[u8], cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    points(datum, POLYGON_HEADER, *b"()", cx, out)
}

pub(super) fn polygon_binary(datum: &[u8], _: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    send_points(datum, POLYGON_HEADER, out)
}
