//! Messages on a socket: a tag byte, a big-endian length that counts itself, and a body.
//!
//! Invariant: the read buffer grows with the bytes that have arrived, never by a length that the peer only claims.

use std::io::{self, ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};

use super::Socket;
use crate::base::{Cursor, Malformed};

const HEADER: usize = 5;
/// Room for two of the largest messages that a WAL sender writes.
const BUFFER: usize = 260 << 10;
/// Enough for any message that comes before authentication has succeeded.
const STRANGER_LIMIT: usize = 64 << 10;
/// `MaxAllocSize`: PostgreSQL builds and accepts nothing larger.
const LIMIT: usize = 1 << 30;

/// A socket with a buffer in each direction.
pub(crate) struct Wire {
    socket: Socket,
    /// `input[start..end]` has been read from the socket, and not yet received.
    input: Vec<u8>,
    start: usize,
    end: usize,
    output: Vec<u8>,
    /// How much of `output` [`Wire::push`] has written.
    pushed: usize,
    limit: usize,
    deadline: Option<Instant>,
}

impl Wire {
    pub(super) fn new(socket: Socket) -> Self {
        let input = vec![0; BUFFER];
        Self { socket, input, start: 0, end: 0, output: Vec::new(), pushed: 0, limit: STRANGER_LIMIT, deadline: None }
    }

    pub fn start_tls(&mut self, session: rustls::Connection) -> io::Result<()> {
        self.socket.start_tls(session).map_err(name_timeout)
    }

    pub fn tls(&self) -> Option<&rustls::Connection> {
        self.socket.tls.as_deref()
    }

    /// Lifts the small limit on messages that holds until the peer has authenticated.
    pub fn allow_large_messages(&mut self) {
        self.limit = LIMIT;
    }

    /// After `deadline`, a read that would wait fails with `TimedOut`, and can be tried again.
    pub fn set_deadline(&mut self, deadline: Option<Instant>) -> io::Result<()> {
        self.deadline = deadline;
        self.socket.set_read_timeout(deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())))
    }

    /// Queues a message. Only the first packet of a connection has no tag.
    pub fn send(&mut self, tag: impl Into<Option<u8>>, body: &[&[u8]]) -> io::Result<()> {
        append_message(tag.into(), body, &mut self.output)
    }

    /// Queues what [`append_message`] wrote.
    pub fn send_all(&mut self, messages: &[u8]) {
        self.output.extend_from_slice(messages);
    }

    pub fn flush(&mut self) -> io::Result<()> {
        let written = self.socket.write_all(&self.output).and_then(|()| self.socket.flush());
        self.output.clear();
        written.map_err(name_timeout)
    }

    /// One byte, read past the buffer so that nothing sent in the clear can later pass for TLS traffic.
    pub fn receive_byte(&mut self) -> io::Result<u8> {
        let mut byte = [0];
        self.socket.read_exact(&mut byte).map_err(name_timeout)?;
        Ok(byte[0])
    }

    /// Waits for a whole message, and returns its tag without consuming it.
    #[inline]
    pub fn peek(&mut self) -> io::Result<u8> {
        self.fill_message().map(|_| self.input[self.start])
    }

    /// The next message, left for [`Wire::receive`], if all of it comes before `deadline`.
    pub fn peek_until(&mut self, deadline: Option<Instant>) -> io::Result<(u8, &[u8])> {
        let usual = std::mem::replace(&mut self.deadline, deadline);
        let len = self.fill_message();
        self.deadline = usual;
        let message = &self.input[self.start..self.start + len?];
        Ok((message[0], &message[HEADER..]))
    }

    /// The tag and body of the next message.
    #[inline]
    pub fn receive(&mut self) -> io::Result<(u8, &[u8])> {
        let len = self.fill_message()?;
        let message = &self.input[self.start..self.start + len];
        self.start += len;
        Ok((message[0], &message[HEADER..]))
    }

    /// Returns the size of the next message, once all of it is in the buffer.
    #[inline]
    fn fill_message(&mut self) -> io::Result<usize> {
        loop {
            let unread = &self.input[self.start..self.end];
            if let Some(&[_, ref len @ ..]) = unread.first_chunk::<HEADER>() {
                let len = u32::from_be_bytes(*len) as usize;
                if !(4..=self.limit).contains(&len) {
                    return Err(io::Error::new(ErrorKind::InvalidData, format!("a message claims {len} bytes")));
                }
                if len < unread.len() {
                    return Ok(1 + len);
                }
            }
            self.read_more()?;
        }
    }

    #[cold]
    fn read_more(&mut self) -> io::Result<()> {
        if self.start > 0 {
            self.input.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        if self.end == self.input.len() {
            self.input.resize(2 * self.end, 0);
        }
        self.set_deadline(self.deadline)?;
        match self.socket.read(&mut self.input[self.end..]) {
            Ok(0) => return Err(io::Error::new(ErrorKind::UnexpectedEof, "the other side closed the connection")),
            Ok(read) => self.end += read,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(name_timeout(error)),
        }
        Ok(())
    }
}

/// What the server's side needs. Once it is nonblocking, [`Wire::push`] takes the place of [`Wire::flush`].
impl Wire {
    pub fn limit_messages(&mut self, limit: usize) {
        self.limit = limit.min(LIMIT);
    }

    /// The body of a connection's first packets, read past the buffer for the reason of [`Wire::receive_byte`].
    pub(super) fn receive_untagged(&mut self) -> io::Result<Vec<u8>> {
        const MAX_STARTUP_PACKET_LENGTH: usize = 10_000;
        let mut len = [0; 4];
        self.socket.read_exact(&mut len)?;
        let len = u32::from_be_bytes(len) as usize;
        if !(8..=MAX_STARTUP_PACKET_LENGTH).contains(&len) {
            return Err(io::Error::new(ErrorKind::InvalidData, "invalid length of startup packet"));
        }
        let mut body = vec![0; len - 4];
        self.socket.read_exact(&mut body).map(|()| body)
    }

    pub(super) fn send_byte(&mut self, byte: u8) -> io::Result<()> {
        self.output.push(byte);
        self.flush()
    }

    pub fn set_nonblocking(&mut self) -> io::Result<()> {
        self.deadline = None;
        self.socket.set_nonblocking()
    }

    /// Whether all of the next message has come.
    pub fn has_message(&mut self) -> io::Result<bool> {
        match self.fill_message() {
            Err(error) if deadline_passed(&error) => Ok(false),
            filled => filled.map(|_| true),
        }
    }

    /// The bytes that are queued, and at least 1 until the socket has taken them all.
    pub fn backlog(&self) -> usize {
        self.output.len() - self.pushed + usize::from(self.tls().is_some_and(|tls| tls.wants_write()))
    }

    /// Writes what the socket takes without waiting, and returns whether that was all.
    pub fn push(&mut self) -> io::Result<bool> {
        let mut write = || {
            while self.pushed < self.output.len() {
                self.socket.flush()?;
                match self.socket.write(&self.output[self.pushed..])? {
                    0 => return Err(ErrorKind::WriteZero.into()),
                    written => self.pushed += written,
                }
            }
            self.socket.flush()
        };
        let written = write();
        if self.pushed >= self.output.len() / 2 {
            self.output.drain(..std::mem::take(&mut self.pushed));
        }
        match written {
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => Ok(false),
            written => written.map(|()| true),
        }
    }

    /// Waits until a wire with a backlog can write, or one that is marked can read. Those must have no whole message.
    pub fn wait(wires: &[(&Self, bool)], timeout: Duration) -> io::Result<()> {
        let mut sockets = Vec::with_capacity(wires.len());
        for &(wire, reads) in wires {
            let mut events = PollFlags::empty();
            events.set(PollFlags::IN, reads);
            events.set(PollFlags::OUT, wire.backlog() > 0);
            sockets.extend((!events.is_empty()).then(|| PollFd::new(&wire.socket.raw, events)));
        }
        match poll(&mut sockets, timeout.try_into().ok().as_ref()) {
            Ok(_) | Err(rustix::io::Errno::INTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

#[inline]
pub(crate) fn append_message(tag: Option<u8>, body: &[&[u8]], out: &mut Vec<u8>) -> io::Result<()> {
    let len = 4 + body.iter().map(|part| part.len()).sum::<usize>();
    if len > LIMIT {
        return Err(io::Error::new(ErrorKind::InvalidInput, "a message to send is larger than 1 GB"));
    }
    out.extend(tag);
    out.extend((len as u32).to_be_bytes());
    body.iter().for_each(|part| out.extend_from_slice(part));
    Ok(())
}

/// The mark of a passed deadline, as opposed to the kernel giving up on a dead peer.
#[derive(Debug, thiserror::Error)]
#[error("no answer came in time")]
struct DeadlinePassed;

fn name_timeout(error: io::Error) -> io::Error {
    if error.kind() == ErrorKind::WouldBlock { io::Error::new(ErrorKind::TimedOut, DeadlinePassed) } else { error }
}

/// Whether a read failed only because of [`Wire::set_deadline`].
pub(super) fn deadline_passed(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|inner| inner.is::<DeadlinePassed>())
}

/// The bytes of a string that is sent with a NUL after it.
pub(super) fn without_nul(text: &[u8]) -> io::Result<&[u8]> {
    match memchr::memchr(0, text) {
        None => Ok(text),
        Some(_) => Err(io::Error::new(ErrorKind::InvalidInput, "text to send holds a NUL byte")),
    }
}

/// The columns of a DataRow.
pub(crate) fn data_row(body: &[u8]) -> Result<Vec<Option<Vec<u8>>>, Malformed> {
    let mut body = Cursor::new(body);
    let columns = u16::from_be_bytes(body.array()?);
    let mut column = || match usize::try_from(i32::from_be_bytes(body.array()?)) {
        Ok(len) => Ok(Some(body.take(len)?.to_vec())),
        Err(_) => Ok(None),
    };
    (0..columns).map(|_| column()).collect()
}

#[test]
fn a_stranger_may_send_only_small_messages() {
    let claiming = |len: usize| super::scripted::saying(&[&b"p"[..], &(len as u32).to_be_bytes()].concat()).0;
    assert_eq!(claiming(STRANGER_LIMIT).receive().unwrap_err().kind(), ErrorKind::UnexpectedEof);
    assert_eq!(claiming(STRANGER_LIMIT + 1).receive().unwrap_err().kind(), ErrorKind::InvalidData);
    let mut known = claiming(LIMIT + 1);
    known.allow_large_messages();
    assert_eq!(known.receive().unwrap_err().kind(), ErrorKind::InvalidData);
}
