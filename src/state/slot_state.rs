//! Where a consumer stands, with all that it takes to go on from there and ask the server for nothing but WAL.
//!
//! Invariant: a transaction that ends at or after a [`Restart`]'s `valid_from` has no change before its
//! `first_change`, and one that changes the catalog and commits from `first_change` on has no record before `redo`.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::base::{Cursor, Lsn, Malformed, Oid, Timeline, Timestamp, Xid};
use crate::source::History;
use crate::wal::WalLevel;

const LEVELS: [WalLevel; 3] = [WalLevel::Minimal, WalLevel::Replica, WalLevel::Logical];

/// A clone is cheap: it shares the catalog.
#[derive(Debug, Clone)]
pub(crate) struct SlotState {
    pub system_id: u64,
    pub database: Oid,
    /// The consumer has every transaction whose commit record starts before this. It may be moved forward at will.
    pub position: Lsn,
    /// Where two-phase decoding began. A run with two-phase decoding sets it, if it is not set.
    pub two_phase_at: Option<Lsn>,
    /// What the format remembers of its output so far. Clear it for a consumer that starts afresh.
    pub format_memory: Vec<u8>,
    /// The last transactions that were delivered, oldest first.
    pub delivered: VecDeque<Delivered>,
    pub(crate) history: History,
    /// The tables that the filter matched by their names at the first start.
    pub selected: Vec<Oid>,
    pub(crate) restart: Arc<Restart>,
}

/// A commit, a prepare, a verdict, or a message outside transactions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Delivered {
    pub xid: Xid,
    pub end: Lsn,
    /// 0 for a message.
    pub time: Timestamp,
}

/// A place to start reading.
#[derive(Debug, Clone)]
pub(crate) struct Restart {
    pub redo: Lsn,
    pub level: WalLevel,
    pub first_change: Lsn,
    pub valid_from: Lsn,
    pub whole_from: Xid,
    pub incomplete: Vec<Xid>,
    /// A saved seed, as of `first_change`.
    pub catalog: Arc<[u8]>,
}

impl SlotState {
    /// No earlier WAL is needed.
    pub fn restart_lsn(&self) -> Lsn {
        self.restart.redo
    }

    pub fn timeline(&self) -> Timeline {
        self.history.timeline_at(self.position)
    }

    /// Whether runs from the two print the same, given the same request.
    pub fn prints_as(&self, other: &Self) -> bool {
        fn bearing(state: &SlotState) -> impl PartialEq {
            let SlotState { system_id, database, position, two_phase_at, format_memory, history, selected, .. } = state;
            let Restart { redo, level, whole_from, incomplete, .. } = &*state.restart;
            let place = (system_id, database, position, history, state.delivered.back());
            (place, two_phase_at, format_memory, selected, (redo, level, whole_from, incomplete))
        }
        bearing(self) == bearing(other)
    }

    /// Little-endian numbers, and lists with their lengths. The version and the checksum are the caller's to add.
    pub fn to_bytes(&self) -> Vec<u8> {
        let Restart { redo, level, first_change, valid_from, whole_from, incomplete, catalog } = &*self.restart;
        let level = LEVELS.iter().position(|known| known == level).unwrap_or_default() as u64;
        let mut numbers = vec![self.system_id, self.database.0.into(), self.position.0];
        numbers.extend([self.two_phase_at.unwrap_or(Lsn::MAX).0, self.history.timeline.0.into()]);
        numbers.extend([redo.0, level, first_change.0, valid_from.0, whole_from.0.into()]);
        numbers.push(self.history.ancestors.len() as u64);
        numbers.extend(self.history.ancestors.iter().flat_map(|(timeline, end)| [timeline.0.into(), end.0]));
        numbers.push(self.delivered.len() as u64);
        numbers.extend(self.delivered.iter().flat_map(|one| [one.xid.0.into(), one.end.0, one.time.0.cast_unsigned()]));
        numbers.push(self.selected.len() as u64);
        numbers.extend(self.selected.iter().map(|table| u64::from(table.0)));
        numbers.push(incomplete.len() as u64);
        numbers.extend(incomplete.iter().map(|xid| u64::from(xid.0)));
        numbers.push(self.format_memory.len() as u64);
        let mut bytes: Vec<u8> = numbers.into_iter().flat_map(u64::to_le_bytes).collect();
        bytes.extend_from_slice(&self.format_memory);
        bytes.extend_from_slice(catalog);
        bytes
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Malformed> {
        type Reader<T> = fn(&mut Cursor<'_>) -> Result<T, Malformed>;
        fn id(data: &mut Cursor<'_>) -> Result<u32, Malformed> {
            u32::try_from(data.u64()?).map_err(|_| Malformed("a number is out of range"))
        }
        fn lsn(data: &mut Cursor<'_>) -> Result<Lsn, Malformed> {
            data.u64().map(Lsn)
        }
        fn list<T>(data: &mut Cursor<'_>, each: Reader<T>) -> Result<Vec<T>, Malformed> {
            (0..data.u64()?).map(|_| each(data)).collect()
        }
        let data = &mut Cursor::new(bytes);
        let (system_id, database, position) = (data.u64()?, Oid(id(data)?), lsn(data)?);
        let (two_phase_at, timeline) = (Some(lsn(data)?).filter(|&at| at != Lsn::MAX), Timeline(id(data)?));
        let (redo, level) = (lsn(data)?, *LEVELS.get(id(data)? as usize).ok_or(Malformed("wal_level is unknown"))?);
        let (first_change, valid_from, whole_from) = (lsn(data)?, lsn(data)?, Xid(id(data)?));
        let history = History { timeline, ancestors: list(data, |data| Ok((Timeline(id(data)?), lsn(data)?)))? };
        let delivered = list(data, |data| {
            Ok(Delivered { xid: Xid(id(data)?), end: lsn(data)?, time: Timestamp(data.u64()?.cast_signed()) })
        })?;
        let (selected, incomplete) = (list(data, |data| id(data).map(Oid))?, list(data, |data| id(data).map(Xid))?);
        let len = id(data)? as usize;
        let (format_memory, catalog) = (data.take(len)?.to_vec(), data.rest().into());
        let restart = Arc::new(Restart { redo, level, first_change, valid_from, whole_from, incomplete, catalog });
        let delivered = delivered.into();
        Ok(Self { system_id, database, position, two_phase_at, format_memory, delivered, history, selected, restart })
    }
}
