//! The built-in types, with the default settings.

use super::{Sample, assert_same_forms, check};
use crate::support::Cluster;

pub const FLOATS: &[Sample] = &[
    ("float8", 12, &["`float8`", "=2::float8 ^ `-1074..1023`", "`1..99999`e`15..25`"]),
    ("float4", 12, &["`float4`", "=2::float8 ^ `-149..127`", "`1..99999`e`3..12`"]),
];

pub const TIMES: &[Sample] = &[
    ("date", 12, &["`timestamp`", "`1..5874897`-12-31"]),
    ("time", 12, &["`time`"]),
    ("timetz", 12, &["`time``offset`"]),
    ("timestamp", 12, &["`timestamp`"]),
    ("timestamptz", 12, &["`timestamp`", "`1990..2040`-`03|10|11`-`1..31` `time``offset`"]),
];

pub const INTERVALS: &[Sample] = &[(
    "interval",
    12,
    &[
        "=make_interval(`count`, `count`, 0, `count`, `count`, `count`, `count``||.5|.000001`)",
        "=make_interval(0, `int4`, 0, `0|-1|1`) + '`int4` seconds'",
        "=make_interval(0, 0, 0, `count`, 0, 0, `count``|.25`)",
        "`0|1 s|-1 s|-0.5 s|-1 day|-1 mon|-1 year 1 s|-1 day 1 s|1 day -1 s|-1 min 1 s|infinity|-infinity|2562047788 hours`",
    ],
)];

pub const SHAPES: &[Sample] = &[
    ("point", 12, &["`point`"]),
    ("line", 12, &["{`float`,1,`float8`}"]),
    ("lseg", 12, &["`point`,`point`"]),
    ("box", 12, &["`point`,`point`"]),
    ("path", 12, &["[`point+,`]", "(`point+,`)"]),
    ("polygon", 12, &["(`point+,`)"]),
    ("circle", 12, &["<`point`,`digits`.5>"]),
];

#[test]
fn integers_numerics_and_identifiers_match_the_server() {
    let samples: &[Sample] = &[
        ("bool", 12, &["`t|f`"]),
        ("int2", 12, &["`int2`"]),
        ("int4", 12, &["`int4`"]),
        ("int8", 12, &["`int8`"]),
        ("numeric", 12, &["`decimal`", "`decimal`", "`NaN|Infinity|-Infinity|0.000|1e-1000|9e1000`"]),
        ("money", 12, &["=`int8`::numeric / 100"]),
        ("oid", 12, &["`uint4`"]),
        ("xid", 12, &["`uint4`"]),
        ("cid", 12, &["`uint4`"]),
        ("xid8", 13, &["`digits`", "18446744073709551615"]),
        ("tid", 12, &["(`uint4`,`0..65535`)"]),
        ("pg_lsn", 12, &["`hex+`/`bytes4`"]),
        ("uuid", 12, &["`bytes4``bytes4``bytes4``bytes4`"]),
        ("txid_snapshot", 12, &["`1..9`:`100..99999999999`:`|10|10,11,99`"]),
        ("pg_snapshot", 13, &["`1..9`:`100..99999999999`:`|10|10,11,99`"]),
        ("int2vector", 12, &["`int2* `"]),
        ("oidvector", 12, &["`uint4* `"]),
    ];
    check("", samples, 80);
}

#[test]
fn floats_match_the_server_to_the_digit() {
    check("", FLOATS, 1500);
}

#[test]
fn every_power_of_two_and_of_ten_matches_the_server() {
    let wal = Cluster::newest().record(
        "CREATE TABLE t (a float8, b float4);
         INSERT INTO t (a) SELECT 2::float8 ^ n FROM generate_series(-1074, 1023) n;
         INSERT INTO t (b) SELECT 2::float8 ^ n FROM generate_series(-149, 127) n;
         INSERT INTO t (a) SELECT (d || 'e' || n)::float8 FROM generate_series(-323, 307) n, generate_series(1, 9) d;
         INSERT INTO t (b) SELECT (d || 'e' || n)::float4 FROM generate_series(-45, 36) n, generate_series(1, 99) d;",
    );
    wal.assert_same("test_decoding", &[]);
}

#[test]
fn dates_times_and_intervals_match_the_server() {
    check("", &[TIMES, INTERVALS].concat(), 150);
}

#[test]
fn strings_bytes_and_bits_match_the_server() {
    let samples: &[Sample] = &[
        ("text", 12, &["`text`"]),
        ("varchar(9)", 12, &["`text`"]),
        ("char(7)", 12, &["`text`"]),
        ("name", 12, &["`text`"]),
        ("refcursor", 12, &["`text`"]),
        ("\"char\"", 12, &["=`-128..127`"]),
        ("bytea", 12, &["\\x`byte*`", "\\x`bytes4*``bytes4*``bytes4*``byte*`"]),
        ("varbit", 12, &["=(B'' || 'x`hex*`'::varbit)::varbit(`1..17`)"]),
        ("bit(11)", 12, &["=`int4`"]),
    ];
    check("", samples, 80);
}

#[test]
fn network_addresses_match_the_server() {
    let samples: &[Sample] = &[
        ("inet", 12, &["`address4`", "`address4`/`0..32`", "`address6`", "`address6`", "`address6`/`0..128`"]),
        ("cidr", 12, &["=inet '`address4`/`0..32`'", "=inet '`address6`/`0..128`'", "=inet '`address6`'"]),
        ("macaddr", 12, &["`bytes4``byte``byte`"]),
        ("macaddr8", 12, &["`bytes4``bytes4`"]),
    ];
    check("", samples, 200);
}

#[test]
fn geometric_values_match_the_server() {
    check("", SHAPES, 30);
}

#[test]
fn json_and_its_paths_match_the_server() {
    const WIDE: &str =
        "=(SELECT jsonb_object_agg(n, jsonb_build_array(n, repeat('x', n % 5))) FROM generate_series(1, `30..99`) n)";
    let samples: &[Sample] = &[
        ("json", 12, &["`json`"]),
        ("jsonb", 12, &["`json`", "[`json+,`]", "{`member+,`}", WIDE]),
        ("jsonpath", 12, &["`|strict |lax ``path`", "$`accessor+`", "`predicate`"]),
    ];
    check("", samples, 300);
}

#[test]
fn text_search_values_match_the_server() {
    check("", &[("tsvector", 12, &["`entry* `"]), ("tsquery", 12, &["`tsquery`", "`tsquery`", "`tsquery`", ""])], 200);
}

#[test]
fn xml_matches_the_server_wherever_it_was_built_with_xml() {
    let has_xml =
        |pg: &Cluster| pg.query("SELECT setting LIKE '%libxml%' FROM pg_config WHERE name = 'CONFIGURE'") == "t";
    let builds: Vec<_> = Cluster::each_major().filter(has_xml).collect();
    assert!(!builds.is_empty(), "no server under test was built with libxml");
    let samples: &[Sample] =
        &[("xml", 12, &["`declaration``|\n|\n\n`<a b='é'>`a|ß`</a>", "<?xml-style x?><a/>", "`|\n`text"])];
    for pg in builds {
        let wal = super::record(&pg, "", samples, 90);
        assert_same_forms(&wal, &[]);
        assert_same_forms(&wal, &["client_encoding=LATIN1"]);
        assert_same_forms(&wal, &["client_encoding=SQL_ASCII"]);
    }
}

#[test]
fn containers_nested_at_will_match_the_server() {
    let setup = r#"
        CREATE TYPE mood AS ENUM ('sad', 'so so', 'NULL', '', 'a"b');
        CREATE DOMAIN count AS int2; CREATE DOMAIN counts AS count[];
        CREATE TYPE words AS RANGE (subtype = text); CREATE TYPE floats AS RANGE (subtype = float8);
        CREATE TYPE smalls AS RANGE (subtype = count); CREATE TYPE lists AS RANGE (subtype = int8[]);
        CREATE TYPE pair AS (b bool, gone int8, m mood, t text, f float8, c counts, w words);
        ALTER TYPE pair DROP ATTRIBUTE gone;
        CREATE TYPE nothing AS ();"#;
    let samples: &[Sample] = &[
        ("mood", 12, &["`sad|so so|NULL||a\"b`"]),
        ("counts", 12, &["{`int2*,`}", "[-5:-4][2:3][1:1]={{{`int2`},{NULL}},{{3},{4}}}"]),
        ("int8[]", 12, &["=array_fill(`int8`::int8, ARRAY[`1..3`, `1..3`, `1..3`], ARRAY[1, `-2..2`, 1])", "{NULL}"]),
        (
            "int4[]",
            12,
            &["=('{1,NULL,3}'::int[])[1:`0..3`]", "=array_replace('{1,NULL}'::int[], NULL, 2)", "{{{{{{1,2}}}}}}"],
        ),
        ("text[]", 12, &["=ARRAY[$$`text`$$, NULL, $$`text`$$]"]),
        ("int4range", 12, &["`[|(``|-3`,`1..9``]|)`", "[`-9..0`,`0..9``]|)`", "(,)", "empty"]),
        ("numrange", 12, &["(-`digits`,`digits`.5]"]),
        ("tstzrange", 12, &["[`timestamp`,)"]),
        ("daterange", 12, &["(,`date`]"]),
        ("words", 12, &["=words($$`text`$$, $$`text`$$, '[]')", "=words('a', repeat('long', `20..900`))"]),
        ("floats", 12, &["(`float`,Infinity]"]),
        ("smalls", 12, &["[`int2`,)"]),
        ("lists", 12, &["=lists('{1}', '{2,`int8*,`}')"]),
        ("int8multirange", 14, &["{}", "{(,-5),[1,`2..4`),[5,6),[7,8),[9,10),[11,12),[`20..99`,)}"]),
        (
            "words_multirange",
            14,
            &["=words_multirange(words('a', $$b`text`$$), words('c', repeat('d', `1..300`)), words('x', NULL))"],
        ),
        ("floats_multirange", 14, &["{[1,2],[3,`4..9`]}", "{(,`float`)}"]),
        ("smalls_multirange", 14, &["{[1,2],(,0),[3,`4..9`]}"]),
        (
            "pair",
            12,
            &[
                "=ROW(`true|NULL`, '`sad|so so|`', $$`text`$$, '`float8`', '{`int2*,`}', words('', $$`text`$$))",
                "(,,,,,)",
            ],
        ),
        ("nothing", 12, &["()"]),
    ];
    check(setup, samples, 24);
}

#[test]
fn a_compressed_field_of_a_composite_is_expanded() {
    for pg in Cluster::each_major() {
        let wal = pg.record(
            "CREATE TABLE inner_row (n int, body text); CREATE TABLE t (r inner_row, rs inner_row[]);
             CREATE PUBLICATION everything FOR ALL TABLES;
             INSERT INTO inner_row VALUES (1, repeat('ab ', 3000));
             INSERT INTO t SELECT i, ARRAY[i, i] FROM inner_row i;",
        );
        assert_same_forms(&wal, &[]);
    }
}

#[test]
fn values_nested_as_deeply_as_the_server_allows_are_printed() {
    let wal = Cluster::newest().record(
        "CREATE TABLE t (j jsonb, p jsonpath, q tsquery);
         INSERT INTO t (j) VALUES ((repeat('[', 10000) || repeat(']', 10000))::jsonb);
         INSERT INTO t (p) VALUES (('$' || repeat(' + 1', 5000))::jsonpath), (('$' || repeat('.a', 5000))::jsonpath);
         INSERT INTO t (q) VALUES (('a' || repeat(' & b', 300))::tsquery);",
    );
    wal.assert_same("test_decoding", &[]);
}

#[test]
fn copied_extended_statistics_match_the_server() {
    for pg in Cluster::each_major() {
        let wal = pg.record(
            "CREATE TABLE t AS SELECT n % 5 AS a, n % 10 AS b, n % 7 + n / 90 AS c FROM generate_series(1, 100) n;
             CREATE STATISTICS s ON a, b, c FROM t; ANALYZE t;
             CREATE TABLE copy AS SELECT stxdndistinct, stxddependencies, stxdmcv, (SELECT ev_qual FROM pg_rewrite LIMIT 1)
             FROM pg_statistic_ext_data WITH NO DATA;
             CREATE PUBLICATION everything FOR ALL TABLES;
             -- start
             INSERT INTO copy SELECT stxdndistinct, stxddependencies, stxdmcv, (SELECT ev_action FROM pg_rewrite LIMIT 1)
             FROM pg_statistic_ext_data;",
        );
        assert_same_forms(&wal, &[]);
    }
}
