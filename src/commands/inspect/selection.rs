//! The filters that a record's own bytes decide, so that they can run on the reader's threads.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use super::InspectOptions;
use crate::base::{Lsn, Major, Map, Pool, Set, Xid};
use crate::run::Error;
use crate::source::Source;
use crate::wal::{Content, Feed, Kind, Reader, Record, Rmgr, Verdict, WalError};

pub(super) struct Selection {
    pub range: Range<Lsn>,
    pub major: Major,
    /// By [`Kind::index`].
    kinds: Vec<bool>,
    /// With their subtransactions. Empty for all.
    xids: Set<Xid>,
}

fn is_rmgr(wanted: &str, rmgr: Rmgr) -> bool {
    rmgr.name().eq_ignore_ascii_case(wanted) || wanted.parse() == Ok(rmgr.0)
}

fn is_kind(wanted: &str, kind: Kind, major: Major) -> bool {
    let (rmgr, wanted) = wanted.split_once('/').map_or((None, wanted), |(rmgr, kind)| (Some(rmgr), kind));
    let name = kind.name(major);
    [&name, name.trim_end_matches("+INIT")].iter().any(|name| name.eq_ignore_ascii_case(wanted))
        && rmgr.is_none_or(|rmgr| is_rmgr(rmgr, kind.rmgr()))
}

impl Selection {
    pub fn new(range: Range<Lsn>, inspect: &InspectOptions, major: Major) -> Result<Self, Error> {
        let InspectOptions { rmgrs, kinds, .. } = inspect;
        if let Some(unknown) = rmgrs.iter().find(|wanted| !(0..=u8::MAX).any(|id| is_rmgr(wanted, Rmgr(id)))) {
            let names: Vec<_> = (0..=Rmgr::LOGICALMSG.0).map(|id| Rmgr(id).name()).collect();
            return Err(Error::Usage(format!("--rmgr {unknown}: write a number, or one of {}", names.join(", "))));
        }
        let has_rmgr = |kind: Kind| rmgrs.is_empty() || rmgrs.iter().any(|wanted| is_rmgr(wanted, kind.rmgr()));
        let exists = |wanted: &&String| Kind::all().any(|kind| is_kind(wanted, kind, major) && has_rmgr(kind));
        if let Some(unknown) = kinds.iter().find(|wanted| !exists(wanted)) {
            let whose = if rmgrs.is_empty() { "" } else { " for that --rmgr" };
            return Err(Error::Usage(format!(
                "--kind {unknown}: PostgreSQL {major} has no such record{whose}; --summary=kind lists those in the WAL"
            )));
        }
        let has_kind = |kind| kinds.is_empty() || kinds.iter().any(|wanted| is_kind(wanted, kind, major));
        let kinds = Kind::all().map(|kind| has_kind(kind) && has_rmgr(kind)).collect();
        Ok(Self { range, major, kinds, xids: Set::default() })
    }

    pub fn choose_xids(&mut self, xids: &[Xid], parents: &Parents) {
        self.xids.extend(xids);
        self.xids.extend(parents.0.iter().filter(|(_, top)| xids.contains(top)).map(|(subxid, _)| subxid));
    }

    #[inline]
    pub fn admits(&self, record: Record<'_>) -> bool {
        self.range.contains(&record.lsn)
            && self.kinds[Kind::of(record).index()]
            && (self.xids.is_empty() || self.xids.contains(&self.xid_of(record)))
    }

    /// The header of COMMIT PREPARED has no xid.
    fn xid_of(&self, record: Record<'_>) -> Xid {
        let body = (record.rmgr() == Rmgr::XACT).then(|| record.body(self.major).ok()).flatten();
        match body.map(|body| record.content(&body)) {
            Some(Ok(Content::Outcome(outcome))) => outcome.xid,
            _ => record.xid(),
        }
    }
}

/// The top-level transaction of each subtransaction that matters: most often only the commit record tells.
#[derive(Default)]
pub(super) struct Parents(Map<Xid, Xid>);

impl Parents {
    /// Reads ahead until the `wanted` transactions have ended, and as far as `reach` for those that change the catalog.
    pub fn find(source: &mut Source, pool: &Pool, from: Lsn, reach: Option<Lsn>, wanted: &[Xid]) -> Self {
        let (mut parents, mut open, major) = (Map::default(), wanted.to_vec(), source.geometry().major);
        let until = if wanted.is_empty() { reach.unwrap_or(from) } else { Lsn::MAX };
        let filter = move |record: Record<'_>| {
            record.rmgr() == Rmgr::XACT
                || !record.is_simple() && record.body(major).is_ok_and(|body| body.top_xid.is_normal())
        };
        // Whatever stops this pass within the range also stops the next, which reports it.
        let _ =
            Reader::new(source, pool, from, until, Arc::new(filter)).for_each::<WalError>(|record, body, content| {
                let matters = |top| reach.is_some() || wanted.contains(&top);
                parents.extend(Some((record.xid(), body.top_xid)).filter(|&(_, top)| top.is_normal() && matters(top)));
                match content {
                    Content::Assignment { top, subxids } if matters(*top) => {
                        parents.extend(subxids.iter().map(|subxid| (subxid, *top)));
                    }
                    Content::Outcome(outcome) => {
                        if outcome.verdict == Verdict::Commit
                            && outcome.invalidations.is_empty()
                            && !wanted.contains(&outcome.xid)
                        {
                            outcome.subxids.iter().for_each(|subxid| _ = parents.remove(&subxid));
                        } else if matters(outcome.xid) {
                            // A subtransaction that aborts lists its own children, whose top may be known better.
                            outcome.subxids.iter().for_each(|subxid| _ = parents.entry(subxid).or_insert(outcome.xid));
                        }
                        open.retain(|&wanted| !outcome.xids().any(|xid| xid == wanted));
                    }
                    _ => {}
                }
                let is_done = open.is_empty() && reach.is_none_or(|reach| record.lsn >= reach);
                Ok(if is_done { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
            });
        Self(parents)
    }

    pub fn top(&self, xid: Xid) -> Xid {
        self.0.get(&xid).copied().unwrap_or(xid)
    }
}
