//! A physical slot that makes the server keep the WAL from the saved restart point on.
//!
//! It is moved by a session of its own, about once a checkpoint, so it is tied to no stream. It is made again on a
//! server that lacks it, such as a promoted standby, or that has invalidated it.
//!
//! Invariant: a slot that holds WAL is moved only by the state folder that made it, or was told to take it. The server
//! does not know whose an idle slot is, so each folder keeps a note of its own.

use std::time::{Duration, Instant};

use crate::base::Lsn;
use crate::run::{Error, Notice, Options};
use crate::source::{Call, Hub, SourceError};
use crate::state::{Folder, Stored};

/// Often enough that `idle_replication_slot_timeout` does not take it for abandoned.
const REFRESH: Duration = Duration::from_secs(300);
const RETRY: Duration = Duration::from_secs(10);
const DUPLICATE_OBJECT: &str = "42710";
/// What 18 says of a slot that it has invalidated for being idle. Such a one still shows its position.
const NOT_IN_PREREQUISITE_STATE: &str = "55000";

/// The name of the folder's slot, or nothing.
const NOTE: Stored = Stored {
    name: "physical-slot",
    version: 1,
    problem: "the note of the state's physical slot cannot be read",
    remedy: "delete this file, and rerun",
};

/// PostgreSQL's rule, for slots of either kind.
pub(crate) fn is_slot_name(name: &str) -> bool {
    (1..64).contains(&name.len()) && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
}

pub(crate) struct PhysicalSlot<'a> {
    name: &'a str,
    hub: &'a Hub,
    folder: &'a Folder,
    options: &'a Options,
    is_own: bool,
    /// The restart point and the count of connections at the last attempt, and when to make the next regardless.
    last: Option<((Lsn, u64), Instant)>,
}

impl<'a> PhysicalSlot<'a> {
    pub fn check_name(name: Option<&str>) -> Result<(), Error> {
        let refuse = || Error::Usage("--slot takes up to 63 lower-case letters, digits and underscores".into());
        name.is_none_or(is_slot_name).then_some(()).ok_or_else(refuse)
    }

    /// Asks the server nothing yet. Every run calls it, with or without a `name`, so that every folder has a note.
    pub fn open(
        name: Option<&'a str>,
        may_take: bool,
        hub: &'a Hub,
        folder: &'a Folder,
        options: &'a Options,
    ) -> Result<Option<Self>, Error> {
        let noted = NOTE.load(folder.path(), |fields| Ok(fields.rest().to_vec()))?;
        // Version 0.1 kept no note, so a folder that it used has the slot that it is given.
        let is_taken = may_take || noted.is_none() && folder.was_used;
        let own = name.filter(|_| is_taken).map(Vec::from).or_else(|| noted.clone()).unwrap_or_default();
        if noted.as_ref() != Some(&own) {
            NOTE.save(folder, &own)?;
        }
        Ok(name.map(|name| Self { name, hub, folder, options, is_own: own == name.as_bytes(), last: None }))
    }

    /// Sees to it that it is there. A new one holds the WAL from the server's last checkpoint.
    pub fn reserve(&mut self) -> Result<(), Error> {
        self.reserve_on(&mut self.hub.call()?)
    }

    fn reserve_on(&mut self, call: &mut Call) -> Result<(), Error> {
        match call.replication.read_slot(self.name).map_err(SourceError::from)?.map(|slot| slot.restart) {
            Some(Some(_)) if self.is_own => Ok(()),
            Some(Some(restart)) => Err(self.taken(format!("slot {} holds the WAL from LSN {restart}", self.name))),
            Some(None) => self.replace(call),
            None => self.create(call),
        }
    }

    /// No feedback brings an invalidated slot back.
    fn replace(&mut self, call: &mut Call) -> Result<(), Error> {
        call.replication.drop_slot(self.name).map_err(SourceError::from)?;
        if self.is_own {
            let text = format!("the server had invalidated slot {}, so it is made again", self.name);
            self.options.notify(&Notice::Warning(text));
        }
        self.create(call)
    }

    /// The note comes first, or a run that is killed in between would leave a slot that is nobody's.
    fn create(&mut self, call: &mut Call) -> Result<(), Error> {
        if !self.is_own {
            NOTE.save(self.folder, self.name.as_bytes())?;
        }
        match call.replication.create_slot(self.name) {
            Err(error) if !self.is_own && error.sqlstate() == Some(DUPLICATE_OBJECT) => {
                NOTE.save(self.folder, b"")?;
                Err(self.taken(format!("slot {} was made a moment ago", self.name)))
            }
            created => {
                self.is_own = true;
                Ok(created.map_err(SourceError::from)?)
            }
        }
    }

    fn taken(&self, fact: String) -> Error {
        Error::State {
            path: self.folder.path().to_owned(),
            problem: "the slot is not this state's",
            cause: format!("{fact}, and to move it could cost another consumer the WAL that it needs"),
            remedy: "give --slot a name of its own; or if nothing else uses that slot, pass --take-slot once",
        }
    }

    /// Puts it at `restart`, which has been saved, unless it is known to be there. If the server fails to, that is
    /// only a notice.
    pub fn keep(&mut self, system_id: u64, restart: Lsn, connections: u64) -> Result<(), Error> {
        if self.last.is_some_and(|(last, next)| last == (restart, connections) && Instant::now() < next) {
            return Ok(());
        }
        let moved = self.put(system_id, restart);
        self.last = Some(((restart, connections), Instant::now() + if moved.is_ok() { REFRESH } else { RETRY }));
        match moved {
            Err(Error::Source(error)) => self.options.notify(&Notice::SlotStays(error.to_string())),
            moved => moved?,
        }
        Ok(())
    }

    fn put(&mut self, system_id: u64, restart: Lsn) -> Result<(), Error> {
        let call = &mut self.hub.call()?;
        let (name, end, timeline) = (self.name, call.identity.flushed, call.identity.history.timeline);
        if call.identity.geometry.system_id != system_id || restart > end {
            return Ok(());
        }
        self.reserve_on(call)?;
        let mut moved = call.replication.move_slot(name, restart, end, timeline);
        if moved.as_ref().is_err_and(|error| error.sqlstate() == Some(NOT_IN_PREREQUISITE_STATE)) {
            self.replace(call)?;
            moved = call.replication.move_slot(name, restart, end, timeline);
        }
        Ok(moved.map_err(SourceError::from)?)
    }
}
