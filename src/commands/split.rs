//! Cuts a range into jobs. Any LSN will do as a cut, since a transaction belongs to the part where its commit starts.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Arc;

use super::backups::{self, Need};
use crate::base::{Lsn, Pool};
use crate::plan::{self, Plan, Purpose};
use crate::run::inputs::{self, Inputs};
use crate::run::{Error, Options};
use crate::source::Source;
use crate::wal::{Feed, Reader};

/// Adjacent ranges of about equal WAL, which together give the transactions of the range in `options`.
///
/// A catalog is needed only to find the earliest point that can be decoded, when [`Options::from`] is not set.
///
/// # Errors
/// If the WAL cannot be read, or a time cannot be found in it.
pub fn split(options: &Options, parts: NonZeroUsize) -> Result<Vec<Range<Lsn>>, Error> {
    let (pool, options) = (Pool::new(options.threads()), &mut options.clone());
    backups::settle(options, if options.from.is_some() { Need::Records } else { Need::Changes })?;
    let (mut source, earliest) = if options.from.is_some() {
        (inputs::source(options)?, Lsn(0))
    } else {
        let Inputs { mut source, mut seed, .. } = Inputs::open(options)?;
        let plan = Plan::make(&mut source, &pool, &mut seed, options, Purpose::Decode)?;
        (source, plan.from)
    };
    let (from, to) = plan::bounds(&mut source, &pool, options, &mut Vec::new())?;
    let from = from.unwrap_or(earliest);
    let to = if to == Lsn::MAX { end_of_log(&mut source, &pool)?.max(from) } else { to };
    Ok(cut(from..to, parts))
}

/// No part is empty, unless the range is.
pub(super) fn cut(Range { start: from, end: to }: Range<Lsn>, parts: NonZeroUsize) -> Vec<Range<Lsn>> {
    let (len, parts) = (u128::from(to.0 - from.0), (parts.get() as u128).min((to.0 - from.0).max(1).into()));
    let cut = |part: u128| Lsn(from.0 + (len * part / parts) as u64);
    (0..parts).map(|part| cut(part)..cut(part + 1)).collect()
}

pub(super) fn end_of_log(source: &mut Source, pool: &Pool) -> Result<Lsn, Error> {
    let mut start = source.geometry().segment_start(Lsn(source.upper_bound().0.saturating_sub(1)));
    loop {
        let mut reader = Reader::new(source, pool, start, Lsn::MAX, Arc::new(|_| false));
        reader.next()?;
        // The last segment may hold nothing but the middle of an unfinished record.
        match (reader.position(), source.segment_before(start)) {
            (end, Some(earlier)) if end == start => start = earlier,
            (end, _) => return Ok(end),
        }
    }
}
