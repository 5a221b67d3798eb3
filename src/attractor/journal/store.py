"""The SQL store that holds every run's records."""

import sqlite3
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from attractor.errors import AttractorError
from attractor.journal.inbox import Letter
from attractor.journal.records import Record, Status
from attractor.journal.state import RunState

MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        """CREATE TABLE runs (id TEXT PRIMARY KEY, name TEXT NOT NULL, workdir TEXT NOT NULL,
            status TEXT NOT NULL, cost_usd REAL NOT NULL, created REAL NOT NULL, updated REAL NOT NULL,
            questions INTEGER NOT NULL, queue TEXT NOT NULL)""",
        "CREATE INDEX runs_by_age ON runs (created)",
        "CREATE TABLE records (run TEXT NOT NULL, seq INTEGER NOT NULL, body BLOB NOT NULL, PRIMARY KEY (run, seq))",
        "CREATE TABLE inbox (id INTEGER PRIMARY KEY AUTOINCREMENT, run TEXT NOT NULL, body BLOB NOT NULL)",
    ),
)
"""The statements that take a store from each format to the next. A store's format is how many it has had."""

BUSY_SECONDS = 60

Statement = tuple[str, Sequence[Sequence[object]]]
"""SQL, and the rows to run it with."""

_decode = msgspec.json.Decoder(Record).decode
_decode_letter = msgspec.json.Decoder(Letter).decode
_UNREADABLE = (msgspec.DecodeError, UnicodeError, TypeError)


class StoreError(AttractorError):
    """The store cannot be read or written. What it had committed is intact."""


class Listing(Struct, gc=False):
    """A run's row in the index, which is kept in the same commits as its records."""

    id: str
    name: str
    workdir: str
    status: Status
    cost_usd: float
    created: float
    updated: float
    questions: int
    """How many are open."""
    queue: str

    @classmethod
    def of(cls, state: RunState) -> "Listing":
        run, waiting = state.created, (len(state.questions), state.queue)
        return cls(run.id, run.name, run.workdir, state.status, state.cost_usd, run.at, state.updated, *waiting)


class Store:
    def __init__(self, path: Path) -> None:
        self.path = path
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
        if self._format() == len(MIGRATIONS):
            return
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
            for statements in MIGRATIONS[self._format() :]:
                for statement in statements:
                    db.execute(statement)
            db.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")

    def _format(self) -> int:
        (found,) = self._db.execute("PRAGMA user_version").fetchone()
        if found > len(MIGRATIONS):
            raise StoreError(
                f"{self.path} has format {found}, and this version reads up to {len(MIGRATIONS)}; upgrade Attractor"
            )
        return found

    def _error(self, error: sqlite3.Error) -> StoreError:
        if isinstance(error, sqlite3.IntegrityError):
            return StoreError("another process has taken this run over")
        if isinstance(error, sqlite3.OperationalError):
            advice = "what it had committed is safe; check the disk's free space and permissions, then resume"
        else:
            advice = "restore it from a backup, or move it aside to start an empty one"
        return StoreError(f"the run store {self.path} failed ({error}); {advice}")

    def _write(self, *statements: Statement) -> None:
        db = self._db
        try:
            with self._turn, db:
                db.execute("BEGIN IMMEDIATE")
                for sql, rows in statements:
                    db.executemany(sql, rows)
        except sqlite3.Error as error:
            raise self._error(error) from error

    def _query(self, sql: str, *parameters: object) -> list[Any]:
        try:
            with self._turn:
                return self._db.execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise self._error(error) from error

    def append(
        self, rows: Sequence[tuple[str, int, bytes]], listings: Sequence[Listing], letters: Sequence[int]
    ) -> None:
        """Commit records, each with its run and number, and remove letters. A number that is taken fails them all."""
        statements: list[Statement] = [("INSERT INTO records VALUES (?, ?, ?)", rows)]
        if letters:
            statements.append(("DELETE FROM inbox WHERE id = ?", [(letter,) for letter in letters]))
        if listings:
            upsert = """INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE
                SET status = excluded.status, cost_usd = excluded.cost_usd, updated = excluded.updated,
                questions = excluded.questions, queue = excluded.queue"""
            statements.append((upsert, [msgspec.structs.astuple(listing) for listing in listings]))
        self._write(*statements)

    def records(self, run: str, start: int = 0) -> Iterator[Record]:
        """A run's records from that number on, read a page at a time."""
        sql = "SELECT seq, body FROM records WHERE run = ? AND seq >= ? ORDER BY seq LIMIT 500"
        while page := self._query(sql, run, start):
            for seq, body in page:
                try:
                    if seq != start:
                        raise msgspec.DecodeError("it is missing")
                    yield _decode(body)
                except _UNREADABLE as error:
                    raise self.damaged(run, start, str(error)) from error
                start += 1

    def damaged(self, run: str, record: int, fault: str) -> StoreError:
        advice = "upgrade Attractor if a newer one wrote it, or else restore the store from a backup"
        return StoreError(f"record {record} of run {run} in {self.path} is damaged ({fault}); {advice}")

    def post(self, run: str, letter: Letter) -> None:
        self._write(("INSERT INTO inbox (run, body) VALUES (?, ?)", [(run, msgspec.json.encode(letter))]))

    def letters(self, run: str) -> list[tuple[int, Letter]]:
        rows = self._query("SELECT id, body FROM inbox WHERE run = ? ORDER BY id", run)
        try:
            return [(number, _decode_letter(body)) for number, body in rows]
        except _UNREADABLE as error:
            advice = "delete the run's rows from the table `inbox`, and send them again"
            raise StoreError(f"a letter to run {run} in {self.path} is damaged ({error}); {advice}") from error

    def listings(
        self,
        *,
        prefix: str = "",
        statuses: Collection[str] = (),
        waiting: bool = False,
        limit: int = 50,
        offset: int = 0,
    ) -> list[Listing]:
        """Newest first. With `waiting`, only those that need a person."""
        tests, bounds = (["id >= ? AND id < ?"], (prefix, prefix + "\x7f")) if prefix else ([], ())
        if statuses:
            tests.append(f"status IN ({', '.join('?' * len(statuses))})")
        if waiting:
            tests.append("(status = 'paused' OR questions > 0)")
        where = f"WHERE {' AND '.join(tests)}" if tests else ""
        sql = f"SELECT * FROM runs {where} ORDER BY created DESC LIMIT ? OFFSET ?"
        return [Listing(*row) for row in self._query(sql, *bounds, *statuses, limit, offset)]

    def listing(self, run: str) -> Listing | None:
        return next((Listing(*row) for row in self._query("SELECT * FROM runs WHERE id = ?", run)), None)

    def remove(self, run: str) -> None:
        places = ("records WHERE run", "inbox WHERE run", "runs WHERE id")
        self._write(*((f"DELETE FROM {place} = ?", [(run,)]) for place in places))

    def has(self, run: str) -> bool:
        return bool(self._query("SELECT 1 FROM runs WHERE id = ?", run))

    def close(self) -> None:
        self._db.close()
