"""The tools of MCP servers. The `mcp` package is slow to import, so it is loaded only when one is used."""

from __future__ import annotations

import asyncio
import logging
import os
import re
import tempfile
import zlib
from base64 import b64decode
from collections.abc import AsyncGenerator, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from msgspec import Meta, Struct

from attractor.agent.tools.base import Output, Tool, Toolbox, ToolError
from attractor.config import read_config, user_config_path
from attractor.errors import AttractorError
from attractor.llm.calls import ToolDefinition
from attractor.llm.messages import Image, Json
from attractor.workspace.capture import Capture
from attractor.workspace.confined import ConfinedWorkspace
from attractor.workspace.local import Workspace
from attractor.workspace.processes import GRACE_SECONDS, Processes, bash
from attractor.workspace.secrets import Secrets
from attractor.workspace.worktrees import SEARCH_PATHS

if TYPE_CHECKING:
    from mcp import Client, types

_MAX_NAME = 64
_MAX_STDERR = 2_000
_SERVER_NAME = re.compile(r"[A-Za-z](?:_?[A-Za-z0-9-]){0,20}")
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_SILENCE = logging.NullHandler()


class McpServer(Struct, frozen=True, forbid_unknown_fields=True):
    """An `[mcp_servers.NAME]` table: a program to start, or an address to call."""

    command: str = ""
    args: list[str] = []
    env: dict[str, str] = {}
    pass_env: list[str] = []
    """The secret variables that the program may see."""
    url: str = ""
    headers: dict[str, str] = {}
    start_timeout: Annotated[float, Meta(gt=0)] = 60
    call_timeout: Annotated[float, Meta(gt=0)] = 300

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ValueError("an MCP server needs either a command or a url")
        if self.url and not self.url.startswith(("http://", "https://")):
            raise ValueError("an MCP server's url must begin with http:// or https://")
        if (self.args or self.env or self.pass_env) if self.url else self.headers:
            raise ValueError("args, env and pass_env go with a command, and headers with a url")


class _Config(Struct):
    mcp_servers: dict[str, Any] = {}


def configured(names: Iterable[str]) -> dict[str, McpServer]:
    """The servers of those names. Only the user's own file can define one, as a server is a program to run."""
    servers: dict[str, McpServer] = {}
    for name in names:
        path = user_config_path()
        tables = read_config(path, _Config).mcp_servers
        if name not in tables:
            known = f" (it has {', '.join(tables)})" if tables else ""
            raise AttractorError(f"unknown MCP server {name!r}; add [mcp_servers.{name}] to {path}{known}")
        try:
            servers[_checked(name)] = msgspec.convert(tables[name], McpServer)
        except msgspec.ValidationError as error:
            raise AttractorError(f"[mcp_servers.{name}] in {path}: {error}") from error
    return servers


def _checked(name: str) -> str:
    if not _SERVER_NAME.fullmatch(name):
        raise AttractorError(
            f"rename the MCP server {name!r}: begin with a letter, and use up to 21 letters, digits and hyphens, "
            "with single underscores between them"
        )
    return name


def tool_name(server: str, tool: str) -> str:
    """A name that every provider accepts. One that has to be altered gets a checksum, to stay distinct."""
    name = f"{server}__{tool}"
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if plain == name and len(name) <= _MAX_NAME:
        return name
    return f"{plain[: _MAX_NAME - 9]}_{zlib.crc32(name.encode()):08x}"


@asynccontextmanager
async def connect(servers: Mapping[str, McpServer], workspace: Workspace) -> AsyncGenerator[list[Tool]]:
    """The servers' tools, for as long as the block lasts."""
    if servers:
        await asyncio.to_thread(_load_package)
    connections = [_Connection(_checked(name), server, workspace) for name, server in servers.items()]
    async with AsyncExitStack() as stack:
        for connection in connections:
            connection.open()
            stack.push_async_callback(connection.close)
        yield [tool for connection in connections for tool in await connection.tools()]


def _load_package() -> None:
    try:
        __import__("mcp.client.client")
    except ImportError as error:
        raise AttractorError("MCP servers need their library; install Attractor with its `mcp` extra") from error
    # With no handler at all, Python would print the package's warnings and tracebacks on the terminal.
    for logger in ("mcp", "client"):
        logging.getLogger(logger).addHandler(_SILENCE)


class _Connection:
    """It lives in a task of its own, so that the package's task groups never cancel, or wrap, the caller's work."""

    def __init__(self, name: str, server: McpServer, workspace: Workspace) -> None:
        self.name = name
        self.server = server
        self.workspace = workspace
        headers = {
            name.replace("-", "_").lower().replace("authorization", "auth"): value.rpartition(" ")[2]
            for name, value in server.headers.items()
        }
        self._own_secrets = Secrets(server.env | headers)
        self._stderr = Capture(workspace.secrets, workspace.scratch)
        self._ready: asyncio.Future[list[Tool]] = asyncio.get_running_loop().create_future()
        self._closing = asyncio.Event()
        self._fault = ""
        self._status = ""

    def open(self) -> None:
        self._task = asyncio.create_task(self._hold())

    async def tools(self) -> list[Tool]:
        await asyncio.wait([self._ready, self._task], return_when=asyncio.FIRST_COMPLETED)
        if self._ready.done():
            return self._ready.result()
        said = self._redact(self._stderr.finish()).strip()[-_MAX_STDERR:]
        raise AttractorError(f"the MCP server {self.name} did not start: {self._fault}\n{said}".strip())

    async def close(self) -> None:
        self._closing.set()
        if not self._ready.done():
            self._task.cancel()
        try:
            await asyncio.wait([self._task], timeout=2 * GRACE_SECONDS)
        finally:
            self._task.cancel()
            await asyncio.wait([self._task])
            self._stderr.finish()

    async def _hold(self) -> None:
        from mcp import Client

        try:
            async with (
                asyncio.timeout(self.server.start_timeout) as starting,
                Client(self._over_http() if self.server.url else self._over_stdio()) as client,
            ):
                tools = {tool.name: self._tool(client, tool) async for tool in _listed(client)}
                starting.reschedule(None)
                # In a fixed order, so that a provider's cache outlasts the connection.
                self._ready.set_result([tools[name] for name in sorted(tools)])
                await self._closing.wait()
        except TimeoutError:
            self._fault = f"no answer in {self.server.start_timeout:g} s (its start_timeout)"
        except Exception as error:
            self._fault = self._describe(error)

    @asynccontextmanager
    async def _over_http(self) -> AsyncGenerator[Any]:
        import httpx2
        from mcp.client.streamable_http import streamable_http_client

        async def note(response: httpx2.Response) -> None:
            # The package's errors leave the status out, and it is what tells a wrong key from a wrong address.
            if response.request.method == "POST":
                self._status = f" (HTTP {response.status_code})" if response.is_error else ""

        timeout = httpx2.Timeout(30, read=None)
        async with (
            httpx2.AsyncClient(headers=self.server.headers, timeout=timeout, event_hooks={"response": [note]}) as http,
            streamable_http_client(self.server.url, http_client=http, keep_open_on_network_error=True) as streams,
        ):
            yield streams

    @asynccontextmanager
    async def _over_stdio(self) -> AsyncGenerator[Any]:
        """The package's own transport would leave the program running if this process were killed."""
        import anyio
        from mcp.shared.message import SessionMessage
        from mcp.types import jsonrpc_message_adapter

        deliver, incoming = anyio.create_memory_object_stream[SessionMessage](float("inf"))
        outgoing, to_send = anyio.create_memory_object_stream[SessionMessage]()
        unfinished = bytearray()
        processes = Processes()

        def receive(data: bytes) -> None:
            *ends, rest = data.split(b"\n")
            for end in ends:
                # Many servers print a banner or a log among their messages.
                with suppress(ValueError, anyio.BrokenResourceError):
                    message = jsonrpc_message_adapter.validate_json(unfinished + end, by_name=False)
                    deliver.send_nowait(SessionMessage(message))
                unfinished.clear()
            unfinished.extend(rest)

        async def send(pipe: int) -> None:
            async for item in to_send:
                data = memoryview(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
                while data:
                    await anyio.wait_writable(pipe)
                    with suppress(BlockingIOError):
                        data = data[os.write(pipe, data) :]

        async def run(fifo: Path) -> None:
            folder, env = self.workspace.root, self.workspace.secrets.environment(self.server.pass_env)
            env["ATTRACTOR_WORKDIR"] = str(folder)
            if isinstance(self.workspace, ConfinedWorkspace):  # The server is not, so it must load none of their files.
                folder, env = fifo.parent, _away_from(folder, env)
            with deliver:
                await processes.run(
                    [bash(), "-c", 'exec "${@:2}" <"$1"', self.name, str(fifo), self.server.command, *self.server.args],
                    cwd=folder,
                    env=env | self.server.env,
                    timeout=None,
                    stdout=receive,
                    stderr=self._stderr.feed,
                )

        async with AsyncExitStack() as stack:
            for stream in (incoming, outgoing, to_send):
                stack.enter_context(stream)
            os.mkfifo(fifo := Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="attractor-")), "stdin"))
            # A pipe cannot be opened for writing until it has a reader.
            stack.callback(os.close, os.open(fifo, os.O_RDONLY | os.O_NONBLOCK))
            pipe = stack.enter_context(os.fdopen(os.open(fifo, os.O_WRONLY | os.O_NONBLOCK), "wb"))
            stack.push_async_callback(processes.close)
            running, sending = asyncio.create_task(run(fifo)), asyncio.create_task(send(pipe.fileno()))
            try:
                yield incoming, outgoing
            finally:
                try:
                    await _stop(sending)
                    # The end of its input asks a server to leave.
                    pipe.close()
                    await asyncio.wait([running], timeout=GRACE_SECONDS if self._ready.done() else 0)
                finally:
                    await _stop(running)

    def _tool(self, client: Client, listed: types.Tool) -> Tool:
        name = tool_name(self.name, listed.name)

        async def call(arguments: Json, toolbox: Toolbox) -> Output:
            toolbox.workspace.uses += 1
            try:
                async with asyncio.timeout(self.server.call_timeout):
                    result = await client.call_tool(listed.name, arguments)
            except TimeoutError:
                raise ToolError(
                    f"{name} gave no answer in {self.server.call_timeout:g} s. It may still have done its work."
                ) from None
            except Exception as error:
                raise ToolError(f"{name} failed: {self._fault or self._describe(error)}") from error
            return self._output(result, toolbox.workspace)

        schema: Json = {"type": "object", "properties": {}, **listed.input_schema}
        read_only = bool(listed.annotations and listed.annotations.read_only_hint)
        return Tool(ToolDefinition(name, self._redact(listed.description or listed.name), schema), call, read_only)

    def _output(self, result: types.CallToolResult, workspace: Workspace) -> Output:
        match result.content:
            case [only] if only.type == "image" and only.mime_type in _IMAGE_TYPES and not result.is_error:
                return Image(b64decode(only.data), only.mime_type)
            case [] if result.structured_content is not None:
                text = msgspec.json.encode(result.structured_content).decode()
            case blocks:
                text = "\n".join(_as_text(block, workspace) for block in blocks)
        text = self._redact(text) or "[no output]"
        if result.is_error:
            raise ToolError(text)
        return text

    def _redact(self, text: str) -> str:
        return self._own_secrets.redact(self.workspace.secrets.redact(text))

    def _describe(self, error: Any) -> str:
        while inner := getattr(error, "exceptions", None):
            error = inner[0]
        return self._redact(str(error) or type(error).__name__) + self._status


def _away_from(folder: Path, env: dict[str, str]) -> dict[str, str]:
    def outside(entries: str) -> str:
        return ":".join(entry for entry in entries.split(":") if not Path(entry).resolve().is_relative_to(folder))

    return env | {name: outside(env[name]) for name in SEARCH_PATHS if name in env}


async def _stop(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()


async def _listed(client: Client) -> AsyncGenerator[types.Tool]:
    cursor = None
    while client.server_capabilities.tools:
        page = await client.list_tools(cursor=cursor)
        for tool in page.tools:
            yield tool
        if not (cursor := page.next_cursor):
            return


def _as_text(block: types.ContentBlock, workspace: Workspace) -> str:
    """A result is text or one image, so an image that comes with more is saved for the model to read."""
    if block.type == "text":
        return block.text
    if block.type == "resource_link":
        return f"[{block.name}: {block.uri}]"
    if block.type == "resource":
        return getattr(block.resource, "text", f"[{block.resource.uri} is binary, and is left out]")
    if block.mime_type not in _IMAGE_TYPES:
        return f"[{block.mime_type} content is left out]"
    (folder := workspace.scratch()).mkdir(parents=True, exist_ok=True)
    ending = "." + block.mime_type.removeprefix("image/")
    with tempfile.NamedTemporaryFile(prefix="image-", suffix=ending, dir=folder, delete=False) as file:
        file.write(b64decode(block.data))
    return f"[An image is saved as {file.name}; see it with read_file]"
