"""The main job, as a user meets it on the command line."""

import json
import os
import signal
from pathlib import Path

import pytest

from tests.support.fake import Reply, call, verdict
from tests.support.project import finish, wait_until

REVIEW_LOOP = """digraph Pipeline {
    graph [goal="Write a parser"]
    start [shape=Mdiamond]
    plan [shape=box, prompt="Plan: $goal"]
    implement [shape=box, prompt="Implement: $goal"]
    review [shape=diamond]
    done [shape=Msquare]
    start -> plan -> implement -> review
    review -> done [condition="outcome = success"]
    review -> implement [condition="outcome = fail"]
}"""


def is_alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    stat = Path(f"/proc/{pid}/stat")
    return not (stat.exists() and ") Z" in stat.read_text())


def test_the_demo_repairs_a_repository_and_says_that_its_model_is_scripted(project):
    done = project.cli("demo", project.folder / "demo")
    assert done.code == 0, done
    assert "start → plan → implement → test → fix → test → done" in done.out
    assert "The model is scripted" in done.err
    assert "attractor run" in done.out
    assert "unicodedata" in (project.folder / "demo/project/slug.py").read_text()


def test_a_fail_edge_after_a_diamond_fires_when_the_model_reports_failure(project, fake):
    fake.queue("The plan.", verdict("fail", notes="the lexer is missing"), verdict("success"))
    done = project.cli("run", project.pipeline(REVIEW_LOOP), "--json")
    assert done.code == 0, done
    assert done.json["completed_nodes"] == ["start", "plan", "implement", "review", "implement", "review", "done"]
    assert done.json["unresolved"] == []
    assert done.json["cost_usd"] == pytest.approx(5 * (100 * 2 + 20 * 10) / 1e6)
    assert fake.requests[0].prompt == "Plan: Write a parser"
    assert "the lexer is missing" in fake.requests[3].prompt
    folder = Path(done.json["folder"])
    assert (folder / "plan/response.md").read_text() == "The plan."
    assert json.loads((folder / "checkpoint.json").read_text())["current_node"] == "done"
    assert project.cli("show", "last", "--json").json == done.json


def test_a_fixer_is_shown_the_failing_output_and_repairs_the_repository(project, fake):
    project.write("add.py", "def add(a, b):\n    return a - b\n")
    project.write("check.py", "from add import add\nassert add(2, 2) == 4, f'2 + 2 gave {add(2, 2)}'\n")
    project.commit()
    fake.queue(call("edit_file", file_path="add.py", old_string="a - b", new_string="a + b"), "Fixed.")
    pipeline = project.pipeline("""
        test [shape=parallelogram, tool_command="python3 -B check.py", goal_gate=true]
        fix [prompt="Fix it"]
        start -> test; test -> done [condition="outcome=success"]; test -> fix [condition="outcome=fail"]; fix -> test
    """)
    done = project.cli("run", pipeline, "--json")
    assert done.code == 0, done
    assert "2 + 2 gave 0" in fake.requests[0].prompt
    assert done.json["files_changed"] == ["add.py"]
    assert project.git("status", "--short") == "M add.py"


def test_a_failing_command_before_a_plain_edge_fails_the_run(project):
    pipeline = project.pipeline("""
        build [shape=parallelogram, tool_command="echo no such module >&2; exit 7"]
        ship [shape=parallelogram, tool_command="touch shipped"]
        start -> build -> ship -> done
    """)
    done = project.cli("run", pipeline)
    assert done.code == 1
    assert "exited with 7" in done.out and "no such module" in done.out and "outcome=fail" in done.out
    assert not (project.workdir / "shipped").exists()


def test_with_no_provider_the_run_is_refused_with_the_ways_forward(project):
    done = project.cli("run", project.pipeline(REVIEW_LOOP))
    assert done.code == 2
    assert "ANTHROPIC_API_KEY" in done.err and "--script" in done.err
    assert project.cli("show", "last").code == 2


@pytest.mark.parametrize(("number", "code"), [(signal.SIGKILL, -9), (signal.SIGTERM, 130), (signal.SIGINT, 130)])
def test_a_run_stopped_in_its_third_tool_call_resumes_without_repeating_anything(project, fake, number, code):
    commands = ["echo 1 >> log", "echo 2 >> log", "echo 3 >> log; echo $$ > pid; sleep 60", "echo 4 >> log"]
    fake.respond = lambda seen: (
        Reply(thinking="Next.", calls=[("shell", {"command": commands[seen.turn]})]) if seen.turn < 4 else "Done."
    )
    process = project.start("run", project.pipeline('work [prompt="Work"]; start -> work -> done'), "--run-id", "r")
    pid = int(wait_until(lambda: (project.workdir / "pid").exists() and project.read("pid")))
    assert project.cli("resume", "r").code == 2
    process.send_signal(number)
    assert finish(process).code == code
    wait_until(lambda: not is_alive(pid), seconds=5)
    assert project.cli("show", "r", "--json").json["status"] == "interrupted"

    done = project.cli("resume", "r", "--json")
    assert done.code == 0, done
    assert project.read("log").split() == ["1", "2", "3", "4"]
    assert [seen.turn for seen in fake.requests] == [0, 1, 2, 3, 4]
    before, after = fake.requests[2].body, fake.requests[3].body
    assert "interrupted" in fake.requests[3].results[-1]
    assert after | {"messages": after["messages"][:-2]} == before
