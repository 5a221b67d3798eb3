"""A dry run shows what a run would do, and does none of it."""

import os
from pathlib import Path

import pytest

import attractor


def dry(project, body, **options):
    return attractor.dry_run(project.pipeline(body), workdir=project.workdir, **options)


def route(project, body, **options):
    result = dry(project, body, **options)
    assert result.status == "completed", result.error
    return " ".join(result.completed_nodes)


def test_it_shows_models_prompts_and_commands_and_touches_nothing(project, fake):
    pipeline = project.pipeline("""
        goal="Paint it $colour"
        plan [prompt="Plan: $goal\x1b[2J", llm_model=opus]
        make [shape=parallelogram, tool_command="touch $colour"]
        ask [shape=house, label="Good?"]
        start -> plan -> make -> ask -> done
    """)
    options = ("--dry-run", "--var", "colour=red", "--logs-dir", "logs")
    done = project.cli("run", pipeline, *options)
    assert done.code == 0, done
    for shown in ("claude-opus-5-6", "Plan: Paint it red\n", "$ touch red", "Good?"):
        assert shown in done.out
    result = project.cli("run", pipeline, *options, "--json").json
    assert result["completed_nodes"] == ["start", "plan", "make", "ask", "done"]
    assert (result["status"], result["cost_usd"], result["error"], result["unresolved"]) == ("completed", 0, None, [])
    assert (result["id"], result["context"]["colour"]) == (None, "red")
    assert fake.requests == []
    assert list(project.workdir.iterdir()) == []
    assert not Path(os.environ["ATTRACTOR_HOME"]).exists()


def test_it_exits_with_1_when_only_a_failure_leads_out(project):
    pipeline = project.pipeline('a [prompt=A]; start -> a -> a; a -> done [condition="outcome=fail"]')
    done = project.cli("run", pipeline, "--dry-run")
    assert done.code == 1
    assert "no route" in done.out


def test_values_that_come_later_stay_references_and_a_missing_input_is_named(project):
    body = 'vars="who"; a [prompt=A]; b [prompt="$who ${a.output:-none} ${x:-y}"]; start -> a -> b -> done'
    result = dry(project, body)
    assert (result.status, result.missing_inputs) == ("completed", ["who"])
    assert result.stages[2].prompt == "$who ${a.output} y"


def test_options_choose_the_model_without_a_key(project):
    body = "a [prompt=A]; b [prompt=B, llm_model=old]; start -> a -> b -> done"
    stages = dry(project, body, model="flash", map_model={"old": "sol"}).stages[1:3]
    assert [(s.model, s.provider, s.configured) for s in stages] == [
        ("gemini-3.8-flash", "gemini", False),
        ("gpt-6.2-sol", "openai", False),
    ]


@pytest.mark.parametrize(
    ("edges", "expected"),
    [
        ('a -> b [condition="outcome=fail"]; a -> c [condition="outcome=success"]', "a c"),
        ('a -> b; a -> c [condition="outcome!=fail"]', "a c"),
        ("a -> b; a -> c [weight=2]", "a c"),
        ('a [shape=house]; a -> b [label="Reject"]; a -> c [label="Approve"]', "a c"),
        ('a -> b [condition="mode=slow"]; a -> c [condition="mode=fast"]', "a c"),
        ('a -> b [condition="internal.node_visit_count > 3"]; a -> c', "a c"),
        ('a -> done [condition="preferred_label=DONE"]; a -> c [condition="preferred_label=MORE"]', "a c"),
        ("a -> a [weight=9]; a -> c", "a c"),
        ("b [goal_gate=required]; a -> done [weight=9]; a -> b", "a b"),
        ("b [goal_gate=required]; c [goal_gate=required]; a -> c [weight=9]; a -> b -> c", "a b c"),
        ("d [goal_gate=required]; a -> c [weight=9]; a -> d -> a", "a d a c"),
    ],
)
def test_it_takes_the_way_of_a_run_that_goes_well(project, edges, expected):
    body = f"node [prompt=Work]; start -> a; b -> done; c -> done; {edges}"
    assert route(project, body, variables={"mode": "fast"}) == f"start {expected} done"


def test_required_gates_that_exclude_each_other_leave_no_route(project):
    result = dry(project, "node [prompt=Work, goal_gate=required]; start -> {a b} -> done")
    assert result.status == "failed"
    assert "required goal gate" in result.error


def test_every_branch_of_nested_forks_is_shown_once(project):
    body = """node [prompt=Work]; f [shape=component]; g [shape=component]; c [goal_gate=required]
        j [shape=tripleoctagon]; k [shape=tripleoctagon]
        start -> f -> {a g}; a -> j; g -> {b c} -> k -> j -> done"""
    shown = " ".join(f"{stage.id}{stage.depth}" for stage in dry(project, body).stages)
    assert shown == "start0 f0 a1 g1 b2 c2 k1 j0 done0"


def test_a_child_is_shown_with_its_inputs_and_one_that_is_not_there_yet_is_noted(project):
    project.pipeline('inner [prompt="Do $job"]; start -> inner -> done', "child.dot")
    body = """a [shape=hexagon, child_graph="child.dot", var.job="$what"]; b [shape=hexagon, child_graph="later.dot"]
        c [shape=hexagon, child_graph="child.dot"]; w [prompt="Write later.dot"]; start -> a -> w -> b -> c -> done"""
    result = dry(project, body, variables={"what": "this"})
    stages = {stage.id: stage for stage in result.stages}
    assert result.status == "completed"
    assert (stages["a/inner"].prompt, stages["a/inner"].depth) == ("Do this", 1)
    assert "an earlier stage must write" in stages["b"].note
    assert "shown above" in stages["c"].note


def test_a_long_pipeline_with_countless_routes_is_walked_once(project):
    steps = (f"s{n} [goal_gate=required]; s{n} -> {{a{n} b{n}}} -> s{n + 1} -> s0" for n in range(1500))
    result = dry(project, f"node [prompt=Work]; start -> s0; {'; '.join(steps)}; s1500 -> done")
    assert len(result.stages) == 3003
