//! The pipeline with its recipient, shared between the driver, which writes, and the pauses in between.

use std::cell::RefCell;
use std::collections::VecDeque;

use super::pause::Recipient;
use crate::base::Xid;
use crate::decode::{Batch, Consumer, Pipeline};
use crate::rows::Event;
use crate::run::Error;
use crate::state::Delivered;

/// How many delivered transactions can be named after a failover.
pub(super) const REMEMBERED: usize = 256;

pub(super) struct Outlet<'a, 'r> {
    pub pipeline: Pipeline<'a, dyn Recipient + 'r>,
    pub delivered: VecDeque<Delivered>,
}

impl Consumer for &RefCell<Outlet<'_, '_>> {
    fn take(&mut self, batch: Batch) -> Result<Option<Batch>, Error> {
        let mut outlet = self.borrow_mut();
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
        self.borrow_mut().pipeline.finish_one()
    }

    fn unfinished(&self) -> Option<Xid> {
        self.borrow_mut().pipeline.unfinished()
    }
}
