//! Which stored tuples are alive at one point of the log.
//!
//! Invariant: `pg_xact` is read before the WAL, so whatever it calls committed has its commit record before that WAL's
//! end; and a commit that it lacks came after the redo point, so it is in that WAL.
//!
//! PostgreSQL's counterparts: access/heap/heapam_visibility.c, and clog.c and multixact.c in access/transam.

use std::path::PathBuf;

use crate::base::{Cursor, Major, Map, Xid, XidSet};
use crate::source::{DataDir, RecoveryStart, SourceError};
use crate::wal::MultiXact;

const HEAP_XMAX_KEYSHR_LOCK: u16 = 0x0010;
const HEAP_XMAX_EXCL_LOCK: u16 = 0x0040;
const HEAP_XMAX_LOCK_ONLY: u16 = 0x0080;
const HEAP_XMIN_COMMITTED: u16 = 0x0100;
const HEAP_XMIN_INVALID: u16 = 0x0200;
const HEAP_XMAX_COMMITTED: u16 = 0x0400;
const HEAP_XMAX_INVALID: u16 = 0x0800;
const HEAP_XMAX_IS_MULTI: u16 = 0x1000;

const SLRU_PAGES_PER_SEGMENT: usize = 32;

/// What the WAL from the redo point on says about transactions.
#[derive(Default)]
pub(crate) struct Verdicts {
    pub committed: XidSet,
    /// Each new multixact's member that updates or deletes, rather than locks.
    pub updaters: Map<Xid, Option<Xid>>,
    /// Transactions from this one on began after the redo point.
    pub first_new: Xid,
}

impl Verdicts {
    /// `None` if only `pg_xact` knows.
    pub fn committed(&self, xid: Xid) -> Option<bool> {
        if !xid.is_normal() {
            return Some(xid != Xid::INVALID);
        }
        let is_logged = self.committed.contains(xid);
        (is_logged || !xid.precedes(self.first_new)).then_some(is_logged)
    }

    /// Invalid for a multixact that only locks; `None` if only `pg_multixact` knows.
    pub fn updater(&self, multi: Xid) -> Option<Xid> {
        self.updaters.get(&multi).map(|updater| updater.unwrap_or(Xid::INVALID))
    }
}

fn word(stored: &[u8], at: usize) -> u32 {
    Cursor::at(stored, at).and_then(|mut data| data.u32()).unwrap_or_default()
}

/// Asks about transactions only where the hints in the tuple's header leave it open.
pub(crate) fn is_alive<E>(
    stored: &[u8],
    committed: impl Fn(Xid) -> Result<bool, E>,
    updater: impl Fn(Xid) -> Result<Xid, E>,
) -> Result<bool, E> {
    let (xmin, xmax, infomask) = (Xid(word(stored, 0)), Xid(word(stored, 4)), word(stored, 20) as u16);
    let has = |bits| infomask & bits != 0;
    // A frozen tuple has both hints.
    if !has(HEAP_XMIN_COMMITTED) && (has(HEAP_XMIN_INVALID) || !committed(xmin)?) {
        return Ok(false);
    }
    let is_locked_only = has(HEAP_XMAX_LOCK_ONLY)
        || infomask & (HEAP_XMAX_IS_MULTI | HEAP_XMAX_EXCL_LOCK | HEAP_XMAX_KEYSHR_LOCK) == HEAP_XMAX_EXCL_LOCK;
    let is_deleted = match has(HEAP_XMAX_IS_MULTI) {
        _ if has(HEAP_XMAX_INVALID) || is_locked_only => false,
        true => committed(updater(xmax)?)?,
        false => has(HEAP_XMAX_COMMITTED) || committed(xmax)?,
    };
    Ok(!is_deleted)
}

/// The files of `pg_xact` by their numbers: two bits a transaction.
pub(crate) struct CommitLog {
    segments: Map<usize, Vec<u8>>,
    major: Major,
    block_size: usize,
}

impl CommitLog {
    fn folder(major: Major) -> &'static str {
        if major.since(10) { "pg_xact" } else { "pg_clog" }
    }

    pub fn read(
        directory: &DataDir,
        &RecoveryStart { major, block_size, .. }: &RecoveryStart,
    ) -> Result<Self, SourceError> {
        let (files, mut segments) = (directory.list(Self::folder(major))?, Map::default());
        directory.read_each(&files, |index, input| {
            match files[index].file_name().and_then(|name| usize::from_str_radix(name.to_str()?, 16).ok()) {
                Some(number) => input.read_to_end(segments.entry(number).or_default()).map(drop),
                None => Ok(()),
            }
        })?;
        Ok(Self { segments, major, block_size })
    }
}

pub(crate) struct Judge<'a> {
    pub directory: &'a DataDir,
    pub commit_log: &'a CommitLog,
    pub verdicts: &'a Verdicts,
}

impl Judge<'_> {
    /// The `xmin` of a tuple that is alive. `stored` has a whole header.
    pub fn alive(&self, stored: &[u8]) -> Result<Option<Xid>, SourceError> {
        let is_alive = is_alive(stored, |xid| self.committed(xid), |multi| self.updater(multi))?;
        Ok(is_alive.then(|| Xid(word(stored, 0))))
    }

    fn committed(&self, xid: Xid) -> Result<bool, SourceError> {
        const TRANSACTION_STATUS_COMMITTED: u8 = 1;
        let CommitLog { segments, major, block_size } = self.commit_log;
        let size = SLRU_PAGES_PER_SEGMENT * block_size;
        if let Some(known) = self.verdicts.committed(xid) {
            return Ok(known);
        }
        let (segment, at) = (xid.0 as usize / 4 / size, xid.0 as usize / 4 % size);
        let byte = segments.get(&segment).and_then(|bytes| bytes.get(at));
        let byte = byte.ok_or_else(|| self.lacking(format!("{}/{segment:04X}", CommitLog::folder(*major)).into()))?;
        Ok(byte >> (xid.0 % 4 * 2) & 3 == TRANSACTION_STATUS_COMMITTED)
    }

    /// The member of a multixact that is more than a lock. These files are only appended to, so they can be read late.
    fn updater(&self, multi: Xid) -> Result<Xid, SourceError> {
        /// Members come in groups: four status bytes, then four xids.
        const GROUP_SIZE: usize = 20;
        /// No multixact has more members than a server has connections and prepared transactions.
        const MAX_MEMBERS: u32 = 1 << 19;
        if let Some(updater) = self.verdicts.updater(multi) {
            return Ok(updater);
        }
        // From 19, an offset has 64 bits, and so the members' files have longer names.
        let (block_size, is_wide) = (self.commit_log.block_size, self.commit_log.major.since(19));
        let (size, groups_per_page) = (SLRU_PAGES_PER_SEGMENT * block_size, block_size / GROUP_SIZE);
        let mut segment = (PathBuf::new(), Vec::new());
        let mut word = |folder: &str, at: usize| {
            let digits = if is_wide && folder == "members" { 15 } else { 4 };
            let file = PathBuf::from(format!("pg_multixact/{folder}/{:0digits$X}", at / size));
            if segment.0 != file {
                segment = (file.clone(), self.directory.read(&file)?.unwrap_or_default());
            }
            Cursor::at(&segment.1, at % size).and_then(|mut data| data.u32()).map_err(|_| self.lacking(file))
        };
        let at = multi.0 as usize * if is_wide { 8 } else { 4 };
        let (low, high) = (word("offsets", at)?, if is_wide { word("offsets", at + 4)? } else { 0 });
        let (first, mask) =
            (low as usize | (high as usize) << 32, if is_wide { usize::MAX >> 4 } else { u32::MAX as usize });
        for member in (0..MAX_MEMBERS as usize).map(|nth| first.wrapping_add(nth) & mask) {
            let group = member / 4 / groups_per_page * block_size + member / 4 % groups_per_page * GROUP_SIZE;
            if MultiXact::is_update(word("members", group)?.to_le_bytes()[member % 4].into()) {
                return word("members", group + 4 + member % 4 * 4).map(Xid);
            }
        }
        Err(self.lacking("pg_multixact/members".into()))
    }

    fn lacking(&self, file: PathBuf) -> SourceError {
        let what = "it is missing or cut short, and a row depends on it";
        SourceError::DamagedDataDir { path: self.directory.root().join(file), what }
    }
}
