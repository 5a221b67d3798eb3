"""Wherever a worker is lost, the next has the files that match the journal."""

import json
import random
import signal
from contextlib import suppress

import pytest

import attractor
from attractor.engine.interviewers import QueueInterviewer
from attractor.fleet import Fleet
from attractor.journal.store import Store, StoreError
from attractor.llm.transcript import ToolFinished
from tests.crash.plugin import stamp
from tests.crash.test_resume import unbroken
from tests.crash.trial import ANSWER, HEAVY, RUN, Trial
from tests.fleet.conftest import WORK, Model
from tests.support import programs
from tests.support.fake import Reply, call
from tests.support.project import wait_until

pytestmark = pytest.mark.fleet

STAMP = {"handlers": {"stamp": stamp}}


def tool(name, command):
    return f'{name} [shape=parallelogram, tool_command="{command}"];'


def take_over(team, worker, model, run, status="completed"):
    assert model.reached.wait(30)
    worker.kill()
    team.worker()
    return team.until(run, status)


def test_a_run_that_moves_every_few_commits_ends_as_one_that_stays(team, fake, tmp_path, monkeypatch):
    """It has isolated branches, a conflict and its agent, a subagent, a child and a gate."""
    _, (expected, _) = unbroken(tmp_path, fake, HEAVY)
    trial, append, chance = Trial(tmp_path / "moved", fake, HEAVY), Store.append, random.Random(1)
    remote = attractor.Remote(str(trial.project.workdir))
    attractor.run(trial.file, run_id=RUN, variables={"log": str(trial.log)}, remote=remote, fleet=Fleet(), **STAMP)

    def cut_off_after(commits):
        def counted(*arguments):
            if next(commits, None) is None:
                raise StoreError("cut off")
            append(*arguments)

        return counted

    for moves in range(200):
        monkeypatch.setenv("ATTRACTOR_HOME", str(tmp_path / f"worker-{moves}"))
        monkeypatch.setattr(Store, "append", cut_off_after(iter(range(chance.randint(4, 6)))))
        with suppress(StoreError):
            report = attractor.resume(RUN, is_worker=True, interviewer=QueueInterviewer([ANSWER]), **STAMP)
            break
    assert (report.status, moves > 10) == ("completed", True), report.error
    trial.project.git("checkout", report.branch)
    result = trial.result()
    for part in ("verdict", "paths", "files", "changed", "answers"):
        assert result[part] == expected[part]


def test_a_child_in_a_folder_keeps_its_edits_and_the_set_up_does_not_undo_them(team, fake):
    model = Model(fake, call("shell", command="echo mine > ../base.txt; echo new > new.txt"), held=1)
    team.project.pipeline(WORK, "child.dot")
    first = team.worker()
    child = 'child [shape=house, stack.child_dotfile="child.dot", stack.child_workdir="sub"]; start -> child -> done'
    run = team.submit(child, "--setup", "mkdir -p sub; echo set-up > base.txt")
    take_over(team, first, model, run)
    assert [team.file(run, name) for name in ("base.txt", "sub/new.txt")] == ["mine", "new"]


@pytest.mark.parametrize(("writer", "status"), [("earlier", "failed"), ("this", "completed")])
def test_a_status_file_counts_only_for_the_stage_that_wrote_it(team, fake, writer, status):
    team.project.write("status.json", '{"outcome": "success"}')
    team.project.commit()
    model = Model(fake, call("shell", command="touch status.json" if writer == "this" else "true"), held=1)
    first = team.worker()
    take_over(team, first, model, team.submit(WORK + "; work [goal_gate=true]"), status)


def test_an_agent_program_that_has_lost_its_session_is_told_the_story(team, fake, monkeypatch):
    programs.set_up(fake, monkeypatch)
    model = Model(fake, Reply("I shall edit.", calls=[("Bash", {"command": "echo once >> base.txt"})]), held=1)
    first = team.worker()
    run = team.submit(WORK, "--backend", "claude")
    assert model.reached.wait(30)
    wait_until(lambda: any(isinstance(getattr(r, "entry", None), ToolFinished) for r in team.records(run)))
    model.calls = []
    take_over(team, first, model, run)
    assert team.file(run, "base.txt") == "base\nonce"
    assert all(words in json.dumps(fake.requests[-1].body) for words in ("A private task", "I shall edit."))


def test_a_worker_that_gets_a_run_back_does_not_use_its_old_files(team):
    gates = "node [shape=hexagon]; g1; g2;" + "".join(tool(name, f"echo {name} >> log") for name in "abc")
    body = gates + 'start -> a -> g1; g1 -> b [label="Go"]; b -> g2; g2 -> c [label="Go"]; c -> done'

    def turn(home, status):
        worker = team.worker(home=team.project.folder / home)
        if status:
            assert team.project.cli("answer", "r", "Go").code == (3 if status == "paused" else 0)
        team.until("r", status or "paused")
        worker.terminate()
        assert worker.wait(20) == 0

    team.submit(body, "--run-id", "r")
    turn("worker-a", None)
    turn("worker-b", "paused")
    turn("worker-a", "completed")
    assert team.file("r", "log") == "a\nb\nc"


def test_a_run_with_the_id_of_a_removed_one_has_its_own_files_and_artifacts(team, monkeypatch):
    def on(worker, steps):
        monkeypatch.setenv("ATTRACTOR_HOME", str(team.project.folder / worker))
        attractor.resume("r", fleet=Fleet(), max_steps=steps)
        return attractor.resume("r", is_worker=True)

    stages = tool("b", "rm ../../artifacts/gone") + tool("c", "cat log; ls ../../artifacts | grep -e gone -e kept")
    for worker in ("one", "two"):
        first = tool("a", f"echo {worker} > log; mkdir -p ../../artifacts; touch ../../artifacts/{{gone,kept}}")
        team.project.cli("rm", "r")
        team.submit(f"{first} {stages} start -> a -> b -> c -> done", "--run-id", "r")
        assert on(worker, 3).status == "paused"
    assert on("one", 10).last_output == "two\nkept"


def test_a_child_from_the_checkout_finds_its_own_child_on_the_next_worker(team, fake):
    child = 'digraph {{ start -> {1} child -> end; child [shape=house, child_graph="{0}"] }}'
    team.project.write("flows/child.dot", child.format("inner.dot", 'work; work [prompt="Work"]; work ->'))
    team.project.write("flows/inner.dot", f"digraph {{ {tool('a', 'echo inner > said')} start -> a -> end }}")
    team.project.commit()
    model, first = Model(fake, held=0), team.worker()
    run = team.submit(child.format("flows/child.dot", ""))
    take_over(team, first, model, run)
    assert team.file(run, "said") == "inner"


def test_a_worker_lost_in_the_set_up_and_one_lost_after_the_push(team):
    began, pushed = team.project.folder / "began", team.project.folder / "pushed"
    team.project.write(".git/hooks/post-receive", f"#!/bin/sh\ntouch {pushed}; sleep 3\n").chmod(0o755)
    first, setup = team.worker(), f"test -e {began} || (touch {began}; sleep 60)"
    run = team.submit(tool("a", "echo a >> log") + "start -> a -> done", "--setup", setup)
    wait_until(began.exists)
    first.kill()
    second = team.worker()
    wait_until(pushed.exists)
    second.kill()
    commit = team.project.git("rev-parse", f"attractor/{run}")
    team.worker()
    team.until(run, "completed")
    assert (team.project.git("rev-parse", f"attractor/{run}"), team.file(run, "log")) == (commit, "a")


def test_a_command_that_kills_each_worker_pauses_the_run(team, monkeypatch):
    monkeypatch.setenv("ATTRACTOR_TAKEOVER_SECONDS", "2")
    run = team.submit(
        tool("bomb", "until test -s $HOME/pid; do sleep 0.1; done; kill -9 $(cat $HOME/pid)") + "start -> bomb -> done"
    )
    for _ in range(6):  # The first gets a stage further.
        worker = team.worker()
        (worker.home / "pid").write_text(str(worker.pid))
        assert worker.wait(40) == -signal.SIGKILL
    team.worker()
    assert "5 workers in turn were lost" in team.until(run, "paused").error
