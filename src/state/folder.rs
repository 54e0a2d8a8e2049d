//! A state folder: a lock, and files that are replaced whole.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::disk::{make_folder, private_file, sync_folder};
use crate::run::Error;

const LOCK: &str = "lock";

pub(crate) fn unusable(path: &Path) -> impl Fn(io::Error) -> Error {
    let remedy = "check the path, its owner and the free space, and rerun";
    |error| Error::state(path, "the state cannot be kept there", error, remedy)
}

/// A state folder that no other process uses. The lock ends with the process, however that ends.
pub(crate) struct Folder {
    path: PathBuf,
    /// Whether an earlier run has locked it.
    pub was_used: bool,
    _lock: File,
}

impl Folder {
    pub fn lock(path: &Path) -> Result<Self, Error> {
        let (cause, remedy) =
            ("another walrow holds its lock", "stop that one first, or give this one a --state of its own");
        Self::try_lock(path)?.ok_or_else(|| Error::state(path, "the state is in use", cause, remedy))
    }

    /// `None` if another keeps holding it.
    pub fn try_lock(path: &Path) -> Result<Option<Self>, Error> {
        let was_used = path.join(LOCK).exists();
        // `status` holds it for an instant, and a process that was killed until it is gone.
        for _ in 0..20 {
            make_folder(path).map_err(unusable(path))?;
            let lock = private_file().open(path.join(LOCK)).map_err(unusable(path))?;
            let inode = |metadata: io::Result<fs::Metadata>| metadata.ok().map(|metadata| metadata.ino());
            match lock.try_lock() {
                // Its last holder may have removed the folder.
                Ok(()) if inode(lock.metadata()) != inode(fs::metadata(path.join(LOCK))) => {}
                Ok(()) => return Ok(Some(Self { path: path.to_owned(), was_used, _lock: lock })),
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(25)),
                Err(TryLockError::Error(error)) => return Err(unusable(path)(error)),
            }
        }
        Ok(None)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn is_locked(path: &Path) -> bool {
        File::open(path.join(LOCK)).is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// After a crash, the file is either the old one or the new one.
    pub fn replace(&self, name: &str, bytes: &[u8]) -> Result<(), Error> {
        let (path, new) = (self.path.join(name), self.path.join(format!("{name}.new")));
        let write = || {
            let mut file = private_file().truncate(true).open(&new)?;
            file.write_all(bytes)?;
            file.sync_data()?;
            fs::rename(&new, &path)?;
            sync_folder(&self.path)
        };
        write().map_err(unusable(&path))
    }
}
