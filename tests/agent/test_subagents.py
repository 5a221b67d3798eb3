"""Subagents, from Python and under a run's budget and journal."""

import threading
from collections import Counter

import pytest

import attractor
from attractor.agent import spawn_subagent
from attractor.llm import Client
from attractor.llm.errors import QuotaExceededError
from tests.support.agents import ONE_STAGE, agent
from tests.support.fake import Fault, Reply, call
from tests.support.project import wait_until

SPAWN, WAIT = call("spawn_agent", task="Help"), call("wait", agent_id="agent-1")
LEAD = [SPAWN, WAIT, "Led."]


def cast(fake, lead, helper):
    """Each one's replies, by turn. A function is called for its reply."""

    def respond(seen):
        reply = (helper if seen.prompts[0] == "Help" else lead)[seen.turn]
        return reply() if callable(reply) else reply

    fake.respond = respond


def of_helper(fake):
    return [seen for seen in fake.requests if seen.prompts[0] == "Help"]


def calls_made(fake):
    return Counter((seen.prompts[0] == "Help", seen.turn) for seen in fake.requests)


async def test_a_subagent_takes_more_input_until_it_is_closed(project, fake):
    more, close = call("send_input", agent_id="agent-1", message="More"), call("close_agent", agent_id="agent-1")
    cast(fake, [SPAWN, WAIT, more, WAIT, close, more, WAIT, call("wait", agent_id="x"), "Led."], ["One.", "Two."])
    async with agent(project.workdir) as session:
        assert (await session.submit("Lead")).success
    expected = ["Started agent-1", "One.", "Sent", "Two.", "Closed", "has ended", "has ended", "no subagent x"]
    for words, result in zip(expected, fake.requests[-1].results, strict=True):
        assert words in result
    assert of_helper(fake)[-1].prompts == ["Help", "More"]


@pytest.mark.parametrize("depth", [1, 2])
async def test_a_subagent_can_spawn_only_above_the_depth_limit(project, fake, depth):
    cast(fake, LEAD, ["Helped."])
    async with agent(project.workdir, max_subagent_depth=depth) as session:
        await session.submit("Lead")
    assert ("spawn_agent" in of_helper(fake)[0].tools) == (depth == 2)


async def test_a_subagent_keeps_to_its_folder_its_turns_and_its_parents_rules(project, fake):
    project.write("app/keep", "")
    helper = [call("write_file", file_path="made", content=""), call("shell", command="touch ran")]
    cast(fake, [call("spawn_agent", task="Help", working_dir="app", max_turns=2), WAIT, "Led."], helper)
    async with agent(project.workdir, allowed_tools="Task,Write") as session:
        await session.submit("Lead")
    assert sorted(path.name for path in (project.workdir / "app").iterdir()) == ["keep", "made"]
    assert "did not finish (turn_limit)" in fake.requests[-1].results[-1]


async def test_a_bad_folder_or_model_is_the_models_to_mend(project, fake):
    fake.queue(call("spawn_agent", task="Help", working_dir=".."), call("spawn_agent", task="Help", model="gpt-5"))
    async with agent(project.workdir) as session:
        assert (await session.submit("Lead")).success
    assert not any("Started" in result for result in fake.requests[-1].results) and not of_helper(fake)


async def test_a_subagent_that_a_fault_stopped_goes_on_with_the_next_task(project, fake):
    cast(fake, [SPAWN, WAIT, WAIT, "Led."], [iter([Fault(402), "Helped."]).__next__])
    async with agent(project.workdir) as session:
        with pytest.raises(QuotaExceededError):
            await session.submit("Lead")
        assert (await session.submit("Try again")).success
    assert "Helped." in fake.requests[-1].results[-1]


async def test_spawn_subagent_does_a_task_within_a_depth_limit(project, fake, monkeypatch):
    monkeypatch.chdir(project.workdir)
    fake.queue(call("write_file", file_path="auth.py", content="new"), "Refactored.")
    async with Client.from_env() as client:
        options = {"client": client, "prompt": "Refactor", "model": "claude-sonnet-4-5", "provider": "anthropic"}
        assert (await spawn_subagent(parent_depth=0, max_depth=3, **options)).text == "Refactored."
        await spawn_subagent(parent_depth=2, max_depth=3, **options)
        with pytest.raises(attractor.AttractorError, match="max_depth"):
            await spawn_subagent(parent_depth=3, max_depth=3, **options)
    assert project.read("auth.py") == "new"
    assert ["spawn_agent" in seen.tools for seen in fake.requests] == [True, True, False]


def test_a_subagent_spends_the_runs_budget_and_goes_on_when_it_is_raised(project, fake):
    parent_waits = lambda: wait_until(lambda: (False, 1) in calls_made(fake))  # noqa: E731
    dear = Reply(calls=[("shell", {"command": "echo once >> log"})], output_tokens=200_000)
    cast(fake, LEAD, [lambda: parent_waits() and dear, "Helped."])
    paused = project.run(ONE_STAGE, max_budget_usd=2)
    assert paused.status == "paused" and paused.cost_usd > 2
    assert "report_outcome" not in of_helper(fake)[0].tools
    assert attractor.resume(paused.id, max_budget_usd=10).status == "completed"
    assert list(calls_made(fake).values()) == [1] * 5 and project.read("log") == "once\n"
    assert "Helped." in fake.requests[-1].results[-1]


def test_a_subagents_bad_key_pauses_the_run(project, fake):
    cast(fake, LEAD, [iter([Fault(401), "Helped."]).__next__])
    paused = project.run(ONE_STAGE)
    assert paused.status == "paused"
    assert attractor.resume(paused.id).status == "completed"
    assert "Helped." in fake.requests[-1].results[-1]


def test_a_run_resumes_after_a_subagents_folder_is_gone(project, fake):
    project.write("scratch/file", "")
    spawn, tidy = call("spawn_agent", task="Help", working_dir="scratch"), call("shell", command="rm -r scratch")
    cast(fake, [spawn, WAIT, tidy, iter([Fault(401), "Led."]).__next__], ["Helped."])
    assert attractor.resume(project.run(ONE_STAGE).id).status == "completed"


def test_a_stage_is_reminded_of_a_subagent_that_is_still_at_work(project, fake):
    reminded = threading.Event()
    helper = [lambda: reminded.wait(30) and call("shell", command="touch helped"), "Helped."]
    cast(fake, [SPAWN, "Too soon.", lambda: reminded.set() or WAIT, "Led."], helper)
    report = project.run(ONE_STAGE)
    assert (report.status, report.last_output) == ("completed", "Led.") and (project.workdir / "helped").exists()


@pytest.mark.parametrize("is_cut_off", [False, True])
def test_a_stage_that_leaves_a_subagent_half_way_fails(project, fake, is_cut_off):
    over, spawn = threading.Event(), call("spawn_agent", task="Help", max_turns=1)
    lead = [spawn, call("shell", command="sleep 0.1"), "Led.", "Led."]
    cast(fake, lead, [call("glob", pattern="*") if is_cut_off else lambda: over.wait(30) and "Too late."])
    report = project.run(ONE_STAGE)
    over.set()
    assert report.status == "failed" and "without waiting for agent-1" in report.error


def test_a_subagent_killed_in_a_command_resumes_without_repeating_anything(project, fake):
    commands = ["echo 1 >> log", "until [ -e go ]; do sleep 0.01; done; echo 2 >> log; sleep 60", "echo 3 >> log"]
    lead = [SPAWN, Reply(calls=[("write_file", {"file_path": "go", "content": ""}), *WAIT.calls]), "Led."]
    cast(fake, lead, [*(call("shell", command=command) for command in commands), "Helped."])
    process = project.start("run", project.pipeline(ONE_STAGE), "--run-id", "r")
    wait_until(lambda: (project.workdir / "log").exists() and "2" in project.read("log"))
    process.kill()
    process.wait()
    assert attractor.resume("r").status == "completed"
    assert project.read("log").split() == ["1", "2", "3"]
    assert list(calls_made(fake).values()) == [1] * 7
    assert "interrupted" in of_helper(fake)[2].results[-1] and "Helped." in fake.requests[-1].results[-1]
