//! A range of WAL, decoded: `walrow decode` and `walrow catalog save`.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use super::backups::{self, Need};
use crate::base::{Pool, with_deep_stack};
use crate::decode::{Consumer, Counter, Job, Pipeline, Tally, Visitor, decode_range};
use crate::format::{FormatMaker, FormatOptions};
use crate::output::{Destination, Format, Printer, Request};
use crate::plan::{self, Plan, Present, Purpose, damage};
use crate::rows::{Event, Transaction};
use crate::run::inputs::{self, Inputs, LateRows};
use crate::run::{Error, Notice, Options, Report, Shortcut, hiding};
use crate::source::Source;
use crate::types::Session;

/// Decodes one range of a database's WAL.
///
/// ```no_run
/// use walrow::{Decoder, FormatName, FormatOptions, Options};
///
/// let mut options = Options::default();
/// options.wal.push("/var/lib/postgresql/data/pg_wal".into());
/// options.server = Some("dbname=app".parse()?);
/// options.from = Some("10 minutes ago".parse()?);
/// let report = Decoder::open(options)?.write(&FormatOptions::new(FormatName::Json), std::io::stdout())?;
/// assert!(report.losses.is_empty());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Decoder {
    pub(super) options: Options,
    pub(super) inputs: Inputs,
    pub(super) late_rows: LateRows,
    /// Once the seed has the range's history: the range, and where its first change may be.
    #[cfg(feature = "arrow")]
    pub(super) history: Option<(Report, crate::base::Lsn)>,
}

impl Decoder {
    /// Finds the WAL, takes the catalog, and checks that they belong together.
    ///
    /// # Errors
    /// If either cannot be had, or a setting does not suit the database.
    pub fn open(mut options: Options) -> Result<Self, Error> {
        backups::settle(&mut options, Need::Changes)?;
        let (inputs, late_rows) = Inputs::open_early(&options)?;
        Ok(Self {
            options,
            inputs,
            late_rows,
            #[cfg(feature = "arrow")]
            history: None,
        })
    }

    /// Prints the range's transactions in commit order.
    ///
    /// # Errors
    /// If the range cannot be decoded to its end. What was written until then is right, and ends with a whole
    /// transaction unless the error is [`Error::Unfinished`] or [`Error::Output`].
    pub fn write(self, format: &FormatOptions, mut out: impl Write + Send) -> Result<Report, Error> {
        match format.name {
            #[cfg(feature = "arrow")]
            crate::format::FormatName::Arrow => self.write_arrow(format, out),
            name if name.is_columnar() => {
                Err(Error::Usage("-f parquet writes a folder: name it with --output DIR".into()))
            }
            _ => {
                let pool = Pool::new(self.options.threads());
                self.print(format, &pool, &mut out)
            }
        }
    }

    pub(super) fn print(
        mut self,
        format: &dyn FormatMaker,
        pool: &Pool,
        out: &mut dyn Destination,
    ) -> Result<Report, Error> {
        self.inputs.session = format.session(&self.inputs.session)?;
        let Format { request, encoder, writer } = format.build(&self.inputs.session)?;
        self.run(pool, request, &mut Pipeline::new(pool, encoder, Printer::new(writer, format.layout(), out)))
    }

    /// Calls `visit` with each event of the range's transactions, in order and on one thread.
    ///
    /// # Errors
    /// As [`Self::write`], or [`Error::Visitor`] with the first error that `visit` returns.
    pub fn for_each(
        self,
        mut visit: impl FnMut(&Transaction, Event<'_>) -> Result<(), Box<dyn std::error::Error + Send + Sync>> + Send,
    ) -> Result<Report, Error> {
        let pool = Pool::new(self.options.threads());
        self.run(
            &pool,
            Request { messages: true, schema_changes: true, is_shaped: true, ..Request::default() },
            &mut Visitor::new(&mut visit),
        )
    }

    pub(crate) fn options(&self) -> &Options {
        &self.options
    }

    pub(crate) fn session(&self) -> &Arc<Session> {
        &self.inputs.session
    }

    /// Tells `tally` how many rows each transaction changed.
    pub(crate) fn count(mut self, request: Request, tally: &mut dyn Tally) -> Result<Report, Error> {
        (self.options.old_rows, self.options.two_phase) = (false, false);
        let pool = Pool::new(self.options.threads());
        self.run(&pool, Request { counts_only: !request.compares_tuples, ..request }, &mut Counter(tally))
    }

    pub(super) fn run(
        self,
        pool: &Pool,
        request: Request,
        consumer: &mut (dyn Consumer + Send),
    ) -> Result<Report, Error> {
        let Self { mut options, inputs: Inputs { mut source, mut seed, session }, mut late_rows, .. } = self;
        if !request.is_shaped {
            options.refuse_shaping("this command")?;
        }
        if !options.masked_columns.is_empty() && options.mask_key.is_none() {
            const WARNING: &str =
                "no --mask-key-file was given, so the hashes are of a random key, and match no other run's";
            options.notify(&Notice::Warning(WARNING.into()));
            options.mask_key = Some(hiding::random_key());
        }
        options.two_phase |= request.two_phase;
        let purpose = if request.from_first_checkpoint { Purpose::Recover } else { Purpose::Decode };
        let mut stream = |plan, source: &mut Source, seed, options: &Options| {
            let (request, session) = (request.clone(), Arc::clone(&session));
            decode_range(Job { options, request, session, pool, consumer }, source, plan, seed)
        };
        // A run that needs every row gains nothing from summaries, and is seldom repeated.
        let is_eager = purpose == Purpose::Recover || !options.tables.is_empty() || !options.xids.is_empty();
        source.cache = inputs::cache(&options, is_eager, &seed.files);
        let present = Present::of(&seed, &options);
        let decode = |source: &mut Source| {
            if options.skip_damage {
                return damage::run(source, pool, &options, |source, part| {
                    let mut seed = seed.clone();
                    stream(Plan::make(source, pool, &mut seed, part, purpose)?, source, seed, part)
                });
            }
            let planned = Plan::try_make(source, pool, &mut seed, &options, purpose);
            late_rows.complete(&mut seed)?;
            let plan = match planned {
                Ok(Some(mut plan)) => {
                    plan.foresight.shortcuts.add(Shortcut::EarlySeed, late_rows.is_early.into());
                    plan
                }
                Err(error) if !seed.may_see_unflushed => return Err(error),
                // A bound may lie in the WAL that was not on disk yet.
                Ok(None) | Err(_) => {
                    Inputs { source: *source, seed, .. } = Inputs::open(&options)?;
                    source.cache = inputs::cache(&options, is_eager, &seed.files);
                    Plan::make(source, pool, &mut seed, &options, purpose)?
                }
            };
            stream(plan, source, seed, &options)
        };
        let run = || {
            let mut report = decode(&mut source)?;
            plan::explain(&mut source, pool, &options, present, &mut report);
            Ok(report)
        };
        with_deep_stack(run).map_err(Error::Thread)?
    }
}

/// Saves the catalog for offline use, as [`Options::catalog`].
///
/// With WAL or [`Options::from`], the catalog's history from there on is saved too, so that jobs which use the file
/// read only their own range.
///
/// # Errors
/// If the catalog cannot be had, rewound or written.
pub fn save_catalog(options: &Options, path: &Path) -> Result<(), Error> {
    options.check_destination(path)?;
    let (has_wal, options) = (inputs::files(options).has_files(), &mut options.clone());
    backups::settle(options, Need::Changes)?;
    if !has_wal && options.from.is_none() {
        return Ok(inputs::seed(options)?.save(path)?);
    }
    let Inputs { mut source, mut seed, .. } = Inputs::open(options)?;
    Plan::make(&mut source, &Pool::new(options.threads()), &mut seed, options, Purpose::History)?;
    Ok(seed.save(path)?)
}
