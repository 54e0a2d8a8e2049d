//! The `TimeZone` setting: which offset and abbreviation hold at a moment. The calendar is `datetime`'s business.

use jiff::tz::TimeZone;

#[derive(Debug, Clone)]
pub(super) enum Zone {
    /// Seconds east of Greenwich, and the abbreviation.
    Fixed(i32, String),
    /// From the system's time zone database.
    Named(TimeZone),
    /// A POSIX rule, with its standard and summer abbreviations: PostgreSQL takes more of those than jiff does.
    Rule(TimeZone, [String; 2]),
}

impl Zone {
    pub fn utc() -> Self {
        Self::Fixed(0, "UTC".into())
    }

    /// Reads a zone's name, a POSIX specification, a number of hours east, or `INTERVAL '+05:30'`.
    pub fn parse(value: &str) -> Result<Self, String> {
        let upper = value.to_ascii_uppercase();
        let zone = if upper == "UTC" {
            Some(Self::utc())
        } else if let Some(interval) = upper.strip_prefix("INTERVAL") {
            interval_seconds(interval).and_then(Self::east)
        } else if let Ok(hours) = value.trim_start().parse::<f64>() {
            Self::east((hours * 3600.0) as i32).filter(|_| hours.is_finite())
        } else {
            let named = TimeZone::get(value).ok().filter(|zone| !zone.is_unknown());
            named.map(Self::Named).or_else(|| Self::posix(&upper))
        };
        zone.ok_or_else(|| {
            "use a name in this machine's time zone database (the tzdata package), such as Europe/Paris, \
             a POSIX rule, or a number of hours"
                .into()
        })
    }

    fn east(seconds: i32) -> Option<Self> {
        let mut name = Vec::new();
        // PostgreSQL names a zero offset +00 too.
        super::datetime::offset(seconds, &mut name);
        (seconds.unsigned_abs() < 168 * 3600).then(|| Self::Fixed(seconds, String::from_utf8_lossy(&name).into()))
    }

    fn posix(mut rest: &str) -> Option<Self> {
        let (standard, west) = (posix_name(&mut rest)?, clock(&mut rest)?);
        if rest.is_empty() {
            return (west % 60 == 0).then(|| Self::Fixed(-west, standard));
        }
        let summer = posix_name(&mut rest).filter(|name| !name.is_empty())?;
        let summer_west = if rest.is_empty() || rest.starts_with([',', ';']) { west - 3600 } else { clock(&mut rest)? };
        let rule = if rest.is_empty() { "M3.2.0,M11.1.0" } else { rest.strip_prefix([',', ';'])? };
        let [west, summer_west] = [west, summer_west].map(|seconds| {
            let (sign, size) = (if seconds < 0 { "-" } else { "" }, seconds.abs());
            format!("{sign}{}:{:02}:{:02}", size / 3600, size / 60 % 60, size % 60)
        });
        let zone = TimeZone::posix(&format!("STD{west}DST{summer_west},{rule}")).ok()?;
        Some(Self::Rule(zone, [standard, summer]))
    }

    /// Seconds east of Greenwich at `seconds` after 2000 began.
    #[inline]
    pub fn offset(&self, seconds: i64) -> i32 {
        match self {
            Self::Fixed(east, _) => *east,
            Self::Named(zone) | Self::Rule(zone, _) => zone.to_offset(moment(seconds)).seconds(),
        }
    }

    pub fn abbreviation(&self, seconds: i64, out: &mut Vec<u8>) {
        const MAXTZLEN: usize = 10;
        let mut append = |name: &str| out.extend(name.bytes().take(MAXTZLEN));
        match self {
            Self::Fixed(_, name) => append(name),
            Self::Named(zone) => append(zone.to_offset_info(moment(seconds)).abbreviation()),
            Self::Rule(zone, names) => append(&names[usize::from(zone.to_offset_info(moment(seconds)).dst().is_dst())]),
        }
    }
}

/// jiff ends with the year 9999. The calendar, and so every zone's last rule, repeats after 400 years.
fn moment(seconds: i64) -> jiff::Timestamp {
    const CYCLE: i64 = 146_097 * 86_400;
    const UNIX_AT_2000: i64 = 946_684_800;
    let seconds = if seconds > 2 * CYCLE { CYCLE + seconds % CYCLE } else { seconds };
    jiff::Timestamp::from_second(seconds + UNIX_AT_2000).unwrap_or(jiff::Timestamp::MIN)
}

fn posix_name(rest: &mut &str) -> Option<String> {
    let (name, after) = match rest.strip_prefix('<') {
        Some(quoted) => quoted.split_once('>')?,
        None => rest.split_at(rest.find(|c: char| c.is_ascii_digit() || ",+-".contains(c)).unwrap_or(rest.len())),
    };
    *rest = after;
    Some(name.into())
}

/// Takes `[+-]hh[:mm[:ss]]` off the front, as seconds.
fn clock(rest: &mut &str) -> Option<i32> {
    let sign = if rest.starts_with('-') { -1 } else { 1 };
    let text = rest.strip_prefix(['+', '-']).unwrap_or(rest);
    let (text, after) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != ':').unwrap_or(text.len()));
    let (mut seconds, mut units) = (0, [(3600, 167), (60, 59), (1, 60)].into_iter());
    for field in text.split(':') {
        let (unit, most) = units.next()?;
        seconds += unit * field.parse().ok().filter(|&n: &i32| n <= most)?;
    }
    *rest = after;
    Some(sign * seconds)
}

/// Reads `'+05:30'` or `'-3 hours'`, with any `HOUR TO MINUTE` after it.
fn interval_seconds(text: &str) -> Option<i32> {
    let (text, fields) = text.trim_start().strip_prefix('\'')?.split_once('\'')?;
    let mut rest = text.trim();
    let is_clock = rest.contains(':');
    let seconds = clock(&mut rest)?;
    let in_hours = |unit: &str| matches!(unit.trim(), "H" | "HOUR" | "HOURS" | "HOUR TO MINUTE");
    (in_hours(rest) || rest.is_empty() && (is_clock || in_hours(fields))).then_some(seconds)
}
