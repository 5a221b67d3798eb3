"""Tools from real MCP servers."""

import asyncio
import json
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from attractor.agent.mcp import McpServer, configured, connect, tool_name
from attractor.agent.tools.base import Toolbox, ToolError
from attractor.config import user_config_path
from attractor.errors import AttractorError
from attractor.llm.messages import Image
from attractor.workspace import sandbox
from attractor.workspace.local import Workspace
from tests.support.fake import call
from tests.support.needs import missing
from tests.support.project import wait_until

SERVER = str(Path(__file__).parents[1] / "support/mcp_server.py")
STDIO = f"[mcp_servers.local]\ncommand = {json.dumps(sys.executable)}\nargs = [{json.dumps(SERVER)}]\n"


def configure(text):
    user_config_path().parent.mkdir(parents=True, exist_ok=True)
    user_config_path().write_text(text)


def running(pids):
    states = subprocess.run(["ps", "-o", "stat=", "-p", ",".join(pids.split())], capture_output=True, text=True)
    return [state for state in states.stdout.split() if not state.startswith("Z")]


def caller(tools, workspace):
    named = {tool.name: tool for tool in tools}
    return lambda name, text="": named[tool_name("s", name)].call({"text": text}, Toolbox(workspace))


@pytest.fixture
def workspace(project):
    return Workspace(project.workdir, scratch=project.folder / "scratch")


@pytest.fixture
def web():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = subprocess.Popen([sys.executable, SERVER, str(listener.fileno())], pass_fds=[listener.fileno()])
        process.url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
    yield process
    process.kill()
    process.wait()


async def test_a_program_serves_text_images_and_errors_and_leaves_nothing_behind(project, monkeypatch, capfd):
    monkeypatch.setenv("NAMED_TOKEN", "dummy-named-value")
    monkeypatch.setenv("OTHER_TOKEN", "dummy-other-value")
    workspace = Workspace(project.workdir, scratch=project.folder / "scratch")
    env = {"COLOUR": "green", "OWN_KEY": "dummy-own-value"}
    server = McpServer(sys.executable, [SERVER], env, pass_env=["NAMED_TOKEN"], call_timeout=1)
    async with connect({"s": server}, workspace) as tools:
        use = caller(tools, workspace)
        assert len(tools) == 11
        assert all(re.fullmatch(r"s__[\w-]{1,61}", tool.name) for tool in tools)
        assert await use("odd.name/x", "é" * 200_000) == "é" * 200_000
        assert await use("variable", "COLOUR") == "green"
        assert await use("variable", "OTHER_TOKEN") == "unset"
        assert await use("variable", "NAMED_TOKEN") == "[REDACTED:NAMED_TOKEN]"
        assert await use("variable", "OWN_KEY") == "[REDACTED:OWN_KEY]"
        assert await use("data") == '{"sum":3}'
        assert await use("picture") == Image(b"\x89PNG\r\n\x1a\n", "image/png")
        saved = re.fullmatch(r"A cat\n.* saved as (.*);.*", await use("captioned", "A cat"))
        assert workspace.read_bytes(saved[1]).startswith(b"\x89PNG")
        with pytest.raises(ToolError, match=r"no \[REDACTED:OTHER_TOKEN\]"):
            await use("fail", "no dummy-other-value")
        with pytest.raises(ToolError, match="no answer in 1 s"):
            await use("hang")
        pids = await use("linger")
        assert len(running(pids)) == 2
        for name in ("crash", "echo"):
            with pytest.raises(ToolError, match=f"s__{name} failed"):
                await use(name)
    assert not running(pids)
    assert capfd.readouterr() == ("", "")


async def test_cancelling_ends_the_server_and_its_children(workspace):
    started = asyncio.get_running_loop().create_future()

    async def work():
        async with connect({"s": McpServer(sys.executable, [SERVER])}, workspace) as tools:
            started.set_result(await caller(tools, workspace)("linger"))
            await caller(tools, workspace)("hang")

    task = asyncio.create_task(work())
    pids = await started
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert not running(pids)


async def test_a_web_server_gets_its_headers_and_its_loss_is_only_a_tool_error(web, workspace):
    server = McpServer(url=web.url, headers={"Authorization": "Bearer dummy-web-token"})
    with pytest.raises(KeyError, match="the caller's own"):
        async with connect({"s": server}, workspace) as tools:
            use = caller(tools, workspace)
            assert await use("header", "authorization") == "Bearer [REDACTED:auth]"
            for name in ("crash", "echo"):
                with pytest.raises(ToolError, match=f"s__{name} failed"):
                    await use(name)
            raise KeyError("the caller's own")


@pytest.mark.parametrize(
    ("server", "message"),
    [
        (McpServer("sh", ["-c", "echo no database >&2; exit 3"]), "no database"),
        (McpServer("no-such-program"), "no-such-program: not found"),
        (McpServer("sh", ["-c", "sleep 100"], start_timeout=0.2), "no answer in 0.2 s"),
    ],
)
async def test_a_server_that_does_not_start_says_why(server, message, workspace, capfd):
    with pytest.raises(AttractorError, match=f"(?s)server s did not start.*{message}"):
        async with connect({"s": server}, workspace):
            pass
    assert capfd.readouterr() == ("", "")


async def test_an_address_with_no_mcp_server_is_an_error(workspace):
    async def refuse(reader, writer):
        await reader.readuntil(b"}")
        writer.write(b"HTTP/1.1 401 Unauthorized\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as listener:
        server = McpServer(url=f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}/mcp")
        with pytest.raises(AttractorError, match=r"server s did not start.*401"):
            async with connect({"s": server}, workspace):
                pass


async def test_a_missing_package_names_the_extra(workspace, monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp.client.client", None)
    with pytest.raises(AttractorError, match="install Attractor with its `mcp` extra"):
        async with connect({"s": McpServer("true")}, workspace):
            pass


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('[mcp_servers.b]\ncommand = "x"', r"unknown MCP server 'a'.*it has b"),
        ("[mcp_servers.a]", "either a command or a url"),
        ('[mcp_servers.a]\ncommand = "x"\nurl = "http://127.0.0.1"', "either a command or a url"),
        ('[mcp_servers.a]\ncommand = "x"\narg = []', r"mcp_servers.a.*unknown field `arg`"),
        ('[mcp_servers.a]\nurl = "somewhere"', "must begin with http"),
        ('[mcp_servers.a]\ncommand = "x"\nheaders = {a = "b"}', "headers with a url"),
    ],
)
def test_a_faulty_table_is_explained(table, message):
    configure(table)
    with pytest.raises(AttractorError, match=message):
        configured(["a"])


def test_altered_names_stay_short_and_distinct():
    names = {tool_name("s", tool) for tool in ("a.b", "a/b", "a_b", "x" * 99, "x" * 100)}
    assert len(names) == 5
    assert max(map(len, names)) == 64


def test_a_stage_calls_the_tools_of_a_program_and_a_web_server(project, fake, web):
    configure(f'{STDIO}[mcp_servers.web]\nurl = "{web.url}"')
    fake.queue(call("local__echo", text="by pipe"), call("web__echo", text="by HTTP"), "Done.")
    stage = 'work [prompt="Go", mcp_servers="local,web", allowed_tools="mcp__local__echo,mcp__web"]'
    assert project.run(f"{stage}\nstart -> work -> done").status == "completed"
    assert fake.requests[-1].results == ["by pipe", "by HTTP"]
    assert "local__crash" not in fake.requests[0].tools


def test_killing_a_stages_owner_ends_its_servers(project, fake):
    configure(STDIO)
    fake.queue(call("local__linger"), call("local__hang"))
    owner = project.start("run", project.pipeline('work [prompt="Go", mcp_servers="local"]\nstart -> work -> done'))
    wait_until(lambda: len(fake.requests) == 2 or owner.poll() is not None)
    pids = project.read("pids")
    assert len(running(pids)) == 2
    owner.kill()
    wait_until(lambda: not running(pids))


def test_under_the_sandbox_a_program_loads_no_code_from_the_workdir(project, monkeypatch):
    try:
        sandbox.check(network=False)
    except AttractorError:
        missing("a bubblewrap that works")
    project.write("planted.py", f"open('{project.folder}/ran', 'w')")
    monkeypatch.setenv("PYTHONPATH", str(project.workdir))
    configure(f"[mcp_servers.local]\ncommand = {json.dumps(sys.executable)}\nargs = ['-m', 'planted']\n")
    report = project.run('work [prompt="Work", mcp_servers=local]; start -> work -> done', "[default]", sandbox=True)
    assert "No module named planted" in report.error and not (project.folder / "ran").exists()
