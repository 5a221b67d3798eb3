"""Mistakes that would cost a run, and the look-alikes that are no mistake."""

import pytest

import attractor
from tests.support.needs import corpus

DECLARED = {
    "ask": "prompt=p",
    "work": "prompt=p",
    "tests": "shape=parallelogram, tool_command=make",
    "route": "shape=diamond",
    "gate": "shape=hexagon",
    "fork": "shape=component",
    "join": "shape=tripleoctagon",
}
CHOICES = 'start -> gate; gate -> done [label="[A] Approve"]; gate -> work [label=Revise]; work -> done;'
EACH = "start -> ask -> fork -> work -> join -> done;"


def lint(project, body):
    words = body.replace(";", " ").replace("{", " ").replace("}", " ").split()
    declared = "".join(f"{name} [{attributes}]\n" for name, attributes in DECLARED.items() if name in words)
    return attractor.validate(project.pipeline(declared + body))


def when(source, condition):
    return f'start -> {source} -> done; {source} -> done [condition="{condition}"];'


def after(source, condition):
    return f'start -> {source} -> route -> done; route -> done [condition="{condition}"];'


def prompt(text):
    return f'start -> ask -> work -> done; work [prompt="{text}"];'


def schema(text):
    return 'start -> ask -> work -> done; ask [output_schema="' + text.replace("'", '\\"') + '"];'


WARNINGS = [
    (when("tests", "outcome=green"), "unknown_outcome", "never `green`"),
    (after("tests", "outcome=sucess"), "unknown_outcome", "did you mean `success`"),
    (when("ask", "outcome=fial"), "unknown_outcome", "did you mean `fail`"),
    (when("tests", "tests.outcome!=red"), "unknown_outcome", "never `red`"),
    (when("tests", "preferred_label=Go"), "unknown_label", "gives no label"),
    (CHOICES + 'work -> done [condition="gate.label=Revize"]', "unknown_label", "did you mean `revise`"),
    (CHOICES + "gate [default_choice=Aprove]", "unknown_choice", "did you mean `Approve`"),
    (CHOICES + 'gate -> done [label="[a] Abort"]', "accelerator_clash", "`Approve` and `Abort`"),
    ("start -> gate; start -> done [weight=1]", "gate_without_edges", "`gate`"),
    (prompt("Do $aks.output"), "unknown_stage", "did you mean `ask.output`"),
    (when("work", "wrok.outcome=fail"), "unknown_stage", "did you mean `work.outcome`"),
    (prompt("Do ${ask.ouput}"), "unwritten_value", "did you mean `ask.output`"),
    (prompt("Do ticket ${ticket}"), "unwritten_value", 'vars="ticket"'),
    (prompt("Do it") + '; ask [thread_id="${who}"]', "unwritten_value", 'vars="who"'),
    (prompt("Do ${tikcet}") + 'vars="ticket"', "unwritten_value", "did you mean `ticket`"),
    (after("tests", "context.coverage>80"), "unwritten_value", "`coverage`"),
    (when("tests", "outcom=fail"), "unwritten_value", "did you mean `outcome`"),
    ("start -> tests -> done; tests [tool_env=region]", "unwritten_value", "`region`"),
    ("start -> fork -> work -> join -> done; fork [for_each=files]", "unwritten_value", "`files`"),
    (prompt("p") + 'model_stylesheet="#wrk { timeout: 1m }"', "unused_selector", "did you mean `#work`"),
    (prompt("p") + 'ask [class=fast]; model_stylesheet=".fsat { timeout: 1m }"', "unused_selector", "`.fast`"),
    (when("ask", "x=1") + 'ask -> tests [condition="x=2"]; ', "dead_end", "`tests`"),
    (when("ask", "x=1") + 'ask -> work [condition="x=2"]; work -> tests -> work', "exit_unreachable", "`work`"),
    ('start -> tests; tests -> done [condition="outcome=fail && outcome!=retry"]', "outcome_without_route", "`tests`"),
    ("start -> ask -> {work tests} -> done", "ambiguous_edges", "to `tests`"),
    ("start -> tests; tests -> work [label=Fix]; tests -> done [label=Go]; work -> done", "ambiguous_edges", "`done`"),
    ("out [shape=Msquare]; start -> fork -> {ask work}; ask -> done; work -> out", "branches_join", "never meet"),
    ('c [child_graph="gone.dot"]; start -> c -> done', "missing_child", "gone.dot"),
]
ERRORS = [
    ("start -> fork -> work -> done; fork [for_each=xs]", "for_each_fan_in", "tripleoctagon"),
    (EACH + "fork [for_each=xs]; fork -> tests -> join", "for_each_branches", "2 edges"),
    ('c [type="stack.manager_loop"]; start -> c -> done', "child_named", "child_graph"),
    (schema("{'type': 'objekt'}"), "output_schema_valid", "objekt"),
    (schema("{'properties': 3}"), "output_schema_valid", "3"),
]
CASES = [("warning", *case) for case in WARNINGS] + [("error", *case) for case in ERRORS]
CORRECT = [
    when("ask", "outcome=needs_replan"),
    after("ask", "context.coverage>80 && preferred_label=Ship"),
    when("tests", "outcome=flaky") + 'tests [tool_command="check > $stage.status_file"]',
    when("tests", "coverage>80") + "tests [parse_json=true]",
    'start -> tests; tests -> done [condition="outcome=success"]',
    'start -> ask; ask -> done [condition="outcome=approved"]; ask -> ask [condition="outcome=rejected"]',
    when("tests", "outcome=success")
    + 'tests -> route [condition="outcome=fail"]; route -> done [condition="outcome=fail"]',
    "start -> ask; ask -> work [label=Fix]; ask -> done [label=Ship]; work -> done",
    "start -> route -> {work done}; route [prompt=which]; work -> done",
    CHOICES + "gate [default_choice=work]",
    CHOICES + "gate [default_choice=a]",
    prompt(r"$goal ${ask.output} ${note:-none} \\${text} ${HOME} $5 $file ${internal.node_visit_count}"),
    prompt("${plan.steps}") + "ask [output_key=plan]",
    prompt("${risk}") + 'ask [prompt="Put the risk in the context"]',
    prompt("${risk} ${ask.risk}") + schema("{'properties': {'risk': {'type': 'string'}}}"),
    EACH + 'fork [for_each=files]; ask [output_key=files]; work [prompt="${item.name}"]',
    'start -> tests -> done; tests [tool_command="for f in *; do echo ${f} $f.output; done"]',
    'c [child_graph="made/sub.dot"]; start -> ask -> c -> done; ask [prompt="Write made/sub.dot."]',
    'c [child_graph="$run.workdir/sub.dot"]; start -> c -> done',
    'c [child_graph="pipeline.dot"]; start -> c -> done',
]


@pytest.mark.parametrize(("severity", "body", "rule", "says"), CASES, ids=[f"{c[2]}-{c[3]}" for c in CASES])
def test_a_costly_mistake_is_reported_once_with_a_fix(project, severity, body, rule, says):
    found = lint(project, body)
    assert [(diagnostic.severity, diagnostic.rule) for diagnostic in found] == [(severity, rule)]
    assert says in f"{found[0].message} {found[0].fix}"


@pytest.mark.parametrize("body", CORRECT, ids=range(len(CORRECT)))
def test_a_correct_pipeline_gets_no_noise(project, body):
    assert lint(project, body) == []


def test_a_schema_cannot_bring_in_another_file(project):
    other = project.write("other.json", '{"type": "object"}')
    [found] = lint(project, schema(f"{{'$ref': '{other.as_uri()}'}}"))
    assert found.rule == "output_schema_valid"
    assert "not fetched" in found.message


def test_each_of_many_faults_is_reported_and_the_first_get_a_suggestion(project):
    stages = "".join(f'step{n} [prompt="${{stpe{n}.output}}"]; step{n} -> step{n + 1}\n' for n in range(1500))
    found = lint(project, f"{stages} step1500 [prompt=p]; start -> step0; step1500 -> done")
    assert len(found) == 1500
    assert found[7].fix == "did you mean `step7.output`?"


def test_public_pipelines_have_no_errors():
    files = [file for file in corpus("pipelines").rglob("*") if file.suffix in (".dot", ".fabro")]
    assert len(files) == 126
    assert [str(found) for file in files for found in attractor.validate(file) if found.severity == "error"] == []


def test_an_empty_prompt_file_is_not_silently_replaced_by_the_label(project):
    (project.folder / "plan.md").write_text("\n")
    [found] = lint(project, 'start -> ask -> done; ask [label=Plan, prompt="@plan.md"]')
    assert found.rule == "empty_prompt_file"
