//! From settings to a session: tries each host and address in turn, with and without TLS, until one suits.
//!
//! As in libpq, a host that cannot be reached or has the wrong role is passed over, but one that refuses the login
//! ends the search. PostgreSQL's counterpart: `PQconnectPoll` in interfaces/libpq/fe-connect.c.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Instant;

use socket2::SockAddr;

use super::authentication::Credentials;
use super::settings::{Host, Settings, SslMode, Target};
use super::tls::{self, Tls};
use super::{Connection, ConnectionError, Fault, Peer, Socket, Wire};

const PROTOCOL_3_0: u32 = 3 << 16;
const CANNOT_CONNECT_NOW: &str = "57P03";

/// Opens an ordinary session, or one for physical replication. `deadline` is for the whole search and the session too.
pub(super) fn connect(
    settings: &Settings,
    replication: bool,
    deadline: Option<Instant>,
) -> Result<Connection, ConnectionError> {
    let over_tcp = settings.hosts.iter().any(|host| host.socket_path().is_none());
    let tls = (over_tcp && settings.ssl_mode != SslMode::Disable).then(|| Tls::new(settings)).transpose()?;
    let mut search = Search { settings, replication, deadline, tls, errors: Vec::new() };
    search.run().ok_or_else(|| match <[_; 1]>::try_from(search.errors) {
        Ok([only]) => only,
        Err(errors) => ConnectionError::Several(errors),
    })
}

struct Search<'a> {
    settings: &'a Settings,
    replication: bool,
    deadline: Option<Instant>,
    tls: Option<Tls>,
    errors: Vec<ConnectionError>,
}

impl Search<'_> {
    fn run(&mut self) -> Option<Connection> {
        let mut fallback = None;
        for host in self.ordered(self.settings.hosts.clone()) {
            let routes = routes(&host, &mut self.errors);
            for route in self.ordered(routes) {
                let Some(mut connection) = self.log_in(&route) else {
                    if self.errors.last().is_some_and(is_absent) {
                        continue;
                    }
                    return fallback;
                };
                match check_target(&mut connection, self.settings.target) {
                    Ok(()) => return Some(connection),
                    Err(ConnectionError::Handshake { .. }) if self.settings.target == Target::PreferStandby => {
                        fallback = fallback.or(Some(connection));
                    }
                    Err(error) => self.errors.push(error),
                }
                break;
            }
        }
        fallback
    }

    fn ordered<T>(&self, mut items: Vec<T>) -> Vec<T> {
        if self.settings.shuffle_hosts {
            items.sort_by_cached_key(|_| RandomState::new().hash_one(()));
        }
        items
    }

    /// `allow` and `prefer` make a second attempt the other way, since pg_hba.conf may admit only one.
    fn log_in(&mut self, route: &Route) -> Option<Connection> {
        let timeout = self.settings.connect_timeout.map(|timeout| Instant::now() + timeout);
        let deadline = timeout.into_iter().chain(self.deadline).min();
        let attempts: &[bool] = match self.settings.ssl_mode {
            _ if route.is_unix() => &[false],
            SslMode::Disable => &[false],
            SslMode::Allow => &[false, true],
            SslMode::Prefer => &[true, false],
            _ => &[true],
        };
        for &with_tls in attempts {
            let mut connection = match dial(self.settings, route, deadline) {
                Ok((wire, peer)) => Connection::new(wire, Peer { replication: self.replication, ..peer }),
                Err(cause) => {
                    self.errors.push(route.host.unreachable(cause));
                    break;
                }
            };
            let Err(fault) = self.start(&mut connection, &route.host, with_tls) else { return Some(connection) };
            let declined_tls = with_tls && connection.wire.tls().is_none();
            // libpq knows more ciphers and kinds of key, so it may well encrypt where walrow cannot.
            let is_incompatible = matches!(fault, Fault::Tls { is_distrusted: false, .. })
                && connection.wire.tls().is_some_and(|session| session.is_handshaking());
            let error = connection.peer.explain(fault);
            let is_final = declined_tls || is_incompatible || connection.peer.logged_in || is_absent(&error);
            if self.errors.last().is_none_or(|last| last.to_string() != error.to_string()) {
                self.errors.push(error);
            }
            if is_final {
                break;
            }
        }
        None
    }

    fn start(&self, connection: &mut Connection, host: &Host, with_tls: bool) -> Result<(), Fault> {
        let (settings, wire) = (self.settings, &mut connection.wire);
        if let Some(tls) = self.tls.as_ref().filter(|_| with_tls) {
            tls.start(wire, &host.name)?;
        }
        wire.send(None, &[&PROTOCOL_3_0.to_be_bytes(), &self.startup_parameters(), b"\0"])?;
        let password = &|| settings.password(host, self.replication);
        let credentials = Credentials { user: &settings.user, password, end_point: tls::end_point(wire) };
        settings.authentication.log_in(wire, &credentials)?;
        wire.allow_large_messages();
        connection.until_ready(|_, _| Ok(()))?;
        connection.peer.logged_in = true;
        Ok(connection.wire.set_deadline(self.deadline)?)
    }

    /// `client_encoding` is left out: the caller chooses how text comes, with SET.
    fn startup_parameters(&self) -> Vec<u8> {
        let Settings { values, user, database, .. } = self.settings;
        let name = values.text("application_name").or(values.text("fallback_application_name")).unwrap_or("walrow");
        let mut parameters = vec!["user", user, "database", database, "application_name", name];
        parameters.extend(values.text("options").into_iter().flat_map(|options| ["options", options]));
        if self.replication {
            parameters.extend(["replication", "true"]);
        }
        parameters.into_iter().flat_map(|text| text.bytes().filter(|&byte| byte != 0).chain([0])).collect()
    }
}

pub(super) fn dial(settings: &Settings, route: &Route, deadline: Option<Instant>) -> io::Result<(Wire, Peer)> {
    let Route { host, address } = route;
    let raw = socket2::Socket::new(address.domain(), socket2::Type::STREAM, None)?;
    let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
    match settings.connect_timeout.into_iter().chain(left).min() {
        Some(timeout) => raw.connect_timeout(address, timeout)?,
        None => raw.connect(address)?,
    }
    if !address.is_unix() {
        raw.set_tcp_nodelay(true)?;
        settings.keepalive.as_ref().map_or(Ok(()), |keepalive| raw.set_tcp_keepalive(keepalive))?;
        #[cfg(target_os = "linux")]
        raw.set_tcp_user_timeout(settings.tcp_user_timeout)?;
    }
    let (server, user, database) = (host.to_string(), settings.user.clone(), settings.database.clone());
    let own_address = raw.local_addr()?.as_socket().map(|address| address.ip());
    let peer = Peer { server, user, database, replication: false, own_address, logged_in: false };
    let mut wire = Wire::new(Socket::new(raw));
    wire.set_deadline(deadline)?;
    Ok((wire, peer))
}

/// Whether the error says that there is no server to talk to, rather than that one refused us.
fn is_absent(error: &ConnectionError) -> bool {
    matches!(error, ConnectionError::Unreachable { .. }) || error.sqlstate() == Some(CANNOT_CONNECT_NOW)
}

/// One address of a host.
#[derive(Clone)]
pub(crate) struct Route {
    pub(super) host: Host,
    address: SockAddr,
}

impl Route {
    pub fn is_unix(&self) -> bool {
        self.address.is_unix()
    }
}

/// None if the host's name cannot be resolved, which is added to `errors`.
pub(super) fn routes(host: &Host, errors: &mut Vec<ConnectionError>) -> Vec<Route> {
    let addresses = addresses(host).map_err(|cause| errors.push(host.unreachable(cause))).unwrap_or_default();
    let at = |address: &SockAddr| Host { address: address.as_socket().map(|address| address.ip()), ..host.clone() };
    addresses.into_iter().map(|address| Route { host: at(&address), address }).collect()
}

fn addresses(host: &Host) -> io::Result<Vec<SockAddr>> {
    Ok(match (host.socket_path(), host.address) {
        (Some(path), _) => {
            vec![SockAddr::unix(path.strip_prefix('@').map(|name| format!("\0{name}")).unwrap_or(path))?]
        }
        (None, Some(address)) => vec![SocketAddr::new(address, host.port).into()],
        (None, None) => (host.name.as_str(), host.port).to_socket_addrs()?.map(Into::into).collect(),
    })
}

fn check_target(connection: &mut Connection, target: Target) -> Result<(), ConnectionError> {
    let mismatch = match target {
        Target::Any => None,
        Target::ReadWrite => is_read_only(connection)?.then_some("read-only"),
        Target::ReadOnly => (!is_read_only(connection)?).then_some("writable"),
        Target::Primary => is_standby(connection)?.then_some("a standby"),
        Target::Standby | Target::PreferStandby => (!is_standby(connection)?).then_some("a primary"),
    };
    let Some(role) = mismatch else { return Ok(()) };
    let cause = format!("the server is {role}, which target_session_attrs rules out");
    Err(connection.peer.explain(Fault::handshake(cause, "list a server of the wanted kind in host")))
}

fn is_standby(connection: &mut Connection) -> Result<bool, ConnectionError> {
    match connection.parameter("in_hot_standby") {
        Some(value) => Ok(value == "on"),
        // Before 14 it is not reported. A WAL sender runs no SQL, but its transactions are read-only on a standby.
        None if connection.peer.replication => is_read_only(connection),
        None => is_true(connection, "SELECT pg_catalog.pg_is_in_recovery()"),
    }
}

fn is_read_only(connection: &mut Connection) -> Result<bool, ConnectionError> {
    is_true(connection, "SHOW transaction_read_only")
}

fn is_true(connection: &mut Connection, sql: &str) -> Result<bool, ConnectionError> {
    Ok(matches!(connection.value(sql)?.as_deref(), Some("t" | "on")))
}
