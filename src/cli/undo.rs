//! `walrow undo`.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};
use walrow::{Decoder, Operation, UndoOptions};

use super::Outcome;
use super::arguments::{Destination, Input, Resources, Selection};
use super::terminal::{Watch, print_stats};

/// Print a psql script that reverses the chosen changes; this changes no database
#[derive(Args)]
#[command(
    after_help = "Example:\n  walrow undo /safe/pg_wal -d dbname=app --xid 764 --output undo.sql\n  psql -X -d app -f undo.sql"
)]
pub struct Undo {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    selection: Selection,
    /// Only changes of this kind; the rows of a truncated or dropped table count as deleted (repeatable)
    #[arg(long, value_parser = row_operation(), value_delimiter = ',', ignore_case = true, help_heading = "Selection")]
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
}

fn row_operation() -> impl TypedValueParser<Value = Operation> {
    PossibleValuesParser::new(["insert", "update", "delete"]).try_map(|name| Operation::from_str(&name, true))
}

impl Undo {
    pub fn run(self) -> Outcome {
        let mut options = self.input.options()?;
        self.selection.apply(&mut options);
        self.resources.apply(&mut options);
        let mut undo = UndoOptions::default();
        (undo.operations, undo.skip_conflicts, undo.keep_triggers) = (self.op, self.skip_conflicts, self.keep_triggers);
        undo.check(&options)?;
        let watch = Watch::new(&mut options);
        let report = Decoder::open(options)?.undo(&undo, watch.hidden_by(self.destination.open()?))?;
        drop(watch);
        if self.resources.stats {
            print_stats(&report);
        }
        Ok(report.losses)
    }
}
