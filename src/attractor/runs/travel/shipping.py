"""Every commit of a fleet run's journal that could follow a change of files also carries the files.

New git objects and artifacts go to the store as parcels, and a `Shipped` record says where the run's refs then stood.
"""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from stat import S_ISREG

from attractor.engine.run import Run
from attractor.engine.verdicts import file_version
from attractor.journal import records
from attractor.journal.lanes import Lane
from attractor.journal.records import Noted, Record, Shipped
from attractor.journal.state import RunState
from attractor.journal.store import Store, StoreError
from attractor.llm.transcript import ToolFinished
from attractor.runs.travel import parcels
from attractor.runs.travel.parcels import Parcel
from attractor.runs.travel.remote import HEAD, checkout_in, remote_of
from attractor.workspace.git import GitError, git
from attractor.workspace.snapshots import REFS

MOST_ARTIFACT_BYTES = 16 * 1024 * 1024
WRITTEN = "written"
"""Noted in place of the version of a `status.json`, once the stage has written one."""
_AFTER_WORK = (records.StageFinished, records.Snapshotted, records.LaneOpened, Noted)


class Unshipped(StoreError):
    """The files could not be saved, so the records that tell of them were not. Another try would fare no better."""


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
            # A worker that has lost the run must not go on to pause it.
            self._run.journal.store.check(self._state.created.id, self._run.journal.committed)
            raise Unshipped(f"the run's files could not be saved: {error}") from error

    def _ship(self, workdirs: set[str]) -> None:
        state, repository = self._state, checkout_in(self._places.private)
        if not all(map(self._places.worktree_of, workdirs)):  # A child may work in a folder further down.
            self._places.at(state.main.workdir)
            workdirs.add(state.main.workdir)
        for snapshots in self._places.snapshots_of(workdirs):
            snapshots.take("In the middle of a stage")
        for lane, noted, now in status_files(state):
            if lane.workdir in workdirs and noted not in (now, WRITTEN):
                self._run.record(Noted("status_file", WRITTEN, lane=lane.id))
        prefix = f"{REFS}/{state.created.id}/"
        listed = git(repository, "for-each-ref", "--format=%(refname) %(objectname)", prefix).splitlines()
        refs = {name.removeprefix(prefix): commit for name, commit in map(str.split, listed)}
        refs[HEAD] = git(repository, "rev-parse", "HEAD")
        packs: list[Parcel] = []
        if moved := {name: commit for name, commit in refs.items() if state.refs.get(name) != commit}:
            known = (remote_of(state).commit, *state.refs.values())
            packs = parcels.of_commits(repository, moved.values(), known, self._places.private)
        journal = self._run.journal
        journal.store.send(state.created.id, journal.committed, [*packs, *self._new_artifacts()])
        if moved:
            self._run.record(Shipped(moved))

    def _new_artifacts(self) -> Iterator[Parcel]:
        before, self._artifacts = self._artifacts, self._stamps()
        for name in before.keys() - self._artifacts.keys():
            yield parcels.of_deletion(name)
        for name, _ in self._artifacts.items() - before.items():
            with contextlib.suppress(FileNotFoundError):  # Another lane's command may be at work.
                yield parcels.of_artifact(self._places.scratch, name)

    def _stamps(self) -> dict[Path, tuple[int, int]]:
        stamps, scratch = dict[Path, tuple[int, int]](), self._places.scratch
        for file in (Path(folder, name) for folder, _, names in os.walk(scratch) for name in names):
            with contextlib.suppress(FileNotFoundError):
                if S_ISREG((facts := file.lstat()).st_mode) and facts.st_size <= MOST_ARTIFACT_BYTES:
                    stamps[file.relative_to(scratch)] = facts.st_size, facts.st_mtime_ns
        return stamps


def status_files(state: RunState) -> Iterator[tuple[Lane, object, object]]:
    """For each LLM stage at work: the version of the workdir's `status.json` that it noted, and the present one."""
    for lane in state.lanes.values():
        if (visit := lane.visit) and visit.outcome is None and "status_file" in visit.notes:
            yield lane, visit.notes["status_file"], file_version(Path(lane.workdir, "status.json"))


def inherit(store: Store, old: str, new: str, files: str) -> Shipped:
    """Give a fork the files of a moment of the run that it comes from."""
    for parcel in store.parcels(old):
        store.send(new, 0, [parcel])
    return Shipped({"main": files})
