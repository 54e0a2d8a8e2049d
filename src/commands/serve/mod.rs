//! Stands in for a publisher: answers logical replication commands itself, and passes all else to the server.
//!
//! ```text
//! client ─> session ─> login ─> link <─────> the client's own session on the server
//!                                └─> sender ─> slots
//!                                      └─> stream <─ reception <─ broadcast <─ live decoder <─ hub
//! ```
//!
//! Invariant: nobody gets changes that the server would refuse them. Each connection has a thread.

mod broadcast;
mod command;
mod lexer;
mod link;
mod login;
mod reception;
mod rewrite;
mod sender;
mod session;
mod slots;
mod stream;

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fmt, io, thread};

use broadcast::Broadcasts;
use command::Command;
use link::Link;
use login::Policy;
use session::Target;
pub use slots::{SlotInfo, Slots};

use crate::base::{Map, lock};
use crate::live::PhysicalSlot;
use crate::pgwire::{ConnInfo, Refusal, ServerTls, Upstream};
use crate::run::{Error, Notice, Options, check_local};
use crate::source::{Hub, SourceError};
use crate::state::Folder;

/// How far a consumer may lag behind the fastest before it needs a physical stream of its own.
const WINDOW: usize = 32 << 20;
const HOLD_INTERVAL: Duration = Duration::from_secs(5);

/// Serves logical replication clients in place of [`Options::server`].
#[derive(Clone)]
#[non_exhaustive]
pub struct Server {
    /// The server, the archive, and the resources of each consumer.
    pub options: Options,
    /// The folder of the [`Slots`].
    pub state: PathBuf,
    /// `HOST:PORT`; by default `127.0.0.1:5433`.
    pub listen: String,
    /// A physical slot that makes the server keep the WAL that is needed.
    pub slot: Option<String>,
    /// Uses that slot though it holds WAL and this state did not make it.
    pub take_slot: bool,
    /// The PEM files of the certificate that clients are shown, and of its key.
    pub tls: Option<(PathBuf, PathBuf)>,
    /// Admits clients without TLS even beyond loopback.
    pub allow_plaintext: bool,
    /// Admits whomever the server asks for no password, even beyond loopback or on walrow's own identity.
    pub allow_passwordless: bool,
    /// The most sessions at once. As many again may be logging in.
    pub max_connections: usize,
    /// The most bytes in a message from a client.
    pub max_message: usize,
    /// How long a client has to log in.
    pub login_timeout: Duration,
}

impl Server {
    /// With the defaults.
    pub fn new(options: Options, state: impl Into<PathBuf>) -> Self {
        Self {
            options,
            state: state.into(),
            listen: "127.0.0.1:5433".into(),
            slot: None,
            take_slot: false,
            tls: None,
            allow_plaintext: false,
            allow_passwordless: false,
            max_connections: 100,
            max_message: 64 << 20,
            login_timeout: Duration::from_secs(30),
        }
    }

    /// Serves until the process ends, which it may do at any moment.
    ///
    /// # Errors
    /// If it cannot start: the settings are unsafe, the state or the address is in use, or the server is away.
    pub fn run(self) -> Result<(), Error> {
        self.options.refuse_exclusions("serve")?;
        self.options.check_destination(&self.state).and(self.options.check_places())?;
        let unusable = |cause: io::Error| Error::Listen { address: self.listen.clone(), cause };
        let addresses: Vec<SocketAddr> = self.listen.to_socket_addrs().map_err(unusable)?.collect();
        let is_loopback = addresses.iter().all(|address| Policy::is_loopback(address.ip()));
        let Self { allow_plaintext, allow_passwordless, .. } = self;
        let policy = Policy { is_loopback, allow_plaintext, allow_passwordless };
        policy.check_transport(self.tls.is_some()).map_err(|_| {
            let remedy = "give --tls-cert and --tls-key, or --allow-plaintext on a network that you trust";
            Error::Usage(format!("--listen {} is beyond loopback, so clients need TLS: {remedy}", self.listen))
        })?;
        self.tls.iter().try_for_each(|(certificate, key)| check_local(certificate).and(check_local(key)))?;
        let tls = self.tls.as_ref().map(|(certificate, key)| ServerTls::load(certificate, key));
        let tls = tls.transpose().map_err(SourceError::from)?;
        PhysicalSlot::check_name(self.slot.as_deref())?;
        let server = slots::server(&self.options)?;
        let upstream = Upstream::new(&server).map_err(SourceError::from)?;

        let folder = Folder::lock(&self.state)?;
        let (slots, hub) = (Slots::new(&self.state), Arc::new(Hub::new(server.clone(), WINDOW)));
        let (broadcasts, seats) = Default::default();
        let shared = Shared { config: self.clone(), policy, tls, server, upstream, hub, broadcasts, slots, seats };
        let mut slot = PhysicalSlot::open(self.slot.as_deref(), self.take_slot, &shared.hub, &folder, &self.options)?;
        shared.slots.sweep()?;
        shared.hub.call()?;
        slot.iter_mut().try_for_each(PhysicalSlot::reserve)?;
        let listener = TcpListener::bind(&addresses[..]).map_err(unusable)?;
        self.options.notify(&Notice::Listens(listener.local_addr().map_err(unusable)?));
        shared.accept(&listener, slot)
    }
}

/// What all connections have in common.
struct Shared {
    config: Server,
    policy: Policy,
    tls: Option<ServerTls>,
    server: ConnInfo,
    upstream: Upstream,
    hub: Arc<Hub>,
    broadcasts: Broadcasts,
    slots: Slots,
    /// The sessions, by the key that cancels them.
    seats: Mutex<Map<Vec<u8>, Arc<Target>>>,
}

/// A session's place among those that are allowed.
struct Seat<'a>(&'a Shared, Vec<u8>);

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        lock(&self.0.seats).remove(&self.1);
    }
}

impl Shared {
    fn accept(&self, listener: &TcpListener, slot: Option<PhysicalSlot<'_>>) -> Result<(), Error> {
        // Each connection holds a clone, and so is counted for as long as it lives.
        let open = Arc::new(());
        thread::scope(|scope| {
            if let Some(slot) = slot {
                thread::Builder::new().spawn_scoped(scope, || self.hold_wal(slot)).map_err(Error::Thread)?;
            }
            loop {
                let started = listener.accept().and_then(|(stream, address)| {
                    let (others, counted) = (Arc::strong_count(&open) - 1, Arc::clone(&open));
                    if others >= self.config.max_connections.saturating_mul(2) {
                        return Ok(());
                    }
                    let serve = move || {
                        let _counted = counted;
                        match session::run(self, stream) {
                            Err(Refusal::Gone(error)) if error.kind() == io::ErrorKind::UnexpectedEof => {}
                            Err(refusal) => self.log(format_args!("client {address}: {refusal}")),
                            Ok(()) => {}
                        }
                    };
                    thread::Builder::new().spawn_scoped(scope, serve).map(drop)
                });
                if let Err(error) = started {
                    self.log(format_args!("a connection cannot be taken: {error}"));
                    thread::sleep(Duration::from_millis(100));
                }
            }
        })
    }

    /// Keeps the physical slot at the earliest WAL that a logical one needs.
    fn hold_wal(&self, mut slot: PhysicalSlot<'_>) {
        loop {
            let kept = self.slots.needs().and_then(|needs| {
                let Some(needs) = needs else { return Ok(()) };
                let identity = self.hub.call()?.identity;
                let (restart, system_id) = match needs.into_iter().min() {
                    Some(oldest) => oldest,
                    None => (slots::last_redo(&self.server)?, identity.geometry.system_id),
                };
                // A new timeline is a new server, which lacks the slot.
                slot.keep(system_id, restart, identity.history.timeline.0.into())
            });
            kept.unwrap_or_else(|error| self.config.options.notify(&Notice::SlotStays(error.to_string())));
            thread::sleep(HOLD_INTERVAL);
        }
    }

    fn log(&self, message: fmt::Arguments<'_>) {
        self.config.options.notify(&Notice::Serves(message.to_string()));
    }

    fn seat(&self, key: Vec<u8>, target: Arc<Target>) -> Result<Seat<'_>, Refusal> {
        let mut seats = lock(&self.seats);
        if seats.len() >= self.config.max_connections {
            return Err(Refusal::new("53300", "sorry, too many clients already; see walrow's --max-connections"));
        }
        seats.insert(key.clone(), target);
        Ok(Seat(self, key))
    }
}
