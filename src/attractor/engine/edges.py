"""Which edge an outcome takes out of a stage."""

from collections.abc import Iterable

from attractor.graph.conditions import Comparison
from attractor.graph.pipeline import Edge, Pipeline, Stage
from attractor.graph.variables import Lookup
from attractor.graph.words import is_failure, owns_failure, plain_label
from attractor.journal.records import Outcome

_TAKE_FAILURES = ("conditional", "join", "human", "exit")
"""The kinds of stage that a failure may reach by a plain edge, since each of them looks at it."""


def choose_edge(pipeline: Pipeline, stage: Stage, outcome: Outcome, lookup: Lookup) -> tuple[Edge, str] | None:
    """The edge and why it was chosen: by condition, label, suggestion, weight and then name."""
    if matching := _matching(stage, outcome, lookup):
        return (edge := _heaviest(matching)), edge.condition_text
    plain = [edge for edge in stage.edges if edge.condition is None]
    if is_failure(outcome.status) and stage.on_fail != "continue" and not _has_else_branch(stage):
        plain = [e for e in plain if pipeline.stages[e.target].kind in _TAKE_FAILURES or _mends(e, outcome)]
    if len(plain) <= 1:
        return (plain[0], "no condition matched" * (len(stage.edges) > 1)) if plain else None
    if label := plain_label(outcome.preferred_label):
        for edge in plain:
            if plain_label(edge.label or edge.target) == label:
                return edge, f"label {outcome.preferred_label}"
    for target in outcome.suggested_next_ids:
        for edge in plain:
            if edge.target == target:
                return edge, "suggested by the stage"
    return _heaviest(plain), "first by weight and name"


def handles(pipeline: Pipeline, stage: Stage, outcome: Outcome, lookup: Lookup) -> bool:
    """Whether the author wrote a route for this failure, here or at the promptless diamonds that follow."""
    seen: set[str] = set()
    while stage.id not in seen and (chosen := choose_edge(pipeline, stage, outcome, lookup)):
        seen.add(stage.id)
        edge, after = chosen[0], pipeline.stages[chosen[0].target]
        if edge.condition or _mends(edge, outcome):
            return True
        if after.kind != "conditional":
            return _has_else_branch(stage)
        stage = after
    return False


def _matching(stage: Stage, outcome: Outcome, lookup: Lookup) -> list[Edge]:
    status = outcome.status
    if status == "partial_success" and not any(test.value == status for test in _outcome_tests(stage)):
        status = "success"

    def value(key: str) -> object:
        return status if key == "outcome" else lookup(key)

    return [edge for edge in stage.edges if edge.condition and edge.condition.holds(value)]


def _outcome_tests(stage: Stage) -> Iterable[Comparison]:
    conditions = (edge.condition for edge in stage.edges if edge.condition)
    return (test for condition in conditions for test in condition.comparisons() if test.key == "outcome")


def _has_else_branch(stage: Stage) -> bool:
    """A plain edge beside `outcome=success` is the way for everything else."""
    return any(test.operator == "=" and test.value == "success" for test in _outcome_tests(stage))


def _mends(edge: Edge, outcome: Outcome) -> bool:
    """Whether the stage itself named this edge, and its label, such as "Fix", says that it is for failures."""
    return owns_failure(edge.label) and plain_label(edge.label) == plain_label(outcome.preferred_label)


def _heaviest(edges: list[Edge]) -> Edge:
    return edges[0] if len(edges) == 1 else min(edges, key=lambda edge: (-edge.weight, edge.target))
