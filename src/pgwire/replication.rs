//! Physical replication: the commands of a WAL sender, and the stream of log bytes that it sends.
//!
//! Invariant: a stream's bytes are contiguous from the LSN asked for, and no running stream names a flush position. A
//! WAL sender that has one counts as a standby, and under `synchronous_standby_names = '*'` would release commits.
//!
//! PostgreSQL's counterpart: bin/pg_basebackup/receivelog.c.

use std::str::FromStr;
use std::time::{Duration, Instant};

use super::connection::Row;
use super::framing::{Wire, deadline_passed};
use super::{ConnInfo, Connection, ConnectionError, Fault, Settings, quote_identifier, startup};
use crate::base::{Cursor, Lsn, Timeline, Timestamp, V9_6};

/// How long a stream that is being read goes without telling the server that it is alive.
const STATUS_INTERVAL: Duration = Duration::from_secs(10);
/// `InvalidXLogRecPtr`: in a status update, it claims nothing.
const INVALID: Lsn = Lsn(0);

/// The answer to IDENTIFY_SYSTEM.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct System {
    pub id: u64,
    pub timeline: Timeline,
    pub flushed: Lsn,
}

/// The state of a physical slot.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct SlotStatus {
    /// `None` if it holds no WAL: it was never used, or has been invalidated.
    pub restart: Option<Lsn>,
}

/// What a stream gives next.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Event<'a> {
    /// Log bytes from `start` on, and the end of the log on the server.
    Wal { start: Lsn, bytes: &'a [u8], server_end: Lsn },
    /// The server has nothing to send. It has been answered if it asked to be.
    Keepalive { server_end: Lsn },
    /// Nothing came in time.
    Timeout,
    /// The timeline ends at `start`, where `next` branches off. Bytes past `start` may have come, and are void.
    EndOfTimeline { next: Timeline, start: Lsn },
}

/// A session with a WAL sender. It is either streaming, from `start` to `stop` or the timeline's end, or idle.
pub(crate) struct Replication {
    connection: Connection,
    info: ConnInfo,
    state: State,
    /// The end of the bytes received.
    received: Lsn,
    last_status: Instant,
}

#[derive(Clone, Copy)]
enum State {
    Idle,
    Streaming,
    Ended { next: Timeline, start: Lsn },
}

impl Replication {
    pub fn open(info: &ConnInfo) -> Result<Self, ConnectionError> {
        let connection = startup::connect(&Settings::resolve(info)?, true, None)?;
        Ok(Self { connection, info: info.clone(), state: State::Idle, received: Lsn(0), last_status: Instant::now() })
    }

    pub fn identify_system(&mut self) -> Result<System, ConnectionError> {
        self.command("IDENTIFY_SYSTEM", |row| {
            Ok(System { id: column(row, 0)?, timeline: Timeline(column(row, 1)?), flushed: column(row, 2)? })
        })
    }

    /// A setting as SHOW prints it, such as `16MB` for `wal_segment_size`.
    pub fn show(&mut self, name: &str) -> Result<String, ConnectionError> {
        let sql = format!("SHOW {}", quote_identifier(name));
        if self.connection.major().since(10) {
            return self.command(&sql, |row| column(row, 0));
        }
        // Older WAL senders cannot tell, so ask an ordinary session.
        Ok(Connection::open(&self.info)?.value(&sql)?.unwrap_or_default())
    }

    /// The content of a timeline's history file. Timeline 1 has none.
    pub fn timeline_history(&mut self, timeline: Timeline) -> Result<Vec<u8>, ConnectionError> {
        self.command(&format!("TIMELINE_HISTORY {timeline}"), |row| bytes(row, 1).map(<[u8]>::to_vec))
    }

    /// Makes a slot that holds WAL from the last checkpoint's redo point on; before 9.6, once it is moved.
    pub fn create_slot(&mut self, name: &str) -> Result<(), ConnectionError> {
        let reserve = if self.connection.major().since(V9_6) { " RESERVE_WAL" } else { "" };
        self.command(&format!("CREATE_REPLICATION_SLOT {} PHYSICAL{reserve}", quote_identifier(name)), |_| Ok(()))
    }

    pub fn drop_slot(&mut self, name: &str) -> Result<(), ConnectionError> {
        self.command(&format!("DROP_REPLICATION_SLOT {}", quote_identifier(name)), |_| Ok(()))
    }

    /// Puts a slot at `restart`. `end` and `timeline` are where the server's log ends.
    ///
    /// Only a flush position moves a slot backward as well as forward. It is sent in one packet with the command, its
    /// retraction and the end of the stream. `WalSndLoop` reads all that in its first round, while it is still in the
    /// state `catchup`, in which a WAL sender is no candidate for a synchronous standby.
    pub fn move_slot(&mut self, name: &str, restart: Lsn, end: Lsn, timeline: Timeline) -> Result<(), ConnectionError> {
        self.stop()?;
        let command = format!("START_REPLICATION SLOT {} PHYSICAL {end} TIMELINE {timeline}", quote_identifier(name));
        self.connection.explained(|connection| {
            let wire = &mut connection.wire;
            wire.send(b'Q', &[command.as_bytes(), b"\0"])?;
            [restart, INVALID].into_iter().try_for_each(|flushed| queue_status(wire, INVALID, flushed, false))?;
            // After an error, the server ignores what belongs to the stream.
            send_copy_done(connection)?;
            match await_stream(connection)? {
                true => connection.rows().map(drop),
                false => connection.rows().and(Err(Fault::Io(std::io::Error::other("its timeline has just ended")))),
            }
        })
    }

    /// `None` if there is no such slot.
    pub fn read_slot(&mut self, name: &str) -> Result<Option<SlotStatus>, ConnectionError> {
        let slot = |row: &Row| {
            let restart = bytes(row, 1).is_ok().then(|| column(row, 1)).transpose()?;
            Ok(bytes(row, 0).is_ok().then_some(SlotStatus { restart }))
        };
        if self.connection.major().since(15) {
            return self.command(&format!("READ_REPLICATION_SLOT {}", quote_identifier(name)), slot);
        }
        // Older WAL senders cannot tell, so ask an ordinary session.
        let sql = "SELECT slot_type, restart_lsn, slot_name FROM pg_catalog.pg_replication_slots WHERE plugin IS NULL";
        let rows = Connection::open(&self.info)?.query(sql)?;
        let row = rows.iter().find(|row| bytes(row, 2).is_ok_and(|found| found == name.as_bytes()));
        row.map_or(Ok(None), slot).map_err(|fault| self.connection.peer.explain(fault))
    }

    /// Starts to stream, after stopping any stream before it. The server sends nothing that it has not flushed.
    pub fn start(&mut self, from: Lsn, timeline: Timeline) -> Result<(), ConnectionError> {
        self.stop()?;
        self.state = self.connection.explained(|connection| {
            connection.send_query(format!("START_REPLICATION PHYSICAL {from} TIMELINE {timeline}"))?;
            if await_stream(connection)? { Ok(State::Streaming) } else { ended(connection) }
        })?;
        (self.received, self.last_status) = (from, Instant::now());
        Ok(())
    }

    /// Waits at most `timeout` for the stream. After an error, or without a stream, call [`Replication::start`].
    pub fn next(&mut self, timeout: Duration) -> Result<Event<'_>, ConnectionError> {
        match self.advance(timeout) {
            Ok(Some(event)) => Ok(event),
            Ok(None) => {
                let Connection { wire, peer, .. } = &mut self.connection;
                let message = wire.receive().map_err(Fault::from);
                message.and_then(|(_, body)| wal_data(body, &mut self.received)).map_err(|fault| peer.explain(fault))
            }
            Err(fault) => {
                self.state = State::Idle;
                Err(self.connection.peer.explain(fault))
            }
        }
    }

    /// Asks for a keepalive, by which a caller can tell an idle server from a dead one.
    pub fn ping(&mut self) -> Result<(), ConnectionError> {
        self.send_status(true).map_err(|fault| self.connection.peer.explain(fault))
    }

    /// Ends the stream, if there is one, and discards what was under way.
    pub fn stop(&mut self) -> Result<(), ConnectionError> {
        if matches!(std::mem::replace(&mut self.state, State::Idle), State::Streaming) {
            self.connection.explained(|connection| send_copy_done(connection).and_then(|()| connection.rows()))?;
        }
        Ok(())
    }

    fn command<T>(&mut self, sql: &str, read: impl FnOnce(&Row) -> Result<T, Fault>) -> Result<T, ConnectionError> {
        self.stop()?;
        let row = self.connection.query(sql)?.pop().unwrap_or_default();
        read(&row).map_err(|fault| self.connection.peer.explain(fault))
    }

    /// Gives an event that borrows nothing, or `None` when the wire's next message is XLogData.
    fn advance(&mut self, timeout: Duration) -> Result<Option<Event<'static>>, Fault> {
        let deadline = Instant::now().checked_add(timeout);
        loop {
            match self.state {
                State::Streaming => {}
                State::Ended { next, start } => return Ok(Some(Event::EndOfTimeline { next, start })),
                State::Idle => return Err(Fault::Io(std::io::Error::other("the stream has stopped"))),
            }
            if self.last_status.elapsed() >= STATUS_INTERVAL {
                self.send_status(false)?;
            }
            let wire = &mut self.connection.wire;
            match wire.peek_until(deadline) {
                Err(error) if deadline_passed(&error) => return Ok(Some(Event::Timeout)),
                Err(error) => return Err(error.into()),
                Ok((b'd', [b'w', ..])) => return Ok(None),
                Ok((b'E', _)) => return self.connection.rows().and(Err(Fault::unexpected(b'E'))),
                Ok(_) => {}
            }
            match wire.receive()? {
                (b'd', [b'k', keepalive @ ..]) => {
                    let mut keepalive = Cursor::new(keepalive);
                    let server_end = lsn(&mut keepalive)?;
                    keepalive.take(8)?; // The server's clock.
                    if keepalive.u8()? != 0 {
                        self.send_status(false)?;
                    }
                    return Ok(Some(Event::Keepalive { server_end }));
                }
                (b'c', _) => {
                    send_copy_done(&mut self.connection)?;
                    self.state = ended(&mut self.connection)?;
                }
                // A WAL sender's last words when it has sent everything before a shutdown.
                (b'C', _) => return Err(Fault::Io(std::io::Error::other("the server is shutting down"))),
                (b'N' | b'S', _) => {}
                (tag, _) => return Err(Fault::unexpected(tag)),
            }
        }
    }

    /// A server that is shutting down waits until its last bytes were received, as this tells it.
    fn send_status(&mut self, wants_reply: bool) -> Result<(), Fault> {
        if !matches!(self.state, State::Streaming) {
            return Ok(());
        }
        queue_status(&mut self.connection.wire, self.received, INVALID, wants_reply)?;
        self.last_status = Instant::now();
        Ok(self.connection.wire.flush()?)
    }
}

/// A standby status update.
fn queue_status(wire: &mut Wire, written: Lsn, flushed: Lsn, wants_reply: bool) -> std::io::Result<()> {
    let [written, flushed, applied] = [written, flushed, INVALID].map(|lsn| lsn.0.to_be_bytes());
    wire.send(b'd', &[b"r", &written, &flushed, &applied, &Timestamp::now().0.to_be_bytes(), &[wants_reply.into()]])
}

/// False if START_REPLICATION is answered by an error, or by the news that it names the very end of the timeline.
fn await_stream(connection: &mut Connection) -> Result<bool, Fault> {
    while matches!(connection.wire.peek()?, b'N' | b'S') {
        connection.wire.receive()?;
    }
    Ok(connection.wire.peek()? == b'W' && connection.wire.receive().is_ok())
}

fn send_copy_done(connection: &mut Connection) -> Result<(), Fault> {
    connection.wire.send(b'c', &[])?;
    Ok(connection.wire.flush()?)
}

/// Reads the row with which the server says where the next timeline starts.
fn ended(connection: &mut Connection) -> Result<State, Fault> {
    let row = connection.rows()?.pop().unwrap_or_default();
    Ok(State::Ended { next: Timeline(column(&row, 0)?), start: column(&row, 1)? })
}

fn wal_data<'a>(body: &'a [u8], received: &mut Lsn) -> Result<Event<'a>, Fault> {
    let mut body = Cursor::at(body, 1)?;
    let (start, server_end) = (lsn(&mut body)?, lsn(&mut body)?);
    body.take(8)?; // The server's clock.
    if start != *received {
        return Err(Fault::Protocol(format!("WAL at {start} came in place of WAL at {received}")));
    }
    received.0 = start.0.saturating_add(body.rest().len() as u64);
    Ok(Event::Wal { start, bytes: body.rest(), server_end })
}

fn lsn(bytes: &mut Cursor<'_>) -> Result<Lsn, Fault> {
    Ok(Lsn(u64::from_be_bytes(bytes.array()?)))
}

fn bytes(row: &Row, index: usize) -> Result<&[u8], Fault> {
    let value = row.get(index).and_then(Option::as_deref);
    value.ok_or_else(|| Fault::Protocol(format!("a replication command's answer lacks column {}", index + 1)))
}

fn column<T: FromStr>(row: &Row, index: usize) -> Result<T, Fault> {
    let text = String::from_utf8_lossy(bytes(row, index)?);
    text.parse().map_err(|_| Fault::Protocol(format!("a replication command's answer holds {text:?}")))
}

#[cfg(any(test, fuzzing))]
mod tests {
    use super::*;
    use crate::base::fuzz::{fuzz, fuzzed};

    fuzzed!(protocol: a_damaged_stream_gives_contiguous_wal_or_an_error);
    fn a_damaged_stream_gives_contiguous_wal_or_an_error() {
        use crate::pgwire::scripted::{messages, session};
        let wal = |start: u64| [&b"w"[..], &start.to_be_bytes(), &[0; 16], b"12345678"].concat();
        let keepalive = [&b"k"[..], &[0; 16], &[1]].concat();
        let next = (b'D', &b"\0\x02\0\0\0\x012\0\0\0\x040/18"[..]);
        let stream: [(_, &[u8]); _] =
            [(b'W', &[0; 3]), (b'd', &wal(8)), (b'd', &keepalive), (b'd', &wal(16)), (b'c', b""), next, (b'Z', b"I")];
        fuzz(&[messages(&stream)], 3000, |_, bytes| {
            let ((connection, _server), info, mut end) = (session(bytes), ConnInfo::default(), Lsn(8));
            let mut stream =
                Replication { connection, info, state: State::Idle, received: end, last_status: Instant::now() };
            _ = stream.start(end, Timeline(1));
            loop {
                match stream.next(STATUS_INTERVAL) {
                    Ok(Event::Wal { start, bytes, .. }) => {
                        assert_eq!(start, end);
                        end.0 += bytes.len() as u64;
                    }
                    Ok(Event::Keepalive { .. }) => {}
                    last => {
                        return last.is_ok_and(|last| last == Event::EndOfTimeline { next: Timeline(2), start: end });
                    }
                }
            }
        });
    }
}
