"""Lets confined commands use git, without letting them leave code that git would run outside.

Git runs what its config and hooks name, and several files in its folder can redirect it to other config. So commands
get a stand-in for that folder. Objects, refs and reflogs in it are the real ones, a few inert files are carried in and
out, and whatever else is written there is dropped.
"""

import os
import re
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from attractor.workspace.git import GitError, git, in_repository
from attractor.workspace.mounts import Mount, same_place

_WRITABLE = ("objects", "refs", "logs", "reftable", "lfs")
_READ_ONLY = ("hooks", "info", "modules")
_COPIED_IN = ("HEAD", "config", "config.worktree", "commondir", "gitdir", "shallow", "sharedindex.*")
_CARRIED = ("HEAD", "index", "ORIG_HEAD", "MERGE_HEAD", "MERGE_MSG")
_HEAD = re.compile(rb"(ref: refs/\S+|[0-9a-f]{40}|[0-9a-f]{64})\n?")
_INERT_SETTING = re.compile(
    r"core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks|autocrlf)"
    r"|user\.(name|email)|remote\..+\.(url|fetch|tagopt)|branch\..+\.(remote|merge)|init\.defaultbranch"
    r"|extensions\.(objectformat|refstorage)"
)

Version = tuple[int, int, int] | None


class GitShield:
    def __init__(self, root: Path, private: Path) -> None:
        """`private` is a folder that commands cannot reach, for the stand-ins."""
        self.mounts: list[Mount] = []
        self.work_trees: list[Path] = []
        """Those that git needs to read: the one that holds the root, and the main one."""
        self._root = root
        self._carried: dict[tuple[Path, Path], tuple[Version, Version]] = {}
        self._packed: tuple[Path, Path] | None = None
        self._packed_version: Version = None
        entries = list(_git_entries(root))
        self._trusted = {entry.lstat().st_ino for entry in entries}
        if in_repository(root):
            self._stand_in(private)
        covered = {mount.target for mount in self.mounts}
        self.mounts += [same_place(entry) for entry in entries if entry not in covered and not entry.is_symlink()]

    def _stand_in(self, private: Path) -> None:
        places = git(self._root, "rev-parse", "--show-toplevel", "--git-dir", "--git-common-dir").split("\n")
        top, own, common = ((self._root / place).resolve() for place in places)
        self.work_trees = [top, common.parent] if common.name == ".git" else [top]
        for number, real in enumerate(dict.fromkeys((common, own))):
            (stand_in := private / f"git-{number}").mkdir()
            (real / "logs").mkdir(exist_ok=True)
            self.mounts.append(Mount(real, stand_in, writable=True))
            for name in (*_WRITABLE, *_READ_ONLY):
                if (real / name).is_dir():
                    self.mounts.append(Mount(real / name, (real / name).resolve(), writable=name in _WRITABLE))
            for file in (file for pattern in _COPIED_IN for file in real.glob(pattern)):
                shutil.copy(file, stand_in)
            if real == own:
                self._carried = {(real / name, stand_in / name): (None, None) for name in _CARRIED}
        # Read-only, or `git gc` would move the user's refs into a file that is then dropped.
        self._packed = common / "packed-refs", private / "packed-refs"
        self._packed[1].touch()
        self.mounts.append(Mount(*self._packed))

    def carry(self) -> None:
        """Bring each carried file to the side that has the older one. If both changed, the real one wins."""
        for (real, stand_in), (real_was, stand_in_was) in self._carried.items():
            with suppress(FileExistsError):  # Git holds the file's lock, so it waits for the next time.
                if _version(real) != real_was:
                    _copy(real, stand_in)
                elif _version(stand_in) != stand_in_was:
                    _copy(stand_in, real)
                self._carried[real, stand_in] = _version(real), _version(stand_in)
        if self._packed and (version := _version(self._packed[0])) != self._packed_version:
            self._packed[1].write_bytes(self._packed[0].read_bytes() if version else b"")
            self._packed_version = version

    def set_aside(self) -> list[Path]:
        """Rename the `.git` of each new repository that could run code, and give the new names."""
        new = [entry for entry in _git_entries(self._root) if _inode(entry) not in self._trusted]
        armed = [entry for entry in new if not _is_inert(entry)]
        # Git also takes a folder that has these for a repository, ahead of any above it.
        root = self._root
        if os.path.lexists(root / "HEAD") and any((root / name).exists() for name in ("refs", "commondir")):
            armed.append(root / "HEAD")
        return [entry.rename(entry.with_name(f"{entry.name}-untrusted-{uuid4().hex[:6]}")) for entry in armed]


def _git_entries(root: Path) -> Iterator[Path]:
    folders = [str(root)]
    while folders:
        with suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                if entry.name.lower() == ".git":
                    yield Path(entry.path)
                elif entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)


def _is_inert(entry: Path) -> bool:
    """Whether a repository has no hooks, and only the settings that `git init` and `git clone` write."""
    try:
        if not stat.S_ISDIR((status := entry.lstat()).st_mode):
            return stat.S_ISREG(status.st_mode) and status.st_size == 0
        if os.path.lexists(entry / "commondir") or any(hook.suffix != ".sample" for hook in entry.glob("hooks/*")):
            return False
        if not os.path.lexists(config := entry / "config"):
            return True
        if not stat.S_ISREG(config.lstat().st_mode):
            return False
        names = git(Path("/"), "config", "--file", str(config), "--list", "--name-only", "-z").split("\0")[:-1]
    except (OSError, GitError):
        return not os.path.lexists(entry)
    return all(map(_INERT_SETTING.fullmatch, names))


def _inode(path: Path) -> int | None:
    return (version := _version(path)) and version[0]


def _version(path: Path) -> Version:
    try:
        status = path.lstat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


def _copy(source: Path, target: Path) -> None:
    """Copy a regular file, or its absence, under git's own lock. A `HEAD` that git would reject is not copied."""
    if not os.path.lexists(source) and source.name != "HEAD":
        target.unlink(missing_ok=True)
    if source.is_symlink() or not source.is_file():
        return
    with open(os.open(source, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as original:
        if source.name == "HEAD" and not _HEAD.fullmatch(original.read(4096)):
            return
        original.seek(0)
        status = os.fstat(original.fileno())
        with open(lock := target.with_name(target.name + ".lock"), "xb") as copy:
            shutil.copyfileobj(original, copy)
            copy.flush()
            # Git compares the index's time with its entries', to know which of them to distrust.
            os.utime(copy.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))
    os.replace(lock, target)
