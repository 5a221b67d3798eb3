"""The files that snapshots leave out, as they go into a worktree and come back: ignored ones, and submodules'."""

import filecmp
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import msgspec

from attractor.workspace.git import git

Stamp = tuple[int, int] | None
"""A file's size and time, if it exists."""

_LINKED = "node_modules"
"""Too large to copy, and replaced rather than edited, so its files are hard links."""
_LEFT_OUT = (".git", "__pycache__")
_MARKS_OF_LEFT_OUT = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", "runs.db")
"""A virtualenv would run the workdir's code and not the branch's. A cache can be built again.
The last marks Attractor's own home, which holds the worktrees."""


def _submodules(root: Path, index: Path) -> list[str]:
    entries = git(root, "ls-files", "-z", "--stage", index=index).split("\0")
    return [entry.partition("\t")[2] for entry in entries if entry.startswith("160000")]


def _extras(root: Path, index: Path) -> Iterator[str]:
    def listed(*options: str) -> list[str]:
        return git(root, "ls-files", "-z", *options, index=index).split("\0")[:-1]

    ignored = listed("--others", "--exclude-standard", "--ignored", "--directory")
    nested = [path for path in listed("--others", "--exclude-standard") if path.endswith("/")]
    queue = list({path.rstrip("/") for path in (*ignored, *nested, *_submodules(root, index))})
    seen = set(queue)
    while queue:
        path = root / (name := queue.pop())
        if path.name in _LEFT_OUT:
            continue
        if path.is_symlink() or path.is_file():
            yield name
        elif path.is_dir() and os.access(path, os.R_OK):
            inside = os.listdir(path)
            if not any(mark in inside for mark in _MARKS_OF_LEFT_OUT):
                queue += (child for entry in inside if (child := f"{name}/{entry}") not in seen)


def _stamp(path: Path) -> Stamp:
    return ((status := path.lstat()).st_size, status.st_mtime_ns) if os.path.lexists(path) else None


def _copy(source: Path, target: Path, old_root: Path, new_root: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name[:100]}.attractor-partial")
    partial.unlink(missing_ok=True)
    if source.is_symlink():
        points = Path(os.readlink(source))
        partial.symlink_to(new_root / points.relative_to(old_root) if points.is_relative_to(old_root) else points)
    else:
        shutil.copy2(source, partial)
    os.replace(partial, target)


def lend(root: Path, index: Path, worktree: Path, ledger: Path) -> None:
    """Put the repository's extras in a worktree, and note in the ledger how each stood, here and there."""
    stamps: dict[str, list[Stamp]] = {}
    for name in _extras(root, index):
        source, target = root / name, worktree / name
        if os.path.lexists(target):
            continue
        try:
            if _LINKED not in Path(name).parts or source.is_symlink() or not _linked(source, target):
                _copy(source, target, root, worktree)
        except (FileNotFoundError, PermissionError):
            continue
        stamps[name] = [_stamp(source), _stamp(target)]
    ledger.write_bytes(msgspec.json.encode({os.fsencode(name).hex(): both for name, both in stamps.items()}))


def _linked(source: Path, target: Path) -> bool:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except OSError:  # They are on different file systems.
        return False
    return True


def _read(ledger: Path) -> dict[str, list[Stamp]]:
    stamps = msgspec.json.decode(ledger.read_bytes(), type=dict[str, list[Stamp]])
    return {os.fsdecode(bytes.fromhex(name)): both for name, both in stamps.items()}


def set_aside(worktree: Path, index: Path, ledger: Path, shelf: Path) -> None:
    """Keep the extras that are new or changed in a worktree on a shelf, which appears whole or not at all."""
    lent, partial = _read(ledger), shelf.with_name(f"{shelf.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    for name in _extras(worktree, index):
        if name not in lent or lent[name][1] != _stamp(worktree / name):
            _copy(worktree / name, partial / name, worktree, worktree)
    # A submodule's files are source, so deleting one is work. An ignored file that a clean-up took is spared.
    submodules = tuple(f"{path}/" for path in _submodules(worktree, index))
    deleted = [name for name in lent if name.startswith(submodules) and not os.path.lexists(worktree / name)]
    _deletions(shelf).write_bytes(os.fsencode("\0".join(deleted)))
    partial.rename(shelf)


def _deletions(shelf: Path) -> Path:
    return shelf.with_name(f"{shelf.name}.deleted")


def bring_back(shelf: Path, ledger: Path, worktree: Path, root: Path, suffix: str) -> list[str]:
    """Copy a shelf into the repository. A file that has changed there too is put beside it, with the suffix.

    Gives the names of those. It can be repeated.
    """
    lent, beside = _read(ledger), list[str]()
    for name in filter(None, os.fsdecode(_deletions(shelf).read_bytes()).split("\0")):
        if _stamp(root / name) == lent[name][0]:
            (root / name).unlink()
    for folder, folders, files in os.walk(shelf):
        for source in (Path(folder, entry) for entry in (*files, *folders)):
            name = str(source.relative_to(shelf))
            target = root / name
            if (source.is_dir() and not source.is_symlink()) or not target.parent.resolve().is_relative_to(root):
                continue
            if os.path.lexists(target) and _stamp(target) != lent.get(name, [None])[0]:
                if _LINKED in target.parts or _are_alike(source, target):
                    continue
                target = root / (name := f"{name}.{suffix}")
                beside.append(name)
            _copy(source, target, worktree, root)
    return beside


def _are_alike(one: Path, other: Path) -> bool:
    return (
        one.is_symlink() and other.is_symlink()
        if one.is_symlink()
        else other.is_file() and filecmp.cmp(one, other, shallow=False)
    )
