//! `--where`: a condition as a user writes it, bound to each version of each table.

mod bind;
mod literal;
mod syntax;

use std::sync::Arc;

use bind::Binder;
use jiff::tz::TimeZone;
pub use syntax::Condition;

use super::{Expression, Problem, Scalar, Tuple};
use crate::base::{Map, Oid};
use crate::catalog::rows::Enum;
use crate::catalog::{Attribute, Relation, Seed, View};
use crate::rows::{Action, PrintError, RowChange, RowTest};
use crate::types::{Session, Settings};

/// A condition, with what it needs to know of the database.
pub(crate) struct RowCondition {
    condition: Condition,
    session: Arc<Session>,
    zone: Option<TimeZone>,
    /// A column or a label goes by its name at the time of the change, or else by its name in the seed.
    columns_now: Map<(Oid, Vec<u8>), i16>,
    labels_now: Vec<Enum>,
}

impl RowCondition {
    pub fn new(condition: &Condition, seed: Option<&Seed>, session: &Arc<Session>, settings: &Settings) -> Arc<Self> {
        let columns = seed.into_iter().flat_map(Seed::rows::<Attribute>).filter(|it| it.attrelid >= Oid::FIRST_NORMAL);
        Arc::new(Self {
            condition: condition.clone(),
            session: Arc::clone(session),
            zone: settings.input_zone(),
            columns_now: columns.map(|it| ((it.attrelid, it.attname.to_vec()), it.attnum)).collect(),
            labels_now: seed.into_iter().flat_map(Seed::rows::<Enum>).cloned().collect(),
        })
    }

    /// Marks the columns that it reads. If it does not fit the table, that is an error only once there is a row.
    pub fn bind(&self, relation: &mut Relation, view: &View<'_>) -> Box<dyn RowTest> {
        let bound = Binder { condition: self, relation, view }.test(&self.condition.test);
        Box::new(BoundCondition(bound.map_err(explain)))
    }
}

#[cold]
fn explain(problem: Problem) -> PrintError {
    let cause = match problem {
        Problem::Invalid(what) => what,
        Problem::Unsupported(what) if what.starts_with("an ordering") => {
            format!("uses {what}, which walrow does not evaluate; COLLATE \"C\" orders by bytes")
        }
        Problem::Unsupported(what) => format!("uses {what}, which walrow does not evaluate"),
        Problem::Fails(error) => format!("fails on this row, as it would on the server: {error}"),
        Problem::Missing(column) => format!("needs a value of column {column} that is not in the WAL"),
        Problem::Damaged(error) => format!("cannot be evaluated: {error}"),
    };
    let remedy = "change the condition, or choose the tables that it is for with --table or --exclude-table";
    PrintError::new(format_args!("--where {cause}"), remedy)
}

struct BoundCondition(Result<Expression, PrintError>);

impl RowTest for BoundCondition {
    fn check(&self) -> Result<(), PrintError> {
        self.0.as_ref().map(drop).map_err(Clone::clone)
    }

    fn matches(&self, change: &RowChange<'_>) -> Result<Option<bool>, PrintError> {
        let expression = self.0.as_ref().map_err(Clone::clone)?;
        let new = change.new.map(|new| change.old.map_or(Tuple::New(new), |old| Tuple::Completed { new, old }));
        let mut is_sure = change.action == Action::Insert || change.old.is_some();
        for tuple in new.into_iter().chain(change.old.map(Tuple::New)) {
            match expression.evaluate(Some(tuple), &Scalar::Null).and_then(|verdict| verdict.truth()) {
                Ok(Some(true)) => return Ok(Some(true)),
                Ok(_) => {}
                Err(Problem::Missing(_)) => is_sure = false,
                Err(problem) => return Err(explain(problem)),
            }
        }
        Ok(is_sure.then_some(false))
    }
}
