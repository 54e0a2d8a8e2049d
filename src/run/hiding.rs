//! Which columns `--exclude-column` and `--mask-column` hide.
//!
//! Invariant: a column that a pattern has matched once stays hidden, whatever it or its table is called later. So is the
//! column of that name in each of the table's partitions and children.

use std::sync::{Arc, Mutex};

use super::ledger::Ledger;
use super::{ColumnPattern, Error, Options};
use crate::base::{Oid, lock};
use crate::catalog::{Attribute, Class, View};
use crate::types::Session;

/// The later outranks the earlier.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Treatment {
    Masked,
    Excluded,
}

pub(crate) struct Hiding {
    rules: Vec<(ColumnPattern, Treatment)>,
    ledger: Arc<Mutex<Ledger>>,
}

/// In hex, so that it can be kept as a line of text.
pub(crate) fn random_key() -> Vec<u8> {
    let mut key = [0; 32];
    aws_lc_rs::rand::fill(&mut key).expect("the system has random numbers");
    hex::encode(key).into()
}

/// A table and all that it inherits from.
fn lineage<'a>(class: &'a Class, view: &View<'a>) -> Vec<&'a Class> {
    let (mut found, mut next) = (vec![class], 0);
    while let Some(child) = found.get(next) {
        for parent in view.direct_parents(child.oid) {
            found.extend(found.iter().all(|known| known.oid != parent.oid).then_some(parent));
        }
        next += 1;
    }
    found
}

impl Hiding {
    pub fn new(options: &Options) -> Self {
        let excluded = options.excluded_columns.iter().map(|pattern| (pattern.clone(), Treatment::Excluded));
        let masked = options.masked_columns.iter().map(|pattern| (pattern.clone(), Treatment::Masked));
        Self { rules: excluded.chain(masked).collect(), ledger: options.ledger.clone().unwrap_or_default() }
    }

    /// The names of a table's hidden columns.
    pub fn of<'a>(&self, class: &'a Class, view: &View<'a>, session: &Session) -> Vec<(&'a [u8], Treatment)> {
        if self.rules.is_empty() {
            return Vec::new();
        }
        let (mut found, hidden) = (Vec::<(&[u8], &(ColumnPattern, Treatment))>::new(), &mut lock(&self.ledger).hidden);
        for table in lineage(class, view).into_iter().rev() {
            let named: Vec<_> = self.rules.iter().map(|rule| rule.0.table.names(table, view, session)).collect();
            for column in view.members::<Attribute>(table.oid).into_iter().filter(|it| !it.attisdropped) {
                let (name, key) = (&column.attname[..], (table.oid, column.attnum));
                for (rule @ (pattern, _), is_named) in self.rules.iter().zip(&named) {
                    if *is_named && pattern.names(name, session)
                        || hidden.get(&key).is_some_and(|patterns| patterns.contains(&pattern.to_string()))
                        || found.contains(&(name, rule))
                    {
                        hidden.entry(key).or_default().insert(pattern.to_string());
                        found.push((name, rule));
                    }
                }
            }
        }
        found.into_iter().map(|(name, (_, treatment))| (name, *treatment)).collect()
    }

    /// Notes what matches in `view`.
    pub fn learn(&self, view: &View<'_>, session: &Session) {
        let tables = view.all::<Class>().filter(|it| it.oid >= Oid::FIRST_NORMAL && b"rpm".contains(&it.relkind));
        tables.take_while(|_| !self.rules.is_empty()).for_each(|class| drop(self.of(class, view, session)));
    }

    /// Fails if a pattern has matched no column, though it spells out a column and a table in `view`: a slip would show what
    /// is secret. Returns a warning for any other that has matched none.
    pub fn check(&self, view: &View<'_>, session: &Session) -> Result<Vec<String>, Error> {
        let hidden = &lock(&self.ledger).hidden;
        let is_unmatched = |rule: &&(ColumnPattern, _)| !hidden.values().any(|it| it.contains(&rule.0.to_string()));
        let judge = |(pattern, treatment): &(ColumnPattern, Treatment)| {
            let option = if *treatment == Treatment::Masked { "--mask-column" } else { "--exclude-column" };
            let is_named = |it: &Class| it.oid >= Oid::FIRST_NORMAL && pattern.table.names(it, view, session);
            match pattern.is_exact() && view.all::<Class>().any(is_named) {
                true => Err(Error::Usage(format!(
                    "{option} {pattern} matches no column; check the name, and put one with capitals in double quotes; for \
                     a column that is yet to be added, write {pattern}*"
                ))),
                false => Ok(format!("{option} {pattern} matches no column yet, so it hides nothing so far")),
            }
        };
        self.rules.iter().filter(is_unmatched).map(judge).collect()
    }
}
