"""Where lanes work, and the record of what their files have been."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from attractor.engine.run import Run
from attractor.journal.lanes import Lane
from attractor.journal.records import Snapshotted
from attractor.workspace.git import GitError, Snapshots, changed_files, in_repository
from attractor.workspace.local import Workspace


class Places:
    def __init__(self, private: Path, open_workspace: Callable[[Path, Path], Workspace]) -> None:
        """`private` is a folder of the run's own. `open_workspace` is given a workdir and the scratch folder."""
        self.private = private
        self.scratch = private.with_name("artifacts")
        self._open = open_workspace
        self._workspaces: dict[str, Workspace] = {}
        self._snapshots: dict[str, Snapshots | None] = {}
        self._uses_seen: dict[str, int] = {}

    def workspace(self, lane: Lane) -> Workspace:
        if lane.workdir not in self._workspaces:
            self._workspaces[lane.workdir] = self._open(Path(lane.workdir), self.scratch)
        return self._workspaces[lane.workdir]

    def may_have_changed(self, lane: Lane) -> bool:
        return self._uses_seen.get(lane.workdir) != self.workspace(lane).uses

    async def snapshot(self, run: Run, lane: Lane) -> None:
        folder = Path(lane.workdir)
        self._uses_seen[lane.workdir] = self.workspace(lane).uses
        if lane.workdir not in self._snapshots:
            index = self.private / f"index-{len(self._snapshots)}"
            self._snapshots[lane.workdir] = Snapshots(folder, index) if in_repository(folder) else None
        try:
            if (snapshots := self._snapshots[lane.workdir]) and (tree := await snapshots.take()) != lane.tree:
                run.record(Snapshotted(tree, lane=lane.id))
        except GitError as error:
            run.warn(f"a snapshot of the files failed: {error}")

    async def changed_files(self, run: Run, lane: Lane) -> list[str]:
        """Since the run began. Outside git, none are known."""
        if not (run.state.first_tree and lane.tree):
            return []
        try:
            return await asyncio.to_thread(changed_files, Path(lane.workdir), run.state.first_tree, lane.tree)
        except GitError as error:
            run.warn(f"the changed files are not known: {error}")
            return []

    async def close(self) -> None:
        for workspace in self._workspaces.values():
            await workspace.close()
