//! An end of the range, as people write it.

mod time;

use std::str::FromStr;

use jiff::ZonedDateTime;

use crate::base::{Lsn, Timestamp};

/// An LSN, or a time, which stands for the first commit record with that time or a later one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, derive_more::From)]
#[non_exhaustive]
pub enum Bound {
    /// A position in the log.
    #[from]
    Lsn(Lsn),
    /// A moment.
    Time(Timestamp),
}

/// Reads `16/B374D848`, `2026-03-01 14:30:05+01`, `2026-03-01T14:30`, `2026-03-01 14:30 Europe/Oslo`, `2026-03-01`,
/// `2026-03-01 9:30 CET`, `yesterday 14:30`, `14:30`, `10 minutes ago` and `now`. A time that names no zone is in the
/// local one.
impl FromStr for Bound {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        if let Ok(lsn) = text.parse() {
            return Ok(Self::Lsn(lsn));
        }
        let time = time::parse(&text, &ZonedDateTime::now()).unwrap_or_else(|| {
            Err("it is neither an LSN, such as 16/B374D848, nor a time, such as \"2026-03-01 14:30:05+01\", \"yesterday 14:30\" or \"10 minutes ago\"".into())
        })?;
        Ok(Self::Time(Timestamp::from_unix_micros(time.as_microsecond())))
    }
}
