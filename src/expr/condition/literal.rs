//! The types that a condition compares, and their constants.
//!
//! Invariant: a constant has the value that the server would give it, or is refused. So fewer spellings are read here.

use jiff::civil::{Date, DateTime, Time, date};
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::TimeZone;

use crate::base::{Oid, Timestamp};
use crate::expr::{Decimal, Scalar};
use crate::types::boolean;

/// Numbers, and dates with times, come in the order in which one is cast to the next.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Sort {
    Integer,
    Numeric,
    Real,
    Double,
    Date,
    Timestamp,
    Timestamptz,
    Time,
    Boolean,
    Text,
    /// `character(n)`.
    Padded,
    Uuid,
    Enum(Oid),
}

/// Each with its types' OIDs and names. The first name is for messages.
const SORTS: [(Sort, &[u32], &[&str]); 12] = [
    (Sort::Integer, &[20, 21, 23], &["integer", "int", "bigint", "smallint", "int2", "int4", "int8"]),
    (Sort::Numeric, &[1700], &["numeric", "decimal"]),
    (Sort::Real, &[700], &["real", "float4"]),
    (Sort::Double, &[701], &["double precision", "float8", "float"]),
    (Sort::Date, &[1082], &["date"]),
    (Sort::Timestamp, &[1114], &["timestamp", "timestamp without time zone"]),
    (Sort::Timestamptz, &[1184], &["timestamptz", "timestamp with time zone"]),
    (Sort::Time, &[1083], &["time", "time without time zone"]),
    (Sort::Boolean, &[16], &["boolean", "bool"]),
    (Sort::Text, &[19, 25, 1043], &["text", "varchar"]),
    (Sort::Padded, &[1042], &["bpchar"]),
    (Sort::Uuid, &[2950], &["uuid"]),
];

const EPOCH: Date = date(2000, 1, 1);

impl Sort {
    pub fn of(Oid(oid): Oid) -> Option<Self> {
        SORTS.iter().find(|(_, oids, _)| oids.contains(&oid)).map(|(sort, ..)| *sort)
    }

    pub fn named(name: &str) -> Option<Self> {
        SORTS.iter().find(|(.., names)| names.contains(&name)).map(|(sort, ..)| *sort)
    }

    pub fn name(self) -> &'static str {
        SORTS.iter().find(|(sort, ..)| *sort == self).map_or("enum", |(.., names)| names[0])
    }

    /// What both are cast to.
    pub fn common(self, other: Self) -> Option<Self> {
        let families = [Self::Integer..=Self::Double, Self::Date..=Self::Timestamptz];
        let are_akin = self == other || families.iter().any(|it| it.contains(&self) && it.contains(&other));
        are_akin.then_some(self.max(other))
    }

    /// A constant of any but text and enums. `zone` is that of a `timestamptz` that names none.
    pub fn read(self, written: &str, zone: Option<&TimeZone>) -> Result<Scalar<'static>, String> {
        let text = written.trim();
        let lower = text.to_ascii_lowercase();
        let is_infinite = ["infinity", "+infinity", "-infinity"].contains(&&*lower);
        let extreme = |least: i64, most: i64| Scalar::Int(if lower.starts_with('-') { least } else { most });
        // The server refuses a number that is too large for its type, or too small.
        let is_in_range = |number: &f64| {
            let mut mantissa = lower.bytes().take_while(|&byte| byte != b'e');
            number.is_finite() && *number != 0.0 || !mantissa.any(|byte| (b'1'..=b'9').contains(&byte))
        };
        let micros = |time: DateTime| time.duration_since(EPOCH.into()).as_micros() as i64;
        let value = match self {
            Self::Integer => text.parse().ok().map(Scalar::Int),
            Self::Numeric => Decimal::from_literal(&lower).map(Scalar::from),
            Self::Real => text.parse::<f32>().ok().map(f64::from).filter(is_in_range).map(Scalar::Float),
            Self::Double => text.parse().ok().filter(is_in_range).map(Scalar::Float),
            Self::Boolean => boolean(&lower).map(Scalar::Bool),
            Self::Uuid => {
                let digits = text.strip_prefix('{').and_then(|it| it.strip_suffix('}')).unwrap_or(text);
                hex::decode(digits.replace('-', "")).ok().filter(|bytes| bytes.len() == 16).map(Scalar::from)
            }
            Self::Time => clock(text).map(|time| Scalar::Int(micros(EPOCH.to_datetime(time)))),
            Self::Date if is_infinite => Some(extreme(i32::MIN.into(), i32::MAX.into())),
            Self::Timestamp | Self::Timestamptz if is_infinite => Some(extreme(i64::MIN, i64::MAX)),
            // These two pass over what they have no room for.
            Self::Date => moment(text).map(|(time, _)| Scalar::Int(time.date().duration_since(EPOCH).as_hours() / 24)),
            Self::Timestamp => moment(text).map(|(time, _)| Scalar::Int(micros(time))),
            Self::Timestamptz => match moment(text).map(|(time, own)| (time, own.or(zone.cloned()))) {
                Some((_, None)) => {
                    return Err(format!(
                        "has the time '{written}', which may be local or UTC; add an offset, as in +01"
                    ));
                }
                // Where the clocks change, the server takes the later moment too.
                Some((time, Some(zone))) => zone.to_ambiguous_timestamp(time).later().ok(),
                None => None,
            }
            .map(|time| Scalar::Int(Timestamp::from_unix_micros(time.as_microsecond()).0)),
            Self::Text | Self::Padded | Self::Enum(_) => None,
        };
        let example = match self {
            Self::Date | Self::Timestamp | Self::Timestamptz => {
                "; write it as in '2026-12-25' or '2026-12-25 14:02:30+01'"
            }
            Self::Time => "; write it as in '14:02:30'",
            _ => "",
        };
        value.ok_or_else(|| format!("has '{written}', which walrow does not read as {}{example}", self.name()))
    }
}

/// The server would round what is finer than a microsecond, and carry a 60th second over.
fn clock(text: &str) -> Option<Time> {
    let time = ["%H:%M:%S%.f", "%H:%M"].into_iter().find_map(|form| Time::strptime(form, text).ok());
    time.filter(|time| time.nanosecond() == 0 && !text.contains(":60"))
}

/// A day in ISO's order, perhaps with a time of day, and after that perhaps a zone.
fn moment(text: &str) -> Option<(DateTime, Option<TimeZone>)> {
    let (day, rest) = text.split_once([' ', 'T', 't']).unwrap_or((text, "0:00"));
    // With a shorter year, the order of the numbers would be a guess.
    let day = Date::strptime("%Y-%m-%d", day).ok().filter(|it| it.year() > 0 && day.find('-') == Some(4))?;
    let rest = rest.trim_start();
    let (time, zone) = rest.split_at(rest.find(|char: char| !"0123456789:.".contains(char)).unwrap_or(rest.len()));
    let zone = match zone.trim() {
        "" => None,
        name if ["z", "utc", "gmt"].contains(&&*name.to_ascii_lowercase()) => Some(TimeZone::UTC),
        // What an abbreviation means depends on the server's settings.
        name if name.starts_with(['+', '-']) || name.contains('/') => {
            Some(DateTimeParser::new().parse_time_zone(name).ok()?)
        }
        _ => return None,
    };
    Some((day.to_datetime(clock(time)?), zone))
}
