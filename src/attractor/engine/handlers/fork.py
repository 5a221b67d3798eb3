"""A fork walks its branches, and the fan-in judges them. Where there is no fan-in, the fork does both."""

from typing import Any, cast

import msgspec
from msgspec.structs import replace

from attractor.engine import isolation
from attractor.engine.handlers.llm import converse
from attractor.engine.handlers.simple import carry
from attractor.engine.lanes import walk_lanes
from attractor.engine.merge import merge_branches
from attractor.engine.run import StageFailure, Step
from attractor.graph.answers import answers_of
from attractor.graph.branches import branch_edges
from attractor.graph.pipeline import Stage
from attractor.graph.variables import from_json
from attractor.graph.words import is_failure
from attractor.journal.lanes import Lane
from attractor.journal.records import Joined, LaneOpened, Outcome

MAX_ITEMS = 10_000
MAX_NESTING = 50
_DIFF_CHARACTERS = 20_000

Result = dict[str, Any]


async def fork_stage(step: Step) -> Outcome:
    fork, lane = step.stage, step.lane
    join = step.pipeline.stages.get(fork.join)
    if join is None or sum(1 for _ in lane.lineage()) > MAX_NESTING:
        raise StageFailure("its branches never meet" if join is None else f"forks are nested over {MAX_NESTING} deep")
    openings = _openings(step)
    await isolation.isolate(step, openings)
    first_success = "first_success" in (fork.join_policy, join.join_policy)
    await walk_lanes(step.run, openings, limit=fork.max_parallel, until_one_completes=first_success)
    results = [_result(opening, lane.children.get(opening.lane)) for opening in openings]
    for result, opening in zip(results, openings, strict=True):
        if opening.base and (branch := lane.children.get(opening.lane)):
            await isolation.retire(step.run, branch)  # Those that lost the race are still there.
            if join.prompt:
                result["changes"] = await isolation.changes(step.run, branch, _DIFF_CHARACTERS // len(openings))
    outcome = Outcome(context_updates={"parallel.results": results})
    if join.kind == "join" and join.id != lane.opened.until:
        return outcome
    judged = await _judge(step, fork, join if join.kind == "join" else fork, results)
    return replace(judged, context_updates=outcome.context_updates | judged.context_updates)


async def join_stage(step: Step) -> Outcome:
    """Reached without its fork, a fan-in passes the outcome through, unless it has a prompt to answer."""
    visit = step.lane.recent[-1] if step.lane.recent else None
    if visit and visit.start.kind == "fork" and visit.outcome is step.visit.arrived_with:
        results = step.visit.arrived_with.context_updates.get("parallel.results")
        if results is not None and "parallel.fan_in.best_id" not in step.visit.arrived_with.context_updates:
            return await _judge(step, step.pipeline.stages[visit.start.stage], step.stage, results)
    if step.stage.prompt and not is_failure(step.visit.arrived_with.status):
        return await converse(step, answers_of(step.pipeline, step.stage, step.lane.inputs))
    return await carry(step)


def _openings(step: Step) -> list[LaneOpened]:
    fork, lane = step.stage, step.lane
    edges = [edge for edge in branch_edges(fork) if edge.condition is None or edge.condition.holds(step.lookup)]
    if not edges:
        tried = ", ".join(f"`{edge.condition_text}`" for edge in fork.edges)
        raise StageFailure(f"none of its edges matches; tried {tried}")
    # An edge straight to the join does no work, so it must not count as a branch that passed.
    edges = list({edge.target: edge for edge in edges if edge.target != fork.join}.values())
    if fork.for_each:
        items = list(enumerate(_items(step)))
        branches = [(f"{e.target}#{n + 1}", e, {"item": item, "item_index": n}) for e in edges for n, item in items]
    else:
        branches = [(edge.target, edge, dict[str, Any]()) for edge in edges]
    opened = lane.opened
    return [
        LaneOpened(
            name,
            opened.source,
            opened.workdir,
            prefix=opened.prefix,
            parent=lane.id,
            edge=edge.index,
            until=fork.join,
            values=values,
            lane=lane.id_for_child(name),
        )
        for name, edge, values in branches
    ]


def _items(step: Step) -> list[object]:
    key = step.stage.for_each.strip("${}")
    value = step.lookup(key)
    if not isinstance(items := from_json(value) if isinstance(value, str) else value, list):
        found = "nothing has set it" if value is None else f"it is {str(value)[:60]!r}"
        raise StageFailure(f"for_each needs a list, or a list as JSON, in `{key}`, but {found}")
    if len(items := cast("list[object]", items)) > MAX_ITEMS:
        raise StageFailure(f"`{key}` has {len(items):,} items, and for_each takes at most {MAX_ITEMS:,}")
    return items


def _result(opening: LaneOpened, lane: Lane | None) -> Result:
    result: Result = {"id": opening.name, "outcome": "skipped", "output": ""}
    result |= {"item": opening.values["item"]} if opening.values else {}
    if lane is None or lane.end is None:
        return result
    if lane.end.status != "completed":
        result |= {"outcome": "fail", "error": lane.end.error}
    else:
        result["outcome"] = "partial_success" if lane.outcome.status == "partial_success" else "success"
    if (visit := lane.last_work) and (last := visit.outcome):
        result["output"] = f"{last.output}\n{last.stderr * is_failure(last.status)}".strip()
    if values := lane.values_set():
        result["context"] = values
    return result


def _rank(result: Result) -> tuple[int, float, str]:
    score = from_json(str(result.get("context", {}).get("score", 0)))
    order = ("success", "partial_success", "fail", "skipped").index(result["outcome"])
    return order, -score if isinstance(score, int | float) else 0, "" if "item" in result else result["id"]


async def _judge(step: Step, fork: Stage, join: Stage, results: list[Result]) -> Outcome:
    """A failed branch fails the join, unless failures are allowed or only one branch is to be kept."""
    one_wins = "winner" in (fork.merge, join.merge) or "first_success" in (fork.join_policy, join.join_policy)
    passed = [result for result in results if result["outcome"] in ("success", "partial_success")]
    failed = [result for result in results if result["outcome"] == "fail"]
    best = min(results, key=_rank, default={"id": "", "outcome": "", "output": ""})
    # Lanes open in whatever order their worktrees are ready, which must not decide a merge or a value.
    opened = {lane.opened.name: lane for lane in step.lane.children.values() if lane.opened.edge is not None}
    branches = [opened[result["id"]] for result in results if result["id"] in opened]
    holds = not failed or bool(passed and (one_wins or fork.allow_partial or join.allow_partial))
    # A model that is to pick a winner looks before the merge. Otherwise it looks at what was merged.
    conflict = "" if one_wins else await merge_branches(step, branches, with_agent=holds)
    if conflict or not holds:
        reasons = [f"branch {result['id']}: {result['error']}" for result in failed[:10]]
        count = [f"{len(failed)} of {len(results)} branches failed"] * bool(failed)
        outcome = Outcome("fail", failure_reason="\n".join([*count, *reasons, conflict]).strip())
    elif join.prompt and step.stage.kind == "join" and passed:
        outcome = await _ask_for_the_best(step, [result["id"] for result in passed], one_wins)
        best = next((result for result in passed if result["id"] == outcome.preferred_label), best)
    else:
        outcome = Outcome(output=best["output"])
    if failed and not one_wins and outcome.status == "success":
        outcome = replace(outcome, status="partial_success", notes=f"{len(failed)} of {len(results)} branches failed")
    if one_wins and not is_failure(outcome.status):
        branches = [lane for lane in branches if lane.opened.name == best["id"]]
        if conflict := await merge_branches(step, branches, with_agent=True):
            outcome = Outcome("fail", failure_reason=conflict)
    step.run.record(Joined([lane.id for lane in branches], lane=step.lane.id))
    values = {"parallel.fan_in.best_id": best["id"], "parallel.fan_in.best_outcome": best["outcome"]}
    return replace(outcome, context_updates=outcome.context_updates | values)


async def _ask_for_the_best(step: Step, candidates: list[str], one_wins: bool) -> Outcome:
    answers = answers_of(step.pipeline, step.stage, step.lane.inputs)
    if one_wins or not answers.labels:
        must = one_wins and len(candidates) > 1
        answers = replace(
            answers, labels=tuple(candidates), needs_label=must, needs_verdict=answers.needs_verdict or must
        )
    if "pick" not in step.visit.notes:  # The merge that follows may be interrupted, and the pick must stand.
        picked = await converse(step, answers, "For `label`, name the best of the branches.")
        step.note("pick", msgspec.to_builtins(picked))
    return msgspec.convert(step.visit.notes["pick"], Outcome)
