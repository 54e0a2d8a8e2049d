"""A real server, and the command of the installed package. `scripts/test-python` sets both up."""

import itertools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psycopg
import pytest

BIN = Path(os.environ["WALROW_TEST_PG_BIN"])
NUMBERS = itertools.count()

# No client is to ask a metadata service for an account.
os.environ.update(AWS_ACCESS_KEY_ID="none", AWS_SECRET_ACCESS_KEY="none", AWS_ENDPOINT_URL="http://127.0.0.1:1")
for name in [name for name in os.environ if name.startswith("PG")]:
    del os.environ[name]


class Database:
    def __init__(self, root, clauses=""):
        self.name = f"app{next(NUMBERS)}"
        self.wal = root / "data/pg_wal"
        self.data = root / "data"
        self.conninfo = f"host={root} user=postgres dbname={self.name}"
        with psycopg.connect(f"host={root} user=postgres", autocommit=True) as admin:
            admin.execute(f"CREATE DATABASE {self.name} TEMPLATE template0 {clauses}")
        self.connection = psycopg.connect(self.conninfo, autocommit=True, client_encoding="UTF8")
        self.connection.execute("SET TimeZone = UTC; CHECKPOINT")

    def run(self, *statements):
        for statement in statements:
            self.connection.execute(statement)

    def rows(self, query):
        return self.connection.execute(query).fetchall()

    def lsn(self):
        """The end of a record that is on disk."""
        return self.rows("SELECT pg_logical_emit_message(true, 'flush', '')::text")[0][0]

    def command(self, name, *arguments, status=0):
        program = Path(sys.executable).with_name("walrow")
        ran = subprocess.run([program, name, self.wal, "-d", self.conninfo, *arguments], capture_output=True)
        assert ran.returncode == status, ran.stderr.decode()
        return ran.stdout if status == 0 else ran.stderr.decode()


@pytest.fixture(scope="session")
def server():
    root = Path(tempfile.mkdtemp(prefix="walrow-test-"))
    os.environ["XDG_CACHE_HOME"] = str(root / "cache")
    account = "nobody" if os.geteuid() == 0 else None
    if account:
        shutil.chown(root, account)

    def run(program, *arguments):
        command = [BIN / program, "-D", root / "data", *arguments]
        subprocess.run(command, user=account, cwd=root, check=True, stdout=subprocess.DEVNULL)

    run("initdb", "--no-sync", "-A", "trust", "-U", "postgres", "-E", "UTF8", "--locale=C")
    settings = f"-c listen_addresses= -k {root} -c fsync=off -c autovacuum=off"
    run("pg_ctl", "-w", "-l", root / "log", "-o", settings, "start")
    try:
        with psycopg.connect(f"host={root} user=postgres", autocommit=True) as admin:
            admin.execute("SELECT pg_create_physical_replication_slot('keep_wal', true)")
        yield root
    finally:
        run("pg_ctl", "-w", "-m", "immediate", "stop")
        shutil.rmtree(root)


@pytest.fixture
def new_database(server):
    return lambda clauses="": Database(server, clauses)


@pytest.fixture
def database(new_database):
    return new_database()
