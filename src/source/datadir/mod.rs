//! The files of a data directory or a base backup, however they are stored, by their paths in a data directory.
//!
//! ```text
//! folder, tars, or a tool's own files ─> layer, checked by its manifest ─> increment on the layers below ─> DataDir
//! ```
//!
//! Invariant: nothing is ever written. A server may be running in the directory, so a file can be stale, torn or gone;
//! only the WAL from the [redo point](super::RecoveryStart) on makes a set of them consistent.
//!
//! Invariant: no byte of a file is shown before all of it has been checked.

mod checker;
mod folder;
mod increment;
mod layer;
mod manifest;
mod tars;

use std::io::{self, Read};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread;

pub(crate) use checker::Checker;
pub(super) use folder::Folder;
pub(super) use layer::{Files, Kind, Layer, Stored};
pub(super) use manifest::{Checksum, Expected, Manifest};
pub(super) use tars::{Part, Tars};

use super::blob::{Blob, Sequential};
use super::{RecoveryStart, SourceError};
use crate::base::Oid;
use crate::wal::Locator;

pub(crate) const GLOBAL_TABLESPACE: Oid = Oid(1664);
const DEFAULT_TABLESPACE: Oid = Oid(1663);

pub(crate) struct DataDir {
    /// The backup itself, then each that the one before rests on.
    layers: Vec<Arc<Layer>>,
}

struct Opened {
    blob: Blob,
    /// Set if it has the right size, and another checksum than `pg_basebackup` noted.
    mismatch: Option<SourceError>,
}

impl DataDir {
    pub(super) fn new(layers: Vec<Arc<Layer>>) -> Result<Self, SourceError> {
        match layers.last() {
            Some(oldest) if !matches!(oldest.kind, Kind::Full) => {
                Err(SourceError::IncrementalBackup { path: oldest.root.clone() })
            }
            _ => Ok(Self { layers }),
        }
    }

    /// Only for its label and `pg_control`, since it may be an increment.
    pub(super) fn alone(layer: &Arc<Layer>) -> Self {
        Self { layers: vec![Arc::clone(layer)] }
    }

    pub(super) fn layers(&self) -> &[Arc<Layer>] {
        &self.layers
    }

    /// Whether [`Self::wal`] is a whole archive.
    pub fn is_in_repository(&self) -> bool {
        self.layers[0].is_in_repository
    }

    /// Where its own WAL is kept.
    pub fn wal(&self) -> &Path {
        &self.layers[0].wal
    }

    /// For messages.
    pub fn root(&self) -> &Path {
        &self.layers[0].root
    }

    /// The files in a folder that holds no relations.
    pub fn list(&self, folder: &str) -> Result<Vec<PathBuf>, SourceError> {
        self.layers[0].list(Path::new(folder))
    }

    /// A small file; `None` if it is not there.
    pub fn read(&self, file: impl Into<PathBuf>) -> Result<Option<Vec<u8>>, SourceError> {
        let mut bytes = None;
        self.read_each(&[file.into()], |_, input| input.read_to_end(bytes.insert(Vec::new())).map(drop))?;
        Ok(bytes)
    }

    /// Shows those of `files` that are there, each with its index.
    pub fn read_each(
        &self,
        files: &[PathBuf],
        mut each: impl FnMut(usize, &mut dyn Read) -> io::Result<()>,
    ) -> Result<(), SourceError> {
        self.open_each(files, |index, Opened { blob, mismatch }| {
            mismatch.map_or(Ok(()), Err)?;
            each(index, &mut Sequential::buffered(&blob)).map_err(|source| self.failed(&files[index], source))
        })
    }

    /// Says that these relations will be read, so that a compressed tar file is passed through once for all of them.
    pub fn expect(&self, cluster: &RecoveryStart, relations: &[Locator]) -> Result<(), SourceError> {
        let files = relations.iter().map(|&relation| self.segments(cluster, relation));
        self.expect_files(files.collect::<Result<Vec<_>, _>>()?.concat())
    }

    /// Shows each block of the relations' main forks, and returns the relations that have no file.
    ///
    /// A file whose checksum is wrong is shown only if `is_damaged` finds a page that accounts for that.
    pub fn read_blocks(
        &self,
        cluster: &RecoveryStart,
        relations: &[Locator],
        is_damaged: impl Fn(u32, &[u8]) -> bool,
        mut each: impl FnMut(Locator, u32, &[u8]),
    ) -> Result<Vec<Locator>, SourceError> {
        let (mut starts, mut files, mut missing) = (Vec::new(), Vec::new(), Vec::new());
        for &relation in relations {
            let segments = self.segments(cluster, relation)?;
            missing.extend(segments.is_empty().then_some(relation));
            starts
                .extend((0..segments.len() as u32).map(|nth| (relation, nth.saturating_mul(cluster.blocks_per_file))));
            files.extend(segments);
        }
        self.open_each(&files, |index, Opened { blob, mismatch }| {
            let ((relation, first), failed) = (starts[index], |source| self.failed(&files[index], source));
            let find = |block, page: &_| {
                if is_damaged(block, page) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            };
            if let Some(mismatch) = mismatch
                && each_page(&blob, cluster.block_size, first, find).map_err(failed)?.is_continue()
            {
                return Err(mismatch);
            }
            let show = |block, page: &_| {
                each(relation, block, page);
                ControlFlow::Continue(())
            };
            each_page(&blob, cluster.block_size, first, show).map(drop).map_err(failed)
        })?;
        Ok(missing)
    }

    /// Whether some of its files hold only the blocks that have changed.
    pub(super) fn is_incremental(&self) -> bool {
        self.layers.len() > 1
    }

    /// Fails if a relation's file lies behind a link out of this copy, and has changed since the copy was made.
    pub fn check_links(&self, cluster: &RecoveryStart, relation: Locator) -> Result<(), SourceError> {
        let folder = database_folder(cluster, relation);
        self.layers.iter().try_for_each(|layer| layer.files.check_links(&folder, relation))
    }

    /// Reads all that the backup itself stores, and tells `checker` what is wrong. False if it has no checksums to compare with.
    pub fn check(&self, checker: &Checker) -> bool {
        self.layers[0].files.check(self.layers[0].manifest.as_ref(), checker)
    }

    /// The files of a relation's main fork.
    fn segments(&self, cluster: &RecoveryStart, relation: Locator) -> Result<Vec<PathBuf>, SourceError> {
        let (folder, mut files) = (database_folder(cluster, relation), Vec::new());
        for file in segment_files(&folder, relation) {
            match self.layers[0].find(&file)? {
                Some(_) => files.push(file),
                None => break,
            }
        }
        Ok(files)
    }

    fn expect_files(&self, mut files: Vec<PathBuf>) -> Result<(), SourceError> {
        self.layers.iter().try_for_each(|layer| layer.expect(&mut files))
    }

    /// The next file is fetched and checked while one is shown.
    fn open_each(
        &self,
        files: &[PathBuf],
        mut each: impl FnMut(usize, Opened) -> Result<(), SourceError>,
    ) -> Result<(), SourceError> {
        self.expect_files(files.to_vec())?;
        let mut all = files.iter().enumerate().map(|(index, file)| (index, open(&self.layers, file)));
        let show =
            |(index, opened): (usize, Result<Option<_>, _>)| opened?.map_or(Ok(()), |opened| each(index, opened));
        if files.len() < 2 {
            return all.try_for_each(show);
        }
        thread::scope(|scope| {
            let (sender, receiver) = mpsc::sync_channel(0);
            let fetch = move || all.try_for_each(|opened| sender.send(opened).ok());
            let fetcher = thread::Builder::new().name("walrow fetch".into()).spawn_scoped(scope, fetch);
            fetcher.map_err(|source| self.failed(Path::new(""), source))?;
            receiver.into_iter().try_for_each(show)
        })
    }

    fn failed(&self, file: &Path, source: io::Error) -> SourceError {
        SourceError::Io { path: self.root().join(file), source }
    }
}

/// A file as the first of `layers` has it.
fn open(layers: &[Arc<Layer>], file: &Path) -> Result<Option<Opened>, SourceError> {
    let [layer, below @ ..] = layers else { return Ok(None) };
    let earlier = || {
        let what = "it is missing, and a later backup holds only its changes";
        open(below, file)?.ok_or_else(|| below.first().unwrap_or(layer).damaged(file, what))
    };
    match layer.find(file)? {
        None => Ok(None),
        Some((Stored::Whole, name)) => layer.open(&name),
        Some((Stored::Unchanged, _)) => earlier().map(Some),
        Some((Stored::Changes, name)) => {
            let (own, earlier) = (layer.open(&name)?.ok_or_else(|| layer.damaged(&name, "it is missing"))?, earlier()?);
            let blob = increment::apply(&layer.kind, own.blob, earlier.blob);
            let blob = blob.map_err(|cause| layer.damaged(&name, cause))?;
            Ok(Some(Opened { blob, mismatch: own.mismatch.or(earlier.mismatch) }))
        }
    }
}

fn each_page(
    blob: &Blob,
    block_size: usize,
    first: u32,
    mut each: impl FnMut(u32, &[u8]) -> ControlFlow<()>,
) -> io::Result<ControlFlow<()>> {
    let (mut input, mut page) = (Sequential::buffered(blob), vec![0; block_size]);
    for block in first..u32::MAX {
        match input.read_exact(&mut page) {
            // A block that is being added is in the WAL.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => break,
            Ok(()) if each(block, &page).is_break() => return Ok(ControlFlow::Break(())),
            read => read?,
        }
    }
    Ok(ControlFlow::Continue(()))
}

/// The names that the files of a relation's main fork would have.
fn segment_files(folder: &Path, Locator { number, .. }: Locator) -> impl Iterator<Item = PathBuf> {
    (0..).map(move |segment| folder.join(if segment == 0 { number.to_string() } else { format!("{number}.{segment}") }))
}

/// The folder of a relation's files. PostgreSQL's counterpart: `GetDatabasePath`.
pub(crate) fn database_folder(cluster: &RecoveryStart, Locator { tablespace, database, .. }: Locator) -> PathBuf {
    match tablespace {
        GLOBAL_TABLESPACE => "global".into(),
        DEFAULT_TABLESPACE => format!("base/{database}").into(),
        _ => format!("pg_tblspc/{tablespace}/PG_{}_{}/{database}", cluster.major, cluster.catalog_version).into(),
    }
}
