"""Dealings with a run's git host: pinning its commit, fetching it, and pushing the result."""

import fcntl
import hashlib
import os
import re
from pathlib import Path

from msgspec.structs import replace

from attractor.errors import AttractorError
from attractor.journal.records import Remote, RunCreated
from attractor.journal.state import RunState
from attractor.journal.store import Store
from attractor.runs.own_worktree import result_of
from attractor.runs.travel import parcels
from attractor.workspace.git import GitError, git, repository_root

LOOKUP_SECONDS = 30
TRANSFER_SECONDS = 1800
HEAD = "head"
"""The name, among a run's refs, of its checkout's HEAD."""


def remote_of(state: RunState) -> Remote:
    assert state.created.remote
    return state.created.remote


def checkout_in(private: Path) -> Path:
    return private / "checkout"


def send_off(created: RunCreated, remote: Remote, private: Path) -> None:
    """Point a new run at a repository."""
    clone = str(repository_root(Path(created.file).parent) or "")
    created.remote, created.workdir = replace(_pin(remote, created.id), clone=clone), str(checkout_in(private))


def _pin(remote: Remote, run: str) -> Remote:
    """Find the commit that a ref names now, so that every worker starts from the same one."""
    url, ref = remote.url, remote.ref
    if re.match(r"\w+://[^/@]*:[^/@]*@|https?://[^/]*@", url):
        raise AttractorError("the repository's URL holds a login, which would be stored; use a git credential helper")
    if not (url + ref).isprintable():
        raise AttractorError("the repository's URL and the ref must be printable text")
    url = os.path.abspath(url) if os.path.isdir(url) else url
    sought = (ref, f"{ref}^{{}}", _branch(run))
    lines = git(Path.cwd(), "ls-remote", "--", url, *sought, seconds=LOOKUP_SECONDS).splitlines()
    found = {name: commit for commit, name in map(str.split, lines)}
    if f"refs/heads/{_branch(run)}" in found:
        raise AttractorError(f"{url} has a branch {_branch(run)} already; choose another id for the run")
    names = (f"refs/heads/{ref}", f"refs/tags/{ref}^{{}}", f"refs/tags/{ref}", ref)
    commit = ref if re.fullmatch("[0-9a-f]{40}", ref) else next((found[name] for name in names if name in found), "")
    if not commit:
        raise AttractorError(f"{url} has no ref {ref!r}; give --ref a branch, a tag or a whole commit id")
    return replace(remote, url=url, commit=commit)


def gather(store: Store, run: str, remote: Remote, repository: Path, artifacts: Path | None = None) -> None:
    """Make a repository of the commit that the run began from, and all that it has shipped since."""
    repository.mkdir(parents=True, exist_ok=True)
    git(repository, "init", "--quiet")
    _fetch(repository, remote, remote.commit, f"refs/base/{remote.commit}")
    parcels.unpack(store.parcels(run), repository, artifacts)


def mirror(home: Path, store: Store, run: str, remote: Remote, *objects: str) -> Path:
    """A repository on this machine that has these objects of a run."""
    repository = home / "mirrors" / hashlib.sha256(remote.url.encode()).hexdigest()[:16]
    asked = "".join(f"{name}\n" for name in objects)
    repository.mkdir(parents=True, exist_ok=True)
    with (repository / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        git(repository, "init", "--quiet")
        if "missing" in git(repository, "cat-file", "--batch-check", stdin=asked):
            gather(store, run, remote, repository)
    return repository


def push_branch(state: RunState, repository: Path) -> str:
    """Push the run's last files to its own branch. Never by force, or a stalled worker could undo later work."""
    remote, branch = remote_of(state), _branch(state.created.id)
    commit = result_of(state, repository, state.refs.get(HEAD, remote.commit), state.refs.get("main", remote.commit))
    try:
        git(repository, "push", "--quiet", "--", remote.url, f"{commit}:refs/heads/{branch}", seconds=TRANSFER_SECONDS)
    except GitError:  # The last worker may have pushed the same files, and died before it could say so.
        if not git(repository, "ls-remote", "--", remote.url, f"refs/heads/{branch}", seconds=LOOKUP_SECONDS):
            raise
        _fetch(repository, remote, f"refs/heads/{branch}", pushed := f"refs/pushed/{state.created.id}")
        if git(repository, "diff-tree", "--name-only", pushed, commit):
            raise
    return branch


def _fetch(repository: Path, remote: Remote, theirs: str, ours: str) -> None:
    git(repository, "fetch", "--quiet", "--no-tags", "--", remote.url, f"+{theirs}:{ours}", seconds=TRANSFER_SECONDS)


def _branch(run: str) -> str:
    return f"attractor/{run}"
