//! Where the kept columns lie in each catalog's tuples.

use super::field::{Cell, Field};
use super::rows::{Attribute, Kind, Row};
use crate::base::Malformed;
use crate::tuple::{Deformer, Storage, Stored, Tuple};

/// Where a kept column is.
#[derive(Debug, Clone, Copy)]
enum Place {
    /// This major lacks it.
    Absent,
    /// Neither it nor any column before it can be null or vary in length.
    Fixed { start: usize, end: usize },
    /// It has this index, and has to be walked to.
    Later(usize),
}

#[derive(Debug, Clone, Default)]
struct Layout {
    columns: Vec<Storage>,
    /// For each of [`Kind::columns`].
    places: Vec<Place>,
}

impl Layout {
    fn new(kind: Kind, attributes: &[&Attribute]) -> Self {
        let mut layout = Self { columns: Vec::new(), places: vec![Place::Absent; kind.columns().len()] };
        let mut end = Some(0);
        for attribute in attributes.iter().filter(|attribute| attribute.attrelid == kind.oid()) {
            let storage = Storage::new(attribute.attlen, attribute.attalign);
            let start = end.filter(|_| attribute.attnotnull && storage.len > 0).map(|end| storage.aligned(end));
            end = start.map(|start| start + storage.len as usize);
            if let Some(kept) = kind.columns().iter().position(|(name, _)| name.as_bytes() == &*attribute.attname) {
                layout.places[kept] = start
                    .zip(end)
                    .map_or(Place::Later(layout.columns.len()), |(start, end)| Place::Fixed { start, end });
            }
            layout.columns.push(storage);
        }
        layout
    }

    #[inline(always)]
    fn cell<'a>(&self, index: usize, tuple: &Deformer<'a>) -> Result<Cell<'a>, Malformed> {
        match self.places[index] {
            Place::Fixed { start, end } => {
                Ok(Cell::Stored(Stored::Plain(tuple.data().get(start..end).ok_or(Malformed::SHORT)?)))
            }
            Place::Later(column) if !tuple.is_null(column) => self.walk(column, tuple.clone()),
            _ => Ok(Cell::Absent),
        }
    }

    #[inline(never)]
    fn walk<'a>(&self, column: usize, mut tuple: Deformer<'a>) -> Result<Cell<'a>, Malformed> {
        let last = self.columns[..=column].iter().try_fold(None, |_, &storage| tuple.next(storage))?;
        Ok(last.map_or(Cell::Absent, Cell::Stored))
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Layouts(Vec<Layout>);

impl Layouts {
    /// From the rows of `pg_attribute`, in any order.
    pub fn new<'a>(attributes: impl Iterator<Item = &'a Attribute>) -> Self {
        let mut attributes: Vec<_> = attributes.filter(|attribute| attribute.attrelid.0 < 10_000).collect();
        attributes.sort_by_key(|attribute| attribute.attnum);
        Self(Kind::ALL.iter().map(|&kind| Layout::new(kind, &attributes)).collect())
    }

    /// Which mapped catalog a tuple is of. Within a major, no two have the same number of columns.
    pub fn identify(&self, tuple: Tuple<'_>, shared: bool) -> Option<Kind> {
        let columns = tuple.columns().ok()?;
        let fits = |kind: &Kind| {
            kind.is_mapped() && kind.is_shared() == shared && self.0[*kind as usize].columns.len() == columns
        };
        Kind::ALL.iter().copied().find(fits)
    }

    /// `None` for a row that is not kept.
    pub fn read(&self, kind: Kind, tuple: Tuple<'_>) -> Result<Option<Row>, Malformed> {
        const ATTNUM: usize = 4;
        let (layout, tuple) = (&self.0[kind as usize], Deformer::new(tuple)?);
        // Most rows of `pg_attribute` that DDL writes are of system columns.
        if kind == Kind::Attribute && i16::from_cell(layout.cell(ATTNUM, &tuple)?)? < 1 {
            return Ok(None);
        }
        debug_assert_eq!(Kind::Attribute.columns()[ATTNUM].0, "attnum");
        Row::read(
            kind,
            #[inline(always)]
            |index| layout.cell(index, &tuple),
        )
        .map(|row| Some(row.kept()))
    }
}
