//! `-f wal2json`: the plugin judges where it is installed, and the server's JSON parser where walrow differs from it.

use crate::support::database::Database;
use crate::support::{Case, Cluster, Run, Seed};

const VERSIONS: [&str; 2] = ["format-version=1", "format-version=2"];

/// What `expression` gives for each line of `output`, which the server parses as the `json` value `j`.
#[track_caller]
fn of_each_line(database: &Database, output: &[u8], expression: &str) -> String {
    let lines = str::from_utf8(output).unwrap().lines().map(|line| format!("('{}'::json)", line.replace('\'', "''")));
    database.query(&format!("SELECT {expression} FROM (VALUES {}) lines (j)", lines.collect::<Vec<_>>().join(",")))
}

mod needs_wal2json {
    use super::*;
    use crate::support::compare::assert_same_output;
    use crate::support::recording::Recording;

    /// What the plugin prints, without the stray comma that version 1 puts before a non-transactional message.
    fn plugin(recording: &Recording, options: &[&str]) -> Vec<u8> {
        let mut text: String = recording.server("wal2json", options).into_iter().map(char::from).collect();
        for start in ["{\"change\":[", "{\n\t\"change\": [\n\t\t"] {
            text = text.replace(&format!("{start},"), start);
        }
        text.chars().map(|byte| byte as u8).collect()
    }

    #[track_caller]
    fn assert_same(recording: &Recording, options: &[&str]) {
        let actual = recording.walrow("wal2json", options);
        assert_same_output(&format!("{options:?}"), "wal2json", &plugin(recording, options), &actual);
    }

    const VARIED: &str = r#"
        CREATE DOMAIN short AS varchar(5); CREATE DOMAIN amount AS numeric(6,2); CREATE DOMAIN nested AS amount;
        CREATE TABLE keyed (gone int, b short NOT NULL DEFAULT 'x', a serial, c "char", d amount, e nested, f float8,
                            raw bytea, ok bool DEFAULT true, body text, g int GENERATED ALWAYS AS (1) STORED, PRIMARY KEY (a, b));
        ALTER TABLE keyed DROP gone, ALTER body SET STORAGE EXTERNAL;
        CREATE TABLE whole (a int PRIMARY KEY, b text); ALTER TABLE whole REPLICA IDENTITY FULL;
        CREATE TABLE indexed (a int PRIMARY KEY, b int NOT NULL UNIQUE); ALTER TABLE indexed REPLICA IDENTITY USING INDEX indexed_b_key;
        CREATE TABLE nothing (a int PRIMARY KEY); ALTER TABLE nothing REPLICA IDENTITY NOTHING;
        CREATE TABLE deferred (a int PRIMARY KEY DEFERRABLE); CREATE TABLE bare ();
        CREATE SCHEMA "a.b"; CREATE TABLE "a.b"."*" (a int); CREATE TABLE "a.b"."c, d" (a int);
        -- start
        INSERT INTO keyed (c, d, e, f, raw, body) VALUES ('c', 1.5, 2.5, 1e100, '\x00ff', repeat('"', 3000)), (NULL, 'NaN', NULL, '-inf', '', E'\t\x01\x7f');
        BEGIN;
        UPDATE keyed SET ok = false; UPDATE keyed SET a = a + 5; SELECT pg_logical_emit_message(true, 'one', 'a "b"');
        SELECT pg_logical_emit_message(false, 'two', 'é'); DELETE FROM keyed;
        INSERT INTO whole VALUES (1, NULL), (2, 'b'); UPDATE whole SET b = 'c'; UPDATE whole SET b = NULL; DELETE FROM whole;
        COMMIT;
        BEGIN; SELECT pg_logical_emit_message(true, 'two', '');
        INSERT INTO indexed VALUES (1, 1); UPDATE indexed SET a = 2; UPDATE indexed SET b = 2; DELETE FROM indexed; COMMIT;
        INSERT INTO nothing VALUES (1); UPDATE nothing SET a = 2; DELETE FROM nothing;
        INSERT INTO deferred VALUES (1); UPDATE deferred SET a = 2; INSERT INTO bare DEFAULT VALUES;
        INSERT INTO "a.b"."*" VALUES (1); INSERT INTO "a.b"."c, d" VALUES (1);
        ALTER TABLE keyed ALTER b SET DEFAULT 'y'; ALTER SEQUENCE keyed_a_seq RENAME TO counter; INSERT INTO keyed DEFAULT VALUES;
        TRUNCATE keyed, whole;"#;

    const SWITCHES: [&str; 12] = [
        "include-xids",
        "include-timestamp",
        "include-origin",
        "include-lsn",
        "include-type-oids",
        "include-domain-data-type",
        "include-column-positions",
        "include-not-null",
        "include-default",
        "include-pk",
        "pretty-print",
        "write-in-chunks",
    ];

    #[test]
    fn the_cases_come_out_as_the_plugin_prints_them() {
        let major = Cluster::with_library("wal2json").major;
        // The plugin cannot decode in two phases, and prints invalid JSON for a type in a quoted schema.
        let is_comparable = |case: &Case| !["transactions/two_phase", "reported/values"].contains(&case.name.as_str());
        let cases = ["core", "types", "catalog", "reported", "transactions"].into_iter().flat_map(Case::folder);
        for case in cases.filter(|case| is_comparable(case) && case.oldest_major() <= major) {
            println!("{}", case.name);
            let recording = case.record(major);
            for version in VERSIONS {
                assert_same(&recording, &[version, "include-lsn", "include-timestamp", "include-origin"]);
            }
        }
    }

    #[test]
    fn each_switch_works_alone_and_with_the_others() {
        let recording = Cluster::with_library("wal2json").record(VARIED);
        let off = ["include-transaction=0", "include-schemas=0", "include-types=0", "include-typmod=0"];
        for version in VERSIONS {
            for switch in SWITCHES.into_iter().chain(off) {
                assert_same(&recording, &[version, switch]);
            }
            for switch in off.into_iter().chain(["write-in-chunks=0", "pretty-print=0"]) {
                assert_same(&recording, &[&SWITCHES[..], &[version, switch]].concat());
            }
        }
    }

    #[test]
    fn filters_choose_actions_tables_and_messages() {
        let recording = Cluster::with_library("wal2json").record(VARIED);
        let filters: [&[&str]; 9] = [
            &["actions=update , truncate"],
            &["actions=delete", "write-in-chunks"],
            &["actions="],
            &["add-tables=*.whole, public.indexed"],
            &[r"add-tables=a\.b.*", r"filter-tables=*.\*"],
            &[r"filter-tables=public.*,a\.b.c\,\ d"],
            &["add-tables="],
            &["filter-msg-prefixes=one,three"],
            &["add-msg-prefixes=one,two", "filter-msg-prefixes=two"],
        ];
        for (version, filter) in VERSIONS.into_iter().flat_map(|version| filters.map(|filter| (version, filter))) {
            assert_same(&recording, &[&[version], filter].concat());
        }
    }

    #[test]
    fn origins_are_filtered_by_id() {
        let recording = Case::read("transactions/messages").record(Cluster::with_library("wal2json").major);
        for filter in ["filter-origins=1", "filter-origins=0, 2"] {
            VERSIONS.into_iter().for_each(|version| assert_same(&recording, &[version, filter]));
        }
    }

    #[test]
    fn a_length_prefix_frames_the_same_messages() {
        let recording = Cluster::with_library("wal2json").record(VARIED);
        for options in
            [&["pretty-print"][..], &["write-in-chunks"], &["write-in-chunks", "pretty-print"], &VERSIONS[1..]]
        {
            for (framing, lsn_len) in [("length", 0), ("lsn-length", 8)] {
                let framed = recording.decode(Seed::Live, "wal2json", options).args(["--framing", framing]).bytes();
                let (mut rest, mut lines) = (&framed[..], Vec::new());
                while !rest.is_empty() {
                    let (len, after) = rest[lsn_len..].split_first_chunk().unwrap();
                    let message;
                    (message, rest) = after.split_at(u32::from_be_bytes(*len) as usize);
                    lines.extend([message, b"\n"].concat());
                }
                assert_same_output(framing, "wal2json", &plugin(&recording, options), &lines);
            }
        }
    }
}

#[test]
fn every_line_is_valid_json_where_the_plugins_is_not() {
    let pg = Cluster::newest();
    let recording = Case::read("reported/values").record_with(pg.database(), |database| {
        database.query(
            r#"CREATE TABLE d (a "char"[] PRIMARY KEY, b text DEFAULT 'say "hi"\'); INSERT INTO d VALUES ('{a}');
               SELECT pg_logical_emit_message(true, 'p', '\xff00'::bytea), pg_logical_emit_message(true, 'p', '\x610062'::bytea)"#,
        );
    });
    for version in VERSIONS {
        let mut decode = recording.decode(Seed::Live, "wal2json", &[version, "include-default", "include-pk"]);
        let output = decode.args(["--set", "bytea_output=escape"]).bytes();
        let parsed = of_each_line(&recording.database, &output, "j");
        for part in
            [r#""\"order\".kind""#, r#""706c61696e""#, r#""'say \"hi\"\\'::text""#, r#""\\xff00""#, r#""a\u0000b""#]
        {
            assert!(parsed.contains(part), "{part} is not in {parsed}");
        }
    }
    let output = recording.walrow("wal2json", &["numeric-data-types-as-string"]);
    assert!(String::from_utf8(output).unwrap().contains(r#""columnvalues":["1","NaN","-Infinity","#));
}

#[test]
fn defaults_read_as_pg_get_expr_writes_them() {
    let long = (0..400).map(|n| format!("md5('{n}')")).collect::<Vec<_>>().join(", ");
    let defaults = format!(
        r#"serial; bigint DEFAULT -1; bigint DEFAULT 5000000000; int DEFAULT 0; numeric(5,2) DEFAULT 1.50; numeric DEFAULT -1e3;
        float8 DEFAULT 0.5; bool DEFAULT false; bool DEFAULT (true AND NOT false OR 1 < 2); text DEFAULT 'it''s "\';
        varchar(9) DEFAULT 'a'; varchar(9) DEFAULT NULL; text DEFAULT 'abc'::varchar(2); char(3) DEFAULT 'a'; bit(2) DEFAULT B'10';
        timestamptz DEFAULT now(); timestamp(0) DEFAULT CURRENT_TIMESTAMP(2); date DEFAULT CURRENT_DATE + 1; name DEFAULT CURRENT_USER;
        time DEFAULT LOCALTIME; timestamp DEFAULT (now() AT TIME ZONE 'utc'); timestamptz DEFAULT now() + interval '1 day';
        bigint DEFAULT (extract(epoch FROM now()) * 1000)::bigint; text DEFAULT substring(md5(random()::text) FROM 1 FOR 8);
        int[] DEFAULT '{{}}'; text[] DEFAULT ARRAY[]::text[]; bigint[] DEFAULT ARRAY[[1, 2], [3, -4]]; jsonb DEFAULT '{{"a": []}}';
        jsonb DEFAULT jsonb_build_object('a', 1); text DEFAULT concat(VARIADIC ARRAY['a']); mood DEFAULT 'ok'; short DEFAULT 'a'::short;
        int DEFAULT "Odd".f(1) OPERATOR("Odd".+) - length('a'::varchar); int DEFAULT coalesce(nullif(1, 2), greatest(1, 2.5), least(1));
        bytea DEFAULT '\x00'; text[] DEFAULT (ARRAY[1]::numeric(3)[])::text[]; text[] DEFAULT ARRAY[{long}]"#
    );
    let columns: Vec<_> = defaults.split(';').enumerate().map(|(n, column)| format!("c{n} {column}")).collect();
    let script = format!(
        r#"CREATE TYPE mood AS ENUM ('ok'); CREATE DOMAIN short AS varchar(5); CREATE SCHEMA "Odd";
           CREATE FUNCTION "Odd".f(bigint) RETURNS int LANGUAGE sql AS 'SELECT 1';
           CREATE OPERATOR "Odd".+ (FUNCTION = int4pl, LEFTARG = int, RIGHTARG = int);
           CREATE TABLE seeded ({0}); CREATE TABLE dropped (LIKE seeded INCLUDING DEFAULTS);
           -- start
           INSERT INTO seeded DEFAULT VALUES; INSERT INTO dropped DEFAULT VALUES; DROP TABLE dropped;
           CREATE TABLE followed (LIKE seeded INCLUDING DEFAULTS); INSERT INTO followed DEFAULT VALUES;"#,
        columns.join(", ")
    );
    for pg in Cluster::each_major() {
        let recording = pg.record(&script);
        let expected = recording.database.query(
            "SET search_path = ''; SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE adrelid = 'public.seeded'::regclass ORDER BY adnum",
        );
        let output = recording.walrow("wal2json", &["include-default"]);
        let actual =
            of_each_line(&recording.database, &output, "json_array_elements_text(j #> '{change,0,columndefaults}')");
        assert_eq!(actual.lines().count(), 3 * columns.len());
        assert_eq!(expected.lines().cycle().zip(actual.lines()).find(|(a, b)| a != b), None, "on {}", pg.major);
    }
}

#[test]
fn a_default_that_is_stored_out_of_line_is_in_every_seed() {
    let script = "
        SELECT format('CREATE TABLE t (a text DEFAULT %L)', string_agg(md5(n::text), '')) FROM generate_series(1, 500) n \\gexec
        -- start
        INSERT INTO t DEFAULT VALUES; ALTER TABLE t ALTER a SET DEFAULT 'short'; INSERT INTO t DEFAULT VALUES;
        CREATE TABLE u (LIKE t);
        SELECT format('ALTER TABLE u ALTER a SET DEFAULT %L', a) FROM t WHERE a <> 'short' \\gexec
        INSERT INTO u DEFAULT VALUES;";
    let recording = Case::new(script).seeds(&[Seed::Live, Seed::Before, Seed::Pgdata]).record(Cluster::newest().major);
    let decode = |seed| recording.decode(seed, "wal2json", &["include-default"]).text();
    let live = decode(Seed::Live);
    let long = format!(r#""columndefaults":["'{}'::text"]"#, recording.database.query("SELECT a FROM u"));
    assert_eq!((live.matches(&long).count(), live.matches("'short'::text").count()), (2, 1));
    assert_eq!(decode(Seed::Before), live);
    recording.database.cluster.stop();
    assert_eq!(decode(Seed::Pgdata), live);
}

#[test]
fn a_default_that_cannot_be_written_is_refused_by_name() {
    let recording =
        Cluster::newest().record("CREATE TABLE t (a int DEFAULT CASE WHEN true THEN 1 END); INSERT INTO t VALUES (1);");
    recording.decode(Seed::Live, "wal2json", &["include-default"]).fails(1, &["column a", "CASE", "include-default"]);
    assert_eq!(recording.walrow("wal2json", &["include-default", "filter-tables=*.t"]), b"{\"change\":[]}\n".repeat(2));
}

#[test]
fn a_prepared_transaction_comes_at_its_commit() {
    let recording = Case::read("transactions/two_phase").record(Cluster::newest().major);
    let output = recording.walrow("wal2json", &[]);
    let ids =
        of_each_line(&recording.database, &output, "jsonb_path_query_array(j::jsonb, '$.change[*].columnvalues[0]')");
    assert_eq!(ids, "[4]\n[1, 2]");
}

#[test]
fn a_bad_option_is_a_usage_error() {
    let recording = Cluster::newest().record("CREATE TABLE t (a int);");
    let options = [
        "format-version=3",
        "actions=merge",
        "add-tables=t",
        "filter-tables=a.b c",
        "filter-origins=x",
        "include-unchanged-toast",
    ];
    for option in options {
        recording.decode(Seed::Live, "wal2json", &[option]).fails(2, &[option.split('=').next().unwrap()]);
    }
}

#[test]
fn changes_with_no_identity_are_named_when_left_out_and_come_with_old_rows() {
    let recording =
        Cluster::newest().record("CREATE TABLE t (a int); INSERT INTO t VALUES (1);\n-- start\nDELETE FROM t;");
    recording.decode(Seed::Live, "wal2json", &[]).fails(0, &["public.t", "--old-rows"]);
    let output = recording.decode(Seed::Live, "wal2json", &[]).arg("--old-rows").text();
    assert!(output.contains(r#""oldkeys":{"keynames":["a"],"keytypes":["integer"],"keyvalues":[1]}"#), "{output}");
}
