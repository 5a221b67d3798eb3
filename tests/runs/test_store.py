"""The store under damage, a full disk and many processes."""

import asyncio
import os
import resource
from contextlib import closing
from pathlib import Path

import pytest

import attractor
from attractor.journal import store
from attractor.journal.records import Warned
from attractor.journal.store import StoreError
from attractor.journal.writer import Journal, read_state
from attractor.runs.home import Home
from tests.support.postgres import query
from tests.support.project import finish, wait_until

WORK = 'work [shape=parallelogram, tool_command="echo ran >> log"]; start -> work -> done'


def database():
    return Path(os.environ["ATTRACTOR_HOME"], "runs.db")


def sql(statement, *values):
    return query(database(), statement, *values)


@pytest.fixture
def paused(project):
    return project.run(WORK, max_steps=1).id


@pytest.mark.sqlite
def test_a_newer_format_is_refused_and_left_as_it_is(paused):
    sql("PRAGMA user_version = 99")
    before = database().read_bytes()
    with pytest.raises(StoreError, match=r"has format 99.*upgrade Attractor"):
        attractor.resume(paused)
    assert database().read_bytes() == before


@pytest.mark.sqlite
def test_an_older_format_is_migrated_wholly_or_not_at_all(paused, monkeypatch):
    known, step = store.MIGRATIONS, "CREATE TABLE later (run TEXT)"
    monkeypatch.setattr(store, "MIGRATIONS", (*known, (step, "DROP TABLE absent")))
    with pytest.raises(StoreError):
        attractor.resume(paused)
    assert sql("PRAGMA user_version") == [(len(known),)]
    monkeypatch.setattr(store, "MIGRATIONS", (*known, (step, "INSERT INTO later SELECT id FROM runs")))
    assert attractor.resume(paused, max_steps=10).status == "completed"
    assert (sql("PRAGMA user_version"), sql("SELECT * FROM later")) == ([(len(known) + 1,)], [(paused,)])


@pytest.mark.parametrize("damage", [lambda data: b"junk" * 2000, lambda data: data[:4096].ljust(len(data), b"\xff")])
@pytest.mark.sqlite
def test_a_damaged_file_is_named_and_left_as_it_is(paused, damage):
    database().write_bytes(damaged := damage(whole := database().read_bytes()))
    with pytest.raises(StoreError, match=r"runs\.db failed.*backup"):
        attractor.resume(paused)
    assert database().read_bytes() == damaged
    database().write_bytes(whole)
    assert attractor.resume(paused, max_steps=10).status == "completed"


@pytest.mark.parametrize(
    "body",
    [
        None,
        pytest.param(7, marks=pytest.mark.sqlite),
        b'{"type":',
        b'{"type":"Warned","message":"\xff"}',
        b'{"type":"Snapshotted","tree":"","lane":"no"}',
    ],
)
def test_a_damaged_record_is_named_and_spoils_no_other_run(project, paused, body):
    if body is None:
        sql("DELETE FROM records WHERE seq = 2")
    else:
        sql("UPDATE records SET body = ? WHERE seq = 2", body)
    with pytest.raises(StoreError, match=f"record 2 of run {paused} .* is damaged"):
        attractor.resume(paused)
    assert project.run(WORK).status == "completed"


def test_a_damaged_letter_is_named(paused):
    sql("INSERT INTO inbox (run, body) VALUES (?, '{')", paused)
    with pytest.raises(StoreError, match=r"a letter .* is damaged"):
        attractor.resume(paused)
    sql("DELETE FROM inbox")
    assert attractor.resume(paused, max_steps=10).status == "completed"


@pytest.mark.parametrize("room", [90_000, 130_000])
@pytest.mark.sqlite
def test_a_full_disk_interrupts_the_run_and_a_resume_repeats_no_committed_call(project, fake, room):
    names = [f"s{number}" for number in range(20)]
    body = "".join(f'{name} [prompt="Task {name}.", fidelity=truncate];' for name in names)
    pipeline = project.pipeline(f"{body} start -> {' -> '.join(names)} -> done")
    limit = (resource.RLIMIT_FSIZE, (room, room))
    done = finish(project.start("run", pipeline, "--run-id", "r", preexec_fn=lambda: resource.setrlimit(*limit)))
    assert done.code == 130, done
    assert "free space" in done.err
    assert "attractor resume r" in done.err
    ((committed,),) = sql('SELECT count(*) FROM records WHERE CAST(body AS TEXT) LIKE \'%"type":"Replied"%\'')
    assert 0 < committed <= (sent := len(fake.requests)) <= committed + 1 < len(names)
    report = attractor.resume("r")
    assert (report.status, report.completed_nodes) == ("completed", ["start", *names, "done"])
    assert len(fake.requests) - sent == len(names) - committed


def test_of_two_processes_that_resume_a_run_one_owns_it(project):
    run = project.run(WORK.replace(">> log", ">> log; until [ -e go ]; do sleep 0.01; done"), max_steps=1).id
    rivals = [project.start("resume", run, "--max-steps", 10) for _ in range(2)]
    wait_until(lambda: any(rival.poll() is not None for rival in rivals))
    project.write("go", "")
    owner, refused = sorted(map(finish, rivals), key=lambda done: done.code)
    assert (owner.code, refused.code) == (0, 2)
    assert "is live" in refused.err
    assert project.read("log") == "ran\n"


def test_twenty_runs_at_once_share_a_fresh_store(project):
    pipeline, runs = project.pipeline(WORK), []
    for number in range(20):
        (workdir := project.workdir / str(number)).mkdir()
        runs.append(project.start("run", pipeline, "-w", workdir))
    for done in map(finish, runs):
        assert done.code == 0, done
    assert sql("SELECT status, count(*) FROM runs GROUP BY status") == [("completed", 20)]


def test_a_stale_owner_cannot_append(paused):
    with closing(Home()) as home:
        stale = Journal(home.store, read_state(home.store, paused))
        attractor.resume(paused, max_steps=10)
        before = sql("SELECT * FROM records"), sql("SELECT * FROM runs")
        for _ in range(100):
            stale.append(Warned("stale"))
        with pytest.raises(StoreError, match="taken this run over"):
            stale.commit()
    assert (sql("SELECT * FROM records"), sql("SELECT * FROM runs")) == before


def test_runs_that_share_a_commit_do_not_share_a_failure(project, paused):
    others = [project.run(WORK, max_steps=1).id for _ in range(2)]
    with closing(Home()) as home:
        stale, *sound = (Journal(home.store, read_state(home.store, run)) for run in (paused, *others))
        attractor.resume(paused, max_steps=10)

        async def flush(journal):
            journal.append(Warned("shared"))
            await journal.flush()
            return read_state(home.store, journal.state.created.id).warnings.count("shared")

        async def together(*journals):
            return await asyncio.gather(*map(flush, journals), return_exceptions=True)

        assert asyncio.run(together(*sound)) == [1, 1]
        refused, *counts = asyncio.run(together(stale, *sound))
        assert isinstance(refused, StoreError) and counts == [2, 2]


def test_an_owner_whose_commit_failed_appends_no_more(paused):
    with closing(Home()) as home:
        journal = Journal(home.store, read_state(home.store, paused))
        sql("ALTER TABLE records RENAME TO away")
        journal.append(Warned("lost"))
        with pytest.raises(StoreError):
            journal.commit()
        sql("ALTER TABLE away RENAME TO records")
        with pytest.raises(StoreError):
            journal.commit()
    assert "lost" not in attractor.resume(paused, max_steps=10).warnings
