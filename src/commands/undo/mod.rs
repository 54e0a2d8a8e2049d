//! A psql script that reverses the chosen changes. docs/recover.md describes it.
//!
//! ```text
//! record: changes, oldest first ─> spool ─> read backward ─> mapping: to today's tables and names
//!     ─> net: one reversal a row ─> schedule: into runs ─> statement ─> steps ─> spool ─> script
//! ```
//!
//! Invariant: each statement replaces rows exactly as a change left them by the rows as they were, or it fails. So
//! whatever has happened to the tables since, a script that commits has overwritten nothing.

mod conflicts;
mod dropped;
mod field;
mod large_objects;
mod mapping;
mod net;
mod record;
mod schedule;
mod script;
mod statement;
mod steps;
mod target;

use std::io::{BufWriter, Write};
use std::path::PathBuf;

use super::today::Catalogs;
use super::{Decoder, Operation, Spool};
use crate::base::{Lsn, Xid};
use crate::catalog::View;
use crate::format::sql::Dialect;
use crate::run::{Error, Loss, Notice, Options, Report};
use large_objects::LargeObjects;
use mapping::Mappings;
use net::{Net, Reversal};
use record::{Commit, Record, Recorder};
use schedule::{Shape, Verb};
use script::Script;
use steps::{Steps, Tally};
use target::Target;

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
    /// In a table with a key, each column that an update changed goes back if it still has the value that it was given,
    /// whatever has happened to the others. This implies `skip_conflicts`.
    pub merge: bool,
    /// Where psql is to write the rows that the script leaves alone, as CSV. This implies `skip_conflicts`.
    pub conflicts: Option<PathBuf>,
}

impl Decoder {
    /// Prints a psql script that reverses the selected changes in one transaction. It writes to no database.
    ///
    /// What cannot be reversed is left out, and named in the script and in [`Report::losses`]. If that leaves nothing,
    /// nothing is printed. [`crate::Options::settings`] do not apply: the script's values read the same under any.
    ///
    /// # Errors
    /// If nothing narrows the selection, or the range cannot be decoded to its end. Nothing has been printed then.
    pub fn undo(self, undo: &UndoOptions, out: impl Write) -> Result<Report, Error> {
        let options = self.options().clone();
        undo.check(&options)?;
        // psql may run elsewhere, and takes a name that begins with a bar for a command.
        let conflicts = undo.conflicts.as_deref().map(std::path::absolute).transpose();
        let conflicts = conflicts.map_err(|error| Error::Usage(format!("--conflicts: {error}")))?;
        let skip_conflicts = undo.skip_conflicts || undo.merge || conflicts.is_some();
        let undo = &UndoOptions { skip_conflicts, conflicts, ..undo.clone() };
        let (mut report, (session, recorder, spool, Catalogs { followed, today })) =
            self.with_backup_if_needed(|mut decoder| {
                let session = decoder.make_portable()?;
                let (recorder, mut spool) = (Recorder::new(&session, undo, &options.xids), Spool::new(&options));
                let (report, catalogs) = decoder.spool_with_old_rows(recorder.format(), &mut spool)?;
                Ok((report, (session, recorder, spool, catalogs)))
            })?;

        let (mut seen, followed, today) = (recorder.finish(), followed.read(), today.read());
        let (today, mut notes) = (View::new(&today, Xid::INVALID, Lsn::MAX), std::mem::take(&mut seen.notes));
        let remade = dropped::remake(&seen, (&followed, &today), &session, &report.losses, &mut notes)?;
        seen.idle_xids.retain(|&xid| remade.iter().all(|(table, _)| table.xid != xid));
        let (mappings, mut steps) = (Mappings::new(&seen, remade, &today, &session), Spool::new(&options));
        // The script begins with what its steps come to, so they wait in a spool of their own.
        let (tallies, large_objects) =
            write_steps(spool, &mappings, (undo, Dialect(session.major())), &options, &mut steps)?;
        report.losses.extend(mappings.refusals.iter().cloned().chain(large_objects));
        let (from, to) = (report.from, report.to);
        let idle = seen.idle_xids.iter().map(|&xid| Loss::NothingToUndo { xid: Some(xid), from, to });
        // A loss says better why the one transaction that was asked for gave nothing.
        if report.losses.is_empty() || options.xids.len() > 1 {
            report.losses.extend(idle);
        }
        let notes: Vec<_> = notes.iter().chain(&mappings.notes).cloned().collect();
        notes.iter().for_each(|note| options.notify(&Notice::Undo(note.clone())));
        if mappings.targets.is_empty() {
            if report.losses.is_empty() {
                report.losses.push(Loss::NothingToUndo { xid: None, from, to });
            }
            return Ok(report);
        }

        let is_partial = options.chooses_changes() || !undo.operations.is_empty();
        let Mappings { targets, remade, .. } = &mappings;
        let script = Script { options: undo, session: &session, targets, remade, tallies: &tallies, is_partial };
        let mut out = BufWriter::with_capacity(128 << 10, out);
        script.summary(&report.losses, &notes, &mut out).map_err(Error::Output)?;
        script.begin(&mut out).map_err(Error::Output)?;
        steps.copy_to(&mut out)?;
        script.end(&mut out).and_then(|()| out.flush()).map_err(Error::Output)?;
        Ok(report)
    }
}

/// Writes the steps that reverse the `recorded` changes. Returns what they do, and the large objects that they leave.
fn write_steps(
    mut recorded: Spool,
    mappings: &Mappings<'_>,
    (undo, dialect): (&UndoOptions, Dialect),
    options: &Options,
    out: &mut Spool,
) -> Result<(Vec<Tally>, Option<Loss>), Error> {
    let (targets, failed) = (&mappings.targets, out.failure());
    let (mut steps, mut net, mut is_whole) =
        (Steps::new(undo, targets, dialect, &mut out.writer), Net::default(), true);
    let (mut commit, mut large_objects) = (Commit::default(), LargeObjects::default());
    // Large objects are in no table, so under a choice of tables they count where one of those changed too.
    let mut is_selected = false;
    recorded.for_each_backward(|record| {
        match Record::read(record) {
            Some(Record::Commit(earlier)) => {
                large_objects.end_transaction(is_selected);
                (commit, is_selected) = (earlier, options.tables.is_empty() && options.condition.is_none());
            }
            Some(Record::LargeObject(object)) => large_objects.push(object),
            Some(Record::Change(change)) => {
                is_selected = true;
                if let Some(reversal) = mappings.reversal(&change, commit)? {
                    let target = &targets[reversal.target];
                    net.push(reversal, target);
                }
            }
            None => {}
        }
        if net.size > (options.memory / 2).max(256 << 10) {
            is_whole = false;
            schedule::write(std::mem::take(&mut net).finish(), false, targets, &mut steps).map_err(&failed)?;
        }
        Ok(())
    })?;
    large_objects.end_transaction(is_selected);
    schedule::write(net.finish(), is_whole, targets, &mut steps).map_err(failed)?;
    Ok((steps.tallies, large_objects.loss()))
}

impl UndoOptions {
    /// Fails if these options and `options` together would select all that the WAL holds, or what undo cannot reverse.
    /// [`Decoder::undo`] asks this too; asking first saves opening the inputs.
    ///
    /// # Errors
    /// [`Error::Usage`].
    pub fn check(&self, options: &Options) -> Result<(), Error> {
        if self.operations.iter().any(|operation| matches!(operation, Operation::Truncate | Operation::Ddl)) {
            return Err(Error::Usage(
                "undo takes --op insert, update or delete; the rows of a truncated or dropped table count as deleted"
                    .into(),
            ));
        }
        self.conflicts.iter().try_for_each(|path| options.check_destination(path))?;
        let has_range = options.from.is_some() || options.to.is_some();
        let has_rows = !options.tables.is_empty() || options.condition.is_some();
        if has_range || has_rows || !options.xids.is_empty() || !self.operations.is_empty() {
            return Ok(());
        }
        Err(Error::Usage(
            "say what to undo, with --xid, --table, --from, --to or --op; `walrow log` lists the xids".into(),
        ))
    }
}
