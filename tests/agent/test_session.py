"""A session, as a Python program uses it."""

import asyncio
import os

import pytest
from msgspec import Struct

from attractor import AttractorError
from attractor.agent import CommandResult, Notice, Workspace
from attractor.agent.tools.base import Toolbox, tool
from attractor.llm.errors import AuthenticationError
from attractor.llm.retry import RetryPolicy
from attractor.llm.streaming import StreamEvent
from tests.support.agents import agent, heard
from tests.support.fake import Fault, Reply, call
from tests.support.project import wait_until


async def test_follow_ups_and_later_tasks_carry_the_conversation_on(project, fake):
    fake.queue(call("glob", pattern="*"), "One.", "Two.", "Three.")
    async with agent(project.workdir) as session:
        session.follow_up("Second")
        assert (await session.submit("First")).text == "Two."
        assert (await session.submit("Third")).text == "Three."
    assert [seen.prompt for seen in fake.requests] == ["First", "First", "Second", "Third"]


async def test_steering_that_comes_during_the_last_reply_is_still_answered(project, fake):
    async with agent(project.workdir) as session:
        loop = asyncio.get_running_loop()

        def respond(seen):
            if not seen.turn:
                loop.call_soon_threadsafe(session.steer, "And this")
            return f"Did: {seen.prompt}"

        fake.respond = respond
        assert (await session.submit("Work")).text == "Did: And this"


async def test_the_round_limit_is_for_each_task_and_the_turn_limit_for_all(project, fake):
    fake.respond = lambda seen: Reply("Looking.", [("glob", {"pattern": "*"})])
    async with agent(project.workdir, max_tool_rounds_per_input=2, max_turns=3) as session:
        results = [await session.submit(task) for task in "abc"]
    assert [(result.turns, result.text) for result in results] == [(2, "Looking."), (1, "Looking."), (0, "")]
    assert {(result.stopped, result.success) for result in results} == {("turn_limit", False)}
    assert len(fake.requests) == 3


@pytest.mark.parametrize(("stop", "stopped"), [("length", "length"), ("refusal", "content_filter")])
async def test_an_unfinished_reply_is_no_success_and_starts_no_follow_up(project, fake, stop, stopped):
    fake.queue(Reply("I", stop=stop))
    async with agent(project.workdir) as session:
        session.follow_up("Ship it")
        result = await session.submit("Work")
    assert (result.success, result.stopped, len(fake.requests)) == (False, stopped, 1)


async def test_events_come_in_order_from_start_to_end(project, fake):
    fake.queue(call("glob", pattern="*"), "All done, and at some length.")
    async with agent(project.workdir) as session:
        stream = session.events()
        await session.submit("Work")
    events = [event async for event in stream]
    names = [getattr(event, "kind", type(event).__name__) for event in events if not isinstance(event, StreamEvent)]
    assert " ".join(names) == (
        "session_start UserInput Opened Replied ToolStarted ToolFinished Replied processing_end session_end"
    )
    deltas = [event.delta for event in events if isinstance(event, StreamEvent) and event.type == "text_delta"]
    assert "".join(deltas) == "All done, and at some length."


async def test_abort_ends_the_command_and_closes_the_session(project, fake):
    fake.queue(call("shell", command="echo $$ > pid; exec sleep 60"))
    async with agent(project.workdir) as session:
        notices = heard(session, Notice)
        working = asyncio.create_task(session.submit("Work"))
        pid = await asyncio.to_thread(wait_until, lambda: (project.workdir / "pid").exists() and project.read("pid"))
        with pytest.raises(AttractorError, match="processing"):
            await session.submit("More")
        await session.abort()
        assert ((await working).stopped, session.state) == ("aborted", "closed")
    assert [notice.kind for notice in notices] == ["processing_end", "session_end"]
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid), 0)


async def test_a_call_that_a_cancelled_task_left_open_is_not_run_by_the_next(project, fake):
    began = asyncio.Event()

    async def hang() -> str:
        """Never finish."""
        began.set()
        return await asyncio.Future()

    fake.queue(Reply(calls=[("hang", {}), ("write_file", {"file_path": "late", "content": ""})]))
    async with agent(project.workdir, [hang]) as session:
        working = asyncio.create_task(session.submit("Work"))
        await began.wait()
        working.cancel()
        await asyncio.wait([working])
        assert (await session.submit("Never mind")).success
    assert ["was stopped" in result for result in fake.requests[1].results] == [True, True]
    assert not (project.workdir / "late").exists()


async def test_an_outage_is_retried_and_a_bad_key_closes_the_session(project, fake):
    fake.queue(Fault(503), "Done.", Fault(401))
    async with agent(project.workdir, retry=RetryPolicy(base_delay=0.001)) as session:
        notices = heard(session, Notice)
        assert (await session.submit("Work")).success
        with pytest.raises(AuthenticationError):
            await session.submit("More")
        assert (session.state, len(fake.requests)) == ("closed", 3)
    assert [notice.kind for notice in notices[-3:]] == ["error", "processing_end", "session_end"]


async def test_custom_tools_replace_the_profiles_and_their_errors_go_to_the_model(project, fake):
    def grep(pattern: str) -> str:
        """Search the index."""
        return {"cat": "on the mat"}[pattern]

    calls = [("grep", {"pattern": "cat"}), ("grep", {"pattern": "dog"}), ("read_file", {}), ("fly", {}), ("glob", "[")]
    fake.queue(Reply(calls=calls))
    async with agent(project.workdir, [grep]) as session:
        assert (await session.submit("Search")).success
    assert fake.requests[0].tools.count("grep") == 1
    expected = ["on the mat", "KeyError", "file_path", "Unknown tool: fly", "not a JSON object"]
    for words, result in zip(expected, fake.requests[1].results, strict=True):
        assert words in result


class Named(Struct):
    name: str


async def test_reads_run_side_by_side_and_writes_in_their_order(project, fake):
    both, log = asyncio.Barrier(2), []

    @tool(read_only=True)
    async def look(call: Named, toolbox: Toolbox) -> str:
        await asyncio.wait_for(both.wait(), 5)
        return " ".join(log) or "nothing"

    @tool()
    async def change(call: Named, toolbox: Toolbox) -> str:
        log.append(f"<{call.name}")
        await asyncio.sleep(0)
        log.append(f"{call.name}>")
        return "changed"

    order = ["look", "look", "change", "change", "look", "look"]
    fake.queue(Reply(calls=[(name, {"name": str(at)}) for at, name in enumerate(order)]))
    async with agent(project.workdir, [look, change]) as session:
        await session.submit("Work")
    assert fake.requests[1].results == ["nothing"] * 2 + ["changed"] * 2 + ["<2 2> <3 3>"] * 2


async def test_output_limits_can_be_set_by_tool(project, fake):
    project.write("long.txt", "word\n" * 200)
    fake.queue(call("shell", command="seq 100"), call("read_file", file_path="long.txt"))
    async with agent(project.workdir, tool_line_limits={"shell": 8}, tool_output_limits={"read_file": 100}) as session:
        await session.submit("Work")
    counted, read = fake.requests[-1].results
    assert len(counted.splitlines()) == 9 and "\n100\n" in counted
    assert "truncated" in read and read.count("word") < 20


async def test_a_workspace_of_ones_own_runs_the_commands(project, fake):
    class Elsewhere(Workspace):
        async def run(self, command, **options):
            return CommandResult(f"ran {command} elsewhere", "", 0, 0)

    fake.queue(call("shell", command="touch here"))
    async with agent(Elsewhere(project.workdir)) as session:
        await session.submit("Work")
    assert "ran touch here elsewhere" in fake.requests[-1].results[0] and not (project.workdir / "here").exists()
