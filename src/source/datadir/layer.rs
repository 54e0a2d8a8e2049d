//! One backup by itself: whole files, or only what has changed since the backup that it rests on.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Checker, Folder, Manifest, Opened, Part, Tars};
use crate::base::Map;
use crate::source::WAL_FOLDERS;
use crate::source::blob::{Blob, Sequential};
use crate::source::place::{Entries, Place};
use crate::source::recovery::Label;
use crate::source::{SourceError, Spool};
use crate::wal::Locator;

/// A way to store files.
pub(in crate::source) trait Files: Send + Sync {
    fn list(&self, folder: &Path) -> Result<Vec<PathBuf>, SourceError>;

    fn has(&self, file: &Path) -> Result<bool, SourceError>;

    /// Says that these are about to be opened.
    fn expect(&self, _files: &[PathBuf]) -> Result<(), SourceError> {
        Ok(())
    }

    /// `None` if it is not there.
    fn open(&self, file: &Path) -> Result<Option<Blob>, SourceError>;

    /// See [`super::DataDir::check`].
    fn check(&self, manifest: Option<&Manifest>, checker: &Checker) -> bool;

    /// See [`super::DataDir::check_links`].
    fn check_links(&self, _folder: &Path, _relation: Locator) -> Result<(), SourceError> {
        Ok(())
    }
}

/// How a backup holds a file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::source) enum Stored {
    Whole,
    Changes,
    Unchanged,
}

pub(in crate::source) enum Kind {
    Full,
    /// PostgreSQL's own, since 17: a file's name says whether it holds changes.
    Incremental,
    /// WAL-G's, with the files that are not whole.
    Delta(Map<PathBuf, Stored>),
}

pub(in crate::source) struct Layer {
    /// For messages.
    pub root: PathBuf,
    /// Where its WAL is.
    pub wal: PathBuf,
    /// Whether that is the archive of a backup tool.
    pub is_in_repository: bool,
    pub files: Box<dyn Files>,
    pub kind: Kind,
    pub label: Option<Label>,
    pub manifest: Option<Manifest>,
}

impl Layer {
    pub fn new(root: &Place, wal: PathBuf, files: impl Files + 'static, kind: Kind) -> Self {
        Self {
            root: root.path(),
            wal,
            is_in_repository: false,
            files: Box::new(files),
            kind,
            label: None,
            manifest: None,
        }
    }

    /// `place` is a data directory, a folder that `pg_basebackup` wrote, or the `base.tar` in one.
    /// `tablespaces` has a folder for each by its OID, if they are not to be found through `pg_tblspc`.
    pub fn of_directory(
        place: &Place,
        entries: &Entries,
        tablespaces: Option<&Place>,
        spool: &Arc<Spool>,
    ) -> Result<Self, SourceError> {
        let is_file = entries.is_empty() && place.is_file()?;
        if let Some(Err(source)) = place.on_disk().map(std::fs::metadata) {
            return Err(place.failed(source));
        }
        let root = if is_file { place.parent() } else { place.clone() };
        let entries = if is_file { &root.entries()? } else { entries };
        let own = |stem: &str| Part::named(entries, stem).next().filter(|_| is_file || !entries.has("PG_VERSION"));
        let layer = match if is_file { Some(place) } else { own("base") } {
            Some(base) => {
                let parts = [Part::new(base, "")].into_iter().chain(Part::of_tablespaces(entries)).collect();
                Self::new(&root, own("pg_wal").unwrap_or(base).path(), Tars::new(parts, spool), Kind::Full)
            }
            None => {
                let wal = root.join(WAL_FOLDERS.into_iter().find(|name| entries.has(name)).unwrap_or(WAL_FOLDERS[0]));
                Self::new(&root, wal.path(), Folder::new(&root, tablespaces, spool), Kind::Full)
            }
        };
        layer.described_by(&root.join("backup_manifest"))
    }

    /// With what its label says, and its manifest if it has one.
    pub fn described_by(mut self, manifest: &Place) -> Result<Self, SourceError> {
        let (name, mut text) = (Path::new("backup_label"), Vec::new());
        if let Some(blob) = self.files.open(name)? {
            let read = Sequential::buffered(&blob).take(1 << 20).read_to_end(&mut text);
            read.map_err(|source| SourceError::Io { path: self.root.join(name), source })?;
        }
        // One that makes no sense is reported when it is read for good.
        self.label = Label::parse(&String::from_utf8_lossy(&text)).ok();
        if let Some(label) = self.label {
            self.kind = if label.rests_on.is_some() { Kind::Incremental } else { Kind::Full };
            // A server that was restored keeps the manifest of that time, and other tools copy it along.
            self.manifest = Manifest::read(manifest)?.filter(|manifest| manifest.span.start == label.start);
        }
        Ok(self)
    }

    fn promises(&self, file: &Path) -> bool {
        self.manifest.as_ref().is_some_and(|manifest| manifest.files.contains_key(file))
    }

    pub(super) fn list(&self, folder: &Path) -> Result<Vec<PathBuf>, SourceError> {
        let mut files = self.files.list(folder)?;
        if let Kind::Delta(others) = &self.kind {
            files.extend(others.keys().filter(|file| file.parent() == Some(folder)).cloned());
        }
        Ok(files)
    }

    /// How a file is held, and under which name.
    pub(super) fn find(&self, file: &Path) -> Result<Option<(Stored, PathBuf)>, SourceError> {
        let has = |name: &Path| Ok::<_, SourceError>(self.promises(name) || self.files.has(name)?);
        match &self.kind {
            Kind::Delta(others) if let Some(&stored) = others.get(file) => return Ok(Some((stored, file.into()))),
            Kind::Incremental => {
                let name =
                    file.with_file_name(format!("INCREMENTAL.{}", file.file_name().unwrap_or_default().display()));
                if has(&name)? {
                    return Ok(Some((Stored::Changes, name)));
                }
            }
            _ => {}
        }
        Ok(has(file)?.then(|| (Stored::Whole, file.into())))
    }

    /// Leaves in `files` those for which the backup below is needed.
    pub(super) fn expect(&self, files: &mut Vec<PathBuf>) -> Result<(), SourceError> {
        if matches!(self.kind, Kind::Full) {
            return self.files.expect(&std::mem::take(files));
        }
        let mut names = Vec::new();
        for file in std::mem::take(files) {
            let Some((stored, name)) = self.find(&file)? else { continue };
            files.extend((stored != Stored::Whole).then_some(file));
            names.extend((stored != Stored::Unchanged).then_some(name));
        }
        self.files.expect(&names)
    }

    pub(super) fn open(&self, name: &Path) -> Result<Option<Opened>, SourceError> {
        let expected = self.manifest.as_ref().and_then(|manifest| manifest.files.get(name));
        let Some(blob) = self.files.open(name)? else {
            return expected.map_or(Ok(None), |_| Err(self.damaged(name, "it is missing")));
        };
        let checked = expected.map(|expected| expected.check(Sequential::buffered(&blob)));
        let mismatch = match checked.transpose() {
            Ok(_) => None,
            Err(error) if error.kind() == io::ErrorKind::InvalidData => Some(self.damaged(name, error)),
            Err(error) => return Err(self.damaged(name, error)),
        };
        Ok(Some(Opened { blob, mismatch }))
    }

    pub(super) fn damaged(&self, file: &Path, what: impl ToString) -> SourceError {
        SourceError::DamagedBackup { file: self.root.join(file).display().to_string(), what: what.to_string() }
    }
}
