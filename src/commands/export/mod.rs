//! Tables as they were at one moment. docs/export.md describes it.
//!
//! ```text
//! moment ─> plan: the catalog then ─> choice of tables ─> backup and log: their pages then ─> live rows ─> format
//! ```

mod choice;
mod moment;

use std::fs::DirBuilder;
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use choice::Chosen;

use crate::base::{Lsn, Malformed, Oid, Pool, Xid, with_deep_stack};
use crate::catalog::{CatalogError, Class, Relation, View};
use crate::decode::{PastTables, Pipeline};
use crate::format::{ExportFormat, TableEncoder};
use crate::output::{Destination, Format, Layout, Printer};
use crate::plan::{self, Plan, Present, Purpose};
use crate::rows::PrintError;
use crate::run::inputs::{self, Inputs};
use crate::run::{Error, Loss, Notice, Options, Report};
use crate::storage::Backup;
use crate::types::Session;

/// How an [`Export`] is made. Its moment is [`Options::to`], by default the end of the WAL.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ExportOptions {
    /// The format.
    pub format: ExportFormat,
    /// The moment just before this transaction committed, in place of [`Options::to`].
    pub before_xid: Option<Xid>,
}

/// The tables of [`Options::tables`], or else all, with the rows that were committed before one moment.
///
/// Their pages come from [`Options::backup`], or else from [`Options::pgdata`].
pub struct Export {
    options: Options,
    format: ExportFormat,
    session: Arc<Session>,
    pool: Pool,
    past: PastTables,
    tables: Vec<Chosen>,
    report: Report,
    /// Where the pages are, if a server may still write there.
    open_directory: Option<PathBuf>,
}

impl Export {
    /// Finds the moment and the tables, and applies the WAL to them.
    ///
    /// # Errors
    /// If there is no backup that ended before the moment, the WAL does not lead from it to the moment, or a pattern
    /// matches no table.
    pub fn open(options: Options, export: &ExportOptions) -> Result<Self, Error> {
        with_deep_stack(|| Self::prepare(options, export)).map_err(Error::Thread)?
    }

    fn prepare(mut options: Options, export: &ExportOptions) -> Result<Self, Error> {
        let Some(path) = options.backup.clone().or(options.pgdata.clone()) else {
            return Err(Error::Usage(
                "export needs the tables' pages: name a base backup with --backup, or a data directory with --pgdata"
                    .into(),
            ));
        };
        if options.catalog.is_none() && options.server.is_none() {
            options.pgdata.get_or_insert(path.clone());
        }
        options.from = None;
        let (pool, Inputs { mut source, mut seed, session }) = (Pool::new(options.threads()), Inputs::open(&options)?);
        source.cache = inputs::cache(&options, true, &seed.files);
        let (present, backup) = (Present::of(&seed, &options), Backup::open(&path, &source, Lsn(0))?);
        let lsn = moment::find(&mut source, &pool, &options, export.before_xid, backup.redo_point())?;
        backup.check_leads_to(lsn, &source)?;
        let open_directory = backup.is_open().then_some(path);
        open_directory.iter().try_for_each(|path| moment::check_is_last(path, lsn, &options, &pool))?;

        let at = Options { from: Some(lsn.into()), to: Some(lsn.into()), ..options.clone() };
        Plan::make(&mut source, &pool, &mut seed, &at, Purpose::Decode)?;
        let mut report = Report { from: lsn, to: lsn, ..Report::default() };
        if export.before_xid.is_none() {
            plan::explain(&mut source, &pool, &options, present, &mut report);
        }
        let mut past = PastTables::new(seed, lsn, Arc::clone(&session), &pool, &options);
        let store = past.store();
        let tables =
            choice::choose(&View::new(&store.read(), Xid::INVALID, lsn), &session, &options, &mut report.losses)?;
        let leaves: Vec<_> = tables.iter().flat_map(|table| table.leaves.iter().copied()).collect();
        past.redo(&leaves, backup, (&mut source, &pool), &options)?;
        Ok(Self { options, format: export.format, session, pool, past, tables, report, open_directory })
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
    /// whole, and takes the place of any of that name.
    ///
    /// # Errors
    /// If the folder cannot be written, or a row cannot be printed.
    pub fn write_folder(self, folder: &Path) -> Result<Report, Error> {
        self.options.check_destination(folder)?;
        let failed = |path: &Path, error: io::Error| {
            Error::Output(io::Error::new(error.kind(), format!("{}: {error}", path.display())))
        };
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
            let Self { open_directory, report, options, pool, .. } = self;
            open_directory.iter().try_for_each(|path| moment::check_is_last(path, report.to, &options, &pool))?;
            Ok(report)
        };
        with_deep_stack(all).map_err(Error::Thread)?
    }

    /// Has `finish` make something of a table's description at the moment.
    fn describe<T>(
        &self,
        oid: Oid,
        finish: impl FnOnce(Relation, &View<'_>) -> Result<T, PrintError>,
    ) -> Result<T, Error> {
        let (store, lsn) = (self.past.store(), self.report.to);
        let store = store.read();
        let view = View::new(&store, Xid::INVALID, lsn);
        let class =
            view.get::<Class>(oid).ok_or_else(|| Error::in_table(lsn, oid, Malformed("the catalog lacks it")))?;
        let relation = Relation::new(class, &view, &self.session).map_err(PrintError::from);
        if view.met_doubt() && !self.options.assume_catalog {
            return Err(CatalogError::Doubtful { lsn, table: view.qualified_name(class) }.into());
        }
        relation
            .and_then(|it| finish(it, &view))
            .map_err(|error| Error::in_table(lsn, view.qualified_name(class), error))
    }

    fn print(&mut self, table: &Chosen, out: &mut (dyn Write + Send)) -> Result<(), Error> {
        let (encoder, header, warnings) = self.describe(table.oid, |relation, _| {
            let encoder = TableEncoder::new(self.format, &relation, Arc::clone(&self.session));
            let virtual_columns = relation.columns.iter().filter(|column| column.is_virtual());
            let warning = |name| format!("column {name} of {relation} is left out: it is computed when it is read");
            let warnings: Vec<_> = virtual_columns.map(|column| warning(&column.attribute.attname)).collect();
            Ok((Arc::clone(&encoder), encoder.header()?, warnings))
        })?;
        warnings.iter().for_each(|warning| self.options.notify(&Notice::Warning(warning.clone())));
        self.report.warnings.extend(warnings);
        out.write_all(&header).map_err(Error::Output)?;
        let (Format { request, encoder: rows, writer }, mut out) = (encoder.format(), out);
        let printer = Printer::new(writer, Layout::default(), &mut out as &mut dyn Destination);
        let mut pipeline = Pipeline::new(&self.pool, rows, printer);
        for &leaf in &table.leaves {
            let leaf = self.describe(leaf, |relation, view| request.table(relation, true, view))?;
            let (rows, losses) = self.past.read(leaf, request.clone(), &self.options, &mut pipeline)?;
            self.report.stats.rows += rows;
            self.report.losses.extend(losses);
        }
        if let count @ 1.. = encoder.left_out.load(Ordering::Relaxed) {
            let cause = format!("{count} of them have a value that is damaged or missing in the backup");
            self.report.losses.push(Loss::TableRows { table: table.name.clone(), cause });
        }
        Ok(())
    }
}
