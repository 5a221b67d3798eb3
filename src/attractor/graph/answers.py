"""What an LLM stage may answer, read from the edges that depend on it."""

from collections.abc import Iterator

from msgspec import Struct

from attractor.graph.pipeline import Pipeline, Stage
from attractor.graph.words import plain_label

ENGINE_VALUES = ("graph.", "internal.", "tool.", "human.", "parallel.", "stack.", "last_", "current_node")
"""How the names of the values that the engine sets begin."""


class Answers(Struct, frozen=True):
    needs_verdict: bool
    outcomes: tuple[str, ...]
    """`success`, `fail`, and the other words that its edges test for."""
    labels: tuple[str, ...]
    needs_label: bool
    """Whether a success that names no label would have nowhere sure to go."""
    values: dict[str, tuple[str, ...]]
    """The context keys that its edges test, each with what they compare it to."""


def deciders(pipeline: Pipeline, stage: Stage) -> Iterator[Stage]:
    """The stage, and the promptless diamonds that its outcome is carried through."""
    seen, queue = {stage.id}, [stage]
    for decider in queue:
        yield decider
        for edge in decider.edges:
            if edge.target not in seen and (target := pipeline.stages[edge.target]).kind == "conditional":
                seen.add(target.id)
                queue.append(target)


def answers_of(pipeline: Pipeline, stage: Stage) -> Answers:
    outcomes = dict.fromkeys(("success", "fail"))
    labels: dict[str, str] = {}
    values: dict[str, dict[str, None]] = {}
    judged = stage.is_check or stage.picks_edge
    needs_label = False
    for decider in deciders(pipeline, stage):
        conditions = [edge.condition for edge in decider.edges if edge.condition]
        tests = [test for c in (*conditions, decider.gate_condition) if c for test in c.comparisons()]
        plain = [edge for edge in decider.edges if not edge.condition]
        offered = [test.value for test in tests if test.key == "preferred_label" and test.value]
        by_label_alone = bool(offered) and all(test.key == "preferred_label" for test in tests)
        if len(plain) > 1:
            choices = [edge.label or (edge.target if stage.picks_edge else "") for edge in plain]
            offered += filter(None, choices)
            needs_label |= all(choices) and not conditions
        needs_label |= by_label_alone and not plain and all(test.operator == "=" for test in tests)
        labels |= {plain_label(label): label for label in offered}
        for test in tests:
            if test.key in ("outcome", f"{stage.id}.outcome"):
                outcomes[test.value] = None
                judged = True
            elif test.key != "preferred_label" and _is_for_a_model_to_set(pipeline, test.key):
                values.setdefault(test.key, {})[test.value if test.operator in ("=", "!=") else ""] = None
        gated_exit = any(pipeline.stages[e.target].kind == "exit" and pipeline.stages[e.target].goal_gate for e in plain)
        judged |= bool(decider.goal_gate) or gated_exit
    return Answers(
        needs_verdict=judged or bool(labels or values),
        outcomes=tuple(filter(None, outcomes)),
        labels=tuple(labels.values()),
        needs_label=needs_label,
        values={key: tuple(filter(None, compared)) for key, compared in values.items()},
    )


def _is_for_a_model_to_set(pipeline: Pipeline, key: str) -> bool:
    of_a_stage = "." in key and key.partition(".")[0] in pipeline.stages
    return not (of_a_stage or key in pipeline.inputs or key.startswith(ENGINE_VALUES) or key == "failure_class")
