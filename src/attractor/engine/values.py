"""The values that prompts, commands and conditions can read: a lane's context, and what the engine counts."""

from collections.abc import Mapping

from attractor.graph.dialects import lookup_in, value_name
from attractor.graph.pipeline import Pipeline
from attractor.graph.variables import Lookup, expand
from attractor.graph.words import is_failure
from attractor.journal.lanes import Lane


def lookup_for(lane: Lane, context: Mapping[str, object] | None = None, extra: Lookup | None = None) -> Lookup:
    def counted(name: str) -> object:
        stage = lane.visit.start.stage if lane.visit else ""
        timed_out = bool(lane.recent and lane.recent[-1].outcome and lane.recent[-1].outcome.timed_out)
        match name.split(".", 2):
            case ["internal", "loop_restart_count"]:
                return lane.restarts
            case ["internal", "node_visit_count", *named]:
                return lane.visits.get(named[0] if named else stage, 0)
            case ["internal", "retry_count", named]:
                visit = lane.visit if named == stage else lane.finished.get(named)
                return visit.start.attempt - 1 if visit else 0
            case ["failure_class"]:
                return ("transient_infra" if timed_out else "deterministic") * is_failure(lane.outcome.status)
            case _:
                return extra(name) if extra else None

    return lookup_in(lane.context if context is None else context, counted)


def first_values(pipeline: Pipeline, variables: Mapping[str, object]) -> dict[str, object]:
    """What a pipeline starts with. Raises `ValueError`, with their names, if declared inputs are missing."""
    given = {value_name(name): value for name, value in variables.items()}
    mirrored = {f"graph.{name}": text for name, (text, _) in pipeline.written.items() if name != "model_stylesheet"}
    values: dict[str, object] = {**mirrored, **pipeline.inputs, **given}
    if missing := [name for name, value in values.items() if value is None]:
        raise ValueError(", ".join(missing))
    values["graph.goal"] = given["graph.goal"] if "graph.goal" in given else expand(pipeline.goal, lookup_in(values))
    return values
