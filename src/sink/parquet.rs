//! Parquet files, in a folder for each table. They are named as those of [`Files`](super::files::Files) are.
//!
//! Invariant: a file is written where no reader looks, and is moved only once the state has a mark that lists it. So a run
//! that starts with a mark moves those that it lists, and deletes any other.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::files::{check_belongs, file_name, new_series};
use super::{AnySink, Opening, Progress};
use crate::base::{Cursor, Malformed, Pool, naming};
use crate::format::FormatMaker;
use crate::format::arrow::{Columnar, Gatherer, Staged, Staging};
use crate::output::{Destination, Messages};
use crate::run::Error;
use crate::state::disk::{make_folder, sync_folder};

/// Nobody sees a row until its file ends, so one has to end even if no age was given.
const DEFAULT_AGE: Duration = Duration::from_secs(60);

pub(super) struct ParquetFiles {
    folder: PathBuf,
    staging: PathBuf,
    series: u32,
    format: Columnar,
    gatherer: Gatherer<Staging>,
    /// Those of the last mark that have yet to be moved.
    listed: Vec<Staged>,
    rotate_size: u64,
    rotate_every: Duration,
    /// When the first row since the last commit came, and the bytes of all.
    begun: Option<Instant>,
    size: u64,
}

/// The series, the number of the next file, and the table of each listed file, which are those just before that.
fn parse_mark(mark: &[u8]) -> Result<(u32, u64, Vec<Staged>), Malformed> {
    let mut data = Cursor::new(mark);
    let (series, next) = (data.u32()?, data.u64()?);
    let stems = str::from_utf8(data.rest()).map_err(|_| Malformed::SHORT)?.split_terminator('/');
    let listed = stems.rev().zip((0..next).rev()).map(|(stem, number)| Staged { stem: stem.into(), number });
    Ok((series, next, listed.collect()))
}

impl ParquetFiles {
    pub fn open(folder: &Path, opening: &Opening<'_>) -> Result<Self, Error> {
        let (options, failed) = (opening.options, |error| Error::Output(naming(folder)(error)));
        let mark = opening.mark.map_or(Ok((new_series(), 1, Vec::new())), parse_mark);
        let (series, next, listed) = mark.map_err(|_| super::files::foreign_mark(folder))?;
        make_folder(folder).map_err(failed)?;
        for table in fs::read_dir(folder).map_err(failed)? {
            let table = table.map_err(failed)?.path();
            for file in table.is_dir().then(|| fs::read_dir(&table)).transpose().map_err(failed)?.into_iter().flatten()
            {
                check_belongs(
                    &table,
                    &file.map_err(failed)?.file_name().to_string_lossy(),
                    series,
                    next.saturating_sub(1),
                )?;
            }
        }
        let staging = folder.join(format!(".unfinished-{series:08x}"));
        let format = Columnar::for_changes(opening.format, options.text_rule());
        let (files, pool) = (Staging::new(staging.clone(), next, true), Arc::new(Pool::new(options.threads())));
        let mut this = Self {
            folder: folder.to_owned(),
            staging,
            series,
            gatherer: Gatherer::new(&format, files, pool, options.memory),
            format,
            listed,
            rotate_size: opening.rotate_size,
            rotate_every: opening.rotate_every.unwrap_or(DEFAULT_AGE),
            begun: None,
            size: 0,
        };
        this.listed.retain(|file| Staging::path(&this.staging, file.number).exists());
        this.confirm().map_err(Error::Output)?;
        Ok(this)
    }
}

impl Destination for ParquetFiles {
    fn deliver(&mut self, messages: Messages<'_>) -> io::Result<()> {
        if self.begun.is_none() {
            make_folder(&self.staging).map_err(naming(&self.staging))?;
            self.begun = Some(Instant::now());
        }
        self.size += messages.bytes.len() as u64;
        self.gatherer.deliver(messages)
    }

    fn pass_on(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl AnySink for ParquetFiles {
    fn commit(&mut self, _: &Progress) -> io::Result<Vec<u8>> {
        if self.begun.take().is_some() {
            self.gatherer.drain()?;
            self.listed.extend(self.gatherer.taker.finish()?);
            sync_folder(&self.staging).map_err(naming(&self.staging))?;
        }
        self.size = 0;
        let mut mark = [&self.series.to_le_bytes()[..], &self.gatherer.taker.next_number.to_le_bytes()].concat();
        mark.extend(self.listed.iter().flat_map(|file| file.stem.bytes().chain([b'/'])));
        Ok(mark)
    }

    fn confirm(&mut self) -> io::Result<()> {
        self.listed.sort_by_key(|file| file.number);
        for Staged { stem, number } in self.listed.drain(..) {
            let table = self.folder.join(stem);
            let path = table.join(file_name(number, self.series, "parquet"));
            let moved = make_folder(&table).and_then(|()| fs::rename(Staging::path(&self.staging, number), &path));
            moved.and_then(|()| sync_folder(&table)).map_err(naming(&path))?;
        }
        match fs::remove_dir_all(&self.staging) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(naming(&self.staging)(error)),
            _ => Ok(()),
        }
    }

    fn is_continuous(&self) -> bool {
        true
    }

    fn is_due(&self) -> bool {
        self.begun.is_some_and(|begun| self.size >= self.rotate_size || begun.elapsed() >= self.rotate_every)
    }

    fn can_wait(&self) -> bool {
        self.begun.is_some()
    }

    fn format(&self) -> Option<Arc<dyn FormatMaker>> {
        Some(Arc::new(self.format.clone()))
    }
}
