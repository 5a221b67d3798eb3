"""A worktree for each branch of a fork, when the branches could tread on each other's files."""

import asyncio
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from attractor.agent.truncation import shorten
from attractor.engine.backend import calls_a_model
from attractor.engine.run import Run, StageFailure, Step
from attractor.graph.pipeline import Pipeline, Stage
from attractor.journal.lanes import Lane
from attractor.journal.records import LaneOpened, Snapshotted
from attractor.workspace.git import GitError, as_text, git
from attractor.workspace.merging import check_version
from attractor.workspace.worktrees import Worktree

T = TypeVar("T")

_WRITING_TOOLS = ("write_file", "edit_file", "apply_patch", "shell")


def writers(pipeline: Pipeline, opening: LaneOpened) -> Iterator[Stage]:
    """The stages of a branch in which an agent can change files."""
    from attractor.agent.permissions import Permissions

    assert opening.edge is not None
    first = pipeline.edges[opening.edge]
    queue, seen = [first.target], {first.source, first.target}
    for stage in (pipeline.stages[name] for name in queue if name != opening.until):
        may_write = calls_a_model(stage) and any(map(Permissions(stage.allowed_tools).offers, _WRITING_TOOLS))
        if may_write or stage.kind == "child":
            yield stage
        targets = (*(edge.target for edge in stage.edges), stage.retry_target)
        queue += (onward := [name for name in dict.fromkeys(targets) if name in pipeline.stages and name not in seen])
        seen.update(onward)


def _needs_isolation(step: Step, openings: Sequence[LaneOpened]) -> bool:
    fork, join = step.stage, step.pipeline.stages[step.stage.join]
    if fork.workspace or "winner" in (fork.merge, join.merge):
        return fork.workspace != "shared"
    if step.run.state.settings.no_tools:
        return False
    writing = (opening for opening in openings if any(writers(step.pipeline, opening)))
    return next(writing, None) is not None and next(writing, None) is not None


async def isolate(step: Step, openings: Sequence[LaneOpened]) -> None:
    """Point each opening at a worktree of its own, if they need them. All start from the files of this moment."""
    places, lane = step.run.services.places, step.lane
    if (snapshots := places.at(lane.workdir).snapshots) is None or not _needs_isolation(step, openings):
        return
    if "base" not in step.visit.notes:
        check_version(snapshots.root)
        await places.settled(lane)
        step.note("base", (await asyncio.to_thread(snapshots.take, f"Before {step.visit.name}")).commit)
    inside = Path(lane.workdir).relative_to(snapshots.root)
    for number, opening in enumerate(openings, 1):
        name = f"{step.visit.step}-{number}-{re.sub(r'[^A-Za-z0-9_]+', '-', opening.name)[:40]}"
        opening.workdir, opening.base = str(places.worktree(name).path / inside), step.visit.notes["base"]
    for branch in list(lane.children.values()):
        await restore(step.run, branch)


async def prepare(run: Run, opening: LaneOpened) -> None:
    """Make the worktree of a lane that is about to be opened, if it has one."""
    if opening.base and (worktree := run.services.places.worktree_of(opening.workdir)):
        await _create(run, opening, worktree, opening.base)


async def restore(run: Run, lane: Lane) -> None:
    """Make a lane's worktree again from its last snapshot, if someone has deleted it."""
    worktree = run.services.places.worktree_of(lane.workdir)
    if not (lane.opened.base and worktree and worktree.is_lost):
        return
    if lane.unsnapped_step:
        raise StageFailure(f"the worktree of {lane.id} was deleted, with work in it that no snapshot holds")
    run.warn(f"the worktree of {lane.id} was deleted, so it goes on from its last snapshot")
    await _create(run, lane.opened, worktree, worktree.ref)


async def _create(run: Run, opening: LaneOpened, worktree: Worktree, commit: str) -> None:
    await run.before_effect()
    source = run.services.places.at(run.state.lanes[opening.parent].workdir).snapshots
    assert source
    await uninterrupted(worktree.create, source, commit)
    Path(opening.workdir).mkdir(parents=True, exist_ok=True)  # Git does not keep an empty folder.


async def retire(run: Run, lane: Lane) -> None:
    """Take a lane's last snapshot and remove its worktree, so that the disk holds only those at work."""
    places = run.services.places
    for child in list(lane.children.values()):
        await retire(run, child)
    if not (lane.opened.base and lane.parent and (worktree := places.worktree_of(lane.workdir))):
        return
    if worktree.is_lost and lane.end and lane.end.status == "completed":
        raise GitError(f"the worktree of {lane.id}, {worktree.path}, has been deleted")
    if worktree.is_ready:
        place = places.at(lane.workdir)
        await place.workspace.close()
        await places.settled(lane)
        assert place.snapshots
        # Unlike other snapshots, this one must not fail quietly: the files are about to go.
        taken = await asyncio.to_thread(place.snapshots.take, f"At the end of {lane.id}")
        if unreadable := place.snapshots.unreadable:
            raise GitError(f"{worktree.path / as_text(unreadable[0])} would be lost; make it readable, or remove it")
        run.record(Snapshotted(taken.tree, taken.commit, lane.step, lane=lane.id))
        await run.journal.flush()
    await places.leave(worktree.path)
    if Path(lane.parent.workdir).is_dir():
        await uninterrupted(worktree.retire, Path(lane.parent.workdir))


async def uninterrupted(work: Callable[..., T], *arguments: object) -> T:
    """Run blocking work in a thread, and see it to its end even if cancelled, so that nothing races with it."""
    doing = asyncio.ensure_future(asyncio.to_thread(work, *arguments))
    try:
        return await asyncio.shield(doing)
    finally:
        await asyncio.wait([doing])


async def changes(run: Run, lane: Lane, limit: int) -> str:
    """What a branch did to its files, as a diff for a model to read."""
    if not (lane.opened.base and lane.parent and lane.tree):
        return ""
    arguments = ("diff-tree", "--no-ext-diff", "--no-textconv", "--stat", "--patch", lane.opened.base, lane.tree)
    try:
        diff = await asyncio.to_thread(git, Path(lane.parent.workdir), *arguments)
    except GitError:
        return ""
    return shorten(run.services.places.secrets.redact(as_text(diff)), limit)
