//! One queued change, and its bytes: the same in memory, on disk and in a batch for a worker.

use crate::base::{Cursor, Lsn, Oid, Out, VecWriter, Xid};
use crate::tuple::Tuple;
use crate::wal::{Invalidations, Locator, Tid};

#[derive(Debug, Clone, Copy)]
pub(crate) enum Entry<'a> {
    Row(RowEntry<'a>),
    Marker(Marker<'a>),
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct RowEntry<'a> {
    pub kind: RowKind,
    pub flags: Flags,
    /// Which of its record's rows this is.
    pub index: u32,
    pub lsn: Lsn,
    /// The subtransaction.
    pub xid: Xid,
    pub file: Locator,
    /// Tuples; empty for none.
    pub new: &'a [u8],
    pub old: &'a [u8],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum RowKind {
    Insert,
    Update,
    Delete,
    /// Counts only once it is confirmed.
    SpeculativeInsert,
}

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
    pub const OLD_IS_WHOLE: Self = Self(16);
    /// It is deleted on its way to another partition.
    pub const MOVED: Self = Self(32);

    #[inline]
    pub fn with(self, flag: Self, is_set: bool) -> Self {
        Self(self.0 | if is_set { flag.0 } else { 0 })
    }

    #[inline]
    pub fn has(self, flag: Self) -> bool {
        self.0 & flag.0 != 0
    }
}

/// Anything but a row.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Marker<'a> {
    pub lsn: Lsn,
    pub xid: Xid,
    pub database: Oid,
    pub kind: MarkerKind<'a>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum MarkerKind<'a> {
    /// The speculative insert stands,
    Confirm,
    /// or is taken back.
    SuperDelete,
    /// `relations` is an array of OIDs.
    Truncate {
        relations: &'a [u8],
        cascade: bool,
        restart_identity: bool,
    },
    /// `end` is that of the record.
    Message {
        end: Lsn,
        prefix: &'a [u8],
        content: &'a [u8],
    },
    Invalidations(Invalidations<'a>),
    /// The table's definition may have changed.
    TableTouched(Oid),
    SchemaTouched(Oid),
    TypeTouched(Oid),
    /// Where the next row's old and new tuples are.
    Tids([Tid; 2]),
    /// The table was given a new file. If the log is not logical, a TRUNCATE shows only as this
    FileAssigned {
        table: Oid,
        number: Oid,
        logs_truncates: bool,
    },
    /// or, if the file is new in the transaction, as this.
    FileEmptied {
        tablespace: Oid,
        number: Oid,
        logs_truncates: bool,
    },
    /// The relation was locked exclusively.
    Locked(Oid),
}

/// What every entry is written as, before a payload in two parts.
struct Header {
    lsn: Lsn,
    xid: Xid,
    /// A marker keeps its own two numbers in the place of the tablespace and the file number.
    file: Locator,
    /// A row's index, unless the payload has two parts: then the length of the first.
    extra: u32,
    /// A [`RowKind`], or a higher number for a marker.
    tag: u8,
    flags: u8,
}

impl Header {
    const SIZE: usize = 34;

    #[inline(always)]
    fn write(self, [first, second]: [&[u8]; 2], out: &mut Vec<u8>) {
        let pair = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
        let words = [
            pair((first.len() + second.len()) as u32, self.extra),
            self.lsn.0,
            pair(self.file.tablespace.0, self.file.number.0),
            pair(self.file.database.0, self.xid.0),
        ];
        let out = &mut VecWriter::new(out);
        for word in words {
            out.put(&word.to_le_bytes());
        }
        out.put(&[self.tag, self.flags]);
        out.extend_from_slice(first);
        if !second.is_empty() {
            out.extend_from_slice(second);
        }
    }

    /// With the payload, and what follows that.
    #[inline(always)]
    fn read(bytes: &[u8]) -> Option<(Self, &[u8], &[u8])> {
        let (header, rest) = bytes.split_first_chunk::<{ Self::SIZE }>()?;
        let mut data = Cursor::new(header);
        let (len, extra, lsn) = (data.u32().ok()?, data.u32().ok()?, Lsn(data.u64().ok()?));
        let (tablespace, number, database) = (Oid(data.u32().ok()?), Oid(data.u32().ok()?), Oid(data.u32().ok()?));
        let (xid, [tag, flags]) = (Xid(data.u32().ok()?), data.array().ok()?);
        let (payload, rest) = rest.split_at_checked(len as usize)?;
        Some((Self { lsn, xid, file: Locator { tablespace, database, number }, extra, tag, flags }, payload, rest))
    }
}

impl<'a> RowEntry<'a> {
    #[inline]
    pub fn new(kind: RowKind, lsn: Lsn, xid: Xid, file: Locator) -> Self {
        Self { kind, flags: Flags::NONE, index: 0, lsn, xid, file, new: &[], old: &[] }
    }

    /// Whether the old row is from a page, and points to out-of-line values.
    #[inline]
    pub fn has_stored_values(&self) -> bool {
        self.flags.has(Flags::OLD_FROM_PAGE) && Tuple(self.old).has_external()
    }

    #[inline]
    pub fn size(&self) -> usize {
        Header::SIZE + self.new.len() + self.old.len()
    }

    #[inline(always)]
    pub fn write(&self, out: &mut Vec<u8>) {
        let &Self { kind, flags, index, lsn, xid, file, new, old } = self;
        let extra = if kind == RowKind::Update { new.len() as u32 } else { index };
        Header { lsn, xid, file, extra, tag: kind as u8, flags: flags.0 }.write([new, old], out);
    }

    /// Takes the first entry off `bytes`, if it is a row.
    #[inline(always)]
    pub fn read(bytes: &mut &'a [u8]) -> Option<Self> {
        let (Header { lsn, xid, file, extra, tag, flags }, payload, rest) = Header::read(bytes)?;
        let (kind, index, new_len) = match tag {
            0 => (RowKind::Insert, extra, payload.len()),
            1 => (RowKind::Update, 0, extra as usize),
            2 => (RowKind::Delete, extra, 0),
            3 => (RowKind::SpeculativeInsert, extra, payload.len()),
            _ => return None,
        };
        let (new, old) = payload.split_at_checked(new_len)?;
        *bytes = rest;
        Some(Self { kind, flags: Flags(flags), index, lsn, xid, file, new, old })
    }

    /// The rows that `bytes` begins with.
    #[inline]
    pub fn all(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(
            #[inline(always)]
            move || Self::read(&mut bytes),
        )
    }
}

impl<'a> Marker<'a> {
    pub fn write(&self, out: &mut Vec<u8>) {
        use MarkerKind::*;
        let (&Self { lsn, xid, database, kind }, none, empty) = (self, Oid::INVALID, &[][..]);
        let offsets;
        let (tag, [tablespace, number], flags, payload) = match kind {
            Confirm => (4, [none; 2], 0, [empty; 2]),
            SuperDelete => (5, [none; 2], 0, [empty; 2]),
            Truncate { relations, cascade, restart_identity } => {
                (6, [none; 2], u8::from(cascade) | u8::from(restart_identity) << 1, [relations, empty])
            }
            Message { end, prefix, content } => (7, [none, Oid((end.0 - lsn.0) as u32)], 0, [prefix, content]),
            Invalidations(messages) => (8, [none; 2], 0, [messages.0, empty]),
            TableTouched(oid) => (9, [none, oid], 0, [empty; 2]),
            SchemaTouched(oid) => (10, [none, oid], 0, [empty; 2]),
            FileAssigned { table, number, logs_truncates } => (11, [table, number], logs_truncates.into(), [empty; 2]),
            FileEmptied { tablespace, number, logs_truncates } => {
                (12, [tablespace, number], logs_truncates.into(), [empty; 2])
            }
            Locked(oid) => (13, [none, oid], 0, [empty; 2]),
            TypeTouched(oid) => (14, [none, oid], 0, [empty; 2]),
            Tids(tids) => {
                offsets = tids.map(|tid| tid.offset.to_le_bytes());
                (15, tids.map(|tid| Oid(tid.block)), 0, [&offsets[0][..], &offsets[1]])
            }
        };
        let (file, extra) = (Locator { tablespace, database, number }, payload[0].len() as u32);
        Header { lsn, xid, file, extra, tag, flags }.write(payload, out);
    }

    fn read(bytes: &mut &'a [u8]) -> Option<Self> {
        let (Header { lsn, xid, file, extra, tag, flags }, payload, rest) = Header::read(bytes)?;
        let (Locator { tablespace, database, number }, logs_truncates) = (file, flags != 0);
        let (first, second) = payload.split_at_checked(extra as usize)?;
        let kind = match tag {
            4 => MarkerKind::Confirm,
            5 => MarkerKind::SuperDelete,
            6 => MarkerKind::Truncate { relations: first, cascade: flags & 1 != 0, restart_identity: flags & 2 != 0 },
            7 => MarkerKind::Message { end: Lsn(lsn.0 + u64::from(number.0)), prefix: first, content: second },
            8 => MarkerKind::Invalidations(Invalidations(first)),
            9 => MarkerKind::TableTouched(number),
            10 => MarkerKind::SchemaTouched(number),
            11 => MarkerKind::FileAssigned { table: tablespace, number, logs_truncates },
            12 => MarkerKind::FileEmptied { tablespace, number, logs_truncates },
            13 => MarkerKind::Locked(number),
            14 => MarkerKind::TypeTouched(number),
            15 => {
                let tid = |Oid(block), offset| Some(Tid { block, offset: Cursor::new(offset).u16().ok()? });
                MarkerKind::Tids([tid(tablespace, first)?, tid(number, second)?])
            }
            _ => return None,
        };
        *bytes = rest;
        Some(Self { lsn, xid, database, kind })
    }
}

impl<'a> Entry<'a> {
    /// Takes the first entry off `bytes`; `None` if there is no whole one.
    #[inline]
    pub fn read(bytes: &mut &'a [u8]) -> Option<Self> {
        RowEntry::read(bytes).map(Self::Row).or_else(|| Marker::read(bytes).map(Self::Marker))
    }

    /// The LSN and the size of each entry.
    #[inline]
    pub(super) fn outlines(mut bytes: &'a [u8]) -> impl Iterator<Item = (Lsn, usize)> {
        std::iter::from_fn(move || {
            let (header, payload, rest) = Header::read(bytes)?;
            bytes = rest;
            Some((header.lsn, Header::SIZE + payload.len()))
        })
    }
}
