"""Long conversations in small windows."""

from itertools import pairwise

import pytest

import attractor
from attractor.agent import Notice
from attractor.llm.errors import ContextLengthError
from tests.support.agents import ONE_STAGE, agent, configure, heard
from tests.support.fake import Fault, Reply, call
from tests.support.long_task import TOO_LONG, Reader, asks_for_notes, lay_out

MODEL, WINDOW = "claude-sonnet-4-5", 12_000


@pytest.fixture(autouse=True)
def files(project):
    lay_out(project.workdir)


def unmarked(value):
    if isinstance(value, dict):
        return {key: unmarked(item) for key, item in value.items() if key != "cache_control"}
    return [unmarked(item) for item in value] if isinstance(value, list) else value


def pieces(seen):
    """All that the provider's cache is keyed on, in its order."""
    body = unmarked(seen.body)
    return [body["tools"], body["system"], *((m["role"], block) for m in body["messages"] for block in m["content"])]


def test_a_long_stage_is_compacted_before_the_window_fills_and_otherwise_only_grows(project, fake):
    configure(f'[models."{MODEL}"]\ncontext_window = {WINDOW}')
    fake.respond = reader = Reader(50, WINDOW)
    assert project.run(ONE_STAGE, model=MODEL).status == "completed"
    assert (reader.done, reader.overflows) == (50, 0) and 3 <= reader.summaries <= 8
    for before, after in pairwise(fake.requests):
        if asks_for_notes(before):
            assert after.prompts[0].startswith("Do the job") and "I have read" in after.prompts[0]
            assert after.results[-1] == before.results[-1] and after.turn < before.turn
        else:
            assert pieces(after)[: len(pieces(before))] == pieces(before)


async def test_an_overflow_compacts_and_keeps_the_task_and_the_steering(project, fake):
    fake.respond = reader = Reader(40, WINDOW)
    async with agent(project.workdir) as session:
        notices = heard(session, Notice)
        session.steer("Skip nothing")
        assert (await session.submit("Read them all")).text == "All read."
    assert reader.overflows == reader.summaries == sum(notice.kind == "warning" for notice in notices) > 1
    assert fake.requests[-1].prompts[0].startswith("Read them all\n\nSkip nothing")


async def test_a_model_that_writes_no_notes_is_left_an_account_of_its_work(project, fake):
    fake.queue(call("shell", command="echo clue$((6 * 7))"), TOO_LONG, Reply(stop="refusal"))
    async with agent(project.workdir) as session:
        await session.submit("Work")
    assert "clue42" in fake.requests[-1].prompts[0]


async def test_it_gives_up_when_nothing_more_can_be_cut(project, fake):
    fake.queue(call("read_file", file_path="1.txt"))
    fake.respond = lambda seen: "Notes." if asks_for_notes(seen) else TOO_LONG
    async with agent(project.workdir) as session:
        with pytest.raises(ContextLengthError):
            await session.submit("Work")
    assert len(fake.requests) <= 6


def test_a_task_too_long_for_the_model_fails_its_stage(project, fake):
    fake.respond = lambda seen: TOO_LONG
    report = project.run(ONE_STAGE)
    assert report.status == "failed" and "too long" in report.error


def test_a_resumed_run_goes_on_from_its_compaction(project, fake):
    fake.queue(call("read_file", file_path="1.txt"), TOO_LONG, "My notes.", Fault(401))
    assert attractor.resume(project.run(ONE_STAGE).id).status == "completed"
    assert len(fake.requests) == 5 and fake.requests[4].body == fake.requests[3].body
    assert "My notes." in fake.requests[4].prompts[0]
