//! The columns that rows are gathered under, and the number by which a row names them.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use arrow_schema::{Schema, SchemaRef};

use super::kind::{ColumnType, Kind};
use crate::base::{Map, lock};

/// What a change has after its table's columns.
const FACTS: [(&str, ColumnType); 5] = [
    ("_op", ColumnType::TEXT),
    ("_xid", ColumnType::single(Kind::Integer(8))),
    ("_commit_time", ColumnType::single(Kind::TimestampTz)),
    ("_position", ColumnType::TEXT),
    ("_unchanged", ColumnType { kind: Kind::Text, is_list: true }),
];

/// A table's own columns, by name.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Columns(pub(super) Vec<(String, ColumnType)>);

impl Columns {
    /// Adds those of another version of the table. One that both have gets a type that holds the values of both.
    pub fn add(&mut self, other: Self) {
        for (name, their) in other.0 {
            match self.0.iter_mut().find(|(known, _)| *known == name) {
                Some((_, own)) => *own = own.join(their),
                None => self.0.push((name, their)),
            }
        }
    }

    /// Those that a schema has. For one of changes, these are all but the last five.
    pub fn of_schema(schema: &Schema, has_facts: bool) -> Result<Self, String> {
        let read = |field: &Arc<arrow_schema::Field>| match ColumnType::from_arrow(field.data_type()) {
            Some(column_type) => Ok((field.name().clone(), column_type)),
            None => Err(format!("no column gets the type {}, which {} has there", field.data_type(), field.name())),
        };
        let mut columns: Vec<_> = schema.fields().iter().map(read).collect::<Result<_, _>>()?;
        let facts = columns.split_off(columns.len().saturating_sub(if has_facts { FACTS.len() } else { 0 }));
        let this = Self(columns);
        match !has_facts || this.facts().eq(facts) {
            true => Ok(this),
            false => Err("it does not end with _op, _xid, _commit_time, _position and _unchanged".into()),
        }
    }

    /// A name that the table has too gets more underscores. Most readers ignore case.
    fn facts(&self) -> impl Iterator<Item = (String, ColumnType)> {
        FACTS.into_iter().map(|(name, column_type)| {
            let mut name = name.to_owned();
            while self.0.iter().any(|(taken, _)| taken.eq_ignore_ascii_case(&name)) {
                name.insert(0, '_');
            }
            (name, column_type)
        })
    }
}

pub(crate) struct Heading {
    pub(super) number: u32,
    /// The name of the table's folder.
    pub stem: String,
    pub schema: SchemaRef,
    /// For each field.
    pub(super) types: Vec<ColumnType>,
    pub(super) columns: Columns,
}

impl Heading {
    /// The name that `_position` has here.
    pub(super) fn position_name(&self) -> Option<&str> {
        self.schema.fields().get(self.columns.0.len() + 3).map(|field| &**field.name())
    }
}

/// The headings of the tables that are in use. The rows of each keep it alive until they have been delivered.
#[derive(Default)]
pub(super) struct Headings {
    last: AtomicU32,
    by_number: Mutex<Map<u32, Weak<Heading>>>,
}

impl Headings {
    pub fn add(&self, stem: String, columns: Columns, has_facts: bool) -> Arc<Heading> {
        let all = columns.0.iter().cloned().chain(columns.facts().filter(|_| has_facts));
        let (fields, types): (Vec<_>, _) = all.map(|(name, it)| (it.field(&name), it)).unzip();
        let number = self.last.fetch_add(1, Relaxed);
        let heading = Arc::new(Heading { number, stem, schema: Arc::new(Schema::new(fields)), types, columns });
        let by_number = &mut lock(&self.by_number);
        if by_number.len() == by_number.capacity() {
            by_number.retain(|_, heading| heading.strong_count() > 0);
            let live = by_number.len();
            by_number.reserve(live);
        }
        by_number.insert(number, Arc::downgrade(&heading));
        heading
    }

    pub fn get(&self, number: u32) -> Option<Arc<Heading>> {
        lock(&self.by_number).get(&number)?.upgrade()
    }
}
