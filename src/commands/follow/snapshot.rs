//! The note that version 0.1 left of a snapshot that it did not finish. It saved no state until the last row.
//!
//! A run that finds the note and no state takes a new snapshot. A continuous sink is opened with its mark from before,
//! and so drops the earlier rows. Any other is opened afresh, and is first sent a truncate of each table.

use std::fs;
use std::path::Path;

use super::Follower;
use crate::run::Error;
use crate::state::Stored;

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
