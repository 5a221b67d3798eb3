"""A run completes only if its goal gates last passed."""

import pytest

from attractor import Outcome

SOFT = 'gate [goal_gate=true, on_fail="continue"]; start -> work -> gate -> after -> done;'


@pytest.mark.parametrize("outcome", ["fail", "skipped"])
@pytest.mark.parametrize("extra", ["", 'done [outcome="success"]', "gate [retry_target=done]"])
def test_a_gate_that_did_not_pass_fails_the_run(walk, extra, outcome):
    report = walk(SOFT + extra, gate=outcome)
    assert report.status == "failed" and "`gate`" in report.error


@pytest.mark.parametrize("owner", ["gate", "graph"])
def test_an_unmet_gate_sends_the_run_to_its_retry_target(walk, owner):
    report = walk(SOFT + f"{owner} [retry_target=work]", gate=["fail", "success"])
    assert (report.status, report.completed_nodes.count("work")) == ("completed", 2)


@pytest.mark.parametrize("on_fail", ["continue", "stop"])
def test_a_gate_sends_the_run_back_five_times_at_most(walk, on_fail):
    report = walk(SOFT + f"gate [retry_target=work, on_fail={on_fail}]", gate="fail")
    assert (report.status, report.completed_nodes.count("work")) == ("failed", 6)


def test_a_retry_target_that_skips_the_gate_does_not_pass_it(walk):
    assert walk(SOFT + "gate [retry_target=after]", gate="fail").status == "failed"


def test_an_earlier_pass_does_not_cover_a_later_failure(walk):
    body = SOFT + 'after -> gate [condition="outcome=fail"]'
    assert walk(body, gate=["success", "fail"], after=["fail", "success"]).status == "failed"


def test_a_gates_condition_does_not_cover_its_failure(walk):
    body, ready = SOFT + 'gate [goal_gate="context.ready=yes"]', Outcome(context_updates={"ready": "yes"})
    assert walk(body, work=ready).status == "completed"
    assert walk(body, work=ready, gate="fail").status == "failed"


def test_a_gate_on_an_exit_tests_the_arriving_outcome(walk):
    report = walk("done [goal_gate=true, retry_target=a]; start -> a -> done", a=["fail", "success"])
    assert (report.status, report.completed_nodes) == ("completed", ["start", "a", "a", "done"])


def test_a_gate_never_reached_is_named_and_fails_the_run_if_required(walk):
    body = 'start -> a -> done; a -> gate [condition="outcome=fail"]; gate -> done;'
    report = walk(body + "gate [goal_gate=true]")
    assert report.status == "completed" and "the goal gate `gate` was never reached" in report.warnings
    assert walk(body + 'gate [goal_gate="required"]').status == "failed"


def test_files_changed_after_a_tool_gate_passed_are_named(project):
    project.commit()
    report = project.run("""node [shape=parallelogram]; gate [tool_command="true", goal_gate=true]
        late [tool_command="touch late.py"]; start -> gate -> late -> done""")
    assert "files changed after the goal gate `gate` passed: late.py" in report.warnings
