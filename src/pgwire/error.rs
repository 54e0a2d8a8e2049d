//! Why talking to a server failed, and what to do about it.

use std::io;

use crate::base::{Cursor, Malformed};

/// A failure to reach a server or to get an answer from it. No message holds a password.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each field is a part of the message, and is named for it")]
pub enum ConnectionError {
    /// The connection string, a `PG*` variable or a file that they name cannot be used.
    #[error("the connection settings cannot be used\ncause: {cause}\nremedy: {remedy}")]
    #[non_exhaustive]
    Settings { cause: String, remedy: String },
    /// Nothing answered at the address.
    #[error(
        "{server}: cannot connect\ncause: {cause}\n\
         remedy: check that the server is running, and that host and port name an address on which it listens"
    )]
    #[non_exhaustive]
    Unreachable { server: String, cause: io::Error },
    /// The server answered, but the session cannot meet the settings: TLS, authentication or its role.
    #[error("{server}: cannot start a session\ncause: {cause}\nremedy: {remedy}")]
    #[non_exhaustive]
    Handshake { server: String, cause: String, remedy: String },
    /// The server reported an error.
    #[error("{server}: the server reported an error (SQLSTATE {sqlstate})\ncause: {message}\nremedy: {remedy}")]
    #[non_exhaustive]
    Server { server: String, sqlstate: String, message: String, remedy: String },
    /// The connection broke.
    #[error("{server}: the connection was lost\ncause: {cause}\nremedy: check the server's log, then rerun")]
    #[non_exhaustive]
    Lost { server: String, cause: io::Error },
    /// The peer does not follow PostgreSQL's protocol.
    #[error(
        "{server}: the answer does not follow PostgreSQL's protocol\ncause: {cause}\n\
         remedy: check that host and port name PostgreSQL itself, not a proxy or another service"
    )]
    #[non_exhaustive]
    Protocol { server: String, cause: String },
    /// Several attempts were made, and each failed in its own way.
    #[error("{}", .0.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))]
    Several(Vec<ConnectionError>),
}

impl ConnectionError {
    /// The server's five-character error code, if it reported one. After several attempts, the last that was reported.
    pub fn sqlstate(&self) -> Option<&str> {
        match self {
            Self::Server { sqlstate, .. } => Some(sqlstate),
            Self::Several(errors) => errors.iter().rev().find_map(Self::sqlstate),
            _ => None,
        }
    }

    /// Whether the same may well succeed later: the server is away or busy, or has given way to another session.
    pub(crate) fn is_passing(&self) -> bool {
        match self {
            Self::Unreachable { .. } | Self::Lost { .. } => true,
            Self::Several(errors) => errors.iter().any(Self::is_passing),
            _ => self
                .sqlstate()
                .is_some_and(|code| ["08", "40", "57P", "53300", "55P03"].iter().any(|it| code.starts_with(it))),
        }
    }

    pub(super) fn settings(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::Settings { cause: cause.into(), remedy: remedy.into() }
    }
}

/// A failure on one connection, before [`Peer::explain`] has said where.
#[derive(Debug)]
pub(super) enum Fault {
    /// The socket failed.
    Io(io::Error),
    /// The peer does not follow the protocol.
    Protocol(String),
    /// The server sent an error.
    Server(Box<Report>),
    /// The session cannot meet the settings.
    Handshake { cause: String, remedy: String },
    /// `is_distrusted` if the server's certificate was understood, and is refused by the user's own roots or lists.
    Tls { cause: String, remedy: &'static str, is_distrusted: bool },
}

impl Fault {
    pub fn unexpected(tag: u8) -> Self {
        Self::Protocol(format!("a message of type '{}' came where none was expected", tag.escape_ascii()))
    }

    pub fn handshake(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::Handshake { cause: cause.into(), remedy: remedy.into() }
    }

    /// From the body of an ErrorResponse.
    pub fn reported(body: &[u8]) -> Self {
        let field = |code| report_field(body, code).map(|text| String::from_utf8_lossy(text).into_owned());
        match (field(b'C'), field(b'M')) {
            (Some(sqlstate), Some(message)) => {
                Self::Server(Box::new(Report { sqlstate, message, detail: field(b'D'), hint: field(b'H') }))
            }
            _ => Self::Protocol("an error came without its code or message".into()),
        }
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        error.get_ref().and_then(|inner| inner.downcast_ref()).map(super::tls::explain).unwrap_or(Self::Io(error))
    }
}

impl From<Malformed> for Fault {
    fn from(error: Malformed) -> Self {
        Self::Protocol(error.to_string())
    }
}

/// An ErrorResponse.
#[derive(Debug)]
pub(super) struct Report {
    pub sqlstate: String,
    message: String,
    detail: Option<String>,
    hint: Option<String>,
}

/// One field of an ErrorResponse or a NoticeResponse.
pub(super) fn report_field(body: &[u8], code: u8) -> Option<&[u8]> {
    let mut fields = Cursor::new(body);
    std::iter::from_fn(|| fields.c_string().ok()).find_map(|field| field.strip_prefix(&[code]))
}

/// What an explanation needs to know of a connection.
#[derive(Debug, Clone)]
pub(super) struct Peer {
    pub server: String,
    pub user: String,
    pub database: String,
    pub replication: bool,
    /// Our own end of a TCP connection, which a pg_hba.conf line has to match.
    pub own_address: Option<std::net::IpAddr>,
    pub logged_in: bool,
}

impl Peer {
    pub fn explain(&self, fault: Fault) -> ConnectionError {
        let server = self.server.clone();
        match fault {
            Fault::Io(cause) if cause.kind() == io::ErrorKind::InvalidData => {
                ConnectionError::Protocol { server, cause: cause.to_string() }
            }
            Fault::Io(cause) if self.logged_in => ConnectionError::Lost { server, cause },
            Fault::Io(cause) => ConnectionError::Unreachable { server, cause },
            Fault::Protocol(cause) => ConnectionError::Protocol { server, cause },
            Fault::Handshake { cause, remedy } => ConnectionError::Handshake { server, cause, remedy },
            Fault::Tls { cause, remedy, .. } => ConnectionError::Handshake { server, cause, remedy: remedy.into() },
            Fault::Server(report) => {
                let remedy = self.remedy(&report);
                let Report { sqlstate, message, detail, .. } = *report;
                let message = detail.map(|detail| format!("{message}. {detail}")).unwrap_or(message);
                ConnectionError::Server { server, sqlstate, message, remedy }
            }
        }
    }

    /// Goes by the code, and by words that no translation of the server's messages changes.
    fn remedy(&self, report: &Report) -> String {
        let (user, database) = (quote_identifier(&self.user), quote_identifier(&self.database));
        let fixed = match report.sqlstate.as_str() {
            "28000" if report.message.contains("pg_hba.conf") => {
                let database = if self.replication { "replication" } else { &database };
                let line = match self.own_address {
                    Some(ip) => format!("host {database} {user} {ip}/{}", if ip.is_ipv4() { 32 } else { 128 }),
                    None => format!("local {database} {user}"),
                };
                return format!(
                    "add `{line} scram-sha-256` to the server's pg_hba.conf, above any line that rejects it, \
                     then run SELECT pg_reload_conf()"
                );
            }
            "42501" if !self.logged_in && self.replication => {
                return format!("as a superuser, run ALTER ROLE {user} REPLICATION");
            }
            "42501" if !self.logged_in => {
                return format!("as its owner, run GRANT CONNECT ON DATABASE {database} TO {user}");
            }
            "42501" => return format!("grant that privilege to {user}, or connect as a role that has it"),
            "28000" => "name a role that exists and may log in with user=NAME, and meet its line in pg_hba.conf",
            "28P01" => "check the role's name, and its password in ~/.pgpass, PGPASSWORD or the connection string",
            "3D000" => "name an existing database with dbname=NAME; `psql -l` lists them",
            "53300" if self.replication => "raise max_wal_senders on the server, or end another replication client",
            "53300" => "raise the connection limit, or end another session",
            "53400" if self.replication => "raise max_replication_slots on the server, or drop a slot",
            "55006" if self.replication => "stop the slot's other consumer, or use another slot",
            "58P01" if self.replication => "the server no longer has that WAL: read it from an archive",
            "57P01" | "57P02" | "57P03" => "rerun when the server accepts connections again",
            _ => report.hint.as_deref().unwrap_or("see the server's log for more"),
        };
        fixed.into()
    }
}

pub(super) fn quote_identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
