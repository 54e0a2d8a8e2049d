//! The fixed parts of a script, which are written for today's servers, in the words of the major that wrote the WAL.
//!
//! Before 11 there are no procedures, so each becomes a function, and that psql has no `ROW_COUNT`.

use super::syntax::sql;
use crate::base::{Major, V9_5, V9_6};

/// The major that brought a piece of SQL, the piece, and what stands for it before that.
const FORMERLY: [(u8, &str, &str); 19] = [
    (12, "extra_float_digits = 1", "extra_float_digits = 3"),
    (12, "NOT MATERIALIZED ", ""),
    (12, "AS MATERIALIZED", "AS"),
    (12, "SELECT c.*,", "SELECT c.oid, c.*,"),
    (12, "SELECT k.*,", "SELECT k.oid, k.*,"),
    (12, "attgenerated <> ''", "false"),
    (11, "SET LOCAL jit = off;\n", ""),
    (11, "conparentid = 0", "true"),
    (11, "indnkeyatts", "indnatts"),
    (10, "SELECT relispartition", "SELECT false"),
    (
        10,
        "JOIN pg_sequence ON",
        "JOIN (SELECT c.oid, increment::bigint, minimum_value::bigint, maximum_value::bigint, cycle_option = 'YES'
                  FROM information_schema.sequences JOIN pg_namespace n ON nspname = sequence_schema
                      JOIN pg_class c ON (relnamespace, relname) = (n.oid, sequence_name::name)
            ) AS q (seqrelid, seqincrement, seqmin, seqmax, seqcycle) ON",
    ),
    (V9_6, "pg_catalog.num_nulls(%1$s) = 0", "ROW(%1$s) IS NOT NULL"),
    (V9_6, "num_nonnulls(%1$s) >= %4$s", "CASE %4$s WHEN 1 THEN NOT ROW(%1$s) IS NULL ELSE ROW(%1$s) IS NOT NULL END"),
    (V9_6, "current_setting('walrow.triggers_on', true)", "current_setting('walrow.triggers_on')"),
    (V9_6, "SET session_replication_role", "SET walrow.triggers_on = ''; SET session_replication_role"),
    (V9_5, "to_jsonb(", "to_json("),
    (V9_5, " SET row_security = off", ""),
    (V9_5, "oprnamespace::regnamespace", "(SELECT quote_ident(nspname) FROM pg_namespace WHERE oid = oprnamespace)"),
    (V9_5, "collnamespace::regnamespace", "(SELECT quote_ident(nspname) FROM pg_namespace WHERE oid = collnamespace)"),
];

#[derive(Debug, Clone, Copy)]
pub(crate) struct Dialect(pub Major);

impl Dialect {
    pub fn has_procedures(self) -> bool {
        self.0.since(11)
    }

    /// One of our own files, or a part of one.
    pub fn adapt(self, text: &str) -> String {
        let older = FORMERLY.iter().filter(|(since, ..)| !self.0.since(*since));
        let text = older.fold(text.to_owned(), |text, (_, piece, former)| text.replace(piece, former));
        if self.has_procedures() {
            return text;
        }
        let mut parts = text.split("REPLACE PROCEDURE");
        let head = parts.next().unwrap_or_default().to_owned();
        let text =
            parts.fold(head, |text, it| text + "REPLACE FUNCTION" + &it.replacen("LANG", "RETURNS void LANG", 1));
        let line = |line: &str| match line.strip_prefix("CALL ").and_then(|call| call.strip_suffix(";\n")) {
            Some(call) => format!("SELECT {call} \\gset\n"),
            None => line.replace("CALL ", "PERFORM "),
        };
        text.split_inclusive('\n').map(line).collect()
    }

    /// A line of the script that calls one of our routines.
    pub fn call(self, call: impl AsRef<[u8]>) -> Vec<u8> {
        if self.has_procedures() { sql!("CALL pg_temp.", call, ";") } else { sql!("SELECT pg_temp.", call, r" \gset") }
    }

    /// The same within a block of PL/pgSQL.
    pub fn perform(self, call: impl AsRef<[u8]>) -> Vec<u8> {
        sql!(if self.has_procedures() { "CALL" } else { "PERFORM" }, " pg_temp.", call, ";")
    }

    /// What comes between an argument's name and its value.
    pub fn arrow(self) -> &'static str {
        if self.0.since(V9_5) { "=>" } else { ":=" }
    }
}
