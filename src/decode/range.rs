//! A range is a run of the driver that ends. It also has what a live run lacks: a backup, and the WAL before it.

use super::describe::Describer;
use super::driver::{Driver, Job, may_be_toast};
use super::earlier::Earlier;
use super::notes::{Notes, database_name};
use super::past::redo;
use super::tables::never_selected;
use crate::base::{Lsn, Xid, drop_elsewhere};
use crate::catalog::{Seed, SharedStore, View};
use crate::plan::{Focus, Plan};
use crate::run::observer::Progress;
use crate::run::report::Fate;
use crate::run::{Error, Notice, Phase, Report, Shortcut, inputs};
use crate::source::{Landmark, Source};
use crate::wal::Feed;

/// The WAL between reports of progress.
const STRIDE: u64 = 4 << 20;

pub(crate) fn decode_range(mut job: Job<'_>, source: &mut Source, plan: Plan, seed: Seed) -> Result<Report, Error> {
    let Job { options, pool, .. } = job;
    let Plan { from, to, read_from, first_change, whole_from, images_from, .. } = plan;
    let backup = options.backup.as_ref().filter(|_| !job.request.takes_bare_rows() || options.condition.is_some());
    let backup = backup.map(|path| inputs::backup(options, path, source, read_from)).transpose()?;
    job.request.vanished_rows |= options.old_rows && backup.is_some();
    let first_new = job.request.vanished_rows.then_some(whole_from);
    let focus = if job.request.counts_only { Focus::all() } else { Focus::find(source, pool, options, read_from..to) };
    // The values that the focus leaves out are as good as earlier ones.
    let unread = if focus.files.is_some() { focus.span.end } else { focus.span.start.max(read_from) };
    let earlier = match options.backup {
        Some(_) => Earlier::Unavailable,
        None => Earlier::new(Landmark::new(source.geometry(), source.history().timeline, unread), options),
    };
    // A server's catalog was taken just now, so its history covers the range too.
    let is_covered = !seed.has_gap() && (options.catalog.is_none() && options.pgdata.is_none() || seed.lsn >= to);
    let may_skip = is_covered && !options.tables.is_empty() && options.takes(Shortcut::LeftOutPages);
    let (moved, known_until) = (may_skip.then(|| seed.moved_relations()).flatten(), seed.lsn);
    let journal = plan.foresight.journal.as_ref().filter(|_| may_skip);
    let mut skipped = journal.map(|journal| never_selected(&seed, journal, options, &job.session)).unwrap_or_default();

    let latest = options.hides_columns().then(|| SharedStore::new(seed.clone(), Lsn::MAX));
    let mut driver = Driver::with_earlier(job, plan, seed, earlier);
    if let Some(latest) = latest {
        // A column is hidden by the name that it has now, too.
        let Describer { hiding, session, .. } = &driver.dispatcher.transactions.replay.tables.describer;
        let (first, latest) = (driver.state.catalog.store().read(), latest.read());
        let views = [&first, &latest].map(|store| View::new(store, Xid::INVALID, Lsn::MAX));
        views.iter().for_each(|view| hiding.learn(view, session));
        hiding.check(&views[1], session)?.into_iter().for_each(|warning| driver.scope.request.warnings.add(warning));
    }
    driver.state.pages.start_with(backup, first_new);
    skipped.extend(
        moved.iter().flat_map(|moved| driver.dispatcher.transactions.replay.tables.left_out(moved, first_change)),
    );
    if driver.scope.needs_pages(driver.state.level) {
        driver.dispatcher.shortcuts.add(Shortcut::LeftOutPages, skipped.len());
    }
    driver.narrow(focus, (skipped, known_until));
    if let Some(start) = driver.state.pages.backup_start().filter(|&start| start < read_from) {
        let (is_wanted, store) = (driver.wanted_pages(), driver.state.catalog.store());
        let means = (&mut *source, pool, options, Phase::Planning);
        redo(&mut driver.state.pages, is_wanted, start..read_from, means, |pages, window, _| {
            pages.settle(|file, xid| may_be_toast(file, &View::new(&store.read(), xid, window.span().end)));
            Ok(())
        })?;
    }

    let mut progress = Progress::new(options, Phase::Decoding, read_from..to.min(source.upper_bound()));
    let mut reader = driver.reader(source, read_from, to);
    let mut read = || {
        progress.at(read_from);
        while driver.advance(&mut reader, Lsn(driver.position().0.saturating_add(STRIDE)), |_| Ok(true))? {
            progress.at(driver.position());
            options.check_cancelled()?;
        }
        let needed = driver.dispatcher.transactions.eager.awaited().map_or(from, |commit| Lsn(commit.0 + 1));
        Ok(reader.require(if to == Lsn::MAX { needed } else { to })?)
    };
    let read = read();
    driver.finish(read)?;
    let end = reader.position().min(to);
    Ok(Report { from, to: end.max(from), images_from, ..report(driver, end)? })
}

fn report(mut driver: Driver<'_>, end: Lsn) -> Result<Report, Error> {
    let tables = &driver.dispatcher.transactions.replay.tables;
    let Describer { filter, session, .. } = &tables.describer;
    filter.check_matched(&View::new(&tables.store.read(), Xid::INVALID, end), session)?;
    driver.dispatcher.warn_of_access_methods(end);
    let (stats, losses) = (driver.stats(end), driver.losses());
    let Driver { scope, state, mut dispatcher, .. } = driver;
    let Notes { mut warnings, mut fates, elsewhere, commit_times, .. } = std::mem::take(&mut dispatcher.notes);
    for &xid in scope.options.xids.iter().filter(|&&xid| dispatcher.transactions.buffer.find(xid).is_some()) {
        fates.entry(xid).or_insert(Fate::Open);
    }
    for xid in scope.options.excluded_xids.iter().filter(|xid| fates.get(xid) != Some(&Fate::InRange)) {
        let warning = format!("--exclude-xid {xid} leaves nothing out: no such transaction commits in the range");
        scope.options.notify(&Notice::Warning(warning.clone()));
        warnings.push(warning);
    }
    let mut elsewhere: Vec<_> =
        elsewhere.into_iter().map(|(oid, count)| (database_name(oid, state.catalog.store()), count)).collect();
    elsewhere.sort();
    warnings.extend(scope.request.warnings.sorted());
    let cache = dispatcher.transactions.replay.tables.take_cache();
    drop(dispatcher);
    drop_elsewhere((state, cache));
    Ok(Report { fates, elsewhere, commit_times, warnings, losses, stats, ..Report::default() })
}
