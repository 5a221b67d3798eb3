"""Where lanes work, and the record of what their files have been."""

import asyncio
import hashlib
import os
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

from attractor.engine.run import Run
from attractor.journal.lanes import Lane
from attractor.journal.records import Claimed, RunCreated, Snapshotted
from attractor.workspace import confinement
from attractor.workspace.confinement import Confinement
from attractor.workspace.git import GitError, changed_files, in_repository, repository_root
from attractor.workspace.local import Workspace, WorkspaceError
from attractor.workspace.secrets import Secrets
from attractor.workspace.snapshots import REFS, Snapshot, Snapshots
from attractor.workspace.worktrees import Worktree, environment_in


class Place:
    """One folder that one or more lanes work in."""

    def __init__(self, workspace: Workspace, snapshots: Snapshots | None) -> None:
        self.workspace = workspace
        self.snapshots = snapshots
        self.uses_seen = 0
        self.failure: GitError | None = None
        """Why the last snapshot failed, if it did."""
        self.pending: asyncio.Task[None] | None = None
        """The snapshot that is being taken. No file may change until it is done."""


class Places:
    def __init__(self, private: Path, created: RunCreated, confined: Confinement, keys: dict[str, str]) -> None:
        """`private` is a folder of the run's own, and `keys` are secrets that are not in the environment."""
        self.private = private
        self.scratch = private.with_name("artifacts")
        self.secrets = Secrets(os.environ, keys)
        self._created = created
        self._confined = confined
        self._keys = keys
        self._places: dict[str, Place] = {}

    def worktree(self, name: str) -> Worktree:
        return Worktree(self.private, self._created.id, name)

    def worktree_of(self, workdir: str) -> Worktree | None:
        folder, worktrees = Path(workdir), self.private / "worktrees"
        return self.worktree(folder.relative_to(worktrees).parts[0]) if folder.is_relative_to(worktrees) else None

    def at(self, workdir: str) -> Place:
        if workdir not in self._places:
            self._places[workdir] = self._open(workdir)
        return self._places[workdir]

    def _open(self, workdir: str) -> Place:
        folder, secrets, created = Path(workdir), self.secrets, self._created
        if worktree := self.worktree_of(workdir):
            root = repository_root(created.users_workdir) or folder
            secrets = Secrets(environment_in(worktree.path, root, os.environ), self._keys)
        workspace = confinement.open_workspace(folder, self.scratch, secrets, self._confined)
        return Place(workspace, self._keeper_of(worktree) if worktree else self._snapshots_in(workdir))

    def _keeper_of(self, worktree: Worktree) -> Snapshots:
        """One index has one keeper, though a child pipeline may work in a folder further down."""
        for place in self._places.values():
            if place.snapshots and place.snapshots.index == worktree.index:
                return place.snapshots
        return worktree.snapshots()

    def _snapshots_in(self, workdir: str) -> Snapshots | None:
        if not in_repository(folder := Path(workdir)):
            return None
        created = self._created
        name = "main" if workdir == created.workdir else f"folder-{hashlib.sha256(workdir.encode()).hexdigest()[:12]}"
        return Snapshots(folder, self.private / "indexes" / name, f"{REFS}/{created.id}/{name}")

    def snapshots_of(self, workdirs: Collection[str]) -> set[Snapshots]:
        """Of those of the folders that are in use."""
        return {place.snapshots for name, place in self._places.items() if place.snapshots and name in workdirs}

    def workspace(self, run: Run, lane: Lane) -> Workspace:
        """Outside git, branches share a folder, so each gets a view that keeps it off the others' files."""
        place = self.at(lane.workdir)
        if place.snapshots or all(each.opened.edge is None for each in lane.lineage()):
            return place.workspace
        view = place.workspace.subfolder(".")
        view.before_write = partial(_claim, run, lane)
        return view

    def may_have_changed(self, lane: Lane, kind: str) -> bool:
        place = self.at(lane.workdir)
        is_behind = place.uses_seen != place.workspace.uses or place.failure is not None
        return bool(place.snapshots) and (is_behind or kind in ("fork", "join", "child"))

    def begin_snapshot(self, run: Run, lane: Lane) -> None:
        """It is taken while the lane goes on, as far as the next thing that could change a file."""
        place = self.at(lane.workdir)
        if place.snapshots:
            place.uses_seen = place.workspace.uses
            step = lane.unsnapped_step or lane.step
            taking = partial(place.snapshots.take, f"After {lane.visit.name}" if lane.visit else "Before the run")
            place.pending = asyncio.ensure_future(_snapshot(run, lane, place, step, taking, place.pending))

    async def settled(self, lane: Lane) -> None:
        """Wait until the lane's files may be changed."""
        place = self.at(lane.workdir)
        while (pending := place.pending) and not pending.done():
            await asyncio.wait([pending])
        if pending:
            place.pending = None
            pending.result()

    async def snapshot(self, run: Run, lane: Lane) -> None:
        """Take one now. It raises if it fails, so that an older one is not taken for the present files."""
        self.begin_snapshot(run, lane)
        await self.settled(lane)
        if failure := self.at(lane.workdir).failure:
            raise failure

    async def changed_files(self, run: Run, lane: Lane) -> list[str]:
        """Since the run began. Outside git, none are known."""
        await self.settled(lane)
        if not (run.state.first and lane.tree):
            return []
        try:
            return await asyncio.to_thread(changed_files, Path(lane.workdir), run.state.first.tree, lane.tree)
        except GitError as error:
            run.warn(f"the changed files are not known: {error}")
            return []

    async def leave(self, folder: Path | None = None) -> None:
        """End what commands have left running, in that folder or everywhere."""
        names = [name for name in self._places if folder is None or Path(name).is_relative_to(folder)]
        left = [self._places.pop(name) for name in names]
        await asyncio.gather(*(place.workspace.close() for place in left), *filter(None, (p.pending for p in left)))


async def _snapshot(
    run: Run, lane: Lane, place: Place, step: int, take: Callable[[], Snapshot], earlier: "asyncio.Task[None] | None"
) -> None:
    await (earlier or run.journal.flush())
    try:
        taken = await asyncio.to_thread(take)
    except GitError as error:
        if place.failure is None:
            run.warn(f"a snapshot of the files failed: {error}")
        place.failure = error
        return
    place.failure = None
    if run.state.lanes.get(lane.id) is lane and (taken.tree != lane.tree or lane.unsnapped_step):
        run.record(Snapshotted(taken.tree, taken.commit, step, lane=lane.id))


def _claim(run: Run, lane: Lane, path: Path) -> None:
    owner = run.state.claims.get(str(path))
    if owner is lane:
        return
    if owner and run.state.lanes.get(owner.id) is owner and not owner.end and owner not in lane.lineage():
        raise WorkspaceError(
            f"{path} has been written by the branch {owner.id}, which is still at work; leave it alone"
        )
    run.record(Claimed(str(path), lane=lane.id))
