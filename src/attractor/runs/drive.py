"""Takes an owned run as far as it will go, and records how it stopped."""

import asyncio
import contextlib
from collections.abc import Iterator
from pathlib import Path

from attractor.engine import isolation, mail
from attractor.engine.run import Handover, Pause, Run, Unanswered
from attractor.engine.walker import walk
from attractor.errors import AttractorError
from attractor.journal.folder import RunFolder
from attractor.journal.records import ENDINGS, RunStarted, RunStopped, Settings
from attractor.journal.store import StoreError
from attractor.runs import own_worktree
from attractor.runs.travel.remote import push_branch
from attractor.workspace.git import as_text, changed_files

_HEAD_START_SECONDS = 0.2
_MANY_STAGES = 200


async def drive(run: Run, settings: Settings, folder: RunFolder) -> None:
    """Cancelling this leaves the run `interrupted`, with nothing of it still running."""
    run.record(RunStarted(settings))
    mail.collect(run)
    stop, poll = RunStopped("interrupted"), run.journal.store.poll_seconds
    tasks = walking, _ = asyncio.ensure_future(_walk(run)), asyncio.ensure_future(folder.follow())
    try:
        while run.cancel_letter is None and not (await asyncio.wait([walking], timeout=poll))[0]:
            mail.collect(run)
        stop = walking.result() if walking.done() else RunStopped("cancelled", "it was cancelled")
    finally:
        for task in tasks:
            task.cancel()
        # Background processes get their grace alongside the commands in flight, once those have been cancelled.
        await asyncio.wait(tasks, timeout=_HEAD_START_SECONDS)
        with contextlib.suppress(StoreError):  # It is raised again below.
            run.journal.commit()
        leaving = asyncio.ensure_future(run.services.places.leave())
        await asyncio.gather(*tasks, return_exceptions=True)
        try:
            run.journal.commit()
        finally:
            await asyncio.gather(leaving, run.services.places.leave())
        await _conclude(run, stop, folder)


async def _walk(run: Run) -> RunStopped:
    while True:
        try:
            end = await walk(run, run.state.main)
            return RunStopped(end.status, end.error)
        except Pause as pause:
            mail.collect(run)
            if run.cancel_letter is not None:
                return RunStopped("cancelled", "it was cancelled")
            if isinstance(pause, Handover):
                return RunStopped("interrupted", str(pause))
            if not (isinstance(pause, Unanswered) and pause.is_answered(run)):
                return RunStopped("paused", str(pause), pause.resume_with)


async def _conclude(run: Run, stop: RunStopped, folder: RunFolder) -> None:
    try:
        await _account_for_files(run, stop)
    except (AttractorError, OSError) as error:
        run.warn(f"the run's files could not be put in order: {error}")
        if stop.status == "completed":
            kept = "pushed" if run.state.created.remote else "saved"
            stop = RunStopped("paused", f"its work is done, but could not be {kept}: {error}")
    finally:
        await run.services.places.leave()
    if len(run.state.latest) > _MANY_STAGES:  # So that the last write, which holds up other runs, has little to do.
        with contextlib.suppress(OSError):
            await asyncio.to_thread(folder.write)
    run.record(stop)
    if run.cancel_letter is not None and stop.status != "interrupted":
        run.journal.consume(run.cancel_letter)
    run.journal.commit()
    try:
        folder.write()
    except OSError as error:
        run.warn(f"the run folder is incomplete: {error}")
        run.journal.commit()


async def _account_for_files(run: Run, stop: RunStopped) -> None:
    state, places = run.state, run.services.places
    if stop.status in ENDINGS:
        for lane in list(state.main.children.values()):
            await isolation.retire(run, lane)
    await places.snapshot(run, state.main)
    if stop.status in ENDINGS and state.created.origin and not state.created.remote:
        await _take_in_new_repositories(run)
    if state.first:
        stop.files_changed = await places.changed_files(run, state.main)
    if stop.status == "completed":
        stop.remarks = list(_remarks(run))
    if stop.status in ENDINGS and (state.created.origin or state.created.remote):
        stop.branch = await _leave_branch(run, stop)


async def _take_in_new_repositories(run: Run) -> None:
    places, lane = run.services.places, run.state.main
    if (snapshots := places.at(lane.workdir).snapshots) and (
        begun := await asyncio.to_thread(snapshots.take_in_new_repositories)
    ):
        run.warn(f"the branch has the files of the new repository {as_text(', '.join(begun))}, but not its history")
        await places.snapshot(run, lane)


async def _leave_branch(run: Run, stop: RunStopped) -> str:
    if lack := await asyncio.to_thread(own_worktree.lack, run):
        if stop.status == "completed":
            advice = "take those changes from there, and cancel the run to get its branch without them"
            raise AttractorError(f"{lack}; {advice}")
        run.warn(lack)
    if not run.state.created.remote:
        return await asyncio.to_thread(own_worktree.leave_branch, run.state)
    run.journal.commit()
    return await asyncio.to_thread(push_branch, run.state, Path(run.state.created.workdir))


def _remarks(run: Run) -> Iterator[str]:
    """What a pass does not cover."""
    lane = run.state.main
    workdir = Path(lane.workdir)
    for gate in run.services.sources.load(lane.opened.source).stages.values():
        if not gate.goal_gate or gate.kind == "exit":
            continue
        if (visit := lane.finished.get(gate.id)) is None:
            yield f"the goal gate `{gate.id}` was never reached"
        elif gate.kind == "tool" and visit.tree and (changed := changed_files(workdir, visit.tree, lane.tree)):
            files = ", ".join(changed[:5]) + ", ..." * (len(changed) > 5)
            yield f"files changed after the goal gate `{gate.id}` passed: {files}"
