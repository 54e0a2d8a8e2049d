//! `numeric`: digits in base 10000, after a short or a long header.

use super::{Context, Printed, ValueError, digits, malformed};
use crate::base::{Cursor, Out, VecWriter};

const NEGATIVE: u16 = 0x4000;
const SHORT: u16 = 0x8000;
const NAN: u16 = 0xC000;
const INFINITY: u16 = 0xD000;
const NEGATIVE_INFINITY: u16 = 0xF000;

struct Numeric<'a> {
    /// Zero, or one of the constants above but `SHORT`.
    sign: u16,
    /// The power of 10000 of the first digit.
    weight: i16,
    /// Decimal places to show.
    scale: u16,
    digits: &'a [[u8; 2]],
}

impl<'a> Numeric<'a> {
    #[inline(always)]
    fn parse(datum: &'a [u8]) -> Result<Self, ValueError> {
        let mut data = Cursor::new(datum);
        let header = data.u16()?;
        let (sign, weight, scale) = match header & 0xC000 {
            // A special value's header is read as a short one, and `numeric_send` passes on the scale that results.
            NAN => (header & 0xF000, 0, header >> 7 & 0x3F),
            SHORT => ((header & 0x2000) << 1, (header << 9).cast_signed() >> 9, header >> 7 & 0x3F),
            sign => (sign, data.i16()?, header & 0x3FFF),
        };
        Ok(Self { sign, weight, scale, digits: data.rest().as_chunks().0 })
    }
}

pub(super) fn text(datum: &[u8], _: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    numeric_text(datum, &mut VecWriter::new(out))
}

/// No setting shapes it.
#[inline(always)]
pub(crate) fn numeric_text(datum: &[u8], out: &mut impl Out) -> Printed {
    let number = Numeric::parse(datum)?;
    match number.sign {
        0 => {}
        NEGATIVE => out.push(b'-'),
        special => {
            out.extend_from_slice(match special {
                NAN => &b"NaN"[..],
                INFINITY => b"Infinity",
                NEGATIVE_INFINITY => b"-Infinity",
                _ => return malformed("a numeric has an unknown sign"),
            });
            return Ok(());
        }
    }
    // Digits before the first and after the last are zero.
    let digit = |index: i32| number.digits.get(index as usize).map_or(0, |&pair| u32::from(u16::from_le_bytes(pair)));
    let (weight, scale) = (i32::from(number.weight), i32::from(number.scale));
    digits::small(if weight < 0 { 0 } else { digit(0) }, out);
    for index in 1..weight + 1 {
        out.put(&digits::four(digit(index)));
    }
    if scale > 0 {
        out.push(b'.');
        let mut index = weight + 1;
        for _ in 0..scale / 4 {
            out.put(&digits::four(digit(index)));
            index += 1;
        }
        out.prefix(&digits::four(digit(index)), scale as usize % 4);
    }
    Ok(())
}

/// The number times ten to the power of `scale`. `None` unless it has at most so many digits before and after the point,
/// which are 38 or fewer in all.
#[cfg(feature = "arrow")]
#[inline]
pub(crate) fn numeric_scaled(datum: &[u8], whole: u8, scale: u8) -> Result<Option<i128>, ValueError> {
    const POWERS: [u128; 39] = {
        let (mut powers, mut exponent) = ([1; 39], 1);
        while exponent < powers.len() {
            powers[exponent] = 10 * powers[exponent - 1];
            exponent += 1;
        }
        powers
    };
    let number = Numeric::parse(datum)?;
    let add = |sum: u128, (&pair, index): (&[u8; 2], i32)| {
        let (digit, exponent) = (u16::from_le_bytes(pair), 4 * (i32::from(number.weight) - index) + i32::from(scale));
        let power = *POWERS.get(exponent.unsigned_abs() as usize)?;
        sum.checked_add(match exponent {
            0.. => power.checked_mul(digit.into())?,
            -3..0 if digit % power as u16 == 0 => (digit / power as u16).into(),
            _ => return None,
        })
    };
    let size = number.digits.iter().zip(0..).try_fold(0, add).filter(|&size| size < POWERS[usize::from(whole + scale)]);
    Ok(size.map(u128::cast_signed).and_then(|size| match number.sign {
        0 => Some(size),
        NEGATIVE => Some(-size),
        _ => None,
    }))
}

pub(super) fn binary(datum: &[u8], _: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    let number = Numeric::parse(datum)?;
    let header = [number.digits.len() as u16, number.weight.cast_unsigned(), number.sign, number.scale];
    out.extend_from_slice(header.map(u16::to_be_bytes).as_flattened());
    super::send::swap::<2>(number.digits.as_flattened(), out);
    Ok(())
}
