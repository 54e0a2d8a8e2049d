//! `seg`: two `float4` bounds, each with its count of significant digits and a mark such as `<` or `~`.

use crate::base::Cursor;
use crate::types::{Context, Printed, digits, float};

/// The mark of a bound that is absent.
const OPEN: u8 = b'-';

pub(in crate::types) fn text(datum: &[u8], _: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    let mut data = Cursor::new(datum);
    let (lower, upper) = (data.f32()?, data.f32()?);
    let [lower_digits, upper_digits, lower_mark, upper_mark] = data.array()?;
    let is_shown = |mark: &u8| b"<>~".contains(mark);
    let is_point = lower == upper && lower_mark == upper_mark;
    if is_point || lower_mark != OPEN {
        out.extend(Some(lower_mark).filter(is_shown));
        bound(lower, lower_digits, out);
    }
    if is_point {
        return Ok(());
    }
    out.extend_from_slice(if lower_mark == OPEN { b".." } else { b" .." });
    if upper_mark != OPEN {
        out.push(b' ');
        // Older minor releases lose a tilde here, or the whole bound after a tilde on the other.
        out.extend(Some(upper_mark).filter(is_shown));
        bound(upper, upper_digits, out);
    }
    Ok(())
}

fn bound(value: f32, significant: u8, out: &mut Vec<u8>) {
    if !value.is_finite() {
        return float::float4(value, float::SHORTEST, out);
    }
    let count = if significant.cast_signed() > 0 { significant.min(6) } else { 6 }.into();
    let (significand, exponent) = float::round(value.into(), count);
    let (all, magnitude) = (digits::eight(significand as u32), exponent + count - 1);
    let shown = &all[8 - count as usize..];
    let with_point = |whole: usize, out: &mut Vec<u8>| {
        out.extend_from_slice(&shown[..whole]);
        out.extend((whole < shown.len()).then_some(b'.'));
        out.extend_from_slice(&shown[whole..]);
    };
    out.extend(value.is_sign_negative().then_some(b'-'));
    match magnitude {
        -4..0 => out.extend(b"0.000"[..(1 - magnitude) as usize].iter().chain(shown)),
        0..=4 if magnitude == 0 || magnitude + 1 < count => with_point(magnitude as usize + 1, out),
        1..=4 => {
            with_point(1, out);
            out.extend_from_slice(&[b'e', b'0' + magnitude as u8]);
        }
        _ => {
            with_point(1, out);
            float::exponent(magnitude, out);
        }
    }
}
