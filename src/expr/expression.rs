//! A compiled expression, and its evaluation in SQL's three-valued logic.
//!
//! Operands are evaluated in the server's order, and no further than it goes, so `b <> 0 AND a / b > 1` cannot fail.

use super::{Function, Kind, MISMATCH, Outcome, Problem, Scalar, Source, Tuple};
use crate::catalog::Name;
use crate::rows::Value;

pub(super) enum Expression {
    /// A literal, or what was folded into one.
    Constant(Scalar<'static>),
    /// Its name is for messages.
    Column { source: Source, kind: Kind, name: Name },
    /// The value that the nearest `CASE value WHEN` examines.
    Subject,
    /// It gives null if any argument is null.
    Call(Function, Vec<Self>),
    /// OR if `decisive` is true, and AND if it is false.
    Junction { decisive: bool, operands: Vec<Self> },
    /// NOT.
    Not(Box<Self>),
    /// IS NULL.
    IsNull(Box<Self>),
    /// IS TRUE, IS FALSE or IS UNKNOWN.
    Is(Option<bool>, Box<Self>),
    /// IS DISTINCT FROM, with the operands' equality.
    Distinct(Function, Box<[Self; 2]>),
    /// NULLIF, with the same.
    NullIf(Function, Box<[Self; 2]>),
    /// `value operator ANY (array)` if `decisive` is true, and ALL if it is false.
    Quantified { decisive: bool, operator: Function, operands: Box<[Self; 2]> },
    /// `ARRAY[...]`, of one dimension.
    Array(Vec<Self>),
    /// Each branch is a condition and its result.
    Case { subject: Option<Box<Self>>, branches: Vec<[Self; 2]>, otherwise: Box<Self> },
    /// COALESCE.
    Coalesce(Vec<Self>),
    /// GREATEST or LEAST, with the comparison by which a value beats the best so far.
    Extreme(Function, Vec<Self>),
}

/// Stops at the first decisive truth, which makes up for any value that was missing before it.
fn junction(decisive: bool, truths: impl Iterator<Item = Outcome<Option<bool>>>) -> Outcome<Option<bool>> {
    let mut result = Ok(Some(!decisive));
    for truth in truths {
        match truth {
            Ok(Some(truth)) if truth == decisive => return Ok(Some(decisive)),
            Ok(Some(_)) => {}
            Ok(None) => result = result.and(Ok(None)),
            Err(missing @ Problem::Missing(_)) => result = Err(missing),
            Err(problem) => return Err(problem),
        }
    }
    result
}

fn test(operator: &Function, left: &Scalar<'_>, right: &Scalar<'_>) -> Outcome<Option<bool>> {
    if left.is_null() || right.is_null() {
        return Ok(None);
    }
    operator(&[left.borrowed(), right.borrowed(), Scalar::Null])?.truth()
}

impl Expression {
    /// Without a tuple, it fails unless the value is the same for every row.
    pub fn evaluate<'a>(&'a self, tuple: Option<Tuple<'a>>, subject: &Scalar<'_>) -> Outcome<Scalar<'a>> {
        let value = |operand: &'a Self| operand.evaluate(tuple, subject);
        let truth = |operand: &'a Self| value(operand)?.truth();
        Ok(match self {
            Self::Constant(constant) => constant.borrowed(),
            Self::Column { source, kind, name } => match tuple.map(|tuple| tuple.get(*source)) {
                Some(Value::Null) => Scalar::Null,
                Some(Value::Datum(_) | Value::Unchanged) if *kind == Kind::Presence => Scalar::Bool(true),
                Some(Value::Datum(datum)) if datum.is_fetched() => {
                    return Err(Problem::Unsupported(format!("column {name} in a snapshot's rows")));
                }
                Some(Value::Datum(datum)) => kind.read(datum.stored())?,
                _ => return Err(Problem::Missing(name.clone())),
            },
            Self::Subject if tuple.is_none() => return Err(MISMATCH.into()),
            Self::Subject => subject.clone().into_owned(),
            Self::Call(function, operands) => {
                let (mut arguments, mut has_null) = ([const { Scalar::Null }; 3], false);
                for (argument, operand) in arguments.iter_mut().zip(operands) {
                    *argument = value(operand)?;
                    has_null |= argument.is_null();
                }
                if has_null { Scalar::Null } else { function(&arguments)? }
            }
            Self::Junction { decisive, operands } => junction(*decisive, operands.iter().map(truth))?.into(),
            Self::Not(operand) => truth(operand)?.map(|truth| !truth).into(),
            Self::IsNull(operand) => Scalar::Bool(value(operand)?.is_null()),
            Self::Is(expected, operand) => Scalar::Bool(truth(operand)? == *expected),
            Self::Distinct(equals, operands) => {
                let (left, right) = (value(&operands[0])?, value(&operands[1])?);
                Scalar::Bool(!test(equals, &left, &right)?.unwrap_or(left.is_null() && right.is_null()))
            }
            Self::NullIf(equals, operands) => {
                let (left, right) = (value(&operands[0])?, value(&operands[1])?);
                if test(equals, &left, &right)? == Some(true) { Scalar::Null } else { left }
            }
            Self::Quantified { decisive, operator, operands } => match (value(&operands[0])?, value(&operands[1])?) {
                (left, Scalar::Array(elements)) => {
                    junction(*decisive, elements.iter().map(|element| test(operator, &left, element)))?.into()
                }
                (_, Scalar::Null) => Scalar::Null,
                _ => return Err(MISMATCH.into()),
            },
            Self::Array(elements) => {
                Scalar::Array(elements.iter().map(|element| Ok(value(element)?.into_owned())).collect::<Outcome<_>>()?)
            }
            Self::Case { subject: examined, branches, otherwise } => {
                let examined = examined.as_deref().map(value).transpose()?;
                for [condition, result] in branches {
                    if condition.evaluate(tuple, examined.as_ref().unwrap_or(subject))?.truth()? == Some(true) {
                        return value(result);
                    }
                }
                value(otherwise)?
            }
            Self::Coalesce(operands) => {
                let mut values = operands.iter().map(value);
                values.find(|value| !matches!(value, Ok(Scalar::Null))).unwrap_or(Ok(Scalar::Null))?
            }
            Self::Extreme(beats, operands) => operands.iter().try_fold(Scalar::Null, |best, operand| {
                let next = value(operand)?;
                Outcome::Ok(if test(beats, &next, &best)?.unwrap_or(best.is_null()) { next } else { best })
            })?,
        })
    }

    /// Its value, if that does not depend on the row. As on the server, operands that cannot matter cannot fail.
    pub fn folded(self) -> Self {
        let settled = match &self {
            Self::Call(_, operands) => Some((operands, None)),
            Self::Junction { decisive, operands } => Some((operands, Some(*decisive))),
            _ => None,
        };
        let is = |operand: &Self, truth| matches!(operand, Self::Constant(value) if value.truth().ok() == Some(truth));
        if let Some((operands, result)) = settled
            && operands.iter().any(|operand| is(operand, result))
        {
            return Self::Constant(result.into());
        }
        // An operand that was not folded would fail again, and a long chain of calls would take quadratic time.
        if matches!(settled, Some((operands, None)) if operands.iter().any(|operand| !matches!(operand, Self::Constant(_))))
        {
            return self;
        }
        self.evaluate(None, &Scalar::Null).map(Scalar::into_owned).map_or(self, Self::Constant)
    }
}
