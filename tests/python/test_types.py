"""Each type's values, by each road and each reader, beside what the server gives for them."""

import math
import uuid

import duckdb
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import walrow

UTC = pa.timestamp("us", "UTC")
# A type, the one that it gets in Arrow, and some values.
TYPED = [
    ("bool", pa.bool_(), ["t", "f"]),
    ("int2", pa.int16(), ["-32768", "32767"]),
    ("int4", pa.int32(), ["-2147483648", "2147483647"]),
    ("int8", pa.int64(), ["-9223372036854775808", "9223372036854775807", "0"]),
    ("float4", pa.float32(), ["1.5", "NaN", "-Infinity", "-0"]),
    ("float8", pa.float64(), ["0.1", "NaN", "Infinity", "5e-324"]),
    ("numeric(4,2)", pa.decimal128(4, 2), ["-99.99", "0", "0.01"]),
    ("numeric(18,0)", pa.decimal128(18, 0), ["999999999999999999", "-10000"]),
    ("numeric(38,11)", pa.decimal128(38, 11), ["-" + "9" * 27 + "." + "9" * 11, "0.00000000001", "1e20"]),
    ("numeric(38,38)", pa.decimal128(38, 38), ["0." + "9" * 38, "1e-38"]),
    ("numeric(3,-2)", pa.decimal128(5, 0), ["99900", "-100"]),
    ("numeric(2,5)", pa.decimal128(5, 5), ["0.00099"]),
    ("price", pa.decimal128(9, 3), ["12.345"]),
    ("text", pa.string(), ["", "NULL", 'é😀 "\\,{}\n', "large" * 50_000]),
    ("varchar(5)", pa.string(), ["abc"]),
    ("char(4)", pa.string(), ["a"]),
    ("bytea", pa.binary(), ["", "\\x00ff"]),
    ("uuid", pa.uuid(), ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"]),
    ("date", pa.date32(), ["0001-01-01", "1969-12-31", "9999-12-31"]),
    ("time", pa.time64("us"), ["00:00", "23:59:59.999999"]),
    ("timestamp", pa.timestamp("us"), ["0001-01-02", "1969-12-31 23:59:59.999999", "9999-12-30 12:00"]),
    ("timestamptz", UTC, ["2026-03-01 12:00:00.000001+05:30", "1800-01-01+00"]),
]
AS_TEXT = {
    "numeric": ["NaN", "1e100", "-0.000"],
    "numeric(39,1)": ["9" * 38 + ".9"],
    "oid": ["4294967295"],
    '"char"': ["x"],
    "name": ["n"],
    "money": ["-1.5"],
    "interval": ["1 year -2 days 00:00:03.5"],
    "timetz": ["12:00+05:30"],
    "json": ['{"a" : 1}'],
    "jsonb": ['{"a": [1, "\\"", null]}', "null"],
    "jsonpath": ["$.a[*] ? (@ > 1)"],
    "inet": ["10.0.0.1", "::1/64"],
    "cidr": ["10.0.0.0/8"],
    "macaddr": ["08:00:2b:01:02:03"],
    "macaddr8": ["08:00:2b:01:02:03:04:05"],
    "bit(3)": ["101"],
    "varbit": ["", "1"],
    "point": ["(1,2)"],
    "line": ["{1,2,3}"],
    "lseg": ["[(1,2),(3,4)]"],
    "box": ["(3,4),(1,2)"],
    "path": ["[(1,2),(3,4)]"],
    "polygon": ["((0,0),(1,1),(1,0))"],
    "circle": ["<(1,2),3>"],
    "tsvector": ["a:1 b:2B"],
    "tsquery": ["a & !b"],
    "int4range": ["empty", "[1,5)"],
    "tstzmultirange": ['{["2020-01-01","2021-01-01")}'],
    "pg_lsn": ["16/B374D848"],
    "regclass": ["pg_class"],
    "tid": ["(1,2)"],
    "xid8": ["7"],
    "int2vector": ["1 2"],
    "mood": ["sad", "NULL", "so, so"],
    "pair": ['(1,"a b")', "(,)"],
}
ALL = TYPED + [(name, pa.string(), values) for name, values in AS_TEXT.items()]


def plain(value):
    """Such that a NaN equals itself, and a negative zero does not equal a positive one."""
    if isinstance(value, (list, tuple)):
        return [plain(each) for each in value]
    if isinstance(value, float):
        return "NaN" if math.isnan(value) else value.hex()
    return value.bytes if isinstance(value, uuid.UUID) else value


def fill(database):
    """Returns the names of the columns, and the rows as the server has them."""
    database.run(
        "CREATE DOMAIN price AS numeric(9,3); CREATE TYPE mood AS ENUM ('sad', 'NULL', 'so, so')",
        "CREATE TYPE pair AS (a int, b text)",
        f"CREATE TABLE t (id int PRIMARY KEY, {', '.join(f'v{n} {t}, a{n} {t}[]' for n, (t, *_) in enumerate(ALL))})",
        "INSERT INTO t (id) SELECT generate_series(0, 4)",
    )
    items = ["id"]
    for n, (name, _, values) in enumerate(ALL):
        for row, value in enumerate(values):
            database.connection.execute(f"UPDATE t SET v{n} = %s::{name} WHERE id = {row}", [value])
        database.run(
            f"UPDATE t SET a{n} = (SELECT array_agg(v{n} ORDER BY id DESC) FROM t) WHERE id = 0"
            * (name != "int2vector")
            or "SELECT",
            f"UPDATE t SET a{n} = '{{}}' WHERE id = 1",
        )
        text = "CASE WHEN num_nulls({0}) = 0 THEN format('%s', {0}) END"
        elements = f"ARRAY(SELECT {text.format(f'a{n}[i]')} FROM generate_subscripts(a{n}, 1) i ORDER BY i)"
        if name in AS_TEXT:
            items += [text.format(f"v{n}"), f"CASE WHEN a{n} IS NOT NULL THEN {elements} END"]
        else:
            items += [f"v{n}", f"a{n}::numeric[]" if name == "price" else f"a{n}"]
    rows = database.connection.cursor(binary=True).execute(f"SELECT {', '.join(items)} FROM t ORDER BY id").fetchall()
    return ["id"] + [f"{it}{n}" for n in range(len(ALL)) for it in "va"], rows


def test_every_type_reads_back_as_the_server_has_it(database, tmp_path):
    names, expected = fill(database)
    start = database.lsn()
    database.run("CREATE TABLE again AS TABLE t")
    end = database.lsn()
    database.command("decode", "--from", start, "-f", "parquet", "--output", tmp_path / "log")
    database.command("export", "--table", "t", "-f", "parquet", "--output", tmp_path / "server")
    stored = ["--pgdata", database.data, "--database", database.name]
    database.command("export", "--table", "t", *stored, "-f", "parquet", "--output", tmp_path / "pages")
    following = ["--state", tmp_path / "state", "--snapshot", "--to", "now", "--table", "t"]
    database.command("follow", *following, "-f", "parquet", "--sink", f"file:{tmp_path}/snapshot")

    def check(how, rows):
        assert len(rows) == 5, how
        for row, wanted in zip(sorted(rows, key=lambda row: row[0]), expected, strict=True):
            for name, value, right in zip(names, row, wanted, strict=True):
                assert plain(value) == plain(right), (how, name)

    def check_arrow(how, table):
        check(how, [tuple(row.values()) for row in table.select(names).to_pylist()])
        for n, (name, kind, _) in enumerate(ALL):
            assert table.schema.field(f"v{n}").type == kind, (how, name)
            assert table.schema.field(f"a{n}").type.value_type == kind, (how, name)

    duck = duckdb.connect()
    duck.execute("SET TimeZone = 'UTC'")
    for folder in ["log/public.again", "server/public.t", "pages/public.t", "snapshot/public.t"]:
        check_arrow(folder, pq.read_table(tmp_path / folder))
        check(folder, duck.sql(f"SELECT {', '.join(names)} FROM '{tmp_path}/{folder}/*.parquet'").fetchall())
        assert polars.read_parquet(tmp_path / folder).height == 5
    stream = database.command("decode", "--from", start, "--table", "again", "-f", "arrow")
    check_arrow("a pipe", pa.ipc.open_stream(stream).read_all())
    check_arrow("a pipe", pa.ipc.open_stream(database.command("export", "--table", "t", "-f", "arrow")).read_all())
    changes = walrow.changes(database.wal, dbname=database.conninfo, table="again", start=start, end=end)
    check_arrow("changes", pa.table(changes))
    check("changes", duck.sql(f"SELECT {', '.join(names)} FROM changes").fetchall())


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("numeric(5,2)", "NaN"),
        ("numeric(5,2)[]", "{1.00,NaN}"),
        ("date", "infinity"),
        ("date", "-infinity"),
        ("timestamp", "-infinity"),
        ("timestamp", "294276-01-01 00:00:00"),
        ("timestamptz", "infinity"),
        ("time", "24:00:00"),
        ("int[]", "{{1,2},{3,4}}"),
        ("int[]", "[0:1]={1,2}"),
        ("text[]", "{{a},{b}}"),
        ("text[]", "[2:2]={a}"),
    ],
)
def test_a_value_that_its_type_cannot_hold_is_refused_and_comes_as_text(database, tmp_path, name, value):
    start = database.lsn()
    database.run(f'CREATE TABLE t (id int, "Odd" {name})', f"INSERT INTO t VALUES (1, '{value}')")
    for command in [["decode", "--from", start], ["export"]]:
        output = ["-f", "parquet", "--output", tmp_path / command[0]]
        error = database.command(*command, *output, status=1)
        assert f"holds {value}" in error and '--text-column t."Odd"' in error
        assert list((tmp_path / command[0]).iterdir()) == []
        database.command(*command, *output, "--text-column", 't."Odd"')
        assert pq.read_table(tmp_path / command[0] / "public.t")["Odd"].to_pylist() == [value]


def test_text_is_converted_to_utf8_or_refused(new_database):
    latin, raw = new_database("ENCODING LATIN1"), new_database("ENCODING SQL_ASCII")
    latin.run("CREATE TABLE t AS SELECT 'café'::text AS é, ARRAY['ü ü'] AS a")
    assert pa.table(walrow.export(latin.wal, dbname=latin.conninfo)).to_pylist() == [{"é": "café", "a": ["ü ü"]}]
    raw.run("CREATE TABLE t AS SELECT convert_from('\\xe9', 'SQL_ASCII') AS a")
    assert "-f json" in raw.command("export", "-f", "arrow", status=1)
