//! What a run gathers for its report as transactions end.

use crate::base::{Lsn, Map, Oid, Timestamp, Xid};
use crate::catalog::SharedStore;
use crate::catalog::rows::Database;
use crate::run::report::Fate;
use crate::run::{Loss, Options};
use crate::wal::{Outcome, Verdict};

#[derive(Default)]
pub(super) struct Notes {
    pub losses: Vec<Loss>,
    /// Those that are told only once, and have been.
    told: Vec<Loss>,
    pub warnings: Vec<String>,
    /// What became of the transactions that were asked for by id.
    pub fates: Map<Xid, Fate>,
    /// How many of the range's transactions wrote to each other database.
    pub elsewhere: Map<Oid, u64>,
    pub commit_times: Option<[Timestamp; 2]>,
}

pub(super) fn database_name(database: Oid, store: &SharedStore) -> String {
    store
        .read()
        .any_version::<Database>(database)
        .map_or_else(|| format!("with OID {database}"), |row| row.datname.to_string())
}

impl Notes {
    pub fn lose_once(&mut self, loss: Loss) {
        if !self.told.contains(&loss) {
            self.told.push(loss.clone());
            self.losses.push(loss);
        }
    }

    /// `other` names the transaction's database, if that is not the one being decoded.
    #[inline]
    pub fn fate(
        &mut self,
        options: &Options,
        outcome: &Outcome<'_>,
        lsn: Lsn,
        is_earlier: bool,
        other: impl Fn() -> Option<String>,
    ) {
        for &xid in
            options.xids.iter().chain(&options.excluded_xids).filter(|&&xid| outcome.xids().any(|own| own == xid))
        {
            let fate = match (outcome.verdict, other()) {
                (Verdict::Abort | Verdict::AbortPrepared, _) => Fate::Aborted(lsn),
                (_, Some(name)) => Fate::InDatabase(name),
                _ if xid != outcome.xid => Fate::PartOf(outcome.xid),
                (Verdict::Prepare, _) if !options.two_phase => continue,
                _ if is_earlier => Fate::Earlier(lsn),
                _ => Fate::InRange,
            };
            if self.fates.get(&xid) != Some(&Fate::InRange) {
                self.fates.insert(xid, fate);
            }
        }
    }
}
