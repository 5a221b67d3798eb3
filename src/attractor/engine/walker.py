"""The walker. The main path, a branch and a child pipeline are this one loop on different lanes.

It asks the lane's state what is left to do, so starting and resuming are the same thing.
"""

import asyncio
import contextlib
from collections.abc import Generator

from msgspec.structs import replace

from attractor.engine import isolation
from attractor.engine.routing import Move, is_past_max_visits, next_move, settle
from attractor.engine.run import Cancelled, Handler, Pause, Run, StageFailure, Step, Unanswered
from attractor.errors import AttractorError
from attractor.journal.lanes import STUCK_FAILURES, Lane
from attractor.journal.records import LaneEnded, Outcome, StageFinished, StageStarted
from attractor.journal.store import StoreError

_KEEP_THEIR_OWN_TIME = ("tool", "human")
_STEPS_PER_TURN = 256
"""Stages with no effects would otherwise never yield, to a signal or to another lane."""


async def walk(run: Run, lane: Lane) -> LaneEnded:
    """Walk a lane to its end. Raises `Pause` if it cannot get there for now."""
    pipeline = run.services.sources.load(lane.opened.source)
    if lane.parent is None or lane.unsnapped_step:
        run.services.places.begin_snapshot(run, lane)
    try:
        while lane.end is None:
            visit = lane.visit
            if visit is not None and visit.outcome is None:
                step = Step(run, pipeline, lane, pipeline.stages[visit.start.stage], visit)
                _finish(step, await _attempt(step))
            else:
                _make_move(run, lane, next_move(pipeline, lane))
                if run.state.steps % _STEPS_PER_TURN == 0:
                    await run.journal.flush()
    except Cancelled as reason:
        run.record(end := LaneEnded("cancelled", str(reason), lane=lane.id))
        return end
    except Pause as pause:
        if not isinstance(pause, Unanswered):
            run.halt(pause)
        raise
    return lane.end


def _make_move(run: Run, lane: Lane, move: Move) -> None:
    """Unless one of the run's limits stands in its way."""
    if isinstance(move, StageStarted) and move.kind != "exit":
        steps, limit = run.state.steps - run.state.inherited_steps, run.state.settings.max_steps
        if steps >= limit:
            raise Pause(f"the run has reached its step limit of {limit:,}", f"--max-steps {steps * 2}")
        if lane.stuck_at and move.kind not in ("conditional", "human"):
            failures = f"`{lane.stuck_at}` has failed {STUCK_FAILURES} times running on the very same files"
            raise Pause(f"the run is stuck: {failures}. Mend the cause, or steer the agent")
    run.record(move)


async def _attempt(step: Step) -> Outcome:
    stage, handler = step.stage, step.run.services.handlers[step.stage.kind]
    if is_past_max_visits(step.lane, stage):
        return Outcome("fail", failure_reason=f"it has had the {stage.max_visits} visits that max_visits allows")
    if step.visit.start.delay:
        await step.run.before_effect()
        await step.run.rest(-step.elapsed)  # An attempt's clock starts at the end of its delay.
    try:
        if stage.timeout is None or stage.kind in _KEEP_THEIR_OWN_TIME:
            return await handler(step)
        return await _within(stage.timeout, handler, step)
    except StageFailure as failure:
        return Outcome("fail", failure_reason=str(failure))
    except StoreError:
        raise
    except (AttractorError, OSError) as fault:
        raise Pause(f"`{stage.id}` could not run: {fault}") from fault


def _finish(step: Step, outcome: Outcome) -> None:
    run, lane, stage, places = step.run, step.lane, step.stage, step.run.services.places
    if stage.output_key:
        outcome = replace(outcome, context_updates=outcome.context_updates | {stage.output_key: outcome.output})
    touched = places.may_have_changed(lane, stage.kind)
    run.record(StageFinished(stage.id, settle(step.pipeline, lane, step.visit, outcome), touched, lane=lane.id))
    if touched:
        places.begin_snapshot(run, lane)


async def _within(timeout: float, handler: Handler, step: Step) -> Outcome:
    with _timed(step), contextlib.suppress(TimeoutError):
        # Not in a task of its own: a handler's last records must share a commit with the stage's end.
        async with asyncio.timeout(timeout - step.elapsed):
            outcome = await handler(step)
        if step.elapsed <= timeout:  # A handler that blocks cannot be cut short.
            return outcome
    for child in list(step.lane.children.values()):  # The lanes are about to be forgotten.
        await isolation.retire(step.run, child)
    return Outcome("fail", failure_reason=f"it ran past its timeout of {timeout:g}s", timed_out=True)


@contextlib.contextmanager
def _timed(step: Step) -> Generator[None]:
    """A stage's clock stops when it pauses. The run's goes on until the other lanes have finished what is in flight."""
    notes = step.visit.notes
    if (held_at := notes.get("held_at")) is not None:
        step.note("held_for", notes.get("held_for", 0) + step.elapsed - held_at)
        step.note("held_at", None)
    try:
        yield
    except (Pause, AttractorError, OSError):
        step.note("held_at", step.elapsed)
        raise
