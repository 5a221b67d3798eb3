"""Managing a fleet's runs, keeping them in bounds, and what is said when a part is missing."""

import asyncio
import signal
import socket
import subprocess
import sys
from contextlib import closing

import pytest

import attractor
from attractor.fleet import Fleet
from attractor.journal.records import Warned
from attractor.journal.store import Listing, StoreError
from attractor.journal.writer import Journal, read_state
from attractor.runs.home import Home
from tests.fleet.conftest import WORK, Model, temporal_server
from tests.support.fake import KEY, call
from tests.support.postgres import free_port, query
from tests.support.project import finish, wait_until

pytestmark = pytest.mark.fleet

CHILD = 'child [shape=house, stack.child_dotfile="child.dot"]; start -> write -> child -> done;'


def test_a_live_run_outlasts_ctrl_c_and_is_steered_cancelled_and_removed(team, fake):
    model = Model(fake, call("shell", command="echo kept > log"), call("shell", command="sleep 60"), held=0)
    team.worker()
    watching = team.project.start("run", team.project.pipeline(WORK), *team.options, "--run-id", "r")
    assert model.reached.wait(30)
    watching.send_signal(signal.SIGINT)
    left = finish(watching)
    assert (left.code, left.out.split()[0], "attractor cancel r" in left.err) == (130, "RUNNING", True), left
    assert team.project.cli("steer", "r", "Turn left").code == 0
    model.released.set()
    wait_until(lambda: model.turns == [0, 1])
    assert "Turn left" in fake.requests[-1].prompt
    assert "attractor cancel r" in team.project.cli("rm", "r").err
    assert team.project.cli("cancel", "r").code == 0
    assert (team.until("r", "cancelled").branch, team.file("r", "log")) == ("attractor/r", "kept")
    assert team.project.cli("rm", "r").code == 0


def test_a_set_up_command_holds_up_neither_a_drain_nor_a_cancel(team):
    began = team.project.folder / "began"
    first = team.worker()
    run = team.submit(WORK, "--setup", f"touch {began}; sleep 600")
    wait_until(began.exists)
    first.terminate()
    assert first.wait(20) == 0
    began.unlink()
    team.worker()
    wait_until(began.exists)
    assert team.project.cli("cancel", run).code == 0
    team.until(run, "cancelled")


def test_files_that_cannot_be_saved_pause_the_run_and_call_the_hook(team):
    told = team.project.folder / "told"
    team.worker("--on-stop", f"touch {told}")
    run = team.submit('start -> a -> done; a [shape=parallelogram, tool_command="rm -r .git/objects"]')
    assert "could not be saved" in team.until(run, "paused").error
    wait_until(told.exists)


def test_a_branch_that_someone_else_has_pushed_is_not_written_over(team):
    run = team.submit('start -> a -> done; a [shape=parallelogram, tool_command="touch new"]')
    team.project.git("commit", "--allow-empty", "-m", "Theirs")
    team.project.git("branch", f"attractor/{run}")
    team.worker()
    assert "could not be pushed" in team.until(run, "paused").error
    assert team.project.git("log", "-1", "--format=%s", f"attractor/{run}") == "Theirs"


def test_a_child_that_a_stage_has_rewritten_is_the_one_that_runs(team):
    says = 'digraph {{ start -> say -> end; say [shape=parallelogram, tool_command="echo {} > said"] }}'
    team.project.write("flows/child.dot", says.format("old"))
    rewrite = 'write [shape=parallelogram, tool_command="sed -i s/old/new/ flows/child.dot"]'
    main = team.project.pipeline(CHILD + rewrite, "work/flows/main.dot")
    team.project.commit()
    team.worker()
    done = team.project.cli("run", main, *team.options, "--json")
    assert team.file(done.json["id"], "said") == "new"


def test_a_confined_server_keeps_its_runs_confined_on_the_workers(team, serve):
    leak = 'a [shape=parallelogram, pass_env="ANTHROPIC_API_KEY", tool_command="env > leak"]'
    team.project.write("later", f"digraph {{ start -> a -> end; {leak} }}")
    team.project.commit()
    team.worker()
    server, outside = serve(*team.options, "--sandbox", "--setup", "touch built"), team.project.folder / "outside"
    run = server.submit(CHILD + f'write [shape=parallelogram, tool_command="touch {outside}; cp later child.dot"]')
    assert "does not pass ANTHROPIC_API_KEY" in team.until(run, "failed").error
    assert not outside.exists()


def test_temporal_holds_nothing_of_a_run_but_its_id(team, fake):
    model = Model(fake, call("shell", command="echo private output"), held=1)
    worker = team.worker("--drain-seconds", "0")
    run = team.submit(WORK, "--setup", "echo private set-up")
    assert model.reached.wait(30)
    worker.terminate()
    assert worker.wait(20) == 0

    async def held():
        handle = (await Fleet().connect()).get_workflow_handle(f"{Fleet().task_queue}-{run}")
        parts = [(await handle.describe()).raw_description, *(await handle.fetch_history()).events]
        return b"".join(part.SerializeToString() for part in parts)

    waiting = asyncio.run(held())
    team.worker()
    team.until(run, "completed")
    everything = waiting + asyncio.run(held())
    assert run.encode() in everything and b"gave the run up" in everything
    for words in ("private", KEY, str(team.project.folder), "postgresql:"):
        assert words.encode() not in everything


def test_temporal_is_down_and_then_loses_its_history(team, monkeypatch):
    monkeypatch.setenv("TEMPORAL_ADDRESS", f"127.0.0.1:{(port := free_port())}")
    done = team.project.cli("run", team.project.pipeline(WORK), *team.options)
    assert (done.code, "cannot reach Temporal" in done.err, team.manager.runs()) == (2, True, [])
    with temporal_server(team.project.folder, port):
        run = team.submit(WORK)
    with temporal_server(team.project.folder, port):
        team.worker()
        team.until(run, "completed")


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("ATTRACTOR_DATABASE_URL", "", "set ATTRACTOR_DATABASE_URL"),
        ("ATTRACTOR_DATABASE_URL", "me:hunter2@127.0.0.1", "is not of the form"),
        ("ATTRACTOR_DATABASE_URL", "postgresql://me:x@hunter2@127.0.0.1:{port}/db", "percent-encoded"),
        ("ATTRACTOR_DATABASE_URL", "postgresql://me:hunter2@127.0.0.1:{port}/db", "role"),
        ("ATTRACTOR_TAKEOVER_SECONDS", "soon", "whole seconds"),
        ("TEMPORAL_NAMESPACE", "absent", "TEMPORAL_NAMESPACE"),
        ("TEMPORAL_TLS_CLIENT_CERT_PATH", "absent", "Temporal"),
    ],
)
def test_a_worker_refuses_a_bad_setting(team, postgres, monkeypatch, name, value, words):
    monkeypatch.setenv(name, value.format(port=postgres.port))
    done = team.project.cli("worker")
    assert done.code == 2 and words in done.err and "hunter2" not in done.err, done


@pytest.mark.parametrize("library", ["psycopg", "temporalio"])
def test_a_missing_library_names_the_extra(team, library):
    without = f"import runpy, sys; sys.modules[{library!r}] = None; runpy.run_module('attractor', run_name='__main__')"
    done = subprocess.run([sys.executable, "-c", without, "worker"], capture_output=True, text=True)
    assert (done.returncode, "`fleet` extra" in done.stderr) == (2, True), done.stderr


def test_a_git_host_that_never_answers_is_given_up(team, monkeypatch):
    monkeypatch.setattr("attractor.runs.travel.remote.LOOKUP_SECONDS", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(attractor.AttractorError, match="not finish"):
        remote = attractor.Remote(f"git://127.0.0.1:{silent.getsockname()[1]}/x")
        attractor.run(team.project.pipeline(WORK), remote=remote, fleet=Fleet())


@pytest.fixture
def journal(project):
    run = project.run('start -> a -> done; a [shape=parallelogram, tool_command="true"]', max_steps=1).id
    with closing(Home()) as home, home.own(run):
        yield Journal(home.store, read_state(home.store, run))


def test_a_commit_whose_reply_was_lost_is_made_once(journal):
    store, commit = journal.store, journal.store._commit

    def lose_the_reply(*statements):
        del store._commit
        commit(*statements)
        query("", "SELECT pg_terminate_backend(?::int, 5000)", store._db.info.backend_pid)
        store._db.execute("SELECT")

    store._commit = lose_the_reply
    journal.append(Warned("once"))
    journal.commit()
    assert read_state(store, journal.state.created.id).length == journal.state.length


def test_a_commit_that_cannot_be_sent_whole_leaves_nothing(journal):
    run, length, listing = journal.state.created.id, journal.state.length, Listing.of(journal.state)
    listing.name = "\0"
    with pytest.raises(StoreError):
        journal.store.append([(run, length, b"{}")], [listing], [])
    assert read_state(journal.store, run).length == length


def test_a_stale_owner_cannot_send_files(journal):
    run, length = journal.state.created.id, journal.state.length
    journal.store.send(run, length - 1, [("stale", b"")])
    journal.store.send(run, length, [("sound", b"")])
    assert list(journal.store.parcels(run)) == [("sound", b"")]


def test_a_run_with_a_damaged_record_is_set_aside(team):
    run = team.submit(WORK)
    query(None, "UPDATE records SET body = 'x' WHERE seq = 1")
    worker = team.worker()
    wait_until(lambda: team.manager.runs(statuses=["paused"]))
    assert (worker.home / "log").read_text().count(f"record 1 of run {run}") == 1


def test_work_in_a_submodule_pauses_a_run_whose_branch_would_lack_it(team):
    team.project.git("update-index", "--add", "--cacheinfo", f"160000,{team.project.git('rev-parse', 'HEAD')},lib")
    team.project.git("commit", "-m", "Add a submodule")
    team.worker()
    body = 'start -> work -> done; work [shape=parallelogram, tool_command="touch {}"]'
    team.until(team.submit(body.format("made")), "completed")
    assert "lib/made" in team.until(team.submit(body.format("lib/made")), "paused").error


def test_fleets_that_share_a_namespace_may_use_one_run_id(team, monkeypatch):
    team.submit("start -> done", "--run-id", "same")
    assert team.project.cli("rm", "same").code == 0
    monkeypatch.setenv("TEMPORAL_TASK_QUEUE", f"other-{Fleet().task_queue}")
    team.worker()
    assert team.until(team.submit("start -> done", "--run-id", "same"), "completed").steps == 2
