//! `--output`.

use std::fs::{File, Permissions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use clap::Args;
use walrow::{Error, Options};

/// Where the output goes.
#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct Destination {
    /// Write to this file, which only its owner may read, instead of stdout
    #[arg(long, value_name = "FILE")]
    pub output: Option<PathBuf>,
}

impl Destination {
    /// Fails if it is among the inputs. Nothing is opened yet, so that a run that cannot start leaves the file alone.
    pub fn checked(self, options: &Options) -> Result<Checked, Error> {
        let file = self.output.filter(|path| path.as_os_str() != "-");
        file.iter().try_for_each(|path| options.check_destination(path))?;
        Ok(Checked(file))
    }
}

/// A file that may be written, or else stdout.
pub struct Checked(pub Option<PathBuf>);

impl Checked {
    /// Unbuffered: the library writes large pieces, which stdout's line buffer would only search and split.
    pub fn open(&self) -> Result<File, Error> {
        let Some(path) = &self.0 else {
            return io::stdout().as_fd().try_clone_to_owned().map(File::from).map_err(Error::Output);
        };
        private(path)
            .map_err(|error| Error::Output(io::Error::new(error.kind(), format!("{}: {error}", path.display()))))
    }
}

fn private(path: &Path) -> io::Result<File> {
    let file = File::options().write(true).create(true).truncate(false).mode(0o600).open(path)?;
    let found = file.metadata()?;
    if found.is_file() {
        // The mode counts only for a file that is new.
        if found.permissions().mode() & 0o077 != 0 {
            file.set_permissions(Permissions::from_mode(0o600))?;
        }
        file.set_len(0)?;
    }
    Ok(file)
}
