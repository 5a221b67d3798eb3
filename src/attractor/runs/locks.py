"""Locks that die with the process that holds them."""

import fcntl
import os
import time
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from attractor.errors import AttractorError

if TYPE_CHECKING:
    from attractor.journal.postgres import PostgresStore

_PATIENCE_SECONDS = 0.1
"""Someone who only looks holds a lock for an instant, and must not be taken for its owner."""


class Busy(AttractorError):
    """A live process has the run, or the workdir."""


class Owned(Busy):
    """A live process has the run."""


@contextmanager
def hold(path: Path, owner: str, refusal: Callable[[str], Busy]) -> Generator[None]:
    """Hold the lock under a name, or raise what `refusal` says of the name that holds it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        if not _insist(lambda: _try(descriptor, fcntl.LOCK_EX)):
            raise refusal(os.read(descriptor, 256).decode(errors="replace"))
        os.ftruncate(descriptor, 0)
        with suppress(OSError):  # The name is a courtesy. On a full disk, the store has the better error.
            os.write(descriptor, owner.encode())
        yield
    finally:
        os.close(descriptor)


@contextmanager
def hold_in(store: "PostgresStore", run: str) -> Generator[None]:
    if not _insist(lambda: store.try_to_own(run)):
        raise Owned(f"the run {run} is live, in a process that shares {store.name}")
    try:
        yield
    finally:
        store.disown(run)


def _insist(attempt: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not (done := attempt()) and time.monotonic() < deadline:
        time.sleep(0.005)
    return done


def is_held(path: Path) -> bool:
    try:
        with open(path, "rb") as file:
            return not _try(file.fileno(), fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def _try(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
