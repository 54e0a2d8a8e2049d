//! Exact `numeric` arithmetic. A result has the scale that the server gives it, since later divisions depend on that.
//!
//! PostgreSQL's counterpart: utils/adt/numeric.c.

use std::cmp::Ordering;
use std::str::FromStr;

use num_bigint::{BigInt, Sign};

use super::arithmetic::DIVISION_BY_ZERO;
use super::scalar::compare_floats;
use super::{Outcome, Problem};
use crate::base::Malformed;
use crate::types::numeric_text;

const NOT_A_NUMBER: Malformed = Malformed("a numeric has digits that are not decimal");
/// The most digits before and after the point.
const MAX_WHOLE: i64 = 131_072;
const MAX_SCALE: i64 = 16_383;

#[derive(Debug, Clone)]
pub(super) enum Decimal {
    /// `units` divided by ten to the power of `scale`, which is never negative.
    Finite { units: BigInt, scale: i64 },
    /// NaN or an infinity, which behave as a float's do.
    Special(f64),
}

#[derive(Clone, Copy)]
pub(super) enum Rounding {
    /// A half goes away from zero.
    Nearest,
    ToZero,
    Up,
    Down,
}

/// `units` times ten to the power of `places`, if that is positive.
fn shifted(units: &BigInt, places: i64) -> BigInt {
    units * power(places)
}

fn power(places: i64) -> BigInt {
    BigInt::from(10).pow(places.try_into().unwrap_or(0))
}

fn quotient(dividend: &BigInt, divisor: &BigInt, rounding: Rounding) -> BigInt {
    let (rest, sign) = (dividend % divisor, dividend.sign() * divisor.sign());
    let is_away = match rounding {
        _ if rest.sign() == Sign::NoSign => false,
        Rounding::Nearest => rest.magnitude() * 2_u8 >= *divisor.magnitude(),
        Rounding::ToZero => false,
        Rounding::Up => sign == Sign::Plus,
        Rounding::Down => sign == Sign::Minus,
    };
    dividend / divisor + BigInt::from_biguint(sign, u8::from(is_away).into())
}

/// The place and the value of the first digit in base 10000, as the server stores the number.
fn leading(units: &BigInt, scale: i64) -> (i64, BigInt) {
    if units.sign() == Sign::NoSign {
        return (0, BigInt::ZERO);
    }
    let weight = (units.magnitude().to_string().len() as i64 - 1 - scale).div_euclid(4);
    let places = scale + 4 * weight;
    (weight, shifted(&units.magnitude().clone().into(), -places) / power(places))
}

impl From<i64> for Decimal {
    fn from(number: i64) -> Self {
        Self::Finite { units: number.into(), scale: 0 }
    }
}

impl Decimal {
    fn new(units: BigInt, scale: i64) -> Outcome<Self> {
        // A decimal digit takes more than three bits.
        if units.bits() as i64 > 3 * MAX_WHOLE && units.magnitude() >= power(MAX_WHOLE + scale).magnitude() {
            return Err(Problem::Fails("value overflows numeric format"));
        }
        Ok(Self::Finite { units: shifted(&units, -scale), scale: scale.max(0) })
    }

    /// `text` times ten to the power of `exponent`.
    fn from_digits(text: &str, exponent: i64) -> Outcome<Self> {
        if text.ends_with(char::is_alphabetic) {
            return Ok(Self::Special(text.parse().map_err(|_| NOT_A_NUMBER)?));
        }
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        Self::new([whole, fraction].concat().parse().map_err(|_| NOT_A_NUMBER)?, fraction.len() as i64 - exponent)
    }

    /// As SQL writes it, in lower case. The exponent has the server's limit.
    pub fn from_literal(text: &str) -> Option<Self> {
        if let Ok(special) = text.parse::<f64>()
            && !text.contains(|char: char| char.is_ascii_digit())
        {
            return Some(Self::Special(special));
        }
        let (mantissa, exponent) = text.split_once('e').unwrap_or((text, "0"));
        let exponent = exponent.parse().ok().filter(|it: &i64| (-MAX_SCALE..MAX_WHOLE).contains(it))?;
        let is_decimal = mantissa.parse::<f64>().is_ok() && mantissa.len() as i64 <= MAX_WHOLE;
        Self::from_digits(Some(mantissa).filter(|it| is_decimal && !it.ends_with(char::is_alphabetic))?, exponent).ok()
    }

    pub fn read(datum: &[u8]) -> Outcome<Self> {
        let mut text = Vec::new();
        numeric_text(datum, &mut text)?;
        Self::from_digits(str::from_utf8(&text).map_err(|_| NOT_A_NUMBER)?, 0)
    }

    /// Rounded to that many significant digits, without zeros at the end.
    pub fn from_float(number: f64, digits: u32) -> Outcome<Self> {
        let text = format!("{number:.*e}", digits as usize - 1);
        let Some((mantissa, exponent)) = text.split_once('e') else { return Ok(Self::Special(number)) };
        Self::from_digits(mantissa.trim_end_matches('0'), exponent.parse().map_err(|_| NOT_A_NUMBER)?)
    }

    /// The nearest float.
    pub fn parse<F: FromStr>(&self) -> Outcome<F> {
        let text = match self {
            Self::Finite { units, scale } => format!("{units}e-{scale}"),
            Self::Special(special) => special.to_string(),
        };
        Ok(text.parse().map_err(|_| NOT_A_NUMBER)?)
    }

    pub fn nearest_integer(&self) -> Outcome<Option<i128>> {
        Ok(match self.rounded(0, Rounding::Nearest)? {
            Self::Finite { units, .. } => units.try_into().ok(),
            Self::Special(_) => None,
        })
    }

    /// -1, 0 or 1, or the special value: all that matters of a number beside a special one.
    pub fn sign(&self) -> f64 {
        match self {
            Self::Finite { units, .. } => f64::from(units.sign().cmp(&Sign::NoSign) as i8),
            Self::Special(special) => *special,
        }
    }

    /// Both numbers in units of the finer scale, and that scale.
    fn aligned(&self, other: &Self) -> Option<(BigInt, BigInt, i64)> {
        let (Self::Finite { units, scale }, Self::Finite { units: other, scale: other_scale }) = (self, other) else {
            return None;
        };
        Some((shifted(units, other_scale - scale), shifted(other, scale - other_scale), *scale.max(other_scale)))
    }

    pub fn compare(&self, other: &Self) -> Ordering {
        self.aligned(other)
            .map_or_else(|| compare_floats(self.sign(), other.sign()), |(left, right, _)| left.cmp(&right))
    }

    pub fn negated(&self) -> Self {
        match self {
            Self::Finite { units, scale } => Self::Finite { units: -units, scale: *scale },
            Self::Special(special) => Self::Special(-special),
        }
    }

    pub fn absolute(&self) -> Self {
        if self.sign() < 0.0 { self.negated() } else { self.clone() }
    }

    pub fn plus(&self, other: &Self) -> Outcome<Self> {
        let Some((left, right, scale)) = self.aligned(other) else {
            return Ok(Self::Special(self.sign() + other.sign()));
        };
        Self::new(left + right, scale)
    }

    pub fn times(&self, other: &Self) -> Outcome<Self> {
        let (Self::Finite { units, scale }, Self::Finite { units: factor, scale: more }) = (self, other) else {
            return Ok(Self::Special(self.sign() * other.sign()));
        };
        Self::Finite { units: units * factor, scale: scale + more }.rounded(scale + more, Rounding::Nearest)
    }

    fn check_divisor(&self, divisor: &Self) -> Outcome<()> {
        if divisor.sign() == 0.0 && !self.sign().is_nan() { Err(DIVISION_BY_ZERO) } else { Ok(()) }
    }

    pub fn divided(&self, divisor: &Self) -> Outcome<Self> {
        self.check_divisor(divisor)?;
        let Some((left, right, scale)) = self.aligned(divisor) else {
            let special = self.sign() / divisor.sign();
            return Ok(if special == 0.0 { 0.into() } else { Self::Special(special) });
        };
        // `select_div_scale`: about 16 significant digits, and no fewer places than either operand has.
        let ((weight, first), (other_weight, other_first)) = (leading(&left, scale), leading(&right, scale));
        let scale = (16 - 4 * (weight - other_weight - i64::from(first <= other_first))).max(scale).min(1000);
        Self::new(quotient(&shifted(&left, scale), &right, Rounding::Nearest), scale)
    }

    pub fn remainder(&self, divisor: &Self) -> Outcome<Self> {
        self.check_divisor(divisor)?;
        match self.aligned(divisor) {
            Some((left, right, scale)) => Self::new(left % right, scale),
            None if (self.sign() % divisor.sign()).is_nan() => Ok(Self::Special(f64::NAN)),
            None => Ok(self.clone()),
        }
    }

    /// To `places` after the point, or before it if negative.
    pub fn rounded(&self, places: i64, rounding: Rounding) -> Outcome<Self> {
        let Self::Finite { units, scale } = self else { return Ok(self.clone()) };
        let places = places.clamp(-MAX_WHOLE - 1, MAX_SCALE);
        Self::new(quotient(&shifted(units, places - scale), &power(scale - places), rounding), places)
    }

    /// The cast to `numeric(precision, scale)`, which `modifier` encodes.
    pub fn fitted(&self, modifier: i64) -> Outcome<Self> {
        let bits = modifier - 4;
        if bits < 0 || self.sign().is_nan() {
            return Ok(self.clone());
        }
        let (precision, places) = (bits >> 16 & 0xFFFF, ((bits & 0x7FF) ^ 1024) - 1024);
        let (result, limit) = (self.rounded(places, Rounding::Nearest)?, Self::new(1.into(), places - precision)?);
        let fits = result.absolute().compare(&limit).is_lt();
        if fits { Ok(result) } else { Err(Problem::Fails("numeric field overflow")) }
    }
}
