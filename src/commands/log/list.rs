//! One database's lines, which wait until the heading is known.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{self, Write};
use std::sync::Arc;

use super::changes::{Changes, DDL, Names};
use super::columns::{Update, UpdatedColumns};
use super::{LogOptions, SHORT_RANGE};
use crate::base::{Lsn, Map, Oid};
use crate::catalog::ObjectChange;
use crate::commands::operation::local_time;
use crate::commands::{Operation, Spool};
use crate::decode::Tally;
use crate::format::clock::Clock;
use crate::rows::{Event, Table, Transaction};
use crate::run::{Error, Options, Report};
use crate::types::digits;

pub(super) struct List<'a> {
    options: &'a LogOptions,
    names: Arc<Names>,
    /// Quoted.
    database: String,
    clock: Clock,
    /// Of the transaction at hand, in the order of their first change.
    tables: Vec<Changes>,
    /// How many of those it has. The rest are the last transaction's, which was likely to the same tables.
    count: usize,
    /// Of all but the first few.
    places: Map<Oid, usize>,
    objects: Vec<ObjectChange>,
    /// Gives the columns that the changes do not, and learns those that they do.
    pub known: Option<UpdatedColumns>,
    /// The listed updates whose columns are not known, as far as a short range goes.
    pub lacking: Vec<Update>,
    line: Vec<u8>,
    /// How many have passed the filters.
    listed: usize,
    spool: Spool,
    /// With the smallest, and of those the latest, on top.
    largest: BinaryHeap<(Reverse<u64>, Lsn, Vec<u8>)>,
}

impl<'a> List<'a> {
    pub fn new(options: &'a LogOptions, names: Arc<Names>, settings: &Options, known: Option<UpdatedColumns>) -> Self {
        let mut database = Vec::new();
        names.write(&names.session.database_name, &mut database);
        Self {
            options,
            names,
            database: String::from_utf8_lossy(&database).into_owned(),
            clock: Clock::new(|time| local_time(time).to_string()),
            tables: Vec::new(),
            count: 0,
            places: Map::default(),
            objects: Vec::new(),
            known,
            lacking: Vec::new(),
            line: Vec::new(),
            listed: 0,
            spool: Spool::new(settings),
            largest: BinaryHeap::new(),
        }
    }

    /// With a heading, if the range was read to its end.
    pub fn write(mut self, report: Option<&Report>, out: &mut impl Write) -> Result<(), Error> {
        report.iter().try_for_each(|report| self.heading(report, out)).map_err(Error::Output)?;
        self.spool.copy_to(out)?;
        let largest = self.largest.into_sorted_vec();
        largest.iter().try_for_each(|(.., line)| out.write_all(line)).and_then(|()| out.flush()).map_err(Error::Output)
    }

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
            self.tables.push(Changes::new(table));
        }
        let changes = &mut self.tables[place];
        if !Arc::ptr_eq(&changes.table, table) {
            changes.table = Arc::clone(table);
        }
        if place == count {
            changes.reset();
            self.count += 1;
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
                changes.json(&self.names, out)?;
            }
            for (nth, object) in self.objects.iter().enumerate() {
                out.extend_from_slice(if nth == 0 { br#"],"objects":["# } else { b"," });
                self.names.object(object, out)?;
            }
            out.push(b']');
            if self.options.all_databases {
                write!(out, r#","database":{}"#, self.database)?;
            }
            return out.write_all(b"}\n");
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
            changes.text(&self.names, out);
        }
        for (nth, object) in self.objects.iter().enumerate() {
            out.extend_from_slice(if nth + self.count == 0 { b"  " } else { b"; " });
            self.names.object(object, out)?;
        }
        out.write_all(b"\n")
    }

    fn complete_columns(&mut self, transaction: &Transaction) {
        let is_far = |first: &Update| transaction.commit_lsn.0 - first.commit.0 > SHORT_RANGE;
        if self.lacking.first().is_some_and(is_far) {
            return;
        }
        for changes in self.tables[..self.count].iter_mut().filter(|changes| changes.has_updates()) {
            let update = Update::new(transaction, changes.table.relation.oid());
            match (&mut self.known, &changes.columns) {
                (Some(known), Some(columns)) => _ = known.0.insert(update, columns.clone()),
                (Some(known), None) => changes.columns = known.0.get(&update).cloned(),
                (None, Some(_)) => {}
                (None, None) => self.lacking.push(update),
            }
        }
    }

    fn commit(&mut self, transaction: &Transaction) -> io::Result<()> {
        let LogOptions { operations, min_rows, largest_first, limit, .. } = self.options;
        let size =
            self.tables[..self.count].iter().filter_map(|changes| changes.size(operations)).reduce(u64::saturating_add);
        let size = size.or((!self.objects.is_empty() && Operation::Ddl.is_among(operations)).then_some(0));
        let Some(size) = size.filter(|size| size >= min_rows) else { return Ok(()) };
        self.listed += 1;
        if limit.is_some_and(|limit| self.listed > limit) {
            if self.largest.peek().is_none_or(|(smallest, ..)| size <= smallest.0) {
                return Ok(());
            }
            self.largest.pop();
        }
        self.complete_columns(transaction);
        self.print(transaction)?;
        if *largest_first {
            self.largest.push((Reverse(size), transaction.commit_lsn, self.line.clone()));
            return Ok(());
        }
        self.spool.writer.write_all(&self.line)
    }
}

impl Tally for List<'_> {
    fn rows(&mut self, table: &Arc<Table>, counts: [u64; 3], changed: Option<&[bool]>) {
        let changes = self.changes(table);
        changes.rows.iter_mut().zip(counts).for_each(|(total, count)| *total += count);
        match (&mut changes.columns, changed) {
            (_, Some([])) => {}
            (Some(columns), Some(changed)) => {
                let changed = table.relation.columns.iter().zip(changed).filter(|(_, is_changed)| **is_changed);
                columns.extend(changed.map(|(column, _)| column.attribute.attnum));
            }
            (columns, _) => *columns = None,
        }
    }

    fn object(&mut self, change: &ObjectChange) {
        self.objects.push(change.clone());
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
                self.objects.clear();
                if !self.places.is_empty() {
                    self.places = Map::default();
                }
            }
            _ => {}
        }
        Ok(())
    }
}
