"""Three-way merges of git trees, done away from any folder."""

import re
from pathlib import Path

from attractor.workspace.git import GitError, commit_of, git

_MARKER = "^(<{7,}|>{7,}) [0-9a-f]{40}"
"""It names a commit, so a file that only speaks of markers is not taken for one that has them."""


def check_version(folder: Path) -> None:
    version = git(folder, "version")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < (2, 38):
        raise GitError(f'merging branches needs git 2.38, and this is {version}; upgrade it, or set workspace="shared"')


def merge(folder: Path, base: str, ours: str, theirs: str) -> tuple[str, list[str]]:
    """The merged tree, with markers where the two sides conflict, and the paths at which they do."""
    if base in (ours, theirs) or ours == theirs:
        return theirs if base == ours else ours, []
    root = commit_of(folder, base, "base")
    sides = commit_of(folder, ours, "ours", root), commit_of(folder, theirs, "theirs", root)
    listed = git(folder, "merge-tree", "--write-tree", "-z", "--name-only", *sides, allowed=(0, 1))
    files, has_conflicts, messages = listed.partition("\0\0")
    if not files:
        raise GitError(f"git merge-tree failed in {folder}")
    tree, *conflicts = filter(None, files.split("\0"))
    if has_conflicts and not conflicts:  # As when a folder is split up on one side, and added to on the other.
        conflicts = [messages.split("\0")[1]]
    return tree, conflicts


def with_markers(folder: Path, before: str, tree: str) -> list[str]:
    """The files in the tree that have gained conflict markers, wherever they have been moved since the conflict."""
    changed = git(folder, "diff-tree", "-r", "-z", "--name-only", "--text", f"-G{_MARKER}", before, tree)
    if not (paths := changed.split("\0")[:-1]):
        return []
    search = ("grep", "--no-color", "-z", "-l", "-E", _MARKER, tree, "--")
    found = git(folder, "--literal-pathspecs", *search, *paths, allowed=(0, 1))
    return [name.removeprefix(f"{tree}:") for name in found.split("\0") if name]
