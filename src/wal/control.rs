//! Records about the cluster rather than about a row: checkpoints, running transactions, files, and messages.

use super::{Locator, Xids, crc};
use crate::base::{Cursor, Lsn, Major, Malformed, Oid, Timeline, Timestamp, V9_6, Xid};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum WalLevel {
    Minimal,
    Replica,
    Logical,
}

impl WalLevel {
    /// Before 9.6, `replica` was two levels: `archive` and `hot_standby`.
    pub fn parse(mut data: Cursor<'_>, major: Major) -> Result<Self, Malformed> {
        match (data.u32()?, major.since(V9_6)) {
            (0, _) => Ok(Self::Minimal),
            (1, _) | (2, false) => Ok(Self::Replica),
            (2, true) | (3, false) => Ok(Self::Logical),
            _ => Err(Malformed("wal_level has an unknown value")),
        }
    }
}

/// `CheckPoint` (`catalog/pg_control.h`).
#[derive(Debug, Clone, Copy)]
pub(crate) struct Checkpoint {
    /// From here on, the first write to each page logs the page's image.
    pub redo: Lsn,
    pub timeline: Timeline,
    pub full_page_writes: bool,
    /// Recorded from 17. Before that, only `minimal` shows, and not at a shutdown.
    pub wal_level: Option<WalLevel>,
    /// A transaction with this id or a later one has no record before `redo`.
    pub next_xid: Xid,
    /// When it began, to the second.
    pub time: Timestamp,
}

impl Checkpoint {
    pub fn parse(bytes: &[u8], major: Major) -> Result<Self, Malformed> {
        let (at, [next_xid, time, _]) = (|offset| Cursor::at(bytes, offset), major.offsets().checkpoint);
        Ok(Self {
            redo: Lsn(at(0)?.u64()?),
            timeline: Timeline(at(8)?.u32()?),
            full_page_writes: at(16)?.u8()? != 0,
            wal_level: if major.since(17) { Some(WalLevel::parse(at(20)?, major)?) } else { None },
            next_xid: Xid(at(next_xid)?.u32()?),
            time: Timestamp::from_unix_micros(at(time)?.i64()?.saturating_mul(1_000_000)),
        })
    }

    /// `oldestActiveXid` is filled in only for a standby's sake. Before 9.6, `archive` leaves it out too.
    pub(super) fn parse_online(bytes: &[u8], major: Major) -> Result<Self, Malformed> {
        let (checkpoint, [.., oldest_active]) = (Self::parse(bytes, major)?, major.offsets().checkpoint);
        let is_minimal = major.since(V9_6) && Cursor::at(bytes, oldest_active)?.u32()? == 0;
        Ok(Self { wal_level: checkpoint.wal_level.or(is_minimal.then_some(WalLevel::Minimal)), ..checkpoint })
    }
}

/// `xl_running_xacts`. It can list a transaction whose commit record is already written.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RunningXacts<'a> {
    pub next_xid: Xid,
    /// Any older transaction is over, even one that a crash left without an abort record.
    pub oldest_running: Xid,
    /// The top-level transactions.
    pub xids: Xids<'a>,
}

impl<'a> RunningXacts<'a> {
    pub(super) fn parse(mut data: Cursor<'a>) -> Result<Self, Malformed> {
        let (count, _subxid_count, _overflow) = (data.u32()?, data.u32()?, data.u32()?);
        let (next_xid, oldest_running, _latest_completed) = (Xid(data.u32()?), Xid(data.u32()?), data.u32()?);
        Ok(Self { next_xid, oldest_running, xids: Xids(data.items(count as usize, 4)?) })
    }
}

/// `xl_multixact_create`: transactions that lock or update one row at the same time.
#[derive(Debug, Clone, Copy)]
pub(crate) struct MultiXact<'a> {
    /// As a tuple's `xmax` holds it.
    pub id: Xid,
    members: &'a [u8],
}

impl<'a> MultiXact<'a> {
    pub(super) fn parse(mut data: Cursor<'a>, major: Major) -> Result<Self, Malformed> {
        let (id, _offset, count) = (Xid(data.u32()?), data.take(if major.since(19) { 12 } else { 4 })?, data.u32()?);
        Ok(Self { id, members: data.items(count as usize, 8)? })
    }

    /// Whether a `MultiXactStatus` is more than a lock.
    pub fn is_update(status: u32) -> bool {
        status > 3
    }

    /// The one member that updates or deletes the row, if any does.
    pub fn updater(self) -> Option<Xid> {
        let mut data = Cursor::new(self.members);
        let mut members = std::iter::from_fn(|| Some((Xid(data.u32().ok()?), data.u32().ok()?)));
        members.find(|&(_, status)| Self::is_update(status)).map(|(xid, _)| xid)
    }
}

/// The new contents of a `pg_filenode.map`, which names the files of the catalogs that `pg_class` cannot.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RelationMap<'a> {
    /// Invalid for the map of the shared catalogs.
    pub database: Oid,
    pairs: &'a [u8],
}

impl<'a> RelationMap<'a> {
    pub(super) fn parse(mut data: Cursor<'a>) -> Result<Self, Malformed> {
        let (database, _tablespace, _size) = (Oid(data.u32()?), data.u32()?, data.u32()?);
        Self::unchecked(database, data.rest())
    }

    pub fn from_file(database: Oid, file: &'a [u8], major: Major) -> Result<Self, Malformed> {
        let (map, mut data) = (Self::unchecked(database, file)?, Cursor::new(file));
        let checked = data.take(if major.since(16) { 520 } else { 504 })?;
        if data.u32()? == crc::of_file(checked, major) { Ok(map) } else { Err(Malformed("its checksum is wrong")) }
    }

    fn unchecked(database: Oid, file: &'a [u8]) -> Result<Self, Malformed> {
        const RELMAPPER_FILEMAGIC: u32 = 0x0059_2717;
        let mut data = Cursor::new(file);
        if data.u32()? != RELMAPPER_FILEMAGIC {
            return Err(Malformed("a relation map has the wrong magic number"));
        }
        let count = data.u32()?;
        Ok(Self { database, pairs: data.items(count as usize, 8)? })
    }

    /// Each relation's OID and file number.
    pub fn files(self) -> impl Iterator<Item = (Oid, Oid)> + use<'a> {
        let mut data = Cursor::new(self.pairs);
        std::iter::from_fn(move || Some((Oid(data.u32().ok()?), Oid(data.u32().ok()?))))
    }
}

/// A change to a file's main fork as a whole.
#[derive(Debug, Clone, Copy)]
pub(crate) enum StorageChange {
    Create(Locator),
    Truncate { file: Locator, blocks: u32 },
}

impl StorageChange {
    pub fn file(self) -> Locator {
        let (Self::Create(file) | Self::Truncate { file, .. }) = self;
        file
    }
}

pub(super) fn parse_storage(info: u8, mut data: Cursor<'_>, major: Major) -> Result<Option<StorageChange>, Malformed> {
    const SMGR_TRUNCATE_HEAP: u32 = 0x0001;
    Ok(match info {
        super::record::XLOG_SMGR_CREATE => {
            let (file, fork) = (Locator::parse(&mut data)?, data.u32()?);
            (fork == 0).then_some(StorageChange::Create(file))
        }
        0x20 => {
            let (blocks, file) = (data.u32()?, Locator::parse(&mut data)?);
            // The flags came with 9.6, and before that every fork was cut.
            let flags = if major.since(V9_6) { data.u32()? } else { SMGR_TRUNCATE_HEAP };
            (flags & SMGR_TRUNCATE_HEAP != 0).then_some(StorageChange::Truncate { file, blocks })
        }
        _ => None,
    })
}

/// `xl_logical_message` (`replication/message.h`).
#[derive(Debug, Clone, Copy)]
pub(crate) struct LogicalMessage<'a> {
    pub database: Oid,
    pub transactional: bool,
    pub prefix: &'a [u8],
    pub content: &'a [u8],
}

impl<'a> LogicalMessage<'a> {
    pub(super) fn parse(mut data: Cursor<'a>) -> Result<Self, Malformed> {
        let (database, [transactional, ..]) = (Oid(data.u32()?), data.array::<4>()?);
        let (prefix_len, content_len) = (data.u64()? as usize, data.u64()? as usize);
        let prefix = Cursor::new(data.take(prefix_len)?).c_string()?;
        Ok(Self { database, transactional: transactional != 0, prefix, content: data.take(content_len)? })
    }
}
