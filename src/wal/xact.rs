//! Transaction records (`access/xact.h`) and the invalidation messages that they carry (`storage/sinval.h`).

use super::{Body, Locator, Record};
use crate::base::{Cursor, Lsn, Major, Malformed, Oid, Timestamp, V9_6, Xid};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    Commit,
    /// Of a transaction or a subtransaction.
    Abort,
    Prepare,
    CommitPrepared,
    AbortPrepared,
}

impl Verdict {
    pub fn commits(self) -> bool {
        matches!(self, Self::Commit | Self::CommitPrepared)
    }
}

/// An array of transaction ids.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Xids<'a>(pub(super) &'a [u8]);

impl<'a> Xids<'a> {
    pub(super) fn counted(data: &mut Cursor<'a>) -> Result<Self, Malformed> {
        counted(data, 4).map(Self)
    }

    pub fn iter(self) -> impl Iterator<Item = Xid> + Clone + use<'a> {
        self.0.as_chunks().0.iter().map(|xid| Xid(u32::from_le_bytes(*xid)))
    }
}

#[inline]
fn counted<'a>(data: &mut Cursor<'a>, item_size: usize) -> Result<&'a [u8], Malformed> {
    let count = data.u32()?;
    data.items(count as usize, item_size)
}

/// A commit, abort or prepare record.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Outcome<'a> {
    pub verdict: Verdict,
    pub xid: Xid,
    pub time: Timestamp,
    /// Invalid where the record names none, as a plain commit at `wal_level=replica` does.
    pub database: Oid,
    /// The subtransactions that share the verdict.
    pub subxids: Xids<'a>,
    dropped: &'a [u8],
    pub invalidations: Invalidations<'a>,
    pub gid: &'a [u8],
    /// The commit's position and time at its replication origin.
    pub origin: Option<(Lsn, Timestamp)>,
}

const XLOG_XACT_HAS_INFO: u8 = 0x80;
const XACT_XINFO_HAS_DBINFO: u32 = 0x001;
const XACT_XINFO_HAS_SUBXACTS: u32 = 0x002;
const XACT_XINFO_HAS_RELFILELOCATORS: u32 = 0x004;
const XACT_XINFO_HAS_INVALS: u32 = 0x008;
const XACT_XINFO_HAS_TWOPHASE: u32 = 0x010;
const XACT_XINFO_HAS_ORIGIN: u32 = 0x020;
const XACT_XINFO_HAS_GID: u32 = 0x080;
const XACT_XINFO_HAS_DROPPED_STATS: u32 = 0x100;

fn stats_item_size(major: Major) -> usize {
    if major.since(18) { 16 } else { 12 }
}

impl<'a> Outcome<'a> {
    /// The transaction and its subtransactions.
    pub fn xids(&self) -> impl Iterator<Item = Xid> + Clone + use<'a> {
        std::iter::once(self.xid).chain(self.subxids.iter())
    }

    pub fn named(self, gid: &'a [u8]) -> Self {
        Self { gid, ..self }
    }

    /// The files that are unlinked now.
    pub fn dropped_files(&self) -> impl Iterator<Item = Locator> + use<'a> {
        let mut data = Cursor::new(self.dropped);
        std::iter::from_fn(move || Locator::parse(&mut data).ok())
    }

    #[inline(always)]
    pub(super) fn parse(verdict: Verdict, record: Record<'_>, body: &Body<'a>) -> Result<Self, Malformed> {
        let mut data = Cursor::new(body.main);
        let time = Timestamp(data.i64()?);
        let xinfo = if record.info() & XLOG_XACT_HAS_INFO != 0 { data.u32()? } else { 0 };
        let has = |flag| xinfo & flag != 0;
        let database = Oid(if has(XACT_XINFO_HAS_DBINFO) { Cursor::new(data.take(8)?).u32()? } else { 0 });
        let mut list = |flag, item_size| if has(flag) { counted(&mut data, item_size) } else { Ok(&[][..]) };
        let subxids = Xids(list(XACT_XINFO_HAS_SUBXACTS, 4)?);
        let dropped = list(XACT_XINFO_HAS_RELFILELOCATORS, Locator::SIZE)?;
        list(XACT_XINFO_HAS_DROPPED_STATS, stats_item_size(body.major))?;
        let invalidations = Invalidations(list(XACT_XINFO_HAS_INVALS, Invalidations::SIZE)?);
        // The header of COMMIT PREPARED has no xid.
        let xid = if has(XACT_XINFO_HAS_TWOPHASE) { Xid(data.u32()?) } else { record.xid() };
        let gid = if has(XACT_XINFO_HAS_GID) { data.c_string()? } else { &[] };
        let origin = if has(XACT_XINFO_HAS_ORIGIN) { Some((Lsn(data.u64()?), Timestamp(data.i64()?))) } else { None };
        Ok(Self { verdict, xid, time, database, subxids, dropped, invalidations, gid, origin })
    }

    /// `TwoPhaseFileHeader`, then arrays that are each padded to 8 bytes.
    pub(super) fn parse_prepare(body: &Body<'a>) -> Result<Self, Malformed> {
        let mut data = Cursor::at(body.main, 8)?;
        let (xid, database, time, _owner) = (Xid(data.u32()?), Oid(data.u32()?), Timestamp(data.i64()?), data.u32()?);
        let (subxids, commit_files, abort_files) = (data.u32()?, data.u32()?, data.u32()?);
        let (commit_stats, abort_stats) = if body.major.since(15) { (data.u32()?, data.u32()?) } else { (0, 0) };
        let (invalidations, _init_file_flag) = (data.u32()?, data.u8()?);
        // Before 9.6 the name is in the header, and before 11 there is no origin.
        let (inline_gid, gid_len) = match body.major.since(V9_6) {
            true => (None, data.u8().and_then(|_padding| data.u16())?),
            false => (Some(data.take(203)?), 0),
        };
        let (origin_lsn, origin_time) =
            if body.major.since(11) { (Lsn(data.u64()?), Timestamp(data.i64()?)) } else { Default::default() };
        let mut list = |count: u32, item_size| {
            let items = data.items(count as usize, item_size)?;
            data.take(items.len().wrapping_neg() % 8).map(|_| items)
        };
        let gid = Cursor::new(inline_gid.unwrap_or(list(gid_len.into(), 1)?)).c_string()?;
        let subxids = Xids(list(subxids, 4)?);
        for (count, item_size) in [commit_files, abort_files].map(|count| (count, Locator::SIZE)) {
            list(count, item_size)?;
        }
        for count in [commit_stats, abort_stats] {
            list(count, stats_item_size(body.major))?;
        }
        let invalidations = Invalidations(list(invalidations, Invalidations::SIZE)?);
        let origin = (origin_time.0 != 0 || origin_lsn.0 != 0)
            .then_some((origin_lsn, if origin_time.0 == 0 { time } else { origin_time }));
        Ok(Self { verdict: Verdict::Prepare, xid, time, database, subxids, dropped: &[], invalidations, gid, origin })
    }
}

/// An array of `SharedInvalidationMessage`.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Invalidations<'a>(pub &'a [u8]);

/// An invalidation that bears on what an output plugin has cached.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Invalidation {
    /// Of one relation, or of all if the OID is invalid.
    Relation(Oid),
    Namespace,
    Publication,
    /// Of a publication's tables or schemas.
    PublicationMember,
}

impl<'a> Invalidations<'a> {
    const SIZE: usize = 16;

    pub(super) fn counted(data: &mut Cursor<'a>) -> Result<Self, Malformed> {
        counted(data, Self::SIZE).map(Self)
    }

    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// The id, the database and the argument of each message for `database` or for all.
    fn messages(self, database: Oid) -> impl Iterator<Item = (i8, Oid, u32)> + use<'a> {
        self.0.as_chunks::<{ Invalidations::SIZE }>().0.iter().filter_map(move |message| {
            let word = |at| Cursor::at(message, at).and_then(|mut data| data.u32()).ok();
            let id = message[0].cast_signed();
            // Only a storage message (-3) has another layout.
            (id != -3 && [0, database.0].contains(&word(4)?)).then_some((id, Oid(word(4)?), word(8)?))
        })
    }

    /// Whether the catalogs of `database` were changed, or a role, whose name may be in a value.
    pub fn concern(self, database: Oid) -> bool {
        const AUTHOID: i8 = 11;
        self.messages(database).any(|(id, of, _)| of == database || id == AUTHOID)
    }

    pub fn iter(self, database: Oid, major: Major) -> impl Iterator<Item = Invalidation> + use<'a> {
        // The syscaches NAMESPACEOID, PUBLICATIONOID, PUBLICATIONRELMAP and PUBLICATIONNAMESPACEMAP.
        let (namespace, publication, members) = match major.0 {
            ..=14 => (36, 45, [47, 47]),
            15..=17 => (36, 49, [51, 48]),
            _ => (38, 51, [53, 50]),
        };
        self.messages(database).filter_map(move |(id, _, argument)| match id {
            -2 | -6 => Some(Invalidation::Relation(Oid(argument))),
            _ if id == namespace => Some(Invalidation::Namespace),
            _ if id == publication => Some(Invalidation::Publication),
            _ => members.contains(&id).then_some(Invalidation::PublicationMember),
        })
    }
}
