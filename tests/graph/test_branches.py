"""Where the branches of a fork join, and the choices that a gate's edges give."""

import re

import pytest

from attractor.graph.build import build
from attractor.graph.choices import choices_of
from attractor.graph.dot import parse
from attractor.graph.source import Source

FAIL = '[condition="outcome=fail"]'


def built(body):
    """Stages named F... are forks, and J... fan-ins."""
    shapes = {"F": "component", "J": "tripleoctagon"}
    marked = "".join(f"{name} [shape={shapes[name[0]]}]\n" for name in sorted(set(re.findall(r"\b[FJ]\d*\b", body))))
    text = f"digraph {{ start [shape=Mdiamond]; done [shape=Msquare]\n{marked}{body} }}"
    return build(parse(Source("p.dot", text)), lambda _: "")[0]


JOINS = {
    "fan-in": ("start -> F -> {a b} -> J -> done", "F:J"),
    "no fan-in": ("start -> F -> {a b}; a -> a2 -> a3 -> m; b -> m -> n -> done", "F:m"),
    "a shared stage before the fan-in": ("start -> F -> {a b} -> m -> J -> done", "F:J"),
    "only the exit": ("start -> F -> {a b} -> done", "F:done"),
    "separate exits": ("x [shape=Msquare]; start -> F -> {a b}; a -> done; b -> x", "F:"),
    "nested": ("start -> F -> {F2 c}; F2 -> {a b} -> J2 -> J; c -> J -> done", "F:J F2:J2"),
    "nested, inner named first": ("start -> F2 -> {F c}; F -> {a b} -> J -> J2; c -> J2 -> done", "F:J F2:J2"),
    "nested, no inner fan-in": ("start -> F -> {F2 c}; F2 -> {a b} -> m -> J; c -> J -> done", "F:J F2:m"),
    "nested, no outer fan-in": ("start -> F -> {F2 c}; F2 -> {a b} -> J -> m; c -> m -> done", "F:m F2:J"),
    "nested, one fan-in": ("start -> F -> {F2 c}; F2 -> {a b} -> J; c -> J -> done", "F:J F2:J"),
    "the next fork's fan-in": ("start -> F -> {a b} -> m -> F2 -> {c d} -> J -> done; m -> J", "F:m F2:J"),
    "meeting at a fork": ("start -> F -> {a b} -> F2 -> {c d} -> J -> done", "F:F2 F2:J"),
    "a shared failure stage": (f"start -> F -> {{a b}}; {{a b}} -> fix {FAIL}; fix -> m; {{a b}} -> m -> done", "F:m"),
    "failure with a second test": (
        'start -> F -> {a b}; {a b} -> fix [condition="outcome=fail && n<3"]; fix -> m; {a b} -> m -> done',
        "F:m",
    ),
    "an invented outcome": ('start -> F -> {a b}; a -> m [condition="outcome=good"]; b -> m -> done; a -> done', "F:m"),
    "only failures meet": (f"start -> F -> {{a b}}; {{a b}} -> m {FAIL}; m -> done", "F:m"),
    "a loop back to the fork": ("start -> F -> {a b} -> J -> check -> {F done}", "F:J"),
    "a branch that loops back": ("start -> plan -> F -> {a b} -> m -> done; a -> plan; b -> F", "F:m"),
    "a loop in a branch": ("start -> F -> {a b}; a -> t -> a; t -> J; b -> J -> done", "F:J"),
    "a loop entered at the fan-in": ("start -> J -> again -> F -> {a b} -> J; again -> done", "F:J"),
    "straight to the fan-in": ("start -> F -> {J a}; a -> b -> J -> done", "F:J"),
    "straight to the meeting": ("start -> F -> {m a}; a -> b -> m -> n -> done", "F:m"),
    "straight to an exit": ("start -> F -> {done a b}; {a b} -> J -> done", "F:J"),
    "two fan-ins": ("start -> F -> {a b c}; {a b} -> J -> J2; c -> J2 -> done", "F:J2"),
    "for_each": ("F [for_each=xs]; start -> F -> a -> b -> J -> done", "F:J"),
    "for_each, no fan-in": ("F [for_each=xs]; start -> F -> a -> done", "F:"),
    "for_each around a fork": ("F [for_each=xs]; start -> F -> F2 -> {a b} -> J2 -> c -> J -> done", "F:J F2:J2"),
    "for_each around a fork with no fan-in": (
        "F [for_each=xs]; start -> F -> F2 -> {a b} -> m -> J -> done",
        "F:J F2:m",
    ),
    "for_each in a branch": ("F2 [for_each=xs]; start -> F -> {F2 c}; F2 -> a -> J2 -> J; c -> J -> done", "F:J F2:J2"),
}


@pytest.mark.parametrize(("body", "joins"), JOINS.values(), ids=JOINS)
def test_branches_join_where_the_author_means(body, joins):
    assert " ".join(f"{fork.id}:{fork.join}" for fork in built(body).of_kind("fork")) == joins


def test_forks_nest_to_any_depth():
    levels = "".join(f"F{n} -> {{F{n + 1} a{n}}}; {{J{n + 1} a{n}}} -> J{n}\n" for n in range(1200))
    pipeline = built(f"start -> F0; J0 -> done; F1200 -> {{x y}} -> J1200\n{levels}")
    assert {fork.join == "J" + fork.id[1:] for fork in pipeline.of_kind("fork")} == {True}


CHOICES = {
    "keys": ('g -> a [label="[A] Approve"]; g -> b [label="Fix"]', "A:a F:b"),
    "one first letter": ('g -> a [label="Retry"]; g -> b [label="Reject"]', "1:a 2:b"),
    "a number that is taken": ('g -> a [label="[2] Go"]; g -> b [label="* Stay"]', "2:a 3:b"),
    "a label that begins with a digit": (
        'g -> a [label="2 more"]; g -> b [label="No"]; g -> c [label=Now]',
        "1:a 2:b 3:c",
    ),
    "one way on, to a stage called fix": ("g -> fix", "Y:fix N:"),
    "no comes first": ('g [mode=yes_no]; g -> a [label="Do not deploy"]; g -> b [label="Deploy"]', "Y:b N:a"),
    "keys say which": ('g [mode=yes_no]; g -> a [label="[N] Keep it"]; g -> b [label="[Y] Stop it"]', "Y:b N:a"),
    "conditions say which": (
        'g [mode=yes_no]; g -> a [label="Back", condition="!(outcome=success)"]; g -> b [label="On"]',
        "Y:b N:a",
    ),
    "two ways of saying no": ("g [mode=yes_no]; g -> a [label=Reject]; g -> b [label=Abort]", "Y: N:a"),
}


@pytest.mark.parametrize(("body", "ways"), CHOICES.values(), ids=CHOICES)
def test_each_choice_has_its_own_key_and_yes_never_takes_the_way_for_no(body, ways):
    choices = choices_of(built(f"g [shape=hexagon]; {body}").stages["g"])
    assert " ".join(f"{choice.key}:{choice.edge.target if choice.edge else ''}" for choice in choices) == ways
