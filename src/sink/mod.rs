//! Where `follow` delivers, and what of that is durable.
//!
//! Invariant: the state is saved only after [`Sink::commit`], with the mark that it gave, and nothing is written in
//! between. So a sink that is opened with a mark is about to get again whatever it got after that mark.

mod files;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "arrow")]
mod parquet;
mod postgresql;
mod stdout;
mod url;

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub use url::SinkUrl;

use crate::base::{Lsn, Xid};
use crate::format::{FormatMaker, FormatOptions};
use crate::output::Destination;
use crate::run::{Notice, Observer, Options};
use crate::state::Delivered;

/// How often a wait for the consumer is reported, and how long one may last once the run is to stop.
const REMINDER: Duration = Duration::from_secs(5);

/// Takes a format's bytes. It is flushed whenever the decoder has caught up.
pub trait Sink: Write + Send {
    /// Makes all that was written durable, and returns a mark for that point. It is called between transactions.
    ///
    /// # Errors
    /// If it cannot. The run then ends, and the next starts at the mark before.
    fn commit(&mut self) -> io::Result<Vec<u8>>;

    /// Whether one reader reads the output of all runs as one stream, because the sink drops what came after its
    /// mark. If not, each run's output stands alone: it repeats a preamble, or Relation messages.
    fn is_continuous(&self) -> bool {
        false
    }

    /// Whether it wants [`Self::commit`] sooner than usual.
    fn is_due(&self) -> bool {
        false
    }
}

/// A [`Sink`], or one of walrow's own that takes messages rather than bytes.
pub(crate) trait AnySink: Destination {
    fn commit(&mut self, progress: &Progress) -> io::Result<Vec<u8>>;

    /// The state has the mark of the last commit.
    fn confirm(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn is_continuous(&self) -> bool {
        false
    }

    fn is_due(&self) -> bool {
        false
    }

    /// Whether a commit would cut something short, so that time alone is no reason for one.
    fn can_wait(&self) -> bool {
        false
    }

    /// The format that it takes, if not the user's.
    fn format(&self) -> Option<Arc<dyn FormatMaker>> {
        None
    }

    /// If it keeps the progress itself, that of its last commit before it was opened. That may be past the state.
    fn progress(&self) -> Option<&Progress> {
        None
    }

    /// Whether it keeps the progress itself, and has changes that nobody sees until it commits.
    fn is_holding_back(&self) -> bool {
        false
    }
}

/// What a consumer has, once a commit is done.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Progress {
    pub position: Lsn,
    pub last: Option<Delivered>,
    pub ledger: Vec<u8>,
}

impl<S: Sink> AnySink for S {
    fn commit(&mut self, _: &Progress) -> io::Result<Vec<u8>> {
        Sink::commit(self)
    }

    fn is_continuous(&self) -> bool {
        Sink::is_continuous(self)
    }

    fn is_due(&self) -> bool {
        Sink::is_due(self)
    }
}

/// Who is told of a long wait for the consumer, and what can end one.
#[derive(Clone, Default)]
pub(crate) struct Waiting {
    pub stop: Arc<AtomicBool>,
    pub observer: Option<Arc<dyn Observer>>,
}

impl Waiting {
    /// Reports a wait, or fails if the run is to stop. `then` says what the next run does about that.
    fn remind(&self, cause: String, delay: Duration, then: &str) -> io::Result<()> {
        if self.stop.load(Ordering::Relaxed) {
            return Err(io::Error::other(format!("{cause}. The next run {then}")));
        }
        self.observer.as_ref().inspect(|observer| observer.notice(&Notice::Retries { cause, delay }));
        Ok(())
    }
}

/// What a sink is opened with.
pub(crate) struct Opening<'a> {
    /// From its last commit that reached the state; `None` on the first run.
    pub mark: Option<&'a [u8]>,
    pub format: &'a FormatOptions,
    pub options: &'a Options,
    pub state: &'a Path,
    pub rotate_size: u64,
    pub rotate_every: Option<Duration>,
    pub skipped_xids: &'a [Xid],
    pub waiting: Waiting,
}
