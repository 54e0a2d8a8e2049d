//! `interval` in each `IntervalStyle`. Its months, days and microseconds each have a sign of their own.

use super::{Context, IntervalStyle, Printed, datetime, digits};
use crate::base::{Cursor, Out};

struct Interval {
    years: i64,
    months: i64,
    days: i64,
    hours: i64,
    minutes: i64,
    /// The part of `time` that is less than a minute.
    micros: i64,
    time: i64,
}

pub(super) fn text(datum: &[u8], cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    let mut data = Cursor::new(datum);
    let (time, days, months) = (data.i64()?, data.i32()?, data.i32()?);
    let is_extreme = matches!((time, days, months), (i64::MIN, i32::MIN, i32::MIN) | (i64::MAX, i32::MAX, i32::MAX));
    if is_extreme && cx.session.major().since(17) {
        datetime::infinity(time < 0, out);
        return Ok(());
    }
    of_parts([months / 12, months % 12, days].map(i64::from), time, cx, out)
}

#[inline]
pub(super) fn of_parts([years, months, days]: [i64; 3], time: i64, cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    const MINUTE: i64 = 60_000_000;
    let interval = Interval {
        years,
        months,
        days,
        hours: time / (60 * MINUTE),
        minutes: time / MINUTE % 60,
        micros: time % MINUTE,
        time,
    };
    match cx.session.settings.interval_style {
        IntervalStyle::Postgres => interval.postgres(out),
        IntervalStyle::PostgresVerbose => interval.verbose(out),
        IntervalStyle::SqlStandard => interval.sql_standard(out),
        IntervalStyle::Iso8601 => interval.iso_8601(out),
    }
    Ok(())
}

#[inline]
fn quantity(count: i64, unit: &[u8], out: &mut Vec<u8>) {
    digits::signed(count, out);
    out.extend_from_slice(unit);
    if count != 1 {
        out.push(b's');
    }
}

fn seconds(micros: i64, out: &mut Vec<u8>) {
    out.extend((micros < 0).then_some(b'-'));
    digits::unsigned(micros.unsigned_abs() / 1_000_000, out);
    digits::micros((micros.unsigned_abs() % 1_000_000) as u32, out);
}

impl Interval {
    /// The sign of the first field that is not zero.
    fn leading_sign(&self) -> i64 {
        [self.years, self.months, self.days, self.time].into_iter().find(|&field| field != 0).map_or(0, i64::signum)
    }

    /// `:mm:ss.ffffff`, without a sign.
    fn after_hours(&self, out: &mut Vec<u8>) {
        let micros = self.micros.unsigned_abs() as u32;
        let ([m1, m2], [s1, s2]) = (digits::two(self.minutes.unsigned_abs() as u32), digits::two(micros / 1_000_000));
        out.extend_from_slice(&[b':', m1, m2, b':', s1, s2]);
        digits::micros(micros % 1_000_000, out);
    }

    fn postgres(&self, out: &mut Vec<u8>) {
        // A positive field shows its sign only after a negative one.
        let mut previous = 0;
        let mut separate = |field: i64, out: &mut Vec<u8>| {
            if previous != 0 {
                out.prefix(b" +", 1 + usize::from(previous < 0 && field > 0));
            }
            previous = field;
        };
        for (count, unit) in [(self.years, &b" year"[..]), (self.months, b" mon"), (self.days, b" day")] {
            if count != 0 {
                separate(count, out);
                quantity(count, unit, out);
            }
        }
        if self.time != 0 || self.leading_sign() == 0 {
            separate(self.time, out);
            out.extend((self.time < 0).then_some(b'-'));
            digits::padded(self.hours.unsigned_abs(), out);
            self.after_hours(out);
        }
    }

    fn verbose(&self, out: &mut Vec<u8>) {
        let sign = self.leading_sign();
        out.push(b'@');
        let counts = [self.years, self.months, self.days, self.hours, self.minutes];
        for (count, unit) in counts.into_iter().zip([" year", " mon", " day", " hour", " min"]) {
            if count != 0 {
                out.push(b' ');
                quantity(count * sign, unit.as_bytes(), out);
            }
        }
        if self.micros != 0 {
            out.push(b' ');
            seconds(self.micros * sign, out);
            out.extend_from_slice(if self.micros.abs() == 1_000_000 { b" sec" } else { b" secs" });
        }
        out.extend_from_slice(match sign {
            0 => b" 0",
            1 => b"",
            _ => b" ago",
        });
    }

    fn sql_standard(&self, out: &mut Vec<u8>) {
        let year_month = |out: &mut Vec<u8>| {
            digits::unsigned(self.years.unsigned_abs(), out);
            out.push(b'-');
            digits::unsigned(self.months.unsigned_abs(), out);
        };
        let (sign, months) = (self.leading_sign(), self.years + self.months);
        if sign == 0 {
            return out.push(b'0');
        }
        // The standard has one sign, and either years and months or days and time. Anything else shows three signs.
        let is_mixed = self.days.signum() * self.time.signum() < 0 || months != 0 && (self.days, self.time) != (0, 0);
        if is_mixed {
            let sign = |field: i64| if field < 0 { b'-' } else { b'+' };
            out.push(sign(months));
            year_month(out);
            out.extend_from_slice(&[b' ', sign(self.days)]);
            digits::unsigned(self.days.unsigned_abs(), out);
            out.extend_from_slice(&[b' ', sign(self.time)]);
        } else {
            out.extend((sign < 0).then_some(b'-'));
            if months != 0 {
                return year_month(out);
            }
            if self.days != 0 {
                digits::unsigned(self.days.unsigned_abs(), out);
                out.push(b' ');
            }
        }
        digits::unsigned(self.hours.unsigned_abs(), out);
        self.after_hours(out);
    }

    fn iso_8601(&self, out: &mut Vec<u8>) {
        if self.leading_sign() == 0 {
            return out.extend_from_slice(b"PT0S");
        }
        let fields = |fields: &[(i64, u8)], out: &mut Vec<u8>| {
            for &(count, unit) in fields.iter().filter(|(count, _)| *count != 0) {
                digits::signed(count, out);
                out.push(unit);
            }
        };
        out.push(b'P');
        fields(&[(self.years, b'Y'), (self.months, b'M'), (self.days, b'D')], out);
        out.extend((self.time != 0).then_some(b'T'));
        fields(&[(self.hours, b'H'), (self.minutes, b'M')], out);
        if self.micros != 0 {
            seconds(self.micros, out);
            out.push(b'S');
        }
    }
}
