//! A queued change's tuples to rows: TOAST put back, values decompressed, and defaults from the catalog filled in.

use std::ops::Range;

use super::{Action, Row, RowChange, Table};
use crate::base::{Lsn, Malformed, Oid, Xid};
use crate::catalog::{Column, Relation, Var};
use crate::reorder::{Flags, RowEntry, RowKind};
use crate::tuple::{Compressed, Deformer, Stored, ToastPointer, Tuple};
use crate::types::Context;

#[derive(Debug, Clone, Copy)]
pub(super) enum Cell<'a> {
    Null,
    Unchanged,
    Unknown,
    Borrowed(&'a [u8]),
    Scratch { start: usize, len: u32 },
}

/// An out-of-line value whose chunks have been joined.
#[derive(Debug, Clone)]
pub(crate) struct ToastValue {
    pub id: Oid,
    pub bytes: Range<usize>,
    /// It was looked up for the old row. The server would not have it for the new one.
    pub is_fetched: bool,
}

/// The out-of-line values that were written or deleted with a row.
#[derive(Clone, Copy)]
pub(crate) struct Toast<'a> {
    pub values: &'a [ToastValue],
    pub bytes: &'a [u8],
}

impl<'a> Toast<'a> {
    fn get(self, pointer: ToastPointer, side: Side) -> Option<&'a [u8]> {
        let is_it = |value: &&ToastValue| value.id == pointer.value && !(value.is_fetched && side == Side::New);
        self.bytes.get(self.values.iter().rfind(is_it)?.bytes.clone())
    }
}

/// Something about a row that could not be given.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Shortfall {
    /// The whole change.
    Row,
    OldRow,
    Value,
    /// What `--where` needs of it, so that it is left out.
    Untested,
    UnknownType(Oid),
}

/// The buffers behind one change's rows, used again for the next.
#[derive(Default)]
pub(crate) struct Cells<'a> {
    old: Vec<Cell<'a>>,
    new: Vec<Cell<'a>>,
    pub scratch: Vec<u8>,
    /// Whether even the usual tuple is read in the general way.
    pub is_general: bool,
    spare: (Vec<Cell<'a>>, Vec<u8>),
    /// Whether rows are given as they are stored: with no projection, and an old one from a page whole, whatever the
    /// replica identity.
    pub shows_whole_old: bool,
    /// The out-of-line values of the new row that are not in the log.
    untouched: Vec<Oid>,
    /// What the last change lacked.
    pub shortfalls: Vec<Shortfall>,
}

/// Calls `each` with every column that is not dropped, and its stored value if it has one.
#[inline]
pub(crate) fn walk<'a>(
    relation: &'a Relation,
    tuple: &'a [u8],
    mut each: impl FnMut(&'a Column, Option<Stored<'a>>, bool) -> Result<(), Malformed>,
) -> Result<(), Malformed> {
    if Tuple(tuple).columns()? > relation.layout.len() {
        return Err(Malformed("the row has more columns than the catalog knows of"));
    }
    let (mut deformer, mut columns) = (Deformer::new(Tuple(tuple))?, relation.columns.iter());
    for slot in &relation.layout {
        let is_missing = deformer.is_exhausted();
        let stored = deformer.next(slot.storage)?;
        if !slot.is_dropped
            && let Some(column) = columns.next()
        {
            each(column, stored, is_missing)?;
        }
    }
    Ok(())
}

/// The out-of-line values that a tuple points to.
pub(crate) fn external_values(relation: &Relation, tuple: &[u8]) -> Result<Vec<ToastPointer>, Malformed> {
    let (mut columns, mut pointers) = (Deformer::new(Tuple(tuple))?, Vec::new());
    // A dropped column's value is still there, and is deleted with the row.
    for slot in &relation.layout {
        if let Some(Stored::External(pointer)) = columns.next(slot.storage)? {
            pointers.push(pointer);
        }
    }
    Ok(pointers)
}

/// Those of them that are in some of the columns.
pub(crate) fn shown_values(
    relation: &Relation,
    tuple: &[u8],
    is_shown: fn(&Column) -> bool,
) -> Result<Vec<ToastPointer>, Malformed> {
    let mut pointers = Vec::new();
    walk(relation, tuple, |column, stored, _| {
        if let Some(Stored::External(pointer)) = stored.filter(|_| is_shown(column)) {
            pointers.push(pointer);
        }
        Ok(())
    })?;
    Ok(pointers)
}

/// Whether the server would have logged the old key of an update at `wal_level=logical`.
fn is_key_logged(relation: &Relation, old: &[u8], new: &[u8]) -> Result<bool, Malformed> {
    let (mut old, mut new) = (Deformer::new(Tuple(old))?, Deformer::new(Tuple(new))?);
    let mut keys = relation.identity_key.len();
    let mut columns = relation.columns.iter();
    for slot in &relation.layout {
        let is_missing = old.is_exhausted();
        let (old, new) = (old.next(slot.storage)?, new.next(slot.storage)?);
        if let Some(column) = (!slot.is_dropped).then(|| columns.next()).flatten().filter(|column| column.is_identity) {
            let old = if is_missing { column.missing.datum().map(Stored::Plain) } else { old };
            keys -= 1;
            if old != new || matches!(old, Some(Stored::External(_))) {
                return Ok(true);
            } else if keys == 0 {
                break;
            }
        }
    }
    Ok(false)
}

/// Marks in `changed` the columns that an update changed, given the values that were written with it. False if that
/// cannot be told.
pub(crate) fn changed_columns(
    relation: &Relation,
    entry: &RowEntry<'_>,
    toast: &[ToastValue],
    changed: &mut [bool],
) -> Result<bool, Malformed> {
    if entry.new.is_empty() || !(entry.flags.has(Flags::OLD_FROM_PAGE) || entry.flags.has(Flags::OLD_IS_WHOLE)) {
        return Ok(false);
    }
    let (mut old, mut new) = (Deformer::new(Tuple(entry.old))?, Deformer::new(Tuple(entry.new))?);
    let mut columns = relation.columns.iter().zip(changed);
    for slot in &relation.layout {
        let is_missing = old.is_exhausted();
        let (old, new) = (old.next(slot.storage)?, new.next(slot.storage)?);
        if let Some((column, is_changed)) = (!slot.is_dropped).then(|| columns.next()).flatten() {
            *is_changed |= match new {
                // A logged old row has such a value inline.
                Some(Stored::External(pointer)) => toast.iter().any(|it| it.id == pointer.value && !it.is_fetched),
                _ if is_missing => column.missing.datum().map(Stored::Plain) != new,
                _ => old != new,
            };
        }
    }
    Ok(true)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    New,
    /// Every column counts.
    WholeOld,
    /// Only the replica identity does.
    OldKey,
}

impl<'a> Cells<'a> {
    /// The inner loop: what [`Self::read`] comes to for a row alone, with all of its values inline.
    #[inline(always)]
    pub fn read_plain<'b>(
        &'b mut self,
        entry: &RowEntry<'a>,
        table: &'a Table,
        context: &'b Context<'b>,
    ) -> Option<RowChange<'b>> {
        let (relation, &RowEntry { lsn, index, xid, .. }) = (&table.relation, entry);
        let action = match entry.kind {
            _ if self.is_general || table.projection.is_some() => return None,
            RowKind::Insert => Action::Insert,
            RowKind::Update if entry.old.is_empty() && !entry.flags.has(Flags::OLD_LOST) => Action::Update,
            RowKind::Delete if entry.flags == Flags::OLD_FROM_PAGE && relation.has_full_identity() => Action::Delete,
            _ => return None,
        };
        // Tables take turns, so the cells stay as many as the widest needed.
        if self.new.len() < relation.columns.len() {
            self.new.resize(relation.columns.len(), Cell::Null);
        }
        let cells = &mut self.new[..relation.columns.len()];
        let tuple = if action == Action::Delete { entry.old } else { entry.new };
        fill_plain(cells, relation, tuple).filter(|()| !table.has_unknown_type)?;
        let row = Some(Row { cells, scratch: &[], columns: &relation.columns, context });
        let (old, new) = if action == Action::Delete { (row, None) } else { (None, row) };
        Some(RowChange { action, relation, lsn, index, xid, old, new, is_old_lost: false, is_moved: false, tuple })
    }

    pub fn read<'b>(
        &'b mut self,
        entry: &RowEntry<'a>,
        table: &'a Table,
        toast: Toast<'a>,
        context: &'b Context<'b>,
    ) -> Result<RowChange<'b>, Malformed> {
        let relation = &table.relation;
        let action = match entry.kind {
            RowKind::Update => Action::Update,
            RowKind::Delete => Action::Delete,
            _ => Action::Insert,
        };
        self.scratch.clear();
        self.untouched.clear();
        self.shortfalls.clear();
        if action != Action::Delete {
            self.fill(Side::New, entry, relation, toast)?;
        }
        let old = if action == Action::Insert { None } else { self.old_side(entry, relation)? };
        if let Some(side) = old {
            self.fill(side, entry, relation, toast)?;
        }
        let has_new = action != Action::Delete;
        let is_projected = table.projection.is_some() && !self.shows_whole_old;
        if is_projected {
            self.project(table, [has_new, old.is_some()], context)?;
        }
        let table = if is_projected { table.shown() } else { table };
        let relation = &table.relation;
        if table.has_unknown_type {
            self.note_unknown_types(relation, has_new, old.is_some());
        }
        let row = |cells| Row { cells, scratch: &self.scratch, columns: &relation.columns, context };
        let (old, new) = (old.map(|_| row(&self.old)), has_new.then(|| row(&self.new)));
        let is_old_lost = !self.shortfalls.is_empty() && self.shortfalls.contains(&Shortfall::OldRow);
        let is_moved = entry.flags.has(Flags::MOVED);
        if table.reports_missing_values {
            self.shortfalls.retain(|shortfall| matches!(shortfall, Shortfall::UnknownType(_)));
        }
        Ok(RowChange {
            action,
            relation,
            lsn: entry.lsn,
            index: entry.index,
            xid: entry.xid,
            old,
            new,
            is_old_lost,
            is_moved,
            tuple: if has_new { entry.new } else { entry.old },
        })
    }

    /// Makes the new and the old row, as far as they are `present`, those of [`Table::shown`].
    pub fn project(&mut self, table: &Table, present: [bool; 2], context: &Context<'_>) -> Result<(), Malformed> {
        let Some(projection) = &table.projection else { return Ok(()) };
        let mut lacks_value = false;
        for (cells, is_old) in [(&mut self.new, false), (&mut self.old, true)] {
            if present[usize::from(is_old)] {
                projection.apply((cells, &mut self.scratch), &mut self.spare, &table.relation.columns, context)?;
                lacks_value |=
                    cells.iter().any(|it| matches!((it, is_old), (Cell::Unknown, _) | (Cell::Unchanged, true)));
            }
        }
        self.shortfalls.retain(|shortfall| lacks_value || *shortfall != Shortfall::Value);
        Ok(())
    }

    #[cold]
    fn note_unknown_types(&mut self, relation: &Relation, has_new: bool, has_old: bool) {
        let sides = [(&self.new, has_new), (&self.old, has_old)].into_iter().filter(|(_, is_there)| *is_there);
        let cells = sides.flat_map(|(cells, _)| cells.iter().zip(&relation.columns));
        let present = cells.filter(|(cell, _)| matches!(cell, Cell::Borrowed(_) | Cell::Scratch { .. }));
        self.shortfalls
            .extend(present.filter_map(|(_, column)| column.data_type.unknown_type()).map(Shortfall::UnknownType));
    }

    /// Begins a row that comes from a query, and not from the log.
    pub fn start_fetched(&mut self) {
        self.new.clear();
        self.scratch.clear();
    }

    /// Adds its next column: what `append` appends, or null if it returns false.
    pub fn push_fetched<E>(&mut self, append: impl FnOnce(&mut Vec<u8>) -> Result<bool, E>) -> Result<(), E> {
        let start = self.scratch.len();
        let is_there = append(&mut self.scratch)?;
        self.new.push(if is_there {
            Cell::Scratch { start, len: (self.scratch.len() - start) as u32 }
        } else {
            Cell::Null
        });
        Ok(())
    }

    /// That row, as an insert.
    pub fn fetched<'b>(&'b self, table: &'b Table, lsn: Lsn, context: &'b Context<'b>) -> RowChange<'b> {
        let relation = &table.relation;
        let new = Some(Row { cells: &self.new, scratch: &self.scratch, columns: &relation.columns, context });
        RowChange {
            action: Action::Insert,
            relation,
            lsn,
            index: 0,
            xid: Xid::INVALID,
            old: None,
            new,
            is_old_lost: false,
            is_moved: false,
            tuple: &[],
        }
    }

    /// How much of the old tuple to show: what the server would at `wal_level=logical`.
    #[inline(always)]
    fn old_side(&mut self, entry: &RowEntry<'a>, relation: &Relation) -> Result<Option<Side>, Malformed> {
        let (is_full, has_key) =
            (relation.has_full_identity() || self.shows_whole_old, !relation.identity_key.is_empty());
        if entry.flags.has(Flags::OLD_FROM_PAGE) {
            let shows_key = || Ok(entry.kind == RowKind::Delete || is_key_logged(relation, entry.old, entry.new)?);
            return Ok(if is_full { Some(Side::WholeOld) } else { (has_key && shows_key()?).then_some(Side::OldKey) });
        }
        let is_whole = entry.flags.has(Flags::OLD_IS_WHOLE);
        if entry.flags.has(Flags::OLD_LOST) && (is_full || has_key && entry.flags.has(Flags::PHYSICAL)) {
            self.shortfalls.push(Shortfall::OldRow);
        }
        Ok((!entry.old.is_empty()).then_some(if is_whole { Side::WholeOld } else { Side::OldKey }))
    }

    #[inline(never)]
    fn fill(
        &mut self,
        side: Side,
        entry: &RowEntry<'a>,
        relation: &'a Relation,
        toast: Toast<'a>,
    ) -> Result<(), Malformed> {
        let Self { old, new, scratch, untouched, shortfalls, is_general, .. } = self;
        let (cells, tuple) = if side == Side::New { (new, entry.new) } else { (old, entry.old) };
        cells.resize(relation.columns.len(), Cell::Null);
        if side != Side::OldKey && !*is_general && fill_plain(cells, relation, tuple).is_some() {
            return Ok(());
        }
        cells.clear();
        walk(
            relation,
            tuple,
            #[inline(always)]
            |column, stored, is_missing| {
                let mut lacks = |shortfall, cell| {
                    shortfalls.push(shortfall);
                    cell
                };
                cells.push(match stored {
                    // A logged key has nulls for the other columns, and its own are never null.
                    _ if side == Side::OldKey && (!column.is_identity || stored.is_none() && !is_missing) => {
                        Cell::Unknown
                    }
                    Some(Stored::Plain(datum)) => Cell::Borrowed(datum),
                    None => match &column.missing {
                        Var::Datum(datum) if is_missing => Cell::Borrowed(datum),
                        Var::Unknown(_) if is_missing => lacks(Shortfall::Value, Cell::Unknown),
                        _ => Cell::Null,
                    },
                    Some(Stored::Compressed(compressed)) => inflate(compressed, scratch)?,
                    Some(Stored::External(pointer)) => match toast.get(pointer, side) {
                        Some(joined) if joined.len() == pointer.stored_size && pointer.compressed => {
                            inflate(Compressed(joined), scratch)?
                        }
                        Some(joined) if joined.len() == pointer.stored_size => Cell::Borrowed(joined),
                        None if side == Side::New && entry.kind == RowKind::Update => {
                            untouched.push(pointer.value);
                            Cell::Unchanged
                        }
                        _ if side == Side::New => {
                            return Err(Malformed("the chunks of an out-of-line value are not all in the log"));
                        }
                        _ if untouched.contains(&pointer.value) => lacks(Shortfall::Value, Cell::Unchanged),
                        _ => lacks(Shortfall::Value, Cell::Unknown),
                    },
                });
                Ok(())
            },
        )
    }
}

/// The inner loop, for the usual tuple: it has every column, and none is compressed or out of line.
#[inline(always)]
fn fill_plain<'a>(cells: &mut [Cell<'a>], relation: &Relation, tuple: &'a [u8]) -> Option<()> {
    let columns = Deformer::new(Tuple(tuple)).ok().filter(|_| Tuple(tuple).columns() == Ok(relation.layout.len()))?;

    let mut offset = 0;
    if !columns.has_nulls() && cells.len() == relation.layout.len() {
        for (cell, slot) in cells.iter_mut().zip(&relation.layout) {
            *cell = Cell::Borrowed(slot.storage.read_plain(columns.data(), &mut offset)?);
        }
        return Some(());
    }
    let mut cells = cells.iter_mut();
    for (index, slot) in relation.layout.iter().enumerate() {
        let cell = match columns.is_null(index) {
            true => Cell::Null,
            false => Cell::Borrowed(slot.storage.read_plain(columns.data(), &mut offset)?),
        };
        if !slot.is_dropped {
            *cells.next()? = cell;
        }
    }
    Some(())
}

fn inflate<'a>(compressed: Compressed<'_>, scratch: &mut Vec<u8>) -> Result<Cell<'a>, Malformed> {
    let start = scratch.len();
    compressed.append_to(scratch)?;
    Ok(Cell::Scratch { start, len: (scratch.len() - start) as u32 })
}
