//! `walrow decode`.

use clap::Args;
use walrow::Decoder;

use super::{Cache, Changes, Destination, Input, Outcome, Resources, Shape, Watch, conclude};

/// Print committed changes
#[derive(Args)]
#[command(after_help = "Example:\n  walrow decode pg_wal -d dbname=app --from '10 minutes ago' --table orders")]
pub struct Decode {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    selection: Changes,
    #[command(flatten)]
    shape: Shape,
    #[command(flatten)]
    destination: Destination,
    #[command(flatten)]
    resources: Resources,
    #[command(flatten)]
    cache: Cache,
}

impl Decode {
    pub fn run(self) -> Outcome {
        let mut options = self.input.options()?;
        self.selection.apply(&mut options);
        self.resources.apply(&mut options);
        self.cache.apply(&mut options);
        let format = self.shape.apply(&mut options)?;
        let destination = self.destination.checked(&options)?;
        let watch = Watch::new(&mut options);
        let report = Decoder::open(options)?.write(&format, destination.open()?)?;
        drop(watch);
        conclude(report, &self.resources)
    }
}
