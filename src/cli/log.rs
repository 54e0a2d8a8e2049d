//! `walrow log`.

use clap::Args;
use walrow::{Decoder, LogOptions, Operation};

use super::{Cache, Changes, Destination, Input, Outcome, Resources, Watch, choice, conclude};

/// List what happened: a line a transaction, with its time, xid, tables and row counts
#[derive(Args)]
#[command(after_help = "Example:\n  walrow log pg_wal -d dbname=app --op update,delete --largest --limit 10")]
pub struct Log {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    selection: Changes,
    /// Only transactions that did this (repeatable)
    #[arg(long, value_parser = choice::<Operation>(), value_delimiter = ',', ignore_case = true, help_heading = "Selection")]
    op: Vec<Operation>,
    /// Only those that changed this many rows or more, or that truncated or dropped a table
    #[arg(long, value_name = "N", default_value_t, help_heading = "Selection")]
    min_rows: u64,
    /// A list for each database that was written to
    #[arg(long, help_heading = "Selection")]
    all_databases: bool,
    /// Name the columns that updates changed [default: with --xid or --where, and in up to 64 MB of WAL]
    #[arg(long, help_heading = "Output")]
    columns: bool,
    /// Do not, which is quicker
    #[arg(long, conflicts_with_all = ["columns", "condition"], help_heading = "Output")]
    no_columns: bool,
    /// The largest first, rather than the oldest
    #[arg(long, help_heading = "Output")]
    largest: bool,
    /// No more than this many transactions
    #[arg(long, value_name = "N", help_heading = "Output")]
    limit: Option<usize>,
    /// A JSON object a line
    #[arg(long, help_heading = "Output")]
    json: bool,
    #[command(flatten)]
    destination: Destination,
    #[command(flatten)]
    resources: Resources,
    #[command(flatten)]
    cache: Cache,
}

impl Log {
    pub fn run(self) -> Outcome {
        let mut options = self.input.options()?;
        self.selection.apply(&mut options);
        self.resources.apply(&mut options);
        self.cache.apply(&mut options);
        let mut log = LogOptions::default();
        (log.operations, log.min_rows) = (self.op, self.min_rows);
        (log.largest_first, log.limit, log.json) = (self.largest, self.limit, self.json);
        (log.columns, log.all_databases) =
            ((self.columns || self.no_columns).then_some(self.columns), self.all_databases);
        if log.all_databases && (options.pgdata.is_some() || options.server.is_none() && options.catalog.is_none()) {
            // Any will do to begin with.
            options.database.get_or_insert("template1".into());
        }
        let destination = self.destination.checked(&options)?;
        let watch = Watch::new(&mut options);
        let report = Decoder::open(options)?.log(&log, watch.hidden_by(destination.open()?))?;
        drop(watch);
        conclude(report, &self.resources)
    }
}
