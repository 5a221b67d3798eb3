"""The SQL store that holds every run's records."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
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
        "CREATE INDEX inbox_by_run ON inbox (run)",
        """CREATE TABLE parcels (id INTEGER PRIMARY KEY AUTOINCREMENT, run TEXT NOT NULL, name TEXT NOT NULL,
            body BLOB NOT NULL)""",
        "CREATE INDEX parcels_by_run ON parcels (run, id)",
    ),
)
"""The statements that take a store from each format to the next. A store's format is how many it has had."""

BUSY_SECONDS = 60
APPEND = "INSERT INTO records VALUES (?, ?, ?)"
TAKEN_OVER = "another process has taken this run over"

Row = tuple[str, int, bytes]
"""A record with its run and its number."""
Statement = tuple[str, Sequence[Sequence[object]]]
"""SQL, and the rows to run it with."""

_decode = msgspec.json.Decoder(Record).decode
_decode_letter = msgspec.json.Decoder(Letter).decode
_UNREADABLE = (msgspec.DecodeError, UnicodeError, TypeError)


class StoreError(AttractorError):
    """The store cannot be read or written. What it had committed is intact."""


class Damaged(StoreError):
    """A run's records cannot be read, however often it is tried."""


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
        place = run.remote.url if run.remote else run.workdir
        return cls(run.id, run.name, place, state.status, state.cost_usd, run.at, state.updated, *waiting)


class Store(ABC):
    """All that does not depend on which database it is."""

    name: str
    """How errors speak of it."""
    poll_seconds = 0.2
    """How often a run's owner looks in the inbox."""

    @abstractmethod
    def _write(self, records: Sequence[Row], *statements: Statement) -> None:
        """In one commit."""

    @abstractmethod
    def _query(self, sql: str, *parameters: object) -> list[Any]: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def check(self, run: str, length: int) -> None:
        """Raise if another process has taken the run from this one, which has committed so many records."""

    def _readable(self, format: int) -> int:
        if format > len(MIGRATIONS):
            raise StoreError(
                f"{self.name} has format {format}, and this version reads up to {len(MIGRATIONS)}; upgrade Attractor"
            )
        return format

    def append(self, rows: Sequence[Row], listings: Sequence[Listing], letters: Sequence[int]) -> None:
        """Commit records, each with its run and number, and remove letters. A number that is taken fails them all."""
        statements: list[Statement] = []
        if letters:
            statements.append(("DELETE FROM inbox WHERE id = ?", [(letter,) for letter in letters]))
        if listings:
            upsert = """INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE
                SET status = excluded.status, cost_usd = excluded.cost_usd, updated = excluded.updated,
                questions = excluded.questions, queue = excluded.queue"""
            statements.append((upsert, [msgspec.structs.astuple(listing) for listing in listings]))
        self._write(rows, *statements)

    def records(self, run: str, start: int = 0, *, page_size: int = 500) -> Iterator[Record]:
        """A run's records from that number on, read a page at a time."""
        sql = "SELECT seq, body FROM records WHERE run = ? AND seq >= ? ORDER BY seq LIMIT ?"
        while page := self._query(sql, run, start, page_size):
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
        return Damaged(f"record {record} of run {run} in {self.name} is damaged ({fault}); {advice}")

    def post(self, run: str, letter: Letter) -> None:
        self._write((), ("INSERT INTO inbox (run, body) VALUES (?, ?)", [(run, msgspec.json.encode(letter))]))

    def letters(self, run: str) -> list[tuple[int, Letter]]:
        rows = self._query("SELECT id, body FROM inbox WHERE run = ? ORDER BY id", run)
        try:
            return [(number, _decode_letter(body)) for number, body in rows]
        except _UNREADABLE as error:
            advice = "delete the run's rows from the table `inbox`, and send them again"
            raise StoreError(f"a letter to run {run} in {self.name} is damaged ({error}); {advice}") from error

    def send(self, run: str, length: int, parcels: Sequence[tuple[str, bytes]]) -> None:
        """Keep named files for the run's next machine, unless another has gone on from the sender's last record."""
        sql = """INSERT INTO parcels (run, name, body) SELECT ?, ?, ?
            WHERE NOT EXISTS (SELECT 1 FROM records WHERE run = ? AND seq = ?)"""
        if parcels:
            self._write((), (sql, [(run, name, body, run, length) for name, body in parcels]))

    def parcels(self, run: str) -> Iterator[tuple[str, bytes]]:
        """Oldest first, and one at a time, since they may be large."""
        for (number,) in self._query("SELECT id FROM parcels WHERE run = ? ORDER BY id", run):
            yield from self._query("SELECT name, body FROM parcels WHERE id = ?", number)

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
        places = ("records WHERE run", "inbox WHERE run", "parcels WHERE run", "runs WHERE id")
        self._write((), *((f"DELETE FROM {place} = ?", [(run,)]) for place in places))

    def has(self, run: str) -> bool:
        return bool(self._query("SELECT 1 FROM runs WHERE id = ?", run))
