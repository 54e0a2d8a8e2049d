//! Decimal digits without `fmt`.

use crate::base::{Out, VecWriter};

const ZEROS: u64 = u64::from_le_bytes([b'0'; 8]);
const E8: u64 = 100_000_000;

/// The eight digits of `n < 10^8` as byte values, the most significant in the lowest byte.
#[inline(always)]
fn spread(n: u32) -> u64 {
    let half = |n| u64::from(u32::from_le_bytes(four(n)));
    (half(n / 10_000) | half(n % 10_000) << 32) ^ ZEROS
}

/// `n < 10^8` with leading zeros.
#[inline(always)]
pub(crate) fn eight(n: u32) -> [u8; 8] {
    (spread(n) | ZEROS).to_le_bytes()
}

/// The last two digits of `n`.
#[inline(always)]
pub(super) fn two(n: u32) -> [u8; 2] {
    const PAIRS: [[u8; 2]; 100] = {
        let (mut pairs, mut n) = ([[0; 2]; 100], 0);
        while n < 100 {
            pairs[n as usize] = [b'0' + n / 10, b'0' + n % 10];
            n += 1;
        }
        pairs
    };
    PAIRS[(n % 100) as usize]
}

/// The last four digits of `n`.
#[inline(always)]
pub(super) fn four(n: u32) -> [u8; 4] {
    static FOURS: [[u8; 4]; 10_000] = {
        let (mut fours, mut n) = ([[0; 4]; 10_000], 0);
        while n < 10_000 {
            let (high, low) = ((n / 100) as u8, (n % 100) as u8);
            fours[n] = [b'0' + high / 10, b'0' + high % 10, b'0' + low / 10, b'0' + low % 10];
            n += 1;
        }
        fours
    };
    *FOURS.get(n as usize).unwrap_or_else(|| &FOURS[n as usize % 10_000])
}

/// `n < 10^4`, which a table makes quicker.
#[inline(always)]
pub(super) fn small(n: u32, out: &mut impl Out) {
    let digits = u32::from_le_bytes(four(n));
    let zeros = (digits ^ ZEROS as u32 | 1 << 24).trailing_zeros() / 8;
    out.prefix(&(digits >> (8 * zeros)).to_le_bytes(), 4 - zeros as usize);
}

#[inline(always)]
fn short(n: u32, out: &mut impl Out) {
    let digits = spread(n);
    let zeros = (digits | 1 << 56).trailing_zeros() / 8;
    out.prefix(&((digits | ZEROS) >> (8 * zeros)).to_le_bytes(), 8 - zeros as usize);
}

#[inline(always)]
pub(crate) fn unsigned(n: impl Into<u64>, out: &mut impl Out) {
    let n = n.into();
    if n < E8 { short(n as u32, out) } else { out.lend(|out| long(n, out)) }
}

#[inline(never)]
fn long(n: u64, out: &mut Vec<u8>) {
    let out = &mut VecWriter::new(out);
    let high = n / E8;
    if high < E8 {
        short(high as u32, out);
    } else {
        short((high / E8) as u32, out);
        out.put(&eight((high % E8) as u32));
    }
    out.put(&eight((n % E8) as u32));
}

#[inline(always)]
pub(crate) fn signed(n: impl Into<i64>, out: &mut impl Out) {
    let n = n.into();
    if n < 0 {
        out.push(b'-');
    }
    unsigned(n.unsigned_abs(), out);
}

/// `n`, which is not 0, as `places <= 24` digits with leading zeros and without trailing ones.
#[inline(always)]
pub(super) fn fraction(n: u64, places: usize, out: &mut VecWriter<'_>) {
    let words = [spread((n / E8 / E8) as u32), spread((n / E8 % E8) as u32), spread((n % E8) as u32)];
    let mut zeros = 0;
    for (word, later) in words.into_iter().zip([16, 8, 0]) {
        let skipped = usize::saturating_sub(later + 8, places);
        if skipped < 8 {
            out.prefix(&((word | ZEROS) >> (8 * skipped)).to_le_bytes(), 8 - skipped);
            zeros = if word == 0 { zeros + 8 } else { word.leading_zeros() as usize / 8 };
        }
    }
    out.take_back(zeros);
}

/// At least two digits.
#[inline(always)]
pub(super) fn padded(n: u64, out: &mut impl Out) {
    if n < 100 { out.put(&two(n as u32)) } else { unsigned(n, out) }
}

/// The point and digits of a fraction of a second, without trailing zeros; nothing for zero.
#[inline(always)]
pub(super) fn micros(micros: u32, out: &mut impl Out) {
    if micros != 0 {
        let digits = spread(micros) >> 8;
        let len = 8 - digits.leading_zeros() as usize / 8;
        out.prefix(&((digits | ZEROS) & !0xFF | u64::from(b'.')).to_le_bytes(), len);
    }
}
