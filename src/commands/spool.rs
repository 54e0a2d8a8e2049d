//! Output that has to wait: in memory while it is small, then in a file with no name, which only this process can read.

use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;

use tempfile::SpooledTempFile;

use crate::base::SpillError;
use crate::run::{Error, Options};

const BLOCK: usize = 128 << 10;

pub(super) struct Spool {
    pub writer: BufWriter<SpooledTempFile>,
    folder: PathBuf,
}

impl Spool {
    pub fn new(options: &Options) -> Self {
        let file = tempfile::spooled_tempfile_in((options.memory / 16).min(4 << 20), &options.temp_dir);
        Self { writer: BufWriter::with_capacity(BLOCK, file), folder: options.temp_dir.clone() }
    }

    /// What an error of its own becomes. The writer can be lent out meanwhile.
    pub fn failure(&self) -> impl Fn(io::Error) -> Error + use<> {
        let folder = self.folder.clone();
        move |source| SpillError { folder: folder.clone(), source }.into()
    }

    /// How much has been written.
    pub fn size(&mut self) -> Result<u64, Error> {
        self.writer.seek(SeekFrom::End(0)).map_err(|error| self.failure()(error))
    }

    /// To be called after [`Self::size`].
    fn read(&mut self, span: std::ops::Range<u64>, buffer: &mut Vec<u8>) -> Result<(), Error> {
        buffer.resize((span.end - span.start) as usize, 0);
        let file = self.writer.get_mut();
        let read = file.seek(SeekFrom::Start(span.start)).and_then(|_| file.read_exact(buffer));
        read.map_err(|error| self.failure()(error))
    }

    pub fn copy_to(&mut self, out: &mut dyn Write) -> Result<(), Error> {
        let (size, mut block) = (self.size()?, Vec::new());
        for start in (0..size).step_by(BLOCK) {
            self.read(start..size.min(start + BLOCK as u64), &mut block)?;
            out.write_all(&block).map_err(Error::Output)?;
        }
        Ok(())
    }

    /// Shows what was written, last first, if all of it is records that [`end_record`] ended.
    pub fn for_each_backward(&mut self, mut each: impl FnMut(&[u8]) -> Result<(), Error>) -> Result<(), Error> {
        let (mut end, mut wanted, mut block) = (self.size()?, BLOCK as u64, Vec::new());
        while end > 0 {
            let start = end.saturating_sub(wanted);
            self.read(start..end, &mut block)?;
            let mut rest = &block[..];
            wanted = BLOCK as u64;
            while let Some((before, len)) = rest.split_last_chunk() {
                let len = u64::from_le_bytes(*len);
                let Some(at) = (before.len() as u64).checked_sub(len) else {
                    wanted = wanted.max(len.saturating_add(8));
                    break;
                };
                each(&before[at as usize..])?;
                rest = &before[..at as usize];
            }
            if start == 0 && !rest.is_empty() {
                return Err(self.failure()(io::ErrorKind::InvalidData.into()));
            }
            end = start + rest.len() as u64;
        }
        Ok(())
    }
}

/// Makes a record of the bytes from `start` on.
#[inline]
pub(super) fn end_record(out: &mut Vec<u8>, start: usize) {
    out.extend_from_slice(&((out.len() - start) as u64).to_le_bytes());
}
