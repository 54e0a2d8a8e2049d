//! What a server's accident could be undone with today, and what to change. docs/doctor.md describes it.
//!
//! ```text
//! the server's settings ─> facts ─┐
//! its WAL and its archive ─> span ─┴─> checks ─> print
//! ```
//!
//! Invariant: nothing is written to the server, and no transaction id is taken.

mod checks;
mod facts;
mod print;
mod span;

use std::io::Write;

use checks::Verdict;
use facts::Facts;
use span::Span;

use crate::catalog::Seed;
use crate::pgwire::Replication;
use crate::run::{Error, Loss, Options, inputs};
use crate::source::{Landmark, Listed, Request, Several, SourceError};

/// How [`doctor`] prints.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct DoctorOptions {
    /// One JSON object, in place of text for people.
    pub json: bool,
}

/// All that was found out.
struct Examination {
    facts: Facts,
    /// Why the role cannot read the catalog, and why it cannot stream WAL.
    catalog_error: Option<String>,
    stream_error: Option<String>,
    /// `None` if there is no WAL to read.
    span: Option<Span>,
    /// Those that the WAL leads on from, oldest first. `None` unless a repository was named.
    backups: Option<Vec<Listed>>,
}

impl Examination {
    fn make(options: &Options) -> Result<Self, Error> {
        let no_server = || Error::Usage("no server was given: name one with -d".into());
        let server = options.server.as_ref().ok_or_else(no_server)?.with_database(options.database.as_deref());
        let facts = Facts::fetch(&server).map_err(SourceError::from)?;
        let (seed, stream_error) = (Seed::from_server(&server, ""), Replication::open(&server).err());
        let (mut span, mut backups) = (None, None);
        if stream_error.is_none() || inputs::files(options).has_files() {
            let landmark: Option<Landmark> = seed.as_ref().ok().map(Seed::landmark);
            let mut source = inputs::source_of(options, landmark)?;
            if let Ok(seed) = &seed {
                inputs::check_cluster(&source, seed)?;
            }
            let with_server = if inputs::files(options).has_files() { source.onward() } else { None };
            let source = match with_server {
                Some(both) => both,
                None => &mut source,
            };
            let found = span.insert(Span::read(source, options)?);
            let is_usable = |backup: &Listed| backup.leads_into(source) && backup.span.start >= found.unbroken_from;
            let repository = Several::of_archive(&Request { landmark, ..inputs::files(options) })?;
            backups = repository.map(|repository| repository.backups.into_iter().filter(is_usable).collect());
        }
        let (catalog_error, stream_error) =
            (seed.err().map(|it| it.to_string()), stream_error.map(|it| it.to_string()));
        Ok(Self { facts, catalog_error, stream_error, span, backups })
    }
}

/// Prints how far back the changes on [`Options::server`] can be undone now, and which of its settings and of the
/// role's rights to change. It reads the server's WAL, and the archive in [`Options::wal`] if there is one.
///
/// Returns a [`Loss::Problems`] if something would keep an accident from being undone.
///
/// # Errors
/// If the server cannot be reached, or the archive cannot be listed.
pub fn doctor(options: &Options, doctor: &DoctorOptions, mut out: impl Write) -> Result<Vec<Loss>, Error> {
    let examination = Examination::make(options)?;
    let checks = checks::all(&examination);
    let print = if doctor.json { print::json } else { print::text };
    print(&examination, &checks, &mut out).and_then(|()| out.flush()).map_err(Error::Output)?;
    let count = checks.iter().filter(|check| check.verdict == Verdict::Problem).count();
    Ok(Vec::from_iter((count > 0).then_some(Loss::Problems { count })))
}
