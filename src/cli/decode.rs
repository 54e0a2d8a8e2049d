//! `walrow decode`.

use clap::Args;
use walrow::{Decoder, Error, FormatOptions, Options};

use super::{Cache, Changes, Destination, Input, Outcome, Resources, Shape, Watch, conclude};

/// Print committed changes
#[derive(Args)]
#[command(
    after_help = "Example:\n  walrow decode pg_wal -d dbname=app --from '10 minutes ago' --table orders",
    mut_arg("output", |arg| arg.help("Write to this file, which only its owner may read, instead of stdout; for parquet, to this folder")),
)]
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
    /// What is asked of the library, and the arguments that are left.
    pub fn request(self) -> Result<(Options, FormatOptions, (Destination, Resources)), Error> {
        let mut options = self.input.options()?;
        self.selection.apply(&mut options);
        self.resources.apply(&mut options);
        self.cache.apply(&mut options);
        let format = self.shape.apply(&mut options)?;
        Ok((options, format, (self.destination, self.resources)))
    }

    pub fn run(self) -> Outcome {
        let (mut options, format, (destination, resources)) = self.request()?;
        let destination = destination.checked(&options)?;
        let watch = Watch::new(&mut options);
        let decoder = Decoder::open(options)?;
        let report = match (format.name, &destination.0) {
            #[cfg(feature = "arrow")]
            (walrow::FormatName::Parquet, Some(folder)) => decoder.write_folder(&format, folder)?,
            _ => decoder.write(&format, destination.open()?)?,
        };
        drop(watch);
        conclude(report, &resources)
    }
}
