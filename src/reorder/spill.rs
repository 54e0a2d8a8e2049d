//! Where blocks go when memory is short: a few large files, shared by all transactions.
//!
//! A file has no name from the start, so only this process can read it, and it is gone however the process ends. It is
//! closed, and its space freed, when the last block in it has been replayed.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use crate::base::SpillError;

/// After this much, a new file is begun, so that a long run does not hold on to space that it no longer needs.
const FILE_SIZE: u64 = 1 << 30;

pub(super) struct Spilled {
    file: Arc<File>,
    offset: u64,
    pub len: usize,
}

pub(super) struct Spill {
    folder: PathBuf,
    file: Weak<File>,
    len: u64,
}

pub(super) struct SpillWriter<'a> {
    buffer: BufWriter<Arc<File>>,
    len: &'a mut u64,
}

impl SpillWriter<'_> {
    pub fn append(&mut self, bytes: &[u8]) -> io::Result<Spilled> {
        self.buffer.write_all(bytes)?;
        let offset = std::mem::replace(self.len, *self.len + bytes.len() as u64);
        Ok(Spilled { file: Arc::clone(self.buffer.get_ref()), offset, len: bytes.len() })
    }
}

impl Spill {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, file: Weak::new(), len: 0 }
    }

    pub fn write(&mut self, append: impl FnOnce(&mut SpillWriter<'_>) -> io::Result<()>) -> Result<(), SpillError> {
        let write = || {
            let file = match self.file.upgrade() {
                Some(file) if self.len < FILE_SIZE => file,
                _ => {
                    self.len = 0;
                    Arc::new(tempfile::tempfile_in(&self.folder)?)
                }
            };
            self.file = Arc::downgrade(&file);
            let mut writer = SpillWriter { buffer: BufWriter::with_capacity(128 << 10, file), len: &mut self.len };
            append(&mut writer)?;
            writer.buffer.flush()
        };
        write().map_err(|source| self.error(source))
    }

    pub fn read(&self, spilled: &Spilled, bytes: &mut Vec<u8>) -> Result<(), SpillError> {
        bytes.resize(spilled.len, 0);
        spilled.file.read_exact_at(bytes, spilled.offset).map_err(|source| self.error(source))
    }

    fn error(&self, source: io::Error) -> SpillError {
        SpillError { folder: self.folder.clone(), source }
    }
}
