//! Repeats the prescan until its start is early enough, and makes the plan of it.

use super::bounds::bounds;
use super::checkpoint::StartCheckpoint;
use super::prescan::{Prescan, Scope};
use super::result::{Plan, Purpose};
use crate::base::{Lsn, Pool};
use crate::catalog::{CatalogError, Opaque, Seed};
use crate::run::{Bound, Error, Notice, Options, Shortcut};
use crate::source::Source;
use crate::wal::{Feed, WalLevel};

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

    /// `None` if the seed may show a commit that the log lacks, and has to be taken again.
    pub fn try_make(
        source: &mut Source,
        pool: &Pool,
        seed: &mut Seed,
        options: &Options,
        purpose: Purpose,
    ) -> Result<Option<Self>, Error> {
        rewind_to_fork(source, pool, seed, options)?;
        let mut losses = Vec::new();
        let (given, to) = bounds(source, pool, options, &mut losses)?;
        let mut start = first_checkpoint(source, pool, seed, given, options)?;
        let mut from = given.or(start.redo.filter(|_| purpose == Purpose::Recover)).unwrap_or(start.lsn).min(to);
        let mut prescan = loop {
            let mut prescan = Prescan::run(source, pool, seed, options, &Scope { start, from, to, purpose })?;
            let needs_pages = options.old_rows || options.condition.is_some() || prescan.level != WalLevel::Logical;
            let pages_from = start.redo.filter(|_| given.is_none() && needs_pages && purpose != Purpose::Inspect);
            if prescan.may_lack_commit {
                return Ok(None);
            } else if prescan.findings.files != seed.files {
                // A catalog was rewritten, and its other files have to be watched too.
                seed.files = prescan.findings.files;
                source.cache.iter_mut().for_each(|cache| cache.keep(seed.files.to_keep()));
            } else if let Some(earlier) = prescan
                .too_early()
                .map(|xid| StartCheckpoint::before(source, pool, &start, xid, options.sound_from))
                .transpose()?
                .flatten()
            {
                start = earlier;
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
        let (read_from, whole_from) = prescan.starting_point(&start);
        let incomplete = prescan.incomplete().map(|needed| needed.xid).collect();
        let awaited = prescan.awaited();
        let since = match purpose {
            Purpose::Decode | Purpose::Recover | Purpose::Follow(_) | Purpose::Inspect => prescan.first_change,
            Purpose::History => {
                prescan.findings.opaque_in_seed.map_or(start.lsn, |opaque| opaque.end.min(prescan.first_change))
            }
        };
        if options.assume_catalog {
            prescan.findings.opaque_in_seed = None;
        }
        seed.learn(prescan.findings, since);
        let foresight = &mut prescan.foresight;
        foresight
            .shortcuts
            .add(Shortcut::Journal, foresight.journal.as_mut().map_or(0, |journal| journal.start_at(read_from)));
        foresight.known_commits.retain(|known| known.commit >= from);
        Ok(Some(Self {
            from,
            to,
            read_from,
            images_from: start.redo,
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

/// Carries a seed across a failover: back along the new primary's branch to the fork, from where the old primary's
/// branch can be followed. Does nothing unless `source` is a branch that was left behind, and the seed is of another.
fn rewind_to_fork(source: &mut Source, pool: &Pool, seed: &mut Seed, options: &Options) -> Result<(), Error> {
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
