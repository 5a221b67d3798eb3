"""What a lane does next. This is a pure function of the pipeline and the lane's state."""

from collections.abc import Iterator

from msgspec.structs import replace

from attractor.engine.edges import TAKE_FAILURES, choose_edge, handles, names
from attractor.engine.values import lookup_for
from attractor.graph.answers import answers_of, tested_names
from attractor.graph.pipeline import Edge, Pipeline, Stage
from attractor.graph.words import faults, is_failure, is_pass, refuses
from attractor.journal.lanes import Lane, Visit, publish
from attractor.journal.records import LaneEnded, Outcome, StageStarted
from attractor.llm.retry import RetryPolicy

Move = StageStarted | LaneEnded

RETRY_POLICIES = {
    "": RetryPolicy(0, base_delay=0.2),
    "none": RetryPolicy(0, base_delay=0.2),
    "standard": RetryPolicy(4, base_delay=0.2),
    "aggressive": RetryPolicy(4, base_delay=0.5),
    "linear": RetryPolicy(2, base_delay=0.5, backoff_multiplier=1),
    "patient": RetryPolicy(2, base_delay=2, backoff_multiplier=3),
}


def next_move(pipeline: Pipeline, lane: Lane) -> Move:
    if (visit := lane.visit) is None:
        first = None if lane.opened.edge is None else pipeline.edges[lane.opened.edge]
        return _enter(pipeline, lane, pipeline.stages[first.target] if first else pipeline.start, "", first)
    stage, outcome, lookup = pipeline.stages[visit.start.stage], lane.outcome, lookup_for(lane)
    if stage.kind == "exit":
        return _leave(lane, stage)
    if outcome.edge is not None:
        return _follow_choice(pipeline, lane, stage, pipeline.edges[outcome.edge])
    failed = is_failure(outcome.status)
    if stage.kind == "fork":
        return _join(pipeline, lane, visit, stage)
    if failed and _may_retry(pipeline, lane, visit, outcome) and not handles(pipeline, stage, outcome, lookup):
        return _retry(lane, visit, stage)
    if chosen := choose_edge(pipeline, stage, outcome, lookup):
        edge, why = chosen
        return _enter(pipeline, lane, pipeline.stages[edge.target], why, edge)
    if failed:
        return _recover(pipeline, lane, stage)
    tried = ", ".join(f"`{edge.condition_text}`" for edge in stage.edges)
    if not tried:
        return _fail(lane, f"`{stage.id}` is a dead end: no edge leaves it, and it is not an exit")
    label = f" and the label `{outcome.preferred_label}`" * bool(outcome.preferred_label)
    return _fail(lane, f"no edge from `{stage.id}` matches the outcome `{outcome.status}`{label}; tried {tried}")


def _retry(lane: Lane, visit: Visit, stage: Stage) -> Move:
    start, delay = visit.start, RETRY_POLICIES[stage.retry_policy].backoff(visit.start.attempt - 1)
    return StageStarted(stage.id, stage.kind, start.edge, "retry", start.attempt + 1, delay, lane=lane.id)


def _follow_choice(pipeline: Pipeline, lane: Lane, gate: Stage, edge: Edge) -> Move:
    target, label = pipeline.stages[edge.target], lane.outcome.preferred_label
    if target.kind == "exit" and not target.outcome and (refuses(label) or refuses(lane.context["human.gate.label"])):
        feedback = f": {lane.outcome.output}" * bool(lane.outcome.output)
        return LaneEnded("cancelled", f"the answer at `{gate.id}` was {label}{feedback}", lane=lane.id)
    return _enter(pipeline, lane, target, f"answer {label}", edge)


def _join(pipeline: Pipeline, lane: Lane, visit: Visit, fork: Stage) -> Move:
    """A fork's edges are its branches. The lane itself goes on to where they meet."""
    join = pipeline.stages.get(fork.join)
    if is_failure(lane.outcome.status):
        if _may_retry(pipeline, lane, visit, lane.outcome):
            return _retry(lane, visit, fork)
        if join is None or not (join.kind in TAKE_FAILURES or fork.on_fail == "continue"):
            return _recover(pipeline, lane, fork)
    return _enter(pipeline, lane, pipeline.stages[fork.join])


def stale_values(pipeline: Pipeline, lane: Lane, stage: Stage, outcome: Outcome) -> list[str]:
    """What a stage gave on its last visit and not on this one, though its edges would go by it."""
    last = lane.finished.get(stage.id)
    said = last.outcome.context_updates if last and last.outcome else {}
    if not said or stage.kind not in ("llm", "tool", "child"):
        return []
    if is_failure(outcome.status):
        asked = tested_names(pipeline, stage)
    else:
        asked = answers_of(pipeline, stage, lane.inputs).values if stage.kind == "llm" else ()
    return [key for key in asked if key in said and key not in outcome.context_updates]


def settle(pipeline: Pipeline, lane: Lane, visit: Visit, outcome: Outcome) -> Outcome:
    """Stale values are emptied. A `retry` that is neither granted nor routed fails, or else is a partial success."""
    if stale := stale_values(pipeline, lane, pipeline.stages[visit.start.stage], outcome):
        outcome = replace(outcome, context_updates=dict.fromkeys(stale, "") | outcome.context_updates)
    if outcome.status != "retry" or _may_retry(pipeline, lane, visit, outcome):
        return outcome
    stage, context = pipeline.stages[visit.start.stage], dict(lane.context)
    publish(context, visit, outcome)
    if handles(pipeline, stage, outcome, lookup_for(lane, context)):
        return outcome
    if stage.allow_partial:
        return replace(outcome, status="partial_success")
    return replace(outcome, status="fail", failure_reason=outcome.failure_reason or "it has no retries left")


def is_past_max_visits(lane: Lane, stage: Stage) -> bool:
    return 0 < stage.max_visits < lane.visits[stage.id]


def _may_retry(pipeline: Pipeline, lane: Lane, visit: Visit, outcome: Outcome) -> bool:
    stage = pipeline.stages[visit.start.stage]
    if outcome.carried_from or stage.kind in ("join", "human") or is_past_max_visits(lane, stage):
        return False
    if stage.max_retries is not None:
        allowed = stage.max_retries
    elif stage.retry_policy:
        allowed = RETRY_POLICIES[stage.retry_policy].max_retries
    else:
        # A reviewer that says no is not asked again until it gives in, and lanes have had their own retries.
        final = (outcome.explicit and outcome.status != "retry") or stage.kind in ("fork", "child")
        allowed = 0 if final else pipeline.default_max_retries
    return visit.start.attempt <= allowed


def _enter(pipeline: Pipeline, lane: Lane, stage: Stage, why: str = "", edge: Edge | None = None) -> Move:
    if (first := lane.opened.edge) is not None:
        if stage.kind == "exit" or stage.id == lane.opened.until:
            return _mend_gate(pipeline, lane) or _leave(lane, stage if stage.kind == "exit" else None)
        if stage.id == pipeline.edges[first].source:
            return _fail(lane, f"the branch leads back into its own fork, `{stage.id}`")
    if stage.kind == "exit" and stage.outcome != "fail":
        for gate, problem in unmet_gates(pipeline, lane, stage):
            return _redirect(pipeline, lane, gate, problem)
    if edge is None:
        return StageStarted(stage.id, stage.kind, None, why, lane=lane.id)
    restart = edge.loop_restart and stage.kind != "exit"
    return StageStarted(stage.id, stage.kind, edge.index, why, restart=restart, lane=lane.id)


def _mend_gate(pipeline: Pipeline, lane: Lane) -> Move | None:
    """Before a branch ends, a goal gate of its own that did not pass may send it round again."""
    for visit in lane.finished.values():
        if visit.start.lane != lane.id or not visit.outcome:
            continue
        gate = pipeline.stages[visit.start.stage]
        target = gate.goal_gate and not _satisfies(lane, gate, visit.outcome) and pipeline.retry_target_of(gate)
        if target and _is_on_lane(pipeline, lane, target):
            return _redirect(pipeline, lane, gate, _shortfall(gate, visit.outcome))
    return None


def _shortfall(gate: Stage, outcome: Outcome) -> str:
    reason = outcome.failure_reason or f"its answer was `{outcome.preferred_label or outcome.status}`"
    return f"the goal gate `{gate.id}` did not pass: {reason}"


def unmet_gates(pipeline: Pipeline, lane: Lane, exit_: Stage | None = None) -> Iterator[tuple[Stage, str]]:
    for gate in pipeline.stages.values():
        if not gate.goal_gate:
            continue
        visit = lane.finished.get(gate.id)
        outcome = lane.outcome if gate is exit_ else visit.outcome if visit else None
        if outcome is None:
            if gate.goal_gate == "required":
                yield gate, f"the required goal gate `{gate.id}` was never reached"
        elif not _satisfies(lane, gate, outcome):
            yield gate, _shortfall(gate, outcome)


def _satisfies(lane: Lane, gate: Stage, outcome: Outcome) -> bool:
    if gate.gate_condition is None:
        return is_pass(outcome.status) and not faults(outcome.preferred_label)
    if is_failure(outcome.status) and not names(gate.gate_condition, outcome.status):
        return False  # The values that it tests may be left over from an earlier visit.
    own, lookup = {"outcome": outcome.status, "preferred_label": outcome.preferred_label}, lookup_for(lane)
    return gate.gate_condition.holds(lambda key: own[key] if key in own else lookup(key))


def _redirect(pipeline: Pipeline, lane: Lane, gate: Stage, problem: str) -> Move:
    target = pipeline.retry_target_of(gate)
    if target is None or target.kind == "exit":
        return _fail(lane, problem)
    if lane.redirects >= pipeline.max_goal_gate_redirects:
        return _fail(lane, f"{problem} (after {lane.redirects} returns to `{target.id}`: max_goal_gate_redirects)")
    if lane.opened.edge is None and (visit := lane.finished.get(gate.id)) and visit.start.lane != lane.id:
        target = _for_each_around(pipeline, target) or target
    return StageStarted(target.id, target.kind, None, problem, redirect=True, lane=lane.id)


def _for_each_around(pipeline: Pipeline, stage: Stage) -> Stage | None:
    """The outermost `for_each` whose branch holds the stage. Run on its own, such a stage would have no item."""
    bodies = {
        fork.id: _onward(pipeline, fork, {fork.join}) - {fork.join}
        for fork in pipeline.of_kind("fork")
        if fork.for_each
    }
    around = [fork for fork, body in bodies.items() if stage.id in body]
    return pipeline.stages[max(around, key=lambda fork: len(bodies[fork]))] if around else None


def _recover(pipeline: Pipeline, lane: Lane, stage: Stage) -> Move:
    """No edge takes the failure, so it goes to a retry target: this stage's, or that of the one that failed."""
    failure = _failure(lane)
    for owner in (stage, pipeline.stages.get(lane.outcome.carried_from, stage)):
        if (target := pipeline.retry_target_of(owner)) and _is_on_lane(pipeline, lane, target):
            if owner.goal_gate:
                return _redirect(pipeline, lane, owner, failure)
            return _enter(pipeline, lane, target, f"the retry target of `{owner.id}`")
    if stage.kind in ("fork", "join"):  # A goal gate in a branch may name a target before the fork.
        forks = {fork.id for fork in pipeline.of_kind("fork") if stage.id in (fork.id, fork.join)}
        joins = {pipeline.stages[fork].join for fork in forks}
        for gate, problem in unmet_gates(pipeline, lane):
            if (
                gate.id in lane.finished
                and (target := pipeline.retry_target_of(gate))
                and _is_on_lane(pipeline, lane, target)
                and forks & _onward(pipeline, target, joins - {target.id})  # Any other would pass over failed branches.
            ):
                return _redirect(pipeline, lane, gate, problem)
    if lane.opened.edge is not None:
        return _fail(lane, failure)
    conditions = ", ".join(f"`{edge.condition_text}`" for edge in stage.edges if edge.condition)
    tried = f" (tried {conditions})" if conditions else ""
    advice = 'To route it, add an edge with condition="outcome=fail", or set retry_target or on_fail="continue".'
    return _fail(lane, f"{failure}\nNo edge from `{stage.id}` takes a failure{tried}. {advice}")


def _is_on_lane(pipeline: Pipeline, lane: Lane, stage: Stage) -> bool:
    """Whether a lane can go to the stage: a branch cannot go back to before its fork, or on past its join."""
    if lane.opened.edge is None:
        return True
    fork, until = pipeline.edges[lane.opened.edge].source, lane.opened.until
    onward = _onward(pipeline, stage, {fork, until})
    return stage.id != until and until in onward and fork not in onward


def _onward(pipeline: Pipeline, stage: Stage, stops: set[str]) -> set[str]:
    """The stage, and those that it leads to without going through any of `stops`."""
    queue, seen = [stage.id], {stage.id}
    for name in queue:
        if name not in stops:
            queue += (new := {edge.target for edge in pipeline.stages[name].edges} - seen)
            seen |= new
    return seen


def _leave(lane: Lane, exit_: Stage | None) -> LaneEnded:
    """End a lane: at an exit, or else before its join."""
    failed, meaning = is_failure(lane.outcome.status), exit_.outcome if exit_ else ""
    if exit_ and meaning == "fail":
        cause = f", after {_failure(lane)}" * failed
        return _fail(lane, f"the run reached `{exit_.id}`, an exit that means failure{cause}")
    return _fail(lane, _failure(lane)) if failed and meaning != "success" else LaneEnded("completed", lane=lane.id)


def _failure(lane: Lane) -> str:
    outcome = lane.outcome
    reason = outcome.failure_reason or outcome.notes or f"its outcome was `{outcome.status}`"
    return f"`{outcome.carried_from or (lane.visit and lane.visit.start.stage)}` failed: {reason}"


def _fail(lane: Lane, error: str) -> LaneEnded:
    return LaneEnded("failed", error, lane=lane.id)
