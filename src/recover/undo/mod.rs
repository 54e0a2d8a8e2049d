//! A psql script that reverses the chosen changes. docs/recover.md describes it.
//!
//! ```text
//! record: changes as text, oldest first ─> spool ─> read backward
//!         ─> target: in today's columns ─> schedule: into runs ─> statement ─> script
//! ```
//!
//! Invariant: each statement replaces rows exactly as a change left them by the rows as they were, or it fails. So
//! whatever has happened to the tables since, a script that commits has overwritten nothing.

mod record;
mod schedule;
mod script;
mod statement;
mod target;

use std::io::{BufWriter, Write};

use super::Operation;
use super::spool::Spool;
use crate::base::{Lsn, Xid};
use crate::catalog::View;
use crate::engine::{Decoder, Error, Loss, Notice, Report};
use record::{Record, Recorder};
use schedule::Schedule;
use script::Script;
use target::Targets;

/// What [`Decoder::undo`] reverses, and how its script behaves.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct UndoOptions {
    /// If not empty, only these kinds of change. The rows of a truncated or dropped table count as deleted.
    pub operations: Vec<Operation>,
    /// Rows that have changed since are reported and left alone, rather than fail the script.
    pub skip_conflicts: bool,
    /// For a role that may not set `session_replication_role`: triggers and foreign keys stay in force.
    pub keep_triggers: bool,
}

impl Decoder {
    /// Prints a psql script that reverses the selected changes in one transaction. It writes to no database.
    ///
    /// What cannot be reversed is left out, and named in the script and in [`Report::losses`]. If that leaves nothing,
    /// nothing is printed. [`crate::Options::settings`] do not apply: the script pins its own.
    ///
    /// # Errors
    /// If nothing narrows the selection, or the range cannot be decoded to its end. Nothing has been printed then.
    pub fn undo(mut self, undo: &UndoOptions, out: impl Write) -> Result<Report, Error> {
        let options = self.options().clone();
        undo.check(&options)?;
        let session = self.make_portable()?;
        let (recorder, mut spool) = (Recorder::new(&session, undo, &options.xids), Spool::new(&options));
        let written = self.write_with_old_rows(&recorder, &mut spool.writer);
        let (mut report, today) = written.map_err(|error| match error {
            Error::Output(error) => spool.failed(error),
            Error::Unfinished { source, .. } => *source,
            error => error,
        })?;

        let seen = recorder.finish();
        let targets = Targets::new(&seen.versions, &View::new(&today.read(), Xid::INVALID, Lsn::MAX), &session);
        drop(today);
        report.losses.extend(targets.refusals.iter().cloned());
        let (from, to) = (report.from, report.to);
        let idle = seen.idle_xids.iter().map(|&xid| Loss::NothingToUndo { xid: Some(xid), from, to });
        // A loss says better why the one transaction that was asked for gave nothing.
        if report.losses.is_empty() || options.xids.len() > 1 {
            report.losses.extend(idle);
        }
        let notes: Vec<_> = seen.notes.iter().chain(&targets.notes).cloned().collect();
        notes.iter().for_each(|note| options.notify(&Notice::Undo(note.clone())));
        if targets.tables.is_empty() {
            if report.losses.is_empty() {
                report.losses.push(Loss::NothingToUndo { xid: None, from, to });
            }
            return Ok(report);
        }

        let mut script = Script::new(undo, &targets.tables, BufWriter::with_capacity(128 << 10, out));
        script.begin(&session, &report, &notes).map_err(Error::Output)?;
        let mut schedule = Schedule::new(&targets, options.memory);
        spool.for_each_backward(|record| {
            match Record::read(record) {
                Some(Record::Commit(commit)) if schedule.is_small => script.transaction(&commit),
                Some(Record::Change(change)) => schedule.push(&change, &mut script),
                _ => Ok(()),
            }
            .map_err(Error::Output)
        })?;
        schedule.flush(&mut script).and_then(|()| script.end()).map_err(Error::Output)?;
        Ok(report)
    }
}

impl UndoOptions {
    /// Fails if these options and `options` together would select all that the WAL holds, or what undo cannot reverse.
    /// [`Decoder::undo`] asks this
    /// too; asking first saves opening the inputs.
    ///
    /// # Errors
    /// [`Error::Usage`].
    pub fn check(&self, options: &crate::Options) -> Result<(), Error> {
        if self.operations.iter().any(|operation| matches!(operation, Operation::Truncate | Operation::Ddl)) {
            return Err(Error::Usage(
                "undo takes --op insert, update or delete; the rows of a truncated or dropped table count as deleted"
                    .into(),
            ));
        }
        let has_range = options.from.is_some() || options.to.is_some();
        if has_range || !options.xids.is_empty() || !options.tables.is_empty() || !self.operations.is_empty() {
            return Ok(());
        }
        Err(Error::Usage(
            "say what to undo, with --xid, --table, --from, --to or --op; `walrow log` lists the xids".into(),
        ))
    }
}
