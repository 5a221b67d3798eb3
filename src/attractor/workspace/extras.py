"""The files that snapshots leave out, as they go into a worktree and come back: ignored ones, and submodules'."""

import filecmp
import os
import shutil
from collections.abc import Collection, Iterator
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


def _listed(root: Path, index: Path, *options: str) -> list[str]:
    return git(root, "ls-files", "-z", *options, index=index).split("\0")[:-1]


def _submodules(root: Path, index: Path) -> list[str]:
    return [entry.partition("\t")[2] for entry in _listed(root, index, "--stage") if entry.startswith("160000")]


def _nested(root: Path, index: Path) -> list[str]:
    """Submodules, and the other repositories inside this one."""
    others = _listed(root, index, "--others", "--exclude-standard")
    return [*_submodules(root, index), *(path[:-1] for path in others if path.endswith("/"))]


def _extras(root: Path, index: Path) -> Iterator[str]:
    ignored = _listed(root, index, "--others", "--exclude-standard", "--ignored", "--directory")
    queue = list({path.rstrip("/") for path in (*ignored, *_nested(root, index))})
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
        elif os.path.lexists(root / name):  # An empty file stands for the deletion.
            beside.append(f"{name}.{suffix}")
            (root / beside[-1]).touch()
    gone = [name for name in lent if os.path.lexists(shelf / name) and not os.path.lexists(root / name)]
    deleted_sources = set(not_ignored(root, gone))
    for folder, folders, files in os.walk(shelf):
        for source in (Path(folder, entry) for entry in (*files, *folders)):
            name = str(source.relative_to(shelf))
            target = root / name
            if (source.is_dir() and not source.is_symlink()) or not target.parent.resolve().is_relative_to(root):
                continue
            has_changed = _stamp(target) != lent.get(name, [None])[0]
            if has_changed and (os.path.lexists(target) or name in deleted_sources):
                if _LINKED in target.parts or _are_alike(source, target):
                    continue
                target = root / (name := f"{name}.{suffix}")
                beside.append(name)
            _copy(source, target, worktree, root)
    return beside


def not_ignored(root: Path, names: Collection[str]) -> list[str]:
    """Of extras, these are source: they are in a nested repository."""
    asked = "".join(f"./{name}\0" for name in names)
    ignored = asked and git(root, "check-ignore", "--no-index", "-z", "--stdin", stdin=asked, allowed=(0, 1))
    return sorted(set(names) - {name[2:] for name in ignored.split("\0")})


def nested_work(copy: Path, index: Path, ledger: Path, root: Path | None, *, is_trusted: bool) -> list[str]:
    """Where nested repositories have changes that no commit of the copy can hold, and that `root` lacks too.

    Git runs what a repository's config names, so it is asked inside one only if commands are trusted.
    """
    nested = _nested(copy, index)
    asked = [name for name in nested if is_trusted and (copy / name / ".git").exists()]
    unpushed = ("rev-list", "-1", "--all", "--not", "--remotes", "--tags")
    found = [name for name in asked if git(copy / name, "status", "--porcelain") or git(copy / name, *unpushed)]
    if inside := tuple(f"{name}/" for name in nested if name not in asked):
        lent = _read(ledger) if ledger.exists() else {}
        names = {name for name in (*lent, *_extras(copy, index)) if name.startswith(inside)}
        changed = [name for name in names if _stamp(copy / name) != lent.get(name, [None, None])[1]]
        found += (name for name in not_ignored(copy, changed) if not (root and _are_alike(copy / name, root / name)))
    return found


def _are_alike(one: Path, other: Path) -> bool:
    if not os.path.lexists(one):
        return not os.path.lexists(other)
    return (
        one.is_symlink() and other.is_symlink()
        if one.is_symlink()
        else other.is_file() and filecmp.cmp(one, other, shallow=False)
    )
