//! `walrow undo`.

use clap::Args;
use walrow::{Decoder, Operation, UndoOptions};

use super::{Cache, Destination, Input, Outcome, Resources, Selection, Watch, choice_of, conclude};

/// Print a psql script that reverses the chosen changes; this changes no database
#[derive(Args)]
#[command(
    after_help = "Example:\n  walrow undo pg_wal -d dbname=app --xid 764 --output undo.sql\n  psql -X -d app -f undo.sql"
)]
pub struct Undo {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    selection: Selection,
    /// Only changes of this kind; the rows of a truncated or dropped table count as deleted (repeatable)
    #[arg(long, value_parser = choice_of(ROW_OPERATIONS), value_delimiter = ',', ignore_case = true, help_heading = "Selection")]
    op: Vec<Operation>,
    /// Report rows that have changed since and leave them alone, rather than fail the script
    #[arg(long, help_heading = "Output")]
    skip_conflicts: bool,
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
        undo.check(&options)?;
        let destination = self.destination.checked(&options)?;
        let watch = Watch::new(&mut options);
        let report = Decoder::open(options)?.undo(&undo, watch.hidden_by(destination.open()?))?;
        drop(watch);
        conclude(report, &self.resources)
    }
}
