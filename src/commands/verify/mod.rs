//! Whether an archive and its backups can be trusted. docs/verify.md describes it.
//!
//! ```text
//! archive ─> each timeline's sound stretches ─> for each backup, how far they lead on from it ─> print
//! ```

mod print;
mod spans;
mod stretches;

use std::io::Write;

use spans::Backups;
use stretches::Branch;

use crate::base::Pool;
use crate::run::{Error, Loss, Options, inputs};
use crate::source::{Branches, Request, Several, Shelf, SourceError};

/// How [`verify`] checks and prints.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct VerifyOptions {
    /// One JSON object, in place of text for people.
    pub json: bool,
    /// Of a backup, only its description is read, and not every file.
    pub skip_backup_files: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, derive_more::Display)]
#[display(rename_all = "lowercase")]
enum Kind {
    Hole,
    Damage,
    Foreign,
    Timeline,
    Backup,
}

#[derive(Default)]
struct Problems(Vec<(Kind, String)>);

impl Problems {
    /// Timelines share segments, and would name their faults twice.
    fn add(&mut self, kind: Kind, message: String) {
        if !self.0.iter().rev().take(1000).any(|(_, known)| *known == message) {
            self.0.push((kind, message));
        }
    }

    /// With its place and its cause. The remedy is for a run that has stopped.
    fn add_error(&mut self, kind: Kind, error: &dyn std::error::Error) {
        let text = error.to_string();
        self.add(kind, text.split("\nremedy: ").next().unwrap_or_default().replace("\ncause: ", "; "));
    }
}

/// Reads every record of [`Options::wal`] on each timeline, and every file of the backups in that repository and in
/// [`Options::backup`]. Prints what is wrong, and what can be recovered from each backup.
///
/// Returns a [`Loss::Problems`] unless all is whole.
///
/// # Errors
/// If there is no WAL, or it cannot be listed.
pub fn verify(options: &Options, verify: &VerifyOptions, mut out: impl Write) -> Result<Vec<Loss>, Error> {
    options.check_places()?;
    let (request, mut problems, mut backups) = (inputs::files(options), Problems::default(), Vec::new());
    if !request.has_files() {
        return Err(Error::Usage("no WAL was given: name an archive or a repository".into()));
    }
    let archives =
        request.places.chunks(1).filter_map(|places| Several::of_archive(&Request { places, ..request }).transpose());
    let named = options.backup.iter().map(|path| Shelf::open(path, &options.increments, &request)?.into_backups(path));
    for listed in archives.map(|archive| Ok(archive?.backups)).chain(named) {
        match listed {
            Ok(listed) => backups.extend(listed),
            Err(error) => problems.add_error(Kind::Backup, &error),
        }
    }
    let landmark = backups.last().map(|backup| backup.landmark()).filter(|_| request.places.is_empty());

    let (found, pool) = (Branches::open(&Request { landmark, ..request })?, Pool::new(options.threads()));
    for error in &found.problems {
        problems
            .add_error(if matches!(error, SourceError::Mixed { .. }) { Kind::Foreign } else { Kind::Timeline }, error);
    }
    let read =
        found.sources.into_iter().map(|(source, start)| Branch::read(source, start, &pool, options, &mut problems));
    let branches = read.collect::<Result<Vec<_>, _>>()?;
    let checked =
        Backups { branches: &branches, options, reads_files: !verify.skip_backup_files }.check(&backups, &mut problems);
    let print = if verify.json { print::json } else { print::text };
    print(&branches, &checked, &problems, &mut out).and_then(|()| out.flush()).map_err(Error::Output)?;
    Ok(Vec::from_iter(Some(problems.0.len()).filter(|&count| count > 0).map(|count| Loss::Problems { count })))
}
