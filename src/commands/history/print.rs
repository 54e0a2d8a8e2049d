//! A row's versions as a table for people, or as JSON.

use std::io::{self, Write};

use super::record::{Change, Field, Kind, Shape, Side};
use crate::commands::operation::local_time;
use crate::format::sql::syntax::{join, sql};
use crate::run::Report;

/// The characters of a value that the table shows.
const WIDTH: usize = 60;

pub(super) struct Version<'a> {
    pub row: u64,
    /// The row's key, for people.
    pub label: &'a [u8],
    pub change: Change<'a>,
    pub shape: &'a Shape,
}

/// On one line, and in quotes where its end or its meaning would be unclear.
fn shown(field: Field<'_>) -> Vec<u8> {
    let text = match field {
        Field::Null => return sql!("NULL"),
        Field::Unknown => return sql!("?"),
        Field::Printed(text) => String::from_utf8_lossy(text),
    };
    let is_word = |char: char| char.is_alphanumeric() || "+-._:@/".contains(char);
    let quote = if !text.is_empty() && text != "NULL" && text.chars().all(is_word) { "" } else { "'" };
    let safe = |char: char| if char.is_control() { char.escape_debug().to_string() } else { char.into() };
    let start: String = text.chars().take(WIDTH).map(safe).collect();
    sql!(quote, start.replace('\'', "''"), quote, if text.chars().nth(WIDTH).is_some() { "..." } else { "" })
}

fn listed(side: Side<'_>, shape: &Shape, is_listed: impl Fn(usize) -> bool) -> Vec<u8> {
    let columns = shape.columns.iter().zip(side.fields()).enumerate().filter(|(index, _)| is_listed(*index));
    join(columns.map(|(_, (name, field))| sql!(name, "=", shown(field))), ", ")
}

/// ` (id=42)`, or nothing if the table has no key.
pub(super) fn label(side: Side<'_>, shape: &Shape) -> Vec<u8> {
    if shape.key.is_empty() { Vec::new() } else { sql!(" (", listed(side, shape, |it| shape.key.contains(&it)), ")") }
}

impl<'a> Version<'a> {
    /// Each column that an update changed, with its old and its new value.
    fn differences(&self) -> Option<impl Iterator<Item = (&'a Vec<u8>, (Field<'a>, Field<'a>))>> {
        let (old, new) = self.change.old.zip(self.change.new)?;
        Some(self.shape.columns.iter().zip(old.fields().zip(new.fields())).filter(|(_, (old, new))| old != new))
    }

    fn words(&self) -> [&'static str; 2] {
        match self.change.kind {
            Kind::Insert => ["insert", "inserted"],
            Kind::Update => ["update", "updated"],
            Kind::Delete | Kind::MoveOut => ["delete", "deleted"],
            Kind::Truncate => ["truncate", "truncated"],
            Kind::Drop => ["drop", "dropped"],
        }
    }

    fn text(&self) -> Vec<u8> {
        let (Change { old, new, xid, time, .. }, [_, verb]) = (self.change, self.words());
        let values = match self.differences() {
            Some(all) => join(all.map(|(name, (old, new))| sql!(name, " ", shown(old), " -> ", shown(new))), ", "),
            None => {
                new.or(old).map(|side| listed(side, self.shape, |it| !self.shape.key.contains(&it))).unwrap_or_default()
            }
        };
        let start = format!("{} {:>10} {:>5}  ", local_time(time), xid.0, self.row);
        sql!(start, self.shape.name, self.label, " ", verb, if values.is_empty() { "" } else { ": " }, values, "\n")
    }

    fn json(&self) -> Vec<u8> {
        let (Change { old, new, xid, time, commit, .. }, [op, _], row) = (self.change, self.words(), self.row);
        let columns = |side: Side<'a>| self.shape.columns.iter().zip(side.fields());
        let member = |(name, field): (&Vec<u8>, Field<'_>)| match field {
            Field::Null => Some(sql!(name, ":null")),
            Field::Printed(value) => Some(sql!(name, ":", value)),
            Field::Unknown => None,
        };
        let [old_row, new_row] = [old, new]
            .map(|side| side.map_or(sql!("null"), |side| sql!("{", join(columns(side).filter_map(member), ","), "}")));
        let changed = self.differences().map(|all| sql!("[", join(all.map(|(name, _)| name.clone()), ","), "]"));
        let start = format!(r#"{{"row":{row},"op":"{op}","xid":{xid},"commit_time":"{time}","commit_lsn":"{commit}","#);
        let changed = changed.unwrap_or(sql!("null"));
        sql!(start, self.shape.name, r#","changed":"#, changed, r#","old":"#, old_row, r#","new":"#, new_row, "}\n")
    }
}

pub(super) struct Printer<W> {
    json: bool,
    is_empty: bool,
    out: W,
}

impl<W: Write> Printer<W> {
    pub fn new(json: bool, out: W) -> Self {
        Self { json, is_empty: true, out }
    }

    pub fn version(&mut self, version: Version<'_>) -> io::Result<()> {
        if std::mem::take(&mut self.is_empty) && !self.json {
            let width = local_time(version.change.time).to_string().len();
            writeln!(self.out, "{:width$} {:>10} {:>5}  change", "time", "xid", "row")?;
        }
        self.out.write_all(&if self.json { version.json() } else { version.text() })
    }

    pub fn finish(mut self, Report { from, to, .. }: &Report) -> io::Result<()> {
        if self.is_empty && !self.json {
            writeln!(self.out, "No such row was changed from LSN {from} to {to}.")?;
        }
        self.out.flush()
    }
}
