//! What a state folder says, read without disturbing the run that keeps it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{State, databases, lag};
use crate::base::{Lsn, Timeline, Timestamp, Xid};
use crate::pgwire::ConnInfo;
use crate::run::{Error, check_local};
use crate::source::Hub;
use crate::state::Folder;

/// Where a follower stands.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Status {
    /// Whether a process is following with this state.
    pub is_running: bool,
    /// The cluster's system identifier.
    pub system_id: u64,
    /// The timeline of `position`.
    pub timeline: Timeline,
    /// Every transaction whose commit record starts before this has been delivered, durably.
    pub position: Lsn,
    /// The oldest WAL that a restart needs.
    pub restart_lsn: Lsn,
    /// The last transaction that was delivered, the end of its commit record, and its time.
    pub last_commit: Option<(Xid, Lsn, Timestamp)>,
    /// When the state was written.
    pub saved_at: Timestamp,
    /// The end of the server's log: now if a server was given, and else at `saved_at`.
    pub server_end: Lsn,
    /// The WAL between `position` and `server_end`.
    pub lag_bytes: u64,
    /// How long ago the consumer was last known to have everything. Zero if it has now.
    pub lag: Duration,
    /// How many tables have a snapshot that is not complete.
    pub snapshot_tables: usize,
    /// The options that shape the output, each with its value.
    pub options: Vec<(String, String)>,
}

impl Status {
    /// If the folder is that of several databases, each one's name and the folder to [read](Self::read) for it.
    pub fn databases(folder: impl AsRef<Path>) -> Vec<(String, PathBuf)> {
        let with_folder = |name: String| (name.clone(), databases::folder_of(folder.as_ref(), &name));
        databases::listed(folder.as_ref()).into_iter().map(with_folder).collect()
    }

    /// Reads a state folder, and asks `server` where its log ends.
    ///
    /// # Errors
    /// If there is no sound state, or the server cannot be asked or is another cluster.
    pub fn read(folder: impl AsRef<Path>, server: Option<&ConnInfo>) -> Result<Self, Error> {
        let folder = folder.as_ref();
        check_local(folder)?;
        let State { shape, slot_state, ledger, saved_at, mut server_end, current_at, .. } = State::require(folder)?;
        if let Some(server) = server {
            let call = Hub::new(server.clone(), 0).call()?;
            let found = call.identity.geometry.system_id;
            if found != slot_state.system_id {
                let cause =
                    format!("it has the system identifier {}, and {} {found}", slot_state.system_id, call.label);
                let remedy = "name the server that is followed";
                return Err(Error::state(folder, "the state is of another cluster", cause, remedy));
            }
            server_end = call.identity.flushed;
        }
        let (is_running, lag_bytes) = (Folder::is_locked(folder), server_end.0.saturating_sub(slot_state.position.0));
        let is_current = lag_bytes == 0 && (server.is_some() || is_running && lag(current_at, saved_at).is_zero());
        let last_commit = slot_state.delivered.iter().rfind(|one| one.time.0 != 0);
        Ok(Self {
            is_running,
            system_id: slot_state.system_id,
            timeline: slot_state.timeline(),
            position: slot_state.position,
            restart_lsn: slot_state.restart_lsn(),
            last_commit: last_commit.map(|one| (one.xid, one.end, one.time)),
            saved_at,
            server_end,
            lag_bytes,
            lag: if is_current { Duration::ZERO } else { lag(current_at, Timestamp::now()) },
            snapshot_tables: ledger.copies.len(),
            options: shape.0.into_iter().collect(),
        })
    }
}
