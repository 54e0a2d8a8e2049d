//! The session on the target, and how its errors are told.

use std::sync::Arc;

use super::change::Origin;
use crate::format::sql::TRIGGERS;
use crate::format::sql::syntax::{SETTINGS, sql};
use crate::pgwire::{ConnInfo, Connection, ConnectionError, TextRow};
use crate::run::{Error, Notice, Observer};
use crate::sink::Opening;

/// With `row_security` off, a policy that would hide a row is an error instead. A commit has to be on disk before the
/// state is saved.
const SESSION: &str = "
    SET row_security = off; SET lc_monetary = 'C'; SET jit = off; SET statement_timeout = 0; SET client_min_messages = error;
    SET idle_in_transaction_session_timeout = 0; SET default_transaction_isolation = 'read committed';
    SELECT pg_catalog.set_config(name, CASE name WHEN 'synchronous_commit' THEN 'local' ELSE '0' END, false)
    FROM pg_catalog.pg_settings
    WHERE name IN ('transaction_timeout', 'idle_session_timeout') OR name = 'synchronous_commit' AND setting = 'off';";
/// It is the same on two connections only if they are to one database of one running server.
const WHERE_AM_I: &str = "SELECT pg_catalog.concat_ws(' ', pg_catalog.current_database(), system_identifier,
    extract(epoch FROM pg_catalog.pg_postmaster_start_time())) FROM pg_catalog.pg_control_system()";
const INSUFFICIENT_PRIVILEGE: &str = "42501";

pub(super) struct Target {
    pub connection: Connection,
    /// Whether the role may switch triggers and foreign keys off.
    pub is_replica_role: bool,
    observer: Option<Arc<dyn Observer>>,
}

/// Why something was not applied.
pub(super) enum Failure {
    /// With the statement, unless that only had rows.
    Server(ConnectionError, Vec<u8>),
    /// The cause and the remedy.
    Unfit(String, &'static str),
    Other(Error),
}

pub(super) type Applied<T = ()> = Result<T, Failure>;

impl From<ConnectionError> for Failure {
    fn from(error: ConnectionError) -> Self {
        Self::Server(error, Vec::new())
    }
}

pub(super) fn unusable(source: ConnectionError) -> Error {
    Error::Target { source }
}

impl Failure {
    pub fn sqlstate(&self) -> &str {
        if let Self::Server(error, _) = self { error.sqlstate().unwrap_or_default() } else { "" }
    }

    /// Whether the server has refused it, and would again.
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Server(error, _) if error.sqlstate().is_some() && !error.is_passing())
    }

    /// `remedy` is for a refusal by the server.
    pub fn into_error(self, origin: Origin, what: &str, remedy: &str) -> Error {
        let is_refusal = self.is_refusal();
        let (cause, remedy) = match self {
            Self::Other(error) => return error,
            Self::Unfit(cause, own) => (cause, if own.is_empty() { remedy } else { own }),
            Self::Server(ConnectionError::Server { message, sqlstate, .. }, statement) if is_refusal => {
                let statement = String::from_utf8_lossy(&statement);
                let statement = if statement.is_empty() { String::new() } else { format!(", in: {statement:.500}") };
                (format!("{message} (SQLSTATE {sqlstate}){statement}"), remedy)
            }
            Self::Server(error, _) => return unusable(error),
        };
        let what = match origin.xid.is_normal() {
            true => format!("{what}, in transaction {}", origin.xid),
            false => what.to_owned(),
        };
        Error::Refused { lsn: origin.commit, what, cause, remedy: remedy.into(), is_worth_retrying: false }
    }
}

impl Target {
    pub fn open(server: &ConnInfo, opening: &Opening<'_>) -> Result<Self, Error> {
        let mut connection = Connection::open(server).map_err(unusable)?;
        let source = opening.options.server.as_ref().map(|it| it.with_database(opening.options.database.as_deref()));
        let source = source
            .filter(|_| opening.mark.is_none())
            .and_then(|it| Connection::open(&it).ok()?.value(WHERE_AM_I).ok()?);
        if source.is_some() && connection.value(WHERE_AM_I).ok().flatten() == source {
            return Err(Error::Usage("--sink names the database that is followed; name another".into()));
        }
        let procedures = TRIGGERS.replacen("SET session_replication_role = 'replica';", "", 1);
        connection
            .query(&[SESSION, SETTINGS, &procedures, include_str!("procedures.sql")].concat())
            .map_err(unusable)?;
        let is_replica_role = match connection.query("SET session_replication_role = 'replica'") {
            Err(error) if error.sqlstate() == Some(INSUFFICIENT_PRIVILEGE) => false,
            set => set.map(|_| true).map_err(unusable)?,
        };
        Ok(Self { connection, is_replica_role, observer: opening.waiting.observer.clone() })
    }

    pub fn major(&self) -> crate::base::Major {
        self.connection.major()
    }

    pub fn warn(&self, text: String) {
        self.observer.iter().for_each(|observer| observer.notice(&Notice::Warning(text.clone())));
    }

    pub fn ask(&mut self, sql: &[u8]) -> Applied<Vec<TextRow>> {
        self.connection.script(sql).map_err(|error| Failure::Server(error, sql.to_vec()))
    }

    pub fn run(&mut self, sql: &[u8]) -> Applied {
        self.ask(sql).map(drop)
    }

    /// Whether an expression is true.
    pub fn holds(&mut self, test: &[u8]) -> Applied<bool> {
        Ok(!self.ask(&sql!("SELECT WHERE ", test))?.is_empty())
    }

    /// Takes back what `work` did if that fails, unless the session is lost.
    pub fn tentatively<T>(&mut self, work: impl FnOnce(&mut Self) -> Applied<T>) -> Applied<T> {
        self.run(b"SAVEPOINT attempt")?;
        match work(self) {
            Ok(done) => self.run(b"RELEASE attempt").map(|()| done),
            Err(failure) => {
                _ = self.run(b"ROLLBACK TO attempt; RELEASE attempt");
                Err(failure)
            }
        }
    }

    /// Runs statements that may be refused, and returns the server's words if they are.
    pub fn attempt(&mut self, sql: &[u8]) -> Applied<Option<String>> {
        // A lack of room or of locks, or a fault of the server's, says nothing about the statement.
        let is_final = |failure: &Failure| {
            failure.is_refusal() && !["53", "57", "58", "XX"].iter().any(|it| failure.sqlstate().starts_with(it))
        };
        match self.tentatively(|target| target.run(sql)) {
            Err(ref failure @ Failure::Server(ConnectionError::Server { ref message, .. }, _)) if is_final(failure) => {
                Ok(Some(message.clone()))
            }
            ran => ran.map(|()| None),
        }
    }

    /// The same for what the rows do not depend on. A refusal is a warning that the target goes without `what`.
    pub fn try_to_make(&mut self, what: impl std::fmt::Display, sql: &[u8]) -> Applied {
        self.attempt(sql)?.into_iter().for_each(|why| self.warn(format!("the target goes without {what}: {why}")));
        Ok(())
    }
}
