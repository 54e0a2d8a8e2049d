//! A replica in another PostgreSQL database. docs/replica.md describes it.
//!
//! ```text
//! format: rows as fields of text ─> backlog ─> applier, on its own thread: ddl, rows, sequences ─> target
//! ```
//!
//! Invariant: the target commits only between source transactions, and its position commits with the rows. The mark is
//! the state's identity there, and the last position that it was given.

mod applier;
mod backlog;
mod change;
mod ddl;
mod format;
mod look;
mod making;
mod net;
mod position;
mod rows;
mod sequences;
mod skipped;
mod target;
mod types;

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::{Arc, Mutex};

use applier::Applier;
use backlog::Backlog;
use format::ReplicaFormat;
use position::Position;
use target::Target;

use super::{AnySink, Opening, Progress};
use crate::base::{Cursor, Lsn, Malformed, lock};
use crate::format::FormatMaker;
use crate::output::{Destination, Messages};
use crate::pgwire::ConnInfo;
use crate::run::Error;
use crate::snapshot::TABLES_PER_COMMIT;

pub(super) struct Replica {
    backlog: Arc<Mutex<Backlog>>,
    identity: u64,
    /// What the target had when it was opened, and what it has now.
    opened_at: Option<Progress>,
    committed: Option<Progress>,
}

impl Replica {
    pub fn open(server: &ConnInfo, opening: &Opening<'_>) -> Result<Self, Error> {
        let parse = |mark| {
            let mut data = Cursor::new(mark);
            Ok::<_, Malformed>((data.u64()?, Lsn(data.u64()?)))
        };
        let mark = opening.mark.map(parse).transpose();
        let mark = mark.map_err(|_| {
            Error::state(
                opening.state,
                "the sink does not go with the state",
                "its mark is of another sink",
                "name the sink of the last run",
            )
        })?;
        let identity = mark.map_or_else(|| RandomState::new().hash_one(0), |(identity, _)| identity);
        let mut target = Target::open(server, opening)?;
        let position = Position::claim(&mut target, identity, opening)?;
        let progress = mark.map(|(_, least)| position.read(&mut target, least, opening.state)).transpose()?;
        let applier = Applier::new(target, position, opening);
        let backlog = Backlog::start(applier, opening.options.memory / 16).map_err(Error::Thread)?;
        Ok(Self { backlog: Arc::new(Mutex::new(backlog)), identity, opened_at: progress.clone(), committed: progress })
    }
}

/// The rows reach the backlog through the format's writer, so there is only the applier's failure to pass on.
impl Destination for Replica {
    fn deliver(&mut self, _: Messages<'_>) -> io::Result<()> {
        self.pass_on()
    }

    fn pass_on(&mut self) -> io::Result<()> {
        lock(&self.backlog).check().map_err(io::Error::other)
    }
}

impl AnySink for Replica {
    fn commit(&mut self, progress: &Progress) -> io::Result<Vec<u8>> {
        // A commit for a mere position would keep a target in the source's own cluster from ever coming to rest.
        if self.is_holding_back() || self.committed.as_ref().is_none_or(|last| last.ledger != progress.ledger) {
            lock(&self.backlog).commit(progress.clone()).map_err(io::Error::other)?;
            self.committed = Some(progress.clone());
        }
        let position = self.committed.as_ref().map_or(progress.position, |last| last.position);
        Ok([self.identity, position.0].into_iter().flat_map(u64::to_le_bytes).collect())
    }

    fn is_continuous(&self) -> bool {
        true
    }

    fn is_due(&self) -> bool {
        lock(&self.backlog).altered >= TABLES_PER_COMMIT
    }

    fn format(&self) -> Option<Arc<dyn FormatMaker>> {
        Some(Arc::new(ReplicaFormat(Arc::clone(&self.backlog))))
    }

    fn progress(&self) -> Option<&Progress> {
        self.opened_at.as_ref()
    }

    fn is_holding_back(&self) -> bool {
        lock(&self.backlog).is_dirty
    }
}
