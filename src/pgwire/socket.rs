//! A connected byte stream, whatever carries it.

use std::io::{self, Read, Write};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// A TCP or Unix socket, with or without TLS, on either side of a connection.
pub(super) struct Socket {
    pub raw: socket2::Socket,
    pub tls: Option<Box<rustls::Connection>>,
    read_timeout: Option<Duration>,
    is_nonblocking: bool,
}

impl Socket {
    pub fn new(raw: socket2::Socket) -> Self {
        Self { raw, tls: None, read_timeout: None, is_nonblocking: false }
    }

    /// Puts TLS under all later reads and writes. Returns when the handshake is complete.
    pub fn start_tls(&mut self, session: rustls::Connection) -> io::Result<()> {
        let session = self.tls.insert(Box::new(session));
        while session.is_handshaking() {
            session.complete_io(&mut self.raw)?;
        }
        Ok(())
    }

    pub fn set_nonblocking(&mut self) -> io::Result<()> {
        self.is_nonblocking = true;
        self.raw.set_nonblocking(true)
    }

    /// A read that waits longer fails with `WouldBlock`, and loses nothing.
    pub fn set_read_timeout(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        if std::mem::replace(&mut self.read_timeout, timeout) == timeout {
            return Ok(());
        }
        // To the kernel, less than a microsecond is zero, which means no limit.
        self.raw.set_read_timeout(timeout.map(|timeout| timeout.max(Duration::from_micros(1))))
    }
}

/// The kernel rounds the shortest timeout up to a tick of its clock, and a busy peer is never silent for so long. So a
/// read that is not to wait at all looks first.
struct Hurried<'a> {
    raw: &'a socket2::Socket,
    may_wait: bool,
}

impl Read for Hurried<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !self.may_wait && poll(&mut [PollFd::new(self.raw, PollFlags::IN)], Some(&Timespec::default()))? == 0 {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        self.raw.read(buffer)
    }
}

impl Write for Hurried<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.raw.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let raw = &mut Hurried { raw: &self.raw, may_wait: self.read_timeout != Some(Duration::ZERO) };
        match self.tls.as_deref_mut() {
            None => raw.read(buffer),
            // rustls's own stream reads nothing while it cannot write.
            Some(tls) if self.is_nonblocking => loop {
                match tls.reader().read(buffer) {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => tls.read_tls(raw)?,
                    read => return read,
                };
                tls.process_new_packets().map_err(io::Error::other)?;
            },
            Some(rustls::Connection::Client(tls)) => rustls::Stream::new(tls, raw).read(buffer),
            Some(rustls::Connection::Server(tls)) => rustls::Stream::new(tls, raw).read(buffer),
        }
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.tls.as_deref_mut() {
            None => self.raw.write(bytes),
            Some(rustls::Connection::Client(tls)) => rustls::Stream::new(tls, &mut self.raw).write(bytes),
            Some(rustls::Connection::Server(tls)) => rustls::Stream::new(tls, &mut self.raw).write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        while let Some(tls) = self.tls.as_deref_mut().filter(|tls| tls.wants_write()) {
            tls.write_tls(&mut self.raw)?;
        }
        Ok(())
    }
}
