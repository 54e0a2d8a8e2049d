//! Damaged writes to the catalogs.

use super::Tracker;
use super::edit::Edit;
use super::samples::SEED;
use crate::base::fuzz::{fuzz, fuzzed};
use crate::base::{Lsn, Malformed};
use crate::wal::samples::{FIXTURE, MAJOR, parse};

/// Returns how many edits the record makes.
fn observe(tracker: &mut Tracker, bytes: &[u8]) -> Result<usize, Malformed> {
    let ((record, body, content), mut edits) = (parse(bytes, Lsn(1), MAJOR)?, 0);
    tracker.observe(record, &body, &content, &mut |write| Edit::of(&write).map(|edit| edits += edit.iter().count()))?;
    Ok(edits)
}

fuzzed!(records: a_damaged_write_to_a_catalog_is_followed_or_refused);
fn a_damaged_write_to_a_catalog_is_followed_or_refused() {
    let (mut tracker, mut samples, mut states) = (Tracker::new(&SEED), Vec::new(), Vec::new());
    for bytes in &FIXTURE.records {
        let before = tracker.clone();
        if observe(&mut tracker, bytes).unwrap() > 0 {
            samples.push(bytes);
            states.push(before);
        }
    }
    fuzz(&samples, 5000, |index, bytes| observe(&mut states[index].clone(), bytes).is_ok());
}
