//! `abstime`, `reltime` and `tinterval`, which count seconds in 32 bits and were removed in 12.
//!
//! PostgreSQL's counterpart, up to 11: utils/adt/nabstime.c.

use super::{Context, Printed, datetime, interval};
use crate::base::{Cursor, Timestamp};

const INVALID: i32 = 0x7FFF_FFFE;
const NOEND: i32 = 0x7FFF_FFFC;
const NOSTART: i32 = i32::MIN;

pub(super) fn abstime(datum: &[u8], cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    match Cursor::new(datum).i32()? {
        INVALID => out.extend_from_slice(b"invalid"),
        seconds @ (NOEND | NOSTART) => datetime::infinity(seconds < 0, out),
        seconds => {
            let time = Timestamp::from_unix_micros(i64::from(seconds) * 1_000_000);
            datetime::timestamptz(&time.0.to_le_bytes(), cx, out)?;
        }
    }
    Ok(())
}

/// As the interval that it is when a year has 365.25 days and a month 30.
pub(super) fn reltime(datum: &[u8], cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    let mut seconds = Cursor::new(datum).i32()?;
    let [years, months, days] = [31_557_600, 2_592_000, 86_400].map(|unit| {
        let count = seconds / unit;
        seconds %= unit;
        count
    });
    interval::of_parts([years, months, days].map(i64::from), i64::from(seconds) * 1_000_000, cx, out)
}

pub(super) fn tinterval(datum: &[u8], cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    let mut data = Cursor::new(datum);
    out.extend_from_slice(b"[\"");
    if data.i32()? == 0 {
        out.extend_from_slice(b"Undefined Range");
    } else {
        abstime(data.take(4)?, cx, out)?;
        out.extend_from_slice(b"\" \"");
        abstime(data.take(4)?, cx, out)?;
    }
    out.extend_from_slice(b"\"]");
    Ok(())
}
