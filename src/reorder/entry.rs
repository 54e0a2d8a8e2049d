//! One queued change, and its bytes: the same in memory, on disk and in a batch for a worker.

use crate::base::{Cursor, Lsn, Oid, Out, VecWriter, Xid};
use crate::tuple::Tuple;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum EntryKind {
    Insert,
    Update,
    Delete,
    /// Counts only once it is confirmed.
    SpeculativeInsert,
    Confirm,
    SuperDelete,
    /// `new` is the array of OIDs.
    Truncate,
    /// `new` is the content and `old` the prefix. `file` holds the distance to the end of the record.
    Message,
    /// `new` is the array of messages.
    Invalidations,
    /// The definition of the table whose OID is in `file` may have changed.
    TableTouched,
    /// The same for a schema.
    SchemaTouched,
    /// The table whose OID is in `tablespace` was given this file. At `wal_level=replica`, a TRUNCATE shows only as this
    FileAssigned,
    /// or, if the file is new in the transaction, as this.
    FileEmptied,
    /// The relation whose OID is in `file` was locked exclusively.
    Locked,
}

impl EntryKind {
    /// Whether it has a file and tuples.
    #[inline]
    pub fn is_row(self) -> bool {
        matches!(self, Self::Insert | Self::Update | Self::Delete | Self::SpeculativeInsert)
    }
}

const KINDS: [EntryKind; 14] = {
    use EntryKind::*;
    [
        Insert,
        Update,
        Delete,
        SpeculativeInsert,
        Confirm,
        SuperDelete,
        Truncate,
        Message,
        Invalidations,
        TableTouched,
        SchemaTouched,
        FileAssigned,
        FileEmptied,
        Locked,
    ]
};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Flags(u8);

impl Flags {
    pub const NONE: Self = Self(0);
    /// More rows of the same COPY batch follow, and the TOAST chunks so far may be theirs.
    pub const MID_BATCH: Self = Self(1);
    /// `old` is the tuple as it was stored, rather than the logged replica identity.
    pub const OLD_FROM_PAGE: Self = Self(2);
    /// The stored tuple was wanted, but its page is not known.
    pub const OLD_LOST: Self = Self(4);
    /// The record was not written for logical decoding, so it has no replica identity even if the table has one.
    pub const PHYSICAL: Self = Self(8);
    /// `old` was logged under REPLICA IDENTITY FULL.
    pub const OLD_IS_WHOLE: Self = Self(64);
    pub const CASCADE: Self = Self(16);
    pub const RESTART_IDENTITY: Self = Self(32);

    #[inline]
    pub fn with(self, flag: Self, is_set: bool) -> Self {
        Self(self.0 | if is_set { flag.0 } else { 0 })
    }

    #[inline]
    pub fn has(self, flag: Self) -> bool {
        self.0 & flag.0 != 0
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Entry<'a> {
    pub kind: EntryKind,
    pub flags: Flags,
    /// Which of its record's rows this is.
    pub index: u32,
    pub lsn: Lsn,
    /// The subtransaction.
    pub xid: Xid,
    pub tablespace: Oid,
    pub file: Oid,
    /// Tuples; empty for none.
    pub new: &'a [u8],
    pub old: &'a [u8],
}

impl<'a> Entry<'a> {
    const HEADER: usize = 34;

    #[inline]
    pub fn new(kind: EntryKind, lsn: Lsn, xid: Xid) -> Self {
        Self {
            kind,
            flags: Flags::NONE,
            index: 0,
            lsn,
            xid,
            tablespace: Oid::INVALID,
            file: Oid::INVALID,
            new: &[],
            old: &[],
        }
    }

    /// Whether the old row is from a page, and points to out-of-line values.
    #[inline]
    pub fn has_stored_values(&self) -> bool {
        self.flags.has(Flags::OLD_FROM_PAGE) && Tuple(self.old).has_external()
    }

    #[inline]
    pub fn size(&self) -> usize {
        Self::HEADER + self.new.len() + self.old.len()
    }

    #[inline(always)]
    pub fn write(&self, out: &mut Vec<u8>) {
        let pair = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
        let words = [
            pair(self.new.len() as u32, self.old.len() as u32),
            self.lsn.0,
            pair(self.tablespace.0, self.file.0),
            pair(self.xid.0, self.index),
        ];
        let out = &mut VecWriter::new(out);
        for word in words {
            out.put(&word.to_le_bytes());
        }
        out.put(&[self.kind as u8, self.flags.0]);
        out.extend_from_slice(self.new);
        if !self.old.is_empty() {
            out.extend_from_slice(self.old);
        }
    }

    /// Takes the first entry off `bytes`; `None` if there is no whole one.
    #[inline(always)]
    pub fn read(bytes: &mut &'a [u8]) -> Option<Self> {
        let mut data = Cursor::new(bytes);
        let mut header = Cursor::new(data.take(Self::HEADER).ok()?);
        let (new_len, old_len, lsn) = (header.u32().ok()?, header.u32().ok()?, Lsn(header.u64().ok()?));
        let (tablespace, file, xid) = (Oid(header.u32().ok()?), Oid(header.u32().ok()?), Xid(header.u32().ok()?));
        let (index, [kind, flags]) = (header.u32().ok()?, header.array().ok()?);
        let (kind, flags) = (*KINDS.get(usize::from(kind))?, Flags(flags));
        let (new, old) = (data.take(new_len as usize).ok()?, data.take(old_len as usize).ok()?);
        *bytes = data.rest();
        Some(Self { kind, flags, index, lsn, xid, tablespace, file, new, old })
    }

    #[inline]
    pub fn all(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(
            #[inline(always)]
            move || Self::read(&mut bytes),
        )
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_kind_is_at_its_own_number() {
        assert!(super::KINDS.iter().enumerate().all(|(number, kind)| *kind as usize == number));
    }
}
