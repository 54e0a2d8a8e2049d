//! Bytes that can be read at any offset, from any thread.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

pub(super) trait ReadAt: Send + Sync {
    /// Returns how many bytes it put in the buffer, which is none only at the end.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize>;
}

pub(super) type Blob = Arc<dyn ReadAt>;

impl ReadAt for Vec<u8> {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        self.get(offset as usize..).unwrap_or_default().read(buffer)
    }
}

/// A stretch of an open file.
pub(super) struct Window {
    pub file: File,
    pub start: u64,
    pub len: u64,
}

impl ReadAt for Window {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.len.saturating_sub(offset).min(buffer.len() as u64) as usize;
        self.file.read_at(&mut buffer[..len], self.start.saturating_add(offset))
    }
}

pub(super) struct Sequential {
    pub blob: Blob,
    pub offset: u64,
}

impl Sequential {
    pub fn buffered(blob: &Blob) -> BufReader<Self> {
        BufReader::with_capacity(64 << 10, Self { blob: Arc::clone(blob), offset: 0 })
    }
}

impl Read for Sequential {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.blob.read_at(self.offset, buffer).inspect(|&len| self.offset += len as u64)
    }
}
