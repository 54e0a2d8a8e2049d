//! Turns the repositories that the options name into the one backup that a command needs.
//!
//! Invariant: a backup is chosen only if it lies on the history of the WAL, and that WAL goes back to its start.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::base::{Lsn, Pool, Xid};
use crate::plan::{bounds, commit, moment};
use crate::run::options::Opened;
use crate::run::{Bound, Error, Loss, Notice, Options, Report, inputs};
use crate::source::{DataDir, Landmark, Listed, Request, Several, Shelf, Source, SourceError};
use crate::wal::Feed;

/// What a command is after.
#[derive(Clone, Copy)]
pub(super) enum Need {
    /// The records alone, with names if a catalog was given.
    Records,
    /// The changes from [`Options::from`] on.
    Changes,
    /// The rows at [`Options::to`], or before this transaction.
    Rows(Option<Xid>),
}

/// The backups of one cluster that its WAL leads on from, oldest first.
struct Usable {
    path: PathBuf,
    backups: Vec<Listed>,
    source: Source,
}

/// Leaves `backup` and `pgdata` naming one directory each, and gives those that are needed and not named a backup.
/// Returns the moment of [`Need::Rows`], if it had to be found for that.
pub(super) fn settle(options: &mut Options, need: Need) -> Result<Option<Lsn>, Error> {
    if options.opened.is_settled {
        return Ok(None);
    }
    options.opened = Opened { is_settled: true, ..Opened::default() };
    options.check_places()?;
    if options.backup.is_none() {
        options.backup = options.increments.pop();
    }
    let lacks_catalog = options.server.is_none() && options.catalog.is_none() && options.pgdata.is_none();
    let lacks_catalog = lacks_catalog && !matches!(need, Need::Records);
    let mut choice = Choice { options, need, landmark: None, moment: None };
    if let Some(path) = choice.options.pgdata.take() {
        let shelf = choice.shelf(|request| Shelf::open(&path, &[], request).map(Some))?;
        choice.options.pgdata = choice.take(shelf, Some(&path), false)?;
    }
    if let Some(path) = choice.options.backup.take() {
        let more = choice.options.increments.clone();
        let shelf = choice.shelf(|request| Shelf::open(&path, &more, request).map(Some))?;
        let for_catalog = shelf.clone().filter(|_| lacks_catalog && matches!(need, Need::Changes));
        choice.options.backup = choice.take(shelf, Some(&path), true)?;
        if lacks_catalog {
            // The pages of a range need an early backup, which may be older than the database.
            choice.options.pgdata = choice.take(for_catalog, Some(&path), false)?.or(choice.options.backup.clone());
        }
    } else if matches!(need, Need::Rows(_)) && choice.options.catalog.is_some() && choice.options.pgdata.is_none() {
        let shelf = choice.shelf(in_archive)?;
        choice.options.backup = choice.take(shelf, None, true)?;
    } else if lacks_catalog {
        let shelf = choice.shelf(in_archive)?;
        choice.options.pgdata = choice.take(shelf, None, false)?;
    }
    Ok(choice.moment)
}

fn in_archive(request: &Request<'_>) -> Result<Option<Shelf>, SourceError> {
    Ok(Several::of_archive(request)?.map(Shelf::Several))
}

/// The same options with a backup from the repository that is their WAL, if they name none: the newest that ended by
/// `lsn`, or else if `takes_later` the oldest.
pub(super) fn with_backup(
    options: &Options,
    landmark: Landmark,
    lsn: Lsn,
    takes_later: bool,
) -> Result<Option<Options>, Error> {
    let request = Request { landmark: Some(landmark), ..inputs::files(options) };
    let Some(several) = options.backup.is_none().then(|| Several::of_archive(&request)).transpose()?.flatten() else {
        return Ok(None);
    };
    let usable = Usable::of(several, options, Some(landmark))?;
    let Some(backup) = usable.choose(lsn, takes_later) else {
        return Ok(None);
    };
    let mut options = options.clone();
    options.backup = Some(open(&mut options, backup)?);
    Ok(Some(options))
}

/// From where a backup would make up for what a run has lost.
pub(super) fn needed_from(report: &Report) -> Option<Lsn> {
    let start = |loss: &Loss| match *loss {
        Loss::VanishedRows { lsn, .. } => Some(lsn),
        Loss::Rows { .. } | Loss::OldRows { .. } | Loss::Values { .. } | Loss::Untested { .. } => Some(report.from),
        _ => None,
    };
    report.losses.iter().filter_map(start).min()
}

fn open(options: &mut Options, backup: &Listed) -> Result<PathBuf, Error> {
    if options.opened.directories.iter().any(|(known, _)| *known == backup.path()) {
        return Ok(backup.path());
    }
    options.notify(&Notice::Backup { name: backup.name.clone(), end: backup.span.end, time: backup.end_time });
    let directory = Arc::new(backup.open(&inputs::files(options))?);
    Ok(remember(options, &backup.path(), directory))
}

fn remember(options: &mut Options, path: &Path, directory: Arc<DataDir>) -> PathBuf {
    options.opened.directories.push((path.into(), directory));
    path.into()
}

struct Choice<'a> {
    options: &'a mut Options,
    need: Need,
    /// Of the catalog, once it has been asked.
    landmark: Option<Landmark>,
    moment: Option<Lsn>,
}

impl Choice<'_> {
    /// The catalog is asked which cluster is meant only if there is a choice, since that takes a moment.
    fn shelf(
        &mut self,
        open: impl Fn(&Request<'_>) -> Result<Option<Shelf>, SourceError>,
    ) -> Result<Option<Shelf>, Error> {
        let options = &*self.options;
        let first = open(&Request { landmark: self.landmark, ..inputs::files(options) });
        let has_catalog = options.server.is_some() || options.catalog.is_some() || options.pgdata.is_some();
        let is_unclear = matches!(first, Err(SourceError::Stanzas { .. }));
        if self.landmark.is_none() && has_catalog && (is_unclear || matches!(first, Ok(Some(Shelf::Several(_))))) {
            self.landmark = Some(inputs::seed(options)?.landmark());
        } else if self.landmark.is_none() && is_unclear {
            let source = inputs::files(options).has_files().then(|| inputs::source(options).ok()).flatten();
            self.landmark =
                source.map(|source| Landmark::new(source.geometry(), source.history().timeline, source.upper_bound()));
        }
        match self.landmark.filter(|_| is_unclear) {
            Some(landmark) => Ok(open(&Request { landmark: Some(landmark), ..inputs::files(options) })?),
            None => Ok(first?),
        }
    }

    /// `is_for_pages` unless only its catalog is wanted.
    fn take(
        &mut self,
        shelf: Option<Shelf>,
        path: Option<&Path>,
        is_for_pages: bool,
    ) -> Result<Option<PathBuf>, Error> {
        let (has_files, options) = (inputs::files(self.options).has_files(), &mut *self.options);
        let several = match shelf {
            None => return Ok(None),
            Some(Shelf::One(directory)) => {
                options.wal.extend((!has_files && directory.is_in_repository()).then(|| directory.wal().into()));
                return Ok(path.map(|path| remember(options, path, directory)));
            }
            Some(Shelf::Several(several)) => several,
        };
        if !has_files {
            // Increments have only their own WAL, which says nothing of the time between them.
            match several.backups.last().filter(|_| !options.increments.is_empty()) {
                Some(newest) if options.server.is_none() => return open(options, newest).map(Some),
                Some(_) => {}
                None => options.wal.clone_from(&several.archive),
            }
        }
        let (mut usable, pool) = (Usable::of(several, options, self.landmark)?, Pool::new(options.threads()));
        let end = usable.source.upper_bound();
        let resolve = |source: &mut Source, bound: Option<Bound>| {
            let at = Options { from: None, to: bound, ..options.clone() };
            bound.map(|_| bounds(source, &pool, &at, &mut Vec::new()).map(|(_, lsn)| lsn)).transpose()
        };
        let lsn = match (self.need, options.from) {
            (Need::Rows(_), _) if let Some(moment) = self.moment => moment,
            (Need::Rows(None), _) => {
                self.moment = options.to.map(|_| moment(&mut usable.source, &pool, options)).transpose()?;
                self.moment.unwrap_or(end)
            }
            (Need::Rows(Some(xid)), _) => {
                self.moment = usable.commit_of(xid, &pool)?.filter(|_| options.to.is_none());
                self.moment.unwrap_or(Lsn(0))
            }
            (_, Some(Bound::Lsn(lsn))) => lsn,
            (_, Some(time)) => resolve(&mut usable.source, Some(time))?.unwrap_or_default(),
            (_, None) if is_for_pages => Lsn(0),
            // It is the likeliest to have the database, and the catalog can be taken back from there.
            (_, None) => resolve(&mut usable.source, options.to)?.unwrap_or(end),
        };
        let is_exact = matches!(self.need, Need::Rows(_)) && (self.moment.is_some() || lsn == end);
        match usable.choose(lsn.min(end), !is_exact) {
            Some(backup) => open(options, backup).map(Some),
            None => Err(usable.none_by(lsn)),
        }
    }
}

impl Usable {
    fn of(
        Several { path, mut backups, .. }: Several,
        options: &Options,
        landmark: Option<Landmark>,
    ) -> Result<Self, Error> {
        let Some(newest) = backups.last().map(Listed::landmark) else {
            let remedy = "name a server with -d or a saved catalog with --catalog, or take a backup";
            return Err(Error::UnfitBackup { path, cause: "the repository lists no finished backup".into(), remedy });
        };
        let source = inputs::source_of(options, landmark.or(Some(newest)))?;
        let count = backups.len();
        backups.retain(|backup| backup.leads_into(&source));
        if backups.is_empty() {
            let cause = format!(
                "none of its {count} backups is of this cluster, on the history of timeline {}, and within the WAL at hand",
                source.history().timeline
            );
            let remedy =
                "name the archive too, or choose another --timeline; `walrow verify` shows what each backup covers";
            return Err(Error::UnfitBackup { path, cause, remedy });
        }
        Ok(Self { path, backups, source })
    }

    /// The newest that ended by `lsn`, or else if `takes_later` the oldest.
    fn choose(&self, lsn: Lsn, takes_later: bool) -> Option<&Listed> {
        self.backups.iter().rfind(|backup| backup.span.end <= lsn).or(self.backups.first().filter(|_| takes_later))
    }

    fn none_by(&self, lsn: Lsn) -> Error {
        let oldest = self.backups.first().map(|it| format!("; the oldest, {}, ended at LSN {}", it.name, it.span.end));
        let cause = format!("no backup in it ended before the moment, LSN {lsn}{}", oldest.unwrap_or_default());
        Error::UnfitBackup { path: self.path.clone(), cause, remedy: "give a later moment, or an earlier backup" }
    }

    /// It searches from the newest backup back, since accidents are mostly recent.
    fn commit_of(&mut self, xid: Xid, pool: &Pool) -> Result<Option<Lsn>, Error> {
        let mut until = Lsn::MAX;
        for start in self.backups.iter().rev().map(|backup| backup.span.start) {
            if let (Some(lsn), _) = commit::find(&mut self.source, pool, xid, start..until)? {
                return Ok(Some(lsn));
            }
            until = until.min(start);
        }
        Ok(None)
    }
}
