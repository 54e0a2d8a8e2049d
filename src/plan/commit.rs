//! Finds where a transaction committed.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use crate::base::{Lsn, Pool, Xid};
use crate::run::Error;
use crate::source::Source;
use crate::wal::{Content, Reader, Record, Skim, Summary, Verdict, WalError};

/// The start of its commit record if that is in `span`, and how far the log was read. One that was rolled back is an error.
pub(crate) fn find(source: &mut Source, pool: &Pool, xid: Xid, span: Range<Lsn>) -> Result<(Option<Lsn>, Lsn), Error> {
    let filter = Arc::new(Skim(|record: Record<'_>| record.is_outcome(), |_: &Summary| true));
    let (mut reader, mut found) = (Reader::processing(source, pool, span.start, span.end, filter), None);
    reader.for_each::<WalError>(|record, _, content| {
        if let Content::Outcome(outcome) = content
            && outcome.verdict != Verdict::Prepare
            && outcome.xids().any(|own| own == xid)
        {
            found = Some((record.lsn, outcome.verdict.commits()));
        }
        Ok(if found.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })?;
    match found {
        Some((lsn, false)) => Err(no_commit(xid, &format!("it was rolled back at LSN {lsn}"))),
        found => Ok((found.map(|(lsn, _)| lsn), reader.position())),
    }
}

pub(crate) fn no_commit(xid: Xid, cause: &str) -> Error {
    Error::Usage(format!("--before-xid {xid}: {cause}; `walrow log` lists the transactions that committed"))
}
