//! `float4` and `float8`.
//!
//! PostgreSQL prints the shortest decimal that lies *strictly* between a float's midpoints with its neighbours. Stock
//! printers also accept a midpoint itself, and so write `1e23` where it writes `9.999999999999999e+22`. The digits
//! here come from Giulietti's Schubfach method, with the interval left open.

use std::io::Write;

use super::digits;
use crate::base::{Out, VecWriter};

/// In place of an `extra_float_digits`: the fewest digits that lose nothing.
pub(super) const SHORTEST: i8 = i8::MAX;

const MIN_POWER: i32 = -292;
const MAX_POWER: i32 = 324;

/// The leading 128 bits of each power of ten, rounded up.
static POWERS: [u128; (MAX_POWER - MIN_POWER + 1) as usize] = {
    const LIMBS: usize = 20;
    const fn leading(number: &[u64; LIMBS]) -> u128 {
        let mut top = LIMBS - 1;
        while number[top] == 0 {
            top -= 1;
        }
        let shift = number[top].leading_zeros();
        ((number[top] as u128) << 64 | number[top - 1] as u128) << shift | (number[top - 2] as u128) >> (64 - shift)
    }
    // Factors of two do not change the leading bits, so powers of five do, scaled to leave room.
    let mut powers = [0; (MAX_POWER - MIN_POWER + 1) as usize];
    let (mut up, mut down) = ([0; LIMBS], [0; LIMBS]);
    (up[2], down[LIMBS - 1]) = (1, 1);
    let mut k = 0;
    while k <= MAX_POWER {
        if -k >= MIN_POWER {
            powers[(-k - MIN_POWER) as usize] = leading(&down) + 1;
        }
        // 5^55 is the last that fits exactly.
        powers[(k - MIN_POWER) as usize] = leading(&up) + (k > 55) as u128;
        let (mut carry, mut rest, mut limb) = (0, 0, 0);
        while limb < LIMBS {
            carry += up[limb] as u128 * 5;
            (up[limb], carry) = (carry as u64, carry >> 64);
            rest = rest << 64 | down[LIMBS - 1 - limb] as u128;
            (down[LIMBS - 1 - limb], rest) = ((rest / 5) as u64, rest % 5);
            limb += 1;
        }
        k += 1;
    }
    powers
};

/// The shortest `(digits, exponent)` for `mantissa * 2^power`. `lopsided` is whether the float below is nearer.
#[inline]
fn shortest(mantissa: u64, power: i32, lopsided: bool) -> (u64, i32) {
    let exponent = (power * 1_262_611 - if lopsided { 524_031 } else { 0 }) >> 22;
    let shift = power + ((-exponent * 1_741_647) >> 19) + 1;
    let factor = POWERS[(-exponent - MIN_POWER) as usize];
    // In quarters of the last digit, with the lowest bit set if anything was cut off.
    let scale = |quarters: u64| {
        let quarters = u128::from(quarters << shift);
        let product = (factor >> 64) * quarters + ((u128::from(factor as u64) * quarters) >> 64);
        (product >> 64) as u64 | u64::from(product as u64 > 1)
    };
    let (low, value, high) =
        (scale(4 * mantissa - 2 + u64::from(lopsided)), scale(4 * mantissa), scale(4 * mantissa + 2));
    let (floor, tens) = (value / 4, value / 40);
    let (below, above) = (low < 40 * tens, 40 * tens + 40 < high);
    if floor >= 10 && below != above {
        return (tens + u64::from(above), exponent + 1);
    }
    let (below, above) = (low < 4 * floor, 4 * floor + 4 < high);
    let nearer_above = value + (floor & 1) > 4 * floor + 2;
    (floor + u64::from(if below == above { nearer_above } else { above }), exponent)
}

/// Writes `significand * 10^exponent` as `%g` would with a precision of `fixed_below`, but with all its digits.
#[inline]
fn layout(significand: u64, exponent: i32, fixed_below: i32, out: &mut Vec<u8>) {
    const POWERS_OF_TEN: [u64; 20] = {
        let (mut powers, mut exponent) = ([1; 20], 1);
        while exponent < 20 {
            powers[exponent] = powers[exponent - 1] * 10;
            exponent += 1;
        }
        powers
    };
    let count = significand.checked_ilog10().unwrap_or(0) as i32 + 1;
    let magnitude = exponent + count - 1;
    let is_fixed = (-4..fixed_below).contains(&magnitude);
    let whole = if is_fixed { (magnitude + 1).max(0) } else { 1 };
    let mut writer = VecWriter::new(out);
    if whole >= count {
        digits::unsigned(significand, &mut writer);
        writer.prefix(&[b'0'; 20], (whole - count) as usize);
    } else {
        let places = (count - whole) as usize;
        let (integer, fraction) = if whole == 0 {
            (0, significand)
        } else {
            (significand / POWERS_OF_TEN[places], significand % POWERS_OF_TEN[places])
        };
        digits::unsigned(integer, &mut writer);
        if fraction != 0 {
            writer.prefix(b".000", if whole == 0 { -magnitude as usize } else { 1 });
            digits::fraction(fraction, places, &mut writer);
        }
    }
    drop(writer);
    if !is_fixed {
        self::exponent(magnitude, out);
    }
}

/// The end of C's `%e`.
pub(super) fn exponent(magnitude: i32, out: &mut Vec<u8>) {
    out.extend_from_slice(if magnitude < 0 { b"e-" } else { b"e+" });
    digits::padded(magnitude.unsigned_abs().into(), out);
}

/// Writes the sign, or all of a value that has no digits to compute. Returns whether digits must follow.
#[inline]
fn begin(value: f64, out: &mut Vec<u8>) -> bool {
    if value.is_sign_negative() && !value.is_nan() {
        out.push(b'-');
    }
    if value.is_finite() && value != 0.0 {
        return true;
    }
    out.extend_from_slice(match value {
        0.0 => b"0",
        _ if value.is_nan() => b"NaN",
        _ => b"Infinity",
    });
    false
}

/// `value`, which is finite, rounded to `precision <= 19` digits: `(digits, exponent)`.
pub(super) fn round(value: f64, precision: i32) -> (u64, i32) {
    let mut text = [0; 32];
    // The buffer is long enough.
    let _ = write!(&mut text[..], "{:.*e}", precision as usize - 1, value.abs());
    let number = |text: &[u8]| text.iter().filter(|c| c.is_ascii_digit()).fold(0, |n, c| n * 10 + u64::from(c - b'0'));
    let (significand, exponent) = text.split_at(memchr::memchr(b'e', &text).unwrap_or(0));
    let sign = if exponent[1] == b'-' { -1 } else { 1 };
    (number(significand), sign * number(exponent) as i32 - precision + 1)
}

/// C's `%.*g`.
fn general(value: f64, precision: i32, out: &mut Vec<u8>) {
    if begin(value, out) {
        let (significand, exponent) = round(value, precision.max(1));
        layout(significand, exponent, precision.max(1), out);
    }
}

/// For an IEEE format with `FRACTION` stored bits, whose smallest value is `2^LEAST`, that holds `DIGITS` digits.
#[inline]
fn ieee<const FRACTION: u32, const LEAST: i32, const DIGITS: i32>(value: f64, bits: u64, extra: i8, out: &mut Vec<u8>) {
    if extra < SHORTEST {
        general(value, DIGITS + i32::from(extra), out);
    } else if begin(value, out) {
        let (biased, fraction) = ((bits >> FRACTION) as i32, bits & ((1 << FRACTION) - 1));
        let mantissa = fraction | u64::from(biased != 0) << FRACTION;
        let (significand, exponent) = shortest(mantissa, LEAST + (biased - 1).max(0), fraction == 0 && biased > 1);
        layout(significand, exponent, DIGITS, out);
    }
}

pub(super) fn float4(value: f32, extra_float_digits: i8, out: &mut Vec<u8>) {
    ieee::<23, -149, 6>(value.into(), value.abs().to_bits().into(), extra_float_digits, out);
}

pub(super) fn float8(value: f64, extra_float_digits: i8, out: &mut Vec<u8>) {
    ieee::<52, -1074, 15>(value, value.abs().to_bits(), extra_float_digits, out);
}
