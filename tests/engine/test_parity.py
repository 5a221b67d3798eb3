"""What any Attractor runner is expected to do, and the examples that other runners' descriptions give."""

import json
import re
from pathlib import Path

import pytest

import attractor
from attractor import Outcome
from tests.support.fake import verdict
from tests.support.needs import corpus

CHAIN = [f"n{number}" for number in range(12)]
ENDS = "a -> done; b -> done;"
BY_OUTCOME = 'start -> t; t -> a [condition="outcome=success"]; t -> b [condition="outcome=fail"];' + ENDS
GATE = "start -> t -> done; t [goal_gate=true, on_fail=continue, retry_target=t]"
ROUTES = {
    "a line": ("start -> a -> b -> c -> done", {}, "a b c"),
    "a long line": (" -> ".join(["start", *CHAIN, "done"]), {}, " ".join(CHAIN)),
    "the way for success": (BY_OUTCOME, {}, "t a"),
    "the way for failure": (BY_OUTCOME, {"t": "fail"}, "t b"),
    "two retries": ("start -> t -> done; t [max_retries=2]", {"t": ["fail", "fail", "success"]}, "t"),
    "a gate that bars the exit": (GATE, {"t": ["fail", "success"]}, "t t"),
    "a gate that passes": (GATE, {}, "t"),
    "condition before weight": ('start -> a [weight=9]; start -> b [condition="outcome=success"];' + ENDS, {}, "b"),
    "weight before name": ("start -> a; start -> b [weight=2];" + ENDS, {}, "b"),
    "name last": ("start -> b; start -> a;" + ENDS, {}, "a"),
    "a value from the stage before": (
        'start -> t -> u -> a; u -> b [condition="context.size=large"];' + ENDS,
        {"t": Outcome(context_updates={"size": "large"})},
        "t u b",
    ),
    "out and in": (
        "f [shape=component, max_parallel=1]; j [shape=tripleoctagon]; start -> f -> a -> j; f -> b -> j -> done",
        {},
        "a b f j",
    ),
}


@pytest.mark.parametrize("case", ROUTES)
def test_a_run_takes_the_expected_route(walk, case):
    body, outcomes, route = ROUTES[case]
    report = walk(body, **outcomes)
    assert (report.status, report.completed_nodes) == ("completed", ["start", *route.split(), "done"])


@pytest.mark.parametrize("body", ["a -> z; z [shape=Msquare]", "s -> a; s [shape=Mdiamond]"])
def test_a_pipeline_needs_a_start_and_an_exit(project, body):
    assert "error" in {found.severity for found in attractor.validate(project.pipeline(f"digraph {{ {body} }}"))}


def test_an_orphan_is_a_warning(project):
    found = attractor.validate(project.pipeline('start -> done; lost [prompt="Work"]'))
    assert {each.severity for each in found if "lost" in each.message} == {"warning"}


def test_graph_attributes_stylesheets_and_attributes_over_several_lines_reach_the_model(project, fake):
    report = project.run("""graph [goal="a kite", label="Kites", model_stylesheet="box { llm_model: claude-opus-4-6 }"]
        a [
            shape=box,
            prompt="Build $goal"
        ]
        start -> a -> done""")
    assert (fake.requests[0].prompt, fake.requests[0].model) == ("Build a kite", "claude-opus-4-6")
    assert report.context["graph.label"] == "Kites"


def test_a_person_is_offered_the_edges_and_picks_one(walk):
    person = attractor.RecordingInterviewer(attractor.QueueInterviewer(["Right"]))
    body = "ask [shape=hexagon]; start -> ask; ask -> a [label=Left]; ask -> b [label=Right];" + ENDS
    assert walk(body, {"interviewer": person}).completed_nodes == ["start", "ask", "b", "done"]
    assert [option.label for option in person.recordings[0][0].options] == ["Left", "Right"]


def test_a_resumed_run_ends_as_an_unbroken_one_does(project, fake):
    body = "start -> a -> b -> done"
    whole, resumed = project.run(body), attractor.resume(project.run(body, max_steps=2).id, max_steps=9)
    assert (resumed.completed_nodes, resumed.context) == (whole.completed_nodes, whole.context)


def test_a_custom_handler_runs(project):
    report = project.run("start -> a -> done; a [type=greet]", handlers={"greet": lambda step: "hello"})
    assert report.context["a.output"] == "hello"


def test_a_plan_is_built_and_reviewed_and_leaves_its_files(project, fake):
    fake.queue("A plan.", verdict("success"), verdict("success"))
    report = project.run("""goal="Print a greeting"; plan [prompt="Think about $goal"]
        build [prompt="Build it", goal_gate=true]; review [prompt="Look it over"]; start -> plan -> build
        build -> review [condition="outcome=success"]; build -> plan [condition="outcome=fail"]
        review -> done [condition="outcome=success"]; review -> build [condition="outcome=fail"]""")
    folder, stages = Path(report.folder), ["plan", "build", "review"]
    checkpoint = json.loads((folder / "checkpoint.json").read_text())
    assert report.status == "completed" and checkpoint["current_node"] == "done"
    assert checkpoint["completed_nodes"] == ["start", *stages, "done"]
    assert all((folder / s / name).is_file() for s in stages for name in ("prompt.md", "response.md", "status.json"))


def published_examples():
    """Those that have a start: one more shows only a stylesheet."""
    text = "\n".join(path.read_text() for path in sorted(corpus("seeds").iterdir()))
    inline = [json.loads(body)["dot_source"] for body in re.findall(r"'(\{\"dot_source.*\})'", text)]
    return [dot for dot in re.findall(r"(?ms)^digraph.*?^\}", text) + inline if "Mdiamond" in dot]


def example(word):
    (found,) = (dot for dot in published_examples() if word in dot)
    return found


def test_the_published_review_loop_goes_round_on_a_failure(project, fake):
    fake.queue("A plan.", verdict("fail"), verdict("success"))
    report = project.run(example("REST API"))
    assert report.status == "completed" and report.completed_nodes.count("implement") == 2
    assert len(published_examples()) == 6


def test_the_published_one_liner_and_variables_run(project, fake):
    assert project.run(example("haiku")).status == "completed" and "haiku" in fake.requests[0].prompt
    assert project.run(example("${language}"), variables={"language": "Zig"}).status == "completed"
    assert "CLI tool using Zig" in fake.requests[-1].prompt


def test_the_published_fork_runs_its_three_branches(project, fake):
    assert project.run(example("tripleoctagon")).status == "completed"
    assert sorted(seen.prompt[-1] for seen in fake.requests) == ["A", "B", "C"]


def test_the_published_supervisor_tries_its_child_again(project):
    project.pipeline('start -> a -> done; a [type=tool, tool_command="test ${stack.iteration} = 3"]', "child.dot")
    report = project.run(example("child_graph"))
    assert report.status == "completed" and report.stages["supervisor/a"].attempts == 3


@pytest.mark.parametrize(("outcome", "status"), [("success", "completed"), ("fail", "failed")])
def test_the_published_code_review_depends_on_its_tests(project, fake, outcome, status):
    fake.queue("Analysed.", verdict(outcome))
    assert project.run(example("CodeReview")).status == status
    assert fake.requests[0].model == "claude-sonnet-4-5-20250929"
