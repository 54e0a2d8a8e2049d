//! What a server says of itself to any role.

use crate::base::{Major, Map, Timestamp};
use crate::pgwire::{ConnInfo, Connection, ConnectionError};

/// Pairs of a name and a value. A setting comes twice: as SHOW prints it, and in its base unit.
const QUERY: &str = "
    SELECT name, current_setting(name) FROM pg_settings WHERE name = ANY ('{wal_level, full_page_writes, archive_mode,
        archive_library, wal_keep_size, wal_keep_segments, checkpoint_timeout, max_wal_size}')
    UNION ALL SELECT 'raw ' || name, setting FROM pg_settings
        WHERE name = ANY ('{archive_command, wal_keep_size, wal_keep_segments}')
    UNION ALL SELECT 'database', current_database()::text
    UNION ALL SELECT 'role', quote_ident(current_user)
    UNION ALL SELECT 'standby', pg_is_in_recovery()::text
    UNION ALL SELECT 'now', (extract(epoch FROM now()) * 1000000)::bigint::text
    UNION ALL SELECT 'archived', last_archived_wal FROM pg_stat_archiver
    UNION ALL SELECT 'failing', last_failed_wal FROM pg_stat_archiver
        WHERE last_failed_time > coalesce(last_archived_time, '-infinity')
    UNION ALL SELECT 'service', min(rolname::text) FROM pg_roles
        WHERE rolname IN ('rds_superuser', 'cloudsqlsuperuser', 'azure_pg_admin')
    UNION ALL SELECT 'unlogged', string_agg(format('%I.%I', nspname, relname), ', ' ORDER BY nspname, relname)
        FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE relpersistence = 'u' AND relkind = 'r'";

const MAY_SILENCE_TRIGGERS: &str = "SELECT has_parameter_privilege('session_replication_role', 'SET')";

pub(super) struct Facts {
    pub major: Major,
    pub now: Timestamp,
    /// Whether the role may set `session_replication_role`.
    pub may_silence_triggers: bool,
    values: Map<String, String>,
}

impl Facts {
    pub fn fetch(server: &ConnInfo) -> Result<Self, ConnectionError> {
        let mut connection = Connection::open(server)?;
        connection.query("SET search_path = pg_catalog")?;
        if !matches!(connection.parameter("server_encoding"), Some("SQL_ASCII" | "MULE_INTERNAL")) {
            connection.query("SET client_encoding = UTF8")?;
        }
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).replace(char::is_control, "?");
        let rows = connection.query(QUERY)?;
        let values = Map::from_iter(rows.iter().filter_map(|row| match row.as_slice() {
            [Some(name), Some(value)] => Some((text(name), text(value))),
            _ => None,
        }));
        let major = connection.major();
        let may_silence_triggers = connection.parameter("is_superuser") == Some("on")
            || major.since(15) && connection.value(MAY_SILENCE_TRIGGERS)?.as_deref() == Some("t");
        let now = Timestamp::from_unix_micros(values.get("now").and_then(|now| now.parse().ok()).unwrap_or_default());
        Ok(Self { major, now, may_silence_triggers, values })
    }

    /// A value by its name in [`QUERY`]. It is empty if the server has none.
    pub fn get(&self, name: &str) -> &str {
        self.values.get(name).map_or("", String::as_str)
    }

    pub fn is_standby(&self) -> bool {
        self.get("standby") == "true"
    }
}
