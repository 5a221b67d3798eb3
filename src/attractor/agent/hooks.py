"""The user's own commands, run before and after each tool call."""

import msgspec
from msgspec import Struct

from attractor.agent.tools.base import Toolbox
from attractor.errors import AttractorError
from attractor.llm.messages import Json, ToolCall, ToolResult

_MAX_SHOWN = 2_000


class Hooks(Struct, frozen=True):
    """Each is given ATTRACTOR_TOOL_NAME and ATTRACTOR_TOOL_ID, and the whole call as a line of JSON on stdin."""

    pre: str = ""
    post: str = ""
    timeout: float = 60

    async def before(self, call: ToolCall, toolbox: Toolbox) -> str | None:
        """Why the call is skipped, unless the hook clearly lets it through."""
        failure = await self._failure(self.pre, call, {"hook": "pre"}, toolbox)
        return failure and f"The call was not run, because the tool_hooks.pre command {failure}"

    async def after(self, call: ToolCall, result: ToolResult, toolbox: Toolbox) -> str | None:
        """A warning, if the hook failed. The call's result stands either way."""
        details = {"hook": "post", "result": result.content, "is_error": result.is_error}
        failure = await self._failure(self.post, call, details, toolbox)
        return failure and f"After {call.name}, the tool_hooks.post command {failure}"

    async def _failure(self, command: str, call: ToolCall, details: Json, toolbox: Toolbox) -> str | None:
        if not command:
            return None
        message = {"tool_name": call.name, "tool_id": call.id, "arguments": call.arguments} | details
        try:
            done = await toolbox.workspace.run(
                command,
                timeout=self.timeout,
                env={"ATTRACTOR_TOOL_NAME": call.name, "ATTRACTOR_TOOL_ID": call.id},
                pass_env=toolbox.pass_env,
                stdin=msgspec.json.encode(message) + b"\n",
            )
        except (AttractorError, OSError, ValueError) as error:
            return f"could not be started: {error}"
        if done.exit_code == 0:
            return None
        ending = f"timed out after {self.timeout:g} s" if done.exit_code is None else f"exited with {done.exit_code}"
        return f"{ending}: {done.output[-_MAX_SHOWN:]}" if done.output else f"{ending}."
