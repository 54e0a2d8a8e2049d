//! Row filters give the server's answer, its error, or a refusal.

use super::{bare, refusal, server_error};
use crate::support::compare::split_pgoutput;
use crate::support::database::Database;
use crate::support::{Case, Cluster, Random};

/// Each type: values of it, and the forms that compute one. `{type}` is an operand, and `{}` one of any single type.
#[rustfmt::skip]
const TYPES: &[(&str, &str, &str)] = &[
    ("bool", "t|f",
     "{} = {}|{} <> {}|{} < {}|{} <= {}|{} > {}|{} >= {}|{} IS NULL|{} IS NOT NULL|{} IS DISTINCT FROM {}|\
      {} IS NOT DISTINCT FROM {}|{} BETWEEN {} AND {}|{} NOT BETWEEN SYMMETRIC {} AND {}|{} IN ({}, {})|\
      {} NOT IN ({}, {}, {})|{} = ANY (ARRAY[{}, {}])|{} > ALL (ARRAY[{}, {}])|{int4} = ANY (list)|\
      {int8} <> ALL ('{1,NULL,7}'::int2[])|{text} = ANY ('{a,é,abc}')|{numeric} < ANY ('{0.5,100}')|{int4} = ANY (ARRAY[]::int[])|\
      {bool} AND {bool}|{bool} OR {bool}|NOT {bool}|{bool} IS TRUE|{bool} IS NOT TRUE|{bool} IS FALSE|{bool} IS NOT FALSE|\
      {bool} IS UNKNOWN|{bool} IS NOT UNKNOWN|{int2} < {int8}|{int8} = {int4}|{float4} >= {float8}|{int4} > {numeric}|\
      {date} < {timestamp}|{timestamp} >= {date}|{name} = {text}|{text} < {name}|{text} LIKE {text}|{text} NOT LIKE {text}|\
      {bpchar} LIKE {text}|{name} LIKE {text}|{text} ILIKE {text}|{text} NOT ILIKE {text}|{text} LIKE {text} ESCAPE 'a'|\
      {text} LIKE {text} ESCAPE ''|starts_with({text}, {text})|{text} COLLATE \"POSIX\" > {text}|{text} ~<~ {text}|{int4}::bool"),
    ("int2", "0|1|-1|2|7|-32768|32767",
     "{int2} + {int2}|{int2} * {int2}|{int2} / {int2}|{int2} % {int2}|- {int2}|~ {int2}|{int4}::int2|{float4}::int2|{numeric}::int2"),
    ("int4", "0|1|-1|2|3|-2|100|-2147483648|2147483647",
     "{int4} + {int2}|{int4} - {int4}|{int4} * {int4}|{int4} / {int4}|{int4} % {int4}|abs({int4})|{int4} & {int4}|{int4} # {int4}|\
      {int8}::int4|{float8}::int4|{numeric}::int4|{bool}::int4|{oid}::int4|length({text})|length({bpchar})|octet_length({bpchar})|\
      octet_length({bytea})|strpos({text}, {text})|{date} - {date}"),
    ("int8", "0|1|-1|16777217|9007199254740993|-9223372036854775808|9223372036854775807",
     "{int8} + {int4}|{int2} - {int8}|{int8} * {int8}|{int8} / {int4}|mod({int8}, {int8})|{float8}::int8|{numeric}::int8|{oid}::int8"),
    ("oid", "0|1|4294967295", "{int4}::oid"),
    ("float4", "0|-0|0.1|1.5|2.5|-3|1e-40|3e38|NaN|Infinity",
     "{float4} + {float4}|{float4} * {float4}|{float4} / {float4}|- {float4}|{int8}::float4|{float8}::float4|{numeric}::float4"),
    ("float8", "0|0.1|0.5|-2.5|1234.5678|1e15|1e-310|1e308|NaN|-Infinity",
     "{float8} - {float4}|{float8} * {float8}|{float4} / {float8}|abs({float8})|round({float8})|trunc({float8})|ceil({float8})|\
      floor({float8})|{int8}::float8|{float4}::float8|{numeric}::float8"),
    ("numeric", "0|0.00|1|3|-7|0.5|-2.50|0.00007|9999|10000|123456789.123456789|1e40|NaN|Infinity|-Infinity",
     "{numeric} + {numeric}|{numeric} - {numeric}|{numeric} * {numeric}|{numeric} / {numeric}|{numeric} / 7 / {numeric}|\
      {numeric} % {numeric}|- {numeric}|abs({numeric})|round({numeric})|round({numeric}, 2)|round({numeric}, -1)|trunc({numeric})|\
      trunc({numeric}, 3)|ceil({numeric})|floor({numeric})|{numeric}::numeric(6, 2)|{numeric}::numeric(3, -2)|{int8}::numeric|\
      {float4}::numeric|{float8}::numeric"),
    ("text", "|a|A|b|abc|abcabc| a b |é|aéb|%|a%|%b%c|_|a_b|\\%|a,b,c|,",
     "textcat({text}, {text})|lower({text})|upper({text})|substr({text}, {int4})|substr({text}, {int4}, {int4})|left({text}, {int4})|\
      right({text}, {int4})|btrim({text})|btrim({text}, {text})|ltrim({text}, {text})|rtrim({text})|replace({text}, {text}, {text})|\
      split_part({text}, {text}, {int4})|{bpchar}::text|{name}::text|{bool}::text|{varchar}::text"),
    ("varchar", "|a|a |abc|éé", "{text}::varchar(2)"),
    ("bpchar", "|a|a  |ab|é ", "{text}::char(3)"),
    ("name", "a|abc|é", ""),
    ("bytea", "|a|\\xff|\\x6100", ""),
    ("uuid", "00000000-0000-0000-0000-0000000000ff|f0000000-0000-0000-0000-000000000000", ""),
    ("date", "2000-01-01|1999-12-31|2024-02-29|300000-01-01|infinity|-infinity", "{date} + {int4}|{date} - {int4}|{timestamp}::date"),
    ("time", "00:00|12:34:56.7|24:00", ""),
    ("timestamp", "2000-01-01|1999-12-31 23:59:59.9|2024-02-29 12:00|infinity|-infinity", "{date}::timestamp"),
    ("timestamptz", "2000-01-01 00:00+00|2000-01-01 01:00+01|2024-02-29 12:00-05|infinity", ""),
];

/// The forms that compute a value of any type `{}`.
const ANY_TYPE: &str = "CASE WHEN {bool} THEN {} WHEN {bool} THEN {} END|CASE {int4} WHEN {int4} THEN {} ELSE {} END|\
    COALESCE({}, {})|NULLIF({}, {})|GREATEST({}, {})|LEAST({}, {}, {})";

/// Gives each expression a table with those sample rows on which it does not fail, and a filter: itself if it is a
/// condition, and otherwise that it has exactly the value that it has in one of the rows.
const PUBLISH: &str = "CREATE PUBLICATION everything;
    CREATE TABLE usable (name text, id int);
    CREATE PROCEDURE publish(name text, expression text, type text) LANGUAGE plpgsql AS $$
    DECLARE sample_id int; value text; wanted text;
    BEGIN
        FOR sample_id IN SELECT id FROM sample ORDER BY md5(name || id) LOOP
            BEGIN
                EXECUTE format('SELECT format(''%%L::%%s'', v, pg_typeof(v)), v FROM (SELECT %s AS v FROM sample WHERE id = $1) s', expression)
                    INTO value USING sample_id;
                INSERT INTO usable VALUES (name, sample_id);
                IF wanted IS NULL OR wanted LIKE 'NULL%' THEN wanted = value; END IF;
            EXCEPTION WHEN data_exception THEN END;
        END LOOP;
        IF wanted IS NOT NULL THEN
            IF type <> 'bool' THEN expression = format('%s IS NOT DISTINCT FROM %s', expression, replace(wanted, 'character', 'bpchar')); END IF;
            EXECUTE format('ALTER PUBLICATION everything ADD TABLE %I WHERE (%s)', name, replace(expression, 'bpchar varying', 'varchar'));
        END IF;
    EXCEPTION WHEN feature_not_supported THEN -- No filter may have this form.
    END $$;";

fn constant(random: &mut Random, (name, values, _): (&str, &str, &str)) -> String {
    let value = *random.pick(&values.split('|').collect::<Vec<_>>());
    if random.one_in(12) { format!("NULL::{name}") } else { format!("'{value}'::{name}") }
}

fn operand(random: &mut Random, name: &str, depth: usize) -> String {
    let own @ (_, _, forms) = *TYPES.iter().find(|(known, ..)| *known == name).unwrap();
    if depth == 0 || random.one_in(2) {
        if random.one_in(3) { constant(random, own) } else { format!("c_{name}") }
    } else if forms.is_empty() || random.one_in(4) {
        let form = *random.pick(&ANY_TYPE.split('|').collect::<Vec<_>>());
        fill(random, form, name, depth - 1)
    } else {
        let (form, any) = (*random.pick(&forms.split('|').collect::<Vec<_>>()), random.pick(TYPES).0);
        fill(random, form, any, depth - 1)
    }
}

fn fill(random: &mut Random, form: &str, any: &str, depth: usize) -> String {
    let mut text = form.replace("{}", &format!("{{{any}}}"));
    for (name, ..) in TYPES {
        let gap = format!("{{{name}}}");
        while text.contains(&gap) {
            text = text.replacen(&gap, &format!("({})", operand(random, name, depth)), 1);
        }
    }
    format!("({text})")
}

#[test]
fn random_filters_pass_the_rows_that_the_servers_do() {
    for pg in Cluster::since(15) {
        let random = &mut Random::new(pg.major.into());
        let columns: String = TYPES.iter().map(|(name, ..)| format!(", c_{name} {name}")).collect();
        let mut setup = format!("CREATE TABLE sample (id int, list int[]{columns});\n{PUBLISH}\nBEGIN;\n");
        for id in 0..24 {
            let list = random.pick(&["NULL", "'{}'", "'{1,2}'", "'{{0,NULL},{3,100}}'"]);
            let values: String = TYPES.iter().map(|&own| format!(", {}", constant(random, own))).collect();
            setup += &format!("INSERT INTO sample VALUES ({id}, {list}{values});\n");
        }
        // Every form is the outermost once, with random operands.
        let mut expressions = Vec::new();
        for &(name, _, forms) in TYPES {
            let general = *random.pick(&ANY_TYPE.split('|').collect::<Vec<_>>());
            expressions.push((fill(random, general, name, 1), name));
            for form in forms.split_terminator('|').chain(["{} = {}", "{} < {}"]) {
                let (any, result) = if forms.contains(form) { (random.pick(TYPES).0, name) } else { (name, "bool") };
                expressions.push((fill(random, form, any, 2), result));
            }
        }
        let mut body = String::new();
        for (index, (expression, name)) in expressions.iter().enumerate() {
            setup += &format!(
                "CREATE TABLE f{index} (LIKE sample); CALL publish('f{index}', $e${expression}$e$, '{name}');\n"
            );
            body += &format!(
                "INSERT INTO f{index} SELECT sample.* FROM sample JOIN usable USING (id) WHERE name = 'f{index}';\n"
            );
        }
        let wal = pg.record(&format!("{setup}COMMIT;\n-- start\nBEGIN;\n{body}COMMIT;"));
        let (expected, actual) = (wal.server("pgoutput", &[]), wal.walrow("pgoutput", &[]));
        let [expected, actual] = [&expected, &actual].map(|output| split_pgoutput(output));
        assert!(expected.iter().filter(|message| message[0] == b'R').count() > expressions.len() * 2 / 3);
        if let Some(pair) = expected.iter().zip(&actual).find(|(expected, actual)| expected != actual) {
            let filters = [pair.0, pair.1].map(|message| {
                let oid = u32::from_be_bytes(*message[1..].first_chunk().unwrap());
                wal.database.query(&format!(
                    "SELECT pg_get_expr(prqual, prrelid) FROM pg_publication_rel WHERE prrelid = {oid}"
                ))
            });
            panic!("on {}:\n{}\n{}\n{filters:#?}", pg.major, pair.0.escape_ascii(), pair.1.escape_ascii());
        }
        assert_eq!(actual.len(), expected.len());
    }
}

#[test]
fn an_update_that_crosses_a_filter_becomes_an_insert_or_a_delete() {
    let long = (0..2000).map(|number| (number * 7919 % 100_003 + 10).to_string()).collect::<Vec<_>>().join(",");
    let script = format!(
        "CREATE TABLE t (id int PRIMARY KEY, big text, note text);
        CREATE TABLE whole (LIKE t); ALTER TABLE whole REPLICA IDENTITY FULL, ALTER big SET STORAGE external;
        ALTER TABLE t ALTER big SET STORAGE external;
        CREATE PUBLICATION everything FOR TABLE t WHERE (id > 1), whole WHERE (id > 1 AND big LIKE 'x%' || '');
        -- start
        INSERT INTO t SELECT g, repeat('x', 5000) FROM generate_series(0, 3) g; INSERT INTO whole SELECT * FROM t;
        UPDATE t SET note = 'n'; UPDATE whole SET note = 'n';
        UPDATE t SET id = CASE id WHEN 0 THEN -1 WHEN 1 THEN 5 WHEN 2 THEN -2 ELSE 6 END; UPDATE whole SET id = 3 - id;
        DELETE FROM t; DELETE FROM whole;
        ALTER PUBLICATION everything SET TABLE t WHERE (id IN ({long}));
        INSERT INTO t SELECT generate_series(1, 500);"
    );
    for pg in Cluster::since(15) {
        pg.record(&script).assert_same("pgoutput", &[]);
    }
}

/// A table with one row, and the publications `p0`, `p1`... with these filters.
fn filtered(filters: impl IntoIterator<Item = &'static str>) -> Case {
    let publish = |(index, filter)| format!("CREATE PUBLICATION p{index} FOR TABLE t WHERE ({filter});");
    Case::new(&format!(
        "CREATE TABLE t (a int, s text, j jsonb, f float8); {}
        -- start
        INSERT INTO t VALUES (2147483647, 'Île', '{{}}', 1e300);",
        filters.into_iter().enumerate().map(publish).collect::<String>()
    ))
}

#[test]
fn a_filter_that_fails_on_the_server_fails_with_the_same_words() {
    let failures = [
        ("a + 1 > 0", "integer out of range"),
        ("a::int2 > 0", "smallint out of range"),
        ("a / (a - a) > 0", "division by zero"),
        ("a % 0.0 > 0", "division by zero"),
        ("f * f > 0", "value out of range: overflow"),
        ("1 / f / f > 0", "value out of range: underflow"),
        ("a::numeric(5, 1) > 0", "numeric field overflow"),
        ("substr(s, 1, -a) = ''", "negative substring length not allowed"),
        ("s LIKE '%\\'", "LIKE pattern must not end with escape character"),
        ("date '2000-01-01' + a IS NULL", "date out of range"),
    ];
    let wal = filtered(failures.map(|(filter, _)| filter)).record(Cluster::newest().major);
    for (index, (filter, words)) in failures.into_iter().enumerate() {
        let names = format!("publication_names=p{index}");
        assert!(server_error(&wal, &["proto_version=1", &names]).unwrap().contains(words), "{filter}");
        let said = refusal(&mut bare(&wal, &[&names]));
        assert!(said.contains(words) && said.contains(&format!("publication p{index}")), "{filter}: {said}");
    }
}

#[test]
fn what_cannot_be_computed_exactly_is_refused_by_name() {
    let filters = [
        ("s ~ 'l'", Some("the operator ~(text, text)")),
        ("md5(s) <> ''", Some("the function md5(text)")),
        ("j ->> 'k' IS NULL", Some("the operator ->>(jsonb, text)")),
        ("(a, a) > (1, 2)", Some("a row value")),
        ("s > 'a'", Some("an ordering of text by the database's collation C.")),
        ("GREATEST(s, 'a') = s", Some("an ordering of text")),
        ("lower(s) <> ''", Some("the case mapping of text that is not ASCII")),
        ("s COLLATE \"C\" > 'a' AND s LIKE '_le' AND s <> '' AND j IS NOT NULL", None),
        ("lower(s COLLATE \"C\") = s AND upper(right(s, 2)) = 'LE'", None),
    ];
    let database = Database::create(&Cluster::newest(), "LOCALE 'C.UTF-8'");
    let wal = filtered(filters.map(|(filter, _)| filter)).record_in(database);
    for (index, (filter, words)) in filters.into_iter().enumerate() {
        let names = format!("publication_names=p{index}");
        let Some(words) = words else {
            wal.assert_same("pgoutput", &[&names]);
            continue;
        };
        let said = refusal(&mut bare(&wal, &[&names]));
        assert!(said.contains(words) && said.contains("remedy"), "{filter}: {said}");
    }
}
