//! A table's description at one moment: all that is needed to read and name its rows.

use std::sync::Arc;

use derive_more::Display;

use super::rows::{Attribute, Class, Index, Inherits};
use super::{ARRAY_HEADER, Name, Var, View};
use crate::base::{Malformed, Oid};
use crate::tuple::Storage;
use crate::types::{Session, Type, ValueError};

/// A table as a change saw it.
///
/// Names are bytes in the database's encoding. It is displayed as `schema.name`, for messages.
#[derive(Display)]
#[display("{schema}.{}", class.relname)]
pub struct Relation {
    pub(crate) class: Class,
    pub(crate) schema: Name,
    /// The columns that are not dropped.
    pub(crate) columns: Vec<Column>,
    /// Every column that a tuple may hold, dropped ones too.
    pub(crate) layout: Vec<StoredColumn>,
    /// Indexes into `columns`, in the key's order.
    pub(crate) primary_key: Vec<usize>,
    /// The same for the index that is the replica identity; empty under FULL and NOTHING.
    pub(crate) identity_key: Vec<usize>,
    /// Whether a value has to look up names in the catalog to be printed.
    pub(crate) needs_lookup: bool,
    /// Whether it is shown with REPLICA IDENTITY FULL, whatever the catalog says.
    pub(crate) is_identity_assumed: bool,
    /// Whether a column has been left out of `columns`, or masked.
    pub(crate) hides_columns: bool,
    /// With `--via-root`, the table whose rows are shown as this one's: one of its partitions, or itself.
    pub(crate) shows_rows_of: Option<Oid>,
    /// The followed tables that it is a partition of or inherits from, for a consumer that makes tables.
    pub(crate) parents: Vec<Relation>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct StoredColumn {
    pub storage: Storage,
    pub is_dropped: bool,
}

/// A column of a [`Relation`].
pub struct Column {
    pub(crate) attribute: Attribute,
    pub(crate) data_type: Arc<Type>,
    /// Its value in rows that were written before it was added.
    pub(crate) missing: Var,
    /// Whether an old row that was logged has it: under REPLICA IDENTITY FULL, every column.
    pub(crate) is_identity: bool,
    /// Whether `--where` reads it.
    pub(crate) is_tested: bool,
    /// Whether its values are shown as hashes, or among a table's stored columns, not at all.
    pub(crate) is_masked: bool,
    pub(crate) is_excluded: bool,
}

impl Column {
    /// Its name.
    pub fn name(&self) -> &[u8] {
        &self.attribute.attname
    }

    /// Its type.
    pub fn type_oid(&self) -> Oid {
        self.attribute.atttypid
    }

    /// `atttypmod`: the length or precision as the type encodes it, or -1.
    pub fn type_modifier(&self) -> i32 {
        self.attribute.atttypmod
    }

    /// Whether it is a generated column, stored or virtual.
    pub fn is_generated(&self) -> bool {
        self.attribute.attgenerated != 0
    }

    /// Whether it is computed when it is read, so that no tuple has its value.
    pub(crate) fn is_virtual(&self) -> bool {
        self.attribute.attgenerated == b'v'
    }
}

impl Relation {
    pub(crate) fn new(class: &Class, view: &View<'_>, session: &Session) -> Result<Self, ValueError> {
        let attributes = view.members::<Attribute>(class.oid);
        if attributes.iter().zip(1..).any(|(attribute, number)| attribute.attnum != number) {
            return Err(Malformed("the catalog lacks one of the table's columns").into());
        }
        let slot = |attribute: &&Attribute| StoredColumn {
            storage: Storage::new(attribute.attlen, attribute.attalign),
            is_dropped: attribute.attisdropped,
        };
        let layout = attributes.iter().map(slot).collect();
        let mut columns = Vec::<Column>::with_capacity(attributes.len());
        for attribute in attributes.into_iter().filter(|attribute| !attribute.attisdropped) {
            let data_type = match columns.iter().rfind(|column| column.type_oid() == attribute.atttypid) {
                Some(alike) => Arc::clone(&alike.data_type),
                None => Type::shared(attribute.atttypid, view, session)?,
            };
            let missing = missing_value(attribute)?;
            let attribute = attribute.clone();
            let (is_identity, is_tested, is_masked, is_excluded) = Default::default();
            columns.push(Column { attribute, data_type, missing, is_identity, is_tested, is_masked, is_excluded });
        }

        let indexes = view.members::<Index>(class.oid);
        let key = |is_chosen: &dyn Fn(&Index) -> bool| -> Vec<usize> {
            let index = indexes.iter().find(|index| index.indisvalid && is_chosen(index));
            let numbers = index.into_iter().flat_map(|index| index.indkey.iter().take(index.indnkeyatts as usize));
            numbers.filter_map(|&number| columns.iter().position(|column| column.attribute.attnum == number)).collect()
        };
        let primary_key = key(&|index| index.indisprimary);
        // A deferrable key does not identify a row.
        let identity_key = key(&|index| match class.relreplident {
            b'd' => index.indisprimary && index.indimmediate,
            b'i' => index.indisreplident && index.indimmediate,
            _ => false,
        });
        for (index, column) in columns.iter_mut().enumerate() {
            column.is_identity = class.relreplident == b'f' || identity_key.contains(&index);
        }
        let schema =
            view.schema_name(class.relnamespace).ok_or(Malformed("the catalog lacks the table's schema"))?.clone();
        let needs_lookup = columns.iter().any(|column| column.data_type.needs_lookup());
        let (class, (is_identity_assumed, hides_columns, shows_rows_of, parents)) = (class.clone(), Default::default());
        Ok(Self {
            class,
            schema,
            columns,
            layout,
            primary_key,
            identity_key,
            needs_lookup,
            is_identity_assumed,
            hides_columns,
            shows_rows_of,
            parents,
        })
    }

    /// Its OID, which a rename or a rewrite does not change.
    pub fn oid(&self) -> Oid {
        self.class.oid
    }

    /// Its schema's name.
    pub fn schema(&self) -> &[u8] {
        &self.schema
    }

    /// Its name.
    pub fn name(&self) -> &[u8] {
        &self.class.relname
    }

    /// Its columns in order, without dropped ones.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// The indexes into [`Self::columns`] of the replica identity's index, or else of the primary key.
    pub fn key(&self) -> &[usize] {
        if self.identity_key.is_empty() { &self.primary_key } else { &self.identity_key }
    }

    /// The index into [`Self::columns`] of the one with that name.
    pub(crate) fn column_named(&self, name: &[u8]) -> Option<usize> {
        self.columns.iter().position(|column| column.name() == name)
    }

    /// The column with that `attnum`.
    pub(crate) fn column_numbered(&self, number: i16) -> Option<&Column> {
        self.columns.binary_search_by_key(&number, |column| column.attribute.attnum).ok().map(|at| &self.columns[at])
    }

    /// Shows the table as if it had REPLICA IDENTITY FULL.
    pub(crate) fn assume_full_identity(&mut self) {
        (self.class.relreplident, self.is_identity_assumed) = (b'f', true);
        self.columns.iter_mut().for_each(|column| column.is_identity = true);
    }

    pub(crate) fn has_full_identity(&self) -> bool {
        self.class.relreplident == b'f'
    }
}

/// `attmissingval` is an array of one element.
fn missing_value(attribute: &Attribute) -> Result<Var, Malformed> {
    match &attribute.attmissingval {
        _ if !attribute.atthasmissing => Ok(Var::Null),
        Var::Datum(array) => {
            let element = array.get(ARRAY_HEADER..).ok_or(Malformed::SHORT)?;
            Ok(Var::Datum(Storage::new(attribute.attlen, attribute.attalign).read(element, &mut 0)?.inline()?.into()))
        }
        other => Ok(other.clone()),
    }
}

impl<'a> View<'a> {
    /// Whether a table's primary key may have duplicates in the middle of a transaction.
    pub fn has_deferrable_key(&self, table: Oid) -> bool {
        self.members::<Index>(table).iter().any(|index| index.indisprimary && !index.indimmediate)
    }

    /// The tables that one is a partition of, or inherits from.
    pub fn direct_parents(&self, table: Oid) -> Vec<&'a Class> {
        self.members::<Inherits>(table).into_iter().filter_map(|link| self.get(link.inhparent)).collect()
    }

    /// The partitions below a table, at any depth, oldest first. This looks at every table.
    pub fn descendants(&self, table: Oid) -> Vec<&'a Class> {
        let is_below = |class: &&'a Class| self.ancestors_until_detached(class).iter().any(|it| it.oid == table);
        let mut found: Vec<_> = self.all::<Class>().filter(|class| class.relispartition).filter(is_below).collect();
        found.sort_by_key(|class| class.oid);
        found
    }

    /// The partitioned tables above a partition, nearest first.
    pub fn ancestors(&self, class: &'a Class) -> Vec<&'a Class> {
        self.parents(class, |link| !link.inhdetachpending)
    }

    /// The same, with one that it is being detached from: older transactions still write to it through that one.
    pub fn ancestors_until_detached(&self, class: &'a Class) -> Vec<&'a Class> {
        self.parents(class, |_| true)
    }

    fn parents(&self, class: &'a Class, holds: impl Fn(&Inherits) -> bool) -> Vec<&'a Class> {
        /// Only a damaged catalog could have a cycle.
        const MAX_DEPTH: usize = 1000;
        let parent = |class: &&'a Class| {
            let links = class.relispartition.then(|| self.members::<Inherits>(class.oid))?;
            self.get::<Class>(links.into_iter().find(|link| holds(link))?.inhparent)
        };
        std::iter::successors(Some(class), parent).skip(1).take(MAX_DEPTH).collect()
    }
}
