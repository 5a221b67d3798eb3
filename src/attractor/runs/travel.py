"""A run whose files come from a git URL, and go with it from worker to worker.

Every commit of its journal that could follow a change of files also carries the files: new git objects and artifacts
go to the store as parcels, and a `Shipped` record says where the run's refs then stood.
"""

import asyncio
import contextlib
import fcntl
import hashlib
import os
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from stat import S_ISREG

from msgspec.structs import replace

from attractor.agent.truncation import shorten
from attractor.engine.isolation import uninterrupted
from attractor.engine.run import Run
from attractor.engine.verdicts import file_version
from attractor.errors import AttractorError
from attractor.journal import records
from attractor.journal.inbox import Cancel
from attractor.journal.lanes import Lane
from attractor.journal.records import Arrived, Noted, Record, Remote, RunCreated, Shipped
from attractor.journal.state import RunState
from attractor.journal.store import Store, StoreError
from attractor.journal.writer import Journal
from attractor.llm.transcript import ToolFinished
from attractor.runs.own_worktree import result_of
from attractor.workspace.git import GitError, git, repository_root
from attractor.workspace.snapshots import REFS

MOST_ARTIFACT_BYTES = 16 * 1024 * 1024
MOST_VAIN_TAKES = 5
SETUP_SECONDS = 3600
LOOKUP_SECONDS = 30
TRANSFER_SECONDS = 1800

_PACK = ""
"""The name of a parcel of git objects. Any other is an artifact's path, in hex."""
_GONE = "-"
"""Comes before the path of an artifact that was deleted."""
_WRITTEN = "written"
_HEAD = "head"
_AFTER_WORK = (records.StageFinished, records.Snapshotted, records.LaneOpened, Noted)
_PROGRESS = (records.StageFinished, records.CallSettled, records.RunQueued, records.RunStopped)


class Unshipped(StoreError):
    """The files could not be saved, so the records that tell of them were not. Another try would fare no better."""


def _checkout_in(private: Path) -> Path:
    return private / "checkout"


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


def send_off(created: RunCreated, remote: Remote, private: Path) -> None:
    """Point a new run at a repository."""
    clone = str(repository_root(Path(created.file).parent) or "")
    created.remote, created.workdir = replace(_pin(remote, created.id), clone=clone), str(_checkout_in(private))


def inherit(store: Store, old: str, new: str, files: str) -> Shipped:
    """Give a fork the files of a moment of the run that it comes from."""
    for parcel in store.parcels(old):
        store.send(new, 0, [parcel])
    return Shipped({"main": files})


async def arrive(journal: Journal, private: Path) -> bool:
    """Check the run's files out here, unless nobody has had the run since this folder did. Says whether it did so."""
    state, mark = journal.state, private / "arrival"
    _refuse_a_crash_loop(journal)
    if mark.exists() and mark.read_text() == _arrival(state):
        return False
    journal.append(Arrived(str(private.parent)))
    journal.commit()
    await uninterrupted(_check_out, journal.store, state, private)
    return True


def _arrival(state: RunState) -> str:
    """With the run's birth, since the id of one that was removed can be used again."""
    return f"{state.created.at} {state.arrived_at}"


def _refuse_a_crash_loop(journal: Journal) -> None:
    """A command that kills its worker would otherwise kill each worker of the fleet in turn."""
    since, state = Counter[type](), journal.state
    for record in journal.store.records(state.created.id, max(state.length - 100, 0)):
        since[type(record)] += 1
        if isinstance(record, _PROGRESS):
            since.clear()
    if max(since[Arrived], since[records.RunStarted]) >= MOST_VAIN_TAKES:
        raise AttractorError(f"{MOST_VAIN_TAKES} workers in turn were lost at the same step; see their logs and memory")


def _check_out(store: Store, state: RunState, private: Path) -> None:
    shutil.rmtree(private.parent, ignore_errors=True)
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
    try:
        is_set_up = await _set_up(run)
    except BaseException:
        await places.leave()
        raise
    await uninterrupted(_restore, run)
    # An earlier stage's verdict must not pass for this one's because its file is a new copy.
    copies = [(lane, now) for lane, noted, now in _status_files(state) if noted not in (now, _WRITTEN)]
    if copies:
        run.record(records.RunStarted(state.settings))  # So that the set-up's time is not counted.
        run.journal.extend(Noted("status_file", now, lane=lane.id) for lane, now in copies)
    if is_set_up:
        run.journal.commit()
        (places.private / "arrival").write_text(_arrival(state))


async def _set_up(run: Run) -> bool:
    """Says whether it got to the end, which it does unless the run is cancelled."""
    state, store = run.state, run.journal.store
    if not (command := _remote(state).setup):
        return True
    await run.journal.flush()
    workspace = run.services.places.at(state.main.workdir).workspace
    running = asyncio.ensure_future(workspace.run(command, timeout=SETUP_SECONDS))
    try:
        while not (await asyncio.wait([running], timeout=store.poll_seconds))[0]:
            if any(isinstance(letter, Cancel) for _, letter in store.letters(state.created.id)):
                return False
    finally:
        running.cancel()
        await asyncio.wait([running])
    if (result := running.result()).exit_code != 0:
        raise AttractorError(f"the set-up command failed:\n{shorten(result.output, 2000)}")
    return True


def _restore(run: Run) -> None:
    state, places = run.state, run.services.places
    source = places.at(state.main.workdir).snapshots
    assert source
    if files := state.refs.get("main"):  # The set-up command must not write over the run's work.
        source.take("After the set-up")
        source.move_to(files, "On arrival")
    for lane in state.lanes.values():
        if lane.opened.base and (worktree := places.worktree_of(lane.workdir)):
            worktree.create(source, state.refs[worktree.name])
        Path(lane.workdir).mkdir(parents=True, exist_ok=True)  # Git does not keep an empty folder.


def _status_files(state: RunState) -> Iterator[tuple[Lane, object, object]]:
    """For each LLM stage at work: the version of the workdir's `status.json` that it noted, and the present one."""
    for lane in state.lanes.values():
        if (visit := lane.visit) and visit.outcome is None and "status_file" in visit.notes:
            yield lane, visit.notes["status_file"], file_version(Path(lane.workdir, "status.json"))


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
            raise Unshipped(f"the run's files could not be saved: {error}") from error

    def _ship(self, workdirs: set[str]) -> None:
        state, repository = self._state, _checkout_in(self._places.private)
        if not all(map(self._places.worktree_of, workdirs)):  # A child may work in a folder further down.
            self._places.at(state.main.workdir)
            workdirs.add(state.main.workdir)
        for snapshots in self._places.snapshots_of(workdirs):
            snapshots.take("In the middle of a stage")
        for lane, noted, now in _status_files(state):
            if lane.workdir in workdirs and noted not in (now, _WRITTEN):
                self._run.record(Noted("status_file", _WRITTEN, lane=lane.id))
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
        journal = self._run.journal
        journal.store.send(state.created.id, journal.committed, [*parcels, *self._new_artifacts()])
        if moved:
            self._run.record(Shipped(moved))

    def _new_artifacts(self) -> Iterator[tuple[str, bytes]]:
        before, self._artifacts = self._artifacts, self._stamps()
        for name in before.keys() - self._artifacts.keys():
            yield _GONE + os.fsencode(name).hex(), b""
        for name, _ in self._artifacts.items() - before.items():
            with contextlib.suppress(FileNotFoundError):  # Another lane's command may be at work.
                yield os.fsencode(name).hex(), (self._places.scratch / name).read_bytes()

    def _stamps(self) -> dict[Path, tuple[int, int]]:
        stamps, scratch = dict[Path, tuple[int, int]](), self._places.scratch
        for file in (Path(folder, name) for folder, _, names in os.walk(scratch) for name in names):
            with contextlib.suppress(FileNotFoundError):
                if S_ISREG((facts := file.lstat()).st_mode) and facts.st_size <= MOST_ARTIFACT_BYTES:
                    stamps[file.relative_to(scratch)] = facts.st_size, facts.st_mtime_ns
        return stamps


def _fetch(repository: Path, remote: Remote, theirs: str, ours: str) -> None:
    git(repository, "fetch", "--quiet", "--no-tags", "--", remote.url, f"+{theirs}:{ours}", seconds=TRANSFER_SECONDS)


def _gather(store: Store, run: str, remote: Remote, repository: Path, artifacts: Path | None = None) -> None:
    repository.mkdir(parents=True, exist_ok=True)
    git(repository, "init", "--quiet")
    _fetch(repository, remote, remote.commit, f"refs/base/{remote.commit}")
    for name, body in store.parcels(run):
        if name == _PACK:
            git(repository, "unpack-objects", "-q", stdin=os.fsdecode(body))
        elif artifacts:
            file = artifacts / os.fsdecode(bytes.fromhex(name.removeprefix(_GONE)))
            shutil.rmtree(file) if file.is_dir() else file.unlink(missing_ok=True)
            if not name.startswith(_GONE):
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(body)


def mirror(home: Path, store: Store, run: str, remote: Remote, *objects: str) -> Path:
    """A repository on this machine that has these objects of a run."""
    repository = home / "mirrors" / hashlib.sha256(remote.url.encode()).hexdigest()[:16]
    asked = "".join(f"{name}\n" for name in objects)
    repository.mkdir(parents=True, exist_ok=True)
    with (repository / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        git(repository, "init", "--quiet")
        if "missing" in git(repository, "cat-file", "--batch-check", stdin=asked):
            _gather(store, run, remote, repository)
    return repository


def push_branch(state: RunState, repository: Path) -> str:
    """Push the run's last files to its own branch. Never by force, or a stalled worker could undo later work."""
    remote, branch = _remote(state), _branch(state.created.id)
    commit = result_of(state, repository, state.refs.get(_HEAD, remote.commit), state.refs.get("main", remote.commit))
    try:
        git(repository, "push", "--quiet", "--", remote.url, f"{commit}:refs/heads/{branch}", seconds=TRANSFER_SECONDS)
    except GitError:  # The last worker may have pushed the same files, and died before it could say so.
        if not git(repository, "ls-remote", "--", remote.url, f"refs/heads/{branch}", seconds=LOOKUP_SECONDS):
            raise
        _fetch(repository, remote, f"refs/heads/{branch}", pushed := f"refs/pushed/{state.created.id}")
        if git(repository, "diff-tree", "--name-only", pushed, commit):
            raise
    return branch


def _branch(run: str) -> str:
    return f"attractor/{run}"


def _remote(state: RunState) -> Remote:
    assert state.created.remote
    return state.created.remote
