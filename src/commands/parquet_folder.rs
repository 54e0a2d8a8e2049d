//! A folder with a folder of Parquet files for each table, in which a run's files appear at its end.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::base::{Map, Set, naming};
use crate::format::arrow::{Staged, Staging};
use crate::run::Error;

pub(super) struct ParquetFolder {
    path: PathBuf,
    /// Its name begins with a dot, so readers pass over it.
    unfinished: TempDir,
}

fn failed(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::Output(naming(path)(error))
}

impl ParquetFolder {
    pub fn new(path: &Path) -> Result<(Self, Staging), Error> {
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(failed(path))?;
        let unfinished = TempDir::with_prefix_in(".unfinished-", path).map_err(failed(path))?;
        let staging = Staging::new(unfinished.path().to_owned(), 0, false);
        Ok((Self { path: path.to_owned(), unfinished }, staging))
    }

    /// Moves the files to their tables, as `prefix` and a number. `is_replaced` is first asked of each file that is there.
    pub fn publish(
        &self,
        staging: &mut Staging,
        prefix: &str,
        is_replaced: impl Fn(&Path) -> Result<bool, Error>,
    ) -> Result<(), Error> {
        let (files, mut replaced) = (staging.finish().map_err(Error::Output)?, Set::default());
        for stem in Set::from_iter(files.iter().map(|file| &file.stem)) {
            let table = self.path.join(stem);
            match DirBuilder::new().mode(0o700).create(&table) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    for found in fs::read_dir(&table).map_err(failed(&table))? {
                        let path = found.map_err(failed(&table))?.path();
                        replaced.extend(is_replaced(&path)?.then_some(path));
                    }
                }
                made => made.map_err(failed(&table))?,
            }
        }
        let mut counts = Map::<_, u32>::default();
        for Staged { stem, number } in &files {
            let nth = counts.entry(stem).and_modify(|count| *count += 1).or_insert(1);
            let path = self.path.join(stem).join(format!("{prefix}{nth:06}.parquet"));
            fs::rename(Staging::path(self.unfinished.path(), *number), &path).map_err(failed(&path))?;
            replaced.remove(&path);
        }
        replaced.iter().try_for_each(|path| fs::remove_file(path).map_err(failed(path)))
    }
}
