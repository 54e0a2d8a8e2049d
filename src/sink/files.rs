//! Rotated files which, in name order, are one stream.
//!
//! A name is a number, the series and the format: `000000000007-3fa85f64.json`. The series is drawn at the first run,
//! so that no run cuts back files that another state folder wrote.
//!
//! Invariant: a file is begun only once the state has a mark past the one before. So all but the last are final, end
//! with a whole transaction, and may be taken away.

use std::fmt::Display;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::{AnySink, Opening, Progress};
use crate::base::{Cursor, Malformed, naming};
use crate::format::FormatName;
use crate::run::Error;
use crate::state::disk::{make_folder, private_file, sync_folder};

#[derive(Clone, Copy)]
struct Mark {
    series: u32,
    number: u64,
    len: u64,
}

impl Mark {
    fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut data = Cursor::new(bytes);
        Ok(Self { series: data.u32()?, number: data.u64()?, len: data.u64()? })
    }

    fn to_bytes(self) -> Vec<u8> {
        [&self.series.to_le_bytes()[..], &self.number.to_le_bytes(), &self.len.to_le_bytes()].concat()
    }
}

pub(super) struct Files {
    folder: PathBuf,
    format: FormatName,
    rotate_size: u64,
    rotate_every: Option<Duration>,
    /// When the last file got its first byte.
    begun: SystemTime,
    /// The end of what has been written.
    at: Mark,
    /// The last file, unless that has not been made yet.
    file: Option<(File, PathBuf)>,
    is_synced: bool,
}

/// The number and the series in a name. One with a further ending, such as `.gz`, is the consumer's own copy.
fn parse_name(name: &str) -> Option<(u64, u32)> {
    let (stem, _) = name.rsplit_once('.')?;
    let (number, series) = stem.split_once('-').filter(|(a, b)| (a.len(), b.len()) == (12, 8))?;
    Some((number.parse().ok()?, u32::from_str_radix(series, 16).ok()?))
}

pub(super) fn file_name(number: u64, series: u32, ending: impl Display) -> String {
    format!("{number:012}-{series:08x}.{ending}")
}

pub(super) fn new_series() -> u32 {
    RandomState::new().hash_one(0) as u32
}

fn refuse(folder: &Path, cause: impl ToString, remedy: &'static str) -> Error {
    Error::state(folder, "the files there do not go with the state", cause, remedy)
}

pub(super) fn foreign_mark(folder: &Path) -> Error {
    refuse(folder, "its mark is of another sink", "name the sink of the last run")
}

/// Fails if a file is of another series, or later than the `last` that the state knows of.
pub(super) fn check_belongs(folder: &Path, name: &str, series: u32, last: u64) -> Result<(), Error> {
    match parse_name(name) {
        Some((_, own)) if own != series => {
            let cause = format!("{name} was written with another state folder");
            Err(refuse(folder, cause, "name an empty folder, or the --state that these files belong to"))
        }
        Some((number, _)) if number > last => {
            let cause = format!("{name} is newer than the state, which may have come from a backup");
            Err(refuse(folder, cause, "move that file and the later ones away, and they are written again"))
        }
        _ => Ok(()),
    }
}

impl Files {
    pub fn open(folder: &Path, opening: &Opening<'_>) -> Result<Self, Error> {
        let failed = |error| Error::Output(naming(folder)(error));
        let first = Mark { series: new_series(), number: 1, len: 0 };
        let at = opening.mark.map_or(Ok(first), Mark::parse);
        let at = at.map_err(|_| foreign_mark(folder))?;
        make_folder(folder).map_err(failed)?;

        let mut last = None;
        for entry in fs::read_dir(folder).map_err(failed)? {
            let entry = entry.map_err(failed)?;
            let name = entry.file_name().to_string_lossy().into_owned();
            check_belongs(folder, &name, at.series, at.number)?;
            match parse_name(&name) {
                Some((number, _)) if number == at.number && last.is_some() => {
                    let cause = format!("two files have the number {number}, and one of them is {name}");
                    return Err(refuse(folder, cause, "move the one away that walrow did not write"));
                }
                Some((number, _)) if number == at.number => last = Some(entry.path()),
                _ => {}
            }
        }
        let len = last.as_deref().map_or(Ok(0), |path| fs::metadata(path).map(|found| found.len())).map_err(failed)?;
        if len < at.len {
            let cause = format!("file number {} had {} bytes, and now has {len}", at.number, at.len);
            return Err(refuse(folder, cause, "put it back: only files before the last may be moved or changed"));
        }
        let cut_back = |path: PathBuf| {
            if at.len == 0 {
                return fs::remove_file(path).map(|()| None);
            }
            let file = File::options().append(true).open(&path)?;
            file.set_len(at.len).map(|()| Some((file, path)))
        };
        let file = last.map_or(Ok(None), cut_back).map_err(failed)?;
        let (format, rotate_size) = (opening.format.name, opening.rotate_size.max(1));
        let begun = file.as_ref().and_then(|(file, _)| file.metadata().and_then(|it| it.created()).ok());
        let (rotate_every, begun) = (opening.rotate_every, begun.unwrap_or_else(SystemTime::now));
        Ok(Self { folder: folder.to_owned(), format, rotate_size, rotate_every, begun, at, file, is_synced: true })
    }

    fn create(&self) -> io::Result<(File, PathBuf)> {
        let path = self.folder.join(file_name(self.at.number, self.at.series, self.format));
        let file = private_file().append(true).create_new(true).open(&path).map_err(naming(&path))?;
        sync_folder(&self.folder).map_err(naming(&self.folder))?;
        Ok((file, path))
    }
}

impl Write for Files {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.is_empty() {
            return Ok(0);
        }
        let (file, path) = match &mut self.file {
            Some(open) => open,
            None => self.file.insert(self.create()?),
        };
        if self.at.len == 0 {
            self.begun = SystemTime::now();
        }
        let len = file.write(bytes).map_err(naming(path))?;
        (self.at.len, self.is_synced) = (self.at.len + len as u64, false);
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl AnySink for Files {
    fn commit(&mut self, _: &Progress) -> io::Result<Vec<u8>> {
        if let Some((file, path)) = self.file.as_ref().filter(|_| !self.is_synced) {
            file.sync_data().map_err(naming(path))?;
        }
        self.is_synced = true;
        if self.is_due() {
            (self.file, self.at) = (None, Mark { number: self.at.number + 1, len: 0, ..self.at });
        }
        Ok(self.at.to_bytes())
    }

    fn is_continuous(&self) -> bool {
        true
    }

    fn is_due(&self) -> bool {
        let is_old = |every| self.at.len > 0 && self.begun.elapsed().is_ok_and(|age| age >= every);
        self.at.len >= self.rotate_size || self.rotate_every.is_some_and(is_old)
    }

    /// A file is final only once a later one is there, and a consumer that goes by time cannot wait for the next change.
    fn confirm(&mut self) -> io::Result<()> {
        if self.rotate_every.is_some() && self.file.is_none() && self.at.number > 1 {
            self.file = Some(self.create()?);
        }
        Ok(())
    }
}

#[cfg(any(test, fuzzing))]
mod tests {
    use super::*;
    use crate::base::fuzz::{fuzz, fuzzed};

    /// As format version 1 of the state has it: four bytes into file 7 of a series.
    const MARK: &[u8] = b"\x64\x5F\xA8\x3F\x07\0\0\0\0\0\0\0\x04\0\0\0\0\0\0\0";
    const LAST: &str = "000000000007-3fa85f64.json";

    fn open(folder: &Path, mark: &[u8]) -> Result<Files, Error> {
        let ((format, options), (rotate_every, skipped_xids, waiting)) = (&Default::default(), Default::default());
        Files::open(
            folder,
            &Opening {
                mark: Some(mark),
                format,
                options,
                state: folder,
                rotate_size: 100,
                rotate_every,
                skipped_xids,
                waiting,
            },
        )
    }

    #[test]
    fn only_its_own_last_file_is_cut_back() {
        let folder = tempfile::tempdir().unwrap();
        let copies = [".gz", ".bak", ".sent"].map(|ending| folder.path().join(format!("{LAST}{ending}")));
        for file in copies.iter().chain([&folder.path().join(LAST)]) {
            fs::write(file, "one\ntw").unwrap();
        }
        open(folder.path(), MARK).unwrap().write_all(b"two\n").unwrap();
        assert_eq!(fs::read(folder.path().join(LAST)).unwrap(), b"one\ntwo\n");
        assert!(copies.iter().all(|copy| fs::read(copy).unwrap() == b"one\ntw"));

        fs::write(folder.path().join(LAST).with_extension("bak"), "one\n").unwrap();
        assert!(open(folder.path(), MARK).err().unwrap().to_string().contains("two files"));
    }

    fuzzed!(saved: a_damaged_mark_or_name_is_read_or_refused);
    fn a_damaged_mark_or_name_is_read_or_refused() {
        let folder = tempfile::tempdir().unwrap();
        fuzz(&[MARK], 500, |_, mark| {
            fs::write(folder.path().join(LAST), "one\n").unwrap();
            open(folder.path(), mark).is_ok()
        });
        fuzz(&[LAST], 2000, |_, name| parse_name(&String::from_utf8_lossy(name)).is_some());
    }
}
