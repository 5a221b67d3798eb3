"""The choices that a human gate offers, read from its edges."""

from collections import Counter

from msgspec import Struct

from attractor.graph.pipeline import Edge, Stage
from attractor.graph.words import affirms, is_failure, owns_failure, split_label


class Choice(Struct, frozen=True):
    key: str
    label: str
    edge: Edge | None
    """None leaves the way to the gate's conditions, or ends the run if it has none."""
    outcome: str = "success"


def mode_of(gate: Stage) -> str:
    """A gate with one unlabelled way on asks only whether to take it."""
    if gate.mode:
        return gate.mode
    return "confirmation" if len(gate.edges) == 1 and not gate.edges[0].label else "choice"


def choices_of(gate: Stage) -> list[Choice]:
    if mode_of(gate) == "freeform":
        return []
    named = [(edge, *split_label(_label(edge))) for edge in gate.edges]
    if mode_of(gate) != "choice":
        no = next((edge for edge, _, label in named if owns_failure(label)), None)
        others = [(edge, label) for edge, _, label in named if edge is not no]
        yes = next((edge for edge, label in others if affirms(label)), others[0][0] if others else None)
        no = no or next((edge for edge, _ in others if edge is not yes), None)
        return [Choice("Y", "Yes", yes), Choice("N", "No", no, "fail")]
    # A key that the author did not choose is the label's first letter, if no other choice has that letter.
    letters = Counter((key or label[:1]).upper() for _, key, label in named)
    return [
        Choice(
            key or (label[:1].upper() if letters[label[:1].upper()] == 1 else str(number)), label, edge, _outcome(edge)
        )
        for number, (edge, key, label) in enumerate(named, 1)
    ]


def _tested(edge: Edge, key: str) -> tuple[str, str] | None:
    tests = edge.condition.comparisons() if edge.condition else ()
    return next(((test.operator, test.value) for test in tests if test.key == key), None)


def _outcome(edge: Edge) -> str:
    match _tested(edge, "outcome"):
        case ("=", word) if is_failure(word):
            return "fail"
        case ("!=", "success"):
            return "fail"
        case _:
            return "success"


def _label(edge: Edge) -> str:
    if edge.label:
        return edge.label
    if (label := _tested(edge, "preferred_label")) and label[0] == "=":
        return label[1]
    if (tested := _tested(edge, "outcome")) and tested[0] == "=" and tested[1] not in ("success", "fail"):
        return tested[1]
    return edge.target if tested is None else "Reject" if _outcome(edge) == "fail" else "Approve"
