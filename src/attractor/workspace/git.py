"""Git, used so that the user's branch, index, stash and hooks are never touched."""

import contextlib
import os
import re
import signal
import subprocess
from pathlib import Path

from attractor.errors import AttractorError
from attractor.workspace.processes import watchdog

_SETTINGS = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.ignoreStat=false",
    "core.splitIndex=false",
    "core.safecrlf=false",
    "core.fsync=loose-object,reference",
    "core.fsyncMethod=batch",
)
_IDENTITY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "Attractor"), ("EMAIL", "attractor@localhost"))
}
_CALLERS = re.compile(
    r"GIT_(DIR|COMMON_DIR|(IMPLICIT_)?WORK_TREE|PREFIX|CONFIG|NAMESPACE|QUARANTINE_PATH|(INDEX|GRAFT|SHALLOW)_FILE"
    r"|OBJECT_DIRECTORY|ALTERNATE_OBJECT_DIRECTORIES|\w+_PATHSPECS)"
)
"""Started from a hook or an alias, we inherit variables that are meant for another repository or command."""


class GitError(AttractorError):
    pass


def git(
    folder: Path,
    *arguments: str,
    index: Path | None = None,
    stdin: str = "",
    allowed: tuple[int, ...] = (0,),
    seconds: float | None = None,
) -> str:
    """What a git command prints. It commits under Attractor's name, and runs no hooks."""
    env = {name: value for name, value in os.environ.items() if not _CALLERS.fullmatch(name)} | _IDENTITY
    if index:
        env["GIT_INDEX_FILE"] = str(index)
    settings = [word for setting in _SETTINGS for word in ("-c", setting)]
    command, pipe = ["git", *settings, *arguments], subprocess.PIPE
    try:
        process = subprocess.Popen(
            command, cwd=folder, env=env, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
        )
    except OSError as error:
        raise GitError(f"cannot run git in {folder}: {error.strerror}") from error
    with process:
        # One that waits for a remote needs us to time it. Any other is left to finish, or its locks would stay.
        if seconds:
            os.write(watchdog(), b"+%d\n" % process.pid)
        try:
            output, errors = process.communicate(os.fsencode(stdin), seconds)
        except subprocess.TimeoutExpired:
            raise GitError(f"git {arguments[0]} did not finish in {seconds:g} seconds") from None
        finally:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)  # With the `ssh` that it may be waiting for.
            if seconds:
                os.write(watchdog(), b"-%d\n" % process.pid)
    if process.returncode not in allowed:
        raise GitError(f"git {arguments[0]} failed in {folder}: {errors.decode(errors='replace').strip()}")
    return os.fsdecode(output).rstrip("\n")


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
    listed = git(folder, "diff-tree", "-r", "-z", "--name-only", "--relative", before, after)
    return as_text(listed).split("\0")[:-1]


def as_text(output: str) -> str:
    """What git printed, without the bytes that are not text, which could not be stored."""
    return os.fsencode(output).decode(errors="replace")


def commit_of(folder: Path, tree: str, message: str, *parents: str) -> str:
    return git(folder, "commit-tree", "--no-gpg-sign", *(f"-p{parent}" for parent in parents), "-m", message, tree)
