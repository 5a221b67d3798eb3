"""A run's files as the store keeps them: packs of git objects, and artifacts."""

import os
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from attractor.workspace.git import git

Parcel = tuple[str, bytes]

_PACK = ""
"""The name of a parcel of git objects. Any other is an artifact's path, in hex."""
_GONE = "-"
"""Comes before the path of an artifact that was deleted."""


def of_commits(repository: Path, new: Iterable[str], known: Iterable[str], scratch: Path) -> list[Parcel]:
    """The objects that the new commits have and the known ones lack."""
    wanted = [*new, *(f"^{commit}" for commit in known)]
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        options = ("--quiet", "--revs", "--non-empty", "--max-pack-size=64m", f"{folder}/new")
        git(repository, "pack-objects", *options, stdin="\n".join(wanted) + "\n")
        return [(_PACK, pack.read_bytes()) for pack in Path(folder).glob("*.pack")]


def of_artifact(artifacts: Path, name: Path) -> Parcel:
    return os.fsencode(name).hex(), (artifacts / name).read_bytes()


def of_deletion(name: Path) -> Parcel:
    return _GONE + os.fsencode(name).hex(), b""


def unpack(parcels: Iterable[Parcel], repository: Path, artifacts: Path | None) -> None:
    for name, body in parcels:
        if name == _PACK:
            git(repository, "unpack-objects", "-q", stdin=os.fsdecode(body))
        elif artifacts:
            file = artifacts / os.fsdecode(bytes.fromhex(name.removeprefix(_GONE)))
            shutil.rmtree(file) if file.is_dir() else file.unlink(missing_ok=True)
            if not name.startswith(_GONE):
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(body)
