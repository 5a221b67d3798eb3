"""Bringing a fleet's run to this machine."""

import asyncio
import shutil
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from attractor.agent.truncation import shorten
from attractor.engine.isolation import uninterrupted
from attractor.engine.run import Run, Services
from attractor.errors import AttractorError
from attractor.journal import records
from attractor.journal.inbox import Cancel
from attractor.journal.records import Arrived, Noted
from attractor.journal.state import RunState
from attractor.journal.store import Store
from attractor.journal.writer import Journal
from attractor.runs.travel.remote import HEAD, checkout_in, gather, remote_of
from attractor.runs.travel.shipping import WRITTEN, Shipper, status_files
from attractor.workspace.git import git
from attractor.workspace.snapshots import REFS

MOST_VAIN_TAKES = 5
SETUP_SECONDS = 3600
_PROGRESS = (records.StageFinished, records.CallSettled, records.RunQueued, records.RunStopped)


async def host(journal: Journal, private: Path, services: Callable[[], Services]) -> Run:
    """Make the run ready to go on here, and to ship its files. Its services can be chosen only once it has arrived."""
    is_fresh = await _arrive(journal, private)
    run = Run(journal, services())
    if is_fresh:
        await _settle_in(run)
    journal.before_commit = Shipper(run)
    return run


async def _arrive(journal: Journal, private: Path) -> bool:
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
    repository, run, remote = checkout_in(private), state.created.id, remote_of(state)
    gather(store, run, remote, repository, artifacts=private.with_name("artifacts"))
    refs = "".join(f"update {REFS}/{run}/{name} {commit}\n" for name, commit in state.refs.items())
    git(repository, "update-ref", "--stdin", stdin=refs)
    git(repository, "update-ref", "--no-deref", "HEAD", state.refs.get(HEAD, remote.commit))
    git(repository, "read-tree", "--reset", "-u", state.refs.get("main", "HEAD"))
    git(repository, "reset", "--quiet")


async def _settle_in(run: Run) -> None:
    """On a fresh checkout: run the set-up command, and make the worktrees of the branches that are under way."""
    state, places = run.state, run.services.places
    try:
        is_set_up = await _set_up(run)
    except BaseException:
        await places.leave()
        raise
    await uninterrupted(_restore, run)
    # An earlier stage's verdict must not pass for this one's because its file is a new copy.
    copies = [(lane, now) for lane, noted, now in status_files(state) if noted not in (now, WRITTEN)]
    if copies:
        run.record(records.RunStarted(state.settings))  # So that the set-up's time is not counted.
        run.journal.extend(Noted("status_file", now, lane=lane.id) for lane, now in copies)
    if is_set_up:
        run.journal.commit()
        (places.private / "arrival").write_text(_arrival(state))


async def _set_up(run: Run) -> bool:
    """Says whether it got to the end, which it does unless the run is cancelled."""
    state, store = run.state, run.journal.store
    if not (command := remote_of(state).setup):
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
