"""A supervisor runs a child pipeline on a lane of its own, and tries again if it fails."""

import asyncio
from typing import Any

from attractor.engine.lanes import walk_lanes
from attractor.engine.routing import unmet_gates
from attractor.engine.run import StageFailure, Step
from attractor.engine.values import first_values, lookup_for
from attractor.graph.dialects import lookup_in
from attractor.graph.pipeline import Pipeline
from attractor.graph.variables import expand
from attractor.journal.lanes import Lane
from attractor.journal.records import Joined, LaneOpened, Outcome, SteeringQueued

MAX_DEPTH = 10

_MANAGER = ("poll_interval", "max_cycles", "stop_condition", "actions")


async def child_stage(step: Step) -> Outcome:
    run, stage, notes = step.run, step.stage, step.visit.notes
    name = step.lane.id_for_child(stage.id)
    while True:
        opening = run.state.lanes[name].opened if name in run.state.lanes else await _opening(step, name)
        stopped = await _supervise(step, opening)
        child = run.state.lanes[name]
        failure = "" if child.end is None or child.end.status == "completed" else child.end.error
        if not failure or notes.get("failures", 0) + 1 >= stage.max_iterations:
            outcome = _outcome(step, child, stopped, failure)
            run.record(Joined([name], lane=step.lane.id))
            return outcome
        step.note("last_failure", f"{failure}\n{_last_words(child)}".strip())
        step.note("failures", notes.get("failures", 0) + 1)
        run.record(Joined([], lane=step.lane.id))


async def _opening(step: Step, name: str) -> LaneOpened:
    stage, lane = step.stage, step.lane
    if sum(each.opened.edge is None for each in lane.lineage()) > MAX_DEPTH:
        raise StageFailure(f"child pipelines are nested more than {MAX_DEPTH} deep")
    source = step.run.services.sources.child(step)
    pipeline = step.run.services.sources.load(source)
    given = {key: step.expand(text) for key, text in stage.child_inputs.items()}
    inputs, values = _first_values(step, pipeline, given)
    values["stack.iteration"] = step.visit.notes.get("failures", 0) + 1
    values["stack.last_failure"] = step.visit.notes.get("last_failure", "")
    workdir = step.workspace.resolve(step.expand(stage.child_workdir) or ".")
    if not workdir.is_dir():
        raise StageFailure(f"its child_workdir, {workdir}, is not a folder")
    prefix = f"{step.visit.name}/"
    return LaneOpened(stage.id, source, str(workdir), prefix, lane.id, inputs=inputs, values=values, lane=name)


def _first_values(step: Step, child: Pipeline, given: dict[str, str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those that can be trusted as a script, and the rest. What a stage produced stays untrusted in a child."""
    trusted, written = lookup_in(step.lane.inputs), step.stage.child_inputs
    inherited = {key: value for key in child.inputs if key not in given and (value := step.lookup(key)) is not None}
    try:
        values = first_values(child, inherited | given)
    except ValueError as missing:
        raise StageFailure(f"its child needs {missing}; set it with var.NAME on this stage") from missing
    if not values["graph.goal"]:
        del values["graph.goal"]
    doubtful = {key for key in given if given[key] != expand(written[key], trusted)}
    doubtful |= {key for key in inherited if inherited[key] != trusted(key)}
    doubtful |= {"graph.goal"} if doubtful and "$" in child.goal else set[str]()
    return {k: v for k, v in values.items() if k not in doubtful}, {k: v for k, v in values.items() if k in doubtful}


async def _supervise(step: Step, opening: LaneOpened) -> str:
    """Walk the child. With a manager's attributes, watch it too, and give the reason if it is stopped early."""
    stage, run = step.stage, step.run
    if not any(name in stage.written for name in _MANAGER):
        await walk_lanes(run, [opening])
        return ""
    walking = asyncio.ensure_future(walk_lanes(run, [opening]))
    try:
        while not (await asyncio.wait([walking], timeout=stage.poll_interval))[0]:
            if (child := run.state.lanes.get(opening.lane)) is None or child.end:
                continue
            seen = lookup_for(child, child.context | _observed(child) | {"outcome": ""})
            if stage.stop_condition and stage.stop_condition.holds(seen):
                return "stop_condition"
            if step.elapsed >= stage.max_cycles * stage.poll_interval:
                return "max_cycles"
            if "steer" in stage.actions and stage.prompt:
                _steer(step, child, expand(stage.prompt, seen))
        walking.result()
        return ""
    finally:
        walking.cancel()
        await asyncio.gather(walking, return_exceptions=True)


def _steer(step: Step, child: Lane, text: str) -> None:
    """Each LLM stage of the child that is still at work when it is looked at hears each message once."""
    if child.visit and child.visit.prompts and step.visit.notes.get("steered") != [child.visit.step, text]:
        step.note("steered", [child.visit.step, text])
        step.run.record(SteeringQueued(text, lane=child.id))


def _observed(child: Lane) -> dict[str, Any]:
    """A child has no outcome until it ends: that one of its stages passed is no reason to stop it."""
    return {
        "stack.child.status": child.end.status if child.end else "running",
        "stack.child.outcome": ("success" if child.end.status == "completed" else "fail") if child.end else "",
        "stack.child.stage": child.visit.start.stage if child.visit else "",
        "stack.child.steps": sum(child.visits.values()),
    }


def _last_words(child: Lane) -> str:
    last = child.last_work and child.last_work.outcome
    return f"{last.output}\n{last.stderr}".strip() if last else ""


def _outcome(step: Step, child: Lane, stopped: str, failure: str) -> Outcome:
    stage, lookup = step.stage, lookup_for(child)
    if stopped == "max_cycles":
        failure = f"it had not finished after {stage.max_cycles} cycles"
    elif stopped:
        gates = unmet_gates(step.run.services.sources.load(child.opened.source), child)
        failure = next((f"it was stopped, and {problem}" for _, problem in gates), "")
    named = {key: value for key in stage.outputs if (value := lookup(key)) is not None}
    own = child.values_set()
    if failure:  # What it only inherited may be left from its last visit.
        named = {key: value for key, value in named.items() if key in own or value != step.lookup(key)}
    values = (named if stage.outputs else own) | _observed(child)
    if (output := child.context.get("tool.output")) is not None and not stage.outputs:
        values["tool.output"] = output
    if failure:
        tries = f" on each of {stage.max_iterations} attempts" * (stage.max_iterations > 1 and not stopped)
        reason = f"its child failed{tries}: {failure}"
        return Outcome("fail", context_updates=values, failure_reason=reason, output=_last_words(child))
    notes = "its stop_condition held, so the child was stopped" * bool(stopped)
    return Outcome(
        preferred_label=child.outcome.preferred_label, context_updates=values, notes=notes, output=_last_words(child)
    )
