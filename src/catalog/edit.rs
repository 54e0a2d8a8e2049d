//! What a write to a catalog does to the store.
//!
//! The first pass has to redo the catalogs' pages anyway, so it keeps its edits in a [`Journal`] for the second.

use std::collections::VecDeque;

use super::{Class, Group, Key, Kind, Row, Tracker, Write};
use crate::base::{Lsn, Malformed, Oid, Xid};

/// Something whose definition a record may have changed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Touched {
    Relation(Oid),
    Schema(Oid),
    /// An enum's labels, or any type's name.
    Type(Oid),
    /// The table was given this file in its tablespace.
    File {
        table: Oid,
        file: Oid,
    },
}

pub(super) enum Edit {
    Row {
        key: Key,
        /// `None` if it was deleted.
        row: Option<Row>,
        is_of_table: bool,
        /// It is a schema or a type that was altered, or a relation that has a new file.
        is_moved: bool,
    },
    /// It takes effect at once, whatever becomes of its transaction.
    Inplace(Row),
    /// It is to a column of this index or TOAST table, which nothing will look up.
    Unneeded(Oid),
    /// It could not be read.
    Unreadable,
}

impl Edit {
    /// `None` if nothing changes that is kept.
    pub fn of(write: &Write<'_>) -> Result<Option<Self>, Malformed> {
        let (written, row, is_moved) = match write {
            Write::Update { old, new: written } => {
                let (old, new) = (old.row()?, written.row()?);
                let is_moved = match (&old, &new) {
                    _ if old == new => return Ok(None),
                    (Row::Class(old), Row::Class(new)) => {
                        old.relfilenode != new.relfilenode && old.reltablespace == new.reltablespace
                    }
                    _ => matches!(new.kind(), Kind::Namespace | Kind::Type),
                };
                (written, Some(new), is_moved)
            }
            Write::Insert(new) | Write::Unreadable(Some(new)) => (new, Some(new.row()?), false),
            Write::Delete(old) => (old, None, false),
            Write::Unreadable(None) => return Ok(Some(Self::Unreadable)),
            Write::Inplace { new, .. } => return Ok(Some(Self::Inplace(new.clone()))),
        };
        let is_table = |class: &Class| b"rpm".contains(&class.relkind) && b"pu".contains(&class.relpersistence);
        let is_of_table = match (written.key().group, &row) {
            (Group(Kind::Attribute | Kind::Index | Kind::Inherits, _), _) => true,
            (_, Some(Row::Class(class))) => is_table(class),
            _ => written.unread.class()?.as_ref().is_some_and(is_table),
        };
        Ok(Some(Self::Row { key: written.key(), row, is_of_table, is_moved }))
    }

    #[inline]
    pub fn note_touched(&self, lsn: Lsn, touched: &mut Vec<(Lsn, Touched)>) {
        let (oid, is_of_table) = match *self {
            Self::Row { key: Key { group: Group(kind, oid), .. }, ref row, is_of_table, is_moved } => {
                match row {
                    Some(Row::Class(class)) if is_moved => {
                        touched.push((lsn, Touched::File { table: oid, file: class.relfilenode }))
                    }
                    _ if kind == Kind::Enum || is_moved && kind == Kind::Type => {
                        touched.push((lsn, Touched::Type(oid)))
                    }
                    _ if is_moved => touched.push((lsn, Touched::Schema(oid))),
                    _ => {}
                }
                (oid, is_of_table)
            }
            Self::Unneeded(oid) => (oid, true),
            Self::Inplace(_) | Self::Unreadable => return,
        };
        if is_of_table && touched.last() != Some(&(lsn, Touched::Relation(oid))) {
            touched.push((lsn, Touched::Relation(oid)));
        }
    }
}

/// An edit, and the record that made it.
pub(super) struct Logged {
    pub lsn: Lsn,
    pub xid: Xid,
    pub edit: Edit,
}

/// The edits of all records before `until`, and the tracker that goes on from there.
pub(crate) struct Journal {
    pub(super) edits: VecDeque<Logged>,
    pub(super) until: Lsn,
    pub(super) tracker: Tracker,
}

impl Journal {
    /// About what an edit takes in memory, with its row.
    pub(super) const EDIT_SIZE: usize = 160;

    /// Every version of a relation that was written.
    pub fn classes(&self) -> impl Iterator<Item = &Class> + Clone {
        self.edits.iter().filter_map(|logged| match &logged.edit {
            Edit::Row { row: Some(Row::Class(class)), .. } | Edit::Inplace(Row::Class(class)) => Some(&**class),
            _ => None,
        })
    }

    /// Drops the edits of records that will not be read again, and returns how many are left.
    pub fn start_at(&mut self, lsn: Lsn) -> usize {
        self.edits.drain(..self.edits.partition_point(|logged| logged.lsn < lsn));
        self.edits.len()
    }
}
