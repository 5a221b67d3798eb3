"""The state of a folder's files, kept as git commits through an index of its own."""

import os
import shutil
import threading
from pathlib import Path

from msgspec import Struct

from attractor.workspace.git import GitError, commit_of, git, repository_root

REFS = "refs/attractor"


class Snapshot(Struct, frozen=True):
    tree: str
    commit: str


class Snapshots:
    """Each snapshot is the child of the one before, so one ref keeps them all from being collected."""

    def __init__(self, folder: Path, index: Path, ref: str) -> None:
        self.folder = folder
        self.root = repository_root(folder) or folder
        self.index = index
        self.ref = ref
        self.unreadable: list[str] = []
        """The changed files that the last snapshot had to leave out."""
        self._last: Snapshot | None = None
        self._turn = threading.RLock()

    def take(self, message: str) -> Snapshot:
        """Blocks. If no file has changed, it gives the last snapshot again."""
        with self._turn:
            is_first = self._last is None
            last = self._last or self._begin()
            self._last = None  # Should this fail half way, the index is ahead of the last snapshot.
            if self._update_index() or is_first:
                tree = git(self.root, "write-tree", index=self.index)
                if last is None or tree != last.tree:
                    last = Snapshot(tree, commit_of(self.root, tree, message, *([last.commit] if last else [])))
                    git(self.root, "update-ref", self.ref, last.commit)
            assert last
            self._last = last
            return last

    def take_in_new_repositories(self) -> list[str]:
        """From now on, keep the files of the nested repositories that have no remote, like any others. Gives those."""
        with self._turn:
            others = git(self.root, "ls-files", "-z", "--others", "--exclude-standard", index=self.index).split("\0")
            begun = [path for path in others if path.endswith("/") and _has_no_remote(self.root / path)]
            for path in begun:
                # Git looks inside a folder once its index has a file there. The next snapshot drops this one.
                entry = f"100644,{git(self.root, 'hash-object', os.devnull)},{path}.attractor-absent"
                git(self.root, "update-index", "--add", "--cacheinfo", entry, index=self.index)
            return begun

    def move_to(self, tree: str, message: str) -> Snapshot:
        """Change the files from the last snapshot to the tree. Git refuses if one has been edited meanwhile."""
        with self._turn:
            assert self._last, "a snapshot comes first"
            git(self.root, "update-index", "-q", "--ignore-submodules", "--refresh", index=self.index, allowed=(0, 1))
            # A sparse checkout would keep a changed file outside its patterns off the disk.
            options = ("-m", "-u", "--no-recurse-submodules", "--no-sparse-checkout")
            git(self.root, "read-tree", *options, self._last.tree, tree, index=self.index)
            self._last = None
            return self.take(message)

    def _begin(self) -> Snapshot | None:
        """Pick up where a dead process left off, or else from the user's own index and HEAD."""
        self.index.with_name(self.index.name + ".lock").unlink(missing_ok=True)
        if not self.index.exists():
            # The user's index knows which files are unchanged, and which are tracked though ignored.
            theirs = self.root / git(self.root, "rev-parse", "--git-path", "index")
            self.index.parent.mkdir(parents=True, exist_ok=True)
            if theirs.exists():
                shutil.copy2(theirs, partial := self.index.with_name(self.index.name + ".partial"))
                self._match_the_disk(partial)
                os.replace(partial, self.index)
        for name in (self.ref, "HEAD"):
            if commit := git(self.root, "rev-parse", "-q", "--verify", f"{name}^{{commit}}", allowed=(0, 1)):
                if name != self.ref:
                    git(self.root, "update-ref", self.ref, commit)
                return Snapshot(git(self.root, "rev-parse", f"{commit}^{{tree}}"), commit)
        return None

    def _match_the_disk(self, index: Path) -> None:
        """Undo what would hide a file's edits, and settle the conflicts of a merge that the user is in."""
        entries = [
            entry.split(" ", 1) for entry in git(self.root, "ls-files", "-z", "-v", index=index).split("\0")[:-1]
        ]
        for options, paths in (
            (["--no-assume-unchanged"], [path for tag, path in entries if tag in "hs"]),
            (["--no-skip-worktree"], [path for tag, path in entries if tag in "Ss" and (self.root / path).exists()]),
            (["--add", "--remove", "--replace"], [path for tag, path in entries if tag in "Mm"]),
        ):
            if paths:
                git(self.root, "update-index", *options, "-z", "--stdin", index=index, stdin="\0".join(paths))

    def _update_index(self) -> bool:
        """Unlike `git add`, this runs nothing inside a nested repository, whose config a command may have written."""
        listing = ("ls-files", "-z", "--full-name", "--modified")
        listed = git(self.folder, *listing, "--others", "--exclude-standard", index=self.index)
        if self.folder != self.root:
            listed += git(self.root, *listing, index=self.index)
        paths = [path for path in dict.fromkeys(listed.split("\0")) if path and not path.endswith("/")]
        # Git refuses a path that leads through a link. The link replaces those when it is added.
        if links := {Path(path) for path in paths if (self.root / path).is_symlink()}:
            paths = [path for path in paths if links.isdisjoint(Path(path).parents)]
        for attempts_left in (2, 1, 0):
            usable = [path for path in paths if not _is_unreadable(self.root / path)]
            self.unreadable = sorted(set(paths).difference(usable))
            try:
                if usable:
                    # Deletions come first, for a folder that has become a file, or the reverse.
                    usable.sort(key=lambda path: (self.root / path).is_symlink() or (self.root / path).is_file())
                    update = ("update-index", "--add", "--remove", "--replace", "-z", "--stdin")
                    git(self.root, *update, index=self.index, stdin="\0".join(usable))
                break
            except GitError:
                if not attempts_left:  # A command of another lane may be writing these files.
                    raise
        return bool(paths)


def _has_no_remote(repository: Path) -> bool:
    return (config := repository / ".git/config").is_file() and b"[remote " not in config.read_bytes()


def _is_unreadable(path: Path) -> bool:
    return path.exists() and not path.is_symlink() and not os.access(path, os.R_OK)
