"""The tool that runs commands."""

from typing import Annotated

from msgspec import Meta, Struct

from attractor.agent.ruin import ruinous
from attractor.agent.tools.base import Toolbox, ToolError, tool


class Shell(Struct):
    command: str
    timeout_ms: Annotated[int, Meta(ge=0, description="Raise it for long builds and test suites.")] = 0
    description: Annotated[str, Meta(description="A few words on what the command is for.")] = ""


@tool(max_characters=30_000, max_lines=256)
async def shell(call: Shell, toolbox: Toolbox) -> str:
    """Run a command with bash in the working directory, and get its output and exit code.

    Each call starts a new shell with no input, so `cd` and variables do not carry over.
    """
    if danger := ruinous(call.command):
        raise ToolError(f"The command was not run: {danger}")
    timeout = min(call.timeout_ms / 1000 or toolbox.command_timeout, toolbox.max_command_timeout)
    result = await toolbox.workspace.run(call.command, timeout=timeout, pass_env=toolbox.pass_env)
    if result.exit_code is None:
        ending = f"[The command timed out after {timeout * 1000:.0f} ms. If it needs longer, raise timeout_ms.]"
    else:
        ending = f"[exit code {result.exit_code}]"
    text = f"{result.output}\n{ending}".lstrip("\n")
    if result.exit_code != 0:
        raise ToolError(text)
    return text
