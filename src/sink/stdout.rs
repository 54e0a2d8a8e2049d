//! Standard output. What a killed run wrote after its last commit, the next writes again.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;

use super::Sink;

/// Unbuffered: the decoder writes whole batches.
pub(super) struct Stdout {
    file: File,
    is_on_disk: bool,
}

impl Stdout {
    pub fn open() -> io::Result<Self> {
        let file = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        Ok(Self { is_on_disk: file.metadata()?.is_file(), file })
    }
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Sink for Stdout {
    fn commit(&mut self) -> io::Result<Vec<u8>> {
        if self.is_on_disk {
            self.file.sync_data()?;
        }
        Ok(Vec::new())
    }
}
