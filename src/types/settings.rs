//! The settings that shape values, parsed as `SET` parses them. None of them is in the log.

use smart_default::SmartDefault;

use super::money::Monetary;
use super::{Encoding, SettingError, Zone};

pub(crate) const NAMES: [&str; 10] = [
    "DateStyle",
    "TimeZone",
    "IntervalStyle",
    "extra_float_digits",
    "bytea_output",
    "lc_monetary",
    "search_path",
    "quote_all_identifiers",
    "client_encoding",
    "role",
];

/// The settings of the session that values are printed for.
///
/// The defaults are those of a `pg_recvlogical` session, whose search path is empty, in the zone UTC and the locale C.
#[derive(Debug, Clone, SmartDefault)]
pub struct Settings {
    #[default(DateStyle::Iso)]
    pub(super) date_style: DateStyle,
    #[default(DateOrder::Mdy)]
    pub(super) date_order: DateOrder,
    #[default(Zone::utc())]
    pub(super) zone: Zone,
    #[default(IntervalStyle::Postgres)]
    pub(super) interval_style: IntervalStyle,
    #[default(1)]
    pub(super) extra_float_digits: i8,
    #[default(true)]
    pub(super) bytea_hex: bool,
    pub(super) monetary: Monetary,
    pub(super) search_path: Vec<String>,
    pub(super) quote_all_identifiers: bool,
    pub(super) client_encoding: Option<Encoding>,
    /// What `$user` in the search path stands for.
    pub(super) role: Option<String>,
    /// Each that was set, by its name in lower case.
    pub(crate) given: std::collections::BTreeMap<String, String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum DateStyle {
    Iso,
    Sql,
    Postgres,
    German,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum DateOrder {
    Ymd,
    Dmy,
    Mdy,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum IntervalStyle {
    Postgres,
    PostgresVerbose,
    SqlStandard,
    Iso8601,
}

impl Settings {
    /// The zone of a time that is written without one. `None` if `TimeZone` is not set and this machine is not on UTC,
    /// since either may then be meant.
    pub(crate) fn input_zone(&self) -> Option<jiff::tz::TimeZone> {
        use jiff::tz::{Offset, TimeZone};
        let (own, now) = (TimeZone::system(), jiff::Timestamp::now());
        let is_utc = own.to_offset(now) == Offset::UTC && own.following(now).next().is_none();
        match &self.zone {
            _ if !is_utc && !self.given.contains_key("timezone") => None,
            Zone::Fixed(east, _) => Offset::from_seconds(*east).ok().map(TimeZone::fixed),
            Zone::Named(zone) | Zone::Rule(zone, _) => Some(zone.clone()),
        }
    }

    /// Changes one setting. The name is in any case, and the value is what `set_config` would take.
    ///
    /// The settings are `DateStyle`, `TimeZone`, `IntervalStyle`, `extra_float_digits`, `bytea_output`, `lc_monetary`,
    /// `search_path`, `quote_all_identifiers`, `client_encoding`, and `role` for what `$user` in the path stands for.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), SettingError> {
        self.given.insert(name.to_ascii_lowercase(), value.to_owned());
        let Some(name) = NAMES.into_iter().find(|known| known.eq_ignore_ascii_case(name)) else {
            return Err(SettingError::Unknown { name: name.into() });
        };
        let unquoted = value.strip_prefix('\'').and_then(|value| value.strip_suffix('\''));
        let applied = self.apply(name, unquoted.unwrap_or(value));
        applied.map_err(|remedy| SettingError::Invalid { name, value: value.into(), remedy })
    }

    fn apply(&mut self, name: &str, value: &str) -> Result<(), String> {
        let lower = value.to_ascii_lowercase();
        match name {
            "DateStyle" => {
                let remedy = "give one of ISO, SQL, Postgres and German, one of MDY, DMY and YMD, or one of each";
                (self.date_style, self.date_order) = self.parse_date_style(value).ok_or(remedy)?;
            }
            "TimeZone" => self.zone = Zone::parse(value)?,
            "IntervalStyle" => {
                self.interval_style = match lower.as_str() {
                    "postgres" => IntervalStyle::Postgres,
                    "postgres_verbose" => IntervalStyle::PostgresVerbose,
                    "sql_standard" => IntervalStyle::SqlStandard,
                    "iso_8601" => IntervalStyle::Iso8601,
                    _ => return Err("use postgres, postgres_verbose, sql_standard or iso_8601".into()),
                }
            }
            "extra_float_digits" => {
                let digits = value.trim().parse().ok().filter(|digits| (-15..=3).contains(digits));
                self.extra_float_digits = digits.ok_or("use a whole number from -15 to 3")?;
            }
            "bytea_output" if lower == "hex" || lower == "escape" => self.bytea_hex = lower == "hex",
            "bytea_output" => return Err("use hex or escape".into()),
            "lc_monetary" => self.monetary = Monetary::of_locale(value)?,
            "search_path" => self.search_path = identifiers(value).ok_or("list schemas with commas between them")?,
            "quote_all_identifiers" => self.quote_all_identifiers = boolean(&lower).ok_or("use on or off")?,
            "client_encoding" => {
                let encoding = Encoding::from_name(value).ok_or("use a name that PostgreSQL knows, such as UTF8")?;
                self.client_encoding = Some(encoding);
            }
            _ => self.role = (value != "none").then(|| value.into()),
        }
        Ok(())
    }

    /// What is not named stays as it is, except that German implies DMY.
    fn parse_date_style(&self, value: &str) -> Option<(DateStyle, DateOrder)> {
        fn once<T: PartialEq + Copy>(slot: &mut Option<T>, value: T) -> Option<()> {
            (*slot.get_or_insert(value) == value).then_some(())
        }
        let (mut style, mut order, mut otherwise) = (None, None, (self.date_style, self.date_order));
        for word in identifiers(value)? {
            match word.to_ascii_lowercase().as_str() {
                "iso" => once(&mut style, DateStyle::Iso)?,
                "sql" => once(&mut style, DateStyle::Sql)?,
                "german" => once(&mut style, DateStyle::German)?,
                "ymd" => once(&mut order, DateOrder::Ymd)?,
                "dmy" => once(&mut order, DateOrder::Dmy)?,
                "mdy" | "us" => once(&mut order, DateOrder::Mdy)?,
                "default" => otherwise = (DateStyle::Iso, DateOrder::Mdy),
                word if word.starts_with("postgres") => once(&mut style, DateStyle::Postgres)?,
                word if word.starts_with("euro") => once(&mut order, DateOrder::Dmy)?,
                word if word.starts_with("noneuro") => once(&mut order, DateOrder::Mdy)?,
                _ => return None,
            }
        }
        let implied = (style == Some(DateStyle::German)).then_some(DateOrder::Dmy);
        Some((style.unwrap_or(otherwise.0), order.or(implied).unwrap_or(otherwise.1)))
    }
}

/// As PostgreSQL reads a Boolean, any unique prefix will do.
pub(crate) fn boolean(lower: &str) -> Option<bool> {
    let abbreviates = |word: &str| !lower.is_empty() && word.starts_with(lower);
    match lower {
        "on" | "1" => Some(true),
        "of" | "off" | "0" => Some(false),
        _ if abbreviates("true") || abbreviates("yes") => Some(true),
        _ if abbreviates("false") || abbreviates("no") => Some(false),
        _ => None,
    }
}

/// Splits a list of identifiers at its commas, folding those that are not in double quotes to lower case.
pub(crate) fn identifiers(list: &str) -> Option<Vec<String>> {
    let (mut names, mut rest) = (Vec::new(), list.trim_ascii());
    while !rest.is_empty() {
        if !names.is_empty() {
            rest = rest.strip_prefix(',')?.trim_ascii_start();
        }
        let mut name = String::new();
        if rest.starts_with('"') {
            while let Some(quoted) = rest.strip_prefix('"') {
                let (part, after) = quoted.split_once('"')?;
                name.push_str(part);
                name.extend(after.starts_with('"').then_some('"'));
                rest = after;
            }
        } else {
            let end = rest.find(|c: char| c == ',' || c.is_ascii_whitespace()).unwrap_or(rest.len());
            name = Some(rest[..end].to_ascii_lowercase()).filter(|name| !name.is_empty())?;
            rest = &rest[end..];
        }
        names.push(name);
        rest = rest.trim_ascii_start();
    }
    Some(names)
}
