//! START_REPLICATION: a decoder's output as XLogData, with keepalives one way and feedback the other.
//!
//! Invariant: a slot moves only to where its client has reported a flush, and never past what was sent.
//!
//! PostgreSQL's counterpart: `WalSndLoop` and `ProcessRepliesIfAny` in replication/walsender.c.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::Target;
use super::link::{BACKLOG, Link};
use super::reception::{Received, Reception};
use super::slots::{self, Claim, LogicalSlot};
use crate::base::{Cursor, Lsn, Malformed, Timestamp};
use crate::live::Past;
use crate::pgwire::{Refusal, Wire};
use crate::run::Error;
use crate::state::{Delivered, SlotState};

/// How soon an idle stream notices what its client says.
const ATTENTION: Duration = Duration::from_millis(50);
/// The least time between saves. A kill can take a slot back by as much, as a crash does a real one.
const SAVE_INTERVAL: Duration = Duration::from_secs(1);

/// Whether the client still answers within `wal_sender_timeout`.
struct Pulse {
    timeout: Option<Duration>,
    last_reply: Instant,
    is_reply_asked: bool,
}

pub(super) struct Stream<'a> {
    link: &'a mut Link,
    claim: &'a mut Claim,
    slot: &'a mut LogicalSlot,
    target: &'a Target,
    start: Lsn,
    past: Past,
    /// The last transactions that were sent, unless one is being sent.
    delivered: Option<VecDeque<Delivered>>,
    /// Every transaction that commits before this has been sent.
    complete: Lsn,
    /// The highest LSN that the client has been told.
    told: Lsn,
    flushed: Lsn,
    pulse: Pulse,
    last_save: Option<Instant>,
    /// Why it is over: `Ok` if the client has sent CopyDone.
    end: Option<Result<(), Refusal>>,
}

impl<'a> Stream<'a> {
    pub fn new(
        link: &'a mut Link,
        claim: &'a mut Claim,
        slot: &'a mut LogicalSlot,
        target: &'a Target,
        slot_state: SlotState,
        timeout: Option<Duration>,
    ) -> Self {
        let pulse = Pulse { timeout, last_reply: Instant::now(), is_reply_asked: false };
        let (start, told, flushed) = (slot_state.position, Lsn(0), slot.slot_state.position);
        let (past, delivered, last_save, end) = (Past::new(slot_state), None, None, None);
        Self {
            link,
            claim,
            slot,
            target,
            start,
            past,
            delivered,
            complete: start,
            told,
            flushed,
            pulse,
            last_save,
            end,
        }
    }

    pub fn run(mut self, reception: Reception<'_>) -> Result<(), Refusal> {
        // CopyBothResponse: text, and no columns.
        self.link.client.send(b'W', &[&[0; 3]])?;
        let ran = self.relay(reception);
        // A write can fail on a client whose parting feedback is yet to be read.
        if matches!(self.end, Some(Err(Refusal::Gone(_)))) {
            _ = self.exchange();
        }
        // The run may have ended within a transaction, with no pause for the last feedback.
        if self.flushed > self.slot.slot_state.position {
            self.slot.slot_state.position = self.flushed;
            self.claim.save(self.slot)?;
        }
        self.end.unwrap_or(ran)?;
        self.link.client.send(b'c', &[])?;
        Ok(self.link.client.send_complete("COPY 0")?)
    }

    fn relay(&mut self, mut reception: Reception<'_>) -> Result<(), Refusal> {
        while self.end.is_none() {
            let has_backlog = self.link.client.backlog() > 0;
            let backlog = match reception.next(if has_backlog { Duration::ZERO } else { ATTENTION })? {
                Received::Messages(bytes, lsn) => {
                    (self.told, self.delivered) = (self.told.max(lsn), None);
                    self.link.client.send_all(bytes);
                    BACKLOG
                }
                Received::Mark(reached) => {
                    self.past.catch_up(reached);
                    (self.complete, self.delivered) = (reached.position, Some(reached.delivered.clone()));
                    if self.complete > self.told {
                        self.keepalive(false)?;
                    }
                    0
                }
                Received::Nothing => 0,
                Received::End => break,
            };
            self.attend(backlog);
            self.save()?;
        }
        Ok(())
    }

    /// Hears the client out, and sends until there is at most `backlog` left, or the stream is over.
    fn attend(&mut self, backlog: usize) {
        while self.end.is_none() {
            match self.exchange() {
                Ok(()) if self.end.is_some() || self.link.client.backlog() <= backlog => break,
                Ok(()) => self.end = Wire::wait(&[(&self.link.client, true)], ATTENTION).err().map(|e| Err(e.into())),
                Err(refusal) => self.end = Some(Err(refusal)),
            }
        }
    }

    fn exchange(&mut self) -> Result<(), Refusal> {
        while self.link.client.has_message()? {
            (self.pulse.last_reply, self.pulse.is_reply_asked) = (Instant::now(), false);
            match self.link.client.receive()? {
                (b'd', [b'r', status @ ..]) => {
                    let (flushed, wants_reply) = feedback(status)?;
                    self.flushed = self.flushed.max(flushed.min(self.told.max(self.complete)));
                    if wants_reply && self.link.client.backlog() < 2 * BACKLOG {
                        self.keepalive(false)?;
                    }
                }
                // Hot standby feedback.
                (b'd', [b'h', ..]) => {}
                (b'c', _) => {
                    self.end = Some(Ok(()));
                    return Ok(());
                }
                (b'X', _) => return Err(Refusal::Gone(io::ErrorKind::UnexpectedEof.into())),
                _ => return Err(Refusal::violation("unexpected message in a replication stream")),
            }
        }
        // Whoever ends the client's session on the server ends the stream, as with a WAL sender.
        while self.link.server.has_message()? {
            if let (b'E', report) = self.link.server.receive()? {
                self.link.client.send(b'E', &[report])?;
            }
        }
        if self.target.is_cancelled.load(Ordering::Relaxed) {
            return Err(slots::cancelled().into());
        }
        let Pulse { timeout, last_reply, is_reply_asked } = &mut self.pulse;
        match (*timeout, last_reply.elapsed()) {
            (Some(timeout), silence) if silence > timeout && *is_reply_asked => {
                return Err(Refusal::Gone(io::Error::other("the client has not replied within wal_sender_timeout")));
            }
            (Some(timeout), silence) if silence > timeout / 2 && !*is_reply_asked => {
                // It gets half of the time to answer, however long the decoder has kept us from asking.
                (*last_reply, *is_reply_asked) = (*last_reply + (silence - timeout / 2), true);
                self.keepalive(true)?;
            }
            _ => {}
        }
        Ok(self.link.client.push().map(drop)?)
    }

    fn keepalive(&mut self, wants_reply: bool) -> io::Result<()> {
        self.told = self.told.max(self.complete);
        let (end, time) = (self.complete.0.to_be_bytes(), Timestamp::now().0.to_be_bytes());
        self.link.client.send(b'd', &[b"k", &end, &time, &[wants_reply.into()]])
    }

    fn save(&mut self) -> Result<(), Error> {
        let is_first = self.last_save.is_none();
        let is_due = self.end.is_some() || self.last_save.is_none_or(|last| last.elapsed() >= SAVE_INTERVAL);
        let has_moved = self.flushed > self.slot.slot_state.position;
        let Some(delivered) = self.delivered.as_ref().filter(|_| is_first || (is_due && has_moved)) else {
            return Ok(());
        };
        let (saved, reached) = (&mut self.slot.slot_state, self.past.state_at(self.flushed, self.complete, delivered));
        // A slot stays two-phase once a client has asked for that.
        let two_phase_at = saved.two_phase_at.or(reached.two_phase_at);
        // A client that skips ahead has not said that it will never want what it skipped.
        if self.flushed >= self.start {
            *saved = reached;
        }
        (saved.position, saved.two_phase_at) = (self.flushed, two_phase_at);
        self.last_save = Some(Instant::now());
        self.claim.save(self.slot)
    }
}

/// Of a standby status update: the position that is flushed, and whether the client wants a reply.
fn feedback(status: &[u8]) -> Result<(Lsn, bool), Malformed> {
    let mut status = Cursor::at(status, 8)?;
    let flushed = Lsn(u64::from_be_bytes(status.array()?));
    status.take(16)?; // The position applied, and the client's clock.
    Ok((flushed, status.u8()? != 0))
}

#[cfg(any(test, fuzzing))]
mod tests {
    use super::*;
    use crate::base::fuzz::{fuzz, fuzzed};

    fuzzed!(protocol: damaged_feedback_is_read_or_refused);
    fn damaged_feedback_is_read_or_refused() {
        fuzz(&[[1; 33]], 500, |_, status| feedback(status).is_ok());
    }
}
