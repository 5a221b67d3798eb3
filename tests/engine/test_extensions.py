"""Handlers, transforms, lint rules and backends of the user's own, given in Python or installed."""

import asyncio

import pytest

import attractor
from attractor import Outcome

ONE = "a [type=mine, colour=red]; start -> a -> done"
PLUGIN = """
def shout(step):
    return step.expand(step.stage.get("text")).upper()

def echo(task):
    return "echo: " + task.prompt.splitlines()[0]

def add_goal(graph):
    graph.attributes["goal"] = ("from the transform", 0)
    return graph

def no_todo(pipeline):
    for stage in pipeline.stages.values():
        if "TODO" in stage.prompt:
            yield pipeline.diagnostic(stage.place("prompt"), "no_todo", "error", "it is unfinished", "finish it")
"""
POINTS = {"handlers": "shout", "backends": "echo", "transforms": "add_goal", "rules": "no_todo"}
USES_ALL = 'a [type=shout, text="$goal"]; b [backend=echo, prompt="Say $a.output"]; start -> a -> b -> done'


@pytest.fixture
def site(project, monkeypatch):
    (info := project.folder / "site" / "acme-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("".join(f"[attractor.{k}]\n{v} = acme:{v}\n" for k, v in POINTS.items()))
    (info.parent / "acme.py").write_text(PLUGIN)
    monkeypatch.setenv("PYTHONPATH", str(info.parent))
    return info.parent


def test_all_four_kinds_come_through_entry_points(project, site):
    done = project.cli("run", project.pipeline(USES_ALL), "--json")
    assert done.json["context"]["b.output"] == "echo: Say FROM THE TRANSFORM", done
    checked = project.cli("validate", project.pipeline(USES_ALL.replace("Say", "TODO")), "--json")
    assert [found["rule"] for found in checked.json] == ["no_todo"]


def test_a_plug_in_that_does_not_load_is_named(project, site):
    (site / "acme.py").write_text("import nowhere")
    done = project.cli("run", project.pipeline(USES_ALL))
    assert done.code == 2 and "uninstall acme" in done.err


def test_all_four_kinds_are_given_in_python(project):
    exec(PLUGIN, made := {})
    given = {
        "handlers": {"shout": made["shout"]},
        "backends": {"echo": made["echo"]},
        "transforms": [made["add_goal"]],
        "rules": [made["no_todo"]],
    }
    assert project.run(USES_ALL, **given).context["b.output"] == "echo: Say FROM THE TRANSFORM"
    assert attractor.dry_run(project.pipeline(USES_ALL), **given).goal == "from the transform"
    with pytest.raises(attractor.PipelineError, match="unfinished"):
        project.run(USES_ALL.replace("Say", "TODO"), **given)


def test_an_async_handler_reads_its_attributes_and_sets_values(project):
    async def mine(step):
        await asyncio.sleep(0)
        return Outcome(context_updates={"seen": step.stage.get("colour")})

    assert project.run(ONE, handlers={"mine": mine}).context["seen"] == "red"


@pytest.mark.parametrize(
    "handler",
    [
        lambda step: 1 / 0,
        lambda step: False,
        lambda step: Outcome("hmm"),
        lambda step: Outcome(context_updates={"x": step}),
    ],
)
def test_a_handler_that_raises_or_is_unclear_fails_its_stage(project, handler):
    assert project.run(ONE, handlers={"mine": handler}).unresolved == ["a"]


def test_a_missing_handler_or_backend_refuses_the_run(project):
    for body in (ONE, "a [backend=mine, prompt=Go]; start -> a -> done"):
        with pytest.raises(attractor.AttractorError, match="mine"):
            project.run(body)


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        ("OUTCOME: success", "completed"),
        (Outcome(), "completed"),
        ("Looks fine", "failed"),
        (Outcome("fail"), "failed"),
        (None, "failed"),
    ],
)
def test_a_backends_verdict_is_read_like_a_models(project, reply, status):
    body = "a [prompt=Review, goal_gate=true]; start -> a -> done"
    assert project.run(body, backend="mine", backends={"mine": lambda task: reply}).status == status


def test_a_backend_that_returns_nothing_fails_its_stage(project):
    body = "a [prompt=Go, backend=mine]; start -> a -> done"
    assert project.run(body, backends={"mine": lambda task: None}).status == "failed"
