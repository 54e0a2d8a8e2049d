//! Logical slots, each a folder of the state directory with a lock and one file that is replaced whole.
//!
//! Invariant: only the holder of its lock changes or streams a slot, so `walrow slot` is safe beside a running server.
//! A temporary slot exists for as long as its lock is held. No name reaches a path before it has been checked.

mod claim;
mod position;
mod saved;

use std::path::{Path, PathBuf};
use std::{fs, io};

pub(super) use claim::Claim;
use claim::holder;
use position::locate;
pub(super) use position::{first_state, last_redo, server};
pub(super) use saved::{LogicalSlot, plugin};

use crate::base::{Lsn, Oid};
use crate::format::FormatName;
use crate::live::is_slot_name;
use crate::run::{Error, Options, check_local};
use crate::state::{Folder, unusable};

pub(super) const IN_USE: &str = "55006";

/// A slot, as `pg_replication_slots` would show it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each field is the view's column of that name")]
pub struct SlotInfo {
    pub name: String,
    pub plugin: FormatName,
    pub database: String,
    pub database_oid: Oid,
    pub temporary: bool,
    pub active: bool,
    pub active_pid: Option<u32>,
    pub restart_lsn: Lsn,
    pub confirmed_flush_lsn: Lsn,
    pub two_phase_at: Option<Lsn>,
    pub failover: bool,
}

/// The logical slots in the state directory of a [`Server`](crate::Server), which may be running.
#[derive(Debug, Clone)]
pub struct Slots {
    path: PathBuf,
}

impl Slots {
    /// Nothing is read or made yet.
    pub fn new(state: impl AsRef<Path>) -> Self {
        Self { path: state.as_ref().join("slots") }
    }

    /// Makes a slot on the database of [`Options::server`] at [`Options::from`], or else at the end of the log, and
    /// returns that position. [`Options::two_phase`] and [`Options::two_phase_at`] apply to it.
    ///
    /// # Errors
    /// If the name or the plugin is invalid, the slot exists, or the WAL at hand does not go back far enough.
    pub fn create(&self, name: &str, plugin: &str, options: &Options) -> Result<Lsn, Error> {
        let plugin = self::plugin(plugin)?;
        options.check_destination(&self.path)?;
        let mut claim = self.reserve(name, None)?;
        let (database, mut slot_state) = locate(options)?;
        let position = slot_state.position;
        slot_state.two_phase_at = options.two_phase_at.or(options.two_phase.then_some(position));
        claim.save(&LogicalSlot { plugin, database, temporary: false, failover: false, slot_state })?;
        Ok(position)
    }

    /// Puts a slot at [`Options::from`], which may be before or after where it is, and returns that position.
    ///
    /// # Errors
    /// If the slot is missing or in use, or the WAL at hand does not go back far enough.
    pub fn relocate(&self, name: &str, options: &Options) -> Result<Lsn, Error> {
        let (mut claim, slot) = self.acquire(name, None)?;
        let (_, mut slot_state) = locate(&Options { database: Some(slot.database.clone()), ..options.clone() })?;
        if (slot_state.system_id, slot_state.database) != (slot.slot_state.system_id, slot.slot_state.database) {
            return Err(other_database(name));
        }
        let position = slot_state.position;
        slot_state.two_phase_at = slot.slot_state.two_phase_at.map(|at| at.min(position));
        claim.save(&LogicalSlot { slot_state, ..slot })?;
        Ok(position)
    }

    /// Drops a slot, even a damaged one.
    ///
    /// # Errors
    /// If it is missing or in use.
    pub fn remove(&self, name: &str) -> Result<(), Error> {
        self.claim_existing(name, None)?.remove()
    }

    /// All slots, by name.
    ///
    /// # Errors
    /// If one cannot be read. It is not left out, since a client that misses its slot makes a new one, at the present.
    pub fn list(&self) -> Result<Vec<SlotInfo>, Error> {
        let mut slots = Vec::new();
        for name in self.names()? {
            let folder = self.path.join(&name);
            let active = Folder::is_locked(&folder);
            let Some(slot) = LogicalSlot::load(&folder)?.filter(|slot| active || !slot.temporary) else { continue };
            slots.push(SlotInfo {
                name,
                plugin: slot.plugin,
                database: slot.database,
                database_oid: slot.slot_state.database,
                temporary: slot.temporary,
                active,
                active_pid: holder(&folder).filter(|_| active),
                restart_lsn: slot.slot_state.restart_lsn(),
                confirmed_flush_lsn: slot.slot_state.position,
                two_phase_at: slot.slot_state.two_phase_at,
                failover: slot.failover,
            });
        }
        Ok(slots)
    }

    fn names(&self) -> Result<Vec<String>, Error> {
        check_local(&self.path)?;
        let entries = match fs::read_dir(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.and_then(Iterator::collect::<io::Result<Vec<_>>>),
        };
        let entries = entries.map_err(unusable(&self.path))?.into_iter();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        let mut names: Vec<_> = names.filter(|name| check_name(name).is_ok()).collect();
        names.sort();
        Ok(names)
    }

    /// Deletes what a kill has left of temporary slots and of unfinished ones.
    pub(super) fn sweep(&self) -> Result<(), Error> {
        let unused = self.names()?.into_iter().filter(|name| !Folder::is_locked(&self.path.join(name)));
        unused.for_each(|name| drop(self.reserve(&name, None)));
        Ok(())
    }

    /// The earliest WAL that each slot needs, and of which cluster. `None` while one is being made.
    pub(super) fn needs(&self) -> Result<Option<Vec<(Lsn, u64)>>, Error> {
        let mut needs = Vec::new();
        for folder in self.names()?.into_iter().map(|name| self.path.join(name)) {
            let is_held = Folder::is_locked(&folder);
            match LogicalSlot::load(&folder)? {
                Some(slot) => needs.push((slot.slot_state.restart_lsn(), slot.slot_state.system_id)),
                None if is_held => return Ok(None),
                None => {}
            }
        }
        Ok(Some(needs))
    }

    /// Takes a name for a slot that is yet to be saved.
    pub(super) fn reserve(&self, name: &str, pid: Option<u32>) -> Result<Claim, Error> {
        check_name(name)?;
        let exists = || refuse("42710", format!("replication slot \"{name}\" already exists"));
        let mut claim = match Claim::take(name, &self.path, pid) {
            Err(Error::Slot { .. }) => return Err(exists()),
            claim => claim?,
        };
        claim.is_durable = LogicalSlot::load(&claim.path)?.is_some_and(|slot| !slot.temporary);
        if claim.is_durable { Err(exists()) } else { Ok(claim) }
    }

    pub(super) fn acquire(&self, name: &str, pid: Option<u32>) -> Result<(Claim, LogicalSlot), Error> {
        let mut claim = self.claim_existing(name, pid)?;
        let slot = LogicalSlot::load(&claim.path)?.filter(|slot| !slot.temporary);
        claim.is_durable = slot.is_some();
        Ok((claim, slot.ok_or_else(|| missing(name))?))
    }

    fn claim_existing(&self, name: &str, pid: Option<u32>) -> Result<Claim, Error> {
        check_name(name).and(check_local(&self.path))?;
        if self.path.join(name).join(saved::FILE.name).exists() {
            Claim::take(name, &self.path, pid)
        } else {
            Err(missing(name))
        }
    }
}

fn check_name(name: &str) -> Result<(), Error> {
    let problem = "is invalid; use 1 to 63 lower case letters, digits and underscores";
    if is_slot_name(name) { Ok(()) } else { Err(refuse("42602", format!("replication slot name {name:?} {problem}"))) }
}

fn refuse(sqlstate: &'static str, message: String) -> Error {
    Error::Slot { sqlstate, message }
}

fn missing(name: &str) -> Error {
    refuse("42704", format!("replication slot \"{name}\" does not exist"))
}

pub(super) fn other_database(name: &str) -> Error {
    refuse("55000", format!("replication slot \"{name}\" was not created in this database"))
}

pub(super) fn cancelled() -> Error {
    refuse("57014", "canceling statement due to user request".into())
}
