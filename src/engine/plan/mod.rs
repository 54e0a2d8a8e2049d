//! Decides where reading starts, and moves the seed there.
//!
//! Invariant: reading starts at a checkpoint's redo point that precedes the first record of every transaction that
//! will be printed, and of every one whose DDL those may see. A survey of the log finds out whether a starting point
//! is early enough, and is repeated from an earlier one if not. Where the WAL does not go back far enough, the plan
//! names the transactions that cannot be completed.

mod anchor;
mod branch;
mod end;
mod foregone;
mod survey;
mod time;

use std::collections::VecDeque;

use super::{Bound, Error, Loss, Notice, Options};
use crate::base::{Lsn, Pool, Set, Timeline, Xid};
use crate::catalog::{CatalogError, Journal, Opaque, Seed};
use crate::source::Source;
use crate::wal::{Feed, Geometry, WalLevel};
use anchor::Anchor;
pub(super) use end::{Present, explain};
pub(super) use foregone::Foregone;
use survey::{Scope, Survey};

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

/// What the survey has seen that saves the stream work. The output is the same without it.
#[derive(Default)]
pub(crate) struct Foresight {
    pub journal: Option<Journal>,
    /// In commit order.
    pub foregone: VecDeque<Foregone>,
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
        let mut anchor = first_anchor(source, pool, seed, given, options)?;
        let mut from = given.or(anchor.redo.filter(|_| purpose == Purpose::Recover)).unwrap_or(anchor.lsn).min(to);
        let mut survey = loop {
            let mut survey = Survey::run(source, pool, seed, options, &Scope { anchor, from, to, purpose })?;
            let needs_pages = options.old_rows || survey.level != WalLevel::Logical;
            let pages_from = anchor.redo.filter(|_| given.is_none() && needs_pages && purpose != Purpose::Inspect);
            if survey.may_lack_commit {
                return Ok(None);
            } else if survey.findings.files != seed.files {
                // A catalog was rewritten, and its other files have to be watched too.
                seed.files = survey.findings.files;
            } else if let Some(earlier) = survey
                .too_early()
                .map(|xid| Anchor::before(source, pool, &anchor, xid, options.sound_from))
                .transpose()?
                .flatten()
            {
                anchor = earlier;
            } else if given.is_none()
                && !options.assume_catalog
                && let Some(later) = survey.past_barrier(from).filter(|&later| later <= to)
            {
                from = later;
            } else if let Some(redo) = pages_from.filter(|&redo| from < redo && redo <= to) {
                from = redo;
            } else {
                if given.is_none() && !matches!(purpose, Purpose::Recover | Purpose::Inspect) {
                    from = survey.past_incomplete(from, pages_from.unwrap_or_default()).min(to);
                    options.notify(&Notice::StartsAt(from));
                }
                break survey;
            }
        };
        if let Some((lsn, what)) = survey.findings.malformed {
            return Err(source.malformed(lsn, what).into());
        }
        if !options.assume_catalog {
            check_catalog(source, seed, &survey)?;
            if let Some(gap) = survey.gap {
                seed.note_gap(survey.oldest_xid);
                options.notify(&Notice::CatalogGap(gap));
            }
        }
        if let Some(fork) = source.fork() {
            options.notify(&Notice::Diverges(source.history().timeline, fork));
        } else if options.timeline.is_none() {
            let left = source.history().ancestors.iter().filter(|(_, end)| (from..to).contains(end));
            left.for_each(|&(timeline, end)| options.notify(&Notice::LeavesTimeline(timeline, end)));
        }
        let (read_from, whole_from) = survey.starting_point(&anchor);
        let incomplete = survey.incomplete().map(|needed| needed.xid).collect();
        let awaited = survey.awaited();
        let since = match purpose {
            Purpose::Decode | Purpose::Recover | Purpose::Follow(_) | Purpose::Inspect => survey.first_change,
            Purpose::History => {
                survey.findings.barrier.map_or(anchor.lsn, |barrier| barrier.end.min(survey.first_change))
            }
        };
        if options.assume_catalog {
            survey.findings.barrier = None;
        }
        seed.learn(survey.findings, since);
        survey.foresight.journal.iter_mut().for_each(|journal| journal.start_at(read_from));
        survey.foresight.foregone.retain(|foregone| foregone.commit >= from);
        Ok(Some(Self {
            geometry: source.geometry(),
            timeline: source.history().timeline,
            from,
            to,
            read_from,
            images_from: anchor.redo,
            whole_from,
            first_change: survey.first_change,
            level: survey.level,
            incomplete,
            awaited,
            losses,
            foresight: survey.foresight,
        }))
    }
}

/// The range as LSNs. The start is `None` if it is to be the earliest possible.
pub(super) fn bounds(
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
pub(super) fn redo_point_before(source: &mut Source, pool: &Pool, lsn: Lsn) -> Result<Lsn, Error> {
    match Anchor::at(source, pool, lsn, Lsn(0)) {
        Err(Error::NoStartingPoint { lsn, .. }) => Ok(lsn),
        anchor => Ok(anchor?.lsn),
    }
}

/// A point from which both the range and the seed can be reached.
fn first_anchor(
    source: &mut Source,
    pool: &Pool,
    seed: &Seed,
    from: Option<Lsn>,
    options: &Options,
) -> Result<Anchor, Error> {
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
    Anchor::at(source, pool, if at_hand(seed.lsn) { start.min(seed.lsn) } else { start }, options.sound_from)
}

fn check_catalog(source: &Source, seed: &Seed, survey: &Survey) -> Result<(), CatalogError> {
    let wal_timeline = source.timeline_at(seed.lsn);
    if !source.history().holds(seed.timeline, seed.lsn) && !survey.leads_to_seed {
        return Err(CatalogError::OtherTimeline {
            origin: seed.origin.clone(),
            lsn: seed.lsn,
            timeline: seed.timeline,
            wal_timeline,
        });
    }
    let opaque = |Opaque { xid, commit, is_partial, .. }, remedy| {
        Err(CatalogError::Opaque { segment: source.segment_name(commit), lsn: commit, xid, is_partial, remedy })
    };
    match (survey.barrier_in_the_way(), survey.blind_spot_in_the_way()) {
        (Some(barrier), _) => {
            opaque(barrier, format!("supply earlier WAL or an older catalog, start after LSN {}", barrier.end))
        }
        (_, Some(blind_spot)) => opaque(blind_spot, "supply earlier WAL or a newer catalog".into()),
        _ => Ok(()),
    }
}
