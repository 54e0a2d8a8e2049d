//! `walrow decode`.

use clap::Args;
use walrow::Decoder;

use super::Outcome;
use super::arguments::{Destination, Input, Resources, Selection, Shape};
use super::terminal::{Watch, print_stats, say};

/// Print committed changes
#[derive(Args)]
#[command(
    after_help = "Example:\n  walrow decode /var/lib/postgresql/data/pg_wal -d dbname=app --from '10 minutes ago' --table orders"
)]
pub struct Decode {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    shape: Shape,
    #[command(flatten)]
    destination: Destination,
    #[command(flatten)]
    resources: Resources,
}

impl Decode {
    pub fn run(self) -> Outcome {
        let mut options = self.input.options()?;
        self.selection.apply(&mut options);
        self.resources.apply(&mut options);
        let format = self.shape.apply(&mut options)?;
        let watch = Watch::new(&mut options);
        let report = Decoder::open(options)?.write(&format, self.destination.open()?)?;
        drop(watch);
        report.warnings.iter().for_each(|warning| say("warning", warning));
        if self.resources.stats {
            print_stats(&report);
        }
        Ok(report.losses)
    }
}
