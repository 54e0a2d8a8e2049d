//! walrow's own queries, which are written for today's servers, in the words of an older one.

use super::{ConnInfo, Connection, ConnectionError, Replication};
use crate::base::{Cursor, Lsn, Major, Timeline, V9_5, V9_6};

/// The major that brought a piece of SQL, the piece, and what stands for it before that. They apply in order.
const FORMERLY: [(u8, &str, &str); 16] = [
    (11, "SET jit = off;", ""),
    (10, "pg_last_wal_replay_lsn", "pg_last_xlog_replay_location"),
    (10, "pg_current_wal_insert_lsn", "pg_current_xlog_insert_location"),
    (10, "pg_current_wal_flush_lsn", "pg_current_xlog_flush_location"),
    (10, "pg_walfile_name", "pg_xlogfile_name"),
    (10, "redo_lsn", "redo_location"),
    (V9_6, "pg_current_xlog_flush_location", "pg_current_xlog_location"),
    (V9_6, "SET idle_in_transaction_session_timeout = 0;", ""),
    (V9_6, "SET max_parallel_workers_per_gather = 0;", ""),
    (V9_6, "pg_catalog.pg_control_", "pg_control_"),
    (V9_6, "pg_control_system()", "(SELECT '{system}'::bigint AS system_identifier) AS control"),
    (V9_6, "pg_control_checkpoint()", "(SELECT {timeline} AS timeline_id, '{redo}'::pg_lsn AS redo_location) AS c"),
    (V9_6, "(SELECT min_recovery_end_timeline FROM pg_control_recovery())", "0"),
    (V9_6, "(SELECT received_tli FROM pg_stat_get_wal_receiver())", "0"),
    (V9_5, "SET row_security = off;", ""),
    (V9_5, "pg_catalog.row_security_active(t)", "false"),
];

impl Connection {
    pub fn major(&self) -> Major {
        Major::of_version(self.parameter("server_version").unwrap_or_default())
    }

    /// `sql` as this session's server takes it. It must hold no text of a user's. `server` is that server.
    pub fn adapt(&mut self, sql: &str, server: &ConnInfo) -> Result<String, ConnectionError> {
        let major = self.major();
        let older = FORMERLY.iter().filter(|(since, ..)| major.is_supported() && !major.since(*since));
        let sql = older.fold(sql.to_owned(), |sql, (_, piece, former)| sql.replace(piece, former));
        if !sql.contains("{system}") && !sql.contains("{redo}") {
            return Ok(sql);
        }
        let (system, timeline, redo) = match self.control_file()? {
            Some(facts) => facts,
            None => Replication::open(server)?.identify_system().map(|it| (it.id, it.timeline, Lsn(0)))?,
        };
        let sql = sql.replace("{system}", &system.cast_signed().to_string());
        Ok(sql.replace("{timeline}", &timeline.to_string()).replace("{redo}", &redo.to_string()))
    }

    /// The cluster, its timeline and its last redo point. Before 9.6, only a superuser can ask for them in SQL.
    fn control_file(&mut self) -> Result<Option<(u64, Timeline, Lsn)>, ConnectionError> {
        if self.parameter("is_superuser") != Some("on") {
            return Ok(None);
        }
        let ([checkpoint, min_recovery, ..], mut file) = (self.major().offsets().control, Vec::new());
        self.for_each_row(b"SELECT pg_catalog.pg_read_binary_file('global/pg_control')", &[true], |row| {
            // The count of columns and the length come first.
            file = row.get(6..).unwrap_or_default().to_vec();
            std::ops::ControlFlow::Continue(())
        })?;
        let at = |offset| Cursor::at(&file, offset).ok();
        let facts = || {
            let timeline = at(checkpoint + 8)?.u32().ok()?.max(at(min_recovery + 8)?.u32().ok()?);
            Some((at(0)?.u64().ok()?, Timeline(timeline), Lsn(at(checkpoint)?.u64().ok()?)))
        };
        Ok(facts())
    }
}
