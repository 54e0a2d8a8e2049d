//! When tables are copied. A snapshot is exported once decoding is near the server's end, decoding stops exactly at its
//! position, and a round is delivered there. Changes go on between the rounds.

use std::time::{Duration, Instant};

use super::{Course, Delivery, TICK, requests};
use crate::base::lock;
use crate::catalog::CatalogError;
use crate::live::Pause;
use crate::run::{Error, Notice};
use crate::snapshot::{Copies, Exported, Receiver, Round};

/// A snapshot holds back the server's vacuum until decoding reaches it, so none is exported from further behind.
const NEAR: u64 = 256 << 20;
const RESPITE: Duration = Duration::from_secs(1);

pub(super) struct Copying<'a> {
    exported: Option<Exported>,
    round: Option<Round<'a>>,
    /// Whether the decoder knows where each row is in its file, and so can follow a table that is copied in part.
    pub has_tids: bool,
    next_export: Instant,
    next_look: Instant,
}

impl<'a> Copying<'a> {
    pub fn new(round: Option<Round<'a>>) -> Self {
        Self { exported: None, round, has_tids: false, next_export: Instant::now(), next_look: Instant::now() }
    }
}

impl Delivery<'_> {
    /// Does what is due at this pause. Returns whether decoding has to begin again, from the state that it has saved.
    pub(super) fn copy(&mut self, pause: &mut Pause<'_>) -> Result<bool, Error> {
        let is_looking = Instant::now() >= self.copying.next_look || pause.is_last;
        if is_looking && !pause.is_partly_streamed && self.copying.round.is_none() && self.take_requests(pause)? {
            self.copying.exported = None;
            return Ok(true);
        }
        if lock(&self.course.ledger).copies.is_empty() {
            self.copying.exported = None;
        } else if !pause.is_last {
            self.advance(pause)?;
        }
        let copies = &lock(&self.course.ledger).copies;
        Ok(match self.copying.has_tids {
            true => copies.is_empty(),
            false => copies.values().any(|copy| pause.is_last || copy.next_block > 0),
        })
    }

    /// Returns whether one has changed the ledger.
    fn take_requests(&mut self, pause: &mut Pause<'_>) -> Result<bool, Error> {
        self.copying.next_look = Instant::now() + TICK;
        let taken = match requests::take(self.course, &self.state.slot_state) {
            Ok(taken) => taken,
            Err(error) => {
                self.copying.next_look += 5 * RESPITE;
                self.course.options.notify(&Notice::Retries { cause: error.to_string(), delay: 5 * RESPITE });
                return Ok(false);
            }
        };
        let has_changed = taken.iter().any(requests::Taken::is_granted);
        if has_changed && self.move_state(pause) {
            self.save()?;
        }
        taken.into_iter().try_for_each(|request| request.answer(self.course.shared.folder))?;
        Ok(has_changed)
    }

    fn advance(&mut self, pause: &mut Pause<'_>) -> Result<(), Error> {
        let (options, copying) = (&self.course.options, &mut self.copying);
        let Some(server) = &options.server else {
            return Err(Error::Usage(
                "the state has a snapshot to finish, which needs the server: name it with -d".into(),
            ));
        };
        let is_near = pause.server_end.is_some_and(|end| end.0.saturating_sub(pause.position.0) < NEAR);
        if copying.round.is_none() && copying.exported.is_none() && is_near && Instant::now() >= copying.next_export {
            match Exported::take(server, options, pause.position) {
                Ok(exported) => copying.exported = Some(exported),
                Err(Error::Snapshot { source, .. }) if !source.is_passing() => {
                    return Err(Error::Snapshot { what: "the database".into(), source });
                }
                Err(error) => copying.postpone(&error, self.course),
            }
        }
        if let Some(exported) = copying.exported.take_if(|exported| exported.lsn() <= pause.position) {
            match Round::open(exported, (options, self.format), &self.state.slot_state.selected, None) {
                Ok(None) => copying.next_export = Instant::now() + TICK,
                Ok(round) => copying.round = round,
                // The snapshot is gone with its session.
                Err(error @ Error::Catalog(CatalogError::Connection(_))) => copying.postpone(&error, self.course),
                Err(error) => return Err(error),
            }
        }
        pause.fence = copying.exported.as_ref().map_or(pause.fence, Exported::lsn);
        if let Some(round) = copying.round.take() {
            self.move_state(pause);
            let memory = round.deliver(pause.writer.memory(), self)?;
            pause.writer.recall(&memory);
        }
        Ok(())
    }
}

impl Copying<'_> {
    fn postpone(&mut self, error: &Error, course: &Course<'_>) {
        self.next_export = Instant::now() + RESPITE;
        course.options.notify(&Notice::Retries { cause: error.to_string(), delay: RESPITE });
    }
}

impl Receiver for Delivery<'_> {
    fn is_continuous(&self) -> bool {
        self.sink.is_continuous()
    }

    fn checkpoint(&mut self, copies: &Copies, memory: Vec<u8>) -> Result<(), Error> {
        lock(&self.course.ledger).copies.clone_from(copies);
        self.state.slot_state.format_memory = if self.sink.is_continuous() { memory } else { Vec::new() };
        self.save()
    }

    fn is_stopping(&self) -> bool {
        self.course.follower.is_stopping()
    }
}
