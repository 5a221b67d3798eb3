"""Listing, steering, cancelling and removing runs, from any process."""

import asyncio
import contextlib
import os
import shutil
import sys
import time
from collections.abc import Collection
from itertools import islice
from pathlib import Path
from typing import Self

from attractor.engine.isolation import uninterrupted
from attractor.errors import AttractorError
from attractor.journal.folder import RunFolder
from attractor.journal.inbox import Cancel, Letter, Steer
from attractor.journal.records import ENDINGS, RunCreated, RunStarted, RunStopped, Snapshotted, Status, Warned
from attractor.journal.state import RunState
from attractor.journal.store import Listing, StoreError
from attractor.journal.writer import Journal, read_state
from attractor.runs import travel
from attractor.runs.history import History, repository_folder
from attractor.runs.home import Home
from attractor.runs.locks import Busy
from attractor.runs.own_worktree import leave_branch
from attractor.runs.report import Report
from attractor.workspace.snapshots import Snapshots
from attractor.workspace.worktrees import Worktree, remove_all

_POLL_SECONDS = 0.05
_STEER_PATIENCE_SECONDS = 3


class Ended(AttractorError):
    """The run is over, and can take no more orders."""


class Manager:
    """Needs no provider, plug-in or workdir. A run is named by its id, the start of it, or `last`."""

    def __init__(self, home: Home | str | Path | None = None) -> None:
        self.home = home if isinstance(home, Home) else Home(home)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.home.close()

    def runs(
        self, *, statuses: Collection[Status] = (), waiting: bool = False, limit: int | None = None, offset: int = 0
    ) -> list[Listing]:
        """Newest first. With `waiting`, only those that are paused or have an open question."""
        end = None if limit is None else offset + limit
        stored = {*statuses, "running"} if "interrupted" in statuses else statuses
        most = sys.maxsize if end is None or "running" in stored else end
        found = map(self._truly, self.home.store.listings(statuses=stored, waiting=waiting, limit=most))
        return list(islice((run for run in found if not statuses or run.status in statuses), offset, end))

    def _truly(self, run: Listing) -> Listing:
        if run.status == "running" and not self.home.is_owned(run.id):
            run = self.home.store.listing(run.id) or run  # It may have stopped in good order since it was listed.
            if run.status == "running" and not self.home.is_owned(run.id):
                run.status = "interrupted"
        return run

    def report(self, name: str) -> Report:
        return self.home.report(name)

    def history(self, name: str) -> History:
        return History(self.home, name)

    async def steer(self, name: str, text: str) -> bool:
        """Leave a message for the run's agents. Says whether a live run has taken it; if not, it waits for one."""
        run = self.home.find(name)
        if not text.strip():
            raise AttractorError("the message is empty; say what the agent is to do")
        self._refuse_if_ended(run, "steer")
        try:
            self.home.store.post(run, letter := Steer(text))
        except UnicodeError as error:
            raise AttractorError("the message is not UTF-8 text") from error
        deadline = time.monotonic() + _STEER_PATIENCE_SECONDS
        while self._waits(run, letter) and self.home.is_owned(run) and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
        if not self._waits(run, letter):
            return True
        self._refuse_if_ended(run, "steer")
        return False

    async def cancel(self, name: str) -> Report:
        """End a run for good, and return once it has stopped."""
        home, run = self.home, self.home.find(name)
        self._refuse_if_ended(run, "cancel")
        home.store.post(run, Cancel())
        while True:
            if not home.is_owned(run):
                with contextlib.suppress(Busy), home.own(run):
                    await self._cancel_unowned(run)
                    return home.report(run)
            await asyncio.sleep(_POLL_SECONDS)

    async def _cancel_unowned(self, run: str) -> None:
        state = read_state(self.home.store, run)
        journal = Journal(self.home.store, state)
        for number, _ in self.home.store.letters(run):
            journal.consume(number)
        if state.status not in ENDINGS:
            files = state.stop.files_changed if state.stop else None
            journal.append(RunStarted(state.settings))  # So that the time for which it lay idle is not counted.
            try:
                await uninterrupted(self._retire_branches, state)
            except (AttractorError, OSError) as error:
                journal.append(Warned(f"its branches' worktrees stay until `attractor rm`: {error}"))
            try:
                branch = await uninterrupted(self._push_branch, state) if state.refs else self._leave_branch(journal)
            except (AttractorError, OSError) as error:
                journal.append(Warned(f"no branch could be left to review: {error}"))
                branch = ""
            journal.append(RunStopped("cancelled", "it was cancelled", files_changed=files, branch=branch))
        journal.commit()
        if state.status != "cancelled":
            raise Ended(f"the run {run} {state.status} before the cancel reached it")
        if (folder := self.home.folder(state)).parent.is_dir():
            with contextlib.suppress(OSError):  # The folder is only a view, and the run is cancelled without it.
                RunFolder(folder, state).write()

    def _retire_branches(self, state: RunState) -> None:
        private, run = self.home.private(state.created.id), state.created.id
        for folder in sorted((private / "worktrees").glob("*")):
            if (worktree := Worktree(private, run, folder.name)).is_ready and worktree.name != "main":
                (snapshots := Snapshots(folder, worktree.index, worktree.ref)).take("When it was cancelled")
                if not (snapshots.unreadable or state.created.remote):
                    worktree.retire(repository_folder(state.created))

    def _leave_branch(self, journal: Journal) -> str:
        """A run in a worktree of its own leaves its work for review, however it ends."""
        state = journal.state
        worktree = Worktree(self.home.private(state.created.id), state.created.id, "main")
        if not (state.created.origin and worktree.is_ready):
            return ""
        taken = Snapshots(Path(state.created.workdir), worktree.index, worktree.ref).take("When it was cancelled")
        journal.append(Snapshotted(taken.tree, taken.commit, state.main.visit.step if state.main.visit else 0))
        return leave_branch(state)

    def _push_branch(self, state: RunState) -> str:
        remote = state.created.remote
        assert remote
        mirror = travel.mirror(self.home.path, self.home.store, state.created.id, remote, *state.refs.values())
        return travel.push_branch(state, mirror)

    def _waits(self, run: str, letter: Letter) -> bool:
        return any(waiting == letter for _, waiting in self.home.store.letters(run))

    def _refuse_if_ended(self, run: str, verb: str) -> None:
        if (found := self.home.store.listing(run)) and found.status in ENDINGS:
            raise Ended(f"the run {run} has ended ({found.status}), so there is nothing to {verb}")

    def older_than(self, seconds: float, *, resumable: bool = False) -> list[str]:
        """The runs that ended at least so long ago. With `resumable`, also those paused or interrupted since then."""
        statuses: tuple[Status, ...] = (*ENDINGS, "pending", "paused", "interrupted") if resumable else ENDINGS
        cutoff = time.time() - seconds
        return [run.id for run in self.runs(statuses=statuses) if run.updated <= cutoff]

    def remove(self, name: str) -> str:
        """Remove all that Attractor keeps of a run that is not live, and give its id."""
        home, run = self.home, self.home.find(name)
        try:
            with home.own(run):
                try:
                    created = home.created(run)
                except StoreError:
                    created = None  # A damaged run must still be removable.
                self._remove_files(run, created)
                # The records go after what they point to, so that a removal that was cut short can be repeated.
                home.store.remove(run)
                home.remove_lock(run)
        except Busy as error:
            raise Busy(f"{error}; to stop it first: attractor cancel {run}") from error
        return run

    def _remove_files(self, run: str, created: RunCreated | None) -> None:
        private = self.home.private(run)
        if created and not created.remote:
            remove_all(repository_folder(created), run, private)
            if created.origin:
                self.home.remove_workdir_lock(created.workdir)
        logs = created and created.settings.logs_dir
        _remove_folder(private if logs and Path(logs).is_relative_to(private.parent.resolve()) else private.parent)


def _remove_folder(folder: Path) -> None:
    if not folder.exists():
        return
    try:
        shutil.rmtree(folder)
    except PermissionError:  # Some tools, such as Go's, make read-only folders.
        for parent, names, _ in os.walk(folder):
            for inner in (Path(parent, name) for name in names):
                if not inner.is_symlink():
                    inner.chmod(0o700)
        shutil.rmtree(folder)
