//! The types of extensions, and those that users define.

use super::{Sample, assert_same_forms, check, record};
use crate::support::Cluster;

#[test]
fn the_types_of_contrib_match_the_server() {
    let extensions = ["hstore", "citext", "ltree", "cube", "seg", "intarray", "lo"];
    let samples: &[Sample] = &[
        ("hstore", 12, &["`pair*,`"]),
        ("citext", 12, &["`text`"]),
        ("ltree", 12, &["`label*.`"]),
        ("lquery", 12, &["`level+.`"]),
        ("ltxtquery", 12, &["`ltxtquery`"]),
        ("query_int", 12, &["`query_int`"]),
        ("cube", 12, &["(`float8*,`)", "`point`,`point`", "=cube(cube(`0..1`, 1), 0, '`0|-0|NaN`')"]),
        (
            "seg",
            12,
            &[
                "`bound`",
                "~`1..9`.5 .. ~`9..99`",
                "~`1..9`",
                "`bound` .. `bound`",
                ".. `bound`",
                "`bound` ..",
                "`1..99`.5(+-)0.`1..9`",
            ],
        ),
        ("lo", 12, &["`uint4`"]),
    ];
    let setup = extensions.map(|name| format!("CREATE EXTENSION {name};")).concat();
    // An array or composite of a type without a send function cannot be sent at all.
    let (text_only, both): (Vec<_>, Vec<_>) =
        samples.iter().partition(|(name, ..)| ["seg", "query_int"].contains(name));
    check(&setup, &both, 100);
    for pg in Cluster::each_major() {
        record(&pg, &setup, &text_only, 300).assert_same("test_decoding", &[]);
    }
}

#[test]
fn product_numbers_are_hyphenated_as_on_the_server_at_both_ends_of_every_range() {
    let firsts = include_str!("../../../src/types/extension/isn_ranges.txt").replace('-', "").trim().replace('\n', ",");
    let short = |name: &str, pattern: &str| format!("CASE WHEN digits ~ '^{pattern}' THEN e::{name} END");
    let shorts = [("isbn", "97(8|9[1-9])"), ("ismn", "9790"), ("issn", "977"), ("upc", "0")];
    let shorts = shorts.map(|(name, pattern)| short(name, pattern)).join(",");
    for pg in Cluster::each_major() {
        let wal = pg.record(&format!(
            "CREATE EXTENSION isn; CREATE TABLE t (e ean13, b isbn, m ismn, s issn, u upc);
             -- start
             INSERT INTO t SELECT e, {shorts}
             FROM unnest('{{{firsts}}}'::int8[]) first, unnest('{{-1,0,7654321}}'::int[]) step,
                  lpad(abs(first + step)::text, 12, '0') digits,
                  LATERAL (SELECT (digits || CASE WHEN step = 0 THEN '0!' ELSE '?' END)::ean13 AS e) number"
        ));
        wal.assert_same("test_decoding", &[]);
    }
}

#[test]
fn pgvector_types_match_the_server_needs_pgvector() {
    let samples: &[Sample] = &[
        ("vector", 12, &["[`bits4+,`]", "[`int2+,`,0.1,-0]"]),
        ("halfvec", 12, &["[`int2+,`]", "[`-|``1..999`e`-10..1`,-0]"]),
        ("sparsevec", 12, &["{}/`1..99`", "{`1..5`:`bits4`,`6..999`:`int2`}/1000"]),
    ];
    let wal = record(&Cluster::with_library("vector"), "CREATE EXTENSION vector;", samples, 200);
    assert_same_forms(&wal, &[]);
    assert_same_forms(&wal, &["extra_float_digits=-3"]);
}

#[test]
fn postgis_types_match_the_server_needs_postgis() {
    const FORCED: &str = "=ST_Force`2D|3DZ|3DM|4D`('`|SRID=4326;|SRID=3857;|SRID=999999;``shape`'::geometry)";
    let samples: &[Sample] = &[
        ("geometry", 12, &["`shape`", "`|SRID=4326;``surface`", FORCED, "=postgis_addbbox('POINT(`xy`)')"]),
        ("geography", 12, &["`shape`", "LINESTRING Z(0 0 1,`-90..90` `-90..90` 2)", "POINT M(1 2 `float`)"]),
        ("geometry(PointZ, 4326)", 12, &["SRID=4326;POINT(`xy` 1)"]),
    ];
    assert_same_forms(&record(&Cluster::with_library("postgis-3"), "CREATE EXTENSION postgis;", samples, 300), &[]);
}

#[test]
fn a_type_built_on_known_functions_prints_as_they_do() {
    let define = |name: &str, input: &str, output: &str, send: &str, like: &str| {
        format!(
            "CREATE TYPE {name};
             CREATE FUNCTION {name}_in(cstring, oid, int) RETURNS {name} STRICT LANGUAGE internal AS '{input}';
             CREATE FUNCTION {name}_out({name}) RETURNS cstring STRICT LANGUAGE internal AS '{output}';
             CREATE FUNCTION {name}_send({name}) RETURNS bytea STRICT LANGUAGE internal AS '{send}';
             CREATE TYPE {name} (input = {name}_in, output = {name}_out, send = {name}_send, like = {like}, delimiter = '-');"
        )
    };
    let setup = define("ticket", "int8in", "int8out", "int8send", "int8")
        + &define("blob", "textin", "textout", "byteasend", "text");
    check(&setup, &[("ticket", 12, &["`int8`"]), ("blob", 12, &["`text`"])], 30);
}
