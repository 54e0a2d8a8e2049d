//! Answers the commands of a replication connection.
//!
//! Invariant: a slot is handed to a session only by [`Sender::acquire`], which checks it against the session's grant.
//!
//! PostgreSQL's counterpart: `exec_replication_command` in replication/walsender.c.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::broadcast::Order;
use super::command::{Command, Create, Snapshot};
use super::link::{Link, Request};
use super::login::Grant;
use super::reception::Reception;
use super::slots::{self, Claim, LogicalSlot};
use super::stream::Stream;
use super::{Shared, Target};
use crate::base::{Lsn, Oid};
use crate::format::{FormatName, FormatOptions};
use crate::live::LiveDecoder;
use crate::output::Framing;
use crate::pgwire::{Connection, Refusal};
use crate::run::{Error, Options};
use crate::snapshot::export_snapshot;
use crate::types::SETTING_NAMES;

const TEXT: Oid = Oid(25);
const INT4: Oid = Oid(23);
const INT8: Oid = Oid(20);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let sqlstate = match &error {
            Error::Slot { sqlstate, .. } => sqlstate,
            Error::Removed { .. } => "58P01",
            Error::Lost { .. } => "XX001",
            _ if error.is_usage() => "22023",
            _ => "55000",
        };
        Self::new(sqlstate, error)
    }
}

pub(super) struct Sender<'a> {
    shared: &'a Shared,
    grant: Grant,
    /// Of the client's session on the server.
    pid: Option<u32>,
    target: &'a Target,
    options: Options,
    temporary: Vec<(Claim, LogicalSlot)>,
    /// The session that keeps an exported snapshot alive until the client's next query.
    exporter: Option<Connection>,
}

impl<'a> Sender<'a> {
    pub fn new(shared: &'a Shared, grant: Grant, pid: Option<u32>, target: &'a Target) -> Self {
        let options = Options { database: Some(grant.database_name.clone()), ..shared.config.options.clone() };
        Self { shared, grant, pid, target, options, temporary: Vec::new(), exporter: None }
    }

    pub fn run(mut self, link: &mut Link) -> Result<(), Refusal> {
        // The session does nothing while changes stream, and the stream ends with it.
        if link.major()? >= 14 {
            link.ask("SET idle_session_timeout = 0")?;
        }
        loop {
            let request = link.relay(&self.shared.slots, true)?;
            self.exporter = None;
            let Request::Command(command) = request else { continue };
            self.target.is_cancelled.store(false, Ordering::Relaxed);
            match command.and_then(|command| self.execute(link, command)) {
                Ok(tag) => link.client.send_complete(tag)?,
                Err(refusal @ Refusal::Gone(_)) => return Err(refusal),
                Err(refusal) => {
                    self.shared.log(format_args!("a replication command failed: {refusal}"));
                    link.client.send_error("ERROR", refusal)?;
                }
            }
            link.client.send(b'Z', &[&[link.status]])?;
        }
    }

    /// Returns the command's tag.
    fn execute(&mut self, link: &mut Link, command: Command) -> Result<&'static str, Refusal> {
        if link.status == b'E' {
            return Err(Refusal::new("25P02", "current transaction is aborted, commands ignored until its end"));
        }
        match command {
            Command::IdentifySystem => self.identify(link).map(|()| "IDENTIFY_SYSTEM"),
            Command::Create(create) => self.create(link, create).map(|()| "CREATE_REPLICATION_SLOT"),
            Command::Alter { name, two_phase, failover } => self.with_slot(&name, |_, claim, slot| {
                if let Some(two_phase) = two_phase {
                    let since = slot.slot_state.two_phase_at.unwrap_or(slot.slot_state.position);
                    slot.slot_state.two_phase_at = two_phase.then_some(since);
                }
                slot.failover = failover.unwrap_or(slot.failover);
                claim.save(slot)?;
                Ok("ALTER_REPLICATION_SLOT")
            }),
            Command::Drop { name, wait } => loop {
                match self.acquire(&name) {
                    Err(Error::Slot { sqlstate: slots::IN_USE, .. }) if wait => {
                        self.is_wanted(link).then_some(()).ok_or_else(slots::cancelled)?;
                    }
                    acquired => break Ok(acquired?.0.remove().map(|()| "DROP_REPLICATION_SLOT")?),
                }
            },
            Command::Start { name, from, options } => self.with_slot(&name, |this, claim, slot| {
                let format = FormatOptions { options, framing: Framing::LsnLength, ..FormatOptions::new(slot.plugin) };
                this.start(link, claim, slot, from, format).map(|()| "START_REPLICATION")
            }),
        }
    }

    fn is_wanted(&self, link: &mut Link) -> bool {
        // Before it hangs up, a client may send Terminate.
        let is_there =
            link.client.has_message().is_ok_and(|has| !has || link.client.peek().is_ok_and(|tag| tag != b'X'));
        is_there && !self.target.is_cancelled.load(Ordering::Relaxed)
    }

    fn acquire(&mut self, name: &str) -> Result<(Claim, LogicalSlot), Error> {
        let (claim, slot) = match self.temporary.iter().position(|(claim, _)| claim.name == name) {
            Some(index) => self.temporary.swap_remove(index),
            None => self.shared.slots.acquire(name, self.pid)?,
        };
        self.check(name, &slot)?;
        Ok((claim, slot))
    }

    fn check(&self, name: &str, slot: &LogicalSlot) -> Result<(), Error> {
        let is_own =
            (slot.slot_state.system_id, slot.slot_state.database) == (self.grant.system_id, self.grant.database);
        if is_own { Ok(()) } else { Err(slots::other_database(name)) }
    }

    fn with_slot<T>(
        &mut self,
        name: &str,
        work: impl FnOnce(&Self, &mut Claim, &mut LogicalSlot) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let (mut claim, mut slot) = self.acquire(name)?;
        let result = work(self, &mut claim, &mut slot);
        self.temporary.extend(slot.temporary.then_some((claim, slot)));
        result
    }

    fn identify(&self, link: &mut Link) -> Result<(), Refusal> {
        let identity = self.shared.hub.call().map_err(Error::from)?.identity;
        let integer = if identity.geometry.major.since(16) { INT8 } else { INT4 };
        Ok(link.client.send_row(&[
            ("systemid", TEXT, Some(&identity.geometry.system_id.to_string())),
            ("timeline", integer, Some(&identity.history.timeline.to_string())),
            ("xlogpos", TEXT, Some(&identity.flushed.to_string())),
            ("dbname", TEXT, Some(&self.grant.database_name)),
        ])?)
    }

    fn create(&mut self, link: &mut Link, create: Create) -> Result<(), Refusal> {
        let Create { name, plugin, temporary, two_phase, failover, snapshot } = create;
        match (snapshot, link.status) {
            (Snapshot::Export, b'T') => {
                return Err(Refusal::new("25001", "SNAPSHOT 'export' must not be in a transaction"));
            }
            (Snapshot::Use, b'I') => return Err(Refusal::new("25P01", "SNAPSHOT 'use' must be in a transaction")),
            _ => {}
        }
        let plugin = slots::plugin(&plugin)?;
        let mut claim = self.shared.slots.reserve(&name, self.pid)?;
        let slot_state = slots::first_state(&self.options, &self.shared.hub, None, &mut || self.is_wanted(link))?;
        let mut slot =
            LogicalSlot { plugin, database: self.grant.database_name.clone(), temporary, failover, slot_state };
        self.check(&name, &slot)?;
        let mut exported = None;
        if snapshot != Snapshot::Nothing {
            let mut exporter =
                Connection::open(&slots::server(&self.options)?).map_err(|error| Error::Source(error.into()))?;
            let cut = export_snapshot(&mut exporter, &self.options, slot.slot_state.position)?;
            slot.slot_state.position = cut.lsn;
            if snapshot == Snapshot::Use {
                link.ask(&format!("SET TRANSACTION SNAPSHOT '{}'", cut.snapshot.replace(['\'', '\\'], "")))?;
            } else {
                (self.exporter, exported) = (Some(exporter), Some(cut.snapshot));
            }
        }
        slot.slot_state.two_phase_at = two_phase.then_some(slot.slot_state.position);
        self.is_wanted(link).then_some(()).ok_or_else(slots::cancelled)?;
        claim.save(&slot)?;
        self.shared.log(format_args!("slot {name} was created at LSN {}", slot.slot_state.position));
        link.client.send_row(&[
            ("slot_name", TEXT, Some(&name)),
            ("consistent_point", TEXT, Some(&slot.slot_state.position.to_string())),
            ("snapshot_name", TEXT, exported.as_deref()),
            ("output_plugin", TEXT, Some(&plugin.to_string())),
        ])?;
        self.temporary.extend(temporary.then_some((claim, slot)));
        Ok(())
    }

    fn start(
        &self,
        link: &mut Link,
        claim: &mut Claim,
        slot: &mut LogicalSlot,
        from: Lsn,
        format: FormatOptions,
    ) -> Result<(), Refusal> {
        // A client that had the commit would confirm it, and never hear of what it lacks.
        let mut options = Options { is_strict: true, ..self.options.clone() };
        let values = SETTING_NAMES.map(|name| match name {
            "role" => "CURRENT_USER".into(),
            _ => format!("pg_catalog.current_setting('{name}')"),
        });
        let values = values.join(", ");
        let mut values = link.ask(&format!(
            "SELECT {values}, setting FROM pg_catalog.pg_settings \
             WHERE name OPERATOR(pg_catalog.=) 'wal_sender_timeout'"
        ))?;
        let timeout = values.pop().and_then(|milliseconds| milliseconds.parse().ok()).map(Duration::from_millis);
        for (name, value) in SETTING_NAMES.into_iter().zip(&values) {
            options.settings.set(name, value).map_err(Error::from)?;
        }
        let mut slot_state = slot.slot_state.clone();
        slot_state.position = slot_state.position.max(from);
        // wal2json has no callbacks for it, so the server ignores the slot's flag.
        slot_state.two_phase_at = slot_state.two_phase_at.filter(|_| slot.plugin != FormatName::Wal2json);
        options.two_phase = slot_state.two_phase_at.is_some();
        let request =
            LiveDecoder { options: &options, format: &format, hub: Some(&self.shared.hub) }.check(&slot_state)?;
        let order = Order { options, format, settings: (!request.streaming).then_some(values) };
        self.shared.log(format_args!("slot {} streams from LSN {}", claim.name, slot_state.position));
        let timeout = timeout.filter(|timeout| !timeout.is_zero());
        let reception = Reception::new(self.shared, order, slot_state.clone())?;
        Stream::new(link, claim, slot, self.target, slot_state, timeout).run(reception)
    }
}
