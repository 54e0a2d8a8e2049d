//! Decodes without end, from a [`SlotState`] into a [`Recipient`].
//!
//! ```text
//! first ─> slot state ─> run <─ supply: a stream, alone or shared; the archive; waiting for the server
//!             ^─────── pause, restarts
//! ```
//!
//! Invariant: a run from the slot state of a position neither repeats nor misses a transaction.

mod archive;
mod continuity;
mod first;
mod outlet;
mod pause;
mod physical_slot;
mod restarts;
mod run;
mod supply;

use std::cell::RefCell;

use outlet::Outlet;
pub(crate) use pause::{Past, Pause, Recipient};
pub(crate) use physical_slot::{PhysicalSlot, is_slot_name};
use run::{End, Following};

use crate::base::{Lsn, Pool, with_deep_stack};
use crate::catalog::Seed;
use crate::decode::{Driver, Job, Pipeline};
use crate::format::FormatMaker;
use crate::output::{self, Format, Printer};
use crate::plan::{Foresight, Plan};
use crate::run::{Error, Options, inputs};
use crate::source::{Hub, Landmark, Request, Source, SourceError};
use crate::state::SlotState;
use crate::wal::Geometry;

/// Of the options, `from` and `two_phase_at` are not used: the slot state has them. `wal` is where to look for what
/// the server no longer has.
#[derive(Clone, Copy)]
pub(crate) struct LiveDecoder<'a> {
    pub options: &'a Options,
    pub format: &'a dyn FormatMaker,
    /// All that have the same one share their streams. With none, there is only the archive.
    pub hub: Option<&'a Hub>,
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
    pub fn check(&self, slot_state: &SlotState) -> Result<output::Request, Error> {
        let session = inputs::session(&seed_of(slot_state)?, self.options)?;
        Ok(self.format.build(&self.format.session(&session)?)?.request)
    }

    fn run_on_one_branch(
        &self,
        mut start: SlotState,
        pool: &Pool,
        recipient: &mut dyn Recipient,
    ) -> Result<End, Error> {
        let seed = seed_of(&start)?;
        let session = self.format.session(&inputs::session(&seed, self.options)?)?;
        let Format { request, encoder, mut writer } = self.format.build(&session)?;
        writer.recall(&start.format_memory);
        let two_phase = self.options.two_phase || request.two_phase;
        start.two_phase_at = two_phase.then(|| start.two_phase_at.unwrap_or(start.position));
        let options = Options { two_phase, two_phase_at: start.two_phase_at, ..self.options.clone() };
        let plan = Plan {
            foresight: Foresight::default(),
            from: start.position,
            to: Lsn::MAX,
            read_from: start.restart.redo,
            whole_from: start.restart.whole_from,
            first_change: start.restart.first_change,
            level: start.restart.level,
            incomplete: start.restart.incomplete.iter().copied().collect(),
            awaited: None,
            images_from: None,
            losses: Vec::new(),
        };
        // The size of segments is filled in by the first that supplies WAL.
        let geometry = Geometry::usual(seed.major, seed.system_id);
        let pipeline = Pipeline::new(pool, encoder, Printer::new(writer, self.format.layout(), recipient));
        let outlet = RefCell::new(Outlet { pipeline, delivered: std::mem::take(&mut start.delivered) });
        let consumer = &mut &outlet;
        let mut driver = Driver::new(Job { options: &options, request, session, pool, consumer }, plan, seed);
        driver.select(&start.selected);
        Following::new(driver, &outlet, &options, geometry, start).follow(self)
    }

    /// The WAL files that were named, on their newest timeline.
    fn archive(&self, landmark: Landmark) -> Request<'_> {
        Request { server: self.options.server.as_ref(), landmark: Some(landmark), ..inputs::files(self.options) }
    }
}

/// `None` if there are no files yet. The request's timeline counts only if they know of it.
fn open_archive(request: Request<'_>) -> Result<Option<Source>, SourceError> {
    match request.has_files().then(|| Source::open(&request)).transpose() {
        Err(SourceError::NoTimeline { .. }) if request.timeline.is_some() => {
            open_archive(Request { timeline: None, ..request })
        }
        Err(SourceError::NoWal { .. } | SourceError::NoTimeline { .. } | SourceError::NothingRestored { .. }) => {
            Ok(None)
        }
        opened => opened,
    }
}

pub(crate) fn seed_of(slot_state: &SlotState) -> Result<Seed, Error> {
    Ok(Seed::from_bytes(&slot_state.restart.catalog, "the saved state".into())?)
}
