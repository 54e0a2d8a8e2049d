"""The data source on two executor processes, beside one `decode`."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import walrow
from pyspark import TaskContext
from pyspark.sql import SparkSession


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spark")
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable, SPARK_SCALA_VERSION="2.13")
    settings = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.local.dir": str(folder),
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
        "spark.sql.shuffle.partitions": "1",
    }
    session = SparkSession.builder.master("local-cluster[2,1,1024]").config(map=settings).getOrCreate()
    walrow.spark.register(session)
    yield session
    session.stop()


def work(database, rounds):
    for n in rounds:
        database.run(
            f"INSERT INTO orders (id, note) SELECT g, md5(g::text) FROM generate_series({n}000, {n}999) g",
            f"UPDATE orders SET note = 'paid' WHERE id % 7 = {n % 7}",
            f"DELETE FROM orders WHERE id % 101 = {n}",
            "CHECKPOINT" if n % 3 == 0 else "SELECT",
        )


def decoded(database, start):
    lines = map(json.loads, database.command("decode", "--from", start, "--table", "orders").splitlines())
    changes = [line for line in lines if "key" in line]
    return [(it["position"], it["op"], it["key"]["id"], (it["new"] or {}).get("note")) for it in changes]


def facts(frame):
    return sorted(map(tuple, frame.select("_position", "_op", "id", "note").collect()))


ORDERS = """CREATE TABLE orders (id int PRIMARY KEY, note text, token uuid DEFAULT gen_random_uuid(),
    due time DEFAULT '12:00', made timestamp DEFAULT '2020-01-01', tags int[] DEFAULT '{1,NULL}', price numeric(5,2))"""


def test_the_parts_equal_one_decode_also_when_a_task_is_killed(spark, database, tmp_path):
    database.run(ORDERS)
    start = database.lsn()
    # It is open across most of the cuts.
    with database.connection.__class__.connect(database.conninfo) as long:
        work(database, range(1, 3))
        long.execute("INSERT INTO orders (id, note) VALUES (1, 'early')")
        work(database, range(3, 8))
    database.run("ALTER TABLE orders ADD late bool DEFAULT true")
    work(database, range(8, 10))
    frame = spark.read.format("walrow").options(dbname=database.conninfo, table="orders", start=start, parts=6)
    frame = frame.load(str(database.wal))
    expected = decoded(database, start)
    assert frame.rdd.getNumPartitions() == 6 and len(expected) > 10_000
    assert facts(frame) == expected
    row = frame.where("id = 9000 AND _op = 'insert'").first()
    assert (row.due, row.tags, row.late, row.made.year, len(row.token)) == ("12:00:00", [1, None], True, 2020, 36)

    def die_once(batches):
        task = TaskContext.get()
        for batch in batches:
            yield batch
            (tmp_path / f"{task.partitionId()}-{task.attemptNumber()}-{os.getppid()}").touch()
            if task.partitionId() == 2 and task.attemptNumber() == 0:
                os.kill(os.getpid(), signal.SIGKILL)

    assert facts(frame.mapInArrow(die_once, frame.schema)) == expected
    attempts = [file.name.split("-") for file in tmp_path.iterdir()]
    assert ["2", "1"] in [it[:2] for it in attempts] and len({it[2] for it in attempts}) >= 2


def test_a_stream_goes_on_from_its_checkpoint_with_only_a_saved_catalog(spark, database, tmp_path):
    database.run(ORDERS)
    database.lsn()
    save = [sys.executable, "-m", "walrow", "catalog", "save", tmp_path / "catalog", "-d", database.conninfo]
    subprocess.run(save, check=True)
    start = database.lsn()
    for rounds in [[1, 2], [3, 4]]:
        changes = spark.readStream.format("walrow").options(catalog=tmp_path / "catalog", table="orders", start=start)
        files = changes.load(str(database.wal)).writeStream.format("parquet")
        query = files.option("checkpointLocation", str(tmp_path / "checkpoint")).start(str(tmp_path / "out"))
        for n in rounds:
            work(database, [n])
            end = database.lsn()
            query.processAllAvailable()
        offset = re.search(r"[0-9A-F]+/[0-9A-F]+", str(query.lastProgress["sources"][0]["endOffset"]))[0]
        query.stop()
        assert database.rows(f"SELECT '{offset}'::pg_lsn >= '{end}'") == [(True,)]
    assert facts(spark.read.parquet(str(tmp_path / "out"))) == decoded(database, start)


def test_a_moment_gives_the_table_and_the_manuals_example_runs(spark, database, monkeypatch, capsys):
    database.run(ORDERS, "INSERT INTO orders (id) VALUES (1), (2)")
    moment = database.lsn()
    database.run("DELETE FROM orders")
    source = spark.read.format("walrow").options(dbname=database.conninfo, table="orders")
    assert sorted(row.id for row in source.option("at", moment).load(str(database.wal)).collect()) == [1, 2]

    root = Path(__file__).parents[2]
    page = (root / "docs/spark.md").read_text()
    example = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1].replace("/shared/", f"{root}/sample/")
    exec(example, {"spark": spark})
    assert capsys.readouterr().out == re.search(r"```text\n(.*?)```", page, re.DOTALL)[1]
