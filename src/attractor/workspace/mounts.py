"""A place that confined commands can see."""

from pathlib import Path

from msgspec import Struct


class Mount(Struct, frozen=True):
    target: Path
    source: Path
    writable: bool = False


def same_place(path: Path, *, writable: bool = False) -> Mount:
    return Mount(path, path, writable)
