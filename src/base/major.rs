//! PostgreSQL's major versions, and the table of where their structs differ.

use std::fmt;

/// A major version of PostgreSQL, such as 18. So that they keep their order, 9.4, 9.5 and 9.6 are 4, 5 and 6.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Major(pub u8);

/// For [`Major::since`].
pub(crate) const V9_5: u8 = 5;
pub(crate) const V9_6: u8 = 6;

/// A major's page magic, and the offsets of the members that move from one to the next.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Offsets {
    major: u8,
    /// `XLOG_PAGE_MAGIC`.
    pub magic: u16,
    /// In `CheckPoint`: `nextXid`, `time` and `oldestActiveXid`.
    pub checkpoint: [usize; 3],
    /// In `ControlFileData`: `checkPointCopy`, `minRecoveryPoint`, `blcksz`, `data_checksum_version` and `crc`.
    pub control: [usize; 5],
    /// In `xl_parameter_change`.
    pub wal_level: usize,
    /// In a row of `pg_attribute`: `attlen` and `attalign`.
    pub attribute: [usize; 2],
    /// In a row of `pg_database`: `datistemplate` and `dattablespace`.
    pub database: [usize; 2],
}

const fn row(
    (major, magic): (u8, u16),
    checkpoint: [usize; 3],
    control: [usize; 5],
    wal_level: usize,
    attribute: [usize; 2],
    database: [usize; 2],
) -> Offsets {
    Offsets { major, magic, checkpoint, control, wal_level, attribute, database }
}

#[rustfmt::skip]
const MAJORS: [Offsets; 13] = [
    row((4,  0xD07E), [24, 56, 64], [48, 128, 200, 236, 240], 16, [76, 94], [200, 220]),
    row((5,  0xD087), [24, 56, 72], [48, 136, 216, 252, 256], 16, [76, 94], [200, 220]),
    row((6,  0xD093), [24, 56, 72], [48, 136, 216, 252, 256], 16, [76, 94], [200, 220]),
    row((10, 0xD097), [24, 56, 72], [48, 136, 216, 252, 288], 16, [76, 94], [200, 220]),
    row((11, 0xD098), [24, 56, 72], [40, 128, 208, 244, 280], 16, [76, 94], [200, 220]),
    row((12, 0xD101), [24, 64, 80], [40, 136, 216, 252, 288], 20, [76, 94], [204, 224]),
    row((13, 0xD106), [24, 64, 80], [40, 136, 216, 252, 288], 20, [76, 94], [204, 224]),
    row((14, 0xD10D), [24, 64, 80], [40, 136, 216, 252, 288], 20, [76, 93], [204, 224]),
    row((15, 0xD110), [24, 64, 80], [40, 136, 216, 252, 288], 20, [76, 93], [77, 92]),
    row((16, 0xD113), [24, 64, 80], [40, 136, 216, 252, 288], 20, [72, 87], [77, 92]),
    row((17, 0xD116), [24, 64, 80], [40, 136, 216, 252, 288], 20, [72, 87], [77, 92]),
    row((18, 0xD118), [24, 64, 80], [40, 136, 216, 252, 292], 20, [72, 83], [77, 92]),
    row((19, 0xD122), [32, 72, 88], [40, 144, 224, 268, 308], 20, [72, 83], [77, 92]),
];

impl Major {
    /// From a version as PostgreSQL writes one: `9.6`, `9.6.3`, `18.1 (Debian)`, `19rc1`, or a number like `90603`.
    /// Anything else gives one that is not supported.
    pub(crate) fn of_version(version: &str) -> Self {
        let mut numbers = version.trim().split(|c: char| !c.is_ascii_digit()).map(|part| part.parse::<u32>().ok());
        let major = match [numbers.next().flatten(), numbers.next().flatten()] {
            [Some(9), Some(second @ ..=6)] => second,
            [Some(number @ 90_000..90_700), _] => number / 100 % 100,
            [Some(number @ 100_000..), _] => number / 10_000,
            [Some(major @ 10..), _] => major,
            _ => 0,
        };
        Self(major.try_into().unwrap_or_default())
    }

    pub(crate) fn of_magic(magic: u16) -> Option<Self> {
        MAJORS.iter().find(|row| row.magic == magic).map(|row| Self(row.major))
    }

    /// Whether walrow reads what it writes.
    pub(crate) fn is_supported(self) -> bool {
        self.offsets().major == self.0
    }

    /// Whether this is `major` or a later one.
    #[inline]
    pub(crate) fn since(self, major: u8) -> bool {
        self.0 >= major
    }

    /// For one that is not supported, those of the next that is.
    #[inline]
    pub(crate) fn offsets(self) -> &'static Offsets {
        MAJORS.iter().find(|row| row.major >= self.0).unwrap_or(&MAJORS[MAJORS.len() - 1])
    }

    /// From 19 a slot switches logical decoding on and off at run time, and a transaction that is running then goes on
    /// as it began. So a record that is logged for decoding no longer says that the next one will be.
    #[inline]
    pub(crate) fn records_show_level(self) -> bool {
        !self.since(19)
    }
}

impl fmt::Display for Major {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if (1..=V9_6).contains(&self.0) { write!(f, "9.{}", self.0) } else { self.0.fmt(f) }
    }
}

#[test]
fn a_version_is_read_in_each_of_its_spellings() {
    let shown = |version| Major::of_version(version).to_string();
    assert_eq!(["9.4\n", "9.6.3", "90603", "10.6", "100006"].map(shown), ["9.4", "9.6", "9.6", "10", "10"]);
    assert_eq!(["18.1 (Debian 18.1-1)", "19rc1", "190000"].map(shown), ["18", "19", "19"]);
    for version in ["9.3", "8.4", "5", "9", "20", "80400", "", "99999999999"] {
        assert!(!Major::of_version(version).is_supported(), "{version}");
    }
}
