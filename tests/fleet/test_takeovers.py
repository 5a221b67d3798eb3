"""Wherever a worker is lost, the next has the files that match the journal."""

import asyncio
import json
import signal
from contextlib import closing, suppress

import pytest

import attractor
from attractor.fleet import Fleet
from attractor.journal.store import StoreError
from attractor.llm.transcript import ToolFinished
from attractor.runs.home import Home
from tests.fleet.conftest import WORK, Model
from tests.support import programs
from tests.support.fake import Reply, call
from tests.support.project import wait_until

pytestmark = pytest.mark.fleet


def tool(name, command):
    return f'{name} [shape=parallelogram, tool_command="{command}"];'


def take_over(team, worker, model, run, status="completed"):
    assert model.reached.wait(30)
    worker.kill()
    team.worker()
    return team.until(run, status)


def test_a_run_that_moves_every_few_commits_ends_as_one_that_stays(team, fake):
    """Isolated branches, a conflict with its agent, and a child in a folder of its own."""

    def respond(seen):
        name = seen.prompts[0].split()[0]
        if any("interrupted" in result for result in seen.results[-1:]) or not seen.results:
            if name == "a":
                return call("shell", command="echo a > base.txt; echo a > a.txt; git status --short")
            command = {"b": "echo b > base.txt", "Branches": "grep -q '<<<' base.txt && echo ab > base.txt"}
            return call("shell", command=command.get(name, "echo inner >> inner.txt"))
        return "Done."

    fake.respond = respond
    team.project.pipeline('start -> inner -> done; inner [prompt="inner"]', "child.dot")
    pipeline = team.project.pipeline(f"""
        {tool("folder", "mkdir -p sub; echo kept > sub/kept")} {tool("last", "cat base.txt a.txt sub/inner.txt > all")}
        fork [shape=component]; join [shape=tripleoctagon]; a [prompt="a"]; b [prompt="b"]
        child [shape=house, stack.child_dotfile="child.dot", stack.child_workdir="sub"]
        start -> folder -> fork -> {{a b}} -> join -> child -> last -> done""")

    def cut_off_after(commits):
        def observe(run):
            append, left = run.journal.store.append, iter(range(commits))

            def counted(*arguments):
                if next(left, None) is None:
                    raise StoreError("cut off")
                append(*arguments)

            run.journal.store.append = counted

        return observe

    async def hop():
        async with attractor.Runner(fleet=Fleet()) as runner:
            run = (await runner.run(pipeline, remote=attractor.Remote(team.url))).id
        for number in range(200):
            home = Home()
            home.path = team.project.folder / f"hop-{number}"
            async with attractor.Runner(home=home, is_worker=True, observers=[cut_off_after(3 + number % 3)]) as runner:
                with suppress(StoreError), closing(home):
                    return number, await runner.resume(run)
        return None

    hops, report = asyncio.run(hop())
    assert (report.status, hops > 8) == ("completed", True), report.error
    assert team.file(report.id, "all") == "ab\na\ninner"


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
    monkeypatch.setenv("ATTRACTOR_TAKEOVER_SECONDS", "1")
    run = team.submit(
        tool("bomb", "until test -s $HOME/pid; do sleep 0.1; done; kill -9 $(cat $HOME/pid)") + "start -> bomb -> done"
    )
    for _ in range(5):
        worker = team.worker()
        (worker.home / "pid").write_text(str(worker.pid))
        assert worker.wait(40) == -signal.SIGKILL
    team.worker()
    assert "5 workers in turn were lost" in team.until(run, "paused").error
