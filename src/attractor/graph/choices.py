"""The choices that a human gate offers, read from its edges."""

import re
from collections import Counter
from itertools import count

from msgspec import Struct

from attractor.graph.branches import may_take
from attractor.graph.pipeline import Edge, Stage
from attractor.graph.words import affirms, is_failure, owns_failure, split_label

_NEGATION = re.compile(r"(?:do not|don['\u2019]t|not|never|false)\b", re.IGNORECASE)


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
        return _yes_or_no(named)
    # A key that the author did not choose is the label's first letter, if no other choice has it, or else a number.
    letters = Counter((key or label[:1]).upper() for _, key, label in named)
    taken = {key for _, key, _ in named}
    spare = (str(number) for number in count(len(named) + 1) if str(number) not in taken)
    choices: list[Choice] = []
    for number, (edge, key, label) in enumerate(named, 1):
        if not key and (letter := label[:1].upper()).isalpha() and letters[letter] == 1:
            key = letter
        key = key or (next(spare) if str(number) in taken else str(number))
        choices.append(Choice(key, label, edge, _outcome(edge)))
    return choices


def _yes_or_no(named: list[tuple[Edge, str, str]]) -> list[Choice]:
    def is_no(edge: Edge, key: str, label: str) -> bool:
        if key.upper() == "Y" or not (edge.label or edge.condition or len(named) > 1):
            return False  # The only way on is the way for yes, though its stage be called `fix` or `stop_server`.
        return _outcome(edge) == "fail" or owns_failure(label) or bool(_NEGATION.match(label))

    noes = [edge for edge, key, label in named if is_no(edge, key, label)]
    others = [(edge, key.upper(), label) for edge, key, label in named if not is_no(edge, key, label)]
    others.sort(key=lambda way: (way[1] != "Y", not affirms(way[2]), way[1] == "N"))
    ways = [edge for edge, _, _ in others]
    yes, no = next(iter(ways), None), next(iter(noes or ways[1:]), None)
    return [Choice("Y", "Yes", yes), Choice("N", "No", no, "fail")]


def _tested(edge: Edge, key: str) -> tuple[str, str] | None:
    tests = edge.condition.comparisons() if edge.condition else ()
    return next(((test.operator, test.value) for test in tests if test.key == key), None)


def _outcome(edge: Edge) -> str:
    tested = _tested(edge, "outcome")
    if tested is None or may_take(edge, "success"):
        return "success"
    return "fail" if may_take(edge, "fail") or is_failure(tested[1]) else "success"


def _label(edge: Edge) -> str:
    if edge.label:
        return edge.label
    if (label := _tested(edge, "preferred_label")) and label[0] == "=":
        return label[1]
    if (tested := _tested(edge, "outcome")) and tested[0] == "=" and tested[1] not in ("success", "fail"):
        return tested[1]
    return edge.target if tested is None else "Reject" if _outcome(edge) == "fail" else "Approve"
