//! Changes as they wait in the spool: whole rows as text, in the columns that their table had then.
//!
//! ```text
//! change:  fields   u32 version   u8 action   u64 length
//! commit:  u32 xid   i64 time   u64 LSN   u8 3   u64 length      after its changes, so read before them
//! ```
//!
//! The fields are in COPY's text format, each with a tab after it. An update has a new and an old one for each column.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::UndoOptions;
use crate::base::{Cursor, Lsn, Timestamp, Xid};
use crate::catalog::rows::{Attribute, Class};
use crate::catalog::{Name, Relation, View};
use crate::format::sql::syntax::SqlColumn;
use crate::format::{Format, Needs, Output, Printed, Run};
use crate::recover::Operation;
use crate::recover::spool::end_record;
use crate::rows::{Action, Event, Prepared, PrintError, Row, RowChange, SchemaChangeKind, Table, Transaction, Value};
use crate::types::Session;

pub(super) const NULL: &[u8] = br"\N";
/// An out-of-line value that an update left alone, and that is therefore not in the log.
pub(super) const UNKNOWN: &[u8] = br"\U";
/// In the place of an old value that equals the new one.
pub(super) const SAME: &[u8] = br"\S";

const ACTIONS: [Action; 3] = [Action::Insert, Action::Update, Action::Delete];
const COMMIT: u8 = 3;
const ESCAPES: [(u8, u8); 4] = [(b'\\', b'\\'), (b'\t', b't'), (b'\n', b'n'), (b'\r', b'r')];

pub(super) enum Record<'a> {
    Change(Change<'a>),
    Commit(Commit),
}

pub(super) struct Change<'a> {
    pub version: usize,
    pub action: Action,
    pub fields: &'a [u8],
}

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
        let (fields, version) = rest.split_last_chunk()?;
        let version = u32::from_le_bytes(*version) as usize;
        Some(Self::Change(Change { version, action: *ACTIONS.get(usize::from(kind))?, fields }))
    }
}

/// Escapes the text from `start` on for COPY.
#[inline]
fn escape(out: &mut Vec<u8>, start: usize) {
    let is_special = |byte: &u8| matches!(byte, b'\\' | b'\t' | b'\n' | b'\r');
    let Some(first) = out[start..].iter().position(is_special).map(|first| start + first) else { return };
    let end = out.len();
    for at in first..end {
        match ESCAPES.iter().find(|(bare, _)| *bare == out[at]) {
            Some(&(_, letter)) => out.extend_from_slice(&[b'\\', letter]),
            None => out.push(out[at]),
        }
    }
    out.drain(first..end);
}

/// A field's text; `None` for NULL.
pub(super) fn unescape(field: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = field.iter().copied();
    let next = || match bytes.next()? {
        b'\\' => bytes.next().and_then(|letter| ESCAPES.iter().find(|(_, known)| *known == letter)).map(|pair| pair.0),
        byte => Some(byte),
    };
    (field != NULL).then(|| std::iter::from_fn(next).collect())
}

/// A table as some changes saw it, and what those did.
pub(super) struct Version {
    id: u32,
    pub class: Class,
    pub schema: Name,
    pub columns: Vec<VersionColumn>,
    /// The rows that were inserted, updated and deleted.
    pub counts: [AtomicU64; 3],
    /// The changes that are left out, since a row of theirs is not whole.
    pub lost: AtomicU64,
}

pub(super) struct VersionColumn {
    pub attribute: Attribute,
    sql: SqlColumn,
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
    #[inline]
    fn field(&self, value: Value<'_>, out: &mut Vec<u8>) -> Printed {
        match value {
            Value::Datum(datum) => {
                let start = out.len();
                self.sql.text(datum, out)?;
                if !datum.is_plain() {
                    escape(out, start);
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
                        out.extend_from_slice(SAME);
                        out.push(b'\t');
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
}

/// The format that writes the spool.
#[derive(Clone)]
pub(super) struct Recorder {
    session: Arc<Session>,
    operations: Vec<Operation>,
    seen: Arc<Mutex<Seen>>,
    /// Whether the transaction at hand has written any.
    has_rows: bool,
}

impl Recorder {
    pub fn new(session: &Arc<Session>, undo: &UndoOptions, xids: &[Xid]) -> Self {
        let seen = Arc::new(Mutex::new(Seen { idle_xids: xids.to_vec(), ..Seen::default() }));
        Self { session: Arc::clone(session), operations: undo.operations.clone(), seen, has_rows: false }
    }

    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn finish(self) -> Seen {
        std::mem::take(&mut self.seen())
    }
}

impl Format for Recorder {
    fn needs(&self) -> Needs {
        Needs {
            schema_changes: true,
            from_first_checkpoint: true,
            vanished_rows: Operation::Delete.is_among(&self.operations),
            only_changed_values: true,
            reports_missing_values: true,
            ..Needs::default()
        }
    }

    fn prepare(&self, relation: &Relation, view: &View<'_>) -> Result<Prepared, PrintError> {
        let columns = relation.columns.iter().map(|column| {
            let (attribute, sql) = (column.attribute.clone(), SqlColumn::new(column, view, &self.session)?);
            Ok(VersionColumn { attribute, sql, was_changed: false.into(), was_unknown: false.into() })
        });
        let (columns, versions) = (columns.collect::<Result<_, PrintError>>()?, &mut self.seen().versions);
        let version = Arc::new(Version {
            id: versions.len() as u32,
            class: relation.class.clone(),
            schema: relation.schema.clone(),
            columns,
            counts: Default::default(),
            lost: 0.into(),
        });
        versions.push(Arc::clone(&version));
        Ok(Box::new(version))
    }

    fn row(&self, _: &Transaction, table: &Table, change: &RowChange<'_>, out: &mut Output) -> Printed {
        let (kind, operation) = match change.action {
            Action::Insert => (0, Operation::Insert),
            Action::Update => (1, Operation::Update),
            Action::Delete => (2, Operation::Delete),
        };
        let (version, start) = (table.prepared::<Arc<Version>>(), out.bytes.len());
        if operation.is_among(&self.operations) && version.fields(change, &mut out.bytes)? {
            version.counts[usize::from(kind)].fetch_add(1, Relaxed);
            out.bytes.extend_from_slice(&version.id.to_le_bytes());
            out.bytes.push(kind);
            end_record(&mut out.bytes, start);
        }
        Ok(())
    }

    fn before_rows<'a>(&mut self, _: &Transaction, run: &Run<'a>, _: &mut Output) -> Result<&'a [u8], PrintError> {
        self.has_rows = true;
        Ok(run.bytes)
    }

    fn event(&mut self, transaction: &Transaction, event: Event<'_>, out: &mut Output) -> Printed {
        match event {
            Event::Commit if std::mem::take(&mut self.has_rows) => {
                self.seen().idle_xids.retain(|&xid| xid != transaction.xid);
                let (start, out) = (out.bytes.len(), &mut out.bytes);
                out.extend_from_slice(&transaction.xid.0.to_le_bytes());
                out.extend_from_slice(&transaction.commit_time.0.to_le_bytes());
                out.extend_from_slice(&transaction.commit_lsn.0.to_le_bytes());
                out.push(COMMIT);
                end_record(out, start);
            }
            Event::Schema(change) if change.kind != SchemaChangeKind::Dropped => {
                let note = |table| format!("the selection has DDL on {table}, which undo does not reverse");
                self.seen().notes.extend(change.after().map(note));
            }
            _ => {}
        }
        Ok(())
    }
}
