//! A file or a folder, on disk or in a bucket. Nothing here writes.

use std::fs;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Component, Path, PathBuf};

#[cfg(feature = "s3")]
use super::bucket::Key;
use super::{Request, SourceError};

/// Far more than the list of any backup's files.
const MAX_METADATA: u64 = 2 << 30;

#[derive(Clone)]
pub(super) enum Place {
    Disk(PathBuf),
    #[cfg(feature = "s3")]
    Bucket(Key),
}

#[derive(Clone)]
pub(super) struct Entry {
    pub name: String,
    pub place: Place,
    pub is_folder: bool,
}

/// What lies directly in a folder, by name.
#[derive(Clone, Default, derive_more::Deref)]
pub(super) struct Entries(pub Vec<Entry>);

impl Entries {
    pub fn has(&self, name: &str) -> bool {
        self.iter().any(|entry| entry.name == name)
    }

    pub fn folder(&self, name: &str) -> Option<&Place> {
        self.iter().find(|entry| entry.is_folder && entry.name == name).map(|entry| &entry.place)
    }
}

/// Its positions are those of the whole file.
pub(super) trait Stream: Read + Seek + Send {}

impl<T: Read + Seek + Send> Stream for T {}

pub(crate) fn is_bucket(path: &Path) -> bool {
    ["s3://", "gs://", "az://"].iter().any(|scheme| path.as_os_str().as_encoded_bytes().starts_with(scheme.as_bytes()))
}

impl Place {
    #[cfg_attr(not(feature = "s3"), expect(unused_variables))]
    pub fn parse(path: &Path, request: &Request<'_>) -> Result<Self, SourceError> {
        match is_bucket(path) {
            #[cfg(feature = "s3")]
            true => Key::parse(&path.to_string_lossy(), request).map(Self::Bucket),
            #[cfg(not(feature = "s3"))]
            true => Err(SourceError::NoS3 { url: path.display().to_string() }),
            false => Ok(Self::Disk(path.to_owned())),
        }
    }

    /// As the user would write it.
    pub fn path(&self) -> PathBuf {
        match self {
            Self::Disk(path) => path.clone(),
            #[cfg(feature = "s3")]
            Self::Bucket(key) => key.url().into(),
        }
    }

    pub fn label(&self) -> String {
        self.path().display().to_string()
    }

    pub fn on_disk(&self) -> Option<&Path> {
        match self {
            Self::Disk(path) => Some(path),
            #[cfg(feature = "s3")]
            Self::Bucket(_) => None,
        }
    }

    /// With `.` and links such as pgBackRest's `latest` resolved, so that its name and its parent mean something.
    pub fn real(&self) -> Self {
        let is_indirect = |path: &&Path| path.is_relative() || path.components().collect::<PathBuf>().is_symlink();
        self.on_disk().filter(is_indirect).and_then(|path| path.canonicalize().ok()).map_or(self.clone(), Self::Disk)
    }

    pub fn name(&self) -> String {
        self.path().file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// `below` may come from a backup's own list, and never leads out of this place.
    pub fn join(&self, below: impl AsRef<Path>) -> Self {
        let below = relative(below.as_ref());
        match self {
            Self::Disk(path) => Self::Disk(path.join(below)),
            #[cfg(feature = "s3")]
            Self::Bucket(key) => Self::Bucket(key.join(&below.to_string_lossy())),
        }
    }

    /// The top is its own parent.
    pub fn parent(&self) -> Self {
        match self {
            Self::Disk(path) => Self::Disk(match path.parent() {
                Some(parent) if parent.as_os_str().is_empty() => ".".into(),
                parent => parent.unwrap_or(path).to_owned(),
            }),
            #[cfg(feature = "s3")]
            Self::Bucket(key) => Self::Bucket(key.parent()),
        }
    }

    /// None if it is a file, or is not there.
    pub fn entries(&self) -> Result<Entries, SourceError> {
        let mut entries = match self {
            Self::Disk(path) => {
                let entry = |entry: io::Result<fs::DirEntry>| {
                    let (path, kind) = entry.and_then(|entry| Ok((entry.path(), entry.file_type()?)))?;
                    let (is_folder, place) = (kind.is_dir() || kind.is_symlink() && path.is_dir(), Self::Disk(path));
                    Ok(Entry { name: place.name(), place, is_folder })
                };
                match fs::read_dir(path).and_then(|entries| entries.map(entry).collect()) {
                    Err(error) if is_absent(&error) => Vec::new(),
                    entries => entries.map_err(|source| self.failed(source))?,
                }
            }
            #[cfg(feature = "s3")]
            Self::Bucket(key) => key.entries()?,
        };
        entries.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(Entries(entries))
    }

    pub fn is_file(&self) -> Result<bool, SourceError> {
        match self {
            Self::Disk(path) => match fs::metadata(path) {
                Err(error) if is_absent(&error) => Ok(false),
                found => found.map(|found| !found.is_dir()).map_err(|source| self.failed(source)),
            },
            #[cfg(feature = "s3")]
            Self::Bucket(key) => key.with_version().map(|key| key.is_some()),
        }
    }

    /// The file from the start of `range`. Nothing past its end may be read.
    pub fn open(&self, range: Range<u64>) -> io::Result<Box<dyn Stream>> {
        match self {
            Self::Disk(path) => {
                let mut file = fs::File::open(path)?;
                file.seek(SeekFrom::Start(range.start))?;
                Ok(Box::new(file))
            }
            #[cfg(feature = "s3")]
            Self::Bucket(key) => Ok(Box::new(key.open(range)?)),
        }
    }

    /// A file that describes a backup; `None` if it is not there.
    pub fn read(&self) -> Result<Option<Vec<u8>>, SourceError> {
        let mut bytes = Vec::new();
        match self.open(0..u64::MAX).and_then(|file| file.take(MAX_METADATA).read_to_end(&mut bytes)) {
            Err(error) if is_absent(&error) => Ok(None),
            Err(error) => Err(self.failed(error)),
            Ok(len) if len as u64 == MAX_METADATA => Err(self.damaged("it is larger than 2 GB")),
            Ok(_) => Ok(Some(bytes)),
        }
    }

    /// For an error in reading it, or in making sense of what was read.
    pub fn failed(&self, error: io::Error) -> SourceError {
        match error.downcast::<SourceError>() {
            Ok(error) => error,
            Err(source) if source.raw_os_error().is_some() || is_absent(&source) => {
                SourceError::Io { path: self.path(), source }
            }
            Err(source) => SourceError::Corrupt { file: self.label(), source },
        }
    }

    pub fn damaged(&self, what: impl ToString) -> SourceError {
        SourceError::DamagedBackup { file: self.label(), what: what.to_string() }
    }
}

pub(super) fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

/// Without `/`, `.` and `..`.
pub(super) fn relative(path: &Path) -> PathBuf {
    path.components().filter(|part| matches!(part, Component::Normal(_))).collect()
}
