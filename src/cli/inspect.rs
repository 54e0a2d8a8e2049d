//! `walrow inspect`.

use std::time::Duration;

use clap::{ArgGroup, Args};
use walrow::{Grouping, Hex, InspectOptions, Inspection, PageName};

use super::{Destination, Input, Outcome, Resources, Selection, Watch, choice, size};

/// Show WAL records with their fields and rows, or WAL volume by table
#[derive(Args)]
#[command(
    after_help = "Examples:\n  walrow inspect pg_wal -d dbname=app --table orders --kind delete\n  \
                  walrow inspect pg_wal -d dbname=app --summary\n  walrow inspect pg_wal -d dbname=app --page orders:0",
    group = ArgGroup::new("inspection").args(["summary", "page", "check", "stats"]),
    mut_arg("from", |arg| arg.help("Records that start at or after this LSN, or the first commit from this time on")),
    mut_arg("table", |arg| arg.help("Only this table, with its indexes and TOAST table, or this file number (repeatable)")),
    mut_arg("skip_damage", |arg| arg.hide(true)),
    mut_arg("stats", |arg| arg.help("The same as --summary=kind")),
)]
pub struct Inspect {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    selection: Selection,
    /// Only this resource manager, such as Heap or Btree, or its number (repeatable)
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    rmgr: Vec<String>,
    /// Only this kind of record, such as DELETE or Heap/INSERT (repeatable)
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    kind: Vec<String>,
    /// Stop after this many records
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    #[command(flatten)]
    destination: Destination,
    /// Add up the records instead of listing them [default: in every way]
    #[arg(long, value_name = "BY", value_delimiter = ',', num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "kind,table,images", value_parser = choice::<Grouping>(), ignore_case = true)]
    summary: Option<Vec<Grouping>>,
    /// With --summary, also a bar for each interval of this length, such as 1min, with its largest tables
    #[arg(long, value_name = "INTERVAL", value_parser = size::interval)]
    every: Option<Duration>,
    /// With --summary, only the N largest lines, with bars [default in an interval: 3]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// Show how each record changed the tuples of this page; TABLE may be a file number
    #[arg(long, value_name = "TABLE:BLOCK", conflicts_with = "table")]
    page: Option<PageName>,
    /// Compare the tuples that walrow works out with the images that wal_consistency_checking logs
    #[arg(long)]
    check: bool,
    /// Print these parts of each record in hexadecimal [default: all]
    #[arg(long, value_name = "PART", value_delimiter = ',', num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "main,blocks,images", conflicts_with_all = ["summary", "check"])]
    #[arg(value_parser = choice::<Hex>(), ignore_case = true)]
    hex: Vec<Hex>,
    /// One JSON object a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    resources: Resources,
}

impl Inspect {
    pub fn run(self) -> Outcome {
        let mut options = self.input.options()?;
        self.selection.apply(&mut options);
        self.resources.apply(&mut options);
        let mut inspect = InspectOptions::default();
        inspect.inspection = match (self.summary, self.page) {
            (Some(groupings), _) => Inspection::Summary(groupings),
            (_, Some(page)) => Inspection::Page(page),
            _ if self.check => Inspection::Check,
            // As pg_waldump spells it.
            _ if self.resources.stats => Inspection::Summary(vec![Grouping::Kind]),
            _ => Inspection::Records,
        };
        (inspect.rmgrs, inspect.kinds, inspect.limit) = (self.rmgr, self.kind, self.limit);
        (inspect.hex, inspect.json, inspect.every, inspect.top) = (self.hex, self.json, self.every, self.top);
        let destination = self.destination.checked(&options)?;
        let _watch = Watch::new(&mut options);
        walrow::inspect(&options, &inspect, destination.open()?)
    }
}
