//! `--snapshot`: the existing rows, before the changes.
//!
//! Invariant: before the first row is written, the state folder has a note of that. A run that finds the note and no
//! state takes a new snapshot. A continuous sink is opened with its mark from before, and so drops the earlier rows.
//! Any other is opened afresh, lest it take the new rows for ones that it has, and is first sent a truncate of each table.

use std::fs;
use std::path::Path;
use std::sync::atomic::Ordering;

use super::Follower;
use crate::base::Timestamp;
use crate::pgwire::{ConnInfo, Connection};
use crate::run::{Error, Notice};
use crate::sink::AnySink;
use crate::snapshot::{SnapshotRows, export_snapshot};
use crate::source::SourceError;
use crate::state::{Folder, SlotState, Stored};

/// The kind of sink on a line, then its mark.
const NOTE: Stored = Stored {
    name: "snapshot",
    version: 1,
    problem: "the note of an interrupted snapshot cannot be read",
    remedy: "delete this file and what the sink holds, and rerun",
};

impl Follower {
    /// The sink's mark from before a snapshot that was not finished; empty unless the sink is continuous.
    pub(super) fn interrupted_snapshot(&self, sink_kind: &str) -> Result<Option<Vec<u8>>, Error> {
        let Some(note) = NOTE.load(&self.state, |fields| Ok(fields.rest().to_vec()))? else { return Ok(None) };
        let mark = note.strip_prefix(format!("{sink_kind}\n").as_bytes()).filter(|_| self.snapshot);
        mark.map(|mark| Some(mark.to_vec())).ok_or_else(|| {
            let cause = "the sink of that run may hold a part of it";
            let remedy = "give --snapshot and the same sink to redo it, or delete this file and what the sink holds";
            Error::state(&self.state.join(NOTE.name), "a snapshot was interrupted", cause, remedy)
        })
    }

    /// Writes the rows, and moves `slot_state` to where the changes that they lack begin. False if it was stopped.
    pub(super) fn take_snapshot(
        &self,
        server: &ConnInfo,
        (folder, sink_kind): (&Folder, &str),
        sink: &mut dyn AnySink,
        slot_state: &mut SlotState,
    ) -> Result<bool, Error> {
        let server = server.with_database(self.options.database.as_deref());
        let is_wanted = || !self.stop.load(Ordering::Relaxed);
        while is_wanted() {
            let mut exporter = Connection::open(&server).map_err(SourceError::from)?;
            let (cut, time) = (export_snapshot(&mut exporter, &self.options, slot_state.position)?, Timestamp::now());
            let Some(rows) = SnapshotRows::open(&self.options, &self.format, &server, &cut.snapshot)? else { continue };
            drop(exporter);

            let is_redo = self.interrupted_snapshot(sink_kind)?.is_some() && !sink.is_continuous();
            let mark = if sink.is_continuous() { sink.commit().map_err(Error::Output)? } else { Vec::new() };
            NOTE.save(folder, &[sink_kind.as_bytes(), b"\n", &mark].concat())?;
            self.options.notify(&Notice::Snapshot { lsn: cut.lsn, is_redo });
            let Some(memory) = rows.write((cut.lsn, time), is_redo, sink, &is_wanted)? else { break };
            (slot_state.position, slot_state.format_memory) =
                (cut.lsn, if sink.is_continuous() { memory } else { Vec::new() });
            return Ok(true);
        }
        Ok(false)
    }
}

/// Once there is a state, the note is not read, so a failure does no harm.
pub(super) fn forget(state: &Path) {
    _ = fs::remove_file(state.join(NOTE.name));
}

#[test]
fn a_note_of_format_version_1_is_read() {
    // Frozen: a new version gets a note of its own beside this one. A mark is any bytes, line ends included.
    let note = b"walrow snapshot\n\x01\0\0\0file\n\x07\0\n\xFF\x3B\x0C\x0E\x95";
    let state = tempfile::tempdir().unwrap();
    fs::write(state.path().join("snapshot"), note).unwrap();
    let follower = Follower { snapshot: true, ..Follower::new(Default::default(), state.path()) };
    assert_eq!(follower.interrupted_snapshot("file").unwrap().unwrap(), b"\x07\0\n\xFF");
    let error = follower.interrupted_snapshot("stdout").unwrap_err().to_string();
    assert!(error.contains("a snapshot was interrupted"), "{error}");
}
