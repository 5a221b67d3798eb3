"""A run's limits pause it, and a stage's own limits fail that stage."""

import time

import pytest

import attractor
from attractor import Outcome
from tests.support.fake import Reply, call

WORK = 'work [prompt="Work"]; start -> work -> done;'


def test_the_step_limit_pauses_and_a_resume_repeats_nothing(project):
    body = 'node [shape=parallelogram, tool_command="echo $ATTRACTOR_STAGE >> log"]; start -> a -> b -> c -> done'
    paused = project.run(body, max_steps=3)
    assert paused.status == "paused" and "--max-steps" in paused.next_command
    assert attractor.resume(paused.id).status == "paused" and project.read("log").split() == ["a", "b"]
    assert attractor.resume(paused.id, max_steps=9).status == "completed"
    assert attractor.resume(paused.id).status == "completed" and project.read("log").split() == ["a", "b", "c"]


def test_an_endless_loop_pauses_by_default(project):
    report = project.run('node [shape=diamond]; start -> a -> b -> a; b -> done [condition="outcome=fail"]')
    assert (report.status, report.steps, report.max_budget_usd) == ("paused", 1000, 50)


def test_a_restart_clears_the_context_but_not_the_steps(walk):
    body = 'start -> a -> b; b -> a [loop_restart=true]; b -> done [condition="outcome=fail"]'
    report = walk(body, {"max_steps": 6}, a=[Outcome(context_updates={"old": 1}), "success"])
    assert (report.status, report.steps) == ("paused", 6) and "old" not in report.context


def test_the_budget_is_never_overshot_and_is_kept_over_a_resume(project, fake):
    fake.respond = lambda seen: Reply(calls=[("glob", {"pattern": "*"})], output_tokens=seen.max_tokens)
    paused = project.run(WORK, max_budget_usd=0.5)
    assert paused.status == "paused" and 0.4 < paused.cost_usd <= 0.5
    assert fake.requests[1].max_tokens < fake.requests[0].max_tokens
    calls = len(fake.requests)
    assert attractor.resume(paused.id).status == "paused" and len(fake.requests) == calls
    fake.queue("Done.")
    assert attractor.resume(paused.id, max_budget_usd=5).status == "completed"


def test_a_budget_too_small_to_be_of_use_sends_nothing(project, fake):
    assert "--max-budget-usd" in project.run(WORK, max_budget_usd=0.001).next_command
    assert fake.requests == []


def test_a_reply_cut_off_by_the_budget_pauses_rather_than_fails(project, fake):
    fake.queue(Reply("Half", stop="length"))
    paused = project.run(WORK, max_budget_usd=0.1)
    assert paused.status == "paused"
    assert attractor.resume(paused.id, max_budget_usd=5).context["work.output"] == "Done."


def test_a_broken_stream_counts_toward_the_budget(project, fake):
    project.write("attractor.toml", "provider_retries = 0")
    fake.queue(Reply("Half", broken=True))
    report = project.run(WORK)
    assert report.status == "paused" and report.unconfirmed_usd > 0


def test_an_unpriced_model_is_not_free(project, fake):
    priced, unpriced = project.run(WORK), project.run(WORK, model="novel-9", provider="anthropic")
    assert unpriced.cost_usd > priced.cost_usd and any("no known price" in text for text in unpriced.warnings)


def test_a_stages_own_budget_fails_it(project, fake):
    fake.respond = lambda seen: Reply(calls=[("glob", {"pattern": "*"})], output_tokens=seen.max_tokens)
    report = project.run(WORK + "work [max_budget_usd=0.1, max_retries=1]")
    assert report.status == "failed" and "max_budget_usd" in report.error and report.cost_usd <= 0.1


def test_max_visits_fails_the_stage(walk):
    report = walk('a [max_visits=2]; start -> a -> b -> a; b -> done [condition="outcome=fail"]')
    assert report.status == "failed" and "max_visits" in report.error and report.completed_nodes.count("b") == 2


@pytest.mark.parametrize("stage", ['shape=parallelogram, tool_command="sleep 60"', 'type="blocks"', 'prompt="Go"'])
def test_a_timeout_fails_the_stage(project, fake, stage):
    fake.queue(Reply("Late.", delay=1))
    body = f'a [{stage}, timeout="20ms"]; start -> a -> done'
    report = project.run(body, handlers={"blocks": lambda step: time.sleep(0.03)})
    assert report.status == "failed" and "0.02s" in report.error


def test_calls_left_by_a_stage_that_timed_out_are_not_run_by_the_next_on_its_thread(project, fake):
    project.run(WORK)  # Loads what a first call needs, so that the timeout falls in the command.
    slow = Reply(calls=call("shell", command="sleep 60").calls + call("shell", command="touch late").calls)
    fake.respond = lambda seen: slow if seen.prompt == "A" else "Done."
    report = project.run("""node [fidelity=full, thread_id=t]; a [prompt="A", timeout="400ms", on_fail="continue"]
        b [prompt="B"]; start -> a -> b -> done""")
    assert (report.status, report.unresolved) == ("completed", ["a"])
    assert not (project.workdir / "late").exists()
