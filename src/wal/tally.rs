//! What stands in a summary for consecutive records of one transaction: how many rows they wrote to which files.

use crate::base::Malformed;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Written {
    Insert,
    Update,
    Delete,
    /// A write that changes no row.
    Other,
    SpeculativeInsert,
    Confirm,
    SuperDelete,
}

impl Written {
    const ALL: [Self; 7] = [
        Self::Insert,
        Self::Update,
        Self::Delete,
        Self::Other,
        Self::SpeculativeInsert,
        Self::Confirm,
        Self::SuperDelete,
    ];

    /// Whether it has to keep its place among the others.
    pub(super) fn is_ordered(self) -> bool {
        matches!(self, Self::SpeculativeInsert | Self::Confirm | Self::SuperDelete)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Count {
    /// An index into the summary's [`thinned`](super::Summary::thinned) files.
    pub file: u16,
    pub written: Written,
    /// False if the records were not written for logical decoding, and would say so.
    pub is_logical: bool,
    pub count: u16,
}

/// [`Count`]s, in the order of their first records.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Tally<'a>(&'a [[u8; Count::SIZE]]);

impl Count {
    pub(super) const SIZE: usize = 5;

    pub(super) fn to_bytes(self) -> [u8; Self::SIZE] {
        let ([a, b], [c, d]) = (self.file.to_le_bytes(), self.count.to_le_bytes());
        [a, b, c, d, (self.written as u8) << 1 | u8::from(self.is_logical)]
    }
}

impl<'a> Tally<'a> {
    pub(super) fn parse(main: &'a [u8]) -> Result<Self, Malformed> {
        match main.as_chunks() {
            (counts, []) => Ok(Self(counts)),
            _ => Err(Malformed::SHORT),
        }
    }

    #[inline]
    pub fn counts(self) -> impl Iterator<Item = Count> {
        self.0.iter().filter_map(|&[a, b, c, d, kind]| {
            let (file, count) = (u16::from_le_bytes([a, b]), u16::from_le_bytes([c, d]));
            Some(Count { file, written: *Written::ALL.get(usize::from(kind >> 1))?, is_logical: kind & 1 != 0, count })
        })
    }
}
