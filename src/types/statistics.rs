//! `pg_ndistinct` and `pg_dependencies`, which reach a table when someone copies extended statistics into it.

use std::io::Write;

use super::{Context, Printed, digits};
use crate::base::Cursor;

/// What the parts of the text are written between.
struct Spelling {
    list: [&'static [u8]; 2],
    first_column: &'static [u8],
    dependent_column: &'static [u8],
    /// Before a count of distinct values, and before a dependency's degree.
    measurement: [&'static [u8]; 2],
    end: &'static [u8],
}

const FORMER: Spelling = Spelling {
    list: [b"{", b"}"],
    first_column: b"\"",
    dependent_column: b" => ",
    measurement: [b"\": "; 2],
    end: b"",
};
const SINCE_19: Spelling = Spelling {
    list: [b"[", b"]"],
    first_column: br#"{"attributes": ["#,
    dependent_column: br#"], "dependency": "#,
    measurement: [br#"], "ndistinct": "#, br#", "degree": "#],
    end: b"}",
};

/// Both are a magic number, a kind, and a list of measurements, each of some columns.
pub(super) fn text<const IS_DEPENDENCIES: bool>(datum: &[u8], context: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    let (mut data, spelling) =
        (Cursor::at(datum, 8)?, if context.session.major().since(19) { SINCE_19 } else { FORMER });
    out.extend_from_slice(spelling.list[0]);
    for index in 0..data.u32()? {
        let measurement = data.f64()?;
        let columns = if IS_DEPENDENCIES { data.u16()?.into() } else { data.u32()? };
        out.extend_from_slice(if index == 0 { b"" } else { b", " });
        out.extend_from_slice(spelling.first_column);
        for column in 0..columns {
            if column > 0 {
                let is_dependent = IS_DEPENDENCIES && column + 1 == columns;
                out.extend_from_slice(if is_dependent { spelling.dependent_column } else { b", " });
            }
            digits::signed(data.i16()?, out);
        }
        out.extend_from_slice(spelling.measurement[usize::from(IS_DEPENDENCIES)]);
        if IS_DEPENDENCIES {
            // Writing to a vector cannot fail.
            let _ = write!(out, "{measurement:.6}");
        } else {
            digits::signed(measurement as i32, out);
        }
        out.extend_from_slice(spelling.end);
    }
    out.extend_from_slice(spelling.list[1]);
    Ok(())
}
