//! A line a transaction: when it committed, and what it did to which tables.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{self, Write};
use std::sync::Arc;

use super::operation::local_time;
use super::{Decoder, Operation, Spool};
use crate::base::{Lsn, Map, Oid};
use crate::catalog::{Relation, View};
use crate::decode::Tally;
use crate::format::clock::Clock;
use crate::format::sql::syntax::{identifier, qualified_name};
use crate::output::{Describe, Request};
use crate::rows::{Event, Prepared, PrintError, SchemaChangeKind, Table, Transaction};
use crate::run::{Error, Notice, Report};
use crate::types::{Session, digits};

/// Which transactions [`Decoder::log`] lists, and how.
///
/// A transaction's size is the number of rows that it changed by `operations`. The log does not say how many rows a
/// TRUNCATE or a DROP TABLE took, so those count as larger than any other.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct LogOptions {
    /// If not empty, only those that did one of these.
    pub operations: Vec<Operation>,
    /// Only those of at least this size.
    pub min_rows: u64,
    /// By size, rather than in commit order.
    pub largest_first: bool,
    /// No more than this many.
    pub limit: Option<usize>,
    /// A JSON object a line, rather than text.
    pub json: bool,
}

impl Decoder {
    /// Prints the span that can be recovered, and then a line for each transaction that changed a table.
    ///
    /// With no [`crate::Options::from`], the range starts at the first checkpoint at hand.
    ///
    /// # Errors
    /// If the range cannot be read to its end. The transactions up to there are still listed, with no span.
    pub fn log(self, options: &LogOptions, mut out: impl Write) -> Result<Report, Error> {
        let names = Arc::new(Names { session: Arc::clone(self.session()), json: options.json });
        let (session, mut database) = (self.session(), Vec::new());
        match options.json {
            true => session.json_string(&session.database_name, &mut database),
            false => database = session.utf8_or_raw(identifier(&session.database_name, session)),
        }
        let settings = self.options().clone();
        let mut list = List {
            options,
            database: String::from_utf8_lossy(&database).into_owned(),
            clock: Clock::new(|time| local_time(time).to_string()),
            tables: Vec::new(),
            count: 0,
            places: Map::default(),
            line: Vec::new(),
            listed: 0,
            spool: Spool::new(self.options()),
            largest: BinaryHeap::new(),
        };
        let request =
            Request { schema_changes: true, from_first_checkpoint: true, describe: Some(names), ..Request::default() };
        let report = self.count(request, &mut list);
        let mut buffered = io::BufWriter::new(&mut out);
        if let Ok(report) = &report {
            list.heading(report, &mut buffered).map_err(Error::Output)?;
            for (database, count) in report.elsewhere.iter().cloned() {
                settings.notify(&Notice::OtherDatabase { database, count });
            }
        }
        list.spool.copy_to(&mut buffered)?;
        let largest = list.largest.into_sorted_vec();
        largest.iter().try_for_each(|(.., line)| buffered.write_all(line)).map_err(Error::Output)?;
        buffered.flush().map_err(Error::Output)?;
        report
    }
}

/// Prepares the start of each table's part of a line.
struct Names {
    session: Arc<Session>,
    json: bool,
}

impl Describe for Names {
    fn prepare(&self, relation: &Relation, _: &View<'_>) -> Result<Prepared, PrintError> {
        let mut name = Vec::new();
        if self.json {
            for (key, text) in [(r#"{"schema":"#, relation.schema()), (r#","table":"#, relation.name())] {
                name.extend_from_slice(key.as_bytes());
                self.session.json_string(text, &mut name);
            }
        } else {
            name = self.session.utf8_or_raw(qualified_name(relation.schema(), relation.name(), &self.session));
        }
        Ok(Box::new(name))
    }
}

const ROWS: [(Operation, &str); 3] =
    [(Operation::Insert, "inserted"), (Operation::Update, "updated"), (Operation::Delete, "deleted")];
const DDL: [(SchemaChangeKind, &str); 4] = [
    (SchemaChangeKind::Created, "created"),
    (SchemaChangeKind::Altered, "altered"),
    (SchemaChangeKind::Renamed, "renamed"),
    (SchemaChangeKind::Dropped, "dropped"),
];

/// What one transaction did to one table.
struct Changes {
    /// Its last version.
    table: Arc<Table>,
    /// As in [`ROWS`].
    rows: [u64; 3],
    is_truncated: bool,
    /// As in [`DDL`].
    ddl: [bool; 4],
}

impl Changes {
    /// `None` unless one of `operations` was done.
    fn size(&self, operations: &[Operation]) -> Option<u64> {
        if operations.is_empty() && !self.is_truncated && self.ddl == [false; 4] {
            return Some(self.rows.iter().sum()).filter(|&rows| rows > 0);
        }
        let [is_created, .., is_dropped] = self.ddl;
        let whole = if is_created { 0 } else { u64::MAX };
        let rows = ROWS.iter().zip(self.rows).map(|(&(operation, _), rows)| (operation, rows > 0, rows));
        let others = [
            (Operation::Truncate, self.is_truncated, whole),
            (Operation::Ddl, self.ddl.contains(&true), if is_dropped { whole } else { 0 }),
        ];
        let done = rows.chain(others).filter(|(operation, is_done, _)| *is_done && operation.is_among(operations));
        done.map(|(.., size)| size).reduce(u64::saturating_add)
    }

    fn ddl(&self) -> impl Iterator<Item = &'static str> {
        DDL.iter().zip(self.ddl).filter(|(_, is_done)| *is_done).map(|((_, word), _)| *word)
    }

    fn text(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.table.prepared::<Vec<u8>>());
        let rows = ROWS.iter().zip(self.rows).filter(|(_, rows)| *rows > 0).map(|((_, word), rows)| (*word, rows));
        let others = self.ddl().chain(self.is_truncated.then_some("truncated")).map(|word| (word, 0));
        for (nth, (word, rows)) in others.chain(rows).enumerate() {
            out.extend_from_slice(if nth == 0 { b": " } else { b", " });
            if rows > 0 {
                digits::unsigned(rows, out);
                out.push(b' ');
            }
            out.extend_from_slice(word.as_bytes());
        }
    }

    fn json(&self, out: &mut Vec<u8>) -> io::Result<()> {
        out.extend_from_slice(self.table.prepared::<Vec<u8>>());
        ROWS.iter().zip(self.rows).try_for_each(|((_, word), rows)| write!(out, r#","{word}":{rows}"#))?;
        write!(out, r#","truncated":{},"ddl":["#, self.is_truncated)?;
        for (nth, word) in self.ddl().enumerate() {
            write!(out, r#"{}"{word}""#, if nth == 0 { "" } else { "," })?;
        }
        out.write_all(b"]}")
    }
}

struct List<'a> {
    options: &'a LogOptions,
    /// Quoted.
    database: String,
    clock: Clock,
    /// Of the transaction at hand, in the order of their first change.
    tables: Vec<Changes>,
    /// How many of those it has. The rest are the last transaction's, which was likely to the same tables.
    count: usize,
    /// Of all but the first few.
    places: Map<Oid, usize>,
    line: Vec<u8>,
    /// How many have passed the filters.
    listed: usize,
    spool: Spool,
    /// With the smallest, and of those the latest, on top.
    largest: BinaryHeap<(Reverse<u64>, Lsn, Vec<u8>)>,
}

impl List<'_> {
    fn changes(&mut self, table: &Arc<Table>) -> &mut Changes {
        /// Most transactions change so few tables that a search is quicker than a hash.
        const FEW: usize = 8;
        let (oid, count) = (table.relation.oid(), self.count);
        let place = match self.tables[..count.min(FEW)].iter().position(|it| it.table.relation.oid() == oid) {
            Some(place) => place,
            None if count < FEW => count,
            None => *self.places.entry(oid).or_insert(count),
        };
        if place == self.tables.len() {
            self.tables.push(Changes { table: Arc::clone(table), rows: [0; 3], is_truncated: false, ddl: [false; 4] });
        }
        let changes = &mut self.tables[place];
        if !Arc::ptr_eq(&changes.table, table) {
            changes.table = Arc::clone(table);
        }
        if place == count {
            (changes.rows, changes.is_truncated, changes.ddl, self.count) = ([0; 3], false, [false; 4], count + 1);
        }
        changes
    }

    fn heading(&self, report: &Report, out: &mut impl Write) -> io::Result<()> {
        let (from, to) = (report.images_from.map(|lsn| lsn.max(report.from).min(report.to)), report.to);
        if self.options.json {
            let quoted = |text: Option<String>| text.map_or("null".into(), |text| format!("\"{text}\""));
            let [first, last] = [0, 1].map(|end| quoted(report.commit_times.map(|times| times[end].to_string())));
            let (from, database) = (quoted(from.map(|lsn| lsn.to_string())), &self.database);
            return writeln!(
                out,
                r#"{{"recoverable":{{"from":{from},"to":"{to}","first_commit_time":{first},"last_commit_time":{last}}},"database":{database}}}"#
            );
        }
        match from {
            Some(from) => write!(out, "Recoverable: LSN {from} to {to}")?,
            None => write!(out, "Read: LSN {} to {to}", report.from)?,
        }
        match report.commit_times.map(|times| times.map(local_time)) {
            Some([first, last]) => {
                writeln!(out, " of database {}, with commits from {first} to {last}", self.database)?
            }
            None => writeln!(out, " of database {}, with no commits", self.database)?,
        }
        match from {
            None => writeln!(out, "The WAL at hand has no checkpoint, so old rows may be missing.")?,
            Some(from) if from > report.from => writeln!(out, "Earlier transactions may lack their old rows.")?,
            Some(_) => {}
        }
        match (self.listed, self.options.limit) {
            (0, _) => return writeln!(out, "No transaction in it changed a table in the way that was asked for."),
            (listed, Some(limit)) if listed > limit => writeln!(out, "Showing {limit} of {listed} transactions.")?,
            _ => {}
        }
        let width = report.commit_times.map_or(0, |[first, _]| local_time(first).to_string().len());
        writeln!(out, "{:width$} {:>10}  {:12}  changes", "time", "xid", "commit LSN")
    }

    fn print(&mut self, transaction: &Transaction) -> io::Result<()> {
        let (Transaction { xid, commit_lsn, commit_time, .. }, out) = (transaction, &mut self.line);
        out.clear();
        if self.options.json {
            write!(out, r#"{{"xid":{xid},"commit_time":"{commit_time}","commit_lsn":"{commit_lsn}","tables":["#)?;
            for (nth, changes) in self.tables[..self.count].iter().enumerate() {
                out.extend_from_slice(if nth == 0 { b"" } else { b"," });
                changes.json(out)?;
            }
            return out.write_all(b"]}\n");
        }
        self.clock.write(*commit_time, out);
        out.extend_from_slice(&[b' '; 11][..11 - (xid.0.checked_ilog10().unwrap_or(0) + 1) as usize]);
        digits::unsigned(xid.0, out);
        out.extend_from_slice(b"  ");
        let start = out.len();
        commit_lsn.write(out);
        out.resize(out.len().max(start + 12), b' ');
        for (nth, changes) in self.tables[..self.count].iter().enumerate() {
            out.extend_from_slice(if nth == 0 { b"  " } else { b"; " });
            changes.text(out);
        }
        out.write_all(b"\n")
    }

    fn commit(&mut self, transaction: &Transaction) -> io::Result<()> {
        let LogOptions { operations, min_rows, largest_first, limit, .. } = self.options;
        let size =
            self.tables[..self.count].iter().filter_map(|changes| changes.size(operations)).reduce(u64::saturating_add);
        let Some(size) = size.filter(|size| size >= min_rows) else { return Ok(()) };
        self.listed += 1;
        if limit.is_some_and(|limit| self.listed > limit) {
            if self.largest.peek().is_none_or(|(smallest, ..)| size <= smallest.0) {
                return Ok(());
            }
            self.largest.pop();
        }
        self.print(transaction)?;
        if *largest_first {
            self.largest.push((Reverse(size), transaction.commit_lsn, self.line.clone()));
            return Ok(());
        }
        self.spool.writer.write_all(&self.line)
    }
}

impl Tally for List<'_> {
    fn rows(&mut self, table: &Arc<Table>, counts: [u64; 3]) {
        self.changes(table).rows.iter_mut().zip(counts).for_each(|(total, count)| *total += count);
    }

    fn event(&mut self, transaction: &Transaction, event: Event<'_>) -> Result<(), Error> {
        match event {
            Event::Truncate(truncate) => {
                truncate.tables.iter().for_each(|table| self.changes(table).is_truncated = true);
            }
            Event::Schema(change) => {
                if let Some(table) = change.after.as_ref().or(change.before.as_ref()) {
                    let ddl = self.changes(table).ddl.iter_mut().zip(DDL);
                    ddl.for_each(|(is_done, (kind, _))| *is_done |= kind == change.kind);
                }
            }
            Event::Commit => {
                self.commit(transaction).map_err(|error| self.spool.failure()(error))?;
                self.count = 0;
                if !self.places.is_empty() {
                    self.places = Map::default();
                }
            }
            _ => {}
        }
        Ok(())
    }
}
