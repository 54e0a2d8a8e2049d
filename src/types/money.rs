//! `money`, laid out by the conventions of `lc_monetary`.

use std::process::Command;

use super::{Context, Encoding, Printed, digits};
use crate::base::Cursor;

/// The monetary fields of C's `lconv`, with PostgreSQL's substitutes for the empty ones.
#[derive(Debug, Clone)]
pub(super) struct Monetary {
    /// The encoding of the strings.
    pub encoding: Encoding,
    fraction_digits: usize,
    group: usize,
    point: u8,
    pub thousands: Vec<u8>,
    pub currency: Vec<u8>,
    /// For amounts from zero up, and for those below.
    pub layouts: [Layout; 2],
}

#[derive(Debug, Clone)]
pub(super) struct Layout {
    pub sign: Vec<u8>,
    /// `s` stands for the sign, `c` for the currency and `v` for the digits.
    pattern: String,
}

impl Default for Monetary {
    fn default() -> Self {
        Self::from_fields(Encoding::UTF8, |_| &[])
    }
}

impl Monetary {
    /// Asks the system's `locale` program, which leaves the locale of this process alone.
    pub fn of_locale(name: &str) -> Result<Self, String> {
        if matches!(name.to_ascii_uppercase().as_str(), "" | "C" | "POSIX" | "C.UTF8" | "C.UTF-8") {
            return Ok(Self::default());
        }
        let answer = Command::new("locale").args(["-k", "LC_MONETARY", "charmap"]).env("LC_ALL", name).output();
        let answer = answer.map_err(|error| format!("install the `locale` program, which did not run: {error}"))?;
        // Given a locale that it lacks, the program only warns, and answers for C.
        if !answer.status.success() || !answer.stderr.is_empty() {
            return Err("install that locale on this machine; `locale -a` lists the ones that it has".into());
        }
        let field = |key: &str| {
            let mut lines = answer.stdout.split(|&byte| byte == b'\n');
            let value = lines.find_map(|line| line.strip_prefix(key.as_bytes())?.strip_prefix(b"="));
            let value = value.unwrap_or_default();
            value.strip_prefix(b"\"").and_then(|value| value.strip_suffix(b"\"")).unwrap_or(value)
        };
        let charmap = String::from_utf8_lossy(field("charmap")).replace("CP", "WIN");
        Ok(Self::from_fields(Encoding::from_name(&charmap).unwrap_or(Encoding::SQL_ASCII), field))
    }

    fn from_fields<'a>(encoding: Encoding, field: impl Fn(&str) -> &'a [u8]) -> Self {
        let number = |key: &str| String::from_utf8_lossy(field(key)).split(';').next()?.parse::<usize>().ok();
        let text = |key, empty: &[u8]| if field(key).is_empty() { empty.to_vec() } else { field(key).to_vec() };
        let layout = |side: &str, sign| {
            let [place, precedes, space] =
                ["sign_posn", "cs_precedes", "sep_by_space"].map(|key| number(&format!("{side}_{key}")));
            // `1` and `2` mark where a space goes for that `sep_by_space`.
            let patterns = match place {
                Some(0) => ["(c1v)", "(v1c)"],
                Some(2) => ["c1v2s", "v1c2s"],
                Some(3) => ["s2c1v", "v1s2c"],
                Some(4) => ["c2s1v", "v1c2s"],
                _ => ["s2c1v", "s2v1c"],
            };
            let marks = patterns[usize::from(precedes == Some(0))].chars();
            let pattern = marks.filter_map(|mark| match mark.to_digit(10) {
                Some(digit) => (space == Some(digit as usize)).then_some(' '),
                None => Some(mark),
            });
            Layout { sign, pattern: pattern.collect() }
        };
        let point = if let [point] = field("mon_decimal_point") { *point } else { b'.' };
        Self {
            encoding,
            fraction_digits: number("frac_digits").filter(|&digits| digits <= 10).unwrap_or(2),
            group: number("mon_grouping").filter(|size| (1..=6).contains(size)).unwrap_or(3),
            point,
            thousands: text("mon_thousands_sep", if point == b',' { b"." } else { b"," }),
            currency: text("currency_symbol", b"$"),
            layouts: [layout("p", text("positive_sign", b"")), layout("n", text("negative_sign", b"-"))],
        }
    }

    fn amount(&self, units: u64, out: &mut Vec<u8>) {
        let places = (units.checked_ilog10().unwrap_or(0) as usize).max(self.fraction_digits);
        for place in (0..=places).rev() {
            digits::unsigned(units / 10_u64.pow(place as u32) % 10, out);
            match place.checked_sub(self.fraction_digits) {
                Some(0) if place > 0 => out.push(self.point),
                Some(whole) if whole > 0 && whole % self.group == 0 => out.extend_from_slice(&self.thousands),
                _ => {}
            }
        }
    }
}

pub(super) fn text(datum: &[u8], cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    let (units, monetary) = (Cursor::new(datum).i64()?, &cx.session.settings.monetary);
    let layout = &monetary.layouts[usize::from(units < 0)];
    for mark in layout.pattern.bytes() {
        match mark {
            b's' => out.extend_from_slice(&layout.sign),
            b'c' => out.extend_from_slice(&monetary.currency),
            b'v' => monetary.amount(units.unsigned_abs(), out),
            _ => out.push(mark),
        }
    }
    Ok(())
}
