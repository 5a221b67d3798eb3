"""Listing, watching, steering, cancelling and removing runs that another process has, or had."""

import asyncio
import json
import os
import shutil
import threading

import pytest

import attractor
from attractor.runs.locks import Busy
from tests.support.fake import Reply, call
from tests.support.postgres import query
from tests.support.project import finish, wait_until

ECHO = 'say [shape=parallelogram, tool_command="echo hello; touch said"]; start -> say -> done'
WAIT = """wait [shape=parallelogram, tool_command="touch began; until [ -e go ]; do sleep 0.02; done; echo went"]
start -> wait -> done"""
TWO = 'plan [prompt="Plan it"]; build [prompt="Build it"]; start -> plan -> build -> done'


@pytest.fixture
def manager():
    with attractor.Manager() as manager:
        yield manager


def go_live(project):
    process = project.start("run", project.pipeline(WAIT), "--run-id", "live")
    wait_until((project.workdir / "began").exists)
    return process


def change_store(manager, sql):
    return query(manager.home.store.name, sql)


def test_a_killed_run_is_seen_as_interrupted_and_is_cancelled_without_running_anything(project, manager):
    project.run(ECHO, run_id="first")
    owner = go_live(project)
    follower = project.start("logs", "last", "-f")
    wait_until(lambda: "▶ wait" in follower.stdout.readline())
    assert [(run.id, run.status) for run in manager.runs()] == [("live", "running"), ("first", "completed")]
    assert manager.runs(statuses=["interrupted"]) == []
    with pytest.raises(Busy, match="attractor cancel live"):
        manager.remove("live")
    assert manager.older_than(0, resumable=True) == ["first"]
    owner.kill()
    assert "attractor resume live" in finish(follower).err
    assert [run["id"] for run in project.cli("runs", "--status", "interrupted", "--json").json] == ["live"]
    assert manager.runs(statuses=["running"]) == []
    shutil.rmtree(project.workdir)
    assert asyncio.run(manager.cancel("li")).status == "cancelled"
    assert attractor.resume("live").status == "cancelled"
    assert not project.workdir.exists()


def test_runs_lists_the_newest_and_says_when_there_are_more(project, manager):
    for name in ("one", "two", "three"):
        project.run("start -> done", run_id=name)
    listed = project.cli("runs", "--limit", "2")
    assert [line.split()[:2] for line in listed.out.splitlines()[1:]] == [["three", "completed"], ["two", "completed"]]
    assert "--limit 0" in listed.err
    assert [run.id for run in manager.runs(limit=1, offset=2)] == ["one"]
    with pytest.raises(attractor.AttractorError, match="several runs"):
        manager.remove("t")


def test_cancel_waits_for_a_live_run_and_a_follower_gets_each_record_once(project, manager):
    owner = go_live(project)
    follower = project.start("logs", "live", "-f", "--json")
    cancelled = project.cli("cancel", "live", "--json")
    assert (cancelled.code, cancelled.json["status"]) == (0, "cancelled")
    assert not manager.home.is_owned("live")
    assert finish(owner).code == 1
    records = [json.loads(line) for line in finish(follower).out.splitlines()]
    assert [record["seq"] for record in records] == [number for number, _ in manager.history("live").records()]
    assert (records[-1]["type"], records[-1]["status"]) == ("RunStopped", "cancelled")


def test_an_ended_run_takes_no_orders(project, manager):
    project.run("start -> done")
    for order in (manager.cancel("last"), manager.steer("last", "Stop")):
        with pytest.raises(attractor.AttractorError, match=r"has ended \(completed\)"):
            asyncio.run(order)
    assert change_store(manager, "SELECT * FROM inbox") == []


def test_a_paused_run_is_cancelled_with_no_provider_or_plug_in(project, fake, monkeypatch):
    async def odd(step):
        return attractor.Outcome()

    body = 'plan [prompt="Plan"]; odd [type="odd"]; start -> plan -> odd -> done'
    assert project.run(body, handlers={"odd": odd}, max_steps=1).status == "paused"
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    report = project.cli("cancel", "last", "--json").json
    assert (report["status"], report["completed_nodes"], fake.requests) == ("cancelled", ["start"], [])
    with open(os.path.join(report["folder"], "manifest.json")) as manifest:
        assert json.load(manifest)["status"] == "cancelled"


def test_steering_reaches_a_live_agent_after_its_tool_round(project, fake):
    fake.queue(call("shell", command="touch began; until [ -e go ]; do sleep 0.02; done; echo went"))
    steered = []

    def steer():
        try:
            wait_until((project.workdir / "began").exists)
            steered.append(project.cli("steer", "last", "Use tabs"))
        finally:
            project.write("go", "")

    (thread := threading.Thread(target=steer)).start()
    assert project.run(TWO).status == "completed"
    thread.join()
    assert "has the message" in steered[0].out
    assert "went" in fake.requests[1].results[0]
    assert fake.requests[1].prompt == "Use tabs"


def test_steering_a_paused_run_reaches_its_next_llm_stage(project, fake, manager):
    paused = project.run(TWO, max_steps=2)
    assert asyncio.run(manager.steer("last", "Use tabs")) is False
    for bad in (" ", "\udcff"):
        with pytest.raises(attractor.AttractorError, match="the message is"):
            asyncio.run(manager.steer("last", bad))
    attractor.resume(paused.id, max_steps=9)
    assert [any("Use tabs" in prompt for prompt in seen.prompts) for seen in fake.requests] == [False, True]


def test_show_accounts_for_stages_models_and_the_cache(project, fake):
    fake.queue(Reply("A", input_tokens=1000), Reply("B", input_tokens=3000, cached_tokens=1000))
    report = project.run(TWO.replace("-> done", "-> more -> done; more [prompt=More]"), max_steps=3)
    shown = project.cli("show", "last").out
    rows = [line[11:].split() for line in shown.splitlines() if "%" in line]
    assert "step limit" in shown
    assert next(row for row in rows if row[0] == "build")[2:6] == ["1", "3,000", "20", "33%"]
    assert next(row for row in rows if row[0] in report.models)[2:] == ["2", "4,000", "40", "25%"]
    assert "25% of input tokens" in shown


def test_logs_hold_whole_transcripts_and_cannot_steer_a_terminal(project, fake):
    long, sly = "word " * 400 + "end", "a\x1b]0;title\x07b\x9b2J\u202ec"
    fake.queue(call("write_file", file_path="notes", content=long), Reply(sly, thinking="Let me see"), "Built.")
    project.run('say [shape=parallelogram, tool_command="seq 300"]; start -> say; ' + TWO.replace("start", "say"))
    text, lines = project.cli("logs", "last").out, project.cli("logs", "last", "--json", "--stage", "plan").out
    for expected in ("> Build it", f"content: {long}", "← write_file", "Let me see", " 150\n", "Built.", "COMPLETED"):
        assert expected in text
    assert not {"\x1b", "\x9b", "\u202e"} & {*text, *lines}
    records = [json.loads(line) for line in lines.splitlines()]
    assert {record["stage"] for record in records if "stage" in record} == {"plan"}
    assert records[-1]["outcome"]["output"] == sly


def test_rm_removes_all_of_a_run_but_not_its_logs_dir_or_the_users_files(project, manager):
    project.run(ECHO, run_id="kept")
    project.run(ECHO, run_id="logged", logs_dir=project.folder / "logs")
    project.run(ECHO, run_id="paused", max_steps=1)
    asyncio.run(manager.steer("paused", "Hello"))
    (manager.home.private("paused") / "link").symlink_to(project.workdir)
    done = project.cli("rm", "missing", "last", "last", "log")
    assert (done.code, done.out) == (2, "Removed paused\nRemoved logged\n")
    assert "there is no run missing" in done.err
    assert change_store(manager, "SELECT run FROM records UNION SELECT run FROM inbox") == [("kept",)]
    assert os.listdir(manager.home.path / "runs") == ["kept"]
    assert {lock.name for lock in manager.home.path.glob("locks/run-*")} <= {"run-kept"}
    assert (project.folder / "logs/checkpoint.json").exists()
    assert (project.workdir / "said").exists()


def test_rm_by_age_spares_the_young_and_unless_asked_the_resumable(project, manager):
    project.run("start -> done", run_id="old")
    project.run(ECHO, run_id="paused", max_steps=1)
    change_store(manager, "UPDATE runs SET updated = updated - 31 * 86400")
    project.run("start -> done", run_id="young")
    done = project.cli("rm", "--older-than", "30d")
    assert done.out == "Removed old\n"
    assert "Kept 1 old run" in done.err
    assert project.cli("rm", "--older-than", "30d", "--resumable").out == "Removed paused\n"
    assert project.cli("rm", "--older-than", "30").code == 2
    assert [run.id for run in manager.runs()] == ["young"]


def test_a_half_removed_or_damaged_run_can_be_removed(project, manager):
    report = project.run(ECHO)
    shutil.rmtree(report.folder)
    change_store(manager, "UPDATE records SET body = 'junk'")
    assert manager.remove("last") == report.id
    assert manager.runs() == []
