//! The text of `--where` to a tree of the few things that it may hold.

use std::str::FromStr;
use std::sync::Arc;

use derive_more::Display;
use sqlparser::ast::{BinaryOperator, CastKind, Expr, Ident, InTarget, UnaryOperator, Value};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::literal::Sort;
use crate::base::with_deep_stack;

const MAX_BYTES: usize = 4 << 20;
/// Of names, keywords and operators, each of which may make the parser's tree deeper. The items of a list do not count.
const MAX_WORDS: usize = 5000;

/// A SQL condition on a row, such as `tenant = 7 AND made >= '2026-01-02'`. docs/decode.md lists what it may hold.
#[derive(Debug, Clone, Display)]
#[display("{text}")]
pub struct Condition {
    text: String,
    pub(super) test: Arc<Test>,
}

#[derive(Debug)]
pub(super) enum Test {
    /// OR if `decisive` is true, and AND if it is false.
    Junction {
        decisive: bool,
        operands: Vec<Self>,
    },
    Not(Box<Self>),
    /// IS TRUE, IS FALSE or IS UNKNOWN.
    Is(Option<bool>, Box<Self>),
    /// A Boolean by itself.
    Holds(Term),
    IsNull(Term),
    Compare(Comparison, [Term; 2]),
    In(Term, Vec<Term>),
    /// The text, the pattern, and the escape character if there is an ESCAPE.
    Like {
        ignores_case: bool,
        operands: Vec<Term>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Comparison {
    Equal,
    Less,
    Greater,
    Distinct,
}

#[derive(Debug, Clone)]
pub(super) enum Term {
    Column(String),
    Null,
    /// Its text, and the name of its type, unless it takes that from what it is compared with.
    Literal(String, Option<String>),
    /// Under `COLLATE "C"`.
    Bytewise(Box<Self>),
}

impl FromStr for Condition {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let test = with_deep_stack(|| parse(text)).map_err(|error| error.to_string())??;
        Ok(Self { text: text.trim().into(), test: Arc::new(test) })
    }
}

fn parse(text: &str) -> Result<Test, String> {
    const EXAMPLE: &str = "write a condition as after WHERE, such as \"id = 42 AND status <> 'paid'\"";
    if text.len() > MAX_BYTES {
        return Err(format!("it is longer than {} MB", MAX_BYTES >> 20));
    }
    let dialect = PostgreSqlDialect {};
    let tokens = Tokenizer::new(&dialect, text).tokenize_with_location().map_err(|it| format!("{it}; {EXAMPLE}"))?;
    let is_item = |token: &Token| {
        matches!(token, Token::Whitespace(_) | Token::Comma | Token::Number(..) | Token::SingleQuotedString(_))
    };
    if tokens.iter().filter(|it| !is_item(&it.token)).count() > MAX_WORDS {
        return Err(format!("it has more than {MAX_WORDS} names and operators; write a long list with IN"));
    }
    let mut parser =
        Parser::new(&dialect).with_tokens_with_locations(tokens.into_iter().flat_map(without_sign).collect());
    let expression = parser.parse_expr().map_err(|error| match error {
        ParserError::RecursionLimitExceeded => "it is nested too deeply".into(),
        ParserError::ParserError(what) | ParserError::TokenizerError(what) => format!("{what}; {EXAMPLE}"),
    })?;
    _ = parser.consume_token(&Token::SemiColon);
    match parser.peek_token().token {
        Token::EOF => test(&expression),
        token => Err(format!("it goes on with {token} after {expression}; {EXAMPLE}")),
    }
}

/// The tokenizer takes the `>=-` of `n>=-1` for one operator, and the server for two.
fn without_sign(TokenWithSpan { token, span }: TokenWithSpan) -> impl Iterator<Item = TokenWithSpan> {
    let comparisons = [Token::Eq, Token::Neq, Token::Lt, Token::LtEq, Token::Gt, Token::GtEq];
    let mut pairs = comparisons.iter().flat_map(|it| [Token::Minus, Token::Plus].map(|sign| vec![it.clone(), sign]));
    let split = match &token {
        Token::CustomBinaryOperator(text) => pairs.find(|pair| format!("{}{}", pair[0], pair[1]) == *text),
        _ => None,
    };
    split.unwrap_or(vec![token]).into_iter().map(move |token| TokenWithSpan { token, span })
}

fn refused(what: impl std::fmt::Display) -> String {
    format!(
        "walrow does not evaluate {what}; it has comparisons, IN, BETWEEN, LIKE, IS NULL, AND, OR and NOT, on columns \
         and constants"
    )
}

fn not_if(is_negated: bool, test: Test) -> Test {
    if is_negated { Test::Not(Box::new(test)) } else { test }
}

fn test(expression: &Expr) -> Result<Test, String> {
    let is = |is_negated, truth, operand| Ok(not_if(is_negated, Test::Is(truth, Box::new(test(operand)?))));
    let compare = |is_negated, comparison, left, right| -> Result<_, String> {
        Ok(not_if(is_negated, Test::Compare(comparison, [term(left)?, term(right)?])))
    };
    match expression {
        Expr::Nested(inner) => test(inner),
        Expr::UnaryOp { op: UnaryOperator::Not, expr } => Ok(not_if(true, test(expr)?)),
        Expr::BinaryOp { op: joint @ (BinaryOperator::And | BinaryOperator::Or), .. } => {
            let (mut operands, mut rest) = (Vec::new(), expression);
            while let Expr::BinaryOp { left, op, right } = rest
                && op == joint
            {
                operands.push(test(right)?);
                rest = left;
            }
            operands.push(test(rest)?);
            operands.reverse();
            Ok(Test::Junction { decisive: *joint == BinaryOperator::Or, operands })
        }
        // The types are all totally ordered, so three comparisons stand for six.
        Expr::BinaryOp { left, op, right } => match op {
            BinaryOperator::Eq => compare(false, Comparison::Equal, left, right),
            BinaryOperator::NotEq => compare(true, Comparison::Equal, left, right),
            BinaryOperator::Lt => compare(false, Comparison::Less, left, right),
            BinaryOperator::GtEq => compare(true, Comparison::Less, left, right),
            BinaryOperator::Gt => compare(false, Comparison::Greater, left, right),
            BinaryOperator::LtEq => compare(true, Comparison::Greater, left, right),
            _ => Err(refused(format_args!("the operator {op}"))),
        },
        Expr::IsDistinctFrom(left, right) => compare(false, Comparison::Distinct, left, right),
        Expr::IsNotDistinctFrom(left, right) => compare(true, Comparison::Distinct, left, right),
        Expr::Between { expr, negated, low, high } => {
            let outside = [(Comparison::Less, low), (Comparison::Greater, high)];
            let operands = outside.into_iter().map(|(comparison, bound)| compare(false, comparison, expr, bound));
            Ok(not_if(!negated, Test::Junction { decisive: true, operands: operands.collect::<Result<_, _>>()? }))
        }
        Expr::In { expr, target: InTarget::List(list), negated, global: false } => {
            Ok(not_if(*negated, Test::In(term(expr)?, list.iter().map(term).collect::<Result<_, _>>()?)))
        }
        Expr::Like { negated, any: false, expr, pattern, escape_char }
        | Expr::ILike { negated, any: false, expr, pattern, escape_char } => {
            let operands = [expr, pattern].into_iter().chain(escape_char).map(|it| term(it));
            let ignores_case = matches!(expression, Expr::ILike { .. });
            Ok(not_if(*negated, Test::Like { ignores_case, operands: operands.collect::<Result<_, _>>()? }))
        }
        Expr::IsNull(operand) => Ok(Test::IsNull(term(operand)?)),
        Expr::IsNotNull(operand) => Ok(not_if(true, Test::IsNull(term(operand)?))),
        Expr::IsTrue(operand) => is(false, Some(true), operand),
        Expr::IsNotTrue(operand) => is(true, Some(true), operand),
        Expr::IsFalse(operand) => is(false, Some(false), operand),
        Expr::IsNotFalse(operand) => is(true, Some(false), operand),
        Expr::IsUnknown(operand) => is(false, None, operand),
        Expr::IsNotUnknown(operand) => is(true, None, operand),
        _ => term(expression).map(Test::Holds),
    }
}

fn name(Ident { value, quote_style, .. }: &Ident) -> String {
    if quote_style.is_some() { value.clone() } else { value.to_ascii_lowercase() }
}

fn term(expression: &Expr) -> Result<Term, String> {
    let typed = |text, data_type: &dyn ToString| Term::Literal(text, Some(data_type.to_string().to_ascii_lowercase()));
    let is_number = |name: &str| Sort::named(&name.to_ascii_lowercase()).is_some_and(|sort| sort <= Sort::Double);
    let string = |value: &Value| match value {
        Value::SingleQuotedString(_)
        | Value::EscapedStringLiteral(_)
        | Value::UnicodeStringLiteral(_)
        | Value::DollarQuotedString(_) => value.clone().into_string(),
        _ => None,
    };
    let term = match expression {
        Expr::Nested(inner) => Some(term(inner)?),
        Expr::Identifier(column) => Some(Term::Column(name(column))),
        Expr::CompoundIdentifier(_) => return Err(format!("write {expression} without its table's name")),
        Expr::Value(value) => match &value.value {
            Value::Null => Some(Term::Null),
            Value::Boolean(truth) => Some(typed(truth.to_string(), &"boolean")),
            Value::Number(digits, false) if digits.parse::<i64>().is_ok() => Some(typed(digits.clone(), &"bigint")),
            Value::Number(digits, false) => Some(typed(digits.clone(), &"numeric")),
            other => string(other).map(|text| Term::Literal(text, None)),
        },
        Expr::UnaryOp { op: op @ (UnaryOperator::Minus | UnaryOperator::Plus), expr } => match (&**expr, term(expr)?) {
            (Expr::Value(value), Term::Literal(digits, kind)) if matches!(value.value, Value::Number(..)) => {
                Some(Term::Literal(format!("{op}{digits}"), kind))
            }
            _ => None,
        },
        Expr::TypedString(it) => string(&it.value.value).map(|text| typed(text, &it.data_type)),
        Expr::Cast { kind: CastKind::Cast | CastKind::DoubleColon, expr, data_type, format: None } => match term(expr)?
        {
            Term::Literal(text, None) => Some(typed(text, data_type)),
            Term::Literal(text, Some(kind)) if is_number(&kind) && is_number(&data_type.to_string()) => {
                Some(typed(text, data_type))
            }
            _ => None,
        },
        Expr::Collate { expr, collation } if ["\"C\"", "\"POSIX\""].contains(&&*collation.to_string()) => {
            Some(Term::Bytewise(Box::new(term(expr)?)))
        }
        _ => None,
    };
    term.ok_or_else(|| refused(format_args!("{:.200}", expression.to_string())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_lists_are_read_and_deep_trees_refused() {
        let problem = |text: String| text.parse::<Condition>().err().unwrap_or_default();
        assert_eq!(problem(format!("a IN (0{})", ", 1".repeat(200_000))), "");
        assert_eq!(problem(format!("a = 0{}", " OR a = 1".repeat(1500))), "");
        assert!(problem(format!("a = 0{}", "+1".repeat(MAX_WORDS - 2))).contains("does not evaluate"));
        assert!(problem(format!("a = 0{}", "+1".repeat(100_000))).contains("names and operators"));
        assert!(problem("(".repeat(1000)).contains("nested too deeply"));
    }
}
