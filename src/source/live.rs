//! WAL as a server writes it: a physical stream, and a bounded window of its latest bytes for any number of readers.
//!
//! No thread of its own reads the stream. A reader that wants more takes its turn at the connection while the others
//! wait for it, so a lone reader is woken by the socket itself, and a slow one holds up nobody: it drops out of the
//! window, and has to open another stream.
//!
//! Invariant: a window's bytes are contiguous, flushed by the server, and of one connection. After a crash or a
//! promotion the server may have other bytes in the place of an unfinished record.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use super::server::{Call, Identity, UNDEFINED_FILE};
use super::{History, SourceError};
use crate::base::{Lsn, Timeline, lock};
use crate::pgwire::{ConnInfo, ConnectionError, Event, Replication};
use crate::wal::{Extent, Feed, Geometry, WalError};

/// After this much silence the server is asked for a sign of life, and after three times as much it is given up.
const SILENCE: Duration = Duration::from_secs(10);
/// The most that one turn at the connection takes, give or take a message.
const TURN: usize = 512 << 10;

/// The streams that a process has open to one cluster, so that readers at the same place share one.
pub(crate) struct Hub {
    server: ConnInfo,
    window: usize,
    /// Oldest first.
    streams: Mutex<Vec<Weak<Live>>>,
}

impl Hub {
    /// Each stream keeps its last `window` bytes: so far may a reader lag behind the fastest.
    pub fn new(server: ConnInfo, window: usize) -> Self {
        Self { server, window: window.max(4 * TURN), streams: Mutex::default() }
    }

    /// Connects, but does not stream yet.
    pub fn call(&self) -> Result<Call, SourceError> {
        Call::open(&self.server)
    }

    /// Streams from the page that holds `from`.
    pub fn stream(&self, call: Call, from: Lsn) -> Result<Arc<Live>, ConnectionError> {
        let Call { mut replication, identity, label } = call;
        let start = identity.geometry.page_start(from);
        replication.start(start, identity.history.timeline_of_segment(identity.geometry, start))?;
        let line = Some(Line { replication, heard: Instant::now(), is_asked: false });
        let bytes = VecDeque::with_capacity(self.window);
        let window = Mutex::new(Window { start, bytes, server_end: identity.flushed, line, ending: None, waiting: 0 });
        let live = Arc::new(Live { identity, label: label.into(), size: self.window, window, grown: Condvar::new() });
        let mut streams = lock(&self.streams);
        streams.retain(|stream| stream.strong_count() > 0);
        streams.push(Arc::downgrade(&live));
        Ok(live)
    }

    /// The oldest running stream that a reader at `lsn` can go on with. All who ask so come to share one.
    pub fn find(&self, lsn: Lsn) -> Option<Arc<Live>> {
        lock(&self.streams).iter().filter_map(Weak::upgrade).find(|live| {
            let window = lock(&live.window);
            window.ending.is_none() && (window.start..=window.end()).contains(&lsn)
        })
    }
}

/// Why a stream gives no more.
#[derive(Debug, Clone)]
pub(crate) enum Ending {
    /// The server has gone on to a timeline that it did not have when it was called.
    Promoted,
    /// The server no longer has the next segment.
    Removed,
    Failed(Arc<ConnectionError>),
}

impl From<ConnectionError> for Ending {
    fn from(error: ConnectionError) -> Self {
        if error.sqlstate() == Some(UNDEFINED_FILE) { Self::Removed } else { Self::Failed(Arc::new(error)) }
    }
}

pub(crate) struct Live {
    pub identity: Identity,
    pub label: Arc<str>,
    size: usize,
    window: Mutex<Window>,
    grown: Condvar,
}

struct Window {
    /// A page's start.
    start: Lsn,
    bytes: VecDeque<u8>,
    server_end: Lsn,
    /// `None` during a reader's turn, and after the ending.
    line: Option<Line>,
    ending: Option<Ending>,
    waiting: usize,
}

impl Window {
    fn end(&self) -> Lsn {
        Lsn(self.start.0 + self.bytes.len() as u64)
    }

    fn copy(&self, at: Lsn, buffer: &mut [u8]) -> io::Result<usize> {
        let offset = at.0.checked_sub(self.start.0).ok_or(io::ErrorKind::NotFound)? as usize;
        let (front, back) = self.bytes.as_slices();
        let (front, back) = (front.get(offset..).unwrap_or_default(), &back[offset.saturating_sub(front.len())..]);
        let (first, second) = buffer.split_at_mut(front.len().min(buffer.len()));
        first.copy_from_slice(&front[..first.len()]);
        second.copy_from_slice(&back[..second.len()]);
        Ok(buffer.len())
    }
}

struct Line {
    replication: Replication,
    heard: Instant,
    is_asked: bool,
}

/// How far a stream has come.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Reach {
    pub end: Lsn,
    /// The end of the server's log, when it last spoke.
    pub server_end: Lsn,
}

impl Live {
    /// Waits at most `timeout` for bytes past `seen`.
    pub fn wait(&self, seen: Lsn, timeout: Duration) -> Result<Reach, Ending> {
        let mut window = lock(&self.window);
        if window.end() <= seen {
            if let Some(ending) = &window.ending {
                return Err(ending.clone());
            }
            if let Some(mut line) = window.line.take() {
                drop(window);
                let received = self.receive(&mut line, timeout);
                window = lock(&self.window);
                (window.line, window.ending) = (received.is_ok().then_some(line), received.err());
                if window.waiting > 0 {
                    self.grown.notify_all();
                }
            } else {
                window.waiting += 1;
                window = self.grown.wait_timeout(window, timeout).unwrap_or_else(PoisonError::into_inner).0;
                window.waiting -= 1;
            }
        }
        Ok(Reach { end: window.end(), server_end: window.server_end })
    }

    /// Waits for one message, and takes those that came with it.
    fn receive(&self, line: &mut Line, mut timeout: Duration) -> Result<(), Ending> {
        let mut taken = 0;
        while taken < TURN {
            match line.replication.next(std::mem::take(&mut timeout))? {
                Event::Wal { bytes, server_end, .. } => {
                    taken += bytes.len();
                    let mut window = lock(&self.window);
                    let excess = (window.bytes.len() + bytes.len()).saturating_sub(self.size);
                    let page = self.identity.geometry.page_size;
                    let dropped = excess.next_multiple_of(page).min(window.bytes.len() / page * page);
                    window.bytes.drain(..dropped);
                    window.bytes.extend(bytes);
                    (window.start, window.server_end) = (Lsn(window.start.0 + dropped as u64), server_end);
                }
                Event::Keepalive { .. } => {}
                Event::EndOfTimeline { next, start } => {
                    if !self.identity.history.has(next) || start != lock(&self.window).end() {
                        return Err(Ending::Promoted);
                    }
                    line.replication.start(start, next)?;
                }
                Event::Timeout => return self.check_pulse(line),
            }
            (line.heard, line.is_asked) = (Instant::now(), false);
        }
        Ok(())
    }

    fn check_pulse(&self, line: &mut Line) -> Result<(), Ending> {
        if !line.is_asked && line.heard.elapsed() > SILENCE {
            (line.heard, line.is_asked) = (Instant::now(), true);
            line.replication.ping()?;
        } else if line.heard.elapsed() > 2 * SILENCE {
            let cause = io::Error::new(io::ErrorKind::TimedOut, "the server has been silent for half a minute");
            return Err(ConnectionError::Lost { server: self.label.to_string(), cause }.into());
        }
        Ok(())
    }

    pub fn history(&self) -> &History {
        &self.identity.history
    }

    fn span(&self) -> Range<Lsn> {
        let window = lock(&self.window);
        window.start..window.end()
    }
}

/// Bytes that have left the window are [`WalError::Recycled`].
impl Feed for Arc<Live> {
    fn geometry(&self) -> Geometry {
        self.identity.geometry
    }

    fn timeline_at(&self, lsn: Lsn) -> Timeline {
        self.history().timeline_at(lsn)
    }

    fn extent(&mut self, at: Lsn) -> Result<Option<Extent>, WalError> {
        let len = self.span().end.min(self.geometry().segment_end(at)).0.saturating_sub(at.0) as usize;
        let (len, file, live) = (len.min(Extent::GOOD_SIZE), Arc::clone(&self.label), Arc::clone(self));
        Ok((len > 0).then(|| Extent { len, file, fill: Box::new(move |buffer| lock(&live.window).copy(at, buffer)) }))
    }

    fn segment_from(&self, lsn: Lsn) -> Option<Lsn> {
        lsn.0.checked_next_multiple_of(self.geometry().segment_size).map(Lsn).filter(|start| *start < self.span().end)
    }
}
