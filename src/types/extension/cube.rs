//! `cube`: a count of dimensions, one corner, and unless it is flagged as a point the other.

use crate::base::Cursor;
use crate::types::{Context, Printed, geometry};

pub(in crate::types) fn text(datum: &[u8], cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    const POINT_BIT: u32 = 0x8000_0000;
    let mut data = Cursor::new(datum);
    let header = data.u32()?;
    let dimensions = (header & !POINT_BIT) as usize;
    let mut corner = |open: &str, coordinates: &[u8]| -> Printed {
        let mut coordinates = Cursor::new(coordinates);
        out.extend_from_slice(open.as_bytes());
        for index in 0..dimensions {
            geometry::fill(if index == 0 { "#" } else { ", #" }, &mut coordinates, cx, out)?;
        }
        out.push(b')');
        Ok(())
    };
    let lower = data.items(dimensions, 8)?;
    corner("(", lower)?;
    if header & POINT_BIT == 0 {
        let upper = data.items(dimensions, 8)?;
        let [first, second] = [lower, upper].map(|bytes| bytes.as_chunks().0.iter().map(|&x| f64::from_le_bytes(x)));
        if !first.eq(second) {
            corner(",(", upper)?;
        }
    }
    Ok(())
}
