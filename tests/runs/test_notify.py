"""The command that is run when a run stops."""

import asyncio
import json
import os
import shlex
import sys
from pathlib import Path

import pytest

import attractor
from attractor.errors import AttractorError
from attractor.runs import notify
from tests.support.project import wait_until

PASSES = 'work [shape=parallelogram, tool_command="true"]; start -> work -> done'
FAILS = PASSES.replace("true", "false")
GATE = """gate [shape=hexagon]; start -> gate; gate -> done [label="Approve"]; gate -> dropped [label="Reject"]
dropped [shape=Msquare]"""
ANSWER = f'{shlex.quote(sys.executable)} -m attractor answer "$ATTRACTOR_RUN_ID" Approve'


def configure(**settings):
    (path := Path.home() / ".config/attractor/config.toml").parent.mkdir(parents=True)
    path.write_text("".join(f"{name} = {json.dumps(value)}\n" for name, value in settings.items()))


@pytest.fixture(autouse=True)
def in_the_project(project, monkeypatch):
    monkeypatch.chdir(project.workdir)


@pytest.mark.parametrize(("body", "status"), [(PASSES, "completed"), (FAILS, "failed"), (GATE, "paused")])
def test_the_command_is_told_how_the_run_stopped(project, body, status):
    facts = '"$ATTRACTOR_STATUS" "$ATTRACTOR_RUN_ID" "$ATTRACTOR_NAME" "$ATTRACTOR_ERROR" "$ATTRACTOR_NEXT_COMMAND"'
    configure(on_stop=f"cat > report; printf '%s|' {facts} >> facts")
    report = project.run(body)
    assert project.read("facts") == f"{status}|{report.id}|Test|{report.error or ''}|{report.next_command or ''}|"
    assert json.loads(project.read("report"))["completed_nodes"] == report.completed_nodes


def test_it_runs_once_for_each_stop_and_not_for_a_run_that_had_ended(project):
    configure(on_stop="echo $ATTRACTOR_STATUS >> stops")
    run = project.run(GATE).id
    attractor.answer(run, "Reject")
    attractor.resume(run)
    assert project.read("stops") == "paused\ncancelled\n"


def test_the_callers_command_replaces_the_config_files(project):
    configure(on_stop="touch configured")
    project.run(PASSES, on_stop="")
    assert project.cli("run", project.pipeline(PASSES), "--on-stop", "touch given").code == 0
    assert os.listdir(project.workdir) == ["given"]


def test_a_repository_cannot_set_it(project):
    project.run('on_stop="touch ran"; ' + PASSES)
    project.write("attractor.toml", 'on_stop = "touch ran"')
    with pytest.raises(AttractorError, match="unknown field `on_stop`"):
        project.run(PASSES)
    assert not (project.workdir / "ran").exists()


def test_what_it_is_told_is_never_run(project):
    body = f'digraph "$(touch ran)" {{ start [shape=Mdiamond]; done [shape=Msquare]; {PASSES} }}'
    project.run(body, on_stop="echo $ATTRACTOR_NAME > name")
    assert project.read("name") == "$(touch ran)\n"
    assert not (project.workdir / "ran").exists()


def test_it_sees_the_users_tokens_but_no_model_key(project, fake, monkeypatch):
    monkeypatch.setenv("CHAT_TOKEN", "dummy-chat-token")
    monkeypatch.setenv("COPY", os.environ["ANTHROPIC_API_KEY"])
    project.run(PASSES, on_stop="env > seen")
    assert "CHAT_TOKEN=dummy-chat-token" in project.read("seen")
    assert os.environ["ANTHROPIC_API_KEY"] not in project.read("seen")


def test_it_can_answer_the_run_itself(project):
    report = project.run(GATE, on_stop=ANSWER)
    assert report.status == "paused"
    assert attractor.resume(report.id).status == "completed"


def test_its_failure_is_shown_and_leaves_the_exit_code_alone(project):
    configure(on_stop="echo no route to the pager >&2; exit 7")
    done = project.cli("run", project.pipeline(PASSES), "--json")
    assert (done.code, done.json["status"]) == (0, "completed")
    assert "the on_stop command exited with 7: 'no route to the pager'" in done.err


def test_it_is_ended_at_its_time_limit(project, caplog):
    configure(on_stop="sleep 600 & echo $! > pid; wait", on_stop_timeout=0.3)
    assert project.run(PASSES).status == "completed"
    assert "was ended after 0.3s" in caplog.text
    stat = Path(f"/proc/{project.read('pid').strip()}/stat")
    wait_until(lambda: not stat.exists() or ") Z" in stat.read_text())


def test_it_calls_for_someone_while_a_question_waits(project, monkeypatch):
    class Away:
        async def ask(self, question, problem):
            await asyncio.Event().wait()

    monkeypatch.setattr(notify, "WAITING_SECONDS", 0)
    command = f"echo $ATTRACTOR_STATUS >> stops; [ $ATTRACTOR_STATUS != waiting ] || {ANSWER}"
    assert project.run(GATE, interviewer=Away(), on_stop=command).status == "completed"
    assert project.read("stops") == "waiting\ncompleted\n"
