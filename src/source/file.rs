//! Segment files: their names, and their bytes, plain or compressed.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::SourceError;
use crate::base::{Lsn, Timeline};
use crate::wal::{Extent, Geometry, SegmentHeader};

/// The three numbers in a segment's name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SegmentId {
    log: u32,
    segment: u32,
    pub timeline: Timeline,
}

impl SegmentId {
    pub fn start(self, geometry: Geometry) -> Option<Lsn> {
        let low = u32::try_from(u64::from(self.segment) * geometry.segment_size).ok()?;
        Some(Lsn(u64::from(self.log) << 32 | u64::from(low)))
    }
}

pub(super) enum Name {
    Segment(SegmentId),
    History(Timeline),
}

impl Name {
    pub fn parse(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_str()?;
        let hex = |at: usize| u32::from_str_radix(name.get(at..at + 8)?, 16).ok();
        let timeline = Timeline(hex(0)?);
        if name.get(8..)? == ".history" {
            return Some(Self::History(timeline));
        }
        let id = SegmentId { log: hex(8)?, segment: hex(16)?, timeline };
        matches!(name.get(24..)?, "" | ".zst").then_some(Self::Segment(id))
    }
}

/// The files among `paths`, and those in the folders among them.
pub(super) fn list(paths: &[PathBuf]) -> Result<Vec<PathBuf>, SourceError> {
    let mut files = Vec::new();
    for path in paths {
        let failed = |source| SourceError::Io { path: path.clone(), source };
        if fs::metadata(path).map_err(failed)?.is_dir() {
            for entry in fs::read_dir(path).map_err(failed)? {
                files.push(entry.map_err(failed)?.path());
            }
        } else {
            files.push(path.clone());
        }
    }
    Ok(files)
}

pub(super) fn read(path: &Path) -> Result<Vec<u8>, SourceError> {
    fs::read(path).map_err(|source| SourceError::Io { path: path.to_owned(), source })
}

pub(super) struct SegmentFile {
    pub id: SegmentId,
    path: PathBuf,
    label: Arc<str>,
    is_compressed: OnceLock<bool>,
}

impl SegmentFile {
    pub fn new(path: PathBuf, id: SegmentId) -> Self {
        Self { id, label: path.display().to_string().into(), path, is_compressed: OnceLock::new() }
    }

    fn is_compressed(&self) -> bool {
        const ZSTD_MAGIC: [u8; 4] = [0x28, 0xB5, 0x2F, 0xFD];
        let sniff = || io::Result::Ok(BufReader::with_capacity(4, File::open(&self.path)?).fill_buf()? == ZSTD_MAGIC);
        *self.is_compressed.get_or_init(|| sniff().unwrap_or(false))
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = File::open(&self.path)?;
        if self.is_compressed() {
            let mut decoder = zstd::Decoder::new(file)?;
            io::copy(&mut decoder.by_ref().take(offset), &mut io::sink())?;
            return fill(decoder, buffer);
        }
        file.seek(SeekFrom::Start(offset))?;
        fill(file, buffer)
    }

    fn first_bytes(&self) -> Result<[u8; SegmentHeader::SIZE], SourceError> {
        let mut bytes = [0; SegmentHeader::SIZE];
        self.read_at(0, &mut bytes).map_err(|source| SourceError::Io { path: self.path.clone(), source })?;
        Ok(bytes)
    }

    pub fn header(&self) -> Result<Option<SegmentHeader>, SourceError> {
        Ok(SegmentHeader::parse(&self.first_bytes()?, &self.label)?)
    }

    /// Whether it is blank, or recycled and still holds an earlier segment's pages.
    pub fn is_unused(&self, start: Lsn) -> Result<bool, SourceError> {
        let bytes = self.first_bytes()?;
        let is_older = |header: SegmentHeader| {
            header.address < start && header.geometry.segment_start(header.address) == header.address
        };
        Ok(bytes == [0; SegmentHeader::SIZE] || SegmentHeader::parse(&bytes, &self.label)?.is_some_and(is_older))
    }

    pub fn extent(self: &Arc<Self>, offset: u64, segment_size: u64) -> Extent {
        let rest = (segment_size - offset) as usize;
        let len = if self.is_compressed() { rest } else { rest.min(Extent::GOOD_SIZE) };
        let file = Arc::clone(self);
        Extent { len, file: Arc::clone(&self.label), fill: Box::new(move |buffer| file.read_at(offset, buffer)) }
    }
}

/// Reads until the buffer is full or the input ends.
fn fill(mut input: impl Read, buffer: &mut [u8]) -> io::Result<usize> {
    let mut filled = 0;
    while filled < buffer.len() {
        match input.read(&mut buffer[filled..]) {
            Ok(0) => break,
            Ok(len) => filled += len,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(filled)
}
