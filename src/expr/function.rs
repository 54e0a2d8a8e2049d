//! The built-in functions and operators that filters may call, found by their C symbols, and the comparisons among them.

use std::cmp::Ordering;

use super::{Kind, Outcome, Problem, Rules, Scalar, arithmetic, text};
use crate::types::Encoding;

/// No argument is null, but for those that the call does not have.
pub(super) type Function = Box<dyn Fn(&[Scalar<'_>; 3]) -> Outcome<Scalar<'static>> + Send + Sync>;

/// What a call is made under.
pub(super) struct Signature {
    pub result: Kind,
    pub rules: Rules,
    pub encoding: Encoding,
}

const MICROSECONDS_A_DAY: i64 = 86_400_000_000;
/// Of a date, in days from 2000-01-01: from 4714-11-24 BC to 5874897-12-31.
const DATES: std::ops::Range<i64> = -2_451_545..2_145_031_949;
/// The first day that no timestamp reaches.
const END_OF_TIMESTAMPS: i64 = 106_751_983;

/// `None` if the symbol is not known.
pub(super) fn find(symbol: &str, signature: &Signature) -> Option<Outcome<Function>> {
    comparison(symbol, signature)
        .or_else(|| arithmetic::find(symbol, &signature.result).map(Ok))
        .or_else(|| text::find(symbol, signature).map(Ok))
        .or_else(|| date(symbol).map(Ok))
}

type Compare = fn(&Scalar<'_>, &Scalar<'_>) -> Outcome<Ordering>;

/// Whether an operator is true of operands in that order.
type Test = fn(Ordering) -> bool;

fn comparison(symbol: &str, signature: &Signature) -> Option<Outcome<Function>> {
    let tests: [(&str, Test); 6] = [
        ("eq", Ordering::is_eq),
        ("ne", Ordering::is_ne),
        ("lt", Ordering::is_lt),
        ("le", Ordering::is_le),
        ("gt", Ordering::is_gt),
        ("ge", Ordering::is_ge),
    ];
    let (word, test, (compare, is_collated)) = tests.into_iter().find_map(|(word, test)| {
        let (left, right) = symbol.rsplit_once(word)?;
        Some((word, test, family(left, right)?))
    })?;
    let is_known = if is_collated && !["eq", "ne"].contains(&word) { signature.rules.check_order() } else { Ok(()) };
    let function: Function = Box::new(move |[left, right, _]| Ok(Scalar::Bool(test(compare(left, right)?))));
    Some(is_known.map(|()| function))
}

/// How the functions compare whose symbols are `left`, the test and `right`, and whether a collation has a say.
fn family(left: &str, right: &str) -> Option<(Compare, bool)> {
    let plain: Compare = |left, right| left.compare(right);
    let padded: Compare = |left, right| Ok(text::unpadded(left.bytes()?).cmp(text::unpadded(right.bytes()?)));
    Some(match (left, right) {
        ("text" | "text_" | "name", "") | ("name", "text") | ("text", "name") => (plain, true),
        ("bpchar", "") => (padded, true),
        ("bpchar_pattern_", "") => (padded, false),
        ("date_", "_timestamp") => (|date, time| Ok(midnight(date.int()?).cmp(&time.int()?)), false),
        ("timestamp_", "_date") => (|time, date| Ok(time.int()?.cmp(&midnight(date.int()?))), false),
        ("bool" | "bytea" | "char" | "oid" | "numeric_" | "uuid_" | "text_pattern_", "") => (plain, false),
        ("date_" | "time_" | "timestamp_", "") => (plain, false),
        (_, "") if [arithmetic::INTEGERS, arithmetic::FLOATS].concat().contains(&left) => (plain, false),
        _ => return None,
    })
}

fn is_finite(date: i64) -> bool {
    date != i64::from(i32::MIN) && date != i64::from(i32::MAX)
}

/// A date as a timestamp. One that is too late for that still comes before infinity.
pub(super) fn midnight(date: i64) -> i64 {
    let time = date.saturating_mul(MICROSECONDS_A_DAY);
    if is_finite(date) { time.min(i64::MAX - 1) } else { time }
}

fn add_days(date: i64, days: i64) -> Outcome<i64> {
    match date.saturating_add(days) {
        _ if !is_finite(date) => Ok(date),
        sum if DATES.contains(&sum) => Ok(sum),
        _ => Err(Problem::Fails("date out of range")),
    }
}

fn date(symbol: &str) -> Option<Function> {
    let compute: fn(i64, i64) -> Outcome<i64> = match symbol {
        "date_pli" => add_days,
        "date_mii" => |date, days| add_days(date, days.saturating_neg()),
        "date_mi" => |left, right| {
            let days = (is_finite(left) && is_finite(right)).then(|| left.saturating_sub(right));
            days.ok_or(Problem::Fails("cannot subtract infinite dates"))
        },
        "date_timestamp" => |date, _| {
            let time = (date < END_OF_TIMESTAMPS || !is_finite(date)).then(|| midnight(date));
            time.ok_or(Problem::Fails("date out of range for timestamp"))
        },
        "timestamp_date" => |time, _| {
            Ok(match time {
                i64::MIN => i32::MIN.into(),
                i64::MAX => i32::MAX.into(),
                _ => time.div_euclid(MICROSECONDS_A_DAY),
            })
        },
        _ => return None,
    };
    Some(Box::new(move |[first, second, _]| compute(first.int()?, second.int().unwrap_or(0)).map(Scalar::Int)))
}
