"""Git worktrees in a run's private folder. Each step here can be repeated after a crash."""

import os
import shutil
import threading
from collections.abc import Mapping
from pathlib import Path

from attractor.workspace import extras
from attractor.workspace.git import git, repository_root
from attractor.workspace.snapshots import REFS, Snapshots

SEARCH_PATHS = ("PATH", "PYTHONPATH", "NODE_PATH", "VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT", "CONDA_PREFIX")
"""The variables that say where code is loaded from."""

_REGISTRY = threading.Lock()
"""Git trips over a worktree that is half added or half removed."""


class Worktree:
    def __init__(self, private: Path, run: str, name: str) -> None:
        self.name = name
        self.path = private / "worktrees" / name
        self.ref = f"{REFS}/{run}/{name}"
        self.index = private / "indexes" / name
        self.ledger = private / "indexes" / f"{name}.lent"
        self._shelf = private / "extras" / name

    @property
    def is_ready(self) -> bool:
        return self.ledger.exists() and self.path.is_dir() and not self._shelf.exists()

    @property
    def is_lost(self) -> bool:
        """For one that has been made: whether it has gone without being retired."""
        return not (self.is_ready or self._shelf.exists())

    def snapshots(self) -> Snapshots:
        """Of all of it, since a new file above the workdir would otherwise be lost with it."""
        return Snapshots(self.path, self.index, self.ref)

    def create(self, source: Snapshots, commit: str, head: str = "HEAD") -> None:
        """It has the commit's files and the source's extras. What differs from `head` shows as uncommitted."""
        root = source.root
        self._delete(root)
        shutil.rmtree(self._shelf, ignore_errors=True)
        for folder in (self.path.parent, self.index.parent, self._shelf.parent):
            folder.mkdir(parents=True, exist_ok=True)
        head = git(root, "rev-parse", "-q", "--verify", f"{head}^{{commit}}", allowed=(0, 1)) or commit
        with _REGISTRY:
            git(root, "worktree", "add", "--quiet", "--force", "--detach", "--no-checkout", str(self.path), head)
        git(self.path, "read-tree", "--reset", "-u", "--no-recurse-submodules", commit)
        shutil.copy2(self.path / git(self.path, "rev-parse", "--git-path", "index"), self.index)
        git(self.path, "read-tree", "--reset", "--no-recurse-submodules", "HEAD")
        git(root, "update-ref", self.ref, commit)
        (self.path / source.folder.relative_to(root)).mkdir(parents=True, exist_ok=True)
        extras.lend(root, source.index, self.path, partial := self.ledger.with_name(f"{self.name}.lending"))
        partial.rename(self.ledger)

    def retire(self, root: Path) -> None:
        """Remove it, once its files are in its ref. Its new extras, and any commits made in it, are kept."""
        if self.is_ready:
            if git(self.path, "rev-list", "-1", "HEAD", "--not", self.ref, "--branches", "--remotes", "--tags"):
                git(self.path, "update-ref", f"{self.ref}-commits", "HEAD")
            extras.set_aside(self.path, self.index, self.ledger, self._shelf)
        self._delete(root)  # Even if its folder has gone, a crash may have left it on git's list.

    def bring_back(self, root: Path) -> list[str]:
        """Give a retired worktree's extras to the repository. Gives those that had to be put beside another."""
        return extras.bring_back(self._shelf, self.ledger, self.path, root, self.name) if self._shelf.exists() else []

    def _delete(self, root: Path) -> None:
        if not self._shelf.exists():
            self.ledger.unlink(missing_ok=True)
        _remove(root, self.path)


def _remove(root: Path, path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with _REGISTRY:  # With its folder gone, this only takes it off git's list. 128 means that it was not on it.
        git(root, "worktree", "remove", "--force", "--force", str(path), allowed=(0, 128))


def remove_all(folder: Path, run: str, private: Path) -> None:
    """Remove a run's worktrees and refs from the repository that the folder is in. Its review branch stays."""
    if not folder.is_dir() or (root := repository_root(folder)) is None:
        return
    for line in git(root, "worktree", "list", "--porcelain", "-z").split("\0"):
        if line.startswith("worktree ") and (path := Path(line.removeprefix("worktree "))).is_relative_to(private):
            _remove(root, path)
    if refs := git(root, "for-each-ref", "--format=delete %(refname)", f"{REFS}/{run}/"):
        git(root, "update-ref", "--stdin", stdin=refs + "\n")


def environment_in(worktree: Path, root: Path, environment: Mapping[str, str]) -> dict[str, str]:
    """Commands in a worktree must run its code, so what points into the repository now points into it."""

    def moved(entry: str) -> str:
        real = Path(os.path.realpath(entry))
        return str(worktree / real.relative_to(root)) if os.path.isabs(entry) and real.is_relative_to(root) else entry

    return {
        name: os.pathsep.join(map(moved, value.split(os.pathsep))) if name in SEARCH_PATHS else value
        for name, value in environment.items()
    }
