"""Runs on a fleet, whose workers and database fail."""

import asyncio
import signal
import threading
from collections import Counter

import pytest

import attractor
from attractor.fleet import Fleet
from attractor.journal.records import Arrived, RunStopped
from tests.fleet.conftest import WORK, Model
from tests.support.fake import call
from tests.support.project import finish, wait_until

pytestmark = pytest.mark.fleet

GATE = """start -> before -> ask; ask [shape=hexagon]; ask -> after [label="Yes"]; ask -> done [label="No"]; after -> done
    before [shape=parallelogram, tool_command="echo before >> log; git add log; git -c user.name=A -c user.email=a@b commit -qm Mine"]
    after [shape=parallelogram, tool_command="echo after >> log; cat built"]"""  # noqa: E501


def test_another_worker_finishes_the_stage_of_one_that_was_killed(team, fake):
    model = Model(
        fake,
        call("write_file", file_path="new.txt", content="edited\n"),
        call("shell", command="echo once >> base.txt; seq 100000; echo $ATTRACTOR_DATABASE_URL > leak"),
        call("shell", command="cat new.txt built; ls ../../artifacts | wc -l"),
        held=2,
    )
    first = team.worker()
    run = team.submit(WORK, "--setup", "echo made > built")
    assert model.reached.wait(30)
    first.kill()
    second = team.worker()
    report = team.until(run, "completed")
    assert model.turns == [0, 1, 2, 2, 3]
    assert fake.requests[-1].results[-1].split()[:3] == ["edited", "made", "1"]
    assert str(second.home) in fake.requests[-1].prompt
    assert (report.branch, report.files_changed) == (f"attractor/{run}", ["base.txt", "leak", "new.txt"])
    assert [team.file(run, name) for name in report.files_changed] == ["base\nonce", "", "edited"]
    assert "+edited" in team.project.cli("diff", run, "work").out
    wait_until(lambda: not list(second.home.glob("runs/runs/*/.private")))

    model.calls = [call("shell", command="echo forked >> base.txt")]
    forked = team.project.cli("fork", run, "--from", "work", "--json")
    assert forked.code == 0 and "echo forked" in forked.err, forked
    assert team.file(forked.json["id"], "base.txt") == "base\nforked"
    assert team.project.cli("rm", run).code == 0
    assert list(team.manager.home.store.parcels(run)) == []


def test_a_frozen_worker_that_wakes_after_a_takeover_does_nothing(team, fake):
    marks = team.project.folder / "marks"
    model = Model(fake, call("shell", command=f"pwd >> {marks}"), held=0)
    first = team.worker()
    run = team.submit(WORK)
    assert model.reached.wait(30)
    first.send_signal(signal.SIGSTOP)
    model.released.set()
    second = team.worker()
    team.until(run, "completed")
    before = team.records(run)
    first.send_signal(signal.SIGCONT)
    wait_until(lambda: "is given up" in (first.home / "log").read_text())
    assert team.records(run) == before
    assert [line.startswith(str(second.home)) for line in marks.read_text().splitlines()] == [True]
    assert model.turns == [0, 0, 1]
    second.kill()
    team.until(team.submit("start -> done"), "completed")


def test_a_gate_is_answered_while_no_worker_is_up(team, serve):
    first, server = team.worker(), serve(*team.options, "--setup", "echo made > built")
    run, unwanted = server.submit(GATE), server.submit(GATE)
    for each in (run, unwanted):
        team.until(each, "paused")
    first.terminate()
    assert first.wait(10) == 0
    other = serve(*team.options)
    (question,) = other.get(f"/pipelines/{run}/questions").json
    assert other.post(f"/pipelines/{run}/questions/{question['qid']}/answer", {"answer": "Yes"}).status == 200
    assert other.post(f"/pipelines/{unwanted}/cancel").json["status"] == "cancelled"
    assert team.file(unwanted, "log") == "before"
    assert server.get(f"/pipelines/{run}").json["status"] == "pending"
    team.worker()
    assert list(server.events(run))[-1][1] == "pipeline.completed"
    assert team.until(run, "completed").last_output == "made"
    assert team.file(run, "log") == "before\nafter"
    assert team.project.git("log", "--format=%s", f"attractor/{run}~").split() == ["Mine", "Start"]
    assert "+after" in other.get(f"/pipelines/{run}/diff?stage=after").json["diff"]

    timed = server.submit(GATE + '; ask [timeout="1s", human.default_choice="after"]')
    assert list(server.events(timed))[-1][1] == "pipeline.completed"


def test_postgresql_restarts_during_a_run(team, fake, postgres):
    model = Model(fake, *[call("shell", command=f"echo {n} >> log") for n in range(3)], held=1)
    team.worker()
    running = team.project.start("run", team.project.pipeline(WORK), *team.options, "--json")
    assert model.reached.wait(30)
    postgres.crash()
    model.released.set()
    assert not threading.Event().wait(4)  # Longer than a takeover takes.
    postgres.start()
    done = finish(running)
    assert done.code == 0, done
    assert (model.turns, team.file(done.json["id"], "log")) == ([0, 1, 2, 3], "0\n1\n2")


def test_fifty_runs_on_three_workers_each_finish_once(team):
    for _ in range(3):
        team.worker()
    marks = team.project.folder / "marks"
    pipeline = team.project.pipeline(
        f'start -> mark -> done; mark [shape=parallelogram, tool_command="echo $ATTRACTOR_RUN_ID >> {marks}"]'
    )

    async def submit():
        async with attractor.Runner(fleet=Fleet()) as runner:
            return [(await runner.run(pipeline, remote=attractor.Remote(team.url))).id for _ in range(50)]

    runs = asyncio.run(submit())
    for run in runs:
        team.until(run, "completed")
    assert Counter(marks.read_text().split()) == Counter(runs)
    records = [record for run in runs for record in team.records(run)]
    assert sum(isinstance(record, RunStopped) for record in records) == 50
    assert len({record.folder.rpartition("/")[0] for record in records if isinstance(record, Arrived)}) == 3


def test_a_draining_worker_hands_on_isolated_branches_with_their_calls_finished(team, fake):
    released = threading.Event()

    def respond(seen):
        name = seen.prompts[0].split()[0]
        if seen.turn == 1 and name == "b":
            released.wait(60)
        return call("shell", command=f"echo {seen.turn} >> {name}.txt") if seen.turn < 2 else "Done."

    fake.respond = respond
    first = team.worker()
    stages = 'fork [shape=component]; join [shape=tripleoctagon]; a [prompt="a"]; b [prompt="b"]'
    run = team.submit(f"{stages}; start -> fork -> {{a b}} -> join -> done")
    wait_until(lambda: len(fake.requests) == 5 and "a" in team.manager.report(run).completed_nodes)
    first.terminate()
    assert not threading.Event().wait(1)
    released.set()
    assert first.wait(20) == 0
    team.worker()
    team.until(run, "completed")
    assert len(fake.requests) == 6
    assert [team.file(run, name) for name in ("a.txt", "b.txt")] == ["0\n1", "0\n1"]


def test_what_a_worker_cannot_do_pauses_the_run(team):
    team.worker()
    hook = team.project.write(".git/hooks/pre-receive", "#!/bin/sh\nexit 1\n")
    hook.chmod(0o755)
    ready = team.project.folder / "ready"
    done = team.project.cli("run", team.project.pipeline(WORK), *team.options, "--setup", f"cat {ready}", "--json")
    assert done.code == 3 and "set-up command failed" in done.json["error"], done
    ready.touch()
    done = team.project.cli("resume", run := done.json["id"], "--json")
    assert done.code == 3 and "could not be pushed" in done.json["error"], done
    hook.unlink()
    assert team.project.cli("resume", run).code == 0
    assert team.file(run, "base.txt") == "base"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--ref", "absent"], "has no ref 'absent'"),
        (["--repo", "https://me:hunter2@127.0.0.1/x"], "holds a login"),
        (["--ref", "a\nb"], "printable"),
        (["--logs-dir", "logs"], "has no --logs-dir"),
    ],
)
def test_a_bad_submission_leaves_no_run(team, options, words):
    done = team.project.cli("run", team.project.pipeline(WORK), *team.options, *options)
    assert done.code == 2 and words in done.err and "hunter2" not in done.err, done
    assert team.manager.runs() == []
