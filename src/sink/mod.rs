//! Where `follow` delivers, and what of that is durable.
//!
//! Invariant: the state is saved only after [`Sink::commit`], with the mark that it gave, and nothing is written in
//! between. So a sink that is opened with a mark is about to get again whatever it got after that mark.

mod files;
#[cfg(feature = "kafka")]
mod kafka;
mod stdout;

use std::io::{self, Write};
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub(crate) use files::sync_folder;

use crate::engine::{Error, Observer};
use crate::format::{FormatName, FormatOptions, Framing};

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

/// One of the built-in sinks, as `--sink` names it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum SinkUrl {
    /// `stdout` or `-`: every transaction at least once.
    #[default]
    Stdout,
    /// `file:DIR`: every transaction exactly once, in rotated files.
    Files(PathBuf),
    /// `kafka://HOST:PORT`: a topic a table. It needs the Cargo feature `kafka`.
    Kafka(KafkaUrl),
}

/// Brokers and their settings. It is never shown, since it may hold a password.
#[derive(Clone, PartialEq, Eq)]
pub struct KafkaUrl(String);

impl std::fmt::Debug for KafkaUrl {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("KafkaUrl").finish_non_exhaustive()
    }
}

/// What a sink is opened with.
#[cfg_attr(not(feature = "kafka"), expect(dead_code, reason = "only Kafka is waited for"))]
pub(crate) struct Opening<'a> {
    /// From its last commit that reached the state; `None` on the first run.
    pub mark: Option<&'a [u8]>,
    pub format: &'a FormatOptions,
    pub rotate_size: u64,
    pub stop: &'a Arc<AtomicBool>,
    pub observer: Option<&'a Arc<dyn Observer>>,
}

impl FromStr for SinkUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once(':').unwrap_or((text, "")) {
            ("stdout" | "-", "") => Ok(Self::Stdout),
            ("file", folder) if !folder.is_empty() => {
                Ok(Self::Files(folder.strip_prefix("//").unwrap_or(folder).into()))
            }
            ("kafka", rest) if rest.starts_with("//") => Ok(Self::Kafka(KafkaUrl(rest[2..].into()))),
            _ => Err("there is no such sink; write stdout, file:DIR or kafka://HOST:PORT".into()),
        }
    }
}

impl SinkUrl {
    /// A mark is good only for a sink of the kind that gave it.
    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::Stdout => "stdout",
            Self::Files(_) => "file",
            Self::Kafka(_) => "kafka",
        }
    }

    /// The format as this sink takes it.
    pub(crate) fn adapt(&self, format: &FormatOptions) -> Result<FormatOptions, Error> {
        match (self, format.name) {
            (Self::Kafka(_), FormatName::Json | FormatName::Debezium) => {
                Ok(FormatOptions { is_keyed: true, framing: Framing::Length, ..format.clone() })
            }
            (Self::Kafka(_), name) => Err(Error::Usage(format!(
                "format {name} has no topics and keys; for Kafka, use -f json or -f debezium"
            ))),
            _ => Ok(format.clone()),
        }
    }

    pub(crate) fn open(&self, opening: &Opening<'_>) -> Result<Box<dyn Sink>, Error> {
        Ok(match self {
            Self::Stdout => Box::new(stdout::Stdout::open().map_err(Error::Output)?),
            Self::Files(folder) => Box::new(files::Files::open(folder, opening)?),
            #[cfg(feature = "kafka")]
            Self::Kafka(url) => Box::new(kafka::Kafka::open(&url.0, opening)?),
            #[cfg(not(feature = "kafka"))]
            Self::Kafka(_) => {
                return Err(Error::Usage("--sink: this walrow lacks Kafka; build it with --features kafka".into()));
            }
        })
    }
}
