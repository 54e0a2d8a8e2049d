//! Opens the WAL and the catalog that the options name, and checks that they belong together.

use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use super::{Bound, Error, Options, Shortcut};
use crate::base::{Lsn, Pool};
use crate::catalog::{CatalogError, Fetched, Files, Seed};
use crate::pgwire::ConnInfo;
use crate::source::{Cache, DataDir, Landmark, Request, Source, open_directory};
use crate::storage::Backup;
use crate::types::{Encoding, Session};
use crate::wal::{Feed, Geometry};

pub(crate) struct Inputs {
    pub source: Source,
    pub seed: Seed,
    pub session: Arc<Session>,
}

/// The rows that are on their way to a seed.
#[derive(Default)]
pub(crate) struct LateRows {
    fetching: Option<JoinHandle<Result<Fetched, CatalogError>>>,
    /// Whether there are or were any.
    pub is_early: bool,
}

impl LateRows {
    pub fn complete(&mut self, seed: &mut Seed) -> Result<(), Error> {
        if let Some(fetching) = self.fetching.take() {
            seed.complete(fetching.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        Ok(())
    }
}

impl Inputs {
    pub fn open(options: &Options) -> Result<Self, Error> {
        Self::with_seed(options, seed(options)?)
    }

    /// The same, but that a server sends most of the seed's rows while the caller plans, and they may show commits that
    /// are not on disk yet.
    pub fn open_early(options: &Options) -> Result<(Self, LateRows), Error> {
        // Salvage and the way back to a fork copy or change the seed's rows as they plan.
        let is_early = options.takes(Shortcut::EarlySeed) && !options.skip_damage && !options.diverged;
        let Some(server) = seed_server(options).filter(|_| is_early) else {
            return Ok((Self::open(options)?, LateRows::default()));
        };
        let (mut seed, rows) = Seed::outline_from_server(&server)?;
        let fetching = thread::Builder::new().name("walrow catalog".into()).spawn(|| rows.fetch());
        let mut late_rows = LateRows { fetching: Some(fetching.map_err(Error::Thread)?), is_early };
        if options.threads() == 1 {
            late_rows.complete(&mut seed)?;
        }
        Ok((Self::with_seed(options, seed)?, late_rows))
    }

    /// For a caller that shows no rows, and can bear a table's name from a commit that is not on disk yet.
    pub fn open_for_names(options: &Options) -> Result<Self, Error> {
        let (mut inputs, mut late_rows) = Self::open_early(options)?;
        late_rows.complete(&mut inputs.seed)?;
        inputs.seed.may_see_unflushed = false;
        Ok(inputs)
    }

    /// The seed comes first, so that the WAL that is listed reaches it.
    fn with_seed(options: &Options, seed: Seed) -> Result<Self, Error> {
        let source = source_of(options, Some(seed.landmark()))?;
        check_cluster(&source, &seed)?;
        let session = session(&seed, options)?;
        Ok(Self { source, seed, session })
    }
}

pub(crate) fn session(seed: &Seed, options: &Options) -> Result<Arc<Session>, Error> {
    let encoding = seed.database_row().and_then(|database| Encoding::from_id(database.encoding));
    let what = "the database's encoding is unknown";
    let encoding = encoding.ok_or_else(|| CatalogError::Unreadable { origin: seed.origin.clone(), what })?;
    let mut session = Session::new(seed.major, encoding, &options.settings, &options.printers)?;
    session.database = seed.database;
    session.database_name = seed.database_row().map(|database| database.datname.to_vec()).unwrap_or_default();
    Ok(Arc::new(session))
}

pub(crate) fn source(options: &Options) -> Result<Source, Error> {
    source_of(options, None)
}

pub(crate) fn source_of(options: &Options, landmark: Option<Landmark>) -> Result<Source, Error> {
    options.check_places()?;
    let own = options.pgdata.as_deref().filter(|_| !files(options).has_files());
    let wal =
        own.map(|own| directory(options, own)).transpose()?.map_or(options.wal.clone(), |own| vec![own.wal().into()]);
    let (server, timeline, diverged) = (options.server.as_ref(), options.timeline, options.diverged);
    let request = Request { places: &wal, server, timeline, diverged, landmark, ..files(options) };
    if wal.is_empty() && options.diverged {
        return Err(Error::Usage("--diverged needs the old primary's WAL: name its pg_wal folder".into()));
    }
    if !request.has_files() && options.server.is_none() {
        return Err(Error::Usage(
            "no WAL was given: name the pg_wal folder, an archive or segment files, or a server with -d".into(),
        ));
    }
    Ok(Source::open(&request)?)
}

/// The WAL files that were named, on their newest timeline.
pub(crate) fn files(options: &Options) -> Request<'_> {
    Request {
        places: &options.wal,
        restore_command: options.restore_command.as_deref(),
        restored: &options.opened.restored,
        server: None,
        timeline: None,
        diverged: false,
        landmark: None,
        from: options.from.and_then(|from| if let Bound::Lsn(lsn) = from { Some(lsn) } else { None }),
        stanza: options.stanza.as_deref(),
        passphrase_file: options.passphrase_file.as_deref(),
        passphrase: &options.opened.passphrase,
        is_hurried: false,
        temp_dir: &options.temp_dir,
        s3_endpoint: options.s3_endpoint.as_deref(),
    }
}

/// The data directory or backup at `path`.
pub(crate) fn directory(options: &Options, path: &Path) -> Result<Arc<DataDir>, Error> {
    match options.opened.directories.iter().find(|(known, _)| known == path) {
        Some((_, directory)) => Ok(Arc::clone(directory)),
        None => Ok(open_directory(path, &files(options))?),
    }
}

/// The backup at `path`, from which the WAL at hand has to lead to `read_from`.
pub(crate) fn backup(options: &Options, path: &Path, source: &Source, read_from: Lsn) -> Result<Backup, Error> {
    Ok(Backup::open(directory(options, path)?, source, read_from)?)
}

/// The server that the seed is to come from.
pub(crate) fn seed_server(options: &Options) -> Option<ConnInfo> {
    let server = options.server.as_ref().filter(|_| options.catalog.is_none() && options.pgdata.is_none())?;
    Some(server.with_database(options.database.as_deref()))
}

pub(crate) fn seed(options: &Options) -> Result<Seed, Error> {
    options.check_places()?;
    let seed = match (&options.catalog, &options.pgdata, seed_server(options)) {
        (Some(path), ..) => Seed::load(path)?,
        (None, Some(path), _) => {
            let (directory, pool) = (directory(options, path)?, Pool::new(options.threads()));
            Seed::from_pgdata(directory, options.database.as_deref(), &files(options), &pool)?
        }
        (None, None, Some(server)) => Seed::from_server(&server, "")?,
        (None, None, None) => {
            return Err(Error::Usage(
                "no catalog was given: name a server with -d, a data directory with --pgdata, or a saved catalog with --catalog".into(),
            ));
        }
    };
    match (&options.database, seed.database_row()) {
        (Some(wanted), Some(found)) if wanted.as_bytes() != &*found.datname => {
            let (found, wanted) = (found.datname.to_string(), wanted.clone());
            Err(CatalogError::OtherDatabase { found, wanted, origin: seed.origin }.into())
        }
        _ => Ok(seed),
    }
}

pub(crate) fn check_cluster(source: &Source, seed: &Seed) -> Result<(), CatalogError> {
    let (Geometry { major: wal_major, system_id: wal_id, .. }, major, id) =
        (source.geometry(), seed.major, seed.system_id);
    if (wal_id, wal_major) == (id, major) {
        return Ok(());
    }
    let lsn = source.segment_from(Lsn(0)).unwrap_or_default();
    let (segment, origin) = (source.segment_name(lsn), seed.origin.clone());
    Err(CatalogError::OtherCluster { segment, lsn, wal_major, wal_id, origin, major, id })
}

/// `is_eager` is whether to make summaries even of segments that are cheap to read.
pub(crate) fn cache(options: &Options, is_eager: bool, files: &Files) -> Option<Cache> {
    Some(Cache::new(options.usable_cache()?, is_eager, files.to_keep()))
}
