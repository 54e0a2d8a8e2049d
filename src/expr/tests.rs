//! Damaged filters and conditions, and functions that are given what they do not take.

use super::function::{self, Signature};
use super::{Decimal, Kind, Rules, *};
use crate::base::fuzz::{fuzz, fuzzed};
use crate::base::{Oid, with_deep_stack};
use crate::catalog::Proc;
use crate::catalog::Var;
use crate::catalog::node_tree::tests::{deepest, fuzz_trees};
use crate::catalog::samples::{SESSION, VIEW, table};
use crate::rows::{Table, tests::with_change};

/// Whether the filter has an answer for the tuple.
fn answers(tree: &[u8], table: &Table, tuple: &[u8]) -> bool {
    let entry = PublicationRel { prqual: Var::Datum(tree.into()), ..PublicationRel::default() };
    let filter = Filter::new(&[(&Publication::default(), &entry)], &table.relation, &table.relation, &VIEW, &SESSION);
    filter
        .is_ok_and(|filter| with_change(table, tuple, |change| filter.passes(Tuple::New(change.new.unwrap())).is_ok()))
}

fuzzed!(tuples: a_damaged_filter_gives_an_answer_or_an_error);
fn a_damaged_filter_gives_an_answer_or_an_error() {
    let (relation, tuples) = table("parcel");
    let (entries, table) = (VIEW.members::<PublicationRel>(relation.oid()), Table::unprepared(relation));
    let trees: Vec<_> = entries.iter().filter_map(|entry| entry.prqual.datum()).collect();
    fuzz_trees(&trees, 500, |tree| answers(tree, &table, tuples[0]));
}

fuzzed!(condition: a_damaged_condition_gives_an_answer_or_an_error);
fn a_damaged_condition_gives_an_answer_or_an_error() {
    let mut settings = crate::types::Settings::default();
    settings.set("TimeZone", "Europe/Oslo").unwrap();
    let session = std::sync::Arc::new(crate::catalog::samples::session());
    let samples = [
        r#"id IN (1, -2.5e3) AND NOT "note" LIKE E'x\n%' ESCAPE '!' OR price BETWEEN 1.50 AND '1'::int"#,
        "sent >= '2026-01-01 14:02:30+01' OR sent < date '2026-01-01' OR is_paid IS NOT TRUE",
        r#"ratio IS DISTINCT FROM 'NaN' AND sizes IS NULL OR note COLLATE "C" > 'm' OR note ILIKE '_é%'"#,
    ];
    let (class, tuples) = (crate::catalog::samples::class("parcel"), table("parcel").1);
    fuzz(&samples, 3000, |_, text| {
        let Ok(condition) = String::from_utf8_lossy(text).parse::<Condition>() else { return false };
        let mut relation = crate::catalog::Relation::new(class, &VIEW, &session).unwrap();
        let test = RowCondition::new(&condition, None, &session, &settings).bind(&mut relation, &VIEW);
        with_change(&Table::unprepared(relation), tuples[0], |change| test.matches(change).is_ok())
    });
}

#[test]
fn the_deepest_filter_fits_the_stack() {
    let (relation, tuples) = table("parcel");
    let table = Table::unprepared(relation);
    for tree in [deepest("{BOOLEANTEST :booltesttype 0 :arg ", "}"), deepest("{BOOLEXPR :boolop not :args (", ")}")] {
        assert!(with_deep_stack(|| answers(&tree, &table, tuples[0])).unwrap());
    }
}

fn function(symbol: &str, result: Kind) -> Option<function::Function> {
    let rules = Rules::of(Oid(100), &VIEW, &SESSION).unwrap();
    function::find(symbol, &Signature { result, rules, encoding: SESSION.encoding() })?.ok()
}

#[test]
fn no_function_panics_on_extreme_arguments_or_those_of_another_type() {
    let mut values =
        vec![Scalar::Null, Scalar::Bool(true), Decimal::from(-7).into(), Decimal::Special(f64::NAN).into()];
    values.extend([i64::MIN, i32::MIN.into(), 0, i32::MAX.into(), i64::MAX].map(Scalar::Int));
    values.extend([f64::MAX, f64::NAN].map(Scalar::Float));
    values.extend([&b""[..], b"%\\\xE2"].map(|text| text.to_vec().into()));
    let symbols = VIEW.all::<Proc>().filter_map(|row| str::from_utf8(row.prosrc.datum()?).ok());
    let functions: Vec<_> = symbols.filter_map(|symbol| function(symbol, Kind::Int4)).collect();
    assert!(functions.len() > 300);
    for (function, first) in functions.iter().flat_map(|function| values.iter().map(move |first| (function, first))) {
        for second in &values {
            for third in [second, &Scalar::Bool(false), &Scalar::Int(i32::MAX.into())] {
                _ = function(&[first, second, third].map(Scalar::borrowed));
            }
        }
    }
}

#[test]
fn a_text_that_would_be_too_long_is_not_made() {
    let [text, letter] = [vec![b'a'; 100_000], vec![b'a']].map(Scalar::from);
    let replaced = function("replace_text", Kind::Text).unwrap()(&[&text, &letter, &text].map(Scalar::borrowed));
    assert!(matches!(replaced, Err(Problem::Fails("out of memory"))));
    let padded = function("bpchar", Kind::Text).unwrap()(&[letter, Scalar::Int(i32::MAX.into()), Scalar::Bool(true)]);
    assert!(matches!(padded, Err(Problem::Damaged(_))));
}
