"""A supervisor runs a child pipeline."""

import asyncio
import os
import time

import pytest

import attractor
from attractor import Outcome
from tests.support.fake import Reply, verdict

WORK = "start -> work -> done;"
WATCH = "manager.poll_interval=10ms"


def supervised(project, child, attributes=""):
    project.pipeline(child, "child.dot")
    return f'boss [shape=house, child_graph="child.dot", {attributes}]; start -> boss -> done;'


def tool(command):
    return f'{WORK} work [shape=parallelogram, tool_command="{command}"];'


async def hang(step):
    await asyncio.Event().wait()


@pytest.mark.parametrize("shape", ["hexagon", "house"])
def test_a_hexagon_or_house_is_a_supervisor_with_a_child_and_a_human_gate_without(project, shape):
    report = project.run(supervised(project, tool("true")).replace("house", shape))
    assert report.status == "completed" and "boss/work" in report.completed_nodes
    report = project.run(f"boss [shape={shape}]; start -> boss -> done")
    assert report.status == "paused" and report.questions[0].stage == "boss"


def test_each_attempt_is_told_why_the_last_failed(project, fake):
    fake.queue(verdict("fail", notes="no lexer"), verdict("fail", notes="no parser"), verdict("success"))
    report = project.run(supervised(project, WORK + "work [goal_gate=true]", "max_iterations=3"))
    first, second, third = (seen.prompt for seen in fake.requests[::2])
    assert report.status == "completed" and report.unresolved == []
    assert "last attempt" not in first and "no lexer" in second and "no parser" in third


def test_a_child_that_fails_every_attempt_fails_the_run(project):
    report = project.run(supervised(project, tool("echo ${stack.iteration} >> log; false"), "max_iterations=3"))
    assert report.status == "failed" and "3 attempts" in report.error and project.read("log").split() == list("123")


def test_a_child_is_given_its_vars_and_gives_back_only_its_outputs(project):
    child = tool("echo hello $who") + "work [output_key=greeting]; start [output_key=other]"
    report = project.run(supervised(project, child, 'var.who="dear $name", outputs=greeting'), variables={"name": "Al"})
    assert report.context["greeting"] == "hello dear Al" and not {"other", "who"} & report.context.keys()


def test_what_a_stage_wrote_does_not_become_a_script_in_a_child(project):
    body = supervised(project, tool("$job"), 'var.job="${say.output}"').replace("start -> boss", "start -> say -> boss")
    report = project.run(body + 'say [shape=parallelogram, tool_command="echo touch pwned"]')
    assert report.status == "failed" and not (project.workdir / "pwned").exists()


@pytest.mark.parametrize(("text", "status"), [(None, "completed"), ("digraph {", "failed")])
def test_a_child_that_an_earlier_stage_writes_is_loaded_when_it_is_reached(project, text, status):
    project.write("draft", text or project.pipeline(tool("touch ran"), "draft.dot").read_text())
    report = project.run("""write [shape=parallelogram, tool_command="cp draft made.dot"]
        boss [shape=house, child_graph="made.dot"]; start -> write -> boss -> done""")
    assert report.status == status and (project.workdir / "ran").exists() == (status == "completed")


def test_a_child_that_nothing_wrote_fails_its_supervisor(project):
    report = project.run("""write [shape=parallelogram, tool_command="true made.dot"]
        boss [shape=house, child_graph="made.dot"]; start -> write -> boss -> done""")
    assert report.status == "failed" and "made.dot" in report.error


def test_a_run_keeps_its_own_copy_of_a_child(project):
    paused = project.run(supervised(project, tool("echo old > log")), max_steps=1)
    project.pipeline(tool("echo new > log"), "child.dot")
    assert attractor.resume(paused.id, max_steps=99).status == "completed" and project.read("log") == "old\n"


def test_a_child_in_the_workdir_that_is_edited_during_a_pause_is_not_taken_up(project):
    child = project.write("child.dot", project.pipeline(tool("echo old > log")).read_text())
    os.utime(child, (0, 0))
    main = project.pipeline('boss [shape=house, child_graph="child.dot"]; start -> boss -> done').read_text()
    paused = attractor.run(project.write("main.dot", main), workdir=project.workdir, max_steps=1)
    child.write_text(child.read_text().replace("old", "new"))
    time.sleep(0.02)  # File times are too coarse to tell the edit from the resume.
    assert attractor.resume(paused.id, max_steps=99).status == "completed" and project.read("log") == "old\n"


def test_recursion_has_a_limit(project):
    body = 'boss [shape=house, child_graph="pipeline.dot"]; start -> boss -> done'
    report = project.run(body)
    assert report.status == "failed" and "nested more than 10 deep" in report.error


@pytest.mark.parametrize("limit", range(2, 9))
def test_a_step_pause_in_a_child_repeats_nothing(project, limit):
    child = tool("echo ${stack.iteration} >> log; test ${stack.iteration} = 3")
    paused = project.run(supervised(project, child, "max_iterations=3"), max_steps=limit)
    assert attractor.resume(paused.id, max_steps=99).status == "completed"
    assert paused.status == "paused" and project.read("log").split() == list("123")


def test_the_runs_budget_pauses_a_child_and_its_supervisors_fails_it(project, fake):
    fake.respond = lambda seen: Reply("Done.", output_tokens=seen.max_tokens)
    paused = project.run(supervised(project, "start -> a -> b -> done"), max_budget_usd=0.2)
    assert paused.status == "paused" and len(fake.requests) == 1
    assert attractor.resume(paused.id, max_budget_usd=5).status == "completed" and len(fake.requests) == 2
    report = project.run(supervised(project, "start -> a -> b -> done", "max_budget_usd=0.2"))
    assert report.status == "failed" and "`boss`'s max_budget_usd" in report.error and report.cost_usd <= 0.2


@pytest.mark.parametrize(
    ("attributes", "error"),
    [
        ("timeout=50ms", "timeout"),
        (f"{WATCH}, manager.max_cycles=3", "3 cycles"),
        (f'{WATCH}, manager.max_cycles=9, manager.stop_condition="stack.child.outcome=success"', "9 cycles"),
        (f'{WATCH}, manager.max_cycles=9, manager.stop_condition="outcome=success"', "9 cycles"),
    ],
)
def test_a_child_that_does_not_finish_fails_its_supervisor(project, attributes, error):
    report = project.run(supervised(project, WORK, attributes), handlers={"llm": hang})
    assert report.status == "failed" and error in report.error


@pytest.mark.parametrize(("outcome", "status"), [("success", "completed"), ("fail", "failed")])
def test_a_stop_condition_ends_a_child_but_excuses_no_failed_gate(project, outcome, status):
    child = "start -> check -> work -> done; check [goal_gate=true, on_fail=continue]; work [type=hang]"
    body = supervised(project, child, f'{WATCH}, manager.stop_condition="stack.child.stage=work"')
    assert project.run(body, handlers={"llm": lambda step: Outcome(outcome), "hang": hang}).status == status


def test_a_supervisor_steers_its_childs_agent_once(project, fake):
    fake.queue(Reply(calls=[("glob", {"pattern": "*"})], delay=0.3))
    body = supervised(project, WORK, f'{WATCH}, manager.actions="observe,steer", prompt="Hurry ${{stack.child.stage}}"')
    assert project.run(body).status == "completed"
    assert "\n".join(fake.requests[-1].prompts).count("Hurry work") == 1
