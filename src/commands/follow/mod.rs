//! `walrow follow`: an endless decoder, a sink, and the state that lets the next run go on where this one stopped.

mod choice;
mod copying;
mod course;
mod databases;
mod delivery;
mod gauges;
mod mask_key;
mod metrics;
mod requests;
mod shape;
mod shared_slot;
mod snapshot;
mod state;
mod status;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use course::Course;
use delivery::Delivery;
use gauges::{Board, Gauges};
use metrics::Metrics;
pub use requests::SnapshotRequest;
use shape::Shape;
use shared_slot::{SharedSlot, WalKeeper};
use state::State;
pub use status::Status;

use crate::base::{Timestamp, Xid};
use crate::format::FormatOptions;
use crate::live::PhysicalSlot;
use crate::run::{Error, Notice, Options, Report, Rewrites, inputs};
use crate::sink::{AnySink, Opening, Sink, SinkUrl, Waiting};
use crate::source::Hub;
use crate::state::Folder;

/// How far one database's run may lag behind another's and still share its stream.
const SHARED_WINDOW: usize = 32 << 20;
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
    /// `wal` is where to find what `server` no longer has. With no server, it is all that is read, and the first run needs
    /// `catalog`. `from` counts only on the first run, and is by default now, or where that catalog was taken. With `to`, the run ends there.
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
    /// The age from which it does, too.
    pub rotate_every: Option<Duration>,
    /// Several databases to follow with one stream, in place of [`Options::database`]. Each has a state of its own in the
    /// folder, and a part of the sink.
    pub databases: Vec<String>,
    /// The transactions whose rows a PostgreSQL sink writes to a file in the state folder, and not to its target.
    pub skipped_xids: Vec<Xid>,
    /// Goes on though the format, the filters or the kind of sink are not those of the last run. With a state,
    /// it cannot be combined with [`Options::from`].
    pub reconfigure: bool,
    /// On the first run, delivers the existing rows before the changes. With `reconfigure`, it delivers those of the
    /// tables that the new options add or show differently.
    pub snapshot: bool,
    /// Set it, from any thread, to have the run save and return.
    pub stop: Arc<AtomicBool>,
}

impl Follower {
    /// With the defaults of the command.
    pub fn new(options: Options, state: impl Into<PathBuf>) -> Self {
        let (format, slot, take_slot, metrics, reconfigure, snapshot, stop) = Default::default();
        let (state, rotate_size, (rotate_every, databases, skipped_xids)) =
            (state.into(), 64 << 20, Default::default());
        Self {
            options,
            format,
            state,
            slot,
            take_slot,
            metrics,
            rotate_size,
            rotate_every,
            databases,
            skipped_xids,
            reconfigure,
            snapshot,
            stop,
        }
    }

    /// Follows into a built-in sink, until it is stopped or reaches [`Options::to`].
    ///
    /// # Errors
    /// If it cannot go on and waiting would not help. The state is then sound, and a later run goes on from it.
    pub fn run(&self, sink: &SinkUrl) -> Result<Report, Error> {
        if let Some(folder) = sink.folder() {
            self.options.check_destination(folder)?;
        }
        let mut this = self.clone();
        if sink.is_replica() {
            this.options.rewrites = Rewrites::Rows;
        }
        this.check(Some(sink))?;
        this.follow(|this, shared| match &this.databases[..] {
            [] | [_] => this.run_one(sink, shared, 0),
            _ => databases::run(this, sink, shared),
        })
    }

    /// Follows the one database, which is the `index`th of those that share a stream.
    fn run_one(&self, sink: &SinkUrl, shared: &Shared<'_>, index: usize) -> Result<Report, Error> {
        let this = &Self { format: sink.adapt(&self.format)?, ..self.clone() };
        let Self { format, options, state, skipped_xids, rotate_size, rotate_every, .. } = this;
        let open = &mut |mark: Option<&[u8]>| {
            let waiting = Waiting { stop: Arc::clone(&this.stop), observer: options.observer.clone() };
            let (rotate_size, rotate_every) = (*rotate_size, *rotate_every);
            sink.open(&Opening { mark, format, options, state, rotate_size, rotate_every, skipped_xids, waiting })
        };
        Course::run(this, shared, index, (sink.kind(format.name), true), open)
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
        self.check(None)?;
        if self.format.name.is_columnar() {
            return Err(SinkUrl::no_columns());
        }
        let mut open = Some(open);
        let open = &mut |mark: Option<&[u8]>| {
            let open = open.take().ok_or_else(|| Error::Usage("a sink of your own is opened only once".into()))?;
            Ok(Box::new(open(mark).map_err(Error::Output)?) as Box<dyn AnySink>)
        };
        self.clone().follow(|this, shared| Course::run(this, shared, 0, ("custom", false), open))
    }

    fn follow(mut self, run: impl FnOnce(&Self, &Shared<'_>) -> Result<Report, Error>) -> Result<Report, Error> {
        self.options.check_destination(&self.state).and(self.options.check_places())?;
        let folder = Folder::lock(&self.state)?;
        databases::check_folder(&self)?;
        if let [only] = &self.databases[..] {
            self.options.database = Some(only.clone());
        }
        if !self.options.masked_columns.is_empty() && self.options.mask_key.is_none() {
            self.options.mask_key = Some(mask_key::of(&folder)?);
        }
        let count = self.databases.len().max(1);
        let hub = self.options.server.clone().map(|it| Hub::new(it, if count > 1 { SHARED_WINDOW } else { 0 }));
        let slot = hub
            .as_ref()
            .map(|hub| PhysicalSlot::open(self.slot.as_deref(), self.take_slot, hub, &folder, &self.options));
        let (slot, board) = (SharedSlot::new(slot.transpose()?.flatten(), count), Board::new(count));
        let _metrics = self.metrics.as_deref().map(|address| self.serve_metrics(address, &board)).transpose()?;
        run(&self, &Shared { folder: &folder, hub: hub.as_ref(), slot: &slot, board })
    }

    fn is_stopping(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }

    /// `sink` is `None` for a caller's own.
    fn check(&self, sink: Option<&SinkUrl>) -> Result<(), Error> {
        let (options, is_replica) = (&self.options, sink.is_some_and(SinkUrl::is_replica));
        let (has_server, has_several) = (options.server.is_some(), self.databases.len() > 1);
        let has_saved_catalog = options.catalog.is_some() || options.pgdata.is_some();
        let refusals = [
            (
                options.condition.is_some() || !options.excluded_xids.is_empty(),
                "follow takes no --where or --exclude-xid",
            ),
            (
                !has_server && !inputs::files(options).has_files(),
                "follow needs a server: name it with -d; or name an archive, and --catalog",
            ),
            (
                has_server && options.timeline.is_some() || options.diverged || options.skip_damage,
                "follow keeps to the server's timeline and skips nothing: use decode for that",
            ),
            (options.backup.is_some(), "follow reads no --backup: use decode for that"),
            (options.from.is_some() && self.snapshot, "--snapshot decides where the changes begin: leave out --from"),
            (options.two_phase_at.is_some(), "follow keeps --two-phase-at in its state: use --two-phase"),
            (
                !has_server && (self.snapshot || self.slot.is_some()),
                "--snapshot and --slot need a server: name it with -d",
            ),
            (
                is_replica && options.two_phase,
                "a postgresql:// sink takes only committed transactions: leave out --two-phase",
            ),
            (!is_replica && !self.skipped_xids.is_empty(), "--skip-xid is for a postgresql:// sink"),
            (
                self.rotate_every.is_some() && sink.and_then(SinkUrl::folder).is_none(),
                "--rotate-every is for --sink file:DIR",
            ),
            (has_several && sink.is_none(), "a sink of your own takes one database"),
            (
                has_several && has_saved_catalog && options.pgdata.is_none(),
                "a saved catalog is of one database: for several, name a server with -d, or a backup with --pgdata",
            ),
        ];
        let refusal = refusals.into_iter().find(|(applies, _)| *applies);
        refusal
            .map_or_else(|| PhysicalSlot::check_name(self.slot.as_deref()), |(_, text)| Err(Error::Usage(text.into())))
    }

    fn serve_metrics(&self, address: &str, board: &Board) -> Result<Metrics, Error> {
        let metrics = Metrics::serve(address, board.clone()).map_err(|error| {
            Error::Usage(format!("--metrics {address}: {error}; give a free HOST:PORT, such as 127.0.0.1:9187"))
        })?;
        self.options.server.iter().try_for_each(|server| board.watch(server.clone())).map_err(Error::Thread)?;
        self.options.notify(&Notice::Metrics(metrics.address));
        Ok(metrics)
    }
}

/// What the runs of all databases have in common.
struct Shared<'a> {
    folder: &'a Folder,
    hub: Option<&'a Hub>,
    slot: &'a dyn WalKeeper,
    board: Board,
}

/// The time from `then` to `now`, or zero if that is no more than an idle run lets pass, or is not known.
fn lag(then: Timestamp, now: Timestamp) -> Duration {
    let lag = Duration::from_micros(now.0.saturating_sub(then.0).try_into().unwrap_or(0));
    if lag < 2 * TICK || then == Timestamp(0) { Duration::ZERO } else { lag }
}
