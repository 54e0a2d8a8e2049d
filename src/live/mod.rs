//! Decodes without end, from a [`SlotState`] into a [`Recipient`].
//!
//! ```text
//! first ─> slot state ─> run <─ supply: a stream, alone or shared; the archive; waiting for the server
//!             ^─────── pause, restarts
//! ```
//!
//! Invariant: a run from the slot state of a position neither repeats nor misses a transaction.

mod continuity;
mod first;
mod outlet;
mod pause;
mod physical_slot;
mod restarts;
mod run;
mod supply;

use std::io::Write;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use crate::state::SlotState;
pub(crate) use first::Start;
use outlet::{Outlet, Shared};
pub(crate) use pause::Pause;
pub(crate) use physical_slot::{PhysicalSlot, is_slot_name};
use run::{End, Following};

use crate::base::{Lsn, Major, Pool, with_deep_stack};
use crate::catalog::Seed;
use crate::decode::batch::Pipeline;
use crate::decode::stream::Stream;
use crate::format::{Format, FormatOptions};
use crate::plan::{Foresight, Plan};
use crate::run::{Error, Options, inputs};
use crate::source::{Hub, Request, Source, SourceError};
use crate::wal::Geometry;

/// Takes the output, and decides how long it goes on.
pub(crate) trait Recipient: Write + Send {
    /// Called between transactions, with all output so far written and flushed: whenever the decoder has caught up,
    /// every few megabytes of WAL until then, and while the server is away.
    ///
    /// To go on, it says how long the decoder may wait for WAL before it calls again.
    fn pause(&mut self, pause: &mut Pause<'_, '_>) -> Result<ControlFlow<(), Duration>, Error>;
}

/// Of the options, `from` and `two_phase_at` are not used: the slot state has them. `wal` is where to look for what
/// the server no longer has.
#[derive(Clone, Copy)]
pub(crate) struct LiveDecoder<'a> {
    pub options: &'a Options,
    pub format: &'a FormatOptions,
    /// All that have the same one share their streams.
    pub hub: &'a Hub,
}

impl LiveDecoder<'_> {
    /// Returns when the recipient says so, or after a last pause at [`Options::to`].
    pub fn run(&self, mut slot_state: SlotState, recipient: &mut dyn Recipient) -> Result<(), Error> {
        let run = || {
            let pool = Pool::new(self.options.threads());
            while let End::Forked(mut at_fork) = self.run_on_one_branch(slot_state, &pool, recipient)? {
                if at_fork.restart.valid_from > at_fork.position {
                    let Some((fresh, _)) = self.start(Some(at_fork.position.into()), &mut || true)? else { break };
                    at_fork.restart = fresh.restart;
                }
                slot_state = *at_fork;
            }
            Ok(())
        };
        with_deep_stack(run).map_err(Error::Thread)?
    }

    /// Fails as [`Self::run`] would if the format, its options or the settings do not suit the database.
    pub fn check(&self, slot_state: &SlotState) -> Result<(), Error> {
        let session = inputs::session(&seed_of(slot_state)?, self.options)?;
        Ok(self.format.build(&self.format.session(&session)?).map(drop)?)
    }

    fn run_on_one_branch(&self, mut mark: SlotState, pool: &Pool, recipient: &mut dyn Recipient) -> Result<End, Error> {
        let seed = seed_of(&mark)?;
        let session = self.format.session(&inputs::session(&seed, self.options)?)?;
        let (format, mut ordered): (Arc<dyn Format>, _) =
            (self.format.build(&session)?.into(), self.format.build(&session)?);
        ordered.recall(&mark.format_memory);
        let two_phase = self.options.two_phase || format.needs().two_phase;
        mark.two_phase_at = two_phase.then(|| mark.two_phase_at.unwrap_or(mark.position));
        let options = Options { two_phase, two_phase_at: mark.two_phase_at, ..self.options.clone() };
        let plan = Plan {
            foresight: Foresight::default(),
            // The size of segments is filled in by the first that supplies WAL.
            geometry: Geometry { major: seed.major, system_id: seed.system_id, segment_size: 16 << 20 },
            timeline: mark.timeline(),
            from: mark.position,
            to: Lsn::MAX,
            read_from: mark.restart.redo,
            whole_from: mark.restart.whole_from,
            first_change: mark.restart.first_change,
            level: mark.restart.level,
            incomplete: mark.restart.incomplete.iter().copied().collect(),
            awaited: None,
            images_from: None,
            losses: Vec::new(),
        };
        let recipient = Shared::new(recipient as &mut dyn Recipient);
        let mut writer = &recipient;
        let pipeline = Pipeline::new(pool, Arc::clone(&format), ordered, self.format.framing, &mut writer);
        let outlet = Shared::new(Outlet { pipeline, delivered: std::mem::take(&mut mark.delivered) });
        let mut consumer = &outlet;
        let mut stream = Stream::new(plan, None, seed, session, format, &options, &mut consumer)?;
        stream.replay.tables.filter.now.clone_from(&mark.selected);
        let mut pause = |pause: &mut Pause<'_, '_>| recipient.get().pause(pause);
        Following::new(stream, &outlet, &mut pause, mark).follow(self, pool)
    }

    /// The WAL files that were named, on their newest timeline.
    fn archive(&self, major: Major) -> Request<'_> {
        Request { server: self.options.server.as_ref(), major: Some(major), ..inputs::files(self.options) }
    }
}

/// `None` if there are no files yet. The request's timeline counts only if they know of it.
fn open_archive(request: Request<'_>) -> Result<Option<Source>, SourceError> {
    match (!request.places.is_empty()).then(|| Source::open(&request)).transpose() {
        Err(SourceError::NoTimeline { .. }) if request.timeline.is_some() => {
            open_archive(Request { timeline: None, ..request })
        }
        Err(SourceError::NoWal { .. } | SourceError::NoTimeline { .. }) => Ok(None),
        opened => opened,
    }
}

fn seed_of(slot_state: &SlotState) -> Result<Seed, Error> {
    Ok(Seed::from_bytes(&slot_state.restart.catalog, "the saved state".into())?)
}
