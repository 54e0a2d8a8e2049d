//! Heap records (`access/heapam_xlog.h`).
//!
//! A *tuple* here is `xl_heap_header` followed by the stored tuple from its byte 23 on.

use super::body::SimpleBody;
use super::{Body, Content, Locator, MAX_BLOCK_SIZE};
use crate::base::{Cursor, Major, Malformed, Oid, V9_5, Xid};

/// `MaxOffsetNumber`.
pub(crate) const MAX_OFFSET: usize = MAX_BLOCK_SIZE / 4;

/// `MaxHeapTuplesPerPage`.
pub(crate) const fn max_tuples(block_size: usize) -> u16 {
    ((block_size - 24) / 28) as u16
}

pub(super) const XLOG_HEAP2_NEW_CID: u8 = 0x70;
const XLOG_HEAP_OPMASK: u8 = 0x70;
const XLOG_HEAP_INIT_PAGE: u8 = 0x80;
const XLH_UPDATE_CONTAINS_NEW_TUPLE: u8 = 0x10;

/// `ItemPointerData`: a tuple's place in its file.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Tid {
    pub block: u32,
    /// From 1.
    pub offset: u16,
}

impl Tid {
    /// The block number is stored as two halves, the high one first.
    pub fn parse(data: &mut Cursor<'_>) -> Result<Self, Malformed> {
        Ok(Self { block: data.u32()?.rotate_left(16), offset: data.u16()? })
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Heap<'a> {
    /// For a truncate, only the database is set.
    pub file: Locator,
    /// The tuple that the record is about: the new one of an update, the first of a multi-insert.
    pub tid: Tid,
    pub operation: Operation<'a>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Operation<'a> {
    Insert(Insert<'a>),
    MultiInsert(MultiInsert<'a>),
    Delete(Delete<'a>),
    Update(Update<'a>),
    Truncate(Truncate<'a>),
    /// A speculative insert stands.
    Confirm,
    Lock(Xmax),
    /// A lock that is carried on to a newer version of the row.
    LockUpdated(Xmax),
    /// The tuple's data is replaced by this, whatever becomes of the transaction. Empty if there is an image.
    Inplace(&'a [u8]),
}

impl Operation<'_> {
    /// Whether the server counts it as a change, for which its transaction is replayed.
    #[inline]
    pub fn is_write(&self, major: Major) -> bool {
        match self {
            Self::Lock(_) | Self::LockUpdated(_) => false,
            Self::Inplace(_) => !major.since(18),
            _ => true,
        }
    }
}

/// What a record writes into a tuple's `xmax`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Xmax {
    /// An xid or a multixact id.
    pub raw: Xid,
    /// `XLHL_*`.
    pub infobits: u8,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct InsertFlags(pub u8);

impl InsertFlags {
    pub fn is_last_in_multi(self) -> bool {
        self.0 & 0x02 != 0
    }

    pub fn is_speculative(self) -> bool {
        self.0 & 0x04 != 0
    }

    /// Whether the tuple is logged for logical decoding, and so is there even beside an image.
    pub fn is_logical(self) -> bool {
        self.0 & 0x08 != 0
    }

    /// Set from 14, at `wal_level=logical`.
    pub fn is_toast(self) -> bool {
        self.0 & 0x10 != 0
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Insert<'a> {
    pub flags: InsertFlags,
    /// Empty if it is only in the image.
    pub tuple: &'a [u8],
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct MultiInsert<'a> {
    pub flags: InsertFlags,
    pub count: u16,
    /// Empty if the record initialises the page, and the offsets run from 1.
    offsets: &'a [u8],
    data: &'a [u8],
}

impl<'a> MultiInsert<'a> {
    /// Each tuple with its offset. A tuple is empty if it is only in the image.
    pub fn tuples(self) -> impl Iterator<Item = Result<(u16, &'a [u8]), Malformed>> {
        let (mut offsets, mut data) = (Cursor::new(self.offsets), Cursor::new(self.data));
        (1..=self.count).map(move |nth| {
            let offset = if self.offsets.is_empty() { nth } else { offsets.u16()? };
            if self.data.is_empty() {
                return Ok((offset, self.data));
            }
            data.take((self.data.len() - data.rest().len()) % 2)?;
            let len = usize::from(data.u16()?);
            Ok((offset, data.take(5 + len)?))
        })
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Delete<'a> {
    pub xmax: Xmax,
    pub flags: u8,
    /// The replica identity; empty if none was logged.
    pub old: &'a [u8],
}

impl Delete<'_> {
    /// Whether `old` is the whole row, as under REPLICA IDENTITY FULL.
    pub fn has_whole_old(self) -> bool {
        self.flags & 0x02 != 0
    }

    /// Whether it takes back a speculative insert.
    pub fn is_super(self) -> bool {
        self.flags & 0x08 != 0
    }

    /// Whether an update moved the row to another partition.
    pub fn is_partition_move(self) -> bool {
        self.flags & 0x10 != 0
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Update<'a> {
    pub is_hot: bool,
    pub old_tid: Tid,
    pub old_xmax: Xmax,
    pub new_xmax: Xid,
    pub flags: u8,
    /// How many of the first and last bytes of the new tuple's data are the old tuple's, and left out of `new`.
    pub prefix: usize,
    pub suffix: usize,
    /// Empty if it is only in the image.
    pub new: &'a [u8],
    /// The replica identity; empty if none was logged.
    pub old: &'a [u8],
}

impl Update<'_> {
    /// Whether `old` is the whole row, as under REPLICA IDENTITY FULL.
    pub fn has_whole_old(self) -> bool {
        self.flags & 0x04 != 0
    }

    /// Whether `new` leaves out bytes that it shares with the old tuple.
    pub fn is_partial(self) -> bool {
        self.prefix + self.suffix > 0
    }

    /// Whether the new tuple is logged whole, for logical decoding.
    pub fn is_logical(self) -> bool {
        self.flags & XLH_UPDATE_CONTAINS_NEW_TUPLE != 0
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Truncate<'a> {
    pub cascade: bool,
    pub restart_identity: bool,
    /// An array of OIDs.
    pub relations: &'a [u8],
}

const NO_BLOCK: Malformed = Malformed("a heap record refers to no heap page");

/// An insert, or an update within a page, that is logged for decoding with its new tuple and nothing else.
#[derive(Clone, Copy)]
pub(crate) struct PlainRow<'a> {
    pub file: Locator,
    pub is_update: bool,
    pub is_toast: bool,
    pub tuple: &'a [u8],
}

#[inline(always)]
pub(super) fn parse_plain_row(info: u8, body: SimpleBody<'_>) -> Option<PlainRow<'_>> {
    let (is_update, is_toast) = match (info & XLOG_HEAP_OPMASK, body.main) {
        (0x00, &[_, _, flags]) if InsertFlags(flags).is_logical() && !InsertFlags(flags).is_speculative() => {
            (false, InsertFlags(flags).is_toast())
        }
        // The two lowest flags are about the visibility map.
        (0x20 | 0x40, main) if main.len() == 14 && main[7] & !0x03 == XLH_UPDATE_CONTAINS_NEW_TUPLE => (true, false),
        _ => return None,
    };
    (!body.data.is_empty()).then(|| PlainRow { file: body.file(), is_update, is_toast, tuple: body.data })
}

#[inline(always)]
pub(super) fn parse<'a>(info: u8, body: &Body<'a>) -> Result<Content<'a>, Malformed> {
    let (opcode, mut main) = (info & XLOG_HEAP_OPMASK, Cursor::new(body.main));
    if opcode == 0x30 {
        return parse_truncate(main).map(Content::Heap);
    }
    let (file, block, data) = body.heap_block().ok_or(NO_BLOCK)?;
    // Each arm builds the whole result, which spares a copy.
    let heap = |offset, operation| Ok(Content::Heap(Heap { file, tid: Tid { block, offset }, operation }));
    match opcode {
        0x00 => heap(main.u16()?, Operation::Insert(Insert { flags: InsertFlags(main.u8()?), tuple: data })),
        0x10 => {
            let (offset, xmax) = parse_xmax(&mut main)?;
            heap(offset, Operation::Delete(Delete { xmax, flags: main.u8()?, old: main.rest() }))
        }
        0x20 | 0x40 => {
            let (old_offset, old_xmax) = parse_xmax(&mut main)?;
            let (flags, new_xmax, offset) = (main.u8()?, Xid(main.u32()?), main.u16()?);
            let is_hot = opcode == 0x40;
            let old_block = if is_hot { None } else { body.block(1).map(|old| old.number) };
            let old_tid = Tid { block: old_block.unwrap_or(block), offset: old_offset };
            let mut data = Cursor::new(data);
            let mut shared =
                |flag| if flags & flag == 0 || data.is_empty() { Ok(0) } else { data.u16().map(usize::from) };
            let (prefix, suffix) = (shared(0x20)?, shared(0x40)?);
            let (new, old) = (data.rest(), main.rest());
            heap(
                offset,
                Operation::Update(Update { is_hot, old_tid, old_xmax, new_xmax, flags, prefix, suffix, new, old }),
            )
        }
        0x50 => heap(main.u16()?, Operation::Confirm),
        0x60 => parse_xmax(&mut main).and_then(|(offset, xmax)| heap(offset, Operation::Lock(xmax))),
        _ => heap(main.u16()?, Operation::Inplace(data)),
    }
}

/// Pruning, freezing and the like change no row, and are [`Content::Other`].
#[inline(always)]
pub(super) fn parse_heap2<'a>(info: u8, body: &Body<'a>) -> Result<Content<'a>, Malformed> {
    let (opcode, mut main) = (info & XLOG_HEAP_OPMASK, Cursor::new(body.main));
    if !matches!(opcode, 0x50 | 0x60) {
        return Ok(Content::Other);
    }
    let (file, block, data) = body.heap_block().ok_or(NO_BLOCK)?;
    let heap = |offset, operation| Ok(Content::Heap(Heap { file, tid: Tid { block, offset }, operation }));
    if opcode == 0x60 {
        return parse_xmax(&mut main).and_then(|(offset, xmax)| heap(offset, Operation::LockUpdated(xmax)));
    }
    let (flags, _padding) = (InsertFlags(main.u8()?), main.take(body.major.since(V9_5).into())?);
    let count = main.u16()?;
    if usize::from(count) > MAX_OFFSET {
        return Err(Malformed("a record inserts more tuples than a page holds"));
    }
    let offsets = if info & XLOG_HEAP_INIT_PAGE == 0 { main.items(count.into(), 2)? } else { &[] };
    heap(Cursor::new(offsets).u16().unwrap_or(1), Operation::MultiInsert(MultiInsert { flags, count, offsets, data }))
}

/// Delete, update and lock records all begin with the xmax, the offset and the info bits.
#[inline]
fn parse_xmax(main: &mut Cursor<'_>) -> Result<(u16, Xmax), Malformed> {
    let (raw, offset) = (Xid(main.u32()?), main.u16()?);
    Ok((offset, Xmax { raw, infobits: main.u8()? }))
}

fn parse_truncate(mut main: Cursor<'_>) -> Result<Heap<'_>, Malformed> {
    let (database, count, [flags, ..]) = (Oid(main.u32()?), main.u32()?, main.array::<4>()?);
    let truncate = Truncate {
        cascade: flags & 1 != 0,
        restart_identity: flags & 2 != 0,
        relations: main.items(count as usize, 4)?,
    };
    Ok(Heap {
        file: Locator { database, ..Locator::default() },
        tid: Tid::default(),
        operation: Operation::Truncate(truncate),
    })
}
