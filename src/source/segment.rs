//! One segment of the log, of which there may be several copies: archived, partial, recycled or damaged.
//!
//! Invariant: the copy that is read is the one whose records are sound the furthest. If even that one falls short of
//! the segment's end while another could not be read, reading past it is an error, and never the end of the log.

use std::io::{self, Read};
use std::sync::{Arc, Mutex};

use super::blob::ReadAt;
use super::cache::Identity;
use super::file::Home;
use super::{Bytes, Content, File, SourceError, Spool};
use crate::base::{Lsn, Pool, Timeline, lock};
use crate::wal::{Extent, Feed, Geometry, Reader, SegmentHeader, WalError};

/// What all segments of an archive share.
pub(super) struct Cluster {
    pub geometry: Geometry,
    /// The file that `geometry` is from.
    pub named_by: Arc<str>,
    pub spool: Arc<Spool>,
}

impl Cluster {
    pub fn mixed_with(&self, file: &str, found: Geometry) -> SourceError {
        let (other, other_id) = (self.named_by.to_string(), self.geometry.system_id);
        SourceError::Mixed { file: file.to_owned(), id: found.system_id, other, other_id }
    }
}

pub(super) struct Candidate {
    pub file: Arc<File>,
    /// How many of its bytes are on the history: fewer than all if a new timeline branches off within it.
    pub limit: u64,
}

pub(super) struct Segment {
    start: Lsn,
    timeline: Timeline,
    /// The likeliest to be whole and cheap come first.
    copies: Vec<Candidate>,
    cluster: Arc<Cluster>,
    opened: Mutex<Option<Opened>>,
}

/// A copy, ready to be read.
#[derive(Clone)]
struct Opened {
    start: Lsn,
    timeline: Timeline,
    geometry: Geometry,
    label: Arc<str>,
    bytes: Bytes,
    limit: u64,
    /// The offset of a page from which nothing can be had, and why.
    failure: Option<(u64, Arc<WalError>)>,
}

impl Segment {
    pub fn new(start: Lsn, timeline: Timeline, mut copies: Vec<Candidate>, cluster: &Arc<Cluster>) -> Self {
        copies.sort_by_key(|copy| (u64::MAX - copy.limit, copy.file.name.is_partial, copy.file.name.packing.is_some()));
        Self { start, timeline, copies, cluster: Arc::clone(cluster), opened: Mutex::new(None) }
    }

    /// Whether each copy is blank, or recycled and still holds an earlier segment's pages.
    ///
    /// It fails if one is of another cluster. What cannot be read counts as used, and is reported when it is needed.
    pub fn is_unused(&self) -> Result<bool, SourceError> {
        let geometry = self.cluster.geometry;
        let mut is_unused = true;
        for Candidate { file, .. } in &self.copies {
            let head = file.head(SegmentHeader::SIZE as u64);
            is_unused &= match head.as_ref().map(|head| (head, SegmentHeader::parse(head, &file.label))) {
                Ok((_, Ok(Some(header)))) if header.geometry != geometry => {
                    return Err(self.cluster.mixed_with(&file.label, header.geometry));
                }
                Ok((_, Ok(Some(SegmentHeader { address, .. })))) => {
                    address < self.start && geometry.segment_start(address) == address
                }
                Ok((head, _)) => head.iter().all(|&byte| byte == 0),
                Err(_) => false,
            };
        }
        Ok(is_unused)
    }

    pub fn extent(self: &Arc<Self>, at: Lsn) -> Result<Extent, WalError> {
        let Extent { len, file, fill } = self.open()?.extent_at(at)?;
        let segment = Arc::clone(self);
        let fill = move |buffer: &mut [u8]| match fill(buffer) {
            // The server has recycled its copy, which it does only once the archive has one.
            Err(error) if error.kind() == io::ErrorKind::NotFound && segment.copies.len() > 1 => {
                segment.close();
                segment.open().map_err(|_| error)?.read_at(at, buffer)
            }
            filled => filled,
        };
        Ok(Extent { len, file, fill: Box::new(fill) })
    }

    /// `None` if it would not show that a copy has changed.
    pub fn identity(&self) -> Option<Identity> {
        let (geometry, mut places, mut versions) = (self.cluster.geometry, String::new(), String::new());
        for Candidate { file, limit } in &self.copies {
            let (place, version) = file.identity()?;
            places += &format!("{place}\n");
            versions += &format!("{version} {limit}\n");
        }
        let name = format!("{}-{}", geometry.system_id, geometry.segment_name(self.timeline, self.start));
        let is_dear =
            self.copies.iter().all(|copy| copy.file.name.packing.is_some() || !matches!(copy.file.home, Home::Here(_)));
        Some(Identity { name, places, versions, is_dear })
    }

    /// Starts any download, without waiting for it.
    pub fn request(&self) {
        if self.opened.try_lock().is_ok_and(|opened| opened.is_none()) {
            self.copies.iter().for_each(|copy| copy.file.expect(true));
        }
    }

    /// Unpacks it ahead of need, unless another thread does. A failure comes up again when the bytes are asked for.
    pub fn prepare(&self) {
        if let Ok(mut opened) = self.opened.try_lock()
            && opened.is_none()
        {
            *opened = self.choose().ok();
        }
    }

    pub fn is_being_prepared(&self) -> bool {
        matches!(self.opened.try_lock(), Err(std::sync::TryLockError::WouldBlock))
    }

    /// Gives up the room that it takes in the spool.
    pub fn close(&self) {
        *lock(&self.opened) = None;
        self.copies.iter().for_each(|copy| copy.file.expect(false));
    }

    fn open(&self) -> Result<Opened, WalError> {
        let mut opened = lock(&self.opened);
        match &*opened {
            Some(opened) => Ok(opened.clone()),
            None => Ok(opened.insert(self.choose()?).clone()),
        }
    }

    fn choose(&self) -> Result<Opened, WalError> {
        if let [only] = &self.copies[..] {
            return self.open_copy(only);
        }
        self.is_unused()?;
        let end = self.cluster.geometry.segment_end(self.start);
        let mut tried = Vec::new();
        for copy in &self.copies {
            tried.push(match self.open_copy(copy) {
                Ok(mut opened) => match opened.check() {
                    (reach, _) if reach >= end => return Ok(opened),
                    (reach, error) => (Some((reach, opened)), error),
                },
                Err(error) => (None, Some(error)),
            });
        }
        tried.sort_by_key(|(opened, _)| std::cmp::Reverse(opened.as_ref().map(|(reach, _)| *reach)));
        let best = tried.first_mut().and_then(|(best, error)| Some((best.take()?, error.is_some())));
        match (best, tried.into_iter().find_map(|(_, error)| error)) {
            (Some(((reach, mut best), false)), Some(error)) => {
                best.failure = Some((self.cluster.geometry.page_start(reach).0 - self.start.0, Arc::new(error)));
                Ok(best)
            }
            (Some(((_, best), _)), _) => Ok(best),
            (None, error) => Err(error.expect("a segment has a copy, and one that did not open has an error")),
        }
    }

    fn open_copy(&self, Candidate { file, limit }: &Candidate) -> Result<Opened, WalError> {
        let Cluster { geometry, spool, .. } = &*self.cluster;
        let failed = |error, lsn| match error {
            SourceError::Io { source, .. } if source.kind() == io::ErrorKind::NotFound => {
                WalError::Recycled { file: file.label.to_string(), lsn }
            }
            SourceError::Io { source, .. } => WalError::Io { file: file.label.to_string(), lsn, source },
            SourceError::Corrupt { file, source } => {
                WalError::Io { file, lsn, source: io::Error::other(format!("the file cannot be unpacked: {source}")) }
            }
            error => error.into(),
        };
        let (bytes, failure) = match file.content().map_err(|error| failed(error, self.start))? {
            Content::Plain(bytes) => (bytes, None),
            Content::Packed(packed) => {
                let wanted = if *limit < geometry.segment_size { *limit } else { geometry.segment_size + 1 };
                let (spooled, error) = spool.keep(packed.take(wanted))?;
                if spooled.len() > geometry.segment_size {
                    return Err(SourceError::TooLarge { file: file.label.to_string() }.into());
                }
                let pages = geometry.page_start(Lsn(spooled.len())).0;
                // A partial file stops in the middle of its stream.
                let error = error.filter(|_| !file.name.is_partial);
                let error = error.map(|source| failed(file.corrupt(source), Lsn(self.start.0 + pages)));
                (Bytes::Spooled(spooled), error.map(|error| (pages, Arc::new(error))))
            }
        };
        file.expect(false);
        let label = match *limit < geometry.segment_size {
            true => format!("{} (in place of {})", file.label, geometry.segment_name(self.timeline, self.start)).into(),
            false => Arc::clone(&file.label),
        };
        let Self { start, timeline, .. } = *self;
        Ok(Opened { start, timeline, geometry: *geometry, label, bytes, limit: *limit, failure })
    }
}

/// An error cannot be cloned. A file that cannot be read keeps its kind, by which `--skip-damage` knows it.
fn again(error: &Arc<WalError>) -> WalError {
    match &**error {
        WalError::Io { file, lsn, source } => {
            WalError::Io { file: file.clone(), lsn: *lsn, source: io::Error::other(source.to_string()) }
        }
        _ => WalError::Source(Box::new(Arc::clone(error))),
    }
}

impl Opened {
    fn extent_at(self, at: Lsn) -> Result<Extent, WalError> {
        let offset = at.0 - self.start.0;
        let end = match &self.failure {
            Some((from, error)) if offset >= *from => return Err(again(error)),
            Some((from, _)) => *from,
            None => self.geometry.segment_size,
        };
        let (len, file) = (Extent::GOOD_SIZE.min((end - offset) as usize), Arc::clone(&self.label));
        Ok(Extent { len, file, fill: Box::new(move |buffer| self.read_at(at, buffer)) })
    }

    fn read_at(&self, at: Lsn, buffer: &mut [u8]) -> io::Result<usize> {
        let offset = at.0 - self.start.0;
        let len = buffer.len().min(self.limit.saturating_sub(offset) as usize);
        self.bytes.read_at(offset, &mut buffer[..len])
    }

    /// How far its records are sound, and what stopped them unless that is an ordinary end.
    fn check(&mut self) -> (Lsn, Option<WalError>) {
        let (start, pool) = (self.start, Pool::new(1));
        let mut reader = Reader::new(self, &pool, start, Lsn::MAX, Arc::new(|_| false));
        let error = reader.next().err();
        (reader.reach(), error)
    }
}

/// The copy alone, as if it were the whole log.
impl Feed for Opened {
    fn geometry(&self) -> Geometry {
        self.geometry
    }

    fn timeline_at(&self, _: Lsn) -> Timeline {
        self.timeline
    }

    fn extent(&mut self, at: Lsn) -> Result<Option<Extent>, WalError> {
        (self.geometry.segment_start(at) == self.start).then(|| self.clone().extent_at(at)).transpose()
    }

    fn segment_from(&self, lsn: Lsn) -> Option<Lsn> {
        (lsn <= self.start).then_some(self.start)
    }
}
