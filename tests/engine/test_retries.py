"""When a stage runs again, and when only its model call does."""

import pytest

import attractor
from attractor.llm.retry import RetryPolicy
from tests.support.fake import Fault, Reply, call, verdict

ROUTED = """work [prompt="Work", max_retries=2]; fix [prompt="Fix"]; start -> work
    work -> done [condition="outcome=success"]; work -> fix [condition="outcome=fail"]; fix -> done"""


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(RetryPolicy, "backoff", lambda policy, retries: 0.001)


@pytest.mark.parametrize("word", ["fail", "retry"])
def test_a_stage_runs_again_up_to_max_retries(walk, word):
    body = "a [max_retries=2]; start -> a -> done"
    assert walk(body, a=[word, word, "success"]).status == "completed"
    report = walk(body, a=word)
    assert (report.status, report.stages["a"].attempts) == ("failed", 3)


def test_a_route_beats_a_retry_even_behind_a_diamond(walk):
    body = """a [max_retries=2]; d [shape=diamond]; start -> a -> d
        d -> done [condition="outcome=success"]; d -> fix [condition="outcome=fail"]; fix -> done"""
    assert walk(body, a="fail").stages["a"].attempts == 1
    assert walk(body, a="retry").stages["a"].attempts == 3


def test_allow_partial_accepts_a_spent_retry_but_not_a_failure(walk):
    body = "a [max_retries=1, allow_partial=true]; start -> a -> done"
    assert walk(body, a="retry").context["a.outcome"] == "partial_success"
    assert walk(body, a="fail").status == "failed"


def test_a_reviewer_is_not_asked_until_it_gives_in(project, fake):
    fake.queue(verdict("fail"), verdict("success"))
    assert project.run('default_max_retries=3; a [prompt="Review"]; start -> a -> done').status == "failed"


def test_the_graphs_default_retries_a_command(project):
    body = 'default_max_retries=1; a [shape=parallelogram, tool_command="test -e x || ! touch x"]; start -> a -> done'
    assert project.run(body).status == "completed"


def test_a_retry_is_told_why_whatever_the_fidelity(project, fake):
    fake.queue(verdict("fail", notes="no lexer"), verdict("success"))
    assert project.run('a [prompt="Go", max_retries=1, fidelity=truncate]; start -> a -> done').status == "completed"
    assert "no lexer" in fake.requests[2].prompt


@pytest.mark.parametrize("fault", [Fault(429, headers={"retry-after": 0}), Fault(529), Reply("Half", broken=True)])
def test_a_passing_fault_is_retried_inside_the_model_call(project, fake, fault):
    fake.queue(call("shell", command="echo once >> log"), fault, verdict("success"))
    report = project.run(ROUTED)
    assert (report.status, report.stages["work"].attempts) == ("completed", 1)
    assert project.read("log") == "once\n" and fake.requests[1].body == fake.requests[2].body


@pytest.mark.parametrize(
    "faults",
    [
        [Fault(401)],
        [Fault(404)],
        [Fault(400, {"error": {"type": "invalid_request_error", "message": "Your credit balance is too low"}})],
        [Fault(503), Fault(503)],
    ],
)
def test_a_lasting_fault_pauses_takes_no_failure_edge_and_resumes_in_place(project, fake, faults):
    project.write("attractor.toml", "provider_retries = 1")
    fake.queue(call("shell", command="echo once >> log"), faults, verdict("success"))
    paused = project.run(ROUTED)
    assert (paused.status, paused.completed_nodes, paused.unconfirmed_usd) == ("paused", ["start"], 0)
    report = attractor.resume(paused.id)
    assert (report.status, report.completed_nodes) == ("completed", ["start", "work", "done"])
    assert project.read("log") == "once\n" and len(fake.requests) == 3 + len(faults)


def test_a_pause_does_not_buy_a_third_request_for_a_verdict(project, fake):
    fake.queue("Hmm.", Fault(401))
    paused = project.run('a [prompt="Go", goal_gate=true]; start -> a -> done')
    assert attractor.resume(paused.id).status == "failed"
    assert len(fake.requests) == 3
