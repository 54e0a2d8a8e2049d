//! Keeps a run supplied with WAL: from a stream that others have open, from one of its own, or from the archive when
//! the server is away or no longer has it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::LiveDecoder;
use super::run::{End, Exit, Following};
use crate::base::{Lsn, Timestamp};
use crate::pgwire::ConnectionError;
use crate::run::{Error, Notice};
use crate::source::{Ending, History, Hub, Live, SourceError};
use crate::wal::WalError;

const FIRST_DELAY: Duration = Duration::from_millis(50);
const LONGEST_DELAY: Duration = Duration::from_secs(5);
/// How long after a commit's time its record may be flushed.
const COMMIT_DELAY_MICROS: i64 = 1_000_000;

/// Why the server supplies no more for now.
enum Setback {
    /// Another stream will do.
    Moved,
    /// It has removed the segment. This is its history.
    Removed(History),
    Away(String),
}

impl Following<'_, '_, '_> {
    pub fn follow(mut self, decoder: &LiveDecoder<'_>) -> Result<End, Error> {
        let Err(exit) = self.supply(decoder);
        let error = match exit {
            Exit::Ended(end) => return Ok(end),
            Exit::Unread(error) => error.into(),
            Exit::Failed(error) => error,
        };
        self.driver.finish(Err(error)).map(|()| End::Stopped)
    }

    fn supply(&mut self, decoder: &LiveDecoder<'_>) -> Result<Infallible, Exit> {
        if self.position() >= self.until {
            return Err(self.finish());
        }
        self.pause()?;
        let Some(hub) = decoder.hub else { return self.poll_archive(decoder) };
        let mut delay = Duration::ZERO;
        loop {
            let before = self.read;
            let setback = self.read_server(decoder, hub)?;
            self.server_end = None;
            self.continuity.excuse(self.read);
            let cause = match setback {
                Setback::Moved => None,
                Setback::Removed(history) => {
                    self.read_archive(decoder, Some(&history))?;
                    if self.read == before && delay >= LONGEST_DELAY / 4 {
                        return Err(self.missing(decoder).into());
                    }
                    None
                }
                Setback::Away(cause) => {
                    // A server that is merely restarting is worth waiting for.
                    match (delay >= LONGEST_DELAY / 4).then(|| self.read_archive(decoder, None)) {
                        // Either of the two may come back.
                        Some(Err(Exit::Unread(error))) => {
                            Some(format!("{cause}\nnor can the archive be read: {error}"))
                        }
                        Some(Err(exit)) => return Err(exit),
                        Some(Ok(())) | None => Some(cause),
                    }
                }
            };
            let least = if cause.is_some() { FIRST_DELAY } else { Duration::ZERO };
            delay = if self.read > before { least } else { (2 * delay).clamp(FIRST_DELAY, LONGEST_DELAY) };
            cause.into_iter().for_each(|cause| decoder.options.notify(&Notice::Retries { cause, delay }));
            self.wait(delay)?;
        }
    }

    /// With at least one pause.
    pub fn wait(&mut self, delay: Duration) -> Result<(), Exit> {
        let deadline = Instant::now() + delay;
        self.pause()?;
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            std::thread::sleep(left.min(self.patience));
            self.pause()?;
        }
        Ok(())
    }

    fn read_server(&mut self, decoder: &LiveDecoder<'_>, hub: &Hub) -> Result<Setback, Exit> {
        let shared = hub.find(self.read).filter(|live| live.history().timeline >= self.history().timeline);
        if let Some(live) = shared {
            self.check_cluster(live.identity.geometry, &live.label)?;
            self.adopt(live.history())?;
            return self.read_stream(decoder, &live, self.read);
        }
        let call = match hub.call() {
            Err(SourceError::Connection(error)) if !is_lasting(&error) => return Ok(Setback::Away(error.to_string())),
            call => call.map_err(Error::from)?,
        };
        self.check_cluster(call.identity.geometry, &call.label)?;
        let (history, end) = (call.identity.history.clone(), call.identity.flushed);
        if !self.adopt(&history)? {
            let (own, label) = (self.history().timeline, &call.label);
            return Ok(Setback::Away(format!("{label} is on timeline {}, and not yet on {own}", history.timeline)));
        }
        if end < self.read {
            return Ok(Setback::Away(format!("{} has WAL up to LSN {end}, and not yet {}", call.label, self.read)));
        }
        let last = self.driver.landmarks().last_outcome.clone();
        let from = self.continuity.summon(last, call.identity.geometry.segment_start(self.read)).unwrap_or(self.read);
        match hub.stream(call, from) {
            Ok(live) => self.read_stream(decoder, &live, from),
            Err(error) => Ok(setback(error.into(), &history)),
        }
    }

    fn read_stream(&mut self, decoder: &LiveDecoder<'_>, live: &Arc<Live>, from: Lsn) -> Result<Setback, Exit> {
        let mut feed = Arc::clone(live);
        let mut reader = self.driver.reader(&mut feed, from, self.until);
        let (mut seen, mut is_announced) = (Lsn(self.read.0.saturating_sub(1)), false);
        loop {
            let is_late = Timestamp::now().0.saturating_sub(COMMIT_DELAY_MICROS) > self.until_time.0;
            let reach = match live.wait(seen, self.patience) {
                Ok(reach) => reach,
                Err(ending) => return Ok(setback(ending, live.history())),
            };
            let has_grown = reach.end > seen;
            if has_grown {
                if (reach.end > self.read || reach.end >= reach.server_end)
                    && !std::mem::replace(&mut is_announced, true)
                {
                    self.connections += 1;
                    decoder.options.notify(&Notice::Streams(self.read));
                }
                (seen, self.server_end) = (reach.end, is_announced.then_some(reach.server_end));
                reader.go_on();
                match self.take(&mut reader, self.until) {
                    Err(Exit::Unread(WalError::Recycled { .. })) => return Ok(Setback::Moved),
                    taken => taken?,
                }
            }
            let is_caught_up = reach.end >= reach.server_end;
            if is_caught_up && is_late && !has_grown {
                return Err(self.finish());
            }
            if is_caught_up || !has_grown {
                self.is_caught_up = is_caught_up && is_announced;
                self.pause()?;
                let is_better = |other: Arc<Live>| !Arc::ptr_eq(&other, live) && other.history() == live.history();
                if decoder.hub.and_then(|hub| hub.find(self.read)).is_some_and(is_better) {
                    return Ok(Setback::Moved);
                }
            }
        }
    }
}

fn setback(ending: Ending, history: &History) -> Setback {
    match ending {
        Ending::Promoted => Setback::Moved,
        Ending::Removed => Setback::Removed(history.clone()),
        Ending::Failed(error) => Setback::Away(error.to_string()),
    }
}

/// Whether trying again cannot help: the settings are wrong, or the role is refused.
fn is_lasting(error: &ConnectionError) -> bool {
    match error {
        ConnectionError::Settings { .. } => true,
        ConnectionError::Several(errors) => errors.iter().all(is_lasting),
        _ => error.sqlstate().is_some_and(|code| code.starts_with("28") || code == "42501"),
    }
}
