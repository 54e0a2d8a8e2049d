//! Changes as they wait in the spool, with their values printed.

use std::hash::{BuildHasher, Hasher};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use foldhash::quality::FixedState;

use crate::base::{Cursor, Lsn, Malformed, Oid, Timestamp, Xid, lock};
use crate::catalog::{Relation, View};
use crate::commands::spool::end_record;
use crate::format::sql::syntax::{identifier, qualified_name};
use crate::output::{Describe, Encoder, Format, Output, Printed, Request, Writer};
use crate::rows::{Action, Event, Prepared, PrintError, Row, RowChange, SchemaChangeKind, Table, Transaction, Value};
use crate::run::Loss;
use crate::types::Session;

/// In the place of a field's length.
const NULL: u32 = u32::MAX;
const UNKNOWN: u32 = u32::MAX - 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Insert,
    Update,
    Delete,
    /// A delete whose row is inserted into another partition next.
    MoveOut,
    Truncate,
    Drop,
}

const KINDS: [Kind; 6] = [Kind::Insert, Kind::Update, Kind::Delete, Kind::MoveOut, Kind::Truncate, Kind::Drop];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Field<'a> {
    Null,
    Unknown,
    Printed(&'a [u8]),
}

/// The row before or after a change.
#[derive(Clone, Copy)]
pub(super) struct Side<'a> {
    /// The same for as long as the row stays as it is.
    pub identity: u64,
    bytes: &'a [u8],
}

impl<'a> Side<'a> {
    pub fn fields(self) -> impl Iterator<Item = Field<'a>> {
        let mut data = Cursor::new(self.bytes);
        std::iter::from_fn(move || match data.u32().ok()? {
            NULL => Some(Field::Null),
            UNKNOWN => Some(Field::Unknown),
            len => data.take(len as usize).ok().map(Field::Printed),
        })
    }
}

#[derive(Clone, Copy)]
pub(super) struct Change<'a> {
    pub kind: Kind,
    pub is_chosen: bool,
    /// An index into the [`Shape`]s.
    pub shape: usize,
    pub xid: Xid,
    pub time: Timestamp,
    pub commit: Lsn,
    pub old: Option<Side<'a>>,
    pub new: Option<Side<'a>>,
}

impl<'a> Change<'a> {
    fn bare(kind: Kind, table: &Table, transaction: &Transaction) -> Self {
        let (shape, &Transaction { xid, commit_time, commit_lsn, .. }) =
            (table.prepared::<Arc<Shape>>().id, transaction);
        Self { kind, is_chosen: false, shape, xid, time: commit_time, commit: commit_lsn, old: None, new: None }
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend([self.kind as u8, self.is_chosen.into(), self.old.is_some().into(), self.new.is_some().into()]);
        let words = [self.shape as u64, self.xid.0.into(), self.time.0.cast_unsigned(), self.commit.0];
        out.extend_from_slice(words.map(u64::to_le_bytes).as_flattened());
        for Side { identity, bytes } in self.old.into_iter().chain(self.new) {
            out.extend_from_slice([identity, bytes.len() as u64].map(u64::to_le_bytes).as_flattened());
            out.extend_from_slice(bytes);
        }
        end_record(out, start);
    }

    pub fn read(record: &'a [u8]) -> Option<Self> {
        let mut data = Cursor::new(record);
        let [kind, is_chosen, has_old, has_new] = data.array().ok()?;
        let (shape, xid) = (data.u64().ok()? as usize, Xid(data.u64().ok()? as u32));
        let (time, commit) = (Timestamp(data.i64().ok()?), Lsn(data.u64().ok()?));
        let mut side = || {
            let (identity, len) = (data.u64().ok()?, data.u64().ok()?);
            Some(Side { identity, bytes: data.take(len as usize).ok()? })
        };
        let (old, new) = ((has_old != 0).then(&mut side).flatten(), (has_new != 0).then(side).flatten());
        Some(Self {
            kind: *KINDS.get(usize::from(kind))?,
            is_chosen: is_chosen != 0,
            shape,
            xid,
            time,
            commit,
            old,
            new,
        })
    }
}

/// A table as some changes saw it. A partition has its columns in the order of its root.
pub(super) struct Shape {
    id: usize,
    pub table: Oid,
    pub root: Oid,
    /// The table's and its columns' names, as they are printed.
    pub name: Vec<u8>,
    pub columns: Vec<Vec<u8>>,
    /// The columns that tell rows apart; if none, all do.
    pub key: Vec<usize>,
    /// Where each column is in the table's rows.
    places: Vec<usize>,
    display_name: String,
    lost_old_rows: AtomicU64,
    untested: AtomicU64,
}

impl Shape {
    pub fn losses(&self) -> impl Iterator<Item = Loss> {
        let (table, [lost, untested]) =
            (&self.display_name, [&self.lost_old_rows, &self.untested].map(|it| it.load(Relaxed)));
        let lost = (lost > 0).then(|| Loss::OldRows { table: table.clone(), count: lost });
        lost.into_iter().chain((untested > 0).then(|| Loss::Untested { table: table.clone(), count: untested }))
    }

    /// By the printed values, which a wider type leaves as they are. A new column without a default does too.
    fn side<'a>(&self, bytes: &'a [u8]) -> Side<'a> {
        let (side, mut hasher) = (Side { identity: 0, bytes }, FixedState::default().build_hasher());
        hasher.write_u32(self.root.0);
        let is_counted = |index: &usize| self.key.is_empty() || self.key.contains(index);
        for (nth, (_, field)) in side.fields().enumerate().filter(|(index, _)| is_counted(index)).enumerate() {
            if let Field::Printed(text) = field {
                hasher.write_usize(nth);
                hasher.write(text);
            }
        }
        Side { identity: hasher.finish(), bytes }
    }
}

/// The format that writes the spool.
pub(super) struct Recorder {
    session: Arc<Session>,
    json: bool,
    shapes: Mutex<Vec<Arc<Shape>>>,
}

impl Recorder {
    pub fn new(session: &Arc<Session>, json: bool) -> Arc<Self> {
        Arc::new(Self { session: Arc::clone(session), json, shapes: Mutex::default() })
    }

    pub fn format(self: &Arc<Self>) -> Format {
        let request = Request {
            schema_changes: true,
            from_first_checkpoint: true,
            reports_missing_values: true,
            tests_rows: true,
            ..Request::default()
        };
        Format::new(request, Arc::clone(self), Endings)
    }

    pub fn finish(&self) -> Vec<Arc<Shape>> {
        std::mem::take(&mut lock(&self.shapes))
    }

    /// `earlier` has the values that an update left alone.
    fn fields(&self, shape: &Shape, row: Row<'_>, earlier: Option<Row<'_>>) -> Result<Vec<u8>, PrintError> {
        let mut out = Vec::with_capacity(256);
        for &place in &shape.places {
            let start = out.len();
            out.extend([0; 4]);
            let len = match (row.get(place), earlier.map(|earlier| earlier.get(place))) {
                (Value::Datum(datum), _) | (Value::Unchanged, Some(Value::Datum(datum))) => {
                    if self.json {
                        datum.json(&mut out)?;
                    } else {
                        datum.text(&mut out)?;
                        // Text with no UTF-8 form is shown as far as it has one.
                        _ = self.session.to_utf8(&mut out, start + 4);
                    }
                    (out.len() - start - 4) as u32
                }
                (Value::Null, _) => NULL,
                _ => UNKNOWN,
            };
            out[start..start + 4].copy_from_slice(&len.to_le_bytes());
        }
        Ok(out)
    }
}

impl Describe for Recorder {
    fn prepare(&self, relation: &Relation, view: &View<'_>) -> Result<Prepared, PrintError> {
        let session = &*self.session;
        let root = view.ancestors(&relation.class).pop().map(|root| Relation::new(root, view, session)).transpose()?;
        let root = root.as_ref().unwrap_or(relation);
        let stored = root.columns.iter().filter(|column| !column.is_virtual());
        let place = |name| relation.columns.iter().position(|column| column.name() == name);
        let places: Option<Vec<_>> = stored.clone().map(|column| place(column.name())).collect();
        let places = places.ok_or(Malformed("a partition lacks a column of its parent"))?;
        // A partition's own key may repeat in the next, and a deferrable one for a while.
        let key = root.key().iter().filter(|_| !view.has_deferrable_key(root.oid()));
        let key = key.filter_map(|&it| stored.clone().position(|column| column.name() == root.columns[it].name()));
        let json = |name: &[u8]| {
            let mut quoted = Vec::new();
            session.json_string(name, &mut quoted);
            quoted
        };
        let name = match self.json {
            true => [&br#""schema":"#[..], &json(relation.schema()), br#","table":"#, &json(relation.name())].concat(),
            false => session.utf8_or_raw(qualified_name(relation.schema(), relation.name(), session)),
        };
        let column_name = |name| if self.json { json(name) } else { session.utf8_or_raw(identifier(name, session)) };
        let mut shapes = lock(&self.shapes);
        let shape = Arc::new(Shape {
            id: shapes.len(),
            table: relation.oid(),
            root: root.oid(),
            name,
            columns: stored.clone().map(|column| column_name(column.name())).collect(),
            key: key.collect(),
            places,
            display_name: relation.to_string(),
            lost_old_rows: 0.into(),
            untested: 0.into(),
        });
        shapes.push(Arc::clone(&shape));
        Ok(Box::new(shape))
    }
}

impl Encoder for Recorder {
    fn row(&self, transaction: &Transaction, table: &Table, change: &RowChange<'_>, out: &mut Output) -> Printed {
        let shape = table.prepared::<Arc<Shape>>();
        let kind = match change.action {
            Action::Insert => Kind::Insert,
            Action::Update => Kind::Update,
            Action::Delete if change.is_moved => Kind::MoveOut,
            Action::Delete => Kind::Delete,
        };
        let verdict = table.test.as_ref().map_or(Ok(Some(true)), |test| test.matches(change))?;
        if change.is_old_lost || verdict.is_none() {
            (if change.is_old_lost { &shape.lost_old_rows } else { &shape.untested }).fetch_add(1, Relaxed);
        }
        let old = change.old.map(|row| self.fields(shape, row, None)).transpose()?;
        let new = change.new.map(|row| self.fields(shape, row, change.old)).transpose()?;
        let [old, new] = [&old, &new].map(|bytes| bytes.as_deref().map(|bytes| shape.side(bytes)));
        Change { is_chosen: verdict == Some(true), old, new, ..Change::bare(kind, table, transaction) }
            .write(&mut out.bytes);
        Ok(())
    }
}

/// Records what ends all rows of a table.
struct Endings;

impl Writer for Endings {
    fn event(&mut self, transaction: &Transaction, event: Event<'_>, out: &mut Output) -> Printed {
        let (kind, tables) = match event {
            Event::Truncate(truncate) => (Kind::Truncate, &truncate.tables[..]),
            Event::Schema(change) if change.kind == SchemaChangeKind::Dropped => (Kind::Drop, change.before.as_slice()),
            _ => return Ok(()),
        };
        tables.iter().for_each(|table| Change::bare(kind, table, transaction).write(&mut out.bytes));
        Ok(())
    }
}
