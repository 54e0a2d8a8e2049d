//! One connection, from its first byte to its last.

use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::login::{Grant, took_us_for_the_client};
use super::sender::Sender;
use super::{Link, Shared, command};
use crate::base::lock;
use crate::pgwire::{Opening, Refusal, Route, Startup, Wire, authenticate};

/// How long a client has to take the last words of a session.
const FAREWELL: Duration = Duration::from_secs(5);

/// What a cancel request needs to know of a session.
pub(super) struct Target {
    route: Route,
    pub is_cancelled: AtomicBool,
}

pub(super) fn run(shared: &Shared, stream: TcpStream) -> Result<(), Refusal> {
    let deadline = Instant::now() + shared.config.login_timeout;
    let alarm = alarm(stream.try_clone()?, shared.config.login_timeout)?;
    let mut client = Wire::accept(stream)?;
    let login = match log_in(shared, &mut client, deadline) {
        Ok(Some(login)) => login,
        Ok(None) => return Ok(()),
        Err(refusal) => return Err(hang_up(&mut client, refusal)),
    };
    let Login { server, route, startup, is_replication, gave_password } = login;
    let mut link = Link::new(client, server)?;
    let served = (|| {
        // The server's greeting waits until the client is known to be welcome.
        let mut greeting = vec![(b'R', vec![0; 4])];
        link.server.allow_large_messages();
        link.until_ready(|tag, body| {
            greeting.push((tag, body.to_vec()));
            Ok(())
        })?;
        if !gave_password {
            let user = startup.get("user").unwrap_or_default();
            shared.policy.check_passwordless(|| took_us_for_the_client(&mut link, user, route.is_unix()))?;
        }
        let grant = is_replication.then(|| Grant::obtain(&mut link)).transpose()?;
        let key = greeting.iter().find(|(tag, _)| *tag == b'K').map(|(_, key)| key.clone()).unwrap_or_default();
        let pid = key.first_chunk().map(|pid| u32::from_be_bytes(*pid));
        let target = Arc::new(Target { route, is_cancelled: AtomicBool::new(false) });
        let _seat = shared.seat(key, Arc::clone(&target))?;
        greeting.iter().try_for_each(|(tag, body)| link.client.send(*tag, &[body]))?;
        link.client.send(b'Z', &[&[link.status]])?;
        link.client.limit_messages(shared.config.max_message);
        drop(alarm);
        match grant {
            Some(grant) => Sender::new(shared, grant, pid, &target).run(&mut link),
            None => link.relay(&shared.slots, false).map(drop),
        }
    })();
    _ = link.server.push();
    served.map_err(|refusal| hang_up(&mut link.client, refusal))
}

/// Shuts the socket unless what it returns is dropped in time. Timeouts on reads would let a trickle go on for ever.
fn alarm(stream: TcpStream, after: Duration) -> std::io::Result<mpsc::Sender<()>> {
    let (alarm, dropped) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        if dropped.recv_timeout(after) == Err(RecvTimeoutError::Timeout) {
            _ = stream.shutdown(Shutdown::Both);
        }
    })?;
    Ok(alarm)
}

/// Tells the client why, as far as it still listens.
fn hang_up(client: &mut Wire, refusal: Refusal) -> Refusal {
    if let Refusal::Error { sqlstate, message } = &refusal {
        _ = client.send_error("FATAL", Refusal::new(sqlstate, message));
    }
    let deadline = Instant::now() + FAREWELL;
    while client.push().is_ok_and(|is_done| !is_done) && Instant::now() < deadline {
        _ = Wire::wait(&[(client, false)], FAREWELL);
    }
    refusal
}

struct Login {
    server: Wire,
    route: Route,
    startup: Startup,
    is_replication: bool,
    gave_password: bool,
}

/// `None` if it was a cancel request.
fn log_in(shared: &Shared, client: &mut Wire, deadline: Instant) -> Result<Option<Login>, Refusal> {
    // Why is for the log: a stranger learns nothing about the server.
    let unreachable = |error| {
        shared.log(format_args!("{error}"));
        Refusal::new("57P03", "walrow cannot reach the upstream server")
    };
    let mut startup = match client.opening(shared.tls.as_ref())? {
        Opening::Session(startup) => startup,
        Opening::Cancel(key) => {
            let seated = lock(&shared.seats).get(&key).cloned();
            if let Some(target) = seated {
                target.is_cancelled.store(true, Ordering::Relaxed);
                shared.upstream.cancel(&target.route, &key, deadline).map_err(unreachable)?;
            }
            return Ok(None);
        }
    };
    shared.policy.check_transport(client.tls().is_some())?;
    let is_replication = match startup.remove("replication").map(|value| value.to_ascii_lowercase()).as_deref() {
        None | Some(b"false" | b"off" | b"no" | b"0") => false,
        Some(b"database") => true,
        Some(_) => return Err(command::physical()),
    };
    let (route, mut server) = shared.upstream.dial(&shared.server, deadline).map_err(unreachable)?;
    let gave_password = authenticate(client, &mut server, &startup, shared.tls.as_ref())?;
    Ok(Some(Login { server, route, startup, is_replication, gave_password }))
}
