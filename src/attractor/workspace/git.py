"""Git, used so that the user's branch, index, stash and hooks are never touched."""

import asyncio
import os
import shutil
import subprocess
from pathlib import Path

from attractor.errors import AttractorError

_SETTINGS = ("core.hooksPath=/dev/null", "core.fsmonitor=false", "core.splitIndex=false", "core.safecrlf=false")
_IDENTITY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "Attractor"), ("EMAIL", "attractor@localhost"))
}


class GitError(AttractorError):
    pass


def git(folder: Path, *arguments: str, index: Path | None = None, allowed: tuple[int, ...] = (0,)) -> str:
    """What a git command prints. It commits under Attractor's name, and runs no hooks."""
    # Started from a hook, we would inherit variables that point at another repository.
    pointers = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
    env = {name: value for name, value in os.environ.items() if name not in pointers} | _IDENTITY
    if index:
        env["GIT_INDEX_FILE"] = str(index)
    settings = [word for setting in _SETTINGS for word in ("-c", setting)]
    try:
        done = subprocess.run(
            ["git", *settings, *arguments],
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            start_new_session=True,
        )
    except OSError as error:
        raise GitError(f"cannot run git in {folder}: {error.strerror}") from error
    if done.returncode not in allowed:
        raise GitError(f"git {arguments[0]} failed in {folder}: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout.decode(errors="replace").rstrip("\n")


def repository_root(folder: Path) -> Path | None:
    return next((parent for parent in (folder, *folder.parents) if (parent / ".git").exists()), None)


def in_repository(folder: Path) -> bool:
    """Whether git tracks this folder: it lies in a work tree, and is not ignored there."""
    if repository_root(folder) is None:
        return False
    try:
        return (folder / ".git").exists() or not git(folder, "check-ignore", ".", allowed=(0, 1))
    except GitError:
        return False


def changed_files(folder: Path, before: str, after: str) -> list[str]:
    """The files under the folder that differ between two trees."""
    if before == after:
        return []
    return git(folder, "diff-tree", "-r", "-z", "--name-only", "--relative", before, after).split("\0")[:-1]


class Snapshots:
    """Stores the state of a folder's files as git trees, through an index of its own."""

    def __init__(self, folder: Path, index: Path) -> None:
        self.folder = folder
        self.index = index
        self._turn = asyncio.Lock()

    async def take(self) -> str:
        async with self._turn:
            return await asyncio.to_thread(self._write_tree)

    def _write_tree(self) -> str:
        self.index.with_name(self.index.name + ".lock").unlink(missing_ok=True)
        if not self.index.exists():
            # The user's index knows which files are unchanged, and which are tracked though ignored.
            theirs = self.folder / git(self.folder, "rev-parse", "--git-path", "index")
            if theirs.exists():
                partial = shutil.copy2(theirs, self.index.with_name(self.index.name + ".partial"))
                os.replace(partial, self.index)
        # Exit code 1 means that some file could not be added, such as a nested repository with no commit.
        git(self.folder, "add", "--all", "--ignore-errors", ".", index=self.index, allowed=(0, 1))
        return git(self.folder, "write-tree", index=self.index)
