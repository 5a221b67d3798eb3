"""Commands that run around each tool call."""

import json

import pytest

from attractor.agent.hooks import Hooks
from attractor.agent.tools.base import Toolbox
from attractor.llm.messages import ToolCall
from attractor.workspace.local import Workspace
from tests.support.fake import call

CALL = ToolCall("$(touch id)", "shell", {"command": "ls"})


@pytest.fixture
def toolbox(project, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "dummy-token-value")
    return Toolbox(Workspace(project.workdir))


async def test_a_hook_is_told_of_the_call_as_data_and_sees_no_secret(project, toolbox):
    hooks = Hooks(pre='echo "$ATTRACTOR_TOOL_NAME $ATTRACTOR_TOOL_ID $SOME_TOKEN" > names', post="cat > told")
    assert await hooks.before(CALL, toolbox) is None
    assert await hooks.after(CALL, CALL.result("no", is_error=True), toolbox) is None
    assert project.read("names") == "shell $(touch id) \n"
    told = {"tool_name": "shell", "tool_id": CALL.id, "arguments": {"command": "ls"}}
    assert json.loads(project.read("told")) == told | {"hook": "post", "result": "no", "is_error": True}


@pytest.mark.parametrize(
    ("hooks", "reason"),
    [
        (Hooks("echo not today >&2; exit 2"), "exited with 2: not today"),
        (Hooks("no-such-program"), "exited with 127"),
        (Hooks("sleep 100", timeout=0.05), "timed out after 0.05 s"),
        (Hooks("\0"), "could not be started"),
    ],
)
async def test_anything_but_success_skips_the_call(hooks, reason, toolbox):
    assert reason in await hooks.before(CALL, toolbox)


async def test_a_hook_need_not_read_a_long_input(toolbox):
    assert await Hooks(post="true").after(CALL, CALL.result("x" * 1_000_000), toolbox) is None


async def test_a_failed_post_hook_gives_a_warning(toolbox):
    assert "tool_hooks.post command exited with 1" in await Hooks(post="false").after(CALL, CALL.result(""), toolbox)


def test_a_stage_obeys_its_own_pre_hook_and_the_graphs_post_hook(project, fake):
    fake.queue(call("shell", command="touch skipped"), call("write_file", file_path="kept", content="x"), "Done.")
    report = project.run("""
        graph [tool_hooks.post="cat >> audit; false"]
        work [prompt="Go", tool_hooks.pre="test $ATTRACTOR_TOOL_NAME != shell"]
        start -> work -> done""")
    assert report.status == "completed"
    assert "tool_hooks.pre" in fake.requests[1].results[0]
    assert not (project.workdir / "skipped").exists()
    assert project.read("kept") == "x"
    assert json.loads(project.read("audit"))["tool_name"] == "write_file"
