"""The store in PostgreSQL, which many machines share. A run's lock is an advisory lock of its owner's connection."""

import contextlib
import hashlib
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, LiteralString, TypeVar, cast

import psycopg
from psycopg.conninfo import conninfo_to_dict

from attractor.journal import store
from attractor.journal.store import APPEND, BUSY_SECONDS, TAKEN_OVER, Row, Statement, Store, StoreError

T = TypeVar("T")

_DIALECT = {
    "INTEGER PRIMARY KEY AUTOINCREMENT": "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
    "BLOB": "BYTEA",
    "REAL": "DOUBLE PRECISION",
    "TEXT": 'TEXT COLLATE "C"',
}
_SESSION = (
    "SET search_path = attractor",
    "SET lock_timeout = '30s'",
    # A process that freezes in a commit must not keep its rows from whoever takes over.
    "SET idle_in_transaction_session_timeout = '10s'",
    # Nor may a machine that has vanished keep its locks.
    "SET tcp_keepalives_idle = 30",
    "SET tcp_keepalives_interval = 10",
    "SET tcp_keepalives_count = 3",
    "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'",
)
_DEFAULTS = {
    "application_name": "attractor",
    "connect_timeout": 10,
    "keepalives_idle": 30,
    "target_session_attrs": "read-write",
    "tcp_user_timeout": 30_000,
}
_BAD_URL = (
    "ATTRACTOR_DATABASE_URL is not of the form postgresql://USER:PASSWORD@HOST/DATABASE, "
    "with marks in the password percent-encoded"
)


class PostgresStore(Store):
    """One connection for the process. If that is lost, calls wait up to a minute for another."""

    poll_seconds = 1.0

    def __init__(self, url: str) -> None:
        try:
            self._address: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url)
        except (psycopg.Error, UnicodeError):  # Its message may quote the password.
            raise StoreError(_BAD_URL) from None
        # An `@` or a `/` in the password makes the rest of it one of these, which errors show.
        if any("@" in self._address.get(part, "") for part in ("host", "port", "dbname")):
            raise StoreError(_BAD_URL)
        self.name = f"PostgreSQL at {self._address.get('host', 'localhost')}/{self._address.get('dbname', '')}"
        self._turn = threading.RLock()
        self._owned: dict[str, bool] = {}
        """The runs that this process took, and whether it still has each."""
        try:
            self._connect()
            self._prepare()
        except psycopg.Error as error:
            raise self._error(error) from None

    def _connect(self) -> None:
        self._db = db = psycopg.connect(**self._address, autocommit=True)
        db.execute(";".join(_SESSION))
        for run in self._owned:
            self._owned[run] = self._owned[run] and self._ask("pg_try_advisory_lock", run)

    def _prepare(self) -> None:
        db = self._db
        if self._format() == len(store.MIGRATIONS):
            return
        with db.transaction():
            db.execute("SELECT pg_advisory_xact_lock(%s)", [_key("")])
            db.execute("CREATE SCHEMA IF NOT EXISTS attractor; CREATE TABLE IF NOT EXISTS formats (format INTEGER)")
            for number in range(self._format(), len(store.MIGRATIONS)):
                for statement in store.MIGRATIONS[number]:
                    for theirs, ours in _DIALECT.items():
                        statement = statement.replace(theirs, ours)
                    db.execute(_sql(statement))
                db.execute("INSERT INTO formats VALUES (%s)", [number + 1])

    def _format(self) -> int:
        exists = self._db.execute("SELECT FROM pg_tables WHERE schemaname = 'attractor' AND tablename = 'formats'")
        rows = self._db.execute("SELECT format FROM formats").fetchall() if exists.rowcount else []
        return self._readable(max((found for (found,) in rows), default=0))

    def _error(self, error: psycopg.Error) -> StoreError:
        if isinstance(error, psycopg.errors.UniqueViolation):
            return StoreError(TAKEN_OVER)
        fault = " ".join(str(error).split())
        return StoreError(f"the run store, {self.name}, failed ({fault}); what it had committed is safe")

    def _patiently(self, work: Callable[[bool], T]) -> T:
        """The work is told whether an earlier try was cut off."""
        with self._turn:
            deadline, again = time.monotonic() + BUSY_SECONDS, False
            while True:
                try:
                    if self._db.closed:
                        self._connect()
                    return work(again)
                except psycopg.Error as error:
                    if not self._db.closed or time.monotonic() > deadline:
                        raise self._error(error) from None
                    time.sleep(0.2 * again)
                    again = True

    def _query(self, sql: str, *parameters: object) -> list[Any]:
        return self._patiently(lambda _: self._db.execute(_sql(sql), parameters).fetchall())

    def _write(self, records: Sequence[Row], *statements: Statement) -> None:
        def write(again: bool) -> None:
            # A commit may have been made though its reply was lost. A record's time makes it unlike any other.
            same = "SELECT FROM records WHERE run = %s AND seq = %s AND body = %s"
            if again and records and self._db.execute(same, records[0]).rowcount:
                for run, last in {run: seq for run, seq, _ in records}.items():
                    self.check(run, last + 1)
                return
            if not all(self._owned.get(run, True) for run, _, _ in records):
                raise StoreError(TAKEN_OVER)
            self._commit((APPEND, records), *statements)

        self._patiently(write)

    def _commit(self, *statements: Statement) -> None:
        """In one round trip. Without BEGIN, a value that cannot be sent would commit the rows before it."""
        db = self._db
        try:
            with db.pipeline(), db.cursor() as cursor:
                db.execute("BEGIN")
                for sql, rows in statements:
                    cursor.executemany(_sql(sql), rows)
                db.execute("COMMIT")
        finally:
            if not db.closed and db.info.transaction_status != psycopg.pq.TransactionStatus.IDLE:
                db.rollback()

    def check(self, run: str, length: int) -> None:
        if self._query("SELECT FROM records WHERE run = ? AND seq = ?", run, length) or not self._owned.get(run, True):
            raise StoreError(TAKEN_OVER)

    def _ask(self, function: LiteralString, run: str) -> bool:
        return self._db.execute(f"SELECT {function}(%s)", [_key(run)]).fetchall()[0][0]

    def try_to_own(self, run: str) -> bool:
        with self._turn:
            if taken := run not in self._owned and self._patiently(lambda _: self._ask("pg_try_advisory_lock", run)):
                self._owned[run] = True
            return taken

    def disown(self, run: str) -> None:
        with self._turn:
            if self._owned.pop(run) and not self._db.closed:
                with contextlib.suppress(psycopg.OperationalError):  # A lock goes with its connection.
                    self._ask("pg_advisory_unlock", run)

    def is_owned(self, run: str) -> bool:
        def ask(_: bool) -> bool:
            return self._owned.get(run) or not self._ask("pg_try_advisory_xact_lock_shared", run)

        return self._patiently(ask)

    def evict(self, run: str) -> None:
        """Cut off the process that has a run, for having stalled. It finds that out before its next effect."""
        key = _key(run)
        self._query(
            """SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory' AND mode = 'ExclusiveLock'
            AND classid::bigint = ? AND objid::bigint = ? AND granted AND pid <> pg_backend_pid()
            AND database = (SELECT oid FROM pg_database WHERE datname = current_database())""",
            *divmod(key, 2**32),
        )

    def close(self) -> None:
        self._db.close()


def _sql(statement: str) -> LiteralString:
    return cast(LiteralString, statement.replace("?", "%s"))


def _key(run: str) -> int:
    return int.from_bytes(hashlib.sha256(f"attractor {run}".encode()).digest()[:8]) >> 1
