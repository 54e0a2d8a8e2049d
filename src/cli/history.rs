//! `walrow history`.

use clap::Args;
use walrow::{Decoder, HistoryOptions};

use super::arguments::apply_settings;
use super::{Cache, Changes, Destination, Input, Outcome, Resources, Watch, conclude};

/// Show each version of the chosen rows, with its time, its transaction and what changed
#[derive(Args)]
#[command(
    after_help = "Example:\n  walrow history pg_wal -d dbname=app --table orders --where 'id = 42'",
    mut_arg("table", |arg| arg.required(true)),
    mut_arg("condition", |arg| arg.help("The rows that meet this SQL condition at some time [default: all]")),
)]
pub struct History {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    selection: Changes,
    /// A JSON object a version, with whole rows
    #[arg(long, help_heading = "Output")]
    json: bool,
    /// A setting that shapes values, such as TimeZone or DateStyle (repeatable)
    #[arg(long, value_name = "NAME=VALUE", help_heading = "Output")]
    set: Vec<String>,
    #[command(flatten)]
    destination: Destination,
    #[command(flatten)]
    resources: Resources,
    #[command(flatten)]
    cache: Cache,
}

impl History {
    pub fn run(self) -> Outcome {
        let mut options = self.input.options()?;
        self.selection.apply(&mut options);
        apply_settings(&self.set, &mut options)?;
        self.resources.apply(&mut options);
        self.cache.apply(&mut options);
        let mut history = HistoryOptions::default();
        history.json = self.json;
        let destination = self.destination.checked(&options)?;
        let watch = Watch::new(&mut options);
        let report = Decoder::open(options)?.history(&history, watch.hidden_by(destination.open()?))?;
        drop(watch);
        conclude(report, &self.resources)
    }
}
