//! Opens a session on the server for a client of ours, who answers the server's challenges itself.
//!
//! Invariant: of the connection string, only where the server is and how to verify it are used. Its role, password,
//! certificate and options never reach such a session.

use std::time::Instant;

use super::backend::{CANCEL_REQUEST, Refusal, ServerTls, Startup};
use super::tls::Tls;
use super::{ConnInfo, ConnectionError, Route, Settings, SslMode, Wire, startup};
use crate::base::Cursor;

const PLUS: &[u8] = b"SCRAM-SHA-256-PLUS";

/// The server, or the servers, that clients are passed on to.
pub(crate) struct Upstream {
    settings: Settings,
    tls: Option<Tls>,
}

impl Upstream {
    pub fn new(info: &ConnInfo) -> Result<Self, ConnectionError> {
        let settings = Settings::resolve(&info.without_certificate())?;
        let over_tcp = settings.hosts.iter().any(|host| host.socket_path().is_none());
        let tls = (over_tcp && settings.ssl_mode > SslMode::Allow).then(|| Tls::new(&settings)).transpose()?;
        Ok(Self { settings, tls })
    }

    /// Connects to the server that `info` leads to now. A client can log in only once, so where there are several, a
    /// session of our own finds out which that is.
    pub fn dial(&self, info: &ConnInfo, deadline: Instant) -> Result<(Route, Wire), ConnectionError> {
        let probe = || startup::connect(&Settings::resolve(info)?, false, Some(deadline));
        let chosen = (self.settings.hosts.len() > 1).then(probe).transpose()?;
        let mut errors = Vec::new();
        for host in &self.settings.hosts {
            for route in startup::routes(host, &mut errors) {
                if chosen.as_ref().is_none_or(|chosen| chosen.peer.server == route.host.to_string()) {
                    match self.connect(&route, deadline) {
                        Ok(wire) => return Ok((route, wire)),
                        Err(error) => errors.push(error),
                    }
                }
            }
        }
        Err(ConnectionError::Several(errors))
    }

    fn connect(&self, route: &Route, deadline: Instant) -> Result<Wire, ConnectionError> {
        let dialled = startup::dial(&self.settings, route, Some(deadline));
        let (mut wire, peer) = dialled.map_err(|cause| route.host.unreachable(cause))?;
        if let Some(tls) = self.tls.as_ref().filter(|_| !route.is_unix()) {
            tls.start(&mut wire, &route.host.name).map_err(|fault| peer.explain(fault))?;
        }
        Ok(wire)
    }

    /// Returns when the server has dealt with the request, so that it cannot hit a later statement.
    pub fn cancel(&self, route: &Route, key: &[u8], deadline: Instant) -> Result<(), ConnectionError> {
        let mut wire = self.connect(route, deadline)?;
        // The server answers by hanging up.
        _ = wire.send(None, &[&CANCEL_REQUEST.to_be_bytes(), key]).and_then(|()| wire.flush());
        _ = wire.receive_byte();
        Ok(())
    }
}

/// Relays the exchange up to AuthenticationOk, which is held back. Returns whether the server asked for a password.
pub(crate) fn authenticate(
    client: &mut Wire,
    server: &mut Wire,
    startup: &Startup,
    tls: Option<&ServerTls>,
) -> Result<bool, Refusal> {
    let parameters = startup.parameters.iter().flat_map(|(name, value)| [name, &b"\0"[..], value, b"\0"]);
    server.send(None, &[&startup.version.to_be_bytes(), &parameters.collect::<Vec<_>>().concat(), b"\0"])?;
    // SCRAM binds to the certificate that each side sees, so that works only if both see the same.
    let theirs = server.tls().and_then(|session| session.peer_certificates()?.first());
    let can_bind = client.tls().is_some() && theirs.is_some() && theirs == tls.map(|tls| &tls.certificate);
    let mut asked = false;
    loop {
        server.flush()?;
        let (tag, body) = server.receive()?;
        let mut withheld_binding = false;
        match (tag, body) {
            (b'R', [0, 0, 0, 0]) => return Ok(asked),
            (b'R', [0, 0, 0, 10, mechanisms @ ..]) => {
                let offered = || mechanisms.split_inclusive(|&byte| byte == 0);
                withheld_binding = !can_bind && offered().any(|name| name.starts_with(PLUS));
                let kept: Vec<_> = offered().filter(|name| can_bind || !name.starts_with(PLUS)).collect();
                client.send(tag, &[&body[..4], &kept.concat()])?;
            }
            // A password in the clear or as MD5, and SASLContinue.
            (b'R', [0, 0, 0, 3 | 5 | 11, ..]) => client.send(tag, &[body])?,
            // SASLFinal, NegotiateProtocolVersion and notices have no answer.
            (b'R', [0, 0, 0, 12, ..]) | (b'v' | b'N', _) => {
                client.send(tag, &[body])?;
                continue;
            }
            (b'R', _) => return Err(Refusal::new("28000", "walrow passes on passwords and SCRAM, not GSSAPI or SSPI")),
            (b'E', _) => return Err(Refusal::reported(body)),
            _ => return Err(Refusal::violation("the upstream server does not follow PostgreSQL's protocol")),
        }
        client.flush()?;
        let (b'p', answer) = client.receive()? else { return Err(Refusal::violation("expected a password")) };
        let mut first = Cursor::new(answer);
        // "y" says that the client would have bound, which the server takes for an attack.
        if withheld_binding && first.c_string().is_ok() && first.rest().get(4) == Some(&b'y') {
            return Err(Refusal::new(
                "28000",
                "SCRAM channel binding cannot pass through walrow\n\
                 cause: walrow's certificate is not the upstream server's\n\
                 remedy: connect with channel_binding=disable, or give walrow the server's certificate and key",
            ));
        }
        server.send(b'p', &[answer])?;
        asked = true;
    }
}

#[cfg(any(test, fuzzing))]
mod tests {
    use super::*;
    use crate::base::fuzz::{fuzz, fuzzed};

    fuzzed!(protocol: a_client_is_admitted_only_on_the_servers_word);
    fn a_client_is_admitted_only_on_the_servers_word() {
        use crate::pgwire::scripted::{messages, saying};
        let ok = messages(&[(b'R', &[0; 4])]);
        let offer = (b'R', &b"\0\0\0\x0ASCRAM-SHA-256-PLUS\0SCRAM-SHA-256\0\0"[..]);
        let challenges = messages(&[(b'v', &[0; 8]), offer, (b'R', b"\0\0\0\x0Br=x"), (b'R', b"\0\0\0\x0Cv=x")]);
        let sides = [[challenges, ok].concat(), messages(&[(b'p', b"SCRAM-SHA-256\0\0\0\0\x03n,,"), (b'p', b"p=x")])];
        let startup = Startup { version: 3 << 16, parameters: Vec::new() };
        fuzz(&sides, 2000, |index, bytes| {
            let said = |side: usize| if side == index { bytes } else { &sides[side] };
            let ((mut server, _kept), (mut client, _also_kept)) = (saying(said(0)), saying(said(1)));
            let is_admitted = authenticate(&mut client, &mut server, &startup, None).is_ok();
            assert!(!is_admitted || said(0).windows(9).any(|message| message == messages(&[(b'R', &[0; 4])])));
            is_admitted
        });
    }

    #[test]
    fn the_search_among_silent_servers_ends_with_the_login() {
        use std::time::Duration;
        let silent = [(); 2].map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
        let [one, two] = silent.each_ref().map(|listener| listener.local_addr().unwrap().port());
        let info = format!("host=one,two hostaddr=127.0.0.1,127.0.0.1 port={one},{two} user=me sslmode=disable");
        let (info, (done, outcome)) = (info.parse().unwrap(), std::sync::mpsc::channel());
        let deadline = Instant::now() + Duration::from_millis(50);
        std::thread::spawn(move || done.send(Upstream::new(&info).unwrap().dial(&info, deadline).err()));
        let error = outcome.recv_timeout(Duration::from_secs(60)).unwrap().unwrap();
        let is_timeout = |error: &_| match error {
            ConnectionError::Unreachable { cause, .. } => cause.kind() == std::io::ErrorKind::TimedOut,
            _ => false,
        };
        assert!(matches!(&error, ConnectionError::Several(errors) if errors.iter().all(is_timeout)), "{error}");
    }
}
