//! The log record by record, whatever became of each transaction: `walrow inspect`.
//!
//! One walk over the records serves every [`Inspection`]. It reads the catalog and replays pages only for those that
//! need them. A record that makes no sense is shown as far as it goes, and fails the run at the end.

mod check;
mod document;
mod history;
mod intervals;
mod names;
mod options;
mod records;
mod rows;
mod selection;
mod summary;
mod totals;
mod tuples;

use std::io::Write;
use std::sync::Arc;

pub use options::{Grouping, Hex, InspectOptions, Inspection, PageName};

use super::backups::{self, Need};
use crate::base::{Lsn, Malformed, Pool, with_deep_stack};
use crate::plan::{self, Present};
use crate::run::inputs::{self, Inputs};
use crate::run::observer::Progress;
use crate::run::{Error, Loss, Options, Phase, Report};
use crate::source::Source;
use crate::wal::{Body, Feed, Reader, Record, RecordFilter};
use document::Document;
use names::{Named, Names};
use selection::{Parents, Selection};
use tuples::{Header, MAX_OFFSET, Tuples, are_alike, touches};

/// Prints the records that start in the range of `options`, or what `inspect` asks to know about them.
///
/// A catalog is optional. Returns what the WAL at hand could not give.
///
/// ```no_run
/// use walrow::{InspectOptions, Options};
///
/// let (mut options, mut inspect) = (Options::default(), InspectOptions::default());
/// options.wal.push("000000010000000000000007".into());
/// inspect.kinds.push("delete".into());
/// walrow::inspect(&options, &inspect, std::io::stdout())?;
/// # Ok::<(), walrow::Error>(())
/// ```
///
/// # Errors
/// If the range cannot be read to its end or a record makes no sense, and when [`Inspection::Check`] fails.
pub fn inspect(options: &Options, inspect: &InspectOptions, mut out: impl Write + Send) -> Result<Vec<Loss>, Error> {
    if options.skip_damage {
        return Err(Error::Usage(
            "inspect stops at damage: go on with --from and the LSN that its message gives".into(),
        ));
    }
    options.refuse_exclusions("inspect")?;
    if (inspect.every.is_some() || inspect.top.is_some()) && !matches!(inspect.inspection, Inspection::Summary(_)) {
        return Err(Error::Usage("--every and --top shape a summary; give --summary too".into()));
    }
    let mut options = options.clone();
    backups::settle(&mut options, Need::Records)?;
    if let Inspection::Page(page) = &inspect.inspection {
        options.tables = vec![page.table.clone()];
    }
    with_deep_stack(|| run(&options, inspect, &mut out)).map_err(Error::Thread)?
}

/// A record on its way to an [`Inspector`].
#[derive(Clone, Copy)]
struct Step<'a> {
    record: Record<'a>,
    body: &'a Body<'a>,
    /// Whether the filters let it through. If not, it is shown only so that pages stay current.
    is_chosen: bool,
}

/// What one [`Inspection`] does with the records.
trait Inspector {
    /// Whether the record counts towards the limit. What is left open in `out` is closed by the caller.
    fn step(&mut self, step: Step<'_>, names: &mut Names, out: &mut Document) -> Result<bool, Malformed>;

    /// Those that it replays every page into, so that they have to be kept within the budget.
    fn tuples(&mut self) -> Option<&mut Tuples> {
        None
    }

    /// A record could not be read, so no remembered page can be relied on.
    fn forget_pages(&mut self) {
        self.tuples().into_iter().for_each(Tuples::clear);
    }

    fn finish(&mut self, _out: &mut Document) -> Result<(), Error> {
        Ok(())
    }
}

fn run(options: &Options, inspect: &InspectOptions, out: &mut dyn Write) -> Result<Vec<Loss>, Error> {
    let pool = Pool::new(options.threads());
    let has_catalog = options.catalog.is_some() || options.pgdata.is_some() || options.server.is_some();
    let (mut source, catalog) = if has_catalog && inspect.needs_names(options) {
        let Inputs { source, seed, session } = match inspect.inspection {
            Inspection::Summary(_) => Inputs::open_for_names(options)?,
            _ => Inputs::open(options)?,
        };
        (source, Some((seed, session)))
    } else {
        (inputs::source(options)?, None)
    };
    let (geometry, mut losses) = (source.geometry(), Vec::new());
    let (given, to) = plan::bounds(&mut source, &pool, options, &mut losses)?;
    let from = given.or(source.segment_from(Lsn(0))).unwrap_or_default();
    let mut selection = Selection::new(from..to, inspect, geometry.major)?;
    let mut names = Names::new(options, catalog.is_some())?;

    let mut read_from = geometry.segment_start(from);
    let present = catalog.as_ref().map(|(seed, _)| Present::of(seed, options)).unwrap_or_default();
    let reach = catalog.as_ref().map(|(seed, _)| to.max(seed.lsn));
    if let Some(catalog) = catalog {
        read_from = read_from.min(names.follow(catalog, &mut source, &pool, options, (given, to))?);
    } else if matches!(inspect.inspection, Inspection::Page(_) | Inspection::Check) && given.is_some() {
        read_from = read_from.min(plan::redo_point_before(&mut source, &pool, from)?);
    }
    let parents = Parents::find(&mut source, &pool, read_from, reach, &options.xids);
    selection.choose_xids(&options.xids, &parents);
    names.parents = parents;

    let (inspector, replays): (Box<dyn Inspector>, _) = match &inspect.inspection {
        Inspection::Records => (Box::new(rows::Records::new(inspect, options)), names.is_following()),
        Inspection::Summary(groupings) => (Box::new(summary::Summary::new(groupings, inspect, geometry.major)), false),
        Inspection::Page(page) => (Box::new(history::History::new(page.block, inspect, options)), true),
        Inspection::Check => (Box::new(check::Check::new(options)), true),
    };
    let (selection, reads_all) = (Arc::new(selection), replays || names.is_following());
    let filter: Arc<RecordFilter> = {
        let (selection, needs_times) = (Arc::clone(&selection), inspect.every.is_some());
        Arc::new(move |record| {
            reads_all && !record.rmgr().is_index()
                || selection.admits(record)
                || needs_times && intervals::has_time(record)
        })
    };
    let (document, remaining) = (Document::new(inspect.json), inspect.limit.unwrap_or(u64::MAX));
    let mut walk = Walk { selection: &selection, inspector, names, document, remaining, malformed: None };
    let progress = Progress::new(options, Phase::Decoding, read_from..to.min(source.upper_bound()));
    let walked = walk.run(Reader::new(&mut source, &pool, read_from, to, filter), progress, out);
    let end = walked.as_ref().ok().copied().flatten();
    walk.finish(walked.map(drop), &source, out)?;
    let mut report = Report { from, to: end.unwrap_or_default().min(to), losses, ..Report::default() };
    if end.is_some() {
        plan::explain(&mut source, &pool, &Options { xids: Vec::new(), ..options.clone() }, present, &mut report);
    }
    Ok(report.losses)
}

struct Walk<'a> {
    selection: &'a Selection,
    inspector: Box<dyn Inspector>,
    names: Names,
    document: Document,
    remaining: u64,
    /// The first record that made no sense.
    malformed: Option<(Lsn, Malformed)>,
}

impl Walk<'_> {
    /// Returns where the records ran out, unless the limit came first.
    fn run(
        &mut self,
        mut reader: Reader<'_>,
        mut progress: Progress<'_>,
        out: &mut dyn Write,
    ) -> Result<Option<Lsn>, Error> {
        const FLUSH_SIZE: usize = 64 << 10;
        while self.remaining > 0 {
            let Some(record) = reader.next()? else {
                let range = &self.selection.range;
                reader.require(if range.end == Lsn::MAX { range.start } else { range.end })?;
                return self.names.check_patterns(reader.position()).map(|()| Some(reader.position()));
            };
            progress.at(record.lsn);
            if let Some(tuples) = self.inspector.tuples().filter(|_| !record.rmgr().is_index())
                && let Ok(body) = record.body(self.selection.major)
            {
                tuples.fetch(&body)?;
            }
            if let Err(what) = self.step(record) {
                self.malformed.get_or_insert((record.lsn, what));
                self.inspector.forget_pages();
                if self.selection.admits(record) {
                    records::malformed(record, self.selection.major, what, &mut self.document);
                    self.remaining = self.remaining.saturating_sub(1);
                }
            }
            if self.document.bytes.len() >= FLUSH_SIZE {
                self.flush(out)?;
            }
        }
        Ok(None)
    }

    #[inline]
    fn step(&mut self, record: Record<'_>) -> Result<(), Malformed> {
        let body = record.body(self.selection.major).inspect_err(|_| self.names.distrust())?;
        let is_chosen = self.selection.admits(record) && self.names.selects(record, &body);
        let counts = self.inspector.step(Step { record, body: &body, is_chosen }, &mut self.names, &mut self.document);
        self.names.observe(record, &body)?;
        self.remaining -= u64::from(counts?);
        self.document.end();
        Ok(())
    }

    fn flush(&mut self, out: &mut dyn Write) -> Result<(), Error> {
        out.write_all(&self.document.bytes).map_err(Error::Output)?;
        self.document.bytes.clear();
        Ok(())
    }

    /// The records before a failure are printed, but totals that leave some out are not.
    fn finish(mut self, walked: Result<(), Error>, source: &Source, out: &mut dyn Write) -> Result<(), Error> {
        let finished = walked
            .and_then(|()| self.malformed.map_or(Ok(()), |(lsn, what)| Err(source.malformed(lsn, what).into())))
            .and_then(|()| self.inspector.finish(&mut self.document));
        let flushed = self.flush(out).and_then(|()| out.flush().map_err(Error::Output));
        finished.and(flushed)
    }
}
