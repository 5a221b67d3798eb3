"""The agent loop: ask the model, run the tools it calls, and go on until it stops.

A session keeps no history of its own. It reads a transcript and records entries, so one that is handed a
transcript from before a crash simply carries on.
"""

import asyncio
import os
from collections import deque
from collections.abc import AsyncGenerator, Callable, Sequence
from pathlib import Path
from typing import Any, Literal, Self

from msgspec import Struct

from attractor.agent import compaction
from attractor.agent.config import SessionConfig
from attractor.agent.dispatch import Dispatcher
from attractor.agent.events import Event, Notice
from attractor.agent.profiles import profile_for
from attractor.agent.prompts import system_prompt
from attractor.agent.recorder import MemoryRecorder, Recorder, new_task
from attractor.agent.subagents import Subagents
from attractor.agent.tools.base import Toolbox, as_tool
from attractor.errors import AttractorError
from attractor.llm.calls import Finish, Request, Response
from attractor.llm.client import Client, Completer
from attractor.llm.errors import AuthenticationError, ContextLengthError, SDKError
from attractor.llm.fallback import persevere
from attractor.llm.messages import Message
from attractor.llm.transcript import Entry, Opened, Replied, Steered, UserInput
from attractor.workspace.local import Workspace
from attractor.workspace.secrets import Secrets

Stop = Finish | Literal["turn_limit", "aborted"]


class Result(Struct, frozen=True):
    text: str
    stopped: Stop
    turns: int

    @property
    def success(self) -> bool:
        """Whether the model ended its turn itself. A refusal, a cut-off reply or a limit is not that."""
        return self.stopped == "stop"


class Session:
    """Use it with `async with`, which ends its subagents and whatever its commands left running."""

    def __init__(
        self,
        client: Client,
        workspace: Workspace | str | Path = ".",
        config: SessionConfig | None = None,
        *,
        tools: Sequence[Any] = (),
        recorder: Recorder | None = None,
        through: Completer | None = None,
        name: str = "",
    ) -> None:
        """`tools` are added to the profile's. Model calls go `through` a budget, if one is given."""
        self.client = client
        self.through = through or client
        self.name = name
        self.config = config = config or SessionConfig()
        self.owns_workspace = not isinstance(workspace, Workspace)
        self.workspace = workspace if isinstance(workspace, Workspace) else _local(workspace, client)
        self.recorder = recorder or MemoryRecorder()
        self.transcript = self.recorder.transcript
        self.listeners: list[Callable[[Event], None]] = []
        adapter, model = client.resolve(config.model, config.provider)
        self.profile = config.profile or profile_for(adapter.name, model)
        self.added_tools = [as_tool(tool) for tool in tools]
        self.subagents = Subagents(self)
        timeout = config.command_timeout or self.profile.command_timeout
        self.dispatcher = Dispatcher(
            [*self.profile.tools, *self.subagents.tools(), *self.added_tools],
            Toolbox(self.workspace, config.pass_env, timeout, config.max_command_timeout),
            config,
            self.recorder,
            self.emit,
        )
        self.closed = False
        self._follow_ups: deque[str] = deque()
        self._working: asyncio.Task[Result] | None = None

    async def submit(self, task: str) -> Result:
        """Work on a task, and then on any follow-ups, until the model has no more to do."""
        if self.state != "idle":
            raise AttractorError(f"the session is {self.state}; while it works, use steer or follow_up")
        self.record(*new_task(self.transcript, task))
        self._working = working = asyncio.ensure_future(self.work())
        has_bad_key = False
        try:
            return await working
        except asyncio.CancelledError:
            if self.closed and not _is_caller_cancelled():
                return self._result("aborted")
            raise
        except SDKError as error:
            self.emit(Notice("error", str(error)))
            has_bad_key = isinstance(error, AuthenticationError)
            raise
        finally:
            self.emit(Notice("processing_end"))
            if has_bad_key:
                await self.close()

    def steer(self, text: str) -> None:
        """Give the model a message as soon as the tool calls in hand are done."""
        self.record(Steered(text))

    def follow_up(self, task: str) -> None:
        """Give the model another task once it has finished this one."""
        self._follow_ups.append(task)

    async def work(self) -> Result:
        """Carry the conversation on from wherever it stands."""
        transcript = self.transcript
        self.subagents.carry_on()
        while True:
            if transcript.calls:
                await self.dispatcher.answer_calls()
            elif transcript.steering:
                self.record(UserInput(transcript.steering[0], "steering"))
            elif not transcript.wants_reply:
                if not (self._follow_ups and self._result().success):
                    return self._result()
                self.record(UserInput(self._follow_ups.popleft()))
            elif self._is_out_of_turns():
                self.emit(Notice("turn_limit"))
                return self._result("turn_limit")
            elif transcript.notices:
                self.record(UserInput(transcript.notices[0], "notice"))
            elif warning := self._loop_warning():
                self.record(UserInput(warning, "notice"))
                self.emit(Notice("loop_detection", warning))
            else:
                self.record(await self._next_entry())

    async def _next_entry(self) -> Entry:
        """The model's reply, or what must come before it."""
        config, transcript = self.config, self.transcript
        adapter, model = self.client.resolve(config.model, config.provider)
        if transcript.opened is None:
            system = await system_prompt(config, self.profile, self.workspace, model)
            return Opened(system, [tool.definition for tool in self.dispatcher.tools.values()])
        window = config.context_window or self.client.price(adapter, model).context_window or compaction.DEFAULT_WINDOW
        if compaction.is_due(transcript, window):
            return await compaction.compact(transcript, window, self._ask, overflowed=False)
        try:
            return Replied(await self._ask(transcript.messages))
        except ContextLengthError as error:
            if not compaction.can_shrink(transcript):
                raise
            self.emit(Notice("warning", f"the conversation outgrew the model's window, and is compacted: {error}"))
            return await compaction.compact(transcript, window, self._ask, overflowed=True)

    async def _ask(self, messages: Sequence[Message], in_context: bool = True) -> Response:
        config, transcript = self.config, self.transcript
        is_turn = messages is transcript.messages
        added = sum(message.size for message in messages[len(transcript.messages) :])
        request = Request(
            model=config.model,
            provider=config.provider,
            messages=[*transcript.system, *messages] if in_context else messages,
            tools=transcript.opened.tools if in_context and transcript.opened else (),
            max_tokens=config.max_tokens,
            reasoning_effort=config.reasoning_effort,
            provider_options=config.provider_options,
            most_input_tokens=transcript.most_tokens(added) if in_context else None,
            tags={"agent": self.name, "turn": str(transcript.turns) if is_turn else "summary"},
        )
        watch = self.emit if is_turn and self.listeners else None
        return await persevere(self.through, request, config.retry, config.fallback_models, watch)

    def _is_out_of_turns(self) -> bool:
        config, transcript = self.config, self.transcript
        return 0 < config.max_turns <= transcript.replies or 0 < config.max_tool_rounds_per_input <= transcript.turns

    def _loop_warning(self) -> str | None:
        window, recent = self.config.loop_detection_window, self.transcript.recent_calls
        if not 1 < window <= len(recent):
            return None
        calls = [(recent[-back].name, recent[-back].arguments) for back in range(1, window + 1)]
        if any(calls[period:] == calls[:-period] for period in (1, 2, 3) if period * 2 <= window):
            return f"Loop detected: your last {window} tool calls repeat themselves. Try another way."
        return None

    def _result(self, limit: Stop | None = None) -> Result:
        response = self.transcript.response
        if response is None or not self.transcript.turns:
            return Result("", limit or "other", 0)
        return Result(response.text, limit or response.finish_reason.reason, self.transcript.turns)

    def record(self, *entries: Entry) -> None:
        for entry in entries:
            self.recorder.record(entry)
            self.emit(entry)

    def emit(self, event: Event) -> None:
        for listener in self.listeners:
            listener(event)

    def events(self) -> AsyncGenerator[Event]:
        """All events from now until the session is closed."""
        queue: asyncio.Queue[Event] = asyncio.Queue()
        queue.put_nowait(Notice("session_end" if self.closed else "session_start"))
        self.listeners.append(queue.put_nowait)

        async def drain() -> AsyncGenerator[Event]:
            try:
                while True:
                    yield (event := await queue.get())
                    if event == Notice("session_end"):
                        return
            finally:
                self.listeners.remove(queue.put_nowait)

        return drain()

    @property
    def state(self) -> Literal["idle", "processing", "closed"]:
        if self.closed:
            return "closed"
        return "processing" if self._working and not self._working.done() else "idle"

    async def close(self) -> None:
        """Stop at once: the model's stream, commands and subagents. A `submit` in progress gives `aborted`."""
        if self.closed:
            return
        self.closed = True
        if self._working:
            self._working.cancel()
        await asyncio.gather(self.subagents.close(), *filter(None, [self._working]), return_exceptions=True)
        if self.owns_workspace:
            await self.workspace.close()
        self.emit(Notice("session_end"))

    abort = close

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def _is_caller_cancelled() -> bool:
    caller = asyncio.current_task()
    return bool(caller and caller.cancelling())


def _local(folder: str | Path, client: Client) -> Workspace:
    return Workspace(folder, secrets=Secrets(os.environ, client.keys))


async def spawn_subagent(
    client: Client,
    prompt: str,
    *,
    parent_depth: int = 0,
    max_depth: int = 1,
    workspace: Workspace | str | Path = ".",
    tools: Sequence[Any] = (),
    **config: Any,
) -> Result:
    """Give a task to a new session, one level below the caller. `config` has fields of `SessionConfig`."""
    if parent_depth >= max_depth:
        raise AttractorError(f"a subagent at depth {parent_depth + 1} would pass max_depth, which is {max_depth}")
    settings = SessionConfig(max_subagent_depth=max_depth - parent_depth - 1, **config)
    async with Session(client, workspace, settings, tools=tools) as session:
        return await session.submit(prompt)
