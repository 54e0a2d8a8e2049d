//! The middle of the script: a step for each run, and the check that it found its rows.

use std::io::{self, Write};

use super::schedule::{Run, Shape, Verb};
use super::statement::{RowStatement, Statement};
use super::{Commit, Target, UndoOptions};
use crate::base::Map;
use crate::commands::operation::local_time;
use crate::format::sql::Dialect;
use crate::format::sql::syntax::{dollar_quoted, quoted, sql};

/// Staging costs about as much as this many statements that each find their row by its key.
const WORTH_STAGING: u64 = 16;

/// What the steps do to one table.
#[derive(Clone, Default)]
pub(super) struct Tally {
    pub deleted: u64,
    pub updated: u64,
    pub inserted: u64,
    pub updated_columns: std::collections::BTreeSet<usize>,
}

pub(super) struct Steps<'a, W> {
    options: &'a UndoOptions,
    targets: &'a [Target],
    dialect: Dialect,
    /// By target.
    pub tallies: Vec<Tally>,
    /// The staging tables, by their columns. Runs share them, since every table holds locks until COMMIT.
    staging: Map<Vec<u8>, String>,
    staged_rows: u64,
    transaction: Option<Commit>,
    out: W,
}

impl<'a, W: Write> Steps<'a, W> {
    pub fn new(options: &'a UndoOptions, targets: &'a [Target], dialect: Dialect, out: W) -> Self {
        let tallies = vec![Tally::default(); targets.len()];
        Self { options, targets, dialect, tallies, staging: Map::default(), staged_rows: 0, transaction: None, out }
    }

    fn line(&mut self, text: impl AsRef<[u8]>) -> io::Result<()> {
        self.out.write_all(text.as_ref()).and_then(|()| self.out.write_all(b"\n"))
    }

    /// Says whose changes the next steps reverse.
    pub fn transaction(&mut self, commit: Commit) -> io::Result<()> {
        if self.transaction.replace(commit) == Some(commit) {
            return Ok(());
        }
        let Commit { xid, time, lsn } = commit;
        writeln!(self.out, "\n-- Transaction {xid}, committed {} at LSN {lsn}", local_time(time))
    }

    pub fn run(&mut self, shape: &Shape, run: &Run) -> io::Result<()> {
        let UndoOptions { skip_conflicts, keep_triggers, .. } = *self.options;
        let (target, tally) = (&self.targets[shape.target], &mut self.tallies[shape.target]);
        match shape.verb {
            Verb::Delete => tally.deleted += run.count,
            Verb::Insert => tally.inserted += run.count,
            Verb::Update => {
                tally.updated += run.count;
                tally.updated_columns.extend(&shape.restored);
            }
        }
        let (plain, is_insert) =
            (Statement { target, shape, merges: false, dialect: self.dialect }, shape.verb == Verb::Insert);
        let statement = Statement { merges: self.options.merge && plain.can_merge(), ..plain };
        let is_many = statement.merges || run.count >= if is_insert || plain.has_index() { WORTH_STAGING } else { 2 };
        // COPY refuses a table whose policies apply.
        let can_copy = is_insert && !shape.restored.is_empty() && !target.has_row_security;
        if is_many && can_copy && !skip_conflicts && !keep_triggers {
            self.line(sql!("\nCOPY ", target.table.with_columns(&shape.restored), " FROM stdin;"))?;
            run.rows().try_for_each(|row| self.copy_row(row))?;
            return self.line(r"\.");
        }
        match statement.staging_columns().filter(|_| is_many && !(keep_triggers && statement.replaces())) {
            Some(columns) => self.staged(statement, columns, run),
            None => {
                run.rows().try_for_each(|row| self.one_row(plain, plain.for_row(row, self.options.conflicts.is_some())))
            }
        }
    }

    fn copy_row(&mut self, row: &[u8]) -> io::Result<()> {
        self.line(row.strip_suffix(b"\t").unwrap_or(row))
    }

    fn one_row(&mut self, statement: Statement<'_>, row: RowStatement) -> io::Result<()> {
        let RowStatement { text, name, is_rewritten, sides } = row;
        if self.options.keep_triggers {
            self.attempt(statement, &text, &sql!("SELECT ", name, ", ", is_rewritten, sides), "")
        } else if self.options.skip_conflicts {
            self.line(self.dialect.call(sql!("attempt(", dollar_quoted(&text), ", ", name, sides, ")")))
        } else if statement.shape.verb == Verb::Insert {
            self.line(sql!(text, ";"))
        } else {
            self.expect(&text, 1, &name)
        }
    }

    /// A statement, and the check that it changed so many rows.
    fn expect(&mut self, text: &[u8], count: u64, what: &[u8]) -> io::Result<()> {
        let check = |hit: &[u8]| self.dialect.call(sql!(format!("expect({count}, "), hit, ", ", what, ")"));
        self.line(match self.dialect.has_procedures() {
            true => sql!(text, ";\n", check(b":ROW_COUNT")),
            false => check(&sql!("pg_temp.run(", dollar_quoted(text), ")")),
        })
    }

    /// A step for sql/keep_triggers.sql.
    fn attempt(&mut self, statement: Statement<'_>, text: &[u8], probe: &[u8], staged: &str) -> io::Result<()> {
        let table = if statement.shape.verb == Verb::Insert { &b"NULL"[..] } else { &statement.target.table.regclass };
        let (text, probe) = (dollar_quoted(text), dollar_quoted(probe));
        self.line(self.dialect.call(sql!("attempt(", text, ", ", table, ",\n  ", probe, staged, ")")))
    }

    fn staged(&mut self, statement: Statement<'_>, columns: Vec<u8>, run: &Run) -> io::Result<()> {
        let first = self.staged_rows + 1;
        let (staging, Statement { target, shape, merges, .. }) = (self.stage(columns, run)?, statement);
        let sides = if self.options.conflicts.is_some() { statement.sides_of_record() } else { sql!("NULL::text[]") };
        if merges && shape.restored.len() > 1 {
            let what = sql!("'only part of ' || ", statement.name_of_record(), " || ' goes back'");
            let report = self.dialect.perform(sql!("report(", what, ", 'changed since: ' || r.kept, ", sides, ")"));
            self.line(for_each(&statement.partly_mergeable(&staging, first), &report))?;
        }
        if self.options.keep_triggers {
            let (name, is_rewritten) = (statement.name_of_record(), statement.is_record_rewritten());
            let probe = sql!("SELECT ", name, ", ", is_rewritten, ", ", sides, " FROM staged AS r");
            let rows = format!(", '{staging}', {first}, {}", self.staged_rows);
            self.attempt(statement, &statement.for_all(b"staged"), &probe, &rows)
        } else if self.options.skip_conflicts {
            let can_collide = shape.is_ordered(target) || shape.verb == Verb::Insert;
            self.line(row_by_row(self.dialect, statement, &staging, Some(&sides), can_collide))
        } else if shape.is_ordered(target) || statement.replaces() {
            self.line(row_by_row(self.dialect, statement, &staging, None, false))
        } else {
            self.expect(&statement.for_all(staging.as_bytes()), run.count, &quoted(&target.table.name))
        }
    }

    /// Copies a run into a temporary table, and returns its name.
    fn stage(&mut self, columns: Vec<u8>, run: &Run) -> io::Result<String> {
        let known = self.staging.get(&columns).cloned();
        let name = known.clone().unwrap_or_else(|| format!("pg_temp.walrow_rows{}", self.staging.len() + 1));
        // With triggers on, the rows of a step that has to wait stay, and are looked up by their numbers.
        self.line(match (known, self.options.keep_triggers) {
            (None, keeps) => {
                let n = if keeps { "n bigint PRIMARY KEY, " } else { "n bigint, " };
                sql!("\nCREATE TEMP TABLE ", name, " (", n, columns, ") ON COMMIT DROP;")
            }
            (Some(_), true) => sql!("\n", self.dialect.call(sql!("empty('", name, "')"))),
            (Some(_), false) => sql!("\nTRUNCATE ", name, ";"),
        })?;
        self.line(format!("COPY {name} FROM stdin;"))?;
        for row in run.rows() {
            self.staged_rows += 1;
            self.out.write_all(itoa::Buffer::new().format(self.staged_rows).as_bytes())?;
            self.out.write_all(b"\t")?;
            self.copy_row(row)?;
        }
        self.line(format!("\\.\nANALYZE {name};"))?;
        self.staging.insert(columns, name.clone());
        Ok(name)
    }
}

/// A block that finds all the rows at once, and then changes them in order. With `sides`, one that is not there is skipped.
fn row_by_row(
    dialect: Dialect,
    statement: Statement<'_>,
    staging: &str,
    sides: Option<&[u8]>,
    skips_collisions: bool,
) -> Vec<u8> {
    let what = statement.name_of_record();
    let skip = |why: &str| {
        dialect.perform(sql!("skip(", what, why, ", sides ", dialect.arrow(), " ", sides.unwrap_or_default(), ")"))
    };
    let missing = if sides.is_some() { skip("") } else { dialect.perform(sql!("expect(1, 0, ", what, ")")) };
    let mut body = sql!(statement.for_record(), ";\n  IF NOT FOUND THEN ", missing, " END IF;");
    if skips_collisions {
        let handler = "\n  EXCEPTION WHEN unique_violation OR exclusion_violation THEN ";
        body = sql!("BEGIN ", body, handler, skip(", SQLERRM"), " END;");
    }
    for_each(&statement.matches(staging.as_bytes()), &body)
}

/// A block that runs `body` for each record `r` of a query on the staged rows `s`, in their order.
fn for_each(query: &[u8], body: &[u8]) -> Vec<u8> {
    let head = "\n#variable_conflict use_variable\nDECLARE r record;\nBEGIN FOR r IN ";
    sql!("DO ", dollar_quoted(&sql!(head, query, "\n  ORDER BY s.n\nLOOP\n  ", body, "\nEND LOOP; END ")), ";")
}
