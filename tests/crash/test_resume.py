"""A run that crashes at any point ends as if it had not, and repeats nothing that had finished."""

import asyncio
import random
import sys
from contextlib import suppress
from itertools import count

import pytest

import attractor
from attractor.engine.interviewers import QueueInterviewer
from attractor.journal.records import Joined, StageFinished
from attractor.journal.store import Store, StoreError
from tests.crash.kills import run_with_kills
from tests.crash.plugin import stamp
from tests.crash.trial import ANSWER, HEAVY, LIGHT, RUN, Trial, position
from tests.support.fake import call
from tests.support.needs import REAL_ENVIRONMENT, missing
from tests.support.project import finish, wait_until

EVERY_COMMIT = bool(REAL_ENVIRONMENT.get("ATTRACTOR_TEST_EVERY_COMMIT"))


def commit_eagerly(run):
    """Another lane may commit whenever this one yields, so only records with no yield between them stay together."""

    def commit():
        with suppress(StoreError):
            run.journal.commit()

    def record(entry):
        run.journal.append(entry)
        asyncio.get_running_loop().call_soon(commit)

    run.record = record


def carry_out(trial, crash_at=None):
    """Run it, on a store that refuses every write from that commit on, and resume. Gives the commits first tried."""
    append, commits, person = Store.append, 0, QueueInterviewer([ANSWER] * 2)

    def failing(store, *arguments):
        nonlocal commits
        commits += 1
        if crash_at and commits >= crash_at:
            raise StoreError("crash")
        append(store, *arguments)

    given = {"handlers": {"stamp": stamp}, "interviewer": person}
    new = {"workdir": trial.project.workdir, "run_id": RUN, "variables": {"log": str(trial.log)}}
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Store, "append", failing)
            attractor.run(trial.file, observers=[commit_eagerly], **given, **new)
    except StoreError:
        trial.crashed()
        attractor.resume(RUN, **given) if trial.state() else attractor.run(trial.file, **given, **new)
    assert len(person.answers) >= 1 - trial.open_questions, "an answer was asked for again"
    return commits


def unbroken(folder, fake, pipeline):
    trial = Trial(folder / "unbroken", fake, pipeline)
    commits, result = carry_out(trial), trial.result()
    assert result["verdict"] == ("completed", "", [], [])
    assert result["context"]["tasks"] == 2 and ("flaky", 2) in result["paths"][""]
    if pipeline == HEAVY:
        assert result["files"]["shared.txt"] == "L and R\n" and result["context"]["digest.output"] == "Digested."
        assert {"helper.txt", "item-2.txt", "try-2.txt", "mend.txt", "stamp.txt"} <= result["files"].keys()
        assert ("digest", (False, False), "asked") in map(position, fake.requests)
    return commits, (result, trial.effects())


@pytest.mark.timeout(1800 if EVERY_COMMIT else 120)
@pytest.mark.parametrize("pipeline", [LIGHT, HEAVY], ids=["light", "heavy"])
@pytest.mark.slow
def test_a_crash_at_any_commit_changes_nothing_and_repeats_nothing(tmp_path, fake, pipeline):
    commits, expected = unbroken(tmp_path, fake, pipeline)
    is_whole = EVERY_COMMIT or pipeline == LIGHT
    for number in count(1) if is_whole else random.Random(1).sample(range(commits // 3, commits), 3):
        print("crashing at commit", number)
        trial = Trial(tmp_path / str(number), fake, pipeline)
        tried = carry_out(trial, number)
        trial.check(*expected)
        if is_whole and tried < number:  # Lanes share commits as they happen to meet, so the count varies.
            break


def test_a_timed_supervisor_finishes_in_the_commit_that_drops_its_child(project):
    project.pipeline("start -> done", "child.dot")
    commits = {}

    def watch(run):
        commit_eagerly(run)
        run.journal.listeners.append(lambda record: commits.setdefault(run.journal.committed, []).append(record))

    project.run('sub [shape=house, child_graph="child.dot", timeout="1h"]; start -> sub -> done', observers=[watch])
    (commit,) = (records for records in commits.values() if Joined in map(type, records))
    assert any(type(record) is StageFinished and record.stage == "sub" for record in commit)


def test_a_child_written_by_a_call_that_the_crash_cut_short_is_the_one_that_runs(project, fake):
    project.write("child.dot", "digraph { start -> old -> end; old [shape=diamond] }")
    fake.queue(call("shell", command="sed -i.bak s/old/new/g child.dot; touch written; sleep 600"))
    body = 'plan [prompt=Plan]; sub [shape=house, child_graph="child.dot"]; start -> plan -> sub -> done'
    process = project.start("run", project.pipeline(body, "work/pipeline.dot"))
    wait_until((project.workdir / "written").exists)
    process.kill()
    finish(process)
    assert "sub/new" in attractor.resume("last").completed_nodes


@pytest.mark.slow
def test_real_kills_change_nothing_and_leave_no_process(tmp_path, fake):
    if sys.platform != "linux":
        missing("Linux's /proc")
    _, expected = unbroken(tmp_path, fake, HEAVY)
    trial = Trial(tmp_path / "killed", fake, HEAVY)
    assert run_with_kills(trial, random.Random(1), 5) == 5
    trial.check(*expected)
