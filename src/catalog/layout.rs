//! Where the kept columns lie in each catalog's tuples.

use super::rows::Constraint;
use super::{Attribute, Cell, Class, Group, Key, Kind, Row};
use crate::base::{Cursor, Malformed, Oid};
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

#[derive(Debug, Clone)]
struct Layout {
    columns: Vec<Storage>,
    /// For each of [`Kind::columns`].
    places: Vec<Place>,
    /// Those of a [`Key`]'s group and member.
    key: [Place; 2],
}

impl Layout {
    fn new(kind: Kind, attributes: &[&Attribute]) -> Self {
        let (mut columns, mut places, mut end) = (Vec::new(), vec![Place::Absent; kind.columns().len()], Some(0));
        for attribute in attributes.iter().filter(|attribute| attribute.attrelid == kind.oid()) {
            let storage = Storage::new(attribute.attlen, attribute.attalign);
            let start = end.filter(|_| attribute.attnotnull && storage.len > 0).map(|end| storage.aligned(end));
            end = start.map(|start| start + storage.len as usize);
            if let Some(kept) = kind.column(&attribute.attname) {
                let fixed = start.zip(end).map(|(start, end)| Place::Fixed { start, end });
                places[kept] = fixed.unwrap_or(Place::Later(columns.len()));
            }
            columns.push(storage);
        }
        let place = |name: &str| kind.column(name.as_bytes()).map_or(Place::Absent, |index| places[index]);
        Self { key: kind.key_columns().map(place), columns, places }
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

    /// A part of the key, which is a number at a fixed place, or else 0.
    #[inline(always)]
    fn key_part(place: Place, data: &[u8]) -> Result<u32, Malformed> {
        match place {
            Place::Fixed { start, end } if end - start == 2 => {
                Cursor::at(data, start)?.i16().map(|number| number as u32)
            }
            Place::Fixed { start, .. } => Cursor::at(data, start)?.u32(),
            Place::Absent => Ok(0),
            Place::Later(_) => Err(Malformed("a catalog's key may be null")),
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
        let mut attributes: Vec<_> = attributes.filter(|attribute| attribute.attrelid < Oid::FIRST_GENBKI).collect();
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
        self.open(kind, tuple)?.map(|unread| unread.row()).transpose()
    }

    /// The same, with nothing read but its key.
    #[inline]
    pub(super) fn open<'a>(&'a self, kind: Kind, tuple: Tuple<'a>) -> Result<Option<Unread<'a>>, Malformed> {
        let (layout, (_, data)) = (&self.0[kind as usize], tuple.split()?);
        let (group, member) = (Layout::key_part(layout.key[0], data)?, Layout::key_part(layout.key[1], data)?);
        let key = Key { group: Group(kind, Oid(group)), member };
        let is_system_column = kind == Kind::Attribute && key.member.cast_signed() < 1;
        let is_not_null = kind == Kind::Constraint
            && matches!(kind.column(b"contype").map(|index| layout.places[index]),
                Some(Place::Fixed { start, .. }) if data.get(start) == Some(&Constraint::NOT_NULL));
        Ok((!is_system_column && !is_not_null).then_some(Unread { key, layout, tuple }))
    }
}

/// A catalog's tuple. Most that DDL writes are only ever asked for their key.
#[derive(Clone, Copy)]
pub(super) struct Unread<'a> {
    pub key: Key,
    layout: &'a Layout,
    tuple: Tuple<'a>,
}

impl Unread<'_> {
    pub fn row(&self) -> Result<Row, Malformed> {
        let columns = Deformer::new(self.tuple)?;
        Row::read(
            self.key.group.0,
            #[inline(always)]
            |index| self.layout.cell(index, &columns),
        )
        .map(Row::kept)
    }

    /// If it is of `pg_class`, all but its name.
    #[inline]
    pub fn class(&self) -> Result<Option<Class>, Malformed> {
        if self.key.group.0 != Kind::Class {
            return Ok(None);
        }
        let columns = Deformer::new(self.tuple)?;
        Class::read(
            false,
            #[inline(always)]
            |index| self.layout.cell(index, &columns),
        )
        .map(Some)
    }

    /// False only if a tuple with the columns `data` is sure to give the same row.
    pub fn may_differ_from(&self, data: &[u8]) -> bool {
        let Ok((_, own)) = self.tuple.split() else { return true };
        own.len() != data.len()
            || self.layout.places.iter().any(|place| match *place {
                Place::Absent => false,
                Place::Fixed { start, end } => own.get(start..end) != data.get(start..end),
                Place::Later(_) => true,
            })
    }
}
