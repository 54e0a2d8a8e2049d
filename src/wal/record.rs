//! A record's fixed header (`XLogRecord`), and which typed content it has.

use super::body::{self, SimpleBody};
use super::{
    Body, Checkpoint, Fault, Heap, Invalidations, Locator, LogicalMessage, MultiXact, Outcome, PlainRow, RelationMap,
    RunningXacts, StorageChange, Tally, Verdict, WalLevel, Xids, control, heap,
};
use crate::base::{Cursor, Lsn, Major, Malformed, Oid, Xid};

/// A resource manager's id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Rmgr(pub u8);

impl Rmgr {
    pub const XLOG: Self = Self(0);
    pub const XACT: Self = Self(1);
    pub const SMGR: Self = Self(2);
    pub const CLOG: Self = Self(3);
    pub const DBASE: Self = Self(4);
    pub const TBLSPC: Self = Self(5);
    pub const MULTIXACT: Self = Self(6);
    pub const RELMAP: Self = Self(7);
    pub const STANDBY: Self = Self(8);
    pub const HEAP2: Self = Self(9);
    pub const HEAP: Self = Self(10);
    pub const BTREE: Self = Self(11);
    pub const HASH: Self = Self(12);
    pub const GIN: Self = Self(13);
    pub const GIST: Self = Self(14);
    pub const SEQ: Self = Self(15);
    pub const SPGIST: Self = Self(16);
    pub const BRIN: Self = Self(17);
    pub const COMMIT_TS: Self = Self(18);
    pub const REPLORIGIN: Self = Self(19);
    pub const GENERIC: Self = Self(20);
    pub const LOGICALMSG: Self = Self(21);

    /// B-tree, hash, GIN, GiST, SP-GiST, BRIN and generic.
    #[inline]
    pub fn is_index(self) -> bool {
        matches!(self.0, 11..=14 | 16 | 17 | 20)
    }

    /// An extension's, or a fork's.
    #[inline]
    pub fn is_custom(self) -> bool {
        self > Self::LOGICALMSG
    }
}

/// A whole record.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Record<'a> {
    pub lsn: Lsn,
    /// The 8-aligned position after it.
    pub end: Lsn,
    /// At least a header's worth.
    bytes: &'a [u8],
}

/// What a record says, for the kinds that decoding needs.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Content<'a> {
    Heap(Heap<'a>),
    /// A catalog row's command ids: the sign of a catalog change at `wal_level=logical`.
    NewCid,
    Outcome(Outcome<'a>),
    Assignment {
        top: Xid,
        subxids: Xids<'a>,
    },
    Invalidations(Invalidations<'a>),
    RunningXacts(RunningXacts<'a>),
    Checkpoint(Checkpoint),
    WalLevel(WalLevel),
    FullPageWrites(bool),
    RelationMap(RelationMap<'a>),
    Storage(StorageChange),
    Message(LogicalMessage<'a>),
    MultiXact(MultiXact<'a>),
    /// A base backup that had this redo point is consistent from here on.
    BackupEnd {
        started: Lsn,
    },
    /// Only in a summary.
    Tally(Tally<'a>),
    Other,
}

const XLOG_CHECKPOINT_SHUTDOWN: u8 = 0x00;
const XLOG_CHECKPOINT_ONLINE: u8 = 0x10;
const XLOG_SWITCH: u8 = 0x40;
const XLOG_BACKUP_END: u8 = 0x50;
const XLOG_PARAMETER_CHANGE: u8 = 0x60;
const XLOG_FPW_CHANGE: u8 = 0x80;
const XLOG_FPI: u8 = 0xB0;
const XLOG_MULTIXACT_CREATE_ID: u8 = 0x20;
pub(super) const XLOG_SMGR_CREATE: u8 = 0x10;
const XLOG_RUNNING_XACTS: u8 = 0x10;
/// A kind that no server writes. With no back link, it cannot be forged in the log either.
pub(super) const XLOG_TALLY: u8 = 0xF0;

impl<'a> Record<'a> {
    pub const HEADER: usize = 24;
    /// A record is assembled in one allocation, and PostgreSQL's are limited to 1 GB.
    const MAX_LEN: u32 = 1 << 30;

    #[inline]
    pub(super) fn new(lsn: Lsn, end: Lsn, bytes: &'a [u8]) -> Self {
        Self { lsn, end, bytes }
    }

    /// Checks `xl_tot_len`.
    #[inline]
    pub(super) fn length(found: u32) -> Result<usize, Fault> {
        match found {
            24..=Self::MAX_LEN => Ok(found as usize),
            0 => Err(Fault::Blank),
            _ => Err(Fault::Length { found }),
        }
    }

    #[inline(always)]
    pub(super) fn check(
        self,
        previous: Option<Lsn>,
        checksum: impl FnOnce(&[u8; 20], &[u8]) -> u32,
    ) -> Result<(), Fault> {
        let (header, rest) = self.bytes.split_first_chunk().ok_or(Fault::Cut)?;
        let (stored, body) = rest.split_first_chunk().ok_or(Fault::Cut)?;
        let (computed, stored) = (checksum(header, body), u32::from_le_bytes(*stored));
        match previous {
            _ if computed != stored => Err(Fault::Checksum { computed, stored }),
            Some(expected) if expected != self.previous() => Err(Fault::BackLink { found: self.previous(), expected }),
            _ => Ok(()),
        }
    }

    #[inline]
    fn field<const N: usize>(self, offset: usize) -> [u8; N] {
        Cursor::at(self.bytes, offset).and_then(|mut data| data.array()).unwrap_or([0; N])
    }

    /// `xl_tot_len`.
    #[inline]
    pub fn size(self) -> usize {
        // A record of 9.4 has become shorter, and one from a summary has no length of its own.
        self.bytes.len().max(u32::from_le_bytes(self.field(0)) as usize)
    }

    #[inline]
    pub fn xid(self) -> Xid {
        Xid(u32::from_le_bytes(self.field(4)))
    }

    #[inline]
    pub fn previous(self) -> Lsn {
        Lsn(u64::from_le_bytes(self.field(8)))
    }

    /// The resource manager's four bits of `xl_info`.
    #[inline]
    pub fn info(self) -> u8 {
        self.field::<1>(16)[0] & 0xF0
    }

    #[inline]
    pub fn rmgr(self) -> Rmgr {
        Rmgr(self.field::<1>(17)[0])
    }

    #[inline]
    pub(super) fn is_switch(self) -> bool {
        (self.rmgr(), self.info()) == (Rmgr::XLOG, XLOG_SWITCH)
    }

    /// A commit, abort or prepare record.
    #[inline]
    pub fn is_outcome(self) -> bool {
        self.rmgr() == Rmgr::XACT && self.info() & 0x70 <= 0x40
    }

    /// Whether it is of a kind by which a table access method other than heap can log its rows.
    #[inline]
    pub fn may_hold_foreign_rows(self) -> bool {
        self.rmgr().is_custom() || self.rmgr() == Rmgr::GENERIC || (self.rmgr(), self.info()) == (Rmgr::XLOG, XLOG_FPI)
    }

    /// Whether it is of a kind that a fork of that major has added to the log's or the transactions' own.
    #[inline]
    pub fn is_of_a_fork(self, major: Major) -> bool {
        match (self.rmgr(), self.info()) {
            (Rmgr::XACT, info) => info & 0x70 > if major.since(14) { 0x60 } else { 0x50 },
            (Rmgr::XLOG, 0xC0 | 0xF0) => !major.since(19),
            (Rmgr::XLOG, 0xE0) => !major.since(17),
            _ => false,
        }
    }

    /// Index records are most of the log, and say nothing about rows. Nor does pruning, unless it has an image.
    #[inline(always)]
    pub fn bears_on_rows(self) -> bool {
        match self.rmgr() {
            Rmgr::HEAP2 => self.xid().is_normal() || !self.is_simple(),
            rmgr => !rmgr.is_index() || rmgr == Rmgr::GENERIC,
        }
    }

    #[inline]
    pub fn is_tally(self) -> bool {
        (self.rmgr(), self.info(), self.previous()) == (Rmgr::HEAP2, XLOG_TALLY, Lsn(0))
    }

    #[inline]
    pub(super) fn after_header(self) -> &'a [u8] {
        self.bytes.get(Self::HEADER..).unwrap_or_default()
    }

    pub fn is_checkpoint(self) -> bool {
        matches!((self.rmgr(), self.info()), (Rmgr::XLOG, XLOG_CHECKPOINT_SHUTDOWN | XLOG_CHECKPOINT_ONLINE))
    }

    #[inline]
    pub fn is_smgr_create(self) -> bool {
        (self.rmgr(), self.info()) == (Rmgr::SMGR, XLOG_SMGR_CREATE)
    }

    pub fn is_fpw_change(self) -> bool {
        (self.rmgr(), self.info()) == (Rmgr::XLOG, XLOG_FPW_CHANGE)
    }

    pub fn is_running_xacts(self) -> bool {
        (self.rmgr(), self.info()) == (Rmgr::STANDBY, XLOG_RUNNING_XACTS)
    }

    /// The database and relation that the record's own transaction locks exclusively (`xl_standby_locks`).
    pub fn exclusive_lock(self, body: &Body<'_>) -> Option<(Oid, Oid)> {
        let mut data = ((self.rmgr(), self.info()) == (Rmgr::STANDBY, 0)).then(|| Cursor::new(body.main))?;
        let mut word = || data.u32().ok();
        ((word()?, Xid(word()?)) == (1, self.xid())).then_some((Oid(word()?), Oid(word()?)))
    }

    /// True only if it has one block, and no image, origin or top-level xid.
    #[inline(always)]
    pub fn is_simple(self) -> bool {
        self.simple_body().is_some()
    }

    /// The file of a record that [`Self::is_simple`].
    #[inline(always)]
    pub fn simple_file(self) -> Option<Locator> {
        self.simple_body().map(SimpleBody::file)
    }

    /// Its block too.
    #[inline(always)]
    pub fn simple_block(self) -> Option<(Locator, u32)> {
        self.simple_body().map(|body| (body.file(), body.block()))
    }

    #[inline(always)]
    fn simple_body(self) -> Option<SimpleBody<'a>> {
        SimpleBody::parse(self.bytes.get(Self::HEADER..)?)
    }

    /// What [`Self::content`] would say, sooner, if this is the commonest kind of record.
    #[inline(always)]
    pub fn plain_row(self) -> Option<PlainRow<'a>> {
        heap::parse_plain_row(self.info(), (self.rmgr() == Rmgr::HEAP).then(|| self.simple_body())??)
    }

    /// A [`Content::NewCid`] that names no origin and no top-level transaction.
    #[inline(always)]
    pub fn is_bare_new_cid(self) -> bool {
        (self.rmgr(), self.info()) == (Rmgr::HEAP2, heap::XLOG_HEAP2_NEW_CID)
            && self.bytes.get(Self::HEADER..).and_then(body::main_alone).is_some()
    }

    /// A commit or abort, other than of a prepared transaction.
    #[inline]
    pub fn is_plain_outcome(self) -> bool {
        self.rmgr() == Rmgr::XACT && matches!(self.info() & 0x70, 0x00 | 0x20)
    }

    pub fn is_prepare(self) -> bool {
        self.rmgr() == Rmgr::XACT && self.info() & 0x70 == 0x10
    }

    #[inline]
    pub fn is_plain_commit(self) -> bool {
        self.rmgr() == Rmgr::XACT && self.info() & 0x70 == 0x00
    }

    /// The file of the first block that the record refers to, without parsing the rest.
    #[inline(always)]
    pub fn first_file(self, major: Major) -> Option<Locator> {
        Body::first_file(self.bytes.get(Self::HEADER..)?, major)
    }

    #[inline(always)]
    pub fn body(self, major: Major) -> Result<Body<'a>, Malformed> {
        Body::parse(Cursor::at(self.bytes, Self::HEADER)?.rest(), major)
    }

    #[inline(always)]
    pub fn parsed<T, E: From<Malformed>>(
        self,
        major: Major,
        show: impl FnOnce(&Body<'a>, &Content<'a>) -> Result<T, E>,
    ) -> Result<T, E> {
        // By reference, since a move would copy them.
        let body = self.body(major);
        let body = body.as_ref().map_err(|what| *what)?;
        show(body, self.content(body).as_ref().map_err(|what| *what)?)
    }

    #[inline(never)]
    pub fn content(self, body: &Body<'a>) -> Result<Content<'a>, Malformed> {
        let (info, mut main) = (self.info(), Cursor::new(body.main));
        Ok(match (self.rmgr(), info) {
            (Rmgr::HEAP, _) => return heap::parse(info, body),
            (Rmgr::HEAP2, heap::XLOG_HEAP2_NEW_CID) => Content::NewCid,
            _ if self.is_tally() => Content::Tally(Tally::parse(body.main)?),
            (Rmgr::HEAP2, _) => return heap::parse_heap2(info, body),
            (Rmgr::XACT, _) => match info & 0x70 {
                0x10 => Content::Outcome(Outcome::parse_prepare(body)?),
                opcode @ ..=0x40 => {
                    let verdict = match opcode {
                        0x00 => Verdict::Commit,
                        0x20 => Verdict::Abort,
                        0x30 => Verdict::CommitPrepared,
                        _ => Verdict::AbortPrepared,
                    };
                    Content::Outcome(Outcome::parse(verdict, self, body)?)
                }
                0x50 => Content::Assignment { top: Xid(main.u32()?), subxids: Xids::counted(&mut main)? },
                0x60 if body.major.since(14) => Content::Invalidations(Invalidations::counted(&mut main)?),
                _ => Content::Other,
            },
            (Rmgr::XLOG, XLOG_CHECKPOINT_SHUTDOWN) => Content::Checkpoint(Checkpoint::parse(body.main, body.major)?),
            (Rmgr::XLOG, XLOG_CHECKPOINT_ONLINE) => {
                Content::Checkpoint(Checkpoint::parse_online(body.main, body.major)?)
            }
            (Rmgr::XLOG, XLOG_PARAMETER_CHANGE) => {
                Content::WalLevel(WalLevel::parse(Cursor::at(body.main, body.major.offsets().wal_level)?, body.major)?)
            }
            (Rmgr::XLOG, XLOG_FPW_CHANGE) => Content::FullPageWrites(main.u8()? != 0),
            (Rmgr::STANDBY, XLOG_RUNNING_XACTS) => Content::RunningXacts(RunningXacts::parse(main)?),
            (Rmgr::XLOG, XLOG_BACKUP_END) => Content::BackupEnd { started: Lsn(main.u64()?) },
            (Rmgr::MULTIXACT, XLOG_MULTIXACT_CREATE_ID) => Content::MultiXact(MultiXact::parse(main, body.major)?),
            (Rmgr::RELMAP, 0) => Content::RelationMap(RelationMap::parse(main)?),
            (Rmgr::SMGR, _) => control::parse_storage(info, main, body.major)?.map_or(Content::Other, Content::Storage),
            (Rmgr::LOGICALMSG, 0) => Content::Message(LogicalMessage::parse(main)?),
            _ => Content::Other,
        })
    }
}
