//! One table's file.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Export;
use super::choice::Chosen;
use super::road::{Origin, Road};
use crate::base::{Lsn, Malformed, Oid, Xid};
use crate::catalog::{CatalogError, Class, Relation, View};
use crate::decode::Pipeline;
use crate::format::TableEncoder;
use crate::output::{Destination, Format, Layout, Messages, Output, Printer};
use crate::rows::{PrintError, Transaction};
use crate::run::{Error, Loss, Notice};
use crate::snapshot::{LeafRows, Query};
use crate::types::Context;

/// Output is passed on in pieces of this size.
const PIECE: usize = 128 << 10;

impl Export {
    /// Has `finish` make something of a table's description at the moment.
    pub(super) fn describe<T>(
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
        let what = format!("table {}", view.qualified_name(class));
        relation.and_then(|it| finish(it, &view)).map_err(|source| Error::Print { lsn, what, source })
    }

    /// Fails if `--where` does not fit a table.
    pub(super) fn check_condition(&self, table: &Chosen) -> Result<(), Error> {
        let Some(condition) = &self.condition else { return Ok(()) };
        let fits = self.describe(table.oid, |mut relation, view| Ok(condition.bind(&mut relation, view).check()))?;
        fits.map_err(|error| Error::Usage(format!("the rows of {} cannot be chosen\n{error}", table.name)))
    }

    pub(super) fn print(&mut self, table: &Chosen, mut out: &mut (dyn Write + Send)) -> Result<(), Error> {
        #[cfg(feature = "arrow")]
        if matches!(self.format, crate::format::ExportFormat::Arrow | crate::format::ExportFormat::Parquet) {
            return self.print_columns(table, out);
        }
        let encoder = self.describe(table.oid, |relation, view| {
            TableEncoder::new(self.format, &relation, self.copy.as_ref(), view, Arc::clone(&self.session))
        })?;
        encoder.warnings.iter().for_each(|warning| self.warn(warning.clone()));
        out.write_all(&encoder.header).map_err(Error::Output)?;
        let formats = table.leaves.iter().map(|_| encoder.format()).collect();
        self.print_leaves(table, formats, &encoder.left_out, (Layout::default(), &mut out))?;
        out.write_all(&encoder.footer).and_then(|()| out.flush()).map_err(Error::Output)
    }

    fn warn(&mut self, warning: String) {
        self.options.notify(&Notice::Warning(warning.clone()));
        self.report.warnings.push(warning);
    }

    /// With a format for each leaf. They count in `left_out` the rows that lack a value.
    pub(super) fn print_leaves(
        &mut self,
        table: &Chosen,
        formats: Vec<Format>,
        left_out: &AtomicU64,
        (layout, out): (Layout, &mut dyn Destination),
    ) -> Result<(), Error> {
        let mut causes = Vec::new();
        for (&leaf, mut format) in table.leaves.iter().zip(formats) {
            format.request.condition.clone_from(&self.condition);
            let warnings = format.request.warnings.clone();
            let file = self.describe(leaf, |relation, _| Ok(self.past.files_of(&relation).0))?;
            if let count @ 1.. = self.past.rewind.of(file).lost {
                causes
                    .push(format!("{count} of them were changed since on pages that have no image in the WAL at hand"));
            }
            if let Origin::Pages(_) = self.origin {
                self.print_pages(leaf, format, (layout, out))?;
            } else if !self.print_fetched(leaf, format, left_out, (layout, out))? {
                causes.push("the server lacks some rows that the WAL shows as added since".into());
            }
            warnings.untold().into_iter().for_each(|warning| self.warn(warning));
        }
        if let count @ 1.. = left_out.load(Relaxed) {
            causes.push(format!("{count} of them have a large value that is damaged or missing"));
        }
        self.report.losses.extend(causes.into_iter().map(|cause| Loss::TableRows { table: table.name.clone(), cause }));
        Ok(())
    }

    fn print_pages(
        &mut self,
        leaf: Oid,
        format: Format,
        (layout, out): (Layout, &mut dyn Destination),
    ) -> Result<(), Error> {
        let leaf = self.describe(leaf, |relation, view| format.request.table(relation, true, view))?;
        let printer = Printer::new(format.writer, layout, out);
        let mut pipeline = Pipeline::new(&self.pool, format.encoder, printer);
        let (rows, losses) = self.past.read(leaf, format.request, &self.options, &mut pipeline)?;
        self.report.stats.rows += rows;
        self.report.losses.extend(losses);
        Ok(())
    }

    /// False if the server's table is not what the log says it is.
    fn print_fetched(
        &mut self,
        leaf: Oid,
        format: Format,
        left_out: &AtomicU64,
        (layout, out): (Layout, &mut dyn Destination),
    ) -> Result<bool, Error> {
        let stored = self.describe(leaf, |relation, view| format.request.table(relation, true, view))?;
        let Self { options, pool, session, past, origin, report, .. } = self;
        let Origin::Server(snapshot, now) = origin else { return Ok(false) };
        let (moment, store, (file, toast_file)) = (report.to, past.store(), past.files_of(&stored.relation));
        let described = Road { options, pool, session, moment }.compare(leaf, &store, now, |mut then, view, now| {
            let query = Query::for_earlier(&mut then, now, session);
            format.request.table(then, true, view).map(|fetched| (fetched, query))
        })?;
        let (fetched, query) = described.map_err(|error| Error::in_table(moment, &stored.relation, error))?;
        let (leaf, store) = (LeafRows { stored, fetched, query, file, toast_file }, store.read());
        let context = Context { session, lookup: &View::new(&store, Xid::INVALID, Lsn::MAX) };
        let (transaction, mut lines) = (Transaction::default(), Output::new(layout));
        let is_sound = snapshot.read(&leaf, (&mut past.rewind, moment), &context, |table, change| {
            let failed = |error| Error::in_table(moment, &table.relation, error);
            match table.test.as_ref().map_or(Ok(Some(true)), |test| test.matches(change)).map_err(failed)? {
                Some(false) => return Ok(()),
                Some(true) => format.encoder.row(&transaction, table, change, &mut lines).map_err(failed)?,
                None => _ = left_out.fetch_add(1, Relaxed),
            }
            report.stats.rows += 1;
            if lines.bytes.len() >= PIECE {
                out.deliver(Messages { bytes: &lines.bytes, layout }).map_err(Error::Output)?;
                lines.clear();
            }
            Ok(())
        })?;
        out.deliver(Messages { bytes: &lines.bytes, layout }).map_err(Error::Output)?;
        Ok(is_sound)
    }
}
