//! Where the kept columns lie in each catalog's tuples.

use super::rows::{Constraint, Former};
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
    /// Before 12, `oid` is at the end of the tuple's header.
    Header,
    /// This major lacks it, and acts as if it were true.
    True,
}

#[derive(Debug, Clone)]
struct Layout {
    columns: Vec<Storage>,
    /// For each of [`Kind::columns`].
    places: Vec<Place>,
    /// Those of a [`Key`]'s group and member.
    key: [Place; 2],
    /// Where `relname` is, if there is no `relrewrite`. Before 11, only its name tells a transient heap and its table.
    transient_name: Option<usize>,
}

impl Layout {
    fn new(kind: Kind, attributes: &[&Attribute]) -> Self {
        let (mut columns, mut found, mut end) = (Vec::new(), Vec::new(), Some(0));
        for attribute in attributes.iter().filter(|attribute| attribute.attrelid == kind.oid()) {
            let storage = Storage::new(attribute.attlen, attribute.attalign);
            let start = end.filter(|_| attribute.attnotnull && storage.len > 0).map(|end| storage.aligned(end));
            end = start.map(|start| start + storage.len as usize);
            let fixed = start.zip(end).map(|(start, end)| Place::Fixed { start, end });
            found.push((&attribute.attname, fixed.unwrap_or(Place::Later(columns.len()))));
            columns.push(storage);
        }
        let find = |name: &str| found.iter().find(|(own, _)| ***own == *name.as_bytes()).map(|(_, place)| *place);
        let former = |name| match Kind::before_it_was_added(name) {
            Some(Former::Column(other)) => find(other),
            Some(Former::True) => Some(Place::True),
            None => (name == "oid").then_some(Place::Header),
        };
        let places: Vec<_> = kind
            .columns()
            .iter()
            .map(|&(name, _)| find(name).or_else(|| former(name)).unwrap_or(Place::Absent))
            .collect();
        let place = |name: &str| kind.column(name.as_bytes()).map_or(Place::Absent, |index| places[index]);
        let transient_name = match (find("relname"), find("relrewrite")) {
            (Some(Place::Fixed { start, .. }), None) => Some(start),
            _ => None,
        };
        Self { key: kind.key_columns().map(place), transient_name, columns, places }
    }

    #[inline(always)]
    fn cell<'a>(&self, index: usize, header: &'a [u8], tuple: &Deformer<'a>) -> Result<Cell<'a>, Malformed> {
        match self.places[index] {
            Place::Fixed { start, end } => {
                Ok(Cell::Stored(Stored::Plain(tuple.data().get(start..end).ok_or(Malformed::SHORT)?)))
            }
            Place::Later(column) if !tuple.is_null(column) => self.walk(column, tuple.clone()),
            Place::Header => Ok(Cell::Stored(Stored::Plain(oid_in(header)?))),
            Place::True => Ok(Cell::Portable(&[1])),
            _ => Ok(Cell::Absent),
        }
    }

    /// A part of the key, which is a number at a fixed place, or else 0.
    #[inline(always)]
    fn key_part(place: Place, header: &[u8], data: &[u8]) -> Result<u32, Malformed> {
        match place {
            Place::Fixed { start, end } if end - start == 2 => {
                Cursor::at(data, start)?.i16().map(|number| number as u32)
            }
            Place::Fixed { start, .. } => Cursor::at(data, start)?.u32(),
            Place::Header => Cursor::new(oid_in(header)?).u32(),
            Place::Absent => Ok(0),
            _ => Err(Malformed("a catalog's key may be null")),
        }
    }

    #[inline(never)]
    fn walk<'a>(&self, column: usize, mut tuple: Deformer<'a>) -> Result<Cell<'a>, Malformed> {
        let last = self.columns[..=column].iter().try_fold(None, |_, &storage| tuple.next(storage))?;
        Ok(last.map_or(Cell::Absent, Cell::Stored))
    }
}

pub(super) fn oid_in(header: &[u8]) -> Result<&[u8], Malformed> {
    header.last_chunk::<4>().map(|oid| &oid[..]).ok_or(Malformed::SHORT)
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
        let (layout, (header, data)) = (&self.0[kind as usize], tuple.split()?);
        let [group, member] = layout.key.map(|place| Layout::key_part(place, header, data));
        let key = Key { group: Group(kind, Oid(group?)), member: member? };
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
        let (columns, (header, _)) = (Deformer::new(self.tuple)?, self.tuple.split()?);
        let mut row = Row::read(
            self.key.group.0,
            #[inline(always)]
            |index| self.layout.cell(index, header, &columns),
        )?;
        if let Row::Class(class) = &mut row {
            self.find_rewritten(class, columns.data());
        }
        Ok(row.kept())
    }

    /// If it is of `pg_class`, all but its name.
    #[inline]
    pub fn class(&self) -> Result<Option<Class>, Malformed> {
        if self.key.group.0 != Kind::Class {
            return Ok(None);
        }
        let (columns, (header, _)) = (Deformer::new(self.tuple)?, self.tuple.split()?);
        let mut class = Class::read(
            false,
            #[inline(always)]
            |index| self.layout.cell(index, header, &columns),
        )?;
        self.find_rewritten(&mut class, columns.data());
        Ok(Some(class))
    }

    #[inline]
    fn find_rewritten(&self, class: &mut Class, data: &[u8]) {
        let owner = |start: usize| {
            let digits = Cursor::new(data.get(start..)?.strip_prefix(b"pg_temp_")?).c_string().ok()?;
            str::from_utf8(digits).ok()?.parse().ok().map(Oid)
        };
        if let Some(start) = self.layout.transient_name {
            class.relrewrite = owner(start).filter(|_| class.relkind == b'r').unwrap_or(Oid::INVALID);
        }
    }

    /// False only if a tuple with the columns `data` is sure to give the same row.
    pub fn may_differ_from(&self, data: &[u8]) -> bool {
        let Ok((_, own)) = self.tuple.split() else { return true };
        own.len() != data.len()
            || self.layout.places.iter().any(|place| match *place {
                Place::Absent | Place::Header | Place::True => false,
                Place::Fixed { start, end } => own.get(start..end) != data.get(start..end),
                Place::Later(_) => true,
            })
    }
}
