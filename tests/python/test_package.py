"""The package's functions, and the files as their readers see them."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from datetime import datetime, timezone
from pathlib import Path

import duckdb
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import walrow

LARGE = "(SELECT string_agg(md5(g::text), '') FROM generate_series(1, 500) g)"


def test_the_package_is_not_the_checkouts():
    assert not Path(walrow.__file__).is_relative_to(Path(__file__).parents[2])


def test_a_change_has_the_facts_of_its_json_line(database):
    database.run("CREATE TABLE t (id int PRIMARY KEY, n int, body text, _op text)")
    where = {"dbname": database.conninfo, "start": database.lsn()}
    database.run(
        f"INSERT INTO t VALUES (1, 1, {LARGE}, 'own'), (2, 2, 'b', NULL)",
        "UPDATE t SET n = 5 WHERE id = 1",
        "UPDATE t SET id = 3 WHERE id = 2",
        "DELETE FROM t WHERE id = 3",
        "TRUNCATE t",
    )
    changes = walrow.changes(database.wal, table="t", **where)
    rows = pa.table(changes).to_pylist()
    assert [(row["__op"], row["id"], row["n"], row["_op"], row["_unchanged"]) for row in rows] == [
        ("insert", 1, 1, "own", []),
        ("insert", 2, 2, None, []),
        ("update", 1, 5, "own", ["body"]),
        ("before", 2, None, None, []),
        ("update", 3, 2, None, []),
        ("delete", 3, None, None, []),
        ("truncate", None, None, None, []),
    ]
    events = list(walrow.events(database.wal, **where))
    assert events == [json.loads(line) for line in database.command("decode", "--from", where["start"]).splitlines()]
    events = [event for event in events if event["op"] != "message"]
    assert [(it["op"], it["xid"], datetime.fromisoformat(it["commit_time"]), it["position"]) for it in events] == [
        (row["__op"], row["_xid"], row["_commit_time"], row["_position"]) for row in rows if row["__op"] != "before"
    ]
    assert polars.DataFrame(changes).height == duckdb.sql("SELECT count(*) FROM changes").fetchall()[0][0] == 7
    assert sum(pa.record_batch(batch).num_rows for batch in changes) == sum(map(len, changes)) == 7


def test_a_range_with_ddl_has_one_schema_or_a_file_for_each(database, tmp_path):
    database.run("CREATE TABLE t (id int PRIMARY KEY, gone text, n numeric(4,1), day date)")
    database.lsn()
    saved = [Path(sys.executable).with_name("walrow"), "catalog", "save", tmp_path / "old", "-d", database.conninfo]
    subprocess.run(saved, check=True)
    start = database.lsn()
    database.run(
        "INSERT INTO t VALUES (1, 'a', 1.5, '2020-01-01')",
        "ALTER TABLE t DROP gone, ADD brief bool; ALTER TABLE t ALTER n TYPE numeric(4,3)",
        "INSERT INTO t VALUES (2, 2.125, NULL, true)",
        "ALTER TABLE t DROP brief, ALTER id TYPE bigint, ALTER day TYPE text",
        "INSERT INTO t VALUES (3e10, NULL, 'soon')",
        "DROP TABLE t",
    )
    expected = [(1, "a", 1.5, "2020-01-01", None), (2, None, 2.125, None, True), (3e10, None, None, "soon", None)]
    query = "SELECT id, gone, n, day, brief FROM {} ORDER BY _position"
    for source in [{"dbname": database.conninfo}, {"catalog": tmp_path / "old"}]:
        changes = walrow.changes(database.wal, table="t", start=start, **source)
        assert duckdb.sql(query.format("changes")).fetchall() == expected
        assert [pa.schema(changes).field(it).type for it in ["id", "n"]] == [pa.int64(), pa.decimal128(6, 3)]
    database.command("decode", "--from", start, "-f", "parquet", "--output", tmp_path)
    assert len(list((tmp_path / "public.t").iterdir())) == 3
    files = f"read_parquet('{tmp_path}/public.t/*.parquet', union_by_name = true)"
    assert duckdb.sql(query.format(files)).fetchall() == expected


def test_a_stream_is_of_one_table_with_its_partitions_and_has_columns_even_if_empty(database):
    database.run(
        "CREATE TABLE p (a int, b text) PARTITION BY LIST (a); CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1)",
        "CREATE TABLE p2 (b text, a int); ALTER TABLE p ATTACH PARTITION p2 DEFAULT; CREATE TABLE quiet (q date)",
    )
    where = {"dbname": database.conninfo, "start": database.lsn()}
    database.run("INSERT INTO p VALUES (1, 'x'), (2, 'y')", "TRUNCATE p")

    def read(table, **more):
        return pa.table(walrow.changes(database.wal, table=table, **where, **more))

    assert read("p").select(["a", "b", "_op"]).to_pydict() == {
        "a": [1, 2, None],
        "b": ["x", "y", None],
        "_op": ["insert", "insert", "truncate"],
    }
    assert read("p2")["_op"].to_pylist() == ["insert", "truncate"]
    assert read("p", exclude_column="b", where="a = 2")["a"].to_pylist() == [2, None]
    assert "b" not in read("p", exclude_column="b").column_names
    assert (read("quiet").num_rows, read("quiet").column_names[:2]) == (0, ["q", "_op"])
    with pytest.raises(walrow.UsageError, match="public.p and public.quiet"):
        read("*")
    with pytest.raises(walrow.Error, match="matches no table"):
        read("--help")
    with pytest.raises(walrow.UsageError, match="memory"):
        read("p", memory="plenty")
    with pytest.raises(TypeError, match="output"):
        read("p", output="file")


def test_an_export_is_of_a_moment(database):
    database.run("CREATE TABLE t AS SELECT g AS id FROM generate_series(1, 300000) g", "CHECKPOINT")
    database.lsn()
    moment = datetime.now(timezone.utc)
    database.run("DELETE FROM t WHERE id % 2 = 0")
    rows = walrow.export(database.wal, dbname=database.conninfo, table="t", at=moment)
    assert sorted(pa.table(rows)["id"].to_pylist()) == list(range(1, 300001))
    assert polars.DataFrame(rows).height == 300000


def test_a_loss_raises_unless_it_is_allowed(database):
    database.run(f"CREATE TABLE t AS SELECT 1 AS n, {LARGE} AS body")
    before = database.lsn()
    database.run("ALTER TABLE t SET UNLOGGED; CREATE TABLE p (a int) PARTITION BY LIST (a)")
    database.run("CREATE UNLOGGED TABLE p1 PARTITION OF p DEFAULT")
    where = {"dbname": database.conninfo, "table": "p"}
    with pytest.raises(walrow.LossError, match="unlogged"):
        list(walrow.export(database.wal, **where))
    with pytest.raises(pa.ArrowException, match="unlogged"):
        pa.table(walrow.export(database.wal, **where))
    allowed = walrow.export(database.wal, **where, allow_loss=True)
    assert pa.table(allowed).num_rows == 0 and "unlogged" in allowed.losses[0]

    where = {"dbname": database.conninfo, "start": before, "xid": 4_000_000_000}
    with pytest.raises(walrow.LossError, match="matches nothing"):
        list(walrow.events(database.wal, **where))
    events = walrow.events(database.wal, **where, allow_loss=True)
    assert list(events) == [] and len(events.losses) == 1


def test_a_stream_that_fails_does_not_pass_for_a_whole_one(database):
    start = database.lsn()
    database.run("CREATE TABLE t AS SELECT 'infinity'::date AS day")
    command = [sys.executable, "-m", "walrow", "decode", database.wal, "-d", database.conninfo, "--from", start]
    ran = subprocess.run([*command, "-f", "arrow"], capture_output=True)
    assert ran.returncode == 1
    with pytest.raises((OSError, pa.ArrowException)):
        pa.ipc.open_stream(ran.stdout).read_all()


@pytest.mark.parametrize("read", ["walrow.events('wal', catalog='never')", "walrow.changes('wal', catalog='never')"])
def test_a_run_that_waits_lets_other_threads_go_on_and_ends_at_ctrl_c(tmp_path, read):
    os.mkfifo(tmp_path / "never")
    script = f"""if True:
        import os, signal, threading, walrow
        def hold():
            # It opens only once the run is waiting at the other end.
            with open("never", "w"):
                os.kill(os.getpid(), signal.SIGINT)
                threading.Event().wait()
        threading.Thread(target=hold, daemon=True).start()
        {read}
    """
    ran = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, stderr=subprocess.PIPE, timeout=300)
    assert ran.returncode == -signal.SIGINT and b"KeyboardInterrupt" in ran.stderr


def test_a_reader_that_stops_holds_the_run_back_and_dropping_it_ends_the_run(database):
    start = database.lsn()
    database.run("CREATE TABLE t AS SELECT g, repeat('x', 1000000) AS body FROM generate_series(1, 1000) g")
    script = f"""if True:
        import os, resource, time, walrow
        options = dict(dbname={database.conninfo!r}, start={start!r}, memory="16MB", jobs=2)
        reading = iter(walrow.changes({str(database.wal)!r}, **options))
        rows = len(next(reading))
        time.sleep(2)
        print(rows + sum(map(len, reading)), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10)
        next(iter(walrow.changes({str(database.wal)!r}, **options)))
        while len(os.listdir("/proc/self/task")) > 1:
            time.sleep(0.01)
    """
    rows, megabytes = map(int, subprocess.check_output([sys.executable, "-c", script], timeout=300).split())
    assert rows == 1000 and megabytes < 500


def test_files_of_adjacent_ranges_join_and_those_of_the_same_are_replaced(database, tmp_path):
    database.run('CREATE TABLE "a/b" (n int); CREATE TABLE empty (n int); CREATE TABLE bare ()')
    cuts = [database.lsn()]
    for n in range(3):
        database.run(f'INSERT INTO "a/b" VALUES ({n})')
        cuts.append(database.lsn())

    def decode(first, last, status=0):
        span = ["--from", cuts[first], "--to", cuts[last]]
        return database.command("decode", *span, "-f", "parquet", "--output", tmp_path / "out", status=status)

    for first, last, expected in [(0, 1, [0]), (1, 2, [0, 1]), (1, 2, [0, 1]), (0, 2, [0, 1])]:
        decode(first, last)
        assert pq.read_table(tmp_path / "out/public.a%2Fb")["n"].to_pylist() == expected
    assert f"--from {cuts[2]}" in decode(1, 3, status=2)
    assert "--output DIR" in database.command("decode", "-f", "parquet", status=2)
    assert "no columns" in database.command("export", "-f", "parquet", "--output", tmp_path / "all", status=3)
    assert pq.read_table(tmp_path / "all/public.empty").column_names == ["n"]
    database.command("export", "--table", '"a/b"', "-f", "parquet", "--output", tmp_path / "one.parquet")
    assert pq.ParquetFile(tmp_path / "one.parquet").metadata.row_group(0).column(0).compression == "ZSTD"


def test_the_manuals_page_runs(tmp_path):
    root = Path(__file__).parents[2]
    shutil.copytree(root / "sample", tmp_path / "sample")
    page = (root / "docs/analysis.md").read_text()
    blocks = re.findall(r"```(sh|python)\n(.*?)```", page, re.DOTALL)
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "MPLBACKEND": "agg"}
    script = "".join(code for language, code in blocks if language == "python")
    for code in [code for language, code in blocks if language == "sh" and "pip install" not in code]:
        subprocess.run(["sh", "-ec", code], cwd=tmp_path, env=os.environ | path, check=True)
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | path, text=True)
    assert printed == "".join(re.findall(r"```text\n(.*?)```", page, re.DOTALL))
    assert (tmp_path / "prices.png").read_bytes().startswith(b"\x89PNG")
