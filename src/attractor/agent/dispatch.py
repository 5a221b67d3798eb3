"""Answering a reply's tool calls: checked, in order, recorded, and cut down to size."""

import asyncio
from collections.abc import Callable, Iterable
from itertools import groupby

from attractor.agent.config import SessionConfig
from attractor.agent.events import Event, FullOutput, Notice
from attractor.agent.permissions import Permissions
from attractor.agent.recorder import Recorder
from attractor.agent.tools.base import Output, Tool, Toolbox
from attractor.agent.truncation import truncate
from attractor.errors import AttractorError
from attractor.llm.errors import SDKError
from attractor.llm.messages import ToolCall, ToolResult
from attractor.llm.transcript import ToolFinished, ToolStarted

_INTERRUPTED = (
    "This call was interrupted: the program stopped while it was running, and it has not been run again. "
    "It may have done all, some or none of its work. Check before you repeat it."
)
_CUT_OFF = "This call was not run, because your reply was cut off. Do the work in smaller pieces."


class Dispatcher:
    def __init__(
        self,
        tools: Iterable[Tool],
        toolbox: Toolbox,
        config: SessionConfig,
        recorder: Recorder,
        emit: Callable[[Event], None],
    ) -> None:
        self.permissions = Permissions(config.allowed_tools)
        self.tools = {tool.name: tool for tool in tools if self.permissions.offers(tool.name)}
        """Of two with one name, the later counts."""
        self.toolbox = toolbox
        self.config = config
        self.recorder = recorder
        self.emit = emit

    async def answer_calls(self) -> None:
        """Reads that stand together run together. Anything else runs alone, in its order."""
        for read_only, group in groupby(self.recorder.transcript.unanswered, self._is_read_only):
            calls = list(group)
            if read_only and len(calls) > 1:
                endings = await asyncio.gather(*map(self._answer, calls), return_exceptions=True)
                for error in filter(None, endings):
                    raise error
            else:
                for call in calls:
                    await self._answer(call)

    def _is_read_only(self, call: ToolCall) -> bool:
        return call.name in self.tools and self.tools[call.name].read_only

    def _refusal(self, call: ToolCall) -> str | None:
        """Why the call must not be run, if it must not."""
        transcript = self.recorder.transcript
        if transcript.response and transcript.response.finish_reason.reason != "tool_calls":
            return _CUT_OFF
        if call.raw_arguments is not None:
            return f"Invalid arguments for {call.name}: they are not a JSON object."
        if refusal := self.permissions.refusal(call):
            return refusal
        if call.name not in self.tools:
            return f"Unknown tool: {call.name}. The tools are: {', '.join(self.tools) or 'none'}."
        if call.id in transcript.started and not self.tools[call.name].repeatable:
            return _INTERRUPTED
        return None

    async def _answer(self, call: ToolCall) -> None:
        hooks = self.config.hooks
        if (refusal := self._refusal(call)) is None:
            await self.recorder.commit(ToolStarted(call.id))
            self.emit(ToolStarted(call.id))
            refusal = await hooks.before(call, self.toolbox) if hooks.pre else None
        result = call.result(refusal, is_error=True) if refusal else await self._run(self.tools[call.name], call)
        self.recorder.record(ToolFinished(result))
        self.emit(ToolFinished(result))
        if hooks.post and not refusal:
            await self.recorder.commit()
            if warning := await hooks.after(call, result, self.toolbox):
                self.emit(Notice("warning", warning))

    async def _run(self, tool: Tool, call: ToolCall) -> ToolResult:
        output: Output
        try:
            output, failed = await tool.call(call.arguments, self.toolbox), False
        except SDKError:
            raise  # A subagent's bad key or outage is no verdict on its work, so it stops the parent too.
        except (AttractorError, OSError, ValueError) as error:
            output, failed = str(error), True
        if not isinstance(output, str):
            return call.result(output)
        # A file's name may hold bytes that are not text, which could be neither stored nor sent.
        whole = output if output.isascii() else output.encode(errors="replace").decode()
        characters = self.config.tool_output_limits.get(tool.name, tool.max_characters)
        lines = self.config.tool_line_limits.get(tool.name, tool.max_lines)
        if (shown := truncate(whole, characters, lines, self.toolbox.workspace)) != whole:
            self.emit(FullOutput(call.id, whole))
        return call.result(shown, failed)
