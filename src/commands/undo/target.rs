//! A table as it is today, which the script writes to: how its rows are found, and how they keep each other out.
//!
//! A partition is written through the root of its tree, so that the server puts each row where today's bounds want it.

use std::hash::{BuildHasher, Hasher};

use foldhash::fast::FixedState;

use crate::base::Oid;
use crate::catalog::{Index, Relation, Var, View};
use crate::format::sql::SqlTable;
use crate::rows::PrintError;
use crate::types::Session;

pub(super) struct Target {
    pub oid: Oid,
    /// With the columns that are not generated.
    pub table: SqlTable,
    /// For each of those, what the changes did to it.
    pub uses: Vec<ColumnUse>,
    /// The columns of an index that finds a row, or none.
    pub key: Vec<usize>,
    /// Whether no two rows have the same key even for a moment.
    pub is_key_unique: bool,
    pub constraints: Vec<Constraint>,
    pub has_row_security: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct ColumnUse {
    /// Whether some update changed it.
    pub was_changed: bool,
    /// Whether some change lacks its value.
    pub was_unknown: bool,
}

/// A unique or exclusion constraint that cannot be deferred.
#[derive(PartialEq, Eq)]
pub(super) struct Constraint {
    /// The columns that its key and its predicate are made of.
    pub depends_on: Vec<usize>,
    /// Two rows can clash only if these columns have the same text in both.
    pub shared: Vec<usize>,
}

/// The numbers of the columns that an expression reads, with 0 for any that cannot be told.
fn columns_read(expression: &Var) -> Vec<i16> {
    match expression {
        Var::Null => Vec::new(),
        Var::Unknown(_) => vec![0],
        Var::Datum(tree) => {
            let words = || tree.split(u8::is_ascii_whitespace);
            let numbers = words().zip(words().skip(1)).filter(|(name, _)| *name == b":varattno");
            numbers.map(|(_, number)| str::from_utf8(number).ok().and_then(|it| it.parse().ok()).unwrap_or(0)).collect()
        }
    }
}

impl Target {
    pub fn new(relation: &Relation, view: &View<'_>, session: &Session) -> Result<Self, PrintError> {
        let table = SqlTable::new(relation, |column| !column.is_generated(), view, session)?;
        let (uses, has_row_security) = (vec![ColumnUse::default(); table.columns.len()], relation.class.relrowsecurity);
        let (key, is_key_unique, constraints) = Default::default();
        let mut this = Self { oid: relation.oid(), table, uses, key, is_key_unique, constraints, has_row_security };
        this.add_indexes(relation, view);
        Ok(this)
    }

    /// Which column has that name. A partition's columns may be in another order than its parent's.
    pub fn column_named(&self, name: &[u8]) -> Option<usize> {
        self.table.columns.iter().position(|column| *column.attribute.attname == *name)
    }

    /// Takes in the indexes of the table itself, and then those of each partition that had changes.
    pub fn add_indexes(&mut self, relation: &Relation, view: &View<'_>) {
        let mut indexes = view.members::<Index>(relation.oid());
        indexes.retain(|index| index.indisunique || index.indisexclusion);
        indexes.sort_by_key(|index| (!index.indimmediate, !index.indisprimary));
        for index in indexes {
            // `None` for an expression and for a generated column.
            let place = |&number: &i16| {
                self.column_named(relation.columns.iter().find(|column| column.attribute.attnum == number)?.name())
            };
            let numbers = || index.indkey.iter().take(index.indnkeyatts as usize);
            let in_expressions = columns_read(&index.indexprs);
            let plain = numbers().filter(|&&number| number != 0 || in_expressions.is_empty());
            let in_predicate = columns_read(&index.indpred);
            let depends_on: Option<_> = plain.chain(&in_expressions).chain(&in_predicate).map(place).collect();
            let is_shared = |&column: &usize| !index.indisexclusion && self.table.columns[column].is_equality_exact;
            let constraint = Constraint {
                depends_on: depends_on.unwrap_or_else(|| (0..self.uses.len()).collect()),
                shared: numbers().filter_map(place).filter(is_shared).collect(),
            };
            let has_every_row = index.indisunique && index.indisvalid && index.indpred == Var::Null;
            let is_never_null = |key: &Vec<usize>| key.iter().all(|&it| self.table.columns[it].attribute.attnotnull);
            let key = numbers().map(place).collect::<Option<_>>().filter(is_never_null);
            if let Some(key) = key.filter(|_| has_every_row && self.key.is_empty()) {
                (self.key, self.is_key_unique) = (key, index.indimmediate && relation.oid() == self.oid);
            }
            if index.indimmediate && !self.constraints.contains(&constraint) {
                self.constraints.push(constraint);
            }
        }
    }

    /// Whether a unique or exclusion constraint that cannot be deferred depends on the column.
    pub fn is_constrained(&self, column: usize) -> bool {
        self.constraints.iter().any(|constraint| constraint.depends_on.contains(&column))
    }

    /// Whether every change names its row by a key.
    pub fn is_keyed(&self) -> bool {
        self.is_key_unique && self.key.iter().all(|&column| !self.uses[column].was_unknown)
    }

    /// Whether two rows with the same [`Self::row_hash`] are the same row, or as good as that.
    pub fn has_known_rows(&self) -> bool {
        self.is_keyed() || self.uses.iter().all(|column| !column.was_unknown)
    }

    /// The same for a row in every change that has it.
    pub fn row_hash(&self, fields: &[&[u8]]) -> u64 {
        if self.is_keyed() { self.hash(self.key.iter().copied(), fields) } else { self.hash(0..fields.len(), fields) }
    }

    /// A hash of some of a row's columns, without those that some change lacks.
    pub fn hash(&self, columns: impl Iterator<Item = usize>, fields: &[&[u8]]) -> u64 {
        let mut hasher = FixedState::default().build_hasher();
        hasher.write_u32(self.oid.0);
        for column in columns.filter(|&column| !self.uses[column].was_unknown) {
            hasher.write_usize(column);
            hasher.write(fields[column]);
        }
        hasher.finish()
    }
}
