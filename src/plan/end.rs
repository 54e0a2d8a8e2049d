//! Says where the WAL ended, if that was sooner than the user may think.
//!
//! The log has no end marker, so an archive that lags, or whose last file is bad, looks like a server that has been quiet.

use std::ops::ControlFlow;
use std::sync::Arc;

use super::time::scan;
use crate::base::{Lsn, Pool, Timestamp};
use crate::catalog::Seed;
use crate::run::report::Fate;
use crate::run::{Bound, Loss, Notice, Options, Report, WalEnd};
use crate::source::{Beyond, Source};
use crate::wal::{Fault, Feed, Reader};

/// How far the seed shows the server to have written.
#[derive(Clone, Copy, Default)]
pub(crate) struct Present {
    lsn: Lsn,
    /// Whether it was taken from the server just now.
    is_live: bool,
}

impl Present {
    pub fn of(seed: &Seed, options: &Options) -> Self {
        Self { lsn: seed.lsn, is_live: options.catalog.is_none() && options.pgdata.is_none() }
    }
}

/// Adds to the report of a run what it could not give because the WAL ended, or a transaction was not there.
pub(crate) fn explain(source: &mut Source, pool: &Pool, options: &Options, present: Present, report: &mut Report) {
    let is_absent = |xid| report.fates.get(xid) != Some(&Fate::InRange);
    let wanted = match options.to.or(options.from) {
        Some(Bound::Time(time)) if options.to.is_some() || report.from >= report.to => Some(time),
        _ => None,
    };
    let reached = match options.to {
        Some(Bound::Lsn(_)) => None,
        _ => End::at(source, pool, options, present, report.to),
    };
    let has_more = |end: &End| end.server > Some(end.lsn);
    let is_worth_telling =
        |end: &End| wanted.is_some() || has_more(end) || end.beyond.is_some() || options.xids.iter().any(is_absent);
    let mut told = None;
    if let Some(End { lsn, server, beyond }) = reached.filter(is_worth_telling) {
        let (last_commit, latest) = last_times(source, pool, lsn);
        let end = told.insert(WalEnd { lsn, last_commit, server }).clone();
        let wanted = wanted.filter(|&wanted| latest.is_none_or(|latest| latest < wanted));
        match (beyond, wanted) {
            (Some(Beyond::Unreadable { file, cause }), _) => report.losses.push(Loss::LastSegment { file, cause, end }),
            (beyond, wanted) => {
                if let Some(Beyond::Warning(text)) = &beyond {
                    options.notify(&Notice::Warning(text.clone()));
                    report.warnings.push(text.clone());
                }
                match wanted.filter(|&wanted| server != Some(lsn) && may_commit_before(source, pool, lsn, wanted)) {
                    Some(wanted) => report.losses.push(Loss::AfterWal { wanted, end }),
                    None if wanted.is_some() || beyond.is_some() || server > Some(lsn) => {
                        options.notify(&Notice::Ends(end))
                    }
                    None => {}
                }
            }
        }
    }
    let (from, to, end) = (report.from, report.to, told.map_or_else(String::new, |end| format!("; {end}")));
    for &xid in &options.xids {
        let cause = match report.fates.get(&xid) {
            Some(Fate::InRange) => continue,
            Some(Fate::Earlier(lsn)) => format!("it committed at LSN {lsn}, before the range; give an earlier --from"),
            Some(Fate::Aborted(lsn)) => format!("it was rolled back at LSN {lsn}"),
            Some(Fate::Open) => format!("it is still open at LSN {to}{end}"),
            Some(Fate::PartOf(top)) => format!("it is a subtransaction; give --xid {top}"),
            Some(Fate::InDatabase(name)) => format!("it is a transaction of the database {name}; name that one"),
            None => format!("no transaction with that id ends from LSN {from} to {to}{end}"),
        };
        report.losses.push(Loss::NoSuchTransaction { xid, cause });
    }
}

struct End {
    lsn: Lsn,
    server: Option<Lsn>,
    beyond: Option<Beyond>,
}

impl End {
    /// `None` if the log goes on at `lsn`.
    fn at(source: &mut Source, pool: &Pool, options: &Options, present: Present, lsn: Lsn) -> Option<Self> {
        let mut reader = Reader::new(source, pool, lsn, Lsn::MAX, Arc::new(|_| true));
        let fault = matches!(reader.next(), Ok(None)).then(|| reader.ending().unwrap_or(Fault::Cut))?;
        let (reach, is_behind) = (reader.reach(), reader.require(present.lsn).is_err());
        drop(reader);
        let server = if options.diverged || options.timeline.is_some() && source.has_later_timeline() {
            // The server has left that branch.
            Some(lsn)
        } else if is_behind {
            Some(present.lsn)
        } else if present.is_live || source.is_servers_own(lsn) {
            Some(lsn)
        } else {
            source.server_end().map(|end| if end > source.geometry().record_start(reach) { end } else { lsn })
        };
        Some(Self { lsn, server, beyond: source.beyond(lsn, reach, fault) })
    }
}

/// The time of the last commit before `end`, and the latest time that any record there shows.
fn last_times(source: &mut Source, pool: &Pool, end: Lsn) -> (Option<Timestamp>, Option<Timestamp>) {
    /// So many segments with no commit are one large transaction, and a message is not worth reading all of it.
    const MAX_SEGMENTS: usize = 64;
    let (mut last_commit, mut latest) = (None, None);
    let last = source.geometry().segment_start(Lsn(end.0.saturating_sub(1)));
    let segments: Vec<_> =
        std::iter::successors(Some(last), |&at| source.segment_before(at)).take(MAX_SEGMENTS).collect();
    for segment in segments {
        let scanned =
            scan(source, pool, segment, end.min(source.geometry().segment_end(segment)), |_, time, is_commit| {
                (last_commit, latest) = (is_commit.then_some(time).or(last_commit), latest.max(Some(time)));
                ControlFlow::Continue(())
            });
        if scanned.is_err() || last_commit.is_some() {
            break;
        }
    }
    (last_commit, latest)
}

/// False only if the server's own WAL shows no commit between `end` and `time`.
fn may_commit_before(source: &mut Source, pool: &Pool, end: Lsn, time: Timestamp) -> bool {
    let mut is_found = false;
    let each = |_, found, is_commit: bool| {
        is_found = is_commit && found < time;
        if is_commit { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    source.onward().is_none_or(|onward| scan(onward, pool, end, Lsn::MAX, each).is_err()) || is_found
}
