//! The numbers that `/metrics` shows.
//!
//! The run posts them at each pause. A blocked sink or a snapshot keeps it from pausing, and from hearing of the
//! server's progress, just when the lag is of interest. A thread then asks the server in its place.

use std::fmt::Write as _;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, thread};

use super::lag;
use crate::base::{Lsn, Timeline, Timestamp, lock};
use crate::pgwire::{ConnInfo, Replication};
use crate::reorder::Counters;
use crate::run::Stats;

const WATCH_INTERVAL: Duration = Duration::from_secs(1);

/// Where the gauges of each database are posted, for any thread to read.
#[derive(Clone)]
pub(super) struct Board {
    all: Arc<Mutex<Vec<Gauges>>>,
    own: usize,
}

impl Board {
    pub fn new(databases: usize) -> Self {
        let first = Gauges { current_at: Timestamp::now(), ..Gauges::default() };
        Self { all: Arc::new(Mutex::new(vec![first; databases])), own: 0 }
    }

    /// The same board, for the database with that index.
    pub fn of(&self, own: usize) -> Self {
        Self { own, ..self.clone() }
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut Gauges) -> T) -> T {
        change(&mut lock(&self.all)[self.own])
    }

    /// Those of the database that is furthest behind, with the totals of all.
    pub fn overall(&self) -> Gauges {
        let all = lock(&self.all);
        let mut worst = all.iter().copied().min_by_key(|it| (it.is_healthy(), it.position)).unwrap_or_default();
        let sum = |counter: fn(&Gauges) -> u64| all.iter().map(counter).sum();
        (worst.written, worst.losses, worst.pauses) = (sum(|it| it.written), sum(|it| it.losses), sum(|it| it.pauses));
        (worst.stats.rows, worst.copies) = (sum(|it| it.stats.rows), sum(|it| it.copies));
        worst.stats.buffer = all.iter().fold(Counters::default(), |sum, it| sum.plus(it.stats.buffer));
        worst.server_end = all.iter().map(|it| it.server_end).max().unwrap_or_default();
        worst
    }

    pub fn read(&self) -> Gauges {
        self.update(|gauges| *gauges)
    }

    /// Keeps the server's end up to date while the run does not pause, for as long as there is a board.
    pub fn watch(&self, server: ConnInfo) -> io::Result<()> {
        let board = Arc::downgrade(&self.all);
        let watch = move || {
            let (mut session, mut seen) = (None, 0);
            loop {
                thread::sleep(WATCH_INTERVAL);
                let Some(board) = board.upgrade().map(|all| Self { all, own: 0 }) else { return };
                let pauses = board.overall().pauses;
                if std::mem::replace(&mut seen, pauses) != pauses {
                    session = None;
                    continue;
                }
                session = session.or_else(|| Replication::open(&server).ok());
                match session.as_mut().map(Replication::identify_system) {
                    Some(Ok(system)) => board.update(|gauges| gauges.server_end = system.flushed),
                    // The run reports that itself, when it next needs the server.
                    _ => session = None,
                }
            }
        };
        thread::Builder::new().name("walrow lag".into()).spawn(watch).map(drop)
    }
}

/// The run as of its last pause.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Gauges {
    /// A first run is finding its start, or reading the existing rows.
    pub is_starting: bool,
    pub is_streaming: bool,
    pub pauses: u64,
    pub connections: u64,
    pub timeline: Timeline,
    pub position: Lsn,
    pub saved: Lsn,
    pub restart: Lsn,
    pub server_end: Lsn,
    pub current_at: Timestamp,
    /// When the oldest open transaction was first seen to be that.
    pub oldest_since: Timestamp,
    pub written: u64,
    pub losses: u64,
    pub copies: u64,
    pub stats: Stats,
}

impl Gauges {
    pub fn is_healthy(&self) -> bool {
        self.is_starting || self.is_streaming
    }

    pub fn render(&self) -> String {
        let (Self { stats, position, .. }, now) = (self, Timestamp::now());
        // A run that has yet to find its start is behind nothing.
        let behind = |lsn: Lsn, end: Lsn| if lsn == Lsn(0) { 0.0 } else { end.0.saturating_sub(lsn.0) as f64 };
        let (oldest, first) = stats.oldest_open.map_or((0, *position), |(xid, first)| (xid.0, first));
        let open_for = if oldest == 0 { Duration::ZERO } else { lag(self.oldest_since, now) };
        let all = [
            ("streaming", "1 while WAL comes from the server", f64::from(u8::from(self.is_streaming))),
            ("timeline", "The timeline being followed", self.timeline.0.into()),
            ("position_lsn", "Every commit before this has been written", position.0 as f64),
            ("saved_lsn", "Every commit before this is durable", self.saved.0 as f64),
            ("restart_lsn", "The oldest WAL that a restart needs", self.restart.0 as f64),
            ("lag_bytes", "WAL that the server has and that is not yet decoded", behind(*position, self.server_end)),
            ("lag_seconds", "How old the newest delivered state is", lag(self.current_at, now).as_secs_f64()),
            ("oldest_open_xid", "The oldest open transaction, or 0", oldest.into()),
            ("oldest_open_bytes", "WAL since its first record", behind(first, *position)),
            ("oldest_open_seconds", "How long it has been the oldest", open_for.as_secs_f64()),
            ("snapshot_tables", "Tables whose snapshots are not complete", self.copies as f64),
            ("rows_total", "Rows decoded", stats.rows as f64),
            ("transactions_total", "Transactions decoded", stats.buffer.total_txns as f64),
            ("wal_bytes_total", "WAL read", stats.wal_bytes as f64),
            ("output_bytes_total", "Bytes written to the sink", self.written as f64),
            ("spill_transactions_total", "Transactions that went to disk", stats.buffer.spill_txns as f64),
            ("spill_bytes_total", "Bytes that went to disk", stats.buffer.spill_bytes as f64),
            ("connections_total", "Streams begun", self.connections as f64),
            ("losses_total", "Reports of something that could not be recovered", self.losses as f64),
        ];
        all.into_iter().fold(String::new(), |mut text, (name, help, value)| {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            let _ = writeln!(text, "# HELP walrow_{name} {help}.\n# TYPE walrow_{name} {kind}\nwalrow_{name} {value}");
            text
        })
    }
}
