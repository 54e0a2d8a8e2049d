//! Holding a slot.

use std::fs;
use std::path::{Path, PathBuf};

use super::saved::{FILE, LogicalSlot};
use super::{IN_USE, refuse};
use crate::run::Error;
use crate::state::{Folder, disk::sync_folder, unusable};

const PID: &str = "pid";

/// A slot's name and lock. Unless the slot is saved and not temporary, nothing is left of it afterwards.
pub(crate) struct Claim {
    pub name: String,
    pub(super) path: PathBuf,
    folder: Folder,
    pub(super) is_durable: bool,
}

impl Claim {
    pub(super) fn take(name: &str, slots: &Path, pid: Option<u32>) -> Result<Self, Error> {
        let path = slots.join(name);
        let folder = Folder::try_lock(&path)?.ok_or_else(|| {
            let holder = holder(&path).map(|pid| format!(" for PID {pid}")).unwrap_or_default();
            refuse(IN_USE, format!("replication slot \"{name}\" is active{holder}"))
        })?;
        folder.replace(PID, pid.map(|pid| pid.to_string()).unwrap_or_default().as_bytes())?;
        Ok(Self { name: name.into(), path, folder, is_durable: true })
    }

    pub fn save(&mut self, slot: &LogicalSlot) -> Result<(), Error> {
        FILE.save(&self.folder, &slot.to_bytes())?;
        self.is_durable |= !slot.temporary;
        Ok(())
    }

    pub fn remove(mut self) -> Result<(), Error> {
        self.is_durable = false;
        fs::remove_file(self.path.join(FILE.name)).and_then(|()| sync_folder(&self.path)).map_err(unusable(&self.path))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        // What a failure leaves behind counts as no slot.
        if !self.is_durable {
            // Moved aside first, since the name is free from the moment that its lock is gone.
            let aside = self.path.with_extension("dropped");
            _ = fs::remove_dir_all(&aside);
            _ = fs::rename(&self.path, &aside).and_then(|()| fs::remove_dir_all(&aside));
        }
    }
}

/// The upstream process of the last client to hold a slot.
pub(super) fn holder(folder: &Path) -> Option<u32> {
    fs::read_to_string(folder.join(PID)).ok()?.parse().ok()
}
