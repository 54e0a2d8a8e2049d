//! An end of the range, as people write it.

use std::str::FromStr;

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Span, ZonedDateTime};

use crate::base::{Lsn, Timestamp};

/// An LSN, or a time, which stands for the first commit record with that time or a later one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Bound {
    /// A position in the log.
    Lsn(Lsn),
    /// A moment.
    Time(Timestamp),
}

impl From<Lsn> for Bound {
    fn from(lsn: Lsn) -> Self {
        Self::Lsn(lsn)
    }
}

/// Reads `16/B374D848`, `2026-03-01 14:30:05+01`, `2026-03-01T14:30`, `2026-03-01 14:30 Europe/Oslo`, `2026-03-01`,
/// `10 minutes ago` and `now`. A time that names no zone is in the local one.
impl FromStr for Bound {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        if let Ok(lsn) = text.parse() {
            return Ok(Self::Lsn(lsn));
        }
        let time = parse_time(&text, &ZonedDateTime::now()).unwrap_or_else(|| {
            Err("it is neither an LSN, such as 16/B374D848, nor a time, such as \"2026-03-01 14:30:05+01\" or \"10 minutes ago\"".into())
        })?;
        Ok(Self::Time(Timestamp::from_unix_micros(time.as_microsecond())))
    }
}

fn parse_time(text: &str, now: &ZonedDateTime) -> Option<Result<jiff::Timestamp, String>> {
    let lower = text.to_ascii_lowercase();
    if lower == "now" {
        return Some(Ok(now.timestamp()));
    }
    if let Some(span) = lower.strip_suffix("ago") {
        return Some(Ok(now.checked_sub(span.trim().parse::<Span>().ok()?).ok()?.timestamp()));
    }
    if let Ok(time) = text.parse() {
        return Some(Ok(time));
    }
    let (local, zone) = match text.rsplit_once(' ') {
        _ if text.parse::<DateTime>().is_ok() => (text, now.time_zone().clone()),
        Some((local, offset)) if offset.starts_with(['+', '-', 'Z']) && !offset.contains('/') => {
            return format!("{}{offset}", local.trim_end()).parse().ok().map(Ok);
        }
        Some((local, name)) => match TimeZone::get(name) {
            // CET and the like are also zones with summer time, which is not what someone who writes them means.
            Ok(zone) if name.contains('/') || zone.following(now.timestamp()).next().is_none() => {
                (local.trim_end(), zone)
            }
            _ => {
                local.trim_end().parse::<DateTime>().ok()?;
                return Some(Err(format!(
                    "the zone {name:?} is unknown or ambiguous; write an offset such as +01, or a name such as Europe/Oslo"
                )));
            }
        },
        None => return None,
    };
    let local: DateTime = local.parse().ok()?;
    let ambiguous = |_| format!("{local} is ambiguous, because the clocks changed then; add the offset, such as +01");
    Some(zone.to_ambiguous_timestamp(local).unambiguous().map_err(ambiguous))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn in_oslo(text: &str) -> Option<Result<String, String>> {
        parse_time(text, &"2026-07-01T12:00[Europe/Oslo]".parse().unwrap())
            .map(|time| time.map(|time| time.to_string()))
    }

    #[test]
    fn times_read_as_people_write_them() {
        for (text, expected) in [
            ("2026-03-01 14:30:05.25+01", "2026-03-01T13:30:05.25Z"),
            ("2026-03-01T14:30:05Z", "2026-03-01T14:30:05Z"),
            ("2026-03-01 14:30:05 -0230", "2026-03-01T17:00:05Z"),
            ("2026-03-01 14:30 UTC", "2026-03-01T14:30:00Z"),
            ("2026-03-01 14:30 America/New_York", "2026-03-01T19:30:00Z"),
            ("2026-06-01T14:30", "2026-06-01T12:30:00Z"),
            ("2026-03-01", "2026-02-28T23:00:00Z"),
            ("10 minutes ago", "2026-07-01T09:50:00Z"),
            ("1h 30m AGO", "2026-07-01T08:30:00Z"),
            ("now", "2026-07-01T10:00:00Z"),
        ] {
            assert_eq!(in_oslo(text), Some(Ok(expected.into())), "{text}");
        }
    }

    #[test]
    fn an_ambiguous_time_is_refused() {
        for text in ["2026-10-25 02:30", "2026-03-29 02:30", "2026-07-01 10:00 CET", "2026-07-01 10:00 IST"] {
            assert!(in_oslo(text).unwrap().unwrap_err().contains("ambiguous"), "{text}");
        }
        for text in ["01/02/2026", "yesterday noon", "12345", ""] {
            assert_eq!(in_oslo(text), None, "{text}");
        }
    }
}
