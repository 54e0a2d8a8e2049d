//! Random values from templates.
//!
//! In a template, what stands between backticks is replaced: `-5..5` by a number in that range, both ends included;
//! `a|b` by one of the words; a rule's name by one of its templates; and `name*, ` or `name+, ` by up to four of
//! those with that separator, at least one for `+`. Deep in a recursion a rule takes its first template.

use crate::support::Random;

#[rustfmt::skip]
const RULES: &[(&str, &[&str])] = &[
    ("int2", &["`-9..9`", "`-32768..32767`", "`-32768|32767`"]),
    ("int4", &["`int2`", "`-2147483648..2147483647`", "`-2147483648|2147483647|99999999|100000000`"]),
    ("int8", &["`int4`", "`-|``1..9``digits`", "`-|``1..922337203``low_digits`", "`-9223372036854775808|9223372036854775807`"]),
    ("low_digits", &["`1000000000..6854775807`", "0000000", "99999999"]),
    ("uint4", &["`0..4294967295`", "`0|1|4294967295`"]),
    ("digits", &["`0..9`", "`0..99999`", "0000", "`digits``digits`"]),
    ("decimal", &["`int2`", "`-|``digits`.`digits`", "`-|``digits`.`digits`e`-300..300`", "0.`digits`", "`1..9`e`-9..20`"]),
    ("float", &["`int2`", "`bits8`", "`-|``1..9999`e`-12..24`", "`-|``0..999`.`digits`"]),
    ("float8", &["`float`", "`bits8`", "`NaN|Infinity|-Infinity|-0|5e-324|1e23|1.7976931348623157e308`", "`1..99`e`-320..306`"]),
    ("float4", &["`int2`", "`bits4`", "`NaN|Infinity|-Infinity|-0|1e-45|16777216|3.4028235e38`", "`1..9999`e`-44..34`"]),
    ("point", &["(`float`,`float8`)"]),
    ("letter", &["`a|b|c|Z|_|0|7`", "`é|ß|д|中|😀`"]),
    ("character", &["`letter`", "`letter`", "`\"|'|\\|,|;|{|}|(|)|[|]| |\t|\n|\r|\x0b|\x0c|\x01|\x1f|\x7f|=|>|:`"]),
    ("text", &["`character*`", "`NULL|null|empty|`", "`text``text``text`"]),
    ("escaped", &["`letter`", "`\\\"|\\\\|'| |,|=>|{`"]),
    ("string", &["\"`escaped*`\""]),
    ("byte", &["`hex``hex`"]),
    ("hex", &["`0..9`", "`a|b|c|d|e|f`"]),
    ("bytes4", &["`byte``byte``byte``byte`"]),
    ("year", &["`1800..2100`", "`1950..2050`", "`1000..9999`", "`10000..294275`", "000`1..9`"]),
    ("date", &["`year`-`1..12`-`1..31`"]),
    ("time", &["`0..23`:`0..59`:`0..59`", "`0..23`:`0..59`:`0..59`.`digits`", "`00:00|23:59:59.999999|24:00`"]),
    ("offset", &["`+|-``0..15`", "`+|-``0..14`:`0..59`", "`+|-`00:`0..59`:`0..59`"]),
    ("timestamp", &["`date` `time`", "`date` `time`", "`1000..4713`-`1..12`-`1..28` `time` BC", "`infinity|-infinity|0001-12-31 23:59:59 BC|2000-02-29`"]),
    ("count", &["0", "0", "`-1|1`", "`-70..70`", "`int2`"]),
    ("word", &["0", "0", "`ffff|1`", "`hex+`"]),
    ("address4", &["`0..255`.`0..255`.`0..255`.`0..255`"]),
    ("address6", &["`word`:`word`:`word`:`word`:`word`:`word`:`word`:`word`", "::`ffff:||1:``address4`", "::`word`"]),
    ("json", &["`decimal`", "`null|true|false`", "`json_string`", "[`json*, `]", "{`member*,`}", "[`json+,`,`json+,`]"]),
    ("json_string", &["`string`", "\"`\\n|\\u0001|\\t|\\b|\\/``escaped*`\""]),
    ("member", &["`json_string` :`json`"]),
    ("path", &["`$|$|$x|@|1.5|(1)|\"s\"|null|true|last`", "$`accessor+`", "$`accessor+`", "(`path`)`accessor+`", "`path` `+|-|*|/|%` `path`", "`-|+`(`path`)", "(`path`)"]),
    ("accessor", &[".a", ".`string`", "`.*|[*]|.**`", ".**{`0|3|last`}", ".**{`0|2|last` to `0|5|last`}", "[`path`, 1 to last]", " ? (`predicate`)",
        ".`type|size|abs|floor|ceiling|double|keyvalue`()", ".`datetime()|datetime(\"HH24\")|bigint()|boolean()|date()|integer()|number()|string()`",
        ".`decimal()|decimal(4)|decimal(4,-2)|time()|time(2)|time_tz(1)|timestamp()|timestamp_tz(3)`"]),
    ("predicate", &["$ `==|!=|<|>|<=|>=` `path`", "`predicate` && `predicate`", "`predicate` || `predicate`", "(`predicate`)", "!(`predicate`)",
        "(`predicate`) is unknown", "exists(`path`)", "`path` starts with `\"a\"|$v`", "`path` like_regex \"^a\\\\.\" `|flag \"i\"|flag \"smixq\"`"]),
    ("lexeme", &["`letter+`", "'`letter``''|\\\\| |:``letter*`'"]),
    ("position", &["`1..16383``|A|B|C|D`"]),
    ("entry", &["`lexeme`", "`lexeme`:`position+,`"]),
    ("tsquery", &["`lexeme``||:*|:AB|:*CD`", "!`tsquery`", "(`tsquery`)", "`tsquery` | `tsquery`", "(`tsquery`) `&|<->|<0>|<12>` (`tsquery`)"]),
    ("declaration", &["", "<?xml version=\"1.0\"?>", "<?xml  version = '1.`0|1`'`| encoding=\"UTF-8\"``| standalone='yes'| standalone=\"no\"` ?>"]),
    ("pair", &["`string`=>`string`", "`string`=>NULL"]),
    ("label", &["`a|b|Top|x_1|abcdef|abcdefg|abcdefgh|a_much_longer_label`"]),
    ("variant", &["`label``|||*|@|%|%@*`"]),
    ("repeat", &["", "", "`{2}|{0}|{,3}|{1,}|{,}|{2,5}`"]),
    ("level", &["*`repeat`", "`|!``variant`", "`|!``variant`|`variant`", "`variant``repeat`"]),
    ("ltxtquery", &["`variant`", "!`ltxtquery`", "(`ltxtquery`)", "`ltxtquery` | `ltxtquery`", "`ltxtquery` & `ltxtquery`"]),
    ("query_int", &["`0..99999`", "!`query_int`", "(`query_int`)", "`query_int` | `query_int`", "`query_int` & `query_int`"]),
    ("bound", &["`||<|>``|-``0..99``|.0|.25|.1250``|||e1|e3|e-2|e-5|e7`"]),
    ("xy", &["`float` `float`"]),
    ("ring", &["(0 0,`xy+,`,1 1,2 0,0 0)"]),
    ("shape", &["POINT(`xy`)", "LINESTRING(0 0,`xy+,`)", "POLYGON(`ring+,`)", "MULTIPOINT(`xy+,`)", "MULTIPOLYGON((`ring+,`),(`ring`))",
        "GEOMETRYCOLLECTION(`shape+,`)", "`POINT|LINESTRING|POLYGON|MULTIPOINT|TRIANGLE|GEOMETRYCOLLECTION|CURVEPOLYGON` EMPTY"]),
    ("surface", &["CIRCULARSTRING(0 0,`xy`,2 0)", "COMPOUNDCURVE(CIRCULARSTRING(0 0,1 1,2 0),(2 0,`xy`))", "CURVEPOLYGON(`ring`)", "MULTICURVE((0 0,`xy`))",
        "MULTISURFACE((`ring`))", "MULTILINESTRING((0 0,`xy`))", "TRIANGLE((0 0,`xy`,1 1,0 0))", "TIN Z(((0 0 0,0 1 1,`xy` 2,0 0 0)))",
        "POLYHEDRALSURFACE Z(((0 0 0,0 1 1,`xy` 2,0 0 0)))"]),
];

pub fn expand(template: &str, random: &mut Random) -> String {
    expand_at(template, 0, random)
}

fn expand_at(template: &str, depth: usize, random: &mut Random) -> String {
    let pieces = template.split('`').enumerate();
    pieces.map(|(index, piece)| if index % 2 == 0 { piece.into() } else { replace(piece, depth, random) }).collect()
}

fn replace(piece: &str, depth: usize, random: &mut Random) -> String {
    if piece.contains('|') {
        return random.pick(&piece.split('|').collect::<Vec<_>>()).to_string();
    }
    if let Some((low, high)) = piece.split_once("..") {
        return random.range(low.parse().unwrap()..high.parse::<i64>().unwrap() + 1).to_string();
    }
    if let Some((name, separator)) = piece.split_once(['*', '+']) {
        let count = random.range(i64::from(piece.contains('+'))..5);
        return (0..count).map(|_| replace(name, depth, random)).collect::<Vec<_>>().join(separator);
    }
    match piece {
        "bits8" => format!("{:e}", f64::from_bits(random.bits())),
        "bits4" => format!("{:e}", f32::from_bits(random.bits() as u32)),
        _ => {
            let (_, templates) = RULES.iter().find(|(name, _)| *name == piece).expect(piece);
            let template = if depth > 4 { &templates[0] } else { random.pick(templates) };
            expand_at(template, depth + 1, random)
        }
    }
}
