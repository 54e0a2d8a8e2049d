//! `pg_ndistinct` and `pg_dependencies`, which reach a table when someone copies extended statistics into it.

use std::io::Write;

use super::{Context, Printed, digits};
use crate::base::Cursor;

/// Both are a magic number, a kind, and a list of measurements, each of some columns.
pub(super) fn text<const IS_DEPENDENCIES: bool>(datum: &[u8], _: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    let mut data = Cursor::at(datum, 8)?;
    out.push(b'{');
    for index in 0..data.u32()? {
        let measurement = data.f64()?;
        let columns = if IS_DEPENDENCIES { data.u16()?.into() } else { data.u32()? };
        out.extend_from_slice(if index == 0 { b"\"" } else { b", \"" });
        for column in 0..columns {
            if column > 0 {
                out.extend_from_slice(if IS_DEPENDENCIES && column + 1 == columns { b" => " } else { b", " });
            }
            digits::signed(data.i16()?, out);
        }
        out.extend_from_slice(b"\": ");
        if IS_DEPENDENCIES {
            // Writing to a vector cannot fail.
            let _ = write!(out, "{measurement:.6}");
        } else {
            digits::signed(measurement as i32, out);
        }
    }
    out.push(b'}');
    Ok(())
}
