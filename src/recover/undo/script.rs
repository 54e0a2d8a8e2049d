//! The script around the statements: what it says of itself, what it sets up, and how it checks each step and the end.

use std::io::{self, Write};

use super::UndoOptions;
use super::record::Commit;
use super::schedule::{Run, Shape, Verb};
use super::statement::{Statement, dollar_quoted, join, quoted, sql};
use super::target::Target;
use crate::base::Map;
use crate::engine::Report;
use crate::format::sql::syntax::preamble;
use crate::recover::local_time;
use crate::types::Session;

/// Staging costs about as much as this many statements that each find their row by its key.
const WORTH_STAGING: u64 = 16;
/// `MaxHeapAttributeNumber`, which a staging table has to stay under.
const MAX_COLUMNS: usize = 1600;

pub(super) struct Script<'a, W> {
    options: &'a UndoOptions,
    targets: &'a [Target],
    /// Each shape's staging table is used again, since every table holds locks until COMMIT.
    staging: Map<Shape, String>,
    staged_rows: u64,
    out: W,
}

impl<'a, W: Write> Script<'a, W> {
    pub fn new(options: &'a UndoOptions, targets: &'a [Target], out: W) -> Self {
        Self { options, targets, staging: Map::default(), staged_rows: 0, out }
    }

    fn line(&mut self, text: impl AsRef<[u8]>) -> io::Result<()> {
        self.out.write_all(text.as_ref()).and_then(|()| self.out.write_all(b"\n"))
    }

    /// A message may hold a name with a line break, and text that the script's encoding lacks.
    fn comment(&mut self, label: &str, text: &str) -> io::Result<()> {
        let safe = |char: char| if char == ' ' || char.is_ascii_graphic() { char } else { '?' };
        self.line(format!("-- {label}: {}", text.chars().map(safe).collect::<String>()))
    }

    pub fn begin(&mut self, session: &Session, report: &Report, notes: &[String]) -> io::Result<()> {
        self.line(
            "-- Written by walrow undo. Read it, then run it with psql -X -f. It is one transaction, which will:",
        )?;
        for Target { name, counts, .. } in self.targets {
            let verbs = [("delete", "from"), ("restore", "in"), ("put back", "into")].into_iter().zip(counts);
            for ((verb, preposition), count) in verbs.filter(|(_, count)| **count > 0) {
                let rows = if *count == 1 { "row" } else { "rows" };
                self.line(sql!(format!("--   {verb} {count} {rows} {preposition} "), name))?;
            }
        }
        report.losses.iter().try_for_each(|loss| self.comment("INCOMPLETE", &loss.to_string()))?;
        notes.iter().try_for_each(|note| self.comment("Note", note))?;
        self.line("")?;
        preamble(session).try_for_each(|line| self.line(line))?;
        self.line(include_str!("sql/begin.sql"))?;
        if self.options.skip_conflicts {
            self.line(include_str!("sql/skip.sql"))?;
        }
        if self.options.keep_triggers {
            self.line(include_str!("sql/keep_triggers.sql"))?;
        } else {
            let row = |Target { regclass, columns, counts: [inserted, _, deleted], .. }: &Target| {
                let updated = columns.iter().filter(|column| column.was_changed);
                let updated = join(updated.map(|column| quoted(&column.attribute.attname)), ", ");
                let others = format!("::regclass, {}, {}, ARRAY[", *deleted > 0, *inserted > 0);
                sql!("\n    (", regclass, others, updated, "]::name[])")
            };
            let rows = join(self.targets.iter().map(row), ",");
            let create = "CREATE TEMP TABLE walrow_tables (rel, inserts, deletes, updates) ON COMMIT DROP AS VALUES";
            self.line(sql!(create, rows, ";\n"))?;
            self.line(include_str!("sql/triggers_off.sql"))?;
            if self.options.skip_conflicts {
                self.line(include_str!("sql/attempt.sql"))?;
            }
        }
        self.line("-- ========== The changes, newest first ==========")
    }

    pub fn transaction(&mut self, Commit { xid, time, lsn }: &Commit) -> io::Result<()> {
        writeln!(self.out, "\n-- Transaction {xid}, committed {} at LSN {lsn}", local_time(*time))
    }

    pub fn run(&mut self, shape: &Shape, run: &Run) -> io::Result<()> {
        let UndoOptions { skip_conflicts, keep_triggers, .. } = *self.options;
        let statement = Statement { target: &self.targets[shape.target], shape };
        let scans = shape.verb != Verb::Insert && statement.target.key.is_empty();
        let is_few = run.count < if scans { 2 } else { WORTH_STAGING };
        let can_stage = (1..MAX_COLUMNS).contains(&(shape.matched.len() + shape.restored.len()));
        // With triggers on, only the end shows what is a conflict, and by then a run could not be split.
        if is_few || !can_stage || skip_conflicts && keep_triggers {
            return lines(run).try_for_each(|line| {
                let (text, what) = statement.for_line(line);
                self.step(statement, &text, 1, &what)
            });
        }
        self.line("")?;
        if shape.verb == Verb::Insert && !skip_conflicts && !keep_triggers {
            self.line(sql!("COPY ", statement.copy_target(), " FROM stdin;"))?;
            lines(run).try_for_each(|line| self.line(&line[1..]))?;
            return self.line(r"\.");
        }
        let (staging, what) = (self.stage(statement, run)?, quoted(&statement.target.name));
        let can_collide = shape.is_ordered(statement.target) || shape.verb == Verb::Insert;
        if skip_conflicts {
            let block = row_by_row(statement, &staging, "skip(", can_collide);
            self.line(sql!(block, ";"))
        } else if shape.is_ordered(statement.target) || statement.moves() {
            let block = row_by_row(statement, &staging, "expect(1, 0, ", false);
            if keep_triggers { self.step(statement, &block, run.count, &what) } else { self.line(sql!(block, ";")) }
        } else {
            self.step(statement, &statement.for_all(&staging), run.count, &what)
        }
    }

    /// Runs a statement that has to change so many rows.
    fn step(&mut self, statement: Statement<'_>, text: &[u8], rows: u64, what: &[u8]) -> io::Result<()> {
        let is_insert = statement.shape.verb == Verb::Insert;
        self.line(if self.options.keep_triggers {
            let table = if is_insert { sql!("NULL") } else { statement.target.regclass.clone() };
            sql!("CALL pg_temp.attempt(", dollar_quoted(text), format!(", {rows}, "), what, ", ", table, ");")
        } else if self.options.skip_conflicts {
            sql!("CALL pg_temp.attempt(", dollar_quoted(text), ", ", what, ");")
        } else if is_insert {
            sql!(text, ";")
        } else {
            sql!(text, format!(";\nCALL pg_temp.expect({rows}, :ROW_COUNT, "), what, ");")
        })
    }

    /// Copies a run into a temporary table, and returns what to select its rows from.
    fn stage(&mut self, statement: Statement<'_>, run: &Run) -> io::Result<Vec<u8>> {
        let known = self.staging.get(statement.shape).cloned();
        let name = known.clone().unwrap_or_else(|| format!("pg_temp.walrow_rows{}", self.staging.len() + 1));
        match known {
            None => self.line(sql!(statement.create_staging(&name), ";"))?,
            Some(_) if self.options.keep_triggers => self.line(format!("CALL pg_temp.empty('{name}');"))?,
            Some(_) => self.line(format!("TRUNCATE {name};"))?,
        }
        self.line(format!("COPY {name} FROM stdin;"))?;
        let first = self.staged_rows + 1;
        for line in lines(run) {
            self.staged_rows += 1;
            self.out.write_all(itoa::Buffer::new().format(self.staged_rows).as_bytes())?;
            self.line(line)?;
        }
        self.line(format!("\\.\nANALYZE {name};"))?;
        // The rows of a step that had to wait are still there.
        let rows = format!("(SELECT * FROM {name} WHERE n BETWEEN {first} AND {})", self.staged_rows);
        let rows = if self.options.keep_triggers { rows } else { name.clone() };
        self.staging.insert(statement.shape.clone(), name);
        Ok(rows.into_bytes())
    }

    pub fn end(mut self) -> io::Result<()> {
        self.line("\n-- ========== The end of the changes ==========\n")?;
        if self.options.keep_triggers {
            self.line(format!("CALL pg_temp.finish(skips => {});", self.options.skip_conflicts))?;
        } else {
            self.line(include_str!("sql/check.sql"))?;
        }
        if self.options.skip_conflicts {
            self.line(r"SELECT current_setting('walrow.skipped') AS skipped \gset")?;
        }
        self.line("COMMIT;")?;
        let skipped = if self.options.skip_conflicts { " Rows skipped: :skipped" } else { "" };
        self.line(format!(r"\echo The undo is committed.{skipped}"))?;
        self.out.flush()
    }
}

fn lines(run: &Run) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    memchr::memchr_iter(b'\n', &run.lines).map(move |end| &run.lines[std::mem::replace(&mut start, end + 1)..end])
}

/// A block that finds all the rows at once, and then changes them in order. `missing` begins the call for one that is
/// not there.
fn row_by_row(statement: Statement<'_>, staging: &[u8], missing: &str, skips_collisions: bool) -> Vec<u8> {
    let what = statement.name_of_record();
    let mut body = sql!(statement.for_record(), ";\n  IF NOT FOUND THEN CALL pg_temp.", missing, what, "); END IF;");
    if skips_collisions {
        let handler = "\n  EXCEPTION WHEN unique_violation OR exclusion_violation THEN CALL pg_temp.skip(";
        body = sql!("BEGIN ", body, handler, what, ", SQLERRM); END;");
    }
    let head = "\n#variable_conflict use_variable\nDECLARE r record;\nBEGIN FOR r IN ";
    sql!(
        "DO ",
        dollar_quoted(&sql!(head, statement.matches(staging), "\n  ORDER BY s.n\nLOOP\n  ", body, "\nEND LOOP; END "))
    )
}
