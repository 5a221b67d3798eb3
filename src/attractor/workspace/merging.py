"""Three-way merges of git trees, done away from any folder."""

import re
from pathlib import Path

from attractor.workspace.git import GitError, commit_of, git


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
    listed = git(folder, "merge-tree", "--write-tree", "-z", "--name-only", "--no-messages", *sides, allowed=(0, 1))
    tree, *conflicts = filter(None, listed.split("\0"))
    return tree, conflicts


def with_markers(folder: Path, tree: str, paths: list[str]) -> list[str]:
    """Those of the paths that hold conflict markers in the tree."""
    # A marker names a commit, so a file that only speaks of markers is not taken for one that has them.
    search = ("grep", "-z", "-l", "-E", "^(<{7,}|>{7,}) [0-9a-f]{40}", tree, "--")
    found = git(folder, "--literal-pathspecs", *search, *paths, allowed=(0, 1))
    return [name.removeprefix(f"{tree}:") for name in found.split("\0") if name]
