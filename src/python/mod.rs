//! `walrow._native`, on which the Python package in `python/` is built.
//!
//! It takes the command's own arguments, so each option is read in one place.

mod run;
mod stream;

use std::ffi::OsString;
use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use arrow_ipc::writer::StreamWriter;
use clap::{Args, Command};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::cli;
use crate::commands::{Decoder, split};
use run::Run;

/// As in the command.
#[cfg(not(test))]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

pyo3::create_exception!(
    walrow,
    Error,
    PyException,
    "A run has failed. The message names the place, the cause and the remedy."
);
pyo3::create_exception!(walrow, UsageError, Error, "The options contradict each other, or lack something.");
pyo3::create_exception!(
    walrow,
    LossError,
    Error,
    "The run has ended, but something that was asked for could not be recovered."
);

fn raised(error: crate::run::Error) -> PyErr {
    if error.is_usage() { UsageError::new_err(error.to_string()) } else { Error::new_err(error.to_string()) }
}

fn parse<T: Args>(arguments: &[OsString]) -> Result<T, crate::run::Error> {
    let matches = T::augment_args(Command::new("walrow").no_binary_name(true)).try_get_matches_from(arguments);
    matches.and_then(|matches| T::from_arg_matches(&matches)).map_err(|error| {
        let text = error.to_string();
        crate::run::Error::Usage(text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default().into())
    })
}

/// A part's first LSN, and the one after it.
type Part = (String, String);

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::stream::{Batch, Batches, Lines};
    #[pymodule_export]
    use super::{Error, LossError, UsageError, end_of_log, main, plan};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}

/// Runs the command, and returns its exit status.
#[pyfunction]
fn main(python: Python<'_>, arguments: Vec<OsString>) -> i32 {
    let status = python.detach(|| cli::main(arguments));
    _ = std::io::stdout().flush();
    status
}

/// Saves the catalog for the jobs of a range. Returns the schema as an empty stream, the parts, and whether the jobs need
/// `--via-root`.
#[pyfunction]
fn plan(
    python: Python<'_>,
    arguments: Vec<OsString>,
    catalog: PathBuf,
    parts: Option<NonZeroUsize>,
    allow_loss: bool,
) -> PyResult<(Bound<'_, PyBytes>, Vec<Part>, bool)> {
    let (options, ..) = parse(&arguments).and_then(cli::decode::Decode::request).map_err(raised)?;
    let mut run = Run::start(options, allow_loss, move |options, outbox| {
        let mut decoder = Decoder::open(options)?;
        let schema = StreamWriter::try_new(Vec::new(), &*decoder.schema()?).and_then(StreamWriter::into_inner);
        let schema = schema.map_err(|error| crate::run::Error::Visitor(error.into()))?;
        let (mut cuts, report) = decoder.prepare_jobs(parts.unwrap_or(NonZeroUsize::MIN), &catalog)?;
        // Large enough for their lead-in to matter little, and yet a few if there is more than a segment.
        let size = report.to.0 - report.from.0;
        let usual = NonZeroUsize::new(size.div_ceil(1 << 30).max(size.div_ceil(16 << 20).min(8)) as usize);
        if let (None, Some(usual)) = (parts, usual) {
            cuts = decoder.prepare_jobs(usual, &catalog)?.0;
        }
        let cuts = cuts.iter().map(|part| (part.start.to_string(), part.end.to_string())).collect();
        outbox.send((schema, cuts, decoder.options().via_root))?;
        Ok(report)
    })?;
    let (schema, parts, via_root) = run.only(python)?;
    Ok((PyBytes::new(python, &schema), parts, via_root))
}

/// Where the range ends, as far as the WAL is there now.
#[pyfunction]
fn end_of_log(python: Python<'_>, arguments: Vec<OsString>) -> PyResult<String> {
    let (options, ..) = parse(&arguments).and_then(cli::decode::Decode::request).map_err(raised)?;
    let mut run = Run::start(options, false, |options, outbox| {
        split(&options, NonZeroUsize::MIN)?.iter().try_for_each(|whole| outbox.send(whole.end.to_string()))?;
        Ok(Default::default())
    })?;
    run.only(python)
}
