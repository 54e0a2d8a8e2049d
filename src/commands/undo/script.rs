//! The script around its steps: what it says of itself, what it sets up, and what it checks at the end.
//!
//! The procedures in sql/ pin `search_path` for themselves. The steps run under the session's own, as the user's checks
//! and triggers expect.

use std::io::{self, Write};

use super::dropped::Remade;
use super::{Tally, Target, UndoOptions};
use crate::format::sql::syntax::{PIN_MONEY, comment, join, preamble, quoted, sql};
use crate::format::sql::{Dialect, TRIGGERS};
use crate::run::Loss;
use crate::types::Session;

pub(super) struct Script<'a> {
    pub options: &'a UndoOptions,
    pub session: &'a Session,
    pub targets: &'a [Target],
    pub remade: &'a [Remade],
    pub tallies: &'a [Tally],
    /// Whether the selection may leave out a part of a transaction.
    pub is_partial: bool,
}

fn line(text: impl AsRef<[u8]>, out: &mut dyn Write) -> io::Result<()> {
    out.write_all(text.as_ref()).and_then(|()| out.write_all(b"\n"))
}

/// In quotes, with all that psql could read in another way as octal escapes.
fn psql_argument(bytes: &[u8]) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/._- ".contains(&byte);
    let escaped = bytes.iter().map(|&it| if is_plain(it) { char::from(it).into() } else { format!("\\{it:03o}") });
    format!("'{}'", escaped.collect::<String>())
}

impl Script<'_> {
    fn rows(&self) -> u64 {
        self.tallies.iter().map(|tally| tally.deleted + tally.updated + tally.inserted).sum()
    }

    pub fn summary(&self, losses: &[Loss], notes: &[String], out: &mut dyn Write) -> io::Result<()> {
        let heading =
            "-- Written by walrow undo. Read it, then run it with psql -X -f. It is one transaction, which will:";
        line(heading, out)?;
        self.remade.iter().try_for_each(|it| line(sql!("--   make table ", it.definition.name, " again"), out))?;
        for (target, &Tally { deleted, updated, inserted, .. }) in self.targets.iter().zip(self.tallies) {
            let verbs = [("delete", deleted, "from"), ("restore", updated, "in"), ("put back", inserted, "into")];
            for (verb, count, preposition) in verbs.into_iter().filter(|(_, count, _)| *count > 0) {
                let rows = if count == 1 { "row" } else { "rows" };
                line(sql!(format!("--   {verb} {count} {rows} {preposition} "), target.table.name), out)?;
            }
        }
        if self.rows() == 0 && self.remade.is_empty() {
            line("--   change nothing, since the selected changes leave every row as it was", out)?;
        }
        losses.iter().try_for_each(|loss| line(comment("INCOMPLETE", &loss.to_string()), out))?;
        notes.iter().try_for_each(|note| line(comment("Note", note), out))?;
        line("", out)
    }

    pub fn begin(&self, out: &mut dyn Write) -> io::Result<()> {
        let UndoOptions { skip_conflicts, keep_triggers, .. } = *self.options;
        preamble(self.session).try_for_each(|text| line(text, out))?;
        let dialect = Dialect(self.session.major());
        let arrow = dialect.arrow();
        line(dialect.adapt(include_str!("sql/begin.sql")), out)?;
        line(dialect.call(sql!("expect_database(", quoted(&self.session.database_name), ")")), out)?;
        if self.targets.iter().any(|target| target.table.has_money()) {
            line(PIN_MONEY, out)?;
        }
        self.remade.iter().try_for_each(|it| line(sql!("\n", it.definition.before), out))?;
        let add_table = |(Target { table, .. }, tally): (&Target, &Tally)| {
            let updated =
                join(tally.updated_columns.iter().map(|&at| quoted(&table.columns[at].attribute.attname)), ", ");
            let others = format!(", inserts {arrow} {}, deletes {arrow} {}", tally.inserted > 0, tally.deleted > 0);
            dialect.call(sql!(
                "add_table(",
                table.regclass,
                others,
                ", updates ",
                arrow,
                " ARRAY[",
                updated,
                "]::name[])"
            ))
        };
        self.targets.iter().zip(self.tallies).try_for_each(|table| line(add_table(table), out))?;
        let parts = [
            ("", true),
            (include_str!("sql/run.sql"), keep_triggers || !dialect.has_procedures()),
            (include_str!("sql/skip.sql"), skip_conflicts),
            (include_str!("sql/attempt.sql"), skip_conflicts && !keep_triggers),
            (include_str!("sql/keep_triggers.sql"), keep_triggers),
            (TRIGGERS, !keep_triggers),
            (include_str!("sql/triggers_off.sql"), !keep_triggers),
            (include_str!("sql/foreign_keys.sql"), true),
            (include_str!("sql/not_valid.sql"), true),
        ];
        parts
            .into_iter()
            .filter(|(_, is_needed)| *is_needed)
            .try_for_each(|(text, _)| line(dialect.adapt(text), out))?;
        line(dialect.call(format!("note_foreign_keys(keeps_triggers {arrow} {keep_triggers})")), out)?;
        line(dialect.call(format!("lift_not_valid(keeps_triggers {arrow} {keep_triggers})")), out)?;
        line("\n-- ========== The changes, newest first ==========", out)
    }

    pub fn end(&self, out: &mut dyn Write) -> io::Result<()> {
        let UndoOptions { skip_conflicts, keep_triggers, .. } = *self.options;
        line("\n-- ========== The end of the changes ==========\n", out)?;
        let dialect = Dialect(self.session.major());
        let arrow = dialect.arrow();
        if keep_triggers {
            line(dialect.call(format!("finish(skips {arrow} {skip_conflicts})")), out)?;
            line("SET CONSTRAINTS ALL IMMEDIATE;", out)?;
        }
        line(dialect.call("restore_not_valid()"), out)?;
        line(dialect.call(format!("check_foreign_keys(is_partial {arrow} {})", self.is_partial)), out)?;
        if !keep_triggers {
            line(sql!(dialect.call("triggers_on()"), "\n"), out)?;
            line(dialect.adapt(include_str!("sql/deferrable.sql")), out)?;
        }
        let definitions = || self.remade.iter().map(|it| &it.definition);
        definitions().try_for_each(|it| out.write_all(&it.after))?;
        definitions().flat_map(|it| &it.foreign_keys).try_for_each(|key| out.write_all(&key.statement))?;
        line(dialect.adapt(include_str!("sql/sequences.sql")), out)?;
        if let Some(path) = &self.options.conflicts {
            let copy = r"COPY pg_temp.walrow_conflicts TO STDOUT (FORMAT csv, HEADER) \g ";
            line(sql!(copy, psql_argument(path.as_os_str().as_encoded_bytes())), out)?;
        }
        let rows = self.rows();
        let counts = if skip_conflicts {
            let skipped = "pg_catalog.current_setting('walrow.skipped')::bigint";
            writeln!(out, r"SELECT {rows} - {skipped} AS changed, {skipped} AS skipped \gset")?;
            ":changed. Rows skipped: :skipped".to_owned()
        } else {
            rows.to_string()
        };
        writeln!(out, "COMMIT;\n\\echo The undo is committed. Rows changed: {counts}")
    }
}
