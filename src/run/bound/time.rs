//! A time as people and PostgreSQL's log write it: a day, a time of day and a zone, each of which may be left out.
//!
//! Invariant: what could mean two moments is refused, with the choices. An undo from the wrong hour is worse than none.

use std::collections::BTreeSet;

use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::{self, Offset, TimeZone};
use jiff::{Span, Timestamp, ToSpan, ZonedDateTime};

/// `None` if it is no time at all. `text` has single spaces between its words.
pub(super) fn parse(text: &str, now: &ZonedDateTime) -> Option<Result<Timestamp, String>> {
    let lower = text.to_ascii_lowercase();
    if lower == "now" {
        return Some(Ok(now.timestamp()));
    }
    if let Some(span) = lower.strip_suffix("ago") {
        return Some(Ok(now.checked_sub(span.trim().parse::<Span>().ok()?).ok()?.timestamp()));
    }
    if let Ok(time) = text.parse().or_else(|_| text.parse::<ZonedDateTime>().map(|time| time.timestamp())) {
        return Some(Ok(time));
    }
    let (written, zone) = split_zone(text);
    let local_in = |zone: &TimeZone| local(written, zone.to_datetime(now.timestamp()).date());
    let zone = match find_zone(zone, local_in(now.time_zone())?, now) {
        Ok(zone) => zone,
        Err(problem) => return Some(Err(problem)),
    };
    let local = local_in(&zone)?;
    Some(match zone.to_ambiguous_timestamp(local).unambiguous() {
        Err(_) => Err(format!("{local} is ambiguous, because the clocks changed then; add the offset, such as +01")),
        Ok(time) if time > now.timestamp() && clock(written).is_some() => Err(format!(
            "{written} is ambiguous, because it has not come yet today; write \"yesterday {written}\" or \"today {written}\""
        )),
        Ok(time) => Ok(time),
    })
}

/// The zone is a last word that is no part of a time, or an offset that follows the time of day directly.
fn split_zone(text: &str) -> (&str, Option<&str>) {
    let is_zone = |word: &str| {
        word.starts_with(|first: char| first.is_alphabetic() || "+-".contains(first))
            && !["am", "pm", "noon"].contains(&&*word.to_ascii_lowercase())
    };
    let last_word = text.rfind(' ').filter(|space| is_zone(&text[space + 1..]));
    let offset = || text.find(':').and_then(|colon| Some(colon + text[colon..].find(['+', '-', 'Z'])?));
    match last_word.or_else(offset).map(|at| text.split_at(at)) {
        Some((written, zone)) => (written, Some(zone.trim_start())),
        None => (text, None),
    }
}

fn local(text: &str, today: Date) -> Option<DateTime> {
    if let Some(time) = clock(text) {
        return Some(today.to_datetime(time));
    }
    let after = |separator| text.split_once(separator).and_then(|(first, rest)| Some((first, clock(rest)?)));
    let (first, time) = after(' ').or_else(|| after('T')).unwrap_or((text, Time::midnight()));
    let date = match &*first.to_ascii_lowercase() {
        "today" => Some(today),
        "yesterday" => today.yesterday().ok(),
        "tomorrow" => today.tomorrow().ok(),
        // With a shorter year, the order of the numbers would be a guess.
        _ => Date::strptime("%Y-%m-%d", first).ok().filter(|date| date.year() >= 1000),
    };
    // The rest of ISO 8601, but for a zone in brackets, which that parser would ignore.
    date.map(|date| date.to_datetime(time)).or_else(|| text.parse().ok().filter(|_| !text.contains('[')))
}

fn clock(text: &str) -> Option<Time> {
    let forms = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p", "%I %p"];
    let text = if text.eq_ignore_ascii_case("noon") { "12:00" } else { text };
    forms.into_iter().find_map(|form| Time::strptime(form, text).ok())
}

fn find_zone(name: Option<&str>, local: DateTime, now: &ZonedDateTime) -> Result<TimeZone, String> {
    match name.map(|name| (name, DateTimeParser::new().parse_time_zone(name))) {
        None => Ok(now.time_zone().clone()),
        Some(("Z", _)) => Ok(TimeZone::UTC),
        // CET and the like are also zones with summer time, which is not what someone who writes them means.
        Some((name, Ok(zone))) if name.contains('/') || zone.following(now.timestamp()).next().is_none() => Ok(zone),
        Some((name, _)) => abbreviation(name, local, now.time_zone()).map(TimeZone::fixed),
    }
}

/// The offset that goes by `name` at `local`: in the user's own zone, or else in all that use the name.
fn abbreviation(name: &str, local: DateTime, own: &TimeZone) -> Result<Offset, String> {
    let offset_in = |zone: &TimeZone, local| {
        let time = zone.to_ambiguous_timestamp(local);
        let infos = [time.earlier(), time.later()].into_iter().flatten().map(|time| zone.to_offset_info(time));
        infos.filter(|info| info.abbreviation().eq_ignore_ascii_case(name)).map(|info| info.offset()).next()
    };
    if let Some(offset) = offset_in(own, local) {
        return Ok(offset);
    }
    let (mut offsets, mut in_summer) = (BTreeSet::new(), BTreeSet::new());
    // Manila has a PST too, which PostgreSQL does not go by either.
    let names = tz::db().available().filter(|zone| !zone.as_str().ends_with("Asia/Manila"));
    for zone in names.filter_map(|zone| TimeZone::get(zone.as_str()).ok()) {
        offsets.extend(offset_in(&zone, local));
        // People write CET all year round for Berlin's time, whereas a log that says so in July is from Algiers.
        if offset_in(&zone, local).is_none() && offset_in(&zone, local.saturating_sub(6.months())).is_some() {
            let info = zone.to_timestamp(local).map(|time| zone.to_offset_info(time));
            in_summer.extend(info.ok().filter(|info| info.dst().is_dst()).map(|info| info.offset()));
        }
    }
    let choices: Vec<_> = offsets.union(&in_summer).map(ToString::to_string).collect();
    match (offsets.first(), choices.len()) {
        (Some(&offset), 1) => Ok(offset),
        (Some(_), _) => {
            Err(format!("the zone {name:?} is ambiguous on that day; write {} for it", choices.join(" or ")))
        }
        (None, _) => Err(format!(
            "the zone {name:?} is unknown, or is not in use on that day; write an offset such as +01, or a name such as Europe/Oslo"
        )),
    }
}

#[cfg(any(test, fuzzing))]
mod tests {
    use super::*;
    use crate::base::fuzz::{fuzz, fuzzed};

    fn in_oslo(text: &str) -> Option<Result<String, String>> {
        parse(text, &"2026-07-01T12:00[Europe/Oslo]".parse().unwrap()).map(|time| time.map(|time| time.to_string()))
    }

    fuzzed!(typed: a_mistyped_time_is_read_or_refused);
    fn a_mistyped_time_is_read_or_refused() {
        let samples =
            ["2026-03-01 14:30:05.25+01", "2026-03-01 9:30 CET", "yesterday 14:30 Asia/Tokyo", "10 minutes ago"];
        fuzz(&samples, 3000, |_, text| {
            let text = String::from_utf8_lossy(text).split_whitespace().collect::<Vec<_>>().join(" ");
            in_oslo(&text).is_some_and(|time| time.is_ok())
        });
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
            ("yesterday 14:00", "2026-06-30T12:00:00Z"),
            ("yesterday noon", "2026-06-30T10:00:00Z"),
            ("Yesterday", "2026-06-29T22:00:00Z"),
            ("today 14:00", "2026-07-01T12:00:00Z"),
            ("tomorrow 2:30 pm UTC", "2026-07-02T14:30:00Z"),
            ("today 9:00 Pacific/Kiritimati", "2026-07-01T19:00:00Z"),
            ("9:11", "2026-07-01T07:11:00Z"),
            ("9am", "2026-07-01T07:00:00Z"),
            ("9:11:05.5Z", "2026-07-01T09:11:05.5Z"),
            ("2026-12-25 9:11", "2026-12-25T08:11:00Z"),
            ("2026-1-5T9:11-03:30", "2026-01-05T12:41:00Z"),
            ("20260601T1430", "2026-06-01T12:30:00Z"),
            ("2026-03-01T14:30[Asia/Tokyo]", "2026-03-01T05:30:00Z"),
            ("2025-12-25 09:11:02.123 CET", "2025-12-25T08:11:02.123Z"),
            ("2025-12-25 09:11:02.123 PST", "2025-12-25T17:11:02.123Z"),
            ("2025-07-25 09:11:02 EDT", "2025-07-25T13:11:02Z"),
            ("2025-07-25 09:11:02 BST", "2025-07-25T08:11:02Z"),
            ("2025-10-26 02:30 CEST", "2025-10-26T00:30:00Z"),
            ("2025-10-26 02:30 CET", "2025-10-26T01:30:00Z"),
            ("now", "2026-07-01T10:00:00Z"),
        ] {
            assert_eq!(in_oslo(text), Some(Ok(expected.into())), "{text}");
        }
    }

    #[test]
    fn an_ambiguous_time_is_refused() {
        for text in ["2026-10-25 02:30", "2026-03-29 02:30", "2026-07-01 10:00 CET", "2026-07-01 10:00 IST", "14:00"] {
            assert!(in_oslo(text).unwrap().unwrap_err().contains("ambiguous"), "{text}");
        }
        for text in ["01/02/2026", "last noon", "12345", "", "01-02-03", "25:00", "2026-02-30", "é:é-"] {
            assert_eq!(in_oslo(text), None, "{text}");
        }
    }
}
