"""Conditions, variables and stylesheets, and how `attractor info` shows a pipeline."""

import pytest

from attractor.graph.conditions import parse_condition
from attractor.graph.dialects import condition_key, lookup_in
from attractor.graph.variables import expand

VALUES = {"outcome": "success", "preferred_label": "[F] Fix it", "graph.goal": "G", "n": 3, "off": False}
LOOKUP = lookup_in(VALUES | {"empty": "", "item": {"tags": ["ab", "c"]}, "a.b": "$n", "text": "x && y"})


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("outcome=success", True),
        ("Outcome == PASSED", True),
        ("outcome != success", False),
        ("preferred_label=fix it", True),
        ("context.n = 3.0 && n > 2 && n <= 3", True),
        ("text > 1 || unknown < 1", False),
        ("n=3 || n=1 && off", True),
        ("(n=3 || n=1) && off", False),
        ("!off && !unknown && n", True),
        ("text = \"x && y\" && unknown = ''", True),
        ("text contains y && item.tags contains ab", True),
        ("item.tags contains a", False),
    ],
)
def test_a_condition_holds_or_not(text, holds):
    assert parse_condition(text, condition_key).holds(LOOKUP) is holds


@pytest.mark.parametrize("text", ["=a", "a=", "a=1 & b=2", "a=1 and b=2", "(a", "a)", "a > many", 'a="open'])
def test_a_malformed_condition_is_refused(text):
    with pytest.raises(ValueError, match=r"expected|compares numbers"):
        parse_condition(text)


@pytest.mark.parametrize(
    ("text", "expanded"),
    [
        ("$goal. $n.txt $goals", "G. 3.txt $goals"),
        ("$a.b ${a.b} ${ctx.a.b}", "$n $n $n"),
        ("${unknown:-d} ${empty:-d} ${off:-d} ${n:-d}", "d d false 3"),
        (r"\$goal $5 $HOME ${unknown} $", "$goal $5 $HOME ${unknown} $"),
        ("$item.tags.1 $item.tags ${item.tags.2}", 'c ["ab","c"] ${item.tags.2}'),
    ],
)
def test_references_expand_once_and_unknown_ones_stay(text, expanded):
    assert expand(text, LOOKUP) == expanded


def test_the_more_specific_or_later_style_wins_and_a_stage_outranks_all(project):
    file = project.pipeline("""llm_model=graph
        model_stylesheet="#id, #own { llm_model: id } .a { llm_model: a } .b { llm_model: b } /* a comment */
            .my-group { model: group } oval { llm_model: shape } * { llm_model: any }"
        any; shape [shape=oval]; classes [shape=oval, class="b,a"]; id [class=a]; own [llm_model=own]
        subgraph { label="My Group"; member }
        subgraph { node [llm_model=default]; default; styled [class=a] }
        start -> done""")
    nodes = project.cli("info", file, "--json").json["nodes"][2:]
    models = [node["attributes"]["llm_model"] for node in nodes]
    assert models == ["any", "shape", "b", "id", "own", "group", "default", "a"]


def test_info_shows_stages_and_edges(project):
    file = project.pipeline("""goal=Mend
        test [shape=parallelogram, tool_command=pytest]
        start -> test; test -> done [condition="outcome=success"]""")
    shown = project.cli("info", file, "--json").json
    assert (shown["name"], shown["goal"]) == ("Test", "Mend")
    assert {node["id"]: node["kind"] for node in shown["nodes"]} == {"start": "start", "done": "exit", "test": "tool"}
    assert [(edge["source"], edge["target"]) for edge in shown["edges"]] == [("start", "test"), ("test", "done")]
    words = " ".join(project.cli("info", file).out.split())
    assert "test tool pytest" in words
    assert "test -> done outcome=success" in words
