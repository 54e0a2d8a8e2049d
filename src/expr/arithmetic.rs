//! Arithmetic on integers, floats and `numeric`, and the casts among them, with the server's errors.

use super::decimal::{Decimal, Rounding};
use super::{Function, Kind, MISMATCH, Outcome, Problem, Scalar};

/// How symbols begin, by the widths of their operands.
pub(super) const INTEGERS: &[&str] = &["int2", "int4", "int8", "int24", "int42", "int28", "int82", "int48", "int84"];
pub(super) const FLOATS: &[&str] = &["float4", "float8", "float48", "float84"];

#[rustfmt::skip]
const CASTS: &[&str] = &[
    "i2toi4", "i4toi2", "int28", "int82", "int48", "int84", "oidtoi8", "int4_bool", "bool_int4",
    "i2tof", "i4tof", "i8tof", "i2tod", "i4tod", "i8tod", "ftod", "dtof",
    "ftoi2", "ftoi4", "ftoi8", "dtoi2", "dtoi4", "dtoi8",
    "int2_numeric", "int4_numeric", "int8_numeric",
    "numeric_int2", "numeric_int4", "numeric_int8", "numeric_float4", "numeric_float8",
];

pub(super) const DIVISION_BY_ZERO: Problem = Problem::Fails("division by zero");
const OVERFLOW: Problem = Problem::Fails("value out of range: overflow");
const UNDERFLOW: Problem = Problem::Fails("value out of range: underflow");

pub(super) fn find(symbol: &str, result: &Kind) -> Option<Function> {
    let result = result.clone();
    if CASTS.contains(&symbol) {
        return Some(Box::new(move |[value, ..]| cast(value, &result)));
    }
    let operations = |families: &'static [&str]| families.iter().filter_map(|family| symbol.strip_prefix(family));
    if let Some(compute) = operations(INTEGERS).find_map(integer_operation) {
        return Some(Box::new(move |[left, right, _]| {
            let exact = compute(left.int()?.into(), right.int().unwrap_or(0).into()).ok_or(DIVISION_BY_ZERO)?;
            integer(exact, &result)
        }));
    }
    if let Some(compute) = operations(FLOATS).find_map(float_operation) {
        return Some(Box::new(move |[left, right, _]| {
            let (left, right) = (left.float()?, right.float()?);
            let (number, may_be_zero) = compute(left, right).ok_or(DIVISION_BY_ZERO)?;
            float(number, &result, left.is_infinite() || right.is_infinite(), may_be_zero)
        }));
    }
    if let Some(compute) = float_function(symbol) {
        return Some(Box::new(move |[value, ..]| Ok(Scalar::Float(compute(value.float()?)))));
    }
    let compute = numeric_function(symbol)?;
    Some(Box::new(move |[first, second, _]| Ok(compute(first, second)?.into())))
}

/// At a width where nothing overflows. `None` is a division by zero.
fn integer_operation(name: &str) -> Option<fn(i128, i128) -> Option<i128>> {
    Some(match name {
        "pl" => i128::checked_add,
        "mi" => i128::checked_sub,
        "mul" => i128::checked_mul,
        "div" => i128::checked_div,
        "mod" => i128::checked_rem,
        "and" => |left, right| Some(left & right),
        "or" => |left, right| Some(left | right),
        "xor" => |left, right| Some(left ^ right),
        "not" => |value, _| Some(!value),
        "um" => |value, _| Some(-value),
        "up" => |value, _| Some(value),
        "abs" => |value, _| Some(value.abs()),
        _ => return None,
    })
}

fn integer(exact: i128, kind: &Kind) -> Outcome<Scalar<'static>> {
    let (number, error) = match kind {
        Kind::Int2 => (i16::try_from(exact).map(i64::from), "smallint out of range"),
        Kind::Int4 => (i32::try_from(exact).map(i64::from), "integer out of range"),
        _ => (i64::try_from(exact), "bigint out of range"),
    };
    number.map(Scalar::Int).map_err(|_| Problem::Fails(error))
}

/// Gives the result, and whether that may be zero. `None` is a division by zero.
type FloatOperation = fn(f64, f64) -> Option<(f64, bool)>;

/// A `float8` has enough digits that rounding its result again gives what `float4` arithmetic would.
fn float_operation(name: &str) -> Option<FloatOperation> {
    Some(match name {
        "pl" => |left, right| Some((left + right, true)),
        "mi" => |left, right| Some((left - right, true)),
        "mul" => |left, right| Some((left * right, left == 0.0 || right == 0.0)),
        "div" => {
            |left, right| (right != 0.0 || left.is_nan()).then(|| (left / right, left == 0.0 || right.is_infinite()))
        }
        _ => return None,
    })
}

fn float(number: f64, kind: &Kind, may_be_infinite: bool, may_be_zero: bool) -> Outcome<Scalar<'static>> {
    match if *kind == Kind::Float4 { (number as f32).into() } else { number } {
        number if number.is_infinite() && !may_be_infinite => Err(OVERFLOW),
        0.0 if !may_be_zero => Err(UNDERFLOW),
        number => Ok(Scalar::Float(number)),
    }
}

fn float_function(symbol: &str) -> Option<fn(f64) -> f64> {
    Some(match symbol {
        "float4um" | "float8um" => |value| -value,
        "float4up" | "float8up" => |value| value,
        "float4abs" | "float8abs" => f64::abs,
        "dround" => f64::round_ties_even,
        "dtrunc" => f64::trunc,
        "dceil" => f64::ceil,
        "dfloor" => f64::floor,
        _ => return None,
    })
}

fn numeric_function(symbol: &str) -> Option<fn(&Scalar<'_>, &Scalar<'_>) -> Outcome<Decimal>> {
    Some(match symbol {
        "numeric_add" => |left, right| left.numeric()?.plus(right.numeric()?),
        "numeric_sub" => |left, right| left.numeric()?.plus(&right.numeric()?.negated()),
        "numeric_mul" => |left, right| left.numeric()?.times(right.numeric()?),
        "numeric_div" => |left, right| left.numeric()?.divided(right.numeric()?),
        "numeric_mod" => |left, right| left.numeric()?.remainder(right.numeric()?),
        "numeric_uminus" => |value, _| Ok(value.numeric()?.negated()),
        "numeric_uplus" => |value, _| value.numeric().cloned(),
        "numeric_abs" => |value, _| Ok(value.numeric()?.absolute()),
        "numeric_round" | "round()" => {
            |value, scale| value.numeric()?.rounded(scale.int().unwrap_or(0), Rounding::Nearest)
        }
        "numeric_trunc" | "trunc()" => {
            |value, scale| value.numeric()?.rounded(scale.int().unwrap_or(0), Rounding::ToZero)
        }
        "numeric_ceil" => |value, _| value.numeric()?.rounded(0, Rounding::Up),
        "numeric_floor" => |value, _| value.numeric()?.rounded(0, Rounding::Down),
        "numeric" => |value, modifier| value.numeric()?.fitted(modifier.int4()?),
        "float4_numeric" => |value, _| Decimal::from_float(value.float()?, f32::DIGITS),
        "float8_numeric" => |value, _| Decimal::from_float(value.float()?, f64::DIGITS),
        _ => return None,
    })
}

fn cast(value: &Scalar<'_>, kind: &Kind) -> Outcome<Scalar<'static>> {
    match (value, kind) {
        (&Scalar::Bool(truth), _) => Ok(Scalar::Int(truth.into())),
        (&Scalar::Int(number), Kind::Bool) => Ok(Scalar::Bool(number != 0)),
        (&Scalar::Int(number), Kind::Float4) => Ok(Scalar::Float((number as f32).into())),
        (&Scalar::Int(number), Kind::Float8) => Ok(Scalar::Float(number as f64)),
        (&Scalar::Int(number), Kind::Numeric) => Ok(Decimal::from(number).into()),
        (&Scalar::Int(number), _) => integer(number.into(), kind),
        (&Scalar::Float(number), Kind::Float4 | Kind::Float8) => {
            float(number, kind, number.is_infinite(), number == 0.0)
        }
        (&Scalar::Float(number), _) => {
            integer(if number.is_nan() { i128::MAX } else { number.round_ties_even() as i128 }, kind)
        }
        (Scalar::Numeric(number), Kind::Float4 | Kind::Float8) => {
            let nearest = if *kind == Kind::Float4 { number.parse::<f32>()?.into() } else { number.parse()? };
            float(nearest, kind, matches!(**number, Decimal::Special(_)), number.sign() == 0.0)
        }
        (Scalar::Numeric(number), _) => integer(number.nearest_integer()?.unwrap_or(i128::MAX), kind),
        _ => Err(MISMATCH.into()),
    }
}
