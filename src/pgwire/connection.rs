//! SQL on an open session.
//!
//! Invariant: each call reads on to ReadyForQuery, after an error too, so the next call starts in step.

use std::ops::ControlFlow;

use super::framing::{Wire, data_row, without_nul};
use super::{ConnInfo, ConnectionError, Fault, Peer, Settings, report_field, startup};
use crate::base::{Cursor, Map, Oid};

/// The columns of a result row as the server sent them, which need not be UTF-8. `None` is NULL.
pub(crate) type Row = Vec<Option<Vec<u8>>>;

/// A value for `$1`, `$2` and so on.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Parameter<'a> {
    pub type_oid: Oid,
    pub binary: bool,
    pub value: &'a [u8],
}

/// A session on a server.
pub(crate) struct Connection {
    pub(super) wire: Wire,
    pub(super) peer: Peer,
    parameters: Map<String, String>,
}

impl Connection {
    pub fn open(info: &ConnInfo) -> Result<Self, ConnectionError> {
        startup::connect(&Settings::resolve(info)?, false, None)
    }

    pub(super) fn new(wire: Wire, peer: Peer) -> Self {
        Self { wire, peer, parameters: Map::default() }
    }

    /// The latest value of a setting that the server reports by itself, such as `server_version`.
    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters.get(name).map(String::as_str)
    }

    /// Runs one or more statements, and returns the rows of all of them in order.
    pub fn query(&mut self, sql: &str) -> Result<Vec<Row>, ConnectionError> {
        self.script(sql.as_bytes())
    }

    /// The same for statements in the session's own encoding.
    pub fn script(&mut self, sql: &[u8]) -> Result<Vec<Row>, ConnectionError> {
        self.explained(|this| this.send_query(sql).and_then(|()| this.rows()))
    }

    /// Runs one statement, and returns how many rows it changed.
    pub fn change(&mut self, sql: &[u8], parameters: &[Parameter<'_>]) -> Result<u64, ConnectionError> {
        let mut count = 0;
        let note = |tag, body: &[u8]| {
            if tag == b'C' {
                let last = Cursor::new(body).c_string()?.rsplit(|&byte| byte == b' ').next();
                count = last.and_then(|word| str::from_utf8(word).ok()?.parse().ok()).unwrap_or(0);
            }
            Ok(())
        };
        self.explained(|this| {
            this.send_extended(sql, parameters, &[]).map_err(Fault::from).and_then(|()| this.until_ready(note))
        })?;
        Ok(count)
    }

    /// Runs a `COPY ... FROM STDIN`. `more` appends some of its data at each call, until it appends none.
    pub fn copy_in(&mut self, sql: &[u8], mut more: impl FnMut(&mut Vec<u8>)) -> Result<(), ConnectionError> {
        self.explained(|this| {
            // A server that has refused the statement, or a row, passes over the data.
            this.send_query(sql)?;
            let mut data = Vec::new();
            loop {
                more(&mut data);
                this.wire.send(if data.is_empty() { b'c' } else { b'd' }, &[&data])?;
                this.wire.flush()?;
                if data.is_empty() {
                    return this.await_ready(true, |_, _| Ok(()));
                }
                data.clear();
            }
        })
    }

    /// The first value in the answer that is not NULL.
    pub fn value(&mut self, sql: &str) -> Result<Option<String>, ConnectionError> {
        Ok(self.query(sql)?.into_iter().flatten().flatten().next().map(|value| String::from_utf8_lossy(&value).into()))
    }

    /// Runs one or more statements, and returns all the bytes of each `COPY ... TO STDOUT` among them.
    pub fn copy_out(&mut self, sql: &str) -> Result<Vec<Vec<u8>>, ConnectionError> {
        let mut copies: Vec<Vec<u8>> = Vec::new();
        let collect = |tag, body: &[u8]| {
            match tag {
                b'H' => copies.push(Vec::new()),
                b'd' => copies.last_mut().ok_or_else(|| Fault::unexpected(tag))?.extend_from_slice(body),
                _ => {}
            }
            Ok(())
        };
        self.explained(|this| this.send_query(sql).and_then(|()| this.until_ready(collect)))?;
        Ok(copies)
    }

    /// Runs one statement, ignores its rows, and returns the DETAIL of each notice that has one.
    pub fn execute(&mut self, sql: &str, parameters: &[Parameter<'_>]) -> Result<Vec<Vec<u8>>, ConnectionError> {
        let mut details = Vec::new();
        self.explained(|this| {
            this.send_extended(sql.as_bytes(), parameters, &[])?;
            this.until_ready(|tag, body| {
                if tag == b'N' {
                    details.extend(report_field(body, b'D').map(<[u8]>::to_vec));
                }
                Ok(())
            })
        })?;
        Ok(details)
    }

    /// Runs one statement, and hands the body of each DataRow to `visit` as it arrives. `binary` says of each column
    /// whether to send it in binary. If `visit` breaks, that is an error, and the connection is of no more use.
    pub fn for_each_row(
        &mut self,
        sql: &[u8],
        binary: &[bool],
        mut visit: impl FnMut(&[u8]) -> ControlFlow<()>,
    ) -> Result<(), ConnectionError> {
        self.explained(|this| {
            this.send_extended(sql, &[], binary)?;
            this.until_ready(|tag, body| match tag {
                b'D' if visit(body).is_break() => Err(Fault::unexpected(tag)),
                _ => Ok(()),
            })
        })
    }

    pub(super) fn explained<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T, Fault>,
    ) -> Result<T, ConnectionError> {
        work(self).map_err(|fault| self.peer.explain(fault))
    }

    pub(super) fn send_query(&mut self, sql: impl AsRef<[u8]>) -> Result<(), Fault> {
        self.wire.send(b'Q', &[without_nul(sql.as_ref())?, b"\0"])?;
        Ok(self.wire.flush()?)
    }

    fn send_extended(&mut self, sql: &[u8], parameters: &[Parameter<'_>], binary: &[bool]) -> std::io::Result<()> {
        const UNNAMED: &[u8] = b"\0";
        let count = u16::try_from(parameters.len()).map_err(std::io::Error::other)?.to_be_bytes();
        let (mut types, mut formats, mut values) = (Vec::new(), Vec::new(), Vec::new());
        for parameter in parameters {
            types.extend(parameter.type_oid.0.to_be_bytes());
            formats.extend(u16::from(parameter.binary).to_be_bytes());
            values.extend((parameter.value.len() as u32).to_be_bytes());
            values.extend_from_slice(parameter.value);
        }
        let columns = u16::try_from(binary.len()).map_err(std::io::Error::other)?;
        let results: Vec<_> =
            [columns].into_iter().chain(binary.iter().map(|&is| is.into())).flat_map(u16::to_be_bytes).collect();
        self.wire.send(b'P', &[UNNAMED, without_nul(sql)?, b"\0", &count, &types])?;
        self.wire.send(b'B', &[UNNAMED, UNNAMED, &count, &formats, &count, &values, &results])?;
        self.wire.send(b'E', &[UNNAMED, &0u32.to_be_bytes()])?;
        self.wire.send(b'S', &[])?;
        self.wire.flush()
    }

    pub(super) fn rows(&mut self) -> Result<Vec<Row>, Fault> {
        let mut rows = Vec::new();
        self.until_ready(|tag, body| {
            if tag == b'D' {
                rows.push(data_row(body)?);
            }
            Ok(())
        })?;
        Ok(rows)
    }

    /// Hands each message to `visit`, but for those that concern the session itself.
    pub(super) fn until_ready(&mut self, visit: impl FnMut(u8, &[u8]) -> Result<(), Fault>) -> Result<(), Fault> {
        self.await_ready(false, visit)
    }

    fn await_ready(
        &mut self,
        has_sent_data: bool,
        mut visit: impl FnMut(u8, &[u8]) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let mut reported = None;
        loop {
            match self.wire.receive() {
                Ok((b'Z', _)) => return reported.map_or(Ok(()), Err),
                Ok((b'E', body)) => reported = reported.or_else(|| Some(Fault::reported(body))),
                Ok((b'S', body)) => {
                    let mut body = Cursor::new(body);
                    let mut text = || body.c_string().map(|text| String::from_utf8_lossy(text).into_owned());
                    self.parameters.insert(text()?, text()?);
                }
                // The server now waits for data that we will never send.
                Ok((tag @ (b'G' | b'W'), _)) if !has_sent_data => return Err(Fault::unexpected(tag)),
                Ok((tag, body)) => visit(tag, body)?,
                // After a FATAL the server hangs up, and its words say more than the broken socket.
                Err(error) => return Err(reported.unwrap_or(Fault::Io(error))),
            }
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // Terminate only spares the server's log a complaint, so a failure is of no interest.
        if self.peer.logged_in {
            _ = self.wire.send(b'X', &[]).and_then(|()| self.wire.flush());
        }
    }
}

#[cfg(any(test, fuzzing))]
mod tests {
    use crate::base::fuzz::{fuzz, fuzzed};

    fuzzed!(protocol: damaged_answers_are_read_or_refused);
    fn damaged_answers_are_read_or_refused() {
        use crate::pgwire::scripted::{messages, session};
        let ready = (b'Z', &b"I"[..]);
        let samples = [
            messages(&[(b'S', b"a\0b\0"), (b'D', b"\0\x02\0\0\0\x01x\xFF\xFF\xFF\xFF"), (b'N', b"Ddetail\0\0"), ready]),
            messages(&[(b'H', b"\0\0\0"), (b'd', b"1\n"), (b'c', b""), ready]),
            messages(&[(b'E', b"SERROR\0C28000\0Mno pg_hba.conf entry\0Ddetail\0Hhint\0\0"), ready]),
        ];
        fuzz(&samples, 3000, |index, bytes| {
            let (mut connection, _server) = session(bytes);
            match index {
                0 => connection.query("").is_ok(),
                1 => connection.copy_out("").is_ok(),
                _ => connection.execute("", &[]).is_err_and(|error| error.sqlstate().is_some()),
            }
        });
    }
}
