//! `/metrics` in Prometheus's text format, and `/health`, over just enough HTTP.

use std::fmt::Write as _;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::lag;
use crate::base::{Lsn, Timeline, Timestamp};
use crate::engine::Stats;

const MAX_CLIENTS: usize = 16;
const MAX_REQUEST: u64 = 16 << 10;
const PATIENCE: Duration = Duration::from_secs(5);

/// The run as of its last pause.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Gauges {
    pub is_streaming: bool,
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
    pub stats: Stats,
}

impl Gauges {
    fn render(&self) -> String {
        let Self { stats, position, .. } = self;
        let behind = |lsn: Lsn, end: Lsn| end.0.saturating_sub(lsn.0) as f64;
        let (oldest, first) = stats.oldest_open.map_or((0, *position), |(xid, first)| (xid.0, first));
        let open_for = if oldest == 0 { Duration::ZERO } else { lag(self.oldest_since, Timestamp::now()) };
        let all = [
            ("streaming", "1 while WAL comes from the server", f64::from(u8::from(self.is_streaming))),
            ("timeline", "The timeline being followed", self.timeline.0.into()),
            ("position_lsn", "Every commit before this has been written", position.0 as f64),
            ("saved_lsn", "Every commit before this is durable", self.saved.0 as f64),
            ("restart_lsn", "The oldest WAL that a restart needs", self.restart.0 as f64),
            ("lag_bytes", "WAL that the server has and that is not yet decoded", behind(*position, self.server_end)),
            (
                "lag_seconds",
                "How old the newest delivered state is",
                lag(self.current_at, Timestamp::now()).as_secs_f64(),
            ),
            ("oldest_open_xid", "The oldest open transaction, or 0", oldest.into()),
            ("oldest_open_bytes", "WAL since its first record", behind(first, *position)),
            ("oldest_open_seconds", "How long it has been the oldest", open_for.as_secs_f64()),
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

/// Serves until it is dropped.
pub(super) struct Metrics {
    pub address: SocketAddr,
    gauges: Arc<Mutex<Gauges>>,
    listener: TcpListener,
}

impl Metrics {
    pub fn serve(address: &str) -> io::Result<Self> {
        let listener = TcpListener::bind(address)?;
        let gauges = Arc::new(Mutex::new(Gauges { current_at: Timestamp::now(), ..Gauges::default() }));
        let (accepting, shown) = (listener.try_clone()?, Arc::clone(&gauges));
        thread::Builder::new().name("walrow metrics".into()).spawn(move || accept(&accepting, &shown, PATIENCE))?;
        Ok(Self { address: listener.local_addr()?, gauges, listener })
    }

    pub fn show(&self, gauges: Gauges) {
        *self.gauges.lock().unwrap_or_else(PoisonError::into_inner) = gauges;
    }
}

impl Drop for Metrics {
    fn drop(&mut self) {
        let _ = socket2::SockRef::from(&self.listener).shutdown(Shutdown::Both);
    }
}

fn accept(listener: &TcpListener, gauges: &Mutex<Gauges>, patience: Duration) {
    let mut clients: Vec<JoinHandle<_>> = Vec::new();
    loop {
        match listener.accept() {
            Ok((client, _)) => {
                clients.retain(|client| !client.is_finished());
                if clients.len() < MAX_CLIENTS {
                    let gauges = *gauges.lock().unwrap_or_else(PoisonError::into_inner);
                    clients.extend(thread::Builder::new().spawn(move || answer(&client, &gauges, patience)));
                }
            }
            // The listener has been shut down.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => return,
            Err(_) => thread::sleep(Duration::from_millis(100)),
        }
    }
}

fn answer(mut client: &TcpStream, gauges: &Gauges, patience: Duration) -> io::Result<()> {
    let response = respond(Until { client, deadline: Instant::now() + patience }, gauges)?;
    client.set_write_timeout(Some(patience))?;
    client.write_all(response.as_bytes())
}

/// A timeout for each read would let a few clients that trickle keep all others out.
struct Until<'a> {
    client: &'a TcpStream,
    deadline: Instant,
}

impl Read for Until<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.deadline.checked_duration_since(Instant::now()).ok_or(io::ErrorKind::TimedOut)?;
        self.client.set_read_timeout(Some(left))?;
        self.client.read(buffer)
    }
}

fn respond(request: impl Read, gauges: &Gauges) -> io::Result<String> {
    let mut lines = BufReader::new(request.take(MAX_REQUEST)).lines();
    let request = lines.next().transpose()?.unwrap_or_default();
    // Closing with headers unread would reset the connection.
    while lines.next().transpose()?.is_some_and(|header| !header.is_empty()) {}
    let mut words = request.split([' ', '?']);
    let method = words.next();
    let (status, body) = match (method, words.next()) {
        (Some("GET" | "HEAD"), Some("/metrics")) => ("200 OK", gauges.render()),
        (Some("GET" | "HEAD"), Some("/health" | "/healthz")) if gauges.is_streaming => ("200 OK", "ok\n".into()),
        (Some("GET" | "HEAD"), Some("/health" | "/healthz")) => {
            ("503 Service Unavailable", "no WAL comes from the server\n".into())
        }
        _ => ("404 Not Found", "there are /metrics and /health\n".into()),
    };
    let (len, body) = (body.len(), if method == Some("HEAD") { "" } else { &body });
    let kind = "text/plain; version=0.0.4; charset=utf-8";
    let head = format!("HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {len}\r\nConnection: close");
    Ok(format!("{head}\r\n\r\n{body}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const REQUEST: &str = "GET /metrics?a=b HTTP/1.1\r\nHost: localhost\r\n\r\n";

    #[test]
    fn a_damaged_or_endless_request_is_answered_or_dropped() {
        let gauges = Gauges::default();
        crate::base::fuzz::fuzz(&[REQUEST, "HEAD /health\n\n"], 2000, |_, bytes| respond(bytes, &gauges).is_ok());
        assert!(respond(io::repeat(b'x'), &gauges).unwrap().starts_with("HTTP/1.1 404"));
    }

    #[test]
    fn nothing_is_read_past_the_deadline() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        TcpStream::connect(listener.local_addr().unwrap()).unwrap().write_all(REQUEST.as_bytes()).unwrap();
        let late = Until { client: &listener.accept().unwrap().0, deadline: Instant::now() - PATIENCE };
        assert_eq!(respond(late, &Gauges::default()).unwrap_err().kind(), io::ErrorKind::TimedOut);
    }

    #[test]
    fn the_number_of_clients_is_limited() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, accepting) = (listener.local_addr().unwrap(), listener.try_clone().unwrap());
        let _metrics = Metrics { address, gauges: Arc::default(), listener };
        // So patient that no client loses its place, however slow the test.
        thread::spawn(move || accept(&accepting, &Mutex::default(), Duration::from_secs(3600)));
        let [admitted @ .., surplus] = [(); 17].map(|()| TcpStream::connect(address).unwrap());
        surplus.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        assert_eq!(io::read_to_string(surplus).unwrap(), "");
        for mut client in admitted {
            client.write_all(REQUEST.as_bytes()).unwrap();
            assert!(io::read_to_string(client).unwrap().starts_with("HTTP/1.1 200"));
        }
    }
}
