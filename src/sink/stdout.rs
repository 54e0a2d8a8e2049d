//! Standard output. What a killed run wrote after its last commit, the next writes again.
//!
//! Invariant: bytes that lie in a pipe are not delivered, since they go with it if its reader leaves.

use std::fs::{File, FileType};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, ioctl_fionread};

use super::{Opening, REMINDER, Sink, Waiting};
use crate::base::lock;

/// How often a pipe is looked at, and how long its reader is given to leave after it has emptied it, as `head` does.
const GLANCE: Duration = Duration::from_millis(5);

/// Whether a [`Turn`] is being had.
static IS_TAKEN: (Mutex<bool>, Condvar) = (Mutex::new(false), Condvar::new());

/// The right to write, from a first byte to the next flush, so that the transactions of several databases do not mix.
struct Turn;

impl Turn {
    fn take() -> Self {
        *IS_TAKEN.1.wait_while(lock(&IS_TAKEN.0), |is_taken| *is_taken).unwrap_or_else(PoisonError::into_inner) = true;
        Self
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        *lock(&IS_TAKEN.0) = false;
        IS_TAKEN.1.notify_one();
    }
}

/// Unbuffered: the decoder writes whole batches.
pub(super) struct Stdout {
    file: File,
    kind: FileType,
    /// Whether nothing was written since the last commit.
    is_committed: bool,
    turn: Option<Turn>,
    waiting: Waiting,
}

/// Not of the kind `BrokenPipe`, which for a command with an end means that its reader has seen enough.
fn reader_left() -> io::Error {
    io::Error::other("the reader of stdout has gone away. The next run repeats what it may have missed")
}

impl Stdout {
    pub fn open(opening: &Opening<'_>) -> io::Result<Self> {
        let file = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        Ok(Self {
            kind: file.metadata()?.file_type(),
            file,
            is_committed: true,
            turn: None,
            waiting: opening.waiting.clone(),
        })
    }

    /// Fails if the reader has left, or leaves within `time`.
    fn watch_reader(&self, time: Duration) -> io::Result<()> {
        let time = Timespec::try_from(time).map_err(io::Error::other)?;
        // A hang-up is reported without being asked for.
        match poll(&mut [PollFd::new(&self.file, PollFlags::empty())], Some(&time)) {
            Ok(0) | Err(Errno::INTR) => Ok(()),
            Ok(_) => Err(reader_left()),
            Err(error) => Err(error.into()),
        }
    }

    /// As with a full pipe, that takes as long as the reader does, unless the run is to stop.
    fn await_empty_pipe(&self) -> io::Result<()> {
        let mut reminded = Instant::now();
        loop {
            let unread = ioctl_fionread(&self.file)?;
            self.watch_reader(GLANCE)?;
            if unread == 0 {
                return Ok(());
            }
            if reminded.elapsed() >= REMINDER {
                reminded = Instant::now();
                let cause = format!("the reader of stdout has not taken the last {unread} bytes");
                self.waiting.remind(cause, GLANCE, "repeats them")?;
            }
        }
    }
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.is_committed &= bytes.is_empty();
        self.turn.get_or_insert_with(Turn::take);
        let has_left = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
        self.file.write(bytes).map_err(|error| if has_left(&error) { reader_left() } else { error })
    }

    fn flush(&mut self) -> io::Result<()> {
        self.turn = None;
        Ok(())
    }
}

impl Sink for Stdout {
    fn commit(&mut self) -> io::Result<Vec<u8>> {
        match self.kind {
            _ if self.is_committed => {}
            kind if kind.is_file() => self.file.sync_data()?,
            kind if kind.is_fifo() => self.await_empty_pipe()?,
            kind if kind.is_socket() => self.watch_reader(GLANCE)?,
            _ => {}
        }
        self.is_committed = true;
        Ok(Vec::new())
    }
}
