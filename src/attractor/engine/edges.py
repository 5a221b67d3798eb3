"""Which edge an outcome takes out of a stage."""

from attractor.graph.conditions import Comparison, Condition, Junction
from attractor.graph.pipeline import Edge, Pipeline, Stage
from attractor.graph.variables import Lookup
from attractor.graph.words import is_failure, owns_failure, plain_label
from attractor.journal.records import Outcome

TAKE_FAILURES = ("conditional", "join", "human", "exit")
"""The kinds of stage that a failure may reach by a plain edge, since each of them looks at it."""


def choose_edge(pipeline: Pipeline, stage: Stage, outcome: Outcome, lookup: Lookup) -> tuple[Edge, str] | None:
    """The edge and why it was chosen: by condition, label, suggestion, weight and then name."""
    if matching := _matching(stage, outcome, lookup):
        return (edge := _heaviest(matching)), edge.condition_text
    plain = [edge for edge in stage.edges if edge.condition is None]
    if is_failure(outcome.status) and stage.on_fail != "continue" and not _has_else_branch(stage):
        plain = [e for e in plain if pipeline.stages[e.target].kind in TAKE_FAILURES or _mends(e, outcome)]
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
    def holds(condition: Condition, status: str) -> bool:
        def value(key: str) -> object:
            found = status if key == "outcome" else lookup(key)
            if found == "partial_success" and key.rpartition(".")[2] == "outcome":
                conditions = (edge.condition for edge in stage.edges if edge.condition)
                return found if any(names(other, "partial_success") for other in conditions) else "success"
            return found

        return condition.holds(value)

    status = outcome.status
    matching = [edge for edge in stage.edges if edge.condition and holds(edge.condition, status)]
    if status != "fail" and is_failure(status):
        # `outcome!=fail` is the way for work that passed, so `retry` or `rejected` must not slip through it.
        return [e for e in matching if e.condition and (names(e.condition, status) or holds(e.condition, "fail"))]
    return matching


def names(condition: Condition, status: str) -> bool:
    """Whether the condition compares an outcome with this very word."""
    return any(test.value == status and test.key.rpartition(".")[2] == "outcome" for test in condition.comparisons())


def _asks_for_success(condition: Condition) -> bool:
    if isinstance(condition, Junction):
        return any(map(_asks_for_success, condition.terms))
    return condition == Comparison("outcome", "=", "success")


def _has_else_branch(stage: Stage) -> bool:
    """A plain edge beside `outcome=success` is the way for everything else."""
    return any(_asks_for_success(edge.condition) for edge in stage.edges if edge.condition)


def _mends(edge: Edge, outcome: Outcome) -> bool:
    """Whether the stage itself named this edge, and its label, such as "Fix", says that it is for failures."""
    label = edge.label or edge.target
    return owns_failure(label) and plain_label(label) == plain_label(outcome.preferred_label)


def _heaviest(edges: list[Edge]) -> Edge:
    return edges[0] if len(edges) == 1 else min(edges, key=lambda edge: (-edge.weight, edge.target))
