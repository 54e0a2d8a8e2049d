//! Decides where reading starts, and moves the seed there.
//!
//! Invariant: reading starts at a checkpoint's redo point that precedes the first record of every transaction that
//! will be printed, and of every one whose DDL those may see. A prescan of the log finds out whether a starting point
//! is early enough, and is repeated from an earlier one if not. Where the WAL does not go back far enough, the plan
//! names the transactions that cannot be completed.

mod branch;
mod checkpoint;
pub(crate) mod damage;
mod end;
mod known_commit;
mod prescan;
mod time;

use std::collections::VecDeque;

use crate::base::{Lsn, Pool, Set, Timeline, Xid};
use crate::catalog::{CatalogError, Journal, Opaque, Seed};
use crate::run::{Bound, Error, Loss, Notice, Options};
use crate::source::Source;
use crate::wal::{Feed, Geometry, WalLevel};
use checkpoint::StartCheckpoint;
pub(crate) use end::{Present, explain};
pub(crate) use known_commit::KnownCommit;
use prescan::{Prescan, Scope};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Decode,
    /// To find an accident, which an unrelated long transaction must not hide by moving the start.
    Recover,
    /// To save the catalog with every change from `from` on.
    History,
    /// To decode past the end of the WAL at hand, from a server that now runs at this level.
    Follow(WalLevel),
    /// To show every record from `from` on, whatever becomes of its transaction.
    Inspect,
}

pub(crate) struct Plan {
    pub geometry: Geometry,
    pub timeline: Timeline,
    pub from: Lsn,
    /// [`Lsn::MAX`] for the end of the log.
    pub to: Lsn,
    pub read_from: Lsn,
    /// A redo point: pages have their images from here on.
    pub images_from: Option<Lsn>,
    /// A transaction with this id or a later one has no record before `read_from`.
    pub whole_from: Xid,
    /// No change that will be printed is earlier.
    pub first_change: Lsn,
    pub level: WalLevel,
    /// Transactions of the range that began before the WAL at hand.
    pub incomplete: Set<Xid>,
    /// One of those that is still open.
    pub awaited: Option<Xid>,
    pub losses: Vec<Loss>,
    pub foresight: Foresight,
}

/// What the prescan has seen that saves the stream work. The output is the same without it.
#[derive(Default)]
pub(crate) struct Foresight {
    pub journal: Option<Journal>,
    /// In commit order.
    pub known_commit: VecDeque<KnownCommit>,
}

impl Plan {
    pub fn make(
        source: &mut Source,
        pool: &Pool,
        seed: &mut Seed,
        options: &Options,
        purpose: Purpose,
    ) -> Result<Self, Error> {
        let origin = seed.origin.clone();
        let what = "it may reflect a commit that is not in the WAL yet";
        Self::try_make(source, pool, seed, options, purpose)?
            .ok_or_else(|| CatalogError::Unreadable { origin, what }.into())
    }

    /// `None` if the seed is hasty, and has to be taken again.
    pub fn try_make(
        source: &mut Source,
        pool: &Pool,
        seed: &mut Seed,
        options: &Options,
        purpose: Purpose,
    ) -> Result<Option<Self>, Error> {
        branch::rewind_to_fork(source, pool, seed, options)?;
        let mut losses = Vec::new();
        let (given, to) = bounds(source, pool, options, &mut losses)?;
        let mut start_point = first_checkpoint(source, pool, seed, given, options)?;
        let mut from =
            given.or(start_point.redo.filter(|_| purpose == Purpose::Recover)).unwrap_or(start_point.lsn).min(to);
        let mut prescan = loop {
            let mut prescan = Prescan::run(source, pool, seed, options, &Scope { start_point, from, to, purpose })?;
            let needs_pages = options.old_rows || prescan.level != WalLevel::Logical;
            let pages_from = start_point.redo.filter(|_| given.is_none() && needs_pages && purpose != Purpose::Inspect);
            if prescan.may_lack_commit {
                return Ok(None);
            } else if prescan.findings.files != seed.files {
                // A catalog was rewritten, and its other files have to be watched too.
                seed.files = prescan.findings.files;
            } else if let Some(earlier) = prescan
                .too_early()
                .map(|xid| StartCheckpoint::before(source, pool, &start_point, xid, options.sound_from))
                .transpose()?
                .flatten()
            {
                start_point = earlier;
            } else if given.is_none()
                && !options.assume_catalog
                && let Some(later) = prescan.past_opaque(from).filter(|&later| later <= to)
            {
                from = later;
            } else if let Some(redo) = pages_from.filter(|&redo| from < redo && redo <= to) {
                from = redo;
            } else {
                if given.is_none() && !matches!(purpose, Purpose::Recover | Purpose::Inspect) {
                    from = prescan.past_incomplete(from, pages_from.unwrap_or_default()).min(to);
                    options.notify(&Notice::StartsAt(from));
                }
                break prescan;
            }
        };
        if let Some((lsn, what)) = prescan.findings.malformed {
            return Err(source.malformed(lsn, what).into());
        }
        if !options.assume_catalog {
            check_catalog(source, seed, &prescan)?;
            if let Some(gap) = prescan.gap {
                seed.note_gap(prescan.oldest_xid);
                options.notify(&Notice::CatalogGap(gap));
            }
        }
        if let Some(fork) = source.fork() {
            options.notify(&Notice::Diverges(source.history().timeline, fork));
        } else if options.timeline.is_none() {
            let left = source.history().ancestors.iter().filter(|(_, end)| (from..to).contains(end));
            left.for_each(|&(timeline, end)| options.notify(&Notice::LeavesTimeline(timeline, end)));
        }
        let (read_from, whole_from) = prescan.starting_point(&start_point);
        let incomplete = prescan.incomplete().map(|needed| needed.xid).collect();
        let awaited = prescan.awaited();
        let since = match purpose {
            Purpose::Decode | Purpose::Recover | Purpose::Follow(_) | Purpose::Inspect => prescan.first_change,
            Purpose::History => {
                prescan.findings.opaque_in_seed.map_or(start_point.lsn, |opaque| opaque.end.min(prescan.first_change))
            }
        };
        if options.assume_catalog {
            prescan.findings.opaque_in_seed = None;
        }
        seed.learn(prescan.findings, since);
        prescan.foresight.journal.iter_mut().for_each(|journal| journal.start_at(read_from));
        prescan.foresight.known_commit.retain(|known_commit| known_commit.commit >= from);
        Ok(Some(Self {
            geometry: source.geometry(),
            timeline: source.history().timeline,
            from,
            to,
            read_from,
            images_from: start_point.redo,
            whole_from,
            first_change: prescan.first_change,
            level: prescan.level,
            incomplete,
            awaited,
            losses,
            foresight: prescan.foresight,
        }))
    }
}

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
    // A cluster's first segment is number 1.
    let has_all = earliest.0 <= source.geometry().segment_size;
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

/// Where to read from so as to have the image of each page that is written from `lsn` on, if the WAL goes back so far.
pub(crate) fn redo_point_before(source: &mut Source, pool: &Pool, lsn: Lsn) -> Result<Lsn, Error> {
    match StartCheckpoint::at(source, pool, lsn, Lsn(0)) {
        Err(Error::NoStartingPoint { lsn, .. }) => Ok(lsn),
        start_point => Ok(start_point?.lsn),
    }
}

/// A point from which both the range and the seed can be reached.
fn first_checkpoint(
    source: &mut Source,
    pool: &Pool,
    seed: &Seed,
    from: Option<Lsn>,
    options: &Options,
) -> Result<StartCheckpoint, Error> {
    let start = from.or(source.segment_from(Lsn(0))).unwrap_or_default();
    let at_hand = |lsn: Lsn| {
        let segment = source.geometry().segment_start(lsn);
        let is_at_edge = lsn <= source.geometry().record_start(segment) && source.segment_before(lsn).is_some();
        lsn >= options.sound_from && (source.segment_from(segment) == Some(segment) || is_at_edge)
    };
    if !at_hand(start) {
        return Err(source.missing(start).into());
    }
    if seed.lsn < start && !at_hand(seed.lsn) && !options.assume_catalog {
        return Err(CatalogError::TooOld {
            origin: seed.origin.clone(),
            lsn: seed.lsn,
            segment: source.segment_name(seed.lsn.max(Lsn(options.sound_from.0.saturating_sub(1)))),
        }
        .into());
    }
    StartCheckpoint::at(source, pool, if at_hand(seed.lsn) { start.min(seed.lsn) } else { start }, options.sound_from)
}

fn check_catalog(source: &Source, seed: &Seed, prescan: &Prescan) -> Result<(), CatalogError> {
    let wal_timeline = source.timeline_at(seed.lsn);
    if !source.history().holds(seed.timeline, seed.lsn) && !prescan.leads_to_seed {
        return Err(CatalogError::OtherTimeline {
            origin: seed.origin.clone(),
            lsn: seed.lsn,
            timeline: seed.timeline,
            wal_timeline,
        });
    }
    let refuse = |Opaque { xid, commit, is_partial, .. }, remedy| {
        Err(CatalogError::Opaque { segment: source.segment_name(commit), lsn: commit, xid, is_partial, remedy })
    };
    match (prescan.opaque_to_rewind(), prescan.opaque_to_follow()) {
        (Some(opaque), _) => {
            refuse(opaque, format!("supply earlier WAL or an older catalog, start after LSN {}", opaque.end))
        }
        (_, Some(opaque)) => refuse(opaque, "supply earlier WAL or a newer catalog".into()),
        _ => Ok(()),
    }
}
