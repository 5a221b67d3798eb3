"""A run whose files come from a git URL, and go with it from worker to worker.

Every commit of its journal that could follow a change of files also carries the files: new git objects and artifacts
go to the store as parcels, and a `Shipped` record says where the run's refs then stood.
"""

import asyncio
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from attractor.agent.truncation import shorten
from attractor.engine.run import Run
from attractor.errors import AttractorError
from attractor.journal import records
from attractor.journal.records import Arrived, Record, Remote, RunCreated, Shipped
from attractor.journal.state import RunState
from attractor.journal.store import Store, StoreError
from attractor.journal.writer import Journal
from attractor.llm.transcript import ToolFinished
from attractor.runs.own_worktree import result_of
from attractor.workspace.git import GitError, git
from attractor.workspace.snapshots import REFS

MOST_ARTIFACT_BYTES = 16 * 1024 * 1024
SETUP_SECONDS = 3600

_PACK = ""
"""The name of a parcel of git objects. Any other is an artifact's path."""
_HEAD = "head"
_AFTER_WORK = (records.StageFinished, records.Snapshotted, records.LaneOpened, records.Noted)


def _checkout_in(private: Path) -> Path:
    return private / "checkout"


def _pin(remote: Remote, run: str) -> Remote:
    """Find the commit that a ref names now, so that every worker starts from the same one."""
    url, ref = remote.url, remote.ref
    if re.match(r"\w+://[^/@]*:[^/@]*@|https?://[^/]*@", url):
        raise AttractorError("the repository's URL holds a login, which would be stored; use a git credential helper")
    url = os.path.abspath(url) if os.path.isdir(url) else url
    lines = git(Path.cwd(), "ls-remote", "--", url, ref, f"{ref}^{{}}", _branch(run)).splitlines()
    found = {name: commit for commit, name in map(str.split, lines)}
    if f"refs/heads/{_branch(run)}" in found:
        raise AttractorError(f"{url} has a branch {_branch(run)} already; choose another id for the run")
    names = (f"refs/heads/{ref}", f"refs/tags/{ref}^{{}}", f"refs/tags/{ref}", ref)
    commit = ref if re.fullmatch("[0-9a-f]{40}", ref) else next((found[name] for name in names if name in found), "")
    if not commit:
        raise AttractorError(f"{url} has no ref {ref!r}; give --ref a branch, a tag or a whole commit id")
    return Remote(url, ref, remote.setup, commit)


def send_off(created: RunCreated, remote: Remote, private: Path) -> None:
    """Point a new run at a repository."""
    created.remote, created.workdir = _pin(remote, created.id), str(_checkout_in(private))


def inherit(store: Store, old: str, new: str, files: str) -> Shipped:
    """Give a fork the files of a moment of the run that it comes from."""
    for parcel in store.parcels(old):
        store.send(new, [parcel])
    return Shipped({"main": files})


async def arrive(journal: Journal, private: Path) -> bool:
    """Check the run's files out here, unless nobody has had the run since this folder did. Says whether it did so."""
    state, mark = journal.state, private / "arrival"
    if mark.exists() and mark.read_text() == str(state.arrived_at):
        return False
    journal.append(Arrived(str(private.parent)))
    journal.commit()
    await asyncio.to_thread(_check_out, journal.store, state, private)
    return True


def _check_out(store: Store, state: RunState, private: Path) -> None:
    shutil.rmtree(private, ignore_errors=True)
    repository, run, remote = _checkout_in(private), state.created.id, _remote(state)
    _gather(store, run, remote, repository, artifacts=private.with_name("artifacts"))
    refs = "".join(f"update {REFS}/{run}/{name} {commit}\n" for name, commit in state.refs.items())
    git(repository, "update-ref", "--stdin", stdin=refs)
    git(repository, "update-ref", "--no-deref", "HEAD", state.refs.get(_HEAD, remote.commit))
    git(repository, "read-tree", "--reset", "-u", state.refs.get("main", "HEAD"))
    git(repository, "reset", "--quiet")


async def settle_in(run: Run) -> None:
    """On a fresh checkout: run the set-up command, and make the worktrees of the branches that are under way."""
    state, places = run.state, run.services.places
    if setup := _remote(state).setup:
        result = await places.at(state.main.workdir).workspace.run(setup, timeout=SETUP_SECONDS)
        if result.exit_code != 0:
            raise AttractorError(f"the set-up command failed:\n{shorten(result.output, 2000)}")
    await asyncio.to_thread(_make_worktrees, run)
    (places.private / "arrival").write_text(str(state.arrived_at))


def _make_worktrees(run: Run) -> None:
    places = run.services.places
    source = places.at(run.state.main.workdir).snapshots
    assert source
    for lane in run.state.lanes.values():
        if lane.opened.base and (worktree := places.worktree_of(lane.workdir)):
            source.take("On arrival")
            worktree.create(source, run.state.refs[worktree.name])
            Path(lane.workdir).mkdir(parents=True, exist_ok=True)


class Shipper:
    """Is shown a journal's records before each commit."""

    def __init__(self, run: Run) -> None:
        self._run, self._state, self._places = run, run.state, run.services.places
        self._artifacts = self._stamps()

    def __call__(self, pending: Sequence[Record]) -> None:
        lanes = {record.lane for record in pending if isinstance(record, _AFTER_WORK)}
        lanes |= {r.lane for r in pending if isinstance(r, records.Turn) and isinstance(r.entry, ToolFinished)}
        try:
            if lanes:
                self._ship({lane.workdir for name in lanes if (lane := self._state.lanes.get(name))})
        except (GitError, OSError) as error:
            raise StoreError(f"the run's files could not be saved: {error}") from error

    def _ship(self, workdirs: set[str]) -> None:
        state, repository = self._state, _checkout_in(self._places.private)
        for snapshots in self._places.snapshots_of(workdirs):
            snapshots.take("In the middle of a stage")
        prefix = f"{REFS}/{state.created.id}/"
        listed = git(repository, "for-each-ref", "--format=%(refname) %(objectname)", prefix).splitlines()
        refs = {name.removeprefix(prefix): commit for name, commit in map(str.split, listed)}
        refs[_HEAD] = git(repository, "rev-parse", "HEAD")
        parcels = list[tuple[str, bytes]]()
        if moved := {name: commit for name, commit in refs.items() if state.refs.get(name) != commit}:
            wanted = [*moved.values(), *(f"^{known}" for known in (_remote(state).commit, *state.refs.values()))]
            with tempfile.TemporaryDirectory(dir=self._places.private) as folder:
                options = ("--quiet", "--revs", "--non-empty", "--max-pack-size=64m", f"{folder}/new")
                git(repository, "pack-objects", *options, stdin="\n".join(wanted) + "\n")
                parcels += [(_PACK, pack.read_bytes()) for pack in Path(folder).glob("*.pack")]
        before, self._artifacts = self._artifacts, self._stamps()
        for file, _ in self._artifacts.items() - before.items():
            parcels.append((os.fsencode(file.relative_to(self._places.scratch)).hex(), file.read_bytes()))
        self._run.journal.store.send(state.created.id, parcels)
        if moved:
            self._run.record(Shipped(moved))

    def _stamps(self) -> dict[Path, tuple[int, int]]:
        files = (path for path in self._places.scratch.rglob("*") if path.is_file() and not path.is_symlink())
        facts = ((file, file.stat()) for file in files)
        return {file: (s.st_size, s.st_mtime_ns) for file, s in facts if s.st_size <= MOST_ARTIFACT_BYTES}


def _gather(store: Store, run: str, remote: Remote, repository: Path, artifacts: Path | None = None) -> None:
    repository.mkdir(parents=True, exist_ok=True)
    git(repository, "init", "--quiet")
    git(repository, "fetch", "--quiet", "--no-tags", "--", remote.url, f"{remote.commit}:refs/base/{remote.commit}")
    for name, body in store.parcels(run):
        if name == _PACK:
            git(repository, "unpack-objects", "-q", stdin=os.fsdecode(body))
        elif artifacts:
            (file := artifacts / os.fsdecode(bytes.fromhex(name))).parent.mkdir(parents=True, exist_ok=True)
            file.unlink(missing_ok=True)
            file.write_bytes(body)


def mirror(home: Path, store: Store, run: str, remote: Remote, *objects: str) -> Path:
    """A repository on this machine that has these objects of a run."""
    repository = home / "mirrors" / hashlib.sha256(remote.url.encode()).hexdigest()[:16]
    asked = "".join(f"{name}\n" for name in objects)
    if not (repository / ".git").exists() or "missing" in git(repository, "cat-file", "--batch-check", stdin=asked):
        _gather(store, run, remote, repository)
    return repository


def push_branch(state: RunState, repository: Path) -> str:
    """Push the run's last files to its own branch, which no other had when the run began."""
    remote, branch = _remote(state), _branch(state.created.id)
    commit = result_of(state, repository, state.refs.get(_HEAD, remote.commit), state.refs.get("main", remote.commit))
    git(repository, "push", "--quiet", "--force", "--", remote.url, f"{commit}:refs/heads/{branch}")
    return branch


def _branch(run: str) -> str:
    return f"attractor/{run}"


def _remote(state: RunState) -> Remote:
    assert state.created.remote
    return state.created.remote
