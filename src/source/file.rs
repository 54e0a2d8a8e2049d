//! One file of the log, be it on disk, inside a tar file, in a bucket or behind a command.

use std::fs;
use std::io::{self, BufRead, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;

use super::blob::{Blob, ReadAt, Sequential};
use super::place::Place;
use super::repository::Keyring;
use super::restore::Restorer;
use super::spool::{Spooled, fill};
use super::{Codec, Name, SourceError};
use crate::wal::SegmentHeader;

#[derive(Clone)]
pub(super) enum Bytes {
    /// The file is opened anew for each read: that shows when the server has recycled it, and holds no descriptors.
    Disk { path: Arc<Path>, start: u64, len: u64 },
    /// Unpacked or fetched earlier.
    Spooled(Spooled),
}

impl Bytes {
    pub fn of_file(path: &Path) -> Self {
        Self::Disk { path: path.into(), start: 0, len: u64::MAX }
    }
}

/// It fills the buffer as far as there are bytes.
impl ReadAt for Bytes {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Spooled(spooled) => spooled.read_at(offset, buffer),
            Self::Disk { path, start, len } => {
                let mut file = match fs::File::open(path) {
                    // pg_receivewal has finished it in the meantime.
                    Err(_) if path.extension().is_some_and(|ending| ending == "partial") && !path.exists() => {
                        fs::File::open(path.with_extension(""))?
                    }
                    file => file?,
                };
                file.seek(SeekFrom::Start(start + offset))?;
                let (filled, error) = fill(file.take(len.saturating_sub(offset)), buffer);
                error.map_or(Ok(filled), Err)
            }
        }
    }
}

pub(super) enum Home {
    Here(Bytes),
    #[cfg(feature = "s3")]
    Bucket(super::bucket::Object),
    /// With the name to ask for.
    Command(Arc<Restorer>, String),
}

pub(super) struct File {
    pub name: Name,
    /// Where it is, for messages.
    pub label: Arc<str>,
    pub home: Home,
    pub keyring: Arc<Keyring>,
}

/// What a file holds.
pub(super) enum Content {
    Plain(Bytes),
    Packed(Box<dyn Read>),
}

impl Content {
    pub fn into_reader(self) -> Box<dyn Read> {
        match self {
            Self::Plain(bytes) => Box::new(Sequential { blob: Arc::new(bytes), offset: 0 }),
            Self::Packed(reader) => reader,
        }
    }
}

impl File {
    pub fn content(&self) -> Result<Content, SourceError> {
        let bytes = match &self.home {
            Home::Here(bytes) => bytes.clone(),
            #[cfg(feature = "s3")]
            Home::Bucket(object) => Bytes::Spooled(object.bytes()?),
            Home::Command(restorer, name) => Bytes::Spooled(restorer.bytes(name)?),
        };
        let mut stored: Box<dyn BufRead> = Box::new(Sequential::buffered(&(Arc::new(bytes.clone()) as Blob)));
        let is_encrypted = stored.fill_buf().map_err(|source| self.unreadable(source))?.starts_with(b"Salted__");
        let place = self.place().filter(|_| is_encrypted);
        if let Some(passphrase) = place.map(|place| self.keyring.find(&place)).transpose()?.flatten() {
            stored = Box::new(passphrase.decrypt(stored, false).map_err(|source| self.corrupt(source))?);
        }
        let head = stored.fill_buf().map_err(|source| self.corrupt(source))?;
        match Codec::detect(head, self.name.packing, &self.label)? {
            Codec::Plain if !is_encrypted => Ok(Content::Plain(bytes)),
            codec => codec.unpack(stored).map(Content::Packed).map_err(|source| self.corrupt(source)),
        }
    }

    fn place(&self) -> Option<Place> {
        match &self.home {
            Home::Here(Bytes::Disk { path, start: 0, .. }) => Some(Place::Disk(path.to_path_buf())),
            #[cfg(feature = "s3")]
            Home::Bucket(object) => Some(Place::Bucket(object.key.clone())),
            _ => None,
        }
    }

    /// That of a segment; `None` if it is blank.
    pub fn header(&self) -> Result<Option<SegmentHeader>, SourceError> {
        Ok(SegmentHeader::parse(&self.head(SegmentHeader::SIZE as u64)?, &self.label)?)
    }

    /// Where it is, and something that changes when it does.
    pub fn identity(&self) -> Option<(String, String)> {
        match &self.home {
            Home::Here(Bytes::Disk { path, start, .. }) => {
                let (place, metadata) = (std::path::absolute(path).ok()?, fs::metadata(path).ok()?);
                let time = metadata.modified().ok()?.duration_since(std::time::UNIX_EPOCH).ok()?;
                Some((format!("{} {start}", place.display()), format!("{} {}", metadata.len(), time.as_nanos())))
            }
            Home::Here(Bytes::Spooled(_)) | Home::Command(..) => None,
            #[cfg(feature = "s3")]
            Home::Bucket(object) => Some((self.label.to_string(), object.key.version.clone())),
        }
    }

    /// The first `limit` bytes of the content, or all of it if it has fewer.
    pub fn head(&self, limit: u64) -> Result<Vec<u8>, SourceError> {
        let mut bytes = Vec::new();
        match self.content()?.into_reader().take(limit).read_to_end(&mut bytes) {
            Err(source) if !self.name.is_partial => Err(self.corrupt(source)),
            _ => Ok(bytes),
        }
    }

    /// Says whether the content will be wanted soon, or not for a while. Only what is fetched has any use for that.
    pub fn expect(&self, is_wanted: bool) {
        match &self.home {
            Home::Command(restorer, name) if !is_wanted => restorer.release(name),
            Home::Here(_) | Home::Command(..) => {}
            #[cfg(feature = "s3")]
            Home::Bucket(object) => object.expect(is_wanted),
        }
    }

    pub fn unreadable(&self, source: io::Error) -> SourceError {
        SourceError::Io { path: (*self.label).into(), source }
    }

    /// For an error in unpacking, unless the system reported it.
    pub fn corrupt(&self, source: io::Error) -> SourceError {
        match source.raw_os_error() {
            Some(_) => self.unreadable(source),
            None if source.kind() == io::ErrorKind::OutOfMemory => {
                SourceError::LargeDictionary { file: self.label.to_string() }
            }
            None => SourceError::Corrupt { file: self.label.to_string(), source },
        }
    }
}
