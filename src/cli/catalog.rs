//! `walrow catalog`.

use std::path::PathBuf;

use clap::Subcommand;
use walrow::Bound;

use super::{Input, Outcome, Watch};

/// Keep a catalog for offline use
#[derive(Subcommand)]
pub enum Catalog {
    /// Save the catalog to a file, for --catalog
    #[command(after_help = "Example:\n  walrow catalog save app.catalog -d dbname=app")]
    Save {
        /// The file to write
        file: PathBuf,
        #[command(flatten)]
        input: Input,
        /// Also save its history from this LSN or time on, so that jobs need read only their own range
        #[arg(long, value_name = "LSN|TIME")]
        from: Option<Bound>,
    },
}

impl Catalog {
    pub fn run(self) -> Outcome {
        let Self::Save { file, input, from } = self;
        let mut options = input.options()?;
        options.from = from;
        let _watch = Watch::new(&mut options);
        walrow::save_catalog(&options, &file).map(|()| Vec::new())
    }
}
