"""What a user is told about a pipeline that is wrong."""

import pytest

import attractor
from attractor.graph.shell import bind
from attractor.graph.variables import expand

ENDS = "digraph { start [shape=Mdiamond]; done [shape=Msquare]; start -> done\n"
MANY = "".join(f"k{number}=1;" for number in range(5000))

FAULTS = [
    ("", "syntax", 1, 1, "end of the file"),
    ("what is this?", "syntax", 1, 1, "expected `digraph`"),
    ("graph { a -- b }", "syntax", 1, 1, "directed"),
    ("digraph {\n" + "{" * 10_000 + "}" * 10_001, "syntax", 2, 101, "nested"),
    (ENDS + 'a [prompt="open]}', "syntax", 2, 11, "never closed"),
    (ENDS + "a [label=<<b>]}", "syntax", 2, 10, "never closed"),
    (ENDS + " /* open }", "syntax", 2, 2, "never closed"),
    (ENDS + "a -> b", "syntax", 2, 7, "missing `}`"),
    (ENDS + "a [prompt=two words]}", "syntax", 2, 15, "quote a value"),
    (ENDS + "a [prompt=\u201cPlan\u201d]}", "syntax", 2, 11, "straight quotes"),
    (ENDS + "a \u2192 b}", "syntax", 2, 3, "write `->`"),
    (ENDS + "a [goal_gate\u200b=true]}", "syntax", 2, 4, "invisible"),
    ("digraph { done [shape=Msquare] }", "start_node", 1, 1, "no start"),
    (ENDS + "again [shape=Mdiamond]}", "start_node", 2, 1, "second start"),
    ("digraph { start [shape=Mdiamond] }", "terminal_node", 1, 1, "no exit"),
    (ENDS + "start -> start}", "start_no_incoming", 2, 10, "loop_restart"),
    (ENDS + "done -> done}", "exit_no_outgoing", 2, 9, "remove the edge"),
    ("digraph { start [shape=Mdiamond]\ndone [shape=Msquare] }", "reachability", 2, 1, "`done`"),
    (ENDS + "a [prompt=p, goal_gate=required, max_retries=1]}", "reachability", 2, 1, "`a`"),
    (ENDS + "start -> dome}", "edge_target_exists", 2, 10, "did you mean `done`"),
    (ENDS + "start [timeout=soon]}", "attribute_value", 2, 8, "duration"),
    (ENDS + 'start -> done [condition="a=1 &&"]}', "condition_syntax", 2, 16, "the end"),
    (ENDS + 'start -> done [condition="a=\u201cb\u201d"]}', "condition_syntax", 2, 16, "curly"),
    (ENDS + 'model_stylesheet="* { a: b c: d }"}', "stylesheet_syntax", 2, 1, "`;` is missing"),
    (ENDS + 'model_stylesheet="* { a: \u201cb\u201d }"}', "stylesheet_syntax", 2, 1, "curly"),
    (ENDS + 'a [prompt="@gone.md"]; start -> a}', "missing_file", 2, 4, "gone.md"),
]
DOUBTS = [
    (ENDS + "a [prompt=p]}", "reachability", 2, 1, "remove it"),
    (ENDS + "a; start -> a [condition=outcome]; a -> done}", "prompt_on_llm_nodes", 2, 1, "no prompt"),
    (
        ENDS + "a [shape=parallelogram]; start -> a [condition=outcome]; a -> done}",
        "tool_without_command",
        2,
        1,
        "tool_command",
    ),
    (ENDS + "retry_target=strat}", "retry_target_exists", 2, 1, "did you mean `start`"),
    (
        ENDS + "a [prompt=p, goal_gate=true]; start -> a [condition=outcome]; a -> done}",
        "goal_gate_has_retry",
        2,
        1,
        "retry_target",
    ),
    (ENDS + "a [type=tol]; start -> a [condition=outcome]; a -> done}", "type_known", 2, 4, "did you mean `tool`"),
    (ENDS + "start [fidelity=some]}", "fidelity_valid", 2, 8, "compact"),
]
CASES = [("error", *case) for case in FAULTS] + [("warning", *case) for case in DOUBTS]


@pytest.mark.parametrize(("severity", "text", "rule", "line", "column", "says"), CASES, ids=[c[5] for c in CASES])
def test_a_mistake_is_placed_shown_and_given_a_fix(project, severity, text, rule, line, column, says):
    file = project.write("p.dot", text)
    [found] = attractor.validate(file)
    assert str(found).startswith(f"{file}:{line}:{column}: {severity}: ")
    assert found.rule == rule
    assert found.fix
    assert says in f"{found.message} {found.fix}"
    written = text.split("\n")[line - 1]
    assert found.source_line in written
    assert found.source_line[found.caret :][:20] == written[column - 1 :][:20]


def test_validate_reports_each_bad_file_and_exits_with_2(project):
    files = [project.write(f"{index}.dot", case[0]).name for index, case in enumerate(FAULTS[:7])]
    done = project.cli("validate", *files, "missing.dot", ".", "--json")
    assert done.code == 2
    expected = [(file, "syntax") for file in files] + [("missing.dot", "unreadable"), (".", "unreadable")]
    assert [(found["file"], found["rule"]) for found in done.json] == expected
    assert set(done.json[0]) >= {"file", "line", "column", "rule", "severity", "message", "fix"}


def test_a_warning_shows_its_line_and_does_not_fail_validate(project):
    done = project.cli("validate", project.write("p.dot", ENDS + "retry_target=strat}").name)
    assert done.code == 0
    assert "  | retry_target=strat}\n  | ^\n  fix: did you mean `start`?" in done.out


LONG = 300_000


@pytest.mark.parametrize(
    ("statement", "rules"),
    [
        (f'start -> done [weight="{"1" * LONG}x"]', ["attribute_value"]),
        (f'start [prompt="@{"." * LONG} x"]', []),
        (f'start -> done [condition="{"(" * LONG}"]', ["condition_syntax"]),
        (f'start -> done [condition="a{" " * LONG}?"]', ["condition_syntax"]),
        (f'model_stylesheet="a{"/* " * LONG}"', ["stylesheet_syntax"]),
        ("/* " * LONG, ["syntax"]),
        ("<" * LONG, ["syntax"]),
        (f"edge [{MANY}] {'start -> done ' * 5000}", ["syntax"]),
        (f"node [{MANY}] {'{}' * 5000}", ["syntax"]),
        (f'model_stylesheet="{"a," * LONG}b {{{MANY}}}"', ["stylesheet_syntax"]),
    ],
    ids=["number", "include", "parentheses", "blanks", "stylesheet", "comments", "html", "edges", "scopes", "rules"],
)
def test_text_that_would_take_quadratic_time_or_memory_is_judged(project, statement, rules):
    found = attractor.validate(project.write("p.dot", f"{ENDS}{statement}}}"))
    assert [diagnostic.rule for diagnostic in found] == rules


@pytest.mark.parametrize("piece", ["${a:-", "$(", "$a.", "sh -e ", "case "])
def test_repeated_openings_with_no_known_name_stay_as_written(piece):
    text = "$" + piece * 5000
    assert expand(text, {}.get) == text
    assert bind(text, {}.get) == (text, {})
