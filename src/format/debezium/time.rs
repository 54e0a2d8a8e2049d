//! Dates, times and intervals, from their text in the ISO and `postgres` styles and in UTC.

use std::io::Write;

use super::Unit;
use super::value::{parsed, split_at};
use crate::format::{integer, put};

const SECOND: i64 = 1_000_000;
const DAY: i64 = 86_400 * SECOND;
/// A twelfth of 365.25 days.
const MONTH: i64 = DAY * 1461 / 48;

impl Unit {
    fn count(self, micros: i64) -> i64 {
        if self == Self::Milli { micros.div_euclid(1000) } else { micros }
    }
}

/// `[-+]H[:MM[:SS[.ffffff]]]` in microseconds.
fn clock(text: &[u8]) -> Option<i64> {
    let (whole, fraction) = split_at(text.strip_prefix(b"-").unwrap_or(text), b'.');
    let mut micros = parsed::<i64>(fraction).unwrap_or(0) * 10_i64.pow(6_u32.checked_sub(fraction.len() as u32)?);
    for (part, unit) in whole.split(|&byte| byte == b':').zip([3600 * SECOND, 60 * SECOND, SECOND]) {
        micros = micros.checked_add(parsed::<i64>(part)?.checked_mul(unit)?)?;
    }
    Some(if text.starts_with(b"-") { -micros } else { micros })
}

/// A date or a timestamp, taken apart. The year 0 is 1 BC.
struct Civil<'a> {
    year: i64,
    /// `MM-DD`
    day: &'a [u8],
    /// Without the zone.
    time: &'a [u8],
}

impl<'a> Civil<'a> {
    fn parse(text: &'a [u8]) -> Option<Self> {
        let before_christ = text.strip_suffix(b" BC");
        let (date, time) = split_at(before_christ.unwrap_or(text), b' ');
        let (year, day) = split_at(date, b'-');
        let year = i64::from(parsed::<i32>(year)?);
        Some(Self { year: if before_christ.is_some() { 1 - year } else { year }, day, time: split_at(time, b'+').0 })
    }

    /// Since 1970.
    fn days(&self) -> Option<i64> {
        let (month, day) = split_at(self.day, b'-');
        let (month, day) = (i64::from(parsed::<u8>(month)?), i64::from(parsed::<u8>(day)?));
        // With March as the first month, the leap day comes last.
        let (year, month) = if month < 3 { (self.year - 1, month + 9) } else { (self.year, month - 3) };
        let leap_days = year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400);
        Some(365 * year + leap_days + (153 * month + 2) / 5 + day - 719_469)
    }
}

pub(super) fn date(text: &[u8]) -> Option<i64> {
    match text {
        b"infinity" => Some(i32::MAX.into()),
        b"-infinity" => Some(i32::MIN.into()),
        _ => Civil::parse(text)?.days(),
    }
}

pub(super) fn time(text: &[u8], unit: Unit) -> Option<i64> {
    Some(unit.count(clock(text)?))
}

pub(super) fn timestamp(text: &[u8], unit: Unit) -> Option<i64> {
    Some(unit.count(match text {
        // The JDBC driver's numbers for them.
        b"infinity" => 9_223_372_036_825_200_000,
        b"-infinity" => -9_223_372_036_832_400_000,
        _ => {
            let civil = Civil::parse(text)?;
            civil.days()?.checked_mul(DAY)?.checked_add(clock(civil.time)?)?
        }
    }))
}

pub(super) fn duration(text: &[u8]) -> Option<i64> {
    let (mut words, mut micros) = (text.split(|&byte| byte == b' '), 0_i64);
    while let Some(number) = words.next() {
        let part = match words.next().and_then(<[u8]>::first) {
            Some(b'y') => parsed::<i64>(number)?.checked_mul(12 * MONTH),
            Some(b'm') => parsed::<i64>(number)?.checked_mul(MONTH),
            Some(_) => parsed::<i64>(number)?.checked_mul(DAY),
            None => clock(number),
        };
        micros = micros.checked_add(part?)?;
    }
    Some(micros)
}

pub(super) fn zoned_time(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let (time, zone) = text.split_at(memchr::memchr2(b'+', b'-', text)?);
    let seconds = (clock(time)? - clock(zone)?).rem_euclid(DAY) / SECOND;
    write!(out, "\"{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60).ok()?;
    out.extend_from_slice(time.get(8..)?);
    out.extend_from_slice(b"Z\"");
    Some(())
}

pub(super) fn zoned_timestamp(text: &[u8], places: usize, out: &mut Vec<u8>) -> Option<()> {
    out.push(b'"');
    if text.ends_with(b"infinity") {
        out.extend_from_slice(text);
    } else {
        let Civil { year, day, time } = Civil::parse(text)?;
        match year {
            1000..=9999 => integer(year, out),
            0..1000 => write!(out, "{year:04}").ok()?,
            _ => write!(out, "{year:+05}").ok()?,
        }
        let (whole, fraction) = split_at(time, b'.');
        let point: &[u8] = if places + fraction.len() > 0 { b"." } else { b"" };
        let zeros = &b"000000"[..places.saturating_sub(fraction.len())];
        put([b"-", day, b"T", whole, point, fraction, zeros, b"Z"], out);
    }
    out.push(b'"');
    Some(())
}
