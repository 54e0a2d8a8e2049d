//! Turns `--from` and `--to` into LSNs.

use super::time;
use crate::base::{Lsn, Pool};
use crate::run::{Bound, Error, Loss, Options};
use crate::source::Source;
use crate::wal::Feed;

/// The range as LSNs. The start is `None` if it is to be the earliest possible.
pub(crate) fn bounds(
    source: &mut Source,
    pool: &Pool,
    options: &Options,
    losses: &mut Vec<Loss>,
) -> Result<(Option<Lsn>, Lsn), Error> {
    if let (Some(Bound::Time(from)), Some(Bound::Time(to))) = (options.from, options.to)
        && from > to
    {
        return Err(Error::Usage(format!("--from {from} is after --to {to}")));
    }
    let earliest = source.segment_from(Lsn(0)).unwrap_or_default();
    let has_all = has_all(source);
    let from = match options.from {
        Some(Bound::Lsn(lsn)) => Some(if has_all { lsn.max(earliest) } else { lsn }),
        Some(Bound::Time(time)) => match time::first_commit_from(source, pool, time)? {
            found if found.is_covered || has_all || source.fork().is_some_and(|fork| fork >= earliest) => {
                Some(found.lsn)
            }
            _ => {
                losses.push(Loss::BeforeWal { wanted: time });
                None
            }
        },
        None => None,
    };
    let to = match options.to {
        Some(Bound::Lsn(lsn)) if lsn <= earliest && !has_all => {
            return Err(source.missing(Lsn(lsn.0.saturating_sub(1))).into());
        }
        Some(Bound::Lsn(lsn)) => lsn,
        Some(Bound::Time(time)) => time::first_commit_from(source, pool, time)?.lsn,
        None => Lsn::MAX,
    };
    match from {
        Some(from) if from > to => Err(Error::Usage(format!("--from (LSN {from}) is after --to (LSN {to})"))),
        _ => Ok(source.fork().map_or((from, to), |fork| (from.max(Some(fork)), to.max(fork)))),
    }
}

/// [`Options::to`] as the moment of an export. The WAL has to show what was committed just before a time.
pub(crate) fn moment(source: &mut Source, pool: &Pool, options: &Options) -> Result<Lsn, Error> {
    match options.to {
        Some(Bound::Time(wanted)) => match time::first_commit_from(source, pool, wanted)? {
            found if found.is_covered || has_all(source) => Ok(found.lsn),
            _ => Err(Error::BeforeWal {
                wanted,
                segment: source.segment_name(source.segment_from(Lsn(0)).unwrap_or_default()),
            }),
        },
        _ => Ok(bounds(source, pool, options, &mut Vec::new())?.1),
    }
}

/// A cluster's first segment is number 1.
fn has_all(source: &Source) -> bool {
    source.segment_from(Lsn(0)).unwrap_or_default().0 <= source.geometry().segment_size
}
