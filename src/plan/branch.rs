//! Carries a seed across a failover: back along the new primary's branch to the fork, from where the old primary's
//! branch can be followed.

use super::{Plan, Purpose};
use crate::base::{Lsn, Pool};
use crate::catalog::Seed;
use crate::run::{Bound, Error, Options};
use crate::source::Source;
use crate::wal::Feed;

/// Does nothing unless `source` is a branch that was left behind, and the seed is of another.
pub(super) fn rewind_to_fork(
    source: &mut Source,
    pool: &Pool,
    seed: &mut Seed,
    options: &Options,
) -> Result<(), Error> {
    let Some(fork) = source.fork().filter(|&fork| seed.lsn > fork && !source.history().holds(seed.timeline, seed.lsn))
    else {
        return Ok(());
    };
    let timeline = source.timeline_at(Lsn(fork.0.saturating_sub(1)));
    if let Some(new) = source.onward() {
        let at_fork = Some(Bound::Lsn(fork));
        Plan::make(new, pool, seed, &Options { from: at_fork, to: at_fork, ..options.clone() }, Purpose::History)?;
        seed.rewind(fork, timeline);
    }
    Ok(())
}
