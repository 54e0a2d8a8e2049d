//! The Parquet files of many tables, written in a folder that readers do not look into.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::gather::Taker;
use super::heading::Heading;
use super::parquet::{ParquetFile, RowGroup};
use crate::base::{Map, naming};

/// A footer is kept in memory until its file ends, and is read whole.
const MAX_ROW_GROUPS: usize = 500;

/// A file that is open only while it is written, since there may be more tables than a process may have files.
pub(crate) struct Appended {
    path: PathBuf,
    file: Option<File>,
}

impl Appended {
    fn open(&mut self) -> io::Result<&mut File> {
        let open = || File::options().append(true).create(true).mode(0o600).open(&self.path);
        let file = self.file.take().map_or_else(open, Ok)?;
        Ok(self.file.insert(file))
    }
}

impl Write for Appended {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.open().and_then(|file| file.write(bytes)).map_err(naming(&self.path))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A file of the table whose folder is `stem`.
pub(crate) struct Staged {
    pub stem: String,
    pub number: u64,
}

pub(crate) struct Staging {
    folder: PathBuf,
    is_durable: bool,
    /// Of the next file.
    pub next_number: u64,
    open: Map<String, (Arc<Heading>, ParquetFile<Appended>)>,
    /// In the order in which they were begun.
    begun: Vec<Staged>,
}

impl Staging {
    /// `folder` has to be there, and to have no file from `next_number` on.
    pub fn new(folder: PathBuf, next_number: u64, is_durable: bool) -> Self {
        Self { folder, is_durable, next_number, open: Map::default(), begun: Vec::new() }
    }

    pub fn path(folder: &Path, number: u64) -> PathBuf {
        folder.join(format!("{number}.tmp"))
    }

    /// The file for rows under this heading.
    pub fn file(&mut self, heading: &Arc<Heading>) -> io::Result<&mut ParquetFile<Appended>> {
        let goes_on = |(own, file): &(Arc<Heading>, ParquetFile<_>)| {
            own.columns == heading.columns && file.row_groups() < MAX_ROW_GROUPS
        };
        let entry = match self.open.remove(&heading.stem) {
            Some(entry) if goes_on(&entry) => entry,
            ended => {
                ended.map_or(Ok(()), |(_, file)| self.end(file))?;
                let out = Appended { path: Self::path(&self.folder, self.next_number), file: None };
                self.begun.push(Staged { stem: heading.stem.clone(), number: self.next_number });
                self.next_number += 1;
                (Arc::clone(heading), ParquetFile::new(heading, out)?)
            }
        };
        Ok(&mut self.open.entry(heading.stem.clone()).or_insert(entry).1)
    }

    fn end(&self, mut file: ParquetFile<Appended>) -> io::Result<()> {
        file.finish()?;
        let out = file.out();
        if self.is_durable { out.open().and_then(|file| file.sync_data()).map_err(naming(&out.path)) } else { Ok(()) }
    }

    /// Ends all files, and returns those that no earlier call has.
    pub fn finish(&mut self) -> io::Result<Vec<Staged>> {
        std::mem::take(&mut self.open).into_values().try_for_each(|(_, file)| self.end(file))?;
        Ok(std::mem::take(&mut self.begun))
    }
}

impl Taker for Staging {
    type Part = RowGroup;
    const PART_SIZE: usize = ParquetFile::<Appended>::PART_SIZE;

    fn make(heading: &Heading, rows: &[u8]) -> io::Result<RowGroup> {
        ParquetFile::<Appended>::make(heading, rows)
    }

    fn take(&mut self, heading: &Arc<Heading>, columns: RowGroup) -> io::Result<()> {
        let file = self.file(heading)?;
        file.take(heading, columns)?;
        file.out().file = None;
        Ok(())
    }
}
