"""Walking a stage's child lanes, side by side."""

import asyncio
from collections import deque
from collections.abc import Sequence

from attractor.engine import isolation
from attractor.engine.run import Cancelled, Pause, Run, Unanswered
from attractor.engine.walker import walk
from attractor.journal.lanes import Lane
from attractor.journal.records import LaneOpened


async def walk_lanes(
    run: Run,
    openings: Sequence[LaneOpened],
    *,
    limit: int = 1,
    until_one_completes: bool = False,
) -> None:
    """Open each lane as a slot comes free, and walk it to its end.

    A lane that waits for a person gives up its slot. A pause is raised only once no lane can move.
    """
    lanes = run.state.lanes
    waiting, unanswered = deque(openings), dict[str, tuple[LaneOpened, Unanswered]]()
    running: dict[asyncio.Task[Lane], LaneOpened] = {}
    finished: deque[asyncio.Task[Lane]] = deque()

    async def one(opening: LaneOpened) -> Lane:
        if opening.lane not in lanes:
            await isolation.prepare(run, opening)
            run.record(opening)
        await walk(run, lanes[opening.lane])
        await run.services.places.settled(lanes[opening.lane])
        await isolation.retire(run, lanes[opening.lane])
        return lanes[opening.lane]

    def on_done(task: "asyncio.Task[Lane]") -> None:
        finished.append(task)
        run.wake()

    ended = (lane.end for opening in openings if (lane := lanes.get(opening.lane)))
    if until_one_completes and any(end and end.status == "completed" for end in ended):
        return
    try:
        while True:
            while finished:
                opening = running.pop(task := finished.popleft())
                if isinstance(error := task.exception(), Unanswered):
                    unanswered[opening.lane] = (opening, error)
                elif isinstance(error, Pause):
                    run.halt(error)
                elif (end := task.result().end) and end.status == "cancelled":
                    raise Cancelled(end.error)
                elif end and end.status == "completed" and until_one_completes:
                    return
            for name in [name for name, (_, error) in unanswered.items() if error.is_answered(run)]:
                waiting.appendleft(unanswered.pop(name)[0])
            idle = sum(_is_asking(run, each.lane) for each in running.values()) if waiting and run.asking else 0
            while waiting and len(running) - idle < limit and not run.halted:
                opening = waiting.popleft()
                running[task := asyncio.ensure_future(one(opening))] = opening
                task.add_done_callback(on_done)
            if not running:
                break
            await run.stirred()
    finally:
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
    if run.halted and not all(opening.lane in lanes and lanes[opening.lane].end for opening in openings):
        raise run.halted
    if unanswered:
        raise Unanswered([question for _, error in unanswered.values() for question in error.questions])


def _is_asking(run: Run, name: str) -> bool:
    """Whether the lane, or every lane below it, waits for an interviewer."""
    lane = run.state.lanes.get(name)
    below = [child.id for child in lane.children.values() if not child.end] if lane else []
    return name in run.asking or (bool(below) and all(_is_asking(run, child) for child in below))
