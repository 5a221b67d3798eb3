"""The same jobs in every profile, each over its vendor's protocol."""

import json
import re
from base64 import b64decode
from pathlib import Path

import pytest

from attractor.agent import FullOutput, Notice
from attractor.llm.transcript import ToolStarted
from tests.support.agents import agent, configure, heard
from tests.support.fake import Reply, call

PROTOCOLS = {"anthropic": "anthropic", "openai": "openai", "gemini": "gemini", "plain": "compat"}
CORE = {"read_file", "write_file", "shell", "grep", "glob"}
DELEGATING = {"spawn_agent", "send_input", "wait", "close_agent"}
TOOLS = {
    "anthropic": CORE | DELEGATING | {"edit_file"},
    "openai": CORE | DELEGATING | {"apply_patch"},
    "gemini": CORE | DELEGATING | {"edit_file", "list_dir", "read_many_files"},
    "plain": CORE | {"edit_file"},
}
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


@pytest.fixture(params=PROTOCOLS)
async def session(request, project, fake, monkeypatch):
    for name, value in fake.every_env.items():
        monkeypatch.setenv(name, value)
    configure(f'[providers.plain]\nbase_url = "{fake.url}/v1"\nmodel = "tiny"')
    async with agent(project.workdir, provider=request.param) as session:
        assert session.profile.name == request.param
        yield session
    assert {seen.protocol for seen in fake.requests} == {PROTOCOLS[request.param]}


def edit(session, path, old, new):
    """In the profile's own format."""
    if session.profile.name == "openai":
        return call("apply_patch", patch=f"*** Begin Patch\n*** Update File: {path}\n@@\n-{old}\n+{new}\n*** End Patch")
    return call("edit_file", file_path=path, old_string=old, new_string=new)


async def test_it_is_offered_its_own_tools_and_creates_a_file(session, project, fake):
    fake.queue(call("write_file", file_path="src/hello.py", content="print('Hello')\n"), "Made.")
    result = await session.submit("Make hello.py")
    assert (result.success, result.text, result.turns) == (True, "Made.", 2)
    assert project.read("src/hello.py") == "print('Hello')\n"
    assert set(fake.requests[0].tools) == TOOLS[session.profile.name]


async def test_it_edits_several_files_by_what_it_read(session, project, fake):
    project.write("a.py", "limit = 41\n")
    project.write("b.py", "limit = 0\n")
    fake.queue(call("read_file", file_path="a.py"), edit(session, "a.py", "limit = 41", "limit = 42"))
    fake.queue(edit(session, "b.py", "limit = 0", "limit = 42"))
    assert (await session.submit("Raise the limits")).success
    assert "limit = 41" in fake.requests[1].results[0]
    assert project.read("a.py") == project.read("b.py") == "limit = 42\n"


async def test_it_runs_commands_and_is_told_of_a_timeout(session, fake):
    fake.queue(call("shell", command="echo $((6 * 7))"), call("shell", command="sleep 30", timeout_ms=50))
    assert (await session.submit("Run them")).success
    answer, late = fake.requests[-1].results
    assert "42" in answer and "exit code 0" in answer
    assert "timed out after 50 ms" in late


async def test_parallel_searches_are_answered_in_the_order_asked(session, project, fake):
    project.write("src/a.py", "needle = 1\n")
    project.write("notes.txt", "hay\n")
    fake.queue(Reply(calls=[("grep", {"pattern": "needle"}), ("glob", {"pattern": "*.txt"})]))
    await session.submit("Find them")
    found, listed = fake.requests[1].results
    assert "src/a.py:1:needle = 1" in found and listed == "notes.txt"


async def test_large_output_is_cut_for_the_model_and_kept_whole_in_a_file(session, project, fake):
    project.write("big.txt", "x" * 100_000)
    full = heard(session, FullOutput)
    fake.queue(call("shell", command="cat big.txt; echo the end"), call("read_file", file_path="big.txt"))
    await session.submit("Read it")
    printed, read = fake.requests[-1].results
    assert len(printed) < 31_000 and "truncated" in printed and "the end" in printed
    assert len(read) < 51_000
    assert len(full[0].text) > len(printed)
    assert "x" * 100_000 in Path(re.search(r" is in (\S+)\]", printed)[1]).read_text()


async def test_steering_and_a_change_of_effort_reach_the_next_call(session, fake):
    def intervene(event):
        if isinstance(event, ToolStarted):
            session.steer("Only /health")
            session.config.reasoning_effort = "high"

    session.config.reasoning_effort = "low"
    session.listeners.append(intervene)
    fake.queue(call("glob", pattern="*"))
    await session.submit("Write an app")
    first, second = fake.requests
    assert second.prompts == ["Write an app", "Only /health"] and len(second.results) == 1
    assert '"low"' in json.dumps(first.body).lower() and '"high"' in json.dumps(second.body).lower()


async def test_a_subagent_is_spawned_and_waited_for_except_in_the_plain_profile(session, project, fake):
    replies = {
        "Lead": [call("spawn_agent", task="Help"), call("wait", agent_id="agent-1"), "Led."],
        "Help": [call("write_file", file_path="help.txt", content="helped"), "I helped."],
    }
    fake.respond = lambda seen: replies[seen.prompts[0]][seen.turn]
    assert (await session.submit("Lead")).text == "Led."
    if session.profile.name == "plain":
        assert "Unknown tool: spawn_agent" in fake.requests[-1].results[0]
    else:
        assert "I helped." in fake.requests[-1].results[1] and project.read("help.txt") == "helped"


async def test_a_loop_brings_one_warning(session, fake):
    notices = heard(session, Notice)
    fake.queue([call("read_file", file_path="a"), call("read_file", file_path="b")] * 5)
    await session.submit("Go round")
    assert ["Loop detected" in seen.prompt for seen in fake.requests] == [False] * 10 + [True]
    assert [notice.kind for notice in notices] == ["loop_detection", "processing_end"]


async def test_it_recovers_from_a_failed_edit(session, project, fake):
    project.write("a.py", "colour = 1\n")
    fake.queue(edit(session, "a.py", "color = 1", "color = 2"), edit(session, "a.py", "colour = 1", "colour = 2"))
    assert (await session.submit("Change it")).success
    assert "colour = 1" in fake.requests[1].results[0]
    assert project.read("a.py") == "colour = 2\n"


async def test_a_call_in_a_cut_off_reply_is_never_run(session, project, fake):
    fake.queue(Reply(calls=[("write_file", {"file_path": "half.py", "content": "def f("})], stop="length"))
    await session.submit("Write it")
    assert not (project.workdir / "half.py").exists()
    assert "cut off" in fake.requests[1].results[0]


async def test_an_image_reaches_the_model(session, project, fake):
    (project.workdir / "shot.png").write_bytes(b64decode(PIXEL))
    fake.queue(call("read_file", file_path="shot.png"))
    await session.submit("Look")
    sent = json.dumps(fake.requests[1].body)
    assert PIXEL in sent and "image/png" in sent
    assert not any(PIXEL in result for result in fake.requests[1].results)
