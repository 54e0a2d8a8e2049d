//! Tables as they were at one moment. docs/export.md describes it.
//!
//! ```text
//! moment ─> road: the catalog then, a choice of tables, and their rows forward or backward ─> print
//! ```

mod choice;
#[cfg(feature = "arrow")]
mod columns;
mod later;
mod moment;
mod print;
mod road;

use std::fs::DirBuilder;
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use choice::Chosen;
use road::{Arrival, Origin, Road};

use super::backups::{self, Need};
use crate::base::{Lsn, Pool, Xid, naming, with_deep_stack};
use crate::catalog::{Class, View};
use crate::decode::PastTables;
use crate::expr::RowCondition;
use crate::format::ExportFormat;
use crate::format::sql::definition::TableName;
use crate::plan::{self, Present};
use crate::run::inputs::{self, Inputs};
use crate::run::{Error, Options, Report, TablePattern};
use crate::snapshot::Snapshot;
use crate::types::Session;

/// How often a snapshot is taken, if DDL overtakes it or a commit is slow to show.
const ATTEMPTS: u32 = 8;

/// How an [`Export`] is made. Its moment is [`Options::to`], by default the end of the WAL.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ExportOptions {
    /// The format.
    pub format: ExportFormat,
    /// The moment just before this transaction committed, in place of [`Options::to`].
    pub before_xid: Option<Xid>,
    /// With [`ExportFormat::Sql`] and one table, the name to make it under, as SQL has it. Its schema is by default the
    /// table's.
    pub into: Option<String>,
}

/// The tables of [`Options::tables`], or else all, with the rows that were committed before one moment.
///
/// Their rows come from [`Options::backup`], or else from [`Options::pgdata`], or else from [`Options::server`], or else
/// from a backup in the repository that is [`Options::wal`].
pub struct Export {
    options: Options,
    format: ExportFormat,
    copy: Option<TableName>,
    condition: Option<Arc<RowCondition>>,
    session: Arc<Session>,
    pool: Arc<Pool>,
    past: PastTables,
    origin: Origin,
    tables: Vec<Chosen>,
    report: Report,
}

impl Export {
    /// Finds the moment and the tables, and applies the WAL to them.
    ///
    /// # Errors
    /// If neither the backup nor the present rows can be brought to the moment with the WAL at hand, or a pattern
    /// matches no table.
    pub fn open(options: Options, export: &ExportOptions) -> Result<Self, Error> {
        with_deep_stack(|| Self::prepare(options, export)).map_err(Error::Thread)?
    }

    fn prepare(mut options: Options, export: &ExportOptions) -> Result<Self, Error> {
        options.refuse_shaping("export")?;
        if export.into.is_some() && export.format != ExportFormat::Sql {
            return Err(Error::Usage("--into names the table that a script makes; give -f sql too".into()));
        } else if !options.xids.is_empty() || !options.excluded_xids.is_empty() {
            return Err(Error::Usage("export takes a moment, and no choice of transactions".into()));
        }
        options.from = None;
        let found = backups::settle(&mut options, Need::Rows(export.before_xid))?;
        let path = options.backup.clone().or(options.pgdata.clone());
        if path.is_none() && (options.catalog.is_some() || options.server.is_none()) {
            let sources = "a repository, a server with -d and no --catalog, a base backup with --backup, or a data \
                           directory with --pgdata";
            return Err(Error::Usage(format!("export needs the tables' rows: name {sources}")));
        }
        let (pool, Inputs { mut source, seed, session: asked }) =
            (Arc::new(Pool::new(options.threads())), Inputs::open(&options)?);
        let session = match export.format {
            ExportFormat::Sql => Arc::new(asked.portable()?),
            ExportFormat::Csv => asked.with_old_defaults(false)?.map_or(asked, Arc::new),
            _ => asked,
        };
        source.cache = inputs::cache(&options, true, &seed.files);
        let backup =
            path.map(|path| inputs::backup(&options, &path, &source, Lsn(0)).map(|it| (path, it))).transpose()?;
        let ends = (backup.as_ref().map(|(_, backup)| backup.redo_point()), seed.lsn);
        let moment = found.map_or_else(|| moment::find(&mut source, &pool, &options, export.before_xid, ends), Ok)?;
        let mut report = Report { from: moment, to: moment, ..Report::default() };
        if export.before_xid.is_none() {
            plan::explain(&mut source, &pool, &options, Present::of(&seed, &options), &mut report);
        }
        let road = Road { options: &options, pool: &pool, session: &session, moment };
        let Arrival { past, origin, tables, losses } = match backup {
            Some(backup) => road.by_pages(backup, &mut source, seed)?,
            None => match Self::from_server(road) {
                Ok(arrival) if arrival.losses.is_empty() => arrival,
                Err(error) if !matches!(error, Error::NoWayBack { .. }) => return Err(error),
                short => match backups::with_backup(&options, seed.landmark(), moment, false)? {
                    Some(ref options @ Options { backup: Some(ref path), .. }) => {
                        let backup = inputs::backup(options, path, &source, Lsn(0))?;
                        Road { options, ..road }.by_pages((path.clone(), backup), &mut source, seed)?
                    }
                    _ => short?,
                },
            },
        };
        report.losses.extend(losses);
        let (format, condition) = (export.format, options.row_condition(None, &session));
        let mut this = Self { options, format, copy: None, condition, session, pool, past, origin, tables, report };
        this.copy = export.into.as_deref().map(|name| this.name_of_copy(name)).transpose()?;
        this.tables.iter().try_for_each(|table| this.check_condition(table))?;
        Ok(this)
    }

    /// The snapshot is taken after the moment was found, so that it is later.
    fn from_server(road: Road<'_>) -> Result<Arrival, Error> {
        let Road { options, moment, .. } = road;
        for (server, attempt) in inputs::seed_server(options).iter().cycle().zip(0..ATTEMPTS) {
            std::thread::sleep(Duration::from_millis(20) * attempt * attempt);
            let (snapshot, seed) = Snapshot::take(server, options, moment)?;
            let mut source = inputs::source_of(options, Some(seed.landmark()))?;
            source.cache = inputs::cache(options, true, &seed.files);
            if let Some(arrival) = road.by_server(snapshot, &mut source, seed)? {
                return Ok(arrival);
            }
        }
        let what = format!(
            "no snapshot fits in {ATTEMPTS} tries: DDL keeps changing the tables, or a commit from before the moment waits \
             for a synchronous standby"
        );
        Err(Error::NoWayBack { what, other_remedy: Some("try again later") })
    }

    fn name_of_copy(&self, name: &str) -> Result<TableName, Error> {
        if self.tables.len() > 1 {
            return Err(Error::Usage(format!("--into names one table, and {} are chosen", self.tables.len())));
        }
        let unfit = |why: &str| Error::Usage(format!("--into {name}: {why}"));
        let pattern: TablePattern = name.parse().map_err(|why: String| unfit(&why))?;
        let (schema, table) = pattern.exact().ok_or_else(|| unfit("put a name with * or ? in double quotes"))?;
        let encoded =
            |name: &str| self.session.from_utf8(name).ok_or_else(|| unfit("the database's encoding cannot hold it"));
        let own_schema = || {
            let store = self.past.store();
            let store = store.read();
            let view = View::new(&store, Xid::INVALID, Lsn::MAX);
            Some(view.schema_name(view.get::<Class>(self.tables.first()?.oid)?.relnamespace)?.to_vec())
        };
        let schema = schema.as_deref().map(encoded).transpose()?.or_else(own_schema).unwrap_or_default();
        Ok([schema, encoded(&table)?])
    }

    /// Fails unless [`Self::write`] can take all the tables, which it can if there is at most one.
    ///
    /// # Errors
    /// [`Error::Usage`], which names some of them.
    pub fn check_single(&self) -> Result<(), Error> {
        match &self.tables[..] {
            [first, second, ..] => Err(Error::Usage(format!(
                "{} tables are chosen, among them {} and {}; choose one with --table, or name a folder, as in --output dump/",
                self.tables.len(),
                first.name,
                second.name
            ))),
            _ => Ok(()),
        }
    }

    /// Prints the one table. [`Report::to`] is the moment.
    ///
    /// # Errors
    /// If there are several, or a row cannot be printed.
    pub fn write(self, mut out: impl Write + Send) -> Result<Report, Error> {
        self.check_single()?;
        self.each_table(|export, table| export.print(table, &mut out))
    }

    /// Writes a file for each table, named `SCHEMA.TABLE.FORMAT`, which only its owner can read. It appears once it is
    /// whole, and takes the place of any of that name. Parquet has a folder `SCHEMA.TABLE` instead, with numbered files.
    ///
    /// # Errors
    /// If the folder cannot be written, or a row cannot be printed.
    pub fn write_folder(self, folder: &Path) -> Result<Report, Error> {
        self.options.check_destination(folder)?;
        #[cfg(feature = "arrow")]
        if self.format == ExportFormat::Parquet {
            return self.write_parquet_folder(folder);
        }
        let failed = |path: &Path, error| Error::Output(naming(path)(error));
        DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(|error| failed(folder, error))?;
        self.each_table(|export, table| {
            let path = folder.join(format!("{}.{}", table.file_stem, export.format));
            let mut file = tempfile::NamedTempFile::new_in(folder).map_err(|error| failed(folder, error))?;
            export.print(table, file.as_file_mut())?;
            file.persist(&path).map(drop).map_err(|error| failed(&path, error.error))
        })
    }

    fn each_table(
        mut self,
        mut each: impl FnMut(&mut Self, &Chosen) -> Result<(), Error> + Send,
    ) -> Result<Report, Error> {
        let all = move || {
            std::mem::take(&mut self.tables).iter().try_for_each(|table| each(&mut self, table))?;
            if let Origin::Pages(Some((directory, end))) = &self.origin {
                moment::check_is_last(directory, *end, &self.options, &self.pool)?;
            }
            Ok(self.report)
        };
        with_deep_stack(all).map_err(Error::Thread)?
    }
}
