"""A PostgreSQL server of the tests' own, on loopback."""

import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path

from tests.support.needs import ROOT, missing

TOOLS = ROOT / ".tools" / "postgresql"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def query(file, statement, *values):
    """Run SQL on the test's store: its PostgreSQL if it has one, or else this SQLite file."""
    if not (url := os.environ.get("ATTRACTOR_DATABASE_URL")):
        with closing(sqlite3.connect(file, isolation_level=None)) as db:
            return db.execute(statement, values).fetchall()
    import psycopg

    with psycopg.connect(url, autocommit=True, options="-c search_path=attractor") as db:
        cursor = db.execute(statement.replace("?", "%s"), values or None)
        return cursor.fetchall() if cursor.description else []


class Postgres:
    def __init__(self, fsync=False):
        """Without `fsync`, it survives its own crash, though not the machine's."""
        self._fsync = fsync
        if not TOOLS.exists():
            missing("the PostgreSQL that .ci/components unpacks")
        self.folder, self.port, self._names = Path(tempfile.mkdtemp(prefix="postgres-")), free_port(), count()
        # It refuses to run as root, and another user may not be able to read the checkout.
        self._user = {"user": "nobody", "group": "nogroup"} if os.getuid() == 0 else {}
        shutil.copytree(TOOLS / "usr", self.folder / "usr", ignore=shutil.ignore_patterns("bitcode", "doc", "locale"))
        if self._user:
            shutil.chown(self.folder, **self._user)
        self._run("initdb", "--auth=trust", "--username=test", "--encoding=UTF8", "--no-locale", "--no-sync")
        self.start()

    def _run(self, program, *arguments):
        (path,) = self.folder.glob(f"usr/lib/postgresql/*/bin/{program}")
        command = [path, "--pgdata", self.folder / "data", *arguments]
        done = subprocess.run(command, cwd=self.folder, env={}, capture_output=True, text=True, **self._user)
        assert done.returncode == 0, done.stdout + done.stderr

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k '' -c fsync={self._fsync}"
        self._run("pg_ctl", "start", "--wait", "--log", self.folder / "log", "--options", options)

    def crash(self):
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def url(self, database):
        return f"postgresql://test@127.0.0.1:{self.port}/{database}"

    @contextmanager
    def database(self):
        self._administer(f"CREATE DATABASE {(name := f'test_{next(self._names)}')}")
        yield self.url(name)
        self._administer(f"DROP DATABASE {name} WITH (FORCE)")

    def _administer(self, statement):
        import psycopg

        with psycopg.connect(self.url("postgres"), autocommit=True) as db:
            db.execute(statement)

    def close(self):
        self.crash()
        shutil.rmtree(self.folder)
