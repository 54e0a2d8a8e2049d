//! Out-of-line values from the server's TOAST tables, for `--fill-unchanged`.
//!
//! A value never changes, and its id is not given to another while it is there. So chunks with the id and the size that a
//! row points to, in that same TOAST table, are that very value, whatever has become of the row since.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use super::scope::Scope;
use crate::catalog::{Class, Seed};
use crate::output::Warnings;
use crate::pgwire::{ConnInfo, Connection, ConnectionError};
use crate::tuple::ToastPointer;

/// How long a server that cannot be asked is left alone.
const RESPITE: Duration = Duration::from_secs(5);
/// A DataRow's count of columns, and the first one's length.
const ROW_HEADER: usize = 6;

pub(super) struct ServerValues {
    server: Option<ConnInfo>,
    /// Answers with a row if the session is in the database that is decoded.
    identity_check: String,
    connection: Option<Connection>,
    next_attempt: Instant,
    warnings: Warnings,
}

impl ServerValues {
    pub fn new(scope: &Scope<'_>, seed: &Seed) -> Self {
        let server = scope.options.server.as_ref().map(|it| it.with_database(scope.options.database.as_deref()));
        // A statement that rewrites a table holds its lock for long, and leaves none of its values.
        let identity_check = format!(
            "SET search_path = pg_catalog; SET lock_timeout = '2s'; SELECT 1 FROM pg_database, pg_control_system() \
             WHERE datname = current_database() AND oid = {} AND system_identifier = '{}'",
            seed.database,
            seed.system_id.cast_signed()
        );
        let (next_attempt, warnings) = (Instant::now(), scope.request.warnings.clone());
        Self { server, identity_check, connection: None, next_attempt, warnings }
    }

    /// Appends the joined chunks. False, with nothing appended, if the server does not give them.
    pub fn value(&mut self, toast: &Class, pointer: ToastPointer, out: &mut Vec<u8>) -> bool {
        let start = out.len();
        let asked = self.ask(toast, pointer, out);
        if let Err(error) = &asked {
            self.note(error);
        }
        let is_whole = asked.is_ok() && out.len() - start == pointer.stored_size;
        out.truncate(if is_whole { out.len() } else { start });
        is_whole
    }

    fn ask(&mut self, toast: &Class, pointer: ToastPointer, out: &mut Vec<u8>) -> Result<(), ConnectionError> {
        let Some(server) = self.server.as_ref().filter(|_| Instant::now() >= self.next_attempt) else { return Ok(()) };
        if self.connection.is_none() {
            let mut connection = Connection::open(server)?;
            let check = connection.adapt(&self.identity_check, server)?;
            if connection.value(&check)?.is_none() {
                self.warnings.add("--fill-unchanged does not ask the server, which has another database".into());
                self.server = None;
                return Ok(());
            }
            self.connection = Some(connection);
        }
        let name = toast.relname.to_string().replace('"', "\"\"");
        let sql = format!(
            "SELECT chunk_data FROM pg_toast.\"{name}\" WHERE chunk_id = '{}' AND tableoid = '{}' ORDER BY chunk_seq",
            pointer.value, toast.oid
        );
        let mut take = |body: &[u8]| {
            out.extend_from_slice(body.get(ROW_HEADER..).unwrap_or_default());
            ControlFlow::Continue(())
        };
        self.connection
            .iter_mut()
            .try_for_each(|connection| connection.for_each_row(sql.as_bytes(), &[true], &mut take))
    }

    fn note(&mut self, error: &ConnectionError) {
        let why = match error.sqlstate() {
            // The table has been dropped.
            Some("42P01") => return,
            Some("42501") => "the role may not read TOAST tables; grant it pg_read_all_data".into(),
            _ => error.to_string(),
        };
        self.warnings.add(format!("--fill-unchanged leaves values unchanged that the server may have: {why}"));
        (self.connection, self.next_attempt) = (None, Instant::now() + RESPITE);
    }
}
