//! Logical slots, each a folder of the state directory with a lock and one file that is replaced whole.
//!
//! Invariant: only the holder of its lock changes or streams a slot, so `walrow slot` is safe beside a running server.
//! A temporary slot exists for as long as its lock is held. No name reaches a path before it has been checked.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::base::{Cursor, Lsn, Malformed, Oid};
use crate::engine::tail::{Bookmark, Tail};
use crate::engine::{Bound, Error, Options};
use crate::follow::Folder;
use crate::format::{FormatName, FormatOptions};
use crate::pgwire::{ConnInfo, Connection};
use crate::source::{Hub, SourceError};

/// It ends in the version of the format.
const MAGIC: &[u8] = b"walrow slot 1\n";
const FILE: &str = "slot";
const PID: &str = "pid";
const PLUGINS: [FormatName; 3] = [FormatName::Pgoutput, FormatName::TestDecoding, FormatName::Wal2json];

pub(super) const IN_USE: &str = "55006";

fn refuse(sqlstate: &'static str, message: String) -> Error {
    Error::Slot { sqlstate, message }
}

fn check_name(name: &str) -> Result<(), Error> {
    let is_plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    let problem = "is invalid; use 1 to 63 lower case letters, digits and underscores";
    let is_valid = is_plain && (1..=63).contains(&name.len());
    if is_valid { Ok(()) } else { Err(refuse("42602", format!("replication slot name {name:?} {problem}"))) }
}

pub(super) fn plugin(name: &str) -> Result<FormatName, Error> {
    PLUGINS.into_iter().find(|format| format.to_string() == name).ok_or_else(|| {
        refuse("58P01", format!("walrow has no output plugin {name:?}; use pgoutput, test_decoding or wal2json"))
    })
}

/// What is saved of a slot. It is two-phase if its bookmark says since when.
pub(super) struct Slot {
    pub plugin: FormatName,
    pub database: String,
    pub temporary: bool,
    pub failover: bool,
    pub bookmark: Bookmark,
}

impl Slot {
    fn to_bytes(&self) -> Vec<u8> {
        let names = format!("{}\0{}\0", self.plugin, self.database);
        let flags = [self.temporary.into(), self.failover.into()];
        let mut bytes = [MAGIC, names.as_bytes(), &flags, &self.bookmark.to_bytes()].concat();
        bytes.extend(crc32c::crc32c(&bytes).to_le_bytes());
        bytes
    }

    fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        let (bytes, checksum) = bytes.split_last_chunk().ok_or(Malformed::SHORT)?;
        let mut data = Cursor::new(bytes.strip_prefix(MAGIC).ok_or(Malformed("it is not a slot of this version"))?);
        if crc32c::crc32c(bytes) != u32::from_le_bytes(*checksum) {
            return Err(Malformed("its checksum is wrong"));
        }
        let mut text = || data.c_string().map(|text| String::from_utf8_lossy(text).into_owned());
        let (plugin, database) = (plugin(&text()?).map_err(|_| Malformed("its plugin is unknown"))?, text()?);
        let (temporary, failover) = (data.u8()? != 0, data.u8()? != 0);
        Ok(Self { plugin, database, temporary, failover, bookmark: Bookmark::from_bytes(data.rest())? })
    }

    fn load(folder: &Path) -> Result<Option<Self>, Error> {
        let path = folder.join(FILE);
        match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(unusable(&path, error)),
            Ok(bytes) => Self::parse(&bytes).map(Some).map_err(|cause| Error::State {
                path,
                problem: "the slot cannot be read",
                cause: cause.to_string(),
                remedy: "drop it with `walrow slot drop`, and create it again with --from where its consumer stands",
            }),
        }
    }
}

fn unusable(path: &Path, cause: io::Error) -> Error {
    let (problem, remedy) = ("the slots cannot be used", "check the path and its owner");
    Error::State { path: path.to_owned(), problem, cause: cause.to_string(), remedy }
}

/// A slot's name and lock. Unless the slot is saved and not temporary, nothing is left of it afterwards.
pub(super) struct Claim {
    pub name: String,
    path: PathBuf,
    folder: Folder,
    is_durable: bool,
}

impl Claim {
    pub fn save(&mut self, slot: &Slot) -> Result<(), Error> {
        self.folder.replace(FILE, &slot.to_bytes())?;
        if !slot.temporary && !std::mem::replace(&mut self.is_durable, true) {
            self.sync_parent()?;
        }
        Ok(())
    }

    pub fn remove(mut self) -> Result<(), Error> {
        self.is_durable = false;
        let removed = fs::remove_file(self.path.join(FILE)).and_then(|()| crate::sink::sync_folder(&self.path));
        removed.map_err(|error| unusable(&self.path, error))
    }

    fn sync_parent(&self) -> Result<(), Error> {
        crate::sink::sync_folder(&self.path.join("..")).map_err(|error| unusable(&self.path, error))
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
        let (database, mut bookmark) = locate(options)?;
        let position = bookmark.position;
        bookmark.two_phase_at = options.two_phase_at.or(options.two_phase.then_some(position));
        claim.save(&Slot { plugin, database, temporary: false, failover: false, bookmark })?;
        Ok(position)
    }

    /// Puts a slot at [`Options::from`], which may be before or after where it is, and returns that position.
    ///
    /// # Errors
    /// If the slot is missing or in use, or the WAL at hand does not go back far enough.
    pub fn relocate(&self, name: &str, options: &Options) -> Result<Lsn, Error> {
        let (mut claim, slot) = self.acquire(name, None)?;
        let (_, mut bookmark) = locate(&Options { database: Some(slot.database.clone()), ..options.clone() })?;
        if (bookmark.system_id, bookmark.database) != (slot.bookmark.system_id, slot.bookmark.database) {
            return Err(other_database(name));
        }
        let position = bookmark.position;
        bookmark.two_phase_at = slot.bookmark.two_phase_at.map(|at| at.min(position));
        claim.save(&Slot { bookmark, ..slot })?;
        Ok(position)
    }

    /// Drops a slot, even a damaged one.
    ///
    /// # Errors
    /// If it is missing or in use.
    pub fn remove(&self, name: &str) -> Result<(), Error> {
        self.claim_existing(name, None)?.remove()
    }

    /// By name.
    ///
    /// # Errors
    /// If one cannot be read.
    pub fn list(&self) -> Result<Vec<SlotInfo>, Error> {
        let mut slots = Vec::new();
        for name in self.names()? {
            let folder = self.path.join(&name);
            let active = Folder::is_locked(&folder);
            let Some(slot) = Slot::load(&folder)?.filter(|slot| active || !slot.temporary) else { continue };
            slots.push(SlotInfo {
                name,
                plugin: slot.plugin,
                database: slot.database,
                database_oid: slot.bookmark.database,
                temporary: slot.temporary,
                active,
                active_pid: holder(&folder).filter(|_| active),
                restart_lsn: slot.bookmark.restart_lsn(),
                confirmed_flush_lsn: slot.bookmark.position,
                two_phase_at: slot.bookmark.two_phase_at,
                failover: slot.failover,
            });
        }
        Ok(slots)
    }

    fn names(&self) -> Result<Vec<String>, Error> {
        let entries = match fs::read_dir(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.and_then(Iterator::collect::<io::Result<Vec<_>>>),
        };
        let entries = entries.map_err(|error| unusable(&self.path, error))?.into_iter();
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
            match Slot::load(&folder)? {
                Some(slot) => needs.push((slot.bookmark.restart_lsn(), slot.bookmark.system_id)),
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
        let mut claim = match self.claim(name, pid) {
            Err(Error::Slot { .. }) => return Err(exists()),
            claim => claim?,
        };
        claim.is_durable = Slot::load(&claim.path)?.is_some_and(|slot| !slot.temporary);
        if claim.is_durable { Err(exists()) } else { Ok(claim) }
    }

    pub(super) fn acquire(&self, name: &str, pid: Option<u32>) -> Result<(Claim, Slot), Error> {
        let mut claim = self.claim_existing(name, pid)?;
        let slot = Slot::load(&claim.path)?.filter(|slot| !slot.temporary);
        claim.is_durable = slot.is_some();
        Ok((claim, slot.ok_or_else(|| missing(name))?))
    }

    fn claim_existing(&self, name: &str, pid: Option<u32>) -> Result<Claim, Error> {
        check_name(name)?;
        if self.path.join(name).join(FILE).exists() { self.claim(name, pid) } else { Err(missing(name)) }
    }

    fn claim(&self, name: &str, pid: Option<u32>) -> Result<Claim, Error> {
        let path = self.path.join(name);
        let folder = Folder::try_lock(&path)?.ok_or_else(|| {
            let holder = holder(&path).map(|pid| format!(" for PID {pid}")).unwrap_or_default();
            refuse(IN_USE, format!("replication slot \"{name}\" is active{holder}"))
        })?;
        folder.replace(PID, pid.map(|pid| pid.to_string()).unwrap_or_default().as_bytes())?;
        Ok(Claim { name: name.into(), path, folder, is_durable: true })
    }
}

/// The upstream process of the last client to hold a slot.
fn holder(folder: &Path) -> Option<u32> {
    fs::read_to_string(folder.join(PID)).ok()?.parse().ok()
}

fn missing(name: &str) -> Error {
    refuse("42704", format!("replication slot \"{name}\" does not exist"))
}

pub(super) fn other_database(name: &str) -> Error {
    refuse("55000", format!("replication slot \"{name}\" was not created in this database"))
}

pub(super) fn server(options: &Options) -> Result<ConnInfo, Error> {
    let server = options.server.as_ref().ok_or_else(|| Error::Usage("name the server with -d".into()))?;
    Ok(options.database.as_ref().map_or_else(|| server.clone(), |name| server.with_database(name)))
}

/// A bookmark from which nothing is lost.
pub(super) fn first_bookmark(
    options: &Options,
    hub: &Hub,
    from: Option<Bound>,
    is_wanted: &mut dyn FnMut() -> bool,
) -> Result<Bookmark, Error> {
    let start = Tail { options, format: &FormatOptions::default(), hub }.start(from, is_wanted)?;
    let (bookmark, losses) = start.ok_or_else(cancelled)?;
    match losses.first() {
        Some(loss) => Err(refuse("55000", format!("a slot cannot start there: {loss}"))),
        None => Ok(bookmark),
    }
}

pub(super) fn cancelled() -> Error {
    refuse("57014", "canceling statement due to user request".into())
}

/// The name of the database, and a bookmark at `options.from`.
fn locate(options: &Options) -> Result<(String, Bookmark), Error> {
    let server = server(options)?;
    let name = value(&server, "SET client_encoding = UTF8; SELECT pg_catalog.current_database()")?;
    let hub = Hub::new(server, 0);
    let bookmark = first_bookmark(options, &hub, options.from, &mut || true)?;
    let end = hub.call()?.identity.flushed;
    if bookmark.position > end {
        return Err(Error::Usage(format!("LSN {} is past the end of the server's log, {end}", bookmark.position)));
    }
    Ok((name, bookmark))
}

/// The redo point of the server's last checkpoint, before which a new slot seldom needs anything.
pub(super) fn last_redo(server: &ConnInfo) -> Result<Lsn, Error> {
    value(server, "SELECT redo_lsn FROM pg_catalog.pg_control_checkpoint()")?.parse().map_err(Error::Usage)
}

fn value(server: &ConnInfo, sql: &str) -> Result<String, SourceError> {
    let rows = Connection::open(server)?.query(sql)?;
    Ok(String::from_utf8_lossy(&rows.into_iter().flatten().flatten().next().unwrap_or_default()).into())
}
