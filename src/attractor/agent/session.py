"""The agent loop: ask the model, run the tools it calls, and go on until it stops.

A session keeps no state of its own. It reads a transcript and records entries, so one that is handed a
transcript from before a crash simply carries on.
"""

import asyncio
from collections.abc import Sequence
from itertools import groupby
from typing import Literal, Protocol

from msgspec import Struct

from attractor.agent.prompts import system_prompt
from attractor.agent.tools import files, search
from attractor.agent.tools.base import Tool, Toolbox
from attractor.agent.tools.shell import shell
from attractor.agent.truncation import shorten
from attractor.errors import AttractorError
from attractor.llm.calls import Finish, Request
from attractor.llm.client import Completer
from attractor.llm.fallback import persevere
from attractor.llm.messages import ToolCall, ToolResult
from attractor.llm.retry import RetryPolicy
from attractor.llm.transcript import Entry, Opened, Replied, ToolFinished, ToolStarted, Transcript, UserInput
from attractor.workspace.local import Workspace

CORE_TOOLS = (files.read_file, files.write_file, files.edit_file, shell, search.grep, search.glob)

_INTERRUPTED = (
    "This call was interrupted: the program stopped while it was running, and it has not been run again. "
    "It may have done all, some or none of its work. Check before you repeat it."
)
_GOES_ON = ("tool_calls", "length", "paused")
_CUT_OFF = "This call was not run, because your reply was cut off. Do the work in smaller pieces."


class Recorder(Protocol):
    """Keeps a session's transcript."""

    transcript: Transcript

    def record(self, entry: Entry) -> None:
        """Apply the entry to the transcript."""
        ...

    async def commit(self, entry: Entry) -> None:
        """Record the entry that announces an effect, and make it safe. May raise instead, to stop the session."""
        ...


class MemoryRecorder:
    def __init__(self) -> None:
        self.transcript = Transcript()

    def record(self, entry: Entry) -> None:
        self.transcript.apply(entry)

    async def commit(self, entry: Entry) -> None:
        self.record(entry)


class SessionConfig(Struct, kw_only=True):
    model: str = ""
    provider: str | None = None
    fallback_models: Sequence[str] = ()
    reasoning_effort: str | None = None
    max_tokens: int | None = None
    max_turns: int = 0
    """The model's replies to one task. 0 is no limit."""
    goal: str = ""
    instruction: str = ""
    pass_env: tuple[str, ...] = ()
    retry: RetryPolicy = RetryPolicy()


class Result(Struct, frozen=True):
    text: str
    stopped: Finish | Literal["turn_limit"]
    turns: int

    @property
    def success(self) -> bool:
        """Whether the model ended its turn itself. A refusal, a cut-off reply or a limit is not that."""
        return self.stopped == "stop"


class Session:
    def __init__(
        self,
        client: Completer,
        workspace: Workspace,
        config: SessionConfig | None = None,
        *,
        tools: Sequence[Tool] = CORE_TOOLS,
        recorder: Recorder | None = None,
    ) -> None:
        self.client = client
        self.config = config or SessionConfig()
        self.tools = {tool.name: tool for tool in tools}
        self.toolbox = Toolbox(workspace, self.config.pass_env)
        self.recorder = recorder or MemoryRecorder()
        self.transcript = self.recorder.transcript

    async def submit(self, task: str) -> Result:
        self.recorder.record(UserInput(task))
        return await self.work()

    async def work(self) -> Result:
        """Carry the conversation on from wherever it stands, until the model has no more to do."""
        transcript = self.transcript
        while True:
            if transcript.calls:
                await self._answer_calls()
                if transcript.response and transcript.response.finish_reason.reason not in _GOES_ON:
                    return self._result()
            elif not transcript.is_models_turn:
                return self._result()
            elif 0 < self.config.max_turns <= transcript.turns:
                return self._result("turn_limit")
            else:
                await self._ask_model()

    def _result(self, limit: Literal["turn_limit"] | None = None) -> Result:
        response = self.transcript.response
        if response is None:
            return Result("", limit or "other", 0)
        return Result(response.text, limit or response.finish_reason.reason, self.transcript.turns)

    async def _ask_model(self) -> None:
        config, transcript = self.config, self.transcript
        if (opened := transcript.opened) is None:
            system = system_prompt(self.toolbox.workspace, goal=config.goal, instruction=config.instruction)
            self.recorder.record(opened := Opened(system, [tool.definition for tool in self.tools.values()]))
        request = Request(
            model=config.model,
            provider=config.provider,
            messages=transcript.system + transcript.messages,
            tools=opened.tools,
            max_tokens=config.max_tokens,
            reasoning_effort=config.reasoning_effort,
        )
        self.recorder.record(Replied(await persevere(self.client, request, config.retry, config.fallback_models)))

    async def _answer_calls(self) -> None:
        """Reads that stand together run together. Anything else runs alone, in its order."""
        for read_only, calls in groupby(self.transcript.unanswered, self._is_read_only):
            if read_only and len(calls := list(calls)) > 1:
                for ending in await asyncio.gather(*map(self._answer, calls), return_exceptions=True):
                    if ending:
                        raise ending
            else:
                for call in calls:
                    await self._answer(call)

    def _is_read_only(self, call: ToolCall) -> bool:
        return call.name in self.tools and self.tools[call.name].read_only

    async def _answer(self, call: ToolCall) -> None:
        if refusal := self._refusal(call):
            self.recorder.record(ToolFinished(ToolResult(call.id, refusal, is_error=True, name=call.name)))
            return
        tool = self.tools[call.name]
        await self.recorder.commit(ToolStarted(call.id))
        try:
            text, failed = await tool.call(call.arguments, self.toolbox), False
        except (AttractorError, OSError, ValueError) as error:
            text, failed = str(error), True
        self.recorder.record(
            ToolFinished(ToolResult(call.id, shorten(text, tool.max_characters), failed, name=call.name))
        )

    def _refusal(self, call: ToolCall) -> str | None:
        """Why the call must not be run, if it must not."""
        response = self.transcript.response
        if response and response.finish_reason.reason != "tool_calls":
            return _CUT_OFF
        if call.name not in self.tools:
            return f"Unknown tool: {call.name}. The tools are: {', '.join(self.tools) or 'none'}."
        if call.id in self.transcript.started and not self.tools[call.name].repeatable:
            return _INTERRUPTED
        if call.raw_arguments is not None:
            return f"Invalid arguments for {call.name}: they are not a JSON object."
        return None
