//! The product numbers of `isn`. Each is stored as its EAN-13, shifted left past a bit that marks a wrong check digit.
//!
//! Where the hyphens go depends on the range that a number is in. `isn_ranges.txt` has the first number of each range
//! as the server prints it, without the check digit; a test compares both ends of every range with the server.

use std::sync::LazyLock;

use crate::base::Cursor;
use crate::types::{Context, Printed, digits, malformed};

static RANGES: LazyLock<Vec<(u64, &str)>> = LazyLock::new(|| {
    let number =
        |text: &str| text.bytes().filter(u8::is_ascii_digit).fold(0, |n, digit| 10 * n + u64::from(digit - b'0'));
    include_str!("isn_ranges.txt").lines().map(|first| (number(first), first)).collect()
});

/// All thirteen digits: `ean13`, `isbn13`, `ismn13` and `issn13`.
pub(in crate::types) fn long(datum: &[u8], _: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    let stored = Cursor::new(datum).u64()?;
    let (body, check) = ((stored >> 1) / 10, ((stored >> 1) % 10) as u8);
    if body >= 1_000_000_000_000 {
        return malformed("a product number has more than 13 digits");
    }
    let (_, pattern) = RANGES[RANGES.partition_point(|&(first, _)| first <= body) - 1];
    let mut digits =
        digits::four((body / 100_000_000) as u32).into_iter().chain(digits::eight((body % 100_000_000) as u32));
    out.extend(pattern.bytes().filter_map(|mark| if mark == b'-' { Some(mark) } else { digits.next() }));
    out.extend_from_slice(&[b'-', b'0' + check]);
    out.extend((stored & 1 != 0).then_some(b'!'));
    Ok(())
}

/// The older, shorter forms, where a number has one: `isbn`, `ismn`, `issn` and `upc`.
pub(in crate::types) fn short(datum: &[u8], cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    let start = out.len();
    long(datum, cx, out)?;
    let text = &mut out[start..];
    let (check_at, mut kept) = (text.len() - 1 - usize::from(text.ends_with(b"!")), 4..text.len());
    match text {
        [b'9', b'7', b'8', b'-', ..] => text[check_at] = modulo_11(&text[4..], 9),
        [b'9', b'7', b'9', b'-', b'0', ..] => text[4] = b'M',
        [b'9', b'7', b'7', b'-', ..] => (text[12], kept.end) = (modulo_11(&text[4..], 7), 13),
        // After the only hyphen in the body come the check digit's own hyphen, and the check digit.
        [b'0', _, _, b'-', ..] => {
            text.copy_within(1..3, 2);
            (text[check_at - 1], kept) = (text[check_at], 2..check_at);
        }
        _ => kept.start = 0,
    }
    out.truncate(start + kept.end);
    out.drain(start..start + kept.start);
    Ok(())
}

/// The check digit for the first `count` digits of `text`.
fn modulo_11(text: &[u8], count: usize) -> u8 {
    let weighted = text.iter().filter(|byte| byte.is_ascii_digit()).zip((2..count + 2).rev());
    b"0X987654321"[weighted.map(|(digit, weight)| usize::from(digit - b'0') * weight).sum::<usize>() % 11]
}
