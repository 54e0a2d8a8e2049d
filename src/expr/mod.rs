//! Row filters: a publication's WHERE clause, compiled from `pg_publication_rel.prqual`, and `--where`.
//!
//! Invariant: a filter gives the server's answer or an error. What walrow cannot compute exactly is refused by name,
//! and a row is never passed or dropped by guess.
//!
//! PostgreSQL's counterpart: `pgoutput_row_filter`, and the executor behind it.

mod arithmetic;
mod collation;
mod compile;
mod condition;
mod decimal;
mod expression;
mod function;
mod scalar;
#[cfg(any(test, fuzzing))]
mod tests;
mod text;
mod tuple;

use self::collation::Rules;
use self::compile::Compiler;
use self::decimal::Decimal;
use self::expression::Expression;
use self::function::{Function, Signature};
use self::scalar::{Kind, MISMATCH, Scalar};
use crate::base::Malformed;
use crate::catalog::{Name, Publication, PublicationRel, Relation, Tree, View};
use crate::rows::PrintError;
use crate::types::{Session, ValueError};
pub use condition::Condition;
pub(crate) use condition::RowCondition;
pub(crate) use tuple::{Source, Tuple};

/// The conditions of several publications, of which a row has to meet one.
pub(crate) struct Filter(Vec<(Name, Expression)>);

/// Why a filter has no answer.
#[derive(Debug)]
enum Problem {
    /// It uses this, which walrow does not evaluate.
    Unsupported(String),
    /// The server would not take it. The words go on from "It".
    Invalid(String),
    /// The server would raise this error.
    Fails(&'static str),
    /// It needs a value of this column that the log does not have.
    Missing(Name),
    Damaged(ValueError),
}

type Outcome<T> = Result<T, Problem>;

impl<E: Into<ValueError>> From<E> for Problem {
    fn from(error: E) -> Self {
        Self::Damaged(error.into())
    }
}

impl Problem {
    #[cold]
    fn explain(self, publication: &Name) -> PrintError {
        const OTHER: &str = "name a publication without this filter, or none, and filter the output afterwards";
        let (cause, remedy) = match self {
            Self::Unsupported(what) => (format!("uses {what}, which walrow does not evaluate"), OTHER),
            Self::Invalid(what) => (what, OTHER),
            Self::Fails(error) => (format!("fails on this row, as it does on the server: {error}"), OTHER),
            Self::Missing(column) => (format!("needs a value of column {column} that is not in the WAL"), OTHER),
            Self::Damaged(error) => (format!("cannot be read: {error}"), "check that the catalog fits this WAL"),
        };
        PrintError::new(format_args!("the row filter of publication {publication} {cause}"), remedy)
    }
}

impl Filter {
    /// The filters speak of `target`, and will be given rows of `relation`: the same table, or a partition of it.
    pub fn new(
        filters: &[(&Publication, &PublicationRel)],
        target: &Relation,
        relation: &Relation,
        view: &View<'_>,
        session: &Session,
    ) -> Result<Self, PrintError> {
        let compiler = Compiler { target, relation, view, session };
        let compile = |entry: &PublicationRel| {
            let text =
                entry.prqual.datum().ok_or(Malformed("it is stored out of line, and is not in the WAL at hand"))?;
            compiler.compile(Tree::parse(text)?.node()?)
        };
        let conditions = filters.iter().map(|(Publication { pubname, .. }, entry)| {
            compile(entry).map(|condition| (pubname.clone(), condition)).map_err(|problem| problem.explain(pubname))
        });
        conditions.collect::<Result<_, _>>().map(Self)
    }

    pub fn passes(&self, tuple: Tuple<'_>) -> Result<bool, PrintError> {
        for (publication, condition) in &self.0 {
            let verdict = condition.evaluate(Some(tuple), &Scalar::Null).and_then(|verdict| verdict.truth());
            if verdict.map_err(|problem| problem.explain(publication))? == Some(true) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
