//! Supplies a run from the archive: for a while in a server's place, or for good if there is no server.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use super::run::{Exit, Following};
use super::{LiveDecoder, open_archive};
use crate::base::{Lsn, Timeline};
use crate::run::{Error, Notice};
use crate::source::{History, Landmark, Request, Source};
use crate::wal::{Feed, WalError};

/// So much of the archive is read at a time, which bounds the room that its unpacked segments take.
const STRIDE: u64 = 1 << 30;
/// The least time between two looks at an archive that has nothing new.
const POLL: Duration = Duration::from_millis(250);
/// How long the next segment may be missing or unreadable: an archiver may be writing it, or several at once.
const PATIENCE: Duration = Duration::from_secs(30);

impl Following<'_, '_, '_> {
    fn open(
        &self,
        decoder: &LiveDecoder<'_>,
        timeline: Option<Timeline>,
        is_hurried: bool,
    ) -> Result<Option<Source>, WalError> {
        let landmark = Landmark::new(self.geometry, self.history().timeline, self.read);
        Ok(open_archive(Request { timeline, is_hurried, ..decoder.archive(landmark) })?)
    }

    /// With the server's history, it reads only what lies on that.
    pub fn read_archive(&mut self, decoder: &LiveDecoder<'_>, server: Option<&History>) -> Result<(), Exit> {
        // While the server is away, waiting for the archive would keep the run from noticing its return.
        let Some(mut source) = self.open(decoder, server.map(|it| it.timeline), server.is_none())? else {
            return Ok(());
        };
        self.check_cluster(source.geometry(), "the archive")?;
        self.read_source(decoder, &mut source)
    }

    fn read_source(&mut self, decoder: &LiveDecoder<'_>, source: &mut Source) -> Result<(), Exit> {
        let own = self.geometry.segment_start(self.read);
        if source.segment_from(own) != Some(own) {
            return Ok(());
        }
        // A timeline has to be adopted first: a trial restore leaves its own in the archive too.
        let fork = self.history().fork(source.history()).unwrap_or_default();
        let limit = Lsn(own.0.saturating_add(STRIDE)).min(fork).min(self.until);
        if limit <= self.read {
            return Ok(());
        }
        let before = self.read;
        let mut reader = self.driver.reader(source, self.read, limit);
        let taken = self.take(&mut reader, limit);
        if self.read > before {
            decoder.options.notify(&Notice::ReadArchive(before, self.read));
        }
        match taken {
            // The server may have what comes next.
            Err(Exit::Unread(_)) if self.read > before => Ok(()),
            taken => taken,
        }
    }

    /// Reads whatever arrives in the archive.
    pub fn poll_archive(&mut self, decoder: &LiveDecoder<'_>) -> Result<Infallible, Exit> {
        let mut stuck_since = None;
        loop {
            let (before, began) = (self.read, Instant::now());
            let trouble = match self.look(decoder) {
                Ok(has_gap) => has_gap.then(|| self.missing(decoder)),
                Err(Exit::Unread(error)) => Some(error.into()),
                Err(exit) => return Err(exit),
            };
            // Listing a large archive takes a while, and may cost money.
            let delay = if self.read > before { Duration::ZERO } else { POLL.max(10 * began.elapsed()).min(PATIENCE) };
            match trouble {
                Some(error) if stuck_since.get_or_insert(began).elapsed() > PATIENCE => return Err(error.into()),
                Some(error) if stuck_since == Some(began) => {
                    self.server_end = None;
                    decoder.options.notify(&Notice::Retries { cause: error.to_string(), delay });
                }
                Some(_) => self.server_end = None,
                None => stuck_since = None,
            }
            self.wait(delay)?;
        }
    }

    /// Reads what is there now. Returns whether the next segment is missing, though a later one is there.
    fn look(&mut self, decoder: &LiveDecoder<'_>) -> Result<bool, Exit> {
        let Some(mut source) = self.open(decoder, decoder.options.timeline, true)? else { return Ok(false) };
        self.check_cluster(source.geometry(), "the archive")?;
        let (history, own) = (source.history().clone(), self.history().timeline);
        if history.timeline != own && decoder.options.timeline.is_none() {
            let fork = self.history().fork(&history).unwrap_or_default();
            // A promotion archives the old timeline's last segment, as far as it goes, but no later one.
            let old = self.open(decoder, Some(own), true)?.filter(|old| old.history().timeline == own);
            if history.timeline > own && old.is_some_and(|old| old.segment_from(fork).is_some()) {
                return Err(Error::Usage(format!(
                    "LSN {fork}: the archive goes on from here on timeline {own} and on timeline {}\n\
                     cause: a copy was restored or promoted while the primary went on archiving\n\
                     remedy: name the primary's timeline with --timeline",
                    history.timeline
                ))
                .into());
            }
        }
        if !self.adopt(&history)? {
            return Ok(false);
        }
        let (before, next) = (self.read, self.geometry.segment_start(self.read));
        self.server_end = Some(source.upper_bound());
        self.read_source(decoder, &mut source)?;
        // A record that crosses into a missing segment cannot be read either.
        let is_missing = |at: Lsn| source.segment_from(at).is_some_and(|found| found > at);
        Ok(self.read == before && (is_missing(next) || is_missing(self.geometry.segment_end(next))))
    }

    pub fn missing(&self, decoder: &LiveDecoder<'_>) -> Error {
        let geometry = self.geometry;
        let segment = geometry.segment_name(self.history().timeline_of_segment(geometry, self.read), self.read);
        let places = decoder.options.wal.iter().map(|place| format!(", nor is it in {}", place.display()));
        let command = decoder.options.restore_command.as_ref().map(|_| ", nor does --restore-command give it".into());
        let places = places.chain(command).collect();
        Error::Removed { segment, lsn: self.read, places }
    }
}
