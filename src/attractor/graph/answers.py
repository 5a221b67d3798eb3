"""What an LLM stage may answer, read from the edges that depend on it."""

import re
from collections.abc import Container, Iterator
from typing import Any, cast

from msgspec import Struct

from attractor.graph.conditions import Comparison
from attractor.graph.dialects import fallback_name
from attractor.graph.pipeline import Pipeline, Stage
from attractor.graph.variables import REFERENCE, prefixes
from attractor.graph.words import plain_label

STAGE_RESULTS = ("output", "outcome", "label", "cost_usd", "exit_code")
"""What a stage publishes under its id."""
_OWN_NAMES = ("outcome", "preferred_label", "current_node", "last_stage", "last_response", "failure_class")
_OWN_PREFIXES = (
    "graph.",
    "internal.",
    "run.id",
    "run.workdir",
    "stage.dir",
    "stage.status_file",
    "tool.",
    "human.",
    "parallel.",
    "stack.",
)


class Answers(Struct, frozen=True):
    needs_verdict: bool
    outcomes: tuple[str, ...]
    """`success`, `fail`, and the other words that its edges test for."""
    tests_outcome: bool
    labels: tuple[str, ...]
    needs_label: bool
    """Whether a success that names no label would have nowhere sure to go."""
    values: dict[str, tuple[str, ...]]
    """The context keys that its edges test, each with what they compare it to."""
    stages: Container[str]


def deciders(pipeline: Pipeline, stage: Stage) -> Iterator[Stage]:
    """The stage, and the promptless diamonds that its outcome is carried through."""
    seen, queue = {stage.id}, [stage]
    for decider in queue:
        yield decider
        for edge in decider.edges:
            if edge.target not in seen and (target := pipeline.stages[edge.target]).kind == "conditional":
                seen.add(target.id)
                queue.append(target)


def answers_of(pipeline: Pipeline, stage: Stage, supplied: Container[str] = ()) -> Answers:
    """`supplied` has the names of the run's inputs, which no model need be asked for."""
    group = list(deciders(pipeline, stage))
    tests = [test for decider in group for test in _tests(decider)]
    on_outcome = [test for test in tests if test.key in ("outcome", f"{stage.id}.outcome")]
    labels = [test.value for test in tests if test.key == "preferred_label" and test.value]
    needs_label = False
    for decider in group:
        plain = [edge for edge in decider.edges if not edge.condition]
        if len(plain) > 1:
            choices = [edge.label or edge.target * stage.picks_edge for edge in plain]
            labels += filter(None, choices)
            needs_label |= all(choices) and len(plain) == len(decider.edges)
        elif own := _tests(decider):
            if any(test.key == "preferred_label" for test in own):
                labels += (edge.label for edge in plain if edge.label)
            needs_label |= not plain and all((test.key, test.operator) == ("preferred_label", "=") for test in own)
    values: dict[str, tuple[str, ...]] = {}
    for test in tests:
        if not (
            is_engines(test.key, pipeline.stages) or test.key in supplied or _has_source(pipeline, stage, test.key)
        ):
            compared = (test.value,) if test.operator in ("=", "!=") and test.value else ()
            values[test.key] = tuple(dict.fromkeys(values.get(test.key, ()) + compared))
    exits = [after for d in group for e in d.edges if (after := pipeline.stages[e.target]).kind == "exit"]
    gated = any(other.goal_gate for other in (*group, *exits))
    return Answers(
        needs_verdict=bool(
            stage.is_check or stage.picks_edge or stage.require_status or gated or on_outcome or labels or values
        ),
        outcomes=tuple(dict.fromkeys([*(test.value for test in on_outcome if test.value), "success", "fail"])),
        tests_outcome=bool(on_outcome),
        labels=tuple({plain_label(label): label for label in labels}.values()),
        needs_label=needs_label,
        values=values,
        stages=pipeline.stages,
    )


def tested_names(pipeline: Pipeline, stage: Stage) -> list[str]:
    """The values that decide the way out of a stage, whatever their source, and the objects that hold them."""
    tests = (test for decider in deciders(pipeline, stage) for test in _tests(decider))
    return [name for test in tests for name in prefixes(test.key)]


def find_sources(pipeline: Pipeline) -> None:
    """Note which values come from somewhere other than a verdict."""
    queue: list[Stage] = []
    for stage in pipeline.stages.values():
        if stage.output_key:
            pipeline.supplied.add(stage.output_key)
        if stage.schema and isinstance(properties := stage.schema.get("properties"), dict):
            for name in cast("dict[str, Any]", properties):
                pipeline.supplied |= {name, f"{stage.id}.{name}"}
        if stage.for_each:
            pipeline.supplied |= {"item", "item_index"}
        if stage.kind == "child":
            pipeline.supplied.update(stage.outputs)
        if stage.parse_json:
            pipeline.json_words.update(re.findall(r"\w+", stage.tool_command))
            queue.append(stage)
    for stage in queue:
        for edge in stage.edges:
            if edge.target not in pipeline.after_json:
                pipeline.after_json.add(edge.target)
                queue.append(pipeline.stages[edge.target])


def _has_source(pipeline: Pipeline, stage: Stage, key: str) -> bool:
    if any(name in pipeline.supplied for name in prefixes(key)):
        return True
    fallback = fallback_name(key)
    if fallback in pipeline.inputs or (fallback != f"{stage.id}.output" and is_engines(fallback, pipeline.stages)):
        return True
    if stage.id not in pipeline.after_json:
        return False
    # A command's JSON may hold any key, so one is the model's only if the prompt speaks of it and no command does.
    asked = re.search(rf"\b{re.escape(key)}\b", REFERENCE.sub("", stage.prompt))
    return not asked or key.partition(".")[0] in pipeline.json_words


def _tests(stage: Stage) -> list[Comparison]:
    conditions = (*(edge.condition for edge in stage.edges), stage.gate_condition)
    return [test for condition in conditions if condition for test in condition.comparisons()]


def is_engines(key: str, stages: Container[str]) -> bool:
    """Whether the engine sets this value. A model can neither be asked for it nor forge it."""
    stage, _, field = key.rpartition(".")
    return key in _OWN_NAMES or key.startswith(_OWN_PREFIXES) or (field in STAGE_RESULTS and stage in stages)
