//! `walrow completions` and `walrow man`, both made from the definitions that `--help` prints.

use std::io::{self};
use std::path::PathBuf;

use clap::{Args, Command};
use clap_complete::Shell;
use walrow::{Error, Options};

use super::{Outcome, print};

/// Print a script with which a shell completes walrow's commands and options
#[derive(Args)]
#[command(after_help = "Example:\n  walrow completions bash > walrow.bash")]
pub struct Completions {
    /// The shell
    shell: Shell,
}

impl Completions {
    pub fn run(self, mut walrow: Command) -> Outcome {
        // The generator panics if it cannot write.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut walrow, "walrow", &mut script);
        print(script)
    }
}

/// Write the man pages, one for each command
#[derive(Args)]
#[command(after_help = "Example:\n  walrow man ~/.local/share/man/man1")]
pub struct Man {
    /// The folder, which is made if it is missing
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

impl Man {
    pub fn run(self, walrow: Command) -> Outcome {
        Options::default().check_destination(&self.folder)?;
        let written =
            std::fs::create_dir_all(&self.folder).and_then(|()| clap_mangen::generate_to(walrow, &self.folder));
        let named = |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", self.folder.display()));
        written.map(|()| Vec::new()).map_err(named).map_err(Error::Output)
    }
}
