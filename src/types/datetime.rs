//! Dates, times and timestamps in each `DateStyle`. They count from 2000-01-01 in the proleptic Gregorian calendar.

use super::{Context, DateOrder, DateStyle, Printed, Settings, Zone, digits, malformed};
use crate::base::{Cursor, Out, VecWriter};

const MICROS: i64 = 1_000_000;
const DAY: i64 = 86_400;

#[derive(Clone, Copy)]
struct Date {
    /// Before or after Christ: never zero.
    year: u32,
    month: u32,
    day: u32,
    is_bc: bool,
}

impl Date {
    #[inline(always)]
    fn new(days: i64) -> Self {
        // Count from a 1 March before any `i32` date, so that nothing is negative and leap days end their years.
        const CYCLES: i64 = 15_000;
        let quarter_days = 4 * (days - 60 + CYCLES * 146_097) as u64 + 3;
        let (century, in_century) = (quarter_days / 146_097, (quarter_days % 146_097) as u32 | 3);
        let (in_year, year) = (in_century % 1461 / 4, 100 * century as i64 + i64::from(in_century / 1461));
        let month = (5 * in_year + 2) / 153;
        let year = year + i64::from(month >= 10) + 2000 - 400 * CYCLES;
        Self {
            year: if year > 0 { year } else { 1 - year } as u32,
            month: if month < 10 { month + 3 } else { month - 9 },
            day: in_year - (153 * month + 2) / 5 + 1,
            is_bc: year <= 0,
        }
    }

    #[inline(always)]
    fn year(self, out: &mut impl Out) {
        if self.year < 10_000 { out.put(&digits::four(self.year)) } else { digits::unsigned(self.year, out) }
    }

    #[inline(always)]
    fn iso(self, out: &mut impl Out) {
        let ([m1, m2], [d1, d2]) = (digits::two(self.month), digits::two(self.day));
        self.year(out);
        out.put(&[b'-', m1, m2, b'-', d1, d2]);
    }

    /// Without the era.
    fn styled(self, settings: &Settings, out: &mut Vec<u8>) {
        let day_first = settings.date_order == DateOrder::Dmy;
        let (separator, day_first) = match settings.date_style {
            DateStyle::Iso => return self.iso(out),
            DateStyle::Sql => (b'/', day_first),
            DateStyle::Postgres => (b'-', day_first),
            DateStyle::German => (b'.', true),
        };
        for field in if day_first { [self.day, self.month] } else { [self.month, self.day] } {
            out.put(&digits::two(field));
            out.push(separator);
        }
        self.year(out);
    }

    #[inline(always)]
    fn era(self, out: &mut impl Out) {
        if self.is_bc {
            out.extend_from_slice(b" BC");
        }
    }
}

/// A timestamp on a wall clock.
struct Local {
    days: i64,
    seconds: u32,
    micros: u32,
}

impl Local {
    #[inline(always)]
    fn new(time: i64, east: i32) -> Self {
        let seconds = time.div_euclid(MICROS) + i64::from(east);
        let micros = time.rem_euclid(MICROS) as u32;
        Self { days: seconds.div_euclid(DAY), seconds: seconds.rem_euclid(DAY) as u32, micros }
    }
}

#[inline(always)]
fn clock(seconds: u32, micros: u32, out: &mut impl Out) {
    let ([h1, h2], [m1, m2], [s1, s2]) =
        (digits::two(seconds / 3600), digits::two(seconds / 60 % 60), digits::two(seconds % 60));
    out.put(&[h1, h2, b':', m1, m2, b':', s1, s2]);
    digits::micros(micros, out);
}

/// `+hh`, and minutes and seconds where they are not zero.
#[inline(always)]
pub(super) fn offset(east: i32, out: &mut impl Out) {
    let seconds = east.unsigned_abs();
    out.push(if east < 0 { b'-' } else { b'+' });
    digits::padded((seconds / 3600).into(), out);
    if !seconds.is_multiple_of(3600) {
        let ([m1, m2], [s1, s2]) = (digits::two(seconds / 60 % 60), digits::two(seconds % 60));
        out.prefix(&[b':', m1, m2, b':', s1, s2], if seconds.is_multiple_of(60) { 3 } else { 6 });
    }
}

#[inline(always)]
pub(super) fn infinity(is_negative: bool, out: &mut impl Out) {
    out.extend_from_slice(if is_negative { &b"-infinity"[..] } else { b"infinity" });
}

#[inline]
fn iso(time: i64, east: Option<i32>, out: &mut Vec<u8>) {
    let out = &mut VecWriter::new(out);
    if time == i64::MIN || time == i64::MAX {
        return infinity(time < 0, out);
    }
    let local = Local::new(time, east.unwrap_or(0));
    let date = Date::new(local.days);
    date.iso(out);
    out.push(b' ');
    clock(local.seconds, local.micros, out);
    if let Some(east) = east {
        offset(east, out);
    }
    date.era(out);
}

#[inline]
pub(super) fn iso_in_zone(time: i64, zone: &Zone, out: &mut Vec<u8>) {
    iso(time, Some(zone.offset(time.div_euclid(MICROS))), out);
}

/// The styles other than ISO, which name the zone by its abbreviation.
fn traditional(time: i64, zone: Option<&Zone>, settings: &Settings, out: &mut Vec<u8>) {
    if time == i64::MIN || time == i64::MAX {
        return infinity(time < 0, out);
    }
    let seconds = time.div_euclid(MICROS);
    let local = Local::new(time, zone.map_or(0, |zone| zone.offset(seconds)));
    let date = Date::new(local.days);
    if settings.date_style == DateStyle::Postgres {
        let weekday = &b"SatSunMonTueWedThuFri"[3 * local.days.rem_euclid(7) as usize..][..3];
        let month = &b"JanFebMarAprMayJunJulAugSepOctNovDec"[3 * (date.month as usize - 1)..][..3];
        let day = &digits::two(date.day)[..];
        for field in if settings.date_order == DateOrder::Dmy { [weekday, day, month] } else { [weekday, month, day] } {
            out.extend_from_slice(field);
            out.push(b' ');
        }
        clock(local.seconds, local.micros, out);
        out.push(b' ');
        date.year(out);
    } else {
        date.styled(settings, out);
        out.push(b' ');
        clock(local.seconds, local.micros, out);
    }
    if let Some(zone) = zone {
        out.push(b' ');
        zone.abbreviation(seconds, out);
    }
    date.era(out);
}

pub(super) fn date(datum: &[u8], cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    match Cursor::new(datum).i32()? {
        days @ (i32::MIN | i32::MAX) => infinity(days < 0, out),
        days => {
            let date = Date::new(days.into());
            date.styled(&cx.session.settings, out);
            date.era(out);
        }
    }
    Ok(())
}

pub(super) fn time(datum: &[u8], _: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    let time = Cursor::new(datum).i64()?;
    // Old servers let a leap second carry a time past 24:00.
    if !(0..2 * DAY * MICROS).contains(&time) {
        return malformed("a time of day is out of range");
    }
    clock((time / MICROS) as u32, (time % MICROS) as u32, out);
    Ok(())
}

pub(super) fn timetz(datum: &[u8], cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    time(datum, cx, out)?;
    offset(Cursor::at(datum, 8)?.i32()?.wrapping_neg(), out);
    Ok(())
}

pub(super) fn timestamp(datum: &[u8], cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    let (time, settings) = (Cursor::new(datum).i64()?, &cx.session.settings);
    match settings.date_style {
        DateStyle::Iso => iso(time, None, out),
        _ => traditional(time, None, settings, out),
    }
    Ok(())
}

pub(super) fn timestamptz(datum: &[u8], cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    let (time, settings) = (Cursor::new(datum).i64()?, &cx.session.settings);
    match settings.date_style {
        DateStyle::Iso => iso_in_zone(time, &settings.zone, out),
        _ => traditional(time, Some(&settings.zone), settings, out),
    }
    Ok(())
}
