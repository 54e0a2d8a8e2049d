//! A newtype for each kind of number, so that one cannot be passed for another.

use std::fmt;
use std::str::FromStr;

use derive_more::Display;

use super::Out;

/// A byte position in the write-ahead log, written as `16/B374D848`.
#[derive(derive_more::Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[debug("{self}")]
pub struct Lsn(pub u64);

impl Lsn {
    /// Later than any real position.
    pub const MAX: Self = Self(u64::MAX);

    /// Appends the `16/B374D848` form, without the cost of `fmt`.
    pub(crate) fn write(self, out: &mut Vec<u8>) {
        let half = |half: u32, out: &mut Vec<u8>| {
            let count = (half | 1).ilog2() / 4 + 1;
            let half = half << (32 - 4 * count);
            let digits: [u8; 8] =
                std::array::from_fn(|place| b"0123456789ABCDEF"[(half >> (28 - 4 * place)) as usize & 15]);
            out.prefix(&digits, count as usize);
        };
        half((self.0 >> 32) as u32, out);
        out.push(b'/');
        half(self.0 as u32, out);
    }
}

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{:X}/{:X}", self.0 >> 32, self.0 as u32))
    }
}

impl FromStr for Lsn {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let half = |half: &str| u32::from_str_radix(half, 16).ok().filter(|_| !half.starts_with('+')).map(u64::from);
        text.trim()
            .split_once('/')
            .and_then(|(high, low)| Some(Self(half(high)? << 32 | half(low)?)))
            .ok_or_else(|| format!("{text:?} is not an LSN: write two hexadecimal numbers, as in 16/B374D848"))
    }
}

/// A 32-bit transaction id. Ids wrap around, so they have no total order: see [`Xid::precedes`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Display)]
pub struct Xid(pub u32);

impl Xid {
    /// The id of no transaction.
    pub const INVALID: Self = Self(0);

    /// False for the invalid, bootstrap and frozen ids.
    pub fn is_normal(self) -> bool {
        self.0 >= 3
    }

    /// Whether this id was assigned before `other`, allowing for wraparound.
    pub fn precedes(self, other: Self) -> bool {
        if self.is_normal() && other.is_normal() {
            self.0.wrapping_sub(other.0).cast_signed() < 0
        } else {
            self.0 < other.0
        }
    }
}

/// An object identifier.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
pub struct Oid(pub u32);

impl Oid {
    /// The identifier of no object.
    pub const INVALID: Self = Self(0);
    /// `FirstNormalObjectId`: everything below was made by initdb.
    pub(crate) const FIRST_NORMAL: Self = Self(16384);
    /// `FirstGenbkiObjectId`: everything below is in PostgreSQL's own source, and the same in every cluster.
    pub(crate) const FIRST_GENBKI: Self = Self(10_000);
    pub(crate) const PG_CATALOG: Self = Self(11);
}

/// A timeline id: each promotion or point-in-time recovery starts a new one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
pub struct Timeline(pub u32);

/// A moment as PostgreSQL counts it: microseconds since 2000-01-01 00:00 UTC.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(pub i64);

impl Timestamp {
    const UNIX_MICROS_AT_EPOCH: i64 = 946_684_800_000_000;

    pub(crate) fn now() -> Self {
        Self::from_unix_micros(jiff::Timestamp::now().as_microsecond())
    }

    /// From microseconds since 1970.
    pub fn from_unix_micros(micros: i64) -> Self {
        Self(micros.saturating_sub(Self::UNIX_MICROS_AT_EPOCH))
    }

    /// Microseconds since 1970.
    pub fn unix_micros(self) -> i64 {
        self.0.saturating_add(Self::UNIX_MICROS_AT_EPOCH)
    }
}

/// RFC 3339, in UTC.
impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match jiff::Timestamp::from_microsecond(self.unix_micros()) {
            Ok(time) => write!(f, "{time:.6}"),
            Err(_) => f.write_str(if self.0 < 0 { "-infinity" } else { "infinity" }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_lsn_reads_in_either_case_and_prints_in_upper() {
        for (text, printed) in [("16/b374D848", "16/B374D848"), ("0/0", "0/0"), ("00/0100", "0/100")] {
            let lsn: Lsn = text.parse().unwrap();
            let mut fast = Vec::new();
            lsn.write(&mut fast);
            assert_eq!((lsn.to_string().as_str(), fast.as_slice()), (printed, printed.as_bytes()));
        }
        for text in ["", "16", "1/", "1/+2", "1/100000000", "g/1"] {
            assert!(text.parse::<Lsn>().is_err(), "{text}");
        }
    }

    #[test]
    fn xids_keep_their_order_across_wraparound() {
        assert!(Xid(u32::MAX).precedes(Xid(3)));
        assert!(!Xid(3).precedes(Xid(u32::MAX)));
        assert!(Xid(2).precedes(Xid(u32::MAX)));
    }
}
