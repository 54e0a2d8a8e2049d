//! The pipeline and the recipient, each shared between the stream, which writes, and the pauses in between.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::Recipient;
use crate::base::Xid;
use crate::decode::batch::Pipeline;
use crate::decode::batch::{Batch, Consumer};
use crate::rows::Event;
use crate::run::Error;
use crate::state::Delivered;

/// How many delivered transactions can be named after a failover.
pub(super) const REMEMBERED: usize = 256;

/// One thread uses it, so the lock is never waited for.
pub(super) struct Shared<T>(Mutex<T>);

impl<T> Shared<T> {
    pub fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    pub fn get(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Write for &Shared<&mut dyn Recipient> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.get().write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.get().flush()
    }
}

pub(super) struct Outlet<'a> {
    pub pipeline: Pipeline<'a>,
    pub delivered: VecDeque<Delivered>,
}

impl Consumer for &Shared<Outlet<'_>> {
    fn take(&mut self, batch: Batch) -> Result<Option<Batch>, Error> {
        let mut outlet = self.get();
        for (transaction, step) in batch.steps() {
            let end = match step.event(&batch) {
                Some(Event::Message(message)) if !message.transactional => message.lsn,
                Some(
                    Event::Commit
                    | Event::Prepare
                    | Event::CommitPrepared
                    | Event::RollbackPrepared { .. }
                    | Event::StreamCommit
                    | Event::StreamPrepare,
                ) => transaction.end_lsn,
                _ => continue,
            };
            if outlet.delivered.len() >= REMEMBERED {
                outlet.delivered.pop_front();
            }
            outlet.delivered.push_back(Delivered { xid: transaction.xid, end, time: transaction.commit_time });
        }
        outlet.pipeline.take(batch)
    }

    fn finish_one(&mut self) -> Result<Option<Batch>, Error> {
        self.get().pipeline.finish_one()
    }

    fn unfinished(&self) -> Option<Xid> {
        self.get().pipeline.unfinished()
    }
}
