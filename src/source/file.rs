//! One stored file, be it on disk, inside a tar file or in a bucket.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;

use super::spool::{Spooled, fill};
use super::{Codec, Name, SourceError};

/// Bytes that can be read at any offset, from any thread.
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

    /// Fills the buffer as far as there are bytes, and returns how many.
    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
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

struct Sequential {
    bytes: Bytes,
    offset: u64,
}

impl Read for Sequential {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.bytes.read_at(self.offset, buffer).inspect(|&len| self.offset += len as u64)
    }
}

pub(super) enum Home {
    Here(Bytes),
    #[cfg(feature = "s3")]
    Bucket(super::s3::Object),
}

pub(super) struct File {
    pub name: Name,
    /// Where it is, for messages.
    pub label: Arc<str>,
    pub home: Home,
}

/// What a file holds.
pub(super) enum Content {
    Plain(Bytes),
    Packed(Box<dyn Read>),
}

impl Content {
    pub fn into_reader(self) -> Box<dyn Read> {
        match self {
            Self::Plain(bytes) => Box::new(Sequential { bytes, offset: 0 }),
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
        };
        let mut stored = BufReader::with_capacity(64 << 10, Sequential { bytes: bytes.clone(), offset: 0 });
        let head = stored.fill_buf().map_err(|source| self.unreadable(source))?;
        match Codec::detect(head, self.name.packing, &self.label)? {
            Codec::Plain => Ok(Content::Plain(bytes)),
            codec => codec.unpack(stored).map(Content::Packed).map_err(|source| self.corrupt(source)),
        }
    }

    /// Where it is, and something that changes when it does.
    pub fn identity(&self) -> Option<(String, String)> {
        match &self.home {
            Home::Here(Bytes::Disk { path, start, .. }) => {
                let (place, metadata) = (std::path::absolute(path).ok()?, fs::metadata(path).ok()?);
                let time = metadata.modified().ok()?.duration_since(std::time::UNIX_EPOCH).ok()?;
                Some((format!("{} {start}", place.display()), format!("{} {}", metadata.len(), time.as_nanos())))
            }
            Home::Here(Bytes::Spooled(_)) => None,
            #[cfg(feature = "s3")]
            Home::Bucket(object) => Some((self.label.to_string(), object.version.clone())),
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

    /// Says whether the content will be wanted soon, or not for a while. Only a download has any use for that.
    #[cfg_attr(not(feature = "s3"), expect(unused_variables))]
    pub fn expect(&self, is_wanted: bool) {
        match &self.home {
            Home::Here(_) => {}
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
