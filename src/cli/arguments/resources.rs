//! The memory, the folders and the shortcuts that a run may use.

use std::path::PathBuf;

use clap::Args;
use walrow::{Choice, Options, Shortcut};

use super::choice;
use crate::cli::size;

/// How much may be buffered, and where.
#[derive(Args)]
#[command(next_help_heading = "Resources")]
pub struct Resources {
    /// The budget for everything buffered
    #[arg(long, value_name = "SIZE", default_value = "256MB", value_parser = size::parse)]
    memory: usize,
    /// Where the rest goes [default: $TMPDIR, else /tmp]
    #[arg(long, value_name = "DIR")]
    temp_dir: Option<PathBuf>,
    /// Print counters on stderr at the end
    #[arg(long)]
    pub stats: bool,
    /// Do without a way to save work, or with no name without all; the output is the same
    #[arg(long, value_name = "NAME", value_parser = choice::<Shortcut>(), ignore_case = true, value_delimiter = ',')]
    #[arg(num_args = 0..=1, require_equals = true, hide_short_help = true)]
    no_shortcut: Option<Vec<Shortcut>>,
}

impl Resources {
    pub fn apply(&self, options: &mut Options) {
        options.memory = self.memory;
        if let Some(named) = &self.no_shortcut {
            options.no_shortcuts = if named.is_empty() { Shortcut::ALL.into() } else { named.clone() };
        }
        self.temp_dir.iter().for_each(|folder| options.temp_dir.clone_from(folder));
    }
}

/// Where summaries of the WAL are kept.
#[derive(Args)]
#[command(next_help_heading = "Resources")]
pub struct Cache {
    /// Where to keep summaries of the WAL, so that the next run reads less of it [default: ~/.cache/walrow]
    #[arg(long, value_name = "DIR")]
    cache: Option<PathBuf>,
    /// Neither read nor keep summaries
    #[arg(long, conflicts_with = "cache")]
    no_cache: bool,
}

impl Cache {
    pub fn apply(self, options: &mut Options) {
        // The home of the server's account may be the data directory itself.
        let is_usable = |folder: &PathBuf| options.check_destination(folder).is_ok() && !folder.is_file();
        let default = || dirs::cache_dir().map(|folder| folder.join("walrow")).filter(is_usable);
        options.cache = self.cache.or_else(default).filter(|_| !self.no_cache);
    }
}
