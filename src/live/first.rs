//! The first slot state: the one time that the catalog is taken from the server, and the log is prescanned.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use super::{LiveDecoder, open_archive};
use crate::base::{Lsn, Pool, Timestamp};
use crate::plan::{Plan, Purpose};
use crate::run::filter::TableFilter;
use crate::run::{Bound, Error, Loss, Notice, Options, inputs};
use crate::source::{Hub, Request, SourceError};
use crate::state::{Restart, SlotState};
use crate::wal::{Feed, WalLevel};

/// Where to start, and what of the range asked for lies before the WAL at hand.
pub(crate) type Start = (SlotState, Vec<Loss>);

fn level_and_end(hub: &Hub) -> Result<(WalLevel, Lsn), SourceError> {
    let mut call = hub.call()?;
    let level = if call.replication.show("wal_level")? == "logical" { WalLevel::Logical } else { WalLevel::Replica };
    Ok((level, call.identity.flushed))
}

impl LiveDecoder<'_> {
    /// A slot state at `from`, or else at the end of the server's log; with no server, where the catalog was taken.
    ///
    /// As the creation of a slot does, it waits for open transactions, but only for those that began before the WAL
    /// at hand. `is_wanted` is asked in between; `None` if it said no.
    pub fn start(&self, from: Option<Bound>, is_wanted: &mut dyn FnMut() -> bool) -> Result<Option<Start>, Error> {
        let mut told = None;
        for round in 0.. {
            let awaited = match self.try_start(from)? {
                ControlFlow::Break(start) => return Ok(Some(start)),
                ControlFlow::Continue(awaited) => awaited,
            };
            if told.as_ref() != Some(&awaited) {
                self.options.notify(told.insert(awaited));
            }
            for _ in 0..(1 << round.min(6)) {
                if !is_wanted() {
                    return Ok(None);
                }
                std::thread::sleep(Duration::from_millis(100));
            }
        }
        Ok(None)
    }

    fn try_start(&self, from: Option<Bound>) -> Result<ControlFlow<Start, Notice>, Error> {
        let mut seed = inputs::seed(self.options)?;
        let (level, end) = match self.hub {
            Some(hub) => level_and_end(hub).map(|(level, end)| (Some(level), end))?,
            None => (None, seed.lsn),
        };
        let (planned, later) = match from {
            Some(Bound::Time(time)) if time > Timestamp::now() => {
                return Err(Error::Usage(format!("--from {time} is in the future; give an earlier time, or none")));
            }
            Some(Bound::Time(time)) => (Bound::Time(time), None),
            Some(Bound::Lsn(lsn)) => (lsn.min(end).into(), Some(lsn)),
            None => (end.into(), None),
        };
        let options = Options { from: Some(planned), to: None, two_phase: true, ..self.options.clone() };
        let mut files = open_archive(Request { timeline: options.timeline, ..self.archive(seed.landmark()) })?;
        let too_short =
            Notice::Warning(format!("waiting for the archive to reach LSN {end}, where the catalog was taken"));
        if self.hub.is_none() && files.as_ref().is_none_or(|it| it.geometry().record_start(it.upper_bound()) < end) {
            return Ok(ControlFlow::Continue(too_short));
        }
        let mut server;
        let source =
            match files.as_mut().and_then(|files| if self.hub.is_some() { files.onward() } else { Some(files) }) {
                Some(both) => both,
                None => {
                    server = inputs::source(&Options {
                        wal: Vec::new(),
                        restore_command: None,
                        pgdata: None,
                        ..options.clone()
                    })?;
                    &mut server
                }
            };
        inputs::check_cluster(source, &seed)?;
        let session = inputs::session(&seed, &options)?;
        let matches = |patterns| TableFilter::new(patterns, &seed, &session).now;
        let selected = matches(&options.tables);
        let unmatched: Vec<_> =
            options.tables.iter().filter(|one| matches(std::slice::from_ref(one)).is_empty()).collect();
        let plan = Plan::make(source, &Pool::new(options.threads()), &mut seed, &options, Purpose::Follow(level))?;
        if let Some(xid) = plan.awaited {
            return Ok(ControlFlow::Continue(Notice::Awaits(xid)));
        }
        if self.hub.is_none() && seed.has_gap() {
            return Ok(ControlFlow::Continue(too_short));
        }
        for pattern in unmatched {
            options.notify(&Notice::Warning(format!("--table {pattern} matches no table yet")));
        }
        seed.rewind(plan.first_change, source.history().timeline);
        let restart = Restart {
            redo: plan.read_from,
            level: plan.level,
            first_change: plan.first_change,
            valid_from: plan.from,
            whole_from: plan.whole_from,
            incomplete: plan.incomplete.into_iter().collect(),
            catalog: seed.to_bytes().map_err(Error::Output)?.into(),
        };
        let slot_state = SlotState {
            system_id: seed.system_id,
            database: seed.database,
            position: plan.from.max(later.unwrap_or_default()),
            two_phase_at: None,
            format_memory: Vec::new(),
            delivered: Default::default(),
            history: source.history().clone(),
            selected,
            restart: Arc::new(restart),
        };
        Ok(ControlFlow::Break((slot_state, plan.losses)))
    }
}
