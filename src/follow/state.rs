//! The state folder: a lock, and one file that is replaced whole.
//!
//! ```text
//! "walrow state\n"   u32 format version   fields   u32 CRC-32C of all that precedes it
//! ```
//!
//! Numbers are little-endian, and each run of bytes has its length before it as a u64.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::shape::Shape;
use crate::base::{Cursor, Lsn, Malformed, Timestamp};
use crate::engine::Error;
use crate::engine::tail::Bookmark;
use crate::sink::sync_folder;

const MAGIC: &[u8] = b"walrow state\n";
const VERSION: u32 = 1;
const FILE: &str = "state";
const LOCK: &str = "lock";

pub(super) struct State {
    pub shape: Shape,
    /// What the sink said of its end.
    pub mark: Vec<u8>,
    pub bookmark: Bookmark,
    pub saved_at: Timestamp,
    /// The end of the server's log, as last heard.
    pub server_end: Lsn,
    /// All that was committed before this time has been delivered.
    pub current_at: Timestamp,
}

impl State {
    fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = [MAGIC, &VERSION.to_le_bytes()].concat();
        let numbers = [self.saved_at.0.cast_unsigned(), self.server_end.0, self.current_at.0.cast_unsigned()];
        bytes.extend(numbers.into_iter().chain([self.shape.0.len() as u64]).flat_map(u64::to_le_bytes));
        let shape = self.shape.0.iter().flat_map(|(name, value)| [name.as_bytes(), value.as_bytes()]);
        for field in shape.chain([&self.mark[..], &self.bookmark.to_bytes()]) {
            bytes.extend((field.len() as u64).to_le_bytes());
            bytes.extend_from_slice(field);
        }
        bytes.extend(crc32c::crc32c(&bytes).to_le_bytes());
        bytes
    }

    fn parse(mut data: Cursor<'_>) -> Result<Self, Malformed> {
        let (saved_at, server_end, current_at) = (Timestamp(data.i64()?), Lsn(data.u64()?), Timestamp(data.i64()?));
        let count = data.u64()?;
        let mut field = || data.u64().and_then(|len| data.take(len as usize));
        let mut text = || field().map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        let shape = Shape((0..count).map(|_| Ok((text()?, text()?))).collect::<Result<_, Malformed>>()?);
        let (mark, bookmark) = (field()?.to_vec(), Bookmark::from_bytes(field()?)?);
        Ok(Self { shape, mark, bookmark, saved_at, server_end, current_at })
    }

    /// `None` if no run has saved one there.
    pub fn load(folder: &Path) -> Result<Option<Self>, Error> {
        let path = folder.join(FILE);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.map_err(unusable(&path))?,
        };
        let refuse =
            |cause, remedy| Error::State { path: path.clone(), problem: "the state cannot be read", cause, remedy };
        let damaged = |Malformed(what)| {
            refuse(what.into(), "restore it from a backup, or start afresh with --from at the sink's last commit")
        };
        let foreign = Malformed("it is not the state of walrow follow");
        let mut data = Cursor::new(bytes.strip_prefix(MAGIC).ok_or(foreign).map_err(damaged)?);
        let version = data.u32().map_err(damaged)?;
        if version > VERSION {
            let cause = format!("it has format version {version}, and this walrow reads up to {VERSION}");
            return Err(refuse(cause, "use the walrow that wrote it, or a later one"));
        }
        match data.rest().split_last_chunk() {
            Some((fields, checksum)) if crc32c::crc32c(&bytes[..bytes.len() - 4]) == u32::from_le_bytes(*checksum) => {
                Self::parse(Cursor::new(fields)).map(Some).map_err(damaged)
            }
            _ => Err(damaged(Malformed("its checksum is wrong"))),
        }
    }
}

pub(super) fn unusable(path: &Path) -> impl Fn(io::Error) -> Error {
    |error| Error::State {
        path: path.to_owned(),
        problem: "the state cannot be kept there",
        cause: error.to_string(),
        remedy: "check the path, its owner and the free space, and rerun",
    }
}

/// A state folder that no other process uses. The lock ends with the process, however that ends.
pub(crate) struct Folder {
    path: PathBuf,
    _lock: File,
}

impl Folder {
    pub fn lock(path: &Path) -> Result<Self, Error> {
        Self::try_lock(path)?.ok_or_else(|| Error::State {
            path: path.to_owned(),
            problem: "the state is in use",
            cause: "another walrow holds its lock".into(),
            remedy: "stop that one first, or give this one a --state of its own",
        })
    }

    /// `None` if another keeps holding it.
    pub fn try_lock(path: &Path) -> Result<Option<Self>, Error> {
        // `status` holds it for an instant, and a process that was killed until it is gone.
        for _ in 0..20 {
            DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(unusable(path))?;
            let lock = private().open(path.join(LOCK)).map_err(unusable(path))?;
            let inode = |metadata: io::Result<fs::Metadata>| metadata.ok().map(|metadata| metadata.ino());
            match lock.try_lock() {
                // Its last holder may have removed the folder.
                Ok(()) if inode(lock.metadata()) != inode(fs::metadata(path.join(LOCK))) => {}
                Ok(()) => return Ok(Some(Self { path: path.to_owned(), _lock: lock })),
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(25)),
                Err(TryLockError::Error(error)) => return Err(unusable(path)(error)),
            }
        }
        Ok(None)
    }

    pub fn is_locked(path: &Path) -> bool {
        File::open(path.join(LOCK)).is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// After a crash, the file is either the old one or the new one.
    pub fn replace(&self, name: &str, bytes: &[u8]) -> Result<(), Error> {
        let (path, new) = (self.path.join(name), self.path.join(format!("{name}.new")));
        let write = || {
            let mut file = private().truncate(true).open(&new)?;
            file.write_all(bytes)?;
            file.sync_data()?;
            fs::rename(&new, &path)?;
            sync_folder(&self.path)
        };
        write().map_err(unusable(&path))
    }

    pub(super) fn save(&self, state: &State) -> Result<(), Error> {
        self.replace(FILE, &state.to_bytes())
    }
}

fn private() -> fs::OpenOptions {
    let mut options = File::options();
    options.write(true).create(true).mode(0o600);
    options
}
