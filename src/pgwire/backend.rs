//! The server's side of a connection: its opening packets, TLS, and the messages that answer a command.
//!
//! PostgreSQL's counterpart: `ProcessStartupPacket` in tcop/backend_startup.c.

use std::io;
use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;

use super::tls::{SSL_REQUEST, bad_file, provider, read_key, read_pem};
use super::{ConnectionError, Socket, Wire, report_field};
use crate::base::{Cursor, Malformed, Oid};

pub(super) const CANCEL_REQUEST: u32 = 1234 << 16 | 5678;
const GSSENC_REQUEST: u32 = 1234 << 16 | 5680;

/// Why a client's request is not met.
#[derive(Debug, derive_more::Display)]
pub(crate) enum Refusal {
    /// One of the sockets broke, so there is nothing to say.
    Gone(io::Error),
    #[display("{message}")]
    Error { sqlstate: String, message: String },
}

impl Refusal {
    pub fn new(sqlstate: &str, message: impl ToString) -> Self {
        Self::Error { sqlstate: sqlstate.into(), message: message.to_string() }
    }

    pub fn violation(message: impl ToString) -> Self {
        Self::new("08P01", message)
    }

    /// From the body of an ErrorResponse.
    pub fn reported(body: &[u8]) -> Self {
        let field = |code| String::from_utf8_lossy(report_field(body, code).unwrap_or_default());
        Self::new(&field(b'C'), field(b'M'))
    }
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::InvalidData { Self::violation(error) } else { Self::Gone(error) }
    }
}

impl From<Malformed> for Refusal {
    fn from(error: Malformed) -> Self {
        Self::violation(format_args!("a message is malformed: {error}"))
    }
}

/// The certificate that clients are shown, and its key.
pub(crate) struct ServerTls {
    config: Arc<rustls::ServerConfig>,
    pub(super) certificate: CertificateDer<'static>,
}

impl ServerTls {
    pub fn load(certificate: &Path, key: &Path) -> Result<Self, ConnectionError> {
        let chain: Vec<CertificateDer<'_>> = read_pem("--tls-cert", certificate)?;
        let (own, secret) = (chain[0].clone(), read_key("--tls-key", key)?);
        let mut config = rustls::ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, secret))
            .map_err(|error| bad_file("--tls-cert", certificate, error))?;
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        config.send_tls13_tickets = 0;
        Ok(Self { config: Arc::new(config), certificate: own })
    }
}

/// What a new connection is for.
pub(crate) enum Opening {
    Session(Startup),
    /// The process and the secret of the session whose statement is to end.
    Cancel(Vec<u8>),
}

/// A StartupMessage.
pub(crate) struct Startup {
    pub(super) version: u32,
    pub(super) parameters: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Startup {
    fn parse(version: u32, mut body: Cursor<'_>) -> Result<Self, Malformed> {
        let mut parameters = Vec::new();
        while let name @ [_, ..] = body.c_string()? {
            parameters.push((name.to_vec(), body.c_string()?.to_vec()));
        }
        Ok(Self { version, parameters })
    }

    /// The last value counts, as it does for the server.
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.parameters.iter().rfind(|(known, _)| known == name.as_bytes()).map(|(_, value)| &value[..])
    }

    pub fn remove(&mut self, name: &str) -> Option<Vec<u8>> {
        self.parameters.extract_if(.., |(known, _)| known == name.as_bytes()).last().map(|(_, value)| value)
    }
}

impl Wire {
    pub fn accept(stream: TcpStream) -> io::Result<Self> {
        let raw = socket2::Socket::from(stream);
        raw.set_tcp_nodelay(true)?;
        raw.set_keepalive(true)?;
        Ok(Self::new(Socket::new(raw)))
    }

    /// Reads up to the packet that says what the client wants. Each kind of encryption may be asked for once.
    pub fn opening(&mut self, tls: Option<&ServerTls>) -> Result<Opening, Refusal> {
        let (mut may_ask_tls, mut may_ask_gss) = (true, true);
        loop {
            let packet = self.receive_untagged()?;
            let mut body = Cursor::new(&packet);
            match u32::from_be_bytes(body.array()?) {
                SSL_REQUEST if std::mem::take(&mut may_ask_tls) => {
                    self.send_byte(if tls.is_some() { b'S' } else { b'N' })?;
                    if let Some(tls) = tls {
                        let session = rustls::ServerConnection::new(Arc::clone(&tls.config));
                        self.start_tls(session.map_err(io::Error::other)?.into()).map_err(Refusal::Gone)?;
                        may_ask_gss = false;
                    }
                }
                GSSENC_REQUEST if std::mem::take(&mut may_ask_gss) => self.send_byte(b'N')?,
                CANCEL_REQUEST => return Ok(Opening::Cancel(body.rest().to_vec())),
                version if version >> 16 == 3 => return Ok(Opening::Session(Startup::parse(version, body)?)),
                other => {
                    let (major, minor) = (other >> 16, other & 0xFFFF);
                    return Err(Refusal::new("0A000", format_args!("unsupported frontend protocol {major}.{minor}")));
                }
            }
        }
    }

    /// Queues an ErrorResponse, or fails if the refusal is that a socket broke.
    pub fn send_error(&mut self, severity: &str, refusal: Refusal) -> io::Result<()> {
        match refusal {
            Refusal::Gone(error) => Err(error),
            Refusal::Error { sqlstate, message } => {
                let message = message.replace('\0', "");
                self.send(b'E', &[format!("S{severity}\0V{severity}\0C{sqlstate}\0M{message}\0\0").as_bytes()])
            }
        }
    }

    /// Queues a result of one row: the name, the type and the text of each column.
    pub fn send_row(&mut self, columns: &[(&str, Oid, Option<&str>)]) -> io::Result<()> {
        let count = (columns.len() as u16).to_be_bytes();
        let (mut description, mut row) = (Vec::new(), Vec::new());
        for (name, type_oid, value) in columns {
            // After the name: no table and no column; after the type: no size, no modifier, and text format.
            description.extend([name.as_bytes(), &[0; 7], &type_oid.0.to_be_bytes(), &[0xFF; 6], &[0; 2]].concat());
            row.extend(value.map_or(-1, |value| value.len() as i32).to_be_bytes());
            row.extend(value.unwrap_or_default().as_bytes());
        }
        self.send(b'T', &[&count, &description])?;
        self.send(b'D', &[&count, &row])
    }

    pub fn send_complete(&mut self, tag: &str) -> io::Result<()> {
        self.send(b'C', &[tag.as_bytes(), b"\0"])
    }
}

#[cfg(any(test, fuzzing))]
mod tests {
    use super::*;
    use crate::base::fuzz::{fuzz, fuzzed};

    fuzzed!(protocol: a_damaged_opening_is_read_or_refused);
    fn a_damaged_opening_is_read_or_refused() {
        let packet =
            |code: u32, body: &[u8]| [&(8 + body.len() as u32).to_be_bytes()[..], &code.to_be_bytes(), body].concat();
        let startup = packet(3 << 16 | 2, b"user\0me\0replication\0database\0\0");
        let samples = [
            [packet(GSSENC_REQUEST, b""), packet(SSL_REQUEST, b""), startup].concat(),
            packet(CANCEL_REQUEST, &[7; 8]),
        ];
        fuzz(&samples, 3000, |_, bytes| {
            let (mut wire, _client) = crate::pgwire::scripted::saying(bytes);
            wire.opening(None).is_ok()
        });
    }
}
