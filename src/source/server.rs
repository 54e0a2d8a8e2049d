//! WAL from a live server or standby, by physical replication.
//!
//! Invariant: nothing is handed out past the flush position that the server reported, since a crash could take back
//! anything later. No slot is made, so the server keeps no WAL for walrow's sake.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::blob::ReadAt;
use super::{History, SourceError, Spool, Spooled};
use crate::base::{Lsn, Major, Timeline};
use crate::pgwire::{ConnInfo, ConnectionError, Event, Replication};
use crate::wal::{Extent, Geometry, SegmentHeader};

/// How long the server may keep silent about WAL that it has.
const PATIENCE: Duration = Duration::from_secs(60);
/// The SQLSTATE for a segment that the server does not have.
pub(super) const UNDEFINED_FILE: &str = "58P01";

pub(super) struct Server {
    info: ConnInfo,
    /// For messages.
    pub label: String,
    pub geometry: Geometry,
    pub history: History,
    /// The WAL that it has, from a segment's start.
    pub span: Range<Lsn>,
    replication: Replication,
    /// The timeline of the running stream, and its next byte.
    stream: Option<(Timeline, Lsn)>,
    spool: Arc<Spool>,
    /// What has come of each segment, from its start.
    received: BTreeMap<Lsn, Spooled>,
    recent: VecDeque<Lsn>,
}

impl Server {
    pub fn connect(info: &ConnInfo, spool: &Arc<Spool>) -> Result<Self, SourceError> {
        let Call { replication, identity: Identity { geometry, history, flushed }, label } = Call::open(info)?;
        let (info, span, spool) = (info.clone(), Lsn(0)..flushed, Arc::clone(spool));
        let (stream, received, recent) = Default::default();
        let mut server = Self { info, label, geometry, history, span, replication, stream, spool, received, recent };
        server.span.start = server.oldest_segment()?;
        Ok(server)
    }

    /// Only a superuser may list pg_wal, so this asks for segments: back in growing steps, then by halving.
    fn oldest_segment(&mut self) -> Result<Lsn, SourceError> {
        let size = self.geometry.segment_size;
        // By number. There is no segment 0.
        let (mut absent, mut present, mut step) = (0, self.span.end.0.div_ceil(size), 1);
        while absent + 1 < present {
            let number = present.saturating_sub(step).max(absent.midpoint(present));
            if self.has_segment(Lsn(number * size))? {
                (present, step) = (number, step.saturating_mul(2));
            } else {
                absent = number;
            }
        }
        self.stop()?;
        Ok(Lsn(present.saturating_mul(size)))
    }

    fn has_segment(&mut self, start: Lsn) -> Result<bool, SourceError> {
        let mut head = [0; SegmentHeader::SIZE];
        match self.fetch(start, head.len() as u64) {
            Ok(segment) => drop(segment.read_at(0, &mut head)),
            Err(SourceError::Connection(error)) if error.sqlstate() == Some(UNDEFINED_FILE) => {}
            Err(error) => return Err(error),
        }
        // The server sends whatever a file of that name holds.
        Ok(SegmentHeader::parse(&head, &self.label)?.is_some_and(|header| header.address == start))
    }

    /// `at` is within [`Self::span`].
    pub fn extent(&mut self, at: Lsn) -> Result<Extent, SourceError> {
        let start = self.geometry.segment_start(at);
        let len = Extent::GOOD_SIZE.min((self.geometry.segment_end(at).min(self.span.end).0 - at.0) as usize);
        let offset = at.0 - start.0;
        let segment = match self.fetch(start, offset + len as u64) {
            // The server hangs up on a stream that is left unread, as happens while the output is blocked.
            Err(SourceError::Connection(_)) => {
                self.reconnect()?;
                self.fetch(start, offset + len as u64)
            }
            fetched => fetched,
        }?;
        let file = format!("segment {} on {}", self.geometry.segment_name(self.timeline_of(start), start), self.label);
        Ok(Extent { len, file: file.into(), fill: Box::new(move |buffer| segment.read_at(offset, buffer)) })
    }

    fn reconnect(&mut self) -> Result<(), SourceError> {
        let mut replication = Replication::open(&self.info)?;
        // With several hosts, another may have answered.
        if replication.identify_system()?.id != self.geometry.system_id {
            return Err(self.lost("another cluster now answers in its place"));
        }
        self.replication = replication;
        Ok(())
    }

    pub fn reach_the_present(&mut self) -> Result<(), SourceError> {
        self.stop()?;
        let system = self.replication.identify_system()?;
        if system.timeline != self.history.timeline {
            return Err(self.lost("it has changed its timeline"));
        }
        self.span.end = self.span.end.max(system.flushed);
        Ok(())
    }

    fn timeline_of(&self, segment: Lsn) -> Timeline {
        self.history.timeline_of_segment(self.geometry, segment)
    }

    /// At least the first `len` bytes of the segment at `start`.
    fn fetch(&mut self, start: Lsn, len: u64) -> Result<Spooled, SourceError> {
        loop {
            let next = match self.received.get(&start) {
                Some(segment) if segment.len() >= len => return Ok(segment.clone()),
                segment => Lsn(start.0 + segment.map_or(0, Spooled::len)),
            };
            let timeline = self.timeline_of(start);
            if self.stream.take() != Some((timeline, next)) {
                self.stop()?;
                self.replication.start(next, timeline)?;
            }
            self.receive(timeline, next)?;
        }
    }

    /// Spools the stream's next message, which starts at `next`.
    fn receive(&mut self, timeline: Timeline, mut next: Lsn) -> Result<(), SourceError> {
        let end = self.history.span(timeline).map_or(next, |span| span.end);
        // The segment in which the timeline ends is taken from the next one.
        let end = if end == Lsn::MAX { end } else { self.geometry.segment_start(end) };
        let deadline = Instant::now() + PATIENCE;
        let mut bytes = loop {
            match self.replication.next(deadline.saturating_duration_since(Instant::now()))? {
                Event::Wal { bytes, .. } => break bytes,
                Event::Keepalive { .. } => {}
                Event::Timeout => return Err(self.lost("no WAL has come for a minute")),
                Event::EndOfTimeline { .. } => {
                    return Err(self.lost("its timeline ended before the WAL that it had reported"));
                }
            }
        };
        self.stream = Some((timeline, Lsn(next.0.saturating_add(bytes.len() as u64))));
        while !bytes.is_empty() && next < end {
            let start = self.geometry.segment_start(next);
            let piece;
            (piece, bytes) = bytes.split_at(bytes.len().min((self.geometry.segment_end(next).0 - next.0) as usize));
            if !self.received.contains_key(&start) {
                self.recent.push_back(start);
                self.spool.evict(&mut self.recent, 3).and_then(|old| self.received.remove(&old));
            }
            let segment = self.received.entry(start).or_default();
            if start.0 + segment.len() == next.0 {
                self.spool.append(segment, piece)?;
            }
            next.0 += piece.len() as u64;
        }
        // A server does not shut down while a stream waits to be read.
        if next >= self.span.end { self.stop() } else { Ok(()) }
    }

    fn stop(&mut self) -> Result<(), SourceError> {
        self.stream = None;
        match self.replication.stop() {
            // It was reading ahead, and met WAL that it does not have.
            Err(error) if error.sqlstate() == Some(UNDEFINED_FILE) => Ok(()),
            stopped => Ok(stopped?),
        }
    }

    fn lost(&self, cause: &str) -> SourceError {
        ConnectionError::Lost { server: self.label.clone(), cause: io::Error::other(cause) }.into()
    }
}

/// What a WAL sender says of its cluster.
pub(crate) struct Identity {
    pub geometry: Geometry,
    pub history: History,
    pub flushed: Lsn,
}

/// A replication session, and who answered it.
pub(crate) struct Call {
    pub replication: Replication,
    pub identity: Identity,
    pub label: String,
}

impl Call {
    pub(super) fn open(info: &ConnInfo) -> Result<Self, SourceError> {
        let (mut replication, label) = (Replication::open(info)?, format!("the server ({info})"));
        let system = replication.identify_system()?;
        let major = Major::of_version(&replication.show("server_version_num")?);
        let page_size = replication.show("wal_block_size")?.parse().ok().filter(|&size| Geometry::is_page_size(size));
        let Some((page_size, segment_size)) = page_size.zip(segment_size(&replication.show("wal_segment_size")?))
        else {
            let cause = "its wal_block_size or its wal_segment_size is not one that PostgreSQL has".into();
            return Err(ConnectionError::Protocol { server: label, cause }.into());
        };
        let history = match system.timeline {
            Timeline(1) => History::unknown(system.timeline),
            timeline => History::parse(timeline, &replication.timeline_history(timeline)?, &label)?,
        };
        let geometry = Geometry { major, system_id: system.id, segment_size, page_size };
        Ok(Self { replication, identity: Identity { geometry, history, flushed: system.flushed }, label })
    }
}

/// From what SHOW prints, such as `16MB`.
fn segment_size(shown: &str) -> Option<u64> {
    let megabytes = if shown == "1GB" { 1024 } else { shown.strip_suffix("MB")?.parse::<u64>().ok()? };
    (megabytes.is_power_of_two() && megabytes <= 1024).then_some(megabytes << 20)
}
