//! Each version of the chosen rows. docs/history.md describes it.
//!
//! ```text
//! record: every change of the tables ─> spool ─> lineage: backward, then forward ─> print
//! ```

mod lineage;
mod print;
mod record;

use std::io::{BufWriter, Write};

use print::Printer;
use record::Recorder;

use super::{Decoder, Spool};
use crate::run::{Error, Report};

/// How [`Decoder::history`] prints.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct HistoryOptions {
    /// A JSON object a version, rather than a table for people.
    pub json: bool,
}

impl Decoder {
    /// Prints every change, oldest first, of each row of [`crate::Options::tables`] that meets
    /// [`crate::Options::condition`] at some point of the range.
    ///
    /// # Errors
    /// If no table is named, or the range cannot be decoded to its end. Nothing has been printed then.
    pub fn history(self, history: &HistoryOptions, out: impl Write) -> Result<Report, Error> {
        let options = self.options().clone();
        if options.tables.is_empty() {
            return Err(Error::Usage("name the table with --table, and its rows with --where".into()));
        }
        let (report, (shapes, all)) = self.with_backup_if_needed(|decoder| {
            let (recorder, mut all) = (Recorder::new(decoder.session(), history.json), Spool::new(&options));
            let (mut report, _) = decoder.spool_with_old_rows(recorder.format(), &mut all)?;
            let shapes = recorder.finish();
            report.losses.extend(shapes.iter().flat_map(|shape| shape.losses()));
            Ok((report, (shapes, all)))
        })?;

        let mut printer = Printer::new(history.json, BufWriter::new(out));
        let marked = lineage::mark_ancestors(all, &shapes, &options)?;
        lineage::follow(marked, &shapes, |version| printer.version(version).map_err(Error::Output))?;
        printer.finish(&report).map_err(Error::Output)?;
        Ok(report)
    }
}
