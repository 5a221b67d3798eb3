"""A recorded run walks again from its journal, with nothing called or run."""

import pytest

import attractor
from attractor.engine.interviewers import QueueInterviewer
from attractor.testing import replay, run_suite

CHILD = 'try [shape=parallelogram, tool_command="test -f once || ! touch once"]; start -> try -> done'
BODY = """
plan [prompt="Plan $topic"]
split [shape=component]; gather [shape=tripleoctagon]
slow [shape=parallelogram, tool_command="sleep 0.1; echo slow >> log"]
review [prompt="Review"]
inner [shape=house, child_graph="child.dot", max_iterations=2]
ship [shape=hexagon]
start -> plan -> split -> { slow review }
slow -> gather
review -> gather [condition="outcome=success"]
review -> mend [condition="outcome=fail"]
mend -> review
gather -> inner -> ship
ship -> done [label="Ship"]
ship -> plan [label="Revise"]
"""


@pytest.fixture
def recorded(project, fake):
    project.pipeline(CHILD, "child.dot")
    project.commit()
    fake.queue('A "plan"\n\x7f\U0001f600', "OUTCOME: fail", "Mended.", "OUTCOME: success", "Again.", "OUTCOME: success")
    person = QueueInterviewer(["Revise: shorter", "Ship"])
    report = project.run(BODY, variables={"topic": "tea"}, interviewer=person, model="sonnet")
    assert report.status == "completed", report.error
    return report


def test_branches_a_child_and_a_gate_replay_and_save_with_no_provider(project, recorded, fake, monkeypatch):
    for name in fake.env:
        monkeypatch.delenv(name)
    calls, log = len(fake.requests), project.read("log")
    done = project.cli("replay", recorded.id, "--json", "--save", "night.test.toml")
    assert (done.code, done.json["status"], done.json["difference"]) == (0, "completed", None)
    assert sorted(done.json["path"]) == sorted(recorded.completed_nodes)
    assert done.json["path"][:8] == ["start", "plan", "split", "slow", "review", "mend", "review", "gather"]
    assert (len(fake.requests), project.read("log")) == (calls, log)
    run_suite(project.workdir).results[0].check()
    with pytest.raises(attractor.AttractorError, match="name another file"):
        replay(recorded.id).save(project.workdir / "night.test.toml")

    edited = project.pipeline(
        BODY.replace("review -> mend", "review -> plan2; plan2 -> mend; review -> gather"), "b.dot"
    )
    edited.write_text(
        edited.read_text().replace("review -> plan2", 'review -> plan2 [condition="outcome=fail", weight=1]')
    )
    done = project.cli("replay", "last", "--pipeline", edited)
    assert done.code == 1 and "it was to go to `mend`, but went to `plan2`: `review` gave `fail`" in done.out


ITEMS = """
each [shape=component, for_each=items, allow_partial=true]; gather [shape=tripleoctagon]
wait [shape=parallelogram, tool_command="sleep $item"]
judge [shape=parallelogram, tool_command="test $item = 0"]
start -> each -> wait -> judge
judge -> gather [condition="outcome=success"]
judge -> note [condition="outcome=fail"]
note -> gather -> done
"""
RACE = """
split [shape=component, join_policy=first_success]; gather [shape=tripleoctagon]
node [shape=parallelogram]
a [tool_command="sleep 30"]; b [tool_command="sleep 0.1"]; c [tool_command=true]; d [tool_command=false]
start -> split -> { a b c }; c -> d; { a b d } -> gather -> done
"""
FAILING = "fix [max_visits=1]; t [shape=parallelogram, tool_command=false]; start -> fix -> t;"
FAILING += 't -> fix [condition="outcome=fail"]; t -> done [condition="outcome=success"]'


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (ITEMS, "completed"),
        (RACE, "completed"),
        (RACE.replace("join_policy=first_success", 'timeout="200ms"'), "failed"),
        (FAILING, "failed"),
        (FAILING.replace("max_visits=1", ""), "paused"),
        ("ask [shape=house]; start -> ask -> done", "paused"),
        ("judge [goal_gate=true]; start -> judge -> done", "failed"),
    ],
    ids=["items", "race", "late fork", "max_visits", "stuck", "unanswered", "no verdict"],
)
def test_it_ends_as_recorded_whatever_the_order_was(project, body, status):
    report = project.run(body, "default = {}", variables={"items": ["0.1", "0"]})
    found = replay(report.id)
    assert (report.status, found.status, found.difference) == (status, status, "")
    found.save(project.workdir / "saved.test.toml")
    run_suite(project.workdir).results[0].check()


def test_a_script_can_tell_the_items_apart(project):
    body = "each [shape=component, for_each=items]; j [shape=tripleoctagon]; start -> each -> work -> j -> done"
    script = 'default = {}\nstage."work@work#2".reply = "Second."'
    report = project.run(body, script, variables={"items": [1, 2, 3]})
    assert [each["output"] for each in report.context["parallel.results"]] == ["Done.", "Second.", "Done."]


def test_a_fork_replays_unless_its_edit_dropped_the_branches_that_it_inherited(project):
    project.pipeline("x; start -> x -> done", "child.dot")
    project.commit()
    body = 'f [shape=component]; j [shape=tripleoctagon]; c [shape=house, child_graph="child.dot"];'
    old = project.run(body + "j -> c -> last -> done; start -> f -> { a b } -> j", "default = {}").id
    assert project.cli("fork", old, "--from", "last").code == 0
    assert replay("last").difference == ""
    edited = project.pipeline("last; start -> last -> done", "edited.dot")
    assert project.cli("fork", old, "--from", "last", "--pipeline", edited).code == 0
    with pytest.raises(attractor.AttractorError, match=f"replay {old}, with --pipeline"):
        replay("last")
