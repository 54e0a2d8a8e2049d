//! What `pg_control` and `backup_label` say: whose files these are, and which WAL makes them consistent.
//!
//! PostgreSQL's counterpart: `InitWalRecovery` in access/transam/xlogrecovery.c.

use super::name::timeline_of;
use super::{DataDir, Landmark, SourceError};
use crate::base::{Cursor, Lsn, Major, Malformed, Timeline, V9_5, V9_6};
use crate::wal::{BLOCK_SIZES, Checkpoint, USUAL_BLOCK_SIZE, WalLevel, file_checksum};

const DB_SHUTDOWNED: u32 = 1;

#[derive(Debug, Clone, Copy)]
pub(crate) struct RecoveryStart {
    pub system_id: u64,
    pub major: Major,
    pub(super) catalog_version: u32,
    pub(super) blocks_per_file: u32,
    pub block_size: usize,
    /// Whether data pages have checksums.
    pub has_checksums: bool,
    /// The last one that `pg_control` knows. In a backup, it may be later than `redo`.
    pub checkpoint: Checkpoint,
    /// The files hold every change before this.
    pub redo: Lsn,
    /// That of `redo`.
    pub timeline: Timeline,
    /// `minRecoveryPoint`: a standby's files may hold changes up to here.
    pub min_recovery: (Lsn, Timeline),
    pub state: State,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum State {
    /// The files need no WAL.
    ShutDown,
    /// Running, crashed or in recovery: they need all the WAL that there is.
    Open,
    /// They need the WAL up to the record that ends the backup.
    Backup,
    /// They need the WAL up to `min_recovery`.
    StandbyBackup,
}

impl RecoveryStart {
    pub fn read(directory: &DataDir) -> Result<Self, SourceError> {
        let path = || directory.root().to_owned();
        let unsupported = |what| SourceError::UnsupportedDataDir { path: path(), what };
        let (Some(version), Some(control)) = (directory.read("PG_VERSION")?, directory.read("global/pg_control")?)
        else {
            return Err(SourceError::NoDataDir { path: path() });
        };
        let version = String::from_utf8_lossy(&version).trim().chars().take(16).collect::<String>();
        let Some(major) = Some(Major::of_version(&version)).filter(|major| major.is_supported()) else {
            return Err(unsupported(format!("it is of PostgreSQL {version}")));
        };
        let damaged = |file: &str, Malformed(what)| SourceError::DamagedDataDir { path: path().join(file), what };
        // A running server may have been in the middle of writing it.
        let mut start = match Self::parse(&control, major) {
            Err(_) => Self::parse(&directory.read("global/pg_control")?.unwrap_or_default(), major),
            parsed => parsed,
        }
        .map_err(|what| damaged("global/pg_control", what))?;
        let has_usual_pages_only = directory.is_incremental() || !major.since(V9_5);
        if !BLOCK_SIZES.contains(&start.block_size) || has_usual_pages_only && start.block_size != USUAL_BLOCK_SIZE {
            return Err(unsupported(format!("its pages are of {} bytes", start.block_size)));
        }
        let [_, min_recovery, block_size, ..] = major.offsets().control;
        let at = |offset| Cursor::at(&control, offset);
        // `enableIntTimes`.
        if !major.since(10) && at(block_size + 32).and_then(|mut data| data.u8()) == Ok(0) {
            return Err(unsupported("its times are floating-point numbers".into()));
        }
        if !major.since(V9_6)
            && at(min_recovery + 36).and_then(|data| WalLevel::parse(data, major)) == Ok(WalLevel::Minimal)
        {
            return Err(SourceError::MinimalLevel { origin: path().display().to_string(), major });
        }
        if let Some(label) = directory.read("backup_label")? {
            let label = Label::parse(&String::from_utf8_lossy(&label)).map_err(|what| damaged("backup_label", what))?;
            (start.redo, start.timeline, start.state) = (label.start, label.timeline, label.state);
        }
        Ok(start)
    }

    pub fn landmark(&self) -> Landmark {
        Landmark { major: self.major, system_id: Some(self.system_id), timeline: self.timeline, lsn: self.redo }
    }

    /// `ControlFileData` (`catalog/pg_control.h`).
    fn parse(bytes: &[u8], major: Major) -> Result<Self, Malformed> {
        let at = |offset| Cursor::at(bytes, offset);
        let [checkpoint, min_recovery, block_size, checksums, checked] = major.offsets().control;
        if at(checked)?.u32()? != file_checksum(&bytes[..checked], major) {
            return Err(Malformed("its checksum is wrong"));
        }
        let checkpoint = Checkpoint::parse(at(checkpoint)?.rest(), major)?;
        Ok(Self {
            system_id: at(0)?.u64()?,
            major,
            catalog_version: at(12)?.u32()?,
            blocks_per_file: at(block_size + 4)?.u32()?,
            block_size: at(block_size)?.u32()? as usize,
            has_checksums: at(checksums)?.u32()? != 0,
            checkpoint,
            redo: checkpoint.redo,
            timeline: checkpoint.timeline,
            min_recovery: (Lsn(at(min_recovery)?.u64()?), Timeline(at(min_recovery + 8)?.u32()?)),
            state: if at(16)?.u32()? == DB_SHUTDOWNED { State::ShutDown } else { State::Open },
        })
    }
}

/// `backup_label`.
#[derive(Clone, Copy)]
pub(super) struct Label {
    pub start: Lsn,
    timeline: Timeline,
    state: State,
    /// Where the backup started whose changes this one holds.
    pub rests_on: Option<(Lsn, Timeline)>,
}

impl Label {
    pub fn parse(text: &str) -> Result<Self, Malformed> {
        let line = |key: &str| text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(": "));
        let start = line("START WAL LOCATION").and_then(|location| {
            let (lsn, file) = location.split_once(" (file ")?;
            Some((lsn.parse().ok()?, timeline_of(file)?))
        });
        let (start, timeline) = start.ok_or(Malformed("it has no START WAL LOCATION"))?;
        let state = match (line("BACKUP FROM"), line("BACKUP METHOD")) {
            (Some("standby"), _) => State::StandbyBackup,
            (_, Some("streamed")) => State::Backup,
            // An exclusive backup's label is in the running server's own directory too.
            _ => State::Open,
        };
        let parent = |lsn: &str| Some((lsn.parse().ok()?, Timeline(line("INCREMENTAL FROM TLI")?.parse().ok()?)));
        let rests_on =
            line("INCREMENTAL FROM LSN").map(|lsn| parent(lsn).ok_or(Malformed("its INCREMENTAL FROM is invalid")));
        Ok(Self { start, timeline, state, rests_on: rests_on.transpose()? })
    }
}

#[cfg(any(test, fuzzing))]
mod tests {
    use super::*;
    use crate::base::fuzz::{fuzz, fuzzed};

    fuzzed!(manifests: a_damaged_control_file_or_label_is_read_or_refused);
    fn a_damaged_control_file_or_label_is_read_or_refused() {
        let sealed = |fields: &[u8]| [fields, &crc32c::crc32c(fields).to_le_bytes()].concat();
        let control = |fields: &[u8]| RecoveryStart::parse(&sealed(fields), Major(18));
        fuzz(&[[0; 292]], 2000, |_, bytes| control(bytes).is_ok());
        let label = "START WAL LOCATION: 0/2000028 (file 000000010000000000000002)\nBACKUP METHOD: streamed\n";
        fuzz(&[label], 3000, |_, bytes| Label::parse(&String::from_utf8_lossy(bytes)).is_ok());
    }
}
