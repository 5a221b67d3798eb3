"""Takes an owned run as far as it will go, and records how it stopped."""

import asyncio
from collections.abc import Iterator
from pathlib import Path

from attractor.engine.run import Pause, Run
from attractor.engine.walker import walk
from attractor.journal.folder import RunFolder
from attractor.journal.records import RunStarted, RunStopped, Settings
from attractor.workspace.git import GitError, changed_files


async def drive(run: Run, settings: Settings, folder: RunFolder) -> None:
    """Cancelling this leaves the run `interrupted`, with nothing of it still running."""
    run.record(RunStarted(settings))
    run.journal.commit()
    follower = asyncio.create_task(folder.follow())
    stop = RunStopped("interrupted")
    try:
        await run.services.places.snapshot(run, run.state.main)
        end = await walk(run, run.state.main)
        stop = RunStopped(end.status, end.error)
    except Pause as pause:
        stop = RunStopped("paused", str(pause), pause.resume_with)
    finally:
        follower.cancel()
        try:
            run.journal.commit()
        finally:
            await run.services.places.close()
        await _conclude(run, stop, folder)


async def _conclude(run: Run, stop: RunStopped, folder: RunFolder) -> None:
    state = run.state
    await run.services.places.snapshot(run, state.main)
    try:
        if state.first_tree:
            stop.files_changed = changed_files(Path(state.main.workdir), state.first_tree, state.main.tree)
        if stop.status == "completed":
            stop.remarks = list(_remarks(run))
    except GitError as error:
        run.warn(f"the changed files are not known: {error}")
    run.record(stop)
    run.journal.commit()
    try:
        folder.write()
    except OSError as error:
        run.warn(f"the run folder is incomplete: {error}")
        run.journal.commit()


def _remarks(run: Run) -> Iterator[str]:
    """What a pass does not cover."""
    lane = run.state.main
    workdir = Path(lane.workdir)
    for gate in run.services.load(lane.file).stages.values():
        if not gate.goal_gate or gate.kind == "exit":
            continue
        if (visit := lane.finished.get(gate.id)) is None:
            yield f"the goal gate `{gate.id}` was never reached"
        elif gate.kind == "tool" and visit.tree and (changed := changed_files(workdir, visit.tree, lane.tree)):
            files = ", ".join(changed[:5]) + ", ..." * (len(changed) > 5)
            yield f"files changed after the goal gate `{gate.id}` passed: {files}"
