//! A client and its own session on the server, joined: messages pass both ways, and neither socket ever blocks.
//!
//! Invariant: a side is not read while the other has a backlog, so a link holds little more than a message each way.

use std::collections::VecDeque;
use std::time::Duration;

use super::lexer::Backslash;
use super::rewrite::rewrite;
use super::{Command, Slots};
use crate::base::{Cursor, Map};
use crate::pgwire::{Refusal, Wire, data_row};

/// How much may wait for a side before the other is made to wait.
pub(super) const BACKLOG: usize = 256 << 10;
/// The longest of statements about slots that are kept, and how many.
const KEPT: (usize, usize) = (64 << 10, 256);
/// After an error the server discards messages without a word, so nothing else limits their number.
const MAX_AWAITED: usize = 1 << 22;

pub(super) struct Link {
    pub client: Wire,
    pub server: Wire,
    /// The transaction status of the last ReadyForQuery.
    pub status: u8,
    backslash: Backslash,
    awaited: VecDeque<Awaited>,
    /// The Parse messages of named statements that were rewritten. The slots in them age, so each Bind parses anew.
    statements: Map<Vec<u8>, Vec<u8>>,
}

/// An answer that the server owes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Awaited {
    /// ParseComplete or CloseComplete, for the client or for us.
    Completion { is_ours: bool },
    /// ReadyForQuery.
    Ready { to_sync: bool },
}

/// What a replication client wants of walrow itself.
pub(super) enum Request {
    Command(Result<Command, Refusal>),
    /// It has sent SQL, which has been passed on.
    Sql,
}

impl Link {
    pub fn new(mut client: Wire, mut server: Wire) -> Result<Self, Refusal> {
        client.set_nonblocking()?;
        server.set_nonblocking()?;
        let (awaited, statements) = Default::default();
        Ok(Self { client, server, status: b'I', backslash: Backslash::Plain, awaited, statements })
    }

    /// Hands each of the server's messages up to ReadyForQuery to `visit`.
    pub fn until_ready(&mut self, mut visit: impl FnMut(u8, &[u8]) -> Result<(), Refusal>) -> Result<(), Refusal> {
        let mut reported = None;
        loop {
            self.server.push()?;
            match self.server.has_message() {
                Ok(true) => {}
                Ok(false) => {
                    self.client.push()?;
                    // This is how the end of the time to log in is noticed.
                    let is_quiet = !self.client.has_message()?;
                    Wire::wait(&[(&self.server, true), (&self.client, is_quiet)], Duration::from_secs(60))?;
                    continue;
                }
                Err(error) => return Err(reported.unwrap_or(error.into())),
            }
            match self.server.receive()? {
                (b'Z', &[status]) => {
                    self.status = status;
                    return reported.map_or(Ok(()), Err);
                }
                (b'E', body) => reported = Some(Refusal::reported(body)),
                (b'S', body) => {
                    self.backslash.follow(body);
                    visit(b'S', body)?;
                }
                (tag, body) => visit(tag, body)?,
            }
        }
    }

    /// Runs SQL of ours in the client's idle session, and returns the values of all rows. NULL is empty.
    pub fn ask(&mut self, sql: &str) -> Result<Vec<String>, Refusal> {
        let mut values = Vec::new();
        self.server.send(b'Q', &[sql.as_bytes(), b"\0"])?;
        let mut unasked = Vec::new();
        self.until_ready(|tag, body| {
            match tag {
                b'D' => values.extend(data_row(body)?.into_iter().map(Option::unwrap_or_default)),
                b'S' | b'A' => unasked.push((tag, body.to_vec())),
                _ => {}
            }
            Ok(())
        })?;
        unasked.iter().try_for_each(|(tag, body)| self.client.send(*tag, &[body]))?;
        Ok(values.iter().map(|value| String::from_utf8_lossy(value).into_owned()).collect())
    }

    pub fn major(&mut self) -> Result<u32, Refusal> {
        let version = self.ask("SHOW server_version_num")?.concat().parse::<u32>();
        Ok(version.map_err(|_| Refusal::violation("the upstream server does not tell its version"))? / 10_000)
    }

    /// Passes messages until a replication client sends a query. It ends in an error when either side hangs up.
    pub fn relay(&mut self, slots: &Slots, is_replication: bool) -> Result<Request, Refusal> {
        loop {
            while self.client.backlog() < BACKLOG && self.server.has_message()? {
                self.pass_answer()?;
            }
            let mut may_read = true;
            while self.server.backlog() < BACKLOG && self.client.has_message()? {
                let tag = self.client.peek()?;
                // walrow's own answers must neither overtake the server's nor pile up.
                if is_replication && tag == b'Q' && (!self.awaited.is_empty() || self.client.backlog() >= BACKLOG) {
                    may_read = false;
                    break;
                }
                if let Some(request) = self.pass_request(slots, is_replication)? {
                    return Ok(request);
                }
            }
            let were_full = [self.client.backlog(), self.server.backlog()].map(|backlog| backlog >= BACKLOG);
            self.client.push()?;
            self.server.push()?;
            let [for_client, for_server] = [self.client.backlog(), self.server.backlog()].map(|left| left < BACKLOG);
            // A side that was left unread may have messages in its buffer, of which its socket knows nothing.
            if !(were_full[0] && for_client || were_full[1] && for_server) {
                let sides = [(&self.client, may_read && for_server), (&self.server, for_client)];
                Wire::wait(&sides, Duration::from_secs(60))?;
            }
        }
    }

    fn pass_answer(&mut self) -> Result<(), Refusal> {
        let (tag, body) = self.server.receive()?;
        match (tag, body) {
            (b'Z', &[status]) => {
                self.status = status;
                while let Some(Awaited::Completion { .. }) = self.awaited.pop_front() {}
            }
            (b'S', _) => self.backslash.follow(body),
            (b'1' | b'3', _) => {
                let completion = self.awaited.pop_front_if(|next| matches!(next, Awaited::Completion { .. }));
                if completion == Some(Awaited::Completion { is_ours: true }) {
                    return Ok(());
                }
            }
            _ => {}
        }
        Ok(self.client.send(tag, &[body])?)
    }

    fn pass_request(&mut self, slots: &Slots, is_replication: bool) -> Result<Option<Request>, Refusal> {
        let Self { client, server, backslash, awaited, statements, .. } = self;
        if awaited.len() > MAX_AWAITED {
            return Err(Refusal::new("54000", "too many messages are unanswered; send Sync more often"));
        }
        let (tag, body) = client.receive()?;
        let mut fields = Cursor::new(body);
        match tag {
            b'Q' => {
                let sql = fields.c_string()?;
                if let Some(command) = is_replication.then(|| Command::parse(sql)).flatten() {
                    return Ok(Some(Request::Command(command)));
                }
                server.send(tag, &[rewrite(sql, *backslash, || slots.list())?.as_deref().unwrap_or(sql), b"\0"])?;
                awaited.push_back(Awaited::Ready { to_sync: false });
                return Ok(is_replication.then_some(Request::Sql));
            }
            b'P' | b'B' | b'C' | b'D' | b'E' | b'F' | b'H' | b'S' if is_replication => {
                return Err(Refusal::violation("extended query protocol not supported in a replication connection"));
            }
            b'P' => {
                statements.remove(Cursor::new(body).c_string()?);
                let name = fields.c_string()?;
                let may_keep = !name.is_empty() && body.len() < KEPT.0 && statements.len() < KEPT.1;
                if parse(server, body, *backslash, slots)? && may_keep {
                    statements.insert(name.to_vec(), body.to_vec());
                }
                awaited.push_back(Awaited::Completion { is_ours: false });
                return Ok(None);
            }
            b'B' => {
                let (_portal, name) = (fields.c_string()?, fields.c_string()?);
                if let Some(message) = statements.get(name) {
                    server.send(b'C', &[b"S", name, b"\0"])?;
                    parse(server, message, *backslash, slots)?;
                    awaited.extend([Awaited::Completion { is_ours: true }; 2]);
                }
            }
            b'C' => {
                if fields.u8()? == b'S' {
                    statements.remove(fields.c_string()?);
                }
                awaited.push_back(Awaited::Completion { is_ours: false });
            }
            b'S' | b'F' => awaited.push_back(Awaited::Ready { to_sync: tag == b'S' }),
            // The server ignores a Sync that comes during COPY FROM.
            b'c' | b'f' => while awaited.pop_back_if(|last| *last == Awaited::Ready { to_sync: true }).is_some() {},
            _ => {}
        }
        server.send(tag, &[body])?;
        Ok(None)
    }
}

/// Passes on a Parse message, and returns whether its text was rewritten.
fn parse(server: &mut Wire, message: &[u8], backslash: Backslash, slots: &Slots) -> Result<bool, Refusal> {
    let mut fields = Cursor::new(message);
    let (name, sql) = (fields.c_string()?, fields.c_string()?);
    let rewritten = rewrite(sql, backslash, || slots.list())?;
    server.send(b'P', &[name, b"\0", rewritten.as_deref().unwrap_or(sql), b"\0", fields.rest()])?;
    Ok(rewritten.is_some())
}

#[cfg(any(test, fuzzing))]
mod tests {
    use super::*;
    use crate::base::fuzz::{fuzz, fuzzed};

    fuzzed!(protocol: damaged_messages_from_either_side_are_passed_on_or_refused);
    fn damaged_messages_from_either_side_are_passed_on_or_refused() {
        use crate::pgwire::scripted::{messages, saying, silent};
        let parse = (b'P', &b"s\0SELECT * FROM pg_replication_slots\0\0\0"[..]);
        let samples = [
            messages(&[
                parse,
                (b'B', b"\0s\0\0\0\0\0\0\0"),
                (b'S', b""),
                (b'c', b""),
                (b'C', b"Ss\0"),
                (b'Q', b"SHOW wal_level\0"),
            ]),
            messages(&[(b'1', b""), (b'3', b""), (b'E', b"C42601\0\0"), (b'Z', b"T")]),
        ];
        let state = tempfile::tempdir().unwrap();
        fuzz(&samples, 2000, |index, bytes| {
            let ((speaker, _kept), (listener, _also_kept)) = (saying(bytes), silent());
            let link = if index == 0 { Link::new(speaker, listener) } else { Link::new(listener, speaker) };
            matches!(link.unwrap().relay(&Slots::new(&state), false), Err(Refusal::Gone(_)))
        });
    }
}
