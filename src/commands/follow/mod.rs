//! `walrow follow`: an endless decoder, a sink, and the state that lets the next run go on where this one stopped.

mod delivery;
mod gauges;
mod metrics;
mod shape;
mod snapshot;
mod state;
mod status;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::live::{LiveDecoder, PhysicalSlot, Start};
use crate::state::{Folder, SlotState};
use delivery::Delivery;
use gauges::{Board, Gauges};
use metrics::Metrics;
use shape::Shape;
use state::State;
pub use status::Status;

use crate::base::{Timestamp, with_deep_stack};
use crate::format::FormatOptions;
use crate::pgwire::{ConnInfo, Connection};
use crate::run::{Error, Notice, Options, Report};
use crate::sink::{AnySink, Opening, Sink, SinkUrl, Waiting};
use crate::source::Hub;

/// How often an idle run looks whether it is to stop.
const TICK: Duration = Duration::from_millis(250);

/// Decodes a live server's changes without end, and keeps its place in a folder.
///
/// ```no_run
/// use walrow::{Follower, Options};
///
/// let mut options = Options::default();
/// options.server = Some("host=one,two dbname=app".parse()?);
/// let mut follower = Follower::new(options, "/var/lib/walrow/state");
/// follower.slot = Some("walrow".into());
/// follower.run(&"file:/var/lib/walrow/changes".parse()?)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
#[non_exhaustive]
pub struct Follower {
    /// It needs `server`. `wal` is where to find what the server no longer has. `from` counts only on the first run,
    /// and is now by default. With `to`, the run ends there.
    pub options: Options,
    /// By default, `json`.
    pub format: FormatOptions,
    /// The state folder, which is made if it is missing.
    pub state: PathBuf,
    /// A physical slot that makes the server keep the WAL that is needed. It is made if it is missing.
    pub slot: Option<String>,
    /// Uses that slot though it holds WAL and this state did not make it.
    pub take_slot: bool,
    /// The `HOST:PORT` on which to answer `/metrics` and `/health`.
    pub metrics: Option<String>,
    /// The size in bytes from which a file sink begins a new file.
    pub rotate_size: u64,
    /// Goes on though the format, the filters or the kind of sink are not those of the last run. With a state,
    /// it cannot be combined with `snapshot` or [`Options::from`].
    pub reconfigure: bool,
    /// On the first run, delivers the existing rows before the changes.
    pub snapshot: bool,
    /// Set it, from any thread, to have the run save and return.
    pub stop: Arc<AtomicBool>,
}

impl Follower {
    /// With the defaults of the command.
    pub fn new(options: Options, state: impl Into<PathBuf>) -> Self {
        let (format, slot, take_slot, metrics, reconfigure, snapshot, stop) = Default::default();
        let (state, rotate_size) = (state.into(), 64 << 20);
        Self { options, format, state, slot, take_slot, metrics, rotate_size, reconfigure, snapshot, stop }
    }

    /// Follows into a built-in sink, until it is stopped or reaches [`Options::to`].
    ///
    /// # Errors
    /// If it cannot go on and waiting would not help. The state is then sound, and a later run goes on from it.
    pub fn run(&self, sink: &SinkUrl) -> Result<Report, Error> {
        if let Some(folder) = sink.folder() {
            self.options.check_destination(folder)?;
        }
        let this = Self { format: sink.adapt(&self.format)?, ..self.clone() };
        let (format, rotate_size) = (&this.format, self.rotate_size);
        let waiting = Waiting { stop: Arc::clone(&self.stop), observer: self.options.observer.clone() };
        this.follow(sink.kind(), |mark| sink.open(&Opening { mark, format, rotate_size, waiting }))
    }

    /// Follows into a sink of your own. `open` gets the mark of the last [`Sink::commit`] that was saved, or `None` on
    /// the first run: whatever the sink took after that mark comes again.
    ///
    /// # Errors
    /// As [`Self::run`].
    pub fn run_into<S: Sink + 'static>(
        &self,
        open: impl FnOnce(Option<&[u8]>) -> std::io::Result<S>,
    ) -> Result<Report, Error> {
        self.follow("custom", |mark| Ok(Box::new(open(mark).map_err(Error::Output)?)))
    }

    fn follow(
        &self,
        sink_kind: &str,
        open: impl FnOnce(Option<&[u8]>) -> Result<Box<dyn AnySink>, Error>,
    ) -> Result<Report, Error> {
        self.options.refuse_exclusions("follow")?;
        let server = self.server()?;
        self.options.check_destination(&self.state).and(self.options.check_places())?;
        let folder = Folder::lock(&self.state)?;
        let hub = Hub::new(server.clone(), 0);
        let mut slot = PhysicalSlot::open(self.slot.as_deref(), self.take_slot, &hub, &folder, &self.options)?;
        let board = Board::new();
        let _metrics =
            self.metrics.as_deref().map(|address| self.serve_metrics(address, &board, server)).transpose()?;
        let decoder = LiveDecoder { options: &self.options, format: &self.format, hub: &hub };
        let shape = Shape::new(&self.options, &self.format, sink_kind);

        let (mut sink, mut state, losses) = match State::load(&self.state)? {
            Some(mut state) => {
                self.check_database(server, &state.slot_state)?;
                let is_same_sink = !state.shape.differs_in(&shape, shape::SINK);
                self.reshape(&mut state, shape)?;
                decoder.check(&state.slot_state)?;
                (open(is_same_sink.then_some(&state.mark))?, state, Vec::new())
            }
            None => {
                let mut sink = open(self.interrupted_snapshot(sink_kind)?.as_deref().filter(|mark| !mark.is_empty()))?;
                board.update(|gauges| gauges.is_starting = true);
                let Some((mut slot_state, losses)) = self.start(&decoder, &mut slot)? else {
                    return Ok(Report::default());
                };
                board.update(|gauges| gauges.position = slot_state.position);
                let snapshot = || self.take_snapshot(server, (&folder, sink_kind), &mut *sink, &mut slot_state);
                if self.snapshot && !with_deep_stack(snapshot).map_err(Error::Thread)?? {
                    return Ok(Report::default());
                }
                let (server_end, current_at) =
                    (slot_state.position, self.options.from.map_or(Timestamp::now(), |_| Timestamp(0)));
                let (mark, saved_at) = (Vec::new(), Timestamp::now());
                (sink, State { shape, mark, slot_state, saved_at, server_end, current_at }, losses)
            }
        };
        (state.mark, state.saved_at) = (sink.commit().map_err(Error::Output)?, Timestamp::now());
        state.save(&folder)?;
        snapshot::forget(&self.state);

        let slot_state = state.slot_state.clone();
        self.options.notify(&Notice::Follows(slot_state.position));
        let mut delivery = Delivery::new(self, &folder, sink, state, slot, &board);
        losses.into_iter().for_each(|loss| delivery.lose(loss));
        decoder.run(slot_state, &mut delivery)?;
        Ok(delivery.report)
    }

    /// Decides where to start. No state is saved until this returns, so a run that is killed here is done again.
    fn start(&self, decoder: &LiveDecoder<'_>, slot: &mut Option<PhysicalSlot<'_>>) -> Result<Option<Start>, Error> {
        slot.iter_mut().try_for_each(PhysicalSlot::reserve)?;
        let start = decoder.start(self.options.from, &mut || !self.stop.load(Ordering::Relaxed))?;
        if let Some((slot_state, _)) = &start {
            decoder.check(slot_state)?;
            // A snapshot may take hours, and the restart point may be older than a new slot.
            slot.iter_mut().try_for_each(|slot| slot.keep(slot_state.system_id, slot_state.restart_lsn(), 0))?;
        }
        Ok(start)
    }

    fn server(&self) -> Result<&ConnInfo, Error> {
        let usage = |text: &str| Err(Error::Usage(text.into()));
        match &self.options {
            Options { server: None, .. } => usage("follow needs a server: name it with -d"),
            Options { timeline: Some(_), .. } | Options { diverged: true, .. } | Options { skip_damage: true, .. } => {
                usage("follow keeps to the server's timeline and skips nothing: use decode for that")
            }
            Options { backup: Some(_), .. } => usage("follow reads no --backup: use decode for that"),
            Options { from: Some(_), .. } if self.snapshot => {
                usage("--snapshot decides where the changes begin: leave out --from")
            }
            Options { two_phase_at: Some(_), .. } => usage("follow keeps --two-phase-at in its state: use --two-phase"),
            Options { server: Some(server), .. } => PhysicalSlot::check_name(self.slot.as_deref()).map(|()| server),
        }
    }

    fn serve_metrics(&self, address: &str, board: &Board, server: &ConnInfo) -> Result<Metrics, Error> {
        let metrics = Metrics::serve(address, board.clone()).map_err(|error| {
            Error::Usage(format!("--metrics {address}: {error}; give a free HOST:PORT, such as 127.0.0.1:9187"))
        })?;
        board.watch(server.clone()).map_err(Error::Thread)?;
        self.options.notify(&Notice::Metrics(metrics.address));
        Ok(metrics)
    }

    /// The catalog comes from the state, so a server that is away is no reason to stop.
    fn check_database(&self, server: &ConnInfo, slot_state: &SlotState) -> Result<(), Error> {
        let server = server.with_database(self.options.database.as_deref());
        let sql = format!(
            "SELECT datname FROM pg_catalog.pg_database, pg_catalog.pg_control_system() \
             WHERE oid = {} AND datname <> pg_catalog.current_database() AND system_identifier = '{}'",
            slot_state.database,
            slot_state.system_id.cast_signed()
        );
        let name = Connection::open(&server).and_then(|mut connection| connection.value(&sql));
        let Ok(Some(name)) = name else { return Ok(()) };
        let remedy = "name that database, or give this one a --state of its own";
        Err(Error::state(&self.state, "the state is of another database", format!("it follows {name}"), remedy))
    }

    fn reshape(&self, state: &mut State, shape: Shape) -> Result<(), Error> {
        if self.reconfigure && (self.snapshot || self.options.from.is_some()) {
            let option = if self.snapshot { "--snapshot" } else { "--from" };
            return Err(Error::Usage(format!(
                "{}: {option} cannot be combined with --reconfigure\n\
                 cause: it says how a new state begins, and this one goes on from LSN {}\n\
                 remedy: leave out {option} to go on from there, or give a new --state to begin again",
                self.state.display(),
                state.slot_state.position
            )));
        }
        let changes = state.shape.changes_to(&shape);
        if changes.is_empty() {
            return Ok(());
        }
        if !self.reconfigure {
            let remedy = "give the same ones, or pass --reconfigure to go on from here with these";
            let problem = "the options are not those of the last run";
            return Err(Error::state(&self.state, problem, changes.join("; "), remedy));
        }
        if state.shape.differs_in(&shape, shape::TABLES) {
            state.slot_state.selected.clear();
        }
        state.slot_state.format_memory.clear();
        state.shape = shape;
        Ok(())
    }
}

/// The time from `then` to `now`, or zero if that is no more than an idle run lets pass, or is not known.
fn lag(then: Timestamp, now: Timestamp) -> Duration {
    let lag = Duration::from_micros(now.0.saturating_sub(then.0).try_into().unwrap_or(0));
    if lag < 2 * TICK || then == Timestamp(0) { Duration::ZERO } else { lag }
}
