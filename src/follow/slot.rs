//! A physical slot that makes the server keep the WAL from the saved restart point on.
//!
//! It is moved by a session of its own, about once a checkpoint, so it is tied to no stream. It is made again on a
//! server that lacks it, such as a promoted standby.

use std::time::{Duration, Instant};

use crate::base::Lsn;
use crate::engine::{Error, Notice, Options};
use crate::source::{Call, Hub, SourceError};

/// Often enough that `idle_replication_slot_timeout` does not take it for abandoned.
const REFRESH: Duration = Duration::from_secs(300);
const RETRY: Duration = Duration::from_secs(10);

/// PostgreSQL's rule, for slots of either kind.
pub(crate) fn is_slot_name(name: &str) -> bool {
    (1..64).contains(&name.len()) && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
}

pub(crate) struct Slot<'a> {
    name: &'a str,
    hub: &'a Hub,
    /// The restart point and the count of connections at the last attempt, and when to make the next regardless.
    last: Option<((Lsn, u64), Instant)>,
}

impl<'a> Slot<'a> {
    pub fn check_name(name: Option<&str>) -> Result<(), Error> {
        let refuse = || Error::Usage("--slot takes up to 63 lower-case letters, digits and underscores".into());
        name.is_none_or(is_slot_name).then_some(()).ok_or_else(refuse)
    }

    pub fn new(name: &'a str, hub: &'a Hub) -> Self {
        Self { name, hub, last: None }
    }

    /// Makes it if it is missing. It then holds the WAL from the server's last checkpoint.
    pub fn create(&self) -> Result<(), SourceError> {
        self.create_on(&mut self.hub.call()?)
    }

    fn create_on(&self, call: &mut Call) -> Result<(), SourceError> {
        if call.replication.read_slot(self.name)?.is_none() {
            call.replication.create_slot(self.name, false)?;
        }
        Ok(())
    }

    /// Puts it at `restart`, which has been saved, unless it is known to be there. A failure is only a notice.
    pub fn keep(&mut self, system_id: u64, restart: Lsn, connections: u64, options: &Options) {
        if self.last.is_some_and(|(last, next)| last == (restart, connections) && Instant::now() < next) {
            return;
        }
        let moved = self.put(system_id, restart);
        self.last = Some(((restart, connections), Instant::now() + if moved.is_ok() { REFRESH } else { RETRY }));
        if let Err(error) = moved {
            options.notify(&Notice::SlotStays(error.to_string()));
        }
    }

    fn put(&self, system_id: u64, restart: Lsn) -> Result<(), SourceError> {
        let mut call = self.hub.call()?;
        if call.identity.geometry.system_id == system_id && restart <= call.identity.flushed {
            self.create_on(&mut call)?;
            call.replication.start(Some(self.name), call.identity.flushed, call.identity.history.timeline)?;
            call.replication.confirm(restart)?;
            call.replication.stop()?;
        }
        Ok(())
    }
}
