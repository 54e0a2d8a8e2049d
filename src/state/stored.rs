//! What every file with a position in it has around its fields.
//!
//! ```text
//! "walrow NAME\n"   u32 format version   fields   u32 CRC-32C of all that precedes it
//! ```
//!
//! Invariant: a later version may change the fields but not this, so that any walrow can tell a newer file from a
//! damaged one. A file that cannot be read is left as it is.

use std::path::Path;
use std::{fs, io};

use super::{Folder, unusable};
use crate::base::{Cursor, Malformed};
use crate::run::Error;

/// One kind of file.
pub(crate) struct Stored {
    pub name: &'static str,
    pub version: u32,
    /// What to say if it cannot be read, and what to do if that is because of damage.
    pub problem: &'static str,
    pub remedy: &'static str,
}

impl Stored {
    pub fn save(&self, folder: &Folder, fields: &[u8]) -> Result<(), Error> {
        folder.replace(self.name, &self.seal(fields))
    }

    /// `None` if the folder has no such file.
    pub fn load<T>(
        &self,
        folder: &Path,
        parse: impl FnOnce(Cursor<'_>) -> Result<T, Malformed>,
    ) -> Result<Option<T>, Error> {
        self.load_any(folder, |_, fields| parse(fields))
    }

    /// The same for a file that has had several format versions, of which `parse` is told the one at hand.
    pub fn load_any<T>(
        &self,
        folder: &Path,
        parse: impl FnOnce(u32, Cursor<'_>) -> Result<T, Malformed>,
    ) -> Result<Option<T>, Error> {
        let path = folder.join(self.name);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.map_err(unusable(&path))?,
        };
        let damaged = |what| Error::state(&path, self.problem, what, self.remedy);
        let (version, fields) = self.unseal(&bytes).map_err(damaged)?;
        if !(1..=self.version).contains(&version) {
            let cause = format!("it has format version {version}, and this walrow reads version {}", self.version);
            return Err(Error::state(&path, self.problem, cause, "use the walrow that wrote it, or a later one"));
        }
        parse(version, fields).map(Some).map_err(damaged)
    }

    fn magic(&self) -> Vec<u8> {
        format!("walrow {}\n", self.name).into()
    }

    fn seal(&self, fields: &[u8]) -> Vec<u8> {
        let mut bytes = [&self.magic()[..], &self.version.to_le_bytes(), fields].concat();
        bytes.extend(crc32c::crc32c(&bytes).to_le_bytes());
        bytes
    }

    /// The version and the fields.
    fn unseal<'a>(&self, bytes: &'a [u8]) -> Result<(u32, Cursor<'a>), Malformed> {
        let (bytes, checksum) = bytes.split_last_chunk().ok_or(Malformed::SHORT)?;
        let foreign = Malformed("it does not start as walrow's file of that name does");
        let mut data = Cursor::new(bytes.strip_prefix(&self.magic()[..]).ok_or(foreign)?);
        if crc32c::crc32c(bytes) != u32::from_le_bytes(*checksum) {
            return Err(Malformed("its checksum is wrong"));
        }
        Ok((data.u32()?, data))
    }
}

#[cfg(any(test, fuzzing))]
mod tests {
    use super::*;
    use crate::base::fuzz::{fuzz, fuzzed};

    const FIRST: Stored = Stored { name: "note", version: 1, problem: "unreadable", remedy: "restore it" };

    #[test]
    fn a_newer_file_is_not_taken_for_a_damaged_one() {
        let path = tempfile::tempdir().unwrap();
        Stored { version: 2, ..FIRST }.save(&Folder::lock(path.path()).unwrap(), b"fields").unwrap();
        let error = FIRST.load(path.path(), |_| Ok(())).unwrap_err().to_string();
        assert!(error.contains("format version 2") && !error.contains(FIRST.remedy), "{error}");
    }

    fuzzed!(saved: any_damage_is_noticed);
    fn any_damage_is_noticed() {
        let sound = FIRST.seal(b"some fields");
        fuzz(&[&sound], 3000, |_, bytes| {
            assert_eq!(FIRST.unseal(bytes).is_ok(), bytes == sound);
            true
        });
    }
}
