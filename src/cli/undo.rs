//! `walrow undo`.

use std::path::PathBuf;

use clap::Args;
use walrow::{Decoder, Error, Operation, UndoOptions};

use super::{Cache, Changes, Destination, Input, Outcome, Resources, Watch, choice_of, conclude};

/// Print a psql script that reverses the chosen changes; this changes no database
#[derive(Args)]
#[command(
    after_help = "Example:\n  walrow undo pg_wal -d dbname=app --xid 764 --output undo.sql\n  psql -X -d app -f undo.sql"
)]
pub struct Undo {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    selection: Changes,
    /// Only changes of this kind; the rows of a truncated or dropped table count as deleted (repeatable)
    #[arg(long, value_parser = choice_of(ROW_OPERATIONS), value_delimiter = ',', ignore_case = true, help_heading = "Selection")]
    op: Vec<Operation>,
    /// Report rows that have changed since and leave them alone, rather than fail the script
    #[arg(long, help_heading = "Output")]
    skip_conflicts: bool,
    /// Put back each column that still has the accident's value, whatever happened to the others; implies --skip-conflicts
    #[arg(long, help_heading = "Output")]
    merge: bool,
    /// Have the script list the rows that it leaves alone in this CSV file; implies --skip-conflicts
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    conflicts: Option<PathBuf>,
    /// Leave triggers and foreign keys on, for a role that may not set session_replication_role
    #[arg(long, help_heading = "Output")]
    keep_triggers: bool,
    #[command(flatten)]
    destination: Destination,
    #[command(flatten)]
    resources: Resources,
    #[command(flatten)]
    cache: Cache,
}

const ROW_OPERATIONS: &[Operation] = &[Operation::Insert, Operation::Update, Operation::Delete];

impl Undo {
    pub fn run(self) -> Outcome {
        let mut options = self.input.options()?;
        self.selection.apply(&mut options);
        self.resources.apply(&mut options);
        self.cache.apply(&mut options);
        let mut undo = UndoOptions::default();
        (undo.operations, undo.skip_conflicts, undo.keep_triggers) = (self.op, self.skip_conflicts, self.keep_triggers);
        (undo.merge, undo.conflicts) = (self.merge, self.conflicts);
        if undo.conflicts.is_some() && undo.conflicts == self.destination.output {
            return Err(Error::Usage("--conflicts and --output name the same file; give each its own".into()));
        }
        undo.check(&options)?;
        let destination = self.destination.checked(&options)?;
        let watch = Watch::new(&mut options);
        let report = Decoder::open(options)?.undo(&undo, watch.hidden_by(destination.open()?))?;
        drop(watch);
        conclude(report, &self.resources)
    }
}
