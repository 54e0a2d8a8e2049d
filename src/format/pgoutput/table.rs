//! One version of a published table, and its Insert, Update and Delete messages.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::schema::Description;
use super::{Coverage, Fields, Selection};
use crate::base::{Oid, Out, VecWriter, Xid};
use crate::catalog::{Column, Relation, View};
use crate::expr::{Filter, Source, Tuple};
use crate::output::{Output, Printed};
use crate::rows::{Action, Datum, PrintError, RowChange, Value};
use crate::types::Session;

pub(super) struct Published {
    /// What the changes go out as: the table's own, or a root's.
    pub oid: Oid,
    pub description: Description,
    pub sends_truncate: bool,
    /// By [`Action`].
    policies: [Policy; 3],
    columns: Vec<Sent>,
    /// `O` for a whole old row, `K` for a key.
    old_tag: u8,
    has_keyless_delete: AtomicBool,
}

/// Which rows of one action are sent.
enum Policy {
    None,
    All,
    Passing(Filter),
    /// The filter cannot be evaluated, which matters only once a row needs it.
    Refused(PrintError),
}

/// A column that is sent.
struct Sent {
    source: Source,
    is_binary: bool,
}

impl Published {
    /// `None` if nothing of the table is published.
    pub fn new(
        relation: &Relation,
        coverage: &Coverage<'_>,
        binary: bool,
        view: &View<'_>,
        session: &Session,
    ) -> Result<Option<Self>, PrintError> {
        const ACTIONS: [Action; 3] = [Action::Insert, Action::Update, Action::Delete];
        let has_rows = ACTIONS.into_iter().any(|action| coverage.publishes(action));
        if !has_rows && !coverage.publishes_truncate() {
            return Ok(None);
        }
        let is_own = coverage.target.oid == relation.oid();
        if !is_own && relation.hides_columns {
            let cause = "a publication sends it as its root, which would describe the columns that are hidden";
            return Err(PrintError::new(cause, "pass --via-root too"));
        }
        let mut root = (!is_own).then(|| Relation::new(coverage.target, view, session)).transpose()?;
        root.iter_mut().filter(|_| relation.is_identity_assumed).for_each(Relation::assume_full_identity);
        let target = root.as_ref().unwrap_or(relation);
        let selection = if has_rows { coverage.selection(target, session.major())? } else { Selection::default() };
        let sent = |column: &Column| {
            Source::of(column, relation)
                .map(|source| Sent { source, is_binary: binary && column.data_type.has_binary() })
        };
        let columns = target.columns.iter().filter(|column| selection.has(&column.attribute)).map(sent);
        let policy = |action| match coverage.filters(action) {
            _ if !coverage.publishes(action) => Policy::None,
            filters if filters.is_empty() => Policy::All,
            filters => {
                Filter::new(&filters, target, relation, view, session).map_or_else(Policy::Refused, Policy::Passing)
            }
        };
        Ok(Some(Self {
            oid: target.oid(),
            description: Description::new(relation, root.as_ref(), &selection, view, session)?,
            // Emptying one partition is not emptying the root.
            sends_truncate: coverage.publishes_truncate() && is_own,
            policies: ACTIONS.map(policy),
            columns: columns.collect::<Result<_, _>>()?,
            old_tag: if target.has_full_identity() { b'O' } else { b'K' },
            has_keyless_delete: AtomicBool::new(false),
        }))
    }

    /// Notes a delete that has no old row, and so cannot be sent. True the first time, if deletes are published.
    pub fn is_first_keyless_delete(&self) -> bool {
        !matches!(self.policies[Action::Delete as usize], Policy::None) && !self.has_keyless_delete.swap(true, Relaxed)
    }

    #[inline(always)]
    pub fn row(&self, change: &RowChange<'_>, streamed: Option<Xid>, session: &Session, out: &mut Output) -> Printed {
        let (Policy::All, None, Some(new)) = (&self.policies[change.action as usize], &change.old, change.new) else {
            return self.any_row(change, streamed, session, out);
        };
        let fields = Fields::begin(out, change.lsn, b"IUD"[change.action as usize], streamed).oid(self.oid);
        self.tuple(b'N', Tuple::New(new), session, fields.0)?;
        out.end()
    }

    #[inline(never)]
    fn any_row(&self, change: &RowChange<'_>, streamed: Option<Xid>, session: &Session, out: &mut Output) -> Printed {
        let (mut action, mut old, mut new) = (change.action, change.old.map(Tuple::Old), change.new.map(Tuple::New));
        match (&self.policies[action as usize], change.old, change.new) {
            (Policy::None, ..) => return Ok(()),
            (Policy::All, ..) => {}
            (Policy::Refused(error), ..) => return Err(error.clone()),
            // To the reader, a row that enters the filter is inserted, and one that leaves it is deleted.
            (Policy::Passing(filter), Some(before), Some(after)) => {
                let completed = Tuple::Completed { new: after, old: before };
                match (filter.passes(Tuple::Old(before))?, filter.passes(completed)?) {
                    (false, false) => return Ok(()),
                    (false, true) => (action, old, new) = (Action::Insert, None, Some(completed)),
                    (true, false) => (action, new) = (Action::Delete, None),
                    (true, true) => {}
                }
            }
            (Policy::Passing(filter), ..) => {
                if !new.or(old).map_or(Ok(false), |tuple| filter.passes(tuple))? {
                    return Ok(());
                }
            }
        }
        let fields = Fields::begin(out, change.lsn, b"IUD"[action as usize], streamed).oid(self.oid);
        if let Some(old) = old {
            self.any_tuple(self.old_tag, old, session, fields.0)?;
        }
        if let Some(new) = new {
            self.any_tuple(b'N', new, session, fields.0)?;
        }
        out.end()
    }

    #[inline(never)]
    fn any_tuple(&self, tag: u8, tuple: Tuple<'_>, session: &Session, out: &mut Vec<u8>) -> Printed {
        self.tuple(tag, tuple, session, out)
    }

    #[inline(always)]
    fn tuple(&self, tag: u8, tuple: Tuple<'_>, session: &Session, out: &mut Vec<u8>) -> Printed {
        let (out, [high, low]) = (&mut VecWriter::new(out), (self.columns.len() as u16).to_be_bytes());
        out.put(&[tag, high, low]);
        for column in &self.columns {
            let datum = match tuple.get(column.source) {
                Value::Datum(datum) => datum,
                // The protocol has one way to say that a value is not sent.
                other => {
                    out.push(if let Value::Null = other { b'n' } else { b'u' });
                    continue;
                }
            };
            out.put(&[if column.is_binary { b'b' } else { b't' }, 0, 0, 0, 0]);
            let start = out.len();
            if column.is_binary || session.converts_for_client() {
                out.lend(|out| convert(datum, column.is_binary, session, out))?;
            } else {
                datum.write_text(out)?;
            }
            let len = i32::try_from(out.len() - start).map_err(|_| too_long())?;
            out.bytes()[start - 4..][..4].copy_from_slice(&len.to_be_bytes());
        }
        Ok(())
    }
}

/// Appends a value in its binary form, or in the client's encoding.
#[inline(never)]
fn convert(datum: Datum<'_>, is_binary: bool, session: &Session, out: &mut Vec<u8>) -> Printed {
    if is_binary {
        return datum.binary(out);
    }
    let start = out.len();
    datum.text(out)?;
    Ok(session.to_client(out, start)?)
}

#[cold]
fn too_long() -> PrintError {
    PrintError::new("a value prints as more than 2 GB", "use -o binary, or another format")
}
