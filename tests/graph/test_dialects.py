"""Pipelines written for other runners mean the same here."""

import pytest

import attractor
from attractor.graph.answers import answers_of
from attractor.runs.loading import Extensions

QUIET = "[default]\nreply = 'Done.'"


def load(project, body):
    return Extensions().loader().load(str(project.pipeline(body)))[0]


def stage_with(project, attributes, graph=""):
    return load(project, f"{graph}\na [{attributes}]\nstart -> a -> done").stages["a"]


def findings(project, body, rule):
    return [found for found in attractor.validate(project.pipeline(body)) if found.rule == rule]


@pytest.mark.parametrize(
    ("attributes", "field", "value"),
    [
        ("llm_prompt=Go, Model=opus", "llm_model", "opus"),
        ("reasoning=high", "reasoning_effort", "high"),
        ("agent_tool=codex", "backend", "codex"),
        ('backend="Claude-Code"', "backend", "claude"),
        ("fidelity=summary_high", "fidelity", "summary:high"),
        ("shape=hexagon, question_type=yesno", "mode", "yes_no"),
        ("max_node_visits=3", "max_visits", 3),
        ("timeout=4999", "timeout", 4999),
        ("timeout=5000", "timeout", 5),
        ("shape=tab", "kind", "llm"),
        ("shape=parallel", "kind", "fork"),
        ("shape=parallel_fan_in", "kind", "join"),
        ("shape=doublecircle", "kind", "llm"),
        ("node_type=conditional", "kind", "conditional"),
        ('node_type="stack.observe", is_codergen=true', "kind", "llm"),
        ("node_type=conditional, type=tool, script=true", "kind", "tool"),
        ('type=subgraph, graph_ref="pipeline.dot"', "kind", "child"),
        ('shape=house, "stack.child_workflow"="pipeline.dot"', "kind", "child"),
        ('dot_file="pipeline.dot"', "kind", "child"),
        ('type="wait.human", child_graph="pipeline.dot"', "kind", "human"),
    ],
)
def test_other_spellings_give_the_canonical_stage(project, attributes, field, value):
    assert getattr(stage_with(project, attributes), field) == value


def test_graph_attributes_are_defaults_for_stages(project):
    graph = 'max_node_visits=2; default_node_timeout="5m"; context_fidelity_default=truncate; context_thread_default=t'
    stage = stage_with(project, "prompt=Go", graph)
    assert (stage.max_visits, stage.timeout, stage.fidelity, stage.thread_id) == (2, 300, "truncate", "t")
    assert stage_with(project, "shape=hexagon", graph).timeout is None


@pytest.mark.parametrize(
    ("attributes", "kind"),
    [
        ("shape=house", "child"),
        ('type="stack.manager_loop"', "child"),
        ("shape=hexagon", "human"),
        ('shape=house, type="wait.human"', "human"),
    ],
)
def test_the_graphs_child_serves_a_supervisor_and_no_gate(project, attributes, kind):
    project.pipeline("start -> done", "child.dot")
    stage = stage_with(project, attributes, 'stack.child_dotfile="child.dot"; stack.child_workdir=sub')
    assert (stage.kind, stage.child_graph, stage.child_workdir) == (
        (kind, "child.dot", "sub") if kind == "child" else (kind, "", "")
    )


def test_a_bare_timeout_read_as_milliseconds_gets_a_warning(project):
    (found,) = findings(project, "node [timeout=7200]\nstart -> a -> b -> done", "timeout_unit")
    assert "7.2 seconds" in found.message


def test_a_prompt_file_lies_beside_the_pipeline(project):
    (project.folder / "task.md").write_text("Do {{ goal }}.")
    assert stage_with(project, 'prompt_file="task.md"').prompt == "Do ${goal}."
    assert stage_with(project, 'prompt="First.", prompt_file="task.md"').prompt == "First.\n\nDo ${goal}."
    assert findings(project, 'a [prompt_file="gone.md"]\nstart -> a -> done', "missing_file")


def test_a_visit_limit_on_the_graph_ends_a_loop(project):
    body = """max_node_visits=2; a [script=true]; start -> a
        a -> a [condition="outcome=success"]; a -> done [condition="outcome=fail"]"""
    report = project.run(body)
    assert report.status == "failed"
    assert "max_visits" in report.error


def test_declared_inputs_have_defaults_or_must_be_given(project):
    body = """vars="who, greeting=good day"; mark="!"
        a [script="echo {{ greeting }} $input.who$mark {{inputs.extra}}"]
        start -> a -> done"""
    with pytest.raises(attractor.AttractorError, match=r"who.*extra"):
        project.run(body)
    report = project.run(body, variables={"who": "$(echo Ann)", "extra": "x"})
    assert report.context["a.output"] == "good day $(echo Ann)! x"
    assert project.run(body, variables={"who": "Bo", "extra": "x", "mark": "?"}).context["a.output"] == "good day Bo? x"


def test_a_list_of_inputs_that_is_not_one_is_refused(project):
    assert findings(project, 'vars="a=1, 2"\nstart -> done', "attribute_value")


def test_a_commands_output_goes_by_many_names(project):
    names = "$tool_stdout $command.output $tool.a.output $a.stdout $a.result ${codergen.a.output} $context.a.output"
    report = project.run(f"""a [script="echo hi"]; b [script="echo {names}"]
        start -> a
        a -> b [condition="context.tool_stdout=hi && a.stdout=hi && a.result=hi"]
        b -> done""")
    assert report.context["b.output"] == " ".join(["hi"] * 7)


def test_a_value_named_result_is_still_the_pipelines_own(project):
    body = 'a [prompt=Go]\nstart -> a\na -> done [condition="a.result=good && tests.result=green"]'
    script = '[stage.a]\ncontext = { "a.result" = "good", "tests.result" = "green" }'
    assert project.run(body, script).status == "completed"


@pytest.mark.parametrize(
    "path", ["$KILROY_STAGE_STATUS_PATH", "${KILROY_STAGE_STATUS_FALLBACK_PATH}", "{stage_dir}/status.json"]
)
def test_other_runners_status_files_are_this_visits(project, path):
    project.write("verdict.json", '{"status": "FAILED"}')
    body = f'a [script="cp verdict.json {path}; echo $KILROY_RUN_ID"]\nstart -> a -> done'
    report = project.run(body)
    assert (report.status, report.context["a.output"]) == ("failed", report.id)


@pytest.mark.parametrize(
    "text",
    [
        "docker inspect -f '{{.Name}} {{ json .State }}'",
        "Write {{ user.name | upper }} and {% if admin %} in the page",
        "List {{ tool.name }} and {{ graph.nodes }} with {{ outcome }}",
        "Use ${{ inputs.topic }} in the workflow",
        "Keep ${stage_dir} and {{ 'topic' }}",
    ],
)
def test_templates_meant_for_other_programs_stay_as_written(project, text):
    assert stage_with(project, f'prompt="{text}"', "vars=topic").prompt == text


@pytest.mark.parametrize(
    "text", ["{{ .topic }}", "{{.Goal}}", "{% if topic %}", "{{ inputs.x | upper }}", "{% include 'p.md' %}"]
)
def test_go_and_jinja_templates_are_refused(project, text):
    (found,) = findings(project, f'vars=topic\na [prompt="{text}"]\nstart -> a -> done', "foreign_template")
    assert (found.severity, found.line) == ("error", 5)


def test_a_backslash_keeps_a_template_as_text(project):
    stage = stage_with(project, r'prompt="\{{ topic }} \{% if topic %}"', "vars=topic")
    assert stage.prompt == "{{ topic }} {% if topic %}"


@pytest.mark.parametrize("attribute", ["type", "node_type"])
def test_a_private_stage_type_is_refused_before_anything_runs(project, attribute):
    with pytest.raises(attractor.AttractorError, match=r"acme\.deploy"):
        project.run(f'a [script="touch ran"]; b [{attribute}="acme.deploy"]\nstart -> a -> b -> done')
    assert not (project.workdir / "ran").exists()


@pytest.mark.parametrize(("command", "way"), [("true", "good"), ("false", "bad")])
@pytest.mark.parametrize(
    "routes",
    [
        "a -> d; d [shape=diamond]; d -> good [label=Pass]; d -> bad [label=FAILED]",
        "a -> good [label=success]; a -> bad [label=fail]",
        'a -> d; d [shape=diamond, condition="outcome=success"]; d -> good [label=true]; d -> bad [label=No]',
        'a -> d; d [shape=diamond, condition="a.exit_code>0"]; d -> bad [condition=true]; d -> good [condition=false]',
    ],
)
def test_labels_stand_for_conditions_where_nobody_picks_an_edge(project, routes, command, way):
    body = f"a [script={command}]; good [script=true]; bad [script=true]\nstart -> a\n{routes}\ngood, bad -> done"
    assert project.run(body).completed_nodes[-2] == way


@pytest.mark.parametrize(
    ("source", "own", "key", "asked"),
    [
        ("script=true", "", "ready", True),
        ("script=true, output_key=ready", "", "ready", False),
        ("script=true, parse_json=true", "", "count", False),
        ("script=true, parse_json=true", "", "ready", True),
        ('script="echo ready", parse_json=true', "", "ready", False),
        (r'prompt=Go, output_schema="{\"properties\": {\"ready\": {}}}"', "", "first.ready", False),
        ("script=true", r'output_schema="{\"properties\": {\"ready\": {}}}"', "ready", False),
        ("shape=component, for_each=files", "", "item.kind", False),
    ],
)
def test_a_model_is_not_asked_for_a_value_that_has_another_source(project, source, own, key, asked):
    body = f"""first [{source}]; a [prompt="Say whether it is ready, given $count" {own}]
        start -> first -> a; a -> end [condition="{key}=yes"]; end [shape=tripleoctagon]; end -> done"""
    pipeline = load(project, body)
    assert answers_of(pipeline, pipeline.stages["a"]).needs_verdict == asked


def test_require_status_makes_silence_a_failure(project):
    assert project.run("a [prompt=Go, require_status=true]\nstart -> a -> done", QUIET).status == "failed"


@pytest.mark.parametrize(
    ("body", "fix"),
    [
        ("a [max_retrys=2]", "did you mean `max_retries`?"),
        ("node [max_turn=2]; b; c; a -> b -> c -> done", "did you mean `max_turns`?"),
        ('a -> done [conditon="outcome=fail"]', "did you mean `condition`?"),
        ("max_budget=5", "did you mean `max_budget_usd`?"),
        ("max_retries=5", "did you mean `default_max_retries`?"),
        ("a [max_steps=5]", "set it on the graph"),
        ('model_stylesheet="* { sandbox: on; }"', "remove it"),
        ("a [script=true, allowed_tools=Read]", "`llm`"),
        ('a [shape=diamond, condition="x=1"]', "set it on an edge"),
        ("a [var.x=1]", "remove it"),
        ("a [stack.child_autostart=false]", ""),
    ],
)
def test_an_ignored_attribute_gets_one_warning(project, body, fix):
    (found,) = findings(project, f"{body}\nstart -> a -> done", "unknown_attribute")
    assert found.severity == "warning"
    assert fix in found.fix


def test_drawing_inputs_defaults_and_custom_handlers_get_no_warning(project):
    body = """rankdir=LR; size=8; Target=src; team=core; node [max_turns=3, fillcolor=red]
        a [prompt="Fix $size of $Target for $graph.team", URL="x"]; b [shape=component, max_budget_usd=1]
        c [type=mine, anything=1]
        start -> a -> b -> c -> done [penwidth=2]"""
    assert not findings(project, body, "unknown_attribute")
    assert load(project, body).inputs == {"Target": "src"}
