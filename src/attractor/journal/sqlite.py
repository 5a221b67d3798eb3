"""The store as a file on this machine."""

import sqlite3
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from attractor.journal import store
from attractor.journal.store import APPEND, BUSY_SECONDS, TAKEN_OVER, Row, Statement, Store, StoreError

_APPEND_TWO = f"{APPEND}, (?, ?, ?)"


class SqliteStore(Store):
    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._turn = threading.Lock()
        try:
            self._db = sqlite3.connect(path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)
            self._prepare()
        except sqlite3.Error as error:
            raise self._error(error) from error

    def _prepare(self) -> None:
        db = self._db
        db.execute("PRAGMA synchronous = FULL")
        db.execute("PRAGMA fullfsync = ON")
        if self._format() == len(store.MIGRATIONS):
            return
        db.execute("PRAGMA page_size = 1024")  # A commit writes whole pages, and most records are small.
        # Changing the journal mode does not wait for other processes, as everything else does.
        deadline = time.monotonic() + BUSY_SECONDS
        while True:
            try:
                db.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:
                if "locked" not in str(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
        with db:
            db.execute("BEGIN IMMEDIATE")
            for statements in store.MIGRATIONS[self._format() :]:
                for statement in statements:
                    db.execute(statement)
            db.execute(f"PRAGMA user_version = {len(store.MIGRATIONS)}")

    def _format(self) -> int:
        return self._readable(self._db.execute("PRAGMA user_version").fetchone()[0])

    def _error(self, error: sqlite3.Error) -> StoreError:
        if isinstance(error, sqlite3.IntegrityError):
            return StoreError(TAKEN_OVER)
        if isinstance(error, sqlite3.OperationalError):
            advice = "what it had committed is safe; check the disk's free space and permissions, then resume"
        else:
            advice = "restore it from a backup, or move it aside to start an empty one"
        return StoreError(f"the run store {self.name} failed ({error}); {advice}")

    def _write(self, records: Sequence[Row], *statements: Statement) -> None:
        db = self._db
        try:
            with self._turn, db:
                if len(records) == 2 and not statements:  # A step's usual commit, in one call instead of three.
                    db.execute(_APPEND_TWO, records[0] + records[1])
                    return
                db.execute("BEGIN IMMEDIATE")
                for sql, rows in ((APPEND, records), *statements):
                    db.executemany(sql, rows)
        except sqlite3.Error as error:
            raise self._error(error) from error

    def _query(self, sql: str, *parameters: object) -> list[Any]:
        try:
            with self._turn:
                return self._db.execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise self._error(error) from error

    def check(self, run: str, length: int) -> None:
        """A file lock cannot be taken from a process that lives."""

    def close(self) -> None:
        self._db.close()
