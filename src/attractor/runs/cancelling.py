"""Cancelling a run that no process has. It needs no provider or plug-in, as taking the run would."""

import contextlib
from pathlib import Path

from attractor.engine.isolation import uninterrupted
from attractor.errors import AttractorError
from attractor.journal.folder import RunFolder
from attractor.journal.records import ENDINGS, RunCreated, RunStarted, RunStopped, Snapshotted, Status, Warned
from attractor.journal.state import RunState
from attractor.journal.writer import Journal, read_state
from attractor.runs.home import Home
from attractor.runs.own_worktree import leave_branch
from attractor.runs.travel.remote import mirror, push_branch, remote_of
from attractor.workspace.worktrees import Worktree

_LAST_SNAPSHOT = "When it was cancelled"


async def cancel_idle(home: Home, run: str) -> Status:
    """For the holder of the run's lock. Gives its status, which is another if it had ended already."""
    journal = Journal(home.store, state := read_state(home.store, run))
    for number, _ in home.store.letters(run):
        journal.consume(number)
    if state.status not in ENDINGS:
        await _end(home, journal)
    journal.commit()
    if state.status == "cancelled" and (folder := home.folder(state)).parent.is_dir():
        with contextlib.suppress(OSError):  # The folder is only a view, and the run is cancelled without it.
            RunFolder(folder, state).write()
    return state.status


async def _end(home: Home, journal: Journal) -> None:
    state = journal.state
    private, files = home.private(state.created.id), state.stop.files_changed if state.stop else None
    journal.append(RunStarted(state.settings))  # So that the time for which it lay idle is not counted.
    try:
        await uninterrupted(_retire_branches, state.created, private)
    except (AttractorError, OSError) as error:
        journal.append(Warned(f"its branches' worktrees stay until `attractor rm`: {error}"))
    try:
        branch = await uninterrupted(_push_from_mirror, home, state) if state.refs else _leave_work(journal, private)
    except (AttractorError, OSError) as error:
        journal.append(Warned(f"no branch could be left to review: {error}"))
        branch = ""
    journal.append(RunStopped("cancelled", "it was cancelled", files_changed=files, branch=branch))


def _retire_branches(created: RunCreated, private: Path) -> None:
    for folder in sorted((private / "worktrees").glob("*")):
        worktree = Worktree(private, created.id, folder.name)
        if worktree.is_ready and worktree.name != "main":
            snapshots = worktree.snapshots()
            snapshots.take(_LAST_SNAPSHOT)
            if not (snapshots.unreadable or created.remote):
                worktree.retire(created.users_workdir)


def _leave_work(journal: Journal, private: Path) -> str:
    """A run in a worktree of its own leaves its work for review, however it ends."""
    state = journal.state
    worktree = Worktree(private, state.created.id, "main")
    if not (state.created.origin and worktree.is_ready):
        return ""
    (snapshots := worktree.snapshots()).take(_LAST_SNAPSHOT)
    snapshots.take_in_new_repositories()
    taken = snapshots.take(_LAST_SNAPSHOT)
    journal.append(Snapshotted(taken.tree, taken.commit, state.main.step))
    return leave_branch(state)


def _push_from_mirror(home: Home, state: RunState) -> str:
    return push_branch(state, mirror(home.path, home.store, state.created.id, remote_of(state), *state.refs.values()))
