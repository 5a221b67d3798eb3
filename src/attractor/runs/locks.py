"""Locks that die with the process that holds them."""

import fcntl
import os
import time
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress
from pathlib import Path

from attractor.errors import AttractorError

_PATIENCE_SECONDS = 0.1
"""Someone who only looks holds a lock for an instant, and must not be taken for its owner."""


class Busy(AttractorError):
    """A live process has the run, or the workdir."""


@contextmanager
def hold(path: Path, owner: str, refusal: Callable[[str], str]) -> Generator[None]:
    """Hold the lock under a name, or raise `Busy` with what `refusal` says of the name that holds it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not _try(descriptor, fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                raise Busy(refusal(os.read(descriptor, 256).decode(errors="replace")))
            time.sleep(0.005)
        os.ftruncate(descriptor, 0)
        with suppress(OSError):  # The name is a courtesy. On a full disk, the store has the better error.
            os.write(descriptor, owner.encode())
        yield
    finally:
        os.close(descriptor)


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
