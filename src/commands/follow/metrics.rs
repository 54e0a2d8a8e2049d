//! `/metrics` in Prometheus's text format, and `/health`, over just enough HTTP.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::{Board, Gauges};

const MAX_CLIENTS: usize = 16;
const MAX_REQUEST: u64 = 16 << 10;
const PATIENCE: Duration = Duration::from_secs(5);

/// Serves until it is dropped.
pub(super) struct Metrics {
    pub address: SocketAddr,
    listener: TcpListener,
}

impl Metrics {
    pub fn serve(address: &str, board: Board) -> io::Result<Self> {
        let listener = TcpListener::bind(address)?;
        let accepting = listener.try_clone()?;
        thread::Builder::new().name("walrow metrics".into()).spawn(move || accept(&accepting, &board, PATIENCE))?;
        Ok(Self { address: listener.local_addr()?, listener })
    }
}

impl Drop for Metrics {
    fn drop(&mut self) {
        let _ = socket2::SockRef::from(&self.listener).shutdown(Shutdown::Both);
    }
}

fn accept(listener: &TcpListener, board: &Board, patience: Duration) {
    let mut clients: Vec<JoinHandle<_>> = Vec::new();
    loop {
        match listener.accept() {
            Ok((client, _)) => {
                clients.retain(|client| !client.is_finished());
                if clients.len() < MAX_CLIENTS {
                    let gauges = board.overall();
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
        (Some("GET" | "HEAD"), Some("/health" | "/healthz")) if gauges.is_healthy() => ("200 OK", "ok\n".into()),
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

#[cfg(any(test, fuzzing))]
mod tests {
    use super::*;
    use crate::base::fuzz::{fuzz, fuzzed};

    const REQUEST: &str = "GET /metrics?a=b HTTP/1.1\r\nHost: localhost\r\n\r\n";

    fuzzed!(protocol: a_damaged_or_endless_request_is_answered_or_dropped);
    fn a_damaged_or_endless_request_is_answered_or_dropped() {
        let gauges = Gauges::default();
        fuzz(&[REQUEST, "HEAD /health\n\n"], 2000, |_, bytes| respond(bytes, &gauges).is_ok());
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
        let _metrics = Metrics { address, listener };
        // So patient that no client loses its place, however slow the test.
        thread::spawn(move || accept(&accepting, &Board::new(1), Duration::from_secs(3600)));
        let [admitted @ .., surplus] = [(); 17].map(|()| TcpStream::connect(address).unwrap());
        surplus.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        assert_eq!(io::read_to_string(surplus).unwrap(), "");
        for mut client in admitted {
            client.write_all(REQUEST.as_bytes()).unwrap();
            assert!(io::read_to_string(client).unwrap().starts_with("HTTP/1.1 200"));
        }
    }
}
