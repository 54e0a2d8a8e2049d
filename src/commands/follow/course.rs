//! One database's run: from its state or from a first start, and from the state again after a setback.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::delivery::{Ending, Tally};
use super::{Delivery, Follower, Shape, Shared, State, TICK, choice, shape, snapshot};
use crate::base::{Lsn, Timestamp, lock, with_deep_stack};
use crate::format::FormatMaker;
use crate::live::LiveDecoder;
use crate::pgwire::Connection;
use crate::run::ledger::{Ledger, Stage};
use crate::run::{Error, Notice, Options, Report};
use crate::sink::AnySink;
use crate::snapshot::{Exported, Round};
use crate::state::SlotState;

const FIRST_DELAY: Duration = Duration::from_millis(50);
const LONGEST_DELAY: Duration = Duration::from_secs(5);

/// Opens the sink with a mark.
type Open<'a> = dyn FnMut(Option<&[u8]>) -> Result<Box<dyn AnySink>, Error> + 'a;

pub(super) struct Course<'a> {
    pub follower: &'a Follower,
    pub shared: &'a Shared<'a>,
    /// Among the databases that are followed.
    pub index: usize,
    /// The follower's, with the ledger.
    pub options: Options,
    pub ledger: Arc<Mutex<Ledger>>,
    sink_kind: &'a str,
}

/// A state, and the sink that goes with it.
struct Opened<'a> {
    state: State,
    sink: Box<dyn AnySink>,
    /// The first snapshot, at the state's position.
    round: Option<Round<'a>>,
}

impl<'a> Course<'a> {
    /// A sink that `can_reopen` is opened again after a setback, and so goes back to its last mark.
    pub fn run(
        follower: &'a Follower,
        shared: &'a Shared<'a>,
        index: usize,
        (sink_kind, can_reopen): (&'a str, bool),
        open: &mut Open<'_>,
    ) -> Result<Report, Error> {
        let ledger = Arc::default();
        let options = Options { ledger: Some(Arc::clone(&ledger)), ..follower.options.clone() };
        let course = Self { follower, shared, index, options, ledger, sink_kind };
        let (mut tally, mut delay) = (Tally::default(), FIRST_DELAY);
        loop {
            let began = Instant::now();
            let error = match course.attempt(open, &mut tally) {
                Ok(()) => return Ok(tally.report),
                Err(error) => error.unwrapped(),
            };
            let may_pass = match &error {
                Error::Refused { lsn, is_worth_retrying: true, .. } if tally.halt.is_none_or(|halt| *lsn < halt) => {
                    tally.halt = Some(*lsn);
                    continue;
                }
                Error::Target { source } | Error::Snapshot { source, .. } => source.is_passing(),
                Error::Overtaken { .. } => true,
                _ => false,
            };
            if !(may_pass && can_reopen && tally.has_begun) || follower.is_stopping() {
                return Err(error);
            }
            delay = if began.elapsed() > LONGEST_DELAY { FIRST_DELAY } else { (2 * delay).min(LONGEST_DELAY) };
            shared.board.update(|gauges| (gauges.is_streaming, gauges.is_starting) = (false, false));
            course.options.notify(&Notice::Retries { cause: error.to_string(), delay });
            let deadline = Instant::now() + delay;
            while Instant::now() < deadline {
                if follower.is_stopping() {
                    return Ok(tally.report);
                }
                std::thread::sleep(delay.min(TICK));
            }
        }
    }

    fn attempt(&self, open: &mut Open<'_>, tally: &mut Tally) -> Result<(), Error> {
        let opened = match State::load(&self.follower.state)? {
            Some(state) => Some(self.resume(state, open, tally.has_begun)?),
            None => self.begin(open, tally)?,
        };
        let Some(Opened { state, sink, round }) = opened else { return Ok(()) };
        let (own_format, position) = (sink.format(), state.slot_state.position);
        let format = own_format.as_deref().unwrap_or(&self.follower.format);
        let mut delivery = Delivery::new(self, format, (state, sink), round, tally);
        delivery.save()?;
        snapshot::forget(&self.follower.state);
        delivery.announce(position);
        loop {
            let (options, slot_state) = delivery.next_leg();
            LiveDecoder { options: &options, format, hub: self.shared.hub }.run(slot_state, &mut delivery)?;
            if delivery.ending != Some(Ending::Restart) {
                return Ok(());
            }
        }
    }

    fn decoder(&self) -> LiveDecoder<'_> {
        LiveDecoder { options: &self.options, format: &self.follower.format, hub: self.shared.hub }
    }

    fn shape(&self) -> Shape {
        Shape::new(&self.options, &self.follower.format, self.sink_kind)
    }

    fn resume(&self, mut state: State, open: &mut Open<'_>, is_retry: bool) -> Result<Opened<'_>, Error> {
        let shape = self.shape();
        if !is_retry {
            self.check_database(&state.slot_state)?;
            self.check_shape(&state, &shape)?;
            self.decoder().check(&state.slot_state)?;
        }
        let sink = open((!state.shape.differs_in(&shape, shape::SINK)).then_some(&state.mark))?;
        if let Some(progress) = sink.progress() {
            let remedy = "restore the state and the target from backups of the same time, or start afresh";
            let damaged =
                |what| Error::state(&self.follower.state, "the target's position cannot be read", what, remedy);
            let slot_state = &mut state.slot_state;
            slot_state.delivered.extend(progress.last.filter(|last| last.end > slot_state.position));
            slot_state.position = slot_state.position.max(progress.position);
            state.ledger = Ledger::from_bytes(&progress.ledger).map_err(damaged)?;
        }
        *lock(&self.ledger) = state.ledger.clone();
        if state.shape != shape {
            choice::change(&self.options, [&state.shape, &shape], &mut state.slot_state, self.follower.snapshot)?;
            state.shape = shape;
        }
        Ok(Opened { state, sink, round: None })
    }

    /// Decides where to start. No state is saved until this returns, so a run that is killed here is done again.
    fn begin(&self, open: &mut Open<'_>, tally: &mut Tally) -> Result<Option<Opened<'_>>, Error> {
        let (Self { follower, shared, options, .. }, decoder) = (self, self.decoder());
        let interrupted = follower.interrupted_snapshot(self.sink_kind)?;
        let sink = open(interrupted.as_deref().filter(|mark| !mark.is_empty()))?;
        shared.board.update(|gauges| gauges.is_starting = true);
        shared.slot.reserve()?;
        let Some((mut slot_state, losses)) = decoder.start(options.from, &mut || !follower.is_stopping())? else {
            return Ok(None);
        };
        decoder.check(&slot_state)?;
        // The restart point may be older than a new slot.
        shared.slot.keep(self.index, &slot_state, 0)?;
        shared.board.update(|gauges| gauges.position = slot_state.position);
        choice::note_exclusions(options, &slot_state, true)?;
        tally.unannounced = losses;

        let mut round = None;
        if follower.snapshot {
            let stage = if interrupted.is_some() && !sink.is_continuous() { Stage::Stale } else { Stage::New };
            let own_format = sink.format();
            let format = own_format.as_deref().unwrap_or(&follower.format);
            let first = with_deep_stack(|| self.first_round(format, &slot_state, stage)).map_err(Error::Thread)??;
            let Some(first) = first else { return Ok(None) };
            (slot_state.position, lock(&self.ledger).copies) = (first.lsn(), first.copies_before(stage));
            round = Some(first);
        }
        let (server_end, saved_at) = (slot_state.position, Timestamp::now());
        let current_at = if options.from.is_none() && options.server.is_some() { saved_at } else { Timestamp(0) };
        let (mark, ledger) = Default::default();
        let state = State { shape: self.shape(), mark, slot_state, ledger, saved_at, server_end, current_at };
        Ok(Some(Opened { state, sink, round }))
    }

    /// `None` if the run is to stop.
    fn first_round(
        &self,
        format: &dyn FormatMaker,
        start: &SlotState,
        stage: Stage,
    ) -> Result<Option<Round<'_>>, Error> {
        while let Some(server) = self.options.server.as_ref().filter(|_| !self.follower.is_stopping()) {
            let exported = Exported::take(server, &self.options, start.position)?;
            if let Some(round) = Round::open(exported, (&self.options, format), &start.selected, Some(stage))? {
                return Ok(Some(round));
            }
        }
        Ok(None)
    }

    /// The catalog comes from the state, so a server that is away is no reason to stop.
    fn check_database(&self, slot_state: &SlotState) -> Result<(), Error> {
        let Some(server) = &self.options.server else { return Ok(()) };
        let server = server.with_database(self.options.database.as_deref());
        let sql = format!(
            "SELECT datname FROM pg_catalog.pg_database, pg_catalog.pg_control_system() \
             WHERE oid = {} AND datname <> pg_catalog.current_database() AND system_identifier = '{}'",
            slot_state.database,
            slot_state.system_id.cast_signed()
        );
        let name = Connection::open(&server)
            .and_then(|mut connection| connection.adapt(&sql, &server).and_then(|sql| connection.value(&sql)));
        let Ok(Some(name)) = name else { return Ok(()) };
        let remedy = "name that database, or give this one a --state of its own";
        Err(Error::state(
            &self.follower.state,
            "the state is of another database",
            format!("it follows {name}"),
            remedy,
        ))
    }

    fn check_shape(&self, state: &State, shape: &Shape) -> Result<(), Error> {
        let (Follower { reconfigure, state: path, .. }, position): (_, Lsn) =
            (self.follower, state.slot_state.position);
        if *reconfigure && self.options.from.is_some() {
            return Err(Error::Usage(format!(
                "{}: --from cannot be combined with --reconfigure\n\
                 cause: it says how a new state begins, and this one goes on from LSN {position}\n\
                 remedy: leave out --from to go on from there, or give a new --state to begin again",
                path.display()
            )));
        }
        let changes = state.shape.changes_to(shape);
        if changes.is_empty() || *reconfigure {
            return Ok(());
        }
        let remedy = "give the same ones, or pass --reconfigure to go on from here with these";
        Err(Error::state(path, "the options are not those of the last run", changes.join("; "), remedy))
    }
}
