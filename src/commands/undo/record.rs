//! Changes as they wait in the spool: whole rows, in the columns that their table had then.
//!
//! ```text
//! change:        fields   u32 version   u8 action   u64 length
//! large object:  u32 OID   u8 4   u64 length
//! commit:        u32 xid   i64 time   u64 LSN   u8 3   u64 length      after its changes, so read before them
//! ```
//!
//! An update has a new and an old field for each column. A field is a value's text, unless that depends on the catalog:
//! then it is the value as it was stored, to be printed with today's names.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::UndoOptions;
use super::field::{self, NULL, UNKNOWN};
use crate::base::{Cursor, Lsn, Oid, Set, Timestamp, Xid, lock};
use crate::catalog::{Class, Column, Name, Relation, View};
use crate::commands::{Operation, spool::end_record};
use crate::format::RowsLeft;
use crate::format::sql::{SqlColumn, syntax::copy_field};
use crate::output::{Describe, EncodedRows, Encoder, Format, Output, Printed, Request, Writer};
use crate::rows::{Action, Event, Prepared, PrintError, Row, RowChange, SchemaChangeKind, Table, Transaction, Value};
use crate::types::{Field, Lookup, Session, type_with_parts};

/// In the place of an old value that equals the new one.
pub(super) const SAME: &[u8] = br"\S";

const ACTIONS: [Action; 3] = [Action::Insert, Action::Update, Action::Delete];
const COMMIT: u8 = 3;
const LARGE_OBJECT: u8 = 4;

pub(super) enum Record<'a> {
    Change(Change<'a>),
    LargeObject(Oid),
    Commit(Commit),
}

pub(super) struct Change<'a> {
    pub version: usize,
    pub action: Action,
    pub fields: &'a [u8],
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Commit {
    pub xid: Xid,
    pub time: Timestamp,
    pub lsn: Lsn,
}

impl<'a> Record<'a> {
    pub fn read(record: &'a [u8]) -> Option<Self> {
        let (&kind, rest) = record.split_last()?;
        if kind == COMMIT {
            let mut data = Cursor::new(rest);
            let (xid, time, lsn) = (data.u32().ok()?, data.u64().ok()?, data.u64().ok()?);
            return Some(Self::Commit(Commit { xid: Xid(xid), time: Timestamp(time.cast_signed()), lsn: Lsn(lsn) }));
        }
        let (fields, number) = rest.split_last_chunk()?;
        let number = u32::from_le_bytes(*number);
        if kind == LARGE_OBJECT {
            return Some(Self::LargeObject(Oid(number)));
        }
        Some(Self::Change(Change { version: number as usize, action: *ACTIONS.get(usize::from(kind))?, fields }))
    }
}

/// A table, with the name that it had.
#[derive(derive_more::Display)]
#[display("{schema}.{table}")]
pub(super) struct TableName {
    pub oid: Oid,
    pub schema: Name,
    pub table: Name,
}

impl TableName {
    fn new(class: &Class, view: &View<'_>) -> Self {
        let schema = view.schema_name(class.relnamespace).cloned().unwrap_or_default();
        Self { oid: class.oid, schema, table: class.relname.clone() }
    }
}

/// A table as some changes saw it, and what those did.
pub(super) struct Version {
    id: u32,
    pub name: TableName,
    /// The partitioned tables above it, nearest first.
    pub ancestors: Vec<TableName>,
    pub is_materialized_view: bool,
    pub columns: Vec<VersionColumn>,
    pub changes: AtomicU64,
    pub has_deletes: AtomicBool,
    /// The changes that are left out, since a row of theirs is not whole.
    pub lost: AtomicU64,
}

pub(super) struct VersionColumn {
    pub sql: SqlColumn,
    /// Whether its fields are stored values.
    pub is_printed_later: bool,
    /// The composite types that its type is made of, by their relations.
    pub composites: Vec<(Oid, Vec<Field>)>,
    pub was_changed: AtomicBool,
    pub was_unknown: AtomicBool,
}

/// Reads first, so that threads do not fight over the cache line.
#[inline]
fn raise(flag: &AtomicBool) {
    if !flag.load(Relaxed) {
        flag.store(true, Relaxed);
    }
}

impl VersionColumn {
    fn new(column: &Column, view: &View<'_>, session: &Session) -> Result<Self, PrintError> {
        let parts = type_with_parts(column.type_oid(), view);
        let has_names = column.data_type.needs_lookup() || parts.iter().any(|(_, part)| b"ce".contains(&part.kind));
        let composites = parts.iter().filter(|(_, part)| part.kind == b'c');
        Ok(Self {
            sql: SqlColumn::new(column, view, session)?,
            // A value that cannot be printed at all fails at once.
            is_printed_later: has_names && column.data_type.unknown_type().is_none(),
            composites: composites.map(|(_, part)| (part.relation, view.fields(part.relation))).collect(),
            was_changed: false.into(),
            was_unknown: false.into(),
        })
    }

    #[inline]
    fn field(&self, value: Value<'_>, out: &mut Vec<u8>) -> Printed {
        let start = out.len();
        match value {
            Value::Datum(datum) if self.is_printed_later => {
                out.extend_from_slice(datum.stored());
                copy_field(out, start);
            }
            Value::Datum(datum) => {
                self.sql.text(datum, out)?;
                if !datum.is_plain() {
                    copy_field(out, start);
                }
            }
            Value::Null => out.extend_from_slice(NULL),
            Value::Unchanged | Value::Unknown => {
                raise(&self.was_unknown);
                out.extend_from_slice(UNKNOWN);
            }
        }
        out.push(b'\t');
        Ok(())
    }
}

fn is_same(old: Value<'_>, new: Value<'_>) -> bool {
    match (old, new) {
        (Value::Datum(old), Value::Datum(new)) => old.stored() == new.stored(),
        (Value::Null, Value::Null) | (Value::Unchanged, _) | (_, Value::Unchanged) => true,
        _ => false,
    }
}

impl Version {
    /// Returns whether there is anything to reverse.
    fn fields(&self, change: &RowChange<'_>, out: &mut Vec<u8>) -> Result<bool, PrintError> {
        let is_whole = |row: &Row<'_>| row.values().all(|value| !matches!(value, Value::Unknown));
        match (change.action, change.old.filter(is_whole), change.new.filter(is_whole)) {
            (Action::Insert, _, Some(row)) | (Action::Delete, Some(row), _) => {
                self.columns.iter().zip(row.values()).try_for_each(|(column, value)| column.field(value, out))?;
            }
            (Action::Update, Some(old), Some(new)) => {
                let pairs = || old.values().zip(new.values());
                if pairs().all(|(old, new)| is_same(old, new)) {
                    return Ok(false);
                }
                for (column, (old, new)) in self.columns.iter().zip(pairs()) {
                    column.field(if matches!(new, Value::Unchanged) { old } else { new }, out)?;
                    if is_same(old, new) {
                        field::push(SAME, out);
                    } else {
                        raise(&column.was_changed);
                        column.field(old, out)?;
                    }
                }
            }
            _ => {
                self.lost.fetch_add(1, Relaxed);
                return Ok(false);
            }
        }
        self.changes.fetch_add(1, Relaxed);
        if change.action == Action::Delete {
            raise(&self.has_deletes);
        }
        Ok(true)
    }
}

/// What is known of the selection once it has been read.
#[derive(Default)]
pub(super) struct Seen {
    pub versions: Vec<Arc<Version>>,
    /// Those that were asked for, and have nothing to reverse.
    pub idle_xids: Vec<Xid>,
    pub notes: BTreeSet<String>,
    /// Tables, each with its commit and its transaction.
    pub dropped: Vec<(Oid, Lsn, Xid)>,
    pub created: Set<Oid>,
    /// The highest OID of a relation at the first change.
    pub newest_relation: Oid,
}

/// The format that writes the spool.
pub(super) struct Recorder {
    session: Arc<Session>,
    operations: Vec<Operation>,
    seen: Mutex<Seen>,
}

struct Commits {
    recorder: Arc<Recorder>,
    /// Whether the transaction at hand has written any.
    has_rows: bool,
}

impl Recorder {
    pub fn new(session: &Arc<Session>, undo: &UndoOptions, xids: &[Xid]) -> Arc<Self> {
        let seen = Mutex::new(Seen { idle_xids: xids.to_vec(), ..Seen::default() });
        Arc::new(Self { session: Arc::clone(session), operations: undo.operations.clone(), seen })
    }

    pub fn format(self: &Arc<Self>) -> Format {
        let request = Request {
            schema_changes: true,
            from_first_checkpoint: true,
            vanished_rows: Operation::Delete.is_among(&self.operations),
            only_changed_values: true,
            reports_missing_values: true,
            large_objects: true,
            keeps_catalog_history: true,
            ..Request::default()
        };
        Format::new(request, Arc::clone(self), Commits { recorder: Arc::clone(self), has_rows: false })
    }

    pub fn finish(&self) -> Seen {
        std::mem::take(&mut lock(&self.seen))
    }
}

impl Describe for Recorder {
    fn prepare(&self, relation: &Relation, view: &View<'_>) -> Result<Prepared, PrintError> {
        let columns = relation.columns.iter().map(|column| VersionColumn::new(column, view, &self.session));
        let (columns, mut seen) = (columns.collect::<Result<_, _>>()?, lock(&self.seen));
        if seen.versions.is_empty() {
            seen.newest_relation = view.all::<Class>().map(|class| class.oid).max().unwrap_or_default();
        }
        let version = Arc::new(Version {
            id: seen.versions.len() as u32,
            name: TableName::new(&relation.class, view),
            ancestors: view.ancestors(&relation.class).into_iter().map(|class| TableName::new(class, view)).collect(),
            is_materialized_view: relation.class.relkind == b'm',
            columns,
            changes: 0.into(),
            has_deletes: false.into(),
            lost: 0.into(),
        });
        seen.versions.push(Arc::clone(&version));
        Ok(Box::new(version))
    }
}

impl Encoder for Recorder {
    fn row(&self, _: &Transaction, table: &Table, change: &RowChange<'_>, out: &mut Output) -> Printed {
        let (kind, operation) = match change.action {
            Action::Insert => (0, Operation::Insert),
            Action::Update => (1, Operation::Update),
            Action::Delete => (2, Operation::Delete),
        };
        let (version, start) = (table.prepared::<Arc<Version>>(), out.bytes.len());
        let (number, kind) = if !operation.is_among(&self.operations) {
            return Ok(());
        } else if Class::LARGE_OBJECTS.contains(&version.name.oid) {
            match change.new.or(change.old).map(|row| row.get(0)) {
                Some(Value::Datum(object)) => (Cursor::new(object.stored()).u32()?, LARGE_OBJECT),
                _ => (Oid::INVALID.0, LARGE_OBJECT),
            }
        } else if version.fields(change, &mut out.bytes)? {
            (version.id, kind)
        } else {
            return Ok(());
        };
        out.bytes.extend_from_slice(&number.to_le_bytes());
        out.bytes.push(kind);
        end_record(&mut out.bytes, start);
        Ok(())
    }
}

impl Writer for Commits {
    fn before_rows<'a>(&mut self, _: &Transaction, rows: &EncodedRows<'a>, _: &mut Output) -> RowsLeft<'a> {
        self.has_rows = true;
        Ok(rows.bytes)
    }

    fn event(&mut self, transaction: &Transaction, event: Event<'_>, out: &mut Output) -> Printed {
        match event {
            Event::Commit if std::mem::take(&mut self.has_rows) => {
                lock(&self.recorder.seen).idle_xids.retain(|&xid| xid != transaction.xid);
                let (start, out) = (out.bytes.len(), &mut out.bytes);
                out.extend_from_slice(&transaction.xid.0.to_le_bytes());
                out.extend_from_slice(&transaction.commit_time.0.to_le_bytes());
                out.extend_from_slice(&transaction.commit_lsn.0.to_le_bytes());
                out.push(COMMIT);
                end_record(out, start);
            }
            Event::Schema(change) if change.kind != SchemaChangeKind::Dropped => {
                let note = |table| format!("the selection has DDL on {table}, which undo does not reverse");
                let mut seen = lock(&self.recorder.seen);
                seen.notes.extend(change.after().map(note));
                seen.created.extend(change.after().filter(|_| change.before.is_none()).map(Relation::oid));
            }
            Event::Schema(change) if Operation::Delete.is_among(&self.recorder.operations) => {
                let dropped = change.before().map(|table| (table.oid(), transaction.commit_lsn, transaction.xid));
                lock(&self.recorder.seen).dropped.extend(dropped);
            }
            _ => {}
        }
        Ok(())
    }
}
