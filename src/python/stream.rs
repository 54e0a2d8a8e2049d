//! Batches by Arrow's PyCapsule interface, and lines of `json`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema};
use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use arrow_array::{Array, RecordBatch, RecordBatchReader, StructArray};
use arrow_ipc::reader::StreamReader;
use arrow_schema::{ArrowError, Schema, SchemaRef};
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyCapsule};

use super::run::{Outbox, Run, Step};
use super::{UsageError, parse, raised};
use crate::base::lock;
use crate::cli;
use crate::commands::{Decoder, Export};
use crate::format::arrow;
use crate::run::{Error, Report};

/// After so many ticks with no batch, a reader on another thread than Python's main one gets an empty batch, and with it a
/// chance to notice Ctrl-C.
const PATIENCE: usize = 20;

/// What it takes to start a run, as often as the batches are read. Each run's first batch is empty, and has the schema.
struct Recipe {
    is_export: bool,
    arguments: Vec<OsString>,
    /// A job's, for a part of a range.
    given_schema: Option<SchemaRef>,
    allows_loss: bool,
}

impl Recipe {
    /// With the schema of the first run, if this is a later one.
    fn start(&self, python: Python<'_>, earlier: Option<SchemaRef>) -> PyResult<(Run<RecordBatch>, SchemaRef)> {
        let (is_job, known) = (self.given_schema.is_some(), self.given_schema.clone().or(earlier));
        let announce = |schema: &SchemaRef, outbox: &Outbox<_>| outbox.send(RecordBatch::new_empty(Arc::clone(schema)));
        let mut run = if self.is_export {
            let (options, export, _) = parse(&self.arguments).and_then(cli::export::Export::request).map_err(raised)?;
            Run::start(options, self.allows_loss, move |options, outbox| {
                let export = Export::open(options, &export)?;
                let schema = export.schema().map(|own| known.unwrap_or(own))?;
                announce(&schema, outbox)?;
                export.for_each_batch(&schema, |batch| Ok(outbox.send(batch)?))
            })?
        } else {
            let (options, format, _) = parse(&self.arguments).and_then(cli::decode::Decode::request).map_err(raised)?;
            Run::start(options, self.allows_loss, move |options, outbox| {
                let mut decoder = Decoder::open(options)?;
                let schema = match known {
                    Some(schema) if is_job => schema,
                    known => decoder.schema().map(|own| known.unwrap_or(own))?,
                };
                announce(&schema, outbox)?;
                match decoder.batches(&format, &schema, arrow::Batches(|it| outbox.send(it).map_err(io::Error::other)))
                {
                    // The table is in another part of the range.
                    Err(Error::NoSuchTable { .. }) if is_job => Ok(Report::default()),
                    outcome => outcome,
                }
            })?
        };
        let schema = run.next(python)?.ok_or_else(|| raised(Error::Cancelled))?.schema();
        Ok((run, schema))
    }
}

struct Shared {
    recipe: Recipe,
    schema: SchemaRef,
    /// The run that gave the schema, until somebody reads it.
    unread: Mutex<Option<Run<RecordBatch>>>,
    losses: Arc<Mutex<Vec<String>>>,
}

/// One reading of the batches. Some readers ask for a stream only to see its schema, so it starts at the first batch.
#[pyclass(module = "walrow._native")]
struct Reading {
    shared: Arc<Shared>,
    /// The lock is never taken; a class has to be `Sync`.
    run: Mutex<Option<Run<RecordBatch>>>,
}

impl Reading {
    fn run(&mut self, python: Python<'_>) -> PyResult<&mut Run<RecordBatch>> {
        let Shared { recipe, schema, unread, losses } = &*self.shared;
        let own = self.run.get_mut().unwrap_or_else(|poisoned| poisoned.into_inner());
        let begun = own.take().or_else(|| lock(unread).take());
        let run = own.insert(begun.map_or_else(|| recipe.start(python, Some(Arc::clone(schema))).map(|it| it.0), Ok)?);
        run.losses = Arc::clone(losses);
        Ok(run)
    }

    fn next_or_empty(&mut self, python: Python<'_>) -> PyResult<Option<RecordBatch>> {
        let run = self.run(python)?;
        for _ in 0..PATIENCE {
            match run.step(python)? {
                Step::Item(batch) => return Ok(Some(batch)),
                Step::End => return Ok(None),
                Step::Waiting => {}
            }
        }
        Ok(Some(RecordBatch::new_empty(self.schema())))
    }
}

#[pymethods]
impl Reading {
    fn __iter__(this: PyRef<'_, Self>) -> PyRef<'_, Self> {
        this
    }

    fn __next__(&mut self, python: Python<'_>) -> PyResult<Option<Batch>> {
        Ok(self.run(python)?.next(python)?.map(Batch))
    }
}

impl Iterator for Reading {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = |python: Python<'_>| {
            self.next_or_empty(python).map_err(|error| {
                // Only a message crosses the C interface, so the interrupt is raised again once Python has control.
                let text = error.to_string().replace('\0', " ");
                if error.is_instance_of::<PyKeyboardInterrupt>(python) {
                    drop(python.import("_thread").and_then(|thread| thread.call_method0("interrupt_main")));
                }
                ArrowError::ExternalError(text.into())
            })
        };
        Python::try_attach(next)
            .unwrap_or_else(|| Err(ArrowError::ExternalError("Python is shutting down".into())))
            .transpose()
    }
}

impl RecordBatchReader for Reading {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.shared.schema)
    }
}

fn schema_capsule<'py>(python: Python<'py>, schema: &Schema) -> PyResult<Bound<'py, PyCapsule>> {
    let schema = FFI_ArrowSchema::try_from(schema).map_err(|error| super::Error::new_err(error.to_string()))?;
    PyCapsule::new_with_value(python, schema, c"arrow_schema")
}

/// One table's rows or changes. pyarrow, Polars and DuckDB take it as it is, and each reading runs anew.
#[pyclass(frozen, module = "walrow")]
pub(super) struct Batches(Arc<Shared>);

#[pymethods]
impl Batches {
    #[new]
    fn new(
        python: Python<'_>,
        is_export: bool,
        arguments: Vec<OsString>,
        allow_loss: bool,
        schema: Option<&[u8]>,
    ) -> PyResult<Self> {
        let given_schema =
            schema.map(|bytes| StreamReader::try_new(bytes, None).map(|stream| stream.schema())).transpose();
        let given_schema = given_schema.map_err(|error| UsageError::new_err(error.to_string()))?;
        let recipe = Recipe { is_export, arguments, given_schema, allows_loss: allow_loss };
        let (run, schema) = recipe.start(python, None)?;
        Ok(Self(Arc::new(Shared { recipe, schema, unread: Mutex::new(Some(run)), losses: Arc::default() })))
    }

    fn __iter__(&self) -> Reading {
        Reading { shared: Arc::clone(&self.0), run: Mutex::default() }
    }

    fn __arrow_c_schema__<'py>(&self, python: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        schema_capsule(python, &self.0.schema)
    }

    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        python: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        // The interface leaves a cast to the reader.
        drop(requested_schema);
        PyCapsule::new_with_value(python, FFI_ArrowArrayStream::new(Box::new(self.__iter__())), c"arrow_array_stream")
    }

    /// What the last reading that reached the end could not give.
    #[getter]
    fn losses(&self) -> Vec<String> {
        lock(&self.0.losses).clone()
    }
}

/// Some rows, which `pyarrow.record_batch` takes.
#[pyclass(frozen, module = "walrow")]
pub(super) struct Batch(RecordBatch);

#[pymethods]
impl Batch {
    fn __len__(&self) -> usize {
        self.0.num_rows()
    }

    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_array__<'py>(
        &self,
        python: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<(Bound<'py, PyCapsule>, Bound<'py, PyCapsule>)> {
        drop(requested_schema);
        let array = FFI_ArrowArray::new(&StructArray::from(self.0.clone()).into_data());
        Ok((schema_capsule(python, &self.0.schema())?, PyCapsule::new_with_value(python, array, c"arrow_array")?))
    }
}

/// The output of `decode`, in pieces of whole lines.
#[pyclass(module = "walrow._native")]
pub(super) struct Lines(Mutex<Run<Vec<u8>>>);

struct Pieces<'a>(&'a Outbox<Vec<u8>>);

impl Write for Pieces<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.send(bytes.to_vec()).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[pymethods]
impl Lines {
    #[new]
    fn new(python: Python<'_>, arguments: Vec<OsString>, allow_loss: bool) -> PyResult<Self> {
        let (options, format, _) = parse(&arguments).and_then(cli::decode::Decode::request).map_err(raised)?;
        let mut run = Run::start(options, allow_loss, move |options, outbox| {
            let decoder = Decoder::open(options)?;
            outbox.send(Vec::new())?;
            decoder.write(&format, Pieces(outbox))
        })?;
        run.next(python)?;
        Ok(Self(Mutex::new(run)))
    }

    fn read<'py>(&mut self, python: Python<'py>) -> PyResult<Option<Bound<'py, PyBytes>>> {
        let run = self.0.get_mut().unwrap_or_else(|poisoned| poisoned.into_inner());
        Ok(run.next(python)?.map(|piece| PyBytes::new(python, &piece)))
    }

    #[getter]
    fn losses(&self) -> Vec<String> {
        lock(&lock(&self.0).losses).clone()
    }
}
